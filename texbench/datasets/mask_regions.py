"""Selection of an image's region from the values of its mask files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest
from texbench._utils.text import format_truncated_list
from texbench.datasets.fingerprint import Fingerprint
from texbench.datasets.image_ref import ImageRef
from texbench.io.arrays import as_image
from texbench.io.image import Image
from texbench.io.mask_files import read_mask_values


def attach_mask(
    image: ImageRef, shape: tuple[int, ...], paths: Sequence[Path], mask_label: int | None
) -> ImageRef:
    """Return `image`, of `shape`, masked by the union of `paths` at any `mask_label`."""
    mask = _read_union(image.name, shape, paths, mask_label)
    if not mask.any():
        message = f"mask {paths[0]} selects no pixels of {image.name}"
        if mask_label is not None:
            values = _format_values(read_mask_values(paths[0]))
            message += f" with protocol.mask_label={mask_label}; its values are {values}"
        raise InputError(message)
    mask_digest = compute_digest(mask)
    load = partial(_load_masked_image, image, shape, paths, mask_label, mask_digest)
    return replace(add_mask_digest(image, mask_digest), load=load)


def add_mask_digest(image: ImageRef, mask_digest: str) -> ImageRef:
    """Return a reference whose digests identify both `image` and the mask of `mask_digest`."""
    get_unmasked = image.get_fingerprint
    return replace(
        image,
        digest=compute_digest(image.digest, mask_digest),
        get_fingerprint=get_unmasked and partial(_extend_fingerprint, get_unmasked, mask_digest),
    )


def _extend_fingerprint(get_unmasked: Callable[[], Fingerprint], mask_digest: str) -> Fingerprint:
    fingerprint = get_unmasked()
    return fingerprint._replace(digest=fingerprint.digest + mask_digest.encode())


def read_labels(
    image_name: str, shape: tuple[int, ...], path: Path, mask_label: int | None
) -> Array:
    """Return the labels in `path`, which are positive in the region: all, or `mask_label`.

    The mask must have the `shape` of the image `image_name`.
    """
    values = read_mask_values(path)
    if values.shape != shape:
        raise InputError(f"{image_name} has shape {shape}, but its mask {path} has {values.shape}")
    return values if mask_label is None else (values == mask_label).view(np.uint8)


def check_background(labels: Array, path: Path) -> None:
    """Reject the `labels` of `path` if they have several values but no 0 for the background."""
    if 0 < labels.min() < labels.max():
        raise InputError(
            f"mask {path} has the values {_format_values(labels)} and no 0 for the background;"
            " set protocol.mask_label to the value of the region"
        )


def _format_values(values: Array) -> str:
    return format_truncated_list(list(map(str, np.unique(values))))


def _read_union(
    image_name: str, shape: tuple[int, ...], paths: Sequence[Path], mask_label: int | None
) -> Array:
    mask = np.zeros(shape, bool)
    for path in paths:
        labels = read_labels(image_name, shape, path, mask_label)
        check_background(labels, path)
        mask |= labels > 0
    return mask


def _load_masked_image(
    image: ImageRef,
    shape: tuple[int, ...],
    paths: Sequence[Path],
    mask_label: int | None,
    mask_digest: str,
) -> Image:
    if compute_digest(mask := _read_union(image.name, shape, paths, mask_label)) != mask_digest:
        names = " or ".join(map(str, paths))
        raise InputError(f"{names} was modified during the run; run the command again")
    return as_image(image.load(), mask=mask)
