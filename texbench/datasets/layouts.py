"""Inference of classes and splits from a directory tree. An ambiguous layout is an error."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.datasets.discovery import format_exclusion_note
from texbench.datasets.entries import Entry, exclude_unlabelled, is_held_out, parse_subset
from texbench.datasets.masks import MASK_KEYWORD
from texbench.datasets.name_groups import has_directory_groups
from texbench.datasets.path_pattern import PathPattern, format_pattern_override, suggest_pattern

# For each file, the directory components of its path that have not been interpreted yet.
type _Parents = dict[str, list[str]]

_SAMPLE_KEYWORD = re.compile(
    r"(sample|specimen|patient|subject|case|slide|scan|object|item|instance|leaf|view|scale)s?",
    re.I,
)
_CLASS_KEYWORD = re.compile(r"(class|category|label|type|texture|material|grade|c|t)", re.I)
# These names denote a version or a partition of a data set, and rarely a class.
_PARTITION_KEYWORD = re.compile(
    r"images?|imgs?|photos?|data(set)?|original|augmented|(pre)?processed|resized|cropped"
    r"|set|fold|split|part|batch|version|v|site|camera|day|run|session|lot",
    re.I,
)
_UNLABELLED_DIRECTORY = re.compile(r"unknown|unlabell?ed|no_?labels?|all|images?|imgs?|data", re.I)


def parse_layout(
    root: Path, names: Sequence[str], pattern: PathPattern | None, notes: list[str]
) -> dict[str, Entry]:
    """Return an entry for each included image, and append exclusions and hints to `notes`.

    `names` are paths relative to `root`. Fields of `pattern` take precedence over the directories.
    """
    return exclude_unlabelled(_parse_entries(root, names, pattern, notes), notes)


def infer_optional_labels(
    root: Path, names: Sequence[str], pattern: PathPattern | None
) -> dict[str, Entry]:
    """Return entries for `names` under `root` and `pattern`, for a task that needs no labels.

    Without a pattern every image is included, and its label defaults to its top-level directory.
    """
    if pattern:
        entries = _parse_entries(root, names, pattern, [])
    else:
        entries = {name: Entry(name.partition("/")[0] if "/" in name else "") for name in names}
        with suppress(InputError):
            entries |= _parse_entries(root, names, None, [])
    return {name: Entry(entry.label) for name, entry in entries.items()}


def is_single_class(names: Sequence[str]) -> bool:
    """Return whether `names` have no directories and no class prefixes, such as oak_1 and elm_1."""
    prefix_counts = Counter(re.sub(r"[-_ .]*\d+$", "", Path(name).stem) for name in names)
    series_count = sum(count > 1 and prefix.isalpha() for prefix, count in prefix_counts.items())
    return series_count < 2 and not any("/" in name for name in names)


def _parse_entries(
    root: Path, names: Sequence[str], pattern: PathPattern | None, notes: list[str]
) -> dict[str, Entry]:
    """Return an entry for each included image. In an unlabelled test directory, its label is ""."""
    fields = _match_pattern(root, names, pattern, notes) if pattern else {n: {} for n in names}
    parents = {name: name.split("/")[:-1] for name in fields}
    field_names = pattern.fields if pattern else []
    covers_path = pattern is not None and "/" in pattern.text and "class" in field_names

    subsets = {} if covers_path or "split" in field_names else _extract_subsets(parents, notes)
    if "class" in field_names:
        labels = {name: fields[name].get("class", "") for name in parents}
        if {"train", "test"} <= set(map(parse_subset, set(labels.values()))):
            raise InputError(f"protocol.pattern matches splits of {root} as classes; add {{split}}")
        labels |= dict.fromkeys(_find_numbered_test_images(labels, subsets), "")
    else:
        labels = _infer_labels(root, parents, subsets, notes, "group" not in field_names)
    entries = {}
    for name, label in labels.items():
        if pattern and label and not fields[name].keys() >= set(field_names):
            raise InputError(_format_mismatch(root, pattern, [name]))
        subset_name = fields[name].get("split", subsets.get(name))
        entries[name] = Entry(label, fields[name].get("group"), subset_name)
    return entries


def _match_pattern(
    root: Path, names: Sequence[str], pattern: PathPattern, notes: list[str]
) -> dict[str, dict[str, str]]:
    """Return the field values of each name under `pattern.root`.

    Each such name must match, except in a test directory in which none does.
    """
    included = [name for name in names if name.startswith(pattern.root)] or names
    if excluded := sorted({*names} - {*included}):
        notes.append(format_exclusion_note(excluded, f"outside {pattern.root}"))
    matches = {name: pattern.match_path(name) or {} for name in included}
    test_directories = {n: next(filter(is_held_out, n.split("/")[:-1]), "") for n in included}
    matched_directories = {test_directories[name] for name in included if matches[name]}
    if "" in matched_directories:
        for name, directory in test_directories.items():
            if directory not in matched_directories:
                matches[name] = {"split": directory}
    if unmatched := [name for name in included if not matches[name]]:
        raise InputError(_format_mismatch(root, pattern, unmatched))
    return matches


def _format_mismatch(root: Path, pattern: PathPattern, names: list[str]) -> str:
    return (
        f"protocol.pattern={pattern.text} does not match these images in {root}:"
        f" {format_truncated_list(names, 3)}"
    )


def _find_numbered_test_images(labels: dict[str, str], subsets: dict[str, str]) -> list[str]:
    """Return the test images if each has a label of its own, as {class}.* gives for test/1.jpg."""
    label_counts = Counter(labels.values())
    labelled_subsets = {subsets[n] for n in subsets if label_counts[labels[n]] > 1}
    return [n for n, s in subsets.items() if is_held_out(s) and s not in labelled_subsets]


def _find_unlabelled_test_images(
    parents: _Parents, subsets: dict[str, str], depth: int
) -> set[str]:
    """Return the images of each test subset that has no class directory at `depth`.

    A directory such as test/unknown/ is not a class, unless the training subset has it too.
    """
    directories = {name: "".join(parents[name][depth : depth + 1]) for name in subsets}
    classes = {directories[name] for name in subsets if not is_held_out(subsets[name])}
    if not classes or "" in classes:
        return set()
    labelled_subsets = {
        subsets[name]
        for name, d in directories.items()
        if d in classes or (d and not (is_held_out(d) or _UNLABELLED_DIRECTORY.fullmatch(d)))
    }
    return {name for name in subsets if subsets[name] not in labelled_subsets}


def _extract_subsets(parents: _Parents, notes: list[str]) -> dict[str, str]:
    """Return each file's subset directory, at the first depth with two of train, test and val.

    That component, and the files outside the subset directories, are removed from `parents`.
    """
    for depth in range(max(map(len, parents.values()))):
        directories = {name: path[depth] for name, path in parents.items() if len(path) > depth}
        kinds = {directory: parse_subset(directory) for directory in set(directories.values())}
        if len(set(kinds.values()) - {None}) < 2:
            continue
        subsets = {name: directory for name, directory in directories.items() if kinds[directory]}
        if excluded := [name for name in parents if name not in subsets]:
            notes.append(format_exclusion_note(excluded, "outside the split directories"))
        for name in excluded:
            del parents[name]
        for path in parents.values():
            del path[depth]
        return subsets
    return {}


def _infer_labels(
    root: Path, parents: _Parents, subsets: dict[str, str], notes: list[str], suggest_groups: bool
) -> dict[str, str]:
    """Return each file's class directory, or raise `InputError` with a suggested pattern.

    The images of an unlabelled test directory get the label "".
    """
    # Up to 5% of the images may be top-level files without a class, such as a README's figures.
    top_level_names = [name for name in parents if "/" not in name]
    if top_level_names and len(top_level_names) <= len(parents) / 20:
        notes.append(format_exclusion_note(top_level_names, "outside the class directories"))
        parents = {name: path for name, path in parents.items() if "/" in name}
    # Skip the leading directories that all training images share, such as images/.
    paths = [parents[n] for n in parents if not subsets or parse_subset(subsets[n]) == "train"]
    paths, depth = paths or list(parents.values()), 0
    while all(len(path) > depth + 1 and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    empty_labels = dict.fromkeys(sorted(_find_unlabelled_test_images(parents, subsets, depth)), "")
    parents = {name: path for name, path in parents.items() if name not in empty_labels}
    if unlabelled := [name for name, path in parents.items() if len(path) <= depth]:
        raise InputError(
            f"{root} has images in no class directory: {format_truncated_list(unlabelled, 3)};"
            " create one subdirectory per class, or parse the class from the file names, as in"
            f" {format_pattern_override(suggest_pattern(unlabelled))}, or set images= to a CSV file"
            " with the columns file and label"
        )
    children: dict[str, set[str]] = defaultdict(set)
    for path in parents.values():
        children[path[depth]].update(path[depth + 1 : depth + 2])

    max_depth = max(map(len, paths))
    example = next(name for name, path in parents.items() if len(path) == max_depth)
    components = example.split("/")
    leading = components[: components.index(parents[example][depth], depth)]
    prefix = "".join("{split}/" if part == subsets.get(example) else "*/" for part in leading)
    if _is_ambiguous_layout(children):
        candidates = {"{class}/*": set(children), "*/{class}/*": set().union(*children.values())}
        advice = ", or ".join(
            f"{format_pattern_override(prefix + end)} for {format_truncated_list(sorted(names), 3)}"
            for end, names in candidates.items()
            if names
        )
        raise InputError(f"the class directories of {root} are ambiguous; add {advice}")
    labels = {name: path[depth] for name, path in parents.items()}
    has_subdirectories = any(len(names) > 1 for names in children.values())
    if suggest_groups and not subsets and has_subdirectories and not has_directory_groups(labels):
        notes.append(
            "The split ignores the subdirectories of the classes. If each is one physical sample,"
            f" prevent data leakage with {format_pattern_override(prefix + '{class}/{group}/*')}."
        )
    return labels | empty_labels


def _is_ambiguous_layout(children: dict[str, set[str]]) -> bool:
    """Return whether the keys may be partitions or versions of a data set rather than classes.

    `children` maps each candidate class directory to the names of its subdirectories.
    """
    has_partition_name = any(map(_PARTITION_KEYWORD.fullmatch, children))
    if has_partition_name and any(map(MASK_KEYWORD.fullmatch, children)):
        return True
    counts = Counter(name for names in children.values() for name in names)
    repeated = [name for name, count in counts.items() if count > 1]
    child_prefix, parent_prefix = map(_find_series_prefix, (repeated or counts, children))
    if child_prefix and _SAMPLE_KEYWORD.fullmatch(child_prefix):
        return False
    if any(parse_subset(parent) and len(names) > 1 for parent, names in children.items()):
        return True
    if len(repeated) < 2 or len(repeated) < len(counts) / 3:
        return False
    if parent_prefix and _CLASS_KEYWORD.fullmatch(parent_prefix):
        return False
    if child_prefix is None or _CLASS_KEYWORD.fullmatch(child_prefix):
        return True
    if len(repeated) >= len(children) and not _PARTITION_KEYWORD.fullmatch(child_prefix):
        return True  # such as north/0 to north/9, and south/0 to south/9
    return parent_prefix is not None or has_partition_name


def _find_series_prefix(names: Collection[str]) -> str | None:
    """Return the common prefix of enumerated names such as sample_a and sample_b, or None."""
    regex = r"(.*?)(?:[-_ ]?\d+|(?:^|[-_ ])[A-Za-z]|(?<=[a-z])[A-Z])"
    prefixes = {match and match[1].lower() for match in (re.fullmatch(regex, n) for n in names)}
    return prefixes.pop() if len(prefixes) == 1 else None
