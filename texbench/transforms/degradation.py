"""Deterministic degradations of test images: noise, blur, rotation and scaling."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator
lazy from scipy import ndimage

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest
from texbench._utils.validation import check_choice
from texbench.io.arrays import as_image
from texbench.io.image import Image

type DegradationFunction = Callable[[Array, float, Generator], Array]


def add_gaussian_noise(image: Array, strength: float, rng: Generator) -> Array:
    """Add unclipped Gaussian noise with `strength` times the image's standard deviation."""
    return image + rng.normal(0, strength * image.std(dtype=float), image.shape)


def blur_image(image: Array, strength: float, rng: Generator) -> Array:
    """Apply a Gaussian filter with a sigma of `strength` pixels."""
    blurred = ndimage.gaussian_filter(np.ma.filled(image, 0).astype(float), strength)
    if np.ma.is_masked(image):  # normalized convolution, which excludes the masked pixels
        blurred /= ndimage.gaussian_filter(1.0 - np.ma.getmask(image), strength).clip(1e-300)
    return blurred


def add_salt_pepper_noise(image: Array, strength: float, rng: Generator) -> Array:
    """Set a fraction `strength` of the pixels to 0 or to the white level.

    The white level is the maximum of the smallest bit depth that can represent the image.
    """
    max_value, samples = float(image.max()), rng.random(image.shape[:2])
    if image.ndim == 3:
        samples = samples[..., None]
    white_levels = (2.0**bits - 1 for bits in (1, 8, 10, 12, 14, 16))
    white = next((level for level in white_levels if max_value <= level), max_value)
    return np.where(samples < strength, np.where(samples < strength / 2, white, 0), image)


def rotate_image(image: Array, strength: float, rng: Generator) -> Array:
    """Rotate by `strength` degrees, and crop to the largest rectangle that needs no padding."""
    quadrant = round(strength / 90)
    image, angle = np.rot90(image, quadrant), np.radians(strength - 90 * quadrant)
    if not angle:
        return image
    cos, sin = np.cos(angle), np.sin(angle)
    matrix, extent = np.array([[cos, sin], [-sin, cos]]), np.array(image.shape) - 1
    shape = (extent * min(extent / (np.abs(matrix) @ extent))).astype(int) + 1
    offset = extent / 2 - matrix @ (shape - 1) / 2
    transform = partial(ndimage.affine_transform, matrix=matrix, offset=offset, mode="mirror")
    return _resample_image(image, partial(transform, output_shape=shape))


def scale_image(image: Array, strength: float, rng: Generator) -> Array:
    """Scale by the factor `strength`. An enlarged image is cropped to its original shape."""
    if strength > 1:
        matrix, offset = [1 / strength] * 2, (np.array(image.shape) - 1) / 2 * (1 - 1 / strength)
        transform = partial(ndimage.affine_transform, matrix=matrix, offset=offset, mode="mirror")
        return _resample_image(image, transform)
    from skimage.transform import rescale

    return _resample_image(image, partial(rescale, scale=strength, anti_aliasing=True))


def _resample_image(image: Array, transform: Callable[..., Array]) -> Array:
    """Apply `transform` with cubic splines, and mask the pixels interpolated from masked ones."""
    result = transform(np.ma.filled(image.astype(float), image.mean()), order=3)
    if not np.ma.is_masked(image):
        return result
    mask = transform(np.ma.getmaskarray(image).astype(float), order=1) > 1e-6
    return np.ma.array(result, mask=mask)


class DegradationSpec(NamedTuple):
    """A degradation's function, its strength bounds, and the strength that has no effect."""

    function: DegradationFunction
    min_strength: float
    max_strength: float
    identity_strength: float = 0


DEGRADATIONS = {
    "noise": DegradationSpec(add_gaussian_noise, 0, 100),
    "blur": DegradationSpec(blur_image, 0, 100),
    "salt_pepper": DegradationSpec(add_salt_pepper_noise, 0, 1),
    "rotation": DegradationSpec(rotate_image, -360, 360),
    "scale": DegradationSpec(scale_image, 0.1, 10, identity_strength=1),
}


