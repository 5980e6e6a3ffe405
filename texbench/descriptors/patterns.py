"""The expression types that declare a pattern: rings, operands, thresholds, bits and codes.

They build an expression tree, which `_engine` compiles and runs. Plain LBP is

>>> ring = Ring(points=8, radius=1)
>>> (ring.neighbours >= ring.centre).code("riu2").size
10
"""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NoReturn

from texbench._utils.errors import InputError
from texbench._utils.validation import check_choice, check_integer, check_positive
from texbench.descriptors.filters import Filter, FilterChain, Gaussian

MAPPINGS = "riu2", "u2", "ri", "raw", "count"


@dataclass(frozen=True)
class Ring:
    """A circle of samples around each pixel: east first, then counter-clockwise.

    Parameters
    ----------
    points : int
        The number of samples P, from 4 to 32.
    radius : float
        The radius R in pixels, above 0 and at most 1000.
    view : tuple of filters, default=()
        The filters applied to the image before sampling. Set it with `after`.
    paper : bool, default=False
        Whether rounding error decides ties, as in the papers' MATLAB code.

    Examples
    --------
    >>> ring = Ring(points=8, radius=2).after(Gaussian(1))
    >>> (ring.neighbours >= ring.centre).code("u2").size
    59
    """

    points: int
    radius: float
    view: FilterChain = ()
    paper: bool = False

    def __post_init__(self) -> None:
        check_integer("points", self.points, 4, 32)
        check_positive("radius", self.radius, max_value=1000)

    def after(self, *filters: Filter) -> Ring:
        """Return the same ring on the filtered image.

        Parameters
        ----------
        *filters : Gaussian, Median or WeightedLocalGrey
            The filters, applied in order.

        Returns
        -------
        Ring
        """
        if not all(isinstance(image_filter, Filter) for image_filter in filters):
            raise InputError(
                f"filters must be Gaussian, Median or WeightedLocalGrey instances, got {filters}"
            )
        # A Gaussian with sigma < 0.25 is skipped, because its only effect would be to break ties.
        effective_filters = [
            image_filter
            for image_filter in filters
            if not isinstance(image_filter, Gaussian) or image_filter.sigma >= 0.25
        ]
        return replace(self, view=(*self.view, *effective_filters))

    def at(self, radius: float) -> Ring:
        """Return a concentric ring with another radius.

        Parameters
        ----------
        radius : float
            The radius in pixels.

        Returns
        -------
        Ring
        """
        return replace(self, radius=radius)

    @property
    def neighbours(self) -> Operand:
        """The ring's samples, interpolated bilinearly."""
        return Operand("neighbours", (), (self.view, self.points, self.radius), self.points)

    def pixel(self, down: int, right: int) -> Operand:
        """Return the pixel at an offset from the centre.

        Parameters
        ----------
        down, right : int
            The row and column offsets, from -1000 to 1000.

        Returns
        -------
        Operand
        """
        check_integer("down", down, -1000, 1000)
        check_integer("right", right, -1000, 1000)
        return Operand("pixel", (), (self.view, int(down), int(right)))

    @property
    def centre(self) -> Operand:
        """The centre pixel."""
        return self.pixel(0, 0)

    @property
    def block_mean(self) -> Operand:
        """The mean of the 3x3 block around the centre."""
        return Operand("block_mean", (), (self.view,))

    @property
    def image_mean(self) -> Operand:
        """The mean of the whole image, including its border."""
        return Operand("image_mean", (), (self.view,))

    @property
    def image_range(self) -> Operand:
        """The image's maximum minus its minimum."""
        return Operand("image_range", (), (self.view,))

    @property
    def image_deviation(self) -> Operand:
        """The image's standard deviation; infinite for a constant image, so no value exceeds it."""
        return Operand("image_deviation", (), (self.view,))


