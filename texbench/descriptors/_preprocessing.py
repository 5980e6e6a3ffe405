"""Measurement of an image processor's output size and its transformation of pixel values.

Each processor class has its own flags and defaults for rescaling, normalisation and channel order,
so the processor is run on uniform images instead of having its settings interpreted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import PIL.Image
from numpy import ndarray as Array

_PROBE_SIZE = 224  # also the resulting size if the processor does not resize
_BASIS_COLORS = (0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)
_VALIDATION_COLORS = (255, 255, 255), (37, 201, 118)


class Preprocessing(NamedTuple):
    """A network's input size, and its input `rgb[..., channel_order] * scale + offset`."""

    size: int
    channel_order: list[int]
    scale: list[float]
    offset: list[float]


def measure_preprocessing(process_image: Callable[[PIL.Image.Image], Array]) -> Preprocessing:
    """Return the output size and the per-channel affine transform of `process_image`.

    `process_image` must return an array of shape (3, height, width). Raise ValueError if it does
    not, or if its transform is not affine.
    """
    colors = np.array([*_BASIS_COLORS, *_VALIDATION_COLORS])
    images = (PIL.Image.new("RGB", (_PROBE_SIZE,) * 2, tuple(color)) for color in colors.tolist())
    outputs = np.array([process_image(image) for image in images])
    if outputs.ndim != 4 or outputs.shape[1] != 3:
        raise ValueError(
            f"its image processor returns the shape {outputs.shape[1:]};"
            " expected (3, height, width)"
        )
    offset, *primaries = outputs[: len(_BASIS_COLORS), :, 0, 0].astype(float)
    slopes = (primaries - offset) / 255  # of shape (input channel, output channel)
    channel_order = np.abs(slopes).argmax(0)
    scale = slopes[channel_order, range(3)]
    expected = colors[:, channel_order] * scale + offset
    tolerance = 0.01 * np.abs(scale).min()  # 1% of an 8-bit level
    if not np.abs(outputs - expected[..., None, None]).max() < tolerance:
        raise ValueError("its image processor is not an affine map of each colour channel")
    return Preprocessing(outputs.shape[2], channel_order.tolist(), scale.tolist(), offset.tolist())
