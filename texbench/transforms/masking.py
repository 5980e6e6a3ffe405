"""Cropping to a mask, for descriptors that need a rectangular image."""

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench.io.arrays import crop_image
from texbench.io.image import Image
from texbench.kernels.jit import compile_kernel

MIN_RECTANGLE_COVERAGE = 0.1  # of the mask's area


def crop_to_bounding_box(image: Image) -> Image:
    """Crop `image` to the smallest rectangle that contains its mask."""
    if image.mask is None:
        return image
    rows, columns = np.flatnonzero(image.mask.any(1)), np.flatnonzero(image.mask.any(0))
    return crop_image(image, slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1))


def crop_to_inscribed_rectangle(image: Image) -> Image:
    """Crop `image` to the largest axis-aligned rectangle inside its mask."""
    if image.mask is None:
        return image
    top, bottom, left, right = _find_largest_rectangle(np.ascontiguousarray(image.mask))
    coverage = (bottom - top) * (right - left) / np.count_nonzero(image.mask)
    if coverage < MIN_RECTANGLE_COVERAGE:
        raise InputError(
            f"the largest rectangle in the mask of {image.name} covers {coverage:.0%} of the mask;"
            f" expected at least {MIN_RECTANGLE_COVERAGE:.0%};"
            " add a mask parameter to the descriptor's describe method to use the whole mask"
        )
    return crop_image(image, slice(top, bottom), slice(left, right))


@compile_kernel
def _find_largest_rectangle(mask: Array) -> tuple[int, int, int, int]:
    """Return (top, bottom, left, right) of the largest all-True rectangle in `mask`.

    The algorithm keeps a monotonic stack of column heights for each row.
    """
    height, width = mask.shape
    heights, stack = np.zeros(width + 1, np.int64), np.empty(width + 1, np.int64)
    best, best_area = (0, 0, 0, 0), 0
    for row in range(height):
        for column in range(width):  # a slice assignment takes seconds to compile
            heights[column] = (heights[column] + 1) * mask[row, column]
        depth = 0
        for column in range(width + 1):
            while depth and heights[stack[depth - 1]] >= heights[column]:
                depth -= 1
                run_height = heights[stack[depth]]
                left = stack[depth - 1] + 1 if depth else 0
                area = run_height * (column - left)
                if area > best_area:
                    best, best_area = (row + 1 - run_height, row + 1, left, column), area
            stack[depth] = column
            depth += 1
    return best
