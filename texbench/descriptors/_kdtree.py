"""The scLBP dictionary: kd-trees over the 19-dimensional raw feature.

The input `rows` is a sparse histogram with columns (S id, M+ id, M- id, C, pixel count). The ids
are row indices of `table`, from `run_lengths.get_run_table`. A tree is stored as the bounding boxes
of its leaves, with shape (n_leaves, 2, 19); index 0 is the lower bound and 1 the upper bound.
"""

from functools import cache

import numpy as np
from numpy import ndarray as Array

from texbench.kernels.jit import call_function, compile_kernel
from texbench.kernels.simd import SimdFunction, SimdVector, where

AXIS_COUNT, VALUE_COUNT = 19, 33
CENTRE_COLUMN, COUNT_COLUMN = 3, 4
_TREE_LANES = 4  # trees per SIMD vector
_BLOCK_ROWS = 256  # rows whose leaf indices are buffered


@compile_kernel
def _compute_marginals(rows: Array, table: Array, scratch: Array) -> Array:
    """Count the pixels with each value on each axis. `scratch` is zero on entry and on return."""
    counts = np.zeros((AXIS_COUNT, VALUE_COUNT), np.int64)
    for row in range(len(rows)):
        for pattern in range(3):
            scratch[pattern, rows[row, pattern]] += rows[row, COUNT_COLUMN]
        counts[AXIS_COUNT - 1, rows[row, CENTRE_COLUMN]] += rows[row, COUNT_COLUMN]
    for pattern in range(3):
        for i in range(len(table)):
            if scratch[pattern, i]:
                for run in range(6):
                    counts[6 * pattern + run, table[i, run]] += scratch[pattern, i]
                scratch[pattern, i] = 0
    return counts


@compile_kernel
def _partition_rows(rows: Array, column: int, is_left: Array) -> int:
    """Move the rows of the left child to the front, in place, and return their count."""
    left_count = 0
    for row in range(len(rows)):
        increment = is_left[rows[row, column]]
        # An unconditional swap is faster than an unpredictable branch.
        for j in range(COUNT_COLUMN + 1):
            rows[left_count, j], rows[row, j] = rows[row, j], rows[left_count, j]
        left_count += increment
    return left_count


@compile_kernel
def _find_balanced_split(counts: Array, first_axis: int, last_axis: int) -> tuple[int, int]:
    """Return the axis and threshold of the first most balanced split, or -1 if there is none."""
    total, best_size, best_axis, best_threshold = counts[0].sum(), 0, -1, -1
    for axis in range(first_axis, last_axis + 1):
        left = 0
        for threshold in range(VALUE_COUNT):
            left += counts[axis, threshold]
            if min(left, total - left) > best_size:
                best_size, best_axis, best_threshold = min(left, total - left), axis, threshold
    return best_axis, best_threshold


