"""Squared Euclidean distances for the classifiers with a radial basis function (RBF) kernel.

Distances come from dot products, to which a column of zeros adds nothing, so such columns are
skipped. They are about a third of a joint histogram. The products are in float64, because the
rounding error of float32 is too close to the default ridge.
"""

from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple, override

import numpy as np
from numpy import ndarray as Array
from sklearn.utils.extmath import row_norms

from texbench._utils.parallel import make_batch_slices, parallel_map
from texbench.classifiers.base import MAX_BLOCK_SIZE, DistanceClassifier

MAX_EXACT = 20_000  # training samples; their distance matrix takes 3.2 GB
_TILE_SIZE = 1024  # the rows, and the columns, of each operand of a matrix product


class PackedVectors(NamedTuple):
    """The kernel's input vectors, without the columns in which all of them are zero."""

    vectors: Array
    squared_norms: Array
    column_mask: Array  # true for each feature that `vectors` contains


class RBFClassifier(DistanceClassifier[PackedVectors]):
    """The base class of classifiers that use squared Euclidean distances."""

    def _transform_vectors(self, X: Array) -> Array:
        """Return the kernel's input vectors. The map is elementwise, and maps 0 to 0."""
        return X

    def _transform_columns(self, X: Array, column_indices: Array) -> Array:
        return self._transform_vectors(X.take(column_indices, axis=1).astype(float, copy=False))

    @override
    def _pack_references(self, X: Array) -> PackedVectors:
        column_mask = np.any(X, axis=0)
        column_indices = np.flatnonzero(column_mask)
        vectors = np.empty((len(X), len(column_indices)))
        for rows in make_row_blocks(X):
            vectors[rows] = self._transform_columns(X[rows], column_indices)
        return PackedVectors(vectors, row_norms(vectors, squared=True), column_mask)

    @override
    def _unpack_references(self, references: PackedVectors) -> Array:
        vectors = np.zeros((len(references.vectors), len(references.column_mask)))
        vectors[:, references.column_mask] = references.vectors
        return vectors

    @override
    def _compute_reference_distances(self, X: Array, references: PackedVectors) -> Array:
        queries = self._transform_vectors(X.astype(float, copy=False))
        products = queries.compress(references.column_mask, axis=1) @ references.vectors.T
        return _convert_to_distances(
            products, row_norms(queries, squared=True), references.squared_norms
        )

    @override
    def compute_distances(self, X: Array, thread_count: int = 1) -> Array:
        # The products accumulate over groups of columns, so that each value is transformed once
        # and the temporary arrays are small. Only the tiles of the upper triangle are computed.
        matrix, blocks = np.zeros((len(X), len(X))), make_batch_slices(len(X), _TILE_SIZE)
        tiles = list(combinations_with_replacement(range(len(blocks)), 2))

        def add_products(vectors: list[Array], tile: tuple[int, int]) -> None:
            i, j = tile
            matrix[blocks[i], blocks[j]] += vectors[i] @ vectors[j].T  # BLAS syrk if i == j

        def convert_tile(tile: tuple[int, int]) -> None:
            rows, columns = blocks[tile[0]], blocks[tile[1]]
            distances = _convert_to_distances(matrix[rows, columns], norms[rows], norms[columns])
            matrix[columns, rows] = distances.T

        column_indices = np.flatnonzero(np.any(X, axis=0))
        for group in make_batch_slices(len(column_indices), _TILE_SIZE):
            transform = partial(self._transform_columns, column_indices=column_indices[group])
            vectors = parallel_map(transform, [X[rows] for rows in blocks], thread_count)
            parallel_map(partial(add_products, vectors), tiles, thread_count)
        norms = matrix.diagonal().copy()
        parallel_map(convert_tile, tiles, thread_count)
        return matrix


def compute_kernel(distances: Array, gamma: float, out: Array | None = None) -> Array:
    """Return ``exp(-gamma * distances)``, without a temporary array."""
    exponents = np.multiply(distances, -gamma, out=out)
    return np.exp(exponents, out=exponents)


def _convert_to_distances(products: Array, squared_norms: Array, reference_norms: Array) -> Array:
    """Overwrite dot products with squared distances, given the squared norms of both operands."""
    products *= -2
    products += squared_norms[:, None]
    products += reference_norms
    return np.maximum(products, 0, out=products)


def make_row_blocks(X: Array) -> list[slice]:
    """Split the rows of `X` into slices of at most 2048 rows and `MAX_BLOCK_SIZE` values."""
    return make_batch_slices(len(X), min(2048, MAX_BLOCK_SIZE // X.shape[1]))