@dataclass(frozen=True)
class Degradation:
    """A transform of the test images, for measuring robustness.

    The random generator is seeded with the run's seed and the image's pixels, so results are
    reproducible. An image with integer values is rounded to integers after the transform.

    Parameters
    ----------
    kind : {"noise", "blur", "salt_pepper", "rotation", "scale"} or callable
        A built-in degradation, or a function `(image, strength, rng) -> image` that receives a
        float64 array and a `numpy.random.Generator`.
    strength : float
        For "noise", the standard deviation relative to the image's (0 to 100). For "blur", the
        Gaussian's sigma in pixels (0 to 100). For "salt_pepper", the fraction of pixels (0 to 1).
        For "rotation", the counter-clockwise angle in degrees (-360 to 360). For "scale", the
        factor (0.1 to 10). For a callable, any finite number.
    name : str, default=""
        The label in tables. By default it is `kind`, or the function's name.
    code_digest : str, default=""
        The digest of the function's code, which `evaluate` sets.

    Examples
    --------
    >>> Degradation("blur", 1.5).label
    'blur'
    """

    kind: str | DegradationFunction
    strength: float
    name: str = ""
    code_digest: str = ""

    def __post_init__(self) -> None:
        if not callable(self.kind):
            check_choice("degradation", self.kind, DEGRADATIONS)
        low, high, strength = self._spec.min_strength, self._spec.max_strength, self.strength
        is_number = isinstance(strength, Real) and not isinstance(strength, bool)
        if not (is_number and math.isfinite(strength) and low <= strength <= high):
            expected = f"number from {low:g} to {high:g}" if high < math.inf else "finite number"
            raise InputError(f"degradation.strength must be a {expected}, got {strength}")

    @property
    def _spec(self) -> DegradationSpec:
        if callable(self.kind):
            return DegradationSpec(self.kind, -math.inf, math.inf, identity_strength=math.nan)
        return DEGRADATIONS[self.kind]

    @property
    def label(self) -> str:
        """The name of the degradation in tables."""
        function = getattr(self.kind, "func", self.kind)  # unwraps a functools.partial
        return self.name or getattr(function, "__name__", str(self.kind))

    @property
    def is_identity(self) -> bool:
        """Whether this is a built-in degradation at the strength that has no effect."""
        return self.strength == self._spec.identity_strength

    def apply(self, image: Image, color: bool, seed: int) -> Image:
        """Degrade the luma of `image`, or each of its bands if `color` is true."""
        grey = image.to_displayable().to_grey().to_array().astype(float)
        # The seed depends on the pixels, and not on the file's name or format.
        seeds = [seed, int(compute_digest(grey), 16)]
        color = color or image.band_kind == "multiband"
        if not (color and image.has_color):
            degraded = self._degrade_array(grey, seeds)
        elif self.kind == "salt_pepper":  # all bands share one white level
            degraded = self._degrade_array(image.to_array().astype(float), seeds)
        else:  # each band uses the same random numbers as the luma
            pixels = image.to_array().astype(float)
            bands = np.moveaxis(pixels, -1, 0)
            degraded = np.ma.dstack([self._degrade_array(band, seeds) for band in bands])
        if color and image.pixels.dtype == np.uint8:  # larger values would imply a higher bit depth
            degraded = degraded.clip(0, 255).astype(np.uint8)
        result = self._convert_output_to_image(degraded, rgb=image.band_kind != "multiband")
        result.check_finite()
        return replace(result, name=image.name, intensity_range=image.intensity_range)

    def _convert_output_to_image(self, degraded: Array, rgb: bool = False) -> Image:
        return as_image(degraded, f"the output of {self.label}", band_axis=-1, rgb=rgb, alpha=False)

    def _degrade_array(self, image: Array, seeds: list[int]) -> Array:
        degraded = self._spec.function(image.copy(), self.strength, np.random.default_rng(seeds))
        degraded = self._convert_output_to_image(degraded).to_array()
        # Integer images stay integer. Otherwise arbitrarily weak noise would break every tie
        # between pixels, and the accuracy would measure that effect instead of the noise.
        if np.array_equal(image, image.round()):
            degraded = degraded.round()
        is_mask_lost = np.ma.is_masked(image) and not np.ma.is_masked(degraded)
        if is_mask_lost and degraded.shape == image.shape:
            return np.ma.array(degraded, mask=np.ma.getmask(image))
        return degraded
