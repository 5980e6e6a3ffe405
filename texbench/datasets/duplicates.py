"""Detection of identical images at any bit depth."""

from dataclasses import replace

import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import Dataset
from texbench.datasets.discovery import format_exclusion_note

_LABEL_CONFLICT = "identical images have different labels"


def find_first_duplicates(data: Dataset) -> np.ndarray:
    """Return, for each image of `data`, the index of the first image that is identical to it."""
    first_by_key: dict[bytes | str, int] = {}
    keys = (
        ref.get_fingerprint().digest if ref.get_fingerprint else ref.digest for ref in data.images
    )
    return np.array([first_by_key.setdefault(key, i) for i, key in enumerate(keys)])


def remove_duplicates(data: Dataset) -> Dataset:
    """Keep only the first of each set of identical images in `data`.

    A data set with a predefined split keeps all its images, and conflicting labels are a warning.
    """
    first_indices = find_first_duplicates(data)
    names = [image.name for image in data.images]
    pairs = {i: f"{names[i]} = {names[j]}" for i, j in enumerate(first_indices) if i != j}
    conflicts = [pairs[i] for i in pairs if data.labels[i] != data.labels[first_indices[i]]]
    if data.problems:
        notes = list(data.notes)
        if conflicts:
            notes.append(f"Warning: {_LABEL_CONFLICT}: {format_truncated_list(conflicts, 3)}.")
        return replace(data, notes=notes)
    if conflicts:
        raise InputError(f"{_LABEL_CONFLICT}: {format_truncated_list(conflicts, 20)}")
    if not pairs:
        return data
    note = format_exclusion_note(list(pairs.values()), "duplicates; identical images count once")
    return replace(data.take(np.unique(first_indices)), notes=[*data.notes, note])
