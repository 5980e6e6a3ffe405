"""Analysis of how a comparison's rounding error depends on its constants and scale factors.

A *relative* comparison, as in every built-in descriptor, compares sums and means of pixels whose
offset cancels. Its terms have the magnitude of the image's range, which float32 resolves. In any
other comparison, large terms can cancel or small ones can decide the result, so it needs float64.
"""

from texbench.descriptors.patterns import Bits, Operand

# A mean over the image sums up to 2**16 terms sequentially, which amplifies their rounding error.
_AVERAGE_ERROR_GAIN = 2**10


def is_relative(bits: Bits) -> bool:
    """Return whether every comparison in `bits` is relative."""
    if bits.kind != "at_least":
        return all(map(is_relative, bits.parts))
    left, right = bits.parts
    return left.offset_gain == right.offset_gain and all(
        _is_unscaled(_strip_threshold_factors(side)) for side in bits.parts
    )


def _strip_threshold_factors(side: Operand) -> Operand:
    """Return the statistic that `side` is a multiple of, such as `image_range`, or else `side`."""
    core = side
    while core.kind in ("multiply", "divide"):
        (core,) = core.parts
    return core if core.kind.startswith(("image", "average")) and not core.offset_gain else side


def _is_unscaled(operand: Operand) -> bool:
    """Return whether `operand` has no non-zero number, and no factor except -1 or a mean's."""
    match operand.kind:
        case "number":
            return not operand.parameters[0]
        case "multiply" if abs(operand.parameters[0]) != 1:
            return False
        case "divide" if operand.offset_gain != 1:
            return False
    return all(map(_is_unscaled, operand.parts))


def sum_number_magnitudes(operand: Operand) -> float:
    """Return the sum of the absolute values of the constant terms, in grey levels."""
    if operand.kind == "number":
        return abs(operand.parameters[0])
    total = sum(map(sum_number_magnitudes, operand.parts)) * abs(operand.factor)
    return total * _AVERAGE_ERROR_GAIN if operand.kind.startswith("average") else total
