"""Passes over an image stack, each of which computes all codes of one sampling site."""

import operator
from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np
from numpy import ndarray as Array

from texbench.descriptors._engine.kernel import GREY_LEVEL, PixelEvaluator
from texbench.descriptors._engine.program import PreparedStack, Program
from texbench.descriptors._engine.rows import COUNTS, MAPS, KernelOutputs
from texbench.descriptors._engine.scaling import is_relative
from texbench.descriptors._engine.stack import ImageStack
from texbench.descriptors.histograms import JointCode, SamplingSite, compute_strides, count_bins
from texbench.kernels.simd import SimdVector, where


class Pass:
    """The joint codes of one sampling site, and the program that computes them."""

    def __init__(self, site: SamplingSite, joints: Sequence[JointCode]) -> None:
        self.site, self.joints = site, joints
        self.codes = list(dict.fromkeys(code for joint in joints for code in joint))
        operands = [part for code in self.codes for part in code.bits.list_operands()]
        formulas = {COUNTS: self._compute_bin_indices, MAPS: self._compute_codes}
        if any(_requires_float64(site, joint) for joint in joints):
            operands.append(GREY_LEVEL)
            self._program = Program(site, operands, formulas, force_float64=True, is_centred=True)
        else:
            self._program = Program(site, operands, formulas)

        # A joint code that is a prefix of a longer one is its marginal, and is not counted again.
        # That requires both to use one precision, which only conventions="paper" guarantees.
        self._counted_spans: dict[JointCode, slice] = {}
        spans, self.bin_count = {}, 0
        for joint in sorted(joints, key=len, reverse=True):
            longer = [other for other in self._counted_spans if other[: len(joint)] == joint]
            if longer and site.ring.paper:
                spans[joint] = self._counted_spans[longer[0]]
            else:
                spans[joint] = self._counted_spans[joint] = slice(
                    self.bin_count, self.bin_count + count_bins(joint)
                )
                self.bin_count += count_bins(joint)
        self._spans = [(spans[joint], count_bins(joint)) for joint in joints]
        self._result_indices = [(..., span) for span in self._counted_spans.values()]
        # Adjacent pixels often increment the same bin; histogram copies avoid that dependency.
        self._copy_count = 4 if self.bin_count <= 2048 else 2 if self.bin_count <= 4096 else 1

    def count(self, stack: ImageStack, grid: tuple[int, int]) -> list[Array]:
        """Return the histogram of each joint code, with shape (image, cell, bin)."""
        image_count, cell_count = len(stack.pixels), grid[0] * grid[1]
        prepared = PreparedStack(self._program, stack, grid, self._copy_count)
        shape = image_count, cell_count, self.bin_count
        counts = prepared.run(COUNTS, shape, np.uint32, self._result_indices)
        return [
            counts[..., span]
            if span.stop - span.start == bin_count
            else counts[..., span].reshape(image_count, cell_count, bin_count, -1).sum(3, np.uint32)
            for span, bin_count in self._spans
        ]

    def compute_code_maps(self, stack: ImageStack) -> tuple[Array, Array | None]:
        """Return the interior's codes as (image, code, row, column), and its mask or None."""
        prepared = PreparedStack(self._program, stack)
        shape = len(stack.pixels), len(self.codes), *prepared.interior_shape
        maps = prepared.run(MAPS, shape, np.uint32, [(k,) for k in range(len(self.codes))])
        return maps, prepared.interior_mask if prepared.interior_mask.size else None

    def _compute_codes(self, evaluator: PixelEvaluator, valid: SimdVector) -> KernelOutputs:
        near_ties = _find_near_ties(evaluator, [(code,) for code in self.codes], valid)
        return KernelOutputs([evaluator.get_code(code) for code in self.codes], near_ties)

    def _compute_bin_indices(self, evaluator: PixelEvaluator, valid: SimdVector) -> KernelOutputs:
        copy_offsets = [
            lane % self._copy_count * (self.bin_count + 1) for lane in range(valid.count or 1)
        ]
        bin_indices = []
        for joint, span in self._counted_spans.items():
            index = valid.make_constant(span.start, np.uint32)
            for code, stride in zip(joint, compute_strides(joint), strict=True):
                index += evaluator.get_code(code) * stride
            bin_indices.append(
                where(valid, index, self.bin_count) + index.make_constant(copy_offsets)
            )
        near_ties = _find_near_ties(evaluator, list(self._counted_spans), valid)
        return KernelOutputs(bin_indices, near_ties)


def _find_near_ties(
    evaluator: PixelEvaluator, joints: list[JointCode], valid: SimdVector
) -> list[SimdVector]:
    """Return each joint code's mask of float32 near-ties, or [] if none can occur."""
    masks = [
        [flags for code in joint for flags in evaluator.get_near_ties(code.bits)]
        for joint in joints
    ]
    if not any(masks):
        return []
    return [reduce(operator.or_, flags, valid.make_constant(False)) for flags in masks]


@lru_cache(4096)
def _requires_float64(site: SamplingSite, joint: JointCode) -> bool:
    """Return whether `joint` needs its own float64 pass, as its comparisons are not relative."""
    return not site.ring.paper and not all(is_relative(code.bits) for code in joint)


@lru_cache(512)
def _get_pass(site: SamplingSite, joints: tuple[JointCode, ...]) -> Pass:
    return Pass(site, joints)


def plan_passes(requests: Sequence[tuple[SamplingSite, JointCode]]) -> list[Pass]:
    """Return one pass per site and precision, ordered so that each filter runs once per image."""
    joints: dict[tuple[SamplingSite, bool], dict[JointCode, None]] = {}
    for site, joint in requests:
        joints.setdefault((site, _requires_float64(site, joint)), {})[joint] = None
    views = list(dict.fromkeys(site.views[0] for site, _ in joints))
    keys = sorted(joints, key=lambda key: views.index(key[0].views[0]))
    return [_get_pass(key[0], tuple(joints[key])) for key in keys]
