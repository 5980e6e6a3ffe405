"""The image type of the whole pipeline."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench.kernels.jit import compile_kernel

MAX_PIXELS = 500_000_000
LUMA_SCALE = 1000
_RED_WEIGHT, _GREEN_WEIGHT, _BLUE_WEIGHT = 299, 587, 114  # ITU-R 601, times LUMA_SCALE

type BandKind = Literal["grey", "rgb", "multiband"]
type IntensityRange = tuple[float, float]  # the values of black and of white


@dataclass(slots=True, eq=False)
class Image:
    """Pixels with explicit axes, band kind, mask and intensity range.

    Only `texbench.io` infers these. Later stages read them, and never modify an image in place.

    Attributes
    ----------
    pixels : ndarray of shape (height, width, band_count)
        Real values, in their stored dtype.
    band_kind : {"grey", "rgb", "multiband"}
        An RGB image whose three bands are equal is grey. The bands of a multi-band image are
        separate measurements.
    name : str
        How error messages refer to the image.
    mask : bool ndarray of shape (height, width), or None
        True at valid pixels. Other pixels can hold any value, including NaN.
    intensity_range : tuple of float, or None
        The values of black and white. It is assigned only for a descriptor that uses it.
    """

    pixels: Array
    band_kind: BandKind
    name: str = "the image"
    mask: Array | None = None
    intensity_range: IntensityRange | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The height and the width."""
        return self.pixels.shape[:2]

    @property
    def pixel_count(self) -> int:
        """The height times the width."""
        return self.pixels.shape[0] * self.pixels.shape[1]

    @property
    def has_color(self) -> bool:
        """Whether the image has several distinct bands."""
        return self.band_kind != "grey"

    @property
    def band_count(self) -> int:
        """The number of bands."""
        return self.pixels.shape[2]

    def get_valid_pixels(self) -> Array:
        """Return the pixels inside the mask, with the bands on the last axis."""
        return self.pixels if self.mask is None else self.pixels[self.mask]

    def check_finite(self) -> None:
        """Raise `InputError` if a valid pixel is NaN or infinite."""
        if self.pixels.dtype.kind == "f" and not np.isfinite(self.get_valid_pixels()).all():
            raise InputError(f"{self.name} contains NaN or infinity")

    def replace_pixels(self, plane: Array) -> Self:
        """Return a grey image with the 2-D pixels `plane`, and the other fields of this one."""
        return replace(self, pixels=plane[..., None], band_kind="grey")

    def to_grey(self) -> Self:
        """Return the unrounded float64 luma of an RGB image, or a grey image unchanged."""
        if self.band_kind == "grey":
            return self
        luma, scale = self.compute_scaled_luma()
        return self.replace_pixels(luma if scale == 1 else np.divide(luma, scale, dtype=float))

    def to_displayable(self) -> Self:
        """Return the mean of the bands of a multi-band image, and any other image unchanged."""
        if self.band_kind != "multiband":
            return self
        return self.replace_pixels(self.pixels.mean(2, dtype=float))

    def to_rgb(self) -> Self:
        """Read three bands as red, green and blue. A grey image is returned unchanged."""
        if self.band_kind != "multiband":
            return self
        if self.band_count != 3:
            raise InputError(
                f"{self.name} has {self.band_count} bands, but a grey or RGB image is required;"
                " select one band, or red, green and blue, as in bands=[3,2,1]"
            )
        return replace(self, band_kind="rgb")

    def compute_scaled_luma(self) -> tuple[Array, int]:
        """Return the 2-D luma times a scale, and that scale.

        For 8-bit RGB the scale is `LUMA_SCALE`, which makes the luma exact in float32.
        """
        if self.band_kind == "grey":
            return self.pixels[..., 0], 1
        if self.to_rgb().pixels.dtype == np.uint8:
            luma = np.empty(self.shape, np.float32)
            _compute_uint8_luma(np.ascontiguousarray(self.pixels).reshape(-1), luma.reshape(-1))
            return luma, LUMA_SCALE
        red, green, blue = (self.pixels[..., band].astype(float) for band in range(3))
        return (red * _RED_WEIGHT + green * _GREEN_WEIGHT + blue * _BLUE_WEIGHT) / LUMA_SCALE, 1

    def to_array(self) -> Array:
        """Return a contiguous array, 2-D if grey. With a mask, it is a zero-filled masked array."""
        pixels = np.ascontiguousarray(self.pixels, self.pixels.dtype.newbyteorder("="))
        if self.mask is not None and not self.mask.all():
            invalid = np.repeat(~self.mask[..., None], pixels.shape[2], axis=2)
            pixels = np.ma.array(np.where(invalid, pixels.dtype.type(0), pixels), mask=invalid)
        return pixels[..., 0] if self.band_kind == "grey" else pixels


@compile_kernel
def _compute_uint8_luma(rgb: Array, luma: Array) -> None:
    for i in range(len(luma)):
        luma[i] = (
            np.float32(rgb[3 * i]) * np.float32(_RED_WEIGHT)
            + np.float32(rgb[3 * i + 1]) * np.float32(_GREEN_WEIGHT)
            + np.float32(rgb[3 * i + 2]) * np.float32(_BLUE_WEIGHT)
        )
