"""Identification of exported augmentations, such as x_flip.png, with their source image."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from texbench.datasets.entries import parse_subset

_EXPORT_REGEXES = [
    re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+", re.I),  # Roboflow
    re.compile(r".*?_original_(.+)\.\w+_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"),  # Augmentor
]
_SEPARATOR = r"[-_ .]"
_AXIS = r"(?:h|v|x|y|lr|ud|tb|hor(?:iz(?:ontal(?:ly)?)?)?|ver(?:t(?:ical(?:ly)?)?)?)"
_AUGMENTATION = (
    rf"aug(?:ment(?:ed|ation)?)?|(?:{_AXIS}[-_]?)?(?:flip(?:ped)?|mirror(?:ed)?)(?:[-_]?{_AXIS})?"
    r"|rot(?:ated?|ation)|rot(?=[-_]{0,2}\d)|(?:new)?\d+deg(?:rees?)?(?:flip(?:lr|tb))?"
    r"|transposed?|orig(?:inal)?"
)
# These words also describe distinct images, so they count only if the source image is present.
_WEAK_AUGMENTATION = (
    r"blur(?:red)?|nois[ey]|bright(?:ness|er)?|dark(?:er)?|contrast|gamma|zoom(?:ed)?|scaled"
    r"|crop(?:ped)?|shift(?:ed)?|shear(?:ed)?|translated?|resized|sharp(?:en(?:ed)?)?|jitter"
    r"|elastic|copy|r(?=90|180|270)"
)
_SUFFIX, _WEAK_SUFFIX = (
    re.compile(rf"(.+?)(?:{_SEPARATOR}+|(?<=\d))(?:{words})(?:[-_]{{0,2}}\d+(?:\.\d+)?)?", re.I)
    for words in (_AUGMENTATION, f"{_AUGMENTATION}|{_WEAK_AUGMENTATION}")
)
_PREFIX = re.compile(
    rf"(?:{_AUGMENTATION}|{_WEAK_AUGMENTATION})(?:[-_]?\d+)?{_SEPARATOR}+(.+)", re.I
)
_VERSION_DIRECTORY = re.compile(
    rf"(?:{_AUGMENTATION}|originals|outputs?)(?:[-_ ]?(?:\d+|images|imgs|data))?", re.I
)


class _Source(NamedTuple):
    """The label, the directories and the file stem that identify a source image."""

    label: str
    directories: tuple[str, ...]
    stem: str


def is_version_directory(directory: str) -> bool:
    """Return whether `directory` denotes originals or their augmentations, as "augmented" does."""
    return bool(_VERSION_DIRECTORY.fullmatch(directory))


def find_source_keys(names: Sequence[str], labels: Sequence[str]) -> list[Hashable]:
    """Return a key per relative path in `names`, which an image shares with its augmentations.

    They must have the same label and directories, apart from those such as test/ and augmented/.
    `labels` are the images' class names.
    """
    files = list(map(_parse_path, names, labels, strict=True))
    file_set = set(files)
    sources = [_find_source(file, file_set) for file in files]
    original_counts = Counter(file for file, s in zip(files, sources, strict=True) if file == s)
    derived_sources = {s for file, s in zip(files, sources, strict=True) if file != s}
    stems_by_scope = defaultdict(set)
    for source in derived_sources:
        stems_by_scope[source.label, source.directories].add(source.stem)

    def get_key(name: str, file: _Source, source: _Source) -> Hashable:
        if source not in derived_sources:
            return name
        if original_counts[source] > 1:  # train/1.png and test/1.png are numbered independently
            return source, os.path.dirname(name)
        is_export = any(regex.fullmatch(file.stem) for regex in _EXPORT_REGEXES)
        is_only_stem = len(stems_by_scope[source.label, source.directories]) == 1
        if is_only_stem and not (is_export or original_counts[source]):
            return name  # a series such as black_rot_1 and black_rot_2
        return source

    return list(map(get_key, names, files, sources, strict=True))


def _parse_path(name: str, label: str) -> _Source:
    *directories, file_name = name.split("/")
    scope = tuple(d for d in directories if not (parse_subset(d) or is_version_directory(d)))
    return _Source(label, scope, os.path.splitext(file_name)[0])


def _find_source(file: _Source, files: set[_Source]) -> _Source:
    """Remove the augmentation markers from the stem. Weak markers must lead to one of `files`."""
    source = file._replace(stem=_strip_markers(file.stem, [*_EXPORT_REGEXES, _SUFFIX]))
    for regexes in [_WEAK_SUFFIX], [_WEAK_SUFFIX, _PREFIX]:
        if (candidate := source._replace(stem=_strip_markers(source.stem, regexes))) in files:
            source = candidate
    return source


def _strip_markers(stem: str, regexes: list[re.Pattern[str]]) -> str:
    while match := next(filter(None, (regex.fullmatch(stem) for regex in regexes)), None):
        stem = match[1]
    return stem
