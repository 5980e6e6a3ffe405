"""From a user's zip or tar archive to a data set, through a temporary directory."""

import os
import posixpath
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import Dataset
from texbench.datasets.discovery import is_ignored, is_image, walk_files
from texbench.datasets.image_files import load_image_files
from texbench.datasets.image_ref import ImageRef
from texbench.datasets.labels_csv import read_labels_csv
from texbench.datasets.objects import ObjectRef
from texbench.datasets.read_options import ReadOptions
from texbench.datasets.scan import Purpose
from texbench.io import archives
from texbench.io.image import Image
from texbench.io.scratch_directory import ScratchDirectory


def load_archive(
    archive: Path, title: str, options: ReadOptions, thread_count: int, purpose: Purpose
) -> Dataset:
    """Load `archive` like its extracted directory, which exists while an image refers to it.

    `title`, `options`, `thread_count` and `purpose` are as for `load_image_files`.
    """
    scratch = ScratchDirectory()
    # Hidden, because a CSV file's paths are also searched for in its parent's subdirectories.
    root = scratch.path / ".members"

    def replace_root(message: str) -> str:
        return message.replace(str(root), str(archive))

    try:
        _extract_members(archive, root)
        directory = _skip_wrapper_directories(root, options.pattern)
        labels_csv = _select_labels_csv(root, options, purpose)
        data = load_image_files(labels_csv or directory, title, options, thread_count, purpose)
    except InputError as error:
        scratch.remove()
        raise InputError(replace_root(str(error))) from None
    base = _find_base_directory(labels_csv, options) if labels_csv else directory
    prefix = base.relative_to(root).as_posix()
    images = [_convert_to_member(image, prefix, scratch) for image in data.images]
    notes = [f"The labels are read from {labels_csv}."] if labels_csv else []
    return replace(data, images=images, notes=list(map(replace_root, notes + data.notes)))


def _find_base_directory(labels_csv: Path, options: ReadOptions) -> Path:
    """Return the directory that the names of the listed images are relative to."""
    name, file = next(iter(read_labels_csv(labels_csv, [], dict(options.columns))[0].items()))
    return labels_csv.parent if labels_csv.parent / name == file else labels_csv.parent.parent


def _convert_to_member(image: ImageRef, prefix: str, scratch: ScratchDirectory) -> ImageRef:
    """Name an image as in the archive, and make it keep `scratch` alive."""
    if isinstance(image, ObjectRef):
        image = replace(image, image_name=posixpath.normpath(f"{prefix}/{image.image_name}"))
    name = posixpath.normpath(f"{prefix}/{image.name}")
    return replace(image, name=name, load=partial(_load_member, scratch, image.load))


def _load_member(scratch: ScratchDirectory, load: Callable[[], Image]) -> Image:
    """Call `load`. The reference to `scratch` prevents the removal of the extracted files."""
    return load()


def _extract_members(archive: Path, root: Path) -> None:
    """Extract all but the hidden files. A repeated member name is an error."""

    def get_output_name(name: str) -> str | None:
        if any(map(is_ignored, name.split("/"))):
            return None
        if (root / name).exists():  # the file system can be case-insensitive
            raise InputError(f"archive member {name} occurs more than once")
        return name

    root.mkdir()
    max_bytes = min(archives.MAX_USER_BYTES, shutil.disk_usage(root).free)
    try:
        archives.extract_archive(archive, root, get_output_name, max_bytes, require_end_marker=True)
    except (InputError, OSError) as error:
        raise InputError(f"{archive} cannot be extracted: {error}") from None


def _skip_wrapper_directories(root: Path, pattern: str | None) -> Path:
    """Return the deepest directory that contains every file, unless `pattern` includes it."""
    names = list(walk_files(root))
    wrappers = Path(os.path.commonpath([os.path.dirname(name) for name in names] or [""])).parts
    if pattern:
        if pattern.partition("/")[0] in wrappers:
            wrappers = wrappers[: wrappers.index(pattern.partition("/")[0])]
        depth = max((name.count("/") for name in names), default=0)
        wrappers = wrappers[: max(0, depth - pattern.count("/"))]
    return root.joinpath(*wrappers)


def _select_labels_csv(root: Path, options: ReadOptions, purpose: Purpose) -> Path | None:
    """Return the CSV file that defines the labels, or None if the directories define them."""
    if options.pattern or purpose is Purpose.PREDICT:
        return None
    names = sorted(walk_files(root))
    image_names = list(filter(is_image, names))
    row_counts, errors = {}, []
    for name in names:
        if name.lower().endswith((".csv", ".tsv")):
            try:
                files, entries = read_labels_csv(root / name, [], dict(options.columns))
            except InputError as error:
                errors.append(error)
                continue
            paths = [*files.values(), *(entry.mask_path for entry in entries.values())]
            if not all(path.resolve().is_relative_to(root) for path in paths if path):
                raise InputError(f"{root / name} lists files outside the archive")
            row_counts[name] = len(files)
    requires_csv = bool(options.columns) or len(set(map(os.path.dirname, image_names))) < 2
    # Beside class directories, a CSV file of a few images is not the list of labels.
    candidates = [
        name for name, count in row_counts.items() if requires_csv or 2 * count >= len(image_names)
    ]
    if len(candidates) == 1:
        return root / candidates[0]
    if requires_csv and (options.columns or purpose is not Purpose.EXTRACT):
        if candidates:
            raise InputError(
                f"{root} has multiple CSV files with labels: {format_truncated_list(candidates)};"
                " extract it, and set images= to one of them"
            )
        if errors:
            raise errors[0]
    return None
