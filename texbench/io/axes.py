"""Inference of an array's band axis and alpha band. An ambiguous shape is an error."""

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError

_MAX_INFERRED_BANDS = 32  # a longer axis is taken for bands only if the other two are equal
_OPAQUE_VALUES = 1, 255, 65535


def infer_band_axis(
    shape: tuple[int, ...],
) -> int | None:
    """Return the band axis of a 3-D `shape`: -1 if interleaved, 0 if planar, None if ambiguous."""
    first, middle, last = shape
    if last in (1, 3) or (last < min(first, middle) and last <= _MAX_INFERRED_BANDS):
        return -1
    if first < min(middle, last) and first <= _MAX_INFERRED_BANDS // 2:
        return 0
    if (first == middle) != (middle == last):
        return -1 if first == middle else 0
    return None


def check_stack_shape(shape: tuple[int, ...]) -> None:
    """Reject a `shape` that is, or can be, that of one image and not of a stack of images."""
    if len(shape) == 2:
        raise InputError(f"images has shape {shape}, which is one image; pass [image]")
    if len(shape) == 3 and shape[2] <= max(4, min(_MAX_INFERRED_BANDS, min(shape[:2]) // 2)):
        raise InputError(
            f"images has shape {shape}, which can be one image with {shape[2]} bands; pass [array]"
            f" for one image, or list(array) for {shape[0]} grey images"
        )


def is_alpha_band(band: Array, is_declared: bool) -> bool:
    """Return whether `band`, the last of two or four, holds opacity and not a measurement.

    Opacity is constant, or transparent and opaque regions with thin edges. If the file declares
    the band as alpha (`is_declared`), it can also be a smooth gradient that reaches full
    transparency or full opacity.
    """
    minimum, maximum = band.min(), band.max()
    if not (is_declared or maximum in (0, *_OPAQUE_VALUES)):
        return False
    if minimum == maximum:
        return True
    opaque_count = np.count_nonzero(band == maximum)
    if np.count_nonzero(band) - opaque_count < opaque_count / 2:
        return True
    if not (minimum == 0 or maximum in _OPAQUE_VALUES):
        return False
    curvature = np.abs(np.diff(band[:: len(band) // 64 + 1].astype(float), 2))
    return is_declared and bool(curvature.sum() <= curvature.size * float(maximum) / 255)


def find_opaque_pixels(alpha: Array) -> Array | None:
    """Return where `alpha` exceeds half its maximum, or None if no pixel or every pixel is 0."""
    return alpha > alpha.max() / 2 if alpha.any() and not alpha.all() else None
