"""Compiled programs, and their inputs: filtered images, precisions and thresholds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench._utils.parallel import synchronize_calls
from texbench.descriptors._engine import precision
from texbench.descriptors._engine.filtering import apply_filter_chains
from texbench.descriptors._engine.kernel import OFFSET, TOLERANCE, ZERO, PixelEvaluator
from texbench.descriptors._engine.rows import (
    MAPS,
    SUMS,
    KernelOutputs,
    RowFunction,
    compile_row_function,
    run_rows,
)
from texbench.descriptors._engine.stack import ImageStack
from texbench.descriptors.filters import Median, Normalised
from texbench.descriptors.histograms import SamplingSite
from texbench.descriptors.patterns import Operand
from texbench.kernels.simd import MAX_LANES, SimdVector

# If a threshold coincides with a frequent grey level, float32 rounding could flip the bits of all
# those pixels. Above this fraction of near-ties, the result is recomputed in float64.
_MAX_NEAR_TIE_FRACTION = 5e-4


class Program:
    """The formulas of one sampling site, each compiled on first use in each precision.

    With `is_centred`, float64 pixels are relative to the midpoint of their image's range, so that
    the rounding error of a mean over the image does not grow with the image's offset.
    """

    def __init__(
        self,
        site: SamplingSite,
        operands: Iterable[Operand],
        formulas: Mapping[int, Callable[[PixelEvaluator, SimdVector], KernelOutputs]],
        force_float64: bool = False,
        is_centred: bool = False,
    ) -> None:
        self.force_float64, self.is_centred = force_float64, is_centred
        self.site, self._formulas = site, {SUMS: self._compute_mean_terms, **formulas}
        distinct = [operand for operand in dict.fromkeys(operands) if operand != ZERO]
        self.constants = [x for x in distinct if x.kind.startswith(("image", "number"))]
        # A threshold that is a mean of per-pixel values needs a preliminary pass.
        self.averages = [x for x in distinct if x.kind.startswith("average")]
        self.is_level = np.array([x.offset_gain == 1 for x in self.averages])
        self.scalars = [TOLERANCE, OFFSET, ZERO, *self.constants, *self.averages]
        self.threshold_kinds = {constant.kind for constant in self.constants}
        self.threshold_kinds |= {
            "image_mean" if x.offset_gain else "differences" for x in self.averages
        }
        if any(Normalised() in view for view in site.views):
            self.threshold_kinds.add("image_deviation")
        self.is_median_filtered = all(view and isinstance(view[0], Median) for view in site.views)
        self._compiled: dict[tuple[int, type], RowFunction] = {}

    @synchronize_calls
    def get_row_function(self, mode: int, float_type: type) -> RowFunction:
        """Return the compiled formula for `mode` and `float_type`."""
        if (mode, float_type) not in self._compiled:
            self._compiled[mode, float_type] = compile_row_function(
                self.site, self.scalars, float_type, mode, self._formulas[mode]
            )
        return self._compiled[mode, float_type]

    def _compute_mean_terms(self, evaluator: PixelEvaluator, valid: SimdVector) -> KernelOutputs:
        return KernelOutputs(
            [part for x in self.averages for part in evaluator.compute_mean_terms(x)]
        )


class PreparedStack:
    """An image stack with the filtered views, frames and scalars that a program reads."""

    def __init__(
        self,
        program: Program,
        stack: ImageStack,
        grid: tuple[int, int] = (1, 1),
        copy_count: int = 1,
    ) -> None:
        self.program, self.grid, self.copy_count = program, grid, copy_count
        self.border = border = program.site.border
        self.views = apply_filter_chains(stack, program.site.views)
        self.primary_view = view = self.views[0]
        view.require_border(border)
        self.interior_shape = view.pixels.shape[1] - 2 * border, view.pixels.shape[2] - 2 * border
        if grid[0] > self.interior_shape[0] or grid[1] > self.interior_shape[1]:
            stack.reject_image(
                f"is too small for a grid of {grid[0]}x{grid[1]} cells: "
                f"its interior has shape {self.interior_shape}"
            )
        self.pixels: tuple[Array, ...] = (view.pixels,)
        self.limits, self.valid_mask = view.get_limits(), view.erode_mask(border)
        if len(self.views) > 1:
            self._merge_views()
        self.interior_mask = self.valid_mask[:, border:-border, border:-border]
        stack.check_mask_not_empty(self.interior_mask)

        if program.site.ring.paper:
            self.frames = np.tile([0.0, 1, 0, 1], (len(stack.pixels), 1))
        elif program.force_float64:
            self.frames = np.array([self._make_float64_frame(*limits) for limits in self.limits.T])
        else:
            self.frames = precision.choose_precision(self.pixels, view.mask, self.limits, border)
        # A median filter removes isolated outliers. Other filters spread them, so they are detected
        # in the unfiltered images.
        outlier_source = view if program.is_median_filtered else stack
        for i, outliers in outlier_source.get_outliers().items():
            if outliers.distorted_thresholds & program.threshold_kinds:
                stack.reject_image(outliers.error_message, i)
            if not program.site.ring.paper:
                self.frames[i] = self._make_float64_frame(outliers.low, outliers.high)
        self._set_scalars(np.arange(len(stack.pixels)))

    def _make_float64_frame(self, low: float, high: float) -> tuple[float, ...]:
        frame = precision.make_float64_frame(low, high)
        return (low + (high - low) / 2, *frame[1:]) if self.program.is_centred else frame

    def _merge_views(self) -> None:
        """Give all views a common dtype, mask and value range."""
        views = self.views
        if len({(view.pixels.shape, view.unit) for view in views}) > 1:
            raise InputError(
                "a pattern cannot combine filter chains whose outputs differ in shape or scale, "
                f"got {self.program.site.views}"
            )
        dtype = np.result_type(*(view.pixels for view in views))
        self.pixels = tuple(view.pixels.astype(dtype, copy=False) for view in views)
        self.valid_mask = reduce(np.logical_and, (view.erode_mask(self.border) for view in views))
        limits = np.array([view.get_limits() for view in views])
        self.limits = np.array([limits[:, 0].min(0), limits[:, 1].max(0)])

    def _set_scalars(self, image_indices: Array) -> None:
        """Select `image_indices`, and compute their `Program.scalars` in working units."""
        program = self.program
        float32_indices, float64_indices, self.scalars = precision.group_by_precision(
            self.frames, image_indices, len(program.scalars)
        )
        groups = (np.float32, float32_indices), (np.float64, float64_indices)
        self.groups = [(float_type, indices) for float_type, indices in groups if len(indices)]
        for column, constant in enumerate(program.constants, 3):
            midpoint, scale = self.frames[:, precision.MIDPOINT], self.frames[:, precision.SCALE]
            value = self._compute_constant(constant)
            self.scalars[:, column] = (value - constant.offset_gain * midpoint) * scale
        if average_count := len(program.averages):
            shape = len(self.frames), average_count, 2, MAX_LANES
            sums = self._run_kernels(SUMS, shape, float)[0].sum(3)
            total, count = sums[..., 0], sums[..., 1]
            means = np.where(count > 0, total / np.maximum(count, 1), np.inf)
            if not (program.site.ring.paper or program.is_centred):
                # The sum over a constant image drifts by more than the tie tolerance.
                low, high = self.limits
                means = np.where((low == high)[:, None] & program.is_level, low[:, None], means)
            self.scalars[:, -average_count:] = means

    def _compute_constant(self, constant: Operand) -> Array:
        if constant.kind == "number":
            return np.array(constant.parameters[0] * self.primary_view.unit)
        view = self.views[self.program.site.views.index(constant.parameters[0])]
        if constant.kind == "image_mean" and self.program.is_centred:
            return view.compute_centred_means(self.frames[:, precision.MIDPOINT])
        if constant.kind == "image_mean":
            # For pixels exactly at the mean, the published digits require NumPy's summation order.
            use_numpy = self.program.site.ring.paper and not view.mask.size
            return view.pixels.mean((1, 2), float) if use_numpy else view.compute_means()
        low, high = view.get_limits()
        if constant.kind == "image_range":
            return high - low
        return np.where(low < high, view.compute_deviations(), np.inf)

    def run(
        self,
        mode: int,
        shape: tuple[int, ...],
        dtype: type,
        result_indices: Sequence[tuple[Any, ...]],
    ) -> Array:
        """Run the formula, and recompute in float64 the results with too many near-ties.

        `result_indices[k]` indexes the part of an image's results that near-tie counter k covers.
        """
        results, near_ties = self._run_kernels(mode, shape, dtype)
        if near_ties.size and near_ties.any():
            pixel_count = self.interior_shape[0] * self.interior_shape[1]
            if self.valid_mask.size:
                pixel_count = np.count_nonzero(self.interior_mask, (1, 2))[:, None]
            is_ambiguous = near_ties.sum(2) > _MAX_NEAR_TIE_FRACTION * pixel_count
            if len(image_indices := np.flatnonzero(is_ambiguous.any(1))):
                for i in image_indices:
                    self.frames[i] = precision.make_float64_frame(*self.limits[:, i])
                self._set_scalars(image_indices)
                float64_results = self._run_kernels(mode, shape, dtype)[0]
                for i, output_index in np.argwhere(is_ambiguous):
                    index = result_indices[output_index]
                    results[i][index] = float64_results[i][index]
        return results

    def _run_kernels(self, mode: int, shape: tuple[int, ...], dtype: type) -> tuple[Array, Array]:
        """Return the results, and the near-tie counts with shape (image, counter, lane)."""
        functions = [self.program.get_row_function(mode, group[0]) for group in self.groups]
        # All bands write to one array of maps.
        maps: Array | None = np.empty(shape, dtype) if mode == MAPS else None

        def run_band(rows: slice) -> tuple[Array, Array]:
            results = np.zeros(shape, dtype) if maps is None else maps
            near_ties = np.zeros((shape[0], functions[0].near_tie_count, MAX_LANES), np.uint32)
            for (float_type, image_indices), row_function in zip(
                self.groups, functions, strict=True
            ):
                run_rows(
                    row_function.function.address,
                    row_function.output_count,
                    mode,
                    self.pixels,
                    self.valid_mask,
                    image_indices,
                    self.frames,
                    self.scalars.astype(float_type),
                    self.border,
                    rows.start,
                    rows.stop,
                    self.grid if mode != SUMS else (1, 1),
                    self.copy_count,
                    results.reshape(shape[0], -1).view(np.uint32),
                    near_ties,
                )
            return results, near_ties

        (results, near_ties), *other_bands = self.primary_view.map_row_bands(run_band, self.border)
        for band_results, band_near_ties in other_bands:
            near_ties += band_near_ties
            if maps is None:
                results += band_results
        return results, near_ties
