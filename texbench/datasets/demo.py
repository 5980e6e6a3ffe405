"""A small Outex-like data set: rotated, re-illuminated crops of scikit-image's sample images."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator
lazy from scipy import ndimage

from texbench._utils.hashing import compute_digest
from texbench.datasets.dataset import Dataset, Problem, Split, encode_labels
from texbench.datasets.image_ref import ImageRef
from texbench.io.arrays import as_image

CROP_SIZE, TRAIN_PER_CLASS = 64, 10
TEST_ANGLES = 15, 30, 45, 60, 75, 90

# For each class: the source image, the sampling step in pixels, and the (top, left, size) region.
CLASSES = {
    "brick": ("brick", 1.0, (0, 0, 512)),
    "brick_far": ("brick", 1.6, (0, 0, 512)),
    "grass": ("grass", 1.0, (0, 0, 512)),
    "grass_near": ("grass", 0.75, (0, 0, 512)),
    "gravel": ("gravel", 1.0, (0, 0, 512)),
    "gravel_near": ("gravel", 0.7, (0, 0, 512)),
    "lawn": ("camera", 0.8, (330, 340, 170)),
    "moon": ("moon", 1.5, (0, 0, 512)),
    "fur": ("chelsea", 1.0, (0, 100, 290)),
    "sky": ("hubble_deep_field", 1.0, (100, 100, 700)),
    "tissue": ("immunohistochemistry", 1.0, (0, 0, 512)),
    "retina": ("retina", 2.0, (300, 400, 800)),
}

# For each problem: gamma, the blur's sigma, and the noise's standard deviation over the image's.
ILLUMINATIONS = {"turned": (1, 0, 0), "dim": (1.5, 0.3, 0.04), "bright": (0.6, 0.4, 0.02)}


@dataclass(frozen=True)
class DemoSource:
    """The protocol source that selects `make_demo_dataset`."""


@cache
def make_demo_dataset() -> Dataset:
    """Generate unrotated training crops, and rotated test crops for each illumination."""
    import skimage.data

    rng, crops = np.random.default_rng(0), {}
    for label, (source_name, step, (top, left, size)) in CLASSES.items():
        grey = as_image(getattr(skimage.data, source_name)()).to_grey().to_array()
        spline = ndimage.spline_filter(grey[top : top + size, left : left + size] / 255)
        for i in range(TRAIN_PER_CLASS):
            crop = _sample_crop(spline, step, 0, rng)
            crops[f"train/{label}/{i}"] = _apply_illumination(crop, 1, 0, 0, rng)
        for problem, illumination in ILLUMINATIONS.items():
            for i, angle in enumerate(TEST_ANGLES * 4):
                crop = _sample_crop(spline, step, angle, rng)
                crops[f"{problem}/{label}/{i}"] = _apply_illumination(crop, *illumination, rng)
    subsets, labels, _ = np.array([name.split("/") for name in crops]).T
    train = np.flatnonzero(subsets == "train")
    problems = [Problem(n, [Split(train, np.flatnonzero(subsets == n))]) for n in ILLUMINATIONS]
    images = [
        ImageRef(name, compute_digest(crop), crop.size, partial(as_image, crop, name))
        for name, crop in crops.items()
    ]
    return Dataset("demo", images, *encode_labels(labels.tolist()), problems)


def _sample_crop(spline: Array, step: float, degrees: float, rng: Generator) -> Array:
    """Interpolate a rotated crop at a random position from the coefficients in `spline`."""
    cos, sin = step * np.cos(np.radians(degrees)), step * np.sin(np.radians(degrees))
    matrix, margin = np.array([[cos, -sin], [sin, cos]]), 0.71 * step * CROP_SIZE
    offset = rng.uniform(margin, len(spline) - margin, 2) - matrix @ [CROP_SIZE / 2, CROP_SIZE / 2]
    return ndimage.affine_transform(spline, matrix, offset, (CROP_SIZE, CROP_SIZE), prefilter=False)


def _apply_illumination(
    crop: Array, gamma: float, blur_sigma: float, noise_std: float, rng: Generator
) -> Array:
    """Apply gamma, blur and noise, then quantize with Outex's mean 128 and deviation 20."""
    crop = ndimage.gaussian_filter(crop.clip(0, 1) ** gamma, blur_sigma)
    crop = (crop - crop.mean()) / crop.std() + rng.normal(0, noise_std, crop.shape)
    return (crop * 20 + 128).round().clip(0, 255).astype(np.uint8)
