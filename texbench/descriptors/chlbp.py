"""LBP, CLBP, CRLBP, OCSCLBP and CHLBP. The module `codes` implements their equations."""

from dataclasses import dataclass, replace
from typing import override

from texbench._utils.validation import check_choice
from texbench.descriptors.codes import (
    MAGNITUDES,
    Binarizer,
    binarize_sign,
    compute_first_order,
    compute_second_order,
    encode_centre,
    hybrid,
)
from texbench.descriptors.filters import Normalised, WeightedLocalGrey
from texbench.descriptors.histograms import Histogram, JointCode, histograms
from texbench.descriptors.patterns import Ring
from texbench.descriptors.ring_descriptor import Grid, HistogramDescriptor, Points, Radius


def _apply_conventions(conventions: str, alg: int, ring: Ring) -> Ring:
    """Validate `conventions` and `alg`, and return the ring that implements `conventions`."""
    check_choice("conventions", conventions, ("exact", "paper"))
    check_choice("alg", alg, range(4))
    return ring if conventions == "exact" else replace(ring, paper=True).after(Normalised())


@dataclass(eq=False, repr=False)
class LBP(HistogramDescriptor):
    """The local binary pattern.

    Parameters
    ----------
    points : int or sequence of int, default=8
        The number of neighbours P, from 4 to 32.
    radius : float or sequence of float, default=1
        The radius R in pixels, above 0. A sequence in `points` or `radius` defines several rings,
        whose histograms are concatenated.
    alg : {0, 1, 2, 3}, default=0
        The average local grey (ALG) strategy. 1 averages the centre over its 3x3 block, 2 averages
        each neighbour with the two adjacent ones, and 3 does both.
    mapping : {"riu2", "u2", "ri", "raw"}, default="riu2"
        The mapping from bit patterns to codes. "riu2" has P + 2 codes.
    conventions : {"exact", "paper"}, default="exact"
        "paper" reproduces the numerical artefacts on which the published digits depend.
    grid : int or (int, int), default=1
        The number of cell rows and columns. Each cell has a separate histogram.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Ojala, Pietikäinen and Mäenpää, "Multiresolution gray-scale and rotation invariant texture
    classification with local binary patterns", 2002.

    Examples
    --------
    >>> from skimage.data import brick
    >>> LBP(points=8, radius=1).transform([brick()]).shape
    (1, 10)
    """

    points: Points = 8
    radius: Radius = 1
    alg: int = 0
    mapping: str = "riu2"
    conventions: str = "exact"
    grid: Grid = 1
    n_jobs: int | None = None

    @override
    def declare(self, ring: Ring) -> list[Histogram]:
        check_choice("mapping", self.mapping, ("riu2", "u2", "ri", "raw"))
        ring = _apply_conventions(self.conventions, self.alg, ring)
        bits = binarize_sign(compute_first_order(ring, self.alg))
        return histograms("S", ring, {"S": bits.code(self.mapping)})


