"""The positions of a map's sliding windows."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.validation import check_integer, check_positive
from texbench.io.image import Image

DEFAULT_OVERLAP = 0.5
MAX_WINDOWS = 2_000_000
MIN_VALID_FRACTION = 0.5  # of a window's pixels


class Window(NamedTuple):
    """A rectangle, by its top left corner and its size."""

    x: int
    y: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """The (row, column) slices that select the window from an image array."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)


def check_window_settings(size: int | Sequence[int] | None, overlap: float) -> None:
    """Raise `InputError` if `size`, the value of the `window` setting, or `overlap` is invalid."""
    check_positive("overlap", overlap, allow_zero=True, max_value=0.99)
    if size is not None:
        if np.shape(size) not in ((), (2,)):
            raise InputError(f"window must be an integer or [height,width], got {size}")
        for length in np.ravel(np.array(size, object)):
            check_integer("window", length, 1)


def make_windows(image: Image, size: int | Sequence[int], overlap: float) -> list[Window]:
    """Return the sliding windows of `size` over `image`, overlapping by the fraction `overlap`.

    A window is omitted if fewer than `MIN_VALID_FRACTION` of its pixels are unmasked.
    """
    check_window_settings(size, overlap)
    height, width = np.minimum(size, image.shape).tolist()
    rows = _compute_offsets(image.shape[0], height, overlap)
    columns = _compute_offsets(image.shape[1], width, overlap)
    if (window_count := len(rows) * len(columns)) > MAX_WINDOWS:
        raise InputError(
            f"{image.name} would have {window_count:,} windows, above the limit of {MAX_WINDOWS:,};"
            " increase window or decrease overlap"
        )
    windows = [Window(x, y, width, height) for y, x in product(rows, columns)]
    if image.mask is not None:
        windows = [item for item in windows if image.mask[item.slices].mean() >= MIN_VALID_FRACTION]
        if not windows:
            raise InputError(
                f"{image.name} has no window of {height}x{width} with at least"
                f" {MIN_VALID_FRACTION:.0%} unmasked pixels; decrease window"
            )
    return windows


def _compute_offsets(length: int, window_length: int, overlap: float) -> list[int]:
    """Return the offsets of windows of `window_length` along an axis of `length` pixels.

    Adjacent windows overlap by the fraction `overlap`, and the last one ends at `length`.
    """
    stride = max(round(window_length * (1 - overlap)), 1)
    return [*range(0, length - window_length, stride), length - window_length]
