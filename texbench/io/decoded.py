"""A decoder's result, and the size limit that every decoder checks from the file's header.

Error messages of decoders omit the file name, which `decoding.decode_file` prepends.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench.io.arrays import as_image
from texbench.io.axes import find_opaque_pixels, is_alpha_band
from texbench.io.image import MAX_PIXELS, Image

MAX_SAMPLES = 4 * MAX_PIXELS  # pixels times bands


class DecodedFile(NamedTuple):
    """The channels of an image file, and what its format declares about them.

    Attributes
    ----------
    channels : ndarray of shape (height, width) or (height, width, channel_count)
        Includes any alpha channel. It is a masked array if the file marks no-data pixels.
    orientation : int or None
        The EXIF orientation that remains to be applied.
    is_rgb : bool
        Whether three bands are colours, and not separate measurements.
    alpha_index : int or None
        The channel that the file declares as opacity.
    """

    channels: Array
    orientation: int | None = None
    is_rgb: bool = True
    alpha_index: int | None = None

    def to_image(self, name: str) -> Image:
        """Return the validated image `name`. Alpha becomes a mask unless it is a measurement."""
        channels, mask = self.channels, None
        if self.alpha_index is not None:
            alpha = np.asarray(channels)[..., self.alpha_index]
            if is_alpha_band(alpha, is_declared=True):
                mask = find_opaque_pixels(alpha)
                channels = channels[..., np.delete(range(channels.shape[2]), self.alpha_index)]
        image = as_image(channels, name, mask, band_axis=-1, rgb=self.is_rgb, alpha=False)
        image.check_finite()
        return image


def check_size_limit(width: int, height: int, band_count: int = 1) -> None:
    """Require `width`, `height` and `band_count` to be within `MAX_PIXELS` and `MAX_SAMPLES`."""
    if width * height > MAX_PIXELS:
        raise InputError(f"is {width} x {height}, which exceeds the limit of {MAX_PIXELS:,} pixels")
    if width * height * band_count > MAX_SAMPLES:
        raise InputError(
            f"is {width} x {height} with {band_count} bands, which exceeds the limit of"
            f" {MAX_SAMPLES:,} pixels times bands"
        )