@dataclass(frozen=True)
class Operand:
    """An expression with one value, or one ring of values, at each pixel.

    Operands can be added, subtracted, scaled by numbers, and compared to give `Bits`. A plain
    number is in grey levels.
    """

    kind: str
    parts: tuple[Operand, ...] = ()
    parameters: tuple[Any, ...] = ()
    length: int = 1

    def __add__(self, other: Operand | float) -> Operand:
        return _combine_operands("add", self, other)

    def __sub__(self, other: Operand | float) -> Operand:
        return _combine_operands("subtract", self, other)

    def __rsub__(self, other: float) -> Operand:
        return _combine_operands("subtract", other, self)

    def __mul__(self, factor: float) -> Operand:
        return Operand("multiply", (self,), (_convert_to_finite_float(factor),), self.length)

    def __truediv__(self, divisor: float) -> Operand:
        if not _convert_to_finite_float(divisor):
            raise InputError(f"divisor must be non-zero, got {divisor}")
        return Operand("divide", (self,), (float(divisor),), self.length)

    def __neg__(self) -> Operand:
        return self * -1

    __radd__, __rmul__ = __add__, __mul__

    def __abs__(self) -> Operand:
        if not self.is_difference:
            raise InputError(
                "the argument of abs must be a difference, such as ring.neighbours - ring.centre,"
                f" got an operand of kind {self.kind}"
            )
        return Operand("abs", (self,), (), self.length)

    def __ge__(self, other: Operand | float) -> Bits:
        """Compare with `other` element-wise. A tie is True, regardless of rounding error."""
        other = _convert_to_operand(other)
        return Bits("at_least", (self, other), _broadcast_lengths(self, other))

    def __le__(self, other: Operand | float) -> Bits:
        return _convert_to_operand(other) >= self

    def __gt__(self, other: Operand | float) -> Bits:
        return ~(self <= other)

    def __lt__(self, other: Operand | float) -> Bits:
        return ~(self >= other)

    def turned(self, steps: int) -> Operand:
        """Rotate the ring, so that position p holds the value of position p + steps.

        Parameters
        ----------
        steps : int
            The number of positions, from -32 to 32.

        Returns
        -------
        Operand
        """
        check_integer("steps", steps, -32, 32)
        return self._select_positions([p + steps for p in range(self.length)])

    def opposites(self) -> tuple[Operand, Operand]:
        """Split the ring into two halves of diametrically opposite values.

        Returns
        -------
        first, opposite : Operand
            Positions 0 to P/2 - 1, and positions P/2 to P - 1.
        """
        if self.length % 2:
            raise InputError(f"points must be even for opposite neighbours, got {self.length}")
        half = self.length // 2
        return self._select_positions(list(range(half))), self._select_positions(
            list(range(half, self.length))
        )

    def ring_mean(self) -> Operand:
        """Return the mean of the ring's values at each pixel.

        Returns
        -------
        Operand
        """
        return Operand("ring_mean", (self,))

    def _select_positions(self, indices: list[int]) -> Operand:
        return Operand("pick", (self,), tuple(p % self.length for p in indices), len(indices))

    @property
    def offset_gain(self) -> float:
        """The change in value when 1 is added to every pixel; 0 for a difference."""
        gains = [part.offset_gain for part in self.parts]
        match self.kind:
            case "neighbours" | "pixel" | "block_mean" | "image_mean":
                return 1
            case "add":
                return gains[0] + gains[1]
            case "subtract":
                return gains[0] - gains[1]
            case "multiply":
                return gains[0] * self.parameters[0]
            case "divide":
                return gains[0] / self.parameters[0]
            case "abs" | "average_positive":
                return 0
        return gains[0] if gains else 0

    @property
    def factor(self) -> float:
        """The number by which this operand scales its argument; 1 if it does not scale it."""
        if self.kind == "divide":
            return 1 / self.parameters[0]
        return self.parameters[0] if self.kind == "multiply" else 1

    @property
    def pixel_weight(self) -> float:
        """The sum of the absolute coefficients of the pixels and image statistics."""
        if not self.parts:
            return float(self.kind != "number")
        return sum(part.pixel_weight for part in self.parts) * abs(self.factor)

    @property
    def is_difference(self) -> bool:
        """Whether the pixels' coefficients sum to 0, up to their rounding error."""
        return abs(self.offset_gain) <= 2.0**-50 * self.pixel_weight

    def list_operands(self) -> list[Operand]:
        """Return this operand and all its subexpressions."""
        return [self, *(operand for part in self.parts for operand in part.list_operands())]


