"""Multi-scale CHLBP, original to texbench. docs/descriptors.md explains its default parameters."""

from dataclasses import dataclass
from typing import override

from texbench._utils.validation import check_choice, check_positive
from texbench.descriptors import codes
from texbench.descriptors.base import DescriptorTags
from texbench.descriptors.filters import Gaussian
from texbench.descriptors.histograms import Histogram, JointCode, histograms
from texbench.descriptors.patterns import Code, Ring
from texbench.descriptors.ring_descriptor import Grid, HistogramDescriptor, Points, Radius


@dataclass(eq=False, repr=False)
class MultiScaleCHLBP(HistogramDescriptor):
    """CHLBP at several radii, with Gaussian smoothing that increases with the radius.

    Its default classifier is `KernelRidge`.

    Parameters
    ----------
    points : int or sequence of int, default=16
        The number of neighbours P, as for `LBP`.
    radius : float or sequence of float, default=(1, 1.5, 2, 3, 5, 8)
        The radius R, as for `LBP`.
    smoothing : float, default=0.3
        The ring of radius R samples a Gaussian filter with sigma ``smoothing * (R - 1)``.
    alg : {0, 1, 2, 3}, default=0
        The average local grey (ALG) strategy, as for `LBP`.
    histogram : str, default="S/C_M/C_L/N/C_L/A/C"
        The codes to count, in the syntax of `CLBP`. S, M and C are the codes of `CHLBP`, L is plain
        LBP, A is the absolute magnitude of `CLBP`, and N compares each neighbour with the ring's
        mean.
    grid : int or (int, int), default=1
        The number of cell rows and columns, as for `LBP`.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    It extends Yuan, Huang, Zhu and Gan, "Completed hybrid local binary pattern for texture
    classification", 2014.
    """

    points: Points = 16
    radius: Radius = (1, 1.5, 2, 3, 5, 8)
    smoothing: float = 0.3
    alg: int = 0
    histogram: str = "S/C_M/C_L/N/C_L/A/C"
    grid: Grid = 1
    n_jobs: int | None = None

    @override
    def get_tags(self) -> DescriptorTags:
        return super().get_tags()._replace(default_classifier="kernel_ridge")

    @override
    def declare(self, ring: Ring) -> list[Histogram]:
        check_choice("alg", self.alg, range(4))
        check_positive("smoothing", self.smoothing, allow_zero=True, max_value=2)
        ring = ring.after(Gaussian(self.smoothing * max(ring.radius - 1, 0)))
        differences = codes.compute_first_order(ring, self.alg)
        codes_by_name: dict[str, Code | JointCode] = {
            "S": codes.hybrid(codes.binarize_sign, ring, self.alg),
            "M": codes.hybrid(codes.binarize_signed_magnitude, ring, self.alg),
            "C": codes.encode_centre(ring, self.alg),
            "L": codes.binarize_sign(differences).code(),
            "A": codes.binarize_absolute_magnitude(differences).code(),
            "N": (codes.sample_neighbours(ring, self.alg) >= ring.neighbours.ring_mean()).code(),
        }
        return histograms(self.histogram, ring, codes_by_name)

    @override
    def shares(self) -> list[float]:
        # A larger ring yields fewer independent patterns, so its histograms have a lower weight.
        return [ring.radius**-0.25 for ring in self.get_rings()]
