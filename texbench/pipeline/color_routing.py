"""Routing between a colour method and its luma method, for sets that mix grey and colour images.

To a colour descriptor a grey image differs from every colour image, so the presence of colour
would decide the class, whatever the texture. The luma method is the same method without colour,
trained on every image.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray as Array

from texbench.classifiers.base import sample_stratified
from texbench.classifiers.kernel_ridge import KernelRidge
from texbench.datasets.dataset import Dataset

MAX_PAIR_ERROR_RATE = 0.25  # of leave-one-out nearest neighbours in two classes; chance is 0.5
_MAX_SAMPLED_IMAGES = 1000


class ColorRouting(NamedTuple):
    """The rule that selects the luma method or the colour method for an image.

    By default, grey images go to the luma method and colour images to the colour method.

    Attributes
    ----------
    uses_color : bool
        False if colour images are a minority in their training classes. The luma method then
        classifies every image.
    grey_classes : tuple of int
        Mostly grey classes that the luma separates from every colour class. The colour method
        cannot recognise them in colour, so a colour image keeps such a label from the luma method.
    ambiguous_classes : tuple of int
        Colour classes that differ from a grey class only by having colour. A grey image with such
        a label from the luma method goes to the colour method.
    """

    uses_color: bool = True
    grey_classes: tuple[int, ...] = ()
    ambiguous_classes: tuple[int, ...] = ()

    @classmethod
    def fit(cls, has_color: Array, labels: Array, get_luma_features: Callable[[], Array]) -> Self:
        """Fit the rule to `has_color` and `labels` of the training images.

        `get_luma_features` is called only if there is a grey class.
        """
        color_fractions = _compute_color_fractions(has_color, labels)
        if not has_color.any() or color_fractions[labels[has_color]].mean() < 0.5:
            return cls(uses_color=False)
        if not (grey_classes := find_grey_classes(has_color, labels)):
            return cls()
        rows = sample_stratified(labels, _MAX_SAMPLED_IMAGES)
        distances = KernelRidge().compute_distances(get_luma_features()[rows])
        np.fill_diagonal(distances, np.inf)
        pairs = product(grey_classes, np.setdiff1d(labels, grey_classes).tolist())
        ambiguous = {*pair for pair in pairs if _is_ambiguous(distances, labels[rows], pair)}
        separable = tuple(label for label in grey_classes if label not in ambiguous)
        return cls(True, separable, tuple(sorted(ambiguous - {*grey_classes})))

    def requires_luma(self, has_color: Array) -> Array:
        """Return a mask of the images that need the luma method's label, given `has_color`."""
        return ~has_color | (not self.uses_color or bool(self.grey_classes))

    def requires_color(self, has_color: Array, luma_labels: Array) -> Array:
        """Return a mask of the images that take the colour method's label, given `has_color`.

        `luma_labels` can hold any value where `requires_luma` is False.
        """
        for_color = self.uses_color & ~np.isin(luma_labels, self.grey_classes)
        return np.where(has_color, for_color, np.isin(luma_labels, self.ambiguous_classes))


def get_color_flags(data: Dataset) -> Array:
    """Return whether each image of `data` has colour. It requires `add_image_statistics`."""
    return np.array([bool(ref.statistics and ref.statistics.has_color) for ref in data.images])


def find_grey_classes(has_color: Array, labels: Array) -> list[int]:
    """Return the `labels` whose images are mostly grey, if `has_color` is True for any image."""
    is_grey = _compute_color_fractions(has_color, labels) < 0.5
    return [label for label in np.unique(labels).tolist() if has_color.any() and is_grey[label]]


def _compute_color_fractions(has_color: Array, labels: Array) -> Array:
    return np.bincount(labels, has_color) / np.bincount(labels).clip(1)


def _is_ambiguous(distances: Array, labels: Array, pair: tuple[int, int]) -> bool:
    """Return whether nearest neighbours confuse two classes. A tie counts as an error."""
    error_rates = []
    for label, other_label in pair, pair[::-1]:
        rows = distances[labels == label]
        if len(rows) > 1:
            nearest, nearest_other = (
                rows[:, labels == c].min(1, initial=np.inf) for c in (label, other_label)
            )
            error_rates.append(np.mean(nearest_other <= nearest + 1e-12))
    return bool(error_rates) and bool(np.mean(error_rates) > MAX_PAIR_ERROR_RATE)
