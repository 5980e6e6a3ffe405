"""Decoding of mask files to their stored values, and recognition of label images and soft masks."""

import io
from pathlib import Path

import numpy as np
import PIL.Image
from numpy import ndarray as Array
from PIL import ImageOps
from tifffile import PHOTOMETRIC, TiffFile
lazy import pandas as pd
lazy from skimage.measure import label as label_regions

from texbench._utils.errors import InputError
from texbench.io.decoded import DecodedFile
from texbench.io.decoding import decode_file

_PNG_SIGNATURE, _JPEG_SIGNATURE = b"\x89PNG", b"\xff\xd8\xff"
_PNG_SAMPLE_FORMAT = slice(24, 26)  # the bytes of the bit depth and the colour type
_PNG_GREY, _PNG_PALETTE = 0, 3
_MAX_CLASS_MASK_LEVELS = 8  # a lossless mask with no more distinct values is never soft


def read_mask_values(path: Path) -> Array:
    """Return the 2-D integer labels of the mask file at `path`, in which 0 is the background.

    The labels are the stored values; a palette or display table is ignored. A colour is the label
    0xRRGGBB. A soft or JPEG mask is thresholded at half its maximum, and gets the label 255.
    """
    content = path.read_bytes()
    channels = _decode_stored_channels(content, str(path))
    values = _combine_channels(channels)
    if content.startswith(_JPEG_SIGNATURE) or _is_soft(values):
        brightness = channels.max(2)
        return (brightness > brightness.max() / 2) * np.uint8(255)
    if values.dtype.kind != "f":
        return values
    if _is_integer_valued(values):
        return values.astype(np.int64)
    return np.searchsorted(np.unique(values[values > 0]), values, "right")


def is_label_image(path: Path) -> bool:
    """Return whether the file at `path` consists of constant regions, with any label count."""
    values = _combine_channels(_decode_stored_channels(path.read_bytes(), str(path)))
    level_count = len(pd.unique(values.ravel()))
    is_constant = _find_constant_blocks(values)
    if len(pd.unique(values[:-1, :-1][is_constant])) <= level_count / 2:
        return False
    if not _is_integer_valued(values) or _is_soft(values):
        return False
    # An enlarged photograph has constant blocks too, but it repeats each value in many regions.
    region_count = label_regions(values.astype(np.int64), return_num=True)[1]
    has_background = np.mean(values == 0) > 0.1
    min_mean_area = 16
    is_sparse = has_background and np.count_nonzero(values) > min_mean_area * region_count
    return bool(region_count <= 2 * level_count or is_sparse)


def _decode_stored_channels(content: bytes, name: str) -> Array:
    """Return one or three channels, with 0 at transparent, no-data and non-finite pixels."""
    decoded = _decode_without_palette(content, name)
    channels = np.atleast_3d(np.ma.filled(decoded.channels, 0))
    dtype = np.uint8 if channels.dtype == bool else channels.dtype.newbyteorder("=")
    channels = np.nan_to_num(channels.astype(dtype, copy=False), posinf=0, neginf=0)
    if (index := decoded.alpha_index) is not None:
        channels, alpha = np.delete(channels, index, 2), channels[..., [index]]
    if channels.shape[2] not in (1, 3):
        raise InputError(f"mask {name} has {channels.shape[2]} bands; expected one, or RGB")
    return channels if index is None else _apply_alpha(channels, alpha)


def _decode_without_palette(content: bytes, name: str) -> DecodedFile:
    """Decode a file to its stored samples, and not to the colours that a viewer displays."""
    decoded = decode_file(content, name)  # validates the file, and enforces the size limit
    if content[:2] in (b"II", b"MM"):
        plain_content = _remove_tiff_display_table(content)
        return decoded if plain_content is None else decode_file(plain_content, name)
    is_png = content.startswith(_PNG_SIGNATURE)
    bit_depth, color_type = content[_PNG_SAMPLE_FORMAT] if is_png else (0, None)
    if color_type == _PNG_PALETTE or content.startswith((b"GIF", b"BM")):
        with PIL.Image.open(io.BytesIO(content)) as image:
            if image.mode == "P":
                return DecodedFile(np.array(ImageOps.exif_transpose(image)))
    if color_type == _PNG_GREY and bit_depth in (2, 4):  # Pillow scales these to 8 bits
        return decoded._replace(channels=decoded.channels // (255 // (2**bit_depth - 1)))
    return decoded


def _remove_tiff_display_table(content: bytes) -> bytes | None:
    """Return a palette or inverted TIFF as a greyscale TIFF, and None for any other TIFF."""
    buffer = io.BytesIO(content)
    with TiffFile(buffer) as file:
        tag = file.pages.first.tags.get("PhotometricInterpretation")
        if tag is None or tag.value not in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE):
            return None
        tag.overwrite(PHOTOMETRIC.MINISBLACK)
    return buffer.getvalue()


def _apply_alpha(colors: Array, alpha: Array) -> Array:
    """Return the colours of opaque labels, or else a non-constant alpha channel itself."""
    if alpha.min() == alpha.max():
        return colors
    values, is_visible = _combine_channels(colors * (alpha > 0)), alpha[..., 0] > 0
    constant_count = np.count_nonzero(_find_constant_blocks(values) & is_visible[:-1, :-1])
    has_color_labels = values[is_visible].all() and constant_count > is_visible.sum() / 2
    return colors * (alpha > 0) if has_color_labels and not _is_soft(alpha[..., 0]) else alpha


def _combine_channels(channels: Array) -> Array:
    """Return the grey level, or the integer 0xRRGGBB if the channels differ."""
    if (channels == channels[..., :1]).all():
        return channels[..., 0]
    if channels.dtype.kind == "f":
        channels = np.rint(channels * (255 if channels.max() <= 1 else 1))
    base = 256 if channels.max() < 256 else 65536
    return channels.astype(np.int64) @ np.array([base**2, base, 1])


def _is_integer_valued(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def _find_constant_blocks(values: Array) -> Array:
    """Return whether each 2x2 block is constant, at the index of its top left pixel."""
    corner = values[:-1, :-1]
    return (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])


def _is_soft(values: Array) -> bool:
    """Return whether the intermediate values form gradients, and not regions of their own."""
    is_intermediate = (values > values.min()) & (values < values.max())
    if len(pd.unique(values[is_intermediate])) + 2 <= _MAX_CLASS_MASK_LEVELS:
        return False
    is_gradient = np.zeros(values.shape, bool)
    for plane, flags in (values, is_gradient), (values.T, is_gradient.T):
        rises, falls = plane[1:] > plane[:-1], plane[1:] < plane[:-1]
        flags[1:-1] |= (rises[1:] & rises[:-1]) | (falls[1:] & falls[:-1])
    constant_count = np.count_nonzero(_find_constant_blocks(values) & is_intermediate[:-1, :-1])
    intermediate_count = np.count_nonzero(is_intermediate)
    return bool(
        constant_count < intermediate_count / 2 and is_gradient.sum() > intermediate_count / 10
    )
