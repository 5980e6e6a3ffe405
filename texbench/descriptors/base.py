"""The base class of all descriptors, and the tags that declare a descriptor's requirements."""

import inspect
from collections.abc import Sequence
from copy import deepcopy
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from texbench._utils.errors import InputError
from texbench._utils.parallel import make_batch_slices, parallel_map, resolve_thread_count
from texbench.io.arrays import ImageBatch, Masks, as_images
from texbench.io.image import Image
from texbench.io.intensity_range import (
    assign_intensity_range,
    infer_intensity_ranges,
    measure_intensity,
)
from texbench.transforms.masking import crop_to_inscribed_rectangle
lazy from texbench.descriptors.per_band import expand_bands  # it subclasses Descriptor

type RawFeatures = Sequence[Array] | Array  # the result of `extract`: one array for each image


class DescriptorTags(NamedTuple):
    """A descriptor's input type, fitting requirements and output properties.

    Attributes
    ----------
    input : {"grey", "rgb", "bands"}
        The input type. A grey descriptor reads the luma of an RGB image, and is applied to each
        band of a multi-band image.
    requires_fit : bool
        Whether it learns from the training images, so that each split fits its own copy.
    requires_labels : bool
        Whether fitting uses the labels.
    fit_parameters : tuple of str
        The parameters that `extract` does not read. They are excluded from its cache key.
    uses_intensity_range : bool
        Whether its features depend on the intensity range (black and white levels).
    signed_features : bool
        Whether its features can be negative, which the chi-square distance does not allow.
    cacheable : bool
        Whether `extract` returns arrays that the feature cache can store.
    default_classifier : str
        The option of the `classifier` config group that a `Method` uses by default.
    """

    input: Literal["grey", "rgb", "bands"] = "grey"
    requires_fit: bool = False
    requires_labels: bool = True
    fit_parameters: tuple[str, ...] = ()
    uses_intensity_range: bool = False
    signed_features: bool = False
    cacheable: bool = True
    default_classifier: str = "nn_chi2"


