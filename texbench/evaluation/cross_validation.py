"""Fit on the training images of each split, and classify its test images.

`_predict_with_one_fit` is the plain path, which `train` also takes. The other two give the same
predictions faster, by computing the distances between all images once for all splits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeGuard

import numpy as np
from numpy import ndarray as Array
from sklearn.base import BaseEstimator, clone

from texbench._utils.parallel import parallel_map
from texbench.classifiers.base import supports_precomputed_distances, take_submatrix
from texbench.classifiers.kernel_ridge import KernelRidge
from texbench.datasets.dataset import Dataset, Split
from texbench.descriptors.base import Descriptor
from texbench.descriptors.joined import Composite, concatenate_weighted
from texbench.descriptors.learned_shares import RIDGE, learn_weights, select_training_rows
from texbench.pipeline.features import FeatureReader
from texbench.pipeline.fitting import (
    Decisions,
    compute_feature_matrix,
    fit_descriptor,
    predict_labels,
)

MAX_MATRIX_IMAGES = 6000  # up to this size, a data set's splits always share one distance matrix
_MAX_LARGE_MATRIX_IMAGES = 10_000
_MAX_CONCURRENT_DISTANCES = 2**28  # in the submatrices of all splits that run at once


class SplitPredictions(NamedTuple):
    """The predictions for the test images of consecutive splits, concatenated."""

    labels: Array
    margins: Array
    feature_count: Array  # a scalar


def can_share_features(descriptor: Descriptor, data: Dataset) -> bool:
    """Return whether one feature matrix serves all the splits."""
    problem = data.problems[0]
    is_resampled = problem.kind != "given" or len(problem.splits) > 1
    is_fixed = not descriptor.get_tags().requires_fit or _learns_only_shares(descriptor)
    is_small = len(data.images) <= MAX_MATRIX_IMAGES
    return is_resampled and is_fixed and (is_small or _prefers_large_matrix(descriptor, data))


def _prefers_large_matrix(descriptor: Descriptor, data: Dataset) -> bool:
    """Return whether the full matrix fits in the features' size, and has fewer pairs to compute."""
    image_count = len(data.images)
    if image_count > min(_MAX_LARGE_MATRIX_IMAGES, descriptor.feature_count or 0):
        return False
    splits = (split for problem in data.problems for split in problem.splits)
    pair_count = sum(len(train) * (len(train) / 2 + len(test)) for train, test in splits)
    return pair_count > image_count**2 / 2


def group_splits(descriptor: Descriptor, data: Dataset) -> list[list[Split]]:
    """Return all splits in order, in the batches that `predict_splits` accepts."""
    splits = [split for problem in data.problems for split in problem.splits]
    if can_share_features(descriptor, data):
        return [splits]
    return [list(batch) for _, batch in groupby(splits, lambda split: split.train.tobytes())]


def predict_splits(
    descriptor: Descriptor,
    classifiers: Sequence[BaseEstimator],
    data: Dataset,
    splits: list[Split],
    read_features: FeatureReader,
    thread_count: int,
) -> list[SplitPredictions]:
    """Return each classifier's predictions for one batch from `group_splits`."""
    all_indices = np.arange(len(data.labels))
    if not can_share_features(descriptor, data):
        decisions, feature_count = _predict_with_one_fit(
            descriptor, classifiers, data, splits, read_features
        )
    elif _learns_only_shares(descriptor):
        blocks = map(descriptor.compute_part_features, read_features(all_indices))
        parts = [np.concatenate(part_blocks) for part_blocks in zip(*blocks, strict=True)]
        decisions = _predict_with_learned_shares(classifiers, parts, data, splits, thread_count)
        feature_count = sum(part.shape[1] for part in parts)
    else:
        features = compute_feature_matrix(descriptor, read_features(all_indices), len(all_indices))
        decisions = [
            _predict_with_shared_features(classifier, features, data.labels, splits, thread_count)
            for classifier in classifiers
        ]
        feature_count = features.shape[1]
    label_dtype = np.min_scalar_type(len(data.classes))
    return [
        SplitPredictions(
            np.concatenate([batch.labels for batch in batches]).astype(label_dtype),
            np.concatenate([batch.margins for batch in batches]).astype(np.float32),
            np.array(feature_count),
        )
        for batches in decisions
    ]


