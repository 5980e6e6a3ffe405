"""Arrays and Pillow images to `Image`: the one place that infers axes, bands and masks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import PIL.Image
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from texbench._utils.errors import InputError
from texbench._utils.validation import check_choice
from texbench.io.axes import check_stack_shape, find_opaque_pixels, infer_band_axis, is_alpha_band
from texbench.io.image import MAX_PIXELS, Image

type ImageLike = ArrayLike | PIL.Image.Image | Image
type ImageBatch = Iterable[ImageLike]  # a stacked array, or any iterable of images of any sizes
type Masks = Sequence[ArrayLike | None] | None  # for each image, True at the valid pixels


def as_image(
    value: ImageLike,
    name: str = "the image",
    mask: ArrayLike | None = None,
    *,
    band_axis: int | None = None,
    rgb: bool | None = None,
    alpha: bool | None = None,
) -> Image:
    """Validate one image and fix its axes, bands and mask, without copying an array's pixels.

    Every function that takes images calls this, so it is needed only to override the inference.

    Parameters
    ----------
    value : array-like or PIL.Image.Image
        A 2-D or 3-D array. The masked elements of a NumPy masked array are invalid.
    name : str, default="the image"
        How error messages refer to the image.
    mask : array-like of shape (height, width), optional
        True at valid pixels. It is intersected with the image's own mask.
    band_axis : {0, -1}, optional
        The band axis of a 3-D array. By default it is the short one.
    rgb : bool, optional
        Whether three bands are colours, and not separate measurements. By default they are.
    alpha : bool, optional
        Whether the last of two or four bands is declared as opacity. Transparent pixels are
        masked. Unless this is False, the band's values decide whether it is a measurement.

    Returns
    -------
    Image
        An object to pass wherever an image is accepted.

    Examples
    --------
    >>> as_image(np.zeros((40, 50, 60)), band_axis=0).band_count
    40
    """
    if isinstance(value, Image):
        return value if mask is None else _apply_mask(value, mask)
    if isinstance(value, PIL.Image.Image):
        value, band_axis, alpha = convert_pillow_image(value), -1, True
    pixels = np.asarray(value)
    _check_array(pixels, name)
    invalid = (
        np.ma.getmaskarray(value)
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)
        else None
    )
    if pixels.ndim == 3:
        band_axis = infer_band_axis(pixels.shape) if band_axis is None else band_axis
        if band_axis is None:
            raise InputError(
                f"{name} has shape {pixels.shape}, whose band axis is ambiguous; state it with"
                " texbench.as_image(array, band_axis=0) or band_axis=-1"
            )
        check_choice("band_axis", band_axis, (0, -1, 2))
        pixels = np.moveaxis(pixels, band_axis, -1) if band_axis == 0 else pixels
        invalid = None if invalid is None else invalid.any(band_axis)
    image = Image(pixels[..., None] if pixels.ndim == 2 else pixels, "grey", name)
    _check_size(image)
    image.mask = None if invalid is None else ~invalid
    if image.band_count > 1:
        image = _interpret_bands(image, rgb, alpha)
    if mask is not None or image.mask is not None:
        return _apply_mask(image, image.mask if mask is None else mask)
    return _reduce_equal_bands(image)


def as_images(batch: ImageBatch, masks: Masks = None) -> list[Image]:
    """Validate `batch`, a stacked array or an iterable of images, and any `masks` for it."""
    if type(batch) is np.ndarray and batch.ndim == 3 and len(batch) and masks is None:
        check_batch(batch)
        as_image(batch[0], "image 0")  # the other images have the same shape and dtype
        return [Image(pixels, "grey", f"image {i}") for i, pixels in enumerate(batch[..., None])]
    if (
        type(batch) is list
        and batch
        and masks is None
        and all(type(item) is Image for item in batch)
    ):
        return batch
    images = list(iterate_images(batch, as_image))
    if masks is None:
        return images
    if len(masks) != len(images):
        raise InputError(f"masks has {len(masks)} items for {len(images)} images")
    return [as_image(image, mask=mask) for image, mask in zip(images, masks, strict=True)]


def iterate_images[T](batch: Iterable[T], convert: Callable[[T, str], Image]) -> Iterator[Image]:
    """Validate `batch` lazily. `convert` takes an item and its name, and returns the image."""
    check_batch(batch)
    # Any other iterable, such as a camera loop, can overwrite one buffer with each frame.
    is_materialized = isinstance(batch, list | tuple | np.ndarray)
    index = -1
    for index, value in enumerate(batch):
        image = convert(value, f"image {index}")
        yield image if is_materialized else replace(image, pixels=image.pixels.copy())
    if index < 0:
        raise InputError("images is empty; expected at least one image")


def check_batch(batch: object) -> None:
    """Reject a `batch` that is a single image or is not iterable."""
    if isinstance(batch, np.ndarray):
        check_stack_shape(batch.shape)
    if isinstance(batch, str | bytes) or not isinstance(batch, Iterable):
        raise InputError(f"images must be a stacked array or a list, got {type(batch).__name__}")


def crop_image(image: Image, rows: slice, columns: slice, name: str | None = None) -> Image:
    """Return `rows` and `columns` of `image` as the image `name`, grey if its bands are equal."""
    mask = None if image.mask is None else image.mask[rows, columns]
    mask = None if mask is None or mask.all() else mask
    pixels = image.pixels[rows, columns]
    return _reduce_equal_bands(replace(image, pixels=pixels, mask=mask, name=name or image.name))


def convert_pillow_image(image: PIL.Image.Image) -> Array:
    """Return grey or RGB pixels, with any alpha band, for a Pillow `image` of any mode."""
    if image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("LA") if image.mode == "La" else image
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif image.mode in ("L", "RGB") and image.has_transparency_data:  # one value is transparent
        image = image.convert(f"{image.mode}A")
    return np.array(image)


def _check_array(pixels: Array, name: str) -> None:
    if pixels.dtype.kind not in "buif":
        hint = "; load files with texbench.read_image" if pixels.ndim == 0 else ""
        raise InputError(f"{name} has dtype {pixels.dtype}; expected real numbers{hint}")
    if pixels.ndim not in (2, 3):
        raise InputError(f"{name} has shape {pixels.shape}; expected 2 or 3 dimensions")


def _check_size(image: Image) -> None:
    if not (image.pixels.size and image.pixel_count <= MAX_PIXELS):
        raise InputError(
            f"{image.name} has shape {image.shape}; expected 1 to {MAX_PIXELS:,} pixels"
        )


def _interpret_bands(image: Image, rgb: bool | None, alpha: bool | None) -> Image:
    """Convert any alpha band to a mask, and set the band kind."""
    pixels, mask = image.pixels, image.mask
    last_band = pixels[..., -1]
    if image.band_count in (2, 4) and alpha is not False and is_alpha_band(last_band, bool(alpha)):
        pixels = pixels[..., :-1]
        if (is_opaque := find_opaque_pixels(last_band)) is not None:
            mask = is_opaque if mask is None else mask & is_opaque
    image = replace(image, pixels=pixels, mask=mask)
    if image.band_count > 1:
        image.band_kind = "rgb" if image.band_count == 3 and rgb is not False else "multiband"
    return image


def _apply_mask(image: Image, mask: ArrayLike | None) -> Image:
    valid = np.asarray(mask, bool)
    if valid.shape != image.shape:
        raise InputError(f"{image.name} has shape {image.shape}, but its mask has {valid.shape}")
    valid = valid if image.mask is None else valid & image.mask
    if not valid.any():
        raise InputError(f"{image.name} has an empty mask")
    return _reduce_equal_bands(replace(image, mask=valid))


def _reduce_equal_bands(image: Image) -> Image:
    """Convert RGB to grey if the three bands are equal at every valid pixel."""
    if image.band_kind != "rgb":
        return image
    # One row usually shows that the bands differ, at a small fraction of the cost.
    first_row = 0 if image.mask is None else int(image.mask.argmax()) // image.shape[1]
    for rows in first_row, slice(None):
        pixels = image.pixels[rows]
        differs = (pixels[..., 0] != pixels[..., 1]) | (pixels[..., 0] != pixels[..., 2])
        if (differs if image.mask is None else differs & image.mask[rows]).any():
            return image
    return image.replace_pixels(image.pixels[..., 0])
