"""Baseline descriptors that are not in the CHLBP paper's tables."""

from dataclasses import dataclass
from itertools import pairwise
from typing import override

from texbench._utils.errors import InputError
from texbench._utils.validation import check_positive
from texbench.descriptors.chlbp import CLBP
from texbench.descriptors.codes import Binarizer, compute_first_order
from texbench.descriptors.filters import Median
from texbench.descriptors.histograms import Histogram, JointCode, histograms
from texbench.descriptors.patterns import Ring, mean_over_image
from texbench.descriptors.ring_descriptor import Grid, HistogramDescriptor, Points, Radius


@dataclass(eq=False, repr=False)
class CSLBP(HistogramDescriptor):
    """Centre-symmetric LBP, which compares opposite neighbours and has ``2**(P/2)`` bins.

    Parameters
    ----------
    points : int or sequence of int, default=8
        The number of neighbours P, as for `LBP`.
    radius : float or sequence of float, default=2
        The radius R, as for `LBP`.
    threshold : float, default=0.01
        The minimum difference that sets a bit, as a fraction of the image's intensity range.
    grid : int or (int, int), default=1
        The number of cell rows and columns, as for `LBP`.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Heikkilä, Pietikäinen and Schmid, "Description of interest regions with center-symmetric local
    binary patterns", 2006.
    """

    points: Points = 8
    radius: Radius = 2
    threshold: float = 0.01
    grid: Grid = 1
    n_jobs: int | None = None

    @override
    def declare(self, ring: Ring) -> list[Histogram]:
        check_positive("threshold", self.threshold, allow_zero=True, max_value=1)
        g, opposite = ring.neighbours.opposites()
        bits = g - opposite >= self.threshold * ring.image_range
        return histograms("S", ring, {"S": bits.code("raw")})


@dataclass(eq=False, repr=False)
class LTP(HistogramDescriptor):
    """Local ternary patterns: riu2 histograms of ``d >= t`` and ``d <= -t`` for differences d.

    Parameters
    ----------
    points : int or sequence of int, default=24
        The number of neighbours P, as for `LBP`.
    radius : float or sequence of float, default=3
        The radius R, as for `LBP`.
    threshold : float, default=5
        The threshold t, in grey levels of the image scaled to a standard deviation of 20.
    grid : int or (int, int), default=1
        The number of cell rows and columns, as for `LBP`.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Tan and Triggs, "Enhanced local texture feature sets for face recognition under difficult
    lighting conditions", 2010.
    """

    points: Points = 24
    radius: Radius = 3
    threshold: float = 5
    grid: Grid = 1
    n_jobs: int | None = None

    @override
    def declare(self, ring: Ring) -> list[Histogram]:
        check_positive("threshold", self.threshold)
        d, t = ring.neighbours - ring.centre, self.threshold / 20 * ring.image_deviation
        codes = {"upper": (d >= t).code(), "lower": (d <= -t).code()}
        return histograms("upper_lower", ring, codes)


@dataclass(eq=False, repr=False)
class CLBC(CLBP):
    """Completed local binary count: `CLBP` whose codes are the number of set bits.

    Parameters
    ----------
    points : int or sequence of int, default=24
        The number of neighbours P, as for `LBP`.
    radius : float or sequence of float, default=3
        The radius R, as for `LBP`.
    alg : {0, 1, 2, 3}, default=0
        The average local grey (ALG) strategy, as for `LBP`.
    histogram : str, default="S/M/C"
        The codes to count, as for `CLBP`.
    magnitude : {"absolute", "signed"}, default="absolute"
        The definition of M, as for `CLBP`.
    conventions : {"exact", "paper"}, default="exact"
        The numerical conventions, as for `LBP`.
    grid : int or (int, int), default=1
        The number of cell rows and columns, as for `LBP`.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Zhao, Huang and Jia, "Completed local binary count for rotation invariant texture
    classification", 2012.
    """

    @override
    def _encode_differences(self, binarize: Binarizer, ring: Ring) -> JointCode:
        return (binarize(compute_first_order(ring, self.alg)).code("count"),)


@dataclass(eq=False, repr=False)
class MRELBP(HistogramDescriptor):
    """Median robust extended LBP.

    A ring of radius r samples a median filter of size r + 1, rounded down to an odd number and at
    least 3. The code NI compares each sample with the ring's mean, RD compares it with the next
    smaller ring, and CI compares the 3x3 median with its mean over the image.

    Parameters
    ----------
    points : int or sequence of int, default=8
        The number of neighbours P, as for `LBP`.
    radius : float or sequence of float, default=(2, 4, 6, 8)
        The radii, strictly increasing and at most 32.
    grid : int or (int, int), default=1
        The number of cell rows and columns, as for `LBP`.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Liu, Lao, Fieguth, Guo, Wang and Pietikäinen, "Median robust extended local binary pattern for
    texture classification", 2016.
    """

    points: Points = 8
    radius: Radius = (2, 4, 6, 8)
    grid: Grid = 1
    n_jobs: int | None = None

    @override
    def declare(self, ring: Ring) -> list[Histogram]:
        rings = self.get_rings()
        if not all(a.radius < b.radius for a, b in pairwise(rings)) or rings[-1].radius > 32:
            raise InputError(
                f"radius of MRELBP must be strictly increasing and at most 32, got {self.radius}"
            )
        centre = inner = ring.after(Median(3)).centre
        if index := rings.index(ring):
            inner = _add_median_filter(ring.at(rings[index - 1].radius)).neighbours
        ring = _add_median_filter(ring)
        codes = {
            "NI": (ring.neighbours >= ring.neighbours.ring_mean()).code(),
            "RD": (ring.neighbours >= inner).code(),
            "CI": (centre >= mean_over_image(centre)).code(),
        }
        return histograms("NI/RD/CI", ring, codes)


def _add_median_filter(ring: Ring) -> Ring:
    return ring.after(Median(max(3, int(ring.radius) // 2 * 2 + 1)))
