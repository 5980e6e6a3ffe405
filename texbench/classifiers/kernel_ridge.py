"""Kernel ridge classification, with closed-form cross-validation."""

from dataclasses import dataclass
from typing import override

import numpy as np
from numpy import ndarray as Array
from sklearn.utils.extmath import row_norms
lazy from sklearn.kernel_approximation import Nystroem

from texbench._utils.errors import InputError
from texbench._utils.validation import check_positive
from texbench.classifiers.base import ClassWeight
from texbench.classifiers.cholesky import factorize_cholesky, invert_factor, solve_cholesky
from texbench.classifiers.rbf import (
    MAX_EXACT,
    PackedVectors,
    RBFClassifier,
    compute_kernel,
    make_row_blocks,
)

LANDMARKS = 4_000  # the number of components of the Nystroem approximation


@dataclass(eq=False, repr=False)
class KernelRidge(RBFClassifier):
    """Ridge regression of one-hot labels with an RBF kernel; it predicts the highest output.

    The kernel is applied to the signed square roots of the features, which for histograms gives the
    Hellinger distance. Above 20,000 training samples it uses the Nystroem approximation with 4,000
    components.

    Parameters
    ----------
    ridge : float, default=1e-4
        The regularisation strength, which is added to the diagonal of the kernel matrix.
    sharpness : float, default=0.3
        The kernel's gamma is `sharpness` divided by the mean squared training distance.
    class_weight : "balanced", dict or None, default=None
        Weights by label. Each class's output is multiplied by the square root of its weight.
        Weighting the loss would have no effect, because the fit nearly interpolates.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    gamma_ : float
        The kernel coefficient.
    weights_ : ndarray of shape (n_references, n_classes)
        The dual coefficients.

    References
    ----------
    Rifkin, Yeo and Poggio, "Regularized least-squares classification", 2003.
    """

    ridge: float = 1e-4
    sharpness: float = 0.3
    class_weight: ClassWeight = None

    @override
    def check_parameters(self) -> None:
        super().check_parameters()
        check_positive("ridge", self.ridge)
        check_positive("sharpness", self.sharpness)

    @override
    def estimate_memory(self, sample_count: int, feature_count: int) -> int:
        if sample_count > MAX_EXACT:
            return 8 * LANDMARKS * (8 * LANDMARKS + 3 * feature_count)
        return 8 * sample_count * max(sample_count, feature_count)

    @override
    def _transform_vectors(self, X: Array) -> Array:
        roots = np.abs(X)
        return np.copysign(np.sqrt(roots, out=roots), X, out=roots)

    @override
    def _unpack_references(self, references: PackedVectors) -> Array:
        squares = references.vectors * np.abs(references.vectors)
        return super()._unpack_references(references._replace(vectors=squares))

    def _compute_gamma(self, mean_distance: float) -> float:
        return self.sharpness / (float(mean_distance) or 1)

    @override
    def _fit_distances(self, distances: Array) -> None:
        self.gamma_ = self._compute_gamma(distances.mean())
        gram = compute_kernel(distances, self.gamma_, out=distances)
        self.weights_ = self._solve_ridge(gram, encode_one_hot(self.y_))

    @override
    def _fit_vectors(self, X: Array) -> None:
        if len(X) <= MAX_EXACT:
            return super()._fit_vectors(X)
        self.reference_indices_ = np.random.default_rng(0).choice(len(X), LANDMARKS, replace=False)
        self.set_references(X[self.reference_indices_])
        landmarks = self._transform_vectors(X[self.reference_indices_])
        self.gamma_ = self._compute_gamma(2 * landmarks.var(0).sum())
        basis = Nystroem(gamma=self.gamma_, n_components=LANDMARKS, random_state=0).fit(landmarks)
        gram, targets = np.zeros((LANDMARKS, LANDMARKS)), np.zeros((LANDMARKS, len(self.classes_)))
        for rows in make_row_blocks(X):
            embedding = basis.transform(self._transform_vectors(X[rows]))
            gram += embedding.T @ embedding
            targets += embedding.T @ encode_one_hot(self.y_[rows], len(self.classes_))
        primal_weights = self._solve_ridge(gram, targets)
        self.weights_ = np.empty_like(targets)
        self.weights_[basis.component_indices_] = basis.normalization_.T @ primal_weights

    def _compute_outputs(self, distances: Array) -> Array:
        return compute_kernel(distances, self.gamma_) @ self.weights_

    @override
    def _compute_scores(self, distances: Array) -> Array:
        return self._compute_outputs(distances) * np.sqrt(self.class_weight_)

    def compute_held_out_outputs(
        self, distances: Array, y: Array, groups: Array | None = None
    ) -> Array:
        """Compute the leave-one-out or leave-one-group-out regression outputs in closed form.

        Parameters
        ----------
        distances : ndarray of shape (n_samples, n_samples)
            The result of `compute_distances`.
        y : int ndarray of shape (n_samples,)
            The class indices.
        groups : ndarray of shape (n_samples,), optional
            Samples of one group are held out together.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        targets, gamma = encode_one_hot(y), self._compute_gamma(distances.mean())
        factor = self._factorize_gram(compute_kernel(distances, gamma))
        # The inverse is `root @ root.T`, and only its diagonal blocks are needed.
        root = invert_factor(factor).T
        weights = root @ (root.T @ targets)
        residuals = weights / row_norms(root, squared=True)[:, None]
        if groups is not None:
            group_ids, group_sizes = np.unique(groups, return_counts=True)
            for group_id in group_ids[group_sizes > 1]:
                rows = np.flatnonzero(groups == group_id)
                group_root = root[rows]
                residuals[rows] = np.linalg.solve(group_root @ group_root.T, weights[rows])
        return targets - residuals

    def _solve_ridge(self, gram: Array, targets: Array) -> Array:
        return solve_cholesky(self._factorize_gram(gram), targets)

    def _factorize_gram(self, gram: Array) -> Array:
        """Return the Cholesky factor of ``gram + ridge * I``, overwriting the symmetric `gram`."""
        gram.flat[:: len(gram) + 1] += self.ridge
        try:
            return factorize_cholesky(gram)
        except np.linalg.LinAlgError:
            raise InputError(
                f"the kernel matrix is singular with ridge={self.ridge}; increase ridge"
            ) from None


def encode_one_hot(y: Array, class_count: int | None = None) -> Array:
    """Convert class indices to float one-hot rows."""
    return (y[:, None] == np.arange(class_count or y.max() + 1)).astype(float)
