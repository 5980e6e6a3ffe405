"""Unique labels for scores, so that no table cell combines two different configurations."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import chain
from typing import Any

from texbench._utils.hashing import compute_digest
from texbench.evaluation.scores import Score

type Settings = dict[str, Any]

PROBLEM_KEYS = "problem", "train_per_class"
_COMPONENT_KEYS = "descriptor", "classifier"
_DATA_PREFIXES: tuple[str, ...] = (
    "protocol",
    "degradation",
    "images",
    "seed",
    "data",
    "splits",
    "run",
)
_DATA_PREFIXES += "bands", "intensity_range"


def _is_data_setting(name: str) -> bool:
    return name.partition(".")[0] in _DATA_PREFIXES


class ScoreLabels:
    """The settings of each score, and labels that show the settings in which the scores differ."""

    def __init__(self, scores: Sequence[Score]) -> None:
        self._scores = scores
        self.settings = [_collect_settings(score) for score in scores]
        self._method_labels = [score.setup.label for score in scores]
        self._case_names = [score.case.name for score in scores]
        self._add_implicit_settings()

    def _add_implicit_settings(self) -> None:
        """Add the repeat count, digests or run as settings of scores whose settings are equal."""
        cases, setups = [s.case for s in self._scores], [s.setup for s in self._scores]
        self._add_setting("protocol.repeats", [case.repeats for case in cases], self._case_names)
        data_digests = [case.data.digest[:8] or None for case in cases]
        self._add_setting("data", data_digests, self._get_data_keys())
        split_digests = [case.key[:8] if case.problem.splits else None for case in cases]
        self._add_setting("splits", split_digests, self._get_data_keys())
        plugin_digests = [[p["digest"] for p in setup.plugins.values()] for setup in setups]
        code_digests = [compute_digest(*d)[:8] if d else None for d in plugin_digests]
        self._add_setting("code", code_digests, self._get_method_keys())
        studies = [setup.study["name"] if setup.study else None for setup in setups]
        cells = list(zip(self._get_method_keys(), self._get_data_keys(), studies, strict=True))
        runs, counts = [], Counter[Hashable]()
        for cell, setup in zip(cells, setups, strict=True):
            counts[cell, setup.run] += 1
            count = counts[cell, setup.run]
            runs.append(setup.run if setup.run and count == 1 else f"{setup.run or ''}#{count}")
        self._add_setting("run", runs, cells)

    def _add_setting(
        self, name: str, values: Sequence[Hashable], groups: Sequence[Hashable]
    ) -> None:
        """Add the setting `name` to the scores of each group in which `values` differ."""
        distinct_values = defaultdict(set)
        for group, value in zip(groups, values, strict=True):
            if value is not None:
                distinct_values[group].add(value)
        for settings, group, value in zip(self.settings, groups, values, strict=True):
            if len(distinct_values[group]) > 1:
                settings[name] = value

    def _get_data_keys(self) -> list[Hashable]:
        return [
            (case, frozenset((k, v) for k, v in settings.items() if _is_data_setting(k)))
            for case, settings in zip(self._case_names, self.settings, strict=True)
        ]

    def _get_method_keys(self) -> list[Hashable]:
        names = {"method", *self._get_setting_names(is_data=False)}
        return [frozenset((k, v) for k, v in s.items() if k in names) for s in self.settings]

    def _get_setting_names(self, is_data: bool, axes: Collection[str] = ()) -> list[str]:
        names, excluded = dict.fromkeys(chain(*self.settings)), ("method", *PROBLEM_KEYS, *axes)
        return [n for n in names if _is_data_setting(n) == is_data and n not in excluded]

    def _find_varying_settings(
        self, names: Sequence[str], groups: Sequence[Hashable]
    ) -> list[list[str]]:
        """Return, for each score, the settings among `names` that vary within its group."""
        members = defaultdict(list)
        for group, settings in zip(groups, self.settings, strict=True):
            members[group].append(settings)
        varying = {
            group: [name for name in names if len({row.get(name) for row in rows}) > 1]
            for group, rows in members.items()
        }
        return [varying[group] for group in groups]

    def _find_varying_data_settings(
        self, groups: Sequence[Hashable], axes: Collection[str] = ()
    ) -> list[list[str]]:
        return self._find_varying_settings(self._get_setting_names(is_data=True, axes=axes), groups)

    def _find_varying_method_settings(self, axes: Collection[str] = ()) -> list[list[str]]:
        """Return, for each score, the names of the method settings that vary, except `axes`.

        Parameters are compared only among methods with the same label, descriptor and classifier.
        """
        groups = [tuple(s[name] for name in ("method", *_COMPONENT_KEYS)) for s in self.settings]
        components = [name for name in _COMPONENT_KEYS if name not in axes]
        return _concatenate_rows(
            self._find_varying_settings(components, self._method_labels),
            self._find_varying_settings(self._get_setting_names(is_data=False, axes=axes), groups),
        )

    def get_row_settings(self, axes: Collection[str] = ()) -> list[list[str]]:
        """Return the settings that identify each score's row, except the problem and `axes`."""
        data_settings = self._find_varying_data_settings(self._case_names, axes)
        return _concatenate_rows(self._find_varying_method_settings(axes), data_settings)

    def get_row_labels(self, axes: Collection[str] = ()) -> list[str]:
        """Return each score's method label, followed by the values of `get_row_settings(axes)`."""
        return self._format_labels(self._method_labels, self.get_row_settings(axes))

    def get_method_and_case_labels(self) -> list[tuple[str, str]]:
        """Return each score's row and column label in a table with one column per case."""
        keys = [score.case.key for score in self._scores]
        names = self._find_varying_method_settings()
        cells = list(zip(self._format_labels(self._method_labels, names), keys, strict=True))
        names = _concatenate_rows(names, self._find_varying_data_settings(cells))
        rows = self._format_labels(self._method_labels, names)

        first_scores = {score.case.key: score for score in reversed(self._scores)}
        cases = ScoreLabels(list(first_scores.values()))
        names = cases._find_varying_data_settings(cases._case_names)
        labels = cases._format_labels(cases._case_names, names)
        counts = Counter(labels)
        columns = {
            key: label if counts[label] == 1 else f"{label} [{key[:8]}]"
            for key, label in zip(first_scores, labels, strict=True)
        }
        return [(row, columns[key]) for row, key in zip(rows, keys, strict=True)]

    def _format_labels(self, prefixes: Iterable[str], row_names: Iterable[list[str]]) -> list[str]:
        labels = []
        for prefix, names, settings in zip(prefixes, row_names, self.settings, strict=True):
            pairs = [f"{name}={settings[name]}" for name in names if settings.get(name) is not None]
            labels.append(f"{prefix} ({', '.join(pairs)})" if pairs else prefix)
        return labels


def _collect_settings(score: Score) -> Settings:
    settings = {k: str(v) if isinstance(v, list) else v for k, v in score.setup.settings.items()}
    problem = score.case.problem
    settings |= {"problem": problem.name, "train_per_class": problem.train_per_class}
    return {"method": score.setup.label} | settings


def _concatenate_rows(left: list[list[str]], right: list[list[str]]) -> list[list[str]]:
    return [a + b for a, b in zip(left, right, strict=True)]
