"""Stacks of equally sized images, which amortise Python's overhead over a batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench._utils.parallel import make_batch_slices, parallel_map, resolve_thread_count
from texbench.descriptors._engine.outliers import Outliers, find_outliers
from texbench.descriptors._engine.precision import compute_summary
from texbench.io.image import Image
from texbench.kernels.jit import compile_kernel

TILE_PIXELS = 2**19  # pixels per task: several small images, or a band of a large one
LARGE_IMAGE_PIXELS = 8 * TILE_PIXELS  # from this size, the threads share the bands of one image
NO_MASK = np.empty((1, 0, 0), bool)


@dataclass
class ImageStack:
    """Greyscale images of one shape and dtype, with their masks and cached statistics."""

    pixels: Array  # (image, row, column), contiguous, of uint8, float32 or float64
    mask: Array  # same shape as pixels, or NO_MASK
    names: Sequence[str]
    thread_count: int
    unit: float = 1  # pixel value per grey level
    cache: dict[Any, Any] = field(default_factory=dict)

    def map_row_bands[T](self, function: Callable[[slice], T], border: int = 0) -> list[T]:
        """Call `function` on bands of interior rows; the bands do not depend on `thread_count`."""
        _, height, width = self.pixels.shape
        band_height = max(TILE_PIXELS // width, 16 * border, 1)
        if band_height >= height:
            return [function(slice(0, height - 2 * border))]
        return parallel_map(
            function, make_batch_slices(height - 2 * border, band_height), self.thread_count
        )

    def erode_mask(self, radius: int) -> Array:
        """Return the mask of pixels whose neighbours within `radius` are all in the mask."""
        return _erode_mask(self.mask, radius) if self.mask.size else NO_MASK

    def reject_image(self, message: str, index: int = 0) -> NoReturn:
        """Raise `InputError` with `message`, prefixed with the name of image `index`."""
        raise InputError(f"{self.names[index]} {message}")

    def require_border(self, border: int) -> None:
        """Raise `InputError` if removing `border` pixels from each edge leaves no interior."""
        if min(self.pixels.shape[1:]) <= 2 * border:
            self.reject_image(
                f"is too small for the radius: height and width must exceed {2 * border}, "
                f"got shape {self.pixels.shape[1:]}"
            )

    def check_mask_not_empty(self, mask: Array) -> None:
        """Raise `InputError` if `mask` excludes every pixel of an image."""
        if mask.size and not (has_pixels := mask.any((1, 2))).all():
            message = "has no pixel whose whole neighbourhood is inside its mask"
            self.reject_image(message, int(has_pixels.argmin()))

    def summarise_rows(self, rows: slice) -> Array:
        """Compute the statistics of `get_summary` for a band of rows."""
        sums = np.empty(self.pixels.shape[2], np.uint32 if self.pixels.itemsize == 1 else float)
        return compute_summary(self.pixels, self.mask, rows.start, rows.stop, sums)

    def get_summary(self) -> Array:
        """Return the images' minima, maxima, sums and pixel counts, with shape (4, image)."""
        if "summary" not in self.cache:
            self.cache["summary"] = merge_summaries(self.map_row_bands(self.summarise_rows))
        return self.cache["summary"]

    def compute_means(self) -> Array:
        """Return the mean of each image, clipped so that rounding cannot exceed its range."""
        low, high, total, count = self.get_summary()
        return np.minimum(np.maximum(total / count, low), high)

    def compute_centred_means(self, midpoints: Array) -> Array:
        """Return each image's mean by pairwise summation of the differences from its midpoint."""
        images = [x[self.mask[i]] if self.mask.size else x for i, x in enumerate(self.pixels)]
        pairs = zip(images, midpoints, strict=True)
        return midpoints + [np.subtract(x, midpoint, dtype=float).mean() for x, midpoint in pairs]

    def get_limits(self) -> Array:
        """Return the images' minima and maxima, with shape (2, image)."""
        return self.get_summary()[:2]

    def get_outliers(self) -> dict[int, Outliers]:
        """Return the outliers by image index. 8-bit images are assumed to have none."""
        if self.pixels.itemsize == 1 or self.unit > 1:
            return {}
        if "outliers" not in self.cache:
            masks = self.mask if self.mask.size else [None] * len(self.pixels)
            ranges = np.ptp(self.get_limits(), axis=0)
            outliers = map(find_outliers, self.pixels, masks, ranges, strict=True)
            self.cache["outliers"] = {i: entry for i, entry in enumerate(outliers) if entry}
        return self.cache["outliers"]

    def compute_deviations(self) -> Array:
        """Return the sample standard deviation of each image."""
        return _compute_deviations(self.pixels, self.mask, self.compute_means())


