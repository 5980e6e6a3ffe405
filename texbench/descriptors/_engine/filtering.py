"""Implementations of `texbench.descriptors.filters`, from `ImageStack` to `ImageStack`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy import ndarray as Array

from texbench.descriptors._engine.stack import ImageStack, merge_summaries
from texbench.descriptors.filters import Filter, FilterChain, Gaussian, Median, WeightedLocalGrey
from texbench.kernels.jit import allocate_aligned, call_function, compile_kernel, copy_elements
from texbench.kernels.simd import SimdFunction, SimdVector, min_max


def apply_filter_chains(stack: ImageStack, views: Sequence[FilterChain]) -> list[ImageStack]:
    """Return the stack after each filter chain in `views`, and evict other cached results."""
    if views == ((),) and "views" not in stack.cache:
        return [stack]
    required = {view[:length] for view in views for length in range(1, len(view) + 1)}
    cached = stack.cache.setdefault("views", {})
    free_buffers = [cached.pop(view).pixels for view in cached.keys() - required]
    for view in sorted(required - cached.keys(), key=len):
        cached[view] = _apply_filter(view[-1], cached.get(view[:-1], stack), free_buffers)
    return [cached.get(view, stack) for view in views]


def _apply_filter(image_filter: Filter, stack: ImageStack, free_buffers: list[Array]) -> ImageStack:
    if isinstance(image_filter, Gaussian):
        pixels = _allocate_float64(stack.pixels.shape, free_buffers)
        return _apply_gaussian(stack, image_filter.sigma, pixels)
    if isinstance(image_filter, Median):
        pixels = np.empty_like(stack.pixels)
        selection = _compile_median_selection(pixels.dtype)
        stack.map_row_bands(
            lambda rows: _compute_medians(
                selection.address, stack.pixels, image_filter.size, rows.start, rows.stop, pixels
            )
        )
        return _make_filtered_stack(stack, pixels, stack.erode_mask(image_filter.size // 2))
    if isinstance(image_filter, WeightedLocalGrey):
        stack.require_border(1)
        alpha = float(image_filter.alpha)
        pixels = _allocate_float64(stack.pixels[:, 2:, 2:].shape, free_buffers)
        stack.map_row_bands(
            lambda rows: _compute_weighted_mean(stack.pixels, alpha, rows.start, rows.stop, pixels),
            1,
        )
        mask = np.ascontiguousarray(stack.erode_mask(1)[:, 1:-1, 1:-1])
        return _make_filtered_stack(stack, pixels, mask)
    return replace(stack, pixels=_normalise_stack(stack), unit=1, cache={})


def _allocate_float64(shape: tuple[int, ...], free_buffers: list[Array]) -> Array:
    """Reuse an evicted buffer if possible, because allocation costs as much as a filter."""
    if free_buffers and free_buffers[-1].shape == shape and free_buffers[-1].dtype == float:
        return free_buffers.pop()
    return np.empty(shape)


def _apply_gaussian(stack: ImageStack, sigma: float, pixels: Array) -> ImageStack:
    radius, row_sum = int(4 * sigma + 0.5), _compile_weighted_row_sum()
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights = (weights / weights.sum())[radius:]
    weights[0] /= 2
    smoothed = _make_filtered_stack(stack, pixels, stack.erode_mask(radius))

    def filter_band(rows: slice) -> Array:
        _convolve_gaussian(
            row_sum.address, stack.pixels, weights, rows.start, rows.stop, smoothed.pixels
        )
        return smoothed.summarise_rows(rows)  # while the rows are in the CPU cache

    smoothed.cache["summary"] = merge_summaries(stack.map_row_bands(filter_band))
    return smoothed


def _make_filtered_stack(stack: ImageStack, pixels: Array, mask: Array) -> ImageStack:
    stack.check_mask_not_empty(mask)
    return replace(stack, pixels=pixels, mask=mask, cache={})


def _normalise_stack(stack: ImageStack) -> Array:
    pixels, (low, high) = np.empty(stack.pixels.shape), stack.get_limits()
    for i, image in enumerate(stack.pixels):
        columns = image.T[stack.mask[i].T] if stack.mask.size else image.T.flatten()
        if low[i] == high[i]:
            pixels[i] = 128
        else:
            _normalise_image(image.reshape(-1), columns, float(stack.unit), pixels[i].reshape(-1))
    return pixels


@compile_kernel
def _normalise_image(image: Array, columns: Array, unit: float, out: Array) -> None:
    """Scale to mean 128 and standard deviation 20, using the column-major pixels in `columns`."""
    for i in range(len(columns)):
        out[i] = columns[i] / unit / 255 if unit != 1 else columns[i] / 255.0
    total = squares = 0.0
    for i in range(len(columns)):  # sequential: another order changes the published digits
        total += out[i]
    mean = total / len(columns)
    for i in range(len(columns)):
        squares += (out[i] - mean) * (out[i] - mean)
    deviation = np.sqrt(squares / (len(columns) - 1))
    for i in range(len(image)):
        intensity = image[i] / unit if unit != 1 else np.float64(image[i])
        out[i] = (intensity / 255 - mean) / deviation * 20 + 128


@compile_kernel
def _compute_weighted_mean(images: Array, alpha: float, top: int, bottom: int, out: Array) -> None:
    for i in range(len(images)):
        for y in range(top, bottom):
            above, row, below = images[i, y], images[i, y + 1], images[i, y + 2]
            result = out[i, y]
            for x in range(len(result)):
                total = np.float64(above[x]) + above[x + 1] + above[x + 2] + row[x] + row[x + 2]
                total = total + below[x] + below[x + 1] + below[x + 2]
                result[x] = (total + alpha * row[x + 1]) / (8 + alpha)


@compile_kernel
def _reflect_index(index: int, length: int) -> int:
    """Map an index to `range(length)` under symmetric padding."""
    if 0 <= index < length:
        return index
    index %= 2 * length
    return index if index < length else 2 * length - 1 - index


@compile_kernel
def _pad_symmetric(line: Array, radius: int, width: int) -> None:
    """Pad `line[radius : radius + width]` symmetrically with `radius` values at each end."""
    for k in range(radius):
        line[radius - 1 - k] = line[radius + _reflect_index(-1 - k, width)]
        line[radius + width + k] = line[radius + _reflect_index(width + k, width)]


_GAUSSIAN_LANES = 32


@cache
def _compile_weighted_row_sum() -> SimdFunction:
    """Compile `out = sum(weights[k] * (rows[2k] + rows[2k + 1]))`; `rows` holds addresses."""
    function = SimdFunction(arguments=5, lanes=_GAUSSIAN_LANES)
    rows, weights, count, out, width = function.arguments
    with function.loop(width, function.lanes) as x:

        def add_pair(k: SimdVector, total: list[SimdVector]) -> list[SimdVector]:
            a, b = (
                function.load(function.load_scalar(rows, np.int64, k * 2 + i), float, x)
                for i in (0, 1)
            )
            weight = function.broadcast(function.load_scalar(weights, float, k))
            return [(a + b).fma(weight, total[0])]

        (total,) = function.fold(count, [function.broadcast(x.make_constant(0, float))], add_pair)
        function.store(out, x, total)
    function.compile()
    return function


@compile_kernel
def _convolve_gaussian(
    address: int, images: Array, weights: Array, top: int, bottom: int, out: Array
) -> None:
    """Apply SciPy's Gaussian filter, with a ring buffer of rows that fits the CPU cache.

    `weights` runs from the centre outwards, and its first element is halved.
    """
    (image_count, height, width), radius = images.shape, len(weights) - 1
    stride = (width // _GAUSSIAN_LANES + 1) * _GAUSSIAN_LANES + 8
    ring_size = min(2 * radius + 1, height)
    line = np.zeros(stride + 2 * radius)
    smoothed = allocate_aligned((ring_size + 1) * stride, weights)
    base, result_offset = np.int64(smoothed.ctypes.data), ring_size * stride
    horizontal, vertical = np.empty((2, radius + 1, 2), np.int64)
    for k in range(radius + 1):
        horizontal[k, 0] = np.int64(line.ctypes.data) + 8 * (radius - k)
        horizontal[k, 1] = np.int64(line.ctypes.data) + 8 * (radius + k)
    # The ring buffer's address for each padded row, from `top - radius`.
    row_addresses = np.empty(bottom - top + 2 * radius, np.int64)
    for k in range(len(row_addresses)):
        slot = _reflect_index(top - radius + k, height) % ring_size
        row_addresses[k] = base + 8 * stride * slot
    unpadded, weights_ptr = line[radius:], weights.ctypes.data
    for i in range(image_count):
        next_row = max(top - radius, 0)
        for y in range(top, bottom):
            while next_row < min(y + radius + 1, height):
                for x in range(width):
                    unpadded[x] = images[i, next_row, x]
                _pad_symmetric(line, radius, width)
                target = row_addresses[next_row - top + radius]
                call_function(
                    address, (horizontal.ctypes.data, weights_ptr, radius + 1, target, width)
                )
                next_row += 1
            for k in range(radius + 1):
                vertical[k, 0] = row_addresses[y - top + radius - k]
                vertical[k, 1] = row_addresses[y - top + radius + k]
            target = base + 8 * result_offset
            call_function(address, (vertical.ctypes.data, weights_ptr, radius + 1, target, width))
            copy_elements(smoothed, result_offset, out, (i * height + y) * width, width)


_MEDIAN_BYTES = 256  # bytes per vector of the median selection


@cache
def _compile_median_selection(dtype: np.dtype) -> SimdFunction:
    """Compile forgetful selection, which leaves the median of the rows of `values` in the last.

    Neither the minimum nor the maximum of more than half of the values can be the median, so each
    iteration discards both and adds the next value. It is branch-free, and much faster than SciPy.
    """
    function = SimdFunction(arguments=2, lanes=_MEDIAN_BYTES // dtype.itemsize)
    values, half_count = function.arguments
    with function.loop(half_count, 1) as iteration:
        remaining = values + iteration * (2 * _MEDIAN_BYTES)

        def update_extremes(k: SimdVector, extremes: list[SimdVector]) -> list[SimdVector]:
            offset = (k + 2) * function.lanes
            low, value = min_max(extremes[0], function.load(remaining, dtype, offset))
            value, high = min_max(value, extremes[1])
            function.store(remaining, offset, value)
            return [low, high]

        first, second = (function.load(remaining, dtype, k * function.lanes) for k in range(2))
        function.fold(half_count - iteration, list(min_max(first, second)), update_extremes)
    function.compile()
    return function


@compile_kernel
def _compute_medians(
    address: int, images: Array, size: int, top: int, bottom: int, out: Array
) -> None:
    (image_count, height, width), radius = images.shape, size // 2
    step, padded_width = _MEDIAN_BYTES // images.itemsize, width + 2 * radius
    padded = np.zeros((bottom - top + 2 * radius) * padded_width + step, images.dtype)
    values = allocate_aligned(size * size * step, padded)
    for i in range(image_count):
        for y in range(bottom - top + 2 * radius):
            line = padded[y * padded_width :]
            copy_elements(
                images[i, _reflect_index(top + y - radius, height)], 0, line, radius, width
            )
            _pad_symmetric(line, radius, width)
        # The padded rows are processed as one flat array. Each median overwrites the top-left pixel
        # of its window.
        for offset in range(0, (bottom - top - 1) * padded_width + width, step):
            for y in range(size):
                for x in range(size):
                    copy_elements(
                        padded, offset + y * padded_width + x, values, (y * size + x) * step, step
                    )
            call_function(address, (values.ctypes.data, size * size // 2))
            copy_elements(values, len(values) - step, padded, offset, step)
        for y in range(top, bottom):
            copy_elements(padded, (y - top) * padded_width, out[i, y], 0, width)
