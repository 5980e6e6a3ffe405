"""Sorted consecutive LBP (scLBP) with a kd-tree dictionary.

docs/descriptors.md lists the details that the paper leaves open, and the choices made here.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import override

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from texbench._utils.parallel import parallel_map, resolve_thread_count
from texbench._utils.validation import check_choice, check_integer, check_positive
from texbench.descriptors._engine.passes import plan_passes
from texbench.descriptors._engine.stack import ImageStack, map_stacks
from texbench.descriptors._kdtree import COUNT_COLUMN, Forest, build_tree
from texbench.descriptors.base import DescriptorTags, RawFeatures
from texbench.descriptors.codes import encode_centre
from texbench.descriptors.filters import Gaussian
from texbench.descriptors.histograms import Histogram, histograms
from texbench.descriptors.patterns import Ring, mean_over_image
from texbench.descriptors.ring_descriptor import Points, Radius, RingDescriptor
from texbench.descriptors.run_lengths import compute_pixel_keys, get_run_table
from texbench.io.image import Image
from texbench.kernels.jit import compile_kernel

_COUNT_BITS = 15  # a key takes the other 49 bits of a hash table entry
_MAX_COUNT = 2**_COUNT_BITS - 1
_MAX_TABLE_BITS = 17
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
_RING_COLUMN = 5


@dataclass(eq=False, repr=False)
class SCLBP(RingDescriptor):
    """Sorted consecutive LBP: square-root histograms over the leaves of learned kd-trees.

    There is one tree for each class and ring. Its default classifier is `SVM`.

    Parameters
    ----------
    points : int or sequence of int, default=16
        The number of neighbours P, as for `LBP`.
    radius : float or sequence of float, default=(2, 4, 8)
        The radius R, as for `LBP`.
    sigma : float, default=1.35
        The standard deviation of the Gaussian filter; 0 disables it.
    depth : int, default=7
        The maximum tree depth, from 1 to 12; Ndepth in the paper.
    min_features : int, default=50
        The minimum number of pixels required to split a node; NF in the paper.
    split_rule : {"uniform", "cycling"}, default="uniform"
        "uniform" selects the axis with the most balanced split. "cycling" uses each axis in turn.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    trees_ : list of list of ndarray
        The bounding boxes of each tree's leaves, indexed by ring and class.

    References
    ----------
    Ryu, Hong and Yang, "Sorted consecutive local binary pattern for texture classification", 2015.

    Examples
    --------
    >>> from skimage.data import brick, grass
    >>> SCLBP(points=8, radius=2, depth=3).fit_transform([brick(), grass()], ["b", "g"]).shape
    (2, 16)
    """

    points: Points = 16
    radius: Radius = (2, 4, 8)
    sigma: float = 1.35
    depth: int = 7
    min_features: int = 50
    split_rule: str = "uniform"
    n_jobs: int | None = None

    @override
    def get_tags(self) -> DescriptorTags:
        fit_parameters = "depth", "min_features", "split_rule"
        return super().get_tags()._replace(fit_parameters=fit_parameters, default_classifier="svm")

    @override
    def declare(self, ring: Ring) -> list[Histogram]:
        check_positive("sigma", self.sigma, allow_zero=True, max_value=100)
        check_integer("depth", self.depth, 1, 12)
        check_integer("min_features", self.min_features, 1)
        check_choice("split_rule", self.split_rule, ("uniform", "cycling"))
        # The paper also standardises the image, to which these codes are invariant.
        ring = ring.after(Gaussian(self.sigma))
        d = ring.neighbours - ring.centre
        t = mean_over_image(abs(d))
        patterns = {"S": d >= 0, "M+": d >= t, "M-": d <= -t}
        codes = {name: bits.code("raw") for name, bits in patterns.items()}
        return histograms("S/M+/M-/C", ring, codes | {"C": encode_centre(ring)})

    @override
    def _extract_images(self, images: list[Image]) -> RawFeatures:
        """Return a sparse histogram for each image, as rows of (S, M+, M-, C, count, ring)."""
        passes = plan_passes([(h.site, h.joint) for h in self._get_layout().histograms])

        def extract_stack(stack: ImageStack) -> list[Array]:
            stack.require_border(max(work.site.border for work in passes))
            rows_by_ring = []
            for ring_index, work in enumerate(passes):
                maps, masks = work.compute_code_maps(stack)
                image_rows = []
                for i, codes in enumerate(maps):
                    keys = compute_pixel_keys(codes.reshape(4, -1), work.site.ring.points)
                    keys = keys if masks is None else keys[masks[i].ravel()]
                    table_bits = min((len(keys) // 2 + 1).bit_length(), _MAX_TABLE_BITS)
                    image_rows.append(_unpack_entries(_count_keys(keys, table_bits), ring_index))
                rows_by_ring.append(image_rows)
            return [np.concatenate(rows) for rows in zip(*rows_by_ring, strict=True)]

        return [raw for batch in map_stacks(extract_stack, images, self.n_jobs) for raw in batch]

    @override
    def learn(self, raw: RawFeatures, labels: Array) -> None:
        rings, self.classes_ = self.get_rings(), np.unique(labels)
        image_rows = [_split_by_ring(rows, len(rings)) for rows in raw]
        options = self.depth, self.min_features, self.split_rule == "cycling"

        def build_class_trees(label: object) -> list[Array]:
            class_rows = [image_rows[i] for i in np.flatnonzero(labels == label)]
            return [
                build_tree(np.concatenate(rows), get_run_table(ring.points), *options)
                for ring, rows in zip(rings, zip(*class_rows, strict=True), strict=True)
            ]

        thread_count = resolve_thread_count(self.n_jobs)
        trees_by_class = parallel_map(build_class_trees, list(self.classes_), thread_count)
        self.trees_ = [list(trees) for trees in zip(*trees_by_class, strict=True)]

    @override
    def features(self, raw: RawFeatures) -> Array:
        rings, parts, thread_count = self.get_rings(), [], resolve_thread_count(self.n_jobs)
        rows_by_ring = zip(*(_split_by_ring(rows, len(rings)) for rows in raw), strict=True)
        for ring, trees, rows in zip(rings, self.trees_, rows_by_ring, strict=True):
            forest = Forest(trees, get_run_table(ring.points))
            counts = np.array(parallel_map(forest.compute_histogram, rows, thread_count))
            parts.append(counts / (counts.sum(1, keepdims=True) * len(rings)))
        return np.sqrt(np.hstack(parts))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the feature names, such as "P16R2_tree0_leaf5". `input_features` is ignored."""
        self.check_fitted()
        names = [
            f"{histogram.scale}_tree{index}_leaf{leaf}"
            for histogram, trees in zip(self._get_layout().histograms, self.trees_, strict=True)
            for index, tree in enumerate(trees)
            for leaf in range(len(tree))
        ]
        return np.array(names, object)


