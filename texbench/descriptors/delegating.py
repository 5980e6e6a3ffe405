"""The base class of descriptors that convert each image and pass it to another descriptor."""

from typing import override

from numpy import ndarray as Array
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from texbench.descriptors.adapter import convert_to_descriptor
from texbench.descriptors.base import Descriptor, DescriptorTags, RawFeatures
from texbench.io.image import Image


class DelegatingDescriptor(Descriptor):
    """Apply the parameter `descriptor` to the result of `_convert_image`."""

    descriptor: BaseEstimator

    def _convert_image(self, image: Image) -> Image:
        raise NotImplementedError

    @property
    def _delegate(self) -> Descriptor:
        return (
            self.descriptor_
            if hasattr(self, "descriptor_")
            else convert_to_descriptor(self.descriptor)
        )

    @override
    def get_tags(self) -> DescriptorTags:
        return self._delegate.get_tags()._replace(fit_parameters=())

    @property
    @override
    def feature_count(self) -> int | None:
        return self._delegate.feature_count

    @override
    def check_parameters(self) -> None:
        self._delegate.check_parameters()

    @override
    def depends_on(self) -> dict[str, str]:
        return self._delegate.depends_on()

    @override
    def features(self, raw: RawFeatures) -> Array:
        return self._delegate.compute_features(raw)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the feature names of `descriptor`. `input_features` is ignored."""
        return self._delegate.get_feature_names_out()

    @override
    def _extract_images(self, images: list[Image]) -> RawFeatures:
        self.check_parameters()
        return self._delegate.extract(list(map(self._convert_image, images)))

    @override
    def _fit_raw_features(self, raw: RawFeatures, labels: Array, groups: Array | None) -> None:
        self.descriptor_: Descriptor = clone(convert_to_descriptor(self.descriptor))
        self.descriptor_.fit_extracted(raw, labels, groups)
