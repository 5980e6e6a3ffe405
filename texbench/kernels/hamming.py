"""Approximate nearest neighbours among 256-bit signatures, by locality-sensitive hashing."""

import numpy as np
from numpy import ndarray as Array

from texbench._utils.parallel import make_batch_slices, parallel_map
from texbench.kernels.jit import compile_kernel

MAX_DISTANCE = 80  # bits, which corresponds to a correlation of about 0.55
_TABLE_COUNT = 8
_HASH_BITS = 22
_INDEX_BITS = 32


def find_nearest_signatures(
    signatures: Array, labels: Array, components: Array, window: int, thread_count: int
) -> tuple[Array, Array]:
    """Return the index and the distance of each row's neighbour, which is approximately nearest.

    A neighbour has the same label and another component; without one, the distance is
    `MAX_DISTANCE`. Each table sorts the rows by a part of their signature, and compares each row
    with the next `window` rows. `signatures` is uint64, of shape (row_count, 4).
    """
    row_count = len(signatures)
    index_bits = row_count.bit_length()

    def search_table(table: int) -> Array:
        keys = labels.astype(np.uint64) << _HASH_BITS
        keys |= signatures.view(np.uint32)[:, table] >> (32 - _HASH_BITS)
        keys <<= index_bits
        keys |= np.arange(row_count, dtype=np.uint64)
        keys.sort()
        keys &= (1 << index_bits) - 1
        return _scan_windows(signatures, labels, components, keys.view(np.int64), window)

    nearest = np.full(row_count, MAX_DISTANCE << _INDEX_BITS)
    for batch in make_batch_slices(_TABLE_COUNT, thread_count):
        for result in parallel_map(search_table, range(_TABLE_COUNT)[batch], thread_count):
            np.minimum(nearest, result, out=nearest)
    return nearest & ((1 << _INDEX_BITS) - 1), nearest >> _INDEX_BITS


@compile_kernel
def _count_bits(word: np.uint64) -> np.int64:
    """Count the set bits. LLVM compiles this idiom to one instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    pair_mask = np.uint64(0x3333333333333333)
    word = (word & pair_mask) + ((word >> np.uint64(2)) & pair_mask)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56))


@compile_kernel
def _scan_windows(
    signatures: Array, labels: Array, components: Array, order: Array, window: int
) -> Array:
    """Return each row's lowest `distance << _INDEX_BITS | index` within `window` in `order`."""
    nearest = np.full(len(order), MAX_DISTANCE << _INDEX_BITS)
    block_size = 4096
    words = np.empty((4, block_size + window), np.uint64)
    distances = np.empty(window, np.int64)
    for start in range(0, len(order), block_size):
        rows = order[start : start + block_size + window]
        for position, row in enumerate(rows):
            for word in range(4):
                words[word, position] = signatures[row, word]
        for position in range(min(block_size, len(rows))):
            a, b = words[0, position:], words[1, position:]
            c, d = words[2, position:], words[3, position:]
            count = min(window, len(rows) - position - 1)
            for k in range(count):
                distances[k] = (
                    _count_bits(a[0] ^ a[k + 1])
                    + _count_bits(b[0] ^ b[k + 1])
                    + _count_bits(c[0] ^ c[k + 1])
                    + _count_bits(d[0] ^ d[k + 1])
                )
            for k in range(count):
                if distances[k] < MAX_DISTANCE:
                    i, j = rows[position], rows[position + 1 + k]
                    if labels[i] == labels[j] and components[i] != components[j]:
                        nearest[i] = min(nearest[i], distances[k] << _INDEX_BITS | j)
                        nearest[j] = min(nearest[j], distances[k] << _INDEX_BITS | i)
    return nearest
