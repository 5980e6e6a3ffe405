"""The chi-square distance (eq. 20 of the CHLBP paper).

(h - k)**2 / (h + k) equals h + k - 4 / (1/h + 1/k). The sum in that form needs only the query's
non-zero bins, and eight terms can share one division.
"""

from functools import cache

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from texbench._utils.errors import InputError
from texbench._utils.parallel import make_batch_slices, parallel_map, resolve_thread_count
from texbench.kernels.jit import allocate_aligned, call_function, compile_kernel
from texbench.kernels.simd import REGISTER_BYTES, SimdFunction, SimdVector

# Values are clamped to at least _MIN_VALUE, so that a product of eight reciprocals is finite.
_MIN_VALUE, _MAX_VALUE = 1e-36, 1e36
_BLOCK_SIZE, _CHUNK_SIZE = 32, 192  # references per kernel call, and bins per cache-resident chunk
# A distance below this fraction of the two histogram sums has lost digits to cancellation, and is
# recomputed directly.
_CANCELLATION_RATIO = 1e-3


def chi2_distances(X: ArrayLike, Y: ArrayLike | None = None, n_jobs: int | None = None) -> Array:
    """Compute `sum((x - y)**2 / (x + y))` between each row of X and each row of Y.

    Parameters
    ----------
    X : array-like of shape (n_samples_X, n_bins)
        Histograms with finite, non-negative values.
    Y : array-like of shape (n_samples_Y, n_bins), default=None
        The reference histograms. None means X.
    n_jobs : int, default=None
        The number of threads. None means all cores.

    Returns
    -------
    float64 ndarray of shape (n_samples_X, n_samples_Y)
        The pairwise distances.

    Examples
    --------
    >>> chi2_distances([[1, 0, 0], [0.5, 0.5, 0]], [[1, 0, 0]]).round(3).tolist()
    [[0.0], [0.667]]
    """
    return PackedHistograms(X if Y is None else Y).compute_distances(X, n_jobs)


