"""Summary tables of a single method and of a sweep."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

lazy import pandas as pd

from texbench._utils.text_files import write_dataframe, write_text
from texbench.evaluation.naming import ScoreLabels
from texbench.evaluation.scores import Score
from texbench.reporting.cells import (
    BALANCED,
    LARGEST_CLASS,
    format_interval,
    format_rates,
    get_imbalance_notes,
    pivot_rates,
    round_floats,
)
from texbench.reporting.figures import plot_comparison
from texbench.reporting.ranking import TOTALS_NOTE, Ranking, compute_totals
from texbench.reporting.table import Table, WriterOutput, format_latex_document, format_percent


def make_method_table(scores: Sequence[Score]) -> Table:
    """Return a table of the `scores` of one method, with one row per problem."""
    first, notes = scores[0], get_imbalance_notes(scores)
    columns = {
        "problem": [score.case.problem.name for score in scores],
        "rate (%)": [format_percent(score.rate) for score in scores],
        "95% interval": list(map(format_interval, scores)),
    }
    if notes:
        columns[f"{BALANCED} (%)"] = [format_percent(s.balanced_rate) for s in scores]
        columns[f"{LARGEST_CLASS} (%)"] = [format_percent(s.largest_class_rate) for s in scores]
    columns["splits"] = [str(len(score.rates)) for score in scores]
    columns["bins"] = [str(score.bins) for score in scores]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    has_predefined_split = first.case.problem.kind == "given" and len(first.rates) == 1
    has_leakage = any(score.case.problem.has_leakage for score in scores)
    is_averaged = has_predefined_split and not has_leakage and "val" not in columns["problem"]
    if len(scores) > 1 and is_averaged:
        mean = sum(score.rate for score in scores) / len(scores)
        rows.append(["average", format_percent(mean), *[""] * (len(columns) - 2)])
    title = f"{first.case.data.title}: {format_settings(first)}"
    return Table(title, list(columns), rows, notes=notes)


def format_settings(score: Score) -> str:
    """Format the settings of `score` as name=value pairs, except those that name the data set."""
    return " ".join(
        f"{name}={str(value).replace(', ', ',')}"
        for name, value in score.setup.settings.items()
        if value is not None and (name, value) != ("grid", 1) and name not in ("protocol", "images")
    )


def format_rates_line(scores: Sequence[Score]) -> str:
    """Format the problem name and rate of each of `scores` as one log line."""
    items = []
    for score in scores:
        items.append(f"{score.case.problem.name} {format_percent(score.rate)}")
        if not score.is_balanced:
            items[-1] += f" ({BALANCED} {format_percent(score.balanced_rate)},"
            items[-1] += f" {LARGEST_CLASS} {format_percent(score.largest_class_rate)})"
    return ", ".join(items)


def _make_sweep_table(scores: Sequence[Score], ranking: Ranking | None = None) -> Table:
    """Tabulate `scores` with a row per combination of varying settings and a column per problem.

    A `ranking` adds standard deviations, significance markers, win counts and ranks.
    """
    labels = ScoreLabels(scores)
    all_settings, required = labels.settings, {"descriptor", *chain(*labels.get_row_settings())}
    if len({settings["classifier"] for settings in all_settings}) > 1:
        required.add("classifier")
    if any(settings["method"] != settings["descriptor"] for settings in all_settings):
        required.add("method")
    names = [name for name in dict.fromkeys(chain(*all_settings)) if name in required]
    rows = [tuple("" if s.get(n) is None else str(s[n]) for n in names) for s in all_settings]
    has_one_dataset = len({score.case.data.title for score in scores}) == 1
    columns = [score.case.problem.name if has_one_dataset else score.case.name for score in scores]
    rates, notes = pivot_rates(zip(rows, columns, scores, strict=True)), get_imbalance_notes(scores)
    cells = format_rates(rates)
    if ranking:
        entries = list(zip(rows, columns, ranking.entries, strict=True))
        cells = format_rates(rates, list(rates), entries)
        if len(ranking.pairs):
            cells = pd.concat([cells, compute_totals(entries)], axis=1)
            notes.append(TOTALS_NOTE)
        notes = ranking.get_notes() + notes
    body = [[*row, *values] for row, values in zip(rates.index, cells.to_numpy(), strict=True)]
    return Table(
        "Classification rate (%)",
        [*names, *cells],
        body,
        notes=notes,
        label_column_count=len(names),
    )


def write_summary(directory: Path, scores: Sequence[Score], baseline: str | None) -> WriterOutput:
    """Write sweep.md, pairs.csv and the summary tables and figure of `scores` to `directory`.

    `baseline` is the reference method for significance tests.
    """
    ranking = Ranking(scores, baseline)
    plain_table, ranked_table = _make_sweep_table(scores), _make_sweep_table(scores, ranking)
    if any(score.predicted is None for score in scores):
        ranked_table.notes += [
            "Runs from texbench 0.1 store no predictions, so significance tests omit them."
        ]
    write_text(directory / "sweep.md", plain_table.to_markdown())
    write_text(directory / "summary.md", ranked_table.to_markdown())
    write_text(directory / "summary.tex", format_latex_document([ranked_table]))
    write_dataframe(directory / "pairs.csv", round_floats(ranking.pairs))
    plot_comparison(directory / "summary", "Classification rate", scores)
    return WriterOutput(plain_table.to_text(), [ranked_table])
