"""Inference of the values of black and white, once for a whole set of images.

A range for each image would remove the differences in brightness between images. A set can mix
8-bit, deeper integer and floating-point files, whose units differ, so each of those sample kinds
has its own range.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from texbench._utils.errors import InputError
from texbench.io.image import Image, IntensityRange

type IntensityRanges = Mapping[str, IntensityRange]  # by sample kind

SAMPLE_KINDS = "uint8", "integer", "float"
_STANDARD_RANGES = (0, 1), (0, 255), (0, 65535)
_MIN_UNIT_RANGE_MAXIMUM = 0.02  # darker floating-point data is assumed to have other units
_MAX_RANGE_EXCESS = 4  # times the range's width
_CLIPPED_PERCENT = 0.1  # at each end, so that a hot pixel does not set the range


class IntensityStatistics(NamedTuple):
    """What range inference needs from one image."""

    sample_kind: str
    has_color: bool
    minimum: float = 0
    maximum: float = 255
    low_percentile: float = 0
    high_percentile: float = 255
    level_step: int = 1  # 257 or 1 if every value is a multiple of it, and otherwise 0


def get_sample_kind(image: Image) -> str:
    """Return the member of `SAMPLE_KINDS` for the dtype of `image`."""
    dtype = image.pixels.dtype
    return "uint8" if dtype == np.uint8 else "float" if dtype.kind in "bf" else "integer"


def measure_intensity(image: Image) -> IntensityStatistics:
    """Compute the statistics of the valid pixels of `image`. 8-bit images need none."""
    if (sample_kind := get_sample_kind(image)) == "uint8":
        return IntensityStatistics(sample_kind, image.has_color)
    image.check_finite()
    values = image.get_valid_pixels().astype(float).ravel()
    level_step = next(
        (step for step in (257, 1) if not (values[:64] % step).any() and not (values % step).any()),
        0,
    )
    low, high = np.percentile(values, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT]).tolist()
    minimum, maximum = float(values.min()), float(values.max())
    return IntensityStatistics(
        sample_kind, image.has_color, minimum, maximum, low, high, level_step
    )


def infer_intensity_ranges(statistics: Iterable[IntensityStatistics]) -> dict[str, IntensityRange]:
    """Return one range for each sample kind in the `statistics` of a set of images."""
    by_kind = defaultdict(list)
    for image_statistics in statistics:
        by_kind[image_statistics.sample_kind].append(image_statistics)
    return {kind: _infer_range(members) for kind, members in by_kind.items()}


def _infer_range(statistics: list[IntensityStatistics]) -> IntensityRange:
    """Recognise 8-bit data in any dtype. Other data spans the union of its percentile ranges."""
    kinds, has_color, minima, maxima, lows, highs, level_steps = zip(*statistics, strict=True)
    minimum, maximum = min(minima), max(maxima)
    if minimum >= 0:
        if kinds[0] == "float" and _MIN_UNIT_RANGE_MAXIMUM < maximum <= 1:
            return 0, 1
        for white in 255, 65535:
            if maximum <= white and min(level_steps) >= white // 255:
                return 0, white
    black, white = (min(lows), max(highs)) if min(lows) < max(highs) else (minimum, maximum)
    # Subtracting an offset would change the ratios between colour bands.
    return 0 if any(has_color) and black >= 0 else black, white


def parse_intensity_range(value: object) -> IntensityRange:
    """Validate the `value` of the setting `intensity_range`."""
    match list(value) if isinstance(value, Iterable) else value:
        case [Real() as black, Real() as white] if -math.inf < float(black) < white < math.inf:  # type: ignore[operator]
            return float(black), float(white)
    raise InputError(f"intensity_range must be [black,white] with black < white, got {value}")


def select_intensity_range(sample_kind: str, ranges: IntensityRanges) -> IntensityRange | None:
    """Return the range for `sample_kind`, or None if `ranges` does not determine one."""
    if sample_kind in ranges or sample_kind == "uint8":
        return ranges.get(sample_kind, (0, 255))
    # Measurements such as 12-bit counts keep their units when they are cast to another dtype.
    return next((other for other in ranges.values() if tuple(other) not in _STANDARD_RANGES), None)


def assign_intensity_range(image: Image, ranges: IntensityRanges) -> Image:
    """Give an `image` without a range the one in `ranges` for its kind, or else infer its own."""
    if image.intensity_range is not None:
        return image
    intensity_range = select_intensity_range(get_sample_kind(image), ranges)
    return replace(
        image, intensity_range=intensity_range or _infer_range([measure_intensity(image)])
    )


def check_intensity_range(image: Image) -> None:
    """Reject an `image` whose values have other units than its range, and would saturate."""
    black, white = image.intensity_range or (0, math.inf)
    if image.pixels.dtype == np.uint8 and white >= 255:
        return
    median, margin = np.median(image.get_valid_pixels()[::8]), _MAX_RANGE_EXCESS * (white - black)
    if margin and not black - margin <= median <= white + margin:
        raise InputError(
            f"{image.name} has the median {median:g}, far outside the model's intensity range"
            f" [{black:g},{white:g}]; convert it to the units of the training images"
        )
