"""The base class of distance-based classifiers, whose splits can share one distance matrix."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Self, TypeGuard

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from texbench._utils.errors import InputError
from texbench._utils.parallel import make_batch_slices
from texbench._utils.text import format_truncated_list
from texbench._utils.validation import check_positive

MAX_BLOCK_SIZE = 2**23  # the number of values in a block of vectors or of distances

type ClassWeight = str | Mapping[Hashable, float] | None


class DistanceClassifier[Packed](ClassifierMixin, BaseEstimator):
    """A classifier that depends on its data only through distances to reference vectors.

    The references are training vectors. `Packed` is their in-memory form, which suits the metric.
    """

    class_weight: ClassWeight

    # Methods for subclasses to override

    def _pack_references(self, X: Array) -> Packed:
        raise NotImplementedError

    def _unpack_references(self, references: Packed) -> Array:
        """Invert `_pack_references`, up to rounding error."""
        raise NotImplementedError

    def _compute_reference_distances(self, X: Array, references: Packed) -> Array:
        raise NotImplementedError

    def _fit_distances(self, distances: Array) -> None:
        """Fit to `y_` from the training distance matrix, which may be overwritten."""

    def _compute_scores(self, distances: Array) -> Array:
        """Return scores of shape (n_samples, n_classes). The predicted class has the highest."""
        raise NotImplementedError

    def _predict_indices(self, distances: Array) -> tuple[Array, Array]:
        """Return each row's class index, and its margin over the second-best class."""
        scores = self._compute_scores(distances)
        top_scores = np.sort(scores, axis=1)[:, -2:]
        return scores.argmax(1), top_scores[:, -1] - top_scores[:, 0]

    def _fit_vectors(self, X: Array) -> None:
        self._fit_distances(self.compute_distances(X))
        self.set_references(X)  # after the distance matrix is freed, to limit peak memory

    def compute_distances(self, X: Array, thread_count: int = 1) -> Array:
        """Compute the distances between all pairs of rows of `X`.

        `thread_count` applies to a classifier without `n_jobs`, and multiplies the BLAS threads.
        """
        return self._compute_reference_distances(X, self._pack_references(X))

    def check_parameters(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                check_positive(f"class_weight.{label}", weight)
        elif self.class_weight not in (None, "balanced"):
            raise InputError(
                "class_weight must be balanced or a mapping from label to weight, such as"
                f" {{crack:5}}, got {self.class_weight}"
            )

    def check_size(self, sample_count: int) -> None:
        """Raise `InputError` if `sample_count` exceeds the maximum training set size."""

    def estimate_memory(self, sample_count: int, feature_count: int) -> int:
        """Estimate the bytes that fitting allocates, excluding the input vectors."""
        return 8 * sample_count * feature_count

    # The scikit-learn interface

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training feature vectors.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        self
        """
        self.check_parameters()
        vectors, labels = validate_data(self, X, y, dtype=float)
        check_classification_targets(labels)
        self._set_classes(labels)
        self.check_size(len(vectors))
        self.reference_indices_ = np.arange(len(vectors))
        self._fit_vectors(vectors)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Predict the label of each feature vector.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The feature vectors.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.predict_with_margin(X)[0]

    def predict_with_margin(self, X: ArrayLike) -> tuple[Array, Array]:
        """Predict the label of each feature vector, with its margin.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The feature vectors.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The predicted labels.
        margins : ndarray of shape (n_samples,)
            The margin over the second-best class; 0 is a tie.
        """
        results = [self._predict_indices(block) for block in self._iterate_distance_blocks(X)]
        class_indices, margins = map(np.concatenate, zip(*results, strict=True))
        return self.classes_[class_indices], margins

    def decision_function(self, X: ArrayLike) -> Array:
        """Compute the score of each feature vector for each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The feature vectors.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            The predicted class has the highest score. With two classes there is one score for each
            sample, which is positive for ``classes_[1]``.
        """
        scores = self._map_distance_blocks(self._compute_scores, X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def __getstate__(self) -> dict[str, object]:
        """Unpack the references, so that the state is portable across CPUs and releases."""
        state = dict(super().__getstate__())
        if "references_cache_" in state:
            state["references_"] = self._unpack_references(state.pop("references_cache_"))
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(dict(state))
        if "references_" in state:
            self.set_references(self.__dict__.pop("references_"))

    def __copy__(self) -> Self:
        """Return a shallow copy, without unpacking and repacking the references."""
        instance = object.__new__(type(self))
        instance.__dict__.update(self.__dict__)
        return instance

    # Methods that the pipeline calls

    def set_references(self, references: Array) -> None:
        """Set the reference vectors, which are the training rows at `reference_indices_`."""
        self.references_cache_ = self._pack_references(references)

    def predict_split(
        self, matrix: Array, y: Array, train: Array, test: Array
    ) -> tuple[Array, Array]:
        """Fit a copy to the indices `train`, labelled `y`; return labels and margins for `test`.

        `matrix` is the result of `compute_distances` for all samples.
        """
        classifier = copy.copy(self)
        classifier._set_classes(y)
        classifier._fit_distances(take_submatrix(matrix, train, train))
        class_indices, margins = classifier._predict_indices(take_submatrix(matrix, test, train))
        return classifier.classes_[class_indices], margins

    def _set_classes(self, labels: Array) -> None:
        self.classes_, self.y_ = np.unique(labels, return_inverse=True)
        self.class_weight_ = np.ones(len(self.classes_))
        if isinstance(self.class_weight, Mapping):
            weights, classes = self.class_weight, self.classes_.tolist()
            unknown_labels = [label for label in weights if label not in classes]
            if unknown_labels and set(classes) - set(weights):
                raise InputError(
                    f"class_weight has labels not in y: {format_truncated_list(unknown_labels)}"
                )
            self.class_weight_[:] = [weights.get(label, 1) for label in classes]
        elif self.class_weight == "balanced":
            self.class_weight_[:] = len(labels) / len(self.classes_) / np.bincount(self.y_)

    def _iterate_distance_blocks(self, X: ArrayLike) -> Iterator[Array]:
        check_is_fitted(self)
        vectors = validate_data(self, X, reset=False, dtype=float)
        batch_size = MAX_BLOCK_SIZE // max(len(self.y_), vectors.shape[1])
        for rows in make_batch_slices(len(vectors), batch_size):
            yield self._compute_reference_distances(vectors[rows], self.references_cache_)

    def _map_distance_blocks(self, function: Callable[[Array], Array], X: ArrayLike) -> Array:
        return np.concatenate([function(block) for block in self._iterate_distance_blocks(X)])


def supports_precomputed_distances(classifier: object) -> TypeGuard[DistanceClassifier]:
    """Return whether it is a `DistanceClassifier` that overrides neither fitting nor prediction."""
    return isinstance(classifier, DistanceClassifier) and all(
        getattr(type(classifier), name) is getattr(DistanceClassifier, name)
        for name in ("fit", "predict", "predict_with_margin")
    )


def take_submatrix(matrix: Array, rows: Array, columns: Array) -> Array:
    """Return ``matrix[np.ix_(rows, columns)]``, faster, by copying a few rows at a time."""
    submatrix = np.empty((len(rows), len(columns)), matrix.dtype)
    for batch in make_batch_slices(len(rows), 32):
        submatrix[batch] = matrix[rows[batch]].take(columns, axis=1)
    return submatrix


def sample_stratified(labels: Array, max_count: int) -> Array:
    """Return the sorted indices of a deterministic stratified sample of at most `max_count`."""
    if len(labels) <= max_count:
        return np.arange(len(labels))
    ranks = np.linspace(0, len(labels) - 1, max_count).astype(int)
    return np.sort(np.argsort(labels, kind="stable")[ranks])
