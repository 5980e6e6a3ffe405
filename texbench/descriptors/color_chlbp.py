"""Colour CHLBP, original to texbench. docs/descriptors.md explains its default parameters."""

from dataclasses import dataclass
from typing import override

from sklearn.base import BaseEstimator

from texbench.descriptors.channels import DIFFERENCES, Channel
from texbench.descriptors.color_histogram import ColorHistogram
from texbench.descriptors.joined import Composite
from texbench.descriptors.ms_chlbp import MultiScaleCHLBP


@dataclass(eq=False, repr=False)
class ColorCHLBP(Composite):
    """`MultiScaleCHLBP` of the luma and of two colour differences, and a `ColorHistogram`.

    It has no learned parameters. On grey images only the luma part varies, so with its default
    classifier, `KernelRidge`, the predictions equal those of `MultiScaleCHLBP`.

    Parameters
    ----------
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    Examples
    --------
    >>> from skimage.data import brick, coffee
    >>> ColorCHLBP().transform([coffee(), brick()]).shape
    (2, 19265)
    """

    n_jobs: int | None = None

    @override
    def declare_parts(self) -> list[BaseEstimator]:
        chroma_descriptor = MultiScaleCHLBP(points=8, radius=(1.5, 4))
        return [
            MultiScaleCHLBP(),
            *(Channel(chroma_descriptor, name) for name in DIFFERENCES),
            ColorHistogram(),
        ]

    @override
    def declare_shares(self) -> list[float]:
        return [0.59, 0.2, 0.2, 0.01]  # colour histogram distances are about 15 times larger

    @override
    def get_part_names(self) -> list[str]:
        return ["luma", *DIFFERENCES, "color"]
