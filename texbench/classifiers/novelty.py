"""Novelty detection: whether an image belongs to none of the training classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray as Array
lazy from scipy import special

from texbench.classifiers.cholesky import solve_cholesky
from texbench.classifiers.kernel_ridge import KernelRidge, encode_one_hot
from texbench.classifiers.rbf import compute_kernel

COVERAGE = 0.95  # the target acceptance rate for new images of each training class
MAX_IMAGES = 4000
_EQUAL_WEIGHT_CLASS_COUNT = 8  # the number of classes at which both distances have equal weight
_MIN_NOVELTY = 1e-9  # above the rounding error of the distance between equal vectors
_POOLED_DEGREES_OF_FREEDOM = 4  # the weight of the pooled variance in a small class's variance


class CropFeatures(NamedTuple):
    """The features of square crops of one size, taken from the training images."""

    side: int
    area: float  # the median effective area, in pixels
    source_indices: Array  # the training image of each crop, from `select_references`
    features: Array


@dataclass(eq=False, repr=False)
class NoveltyDetector(KernelRidge):
    """A detector with a threshold on the novelty score for each class and image area.

    The novelty score is a weighted geometric mean of two squared distances. One is from the kernel
    ridge outputs to the nearest one-hot vector, which is effective with many classes. The other is
    to the nearest training sample, which is effective with few classes.

    An image is known if that score is within the threshold of its predicted class. A rare class is
    often mispredicted, so an image is also known if its conditional score for any class, which
    measures both distances to that class alone, is within that class's conditional threshold.

    Attributes
    ----------
    areas_ : ndarray of shape (n_sizes,)
        The calibrated image areas in pixels, ascending. The last is the training images' own.
    class_thresholds_ : ndarray of shape (n_sizes, n_classes)
        The thresholds at those areas.
    conditional_ratios_ : ndarray of shape (n_sizes, n_classes)
        The conditional thresholds divided by `class_thresholds_`; 0 if a class needs none.
    min_crop_side_ : int
        The side of the smallest calibrated crop. It is absent if no crop was calibrated.
    threshold_ : float
        One threshold for all classes and areas. It replaces the other attributes in a format 2
        model, and if each class has one image.
    """

    def calibrate_thresholds(
        self,
        X: Array,
        y: Array,
        groups: Array | None,
        area: float = 1,
        crop_sets: Sequence[CropFeatures] = (),
    ) -> Self:
        """Fit, and set the thresholds from the leave-one-group-out novelty scores.

        `area` is that of the images in `X`. `crop_sets` have smaller areas, in ascending order.
        """
        rows = self.reference_indices_ = select_references(y)
        X = X if len(rows) == len(X) else X[rows]
        self._set_classes(y[rows])
        self.n_features_in_ = X.shape[1]
        folds = _assign_folds(self.y_, None if groups is None else groups[rows])
        distances = self.compute_distances(X)
        outputs = self.compute_held_out_outputs(distances, self.y_, folds)
        thresholds = self._calibrate_size(outputs, distances, np.arange(len(rows)), folds)
        self._fit_distances(distances.copy() if crop_sets else distances)
        self.set_references(X)
        if thresholds is None:
            self.threshold_ = math.inf
            return self
        thresholds_by_area, sides = {}, []
        if crop_sets:
            factor = self._factorize_gram(compute_kernel(distances, self.gamma_, out=distances))
            residuals = encode_one_hot(self.y_) - outputs
        for crops in crop_sets:
            sources = np.searchsorted(rows, crops.source_indices)
            distances = self._compute_reference_distances(crops.features, self.references_cache_)
            # The outputs are linear in the targets, and a fit without a fold equals a fit in which
            # that fold's targets are its held-out outputs.
            influences = solve_cholesky(factor, compute_kernel(distances, self.gamma_).T).T
            influences *= folds[sources, None] == folds
            outputs = self._compute_outputs(distances) - influences @ residuals
            crop_thresholds = self._calibrate_size(outputs, distances, sources, folds)
            if crop_thresholds is not None:
                thresholds_by_area[crops.area] = crop_thresholds
                sides.append(crops.side)
        self.areas_ = np.array([*thresholds_by_area, area], float)
        self.class_thresholds_, self.conditional_ratios_ = np.stack(
            [*thresholds_by_area.values(), thresholds], axis=1
        )
        if sides:
            self.min_crop_side_ = min(sides)
        return self

    def score_samples(self, X: Array, areas: Array | None = None) -> Array:
        """Return ``1 - novelty / threshold``: at most 1, and negative for a novel image.

        `areas` are the images' areas; by default that of the training images.
        """
        blocks = [
            self._compute_novelty(self._compute_outputs(distances), distances)
            for distances in self._iterate_distance_blocks(X)
        ]
        novelty, predicted, conditional = map(np.concatenate, zip(*blocks, strict=True))
        if hasattr(self, "threshold_"):
            return 1 - novelty / self.threshold_
        areas = np.full(len(novelty), self.areas_[-1]) if areas is None else areas
        thresholds, conditional_thresholds = self.interpolate_thresholds(areas)
        ratios = np.full_like(conditional, np.inf)
        np.divide(conditional, conditional_thresholds, out=ratios, where=conditional_thresholds > 0)
        predicted_thresholds = thresholds[np.arange(len(novelty)), predicted]
        return 1 - np.minimum(novelty / predicted_thresholds, ratios.min(1))

    def interpolate_thresholds(self, areas: Array) -> tuple[Array, Array]:
        """Return the thresholds and the conditional thresholds, of shape (n_areas, n_classes).

        The thresholds are piecewise linear on log-log axes. They are constant above `areas_`, and
        rise below it at the mean slope over `areas_`.
        """
        log_areas, knots = np.log(np.maximum(areas, 1)), np.log(self.areas_)
        weights = np.column_stack([np.interp(log_areas, knots, row) for row in np.eye(len(knots))])
        log_thresholds = np.log(self.class_thresholds_)
        slopes = (log_thresholds[0] - log_thresholds[-1]).clip(0) / (np.ptp(knots) or 1)
        increments = np.outer((knots[0] - log_areas).clip(0), slopes)
        thresholds = np.exp(weights @ log_thresholds + increments)
        return thresholds, thresholds * (weights @ self.conditional_ratios_)

    def _compute_novelty(self, outputs: Array, distances: Array) -> tuple[Array, Array, Array]:
        """Return the novelty scores, the predicted classes and the conditional scores."""
        class_count = len(self.classes_)
        weight = class_count / (class_count + _EQUAL_WEIGHT_CLASS_COUNT)
        one_hot = ((outputs**2).sum(1, keepdims=True) - 2 * outputs + 1).clip(0) ** weight
        nearest = np.column_stack([distances[:, self.y_ == c].min(1) for c in range(class_count)])
        nearest **= 1 - weight
        return one_hot.min(1) * nearest.min(1), outputs.argmax(1), one_hot * nearest

    def _calibrate_size(
        self, outputs: Array, distances: Array, sources: Array, folds: Array
    ) -> tuple[Array, Array] | None:
        """Return the thresholds and conditional ratios of held-out `outputs`, or None if empty."""
        is_scored = np.bincount(self.y_)[self.y_[sources]] > 1  # a held-out singleton is novel
        if not is_scored.any():
            return None
        labels, source_folds = self.y_[sources[is_scored]], folds[sources[is_scored]]
        distances = distances[is_scored]
        distances[source_folds[:, None] == folds] = np.inf
        novelty, predicted, conditional = self._compute_novelty(outputs[is_scored], distances)
        thresholds = compute_thresholds(novelty, labels, source_folds, len(self.classes_))
        is_rejected = novelty > thresholds[predicted]
        own_scores = conditional[np.arange(len(labels)), labels]
        bounds = compute_thresholds(own_scores, labels, source_folds, len(self.classes_))
        conditional_thresholds = np.zeros_like(thresholds)
        for label in np.unique(labels):
            is_member = labels == label
            rejection_rate = is_rejected[is_member].mean()
            if rejection_rate > 0.5:  # the conditional threshold must accept the class by itself
                conditional_thresholds[label] = bounds[label]
            elif rejection_rate > 1 - COVERAGE:  # an accepted image counts as a score of 0
                sample = np.sort((own_scores * is_rejected)[is_member])
                rank = min(_compute_conformal_rank(len(sample)), len(sample))
                conditional_thresholds[label] = sample[rank - 1]
        return thresholds, conditional_thresholds / thresholds


def select_references(labels: Array) -> Array:
    """Return the sorted indices of at most `MAX_IMAGES` samples. Small classes are kept whole."""
    indices = np.random.default_rng(0).permutation(len(labels))
    indices = indices[np.argsort(labels[indices], kind="stable")]
    ranks = np.arange(len(labels)) - np.searchsorted(labels[indices], labels[indices])
    return np.sort(indices[np.argsort(ranks, kind="stable")[:MAX_IMAGES]])


def compute_thresholds(scores: Array, labels: Array, folds: Array, class_count: int) -> Array:
    """Return an upper `COVERAGE` prediction bound on the scores of each class.

    It is the conformal quantile, which exists from 19 scores. With fewer, it is Student's t bound
    on the log scores, whose variance is shrunk towards the variance pooled over all classes. A
    class without scores gets the highest threshold.
    """
    scores = scores.clip(_MIN_NOVELTY)
    samples = {label: np.sort(scores[labels == label]) for label in np.unique(labels)}
    squared_errors = {label: len(item) * np.log(item).var() for label, item in samples.items()}
    total_degrees = len(scores) - len(samples)
    pooled_variance = sum(squared_errors.values()) / max(total_degrees, 1)
    bounds = np.zeros(class_count)
    for label, sample in samples.items():
        if (rank := _compute_conformal_rank(len(sample))) <= len(sample):
            bounds[label] = sample[rank - 1]
            continue
        pooled_degrees = min(_POOLED_DEGREES_OF_FREEDOM, total_degrees - (len(sample) - 1))
        degrees = max(len(sample) - 1 + pooled_degrees, 1)
        variance = (squared_errors[label] + pooled_degrees * pooled_variance) / degrees
        variance *= 1 + 1 / len(np.unique(folds[labels == label]))  # the error of the mean
        margin = special.stdtrit(degrees, COVERAGE) * math.sqrt(variance)
        bounds[label] = np.exp(np.log(sample).mean() + margin)
    return np.where(bounds > 0, bounds, bounds.max())


def _compute_conformal_rank(score_count: int) -> int:
    return math.ceil(COVERAGE * (score_count + 1))


def _assign_folds(y: Array, groups: Array | None) -> Array:
    """Return a fold id for each sample: one fold for each group, or else for each sample.

    A class with one group uses leave-one-out, as holding out that group would remove the class.
    """
    sample_ids = np.arange(len(y))
    if groups is None:
        return sample_ids
    groups = np.unique(groups, return_inverse=True)[1]
    groups_per_class = np.bincount(np.unique([y, groups], axis=1)[0])
    return np.where(groups_per_class[y] > 1, len(y) + groups, sample_ids)
