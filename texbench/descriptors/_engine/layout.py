"""The position of each histogram bin in a feature vector."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import chain, product
from typing import Any

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench._utils.parallel import synchronize_calls
from texbench._utils.validation import check_integer
from texbench.descriptors.histograms import Histogram, JointCode, SamplingSite, count_bins
from texbench.kernels.jit import compile_kernel

MAX_BINS = 2**22
MAX_UNMAPPED_BITS = 16


class Layout:
    """The bin order: grid cells in row-major order, then histograms in declaration order."""

    def __init__(self, by_ring: Sequence[Sequence[Histogram]], grid: tuple[int, int]) -> None:
        self.by_ring, self.histograms = by_ring, list(chain.from_iterable(by_ring))
        if not all(by_ring) or not all(isinstance(h, Histogram) for h in self.histograms):
            raise InputError(
                f"declare must return the non-empty list from texbench.histograms(), got"
                f" {[type(item).__name__ for item in self.histograms]}"
            )
        self.grid, self.cell_count = grid, grid[0] * grid[1]
        self.sites = {histogram.site for histogram in self.histograms}
        self.named_codes: dict[str, tuple[SamplingSite, JointCode]] = {}
        for histogram in self.histograms:
            for name, axis in zip(histogram.names, histogram.axes, strict=True):
                name = f"{histogram.scale}_{name}" if len(by_ring) > 1 else name
                if self.named_codes.setdefault(name, (histogram.site, axis))[1] != axis:
                    raise InputError(f"code names must be unique, got {name} for two codes")

    def check_size(self) -> None:
        """Raise `InputError` if there are too many bins. Code maps have no such limit."""
        joints = [histogram.joint for histogram in self.histograms]
        largest = max((code for joint in joints for code in joint), key=lambda code: code.size)
        if largest.size > 2**MAX_UNMAPPED_BITS:
            raise InputError(
                f"histograms with mapping raw or ri support at most {MAX_UNMAPPED_BITS} points, "
                f"got {largest.bits.length}; use mapping u2 or riu2"
            )
        if (bin_count := self.cell_count * sum(map(count_bins, joints))) > MAX_BINS:
            raise InputError(f"the parameters give {bin_count:,} bins; the limit is {MAX_BINS:,}")

    @cached_property
    def _axis_codes(self) -> list[list[Array]]:
        """The codes that have a bin, for each axis of each histogram."""
        self.check_size()
        return [list(map(_list_reachable_codes, histogram.axes)) for histogram in self.histograms]

    @cached_property
    def _ring_ends(self) -> Array:
        sizes = [math.prod(map(len, axes)) for axes in self._axis_codes]
        return np.cumsum(sizes)[np.cumsum(list(map(len, self.by_ring))) - 1]

    @property
    def bin_count(self) -> int:
        """The length of the feature vector."""
        return self.cell_count * int(self._ring_ends[-1])

    def get_bin_names(self) -> list[str]:
        """Return the name of each bin of one grid cell."""
        return [
            "_".join([histogram.scale, *map("{}{}".format, histogram.names, codes, strict=True)])
            for histogram, values in zip(self.histograms, self._axis_codes, strict=True)
            for codes in product(*values)
        ]

    def assemble_counts(self, counts: Sequence[Array]) -> Array:
        """Concatenate the histograms, each of shape (image, cell, code), to shape (image, bin)."""
        parts = []
        for part, histogram, values in zip(counts, self.histograms, self._axis_codes, strict=True):
            if part.shape[2] > math.prod(map(len, values)):  # most ri codes cannot occur
                sizes = list(map(count_bins, histogram.axes))
                part = part[..., np.ravel_multi_index(np.ix_(*values), sizes).ravel()]
            if histogram.site.ring.paper and len(values) > 1:
                part = _rebin_to_code_range(part, [len(axis) for axis in values])
            parts.append(part)
        concatenated = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        return np.ascontiguousarray(concatenated).reshape(len(concatenated), -1)

    def normalise_counts(self, counts: Array, shares: Sequence[float]) -> Array:
        """Scale each row to sum to 1, with the rings weighted in proportion to `shares`."""
        if counts.ndim != 2 or counts.shape[1] != self.bin_count:
            raise InputError(
                f"raw must have shape (n_images, {self.bin_count}), got {counts.shape}"
            )
        shares = shares or [1.0] * len(self.by_ring)
        if len(shares) != len(self.by_ring):
            raise InputError(
                f"shares must have length {len(self.by_ring)} (one per ring), got {len(shares)}"
            )
        divisors = np.array([sum(shares) / share for share in shares])
        return _normalise_rings(counts, self._ring_ends, divisors)


@compile_kernel
def _normalise_rings(counts: Array, ends: Array, divisors: Array) -> Array:
    vectors = np.empty(counts.shape)
    for i in range(len(counts)):
        for ring in range(len(ends)):
            starts, total = range(ends[ring - 1] if ring else 0, counts.shape[1], ends[-1]), 0.0
            length = ends[ring] - starts.start
            for start in starts:  # the ring's first bin in each cell
                total += counts[i, start : start + length].sum()
            for start in starts:
                source, target = counts[i, start:], vectors[i, start:]
                for j in range(length):
                    target[j] = source[j] / (total * divisors[ring])
    return vectors


get_shared_layout = synchronize_calls(
    lru_cache(256)(Layout)
)  # equal declarations share one instance


def parse_grid(grid: Any) -> tuple[int, int]:
    """Validate the `grid` parameter, and return it as (rows, columns)."""
    sizes = list(grid) if np.ndim(grid) else [grid, grid]
    if len(sizes) != 2:
        raise InputError(f"grid must be an integer or a pair (rows, columns), got {grid}")
    for size in sizes:
        check_integer("grid", size, 1)
    return int(sizes[0]), int(sizes[1])


def _list_reachable_codes(axis: JointCode) -> Array:
    reachable = [
        _list_minimal_rotations(c.bits.length) if c.mapping == "ri" else np.arange(c.size)
        for c in axis
    ]
    return np.ravel_multi_index(np.ix_(*reachable), [code.size for code in axis]).ravel()


def _list_minimal_rotations(bit_count: int) -> Array:
    """Return the bit patterns that are the minimum of their rotations."""
    rings = np.arange(2**bit_count)
    rotations = [(rings << p | rings >> bit_count - p) % 2**bit_count for p in range(bit_count)]
    return np.unique(np.min(rotations, axis=0))


def _rebin_to_code_range(counts: Array, sizes: list[int]) -> Array:
    """Rebin a joint histogram over each image's range of codes, as MATLAB's hist3 does.

    There are two axes; for S/M/C they are S and M + n*C.
    """
    grid = np.ascontiguousarray(counts).reshape(*counts.shape[:2], sizes[0], -1)
    return _rebin_counts(grid, sizes[1]).reshape(counts.shape)


@compile_kernel
def _rebin_counts(counts: Array, m_size: int) -> Array:
    """Rebin `counts` of shape (image, cell, row, column), where column = M * c_size + C."""
    image_count, cell_count, rows, columns = counts.shape
    c_size, out = columns // m_size, np.zeros(counts.shape, counts.dtype)
    codes = np.array([j // c_size + j % c_size * m_size for j in range(columns)])  # M + n*C
    for i in range(image_count):
        row_used, column_used = np.zeros(rows, counts.dtype), np.zeros(columns, counts.dtype)
        for cell in range(cell_count):
            for y in range(rows):
                for j in range(columns):
                    row_used[y] |= counts[i, cell, y, j]
                    column_used[j] |= counts[i, cell, y, j]
        top, bottom, left, right = rows, 0, columns, 0
        for y in range(rows):
            if row_used[y]:
                top, bottom = min(top, y), y
        for j in range(columns):
            if column_used[j]:
                left, right = min(left, codes[j]), max(right, codes[j])
        target_rows = [_rescale_code(y, top, bottom, rows) for y in range(rows)]
        for j in range(columns):
            if column_used[j]:
                c, m = divmod(_rescale_code(codes[j], left, right, columns), m_size)
                for cell in range(cell_count):
                    for y in range(top, bottom + 1):
                        out[i, cell, target_rows[y], m * c_size + c] += counts[i, cell, y, j]
    return out


@compile_kernel
def _rescale_code(code: int, min_code: int, max_code: int, bin_count: int) -> int:
    return min((code - min_code) * bin_count // max(max_code - min_code, 1), bin_count - 1)
