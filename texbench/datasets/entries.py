"""Per-image metadata from a directory layout, a path pattern or a CSV file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import Listing, Problem, Split
from texbench.datasets.discovery import format_exclusion_note

_SUBSET_REGEXES = {
    "train": r"train(?:ing|val)?|learn(?:ing)?",
    "test": r"test(?:ing)?|eval(?:uation)?|hold_?out|held_?out",
    "val": r"val(?:id|idation|idate)?|dev",
}


@dataclass
class Entry:
    """The label of one image, and optionally its group, subset and mask file."""

    label: str
    group: str | None = None
    subset_name: str | None = None  # not normalized, such as "training_set"
    mask_path: Path | None = None


@lru_cache(4096)
def parse_subset(name: str) -> str | None:
    """Return "train", "test", "val" or None for a `name` such as "TrainingSet" or "seg_test"."""
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d]", "_", name).lower()
    for subset, regex in _SUBSET_REGEXES.items():
        if re.search(rf"(?:^|_)(?:{regex})(?:set|data|images|imgs)?(?:_|$)", snake_case):
            return subset
    return None


def is_held_out(subset_name: str | None) -> bool:
    """Return whether `subset_name` denotes a test or validation subset."""
    return parse_subset(subset_name or "") in ("test", "val")


def exclude_unlabelled(entries: dict[str, Entry], notes: list[str]) -> dict[str, Entry]:
    """Return the `entries` that have a label, and append a note on the others to `notes`.

    If that leaves only training images, their subset is cleared, so that they are split at random.
    """
    labelled = {name: entry for name, entry in entries.items() if entry.label}
    if len(labelled) == len(entries):
        return entries
    subset_names = sorted({str(e.subset_name) for e in entries.values() if not e.label})
    reason = f"unlabelled images of {format_truncated_list(subset_names)}"
    notes.append(format_exclusion_note(sorted(entries.keys() - labelled.keys()), reason))
    if any(parse_subset(entry.subset_name or "") != "train" for entry in labelled.values()):
        return labelled
    return {name: replace(entry, subset_name=None) for name, entry in labelled.items()}


def build_listing(files: Mapping[str, Path], entries: Mapping[str, Entry]) -> Listing:
    """Build the listing of the `files` that have an entry, in the order of `entries`."""
    rows = list(entries.values())
    groups = [row.group or "" for row in rows] if rows[0].group is not None else None
    problems = _build_problems([row.subset_name for row in rows]) if rows[0].subset_name else []
    labels = [row.label for row in rows]
    return Listing({name: files[name] for name in entries}, labels, problems, groups)


def _build_problems(subset_names: list[str | None]) -> list[Problem]:
    """Build one problem per test subset, then per validation subset, with one training subset."""
    column = np.strings.lower(np.array(subset_names))
    subsets = {name: parse_subset(name) for name in np.unique(column).tolist()}
    if invalid := [name for name, subset in subsets.items() if not subset]:
        raise InputError(f"split must be train, val or test, got {format_truncated_list(invalid)}")
    train_names = [name for name, subset in subsets.items() if subset == "train"]
    if len(train_names) != 1 or len(subsets) == 1:
        raise InputError(
            "split must have exactly one training subset and at least one test or validation"
            f" subset, got {format_truncated_list(list(subsets))}"
        )
    train_indices, problems = np.flatnonzero(column == train_names[0]), []
    for kind in "test", "val":
        names = [name for name, subset in subsets.items() if subset == kind]
        for name in names:
            split = Split(train_indices, np.flatnonzero(column == name))
            problems.append(Problem(kind if len(names) == 1 else name, [split]))
    return problems
