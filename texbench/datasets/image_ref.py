"""References to images, which are decoded only when their pixels are needed."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest
from texbench.datasets.fingerprint import Fingerprint, LazyFingerprint, compute_pixels_and_luma
from texbench.datasets.pixel_buffer import PixelBuffer
from texbench.io.decoding import decode_image
from texbench.io.image import Image, IntensityRange
from texbench.io.intensity_range import IntensityStatistics, get_sample_kind, measure_intensity
from texbench.transforms.bands import select_bands


@dataclass(frozen=True, slots=True)
class ImageRef:
    """A lazily decoded image. Equal digests imply equal pixels.

    Attributes
    ----------
    name : str
        The name in results and messages.
    digest : str
        Of the file's content, or of the luma if the image was scanned.
    pixel_count : int
        The height times the width; an estimate if the image was not scanned.
    load : callable
        Decodes the image, and applies its mask.
    get_fingerprint : callable or None
        Returns the input of duplicate detection. Published data sets have none.
    color_digest : str
        Of the bands, if `digest` covers only the luma.
    statistics : IntensityStatistics or None
        Set when the scan obtains it at no cost.
    intensity_range : tuple of float, or None
        The data set's range for this image's dtype.
    band_count : int
        1 for a grey image, and for one that was not scanned.
    is_multiband : bool
        Whether its bands are separate measurements.
    transform : callable or None
        Applied after `load`. Its arguments are the image and whether colour is required.
    """

    name: str
    digest: str
    pixel_count: int
    load: Callable[[], Image]
    get_fingerprint: Callable[[], Fingerprint] | None = None
    color_digest: str = ""
    statistics: IntensityStatistics | None = None
    intensity_range: IntensityRange | None = None
    band_count: int = 1
    is_multiband: bool = False
    transform: Callable[[Image, bool], Image] | None = None

    @classmethod
    def from_file(
        cls,
        name: str,
        path: Path,
        content: bytes,
        pixel_count: int,
        buffer: PixelBuffer | None = None,
    ) -> Self:
        """Refer to the file at `path`, whose bytes must remain equal to `content`.

        `name` and `pixel_count` become attributes. If `buffer` has the image, it is not decoded.
        """
        sha256 = hashlib.sha256(content).hexdigest()
        return cls(name, sha256, pixel_count, partial(_load_unchanged_file, path, sha256, buffer))

    @classmethod
    def from_image(cls, name: str, image: Image) -> Self:
        """Refer by `name` to a copy of `image`, so that later edits cannot outdate the digests."""
        image.check_finite()
        mask = None if image.mask is None else image.mask.copy()
        image = replace(image, pixels=image.pixels.copy(), mask=mask)
        return cls(name, "", image.pixel_count, partial(replace, image)).attach_content_digests(
            image
        )

    def attach_content_digests(self, image: Image, defer_fingerprint: bool = False) -> Self:
        """Identify the image by its decoded pixels `image`, which do not depend on the file format.

        With `defer_fingerprint`, the first call of `get_fingerprint` loads the image again.
        """
        pixels, luma = compute_pixels_and_luma(image)
        fingerprint = None if defer_fingerprint else Fingerprint.from_pixels(pixels, luma)
        return replace(
            self,
            digest=compute_digest(luma),
            get_fingerprint=LazyFingerprint(self.load, fingerprint),
            color_digest=compute_digest(pixels) if image.has_color else "",
            band_count=image.band_count,
            is_multiband=image.band_kind == "multiband",
            statistics=measure_intensity(image) if get_sample_kind(image) == "uint8" else None,
        )

    def with_bands(self, bands: tuple[int, ...]) -> Self:
        """Refer to the `bands` of the image, which are numbered from 1."""
        load = self.load
        return replace(
            self,
            digest=compute_digest(self.digest, self.color_digest, bands),
            load=lambda: select_bands(load(), bands),
            statistics=None,
            band_count=len(bands),
            is_multiband=len(bands) > 1,
        )

    def read(self, color: bool = True) -> Image:
        """Decode and transform the image. If `color` is False, the caller needs only its luma."""
        return self.prepare_image(self.load(), color)

    def prepare_image(self, decoded: Image, color: bool) -> Image:
        """Give `decoded` its name and intensity range, and apply `transform` with `color`."""
        intensity_range = self.intensity_range or decoded.intensity_range
        image = replace(decoded, name=self.name, intensity_range=intensity_range)
        return self.transform(image, color) if self.transform else image


def _load_unchanged_file(path: Path, sha256: str, buffer: PixelBuffer | None) -> Image:
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise InputError(f"{path} was modified during the run; run the command again")
    return (buffer and buffer.pop(path)) or decode_image(content, str(path))
