"""Inference of groups from paths: a directory per patient or specimen, and augmentations."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import Dataset
from texbench.datasets.entries import parse_subset
from texbench.datasets.matching import merge_components
from texbench.datasets.source_names import find_source_keys, is_version_directory

_IDENTIFIER = r"(?:[-_ ]?(?:id)?[-_ ]?\d.*|[-_ ][a-z])"
# These directories are groups even if they recur in every class. A specimen has one class, so
# oak/sample_a and ash/sample_a are two groups. A patient or a slide can have several classes.
_SPECIMEN = re.compile(rf"(?:sample|specimen|object|item|instance|leaf){_IDENTIFIER}", re.I)
_SUBJECT = re.compile(rf"(?:patient|pat|p|subject|sub|case|donor|slide|scan){_IDENTIFIER}", re.I)
_IMAGING_CONDITION = re.compile(r"\d+x|x\d+|(?:scale|view)[-_ ]?\d+|images?|imgs?", re.I)


def group_by_names(data: Dataset) -> Dataset:
    """Return `data` with the groups that its image names give, unless it already has groups."""
    if data.groups is not None:
        return data
    names = [image.name for image in data.images]
    group_ids, notes = infer_name_groups(names, [data.classes[label] for label in data.labels])
    if not notes:
        return data
    group_labels = np.unique(data.labels * len(names) + group_ids) // len(names)
    is_indivisible = (np.bincount(group_labels) == 1) & (np.bincount(data.labels) > 1)
    if is_indivisible.any() and not data.problems:
        indices = np.flatnonzero(is_indivisible[data.labels])
        group_ids[indices] = len(names) + indices
        classes = format_truncated_list([data.classes[c] for c in np.flatnonzero(is_indivisible)])
        notes.append(
            f"Warning: the names in {classes} give one group per class, which is split, and this"
            " can cause data leakage."
        )
    groups = np.unique_inverse(group_ids).inverse_indices
    return replace(data, groups=groups, notes=[*data.notes, *notes])


def infer_name_groups(names: Sequence[str], labels: Sequence[str]) -> tuple[Array, list[str]]:
    """Return each image's group ID, and notes that say what was taken as a group.

    `names` are relative paths, and `labels` are class names. A group's ID is its lowest image
    index, and a group can span classes.
    """
    directory_keys, notes = _find_directory_keys(names, labels)
    source_ids = _encode_keys(find_source_keys(names, labels))
    if len(derived_indices := np.flatnonzero(source_ids != np.arange(len(names)))):
        source_count, index = len(np.unique(source_ids[derived_indices])), derived_indices[0]
        notes.append(
            f"Grouped by file name: {len(derived_indices) + source_count:,} images are"
            f" augmentations of {source_count:,} sources, such as {names[source_ids[index]]} and"
            f" {names[index]}. protocol.group_retakes=false disables this."
        )
    pairs = np.column_stack([derived_indices, source_ids[derived_indices]])
    return _encode_keys(merge_components(_encode_keys(directory_keys), pairs).tolist()), notes


def has_directory_groups(labels_by_name: dict[str, str]) -> bool:
    """Return whether `infer_name_groups` takes any directory in `labels_by_name` as a group."""
    _, notes = _find_directory_keys(list(labels_by_name), list(labels_by_name.values()))
    return bool(notes)


def _encode_keys(keys: Sequence[Hashable]) -> Array:
    """Return the index of the first occurrence of each key."""
    first_indices: dict[Hashable, int] = {}
    return np.array([first_indices.setdefault(key, i) for i, key in enumerate(keys)], np.int64)


def _find_directory_keys(
    names: Sequence[str], labels: Sequence[str]
) -> tuple[list[Hashable], list[str]]:
    """Return a key per image, shared within each class's outermost level of own directories."""
    paths = list(map(_list_candidate_directories, names, labels, strict=True))
    keys: list[Hashable] = list(range(len(names)))
    ungrouped_labels, examples = set(labels), dict[Hashable, str]()
    single_directory_labels = set[str]()
    for depth in range(max(map(len, paths))):
        level = {i: path[depth] for i, path in enumerate(paths) if len(path) > depth}
        directories_by_label = defaultdict(set)
        for index, directory in level.items():
            directories_by_label[labels[index]].add(directory)
        if not _is_group_level(directories_by_label, len(set(labels))):
            continue
        new_labels = {c for c in ungrouped_labels if len(directories_by_label.get(c, ())) > 1}
        if new_labels:
            single_directory_labels |= (ungrouped_labels & directories_by_label.keys()) - new_labels
        ungrouped_labels -= new_labels
        for index, directory in level.items():
            if (label := labels[index]) in new_labels:
                keys[index] = key = (label if _SPECIMEN.fullmatch(directory) else None, directory)
                end = f"/{names[index]}".index(f"/{directory}/") + len(directory)
                examples.setdefault(key, names[index][: end + 1])
    if not examples:
        return keys, []
    notes = [
        f"Grouped by directory: {len(examples):,} groups"
        f" ({format_truncated_list(list(examples.values()), 3)}). {{group}} in protocol.pattern"
        " selects another level, and protocol.group_retakes=false disables this."
    ]
    if single_directory_labels:
        notes.append(
            f"Warning: the images of {format_truncated_list(sorted(single_directory_labels))} are"
            " in one such directory per class, which is split, and this can cause data leakage."
        )
    return keys, notes


def _list_candidate_directories(name: str, label: str) -> list[str]:
    """Return the directories of `name`, except its class and those that are never a group."""
    directories = name.split("/")[:-1]
    if label in directories:
        directories.remove(label)
    return [
        d for d in directories if not (is_version_directory(d) or _IMAGING_CONDITION.fullmatch(d))
    ]


def _is_group_level(directories_by_label: dict[str, set[str]], class_count: int) -> bool:
    """Return whether at least a third of the directory names at one depth identify a sample.

    A name does unless it recurs in most classes without a keyword such as "patient".
    """
    class_counts = Counter(d for names in directories_by_label.values() for d in names)
    if len(set(map(parse_subset, class_counts)) - {None}) > 1 and all(
        map(parse_subset, class_counts)
    ):
        return False  # split directories
    own_count = sum(
        count <= max(1, class_count / 2) or bool(_SPECIMEN.fullmatch(d) or _SUBJECT.fullmatch(d))
        for d, count in class_counts.items()
    )
    return 3 * own_count >= len(class_counts)