def _learns_only_shares(descriptor: Descriptor) -> TypeGuard[Composite]:
    return isinstance(descriptor, Composite) and descriptor.learns_only_shares


def _predict_with_one_fit(
    descriptor: Descriptor,
    classifiers: Sequence[BaseEstimator],
    data: Dataset,
    splits: list[Split],
    read_features: FeatureReader,
) -> tuple[list[list[Decisions]], int]:
    """Classify splits that have the same training images. Also return the feature count."""
    train, test = splits[0].train, np.concatenate([split.test for split in splits])
    descriptor, features = fit_descriptor(descriptor, read_features, data, train)
    fitted = [clone(classifier).fit(features, data.labels[train]) for classifier in classifiers]
    decisions: list[list[Decisions]] = [[] for _ in fitted]
    for raw in read_features(test):
        features = descriptor.compute_features(raw)
        for classifier, batches in zip(fitted, decisions, strict=True):
            batches.append(predict_labels(classifier, features))
    return decisions, features.shape[1]


def _predict_with_shared_features(
    classifier: BaseEstimator,
    features: Array,
    labels: Array,
    splits: list[Split],
    thread_count: int,
) -> list[Decisions]:
    if not supports_precomputed_distances(classifier):
        return _map_splits(
            partial(_fit_and_predict, classifier, features, labels), splits, thread_count
        )
    matrix = classifier.compute_distances(features, thread_count)
    predict_split = partial(classifier.predict_split, matrix)
    return _map_splits(
        lambda split: Decisions(*predict_split(labels[split.train], *split)), splits, thread_count
    )


def _map_splits[R](
    function: Callable[[Split], R], splits: list[Split], thread_count: int
) -> list[R]:
    """Apply `function` to each split, on as many threads as the memory limit allows."""
    distance_count = max(len(train) * (len(train) + len(test)) for train, test in splits)
    max_thread_count = max(_MAX_CONCURRENT_DISTANCES // distance_count, 1)
    return parallel_map(function, splits, min(thread_count, max_thread_count))


def _fit_and_predict(
    classifier: BaseEstimator, features: Array, labels: Array, split: Split
) -> Decisions:
    fitted = clone(classifier).fit(features[split.train], labels[split.train])
    return predict_labels(fitted, features[split.test])


def _predict_with_learned_shares(
    classifiers: Sequence[BaseEstimator],
    parts: list[Array],
    data: Dataset,
    splits: list[Split],
    thread_count: int,
) -> list[list[Decisions]]:
    """Fit a composite's shares on each split, from one distance matrix for each part."""
    labels = data.labels
    matrices = np.array([RIDGE.compute_distances(part, thread_count) for part in parts])

    def predict_split(split: Split) -> list[Decisions]:
        rows = split.train[select_training_rows(labels[split.train])]
        part_distances = [take_submatrix(matrix, rows, rows) for matrix in matrices]
        weights, _ = learn_weights(part_distances, labels[rows], data.get_fit_groups(rows))
        decisions = []
        for classifier in classifiers:
            if type(classifier) is KernelRidge:  # its distances are linear in the weights
                matrix = np.tensordot(weights, matrices, 1)
                decisions.append(
                    Decisions(*classifier.predict_split(matrix, labels[split.train], *split))
                )
            else:
                features = concatenate_weighted(parts, weights)
                decisions.append(_fit_and_predict(classifier, features, labels, split))
        return decisions

    return list(map(list, zip(*_map_splits(predict_split, splits, thread_count), strict=True)))
