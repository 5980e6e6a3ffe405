"""Data sets with one sample for each labelled object in the images' masks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
lazy import pandas as pd
lazy from scipy import ndimage

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest
from texbench._utils.parallel import parallel_map
from texbench.datasets.dataset import Dataset, Split
from texbench.datasets.discovery import format_exclusion_note
from texbench.datasets.image_ref import ImageRef
from texbench.datasets.mask_regions import add_mask_digest, check_background, read_labels
from texbench.io.arrays import as_image
from texbench.io.image import Image

_MAX_TRIMAP_LEVELS = 3  # a mask with more labels and no 0 is a tessellation, such as superpixels

type _Slices = tuple[slice, ...]


class ObjectGeometry(NamedTuple):
    """An object's number in its image, its bounding box, and its area in pixels."""

    object: int
    x: int
    y: int
    width: int
    height: int
    area: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ObjectRef(ImageRef):
    """One object of the image `image_name`. It loads as a masked crop of that image.

    Its fingerprint has the image's thumbnail, so that near-duplicate images merge their groups.
    """

    image_name: str
    geometry: ObjectGeometry


def split_into_objects(
    data: Dataset,
    shapes: Sequence[tuple[int, ...]],
    mask_paths: Sequence[Sequence[Path]],
    mask_label: int | None,
    thread_count: int,
) -> Dataset:
    """Replace each image of `data` with its objects, which inherit its label, group and subset.

    If `data` has no groups, each image is a group. `shapes` and `mask_paths` follow its images.
    `shapes` and `mask_paths` have one item per image. The masks are read on `thread_count` threads,
    and `mask_label` selects one of their values.
    """
    # Consecutive objects share an image, so each thread needs only its latest decoded image.
    load_cached = lru_cache(thread_count + 1)(lambda index: data.images[index].load())
    locks = [Lock() for _ in data.images]

    def load_image(index: int) -> Image:
        with locks[index]:
            return load_cached(index)

    def create_refs(index: int) -> list[ObjectRef]:
        image = data.images[index]
        objects = _read_objects(image.name, shapes[index], mask_paths[index], mask_label)
        load = partial(load_image, index)
        valid = load().mask
        return [
            _create_object_ref(image, shapes[index], load, number, box, mask)
            for number, box, mask in objects
            if valid is None or valid[box][mask].any()  # else it is transparent or has no data
        ]

    refs = parallel_map(create_refs, range(len(data.images)), thread_count)
    image_indices = np.repeat(np.arange(len(refs)), list(map(len, refs)))
    if not len(image_indices):
        condition = "" if mask_label is None else f" with protocol.mask_label={mask_label}"
        raise InputError(f"the masks of {data.title} contain no objects{condition}")
    empty_names = [image.name for image, items in zip(data.images, refs, strict=True) if not items]
    image_count = len(refs) - len(empty_names)
    notes = [f"The samples are {len(image_indices):,} objects in {image_count:,} images."]
    if empty_names:
        notes.append(format_exclusion_note(empty_names, "images whose masks contain no objects"))
    groups = np.arange(len(refs)) if data.groups is None else data.groups
    objects = take_with_splits(replace(data, groups=groups), image_indices)
    return replace(objects, images=[*items for items in refs], notes=data.notes + notes)


def take_with_splits(data: Dataset, indices: Array) -> Dataset:
    """Return the samples of `data` at `indices`, which may repeat, in their current subsets."""

    def reindex_split(split: Split) -> Split:
        train, test = (np.flatnonzero(np.isin(indices, subset)) for subset in split)
        if not (len(train) and len(test)):
            subset_name = "test" if len(train) else "training"
            raise InputError(f"a {subset_name} set of {data.title} has no usable objects")
        return Split(train, test)

    problems = [
        replace(problem, splits=list(map(reindex_split, problem.splits)))
        for problem in data.problems
    ]
    return replace(data.take(indices), problems=problems).drop_empty_classes()


def _read_objects(
    image_name: str, shape: tuple[int, ...], paths: Sequence[Path], mask_label: int | None
) -> Iterator[tuple[int, _Slices, Array]]:
    """Yield each object's number, bounding box and mask. Later files continue the numbering."""
    last_number = 0
    for path in paths:
        labels = read_labels(image_name, shape, path, mask_label)
        is_object = labels > 0
        # Labels can be as large as 2**48, so they are converted to consecutive indices.
        codes, numbers = pd.factorize(labels[is_object], sort=True)
        if len(numbers) <= _MAX_TRIMAP_LEVELS:
            check_background(labels, path)
        if len(numbers) == 1:
            indices, count = ndimage.label(is_object, np.ones((3, 3)))
            if count > 1 or numbers[0] >= 255:  # a binary mask, and not a single numbered object
                numbers = np.arange(1, count + 1)
        else:
            indices = np.zeros(shape, np.int32)
            indices[is_object] = codes + 1
        offset = last_number
        for index, box in enumerate(ndimage.find_objects(indices)):
            last_number = offset + int(numbers[index])
            yield last_number, box, indices[box] == index + 1


def _create_object_ref(
    image: ImageRef,
    shape: tuple[int, ...],
    load_image: Callable[[], Image],
    number: int,
    box: _Slices,
    mask: Array,
) -> ObjectRef:
    # Filters pad an image's edges. A margin of one masked pixel keeps the crop's edges from
    # counting as such, so the features equal those of the whole image under the object's mask.
    crop = tuple(
        slice(max(axis.start - 1, 0), min(axis.stop + 1, size))
        for axis, size in zip(box, shape, strict=True)
    )
    height, width = mask.shape
    geometry = ObjectGeometry(number, box[1].start, box[0].start, width, height, int(mask.sum()))
    mask_bits = np.packbits(mask).tobytes()
    image_name, name = image.name, f"{image.name}#{number}"
    image = add_mask_digest(image, compute_digest(geometry[1:], mask_bits))
    image = replace(
        image,
        name=name,
        pixel_count=(crop[0].stop - crop[0].start) * (crop[1].stop - crop[1].start),
        load=partial(_load_object, load_image, name, crop, geometry, mask_bits),
    )
    attributes = {field.name: getattr(image, field.name) for field in fields(image)}
    return ObjectRef(**attributes, image_name=image_name, geometry=geometry)


def _load_object(
    load_image: Callable[[], Image],
    name: str,
    crop: _Slices,
    geometry: ObjectGeometry,
    mask_bits: bytes,
) -> Image:
    image, height, width = load_image(), geometry.height, geometry.width
    pixels = image.pixels[crop].copy()  # a view would keep the whole image in memory
    top, left = geometry.y - crop[0].start, geometry.x - crop[1].start
    mask = np.zeros(pixels.shape[:2], bool)
    bits = np.unpackbits(np.frombuffer(mask_bits, np.uint8), count=height * width)
    mask[top : top + height, left : left + width] = bits.reshape(height, width)
    valid = None if image.mask is None else image.mask[crop]
    return as_image(replace(image, pixels=pixels, mask=valid, name=name), mask=mask)
