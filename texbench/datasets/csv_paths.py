"""Resolution of the paths in a CSV file, which may omit leading directories and the extension."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.datasets.discovery import is_image, walk_files
from texbench.datasets.masks import MASK_KEYWORD


def resolve_paths(
    csv_path: Path, cells: Collection[str], notes: list[str], *, are_masks: bool = False
) -> dict[str, tuple[str, Path]]:
    """Return the display name and the file of each of one column's `cells`.

    The files are under the directory of `csv_path` or, if none is there, under its parent.
    `are_masks` is True for the mask column. Remarks are appended to `notes`.
    """
    directory = csv_path.parent
    files = _find_files(csv_path, directory, cells, are_masks)
    if cells and not files:
        parent = directory.resolve().parent
        if files := _find_files(csv_path, parent, cells, are_masks):
            directory = parent
            names = format_truncated_list(sorted({n.partition("/")[0] for n, _ in files.values()}))
            notes.append(f"The listed files are beside the directory of {csv_path.name}: {names}.")
    if missing_cells := sorted({*cells} - files.keys()):
        names = format_truncated_list(missing_cells)
        raise InputError(f"{csv_path} lists files that do not exist in {directory}/: {names}")
    return files


def _find_files(
    csv_path: Path, directory: Path, cells: Collection[str], are_masks: bool
) -> dict[str, tuple[str, Path]]:
    """Return the display name and the file of each cell that has one under `directory`."""
    files, index = {}, None
    for cell in cells:
        name = Path(cell.replace("\\", "/")).as_posix()
        if os.path.isfile(path := directory / os.path.expanduser(name)):
            files[cell] = name, path
            continue
        if index is None:
            index = _index_path_suffixes(directory, is_parent=directory != csv_path.parent)
        # macOS and other systems store file names in different Unicode normalization forms.
        matches = index.get(normalize("NFC", name), [])
        matches = [match for match in matches if match.count("/") == name.count("/")] or matches
        matches = [m for m in matches if bool(MASK_KEYWORD.search(m)) == are_masks] or matches
        if len(matches) > 1:
            candidates = format_truncated_list(matches, 3)
            raise InputError(f"{csv_path}: {name} is ambiguous; it matches {candidates}")
        if matches:
            files[cell] = matches[0], directory / matches[0]
    return files


def _index_path_suffixes(directory: Path, *, is_parent: bool) -> dict[str, list[str]]:
    """Index the relative image paths by their trailing components, with and without extension."""
    index = defaultdict(list)
    names = _walk_subdirectories(directory) if is_parent else walk_files(directory)
    for name in sorted(filter(is_image, names)):
        components = normalize("NFC", name).split("/")
        for start in range(len(components)):
            path_suffix = "/".join(components[start:])
            index[path_suffix].append(name)
            index[os.path.splitext(path_suffix)[0]].append(name)
    return index


def _walk_subdirectories(directory: Path) -> Iterator[str]:
    """Yield the files in the readable subdirectories, unless `directory` is or contains $HOME."""
    if not Path.home().is_relative_to(directory):
        for child in directory.glob("[!._]*/"):
            with suppress(PermissionError):
                yield from walk_files(child, f"{child.name}/")
