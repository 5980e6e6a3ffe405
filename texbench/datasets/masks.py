"""Detection of the mask files among a user's images. A mask is never a sample."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path, PurePosixPath

import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.parallel import parallel_map
from texbench.datasets.entries import Entry
from texbench.datasets.scan import ScanResult
from texbench.io.mask_files import is_label_image

MASK_KEYWORD = re.compile(
    r"(?<![a-z])(?:masks?|msk|labels?|annotations?|segs?|segmentations?|gt|ground[-_ ]?truths?"
    r"|rois?|lbls?|labelmaps?|instances?)(?![a-z])",
    re.I,
)
# This prefix or suffix identifies a mask regardless of its pixels.
_MASK_AFFIX = re.compile(r"^masks?[-_ .]?|[-_ .]?masks?(?:[-_ .]?\d+)?$", re.I)
_KEYWORD_INFIX = re.compile(rf"[-_ .](?:cp_)?{MASK_KEYWORD.pattern}", re.I)
_parse_directory = lru_cache(PurePosixPath)

type _Scans = Mapping[str, ScanResult]
type _MaskPairs = Iterator[tuple[str, str | None]]  # the names of a mask and of its image, if known


def mark_label_images(
    scans: _Scans, files: Mapping[str, Path], thread_count: int
) -> dict[str, ScanResult]:
    """Set `is_mask_like` in `scans` for label images whose names suggest a mask.

    Such a name contains a keyword, or extends the name of another file in its directory. Their
    `files` are decoded on `thread_count` threads.
    """
    stem_counts = Counter(map(_split_name, scans))

    def has_mask_name(name: str) -> bool:
        parent, own_stem = _split_name(name)
        stems = {*_generate_image_stems(own_stem)}
        match_count = sum(stem_counts[parent, stem] for stem in stems)  # includes this file
        return match_count > 1 or bool(MASK_KEYWORD.search(name))

    def mark_scan(name: str) -> ScanResult:
        try:
            return scans[name]._replace(is_mask_like=is_label_image(files[name]))
        except InputError:  # for example, a multi-band image
            return scans[name]

    names = [
        name
        for name, scan in scans.items()
        if scan.shape and not scan.is_mask_like and has_mask_name(name)
    ]
    return {**scans, **dict(zip(names, parallel_map(mark_scan, names, thread_count), strict=True))}


def find_masks(scans: _Scans, *, require_image: bool, trust_affix: bool) -> dict[str, str | None]:
    """Map the name of each mask in `scans` to the name of its image, or to None if unknown.

    With `require_image`, a file whose image is unknown is not a mask. With `trust_affix`, a file
    such as x_mask is the mask of x even if it has another shape or its pixels are not mask-like.
    """
    names_by_stem = defaultdict(list)
    for name in scans:
        names_by_stem[_split_name(name)].append(name)
    candidates = dict(_match_mask_directories(scans))
    for name, scan in scans.items():
        if name not in candidates and (scan.is_mask_like or "mask" in name.lower()):
            candidates.update(_match_sibling_image(name, scans, names_by_stem))
    confirmed_markers = _find_confirmed_markers(candidates, scans)

    def is_mask(name: str, image_name: str | None) -> bool:
        marker = _get_marker(name, image_name)
        if image_name is None:
            return not require_image and marker in confirmed_markers
        scan = scans[name]
        if not trust_affix and not (scan.is_mask_like and scan.shape == scans[image_name].shape):
            return False
        # A blank x_dark beside x is a sample; a blank x_lesion among other lesion masks is not.
        return not marker or bool(MASK_KEYWORD.search(marker)) or marker in confirmed_markers

    masks = {name: image for name, image in candidates.items() if is_mask(name, image)}
    # Cellpose's x_seg.npy is a pickle, so it has no pixels to inspect.
    for name, scan in scans.items():
        if name.endswith("_seg.npy") and not scan.shape:
            path = PurePosixPath(name.removesuffix("_seg.npy"))
            if siblings := names_by_stem.get((path.parent, path.name)):
                masks[name] = siblings[0]
    return masks


def _split_name(name: str) -> tuple[PurePosixPath, str]:
    """Return the parent and the stem of `name`, without constructing a path for each file."""
    directory, file_name = posixpath.split(name)
    return _parse_directory(directory), posixpath.splitext(file_name)[0]


def _get_marker(name: str, image_name: str | None) -> str:
    """Return the part of `name` that marks it as a mask: a keyword, or its image's suffix."""
    keywords = MASK_KEYWORD.findall(name)
    if keywords and keywords != MASK_KEYWORD.findall(image_name or ""):
        return keywords[-1].lower()
    if image_name is None:
        return ""
    stem, image_stem = PurePosixPath(name).stem, PurePosixPath(image_name).stem
    return "mask" if _MASK_AFFIX.search(stem) else stem.removeprefix(image_stem).lower()


