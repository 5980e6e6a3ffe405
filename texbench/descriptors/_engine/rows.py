"""Compilation of row functions, and the loop that runs them and accumulates their outputs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench.descriptors._engine.kernel import PixelEvaluator
from texbench.descriptors.filters import FilterChain
from texbench.descriptors.histograms import SamplingSite
from texbench.descriptors.patterns import Operand
from texbench.kernels.jit import allocate_aligned, call_function, compile_kernel, copy_elements
from texbench.kernels.simd import MAX_LANES, REGISTER_BYTES, SimdFunction, SimdVector, where

SUMS, COUNTS, MAPS = range(3)  # the modes: sum, histogram or store a row function's outputs
_BAND_PIXELS = 2**14  # pixels converted per band, sized to fit the CPU cache


class KernelOutputs(NamedTuple):
    """The values that a formula computes for one vector of pixels."""

    outputs: list[SimdVector]  # accumulated in SUMS mode
    near_ties: Sequence[SimdVector] = ()  # masks whose set lanes are counted


class RowFunction(NamedTuple):
    """A compiled formula, with its numbers of outputs and near-tie counters."""

    function: SimdFunction
    output_count: int
    near_tie_count: int


def compile_row_function(
    site: SamplingSite,
    scalars: Sequence[Operand],
    float_type: type,
    mode: int,
    formula: Callable[[PixelEvaluator, SimdVector], KernelOutputs],
) -> RowFunction:
    """Compile `formula(evaluator, valid)` to a function that processes one image row."""
    # The 32-bit codes need at least 8 lanes to fill a register.
    lanes = max(REGISTER_BYTES // np.dtype(float_type).itemsize, 8)
    function = SimdFunction(arguments=9, lanes=lanes)
    pixels, row_stride, view_stride, values, valid_mask, out, out_stride, near_ties, width = (
        function.arguments
    )

    def accumulate_vector(address: SimdVector, index: int, increment: SimdVector) -> None:
        total = function.load(address, increment.dtype, index * MAX_LANES)
        function.store(address, index * MAX_LANES, total + increment)

    with function.loop(width, lanes) as x:

        def load_pixel(view: FilterChain, dy: int, dx: int) -> SimdVector:
            if max(abs(dy), abs(dx)) > site.border or view not in site.views:
                raise InputError(
                    f"pixel offset ({dy}, {dx}) exceeds the histogram's border {site.border} "
                    "or uses an undeclared filter; build the histogram with histograms()"
                )
            row = view_stride * site.views.index(view) + row_stride * dy
            return function.load(pixels + row * np.dtype(float_type).itemsize, float_type, x + dx)

        def load_constant(operand: Operand) -> SimdVector:
            return function.broadcast(
                function.load_scalar(values, float_type, scalars.index(operand))
            )

        valid = function.load(valid_mask, np.uint8, x) >= 1
        result = formula(PixelEvaluator(load_pixel, load_constant, site.ring.paper), valid)
        for index, output in enumerate(result.outputs):
            # In float64, so that the summation order cannot affect float32 thresholds.
            if mode == SUMS:
                accumulate_vector(out, index, where(valid, output, 0).astype(float))
            else:
                function.store(out, out_stride * index + x, output)
        for index, flags in enumerate(result.near_ties):
            accumulate_vector(near_ties, index, (flags & valid).astype(np.uint32))
    function.compile()
    return RowFunction(function, len(result.outputs), len(result.near_ties))


@compile_kernel
def run_rows(
    address: int,
    output_count: int,
    mode: int,
    views: tuple[Array, ...],
    valid_mask: Array,
    image_indices: Array,
    frames: Array,
    scalars: Array,
    border: int,
    top: int,
    bottom: int,
    grid: tuple[int, int],
    copy_count: int,
    results: Array,
    near_ties: Array,
) -> None:
    """Run the row function on interior rows `top` to `bottom` of the images in `image_indices`.

    Each of `views` has shape (image, row, column); `valid_mask` has that shape or is empty. Each
    frame starts with the midpoint and scale that convert pixels to the dtype of `scalars`.
    `results` has one row of 32-bit words per image: (output, lane) sums, (cell, bin) counts or
    (output, row, column) maps. `near_ties` has shape (image, counter, lane).
    """
    height, image_width = views[0].shape[1] - 2 * border, views[0].shape[2]
    width = image_width - 2 * border
    band_height = min(max(_BAND_PIXELS // image_width, 8 * border), bottom - top)
    # A stride of an odd number of cache lines avoids cache set conflicts between rows.
    row_stride = ((image_width + 2 * MAX_LANES) // MAX_LANES | 1) * MAX_LANES
    view_stride, alignment = (band_height + 2 * border) * row_stride, -border % MAX_LANES
    working = allocate_aligned(len(views) * view_stride + MAX_LANES, scalars)[alignment:]
    out = allocate_aligned(2 * output_count * row_stride, results)
    valid = np.zeros(row_stride, np.uint8)
    valid[:width] = 1
    cell_stride = (results.shape[1] // (grid[0] * grid[1]) + 1) * copy_count
    edges = [-(-column * width // grid[1]) for column in range(grid[1] + 1)]
    bin_copies = np.zeros(grid[0] * grid[1] * cell_stride if mode == COUNTS else 0, np.uint32)

    for i in image_indices:
        target = results[i].ctypes.data if mode == SUMS else out.ctypes.data
        scalars_ptr, mask_ptr = scalars[i].ctypes.data, valid.ctypes.data
        ties_ptr = near_ties[i].ctypes.data
        for band_top in range(top, bottom, band_height):
            row_count = min(band_height, bottom - band_top)
            for v in range(len(views)):
                source = views[v][i, band_top : band_top + row_count + 2 * border]
                _convert_to_working_type(
                    source, frames[i, 0], frames[i, 1], working[v * view_stride :], row_stride
                )
            for y in range(band_top, band_top + row_count):
                if valid_mask.size:
                    start = (i * valid_mask.shape[1] + y + border) * image_width + border
                    copy_elements(valid_mask.view(np.uint8), start, valid, 0, width)
                centre = (y - band_top + border) * row_stride + border
                pixels = np.intp(working.ctypes.data) + centre * working.itemsize
                inputs = pixels, row_stride, view_stride, scalars_ptr, mask_ptr
                call_function(address, (*inputs, target, row_stride, ties_ptr, width))
                if mode == COUNTS:
                    for column in range(grid[1]):
                        start, stop = edges[column], edges[column + 1]
                        cell = (y * grid[0] // height * grid[1] + column) * cell_stride
                        _increment_bins(
                            out, output_count, row_stride, start, stop, bin_copies, cell
                        )
                elif mode == MAPS:
                    # 32-bit words per value.
                    word_count = results.shape[1] // (output_count * height * width)
                    for k in range(output_count):
                        offset = i * results.shape[1] + (k * height + y) * width * word_count
                        copy_elements(
                            out, k * row_stride * word_count, results, offset, width * word_count
                        )
        if mode == COUNTS:
            _merge_histogram_copies(bin_copies, copy_count, grid[0] * grid[1], results[i])


@compile_kernel
def _convert_to_working_type(
    source: Array, midpoint: float, scale: float, target: Array, row_stride: int
) -> None:
    for y in range(len(source)):
        start = np.uint64(y * row_stride)
        for x in range(source.shape[1]):
            target[start + np.uint64(x)] = (source[y, x] - midpoint) * scale


@compile_kernel
def _increment_bins(
    bins: Array, output_count: int, stride: int, start: int, stop: int, counts: Array, cell: int
) -> None:
    """Increment two histograms per iteration, which hides the latency of each increment."""
    base, pair_offset = np.uint64(cell), np.uint64(stride)
    for k in range(0, output_count - 1, 2):
        for x in range(np.uint64(k * stride + start), np.uint64(k * stride + stop)):
            counts[base + bins[x]] += 1
            counts[base + bins[x + pair_offset]] += 1
    if output_count % 2:
        last = (output_count - 1) * stride
        for x in range(np.uint64(last + start), np.uint64(last + stop)):
            counts[base + bins[x]] += 1


@compile_kernel
def _merge_histogram_copies(
    bin_copies: Array, copy_count: int, cell_count: int, counts: Array
) -> None:
    """Add the histogram copies to `counts` and clear them. Their last bin holds masked pixels."""
    bin_count = len(counts) // cell_count
    for copy_index in range(cell_count * copy_count):
        source = bin_copies[copy_index * (bin_count + 1) :]
        target = counts[copy_index // copy_count * bin_count :]
        for i in range(bin_count):
            target[i] += source[i]
    bin_copies[:] = 0
