"""Removal of data leakage from splits that cannot be drawn again."""

from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import AS_GIVEN_SUFFIX, Dataset, Split
from texbench.datasets.duplicates import find_first_duplicates
from texbench.datasets.matching import COPY_SCORE
from texbench.datasets.near_duplicates import Clustering, cluster_near_duplicates


def exclude_leaked_test_images(data: Dataset, clustering: Clustering | None) -> Dataset:
    """Exclude the test images of `data` that share pixels or a group with a training image.

    The clusters of `clustering` count as groups. A problem that loses test images is followed by
    its original, named "NAME as given".
    """
    relations = [find_first_duplicates(data), *([] if data.groups is None else [data.groups])]
    copy_pairs = np.empty((0, 2), np.int64)
    if clustering:
        relations.append(clustering.cluster_ids)
        # In a class that chains into one cluster, direct overlaps are not in `cluster_ids`.
        copy_pairs = clustering.matches.pairs[clustering.matches.scores > COPY_SCORE]
        notes = [*data.notes, *clustering.notes]
        data = replace(data, near_duplicate_groups=clustering.cluster_ids, notes=notes)
    problems, notes = [], list(data.notes)
    for problem in data.problems:
        splits, excluded = [], []
        for train, test in problem.splits:
            is_leaked = np.isin(test, copy_pairs[np.isin(copy_pairs[:, ::-1], train)])
            for ids in relations:
                is_leaked |= np.isin(ids[test], ids[train])
            excluded += test[is_leaked].tolist()
            if not is_leaked.all():
                splits.append(Split(train, test[~is_leaked]))
        if not excluded:
            problems.append(problem)
            continue
        original = replace(problem, name=problem.name + AS_GIVEN_SUFFIX)
        cleaned = [replace(problem, splits=splits)] if splits else []
        problems += [*cleaned, original]
        notes.append(_format_exclusion_note(data, problem.name, np.unique(excluded), splits))
    return replace(data, problems=problems, notes=notes)


def exclude_leaked_training_images(data: Dataset, thread_count: int) -> Dataset:
    """Remove from each training set of `data` the near-duplicates of its test images.

    The groups stay as they are, and cross-validation still tests every image once. A class keeps
    its training images if it would lose them all. The search uses `thread_count` threads.
    """
    ungrouped = replace(data, groups=None)
    cluster_ids, _, warnings = cluster_near_duplicates(ungrouped, thread_count)
    problems, max_count = [], 0
    for problem in data.problems:
        splits = []
        for train, test in problem.splits:
            is_leaked = np.isin(cluster_ids[train], cluster_ids[test])
            is_leaked &= np.isin(data.labels[train], data.labels[train[~is_leaked]])
            max_count = max(max_count, int(is_leaked.sum()))
            splits.append(Split(train[~is_leaked], test))
        problems.append(replace(problem, splits=splits))
    notes = [*data.notes, *warnings]
    if max_count:
        notes.append(
            f"Found near-duplicates in different groups: each split excludes up to {max_count:,}"
            " training images; protocol.group_retakes=false disables this."
        )
    return replace(data, problems=problems, notes=notes)


def _format_exclusion_note(data: Dataset, name: str, excluded: Array, splits: list[Split]) -> str:
    names = format_truncated_list([data.images[i].name for i in excluded], 3)
    note = (
        f"Warning: {len(excluded):,} test images are duplicates or near-duplicates of training"
        f" images, or share their group: {names}."
    )
    if not splits:
        return f'{note} None remains, so data leakage inflates "{name}{AS_GIVEN_SUFFIX}".'
    note += f' "{name}" excludes them, and "{name}{AS_GIVEN_SUFFIX}" includes them.'
    remaining = np.concatenate([split.test for split in splits])
    if len(labels := np.setdiff1d(data.labels[excluded], data.labels[remaining])):
        class_names = format_truncated_list([data.classes[label] for label in labels])
        note += f" No test image remains of {class_names}."
    return note
