"""Cross-validated selection of the weights of a `Composite`, from the training set only."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array
lazy from scipy.special import expit

from texbench.classifiers.base import sample_stratified
from texbench.classifiers.kernel_ridge import KernelRidge

RIDGE = KernelRidge()  # computes the distances and the held-out errors
CANDIDATE_SHARES = 0.05, 0.15, 0.3, 0.5, 0.7, 0.9  # for a part against all preceding parts
MAX_IMAGES = 3000

_TEMPERATURE = 0.1  # a correct prediction with this margin counts as 0.27 errors
_SHARE_PENALTY = 0.5  # in errors for a share of 1, so that ties resolve to the smallest share
_MIN_DISTANCE = 1e-12  # a smaller mean distance is rounding error


def select_training_rows(labels: Array) -> Array:
    """Return at most `MAX_IMAGES` indices for `learn_weights`, stratified by `labels`."""
    return sample_stratified(labels, MAX_IMAGES)


def learn_weights(
    matrices: Sequence[Array], labels: Array, groups: Array | None
) -> tuple[Array, Array]:
    """Return each part's weight and its fraction of the mean distance.

    `matrices` has one distance matrix per part, over samples with `labels`. Samples with equal
    `groups` are held out together. The search is greedy: each part in turn gets the fraction that
    minimises the held-out error.
    """
    y = np.unique(labels, return_inverse=True)[1]
    scales = np.array([1 / m.mean() if m.mean() > _MIN_DISTANCE else 0 for m in matrices])
    shares, combined = np.ones(1), matrices[0] * scales[0]
    for matrix, scale in zip(matrices[1:], scales[1:], strict=True):
        costs = [
            _compute_soft_error((1 - share) * combined + share * scale * matrix, y, groups)
            + _SHARE_PENALTY * share
            for share in CANDIDATE_SHARES
        ]
        # With one class the error is always 0, so the parts get equal shares.
        share = CANDIDATE_SHARES[int(np.argmin(costs))] if y.any() else 1 / (len(shares) + 1)
        shares = np.append((1 - share) * shares, share)
        combined = (1 - share) * combined + share * scale * matrix
    weights = shares * scales if scales.any() else shares
    return weights / weights.sum(), shares


def _compute_soft_error(distances: Array, y: Array, groups: Array | None) -> float:
    """Return the sigmoid-smoothed count of held-out errors for `distances` and labels `y`.

    Unlike the exact count, it distinguishes candidates that make few errors. Samples with equal
    `groups` are held out together.
    """
    outputs, rows = RIDGE.compute_held_out_outputs(distances, y, groups), np.arange(len(y))
    true_class_outputs = outputs[rows, y]
    outputs[rows, y] = -np.inf
    return float(expit((outputs.max(1) - true_class_outputs) / _TEMPERATURE).sum())
