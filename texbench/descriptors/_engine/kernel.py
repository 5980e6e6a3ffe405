"""The per-pixel evaluation of operands, bits and codes, shared by all ring descriptors.

It is written on `SimdVector`, and compiled for each set of codes in float32 or float64. Each
operand is evaluated once, however many codes use it.

In float32 a 90-degree rotation must give bit-identical results, so the order of every sum is
invariant to that rotation. With `conventions="paper"`, sums keep the order of the MATLAB code.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import batched, product

import numpy as np

from texbench.descriptors._engine.scaling import is_relative, sum_number_magnitudes
from texbench.descriptors.filters import FilterChain, Gaussian
from texbench.descriptors.patterns import Bits, Code, Operand, Ring
from texbench.kernels.simd import HAS_FUNNEL_SHIFT, SimdVector, min_max, where

Tap = list[tuple[int, int, float]]  # (row, column, weight) of each pixel of one sample
_NUMBER_TOLERANCE = 2.0**-47  # relative to the magnitude of a comparison's constant terms


@cache
def compute_taps(points: int, radius: float, paper: bool) -> list[Tap]:
    """Compute the bilinear taps of each sample: east first, then counter-clockwise.

    The order of these operations determines the weights' last bits, and so the published digits.
    """
    angle_step, origin = 2 * math.pi / points, math.ceil(radius) + 1
    symmetry_order = 1 if paper else math.gcd(points, 4)
    taps = []
    for p in range(points // symmetry_order):
        y = -radius * math.sin(p * angle_step) + origin
        x = radius * math.cos(p * angle_step) + origin
        if abs(y - round(y)) < 1e-6 and abs(x - round(x)) < 1e-6:
            y, x = round(y), round(x)
        top, left, ty, tx = math.floor(y) - origin, math.floor(x) - origin, y % 1, x % 1
        corners = [
            (top, left, (1 - tx) * (1 - ty)),
            (top, left + 1, tx * (1 - ty)),
            (top + 1, left, (1 - tx) * ty),
            (top + 1, left + 1, tx * ty),
        ]
        taps.append([corner for corner in corners if corner[2]])
    for p in range(points - len(taps)):  # rotate the first taps by 90 or 180 degrees
        taps.append([(-x, y, w) if symmetry_order == 4 else (-y, -x, w) for y, x, w in taps[p]])
    return taps


class PixelEvaluator:
    """An evaluator of declarations for one SIMD vector of adjacent pixels.

    `load_pixel` loads a neighbour by view, row offset and column offset. `load_constant` loads a
    per-image scalar: a number, a threshold, `TOLERANCE`, `OFFSET` or `GREY_LEVEL`.
    """

    def __init__(
        self,
        load_pixel: Callable[[FilterChain, int, int], SimdVector],
        load_constant: Callable[[Operand], SimdVector],
        paper: bool,
    ) -> None:
        self.load_pixel, self.load_constant = cache(load_pixel), cache(load_constant)
        self.paper = paper
        self._get_value, self._get_flags = cache(self._evaluate_operand), cache(self._evaluate_bits)
        self._get_comparisons = cache(self._make_comparisons)
        self._get_excesses = cache(self._compute_excesses)
        self._get_packed_bits = cache(self._pack_ring)
        self.get_code, self.get_near_ties = cache(self._evaluate_code), cache(self._find_near_ties)

    def get_values(self, operand: Operand) -> list[SimdVector]:
        """Return the operand's value at each ring position."""
        return [self._get_value(operand, p) for p in range(operand.length)]

    def _evaluate_operand(self, operand: Operand, p: int) -> SimdVector:
        def get_argument(i: int) -> SimdVector:
            return self._get_value(operand.parts[i], p % operand.parts[i].length)

        parameters = operand.parameters
        match operand.kind:
            case "neighbours":
                view, points, radius = parameters
                tap = compute_taps(points, radius, self.paper)[p]
                return self._interpolate_sample(view, tap)
            case "pixel":
                return self.load_pixel(*parameters)
            case "block_mean":
                return self._sum_block(parameters[0]) / 9
            case "pick":
                return self._get_value(operand.parts[0], parameters[p])
            case "ring_mean":
                return sum_ring(self.get_values(operand.parts[0])) / operand.parts[0].length
            case "add":
                return get_argument(0) + get_argument(1)
            case "subtract":
                return get_argument(0) - get_argument(1)
            case "multiply":
                return get_argument(0) * parameters[0]
            case "divide":
                return get_argument(0) / parameters[0]
            case "abs":
                return abs(get_argument(0))
        return self.load_constant(operand)

    def _interpolate_sample(self, view: FilterChain, tap: Tap) -> SimdVector:
        (total, weight), *others = [(self.load_pixel(view, y, x), w) for y, x, w in tap]
        total = total * weight if others else total
        for pixel, weight in others:
            if self.paper:
                total = total + pixel * weight
            else:
                total = pixel.fma(pixel.make_constant(weight), total)
        return total

    def clamp_samples(self, ring: Ring) -> list[SimdVector]:
        """Return the samples, clamped to their pixels' range and snapped to a tied centre."""
        centre, samples = self._get_value(ring.centre, 0), []
        taps = compute_taps(ring.points, ring.radius, self.paper)
        for tap, sample in zip(taps, self.get_values(ring.neighbours), strict=True):
            corners = [self.load_pixel(ring.view, y, x) for y, x, _ in tap]
            sample = min_max(sample, _reduce_pairwise(lambda a, b: min_max(a, b)[0], corners))[1]
            sample = min_max(sample, _reduce_pairwise(lambda a, b: min_max(a, b)[1], corners))[0]
            is_tie = abs(sample - centre) <= self.load_constant(TOLERANCE)
            samples.append(where(is_tie, centre, sample))
        return samples

    def _sum_block(self, view: FilterChain) -> SimdVector:
        def load_pixels(*offsets: tuple[int, int]) -> list[SimdVector]:
            return [self.load_pixel(view, y, x) for y, x in offsets]

        if self.paper:
            return reduce(operator.add, load_pixels(*product((-1, 0, 1), (-1, 0, 1))))
        edge_sum = sum_ring(load_pixels((0, 1), (-1, 0), (0, -1), (1, 0)))
        corner_sum = sum_ring(load_pixels((-1, 1), (-1, -1), (1, -1), (1, 1)))
        return edge_sum + corner_sum + self.load_pixel(view, 0, 0)

    def _evaluate_bits(self, bits: Bits) -> list[SimdVector]:
        if bits.kind == "at_least":
            return [value >= bound for value, bound in self._get_comparisons(bits)]
        rings = [self._get_flags(part) * (bits.length // part.length) for part in bits.parts]
        if bits.kind == "not":
            return [flag ^ True for flag in rings[0]]
        combine = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}[bits.kind]
        return list(map(combine, *rings, strict=True))

    def _compute_tie_margin(self, bits: Bits) -> SimdVector:
        """Return the margin within which a comparison is a tie, despite rounding error."""
        if not self.paper and not is_relative(bits):
            weight = sum(side.pixel_weight for side in bits.parts)
            magnitude = sum(map(sum_number_magnitudes, bits.parts))
            pixel_margin = self.load_constant(TOLERANCE) * (weight / 2)
            return pixel_margin + self.load_constant(GREY_LEVEL) * (magnitude * _NUMBER_TOLERANCE)
        error_gain = max(sum(map(_compute_error_gain, bits.parts)) / 3, 1)
        factor = error_gain / 2 if _has_threshold(bits) else error_gain
        return self.load_constant(TOLERANCE) * factor

    def _make_comparisons(self, bits: Bits) -> list[tuple[SimdVector, SimdVector]]:
        """Return the pair (value, lower bound) for each bit of a comparison."""
        (left, right), margin = bits.parts, self._compute_tie_margin(bits)
        if left.offset_gain != right.offset_gain:  # compensate for the frame's offset
            margin += self.load_constant(OFFSET) * (left.offset_gain - right.offset_gain)
        bounds = [value - margin for value in self.get_values(right)]
        if left.kind == "subtract" and left.parts[1].length == right.length == 1:
            # Rewrite a - b >= c as a >= b + c, which needs fewer additions.
            left, bounds = left.parts[0], [self._get_value(left.parts[1], 0) + bounds[0]]
        pairs = ((p % left.length, p % len(bounds)) for p in range(bits.length))
        return [(self._get_value(left, p), bounds[q]) for p, q in pairs]

    def _compute_excesses(self, bits: Bits) -> list[SimdVector]:
        """Return each `value - bound` of a comparison, reinterpreted as an unsigned integer.

        Its sign bit is set where the comparison is false. Adding `0 - bound` cannot give -0.0.
        """
        negate = cache(lambda bound: bound.make_constant(0) - bound)
        return [
            (value + negate(bound)).view(f"u{value.dtype.itemsize}")
            for value, bound in self._get_comparisons(bits)
        ]

    def _find_near_ties(self, bits: Bits) -> list[SimdVector]:
        """Return a mask of pixels within 1.5 margins above the bound, per threshold comparison."""
        if bits.kind != "at_least":
            return [flags for part in bits.parts for flags in self.get_near_ties(part)]
        if not _has_threshold(bits) or self.load_constant(TOLERANCE).dtype != np.float32:
            return []
        # After a Gaussian filter, many pixels share a value only in constant regions, where only
        # the centre code C can tie with its threshold.
        views = {part.parameters[0] for part in bits.list_operands() if part.kind == "neighbours"}
        if views and all(view and isinstance(view[-1], Gaussian) for view in views):
            return []
        # Reinterpreted as unsigned integers, negative floats exceed all non-negative floats.
        min_excess = _reduce_pairwise(lambda a, b: min_max(a, b)[0], self._get_excesses(bits))
        return [min_excess <= (self._compute_tie_margin(bits) * 1.5).view(np.uint32)]

    def _pack_ring(self, bits: Bits) -> SimdVector:
        if HAS_FUNNEL_SHIFT and bits.kind == "at_least":
            return _pack_sign_bits(self._get_excesses(bits)) ^ (1 << bits.length) - 1
        # The integers are as wide as the compared floats, so that the flags need no repacking.
        return pack_bits(self._get_flags(bits), f"u{self.load_constant(TOLERANCE).dtype.itemsize}")

    def _evaluate_code(self, code: Code) -> SimdVector:
        return apply_mapping(self._get_packed_bits(code.bits), code.bits.length, code.mapping)

    def compute_mean_terms(self, average: Operand) -> tuple[SimdVector, SimdVector]:
        """Return these pixels' contribution (sum, count) to a mean over the image."""
        (operand,) = average.parts
        samples = self.get_values(operand)
        zero, integer_type = samples[0].make_constant(0), f"u{samples[0].dtype.itemsize}"
        if average.kind == "average":
            return sum_ring(samples), zero.make_constant(len(samples), np.uint32)
        zero_count, flags = zero.make_constant(0, integer_type), self._get_flags(operand >= ZERO)
        # A SIMD comparison yields -1 for true, so negating the sum is the cheapest count.
        terms = [where(flag, zero_count.make_constant(-1), 0) for flag in flags]
        count = zero_count - _reduce_pairwise(operator.add, terms)
        if self.paper:  # without a tie margin, the flags select the same values in fewer operations
            positives = [where(flag, x, 0) for flag, x in zip(flags, samples, strict=True)]
        else:
            positives = [min_max(value, zero)[1] for value in samples]
        return sum_ring(positives), count.astype(np.uint32)


TOLERANCE, OFFSET = Operand("tolerance"), Operand("offset")
ZERO, GREY_LEVEL = Operand("number", parameters=(0.0,)), Operand("number", parameters=(1.0,))


def _has_threshold(bits: Bits) -> bool:
    """Return whether `bits` compares with anything other than pixel values and 0."""
    kinds = "image", "average", "number"
    return any(part.kind.startswith(kinds) and part != ZERO for part in bits.list_operands())


def _compute_error_gain(operand: Operand) -> float:
    """Return a bound on the operand's rounding error, in multiples of one pixel's error."""
    gains = list(map(_compute_error_gain, operand.parts))
    if operand.kind in ("multiply", "divide"):
        return gains[0] * abs(operand.parameters[0]) ** (1 if operand.kind == "multiply" else -1)
    if operand.kind.startswith(("average", "image", "number")):
        return 0
    return sum(gains) if gains else 1


def _reduce_pairwise(
    combine: Callable[[SimdVector, SimdVector], SimdVector], values: Sequence[SimdVector]
) -> SimdVector:
    """Reduce `values` as a balanced tree, which shortens the dependency chain."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    left, right = (_reduce_pairwise(combine, part) for part in (values[:half], values[half:]))
    return combine(left, right)


def sum_ring(values: Sequence[SimdVector]) -> SimdVector:
    """Sum opposite values first, so that the result is invariant to 90-degree rotations."""
    while len(values) % 2 == 0:
        half = len(values) // 2
        values = [values[p] + values[p + half] for p in range(half)]
    return reduce(operator.add, values)


def pack_bits(flags: Sequence[SimdVector], dtype: str) -> SimdVector:
    """Pack flags into an integer in which bit p has weight 2**p (eq. 1 of the CHLBP paper)."""
    weighted = [where(flag, flag.make_constant(1 << p, dtype), 0) for p, flag in enumerate(flags)]
    return _reduce_pairwise(operator.or_, weighted).astype(np.uint32)


def _pack_sign_bits(words: Sequence[SimdVector]) -> SimdVector:
    """Pack the highest bit of each word as `pack_bits` does, without using mask registers."""
    # Each byte has its own dependency chain.
    packed_bytes = []
    for index, (*others, last) in enumerate(batched(words, 8, strict=False)):
        sign_bit = last >> 8 * last.dtype.itemsize - 1
        packed_bytes.append(reduce(SimdVector.funnel_shift, others[::-1], sign_bit) << 8 * index)
    return _reduce_pairwise(operator.or_, packed_bytes).astype(np.uint32)


def apply_mapping(ring: SimdVector, bit_count: int, mapping: str) -> SimdVector:
    """Map packed rings to their codes. The u2 and ri codes are numbered as in scikit-image."""
    if mapping == "raw":
        return ring
    one_count, bit_mask = ring.popcount(), (1 << bit_count) - 1
    if mapping == "count":
        return one_count
    rotated = (ring << 1 | ring >> bit_count - 1) & bit_mask
    if mapping == "ri":
        for _ in range(bit_count - 1):
            ring = where(ring >= rotated, rotated, ring)
            rotated = (rotated << 1 | rotated >> bit_count - 1) & bit_mask
        return ring
    run_starts = ring & (rotated ^ bit_mask)  # the first bit of each run of ones
    uniform = (run_starts & run_starts - 1) <= 0
    if mapping == "riu2":  # eq. 5 of the CHLBP paper
        return where(uniform, one_count, bit_count + 1)
    run_start = (run_starts - 1).popcount()
    rotation = where(run_start >= 1, run_start.make_constant(bit_count) - run_start, 0)
    code = where(one_count >= 1, (one_count - 1) * bit_count + 1 + rotation, 0)
    all_ones_code = bit_count * (bit_count - 1) + 1
    code = where(one_count >= bit_count, one_count.make_constant(all_ones_code), code)
    return where(uniform, code, all_ones_code + 1)
