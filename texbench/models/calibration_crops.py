"""Random crops of the training images, for calibrating novelty thresholds by window size."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from texbench._utils.parallel import parallel_map
from texbench.classifiers.novelty import CropFeatures, select_references
from texbench.datasets.dataset import Dataset
from texbench.datasets.image_ref import ImageRef
from texbench.descriptors.base import Descriptor
from texbench.descriptors.pretrained import Pretrained
from texbench.io.arrays import crop_image
from texbench.io.image import Image
from texbench.models.windows import MIN_VALID_FRACTION, Window
from texbench.pipeline.features import MAX_BLOCK_IMAGES, iterate_blocks, list_leaf_descriptors

_SIDE_FRACTIONS = 0.4, 0.16, 0.064  # of the training images' side
_MIN_SIDE = 16
# The number of crops of each size
_CROPS_PER_IMAGE, _MIN_CROPS, _MAX_CROPS, _MIN_CROPS_PER_CLASS = 0.25, 80, 400, 8
_MAX_POSITION_ATTEMPTS = 20  # to find a crop inside a mask


def compute_effective_area(image: Image) -> int:
    """Return the unmasked area of `image` in pixels, which selects its novelty threshold.

    A descriptor's border excludes more pixels of an elongated image, so the area is that of the
    square with the same ratio of area to perimeter.
    """
    valid_fraction = 1 if image.mask is None else image.mask.mean()
    return max(round(valid_fraction * (2 * image.pixel_count / sum(image.shape)) ** 2), 1)


def extract_crop_sets(
    descriptor: Descriptor, data: Dataset, area: float, feature_count: int, thread_count: int
) -> list[CropFeatures]:
    """Return the features of random crops of the images in `data`, in ascending order of size.

    `area` is the median effective area of those images. A size is omitted unless `descriptor`
    returns `feature_count` finite features for it. Images are decoded on `thread_count` threads.
    """
    rng, sources = np.random.default_rng(0), _sample_sources(data.labels, descriptor)

    def compute_features(crops: Sequence[Image]) -> Array | None:
        try:
            features = descriptor.compute_features(descriptor.extract(crops))
        except Exception:  # a plug-in can raise any exception type for an unsupported size
            return None
        is_valid = features.shape[1] == feature_count and np.isfinite(features).all()
        return features if is_valid else None

    def supports_side(side: int) -> bool:
        crop = _sample_crop(probe, side, rng)
        return crop is not None and compute_features([crop]) is not None

    largest = max((data.images[i] for i in sources), key=lambda image_ref: image_ref.pixel_count)
    probe = replace(largest.read(), mask=None)
    full_side = min(math.isqrt(int(area)), min(probe.shape) + 1)
    sides = [max(round(f * full_side), min(_MIN_SIDE, full_side // 2), 1) for f in _SIDE_FRACTIONS]
    if not supports_side(sides[-1]):
        min_side = bisect_left(range(full_side), True, sides[-1] + 1, key=supports_side)
        sides = [max(side, min_side) for side in sides]
    samples: dict[int, list[tuple[int, int, Array]]] = {
        side: [] for side in sorted(sides) if side < full_side
    }
    indices, crop_counts = np.unique(sources, return_counts=True)
    pending = zip(indices.tolist(), crop_counts.tolist(), strict=True)
    for block in iterate_blocks([data.images[i] for i in indices], MAX_BLOCK_IMAGES):
        decoded = parallel_map(ImageRef.read, block, thread_count)
        images = [(image, *next(pending)) for image in decoded]
        for side in list(samples):
            crops = [
                (index, crop)
                for image, index, crop_count in images
                for _ in range(crop_count)
                if (crop := _sample_crop(image, side, rng)) is not None
            ]
            features = compute_features([crop for _, crop in crops]) if crops else np.empty((0, 0))
            if features is None:
                del samples[side]
                continue
            for (index, crop), vector in zip(crops, features, strict=True):
                samples[side].append((index, compute_effective_area(crop), np.asarray(vector)))
    crop_sets: list[CropFeatures] = []
    for side, rows in samples.items():
        if rows:
            source_indices, areas, vectors = map(np.array, zip(*rows, strict=True))
            crop_area = float(np.median(areas))
            if (crop_sets[-1].area if crop_sets else 0) < crop_area < area:
                crop_sets.append(CropFeatures(side, crop_area, source_indices, vectors))
    return crop_sets


def _sample_sources(labels: Array, descriptor: Descriptor) -> Array:
    """Return the index of each crop's source image, with an equal count per class in `labels`.

    Indices repeat in a small class. The count is lower if `descriptor` contains a network.
    """
    references = np.random.default_rng(0).permutation(select_references(labels))
    classes = np.unique(labels[references])
    total_count = np.clip(_CROPS_PER_IMAGE * len(labels), _MIN_CROPS, _MAX_CROPS)
    count = max(math.ceil(total_count / len(classes)), _MIN_CROPS_PER_CLASS)
    if any(isinstance(leaf, Pretrained) for leaf in list_leaf_descriptors([descriptor])):
        count = math.ceil(count / len(_SIDE_FRACTIONS))  # a resized crop costs as much as an image
    return np.concatenate([np.resize(references[labels[references] == c], count) for c in classes])


def _sample_crop(image: Image, side: int, rng: np.random.Generator) -> Image | None:
    """Return a random `side` x `side` crop of `image`, or None if no valid crop is found.

    A crop is valid if at least `MIN_VALID_FRACTION` of its pixels are unmasked.
    """
    if side > min(image.shape):
        return None
    for _ in range(_MAX_POSITION_ATTEMPTS):
        y, x = rng.integers(np.subtract(image.shape, side), endpoint=True).tolist()
        slices = Window(x, y, side, side).slices
        if image.mask is None or image.mask[slices].mean() >= MIN_VALID_FRACTION:
            return crop_image(image, *slices, image.name)
    return None
