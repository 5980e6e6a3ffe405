"""The filters that `Ring.after` applies to an image before sampling."""

from dataclasses import dataclass

from texbench._utils.errors import InputError
from texbench._utils.validation import check_integer, check_positive


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian filter, truncated at 4 sigma, with symmetric padding as in SciPy.

    Parameters
    ----------
    sigma : float
        The standard deviation in pixels, from 0 to 2000. Below 0.25 the filter is skipped.
    """

    sigma: float

    def __post_init__(self) -> None:
        check_positive("sigma", self.sigma, allow_zero=True, max_value=2000)


@dataclass(frozen=True)
class Median:
    """A median filter over a square window, with symmetric padding.

    Parameters
    ----------
    size : int
        The window's width in pixels: an odd number from 3 to 33.
    """

    size: int

    def __post_init__(self) -> None:
        check_integer("size", self.size, 3, 33)
        if self.size % 2 == 0:
            raise InputError(f"size must be an odd integer, got {self.size}")


@dataclass(frozen=True)
class WeightedLocalGrey:
    """CRLBP's weighted mean of each 3x3 block. It crops one pixel from each edge.

    Parameters
    ----------
    alpha : float
        The weight of the centre pixel, at least 0. Each of its eight neighbours has weight 1.
    """

    alpha: float

    def __post_init__(self) -> None:
        check_positive("alpha", self.alpha, allow_zero=True)


@dataclass(frozen=True)
class Normalised:
    """Normalisation to mean 128 and standard deviation 20, rounded as in the papers' code."""


Filter = Gaussian | Median | WeightedLocalGrey | Normalised
FilterChain = tuple[Filter, ...]  # applied in order
