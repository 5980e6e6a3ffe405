"""The `curves` writer: line plots and tables of rates or other measures against one setting."""

import textwrap
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product, repeat
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
lazy import pandas as pd

from texbench._utils.text import escape_unprintable
from texbench._utils.text_files import write_dataframe, write_text
from texbench._utils.validation import check_choice
from texbench.evaluation.dataframes import make_summary_table
from texbench.evaluation.naming import ScoreLabels
from texbench.evaluation.scores import Score
from texbench.reporting.cells import LARGEST_CLASS, format_rates, get_imbalance_notes, round_floats
from texbench.reporting.figures import (
    create_figure,
    estimate_label_width,
    get_line_style,
    set_log_x_axis,
)
from texbench.reporting.ranking import Ranking, RankingEntry
from texbench.reporting.table import (
    Table,
    WriterOutput,
    escape_markdown,
    format_latex_document,
    format_percent,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def write_curves(
    directory: Path,
    name: str,
    scores: Sequence[Score],
    *,
    title: str,
    x: str,
    y: str | Sequence[str] = "rate",
    panels: str = "problem",
    log_x: bool = False,
    baseline: str | None = None,
) -> WriterOutput:
    """Plot one line per method in `scores` against the setting `x`, and tabulate the values.

    There is one subplot per summary column in `y` and value of the setting `panels`. `log_x` makes
    the x axis logarithmic, and `baseline` is the reference method for significance tests. The files
    in `directory` have the stem `name` and the heading `title`.
    """
    summary = round_floats(make_summary_table(scores))
    measures = [y] if isinstance(y, str) else list(y)
    for key, value in ("x", x), ("panels", panels), *(("y", measure) for measure in measures):
        check_choice(key, value, list(summary))
    write_dataframe(directory / f"{name}.csv", summary)
    if "rate" in measures and "balanced_rate" in summary and "balanced_rate" not in measures:
        measures.append("balanced_rate")
    summary = summary.assign(method=ScoreLabels(scores).get_row_labels(axes=[x, panels]))
    summary[x] = summary[x].where(summary[x].notna(), "none")
    groups = list(summary.groupby(_get_panel_titles(scores, summary, x, panels), sort=False))
    if len(measures) > 1 and summary["method"].nunique() == 1 and "rate" not in measures:
        groups = [(panel, group.melt([x], measures, "method", "%")) for panel, group in groups]
        measures = ["%"]  # the measures of a single method share one subplot

    methods = list(dict.fromkeys(method for _, group in groups for method in group["method"]))
    subplots, texts, tables = list(product(measures, groups)), [], []
    max_columns, margin = len(groups) if len(measures) > 1 else 3, 1 + estimate_label_width(methods)
    stem = directory / name
    with create_figure(stem, title, len(subplots), (4.2, 3.4), max_columns, margin) as all_axes:
        for axes, (measure, (panel, group)) in zip(all_axes, subplots, strict=True):
            _plot_lines(axes, group, x, measure, methods)
            axes.set_title(textwrap.fill(escape_unprintable(panel), 40))
            if log_x:
                set_log_x_axis(axes)
            table = _make_table(f"{panel}: {measure}", group, x, measure)
            texts.append(table.to_text())
            if measure == "rate":
                table = _add_ranking(table, group, x, scores, baseline)
            tables.append(table)
    tables[-1].notes += get_imbalance_notes(scores)
    sections = [f"# {escape_markdown(title)}\n", f"![]({name}.png)\n"]
    write_text(directory / f"{name}.md", "\n".join(sections + [t.to_markdown(2) for t in tables]))
    write_text(directory / f"{name}.tex", format_latex_document(tables))
    return WriterOutput("\n".join([f"{title}\n", *texts]), [])


def _make_table(title: str, summary: pd.DataFrame, x: str, measure: str) -> Table:
    values = _pivot_measure(summary, x, measure)
    cells = values.map("{:.0f}".format if measure == "bins" else format_percent, na_action="ignore")
    return Table(title, [x, *map(str, values.columns)], list(cells.fillna("").itertuples()))


def _add_ranking(
    table: Table, summary: pd.DataFrame, x: str, scores: Sequence[Score], baseline: str | None
) -> Table:
    """Return `table` with the methods ranked against `baseline` at each value of `x`.

    `summary` is indexed by position in `scores`.
    """
    rates, notes = _pivot_measure(summary, x, "rate"), list[str]()
    entries: list[tuple[Hashable, str, RankingEntry]] = []
    for x_value, group in summary.groupby(x, sort=False):
        ranking = Ranking([scores[index] for index in group.index], baseline)
        entries += zip(group["method"], repeat(x_value), ranking.entries, strict=False)
        notes = ranking.get_notes()
    bold_columns = list(rates) if summary["method"].nunique() > 1 else []
    cells = format_rates(rates.drop(LARGEST_CLASS, errors="ignore"), bold_columns, entries)
    rows = [*cells.itertuples(name=None), *table.rows[len(cells) :]]
    return replace(table, rows=rows, notes=notes)


def _get_panel_titles(
    scores: Sequence[Score], summary: pd.DataFrame, x: str, panels: str
) -> pd.Series:
    titles = [score.case.data.title for score in scores]
    if x in ("problem", "train_per_class"):
        cases = titles
    else:
        cases = [s.case.name if len(set(titles)) > 1 else s.case.problem.name for s in scores]
    if panels == "problem":
        return pd.Series(cases)
    values = summary[panels].map(str)
    return values + ", " + cases if len(set(cases)) > 1 else values


def _pivot_measure(summary: pd.DataFrame, x: str, measure: str) -> pd.DataFrame:
    """Pivot `measure` in `summary` to one row per method and one column per value of `x`.

    Raise ValueError if a cell has several values.
    """
    values = summary.pivot(index="method", columns=x, values=measure).astype(float)
    x_values = list(summary[x].unique())
    x_values = sorted(x_values) if _is_numeric(x_values) else x_values
    values = values.loc[summary["method"].unique(), x_values]
    if measure == "rate" and "largest_class_rate" in summary:
        majority_rates = summary.groupby(x, sort=False)["largest_class_rate"].max()
        values.loc[LARGEST_CLASS] = majority_rates.astype(float)
    return values


def _is_numeric(values: Sequence[object]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def _plot_lines(
    axes: Axes, summary: pd.DataFrame, x: str, measure: str, methods: list[str]
) -> None:
    values = _pivot_measure(summary, x, measure)
    columns = values.columns if _is_numeric(values.columns.tolist()) else values.columns.map(str)
    bounds = [_pivot_measure(summary, x, bound) for bound in ("low", "high") if measure == "rate"]
    for method, row in values.iterrows():
        is_valid = row.notna().to_numpy()
        x_values = np.array(columns)[is_valid].tolist()
        if method == LARGEST_CLASS:
            axes.plot(x_values, row[is_valid], "k--", gid=method)
            continue
        style = get_line_style(methods.index(method))
        axes.plot(x_values, row[is_valid], markersize=4, gid=escape_unprintable(method), **style)
        if bounds:
            low, high = (bound.loc[method][is_valid] for bound in bounds)
            axes.fill_between(x_values, low, high, color=style["color"], alpha=0.15, lw=0)
    axes.set_xlabel(x)
    axes.set_ylabel(measure.replace("_rate", " rate").replace("rate", "rate (%)"))
    axes.grid(alpha=0.3)


def find_swept_numeric_settings(scores: Sequence[Score]) -> list[str]:
    """Return the numeric settings, except seeds, that vary for some method in `scores`."""
    labels = ScoreLabels(scores)
    return [
        name
        for name in dict.fromkeys(name for names in labels.get_row_settings() for name in names)
        if name.rpartition("__")[2].rpartition(".")[2] not in ("seed", "random_state")
        and _is_numeric([row[name] for row in labels.settings if row.get(name) is not None])
        and any(name in score.setup.settings for score in scores)
    ]
