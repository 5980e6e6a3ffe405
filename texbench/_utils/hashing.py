"""SHA-256 digests of values and files. Stored runs hold these digests, so they must not change."""

import hashlib
from pathlib import Path

import numpy as np


def compute_digest(*values: object) -> str:
    """Return the hexadecimal SHA-256 of arrays, bytes and values with a stable `repr`."""
    sha256 = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray) and np.ma.is_masked(value):
            digest = compute_digest(np.ma.filled(value, 0), np.ma.getmaskarray(value))
            sha256.update(digest.encode())
        elif isinstance(value, np.ndarray):
            sha256.update(f"{value.dtype.str}{value.shape}".encode())
            sha256.update(np.ascontiguousarray(value).data)
        else:
            sha256.update(value if isinstance(value, bytes) else ascii(value).encode())
        sha256.update(b"\0")
    return sha256.hexdigest()


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the content of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
