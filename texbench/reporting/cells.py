"""Conversion of scores to table cells."""

from collections.abc import Collection, Hashable, Iterable

lazy import pandas as pd

from texbench._utils.text import round_float
from texbench.evaluation.scores import Score
from texbench.reporting.ranking import RankingEntry
from texbench.reporting.table import Bold, format_percent

BALANCED, LARGEST_CLASS = "balanced", "largest class"
IMBALANCE_NOTE = (
    "The test set's classes are imbalanced. Balanced is the mean of the per-class accuracies;"
    " largest class is the accuracy of always predicting that class."
)


def pivot_rates(cells: Iterable[tuple[Hashable, str, Score]]) -> pd.DataFrame:
    """Pivot `cells`, which are (row, column, score) triples, into a table of rates.

    A column with imbalanced classes is followed by its balanced and majority-class rates.
    """
    columns: dict[str, dict[Hashable, Score]] = {}
    rows: dict[Hashable, None] = {}
    for row, column, score in cells:
        rows[row] = None
        columns.setdefault(column, {})[row] = score
    rates = {}
    for column, scores in columns.items():
        metrics = {column: "rate"}
        if not all(score.is_balanced for score in scores.values()):
            metrics[f"{column} {BALANCED}"] = "balanced_rate"
            metrics[f"{column} {LARGEST_CLASS}"] = "largest_class_rate"
        for name, metric in metrics.items():
            rates[name] = [getattr(scores.get(row), metric, None) for row in rows]
    return pd.DataFrame(rates, pd.Index(list(rows), tupleize_cols=False), dtype=float)


def get_imbalance_notes(scores: Iterable[Score]) -> list[str]:
    """Return the footnote on class imbalance, or [] if all `scores` have balanced test sets."""
    return [] if all(score.is_balanced for score in scores) else [IMBALANCE_NOTE]


def format_interval(score: Score) -> str:
    """Format the 95% confidence interval of `score`, or return "" if it has no predictions."""
    return "" if score.predicted is None else " to ".join(map(format_percent, score.interval))


def format_rates(
    rates: pd.DataFrame,
    bold_columns: Collection[str] = (),
    entries: Iterable[tuple[Hashable, str, RankingEntry]] = (),
) -> pd.DataFrame:
    """Format `rates` as strings, with the maxima of `bold_columns` in bold.

    Each cell in `entries` also gets its standard deviation and significance marker.
    """
    cells = {column: _format_column(rates[column], column in bold_columns) for column in rates}
    rows = list(rates.index)
    for row, column, entry in entries:
        cells[column][rows.index(row)] = entry.format_cell(column in bold_columns)
    return pd.DataFrame(cells, rates.index, dtype=object)


def _format_column(rates: pd.Series, bold_maximum: bool) -> list[str]:
    bold_maximum = bold_maximum and not str(rates.name).endswith(LARGEST_CLASS)
    maximum = format_percent(rates.max()) if bold_maximum else None
    return [Bold(cell) if cell and cell == maximum else cell for cell in map(format_percent, rates)]


def round_floats(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with floats rounded to 12 significant digits and other cells unchanged."""
    rows = [list(map(round_float, row)) for row in table.to_numpy(object)]
    return pd.DataFrame(rows, columns=table.columns, dtype=object)
