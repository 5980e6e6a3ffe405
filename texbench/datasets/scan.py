"""A single pass over a user's images that reports every invalid file and computes fingerprints."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench._utils.logging import create_progress_bar
from texbench._utils.parallel import parallel_map
from texbench.datasets.image_ref import ImageRef
from texbench.datasets.pixel_buffer import PixelBuffer
from texbench.io.decoding import decode_file


class Purpose(Enum):
    """The task that a directory is loaded for, which determines the requirements on its labels."""

    EVALUATE = auto()
    TRAIN = auto()  # a single class is valid
    EXTRACT = auto()  # every image is included, labels are optional, and fingerprints are deferred
    PREDICT = auto()  # as EXTRACT, without fingerprints


class ScanResult(NamedTuple):
    """The reference to one file or its error message, and the metadata for mask detection."""

    image_ref: ImageRef | None
    error: str = ""
    shape: tuple[int, ...] = ()
    is_mask_like: bool = False


def scan_images(
    files: Mapping[str, Path], thread_count: int, purpose: Purpose
) -> dict[str, ScanResult]:
    """Decode `files` on `thread_count` threads, and return the results by name.

    `purpose` selects the digests to compute. An invalid file raises no exception.
    """
    buffer = PixelBuffer()
    with create_progress_bar("Reading images", len(files)) as progress:

        def scan_file(name: str) -> ScanResult:
            progress.update()
            return _scan_file(name, files[name], purpose, buffer)

        return dict(zip(files, parallel_map(scan_file, list(files), thread_count), strict=True))


def get_image_refs(scans: Sequence[ScanResult]) -> list[ImageRef]:
    """Return the references in `scans`, or raise one `InputError` that names every invalid file."""
    if errors := [scan.error for scan in scans if scan.error]:
        raise InputError("; ".join(errors))
    return [scan.image_ref for scan in scans if scan.image_ref]


def _scan_file(name: str, path: Path, purpose: Purpose, buffer: PixelBuffer) -> ScanResult:
    try:
        content = path.read_bytes()
        decoded = decode_file(content, str(path))
    except InputError as error:
        return ScanResult(None, str(error))
    except OSError as error:
        return ScanResult(None, f"{path} cannot be opened ({error.strerror})")
    shape, is_mask_like = decoded.channels.shape[:2], _is_mask_like(decoded.channels)
    try:
        image = decoded.to_image(str(path))
    except InputError as error:  # an invalid image can be a valid mask
        return ScanResult(None, str(error), shape, is_mask_like)
    # `image.pixels` can be a view of one channel, which keeps all of them in memory.
    buffer.put(
        path, image, decoded.channels.nbytes + (0 if image.mask is None else image.mask.size)
    )
    image_ref = ImageRef.from_file(name, path, content, image.pixel_count, buffer)
    if purpose is not Purpose.PREDICT:
        image_ref = image_ref.attach_content_digests(image, purpose is Purpose.EXTRACT)
    return ScanResult(image_ref, "", shape, is_mask_like)


def _is_mask_like(channels: Array) -> bool:
    """Return whether an image is piecewise constant with few levels, or nearly binary.

    A nearly binary image can have anti-aliased edges or compression artefacts.
    """
    rows = np.atleast_3d(np.asarray(channels))[:: len(channels) // 64 + 1]
    equal_fraction = np.count_nonzero(rows[:, 1:] == rows[:, :-1]) / rows.size
    if equal_fraction < 0.2:
        return False
    level_count = len(np.unique(rows))
    if (equal_fraction > 0.8 and level_count <= 64) or (equal_fraction > 0.4 and level_count <= 2):
        return True
    foreground, white = rows > 0.15 * rows.max(), rows > 0.85 * rows.max()
    is_contiguous = np.mean(foreground[:, 1:] == foreground[:, :-1]) > 0.8
    is_binary = np.mean(foreground & ~white) < 0.05 and white.sum() > foreground.sum() / 3
    return bool(is_contiguous and is_binary)
