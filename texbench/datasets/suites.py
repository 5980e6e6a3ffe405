"""Predefined splits of published data sets: Outex suites, list files and group combinations."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import Listing, Problem, Split, find_indices


def list_suite(problems: Mapping[str, str], get_path: Callable[[str], Path]) -> Listing:
    """Read an Outex suite. `problems` maps each problem's name to its directory of list files.

    `get_path` returns the path of a relative file name.
    """
    labels: dict[str, str] = {}
    subsets: dict[str, list[list[str]]] = {name: [] for name in problems}
    for problem, directory in problems.items():
        classes = {row[1]: row[0] for row in _read_rows(get_path(f"{directory}/classes.txt"))}
        for subset in "train", "test":
            rows = _read_rows(path := get_path(f"{directory}/{subset}.txt"))
            subsets[problem].append([f"images/{row[0]}" for row in rows])
            for name, class_id, *_ in rows:
                if class_id not in classes:
                    raise InputError(f"{path} assigns {name} the unknown class {class_id}")
                if labels.setdefault(f"images/{name}", classes[class_id]) != classes[class_id]:
                    raise InputError(f"{path} assigns {name} a second class, {classes[class_id]}")
    names = sorted(labels)
    return Listing(
        {name: get_path(name) for name in names},
        [labels[name] for name in names],
        [Problem(p, [Split(*(find_indices(s, names) for s in subsets[p]))]) for p in problems],
    )


def _read_rows(path: Path) -> list[list[str]]:
    """Parse an Outex list file: a row count, then that many rows of a name and a class number."""
    lines = [line.split() for line in path.read_text("utf-8-sig", "replace").splitlines()]
    header, *rows = [line for line in lines if line] or [[]]
    if header != [str(len(rows))] or not rows or min(map(len, rows)) < 2:
        raise InputError(f"{path} must contain a row count, then that many rows of name and number")
    return rows


def read_split_lists(
    lists: Sequence[Sequence[Sequence[str]]], names: list[str], get_path: Callable[[str], Path]
) -> Problem:
    """Read each split from its training and test files in `lists`, which `get_path` locates.

    Each line of a file is one of the image `names`.
    """

    def read_indices(files: Sequence[str]) -> np.ndarray:
        entries = [name for file in files for name in get_path(file).read_text("utf-8").split()]
        if missing := sorted(set(entries).difference(names)):
            raise InputError(f"listed images are missing: {format_truncated_list(missing, 3)}")
        return find_indices(entries, names)

    return Problem(f"{len(lists)} splits", [Split(*map(read_indices, pair)) for pair in lists])


def make_group_problems(groups: Sequence[str], group_counts: Sequence[int]) -> list[Problem]:
    """Return a problem for each of `group_counts`, training on each such subset of `groups`."""
    problems = []
    for count in group_counts:
        masks = [np.isin(groups, names) for names in combinations(sorted(set(groups)), count)]
        splits = [Split(np.flatnonzero(is_train), np.flatnonzero(~is_train)) for is_train in masks]
        problems.append(Problem(f"train on {count}", splits))
    return problems
