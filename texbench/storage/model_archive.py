"""The size limits and the content-addressed members of a model file."""

import hashlib
from pathlib import Path
from typing import IO, override
from zipfile import ZipInfo

from numpy import ndarray as Array

from texbench._utils.hashing import compute_digest
from texbench.storage.archive import MIB, ArchiveReader, check_format, check_size

MAX_TOTAL_BYTES = 16 * 1024 * MIB
MAX_BYTES_BY_SUFFIX = {".json": 16 * MIB, ".sha256": 64, ".skops": 1024 * MIB}
MAX_COMPRESSION_RATIO = 256  # zlib reaches about 230 at levels 1 to 3


def get_member_name(content: Array | bytes) -> str:
    """Return the archive member name of `content`, an array or skops payload, from its digest."""
    if isinstance(content, bytes):
        return f"{hashlib.sha256(content).hexdigest()[:20]}.skops"
    return f"{compute_digest(content)[:20]}.npy"


def check_member_sizes(members: list[ZipInfo], file_size: int) -> None:
    """Raise ValueError if `members` of an archive of `file_size` bytes exceed a size limit."""
    for member in members:
        name, size = member.filename, member.file_size
        check_size(name, size, MAX_BYTES_BY_SUFFIX.get(Path(name).suffix, MAX_TOTAL_BYTES))
        message = f"{name} has a compression ratio above the limit of {MAX_COMPRESSION_RATIO}"
        check_format(size <= MAX_COMPRESSION_RATIO * member.compress_size, message)
    limit = min(MAX_TOTAL_BYTES, MAX_COMPRESSION_RATIO * file_size)
    check_size("the decompressed archive", sum(member.file_size for member in members), limit)


class ModelArchive(ArchiveReader):
    """A reader that checks each member against the digest in its name, and reads it once."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, check_member_sizes)
        self.arrays: dict[str, Array] = {}
        self.migrated_payloads: dict[str, bytes] = {}

    def read_payload(self, name: str) -> bytes:
        """Read the skops payload `name`, and verify it against the digest in its name."""
        check_format(name.endswith(".skops"), f"{name} is not a skops payload")
        content = self.migrated_payloads.get(name) or self.read_bytes(name)
        check_format(get_member_name(content) == name, f"{name} does not match its digest")
        return content

    @override
    def read_array(self, name: str) -> Array:
        if name not in self.arrays:
            self.arrays[name] = super().read_array(name)
            check_format(
                get_member_name(self.arrays[name]) == name, f"{name} does not match its digest"
            )
        return self.arrays[name]
