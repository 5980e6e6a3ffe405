"""An adapter from any scikit-learn transformer of images to `Descriptor`."""

from collections.abc import Sequence
from typing import override

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags
lazy from sklearn.pipeline import FeatureUnion, Pipeline

from texbench._utils.estimators import iterate_estimators
from texbench.descriptors.base import (
    Descriptor,
    DescriptorTags,
    RawFeatures,
    convert_to_float,
    overrides_fit,
)
from texbench.io.image import Image
from texbench.transforms.masking import crop_to_inscribed_rectangle


def convert_to_descriptor(transformer: BaseEstimator) -> Descriptor:
    """Return `transformer` as a `Descriptor`, wrapping it in `TransformerAdapter` if necessary.

    A `Descriptor` is returned unchanged, unless it overrides `fit` or `transform`.
    """
    if isinstance(transformer, Descriptor) and not overrides_fit(transformer):
        return transformer
    return TransformerAdapter(transformer)


class TransformerAdapter(Descriptor):
    """A scikit-learn transformer of a list of images, as a descriptor.

    It reads RGB if any descriptor nested in it does. If it requires fitting, its raw features are
    the images themselves.

    Parameters
    ----------
    transformer : estimator
        For example a `Pipeline` or a `FeatureUnion`.
    """

    def __init__(self, transformer: BaseEstimator) -> None:
        self.transformer = transformer

    @override
    def get_tags(self) -> DescriptorTags:
        nested_tags = [descriptor.get_tags() for descriptor in self._list_descriptors()]
        is_rgb = any(tags.input == "rgb" for tags in nested_tags) or any(
            getattr(estimator, "wants_color", False)
            for estimator in iterate_estimators(self.transformer)
        )
        requires_fit = get_tags(self.transformer).requires_fit
        return DescriptorTags(
            input="rgb" if is_rgb else "grey",
            requires_fit=requires_fit,
            uses_intensity_range=any(tags.uses_intensity_range for tags in nested_tags),
            cacheable=not requires_fit,
        )

    @override
    def depends_on(self) -> dict[str, str]:
        return {**descriptor.depends_on() for descriptor in self._list_descriptors()}

    @override
    def learn(self, raw: RawFeatures, labels: Array) -> None:
        self.transformer_ = clone(self.transformer).fit(self._convert_images(raw), labels)  # type: ignore[arg-type]

    @override
    def features(self, raw: RawFeatures) -> Array:
        if self.get_tags().requires_fit:
            raw = self.transformer_.transform(self._convert_images(raw))  # type: ignore[arg-type]
        return np.array(raw, float)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the feature names of `transformer`. `input_features` is ignored."""
        return getattr(self, "transformer_", self.transformer).get_feature_names_out()

    @override
    def _extract_images(self, images: list[Image]) -> RawFeatures:
        if self.get_tags().requires_fit:
            return images  # type: ignore[return-value]
        # One call for each image, because the cache requires features independent of the batch.
        inputs = self._convert_images(images)
        return [np.asarray(self.transformer.transform([image]))[0] for image in inputs]

    def _list_descriptors(self) -> list[Descriptor]:
        estimators = iterate_estimators(self.transformer)
        return [estimator for estimator in estimators if isinstance(estimator, Descriptor)]

    def _convert_images(self, images: Sequence[Image]) -> list[Image] | list[Array]:
        """Return `images` unchanged for nested descriptors, or else as cropped float arrays."""
        if _starts_with_descriptors(self.transformer):
            return list(images)
        is_rgb = self.get_tags().input == "rgb"
        return [convert_to_float(crop_to_inscribed_rectangle(image), is_rgb) for image in images]


def _starts_with_descriptors(transformer: object) -> bool:
    """Return whether each input step of `transformer` is a `Descriptor` that needs no adapter."""
    if isinstance(transformer, Pipeline):
        return _starts_with_descriptors(transformer[0])
    if isinstance(transformer, FeatureUnion):
        return all(_starts_with_descriptors(part) for _, part in transformer.transformer_list)
    return isinstance(transformer, Descriptor) and not overrides_fit(transformer)
