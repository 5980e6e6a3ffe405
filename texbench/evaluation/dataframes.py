"""Conversion of scores to tidy data frames.

Cells keep their Python types, so that an integer is written to a CSV file as 20, not 20.0.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy import ndarray as Array
lazy import pandas as pd
lazy from scipy import stats

from texbench.evaluation.naming import PROBLEM_KEYS, ScoreLabels
from texbench.evaluation.scores import Score

type _ColumnChunk = tuple[Sequence[int | str], Array]  # categories, and each row's index into them


def _make_settings_table(scores: Sequence[Score]) -> pd.DataFrame:
    table = pd.DataFrame(ScoreLabels(scores).settings, dtype=object)
    return table[[*table.columns.drop(list(PROBLEM_KEYS)), *PROBLEM_KEYS]]


def _get_split_names(score: Score) -> list[int | str]:
    """Return the split indices of `score`, or the problem's name for one predefined split."""
    problem = score.case.problem
    if problem.kind == "given" and len(score.rates) == 1:
        return [problem.name]
    return list(range(len(score.rates)))


def make_rates_table(scores: Sequence[Score]) -> pd.DataFrame:
    """Return the rates of `scores`, with one row per method and split."""
    table = _make_settings_table(scores).assign(bins=[score.bins for score in scores])
    table = table.loc[table.index.repeat([len(score.rates) for score in scores])]
    table = table.reset_index(drop=True).assign(
        split=pd.Series([name for s in scores for name in _get_split_names(s)], dtype=object),
        rate=np.concatenate([score.rates for score in scores]),
        balanced_rate=np.concatenate([score.balanced_rates for score in scores]),
    )
    if any(score.case.is_pooled for score in scores):
        test_sizes = (s.case.problem.test_sizes.tolist() or [None] * len(s.rates) for s in scores)
        table["tested"] = pd.Series([size for sizes in test_sizes for size in sizes], dtype=object)
    return table


def make_summary_table(scores: Sequence[Score]) -> pd.DataFrame:
    """Return the mean rates and intervals of `scores`, with one row per method and problem."""
    is_imbalanced, rows = not all(score.is_balanced for score in scores), []
    for score in scores:
        row = {"bins": score.bins, "rate": score.rate}
        row["low"], row["high"] = score.interval
        if is_imbalanced:
            row["balanced_rate"] = score.balanced_rate
            row["largest_class_rate"] = score.largest_class_rate
        rows.append(row | score.measures)
    return _make_settings_table(scores).join(pd.DataFrame(rows, dtype=object))


def make_predictions_table(scores: Sequence[Score]) -> pd.DataFrame:
    """Return the predictions in `scores`, with one row per method, split and test image.

    The columns are categorical, to save memory.
    """
    columns: dict[str, list[_ColumnChunk]] = defaultdict(list)
    for score, method in zip(scores, ScoreLabels(scores).get_row_labels(), strict=True):
        if score.predicted is None:
            continue
        data, problem = score.case.data, score.case.problem
        zeros = np.zeros(len(problem.test_indices), np.uint8)
        split_indices = np.repeat(
            np.arange(len(problem.splits), dtype=np.uint16), problem.test_sizes
        )
        columns["method"].append(([method], zeros))
        columns["protocol"].append(([score.setup.settings["protocol"]], zeros))
        columns["data"].append(([data.title], zeros))
        columns["problem"].append(([problem.name], zeros))
        columns["split"].append((_get_split_names(score), split_indices))
        columns["file"].append((data.files, problem.test_indices))
        columns["label"].append((data.classes, score.case.true_labels))
        columns["predicted"].append((data.classes, score.predicted))
    header = ["method", "protocol", "data", "problem", "split", "file", "label", "predicted"]
    return pd.DataFrame({name: _concatenate_chunks(columns[name]) for name in header})


def _concatenate_chunks(chunks: list[_ColumnChunk]) -> pd.Categorical:
    categories = pd.Index(dict.fromkeys(value for values, _ in chunks for value in values).keys())
    dtype = np.min_scalar_type(-len(categories) - 1)
    codes = [categories.get_indexer(values).astype(dtype)[indices] for values, indices in chunks]
    return pd.Categorical.from_codes(np.concatenate(codes) if codes else [], categories)


def rank_methods_by_case(scores: Sequence[Score]) -> dict[str, dict[str, Score]]:
    """Index `scores` by case label and then by method label, in descending order of rate."""
    cases: dict[str, dict[str, Score]] = defaultdict(dict)
    keys = ScoreLabels(scores).get_method_and_case_labels()
    for (method, case), score in zip(keys, scores, strict=True):
        cases[case][method] = score
    return {
        case: dict(sorted(methods.items(), key=lambda item: -item[1].rate))
        for case, methods in cases.items()
    }


def make_pairs_table(scores: Sequence[Score]) -> pd.DataFrame:
    """Return a paired test for each pair of `scores` with the same images and splits.

    The p-values of each case are adjusted together with the Benjamini-Hochberg procedure.
    """
    rows = []
    for case, ranked in rank_methods_by_case(scores).items():
        pairs = list(combinations([m for m in ranked if ranked[m].predicted is not None], 2))
        p_values = [ranked[better].compute_p_value(ranked[worse]) for better, worse in pairs]
        adjusted = stats.false_discovery_control(p_values) if len(pairs) > 1 else p_values
        for (better, worse), p, adjusted_p in zip(pairs, p_values, adjusted, strict=True):
            difference = ranked[better].rate - ranked[worse].rate
            rows.append((case, better, worse, difference, p, adjusted_p, adjusted_p < 0.05))
    header = ["problem", "better", "worse", "difference", "p", "adjusted_p", "differ"]
    return pd.DataFrame(rows, columns=header)
