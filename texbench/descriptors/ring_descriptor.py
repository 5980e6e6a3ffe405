"""Base classes that turn pattern declarations into feature vectors and code maps."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import cycle, islice, product
from typing import override

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from texbench._utils.errors import InputError
from texbench._utils.validation import check_choice
from texbench.descriptors._engine.counting import concatenate_batches, get_counter
from texbench.descriptors._engine.layout import Layout, get_shared_layout, parse_grid
from texbench.descriptors._engine.passes import plan_passes
from texbench.descriptors._engine.stack import ImageStack, map_stacks
from texbench.descriptors.base import Descriptor, RawFeatures
from texbench.descriptors.histograms import Histogram, JointCode, SamplingSite, compute_strides
from texbench.descriptors.patterns import Ring
from texbench.io.arrays import ImageLike, as_image
from texbench.io.image import Image

Points = int | Sequence[int]
Radius = float | Sequence[float]
Grid = int | Sequence[int]


class RingDescriptor(Descriptor):
    """The base class of descriptors that compare samples on a ring around each pixel."""

    points: Points
    radius: Radius
    n_jobs: int | None

    def declare(self, ring: Ring) -> list[Histogram]:
        """Declare the histograms to compute on one ring.

        Parameters
        ----------
        ring : Ring
            One of the rings that `points` and `radius` define.

        Returns
        -------
        list of Histogram
            The result of `histograms`.
        """
        raise NotImplementedError

    def get_rings(self) -> list[Ring]:
        """Broadcast `points` against `radius`.

        Returns
        -------
        list of Ring
            One ring for each pair (P, R).
        """
        points, radii = (np.atleast_1d(np.array(x, object)) for x in (self.points, self.radius))
        ring_count = max(len(points), len(radii))
        if not ring_count or {len(points), len(radii)} - {1, ring_count}:
            raise InputError(
                "points and radius must be scalars or non-empty sequences of equal length, "
                f"got points={self.points} and radius={self.radius}"
            )
        rings = [Ring(p, r) for p, r in islice(zip(cycle(points), cycle(radii)), ring_count)]
        if len(set(rings)) < ring_count:
            raise InputError(
                f"rings must be distinct, got points={self.points} and radius={self.radius}"
            )
        return [Ring(int(ring.points), float(ring.radius)) for ring in rings]

    def _get_layout(self) -> Layout:
        """Return the histogram `Layout`.

        It is cached for built-in classes, because building it can be slower than extraction.
        """
        if type(self).__module__.startswith("texbench."):
            try:
                return _get_cached_layout(type(self), **vars(self))  # type: ignore[arg-type]
            except TypeError:  # an unhashable attribute: a list parameter or fitted state
                pass
        return self._build_layout()

    def _build_layout(self) -> Layout:
        declared = tuple(tuple(self.declare(ring)) for ring in self.get_rings())
        return get_shared_layout(declared, parse_grid(getattr(self, "grid", 1)))

    @override
    def check_parameters(self) -> None:
        self._get_layout()  # building the layout validates every parameter

    @override
    def describe(self, image: Array) -> Array:
        return np.asarray(self._extract_images([as_image(image)])[0])

    def code_maps(self, image: ImageLike, mask: ArrayLike | None = None) -> dict[str, Array]:
        """Compute every code at each interior pixel of one image.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, 3)
            A greyscale or RGB image.
        mask : bool array-like of shape (height, width), default=None
            True at the pixels to use.

        Returns
        -------
        dict of str to int64 ndarray
            The maps by code name, with -1 at masked pixels. With several rings, each name has its
            ring as a prefix, as in "P8R1_S".
        """
        named_codes = self._get_layout().named_codes
        passes = plan_passes(list(named_codes.values()))

        def compute_maps(stack: ImageStack) -> dict[tuple[SamplingSite, JointCode], Array]:
            stack.require_border(max(image_pass.site.border for image_pass in passes))
            maps_by_key = {}
            for image_pass in passes:
                maps, valid_mask = image_pass.compute_code_maps(stack)
                for joint in image_pass.joints:
                    joint_map = np.zeros(maps.shape[2:], np.int64)
                    for code, stride in zip(joint, compute_strides(joint), strict=True):
                        joint_map += maps[0, image_pass.codes.index(code)] * np.int64(stride)
                    maps_by_key[image_pass.site, joint] = (
                        joint_map if valid_mask is None else np.where(valid_mask[0], joint_map, -1)
                    )
            return maps_by_key

        (maps_by_key,) = map_stacks(compute_maps, [as_image(image, mask=mask)], self.n_jobs)
        return {name: maps_by_key[key] for name, key in named_codes.items()}

    def codes(
        self, image: ImageLike, name: str | None = None, mask: ArrayLike | None = None
    ) -> Array:
        """Compute one code at each interior pixel of one image.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, 3)
            A greyscale or RGB image.
        name : str, default=None
            A key of `code_maps`. None means "S", or the first code if there is no "S".
        mask : bool array-like of shape (height, width), default=None
            True at the pixels to use.

        Returns
        -------
        int64 ndarray
            The code map, with -1 at masked pixels.
        """
        maps = self.code_maps(image, mask)
        name = name or ("S" if "S" in maps else next(iter(maps)))
        check_choice("name", name, maps)
        return maps[name]


@lru_cache(256, typed=True)
def _get_cached_layout(descriptor_class: type[RingDescriptor], **parameters: Hashable) -> Layout:
    return descriptor_class(**parameters)._build_layout()


class HistogramDescriptor(RingDescriptor):
    """A ring descriptor whose features are code histograms, normalised to sum to 1."""

    @override
    def describe(self, image: Array) -> Array:
        return self._normalise_counts(self._extract_images([as_image(image)]))[0]

    @override
    def _extract_images(self, images: list[Image]) -> RawFeatures:
        return count_histograms([self], images, self.n_jobs)[0]

    def shares(self) -> list[float]:
        """Return the relative weight of each ring in the feature vector.

        Returns
        -------
        list of float
            One weight for each ring, or an empty list for equal weights.
        """
        return []

    @override
    def features(self, raw: RawFeatures) -> Array:
        return super().features(raw) if self.overrides_describe else self._normalise_counts(raw)

    def _normalise_counts(self, counts: RawFeatures) -> Array:
        return self._get_layout().normalise_counts(np.asarray(counts), self.shares())

    @property
    @override
    def feature_count(self) -> int | None:
        return None if self.overrides_describe else self._get_layout().bin_count

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the name of each feature.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored; present for compatibility with scikit-learn.

        Returns
        -------
        ndarray of str objects
            Names such as "P24R3_S12_C1", with a prefix such as ``row0_col1_`` in a grid.
        """
        layout = self._get_layout()
        prefixes = [f"row{y}_col{x}_" for y, x in np.ndindex(layout.grid)]
        if layout.cell_count == 1:
            prefixes = [""]
        return np.array(
            [prefix + name for prefix, name in product(prefixes, layout.get_bin_names())], object
        )


