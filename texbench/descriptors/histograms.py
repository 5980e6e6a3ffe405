"""Declarations of histograms over named codes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from texbench._utils.errors import InputError
from texbench.descriptors.filters import FilterChain
from texbench.descriptors.patterns import Code, Operand, Ring

# Codes combined into one index, the first varying slowest.
JointCode = tuple[Code, ...]


def count_bins(joint: JointCode) -> int:
    """Return the number of histogram bins of `joint`: the product of its codes' sizes."""
    return math.prod(code.size for code in joint)


def compute_strides(joint: JointCode) -> list[int]:
    """Return the factor by which each code of `joint` is multiplied in the bin index."""
    return [count_bins(joint[i + 1 :]) for i in range(len(joint))]


class SamplingSite(NamedTuple):
    """The sampling geometry of a histogram. Equal sites share one pass over the images."""

    ring: Ring
    views: tuple[FilterChain, ...]  # every filter chain read, starting with the ring's
    border: int  # pixels excluded at each edge, so that all reads are in bounds


class Histogram(NamedTuple):
    """The joint histogram of one or more named codes."""

    site: SamplingSite
    names: tuple[str, ...]
    axes: tuple[JointCode, ...]

    @property
    def joint(self) -> JointCode:
        """The codes of all axes, as one joint code."""
        return sum(self.axes, ())

    @property
    def scale(self) -> str:
        """The ring's label, such as "P8R1"."""
        return f"P{self.site.ring.points}R{self.site.ring.radius:g}"


def histograms(layout: str, ring: Ring, codes: Mapping[str, Code | JointCode]) -> list[Histogram]:
    """Declare the histograms of named codes.

    Parameters
    ----------
    layout : str
        An expression of code names such as "M_S/C", where `/` makes a joint histogram and `_`
        concatenates histograms.
    ring : Ring
        The ring that was passed to `declare`, optionally with filters.
    codes : mapping of str to Code or tuple of Code
        The codes by name. A tuple is combined into one code, the first varying slowest.

    Returns
    -------
    list of Histogram
        The return value for `declare`: one histogram for each `_`-separated part of `layout`.
    """
    joints = {name: code if isinstance(code, tuple) else (code,) for name, code in codes.items()}
    for name, joint in joints.items():
        if not joint or not all(isinstance(code, Code) for code in joint):
            raise InputError(
                f"codes[{name!r}] must be a Code, got {type(codes[name]).__name__};"
                " call .code() on the comparison"
            )
    parts = [tuple(part.split("/")) for part in str(layout).split("_")]
    if len(set(parts)) < len(parts) or any(len(codes.keys() & p) < len(p) for p in parts):
        raise InputError(
            f"histogram must combine {', '.join(codes)} with / (joint) and _ (concatenated), "
            f"as in S, M, M/C, S/M, S_M/C, M_S/C or S/M/C, got {layout}"
        )
    used_codes = [code for part in parts for name in part for code in joints[name]]
    site = make_site(
        ring, [operand for code in used_codes for operand in code.bits.list_operands()]
    )
    return [Histogram(site, names, tuple(joints[name] for name in names)) for names in parts]


def make_site(ring: Ring, operands: list[Operand]) -> SamplingSite:
    """Return the `SamplingSite` with the filter chains and border of `ring` and `operands`."""
    views, border = {ring.view: None}, math.ceil(ring.radius)
    for operand in operands:
        if not operand.parts and operand.kind != "number":
            views[operand.parameters[0]] = None
        if operand.kind == "neighbours":
            border = max(border, math.ceil(operand.parameters[2]))
        elif operand.kind == "pixel":
            border = max(border, abs(operand.parameters[1]), abs(operand.parameters[2]))
    return SamplingSite(ring, tuple(views), border)
