"""Selection of the pages of a TIFF file that hold its main image."""

import math
import re
from typing import NamedTuple

from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from texbench._utils.errors import InputError

RAW_FILE_MESSAGE = "is a camera raw file; convert it to TIFF or PNG"
MULTI_FRAME_MESSAGE = "contains multiple pages or frames; save each as a separate file"

_MAX_PAGES = 4200  # more than the channels that a descriptor accepts
_MAX_UNDECLARED_BANDS = 32
_SLIDE_FORMATS = {"svs", "ndpi", "scn", "bif", "philips", "qpi"}
_AUXILIARY_NAME = re.compile(r"^(label|macro|thumbnail|overview)(\b|_)", re.I | re.M)


class MainImage(NamedTuple):
    """The first page of the main image, any mask page, and the series if it spans several pages.

    `band_axis` is the axis of that series' array that indexes the bands.
    """

    page: TiffPage
    mask_page: TiffPage | None
    series: TiffPageSeries | None = None
    band_axis: int = 0


def select_main_image(file: TiffFile) -> MainImage:
    """Return the only image of `file` that is no preview, pyramid level, slide label or mask."""
    pages = [page.aspage() for page in file.pages[:_MAX_PAGES]]
    pages += [subpage.aspage() for page in pages for subpage in page.pages or ()]
    is_raw = any(page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for page in pages)
    if is_raw or pages[0].is_dng:
        raise InputError(RAW_FILE_MESSAGE)
    page, *other_pages = _remove_auxiliary_pages(file, [page for page in pages if not page.is_mask])
    if page.imagedepth > 1:
        raise InputError(MULTI_FRAME_MESSAGE)
    shape = page.imagelength, page.imagewidth
    mask_page = next((mask for mask in pages if mask.is_mask and mask.shape == shape), None)

    # These formats can store all frames behind the first page.
    frame_count = (file.imagej_metadata or {}).get("images", 1)
    if not (other_pages or frame_count > 1 or file.is_shaped or file.is_stk):
        return MainImage(page, mask_page)
    series = next((item for item in file.series if item.keyframe.offset == page.offset), None)
    page_count = series.size // page.size if series else 1
    if len(other_pages) >= page_count or frame_count > page_count:
        raise InputError(MULTI_FRAME_MESSAGE)
    if series is None or page_count == 1:
        return MainImage(page, mask_page)
    return MainImage(page, mask_page, series, _find_band_axis(series))


def _remove_auxiliary_pages(file: TiffFile, pages: list[TiffPage]) -> list[TiffPage]:
    """Remove previews and, from a slide, the named pages and those smaller than the largest."""
    full_pages = [page for page in pages if not page.is_reduced] or pages
    if len(full_pages) == 1:
        return full_pages
    named_offsets = {
        page.offset
        for page in pages
        if _AUXILIARY_NAME.search(f"{page.description}\n{page.tags.valueof('PageName', '')}")
    }
    named_offsets |= {
        series.keyframe.offset for series in file.series if _AUXILIARY_NAME.match(series.name)
    }
    unnamed_pages = [page for page in full_pages if page.offset not in named_offsets] or full_pages
    largest = max(unnamed_pages, key=_count_pixels)
    if not (named_offsets or largest.is_tiled or file.flags & _SLIDE_FORMATS):
        return full_pages
    # A page of nearly the same size is another image, such as a second region of the slide.
    return [page for page in unnamed_pages if 2 * _count_pixels(page) > _count_pixels(largest)]


def _count_pixels(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _find_band_axis(series: TiffPageSeries) -> int:
    """Return the band axis of a series of several pages, after axes of length 1 are removed."""
    sizes = [(axis, size) for axis, size in zip(series.axes, series.shape, strict=True) if size > 1]
    axes, shape = "".join(axis for axis, _ in sizes), [size for _, size in sizes]
    if axes in ("CYX", "YXC"):
        return axes.index("C")
    # By default, tifffile writes an array of shape (height, width, bands) as one page per row.
    if axes == "QYX" and shape[2] <= min(_MAX_UNDECLARED_BANDS, min(shape[:2]) // 2):
        return 2
    frame_count = math.prod(size for axis, size in sizes if axis not in "YXS")
    raise InputError(
        f"{MULTI_FRAME_MESSAGE}, or declare the {frame_count} pages as channels (axes CYX, not"
        f" {axes}) if they are bands"
    )
