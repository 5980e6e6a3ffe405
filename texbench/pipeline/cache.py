"""A disk cache of arrays. An entry is complete or absent, even if its writer is killed."""

import io
import os
import shutil
import struct
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock
from imagecodecs import blosc_decode, blosc_encode
from numpy import ndarray as Array

from texbench._utils.files import stage_files
from texbench._utils.parallel import make_batch_slices

_CHUNK_BYTES = 2**26  # Blosc compresses at most 2 GiB at once
_CHUNK_SIZE_OFFSET = 12  # of the compressed size, in Blosc's header
_CHECKSUM_BYTES = 4


class Cache:
    """Lists of arrays by key, with least-recently-used eviction beyond `max_bytes`."""

    def __init__(self, cache_dir: Path, max_bytes: float) -> None:
        self.directory = cache_dir / "texbench-entries"  # nothing else in cache_dir is deleted
        self.max_bytes = max_bytes
        self._bytes_since_trim = 0

    def __contains__(self, key: str) -> bool:
        self._update_access_time(key)
        return self._get_path(key).exists()

    def get(self, key: str) -> list[Array] | None:
        """Return the arrays under `key`, or None if the entry is absent or corrupt."""
        try:
            content = memoryview(self._get_path(key).read_bytes())
        except OSError:
            return None
        chunks, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        if checksum != _compute_checksum(key, chunks):
            return None
        self._update_access_time(key)
        buffer = io.BytesIO()
        while chunks:
            (size,) = struct.unpack_from("<I", chunks, _CHUNK_SIZE_OFFSET)
            buffer.write(blosc_decode(bytes(chunks[:size]), numthreads=1))
            chunks = chunks[size:]
        arrays, end = [], buffer.tell()
        buffer.seek(0)
        while buffer.tell() < end:
            arrays.append(np.load(buffer))
        return arrays

    def put(self, key: str, arrays: Sequence[Array]) -> None:
        """Store `arrays` under `key`."""
        buffer = io.BytesIO()
        for array in arrays:
            np.save(buffer, array, allow_pickle=False)
        serialized = buffer.getbuffer()
        content = b"".join(
            blosc_encode(
                bytes(serialized[chunk]), 5, compressor="lz4", typesize=4, shuffle=1, numthreads=1
            )
            for chunk in make_batch_slices(len(serialized), _CHUNK_BYTES)
        )
        path = self._get_path(key)
        try:
            with stage_files(path.parent) as staging_directory:
                (staging_directory / path.name).write_bytes(
                    content + _compute_checksum(key, content)
                )
        except PermissionError, FileNotFoundError:
            # Another process has the entry open (on Windows), or has just trimmed the cache.
            if not os.access(path.parent, os.W_OK):
                raise
        self._update_access_time(key)
        self._bytes_since_trim += len(content)
        if self._bytes_since_trim > self.max_bytes / 20:
            self.evict_entries()

    def evict_entries(self) -> None:
        """Delete the least recently used entries until the cache is within `max_bytes`."""
        self._bytes_since_trim, entries = 0, []
        for path in self._list_files():
            with suppress(FileNotFoundError):  # another process can trim concurrently
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        excess_bytes = sum(size for _, size, _ in entries) - self.max_bytes
        for _, size, path in sorted(entries):
            if excess_bytes <= 0:
                break
            with suppress(OSError):
                path.unlink()
            excess_bytes -= size

    def lock(self, key: str) -> BaseFileLock:
        """Return a lock to hold while computing `key`, so that processes do not repeat the work."""
        return FileLock(self.directory / "locks" / key)

    def clear(self) -> int:
        """Delete every entry, and return the number of bytes freed."""
        freed_bytes = sum(path.stat().st_size for path in self._list_files())
        if self.directory.exists():
            shutil.rmtree(self.directory)
        return freed_bytes

    def _list_files(self) -> list[Path]:
        """Return the entries, and the staged files that killed processes left."""
        return [*self.directory.glob("??/[!.]*"), *self.directory.glob("??/.*/*")]

    def _get_path(self, key: str) -> Path:
        return self.directory / key[:2] / key[2:]

    def _update_access_time(self, key: str) -> None:
        now = time.time_ns()  # the file system's own timestamps are too coarse
        with suppress(OSError):  # the entry is absent, or belongs to another user
            os.utime(self._get_path(key), ns=(now, now))


def _compute_checksum(key: str, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES)
