"""Decoding and feature extraction, in blocks of images that are cached on disk."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeGuard

import numpy as np
from filelock import Timeout
from numpy import ndarray as Array

from texbench._utils.estimators import clone_with_threads
from texbench._utils.hashing import compute_digest
from texbench._utils.logging import create_progress_bar
from texbench._utils.parallel import parallel_map
from texbench.datasets.image_ref import ImageRef
from texbench.descriptors.base import Descriptor, RawFeatures
from texbench.descriptors.joined import Composite, zip_raw_features
from texbench.descriptors.ring_descriptor import extract_with_shared_passes
from texbench.io.image import Image
from texbench.pipeline.workspace import Workspace

MAX_BLOCK_IMAGES, MAX_BLOCK_PIXELS, MAX_BLOCK_VALUES = 512, 2**23, 2**23

# Takes image indices, and yields their raw features in order, one block at a time.
type FeatureReader = Callable[[Array], Iterator[RawFeatures]]


def iterate_blocks[T: Image | ImageRef](images: Iterable[T], max_count: int) -> Iterator[list[T]]:
    """Group consecutive `images` into blocks of at most `max_count` and `MAX_BLOCK_PIXELS`."""
    block: list[T] = []
    pixel_count = 0
    for image in images:
        if block and (
            pixel_count + image.pixel_count > MAX_BLOCK_PIXELS or len(block) == max_count
        ):
            yield block
            block, pixel_count = [], 0
        block.append(image)
        pixel_count += image.pixel_count
    if block:
        yield block


def extract_block(
    descriptors: Sequence[Descriptor], image_refs: Sequence[ImageRef], thread_count: int
) -> list[RawFeatures]:
    """Load `image_refs` once, and return their raw features for each of `descriptors`.

    Loading, transforms and extraction use `thread_count` threads.
    """
    decoded = parallel_map(lambda image_ref: image_ref.load(), image_refs, thread_count)
    uses_color = [descriptor.get_tags().input != "grey" for descriptor in descriptors]
    raw_features: dict[int, RawFeatures] = {}
    for color in set(uses_color):
        images = parallel_map(
            lambda i, color=color: image_refs[i].prepare_image(decoded[i], color),  # type: ignore[misc]
            range(len(decoded)),
            thread_count if any(image_ref.transform for image_ref in image_refs) else 1,
        )
        indices = [i for i in range(len(descriptors)) if uses_color[i] == color]
        selected = [clone_with_threads(descriptors[i], thread_count) for i in indices]
        raw_features |= zip(
            indices, extract_with_shared_passes(selected, images, thread_count), strict=True
        )
    return [raw_features[i] for i in range(len(descriptors))]


def list_leaf_descriptors(descriptors: Sequence[Descriptor]) -> list[Descriptor]:
    """Replace each composite in `descriptors` with its leaves, which the cache holds."""
    return [
        *(
            list_leaf_descriptors(descriptor.get_parts())
            if is_composite(descriptor)
            else [descriptor]
        )
        for descriptor in descriptors
    ]


def is_composite(descriptor: Descriptor) -> TypeGuard[Composite]:
    """Return whether the raw features of `descriptor` are those of its parts."""
    return isinstance(descriptor, Composite) and not descriptor.overrides_describe


class FeatureStore:
    """The raw features of a list of images, read from the cache or extracted on demand.

    Parameters
    ----------
    image_refs : sequence of ImageRef
        The images, in the order of the indices that readers accept.
    workspace : Workspace
        Supplies the cache and the thread count.
    descriptors : sequence of Descriptor
        The longest feature vector among these limits the block size.
    """

    def __init__(
        self,
        image_refs: Sequence[ImageRef],
        workspace: Workspace,
        descriptors: Sequence[Descriptor],
    ) -> None:
        max_feature_count = max(
            leaf.feature_count or 1 for leaf in list_leaf_descriptors(descriptors)
        )
        block_size = MAX_BLOCK_IMAGES
        while block_size > 1 and block_size * max_feature_count > MAX_BLOCK_VALUES:
            block_size //= 2
        self._workspace, self._cache = workspace, workspace.cache
        self._blocks = list(iterate_blocks(image_refs, block_size))
        self._block_keys = [
            compute_digest([(ref.digest, ref.color_digest, ref.intensity_range) for ref in block])
            for block in self._blocks
        ]
        self._block_offsets = np.cumsum([0, *map(len, self._blocks)])

    def precompute_features(self, descriptors: Sequence[Descriptor]) -> None:
        """Fill the cache for all `descriptors`, decoding each image at most once."""
        leaves = {
            self._get_descriptor_key(leaf): leaf
            for leaf in list_leaf_descriptors(descriptors)
            if leaf.get_tags().cacheable
        }

        def find_missing_entries(block: int) -> dict[str, Descriptor]:
            keyed = {compute_digest(self._block_keys[block], key): leaves[key] for key in leaves}
            return {key: leaf for key, leaf in keyed.items() if key not in self._cache}

        pending = [block for block in range(len(self._blocks)) if find_missing_entries(block)]
        # An image that exceeds a block is processed alone, by all threads, to bound the memory.
        large = [
            block for block in pending if self._blocks[block][0].pixel_count > MAX_BLOCK_PIXELS
        ]
        small = sorted({*pending} - {*large})
        with create_progress_bar("Features", sum(len(self._blocks[i]) for i in pending)) as bar:

            def fill_block(block: int, thread_count: int, timeout: float) -> bool:
                try:
                    with self._cache.lock(self._block_keys[block]).acquire(timeout):
                        if missing := find_missing_entries(block):
                            self._extract_and_cache(block, missing, thread_count)
                except Timeout:  # another process holds the lock, so retry after the other blocks
                    return False
                bar.update(len(self._blocks[block]))
                return True

            # Each thread decodes and extracts whole blocks. The remaining blocks share the threads.
            thread_count, is_filled = self._workspace.thread_count, dict[int, bool]()
            boundary = len(small) - len(small) % thread_count
            for blocks in filter(None, [small[:boundary], small[boundary:]]):
                threads_per_block = math.ceil(thread_count / len(blocks))
                try_block = partial(fill_block, thread_count=threads_per_block, timeout=0)
                is_filled |= zip(blocks, parallel_map(try_block, blocks, thread_count), strict=True)
            for block in pending:
                if not is_filled.get(block):
                    fill_block(block, thread_count, timeout=-1)

    def get_reader(
        self, descriptor: Descriptor, thread_count: int, keep_in_memory: bool = False
    ) -> FeatureReader:
        """Return a reader for `descriptor`, which holds one block unless `keep_in_memory`.

        It extracts a block that is not in the cache on `thread_count` threads.
        """
        if is_composite(descriptor):
            readers = [
                self.get_reader(part, thread_count, keep_in_memory)
                for part in descriptor.get_parts()
            ]
            return partial(_read_composite, readers)
        descriptor_key, loaded = self._get_descriptor_key(descriptor), dict[int, RawFeatures]()

        def load_block(block: int) -> RawFeatures:
            key = compute_digest(self._block_keys[block], descriptor_key)
            if entry := self._cache.get(key):
                is_stacked, *arrays = entry
                return arrays[0] if is_stacked else arrays
            return self._extract_and_cache(block, {key: descriptor}, thread_count)[0]

        def read_features(indices: Array) -> Iterator[RawFeatures]:
            blocks = np.searchsorted(self._block_offsets, indices, "right") - 1
            boundaries = np.flatnonzero(np.diff(blocks)) + 1
            for block, block_indices in zip(
                blocks[[0, *boundaries]], np.split(indices, boundaries), strict=True
            ):
                if block not in loaded:
                    if not keep_in_memory:
                        loaded.clear()
                    loaded[block] = load_block(block)
                raw, rows = loaded[block], block_indices - self._block_offsets[block]
                yield raw[rows] if isinstance(raw, Array) else [raw[row] for row in rows]

        return read_features

    def _get_descriptor_key(self, descriptor: Descriptor) -> str:
        return self._workspace.get_cache_key(descriptor, descriptor.get_tags().fit_parameters)

    def _extract_and_cache(
        self, block: int, descriptors: dict[str, Descriptor], thread_count: int
    ) -> list[RawFeatures]:
        results = extract_block(list(descriptors.values()), self._blocks[block], thread_count)
        for (key, descriptor), raw in zip(descriptors.items(), results, strict=True):
            if descriptor.get_tags().cacheable:
                is_stacked = isinstance(raw, Array)  # otherwise one array for each image
                arrays = map(np.asarray, [raw] if is_stacked else raw)
                self._cache.put(key, [np.array(is_stacked), *arrays])
        return results


def create_feature_reader(
    descriptor: Descriptor, image_refs: Sequence[ImageRef], workspace: Workspace
) -> FeatureReader:
    """Cache the raw features of `descriptor` for `image_refs` in `workspace`; return a reader."""
    store = FeatureStore(image_refs, workspace, [descriptor])
    store.precompute_features([descriptor])
    return store.get_reader(descriptor, workspace.thread_count)


def _read_composite(readers: list[FeatureReader], indices: Array) -> Iterator[RawFeatures]:
    for parts in zip(*(read(indices) for read in readers), strict=True):
        yield zip_raw_features(parts)
