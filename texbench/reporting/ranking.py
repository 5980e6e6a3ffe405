"""Ranks, win counts and significance markers of methods evaluated on the same images and splits."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
lazy import pandas as pd
lazy from scipy import stats

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.evaluation.dataframes import make_pairs_table
from texbench.evaluation.naming import ScoreLabels, Settings
from texbench.evaluation.scores import Score
from texbench.reporting.table import BETTER, WORSE, Bold, format_percent

TOTALS_NOTE = "A tie counts as a win for each. Ranks are averaged within each data set first."


@dataclass
class RankingEntry:
    """The rank of one score among the scores of the same case."""

    score: Score
    rank: float = 1
    is_best: bool = False  # the case has several methods, and none has a higher rate
    win_count: int = 0  # number of splits on which no method has a higher rate
    marker: str = ""  # BETTER or WORSE if the difference from the baseline is significant

    def format_cell(self, bold_best: bool) -> str:
        """Format the rate with its standard deviation and significance marker.

        With `bold_best`, the highest rate of a case is `Bold`.
        """
        text, rates = format_percent(self.score.rate), self.score.rates
        if len(rates) > 1:
            text += f" ± {format_percent(rates.std(ddof=1))}"
        return (Bold if bold_best and self.is_best else str)(text + self.marker)


class Ranking:
    """One `RankingEntry` per score in `entries`, and the paired tests in `pairs`."""

    def __init__(self, scores: Sequence[Score], baseline: str | None) -> None:
        self.entries = [RankingEntry(score) for score in scores]
        self.pairs = make_pairs_table(scores)
        self._baseline_labels: dict[str, None] = {}
        significant = {(p.problem, p.better, p.worse) for p in self.pairs.itertuples() if p.differ}
        labels, indices_by_case = ScoreLabels(scores), defaultdict(list)
        keys = labels.get_method_and_case_labels()
        for index, (_, case) in enumerate(keys):
            indices_by_case[case].append(index)
        for case, indices in indices_by_case.items():
            rates = np.array([scores[i].rates for i in indices])
            ranks = stats.rankdata([-round(scores[i].rate, 9) for i in indices])
            win_counts = (rates >= rates.max(0) - 1e-9).sum(1)
            best_rate = format_percent(max(scores[i].rate for i in indices))
            matches = [i for i in indices if _matches_baseline(baseline, labels.settings[i])]
            baseline_label = keys[matches[0]][0] if matches else None
            for index, rank, win_count in zip(indices, ranks, win_counts, strict=True):
                entry, method = self.entries[index], keys[index][0]
                entry.rank, entry.win_count = rank, win_count
                entry.is_best = len(indices) > 1 and format_percent(entry.score.rate) == best_rate
                if (case, method, baseline_label) in significant:
                    entry.marker = BETTER
                elif (case, baseline_label, method) in significant:
                    entry.marker = WORSE
            if matches and len(indices) > 1 and scores[matches[0]].predicted is not None:
                self._baseline_labels[keys[matches[0]][0]] = None

    def get_notes(self) -> list[str]:
        """Return the footnote that defines the symbols in the cells, if any are used."""
        notes = []
        if any(len(entry.score.rates) > 1 for entry in self.entries):
            notes.append("± is the standard deviation over the splits.")
        if self._baseline_labels:
            labels = format_truncated_list(list(self._baseline_labels), 3)
            notes.append(
                f"{BETTER} and {WORSE}: better or worse than {labels}, at adjusted p < 0.05."
            )
        return [" ".join(notes)] if notes else []


def compute_totals(cells: Iterable[tuple[Hashable, str, RankingEntry]]) -> pd.DataFrame:
    """Return each row's win count and its rank averaged over the data sets, as strings.

    `cells` are (row, column, entry) triples.
    """
    entries_by_row: dict[Hashable, list[RankingEntry]] = defaultdict(list)
    for row, _, entry in cells:
        entries_by_row[row].append(entry)
    totals = []
    for row_entries in entries_by_row.values():
        leak_free = [entry for entry in row_entries if not entry.score.case.problem.has_leakage]
        entries = leak_free or row_entries
        titles = np.array([entry.score.case.data.title for entry in entries], object)
        mean_rank = pd.Series([entry.rank for entry in entries]).groupby(titles).mean().mean()
        win_count = sum(entry.win_count for entry in entries)
        split_count = sum(len(entry.score.rates) for entry in entries)
        totals.append((f"{win_count} of {split_count}", f"{mean_rank:.2f}"))
    index = pd.Index(list(entries_by_row), tupleize_cols=False)
    return pd.DataFrame(totals, index, ["Splits won", "Mean rank"])


def _matches_baseline(baseline: str | None, settings: Settings) -> bool:
    """Match `baseline` against a method's label, its descriptor and its settings, such as alg=0."""
    if baseline is None or str(baseline) == settings["method"]:
        return True
    tokens = re.split(r"[\s()]+|,(?![^\[]*\])", str(baseline).replace(", ", ","))
    method_tokens = {f"{name}={value}".replace(", ", ",") for name, value in settings.items()}
    method_tokens |= {settings["descriptor"], *re.split(r"[\s()]+", settings["method"])}
    return set(filter(None, tokens)) <= method_tokens


def check_baseline_exists(baseline: str | None, methods: Sequence[Settings]) -> None:
    """Raise `InputError` unless `baseline` matches the settings of one of `methods`."""
    if not any(_matches_baseline(baseline, settings) for settings in methods):
        labels = list(dict.fromkeys(settings["method"] for settings in methods))
        raise InputError(
            f"baseline={baseline} matches no method; use a label"
            f" ({format_truncated_list(labels, 12)}) or a method's setting, such as alg=0"
        )