@compile_kernel
def _count_keys(keys: Array, table_bits: int) -> Array:
    """Count `keys` in a direct-mapped hash table, and return entries `key << _COUNT_BITS | count`.

    A collision or a count of `_MAX_COUNT` evicts the entry, so a key can have several entries,
    whose counts add up. The loops have no branch that depends on the keys.
    """
    table = np.zeros(1 << table_bits, np.uint64)
    entries, entry_count = np.empty(len(keys) + 1, np.uint64), np.uint64(0)
    for i in range(len(keys)):
        slot = keys[i] * _HASH_MULTIPLIER >> np.uint64(64 - table_bits)
        entry, initial_entry = table[slot], keys[i] << np.uint64(_COUNT_BITS)
        is_hit = entry ^ initial_entry < np.uint64(_MAX_COUNT)
        entries[entry_count] = entry
        entry_count += np.uint64((entry != 0) > is_hit)
        table[slot] = (entry * np.uint64(is_hit) | initial_entry) + np.uint64(1)
    for i in range(len(table)):
        entries[entry_count] = table[i]
        entry_count += np.uint64(table[i] != 0)
    return entries[:entry_count]


@compile_kernel
def _unpack_entries(entries: Array, ring_index: int) -> Array:
    """Convert the entries of `_count_keys` to rows of (S, M+, M-, C, count, ring)."""
    rows = np.empty((len(entries), 6), np.uint16)
    for i in range(len(entries)):
        for column in range(4):
            rows[i, column] = entries[i] >> np.uint64(_COUNT_BITS + 16 * column)
        rows[i, COUNT_COLUMN] = entries[i] & np.uint64(_MAX_COUNT)
        rows[i, _RING_COLUMN] = ring_index
    return rows


def _split_by_ring(rows: Array, ring_count: int) -> list[Array]:
    return np.split(rows, [bisect_left(rows[:, _RING_COLUMN], i) for i in range(1, ring_count)])