class Descriptor(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from images to feature vectors.

    A subclass needs only `describe`. This class supplies validation, batching, threads and masks.

    The transform has two steps. `extract` processes each image independently, so its raw features
    are cached and shared by all splits. `features` converts them to vectors, using any state that
    `learn` fitted on the training images.

    Attributes
    ----------
    wants_color : bool
        Set it to True for `describe` to receive RGB, and not the luma.
    n_jobs : int or None
        The number of threads; all cores by default.

    Examples
    --------
    >>> class Contrast(Descriptor):
    ...     def describe(self, image):
    ...         return [image.std()]
    >>> Contrast().transform([np.eye(2)]).tolist()
    [[0.5]]
    """

    wants_color = False
    n_jobs: int | None = None

    # Methods for subclasses to override

    def describe(self, image: Array) -> Array:
        """Compute the raw features of one image. It is called from several threads at once.

        A masked image is cropped to the largest rectangle inside its mask. To use the whole mask,
        add a parameter named `mask`: it receives a boolean array, or None.

        Parameters
        ----------
        image : float64 ndarray
            The shape is (height, width), or (height, width, 3) with `wants_color`.

        Returns
        -------
        ndarray
            The feature vector, or any array that `learn` and `features` accept.
        """
        raise NotImplementedError

    def learn(self, raw: RawFeatures, labels: Array) -> None:
        """Fit state to the training images. If this is overridden, each split fits its own copy.

        Parameters
        ----------
        raw : sequence of ndarray
            The result of `describe` for each training image.
        labels : ndarray of shape (n_images,)
            Their labels.
        """

    def features(self, raw: RawFeatures) -> Array:
        """Convert raw features to feature vectors.

        Parameters
        ----------
        raw : sequence of ndarray
            The result of `describe` for each image.

        Returns
        -------
        ndarray of shape (n_images, n_features)
        """
        return np.array(raw, float)

    def depends_on(self) -> dict[str, str]:
        """Return the dependencies of the features, other than the parameters and the code.

        Returns
        -------
        dict of str to str
            For example a data file's name and digest. It is part of cache keys and run records.
        """
        return {}

    def get_tags(self) -> DescriptorTags:
        """Return the tags. By default they follow from `wants_color` and from overriding `learn`.

        Returns
        -------
        DescriptorTags
        """
        requires_fit = type(self).learn is not Descriptor.learn
        return DescriptorTags("rgb" if self.wants_color else "grey", requires_fit)

    def check_parameters(self) -> None:
        """Raise `InputError` if a parameter is invalid."""

    def get_grey_equivalent(self) -> Descriptor | None:
        """Return the descriptor without its colour-only parts, or None if it has no other parts."""
        return self

    @property
    def feature_count(self) -> int | None:
        """The length of the feature vectors, or None if it is unknown before extraction."""
        return None

    # The scikit-learn interface

    def fit(
        self,
        images: ImageBatch,
        y: ArrayLike | None = None,
        masks: Masks = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit any learned state, and the intensity range if the descriptor uses one.

        Parameters
        ----------
        images : ndarray, or iterable of array-like
            The training images, as for `transform`.
        y : array-like of shape (n_images,), optional
            Their labels.
        masks : sequence of bool arrays or None, optional
            As for `transform`.
        groups : array-like of shape (n_images,), optional
            Images of one group are held out together in any internal cross-validation.

        Returns
        -------
        self
        """
        self.check_parameters()
        tags = self.get_tags()
        if tags.requires_fit or tags.uses_intensity_range:
            batch = self._fit_intensity_ranges(as_images(images, masks))
            if (per_band := self._expand_bands(batch, refit=True)) is not self:
                self.per_band_: Descriptor = per_band.fit(batch, y, groups=groups)
            elif tags.requires_fit:
                self.fit_extracted(self.extract(batch), y, groups)
        return self

    def transform(self, images: ImageBatch, masks: Masks = None) -> Array:
        """Compute a feature vector for each image.

        Parameters
        ----------
        images : ndarray, or iterable of array-like
            A stacked array, or images of any sizes and real dtypes, grey or RGB.
        masks : sequence of bool arrays or None, optional
            For each image, True at the pixels to use.

        Returns
        -------
        float64 ndarray of shape (n_images, n_features)
        """
        batch = as_images(images, masks)
        descriptor = self._expand_bands(batch)
        if descriptor.get_tags().requires_fit:
            descriptor.check_fitted()
        return descriptor.features(descriptor.extract(batch))

    def fit_transform(
        self,
        images: ImageBatch,
        y: ArrayLike | None = None,
        masks: Masks = None,
        groups: ArrayLike | None = None,
    ) -> Array:
        """Fit and transform, extracting each image once.

        Parameters
        ----------
        images, y, masks, groups
            As for `fit`.

        Returns
        -------
        float64 ndarray of shape (n_images, n_features)
        """
        if overrides_fit(self):
            options = {} if masks is None else {"masks": masks}
            return self.fit(images, y, **options).transform(images, **options)  # type: ignore[arg-type]
        batch = as_images(images, masks)
        if self._expand_bands(batch, refit=True) is not self:
            return self.fit(batch, y, groups=groups).transform(batch)
        raw = self.extract(self._fit_intensity_ranges(batch))
        if self.get_tags().requires_fit:
            self.fit_extracted(raw, y, groups)
        return self.features(raw)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.get_tags().requires_fit or type(self).fit is not Descriptor.fit
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def __sklearn_clone__(self) -> Self:
        copy = super().__sklearn_clone__()
        if "n_jobs" in vars(self):  # in a plug-in it need not be a constructor parameter
            copy.n_jobs = self.n_jobs
        return copy

    # Extraction and fitting as separate steps, for the pipeline

    def extract(self, images: ImageBatch, masks: Masks = None) -> RawFeatures:
        """Return the raw features of each of `images`, using only the pixels inside `masks`."""
        batch, tags = as_images(images, masks), self.get_tags()
        if tags.input == "rgb":
            batch = list(map(Image.to_rgb, batch))
        if tags.uses_intensity_range:
            ranges = getattr(self, "intensity_ranges_", None) or _infer_missing_ranges(batch)
            batch = [assign_intensity_range(image, ranges) for image in batch]
        if self.overrides_describe:
            return Descriptor._extract_images(self, batch)
        return self._extract_images(batch)

    def fit_extracted(
        self, raw: RawFeatures, labels: ArrayLike | None, groups: ArrayLike | None = None
    ) -> None:
        """Fit to `raw`, the result of `extract`, with one of `labels` and `groups` per image."""
        if labels is None and not self.get_tags().requires_labels:
            labels = np.zeros(len(raw), int)
        if labels is None or np.shape(labels)[:1] != (len(raw),):
            raise InputError(
                f"y must have one label for each of the {len(raw)} images, got shape"
                f" {None if labels is None else np.shape(labels)}"
            )
        if groups is not None and np.shape(groups) != (len(raw),):
            raise InputError(f"groups has shape {np.shape(groups)}; expected ({len(raw)},)")
        self._fit_raw_features(
            raw, np.asarray(labels), None if groups is None else np.asarray(groups)
        )
        self.fitted_settings_ = self._get_plain_parameters()

    def compute_features(self, raw: RawFeatures) -> Array:
        """Return `features(raw)`, or raise `InputError` unless it is a finite 2-D matrix."""
        is_unlearned_list = isinstance(raw, list) and not self.get_tags().requires_fit
        if is_unlearned_list and len(shapes := {array.shape for array in raw}) > 1:
            raise InputError(
                f"{self} returned feature vectors of different lengths: {sorted(shapes)[:3]}"
            )
        features = self.features(raw)
        if features.ndim != 2 or not np.isfinite(features.sum()):
            raise InputError(
                f"{self} must return one vector of finite numbers for each image, got shape"
                f" {features.shape} with {np.sum(~np.isfinite(features))} non-finite values"
            )
        return features

    def check_fitted(self) -> None:
        """Raise `NotFittedError` unless the descriptor was fitted with its current parameters."""
        check_is_fitted(self)
        parameters = self._get_plain_parameters()
        if getattr(self, "fitted_settings_", parameters) != parameters:
            raise NotFittedError(f"the parameters of {type(self).__name__} changed; fit it again")

    @property
    def overrides_describe(self) -> bool:
        """Whether a subclass defines `describe` after the last batch implementation in the MRO."""
        for cls in type(self).__mro__:
            if "_extract_images" in vars(cls):
                return False
            if "describe" in vars(cls):
                return True
        return False

    def _extract_images(self, images: list[Image]) -> RawFeatures:
        """Call `describe` on each of `images`. Built-in descriptors use batch kernels instead."""
        accepts_mask = "mask" in inspect.signature(self.describe).parameters
        is_rgb = self.get_tags().input == "rgb"

        def describe_image(image: Image) -> Array:
            if not accepts_mask:
                image = crop_to_inscribed_rectangle(image)
            options = {"mask": image.mask} if accepts_mask else {}
            return np.array(self.describe(convert_to_float(image, is_rgb), **options))

        thread_count = resolve_thread_count(self.n_jobs)
        batches = make_batch_slices(len(images), min(64, len(images) // (4 * thread_count)))
        results = parallel_map(
            lambda batch: list(map(describe_image, images[batch])), batches, thread_count
        )
        return [raw for batch in results for raw in batch]

    def _fit_raw_features(self, raw: RawFeatures, labels: Array, groups: Array | None) -> None:
        """Call `learn(raw, labels)`. A descriptor that needs `groups` overrides this method."""
        self.learn(raw, labels)

    def _expand_bands(self, images: list[Image], refit: bool = False) -> Descriptor:
        """Return a per-band descriptor if any of `images` is multi-band, and otherwise `self`.

        A fitted per-band descriptor is reused, unless `refit` is true.
        """
        if refit:
            self.__dict__.pop("per_band_", None)
        if "per_band_" in self.__dict__:
            return self.per_band_
        for image in images:
            if image.band_kind == "multiband":
                return expand_bands(self, image.band_count)
        return self

    def _fit_intensity_ranges(self, images: list[Image]) -> list[Image]:
        if self.get_tags().uses_intensity_range:
            self.__dict__.pop("intensity_ranges_", None)
            if ranges := _infer_missing_ranges(images):
                self.intensity_ranges_ = ranges
        return images

    def _get_plain_parameters(self) -> dict[str, object]:
        """Return the parameters that can be compared by value: not estimators or functions."""
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else deepcopy(value)
            for name, value in self.get_params().items()
            if is_plain_value(value) and not name.endswith("n_jobs")
        }


def convert_to_float(image: Image, is_rgb: bool) -> Array:
    """Return `image` as a new float64 array, with 0 outside its mask.

    The array has three bands if `is_rgb`, and otherwise holds the luma.
    """
    image.check_finite()
    pixels = np.array((image if is_rgb else image.to_grey()).to_array(), float)
    return np.dstack([pixels] * 3) if is_rgb and not image.has_color else pixels


def is_plain_value(value: object) -> bool:
    """Return whether `value` is a scalar, a string, an array, or a nested sequence of scalars."""
    if isinstance(value, list | tuple):
        return all(is_plain_value(item) and not isinstance(item, np.ndarray) for item in value)
    return value is None or isinstance(value, str | int | float | np.generic | np.ndarray)


def overrides_fit(descriptor: Descriptor) -> bool:
    """Return whether the class of `descriptor` overrides `fit` or `transform`.

    The pipeline calls `extract` and `features` directly, which would bypass such an override.
    """
    return any(
        getattr(type(descriptor), name) is not getattr(Descriptor, name)
        for name in ("fit", "transform")
    )


def _infer_missing_ranges(images: list[Image]) -> dict[str, tuple[float, float]]:
    return infer_intensity_ranges(
        measure_intensity(image) for image in images if image.intensity_range is None
    )