class PackedHistograms:
    """Reference histograms, stored as reciprocals of shape (block, bin, lane) and row sums."""

    def __init__(self, histograms: ArrayLike) -> None:
        array = _as_histogram_array(histograms)
        self.row_count, self.bin_count = array.shape
        block_count = -(-self.row_count // _BLOCK_SIZE)
        buffer = allocate_aligned(block_count * self.bin_count * _BLOCK_SIZE, array)
        self.blocks = buffer.reshape(-1, self.bin_count, _BLOCK_SIZE)
        self.sums = np.zeros(len(self.blocks) * _BLOCK_SIZE)
        _check_value_range(_pack_blocks(array, self.blocks, self.sums))

    def unpack_histograms(self) -> Array:
        """Reconstruct the histograms from their reciprocals."""
        reciprocals = self.blocks.swapaxes(1, 2).reshape(-1, self.bin_count)[: self.row_count]
        return np.where(reciprocals < 1 / _MIN_VALUE, 1 / reciprocals, 0)

    def compute_distances(self, histograms: ArrayLike, n_jobs: int | None) -> Array:
        """Return the distances from each row of `histograms` to each reference."""
        queries, thread_count = _as_histogram_array(histograms), resolve_thread_count(n_jobs)
        if queries.shape[1] != self.bin_count:
            raise InputError(
                f"X has {queries.shape[1]} bins, but the reference histograms have {self.bin_count}"
            )
        out, accumulator = np.empty((len(queries), len(self.sums))), _compile_term_accumulator()
        batch_size = min(128, 2**22 // self.bin_count, -(-len(queries) // thread_count))
        valid = parallel_map(
            lambda rows: _fill_distances(
                accumulator.address,
                queries[rows],
                self.blocks,
                self.sums,
                self.row_count,
                out[rows],
            ),
            make_batch_slices(len(queries), batch_size),
            thread_count,
        )
        _check_value_range(all(valid))
        return out[:, : self.row_count]


def _check_value_range(valid: bool) -> None:
    if not valid:
        raise InputError(
            "Negative values in data, NaN or infinity: the chi-square distance requires "
            f"values >= 0 and < {_MAX_VALUE:g}"
        )


def _as_histogram_array(histograms: ArrayLike) -> Array:
    array = np.asarray(histograms)
    if array.ndim != 2 or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            "histograms must be a non-empty 2-D array of real numbers, "
            f"got dtype {array.dtype} and shape {array.shape}"
        )
    return np.require(array, float, ["C", "W"])


@compile_kernel
def _compute_reciprocals(histogram: Array, reciprocals: Array) -> float:
    """Fill `reciprocals`, and return the histogram's sum, or NaN if a value is out of range."""
    valid = True
    for j in range(len(histogram)):
        reciprocals[j] = 1 / max(histogram[j], _MIN_VALUE)
        valid &= (histogram[j] >= 0) & (histogram[j] < _MAX_VALUE)
    a = b = c = d = 0.0  # independent accumulators avoid a dependency chain
    for j in range(0, len(histogram) - 3, 4):
        a, b = a + histogram[j], b + histogram[j + 1]
        c, d = c + histogram[j + 2], d + histogram[j + 3]
    return a + b + c + d + histogram[len(histogram) // 4 * 4 :].sum() if valid else np.nan


@compile_kernel
def _pack_blocks(histograms: Array, blocks: Array, sums: Array) -> bool:
    """Fill `blocks` and `sums`, and return whether all values are in range."""
    reciprocals = np.empty((8, histograms.shape[1]))  # one cache line of lanes per iteration
    for first in range(0, len(histograms), 8):
        for i in range(8):
            row = min(first + i, len(histograms) - 1)
            sums[first + i] = _compute_reciprocals(histograms[row], reciprocals[i])
        lanes = blocks[first // _BLOCK_SIZE, :, first % _BLOCK_SIZE :]
        for j in range(len(lanes)):
            for i in range(8):
                lanes[j, i] = reciprocals[i, j]
    return not np.isnan(sums).any()


@cache
def _compile_term_accumulator() -> SimdFunction:
    """Compile a function that adds 1 / (1/h + 1/k) over a query's bins to a block's `totals`."""
    function = SimdFunction(arguments=5, lanes=REGISTER_BYTES // 8)
    block, offsets, reciprocals, count, totals = function.arguments
    with function.loop(count, 8) as first:
        for first_lane in range(0, _BLOCK_SIZE, 4 * function.lanes):
            # Eight terms are accumulated over a common denominator.
            fractions: dict[int, tuple[SimdVector, SimdVector]] = {}
            for j in range(8):
                row = block + function.load_scalar(offsets, np.uint32, first + j).astype(np.int64)
                reciprocal = function.broadcast(function.load_scalar(reciprocals, float, first + j))
                for lane in range(first_lane, first_lane + 4 * function.lanes, function.lanes):
                    x = function.load(row, float, lane) + reciprocal
                    if j == 0:
                        fractions[lane] = x.make_constant(1), x
                    else:
                        numerator, denominator = fractions[lane]
                        fractions[lane] = numerator.fma(x, denominator), denominator * x
            for lane, (numerator, denominator) in fractions.items():
                total = function.load(totals, float, lane)
                function.store(totals, lane, total + numerator / denominator)
    function.compile()
    return function


@compile_kernel
def _fill_distances(
    address: int, queries: Array, blocks: Array, sums: Array, reference_count: int, out: Array
) -> bool:
    """Fill `out` with distances, and return whether all query values are in range.

    Each lane is one reference, so the summation order is independent of the CPU and the batch.
    """
    query_count, bin_count = queries.shape
    chunk_count = -(-bin_count // _CHUNK_SIZE)
    offsets = np.empty((query_count, bin_count + 8), np.uint32)
    reciprocals = np.empty((query_count, bin_count + 8))
    ends, query_sums = np.zeros((query_count, chunk_count + 1), np.int64), np.empty(query_count)
    for i in range(query_count):
        query_sums[i] = _compute_reciprocals(queries[i], reciprocals[i])
        _compact_nonzero_bins(queries[i], offsets[i], reciprocals[i], ends[i])
    harmonic_sums = allocate_aligned(query_count * _BLOCK_SIZE, sums).reshape(-1, _BLOCK_SIZE)
    direct_terms = np.empty(bin_count)
    for b in range(len(blocks)):
        harmonic_sums[:] = 0
        for chunk in range(chunk_count):  # a chunk stays in the L1 cache for all queries
            for i in range(query_count):
                start = ends[i, chunk]
                terms = offsets[i, start:].ctypes.data, reciprocals[i, start:].ctypes.data
                term_count, totals = ends[i, chunk + 1] - start, harmonic_sums[i].ctypes.data
                call_function(address, (blocks[b].ctypes.data, *terms, term_count, totals))
        reference_sums = sums[b * _BLOCK_SIZE :]
        for i in range(query_count):
            row, harmonic_row, has_cancellation = out[i, b * _BLOCK_SIZE :], harmonic_sums[i], False
            for r in range(_BLOCK_SIZE):
                total = reference_sums[r] + query_sums[i]
                row[r] = total - 4 * harmonic_row[r]
                has_cancellation |= row[r] <= _CANCELLATION_RATIO * total
            lane_count = min(_BLOCK_SIZE, reference_count - b * _BLOCK_SIZE)
            for r in range(lane_count if has_cancellation else 0):
                if row[r] <= _CANCELLATION_RATIO * (reference_sums[r] + query_sums[i]):
                    row[r] = _compute_direct_distance(queries[i], blocks[b, :, r], direct_terms)
    return not np.isnan(query_sums).any()


@compile_kernel
def _compact_nonzero_bins(query: Array, offsets: Array, reciprocals: Array, ends: Array) -> None:
    """Move the non-zero bins to the front, and record each chunk's end as a multiple of 8."""
    position = np.uint64(0)
    for chunk in range(len(ends) - 1):
        for j in range(chunk * _CHUNK_SIZE, min((chunk + 1) * _CHUNK_SIZE, len(query))):
            offsets[position] = j * _BLOCK_SIZE * 8
            reciprocals[position] = reciprocals[np.uint64(j)]
            position += np.uint64(query[np.uint64(j)] > 0)
        ends[chunk + 1] = np.int64(position) // 8 * 8
    count = np.int64(position)
    offsets[count : count + 8], reciprocals[count : count + 8] = 0, 1 / _MIN_VALUE
    ends[-1] = count + -count % 8


@compile_kernel
def _compute_direct_distance(query: Array, reciprocals: Array, terms: Array) -> float:
    """Compute one distance from the definition, which has no cancellation error.

    `terms` is scratch memory. The divisions have their own contiguous loop, so they are vectorised.
    """
    for j in range(len(query)):
        terms[j] = reciprocals[j]
    for j in range(len(query)):
        h, k = 1 / (1 / max(query[j], _MIN_VALUE)), 1 / terms[j]  # same rounding for both
        terms[j] = (h - k) ** 2 / (h + k)
    return terms.sum()
