"""The chi-square nearest neighbour classifier, which the CHLBP paper uses."""

from dataclasses import dataclass
from typing import override

import numpy as np
from numpy import ndarray as Array
from sklearn.utils import Tags

from texbench.classifiers.base import ClassWeight, DistanceClassifier
from texbench.kernels.chi2 import PackedHistograms
from texbench.kernels.jit import compile_kernel

# In high dimensions, the nearest-neighbour distance decreases only slowly with the class size.
_WEIGHT_EXPONENT = 1 / 12


@dataclass(eq=False, repr=False)
class NearestNeighbor(DistanceClassifier[PackedHistograms]):
    """The 1-nearest-neighbour classifier under `chi2_distances`.

    Ties resolve to the first training sample. The margin is ``1 - d1 / d2``, where d1 is the
    minimum distance and d2 is the minimum distance to any other class.

    Parameters
    ----------
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.
    class_weight : "balanced", dict or None, default=None
        Weights by label. Distances to a class are divided by the twelfth root of its weight.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    """

    n_jobs: int | None = None
    class_weight: ClassWeight = None

    @override
    def _pack_references(self, X: Array) -> PackedHistograms:
        return PackedHistograms(X)

    @override
    def _unpack_references(self, references: PackedHistograms) -> Array:
        return references.unpack_histograms()

    @override
    def _compute_reference_distances(self, X: Array, references: PackedHistograms) -> Array:
        return references.compute_distances(X, self.n_jobs)

    @override
    def _fit_vectors(self, X: Array) -> None:
        # No training distance matrix is needed, so the number of samples is unlimited.
        self.set_references(X)

    @override
    def compute_distances(self, X: Array, thread_count: int = 1) -> Array:
        # Transposed, so that the distances to each training sample are contiguous.
        return np.ascontiguousarray(super().compute_distances(X).T)

    def _apply_class_weights(self, distances: Array) -> Array:
        if self.class_weight is None:
            return distances
        return distances / self.class_weight_[self.y_] ** _WEIGHT_EXPONENT

    @override
    def _predict_indices(self, distances: Array) -> tuple[Array, Array]:
        transposed = np.ascontiguousarray(self._apply_class_weights(distances).T)
        return _find_nearest_labels(transposed, self.y_, np.arange(len(self.y_)))

    @override
    def _compute_scores(self, distances: Array) -> Array:
        """Return the margin for the predicted class, and ``d1 / class_minimum - 1`` for others."""
        class_indices, margins = self._predict_indices(distances)
        weighted = self._apply_class_weights(distances)
        minima = np.column_stack(
            [weighted[:, self.y_ == index].min(1) for index in range(len(self.classes_))]
        )
        nearest = minima.min(1, keepdims=True)
        scores = np.divide(nearest, minima, out=np.ones_like(minima), where=minima > 0) - 1
        # The positive lower bound keeps the argmax equal to the prediction in a tie.
        scores[np.arange(len(minima)), class_indices] = np.maximum(margins, 1e-300)
        return scores

    @override
    def predict_split(
        self, matrix: Array, y: Array, train: Array, test: Array
    ) -> tuple[Array, Array]:
        if self.class_weight is not None:
            return super().predict_split(matrix.T, y, train, test)
        labels, margins = _find_nearest_labels(matrix, y, train)
        return labels[test], margins[test]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


@compile_kernel
def _find_nearest_labels(matrix: Array, y: Array, train: Array) -> tuple[Array, Array]:
    """Return, for each column, the label of the nearest row in `train` and its margin."""
    count = matrix.shape[1]
    labels, best, second = np.full(count, -1), np.full(count, np.inf), np.full(count, np.inf)
    for j in range(len(train)):
        row, label = matrix[train[j]], np.int64(y[j])
        for i in range(count):  # branchless, so that it is vectorised
            distance, nearest, best_label = row[i], best[i], labels[i]
            second[i] = min(second[i], np.inf if best_label == label else max(nearest, distance))
            labels[i] = label if distance < nearest else best_label
            best[i] = min(nearest, distance)
    for i in range(count):
        best[i] = 1 - best[i] / second[i] if second[i] else 0
    return labels, best
