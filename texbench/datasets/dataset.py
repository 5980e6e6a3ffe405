"""The data model of every source: labelled images and their train/test splits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike
lazy import pandas as pd

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest
from texbench.datasets.image_ref import ImageRef
from texbench.io.arrays import ImageBatch, Masks, as_images
from texbench.io.intensity_range import IntensityRanges

AS_GIVEN_SUFFIX = " as given"


class Split(NamedTuple):
    """The indices of the training images and of the test images."""

    train: Array
    test: Array


def compute_splits_digest(splits: Iterable[Split]) -> str:
    """Return the SHA-256 digest of the training and test indices of all `splits`."""
    return compute_digest(*(indices for split in splits for indices in split))


@dataclass
class Problem:
    """A named list of splits of one kind, reported as one column of a results table."""

    name: str
    splits: list[Split]
    kind: Literal["given", "random", "folds"] = "given"  # folds test every image equally often
    train_per_class: int | None = None

    @property
    def has_leakage(self) -> bool:
        """Whether this is a predefined split that still tests duplicates of its training images."""
        return self.name.endswith(AS_GIVEN_SUFFIX)

    @cached_property
    def test_indices(self) -> Array:
        """The concatenated test indices of all splits."""
        return np.concatenate([split.test for split in self.splits])

    @cached_property
    def test_sizes(self) -> Array:
        """The number of test images in each split."""
        return np.array([len(split.test) for split in self.splits])

    @cached_property
    def test_offsets(self) -> Array:
        """The offset of each split in `test_indices`."""
        return np.cumsum(self.test_sizes) - self.test_sizes

    @cached_property
    def digest(self) -> str:
        """The SHA-256 digest of the splits."""
        return compute_splits_digest(self.splits)


@dataclass
class Dataset:
    """Labelled images, with optional groups and splits. Create one with `Dataset.from_arrays`.

    Parameters
    ----------
    title : str
        The name of the data set in tables and messages.
    images : list of ImageRef
        References to the images, which are decoded on demand.
    classes : list of str
        The class names.
    labels : ndarray of shape (n_images,)
        Each image's index in `classes`.
    problems : list of Problem, default=[]
        The splits. Each problem is one column of a results table.
    groups : ndarray of shape (n_images,), default=None
        Each image's group index. No group is in both the training and the test set of a split.
    has_inferred_groups : bool, default=False
        Whether `groups` comes from near-duplicate detection and not from the source.
    notes : list of str, default=[]
        Messages on how the data set was read and which files were excluded.
    near_duplicate_groups : ndarray of shape (n_images,), default=None
        Near-duplicate clusters, joined with `groups`, that do not define the splits.
        Cross-validation inside a fit holds out each cluster as a unit.
    intensity_ranges : dict, default={}
        The intensity range of each sample type, specified or inferred once for the data set.
    """

    title: str
    images: list[ImageRef]
    classes: list[str]
    labels: Array
    problems: list[Problem] = field(default_factory=list)
    groups: Array | None = None
    has_inferred_groups: bool = False
    notes: list[str] = field(default_factory=list)
    near_duplicate_groups: Array | None = None
    intensity_ranges: IntensityRanges = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        images: ImageBatch,
        labels: ArrayLike,
        groups: ArrayLike | None = None,
        masks: Masks = None,
        title: str = "images",
    ) -> Dataset:
        """Create a data set from images in memory.

        Parameters
        ----------
        images : ndarray or sequence of ndarray
            A stack of images, or a list of images of any sizes.
        labels : array-like of shape (n_images,)
            The class label of each image.
        groups : array-like of shape (n_images,), default=None
            The group of each image, such as its specimen. Splits never divide a group.
        masks : ndarray or sequence of ndarray, default=None
            A mask for each image, nonzero at the pixels to include.
        title : str, default="images"
            The name of the data set in tables and messages.

        Returns
        -------
        Dataset
            A data set that `evaluate` and `train` accept as a protocol.

        Examples
        --------
        >>> Dataset.from_arrays(np.zeros((3, 16, 16), np.uint8), ["oak", "ash", "oak"]).classes
        ['ash', 'oak']
        """
        refs = [
            ImageRef.from_image(str(i), image) for i, image in enumerate(as_images(images, masks))
        ]
        classes, label_indices = _encode_column("label", labels, len(refs))
        group_indices = None if groups is None else _encode_column("group", groups, len(refs))[1]
        return cls(title, refs, classes, label_indices, groups=group_indices)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 digest of the images, class names and labels."""
        return compute_digest([image.digest for image in self.images], self.classes, self.labels)

    @property
    def training_indices(self) -> Array:
        """The training indices of the first predefined split, or all indices if there is none."""
        is_predefined = self.problems and self.problems[0].kind == "given"
        return self.problems[0].splits[0].train if is_predefined else np.arange(len(self.images))

    def get_band_count(self) -> int | None:
        """Return the band count that multi-band images must share, or None for grey and RGB."""
        if (first := next((image for image in self.images if image.is_multiband), None)) is None:
            return None
        for image in self.images:
            if (3 if image.band_count == 1 else image.band_count) != first.band_count:
                raise InputError(
                    f"{first.name} has {first.band_count} bands, but {image.name} has"
                    f" {image.band_count}; select bands that all images have, as in bands=[1,2,3]"
                )
        return first.band_count

    def get_fit_groups(self, indices: Array | slice) -> Array | None:
        """Return the groups at `indices`, which cross-validation inside a fit must not divide."""
        groups = self.groups if self.near_duplicate_groups is None else self.near_duplicate_groups
        return None if groups is None else groups[indices]

    def take(self, indices: Array | list[int]) -> Dataset:
        """Return the images at `indices`, with the same classes and no splits."""
        clusters = self.near_duplicate_groups
        return replace(
            self,
            images=[self.images[i] for i in indices],
            labels=self.labels[indices],
            problems=[],
            groups=None if self.groups is None else self.groups[indices],
            notes=list(self.notes),
            near_duplicate_groups=None if clusters is None else clusters[indices],
        )

    def drop_empty_classes(self) -> Dataset:
        """Return the data set with only the classes that have an image."""
        class_indices, labels = np.unique(self.labels, return_inverse=True)
        return replace(self, classes=[self.classes[i] for i in class_indices], labels=labels)