def merge_summaries(bands: list[Array]) -> Array:
    """Combine the summaries of several row bands."""
    if len(bands) == 1:
        return bands[0]
    lows, highs, sums, pixel_counts = np.swapaxes(bands, 0, 1)
    return np.array([lows.min(0), highs.max(0), sums.sum(0), pixel_counts.sum(0)])


@compile_kernel
def _compute_deviations(pixels: Array, mask: Array, means: Array) -> Array:
    image_count, height, width = pixels.shape
    deviations, full_mask = np.empty(image_count), np.ones(width, np.bool_)
    for i in range(image_count):
        totals, mean = np.zeros(width), means[i]  # per column, so that the loop vectorises
        for y in range(height):
            row, valid = pixels[i, y], mask[i, y] if mask.size else full_mask
            for x in range(width):
                square = (row[x] - mean) ** 2
                totals[x] += square if valid[x] else 0.0
        pixel_count = np.count_nonzero(mask[i]) if mask.size else height * width
        deviations[i] = np.sqrt(totals.sum() / max(pixel_count - 1, 1))
    return deviations


@compile_kernel
def _erode_mask(mask: Array, radius: int) -> Array:
    """Erode `mask` with a square window, treating pixels outside the image as True."""
    image_count, height, width = mask.shape
    out, line = np.empty_like(mask), np.ones(width + 2 * radius, np.bool_)
    unpadded = line[radius : radius + width]
    for i in range(image_count):
        for y in range(height):
            unpadded[:] = True
            for source_row in range(max(y - radius, 0), min(y + radius + 1, height)):
                _intersect_in_place(unpadded, mask[i, source_row])
            out[i, y] = True
            for shift in range(2 * radius + 1):
                _intersect_in_place(out[i, y], line[shift:])
    return out


@compile_kernel
def _intersect_in_place(flags: Array, others: Array) -> None:
    for x in range(len(flags)):
        flags[x] &= others[x]


def map_stacks[T](
    function: Callable[[ImageStack], T], images: list[Image], n_jobs: int | None = 1
) -> list[T]:
    """Group `images` into stacks, and return the result of `function` for each, in order."""
    thread_count = resolve_thread_count(n_jobs)

    def process_batch(batch: slice, thread_count: int = 1) -> T:
        return function(_stack_images(images[batch], thread_count))

    def is_large(batch: slice) -> bool:
        return images[batch.start].pixels.size >= LARGE_IMAGE_PIXELS

    if len(images) == 1:
        return [process_batch(slice(0, 1), thread_count if is_large(slice(0, 1)) else 1)]
    results: list[T] = []
    for use_bands, batches in groupby(_split_into_batches(images, thread_count), is_large):
        if use_bands:
            results += [process_batch(batch, thread_count) for batch in batches]
        else:
            results += parallel_map(process_batch, list(batches), thread_count)
    return results


def _stack_images(images: list[Image], thread_count: int) -> ImageStack:
    lumas, units = zip(*map(Image.compute_scaled_luma, images), strict=True)
    dtype, names = lumas[0].dtype, [image.name for image in images]
    masks = [image.mask for image in images if image.mask is not None]
    mask = NO_MASK if not masks else _stack_arrays(masks, np.dtype(bool))
    pixels = _stack_arrays(lumas, _select_storage_dtype(dtype))
    stack = ImageStack(pixels, mask, names, thread_count, units[0])
    if images[0].pixels.dtype.kind == "f":
        for i, (low, high, total, _) in enumerate(stack.get_summary().T.tolist()):
            if 1e150 <= max(-low, high) < math.inf:
                value = max(low, high, key=abs)
                stack.reject_image(f"contains the value {value:g} (magnitude >= 1e150); mask it", i)
            if not math.isfinite(total):
                stack.reject_image("contains NaN or infinity", i)
    return stack


def _select_storage_dtype(dtype: np.dtype) -> np.dtype:
    """Return the smallest of uint8, float32 and float64 that represents every value of `dtype`."""
    if dtype.itemsize == 1 and dtype.kind != "i":
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else float)


def _stack_arrays(arrays: Sequence[Array], dtype: np.dtype) -> Array:
    first = arrays[0]
    if len(arrays) == 1 and first.dtype == dtype and first.flags.carray:
        return first[None]
    return np.array(arrays, dtype, order="C")


def _split_into_batches(images: list[Image], thread_count: int) -> Iterator[slice]:
    """Yield slices of consecutive images that can share a stack."""
    start, images_per_thread = 0, -(-len(images) // thread_count)
    keys = [(x.pixels.shape, x.pixels.dtype, x.mask is None) for x in images]
    for (shape, _, _), group in groupby(keys):
        length = len(list(group))
        batch_size = min(images_per_thread, 64, TILE_PIXELS // (shape[0] * shape[1]))
        for batch in make_batch_slices(length, batch_size):
            yield slice(start + batch.start, start + batch.stop)
        start += length
