"""Reading of NumPy's .npy format. The header is validated first, and nothing is unpickled."""

import io
import math
from typing import IO

import numpy as np
from numpy import ndarray as Array
from numpy.lib import format as npy_format

from texbench._utils.errors import InputError
from texbench.io.axes import infer_band_axis, is_alpha_band
from texbench.io.decoded import DecodedFile, check_size_limit


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and the dtype of the array in `file`."""
    is_version_1 = npy_format.read_magic(file) == (1, 0)
    read = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def read_npy(file: IO[bytes], byte_count: int) -> Array:
    """Read the array in `file`, which has `byte_count` bytes."""
    shape, dtype = read_npy_header(file)
    if dtype.hasobject:
        raise InputError("contains pickled objects, which are never loaded; save a plain array")
    if math.prod(shape) * max(dtype.itemsize, 1) > byte_count - file.tell():
        raise InputError(f"is truncated: its header declares shape {shape}")
    file.seek(0)
    return npy_format.read_array(file, allow_pickle=False)


def is_image_array(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Return whether an array of `shape` and `dtype` can be one image."""
    return len(shape) in (2, 3) and 0 not in shape and dtype.kind in "buif"


def decode_npy(content: bytes) -> DecodedFile:
    """Decode the `content` of a .npy file that contains one image."""
    pixels = read_npy(io.BytesIO(content), len(content))
    if not is_image_array(pixels.shape, pixels.dtype):
        raise InputError(
            f"has shape {pixels.shape} and dtype {pixels.dtype}; expected one image, with real"
            " numbers in 2 or 3 dimensions"
        )
    return decode_stack(pixels[None])[0]


def decode_stack(stack: Array) -> list[DecodedFile]:
    """Split a 3-D or 4-D `stack` into images that share one band axis and one alpha channel."""
    if stack.ndim == 4:
        if (band_axis := infer_band_axis(stack.shape[1:])) is None:
            raise InputError(
                f"has the image shape {stack.shape[1:]}, whose band axis is ambiguous; save each"
                " image as a multi-band TIFF. Volumes are not supported"
            )
        stack = np.moveaxis(stack, 1, -1) if band_axis == 0 else stack
    band_count = stack.shape[3] if stack.ndim == 4 else 1
    check_size_limit(stack.shape[2], stack.shape[1], band_count)
    has_alpha = (
        band_count in (2, 4)
        and stack[..., -1].any()
        and all(is_alpha_band(band, is_declared=False) for band in stack[..., -1])
    )
    alpha_index = band_count - 1 if has_alpha else None
    return [DecodedFile(pixels, alpha_index=alpha_index) for pixels in stack]
