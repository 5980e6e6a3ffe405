"""Plain data classes for one method's predictions on one problem, and the derived statistics."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy import ndarray as Array

from texbench._utils.hashing import compute_digest
from texbench.datasets.dataset import Problem
from texbench.evaluation import statistics
from texbench.storage.provenance import Plugin


@dataclass
class DatasetInfo:
    """The metadata of a data set. A run without predictions sets only `title` and `digest`."""

    title: str
    digest: str
    files: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    labels: Array = field(default_factory=lambda: np.empty(0, int))
    groups: Array | None = None
    description: list[str] = field(default_factory=list)  # lines from `describe_dataset`


@dataclass
class Case:
    """A data set with the splits of one problem. Paired tests require cases with equal `key`."""

    data: DatasetInfo
    problem: Problem
    key: str  # a digest of the images, their labels and groups, the splits and any degradation
    repeats: int | None = None

    @property
    def name(self) -> str:
        """The data set's title, followed by the problem's name."""
        title, problem = self.data.title, self.problem.name
        return title if title.lower().endswith(f" {problem.lower()}") else f"{title} {problem}"

    @cached_property
    def storage_key(self) -> str:
        """A digest that, unlike `key`, distinguishes identical images with different names."""
        return compute_digest(
            self.key,
            self.name,
            self.data.digest,
            self.data.files,
            self.data.description,
            self.repeats,
        )

    @property
    def is_pooled(self) -> bool:
        """Whether predictions are pooled, because folds differ in size and can lack classes."""
        return self.problem.kind == "folds"

    @cached_property
    def true_labels(self) -> Array:
        """The class index of each of `problem.test_indices`."""
        dtype = np.min_scalar_type(len(self.data.classes))
        return self.data.labels[self.problem.test_indices].astype(dtype)

    @cached_property
    def _class_sizes(self) -> Array:
        """The number of test images, with shape (split count, class count)."""
        labels, n = self.data.labels, len(self.data.classes)
        return np.array([np.bincount(labels[s.test], minlength=n) for s in self.problem.splits])

    @cached_property
    def is_balanced(self) -> bool:
        """Whether all tested classes have the same number of test images."""
        sizes = self._class_sizes.sum(0, keepdims=True) if self.is_pooled else self._class_sizes
        return all(len(set(row) - {0}) == 1 for row in sizes)

    @cached_property
    def largest_class_rate(self) -> float:
        """The accuracy of always predicting the majority class."""
        largest = self._class_sizes[:, self._class_sizes.sum(0).argmax()]
        return self.average_rates(100 * largest / self.problem.test_sizes)

    def average_rates(self, rates: Array) -> float:
        """Average per-split `rates`, weighted by test size if the splits are pooled."""
        return float(np.average(rates, weights=self.problem.test_sizes if self.is_pooled else None))

    def compute_rates(self, is_correct: Array) -> Array:
        """Return each split's accuracy in percent, from one `is_correct` flag per prediction."""
        counts = np.add.reduceat(is_correct, self.problem.test_offsets, dtype=np.int32)
        return 100 * counts / self.problem.test_sizes

    def compute_balanced_rates(self, is_correct: Array) -> Array:
        """Return each split's mean class recall in percent, from the `is_correct` flags."""
        if self.is_balanced and not self.is_pooled:
            return self.compute_rates(is_correct)
        offsets = self.problem.test_offsets[1:]
        splits = zip(
            np.split(self.true_labels, offsets), np.split(is_correct, offsets), strict=True
        )
        return np.array([statistics.compute_balanced_accuracy(*split) for split in splits])

    @cached_property
    def sampling_units(self) -> Array:
        """For each prediction, the test image's group index, or its image index without groups."""
        groups, test_indices = self.data.groups, self.problem.test_indices
        return test_indices if groups is None else groups[test_indices]

    @cached_property
    def effective_sample_size(self) -> float:
        """The number of distinct test images, or Kish's effective number of groups."""
        images = np.flatnonzero(np.bincount(self.problem.test_indices))
        if self.data.groups is None:
            return len(images)
        sizes = np.bincount(self.data.groups[images]).astype(float)
        return sizes.sum() ** 2 / (sizes**2).sum()

    @cached_property
    def test_train_ratio(self) -> float:
        """The total number of test images divided by the total number of training images."""
        train_count = sum(len(split.train) for split in self.problem.splits)
        return len(self.problem.test_indices) / train_count


