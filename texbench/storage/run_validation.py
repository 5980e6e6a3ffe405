"""Consistency checks between the fields of a stored run."""

import numpy as np
from numpy import ndarray

from texbench.storage.archive import check_format
from texbench.storage.run_schema import ProblemRecord, ResultRecord, StoredRun

_REQUIRED_SETTINGS = "descriptor", "classifier", "protocol", "seed"
_GROUP_INDEX_LIMIT = 2**24  # bounds the length of `np.bincount(groups)`


def validate_run(run: StoredRun) -> None:
    """Check the lengths, indices and accuracies in `run`. Raise ValueError for an invalid field."""
    index = run.index
    if run.thumbnails is not None:
        _check_length("thumbnails", run.thumbnails, len(index.results))
    for i, trial in enumerate(index.trials):
        _check_range(f"trials[{i}].provenance_index", trial.provenance_index, len(run.provenance))
        for key in _REQUIRED_SETTINGS:
            check_format(key in trial.settings, f"trials[{i}].settings has no key {key}")
    for i, problem in enumerate(index.problems):
        _validate_problem(f"problems[{i}]", problem)
    weights = [_compute_balanced_weights(problem) for problem in index.problems]
    for i, result in enumerate(index.results):
        _check_range(f"results[{i}].trial_index", result.trial_index, len(index.trials))
        _check_range(f"results[{i}].problem_index", result.problem_index, len(index.problems))
        problem = index.problems[result.problem_index]
        _validate_result(f"results[{i}]", result, problem, weights[result.problem_index])


def _check_length(field: str, values: list | ndarray, expected: int) -> None:
    check_format(len(values) == expected, f"{field} has length {len(values)}; expected {expected}")


def _check_range(field: str, indices: int | ndarray, stop: int) -> None:
    if np.size(indices) and not (np.min(indices) >= 0 and np.max(indices) < stop):
        raise ValueError(
            f"{field} must be in [0, {stop - 1}],"
            f" got values in [{np.min(indices)}, {np.max(indices)}]"
        )


def _validate_problem(field: str, problem: ProblemRecord) -> None:
    dataset, image_count = problem.dataset, len(problem.dataset.file_names)
    _check_length(f"{field}.dataset.labels", dataset.labels, image_count)
    _check_range(f"{field}.dataset.labels", dataset.labels, len(dataset.class_names))
    if dataset.groups is not None:
        _check_length(f"{field}.dataset.groups", dataset.groups, image_count)
        _check_range(f"{field}.dataset.groups", dataset.groups, _GROUP_INDEX_LIMIT)
    _check_length(f"{field}.train_sizes", problem.train_sizes, len(problem.test_sizes))
    for subset, sizes, indices in (
        ("train", problem.train_sizes, problem.train_indices),
        ("test", problem.test_sizes, problem.test_indices),
    ):
        check_format(0 not in sizes, f"{field}.{subset}_sizes contains 0; expected sizes >= 1")
        _check_length(f"{field}.{subset}_indices", indices, sum(sizes))
        _check_range(f"{field}.{subset}_indices", indices, image_count)
    if problem.split_type == "cross_validation" and not problem.test_sizes:
        raise ValueError(f"{field}.test_sizes is empty, but split_type is cross_validation")


def _compute_balanced_weights(problem: ProblemRecord) -> ndarray:
    """Return the weight of each prediction of `problem` in its split's balanced accuracy."""
    labels = problem.dataset.labels[problem.test_indices].astype(np.intp)
    weights = []
    for split_labels in np.split(labels, np.cumsum(problem.test_sizes[:-1], dtype=int)):
        class_sizes = np.bincount(split_labels)
        weights.append(1 / (class_sizes[split_labels] * np.count_nonzero(class_sizes)))
    return np.concatenate(weights)


def _validate_result(
    field: str, result: ResultRecord, problem: ProblemRecord, balanced_weights: ndarray
) -> None:
    sizes = problem.test_sizes
    _check_length(
        f"{field}.balanced_accuracies", result.balanced_accuracies, len(result.accuracies)
    )
    if result.predictions is None:
        check_format(not sizes, f"{field}.predictions is null, but its problem has splits")
        return
    _check_length(f"{field}.accuracies", result.accuracies, len(sizes))
    _check_length(f"{field}.predictions", result.predictions, sum(sizes))
    _check_range(f"{field}.predictions", result.predictions, len(problem.dataset.class_names))
    correct = result.predictions == problem.dataset.labels[problem.test_indices]
    offsets = np.cumsum(sizes) - sizes
    for name, stored, expected in (
        ("accuracies", result.accuracies, np.add.reduceat(correct, offsets, dtype=int) / sizes),
        (
            "balanced_accuracies",
            result.balanced_accuracies,
            np.add.reduceat(correct * balanced_weights, offsets),
        ),
    ):
        if not np.allclose(stored, 100 * expected, rtol=0, atol=1e-7):
            raise ValueError(
                f"{field}.{name} is {stored[:3]}, which does not match the predictions"
            )
