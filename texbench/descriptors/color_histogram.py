"""A global colour histogram."""

from dataclasses import dataclass
from typing import override

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from texbench._utils.parallel import parallel_map, resolve_thread_count
from texbench.descriptors.base import Descriptor, DescriptorTags, RawFeatures
from texbench.io.image import Image
from texbench.kernels.jit import compile_kernel
from texbench.transforms.intensity import scale_to_uint8

LEVEL_BINS, HUE_BINS = 8, 24  # for brightness, and for each chromaticity
COLOR_BINS = LEVEL_BINS * HUE_BINS * HUE_BINS


@dataclass(eq=False, repr=False)
class ColorHistogram(Descriptor):
    """A smoothed 8x24x24 histogram of brightness and two chromaticities.

    The axes are R+G+B, and R-G and (R+G-2B)/2 divided by that sum. A grey image is counted in one
    additional bin, so all grey images have the same feature vector.

    Parameters
    ----------
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Swain and Ballard, "Color indexing", 1991.
    """

    n_jobs: int | None = None

    feature_count = COLOR_BINS + 1

    @override
    def get_tags(self) -> DescriptorTags:
        return super().get_tags()._replace(input="rgb", uses_intensity_range=True)

    @override
    def get_grey_equivalent(self) -> None:
        return None

    @override
    def _extract_images(self, images: list[Image]) -> RawFeatures:
        counts = np.zeros((len(images), COLOR_BINS + 1), np.uint32)

        def count_image(i: int) -> None:
            image = scale_to_uint8(images[i])
            if image.has_color:
                _count_colors(image.get_valid_pixels().ravel(), counts[i])
            else:
                counts[i, COLOR_BINS] = 1

        parallel_map(count_image, range(len(images)), resolve_thread_count(self.n_jobs))
        return counts

    @override
    def features(self, raw: RawFeatures) -> Array:
        return _smooth_histograms(np.asarray(raw))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the feature names, such as "I0_RG0_YB0". `input_features` is ignored."""
        names = [f"I{i}_RG{a}_YB{b}" for i, a, b in np.ndindex(LEVEL_BINS, HUE_BINS, HUE_BINS)]
        return np.array([*names, "grey"], object)


@compile_kernel
def _count_colors(rgb: Array, counts: Array) -> None:
    """Add the interleaved RGB pixels to `counts`, in chunks whose bin indices are vectorised.

    Each quotient is either exactly on a bin edge or far from it, so all CPUs give the same bins.
    """
    bins, half = np.empty(1024, np.int32), np.float32(HUE_BINS / 2)
    for start in range(0, len(rgb), 3 * len(bins)):
        chunk = rgb[start : start + 3 * len(bins)]
        for i in range(len(chunk) // 3):
            red, green = np.float32(chunk[3 * i]), np.float32(chunk[3 * i + 1])
            blue = np.float32(chunk[3 * i + 2])
            total = red + green + blue + np.float32(3)  # avoids division by zero for black
            level = np.int32((total - np.float32(3)) * np.float32(LEVEL_BINS) / np.float32(766))
            redness = np.int32(half * (total + red - green) / total)
            yellowness = np.int32(half * (total + np.float32(0.5) * (red + green) - blue) / total)
            bins[i] = (level * HUE_BINS + redness) * HUE_BINS + yellowness
        for i in range(len(chunk) // 3):
            counts[np.uint32(bins[i])] += 1


@compile_kernel
def _smooth_histograms(counts: Array) -> Array:
    """Normalise, and convolve each axis with (1/4, 1/2, 1/4), replicating the edge bins."""
    vectors = np.zeros(counts.shape)
    for i in range(len(counts)):
        total = np.float64(counts[i].sum())
        vectors[i, COLOR_BINS] = counts[i, COLOR_BINS] / total
        for bin_index in np.flatnonzero(counts[i, :COLOR_BINS]):
            quotient, yellowness = divmod(int(bin_index), HUE_BINS)
            level, redness = divmod(quotient, HUE_BINS)
            weight = counts[i, bin_index] / total / 64
            for a in max(level - 1, 0), level, level, min(level + 1, LEVEL_BINS - 1):
                for b in max(redness - 1, 0), redness, redness, min(redness + 1, HUE_BINS - 1):
                    row = vectors[i, (a * HUE_BINS + b) * HUE_BINS :]
                    row[max(yellowness - 1, 0)] += weight
                    row[yellowness] += 2 * weight
                    row[min(yellowness + 1, HUE_BINS - 1)] += weight
    return vectors
