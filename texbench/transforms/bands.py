"""Selection of an image's bands."""

from dataclasses import replace

import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.validation import check_integer
from texbench.io.image import Image


def parse_bands(value: object) -> tuple[int, ...]:
    """Validate `value`, a 1-based band number or a list of them, and return it as a tuple."""
    bands = np.ravel(np.array(value, object)).tolist()
    for band in bands:
        check_integer("bands", band, 1)
    if not bands or len(set(bands)) < len(bands):
        raise InputError(f"bands must list distinct band numbers, got {value}")
    return tuple(map(int, bands))


def check_bands(bands: tuple[int, ...], band_count: int, name: str) -> None:
    """Raise `InputError` if a number in `bands` exceeds the `band_count` of the image `name`.

    A grey image is treated as having three equal bands.
    """
    if max(bands) > (3 if band_count == 1 else band_count):
        raise InputError(f"bands includes {max(bands)}, but {name} has {band_count} bands")


def select_bands(image: Image, bands: tuple[int, ...]) -> Image:
    """Return the 1-based `bands` of `image`: a grey image for one, and otherwise multi-band."""
    check_bands(bands, image.band_count, image.name)
    indices = [min(band, image.band_count) - 1 for band in bands]
    if len(indices) == 1:
        return image.replace_pixels(image.pixels[..., indices[0]])
    return replace(image, pixels=image.pixels[..., indices], band_kind="multiband")