class Study(TypedDict):
    """The configuration of one table or figure of an experiment."""

    name: str
    writer: str
    options: dict[str, Any]  # the writer's keyword arguments
    overrides: dict[str, str]  # command-line overrides
    uses_default_data: bool  # whether the study's data sets were not overridden
    skipped_descriptors: NotRequired[list[str]]  # descriptors skipped for missing dependencies


@dataclass
class Setup:
    """The configuration of one method under one protocol, sufficient for a replay."""

    label: str
    settings: dict[str, Any]  # the columns of rates.csv
    specs: dict[str, Any] | None  # the serialized descriptor and classifier
    protocol: dict[str, Any] | None  # from `Protocol.to_config`
    plugins: dict[str, Plugin]
    provenance: dict[str, Any]  # library versions, texbench's source digest and any command line
    study: Study | None = None
    run: str | None = None  # the directory that it was first loaded from


@dataclass
class Score:
    """The result of one setup on one case. Rates are in percent."""

    setup: Setup
    case: Case
    bins: int  # feature count; for a learned descriptor, that of the first split
    rates: Array  # one per split
    balanced_rates: Array
    predicted: Array | None  # one per `problem.test_indices`; None if the run stored none
    measures: dict[str, float] = field(default_factory=dict)
    gallery: dict[str, Any] | None = None  # the fields of a `ThumbnailSet`, for the best method

    @property
    def is_correct(self) -> Array:
        """Whether each prediction equals the true label."""
        return np.asarray(self.predicted) == self.case.true_labels

    @cached_property
    def rate(self) -> float:
        """The mean accuracy over the splits."""
        return self.case.average_rates(self.rates)

    @cached_property
    def balanced_rate(self) -> float:
        """The balanced accuracy, pooled over folds or averaged over other splits."""
        if self.case.is_pooled:
            return statistics.compute_balanced_accuracy(self.case.true_labels, self.is_correct)
        return float(self.balanced_rates.mean())

    @property
    def is_balanced(self) -> bool:
        """Whether the test sets are balanced; without `predicted`, whether the two rates agree."""
        if self.predicted is None:
            return np.allclose(self.rates, self.balanced_rates)
        return self.case.is_balanced

    @property
    def largest_class_rate(self) -> float:
        """The majority-class accuracy, or NaN without predictions."""
        return np.nan if self.predicted is None else self.case.largest_class_rate

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval, at least as wide as the Wilson interval of the sample."""
        if self.predicted is None:
            return np.nan, np.nan
        bounds = [
            self.rate,
            *statistics.compute_wilson_interval(self.rate, self.case.effective_sample_size),
        ]
        if len(self.rates) > 1:
            half_width = statistics.compute_corrected_half_width(
                self.rates, self.case.test_train_ratio
            )
            bounds += [max(self.rate - half_width, 0), min(self.rate + half_width, 100)]
        return min(bounds), max(bounds)

    def compute_p_value(self, other: Score) -> float:
        """Return the p-value for equal accuracy of this score and `other` on the same case."""
        differences, p_values = self.rates - other.rates, []
        if has_variance := np.ptp(differences) > 1e-9:
            p_values.append(
                statistics.run_corrected_t_test(differences, self.case.test_train_ratio)
            )
        if not has_variance or self.case.data.groups is not None:
            wins = self.is_correct.astype(np.int8) - other.is_correct
            p_values.append(statistics.run_sign_test(np.bincount(self.case.sampling_units, wins)))
        return max(p_values)
