"""Train/test splitters. A split depends on the seed, labels and groups, never on the method."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike
lazy from sklearn.model_selection import LeaveOneGroupOut, StratifiedGroupKFold, StratifiedKFold

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench._utils.validation import check_integer
from texbench.datasets.dataset import Dataset, Problem, Split

MAX_SPLITS = 10_000


class GivenSplits:
    """Predefined train/test splits.

    Parameters
    ----------
    splits : iterable of (array-like, array-like), default=None
        Pairs of training and test indices, such as a scikit-learn splitter's `split` yields. No
        image or group may be in both sets of a pair. None selects the data set's predefined splits.

    Attributes
    ----------
    splits : list of Split
        The pairs as arrays.
    """

    def __init__(self, splits: Iterable[tuple[ArrayLike, ArrayLike]] | None = None) -> None:
        pairs = [] if splits is None else splits
        self.splits = [Split(np.asarray(train), np.asarray(test)) for train, test in pairs]

    def make_problems(self, data: Dataset, seed: int) -> list[Problem]:
        """Validate the splits against `data`, and return them as problems. `seed` is unused."""
        if not self.splits:
            if not data.problems:
                raise InputError(f"{data.title} has no predefined split; pass GivenSplits(splits)")
            return data.problems
        image_count = len(data.labels)
        for index, (train, test) in enumerate(self.splits):
            for indices in train, test:
                is_index_array = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
                if not (is_index_array and 0 <= indices.min() <= indices.max() < image_count):
                    raise InputError(
                        f"splits[{index}] must be two non-empty lists of indices from 0 to"
                        f" {image_count - 1}"
                    )
            for unit, ids in ("image", np.arange(image_count)), ("group", data.groups):
                if ids is not None and len(shared := np.intersect1d(ids[test], ids[train])):
                    raise InputError(
                        f"splits[{index}] has the same {unit} in both train and test:"
                        f" index {shared[0]}"
                    )
        return [Problem("given", self.splits)]


@dataclass(frozen=True)
class RandomSplits:
    """Repeated stratified random splits, which never divide a group.

    The images outside the training set form the test set, except those that share a group with a
    training image.

    Parameters
    ----------
    train_per_class : int or sequence of int, default=None
        The number of training images per class. A sequence creates one problem per value. None
        selects half of each class, rounded up.
    repeats : int, default=10
        The number of splits per problem, at most 10,000.
    """

    train_per_class: int | Sequence[int] | None = None
    repeats: int = 10

    def __post_init__(self) -> None:
        sizes = self.train_sizes
        if self.train_per_class is not None:
            for size in sizes or [0]:
                check_integer("protocol.train_per_class", size, 1)
        if len(set(sizes)) < len(sizes):
            raise InputError(f"protocol.train_per_class must not contain duplicates, got {sizes}")
        if isinstance(self.train_per_class, Iterable):
            object.__setattr__(self, "train_per_class", tuple(sizes))  # hashable
        check_integer("protocol.repeats", self.repeats, 1, MAX_SPLITS)

    @property
    def train_sizes(self) -> list[int | None]:
        """The values of `train_per_class` as a list."""
        return np.atleast_1d(np.array(self.train_per_class, object)).tolist()

    def make_problems(self, data: Dataset, seed: int) -> list[Problem]:
        """Return one problem of `data` per training size, drawn with `seed`."""
        return [make_random_problem(data, size, self.repeats, seed) for size in self.train_sizes]


@dataclass(frozen=True)
class Folds:
    """Shuffled, stratified k-fold cross-validation, which never divides a group.

    Parameters
    ----------
    folds : int, default=5
        The number of folds, at least 2.
    repeats : int, default=1
        The number of repetitions, each with a new shuffle. `folds * repeats` is at most 10,000.
    """

    folds: int = 5
    repeats: int = 1

    def __post_init__(self) -> None:
        check_integer("protocol.folds", self.folds, 2, MAX_SPLITS)
        check_integer("protocol.repeats", self.repeats, 1, MAX_SPLITS // self.folds)

    def make_problems(self, data: Dataset, seed: int) -> list[Problem]:
        """Return one problem with all folds of `data`, shuffled with `seed`."""
        setting = f"protocol.folds={self.folds}"
        _check_class_sizes(data, self.folds, setting)
        if data.groups is not None and (count := len(np.unique(data.groups))) < self.folds:
            raise InputError(f"{setting} requires at least {self.folds} groups, got {count}")
        k_fold = StratifiedKFold if data.groups is None else StratifiedGroupKFold
        random_state = np.random.RandomState(seed % 2**32)
        splitter = k_fold(self.folds, shuffle=True, random_state=random_state)
        splits = [
            Split(train, test)
            for _ in range(self.repeats)
            for train, test in splitter.split(data.labels, data.labels, data.groups)
            if len(test)
        ]
        return [Problem(f"{self.folds} folds", splits, "folds")]


@dataclass(frozen=True)
class GroupsOut:
    """Leave-one-group-out cross-validation. The data set must have 2 to 10,000 groups."""

    def make_problems(self, data: Dataset, seed: int) -> list[Problem]:
        """Return one problem with a split for each group of `data`. `seed` is unused."""
        setting = "protocol.folds=groups (GroupsOut)"
        if data.groups is None:
            raise InputError(f"{setting} requires a group per image; {data.title} has no groups")
        if not 2 <= (count := len(np.unique(data.groups))) <= MAX_SPLITS:
            raise InputError(f"{setting} requires 2 to {MAX_SPLITS:,} groups, got {count}")
        pairs = LeaveOneGroupOut().split(data.labels, groups=data.groups)
        return [Problem("one group out", [Split(train, test) for train, test in pairs], "folds")]


type Splitter = GivenSplits | RandomSplits | Folds | GroupsOut


def make_random_problem(
    data: Dataset, train_per_class: int | None, repeats: int, seed: int
) -> Problem:
    """Draw `repeats` splits with `train_per_class` training images per class, or half if None.

    `data` holds the images, and `seed` determines the splits.
    """
    min_count = train_per_class or 1
    setting = f"protocol.train_per_class={train_per_class}" if train_per_class else "a 50/50 split"
    _check_class_sizes(data, min_count + 1, setting)
    sizes = np.bincount(data.labels)
    quota = np.full_like(sizes, train_per_class) if train_per_class else -(-sizes // 2)
    splits = []
    for repeat in range(repeats):
        rng = np.random.default_rng([seed, train_per_class or 0, repeat])
        order = rng.permutation(len(data.labels))
        if data.groups is None:
            train = _select_first_per_class(order, data.labels, quota)
            splits.append(Split(train, np.setdiff1d(order, train)))
            continue
        if data.has_inferred_groups:
            is_eligible = _select_train_clusters(order, data.labels, data.groups, quota, min_count)
        else:
            is_eligible = _select_train_groups(data, data.groups, quota, min_count, rng)
        max_counts = quota if train_per_class else sizes
        train = _select_first_per_class(order[is_eligible[order]], data.labels, max_counts)
        splits.append(Split(train, np.flatnonzero(~is_eligible)))
    name = f"N={train_per_class}" if train_per_class else "half"
    return Problem(name, splits, "random", train_per_class and int(train_per_class))


def _check_class_sizes(data: Dataset, min_size: int, setting: str) -> None:
    """Require at least `min_size` images in each class. `setting` names the cause in the error."""
    sizes = np.bincount(data.labels)
    if details := [f"{data.classes[c]} has {sizes[c]}" for c in np.flatnonzero(sizes < min_size)]:
        raise InputError(
            f"{setting} requires at least {min_size} distinct images per class, but"
            f" {format_truncated_list(details)}"
        )


def _select_first_per_class(order: Array, labels: Array, quota: Array) -> Array:
    """Return the sorted indices of the first `quota[c]` images of each class c in `order`."""
    indices = order[np.argsort(labels[order], kind="stable")]
    classes = labels[indices]
    rank = np.arange(len(classes)) - np.searchsorted(classes, classes)
    return np.sort(indices[rank < quota[classes]])


def _select_train_clusters(
    order: Array, labels: Array, clusters: Array, quota: Array, min_count: int
) -> Array:
    """Return a mask of the images in the near-duplicate clusters that are selected for training.

    Each cluster lies within one class and is ranked by its first image's position in `order`, so a
    class without near-duplicates is split exactly as it would be without groups. In each class,
    the last cluster whose removal leaves `min_count` images is reserved for the test set.
    """
    _, first_indices, sizes = np.unique(clusters, return_index=True, return_counts=True)
    ranking = np.lexsort((np.argsort(order)[first_indices], labels[first_indices]))
    class_offsets = np.cumsum(np.bincount(labels[first_indices]))[:-1]
    is_selected = np.zeros(len(sizes), bool)
    for label, ids in enumerate(np.split(ranking, class_offsets)):
        ids = np.delete(ids, np.flatnonzero(sizes[ids].sum() - sizes[ids] >= min_count)[-1])
        is_selected[ids] = np.cumsum(sizes[ids]) - sizes[ids] < quota[label]
    return is_selected[clusters]


def _select_train_groups(
    data: Dataset, groups: Array, quota: Array, min_count: int, rng: np.random.Generator
) -> Array:
    """Return a mask of the images in the groups that are selected for training.

    Groups are added in random order while a class is below its `quota`, unless that would leave a
    class without test images. The draw is repeated until each class has `min_count` images.
    """
    counts = np.zeros((groups.max() + 1, len(quota)), int)
    np.add.at(counts, (groups, data.labels), 1)
    sizes = counts.sum(0)
    for _ in range(50):
        is_selected, totals = np.zeros(len(counts), bool), np.zeros_like(quota)
        for group in rng.permutation(len(counts)):
            if counts[group, totals < quota].any() and (totals + counts[group] < sizes).all():
                is_selected[group] = True
                totals += counts[group]
        if (totals >= min_count).all():
            return is_selected[groups]
    names = format_truncated_list([data.classes[c] for c in np.flatnonzero(totals < min_count)])
    raise InputError(f"too few groups for disjoint training and test sets in classes: {names}")
