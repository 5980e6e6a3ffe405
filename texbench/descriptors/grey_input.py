"""Colour descriptors applied to the luma, for sets in which some classes are grey."""

from dataclasses import dataclass
from typing import override

from sklearn.base import BaseEstimator

from texbench.descriptors.base import Descriptor
from texbench.descriptors.delegating import DelegatingDescriptor
from texbench.descriptors.joined import Composite, Joined
from texbench.io.image import Image


@dataclass(eq=False, repr=False)
class GreyInput(DelegatingDescriptor):
    """A colour descriptor that receives each image's luma, in the image's own dtype."""

    descriptor: BaseEstimator

    @override
    def _convert_image(self, image: Image) -> Image:
        if not image.has_color:
            return image
        luma = image.to_grey().pixels[..., 0]
        is_integer = image.pixels.dtype.kind != "f"
        return image.replace_pixels(
            (luma.round() if is_integer else luma).astype(image.pixels.dtype)
        )


def convert_to_grey_input(descriptor: Descriptor) -> Descriptor:
    """Return `descriptor` with each part that reads RGB wrapped in `GreyInput`."""
    if descriptor.get_tags().input == "grey":
        return descriptor
    if isinstance(descriptor, Composite):
        parts = list(map(convert_to_grey_input, descriptor.get_parts()))
        return Joined(parts, descriptor.declare_shares(), descriptor.n_jobs)
    return GreyInput(descriptor)
