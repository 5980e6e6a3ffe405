"""Selection of each image's working precision.

float32 is twice as fast, and is used wherever it resolves the image's differences. Such an image is
first scaled to its range in float64, so that the kernel is invariant to gain and offset. An image's
*frame* is the row (midpoint, scale, tolerance, is_float64) that defines this conversion.
"""

import numpy as np
from numpy import ndarray as Array

from texbench.kernels.jit import compile_kernel

MIDPOINT, SCALE, TOLERANCE, IS_FLOAT64 = range(4)  # the columns of a frame

FLOAT32_TOLERANCE = 2.0**-22  # relative to the range
FLOAT64_TOLERANCE = 2.0**-40  # relative to max(range, largest magnitude / 64)
_MAX_NEAR_TIE_RATE = 3e-4  # the limit for float32, in near-ties per comparison


@compile_kernel
def compute_summary(pixels: Array, mask: Array, top: int, bottom: int, sums: Array) -> Array:
    """Compute each image's minimum, maximum, sum and pixel count over rows `top` to `bottom`.

    `sums` is a scratch buffer of the images' width, whose dtype can hold a column's sum. Throughout
    this module, an empty `mask` selects every pixel.
    """
    # Explicit loops compile several times faster than NumPy's reductions.
    image_count, _, width = pixels.shape
    summary = np.empty((4, image_count))
    # Per column, so that the loop vectorises.
    low, high = np.empty(width, pixels.dtype), np.empty(width, pixels.dtype)
    for i in range(image_count):
        pixel_count, first = (bottom - top) * width, pixels[i, top, 0]
        if mask.size:
            pixel_count, first_index = _scan_mask(mask[i, top:bottom])
            first = pixels[i, top + first_index // width, first_index % width]
        for x in range(width):
            low[x], high[x], sums[x] = first, first, 0
        for y in range(top, bottom):
            if mask.size:
                for x in range(width):
                    value, valid = pixels[i, y, x], mask[i, y, x]
                    low[x] = min(low[x], value if valid else first)
                    high[x] = max(high[x], value if valid else first)
                    sums[x] += value if valid else pixels.dtype.type(0)
            else:
                for x in range(width):
                    value = pixels[i, y, x]
                    low[x], high[x] = min(low[x], value), max(high[x], value)
                    sums[x] += value
        minimum, maximum, total = first, first, 0.0
        for x in range(width):
            minimum, maximum, total = min(minimum, low[x]), max(maximum, high[x]), total + sums[x]
        summary[0, i] = minimum if pixel_count else np.inf
        summary[1, i] = maximum if pixel_count else -np.inf
        summary[2, i], summary[3, i] = total, pixel_count
    return summary


@compile_kernel
def _scan_mask(mask: Array) -> tuple[int, int]:
    """Return the number of True values, and the flat index of the first; 0 if there is none."""
    flags, true_count, first_index = mask.flat, 0, 0
    for index in range(mask.size):
        true_count += flags[index]
    while true_count and not flags[first_index]:
        first_index += 1
    return true_count, first_index


@compile_kernel
def make_float64_frame(low: float, high: float) -> tuple[float, float, float, float]:
    """Return the float64 frame, which leaves the pixel values unscaled."""
    return 0.0, 1.0, FLOAT64_TOLERANCE * max(high - low, -low / 64, high / 64), 1.0


@compile_kernel
def choose_precision(views: tuple[Array, ...], mask: Array, limits: Array, distance: int) -> Array:
    """Return each image's frame, for comparisons of pixels about `distance` apart."""
    frames = np.empty((limits.shape[1], 4))
    for i in range(len(frames)):
        low, high = limits[0, i], limits[1, i]
        frame, value_range = make_float64_frame(low, high), high - low
        use_float32 = value_range > max(-low, high) * 2.0**-24 and value_range > 1e-300
        if use_float32 and views[0].itemsize > 1:  # float32 always resolves 8-bit images
            for view in views:
                rate = _estimate_near_tie_rate(
                    view[i], mask[i % len(mask)], distance, value_range, frame[TOLERANCE]
                )
                use_float32 = use_float32 and rate <= _MAX_NEAR_TIE_RATE
        if use_float32:
            frame = low + value_range / 2, 1 / value_range, FLOAT32_TOLERANCE, 0.0
        for column in range(4):
            frames[i, column] = frame[column]
    return frames


@compile_kernel
def _estimate_near_tie_rate(
    image: Array, mask: Array, distance: int, value_range: float, tie_tolerance: float
) -> float:
    """Estimate the probability that a non-tied difference is within the float32 tolerance.

    The sampled lattice is symmetric under flips and 90-degree rotations.
    """
    (height, width), total, pair_count = image.shape, 0.0, 0
    tolerance = FLOAT32_TOLERANCE * value_range
    for top in range(distance, (height + 1) // 2, max(4, height // 64)):
        for left in range(distance, (width + 1) // 2, max(4, width // 64)):
            for y in top, height - 1 - top:
                for x in left, width - 1 - left:
                    for dy, dx in (0, distance), (-distance, 0), (0, -distance), (distance, 0):
                        if not mask.size or (mask[y, x] and mask[y + dy, x + dx]):
                            difference = abs(np.float64(image[y + dy, x + dx]) - image[y, x])
                            if difference > tie_tolerance:
                                total += _estimate_near_tie_probability(difference, tolerance)
                            pair_count += 1
    return total / max(pair_count, 1)


@compile_kernel
def _estimate_near_tie_probability(difference: float, tolerance: float) -> float:
    """Estimate a near-tie's probability between interpolated samples from a pixel difference."""
    return 1.0 if difference <= tolerance else 0.3 * tolerance / difference


@compile_kernel
def group_by_precision(
    frames: Array, image_indices: Array, scalar_count: int
) -> tuple[Array, Array, Array]:
    """Return the float32 indices, the float64 indices and an array of per-image scalars.

    Only the first two scalars, the tolerance and the offset, are filled in.
    """
    groups, sizes = np.empty((2, len(image_indices)), np.int64), [0, 0]
    scalars = np.zeros((len(frames), scalar_count))
    for i in image_indices:
        group = int(frames[i, IS_FLOAT64])
        groups[group, sizes[group]] = i
        sizes[group] += 1
        scalars[i, 0], scalars[i, 1] = frames[i, TOLERANCE], frames[i, MIDPOINT] * frames[i, SCALE]
    return groups[0, : sizes[0]], groups[1, : sizes[1]], scalars
