"""Detection of outlier pixel values, such as an undeclared no-data value."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

_MIN_GAP_RATIO = 16  # in multiples of the inliers' range
_MAX_THRESHOLD_SHIFT = 0.1  # the largest relative change of a threshold that outliers may cause


class Outliers(NamedTuple):
    """The outliers of one image."""

    extreme_value: float
    low: float  # the inliers' minimum and maximum
    high: float
    distorted_thresholds: set[str]  # the threshold kinds that the outliers would distort

    @property
    def error_message(self) -> str:
        """The error message, to be prefixed with the image's name."""
        return (
            f"contains the outlier value {self.extreme_value:g}, which would distort its "
            "thresholds; mask it, or tag it as no data"
        )


def find_outliers(image: Array, mask: Array | None, value_range: float) -> Outliers | None:
    """Find a few values or pixels separated from the others by a wide gap, or return None."""
    values = image if mask is None else image[mask]
    levels = np.unique(values.flat[:: values.size // 509 + 1]).astype(float)
    quartile_index = len(levels) // 4
    if not value_range or (
        quartile_index
        and value_range <= _MIN_GAP_RATIO * (levels[-1 - quartile_index] - levels[quartile_index])
    ):
        return None  # the common case, decided from a subsample
    levels, counts = np.unique(values, return_counts=True)
    levels, first = levels.astype(float), len(levels) // 4
    last, gaps = len(levels) - 1 - first, np.diff(levels)
    # A binary image with a rare third level.
    if len(levels) == 3 and counts.min() <= values.size / 100:
        first, last = (0, 1) if gaps[0] < gaps[1] else (1, 2)
    elif not first:
        return None
    above = np.flatnonzero(gaps[last:] > _MIN_GAP_RATIO * (levels[last:-1] - levels[first]))
    below = np.flatnonzero(gaps[:first] > _MIN_GAP_RATIO * (levels[last] - levels[1 : first + 1]))
    high = levels[last + above[0]] if len(above) else levels[-1]
    low = levels[below[-1] + 1] if len(below) else levels[0]
    is_outlier = (levels < low) | (levels > high)
    if not is_outlier.any() or (
        is_outlier.sum() > 3 and counts[is_outlier].sum() > values.size / 100
    ):
        return None

    is_inlier = (image >= low) & (image <= high) & (True if mask is None else mask)
    inliers = np.where(is_inlier, image, np.nan).astype(float)
    differences = np.abs(np.concatenate([np.diff(inliers, axis=axis).ravel() for axis in (0, 1)]))
    contrast = np.nansum(differences) / max(np.sum(differences >= 0), 1)
    deviation, offsets = np.nanstd(inliers), np.abs(levels[is_outlier] - np.nanmean(inliers))
    fractions = counts[is_outlier] / values.size
    distorted = {"image_range"}
    if offsets @ fractions > _MAX_THRESHOLD_SHIFT * deviation:
        distorted.add("image_mean")
    # Each outlier enters the differences twice: as a centre and as a neighbour.
    if 2 * offsets @ fractions > _MAX_THRESHOLD_SHIFT * contrast:
        distorted.add("differences")
    if np.sqrt(deviation**2 + offsets**2 @ fractions) > (1 + _MAX_THRESHOLD_SHIFT) * deviation:
        distorted.add("image_deviation")
    return Outliers(levels[is_outlier][offsets.argmax()], low, high, distorted)