def _encode_column(name: str, values: ArrayLike, image_count: int) -> tuple[list[str], Array]:
    """Return the sorted unique `values` as strings, and each value's index among them."""
    column = np.asarray(values, object)
    if (missing_count := np.sum(pd.isna(column))) or column.shape != (image_count,):
        raise InputError(
            f"{name}s must contain one {name} for each of the {image_count} images, got shape"
            f" {column.shape} with {missing_count} missing values"
        )
    indices, unique_values = pd.factorize(column, sort=True)
    return list(map(str, unique_values)), indices.astype(np.int64)


@dataclass
class Listing:
    """The files, labels, splits and groups that a layout defines, before any image is read."""

    files: dict[str, Path]  # keyed by display name
    labels: Sequence[str]
    problems: list[Problem] = field(default_factory=list)
    groups: Sequence[str] | None = None

    def to_dataset(self, title: str, images: list[ImageRef], notes: Sequence[str] = ()) -> Dataset:
        """Return a data set with `title`, `notes` and `images`, in the order of `files`."""
        classes, labels = encode_labels(self.labels)
        groups = None if self.groups is None else encode_labels(self.groups)[1]
        return Dataset(title, images, classes, labels, self.problems, groups, notes=list(notes))


def encode_labels(names: Sequence[str]) -> tuple[list[str], Array]:
    """Return the sorted unique `names`, and each name's index among them."""
    unique_names = sorted(set(names))
    return unique_names, find_indices(names, unique_names)


def find_indices(names: Iterable[str], all_names: Iterable[str]) -> Array:
    """Return the index of each of `names` in `all_names`."""
    index_by_name = {name: index for index, name in enumerate(all_names)}
    return np.array([index_by_name[name] for name in names], np.int64)
