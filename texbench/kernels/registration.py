"""Alignment of two band-pass thumbnails, starting from one pair of matching keypoints."""

import numpy as np
from numpy import ndarray as Array

from texbench.kernels.jit import compile_kernel
from texbench.kernels.thumbnails import INVALID, get_plane

# Each Gauss-Newton step has a window radius, a sampling stride and a minimum correlation.
_STEPS = np.array(
    [(6, 2, 0.3), (10, 2, 0.4), (16, 3, 0.5), (27, 3, 0.5), (999, 3, 0.55), (999, 2, 0.6)]
)


@compile_kernel
def _refine_pose(
    first: Array, second: Array, frame: Array, pose: Array, step: Array, system: Array
) -> tuple[float, int, float]:
    """Apply one Gauss-Newton step to `pose`, which maps offsets from `frame` into `second`.

    `pose` is (x, y, scale * cos, scale * sin, handedness). Return the correlation before the step,
    the overlap in pixels, and the mean squared spatial frequency in the overlap.
    """
    radius, stride = int(step[0]), int(step[1])
    x0, y0, cos, sin, handedness = pose[0], pose[1], pose[2], pose[3], pose[4]
    column0, row0 = int(frame[0] + 0.5), int(frame[1] + 0.5)
    max_x, max_y = second.shape[1] - 1, second.shape[0] - 1
    count = 0
    product = first_energy = second_energy = 0.0
    system[:] = 0
    for y in range(max(row0 - radius, 1), min(row0 + radius + 1, len(first) - 1), stride):
        dy = (y - frame[1]) * handedness
        for x in range(
            max(column0 - radius, 1), min(column0 + radius + 1, first.shape[1] - 1), stride
        ):
            dx = x - frame[0]
            u, v = x0 + cos * dx - sin * dy, y0 + sin * dx + cos * dy
            if not (0 <= u < max_x and 0 <= v < max_y):
                continue
            column, row = int(u), int(v)
            a, b = np.int64(second[row, column]), np.int64(second[row, column + 1])
            c, d = np.int64(second[row + 1, column]), np.int64(second[row + 1, column + 1])
            target = np.int64(first[y, x])
            if min(a, b, c, d, target) == INVALID:
                continue
            u, v = u - column, v - row
            upper, lower = a + u * (b - a), c + u * (d - c)
            gx, gy = (b - a) + v * (d - c - b + a), lower - upper
            value = upper + v * gy
            count += 1
            product += value * target
            first_energy += target * target
            second_energy += value * value
            terms = gx, gy, gx * dx + gy * dy, gy * dx - gx * dy, target - value
            for i in range(4):
                for j in range(5):
                    system[i, j] += terms[i] * terms[j]
    determinant = max(system[0, 0] * system[1, 1] - system[0, 1] ** 2, 0.0)
    for i in range(4):  # Gauss-Jordan elimination; the damping keeps the pivots positive
        system[i, i] = system[i, i] * 1.001 + 1
        for other in range(4):
            if other != i:
                factor = system[other, i] / system[i, i]
                for j in range(5):
                    system[other, j] -= factor * system[i, j]
    for i in range(4):
        pose[i] += system[i, 4] / system[i, i]
    correlation = product / np.sqrt(first_energy * second_energy + 1)
    return correlation, count * stride**2, np.sqrt(determinant) / (second_energy + 1)


@compile_kernel
def align_pairs(responses: Array, layout: Array, frames: Array, pairs: Array) -> Array:
    """Align the `responses` of `layout` at `pairs` of keypoints: flat indices into `frames`.

    Return a row of (correlation, overlap fraction, sample size) for each pair. It is zero if
    alignment fails, or if an earlier consecutive pair has aligned the same two images closely.
    """
    results = np.zeros((len(pairs), 3))
    pose, system = np.empty(5), np.empty((4, 5))
    aligned = -1, -1
    for index in range(len(pairs)):
        i, first_slot = divmod(pairs[index, 0], frames.shape[1])
        j, second_slot = divmod(pairs[index, 1], frames.shape[1])
        if aligned == (i, j):
            continue
        first, second = get_plane(responses, layout, i), get_plane(responses, layout, j)
        frame, other = frames[i, first_slot], frames[j, second_slot]
        handedness = frame[3] * other[3]
        angle = other[2] - handedness * frame[2]
        pose[0], pose[1], pose[4] = other[0], other[1], handedness
        pose[2], pose[3] = np.cos(angle), np.sin(angle)
        for step in _STEPS:
            correlation, area, frequency = _refine_pose(first, second, frame, pose, step, system)
            if not correlation > step[2]:
                break
        else:
            if correlation > 0.9:
                aligned = i, j
            results[index, 0], results[index, 1] = correlation, area / max(first.size, second.size)
            results[index, 2] = area * frequency
    return results
