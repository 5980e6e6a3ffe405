"""A fitted method with its novelty detector, and the training features that a model stores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray as Array
from sklearn.base import BaseEstimator

from texbench._utils.errors import InputError
from texbench._utils.estimators import clone_with_threads
from texbench.classifiers.base import DistanceClassifier, supports_precomputed_distances
from texbench.classifiers.kernel_ridge import KernelRidge
from texbench.classifiers.novelty import NoveltyDetector
from texbench.datasets.dataset import Dataset
from texbench.descriptors.base import Descriptor, RawFeatures
from texbench.descriptors.joined import zip_raw_features
from texbench.io.image import Image
from texbench.models.calibration_crops import compute_effective_area, extract_crop_sets
from texbench.pipeline.features import create_feature_reader, is_composite, list_leaf_descriptors
from texbench.pipeline.fitting import fit_descriptor, predict_labels
from texbench.pipeline.method import Method
from texbench.pipeline.workspace import Workspace

type StackedFeatures = Array | list[StackedFeatures]  # a composite has one item for each part


class Predictions(NamedTuple):
    """A model's output for a sequence of images."""

    labels: Array  # class indices
    scores: Array
    known: Array


@dataclass(eq=False)
class CalibratedMethod:
    """A fitted descriptor, classifier and novelty detector.

    Attributes
    ----------
    descriptor : Descriptor
    classifier : estimator or None
        None if there is one class.
    detector : NoveltyDetector
    stored_indices : ndarray
        The training images whose features are stored: those that distances are measured to, or
        all of them for a third-party classifier, which a library upgrade can require refitting.
    stored_labels : ndarray or None
        Their labels, for that refit.
    raw_features, features : ndarray or None
        Exactly one is set. Raw counts are far smaller than feature vectors, so the vectors are
        stored only for a descriptor that learns.
    """

    descriptor: Descriptor
    classifier: BaseEstimator | None
    detector: NoveltyDetector
    stored_indices: Array
    stored_labels: Array | None = None
    raw_features: StackedFeatures | None = None
    features: Array | None = None

    @classmethod
    def fit(cls, method: Method, data: Dataset, area: int, workspace: Workspace) -> Self:
        """Fit `method` on all the images of `data`, whose median effective area is `area`."""
        indices, classifier = np.arange(len(data.labels)), None
        descriptor = clone_with_threads(method.extractor, workspace.thread_count)
        read_features = create_feature_reader(descriptor, data.images, workspace)
        descriptor, features = fit_descriptor(descriptor, read_features, data, indices)
        if len(data.classes) > 1:
            classifier = clone_with_threads(
                method.make_classifier(data.classes), workspace.thread_count
            )
            classifier.fit(features, data.labels)
        crop_sets = extract_crop_sets(
            descriptor, data, area, features.shape[1], workspace.thread_count
        )
        detector = NoveltyDetector().calibrate_thresholds(
            features, data.labels, data.get_fit_groups(indices), area, crop_sets
        )
        fitted = cls(descriptor, classifier, detector, indices)
        if classifier is None or supports_precomputed_distances(classifier):
            references = [item.reference_indices_ for item in fitted._get_distance_classifiers()]
            fitted.stored_indices = np.unique(np.concatenate(references))
        else:
            fitted.stored_labels = data.labels
        if any(leaf.get_tags().requires_fit for leaf in list_leaf_descriptors([descriptor])):
            fitted.features = features[fitted.stored_indices]
        else:
            raw = [row for block in read_features(fitted.stored_indices) for row in block]
            fitted.raw_features = _stack_raw_features(descriptor, raw)
        return fitted

    def predict(self, images: Sequence[Image]) -> Predictions:
        """Classify decoded images."""
        self._restore_references()
        features = self.descriptor.compute_features(self.descriptor.extract(images))
        if features.shape[1] != self.detector.n_features_in_:
            raise InputError(
                f"{images[0].name} has {features.shape[1]} features, but the training images have"
                f" {self.detector.n_features_in_}; check that it has their size"
            )
        areas = np.array([compute_effective_area(image) for image in images])
        novelty_margins = self.detector.score_samples(features, areas)
        known = novelty_margins >= 0
        if self.classifier is None:
            return Predictions(np.zeros(len(features), int), novelty_margins, known)
        return Predictions(*predict_labels(self.classifier, features), known)

    def _get_distance_classifiers(self) -> list[DistanceClassifier]:
        if supports_precomputed_distances(self.classifier):
            return [self.classifier, self.detector]
        return [self.detector]

    def _restore_references(self) -> None:
        """Give the classifiers their training vectors on first use, as a file stores them once."""
        if hasattr(self.detector, "references_cache_"):
            return
        features = self.features
        if self.raw_features is not None:
            features = self.descriptor.compute_features(_unstack_raw_features(self.raw_features))
        assert features is not None
        first, *_ = classifiers = self._get_distance_classifiers()
        for classifier in classifiers:
            indices = classifier.reference_indices_
            can_share = type(first) is KernelRidge and classifier is not first
            if can_share and np.array_equal(indices, first.reference_indices_):
                classifier.references_cache_ = first.references_cache_
            elif np.array_equal(indices, self.stored_indices):
                classifier.set_references(features)
            else:
                classifier.set_references(features[np.searchsorted(self.stored_indices, indices)])


def _stack_raw_features(descriptor: Descriptor, raw: RawFeatures) -> StackedFeatures:
    if not is_composite(descriptor):
        return np.array(raw)
    return list(
        map(_stack_raw_features, descriptor.get_parts(), zip(*raw, strict=True), strict=True)
    )


def _unstack_raw_features(stacked: StackedFeatures) -> RawFeatures:
    if isinstance(stacked, Array):
        return stacked
    return zip_raw_features(list(map(_unstack_raw_features, stacked)))