@dataclass(eq=False, repr=False)
class CLBP(HistogramDescriptor):
    """Completed LBP: the sign code S, the magnitude code M and the centre code C.

    Parameters
    ----------
    points : int or sequence of int, default=24
        The number of neighbours P, as for `LBP`.
    radius : float or sequence of float, default=3
        The radius R, as for `LBP`.
    alg : {0, 1, 2, 3}, default=0
        The average local grey (ALG) strategy, as for `LBP`.
    histogram : str, default="S/M/C"
        The codes to count; `/` denotes a joint histogram and `_` a concatenation.
    magnitude : {"absolute", "signed"}, default="absolute"
        The definition of M for a difference d. "absolute" compares ``abs(d)`` with its mean over
        the image. "signed" compares d with the mean of the non-negative differences.
    conventions : {"exact", "paper"}, default="exact"
        The numerical conventions, as for `LBP`.
    grid : int or (int, int), default=1
        The number of cell rows and columns, as for `LBP`.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Guo, Zhang and Zhang, "A completed modeling of local binary pattern operator for texture
    classification", 2010.
    """

    points: Points = 24
    radius: Radius = 3
    alg: int = 0
    histogram: str = "S/M/C"
    magnitude: str = "absolute"
    conventions: str = "exact"
    grid: Grid = 1
    n_jobs: int | None = None

    def _prepare_ring(self, ring: Ring) -> Ring:
        return _apply_conventions(self.conventions, self.alg, ring)

    def _encode_differences(self, binarize: Binarizer, ring: Ring) -> JointCode:
        return (binarize(compute_first_order(ring, self.alg)).code("riu2"),)

    @override
    def declare(self, ring: Ring) -> list[Histogram]:
        check_choice("magnitude", self.magnitude, MAGNITUDES)
        ring = self._prepare_ring(ring)
        s = self._encode_differences(binarize_sign, ring)
        m = self._encode_differences(MAGNITUDES[self.magnitude], ring)
        c = encode_centre(ring, self.alg)
        return histograms(self.histogram, ring, {"S": s, "M": m, "C": c})


@dataclass(eq=False, repr=False)
class CRLBP(CLBP):
    """Completed robust LBP: `CLBP` of a weighted 3x3 mean of the image.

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
    alpha : float, default=1
        The weight of a pixel relative to each of its eight neighbours.

    References
    ----------
    Zhao, Jia, Hu and Min, "Completed robust local binary pattern for texture classification", 2013.
    """

    alpha: float = 1

    @override
    def _prepare_ring(self, ring: Ring) -> Ring:
        return super()._prepare_ring(ring).after(WeightedLocalGrey(self.alpha))


@dataclass(eq=False, repr=False)
class OCSCLBP(CLBP):
    """`CLBP` of the second-order differences between opposite neighbours and the centre.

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
    magnitude : {"absolute", "signed"}, default="signed"
        The definition of M, as for `CLBP`.
    conventions : {"exact", "paper"}, default="exact"
        The numerical conventions, as for `LBP`.
    grid : int or (int, int), default=1
        The number of cell rows and columns, as for `LBP`.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Yuan, Huang, Zhu and Gan, "Completed hybrid local binary pattern for texture classification",
    2014, eq. 11.
    """

    magnitude: str = "signed"

    @override
    def _encode_differences(self, binarize: Binarizer, ring: Ring) -> JointCode:
        return (binarize(compute_second_order(ring, self.alg)).code("riu2"),)


@dataclass(eq=False, repr=False)
class CHLBP(CLBP):
    """Completed hybrid LBP: S and M each combine a first-order and a second-order code.

    The defaults are the paper's best setting. `texbench.descriptors.codes.hybrid` implements
    eq. 16 and 17.

    Parameters
    ----------
    points : int or sequence of int, default=24
        The number of neighbours P, as for `LBP`.
    radius : float or sequence of float, default=3
        The radius R, as for `LBP`.
    alg : {0, 1, 2, 3}, default=3
        The average local grey (ALG) strategy, as for `LBP`.
    histogram : str, default="M_S/C"
        The codes to count, as for `CLBP`.
    magnitude : {"absolute", "signed"}, default="signed"
        The definition of M, as for `CLBP`.
    conventions : {"exact", "paper"}, default="exact"
        The numerical conventions, as for `LBP`.
    grid : int or (int, int), default=1
        The number of cell rows and columns, as for `LBP`.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Yuan, Huang, Zhu and Gan, "Completed hybrid local binary pattern for texture classification",
    2014.

    Examples
    --------
    >>> from skimage.data import brick, grass
    >>> CHLBP(points=24, radius=3, alg=3, histogram="M_S/C").transform([brick(), grass()]).shape
    (2, 1092)
    """

    alg: int = 3
    histogram: str = "M_S/C"
    magnitude: str = "signed"

    @override
    def _encode_differences(self, binarize: Binarizer, ring: Ring) -> JointCode:
        return hybrid(binarize, ring, self.alg)  # eq. 16 and 17
