"""results.npz: a JSON index and the integer arrays that it references."""

import json
from pathlib import Path
from typing import Any
from zipfile import ZipInfo

import msgspec
import numpy as np
from numpy import ndarray

from texbench.storage.archive import MIB, ArchiveReader, check_format, check_size, write_archive
from texbench.storage.migrations.runs import migrate_index
from texbench.storage.run_schema import RunIndex

# Decompressed content may exceed these sizes only up to MAX_COMPRESSION_RATIO times the file size.
MAX_INDEX_BYTES = 64 * MIB
MAX_TOTAL_BYTES = 512 * MIB
MAX_COMPRESSION_RATIO = 50

_INDEX = "index.npy"


def encode_json(document: object, arrays: list[ndarray] | None = None) -> bytes:
    """Serialize schema objects. Each array is appended to `arrays` and replaced by its index.

    The standard library's encoder preserves NaN and the surrogates of undecodable file names.
    """

    def encode_object(value: Any) -> object:
        if arrays is not None and isinstance(value, ndarray):
            arrays.append(value)
            return str(len(arrays) - 1)
        return msgspec.structs.asdict(value)

    return json.dumps(document, default=encode_object).encode()


def write_index(path: Path, index: RunIndex) -> None:
    """Write `index` and its arrays to the zip file `path`.

    The file is uncompressed if compression would exceed the limits that `read_index` enforces.
    """
    arrays: list[ndarray] = []
    index_array = np.frombuffer(encode_json(index, arrays), np.uint8)
    members = {f"{i}.npy": array for i, array in enumerate(arrays)} | {_INDEX: index_array}
    # np.savez_compressed has no compression level parameter, and its level is five times slower.
    write_archive(path, members, _check_member_sizes, levels=(1, 0))


def read_index(path: Path, version: int) -> RunIndex:
    """Read the `RunIndex` of format `version` from `path`, loading each array at most once."""
    with path.open("rb") as file:
        archive = ArchiveReader(file, _check_member_sizes)
        unread_names = set(archive.zip_file.namelist())

        def read_vector(name: object) -> ndarray:
            member = f"{name}.npy"
            is_unread = isinstance(name, str) and member in unread_names
            check_format(is_unread, f"array {name!r} is missing or is referenced twice")
            unread_names.remove(member)
            array = archive.read_array(member)
            message = f"array {name!r} must be 1-D integers, got {array.ndim}-D {array.dtype}"
            check_format(array.ndim == 1 and array.dtype.kind in "iu", message)
            return array

        def decode_array(_: type, value: object) -> ndarray:
            return value if isinstance(value, ndarray) else read_vector(value)

        index = json.loads(read_vector("index").tobytes())
        index = migrate_index(index, read_vector) if version == 2 else index
        return msgspec.convert(index, RunIndex, dec_hook=decode_array)


def _check_member_sizes(members: list[ZipInfo], file_size: int) -> None:
    ratio_limit = MAX_COMPRESSION_RATIO * file_size
    index_size = sum(member.file_size for member in members if member.filename == _INDEX)
    total_size = sum(member.file_size for member in members)
    check_size("the decompressed index", index_size, max(MAX_INDEX_BYTES, ratio_limit))
    check_size("the decompressed archive", total_size, max(MAX_TOTAL_BYTES, ratio_limit))
