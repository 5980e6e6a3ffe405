"""The zip reader and writer for runs and models. Sizes are checked before decompression."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError

MIB = 2**20

# Takes the members and the file size. Raises ValueError if a format's size limit is exceeded.
type SizeCheck = Callable[[list[ZipInfo], int], None]


def check_format(condition: object, message: str) -> None:
    """Raise ValueError with `message` if `condition`, a file format constraint, is false.

    `translate_read_errors` converts it to an `InputError` that names the file.
    """
    if not condition:
        raise ValueError(message)


def check_size(name: str, size: int, limit: int) -> None:
    """Raise ValueError if `size`, the byte count of `name`, exceeds `limit`."""
    check_format(size <= limit, f"{name} has {size:,} bytes; the limit is {limit:,}")


@contextmanager
def translate_read_errors(prefix: str) -> Iterator[None]:
    """Convert a parsing exception to a one-line `InputError` that starts with `prefix`."""
    try:
        yield
    except InputError, PermissionError:
        raise
    except Exception as error:  # zipfile, json, yaml, NumPy and skops raise many exception types
        reason = f"key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{prefix}: {' '.join(reason.split())[:300]}") from None


def write_archive(
    path: Path, members: Mapping[str, Array | bytes], check_sizes: SizeCheck, levels: Sequence[int]
) -> None:
    """Write `members`, by name, to the zip file `path`.

    The compression level is the first of `levels` whose output passes `check_sizes`.
    """
    for level in levels:
        with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=level) as archive:
            for name, content in members.items():
                with archive.open(name, "w", force_zip64=True) as stream:
                    if isinstance(content, bytes):
                        stream.write(content)
                    else:
                        np.save(stream, content, allow_pickle=False)
        try:
            return check_sizes(archive.infolist(), path.stat().st_size)
        except ValueError as error:
            if level == levels[-1]:
                raise InputError(f"{path.name} cannot be saved: {error}") from None


class ArchiveReader:
    """A zip reader that never decompresses more than the sizes that `check_sizes` accepted."""

    def __init__(self, file: IO[bytes], check_sizes: SizeCheck) -> None:
        self.zip_file = ZipFile(file)
        check_sizes(self.zip_file.infolist(), file.seek(0, os.SEEK_END))
        for member in self.zip_file.infolist():
            # zipfile bounds the output of each read only for these two methods.
            is_bounded = (method := member.compress_type) in (ZIP_STORED, ZIP_DEFLATED)
            check_format(
                is_bounded, f"{member.filename} has unsupported compression method {method}"
            )

    def read_bytes(self, name: str) -> bytes:
        """Read the member `name`, up to its declared size."""
        with self.zip_file.open(name) as stream:
            return stream.read(self.zip_file.getinfo(name).file_size)

    def read_header(self, name: str) -> tuple[tuple[int, ...], np.dtype]:
        """Return the shape and dtype of the .npy member `name`, without decompressing its data."""
        with self.zip_file.open(name) as stream:
            version = np.lib.format.read_magic(stream)
            check_format(version == (1, 0), f"{name} is not .npy version 1, got {version}")
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            size = self.zip_file.getinfo(name).file_size - stream.tell()
        is_consistent = math.prod(shape) * dtype.itemsize == size
        check_format(
            is_consistent, f"{name} has {size:,} bytes, which does not match shape {shape}"
        )
        check_format(0 < dtype.itemsize <= 4096, f"{name} has unsupported dtype {dtype}")
        return shape, dtype

    def read_array(self, name: str) -> Array:
        """Read the .npy member `name`, after checking its header against its declared size."""
        self.read_header(name)
        with self.zip_file.open(name) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
