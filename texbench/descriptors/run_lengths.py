"""The raw feature of scLBP: the sorted run lengths of zeros and of ones in a circular pattern."""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench.kernels.jit import compile_kernel

MAX_RUNS = 3  # for each bit value; the paper does not cover patterns with over six transitions
_CACHE_BITS = 17
_MAX_TABULATED_POINTS = 16


def sorted_runs(bits: str) -> tuple[list[int], list[int]]:
    """Return the lengths of the three longest circular runs of zeros and of ones.

    Parameters
    ----------
    bits : str
        A circular pattern of 4 to 32 characters, each "0" or "1".

    Returns
    -------
    zeros, ones : list of int
        The run lengths, in descending order.

    Examples
    --------
    >>> sorted_runs("11001000")
    ([3, 2], [2, 1])
    """
    if not 4 <= len(bits) <= 32 or set(bits) - {"0", "1"}:
        raise InputError(f"bits must be a string of 4 to 32 binary digits, got {bits!r}")
    (run_id,) = compute_run_ids(np.array([int(bits, 2)]), len(bits))
    runs = get_run_table(len(bits))[run_id].tolist()
    return [run for run in runs[:MAX_RUNS] if run], [run for run in runs[MAX_RUNS:] if run]


@cache
def get_run_table(points: int) -> Array:
    """Return rows of six run lengths that cover every pattern, in lexicographic order."""
    triples = np.array(list(combinations_with_replacement(range(points, -1, -1), MAX_RUNS)))[::-1]
    triples = triples[triples.sum(1) <= points]
    total, run_counts = triples.sum(1)[:, None] + triples.sum(1), np.count_nonzero(triples, axis=1)
    is_paired = run_counts[:, None] == run_counts
    is_complete = (total == points) & (is_paired | (run_counts[:, None] + run_counts == 1))
    is_truncated = (total <= points - 2) & is_paired & (run_counts == MAX_RUNS)
    zeros, ones = np.nonzero(is_complete | is_truncated)
    return np.hstack([triples[zeros], triples[ones]]).astype(np.uint8)


@cache
def _get_lookup_tables(points: int) -> tuple[Array, Array]:
    """Return the sorted keys of the run table, and a direct-mapped cache from pattern to id.

    A cache entry is a single machine word, so threads can share the cache without a lock.
    """
    keys = get_run_table(points) @ 64 ** np.arange(2 * MAX_RUNS, dtype=np.int64)[::-1]
    return keys, np.full(1 << _CACHE_BITS, -1, np.int64)


def compute_run_ids(patterns: Array, points: int) -> Array:
    """Return each pattern's id, which is its row index in `get_run_table`."""
    flat_patterns = patterns.astype(np.uint32, copy=False).ravel()
    ids = _look_up_run_ids(flat_patterns, points, *_get_lookup_tables(points))
    return ids.reshape(patterns.shape)


@cache
def _tabulate_run_ids(points: int) -> Array:
    return compute_run_ids(np.arange(1 << points), points)


def compute_pixel_keys(codes: Array, points: int) -> Array:
    """Pack each pixel's ids of S, M+ and M-, and its C, into 16-bit fields from the lowest up.

    `codes` is uint32, of shape (4, pixel). The result is uint64, of shape (pixel,).
    """
    patterns, centres = codes[:3], codes[3]
    if points <= _MAX_TABULATED_POINTS:
        return _pack_keys(patterns, centres, _tabulate_run_ids(points))
    identity = np.arange(len(get_run_table(points)), dtype=np.uint16)
    return _pack_keys(compute_run_ids(patterns, points).astype(np.uint32), centres, identity)


@compile_kernel
def _encode_runs(pattern: int, points: int) -> int:
    """Encode the six run lengths as the digits of a base-64 integer."""
    if pattern == 0 or pattern == (1 << points) - 1:
        return points << 6 * (MAX_RUNS - 1 + MAX_RUNS * (pattern == 0))
    while pattern & 1 == 0 or pattern >> points - 1:  # rotate until a run of ones starts at bit 0
        pattern = pattern >> 1 | (pattern & 1) << points - 1
    key = 0
    for bit in range(2):
        first = second = third = run = 0
        for p in range(points + 1):
            if p < points and pattern >> p & 1 == bit:
                run += 1
            elif run:
                third = max(third, min(run, second))
                second = max(second, min(run, first))
                first, run = max(first, run), 0
        key = key << 18 | first << 12 | second << 6 | third
    return key


@compile_kernel
def _look_up_run_ids(patterns: Array, points: int, run_keys: Array, id_cache: Array) -> Array:
    ids = np.empty(len(patterns), np.uint16)
    for i in range(len(patterns)):
        pattern = np.int64(patterns[i])
        slot = np.uint64((pattern ^ (pattern >> _CACHE_BITS) * 40503) & (1 << _CACHE_BITS) - 1)
        entry = id_cache[slot]
        if entry >> 16 != pattern:
            run_id = np.searchsorted(run_keys, _encode_runs(pattern, points))
            entry = id_cache[slot] = pattern << 16 | run_id
        ids[i] = entry & 0xFFFF
    return ids


@compile_kernel
def _pack_keys(indices: Array, centres: Array, id_table: Array) -> Array:
    keys = np.empty(len(centres), np.uint64)
    for i in range(len(keys)):
        key = np.int64(centres[i]) << 48
        for plane in range(3):
            key |= np.int64(id_table[indices[plane, i]]) << 16 * plane
        keys[i] = key
    return keys
