"""Clustering of near-duplicates: transformed copies, overlapping patches and repeated photographs.

A split that separates near-duplicates causes data leakage, which inflates the accuracy.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import Dataset
from texbench.datasets.matching import SCORE_LEVELS, Matches, find_matches, merge_components

_MIN_CHAIN_SIZE = 17  # smaller clusters are plausible as the copies of one image


class Clustering(NamedTuple):
    """The clusters of near-duplicates, joined with the data set's groups.

    Attributes
    ----------
    cluster_ids : ndarray of shape (n_images,)
        Each image's cluster, numbered from 0.
    matches : Matches
        The pairs that were found, including those that a stricter threshold then rejected.
    notes : list of str
        Warnings about the classes that required a stricter threshold.
    """

    cluster_ids: Array
    matches: Matches
    notes: list[str]


def cluster_near_duplicates(
    data: Dataset, thread_count: int = 1, min_train_count: int = 1
) -> Clustering:
    """Return the connected components of the near-duplicates in each class, and of `data.groups`.

    A class gets a stricter threshold while its images chain into one cluster, or while holding out
    its smallest cluster would leave fewer than `min_train_count` images. The search uses
    `thread_count` threads.
    """
    groups, matches = _get_groups(data), _find_dataset_matches(data, thread_count)
    # A predefined split needs no cluster to hold out, so copies always remain joined.
    thresholds = np.array(SCORE_LEVELS if data.problems else (*SCORE_LEVELS, np.inf))
    levels, match_labels = np.zeros(len(data.classes), int), data.labels[matches.pairs[:, 0]]
    group_sizes = _get_cluster_sizes(data, groups)
    while True:
        is_accepted = matches.scores > thresholds[levels[match_labels]]
        cluster_ids = merge_components(groups, matches.pairs[is_accepted])
        previous_levels = levels.copy()
        for label, sizes in enumerate(_get_cluster_sizes(data, cluster_ids)):
            if len(sizes) == len(group_sizes[label]) or levels[label] == len(thresholds) - 1:
                continue
            is_chained = levels[label] < len(SCORE_LEVELS) - 1 and _is_chained(sizes, levels[label])
            levels[label] += is_chained or sizes[1:].sum() < min_train_count
        if np.array_equal(levels, previous_levels):
            return Clustering(cluster_ids, matches, _format_warnings(data, levels))


def group_near_duplicates(data: Dataset, thread_count: int, min_train_count: int) -> Dataset:
    """Make each cluster of near-duplicates in `data` a group, or merge the groups sharing one.

    `thread_count` and `min_train_count` are as for `cluster_near_duplicates`.
    """
    cluster_ids, _, warnings = cluster_near_duplicates(data, thread_count, min_train_count)
    notes, sizes = [*data.notes, *warnings], np.bincount(cluster_ids)
    group_count = len(np.unique(_get_groups(data)))
    if len(sizes) == group_count:
        return replace(data, notes=notes)
    if data.groups is None:
        result = f"{sizes[sizes > 1].sum():,} images in {np.sum(sizes > 1):,} groups"
    else:
        result = f"they merge {group_count:,} groups into {len(sizes):,}"
    notes.append(
        f"Found near-duplicates: {result}. No split separates a group;"
        " protocol.group_retakes=false disables this."
    )
    return replace(data, groups=cluster_ids, has_inferred_groups=data.groups is None, notes=notes)


def _get_groups(data: Dataset) -> Array:
    """Return each image's group, numbered from 0 without gaps. The default is one per image."""
    if data.groups is None:
        return np.arange(len(data.labels))
    return np.unique_inverse(data.groups).inverse_indices


def _find_dataset_matches(data: Dataset, thread_count: int) -> Matches:
    thumbnails = {
        i: ref.get_fingerprint().thumbnail
        for i, ref in enumerate(data.images)
        if ref.get_fingerprint
    }
    if not thumbnails:
        return Matches(np.empty((0, 2), np.int64), np.empty(0))
    indices = np.array(list(thumbnails))
    groups = _get_groups(data)[indices]
    matches = find_matches(list(thumbnails.values()), data.labels[indices], groups, thread_count)
    return Matches(indices[matches.pairs], matches.scores)


def _get_cluster_sizes(data: Dataset, cluster_ids: Array) -> list[Array]:
    """Return, for each class, its image count in each of its clusters, in ascending order."""
    keys, sizes = np.unique_counts(data.labels * len(cluster_ids) + cluster_ids)
    offsets = np.searchsorted(keys, np.arange(1, len(data.classes)) * len(cluster_ids))
    return [np.sort(class_sizes) for class_sizes in np.split(sizes, offsets)]


def _is_chained(sizes: Array, level: int) -> bool:
    """Return whether the largest of `sizes` exceeds 2/3 of the class, or 1/4 if `level` > 0."""
    if sizes[-1] < _MIN_CHAIN_SIZE or 4 * sizes[:-1].max(initial=0) > sizes[-1]:
        return False
    return bool(sizes[-1] > sizes.sum() * (1 / 4 if level else 2 / 3))


def _format_warnings(data: Dataset, levels: Array) -> list[str]:
    is_ungrouped = levels == len(SCORE_LEVELS)
    consequences = [
        ((levels > 0) & ~is_ungrouped, "only their closest copies count as near-duplicates"),
        (is_ungrouped, "their near-duplicates are not grouped"),
    ]
    return [
        "Warning: grouping the near-duplicates of"
        f" {format_truncated_list([data.classes[label] for label in np.flatnonzero(is_affected)])}"
        f" would leave too few groups to split, so {consequence}, which can cause data leakage."
        for is_affected, consequence in consequences
        if is_affected.any()
    ]
