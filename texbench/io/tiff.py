"""TIFF decoding: bands, photometric interpretation and no-data masks.

Error messages omit the file name, which `decoding.decode_file` prepends.
"""

import io
import logging
import re

import numpy as np
from numpy import ndarray as Array
from PIL import TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from texbench._utils.errors import InputError
from texbench.io.arrays import convert_pillow_image
from texbench.io.decoded import DecodedFile, check_size_limit
from texbench.io.tiff_pages import RAW_FILE_MESSAGE, MainImage, select_main_image

_ORIENTATION_TAG, _GDAL_NODATA_TAG = 274, 42113
_ALPHA_SAMPLES = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA
_NATIVE_MODES = PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE

# This module handles these cases itself: the usual float32 no-data value, and truncated files.
_HANDLED_WARNINGS = re.compile(r"GDAL_NODATA|invalid (page|value) offset")
logging.getLogger("tifffile").addFilter(
    lambda record: not _HANDLED_WARNINGS.search(record.getMessage())
)


def decode_tiff(content: bytes) -> DecodedFile:
    """Decode the main image in `content` with all its bands, masked where it marks no data."""
    if content[8:11] == b"CR\2":
        raise InputError(RAW_FILE_MESSAGE)
    # OME metadata can refer to other files, which must not be opened.
    with TiffFile(io.BytesIO(content), _multifile=False) as file:
        main_image = select_main_image(file)
        page = main_image.page
        _check_header(main_image, len(content))
        _check_page_chain(file, content)
        # The JPEG decoder converts YCbCr to RGB.
        is_rgb = page.photometric == PHOTOMETRIC.RGB or (
            (page.photometric, page.compression) == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG)
            and page.axes == "YXS"
        )
        if not is_rgb and page.photometric not in _NATIVE_MODES:
            return DecodedFile(_decode_with_pillow(file, page, content))
        channels = _read_channels(main_image)
        alpha_offsets = [i for i, kind in enumerate(page.extrasamples) if kind in _ALPHA_SAMPLES]
        # A negative index stays valid when a palette expands the first channel.
        alpha_index = alpha_offsets[0] - len(page.extrasamples) if alpha_offsets else None
        invalid = np.array(False)
        if (is_nodata := _find_nodata_samples(page, channels)) is not None:
            invalid = _find_nodata_pixels(is_nodata, channels.dtype, is_rgb, alpha_index)
            if channels.dtype.kind != "u":
                channels = np.where(is_nodata, channels.dtype.type(0), channels)
        if main_image.mask_page is not None:
            invalid = invalid | (main_image.mask_page.asarray(maxworkers=1) == 0)
        # Microscopy formats store measurements, and use the palette only for display.
        if page.photometric == PHOTOMETRIC.PALETTE and not file.flags & {"imagej", "ome", "lsm"}:
            colors = _convert_palette(np.asarray(page.colormap))[channels[..., 0].astype(np.uint16)]
            channels = np.dstack([colors, channels[..., 1:]]) if page.extrasamples else colors
            is_rgb = True
        elif page.photometric == PHOTOMETRIC.MINISWHITE:
            channels = _invert_bands(channels, page.bitspersample, alpha_index)
        if invalid.any():
            invalid = np.repeat(invalid[..., None], channels.shape[2], axis=2)
            channels = np.ma.array(
                np.where(invalid, channels.dtype.type(0), channels), mask=invalid
            )
        channels = channels[..., 0] if channels.shape[2] == 1 else channels
        return DecodedFile(channels, page.tags.valueof(_ORIENTATION_TAG), is_rgb, alpha_index)


def _check_header(main_image: MainImage, byte_count: int) -> None:
    """Check the size limit, the dtype and the file's length before any pixel is decoded."""
    page, _, series, band_axis = main_image
    height, width, band_count = page.imagelength, page.imagewidth, page.samplesperpixel
    if series is not None:
        shape = [size for size in series.shape if size > 1]
        band_count = shape.pop(band_axis)
        height, width = shape
    check_size_limit(width, height, band_count)
    if page.dtype is not None and page.dtype.kind == "c":
        raise InputError(f"has the unsupported dtype {page.dtype}; save the magnitude instead")
    # tifffile would fill a missing page with zeros.
    for item in [page] if series is None or series.is_truncated else series:
        if item is None or max(np.add(item.dataoffsets, item.databytecounts)) > byte_count:
            raise InputError("is truncated")


