"""Filters and keypoints of the thumbnails that near-duplicate detection compares.

A batch of thumbnails is one flat array, with a `layout` row of (offset, height, width) for each.
"""

import numpy as np
from numpy import ndarray as Array

from texbench.kernels.jit import compile_kernel

INVALID = -128  # a band-pass response outside the mask
KEYPOINT_COUNT = 32  # per image, at most
SIGNATURE_BITS = 256
_PADDING = 6  # the largest filter radius
_PATCH_RADIUS = 7
_MAX_FILL_FRACTION = 0.6  # a square that is rotated by 45 degrees has 0.5


def _build_gaussian_taps(sigma: float) -> Array:
    radius = min(_PADDING, round(2.6 * sigma))
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def _build_patch_points() -> Array:
    """Return the x and y of concentric rings, as shape (2, point_count)."""
    rings = [(2.0, 6), (3.7, 12), (5.4, 14), (_PATCH_RADIUS - 0.05, 16)]
    points = np.concatenate([r * np.exp(2j * np.pi * np.arange(n) / n) for r, n in rings])
    return np.array([points.real, points.imag], np.float32)


_FINE_TAPS, _COARSE_TAPS, _CONTRAST_TAPS = map(_build_gaussian_taps, (0.8, 1.8, 4))
_PATCH_X, _PATCH_Y = _build_patch_points()
_MIRRORED = np.hypot(_PATCH_X[:, None] - _PATCH_X, _PATCH_Y[:, None] + _PATCH_Y).argmin(1)
_ORIENTATION_POINT_COUNT = 32  # the three inner rings
_PROJECTION = np.random.RandomState(0).randn(len(_PATCH_X), SIGNATURE_BITS).astype(np.float32)
# Every keypoint has a similar radial profile, so the two inner rings' means are projected out.
for _ring in np.split(_PROJECTION, [6, 18, 32])[:2]:
    _ring -= _ring.mean(0)


@compile_kernel
def get_plane(values: Array, layout: Array, index: int) -> Array:
    """Return the 2-D view of `values` that row `index` of `layout` describes."""
    offset, height, width = layout[index]
    return values[offset : offset + height * width].reshape(height, width)


@compile_kernel
def mask_corner_fill(levels: Array, layout: Array) -> None:
    """Zero the constant corners, left by rotation or padding, in the `levels` of `layout`."""
    for index in range(len(layout)):
        plane = get_plane(levels, layout, index)
        height, width = plane.shape
        is_fill = np.zeros((height, width), np.bool_)
        queue, count = np.empty((plane.size, 2), np.int32), 0
        for corner in range(4):
            y, x = corner // 2 * (height - 1), corner % 2 * (width - 1)
            if is_fill[y, x] or plane[y, x] == 0:
                continue
            level, start = np.int64(plane[y, x]), count
            tolerance = 4 if level < 6 or level > 250 else 0  # compression noise in black or white
            is_fill[y, x], queue[count, 0], queue[count, 1] = True, y, x
            count, position = count + 1, start
            while position < count:
                for dy, dx in (0, 1), (1, 0), (0, -1), (-1, 0):
                    y, x = queue[position, 0] + dy, queue[position, 1] + dx
                    is_new = 0 <= y < height and 0 <= x < width and not is_fill[y, x]
                    if is_new and abs(np.int64(plane[y, x]) - level) <= tolerance:
                        is_fill[y, x], queue[count, 0], queue[count, 1] = True, y, x
                        count += 1
                position += 1
            if count - start < 6:
                count = start
        if count == 0 or count > _MAX_FILL_FRACTION * plane.size:
            continue
        original = plane.copy()
        for position in range(count):
            y, x = queue[position, 0], queue[position, 1]
            for row in range(max(y - 2, 0), min(y + 3, height)):
                for column in range(max(x - 2, 0), min(x + 3, width)):
                    plane[row, column] = 0
        low, high = 255, 0
        for level in plane.ravel():
            if level:
                low, high = min(low, level), max(high, level)
        if high - low < 8:  # a silhouette, whose outline is its only content
            for y in range(height):
                for x in range(width):
                    plane[y, x] = original[y, x]


