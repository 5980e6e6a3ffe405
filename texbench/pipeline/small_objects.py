"""Exclusion of the objects that are too small for a descriptor.

Only a descriptor's own result shows which masks it supports, since it can be a plug-in.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.estimators import clone_with_threads
from texbench._utils.logging import logger
from texbench._utils.parallel import make_batch_slices, parallel_map
from texbench.datasets.dataset import Dataset
from texbench.datasets.discovery import format_exclusion_note
from texbench.datasets.image_ref import ImageRef
from texbench.datasets.objects import ObjectRef, take_with_splits
from texbench.descriptors.base import Descriptor
from texbench.io.image import Image
from texbench.pipeline.features import FeatureStore
from texbench.pipeline.workspace import Workspace

_SIZE_ERRORS = ValueError, IndexError, ArithmeticError  # plug-ins raise any of these
_ENLARGED_SIDE = 256
_BATCH_SIZE = 256

type _ImageReader = Callable[[ImageRef], Image]


def exclude_small_objects(
    data: Dataset, descriptors: Sequence[Descriptor], workspace: Workspace
) -> Dataset:
    """Return `data` without the objects that are too small for any of `descriptors`, and log them.

    A data set of whole images is returned unchanged. `workspace` supplies the cache and threads.
    """
    if not isinstance(data.images[0], ObjectRef):
        return data
    with suppress(*_SIZE_ERRORS):
        _check_all_features(data, descriptors, workspace)
        return data
    return drop_small_objects(data, descriptors, workspace.thread_count, ImageRef.read)


def drop_small_objects(
    data: Dataset, descriptors: Sequence[Descriptor], thread_count: int, read: _ImageReader
) -> Dataset:
    """Implement `exclude_small_objects` for `data` and `descriptors` without the cache.

    `read` returns a descriptor's input, and is called on `thread_count` threads.
    """
    is_small = np.any(
        [_find_small_objects(data.images, item, thread_count, read) for item in descriptors], 0
    )
    if is_small.all():
        raise InputError(
            f"all {len(is_small):,} objects of {data.title} are too small for the descriptor;"
            " select a descriptor with a smaller radius"
        )
    if not is_small.any():
        return data
    names = [data.images[i].name for i in np.flatnonzero(is_small)]
    note = format_exclusion_note(names, "objects that are too small for the descriptor")
    logger.warning(note)
    return replace(take_with_splits(data, np.flatnonzero(~is_small)), notes=[*data.notes, note])


def _find_small_objects(
    objects: Sequence[ImageRef], descriptor: Descriptor, thread_count: int, read: _ImageReader
) -> list[bool]:
    """Return whether each object is too small for `descriptor`. Any other error is raised."""
    descriptor, size_messages = clone_with_threads(descriptor, 1), set[str]()

    def is_too_small(image: Image) -> bool:
        try:
            _compute_features(descriptor, image)
        except _SIZE_ERRORS as error:
            # The size is the cause if the same values are accepted in a large image.
            message = re.sub(r"\d+", "", str(error).replace(image.name, ""))
            if message not in size_messages:
                _compute_features(descriptor, _enlarge_object(image))
                size_messages.add(message)
            return True
        return False

    def check_batch(batch: slice) -> list[bool]:
        return [is_too_small(read(image_ref)) for image_ref in objects[batch]]

    batches = make_batch_slices(len(objects), _BATCH_SIZE)
    return [*flags for flags in parallel_map(check_batch, batches, thread_count)]


def _check_all_features(
    data: Dataset, descriptors: Sequence[Descriptor], workspace: Workspace
) -> None:
    """Extract every object's features into the cache, or raise the first error."""
    store = FeatureStore(data.images, workspace, descriptors)
    store.precompute_features(descriptors)
    for descriptor in descriptors:
        read_features = store.get_reader(descriptor, workspace.thread_count)
        for raw in read_features(np.arange(len(data.images))):
            if not descriptor.get_tags().requires_fit:
                descriptor.compute_features(raw)


def _compute_features(descriptor: Descriptor, image: Image) -> None:
    raw = descriptor.extract([image])
    if not descriptor.get_tags().requires_fit:
        descriptor.compute_features(raw)


def _enlarge_object(image: Image) -> Image:
    """Return a large unmasked image that repeats the object's pixels."""
    shape = _ENLARGED_SIDE, _ENLARGED_SIDE, image.band_count
    return replace(image, pixels=np.resize(image.get_valid_pixels(), shape), mask=None)
