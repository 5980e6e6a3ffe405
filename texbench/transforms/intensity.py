"""Scaling to 8 bits, for the descriptors that depend on absolute brightness."""

from dataclasses import replace

import numpy as np

from texbench.io.arrays import crop_image
from texbench.io.image import Image


def scale_to_uint8(image: Image) -> Image:
    """Map `image.intensity_range` linearly to 0..255, with rounding and clipping."""
    assert image.intensity_range is not None, "Descriptor.extract assigns the intensity range"
    black, white = image.intensity_range
    if image.pixels.dtype == np.uint8 and (black, white) == (0, 255):
        return image
    image.check_finite()
    scaled = np.subtract(image.pixels, black, dtype=float)
    if image.mask is not None:
        scaled[~image.mask] = 0
    scaled *= 255 / ((white - black) or 1)
    pixels = np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
    # Rounding can make the three bands equal, which crop_image detects.
    return crop_image(
        replace(image, pixels=pixels, intensity_range=(0, 255)), slice(None), slice(None)
    )