@compile_kernel
def _blur(values: Array, stride: int, taps: Array) -> Array:
    """Filter a flat image that has a zero border of `_PADDING` along both axes."""
    start, radius = _PADDING * stride, len(taps) // 2
    count = len(values) - 2 * start
    for step in stride, 1:
        result = np.zeros(len(values), np.float32)
        target = result[start : start + count]
        for tap in range(len(taps)):
            source, weight = values[start + (tap - radius) * step :], taps[tap]
            for i in range(count):
                target[i] += weight * source[i]
        values = result
    return values


@compile_kernel
def _filter_band(plane: Array, response: Array) -> Array:
    """Write the contrast-normalized difference of Gaussians, and return it before normalization."""
    height, width = plane.shape
    stride = width + 2 * _PADDING
    values = np.zeros((height + 2 * _PADDING) * stride, np.float32)
    weights = np.zeros_like(values)
    for y in range(height):
        start = (y + _PADDING) * stride + _PADDING
        value_row, weight_row = values[start:], weights[start:]
        for x in range(width):
            value_row[x], weight_row[x] = plane[y, x], plane[y, x] > 0
    fine, fine_weights = _blur(values, stride, _FINE_TAPS), _blur(weights, stride, _FINE_TAPS)
    band, band_weights = _blur(values, stride, _COARSE_TAPS), _blur(weights, stride, _COARSE_TAPS)
    tiny = np.float32(1e-6)
    for i in range(len(values)):
        difference = fine[i] / (fine_weights[i] + tiny) - band[i] / (band_weights[i] + tiny)
        band[i] = weights[i] * difference
        values[i] = band[i] * band[i]
    energy = _blur(values, stride, _CONTRAST_TAPS)
    for i in range(len(values)):  # the constant keeps quantization noise from being amplified
        scaled = np.float32(36) * band[i] / np.sqrt(energy[i] + np.float32(0.3))
        values[i] = np.rint(min(max(scaled, np.float32(-127)), np.float32(127)))
    for y in range(height):
        value_row = values[(y + _PADDING) * stride + _PADDING :]
        for x in range(width):
            response[y, x] = np.int32(value_row[x]) if plane[y, x] else INVALID
    return band[_PADDING * stride + _PADDING :][: height * stride].reshape(height, stride)


@compile_kernel
def _sample_patch(band: Array, x: float, y: float, cos: float, sin: float, patch: Array) -> None:
    """Interpolate `band` at the first `len(patch)` patch points, rotated about (x, y)."""
    for i in range(len(patch)):
        u = x + cos * _PATCH_X[i] - sin * _PATCH_Y[i]
        v = y + sin * _PATCH_X[i] + cos * _PATCH_Y[i]
        column, row = int(u), int(v)
        u, v = u - column, v - row
        upper = band[row, column] + u * (band[row, column + 1] - band[row, column])
        lower = band[row + 1, column] + u * (band[row + 1, column + 1] - band[row + 1, column])
        patch[i] = upper + v * (lower - upper)


@compile_kernel
def _find_extrema(band: Array, response: Array) -> Array:
    """Return the flat indices of the strongest local extrema whose patch is inside the image."""
    height, width = response.shape
    indices, strengths = np.empty(KEYPOINT_COUNT, np.int64), np.zeros(KEYPOINT_COUNT, np.float32)
    count, margin = 0, _PATCH_RADIUS + 1
    is_extremum = np.zeros(width, np.bool_)
    for y in range(margin, height - margin):
        above, row, below = (
            band[y - 1, margin - 1 :],
            band[y, margin - 1 :],
            band[y + 1, margin - 1 :],
        )
        for x in range(width - 2 * margin):
            a, b, c, d = above[x], above[x + 1], above[x + 2], row[x]
            e, f, g, h = below[x], below[x + 1], below[x + 2], row[x + 2]
            highest, lowest = max(a, b, c, d, e, f, g, h), min(a, b, c, d, e, f, g, h)
            is_extremum[x] = (row[x + 1] > highest) | (row[x + 1] < lowest)
        for x in range(width - 2 * margin):
            strength = abs(row[x + 1])
            if is_extremum[x] and strength > strengths[-1] and strength > 0.3:
                slot = min(count, KEYPOINT_COUNT - 1)
                while slot and strengths[slot - 1] < strength:
                    strengths[slot], indices[slot] = strengths[slot - 1], indices[slot - 1]
                    slot -= 1
                strengths[slot], indices[slot] = strength, y * width + x + margin
                count = min(count + 1, KEYPOINT_COUNT)
    return indices[:count]


