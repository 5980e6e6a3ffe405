"""Recursive discovery of the image files in a directory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.io.decoding import IMAGE_SUFFIXES
from texbench.io.npy import is_image_array, read_npy_header
from texbench.storage.output_directory import MANIFEST_NAMES, list_written_files

_IGNORED_NAMES = {"__MACOSX", "@eaDir", "texbench-entries"}
_SYSTEM_FILE_NAMES = "thumbs.db", "desktop.ini"


def walk_files(
    directory: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()
) -> Iterator[str]:
    """Yield `prefix` and the relative path of each input file under `directory`.

    Hidden files and texbench's output are skipped. Symbolic links are followed. `ancestors`
    contains the resolved parents, to detect cycles.
    """
    if (resolved := directory.resolve()) in ancestors:
        return
    entries = list(os.scandir(directory))
    has_output = any(entry.name in MANIFEST_NAMES for entry in entries)
    output_names = set(list_written_files(directory) if has_output else ())
    for entry in entries:
        if is_ignored(entry.name) or entry.name in output_names:
            continue
        if entry.is_dir():
            yield from walk_files(
                Path(entry.path), f"{prefix}{entry.name}/", (*ancestors, resolved)
            )
        else:
            yield prefix + entry.name


def is_ignored(name: str) -> bool:
    """Return whether `name` denotes a hidden entry, or an operating system's metadata."""
    return name.startswith(".") or name in _IGNORED_NAMES


def is_image(name: str) -> bool:
    """Return whether the file `name` has the suffix of an image format."""
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def find_images(path: Path, notes: list[str]) -> dict[str, Path]:
    """Return the image files under `path` by relative path, or `path` itself if it is a file.

    A note on the excluded files is appended to `notes`.
    """
    if path.is_file():
        return {path.name: path}
    if not path.is_dir():
        raise InputError(f"{path} does not exist")
    names = sorted(walk_files(path))
    files = {name: path / name for name in names if is_image(name)}
    if not all(map(_is_npy, files)):
        files = {name: file for name, file in files.items() if not _is_auxiliary_array(file)}
    if not files:
        raise InputError(f"{path} contains no image files")
    reportable = (name for name in names if not name.lower().endswith(_SYSTEM_FILE_NAMES))
    if excluded_names := [name for name in reportable if name not in files]:
        notes.append(format_exclusion_note(excluded_names, "not images"))
    return files


def _is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


def _is_auxiliary_array(path: Path) -> bool:
    """Return whether `path` is a .npy file of other data, such as labels or pickled results."""
    if _is_npy(path.name):
        with suppress(OSError, ValueError), path.open("rb") as file:  # the scan reports these
            return not is_image_array(*read_npy_header(file))
    return False


def format_exclusion_note(names: list[str], reason: str) -> str:
    """Return a note with the number of excluded `names`, the `reason` and the first three."""
    return f"Excluded {len(names):,} ({reason}): {format_truncated_list(names, 3)}."