def mean_over_image(values: Operand) -> Operand:
    """Declare a threshold: the mean of `values` over the ring and all unmasked interior pixels.

    Parameters
    ----------
    values : Operand
        The expression to average. It must not contain another mean over the image.

    Returns
    -------
    Operand
        One value for each image.
    """
    return _make_image_average("average", values)


def mean_of_positive(differences: Operand) -> Operand:
    """Declare a threshold: the mean over the image of the differences that are >= 0.

    Parameters
    ----------
    differences : Operand
        A difference, such as `ring.neighbours - ring.centre`.

    Returns
    -------
    Operand
        One value for each image. It is infinite if all differences are negative.
    """
    if not differences.is_difference:
        raise InputError(
            "differences in mean_of_positive must be a difference, such as ring.neighbours -"
            f" ring.centre, got an operand of kind {differences.kind}"
        )
    return _make_image_average("average_positive", differences)


def _make_image_average(kind: str, values: Operand) -> Operand:
    if any(part.kind.startswith("average") for part in values.list_operands()):
        raise InputError(
            "mean_over_image and mean_of_positive cannot be nested, got an argument of kind"
            f" {values.kind} that contains one of them"
        )
    return Operand(kind, (values,))


def _convert_to_finite_float(number: object) -> float:
    if not isinstance(number, Real) or not math.isfinite(number):
        description = "an operand" if isinstance(number, Operand) else repr(number)
        raise InputError(
            f"a constant in a pattern must be a finite number, got {description}; "
            "use sample_ring for other formulas"
        )
    return float(number)


def _convert_to_operand(value: Operand | float) -> Operand:
    return (
        value
        if isinstance(value, Operand)
        else Operand("number", (), (_convert_to_finite_float(value),))
    )


def _combine_operands(kind: str, a: Operand | float, b: Operand | float) -> Operand:
    a, b = _convert_to_operand(a), _convert_to_operand(b)
    return Operand(kind, (a, b), (), _broadcast_lengths(a, b))


def _broadcast_lengths(a: Operand | Bits, b: Operand | Bits) -> int:
    if a.length != b.length and 1 not in (a.length, b.length):
        raise InputError(f"ring lengths must be equal or 1, got {a.length} and {b.length}")
    return max(a.length, b.length)


@dataclass(frozen=True)
class Bits:
    """A ring of booleans at each pixel. Combine instances with &, |, ^ and ~."""

    kind: str
    parts: tuple[Any, ...]  # two Operands for "at_least", and otherwise Bits
    length: int

    def __and__(self, other: Bits) -> Bits:
        return Bits("and", (self, other), _broadcast_lengths(self, other))

    def __or__(self, other: Bits) -> Bits:
        return Bits("or", (self, other), _broadcast_lengths(self, other))

    def __xor__(self, other: Bits) -> Bits:
        return Bits("xor", (self, other), _broadcast_lengths(self, other))

    def __invert__(self) -> Bits:
        return Bits("not", (self,), self.length)

    def __bool__(self) -> NoReturn:
        raise InputError("the truth value of Bits is ambiguous; use the operators &, | and ~")

    def code(self, mapping: str = "riu2") -> Code:
        """Encode the bits as one integer, in which bit p has weight 2**p before the mapping.

        Parameters
        ----------
        mapping : {"riu2", "u2", "ri", "raw", "count"}, default="riu2"
            "riu2" is the number of ones if the ring has at most two transitions, and otherwise P +
            1. "u2" and "ri" are numbered as in scikit-image. "raw" applies no mapping. "count" is
            the number of ones.

        Returns
        -------
        Code
        """
        check_choice("mapping", mapping, MAPPINGS)
        return Code(self, mapping if self.length > 1 else "raw")

    def list_operands(self) -> list[Operand]:
        """Return all operands in this expression."""
        return [operand for part in self.parts for operand in part.list_operands()]


@dataclass(frozen=True)
class Code:
    """An integer at each pixel: `bits` encoded with `mapping`."""

    bits: Bits
    mapping: str

    @property
    def size(self) -> int:
        """The number of code values, which run from 0 to `size - 1`."""
        bit_count = self.bits.length
        return {
            "riu2": bit_count + 2,
            "count": bit_count + 1,
            "u2": bit_count * (bit_count - 1) + 3,
        }.get(self.mapping, 2**bit_count)