def _find_confirmed_markers(candidates: Mapping[str, str | None], scans: _Scans) -> set[str]:
    """Return the markers for which most files are mask candidates and at least one is not blank."""
    names_by_marker = defaultdict(list)
    for name in scans:
        names_by_marker[_get_marker(name, candidates.get(name))].append(name)
    return {
        marker
        for marker, names in names_by_marker.items()
        if np.mean([name in candidates for name in names]) > 0.75
        and not all(_is_blank(scans[name]) for name in names if name in candidates)
    }


def _is_blank(scan: ScanResult) -> bool:
    """Return whether an image is constant or saturated: 99% of its pixels equal the maximum."""
    if scan.image_ref is None:
        return False
    pixels = np.atleast_3d(np.asarray(scan.image_ref.read().to_array()))
    return bool(np.mean(pixels == pixels.max((0, 1))) >= 0.99)


def _generate_image_stems(mask_stem: str) -> Iterator[str]:
    """Yield the candidate stems of a mask's image: unchanged, or without a prefix or suffix."""
    yield mask_stem
    yield _MASK_AFFIX.sub("", mask_stem)
    yield _KEYWORD_INFIX.sub("", mask_stem)
    for separator in reversed(list(re.finditer(r"[-_ .]", mask_stem))):
        prefix, suffix = mask_stem[: separator.start()], mask_stem[separator.end() :]
        if suffix[:1].isalpha():
            yield prefix
        if MASK_KEYWORD.fullmatch(prefix):
            yield suffix


def _match_sibling_image(
    name: str, scans: _Scans, names_by_stem: Mapping[tuple[PurePosixPath, str], list[str]]
) -> _MaskPairs:
    """Yield one pair if the file `name` is the mask of an image in the same directory."""
    path, scan = PurePosixPath(name), scans[name]
    for stem in _generate_image_stems(path.stem):
        has_mask_affix = stem != path.stem and stem == _MASK_AFFIX.sub("", path.stem)
        for sibling in names_by_stem.get((path.parent, stem), ()):
            is_compatible = not scans[sibling].is_mask_like and scan.shape == scans[sibling].shape
            if has_mask_affix or (scan.is_mask_like and is_compatible):
                yield name, sibling
                return
    # The image of x_gt may be x_img or x_image, or may not exist.
    if scan.is_mask_like and MASK_KEYWORD.search(path.stem):
        stems = (MASK_KEYWORD.sub(keyword, path.stem, 1) for keyword in ("img", "image"))
        siblings = (names_by_stem.get((path.parent, stem)) for stem in stems)
        yield name, next((names[0] for names in siblings if names), None)


def _match_mask_directories(scans: _Scans) -> _MaskPairs:
    """Yield a pair for each file in a mask directory, as in masks/brick/1 or brick/masks/1."""
    candidates = defaultdict(list)
    for name in scans:
        for depth, directory in enumerate(name.split("/")[:-1]):
            if MASK_KEYWORD.search(directory):
                candidates[depth, directory].append(name)
                break
    # A class can also be named "masks", so most of the files must have mask-like pixels.
    mask_directories = [
        (depth, names)
        for (depth, _), names in candidates.items()
        if np.mean([scans[name].is_mask_like for name in names]) > 0.75
    ]
    mask_names = {name for _, names in mask_directories for name in names}
    for depth, names in mask_directories:
        image_names = defaultdict(list)
        for name in scans:
            if name not in mask_names:
                *parents, file_name = name.split("/")
                for key in {(*parents[:depth], *parents[depth + 1 :]), tuple(parents)}:
                    image_names[key, PurePosixPath(file_name).stem].append(name)
        for name in names:
            *parents, file_name = name.split("/")
            key = (*parents[:depth], *parents[depth + 1 :])
            # In x/masks/, every file belongs to the image x/images/x.
            stems = *_generate_image_stems(PurePosixPath(file_name).stem), *key[-1:]
            matches = next(filter(None, (image_names.get((key, stem)) for stem in stems)), [])
            yield name, matches[0] if len(matches) == 1 else None


def collect_mask_paths(
    masks: Mapping[str, str | None], files: Mapping[str, Path], entries: Mapping[str, Entry]
) -> dict[str, list[Path]]:
    """Return the mask `files` of each of `entries`: its `mask_path`, and those in `masks`."""
    paths = {name: [entry.mask_path] if entry.mask_path else [] for name, entry in entries.items()}
    # Cellpose saves a pickled x_seg.npy beside the label image x_cp_masks.png.
    cellpose_images = {name for mask_name, name in masks.items() if "_cp_masks." in mask_name}
    for mask_name, name in masks.items():
        is_pickled = name in cellpose_images and mask_name.endswith("_seg.npy")
        if name in paths and files[mask_name] not in paths[name] and not is_pickled:
            paths[name].append(files[mask_name])
    return paths
