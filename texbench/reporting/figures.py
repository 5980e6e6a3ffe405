"""Figure layout and method comparison plots. User text is never parsed as mathtext."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from texbench._utils.text import escape_unprintable
from texbench.evaluation.dataframes import rank_methods_by_case
from texbench.evaluation.scores import Score

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_METHOD_COUNT = 40  # a figure with more methods or cases is illegible


@contextmanager
def create_figure(
    stem: Path,
    title: str,
    subplot_count: int,
    subplot_size: tuple[float, float],
    max_columns: int,
    margin: float,
) -> Iterator[list[Axes]]:
    """Yield `subplot_count` axes, then save the figure as `stem`.png and `stem`.pdf.

    The grid has at most `max_columns` columns, under `title`. `subplot_size` and `margin` are in
    inches. All lines with a `gid` share one legend.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        column_count = min(max_columns, subplot_count)
        row_count = math.ceil(subplot_count / column_count)
        width, height = subplot_size[0] * column_count + margin, subplot_size[1] * row_count + 0.4
        figure = Figure((width, height), layout="constrained")
        yield [figure.add_subplot(row_count, column_count, i + 1) for i in range(subplot_count)]
        figure.suptitle(textwrap.fill(escape_unprintable(title), int(10 * width)), fontsize=11)
        lines = {gid: line for a in figure.axes for line in a.lines if (gid := line.get_gid())}
        if lines:
            figure.legend(lines.values(), list(lines), loc="outside right center", frameon=False)
        figure.savefig(f"{stem}.png", dpi=110, metadata={"Software": None})
        metadata = dict.fromkeys(["CreationDate", "Creator", "Producer"])
        figure.savefig(f"{stem}.pdf", metadata=metadata)


def estimate_label_width(labels: Sequence[str]) -> float:
    """Estimate the width of the longest of `labels` in inches."""
    return 0.085 * max(map(len, labels))


def get_line_style(index: int) -> dict[str, Any]:
    """Return the colour, marker and line style of the method at `index`."""
    linestyle = "-:"[index // 10 % 2]
    return {"color": f"C{index % 10}", "marker": "osD^v<>"[index % 7], "linestyle": linestyle}


def set_log_x_axis(axes: Axes) -> None:
    """Make the x axis of `axes` logarithmic, with tick labels in decimal notation."""
    from matplotlib.ticker import LogLocator

    axes.set_xscale("log")
    low, high = axes.get_xlim()
    multiples = [1] if high > 100 * low else [1, 2, 5] if high > 4 * low else list(range(1, 10))
    axes.xaxis.set_major_locator(LogLocator(subs=multiples))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")


def plot_comparison(stem: Path, title: str, scores: Sequence[Score]) -> None:
    """Plot the rates and confidence intervals of `scores` to `stem`.png and `stem`.pdf.

    If extraction times were measured, a second figure plots the rates against them.
    """
    cases = rank_methods_by_case(scores)
    methods = list(dict.fromkeys(method for ranked in cases.values() for method in ranked))
    if max(len(methods), len(cases)) > MAX_METHOD_COUNT:
        return
    size, margin = (2.8, 0.24 * len(methods) + 1.2), estimate_label_width(methods)
    with create_figure(stem, title, len(cases), size, 4, margin) as all_axes:
        for index, (axes, case) in enumerate(zip(all_axes, cases, strict=True)):
            for method, score in cases[case].items():
                row = methods.index(method)
                axes.hlines(row, *score.interval, "C0", alpha=0.6)
                axes.plot(score.rate, row, "C0o", markersize=4)
            labels = [escape_unprintable(method) if index % 4 == 0 else "" for method in methods]
            axes.set_yticks(range(len(methods)), labels)
            axes.set_ylim(len(methods) - 0.5, -0.5)
            _label_axes(axes, case, "rate (%), with its 95% interval")
    timed_cases = {
        case: timed
        for case, ranked in cases.items()
        if (timed := {method: s for method, s in ranked.items() if "ms_per_image" in s.measures})
    }
    if timed_cases:
        title = f"{title}: rate against time"
        _plot_rate_against_time(Path(f"{stem}_time"), title, timed_cases, methods)


def _plot_rate_against_time(
    stem: Path, title: str, cases: dict[str, dict[str, Score]], methods: list[str]
) -> None:
    size = 3.6, max(3, 0.25 * len(methods) / math.ceil(len(cases) / 3))
    margin = 1 + estimate_label_width(methods)
    with create_figure(stem, title, len(cases), size, 3, margin) as all_axes:
        for axes, case in zip(all_axes, cases, strict=True):
            for method, score in cases[case].items():
                milliseconds = score.measures["ms_per_image"]
                style = get_line_style(methods.index(method))
                style["linestyle"] = ""
                axes.vlines(milliseconds, *score.interval, style["color"], alpha=0.6)
                axes.plot(milliseconds, score.rate, gid=escape_unprintable(method), **style)
            set_log_x_axis(axes)
            axes.set_ylabel("rate (%)")
            _label_axes(axes, case, "ms per image")


def _label_axes(axes: Axes, title: str, x_label: str) -> None:
    axes.set_title(textwrap.fill(escape_unprintable(title), 32), fontsize=10)
    axes.set_xlabel(x_label)
    axes.grid(alpha=0.3)
