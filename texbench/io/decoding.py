"""Decoding of image files: the main image at its full bit depth, with EXIF orientation applied."""

import io
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import PIL.Image
from netpbmfile import NetpbmFile
from numpy import ndarray as Array
from PIL import ExifTags, ImageFile
lazy import imagecodecs

from texbench._utils.errors import InputError
from texbench.io.arrays import convert_pillow_image
from texbench.io.decoded import DecodedFile, check_size_limit
from texbench.io.image import Image
from texbench.io.npy import decode_npy
from texbench.io.tiff import decode_tiff
from texbench.io.tiff_pages import MULTI_FRAME_MESSAGE, RAW_FILE_MESSAGE

_SUPPORTED_SUFFIXES = (
    "png apng jpg jpeg jpe jfif tif tiff btf lsm svs ndpi bmp dib gif webp ras avif tga"
    " jp2 j2k j2c jpf jpx pgm ppm pbm pnm pfm pam npy"
)
_RAW_SUFFIXES = "cr2 cr3 nef nrw arw dng orf raf rw2 pef srw"
_UNSUPPORTED_SUFFIXES = "heic heif jxl dcm exr hdr psd czi nd2 lif fits sgi pcx"
# Unsupported formats are included, so that such a file causes an error instead of being skipped.
IMAGE_SUFFIXES = frozenset(
    f".{name}" for name in f"{_SUPPORTED_SUFFIXES} {_RAW_SUFFIXES} {_UNSUPPORTED_SUFFIXES}".split()
)

# Pillow parses every header, and decodes 8-bit data. TGA has no signature, so it is tried last.
_PILLOW_FORMATS = "PNG JPEG SUN BMP GIF WEBP JPEG2000 AVIF PPM DIB TGA"
# Pillow would truncate or wrap samples of more than 8 bits.
_HIGH_DEPTH_DECODERS = {
    "PNG": imagecodecs.png_decode,
    "JPEG2000": imagecodecs.jpeg2k_decode,
    "AVIF": imagecodecs.avif_decode,
}
_JPEG_END_MARKER = b"\xff\xd9"

# EXIF orientation: (transpose, row step, column step).
_ORIENTATIONS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1)}
_ORIENTATIONS |= {7: (1, -1, -1), 8: (1, -1, 1)}


def read_image(path: str | os.PathLike[str], color: bool = False) -> Array:
    """Read an image file at its full bit depth, and apply its EXIF orientation.

    Parameters
    ----------
    path : str or path-like
        A PNG, JPEG, TIFF, BMP, GIF, WebP, AVIF, JPEG 2000, Netpbm, Sun raster, TGA or .npy file.
    color : bool, default=False
        If True, a colour image is returned as RGB. Otherwise it is converted to float64 luma.
        A multi-band image is always returned with all its bands.

    Returns
    -------
    pixels : ndarray of shape (height, width) or (height, width, band_count)
        The file's values in the file's dtype, unless converted to luma. An RGB file with three
        equal bands is returned as 2-D. If the file has no-data or transparent pixels, this is a
        masked array.

    Raises
    ------
    InputError
        If the file is damaged, has an unsupported format, multiple frames or non-finite values,
        or exceeds 500 million pixels.
    OSError
        If the file cannot be opened.
    """
    image = load_image(path)
    return (image.to_grey() if image.band_kind == "rgb" and not color else image).to_array()


def load_image(path: str | os.PathLike[str]) -> Image:
    """Read and decode the image file at `path`."""
    return decode_image(Path(path).read_bytes(), os.fspath(path))


def decode_image(content: bytes, name: str) -> Image:
    """Decode the `content` of the image file `name`, and require finite values."""
    return decode_file(content, name).to_image(name)


def decode_file(content: bytes, name: str) -> DecodedFile:
    """Decode the `content` of the file `name`, and apply its orientation."""
    suffix = os.path.splitext(name)[1].lower().lstrip(".")
    try:
        decoded = _decode_pixels(content, suffix)
    except InputError as error:  # the decoders' messages omit their subject, the file name
        raise InputError(f"{name} {error}") from None
    except Exception as error:  # third-party decoders raise arbitrary exception types
        raise InputError(f"{name} is truncated or damaged ({error})") from None
    transpose, row_step, column_step = _ORIENTATIONS.get(decoded.orientation or 1, (0, 1, 1))
    channels = decoded.channels.swapaxes(0, 1) if transpose else decoded.channels
    return decoded._replace(channels=channels[::row_step, ::column_step], orientation=None)


def _decode_pixels(content: bytes, suffix: str) -> DecodedFile:
    """Select a decoder by file signature, and run it."""
    if suffix in _RAW_SUFFIXES.split():
        raise InputError(RAW_FILE_MESSAGE)
    if content[:2] in (b"II", b"MM"):
        return decode_tiff(content)
    if content.startswith(b"\x93NUMPY"):
        return decode_npy(content)
    if content[:1] == b"P" and content[1:2].isdigit():
        return _declare_alpha(_decode_netpbm(content))
    if (image := _parse_header(content)) is None:
        if imagecodecs.jpeg8_check(content):  # Pillow does not support 12-bit or 16-bit JPEG
            return _declare_alpha(imagecodecs.jpeg8_decode(content))
        if suffix in _UNSUPPORTED_SUFFIXES.split():
            raise InputError(f"has the unsupported format {suffix.upper()}; convert it to TIFF")
        raise InputError("is damaged or has an unsupported format")
    with image:
        check_size_limit(image.width, image.height)
        # In a camera's JPEG (MPO), the frames after the first are previews or depth maps.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise InputError(MULTI_FRAME_MESSAGE)
        decoder = _select_array_decoder(image, content)
        pixels = decoder(content) if decoder else convert_pillow_image(image)
        return _declare_alpha(pixels, image.getexif().get(ExifTags.Base.Orientation))


def _select_array_decoder(
    image: ImageFile.ImageFile, content: bytes
) -> Callable[[bytes], Array] | None:
    """Return the decoder for the file `content`, whose header is `image`, or None for Pillow's."""
    if image.mode in ("P", "PA", "CMYK") or (image.format == "PNG" and content[24] <= 8):
        return None
    # This gives Pillow's pixels without its copies under the GIL, but does not detect truncation.
    if image.format == "JPEG" and content.endswith(_JPEG_END_MARKER):
        return imagecodecs.jpeg8_decode
    return _HIGH_DEPTH_DECODERS.get(str(image.format))


def _declare_alpha(channels: Array, orientation: int | None = None) -> DecodedFile:
    """Declare the last of two or four channels as alpha, as formats other than TIFF do."""
    has_alpha = channels.shape[2:] in ((2,), (4,))
    return DecodedFile(channels, orientation, alpha_index=-1 if has_alpha else None)


def _parse_header(content: bytes) -> ImageFile.ImageFile | None:
    """Open an image like `PIL.Image.open`, but without Pillow's process-wide pixel limit."""
    for format_name in _PILLOW_FORMATS.split():
        if format_name not in PIL.Image.OPEN:
            PIL.Image.init()
        open_file, accepts_prefix = PIL.Image.OPEN[format_name]
        if accepts_prefix is None or accepts_prefix(content[:16]) is True:
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                return open_file(io.BytesIO(content), "")
    return None


def _decode_netpbm(content: bytes) -> Array:
    with NetpbmFile(io.BytesIO(content)) as file:
        check_size_limit(file.width, file.height, file.depth)
        pixels = file.asarray()
        if file.frames > 1:
            raise InputError(MULTI_FRAME_MESSAGE)
        return ~pixels if file.magicnumber in ("P1", "P4") else pixels  # in PBM, 1 is black