def _check_page_chain(file: TiffFile, content: bytes) -> None:
    """Reject a file whose later pages are cut off, which tifffile would read as a shorter one."""
    start = file.pages.next_page_offset or len(content)
    field = content[start : start + file.tiff.offsetsize]
    if int.from_bytes(field, "big" if file.byteorder == ">" else "little") >= len(content):
        raise InputError("is truncated")


def _read_channels(main_image: MainImage) -> Array:
    """Return the stored values with shape (height, width, channel_count)."""
    page, _, series, band_axis = main_image
    if series is not None:
        return np.moveaxis(series.asarray(maxworkers=1).squeeze(), band_axis, -1)
    pixels = page.asarray(maxworkers=1)
    return np.moveaxis(pixels, 0, -1) if page.axes[0] == "S" else np.atleast_3d(pixels)


def _decode_with_pillow(file: TiffFile, page: TiffPage, content: bytes) -> Array:
    """Convert an 8-bit CMYK, YCbCr or L*a*b* first page to RGB, and apply its orientation."""
    if page.bitspersample != 8 or page.offset != file.pages.first.offset:
        model = f"{page.bitspersample}-bit {PHOTOMETRIC(page.photometric).name}"
        raise InputError(f"has the unsupported colour model {model}; convert it to RGB")
    with TiffImagePlugin.TiffImageFile(io.BytesIO(content)) as image:
        return convert_pillow_image(image)


def _find_nodata_samples(page: TiffPage, channels: Array) -> Array | None:
    """Return where `channels` equals the GDAL_NODATA tag's value, or None without that tag."""
    text = str(page.tags.valueof(_GDAL_NODATA_TAG, "")).strip().replace(",", ".")
    if not text:
        return None
    value = float(text)
    if channels.dtype.kind != "f":
        return channels == value
    # The tag's text can be rounded, even beyond the dtype's range.
    max_value = float(np.finfo(channels.dtype).max)
    clipped = np.clip(value, -max_value, max_value) if np.isfinite(value) else value
    tolerance = 1e-5 if abs(value) > 1e30 else 0
    return np.isclose(channels, channels.dtype.type(clipped), tolerance, 0, equal_nan=True)


def _find_nodata_pixels(
    is_nodata: Array, dtype: np.dtype, is_rgb: bool, alpha_index: int | None
) -> Array:
    """Return the pixels at which any band has no data. A band without any data masks nothing."""
    if dtype.kind == "u":  # the no-data value is also a valid opacity or colour component
        if alpha_index is not None:
            is_nodata = np.delete(is_nodata, alpha_index, axis=2)
        if is_rgb:
            is_nodata = np.dstack([is_nodata[..., :3].all(2), is_nodata[..., 3:]])
    is_empty = is_nodata.all((0, 1))
    return np.asarray((is_nodata if is_empty.all() else is_nodata[..., ~is_empty]).any(2))


def _invert_bands(channels: Array, bit_depth: int, alpha_index: int | None) -> Array:
    """Convert MINISWHITE values to MINISBLACK, except in the alpha channel."""
    if channels.dtype.kind == "u":
        inverted = channels.dtype.type(2**bit_depth - 1) - channels
    else:
        inverted = -channels if channels.dtype.kind == "f" else ~channels
    if alpha_index is not None:
        inverted[..., alpha_index] = channels[..., alpha_index]
    return inverted


def _convert_palette(colormap: Array) -> Array:
    """Return one RGB row per index, as uint8 if the 16-bit entries were scaled from 8 bits."""
    for scale in 1, 256, 257:
        if not (colormap % scale).any() and colormap.max() // scale <= 255:
            return (colormap.T // scale).astype(np.uint8)
    return colormap.T