def build_tree(rows: Array, table: Array, depth: int, min_features: int, cycling: bool) -> Array:
    """Build one tree, reordering `rows`. Values <= a node's threshold belong to its left child."""
    scratch = np.zeros((3, len(table)), np.int64)
    columns = np.ascontiguousarray(table.T)

    def split_node(node_rows: Array, counts: Array, box: Array, level: int) -> list[Array]:
        axes = (level % AXIS_COUNT, level % AXIS_COUNT) if cycling else (0, AXIS_COUNT - 1)
        axis, threshold = _find_balanced_split(counts, *axes)
        if axis < 0 or counts[0].sum() < min_features:
            return [box]
        left_box, right_box = box.copy(), box.copy()
        left_box[1, axis], right_box[0, axis] = threshold, threshold + 1
        if level + 1 == depth:
            return [left_box, right_box]
        values = columns[axis % 6] if axis < AXIS_COUNT - 1 else np.arange(2)
        boundary = _partition_rows(node_rows, axis // 6, values <= threshold)
        left_counts = _compute_marginals(node_rows[:boundary], table, scratch)
        return [
            *split_node(node_rows[:boundary], left_counts, left_box, level + 1),
            *split_node(node_rows[boundary:], counts - left_counts, right_box, level + 1),
        ]

    root_box = np.array([[0] * AXIS_COUNT, [VALUE_COUNT - 1] * AXIS_COUNT], np.uint8)
    return np.array(split_node(rows, _compute_marginals(rows, table, scratch), root_box, 0))


class Forest:
    """A set of trees whose leaves are looked up by bitset intersection, without traversal.

    Each id of S, M+ and M-, and each value of C, has a bitset of the compatible leaves. For any
    pixel, the intersection of its four bitsets contains exactly one leaf of each tree.
    """

    def __init__(self, trees: list[Array], table: Array) -> None:
        sizes = np.array([len(tree) for tree in trees])
        # Each tree is padded to a multiple of 64 bits, and the forest to whole vectors.
        sizes = np.pad(sizes, (0, -len(trees) % _TREE_LANES))
        self.tree_count = len(trees)
        self.is_leaf = np.arange(sizes.max() + -sizes.max() % 64) < sizes[:, None]
        boxes = np.zeros((2, AXIS_COUNT, *self.is_leaf.shape), np.uint8)
        boxes[..., self.is_leaf] = np.concatenate(trees).transpose(1, 2, 0)
        values = np.arange(table.max() + 1, dtype=np.uint8)[:, None, None, None]
        in_box = (boxes[0] <= values) & (values <= boxes[1]) & self.is_leaf
        bits = np.packbits(in_box, 3, "little").view("<u8").swapaxes(2, 3)
        # The axes are (column of `rows`, id, word, tree).
        self.bitsets = np.full((4, len(table), *bits.shape[2:]), ~np.uint64(0))
        for axis in range(AXIS_COUNT - 1):
            self.bitsets[axis // 6] &= bits[table[:, axis % 6], axis]
        self.bitsets[CENTRE_COLUMN, :2] = bits[:2, AXIS_COUNT - 1]
        self._search = _compile_leaf_search()

    def compute_histogram(self, rows: Array) -> Array:
        """Count the pixels in each leaf of each tree."""
        counts = np.zeros(self.is_leaf.shape, np.uint32)
        rows = np.ascontiguousarray(rows, np.uint16)
        _count_leaf_pixels(self._search.address, rows, self.bitsets, counts[: self.tree_count])
        return counts[self.is_leaf]


@cache
def _compile_leaf_search() -> SimdFunction:
    """Compile the search that writes each row's leaf index in each tree, as (row, tree)."""
    function = SimdFunction(arguments=8, lanes=_TREE_LANES)
    rows, row_count, row_stride, bitsets, id_count, word_count, tree_count, out = function.arguments
    with function.loop(tree_count, _TREE_LANES) as tree, function.loop(row_count, 1) as row:
        starts = []
        for column in range(4):
            code = function.load_scalar(rows, np.uint16, row * row_stride + column)
            starts.append((id_count * column + code.astype(np.int64)) * (word_count * tree_count))

        def search_word(word_index: SimdVector, state: list[SimdVector]) -> list[SimdVector]:
            offset = word_index * tree_count + tree
            a, b, c, d = (function.load(bitsets, np.uint64, start + offset) for start in starts)
            word = a & b & c & d
            bit_index = (word - 1).popcount() + function.broadcast(word_index * 64)
            return [where(word >= 1, bit_index, state[0])]

        initial = [function.broadcast(row.make_constant(0, np.uint64))]
        function.store(
            out, row * tree_count + tree, *function.fold(word_count, initial, search_word)
        )
    function.compile()
    return function


@compile_kernel
def _count_leaf_pixels(address: int, rows: Array, bitsets: Array, counts: Array) -> None:
    """Add each row's pixel count to its leaves in `counts`, which has shape (tree, leaf)."""
    _, id_count, word_count, padded_tree_count = bitsets.shape
    forest = bitsets.ctypes.data, id_count, word_count, padded_tree_count
    leaves = np.empty((_BLOCK_ROWS, padded_tree_count), np.uint64)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        inputs = block.ctypes.data, len(block), block.shape[1]
        call_function(address, (*inputs, *forest, leaves.ctypes.data))
        for tree in range(len(counts)):
            for row in range(len(block)):
                counts[tree, leaves[row, tree]] += block[row, COUNT_COLUMN]
