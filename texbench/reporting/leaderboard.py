"""The `leaderboard` writer: rates, confidence intervals, run times and paired tests."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
lazy import pandas as pd

from texbench._utils.text_files import write_dataframe, write_text
from texbench.evaluation.dataframes import make_summary_table, rank_methods_by_case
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
from texbench.reporting.table import (
    Bold,
    Table,
    WriterOutput,
    format_latex_document,
    format_percent,
)

_TUNED_MARKER = "†"
_STATISTICS_NOTE = (
    "p is for the difference from the first row: McNemar's exact test on a given split, and"
    " Nadeau and Bengio's corrected t-test on several, adjusted over all pairs of methods on"
    " that problem by Benjamini and Hochberg's rule. Methods differ where p < 0.05. Times are for"
    " the descriptor alone, on one thread.\n"
)


def write_leaderboard(
    directory: Path,
    name: str,
    scores: Sequence[Score],
    *,
    title: str,
    baseline: str | None = None,
    means: Mapping[str, Sequence[str]] = {},
    headings: Mapping[str, str] = {},
    tuned_on: Mapping[str, Sequence[str]] = {},
    notes: Sequence[str] = (),
) -> WriterOutput:
    """Write a table of `scores` by method and problem, and a detailed table per problem.

    The files in `directory` have the stem `name`, the heading `title` and the footnotes `notes`.
    `baseline` is the reference method for significance tests. `means` maps each additional column
    to the columns that it averages, `headings` renames columns, and `tuned_on` maps a descriptor to
    the data sets on which it was tuned.
    """
    ranking, keys = Ranking(scores, baseline), ScoreLabels(scores).get_method_and_case_labels()
    rates = _make_sorted_rates(keys, scores, means)
    entries = [(*key, entry) for key, entry in zip(keys, ranking.entries, strict=True)]
    notes = [*notes, *get_imbalance_notes(scores)]

    def make_overall_table(cells: pd.DataFrame, notes: list[str]) -> Table:
        header = ["Method", *(headings.get(column, column) for column in cells)]
        rows = list(cells.itertuples(name=None))
        return Table(f"{title}: classification rate (%)", header, rows, notes=notes)

    totals = compute_totals(entries).loc[rates.index]
    cells = pd.concat([format_rates(rates, list(rates), entries), totals], axis=1)
    legend = [*ranking.get_notes(), *_mark_tuned_cells(cells, keys, scores, tuned_on), TOTALS_NOTE]
    tables, pairs = [make_overall_table(cells, [*legend, *notes])], ranking.pairs
    for case, ranked in rank_methods_by_case(scores).items():
        best_pairs = pairs[(pairs.problem == case) & (pairs.better == next(iter(ranked)))]
        p_values = dict(zip(best_pairs.worse, best_pairs.adjusted_p, strict=True))
        tables.append(_make_case_table(case, ranked, p_values))
    sections = [tables[0].to_markdown(), _STATISTICS_NOTE, *(t.to_markdown(2) for t in tables[1:])]
    write_text(directory / f"{name}.md", "\n".join(sections))
    write_text(directory / f"{name}.tex", format_latex_document(tables))
    write_dataframe(directory / f"{name}.csv", round_floats(make_summary_table(scores)))
    write_dataframe(directory / f"{name}_pairs.csv", round_floats(pairs))
    plot_comparison(directory / name, title, scores)
    return WriterOutput(make_overall_table(format_rates(rates), list(notes)).to_text(), tables[:1])


def _mark_tuned_cells(
    cells: pd.DataFrame,
    keys: list[tuple[str, str]],
    scores: Sequence[Score],
    tuned_on: Mapping[str, Sequence[str]],
) -> list[str]:
    """Append a marker, in place, to the `cells` whose descriptor was tuned on their data set.

    `keys` has the (row, column) of each of `scores`, and `tuned_on` maps descriptor names to
    protocol names. Return the footnote for the marker, or [] if no cell is marked.
    """
    notes = []
    for key, score in zip(keys, scores, strict=True):
        if score.setup.settings["protocol"] in tuned_on.get(score.setup.settings["descriptor"], ()):
            cell = cells.loc[key]
            cells.loc[key] = type(cell)(cell + _TUNED_MARKER)
            notes = [f"{_TUNED_MARKER}: the method's setting was chosen on this data set."]
    return notes


def _make_sorted_rates(
    keys: list[tuple[str, str]], scores: Sequence[Score], means: Mapping[str, Sequence[str]]
) -> pd.DataFrame:
    rates = pivot_rates((*key, score) for key, score in zip(keys, scores, strict=True))
    case_rates = rates[list(dict.fromkeys(column for _, column in keys))]
    for heading, columns in means.items():
        if set(columns) <= set(rates):
            position = max(map(rates.columns.get_loc, columns)) + 1
            rates.insert(position, heading, rates[list(columns)].mean(axis=1, skipna=False))
    # A method with missing problems is ranked below every method that has them all.
    return rates.iloc[np.lexsort((-case_rates.mean(axis=1), -case_rates.count(axis=1)))]


def _make_case_table(
    case: str, ranked: Mapping[str, Score], p_values: Mapping[str, float]
) -> Table:
    rows, best_rate = [], format_percent(next(iter(ranked.values())).rate)
    for method, score in ranked.items():
        rate = format_percent(score.rate)
        row = {"Method": method, "Rate (%)": Bold(rate) if rate == best_rate else rate}
        row["95% interval"] = format_interval(score)
        if not score.is_balanced:
            row[f"{BALANCED.capitalize()} (%)"] = format_percent(score.balanced_rate)
            row[f"{LARGEST_CLASS.capitalize()} (%)"] = format_percent(score.largest_class_rate)
        row["Bins"] = str(score.bins)
        if "ms_per_image" in score.measures:
            row["ms per image"] = f"{score.measures['ms_per_image']:.3g}"
        row["p"] = row["Differs"] = ""
        if method in p_values:
            row["p"] = f"{p_values[method]:.2g}"
            row["Differs"] = "yes" if p_values[method] < 0.05 else "no"
        rows.append(row)
    table = pd.DataFrame(rows, dtype=object).fillna("")
    return Table(case, list(table), table.to_numpy().tolist())
