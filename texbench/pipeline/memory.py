"""An estimate of a run's memory, checked before any feature is extracted."""

import psutil

from texbench._utils.errors import InputError
from texbench.classifiers.base import DistanceClassifier
from texbench.pipeline.method import Method


def check_memory(
    method: Method, vector_count: int, train_count: int, train_advice: str = "fewer images"
) -> None:
    """Raise `InputError` if the features and the classifier exceed the physical memory.

    Parameters
    ----------
    method : Method
        A descriptor with an unknown `feature_count` is assumed to need no memory.
    vector_count : int
        The number of feature vectors held at once.
    train_count : int
        The number of them that the classifier is fitted on; 0 if it is not fitted.
    train_advice : str
        How the user can reduce `train_count`.
    """
    feature_count, classifier = method.extractor.feature_count or 0, method.classifier
    feature_bytes, classifier_bytes = 8 * vector_count * feature_count, 0
    if train_count and isinstance(classifier, DistanceClassifier):
        classifier.check_size(train_count)
        classifier_bytes = classifier.estimate_memory(vector_count, feature_count)
    required_bytes, total_bytes = feature_bytes + classifier_bytes, psutil.virtual_memory().total
    if required_bytes <= total_bytes:
        return
    if classifier_bytes > 3 * feature_bytes:
        advice = "another classifier"
    else:
        has_grid = getattr(method.descriptor, "grid", 1) != 1
        advice = "a smaller descriptor.grid" if has_grid else "fewer bins"
    raise InputError(
        f"{method.label} needs about {required_bytes / 1e9:,.0f} GB of memory for {vector_count:,}"
        f" images of {feature_count:,} bins, but {total_bytes / 1e9:,.0f} GB is installed; use"
        f" {advice}, or {train_advice if vector_count == train_count else 'fewer images'}"
    )
