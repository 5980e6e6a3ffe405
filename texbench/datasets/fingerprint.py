"""Image fingerprints, which identify duplicates and near-duplicates without a second decoding."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray as Array

from texbench.datasets.thumbnail import Thumbnail
from texbench.io.image import Image


class Fingerprint(NamedTuple):
    """An exact and an approximate signature of an image.

    Attributes
    ----------
    digest : bytes
        A hash of the pixels that does not depend on the bit depth.
    thumbnail : Thumbnail
        The input of near-duplicate detection.
    """

    digest: bytes
    thumbnail: Thumbnail

    @classmethod
    def from_pixels(cls, pixels: Array, luma: Array) -> Self:
        """Compute the fingerprint of the grey or RGB array `pixels`, whose luma is `luma`."""
        levels = _normalize_bit_depth(np.ma.filled(pixels, 0))
        hasher = hashlib.sha256(f"{levels.shape}".encode())
        hasher.update(np.ascontiguousarray(levels).data)
        if np.ma.is_masked(pixels):
            hasher.update(np.ma.getmaskarray(pixels).tobytes())
        return cls(hasher.digest(), Thumbnail.from_luma(luma))


@dataclass(slots=True, eq=False)
class LazyFingerprint:
    """A callable that returns `value`. If that is None, it is computed once from `load()`."""

    load: Callable[[], Image]
    value: Fingerprint | None = None

    def __call__(self) -> Fingerprint:
        """Return the fingerprint."""
        if self.value is None:
            self.value = Fingerprint.from_pixels(*compute_pixels_and_luma(self.load()))
        return self.value


def compute_pixels_and_luma(image: Image) -> tuple[Array, Array]:
    """Return the two arrays of `image` from which its digests and its fingerprint are computed."""
    return image.to_array(), image.to_displayable().to_grey().to_array()


def _normalize_bit_depth(pixels: Array) -> Array:
    """Return the smallest integers proportional to `pixels`, or float64 values if none exist."""
    if pixels.dtype.kind == "f":
        sample_rows = pixels[:: len(pixels) // 4 + 1]
        for scale in 1, 255, 256, 65535:
            if _is_integer_valued(sample_rows, scale) and _is_integer_valued(pixels, scale):
                pixels = np.rint(pixels * np.float64(scale)).astype(np.int64)
                break
        else:
            return pixels.astype(float)
    pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
    if np.gcd.reduce(pixels[len(pixels) // 2, :99], None) != 1 and pixels.min() < pixels.max():
        pixels = pixels // np.gcd.reduce(pixels, None)
    if pixels.dtype == np.uint8:
        return pixels
    min_dtype = np.result_type(np.min_scalar_type(pixels.min()), np.min_scalar_type(pixels.max()))
    return pixels.astype(min_dtype, copy=False)


def _is_integer_valued(pixels: Array, scale: int) -> bool:
    """Return whether all of `pixels * scale` are integers, within float32 rounding error."""
    scaled = pixels * np.float64(scale)
    return bool(np.abs(scaled).max() < 2**53 and np.allclose(scaled, np.rint(scaled), 2e-7, 0))
