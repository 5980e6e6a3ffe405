"""A grey descriptor applied to each band of a multi-band image."""

from dataclasses import dataclass
from typing import override

from sklearn.base import BaseEstimator

from texbench._utils.errors import InputError
from texbench._utils.validation import check_integer
from texbench.descriptors.base import Descriptor, DescriptorTags
from texbench.descriptors.delegating import DelegatingDescriptor
from texbench.descriptors.joined import Composite, Joined
from texbench.io.image import Image
from texbench.transforms.bands import select_bands

MAX_BANDS = 4096


@dataclass(eq=False, repr=False)
class Band(DelegatingDescriptor):
    """A grey descriptor applied to band number `band` of images with `band_count` bands."""

    descriptor: BaseEstimator
    band: int = 1
    band_count: int = 1

    @override
    def get_tags(self) -> DescriptorTags:
        return super().get_tags()._replace(input="bands")

    @override
    def _convert_image(self, image: Image) -> Image:
        if (image.band_count if image.has_color else 3) != self.band_count:
            raise InputError(
                f"{image.name} has {image.band_count} bands; expected {self.band_count}"
            )
        return select_bands(image, (self.band,))


@dataclass(eq=False, repr=False)
class PerBand(Composite):
    """The equally weighted concatenation of a grey descriptor on each of `band_count` bands.

    `band_numbers` are the numbers in the feature names; by default 1 to `band_count`.
    """

    descriptor: BaseEstimator
    band_count: int = 1
    n_jobs: int | None = None
    band_numbers: tuple[int, ...] | None = None

    @override
    def declare_parts(self) -> list[BaseEstimator]:
        check_integer("band_count", self.band_count, 1, MAX_BANDS)
        return [Band(self.descriptor, i + 1, self.band_count) for i in range(self.band_count)]

    @override
    def get_part_names(self) -> list[str]:
        return [f"band{number}" for number in self.band_numbers or range(1, self.band_count + 1)]


def expand_bands(
    descriptor: Descriptor, band_count: int | None, band_numbers: tuple[int, ...] | None = None
) -> Descriptor:
    """Return a descriptor that applies the grey `descriptor` to each of `band_count` bands.

    `band_numbers` are used in the feature names. `descriptor` is returned unchanged if it is not a
    grey descriptor, or if `band_count` is None, which denotes grey or RGB images.
    """
    if band_count is None or descriptor.get_tags().input != "grey":
        return descriptor
    if isinstance(descriptor, Composite):
        parts = [expand_bands(part, band_count, band_numbers) for part in descriptor.get_parts()]
        return Joined(parts, descriptor.declare_shares(), descriptor.n_jobs)
    return PerBand(descriptor, band_count, descriptor.n_jobs, band_numbers)