@compile_kernel
def describe_keypoints(
    levels: Array, layout: Array, responses: Array, frames: Array, bits: Array
) -> None:
    """Write band-pass `responses`, keypoint `frames` and `bits` for the `levels` of `layout`.

    A frame is (x, y, angle, handedness), where handedness is 1 or -1, and stays 0 in an unused row.
    A signature's `bits` are signs of random projections of the patch in that frame, so they are
    invariant to rotation and reflection.
    """
    patch, sums = np.empty(len(_PATCH_X), np.float32), np.empty(SIGNATURE_BITS, np.float32)
    for index in range(len(layout)):
        response = get_plane(responses, layout, index)
        band = _filter_band(get_plane(levels, layout, index), response)
        for slot, flat_index in enumerate(_find_extrema(band, response)):
            row, column = divmod(flat_index, response.shape[1])
            center = band[row, column]
            left, right = band[row, column - 1], band[row, column + 1]
            above, below = band[row - 1, column], band[row + 1, column]
            x = column + 0.5 * (left - right) / (left + right - 2 * center)
            y = row + 0.5 * (above - below) / (above + below - 2 * center)
            _sample_patch(band, x, y, 1.0, 0.0, patch[:_ORIENTATION_POINT_COUNT])
            moment_x = moment_y = chirality = 0.0
            for i in range(_ORIENTATION_POINT_COUNT):
                moment_x += patch[i] * _PATCH_X[i]
                moment_y += patch[i] * _PATCH_Y[i]
            angle = np.arctan2(moment_y, moment_x)
            _sample_patch(band, x, y, np.cos(angle), np.sin(angle), patch)
            for i in range(_ORIENTATION_POINT_COUNT):
                chirality += patch[i] * _PATCH_X[i] * _PATCH_Y[i]
            handedness = 1 if chirality >= 0 else -1
            sums[:] = 0
            for i in range(len(patch)):
                value, weights = patch[i if handedness > 0 else _MIRRORED[i]], _PROJECTION[i]
                for bit in range(SIGNATURE_BITS):
                    sums[bit] += value * weights[bit]
            signature, frame = bits[index, slot], frames[index, slot]
            for bit in range(SIGNATURE_BITS):
                signature[bit] = sums[bit] > 0
            frame[0], frame[1], frame[2], frame[3] = x, y, angle, handedness


@compile_kernel
def resize_planes(levels: Array, layout: Array, resized: Array) -> None:
    """Box-filter the `levels` of `layout`, minus their mean, into `resized`. Level 0 becomes 0."""
    size = resized.shape[1]
    for index in range(len(layout)):
        plane = get_plane(levels, layout, index)
        height, width = plane.shape
        total = count = 0
        for level in plane.ravel():
            total, count = total + level, count + (level > 0)
        mean = np.float32(total / max(count, 1))
        values = np.empty((height, width), np.float32)
        for y in range(height):
            for x in range(width):
                values[y, x] = np.float32(plane[y, x]) - mean if plane[y, x] else np.float32(0)
        values = _resize_rows(_resize_rows(values, size).T.copy(), size)
        for y in range(size):
            for x in range(size):
                resized[index, y, x] = values[x, y]


@compile_kernel
def _resize_rows(values: Array, size: int) -> Array:
    step = len(values) / size
    result = np.zeros((size, values.shape[1]), np.float32)
    for i in range(size):
        for row in range(int(i * step), min(int((i + 1) * step) + 1, len(values))):
            weight = np.float32((min(row + 1, (i + 1) * step) - max(row, i * step)) / step)
            for x in range(values.shape[1]):
                result[i, x] += weight * values[row, x]
    return result
