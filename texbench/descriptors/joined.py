"""Weighted concatenation of descriptors, on which the colour and fusion descriptors are built."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from texbench._utils.errors import InputError
from texbench._utils.estimators import clone_with_threads
from texbench._utils.parallel import make_batch_slices
from texbench._utils.validation import check_positive
from texbench.descriptors.adapter import convert_to_descriptor
from texbench.descriptors.base import Descriptor, DescriptorTags, RawFeatures
from texbench.descriptors.learned_shares import RIDGE, learn_weights, select_training_rows
from texbench.io.image import Image

LEARNED = "learned"


class Composite(Descriptor):
    """The base class of descriptors that concatenate the weighted feature vectors of their parts.

    Its raw features are those of its parts, and each part is cached independently.
    """

    n_jobs: int | None

    def declare_parts(self) -> Sequence[BaseEstimator]:
        """Return the descriptors or transformers to concatenate."""
        raise NotImplementedError

    def declare_shares(self) -> Sequence[float] | str | None:
        """Return the parts' relative weights, None for equal weights, or `LEARNED`."""
        return None

    def get_part_names(self) -> list[str]:
        """Return the prefix of each part's feature names."""
        return [f"part{index}" for index in range(len(self.declare_parts()))]

    def get_parts(self) -> list[Descriptor]:
        """Return the fitted parts, or unfitted clones before fitting."""
        return self.parts_ if hasattr(self, "parts_") else self._clone_parts()

    def _clone_parts(self) -> list[Descriptor]:
        parts = [convert_to_descriptor(part) for part in self.declare_parts()]
        return [
            clone(p) if self.n_jobs is None else clone_with_threads(p, self.n_jobs) for p in parts
        ]

    @property
    def learns_shares(self) -> bool:
        """Whether the weights are fitted to the training set."""
        shares = self.declare_shares()
        return isinstance(shares, str) and shares == LEARNED

    @property
    def learns_only_shares(self) -> bool:
        """Whether the weights require fitting and no part does."""
        return self.learns_shares and not any(
            part.get_tags().requires_fit for part in self.get_parts()
        )

    @override
    def get_tags(self) -> DescriptorTags:
        part_tags = [part.get_tags() for part in self.get_parts()]
        trainable_tags = [tags for tags in part_tags if tags.requires_fit]
        classifiers = {tags.default_classifier for tags in part_tags}
        has_common_classifier = len(classifiers) == 1 and not self.learns_shares
        return DescriptorTags(
            input=max((tags.input for tags in part_tags), key=["grey", "rgb", "bands"].index),
            requires_fit=self.learns_shares or bool(trainable_tags),
            requires_labels=self.learns_shares
            or any(tags.requires_labels for tags in trainable_tags),
            uses_intensity_range=any(tags.uses_intensity_range for tags in part_tags),
            signed_features=any(tags.signed_features for tags in part_tags),
            cacheable=all(tags.cacheable for tags in part_tags),
            default_classifier=classifiers.pop() if has_common_classifier else "kernel_ridge",
        )

    @property
    @override
    def feature_count(self) -> int | None:
        counts = [part.feature_count or 0 for part in self.get_parts()]
        return sum(counts) if all(counts) else None

    @override
    def check_parameters(self) -> None:
        for part in self.get_parts():
            part.check_parameters()

    @override
    def get_grey_equivalent(self) -> Descriptor | None:
        parts = self._clone_parts()
        grey_parts = {
            i: grey for i, part in enumerate(parts) if (grey := part.get_grey_equivalent())
        }
        if list(grey_parts.values()) == parts:
            return self
        if len(grey_parts) < 2:
            return next(iter(grey_parts.values()), None)
        shares = LEARNED if self.learns_shares else self._get_weights()[list(grey_parts)].tolist()
        return Joined(list(grey_parts.values()), shares, self.n_jobs)

    @override
    def depends_on(self) -> dict[str, str]:
        return {**part.depends_on() for part in self.get_parts()}

    @override
    def _extract_images(self, images: list[Image]) -> RawFeatures:
        self.check_parameters()
        return zip_raw_features([part.extract(images) for part in self.get_parts()])

    @override
    def _fit_raw_features(self, raw: RawFeatures, labels: Array, groups: Array | None) -> None:
        parts = self._clone_parts()
        for part, part_raw in zip(parts, zip(*raw, strict=True), strict=True):
            if part.get_tags().requires_fit:
                part.fit_extracted(list(part_raw), labels, groups)
        self.parts_ = parts
        if self.learns_shares:
            rows = select_training_rows(labels)
            sample = [raw[row] for row in rows]
            matrices = list(map(RIDGE.compute_distances, self.compute_part_features(sample)))
            self.weights_, self.shares_ = learn_weights(
                matrices, labels[rows], None if groups is None else groups[rows]
            )

    def compute_part_features(self, raw: RawFeatures) -> list[Array]:
        """Return each part's unweighted feature matrix for `raw`, the result of `extract`."""
        by_part = zip(*raw, strict=True)
        return [
            part.compute_features(list(part_raw))
            for part, part_raw in zip(self.get_parts(), by_part, strict=True)
        ]

    def _get_weights(self) -> Array:
        if self.learns_shares:
            return self.weights_
        declared = self.declare_shares()
        shares = (
            np.ones(len(self.declare_parts())) if declared is None else np.array(declared, float)
        )
        return shares / shares.sum()

    @override
    def features(self, raw: RawFeatures) -> Array:
        vectors, weights = np.empty(0), self._get_weights()
        for rows in make_batch_slices(len(raw), 256):  # batches keep the temporaries small
            block = concatenate_weighted(self.compute_part_features(raw[rows]), weights)
            if not rows.start:
                vectors = np.empty((len(raw), block.shape[1]))
            vectors[rows] = block
        return vectors

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the feature names, such as "part0_P8R1_S0". `input_features` is ignored."""
        names = [
            f"{prefix}_{name}"
            for prefix, part in zip(self.get_part_names(), self.get_parts(), strict=True)
            for name in part.get_feature_names_out()
        ]
        return np.array(names, object)


def zip_raw_features(parts: Sequence[RawFeatures]) -> Array:
    """Combine the raw features of `parts` in an object array of shape (n_images, n_parts)."""
    table = np.empty((len(parts[0]), len(parts)), object)
    for column, raw in enumerate(parts):
        for row, part_raw in enumerate(raw):
            table[row, column] = part_raw
    return table


def concatenate_weighted(parts: Sequence[Array], weights: Array) -> Array:
    """Multiply each matrix in `parts` by its entry in `weights`, and concatenate the columns."""
    return np.hstack([part * weight for part, weight in zip(parts, weights, strict=True)])


@dataclass(eq=False, repr=False)
class Joined(Composite):
    """The weighted concatenation of several descriptors.

    In a benchmark, each part uses the same cache entries as when it is evaluated alone.

    Parameters
    ----------
    parts : sequence of estimators, default=()
        Descriptors, or any transformers of images. Their parameters have names such as
        ``part0__radius``.
    shares : sequence of float, "learned" or None, default=None
        The relative weights of the parts' vectors; None makes them equal. With `KernelRidge` and
        `NearestNeighbor`, the parts' distances are weighted by the same factors. "learned" scales
        each part to a mean distance of 1, and selects `shares_` by leave-one-out or
        leave-one-group-out cross-validation.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.

    Attributes
    ----------
    parts_ : list of Descriptor
        The fitted parts, if any part or the shares require fitting.
    shares_ : ndarray of shape (n_parts,)
        Each part's fraction of the mean training distance, with ``shares="learned"``.
    weights_ : ndarray of shape (n_parts,)
        The factor of each part's vectors, with ``shares="learned"``.

    Examples
    --------
    >>> from skimage.data import brick
    >>> from texbench import LBP, LTP
    >>> Joined([LBP(), LTP()], shares=[3, 1]).transform([brick()])[:, :10].sum().round(6).item()
    0.75
    """

    parts: Sequence[BaseEstimator] = ()
    shares: Sequence[float] | str | None = None
    n_jobs: int | None = None

    @override
    def declare_parts(self) -> Sequence[BaseEstimator]:
        is_nonempty_list = isinstance(self.parts, list | tuple) and self.parts
        if not is_nonempty_list or not all(hasattr(part, "transform") for part in self.parts):
            raise InputError(f"parts must be a non-empty list of descriptors, got {self.parts}")
        return self.parts

    @override
    def declare_shares(self) -> Sequence[float] | str | None:
        return self.shares

    @override
    def check_parameters(self) -> None:
        super().check_parameters()
        if self.shares is None or self.learns_shares:
            return
        if np.shape(self.shares) != (len(self.parts),):
            raise InputError(
                f"shares must be {len(self.parts)} numbers or {LEARNED}, got {self.shares}"
            )
        for share in self.shares:
            check_positive("shares", share)

    @override
    def get_params(self, deep: bool = True) -> dict[str, object]:
        parameters: dict[str, object] = super().get_params(deep)
        if deep:
            for name, part in zip(self.get_part_names(), self.parts, strict=True):
                parameters[name] = part
                parameters |= {f"{name}__{key}": value for key, value in part.get_params().items()}
        return parameters
