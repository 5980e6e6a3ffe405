"""Grey descriptors applied to the channels of a colour image."""

from dataclasses import dataclass
from typing import override

import numpy as np
from numpy import ndarray as Array
from sklearn.base import BaseEstimator

from texbench._utils.errors import InputError
from texbench._utils.validation import check_choice
from texbench.descriptors._engine.outliers import find_outliers
from texbench.descriptors.adapter import convert_to_descriptor
from texbench.descriptors.base import Descriptor, DescriptorTags
from texbench.descriptors.delegating import DelegatingDescriptor
from texbench.descriptors.joined import Composite
from texbench.io.image import Image

PRIMARIES = "R", "G", "B"
DIFFERENCES = "R-G", "R+G-2B"
COLOR_SPACES = {"luma": ("luma",), "rgb": PRIMARIES, "opponent": ("luma", *DIFFERENCES)}


@dataclass(eq=False, repr=False)
class PerChannel(Composite):
    """The equally weighted concatenation of a grey descriptor on each channel of a colour space.

    Parameters
    ----------
    descriptor : estimator
        A descriptor of grey images.
    channels : {"rgb", "opponent", "luma"}, default="rgb"
        "opponent" is the luma, R-G and R+G-2B. A grey image has R = G = B.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    References
    ----------
    Mäenpää and Pietikäinen, "Classification with color and texture: jointly or separately?", 2004.

    Examples
    --------
    >>> from skimage.data import coffee
    >>> from texbench import LBP
    >>> PerChannel(LBP(), "opponent").get_feature_names_out()[[0, 10]].tolist()
    ['luma_P8R1_S0', 'R-G_P8R1_S0']
    """

    descriptor: BaseEstimator
    channels: str = "rgb"
    n_jobs: int | None = None

    @override
    def get_part_names(self) -> list[str]:
        check_choice("channels", self.channels, COLOR_SPACES)
        return list(COLOR_SPACES[self.channels])

    @override
    def get_grey_equivalent(self) -> Descriptor:
        return self if self.channels == "luma" else convert_to_descriptor(self.descriptor)

    @override
    def declare_parts(self) -> list[BaseEstimator]:
        return [
            self.descriptor if name == "luma" else Channel(self.descriptor, name)
            for name in self.get_part_names()
        ]


@dataclass(eq=False, repr=False)
class Channel(DelegatingDescriptor):
    """A grey descriptor applied to one colour channel, for use as a part of `Joined`.

    Parameters
    ----------
    descriptor : estimator
        A descriptor of grey images.
    channel : {"R", "G", "B", "R-G", "R+G-2B"}, default="R"
        The primary or the colour difference to describe.
    """

    descriptor: BaseEstimator
    channel: str = "R"

    @override
    def get_tags(self) -> DescriptorTags:
        return super().get_tags()._replace(input="rgb")

    @override
    def check_parameters(self) -> None:
        check_choice("channel", self.channel, PRIMARIES + DIFFERENCES)
        if self._delegate.get_tags().input != "grey" or isinstance(self._delegate, Composite):
            name = type(self.descriptor).__name__
            raise InputError(f"channels requires a single grey descriptor, got {name}")
        self._delegate.check_parameters()

    @override
    def get_grey_equivalent(self) -> Descriptor | None:
        return convert_to_descriptor(self.descriptor) if self.channel in PRIMARIES else None

    @override
    def _convert_image(self, image: Image) -> Image:
        pixels = image.pixels if image.has_color else image.pixels[..., 0]
        return image.replace_pixels(_extract_channel(pixels, self.channel, image.mask))


def _extract_channel(image: Array, channel: str, mask: Array | None = None) -> Array:
    """Return `channel` of the grey or RGB array `image`.

    A colour difference is clipped to remove outliers among the pixels inside `mask`.
    """
    if channel in PRIMARIES:
        return image if image.ndim == 2 else image[..., PRIMARIES.index(channel)]
    if image.ndim == 2:
        return np.zeros(image.shape, np.uint8)
    dtype = np.result_type(image, np.float32)
    red, green = image[..., 0].astype(dtype), image[..., 1].astype(dtype)
    difference = red - green if channel == "R-G" else red + green - 2 * image[..., 2].astype(dtype)
    # A small coloured region in a nearly grey image is valid, so clip it to pass the outlier check.
    while True:
        value_range = np.ptp(difference if mask is None else difference[mask])
        outliers = np.isfinite(value_range) and find_outliers(difference, mask, value_range)
        if not outliers:
            return difference
        difference = difference.clip(outliers.low, outliers.high)
