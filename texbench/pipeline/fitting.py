"""The fit and predict stages, shared by `evaluate`, `train`, `extract`, `predict` and `map`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from sklearn.base import BaseEstimator, clone

from texbench._utils.errors import InputError
from texbench.classifiers.base import supports_precomputed_distances
from texbench.datasets.dataset import Dataset
from texbench.descriptors.base import Descriptor, RawFeatures
from texbench.pipeline.features import FeatureReader


class Decisions(NamedTuple):
    """A classifier's output for a sequence of images."""

    labels: Array  # class indices
    margins: Array  # the lead over the second-best class


def fit_descriptor(
    descriptor: Descriptor, read_features: FeatureReader, data: Dataset, train_indices: Array
) -> tuple[Descriptor, Array]:
    """Fit a copy of `descriptor` on `train_indices` of `data`. Also return their features.

    `read_features` supplies the raw features.
    """
    blocks: Iterable[RawFeatures] = read_features(train_indices)
    if descriptor.get_tags().requires_fit:
        raw = [image_raw for block in blocks for image_raw in block]
        descriptor, blocks = clone(descriptor), [raw]
        descriptor.fit_extracted(
            raw, data.labels[train_indices], data.get_fit_groups(train_indices)
        )
    return descriptor, compute_feature_matrix(descriptor, blocks, len(train_indices))


def compute_feature_matrix(
    descriptor: Descriptor, blocks: Iterable[RawFeatures], image_count: int
) -> Array:
    """Convert raw `blocks` of `descriptor`, one at a time, to a matrix of `image_count` rows."""
    matrix: Array = np.empty(0)
    offset = 0
    for raw in blocks:
        features = descriptor.compute_features(raw)
        if len(features) == image_count:
            return features
        if not offset:
            matrix = np.empty((image_count, features.shape[1]))
        if features.shape[1] != matrix.shape[1]:
            raise InputError(
                f"{descriptor} returned feature vectors of different lengths:"
                f" {matrix.shape[1]} and {features.shape[1]}"
            )
        matrix[offset : offset + len(features)] = features
        offset += len(features)
    return matrix


def predict_labels(classifier: BaseEstimator, features: Array) -> Decisions:
    """Return the labels and margins of any fitted scikit-learn `classifier` for `features`.

    For a third-party classifier the margin is its highest probability, or else the difference
    between its two highest decision values, or else NaN.
    """
    if supports_precomputed_distances(classifier):
        return Decisions(*classifier.predict_with_margin(features))
    labels = np.asarray(classifier.predict(features))
    if (
        labels.shape != (len(features),)
        or not np.isin(labels, getattr(classifier, "classes_", labels)).all()
    ):
        raise InputError(
            f"{type(classifier).__name__}.predict must return one training label for each image,"
            f" got {labels[:3].tolist()} with shape {labels.shape}"
        )
    if hasattr(classifier, "predict_with_margin"):
        return Decisions(labels, classifier.predict_with_margin(features)[1])
    if hasattr(classifier, "predict_proba"):
        return Decisions(labels, classifier.predict_proba(features).max(1))
    if hasattr(classifier, "decision_function"):
        scores = classifier.decision_function(features)
        margins = np.abs(scores) if scores.ndim == 1 else np.ptp(np.sort(scores)[:, -2:], axis=1)
        return Decisions(labels, margins)
    return Decisions(labels, np.full(len(features), np.nan))