@dataclass(eq=False, repr=False)
class PatternDescriptor(HistogramDescriptor):
    """The base class for custom patterns: override `declare`, and add parameters as fields.

    A subclass runs in the compiled kernel, shares passes with other descriptors on the same ring,
    and supports masks, grids, code maps and feature names.

    Parameters
    ----------
    points : int or sequence of int, default=8
        The number of samples P, from 4 to 32. A sequence gives several rings, concatenated.
    radius : float or sequence of float, default=1
        The radius R in pixels, broadcast against `points`.
    grid : int or (int, int), default=1
        The numbers of rows and columns of cells, each of which has its own histograms.
    n_jobs : int, default=None
        The number of threads. None means all cores.

    Examples
    --------
    >>> from texbench import histograms
    >>> class AboveRingMean(PatternDescriptor):
    ...     def declare(self, ring):
    ...         bits = ring.neighbours >= ring.neighbours.ring_mean()
    ...         return histograms("N", ring, {"N": bits.code("riu2")})
    >>> AboveRingMean(points=8, radius=2).get_feature_names_out()[-1]
    'P8R2_N9'
    """

    points: Points = 8
    radius: Radius = 1
    grid: Grid = field(default=1, kw_only=True)
    n_jobs: int | None = field(default=None, kw_only=True)


def count_histograms(
    descriptors: Sequence[HistogramDescriptor],
    images: list[Image],
    n_jobs: int | None = 1,
) -> list[Array]:
    """Return the histogram counts of `images` for each of `descriptors`, on `n_jobs` threads.

    Descriptors with the same sampling site share one pass over the images.
    """
    counter = get_counter(tuple([descriptor._get_layout() for descriptor in descriptors]))
    return concatenate_batches(map_stacks(counter.count, images, n_jobs))


def extract_with_shared_passes(
    descriptors: Sequence[Descriptor], images: list[Image], thread_count: int
) -> list[RawFeatures]:
    """Return the raw features of `images` for each of `descriptors`, on `thread_count` threads.

    Histogram descriptors with the same sampling site share one pass over the images.
    """
    shared = {
        i: descriptor
        for i, descriptor in enumerate(descriptors)
        if isinstance(descriptor, HistogramDescriptor)
        and type(descriptor).extract is Descriptor.extract
        and not descriptor.overrides_describe
    }
    raw_by_index = {}
    if shared:
        counts = count_histograms(list(shared.values()), images, thread_count)
        raw_by_index = dict(zip(shared, counts, strict=True))
    return [
        raw_by_index[i] if i in raw_by_index else descriptor.extract(images)
        for i, descriptor in enumerate(descriptors)
    ]


def can_share_pass(a: Descriptor, b: Descriptor) -> bool:
    """Return whether the descriptors `a` and `b` have a `SamplingSite` in common."""
    if not (isinstance(a, HistogramDescriptor) and isinstance(b, HistogramDescriptor)):
        return False
    return not a._get_layout().sites.isdisjoint(b._get_layout().sites)
