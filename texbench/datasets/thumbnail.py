"""The small grey copy of an image that is kept for near-duplicate detection."""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray as Array
from PIL import Image

_SIZE = 64  # the geometric mean of the height and the width, at most


class Thumbnail(NamedTuple):
    """An image reduced to about 4 KB, with its aspect ratio.

    Attributes
    ----------
    levels : bytes
        The luma in row-major order, scaled to the range 1 to 255. Masked pixels are 0.
    shape : tuple of int
        The height and the width.
    step : float
        The size of a pixel, in pixels of the image.
    """

    levels: bytes
    shape: tuple[int, int]
    step: float

    @classmethod
    def from_luma(cls, luma: Array, step: float | None = None) -> Self:
        """Reduce the 2-D, possibly masked `luma` by `step`, or by default to about 64x64 pixels."""
        is_masked = np.ma.is_masked(luma) and np.ma.count(luma) > 0
        if is_masked and step is None:
            luma = _crop_to_small_mask(luma)
        step = step or max(1, luma.size**0.5 / _SIZE)
        height, width = (max(1, round(length / step)) for length in luma.shape)
        stride = max(1, min(int(step / 16), *luma.shape))
        luma = luma[::stride, ::stride]
        values = np.ma.filled(luma.astype(float), luma.mean()) if is_masked else np.asarray(luma)
        if values.dtype != np.uint8:  # float32 must hold the contrast at any offset and scale
            values = values - np.float64(values.min())
            values /= values.max() or 1
        values = _resize(values, height, width)
        low = values.min()
        levels = ((values - low) * (254 / max(values.max() - low, 1e-4)) + 1.5).astype(np.uint8)
        if is_masked:
            levels[_resize(np.ma.getmaskarray(luma), height, width) > 0.3] = 0
        return cls(levels.tobytes(), (height, width), step)

    def reduce_to_step(self, step: float) -> Self:
        """Return the thumbnail with the larger pixel size `step`."""
        levels = np.frombuffer(self.levels, np.uint8).reshape(self.shape)
        luma = levels if levels.all() else np.ma.masked_equal(levels, 0)
        return self.from_luma(luma, step / self.step)._replace(step=step)


def _resize(values: Array, height: int, width: int) -> Array:
    image = Image.fromarray(values.astype(np.float32))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def _crop_to_small_mask(luma: Array) -> Array:
    """Crop to the bounding box of the valid pixels, if it is under a quarter of the image."""
    is_valid = ~np.ma.getmaskarray(luma)
    rows, columns = np.flatnonzero(is_valid.any(1)), np.flatnonzero(is_valid.any(0))
    cropped = luma[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return cropped if 4 * cropped.size < luma.size else luma
