"""The text summary of a data set, shared by the console, the report and the run record."""

import numpy as np
from numpy import ndarray as Array

from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import AS_GIVEN_SUFFIX, Dataset, Problem


def describe_dataset(data: Dataset) -> list[str]:
    """Return lines that summarize the classes, splits and groups of `data`, then its notes."""
    groups = "none"
    if data.groups is not None:
        sizes = np.unique_counts(data.groups).counts
        groups = f"{len(sizes):,}, each of {_format_range(sizes)} images"
    problems = [_format_problem(problem, data) for problem in data.problems]
    return [format_headline(data), *problems, f"Groups: {groups}.", *data.notes]


def format_headline(data: Dataset) -> str:
    """Return one line with the title, the image count and the class sizes of `data`."""
    classes = f" in {_format_classes(data)}" if len(data.classes) > 1 else ""
    images = f"{len(data.labels):,} images" if len(data.labels) > 1 else "1 image"
    return f"{data.title}: {images}{classes}."


def _format_classes(data: Dataset) -> str:
    sizes = np.bincount(data.labels)
    items = [f"{name} ({size:,})" for name, size in zip(data.classes, sizes, strict=True)]
    if len(items) <= 12:
        return f"{len(items)} classes: {', '.join(items)}"
    return f"{len(items):,} classes of {_format_range(sizes)}: {format_truncated_list(items)}"


def _format_problem(problem: Problem, data: Dataset) -> str:
    count = len(problem.splits)
    scheme = {
        "given": "as given" if count == 1 else f"{count} as given",
        "random": "once at random" if count == 1 else f"{count} times at random",
        "folds": f"{count} splits",
    }[problem.kind]
    if any(other.name == problem.name + AS_GIVEN_SUFFIX for other in data.problems):
        scheme = "without duplicates of training images"
    train_size = _format_range(np.array([len(split.train) for split in problem.splits]))
    test_size = _format_range(problem.test_sizes)
    name = problem.name if problem.has_leakage else f"{problem.name}, {scheme}"
    return f"Split: {name}, with {train_size} to train and {test_size} to test."


def _format_range(sizes: Array) -> str:
    low, high = sizes.min(), sizes.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
