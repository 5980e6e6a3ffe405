"""The RBF support vector machine, which the scLBP paper uses."""

from dataclasses import dataclass
from itertools import product
from typing import override

import numpy as np
from numpy import ndarray as Array
lazy from sklearn.svm import SVC

from texbench._utils.errors import InputError
from texbench._utils.parallel import make_batch_slices
from texbench._utils.validation import check_positive
from texbench.classifiers.base import ClassWeight
from texbench.classifiers.rbf import MAX_EXACT, RBFClassifier, compute_kernel


@dataclass(eq=False, repr=False)
class SVM(RBFClassifier):
    """The support vector classifier of scikit-learn, with a precomputed RBF kernel.

    A parameter that is None is selected by 3-fold cross-validation on the training set. Ties
    resolve to the first candidate. The limit is 20,000 training samples.

    Parameters
    ----------
    C : float or None, default=None
        The inverse regularisation strength. The candidates are 1000 and 10.
    gamma : float or None, default=None
        The kernel coefficient. The candidates are 1 and 1/4, divided by the mean squared training
        distance.
    class_weight : "balanced", dict or None, default=None
        Weights by label. They multiply `C`, and weight the cross-validation accuracy.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    C_, gamma_ : float
        The selected values.
    """

    C: float | None = None
    gamma: float | None = None
    class_weight: ClassWeight = None

    @override
    def check_parameters(self) -> None:
        super().check_parameters()
        for name, value in ("C", self.C), ("gamma", self.gamma):
            if value is not None:
                check_positive(name, value)

    @override
    def check_size(self, sample_count: int) -> None:
        if sample_count > MAX_EXACT:
            raise InputError(
                f"SVM supports at most {MAX_EXACT:,} training images, got {sample_count:,}; reduce"
                " the training set or use classifier=kernel_ridge"
            )

    @override
    def estimate_memory(self, sample_count: int, feature_count: int) -> int:
        return 8 * sample_count * max(4 * sample_count, feature_count)

    def _make_svc(self, C: float) -> SVC:
        return SVC(C=C, kernel="precomputed", class_weight=dict(enumerate(self.class_weight_)))

    @override
    def _fit_distances(self, distances: Array) -> None:
        self.gamma_, self.C_ = self._select_hyperparameters(distances)
        svc = self._make_svc(self.C_).fit(compute_kernel(distances, self.gamma_), self.y_)
        # Store plain arrays, so that a saved model is independent of the scikit-learn version.
        sign = -1 if len(self.classes_) == 2 else 1  # scikit-learn negates them for two classes
        self.support_, self.intercepts_ = svc.support_, sign * svc.intercept_
        self.coefficients_ = sign * svc.dual_coef_

    def _select_hyperparameters(self, distances: Array) -> tuple[float, float]:
        """Return the (gamma, C) with the highest cross-validation accuracy."""
        y, scale = self.y_, 1 / (float(distances.mean()) or 1)
        gammas = [self.gamma] if self.gamma else [scale, scale / 4]
        candidates = list(product(gammas, [self.C] if self.C else [1000, 10]))
        folds = np.empty(len(y), int)
        folds[np.argsort(y, kind="stable")] = np.arange(len(y)) % 3

        def score_candidate(candidate: tuple[float, float]) -> float:
            gram, score = compute_kernel(distances, candidate[0]), 0.0
            for test in folds == np.arange(3)[:, None]:
                model = self._make_svc(candidate[1]).fit(gram[np.ix_(~test, ~test)], y[~test])
                is_correct = model.predict(gram[np.ix_(test, ~test)]) == y[test]
                score += self.class_weight_[y[test]] @ is_correct
            return score

        can_search = len(candidates) > 1 and np.bincount(y).min() > 1
        return max(candidates, key=score_candidate) if can_search else candidates[0]

    @override
    def _compute_scores(self, distances: Array) -> Array:
        blocks = make_batch_slices(len(distances), 2**22 // len(self.classes_) ** 2)
        return np.concatenate(
            [_count_votes(self._compute_pairwise_decisions(distances[rows])) for rows in blocks]
        )

    def _compute_pairwise_decisions(self, distances: Array) -> Array:
        """Return one-vs-one decision values, indexed (sample, i, j); positive values predict i."""
        class_count, support_classes = len(self.classes_), self.y_[self.support_]
        gram = compute_kernel(distances[:, self.support_], self.gamma_)
        partial_sums = np.zeros((len(gram), class_count, class_count))
        for i in range(class_count):  # the terms of class i's support vectors, for each other class
            in_class, others = support_classes == i, np.arange(class_count) != i
            partial_sums[:, i, others] = gram[:, in_class] @ self.coefficients_[:, in_class].T
        first, second = np.triu_indices(class_count, 1)
        values = partial_sums[:, first, second] + partial_sums[:, second, first] + self.intercepts_
        decisions = np.zeros_like(partial_sums)
        decisions[:, first, second], decisions[:, second, first] = values, -values
        return decisions


def _count_votes(decisions: Array) -> Array:
    """Return one-vs-rest scores as scikit-learn does: votes, plus a confidence term below 1/3."""
    sums = decisions.sum(2)
    if decisions.shape[1] == 2:
        return sums / 2
    is_upper_triangle = np.triu(np.ones(decisions.shape[1:], bool), 1)
    votes = np.where(is_upper_triangle, decisions >= 0, decisions > 0)
    return votes.sum(2) + sums / (3 * (np.abs(sums) + 1))
