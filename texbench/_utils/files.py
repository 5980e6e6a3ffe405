"""Atomic file writing for the cache, models, output directories and downloaded data sets."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def create_scratch_directory(directory: Path) -> Iterator[Path]:
    """Create an empty `directory`, replacing one that a killed process left, and delete it on exit.

    If the path is not unique, the caller must hold a lock.
    """
    shutil.rmtree(directory, ignore_errors=True)
    try:
        directory.mkdir(parents=True)
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def stage_files(directory: Path, *, locked: bool = False, last: str = "") -> Iterator[Path]:
    """Yield a staging directory whose entries are moved into `directory` if the block succeeds.

    Each entry replaces its destination atomically, so a reader never sees a partial file.

    Parameters
    ----------
    directory : Path
        The destination, which is created if necessary.
    locked : bool
        Whether the caller holds a lock on `directory`. The staging directory then has a fixed
        name, so that the next call removes one that a killed process left.
    last : str
        The name of an entry to move after all the others, such as a manifest.
    """
    name = ".partial" if locked else f".{uuid.uuid4().hex}.partial"
    try:
        with create_scratch_directory(directory / name) as staging_directory:
            yield staging_directory
            for path in sorted(staging_directory.iterdir(), key=lambda path: path.name == last):
                os.replace(path, directory / path.name)
    except OSError as error:
        if error.errno is None or error.filename:
            raise
        raise OSError(error.errno, error.strerror, str(directory)) from None  # as on a full disk
