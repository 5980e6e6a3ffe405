"""From the image files of a directory or a CSV file to a data set."""

from pathlib import Path

from texbench._utils.errors import InputError
from texbench._utils.parallel import parallel_map
from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import Dataset
from texbench.datasets.discovery import find_images, format_exclusion_note, is_image
from texbench.datasets.entries import Entry, build_listing
from texbench.datasets.image_ref import ImageRef
from texbench.datasets.labels_csv import read_labels_csv
from texbench.datasets.layouts import infer_optional_labels, is_single_class, parse_layout
from texbench.datasets.mask_regions import attach_mask
from texbench.datasets.masks import collect_mask_paths, find_masks, mark_label_images
from texbench.datasets.objects import split_into_objects
from texbench.datasets.path_pattern import PathPattern
from texbench.datasets.read_options import ReadOptions
from texbench.datasets.scan import Purpose, get_image_refs, scan_images
from texbench.datasets.suites import list_suite


def load_image_files(
    path: Path, title: str, options: ReadOptions, thread_count: int, purpose: Purpose
) -> Dataset:
    """Scan the images at `path` on `thread_count` threads, and build the data set `title`.

    `options` and `purpose` determine its labels, groups, splits and masks.
    """
    notes = list[str]()
    train_lists = sorted(path.glob("[!.]*/train.txt")) if (path / "images").is_dir() else []
    is_csv = path.is_file() and not is_image(path.name)
    if (train_lists or is_csv) and options.pattern:
        raise InputError(f"protocol.pattern does not apply to {path}, which lists its labels")
    if options.columns and not is_csv:
        raise InputError(f"protocol.columns applies only to a CSV file, got images={path}")
    if train_lists:
        if options.masks:
            raise InputError(f"protocol.masks does not apply to the Outex-format suite {path}")
        problems = {file.parent.name: file.parent.name for file in train_lists}
        listing = list_suite(problems, lambda name: path / name)
        scans = scan_images(listing.files, thread_count, purpose)
        return listing.to_dataset(title, get_image_refs(list(scans.values())))

    files, entries = (
        read_labels_csv(path, notes, dict(options.columns))
        if is_csv
        else (find_images(path, notes), {})
    )
    scans = mark_label_images(scan_images(files, thread_count, purpose), files, thread_count)
    is_query = purpose in (Purpose.EXTRACT, Purpose.PREDICT)
    masks = find_masks(
        scans, require_image=is_query or is_csv, trust_affix=bool(options.masks) or not is_query
    )
    names = [name for name in files if name not in masks]
    if not names:
        raise InputError(f"{path} contains only mask files")
    if is_csv:
        entries = {name: entries[name] for name in names}
    else:
        entries = _infer_entries(path, title, options, names, purpose, notes)
    mask_paths = collect_mask_paths(masks if options.masks else {}, files, entries)
    if options.masks and (unmasked := [name for name in entries if not mask_paths[name]]):
        setting = f"protocol.masks={str(options.masks).lower()}"
        raise InputError(
            f"{setting}, but no mask was found for {format_truncated_list(unmasked, 3)}"
        )
    if masks and not options.masks:
        notes.append(format_exclusion_note([*masks], "masks; protocol.masks=true applies them"))

    def attach_entry_mask(image: ImageRef) -> ImageRef:
        shape, paths = scans[image.name].shape, mask_paths[image.name]
        return attach_mask(image, shape, paths, options.mask_label) if paths else image

    images = get_image_refs([scans[name] for name in entries])
    listing = build_listing(files, entries)
    if options.masks == "objects":
        data = listing.to_dataset(title, images, notes)
        shapes, paths = [scans[name].shape for name in entries], [*mask_paths.values()]
        return split_into_objects(data, shapes, paths, options.mask_label, thread_count)
    if masked_count := sum(map(bool, mask_paths.values())):
        notes.append(f"Masks are applied to {masked_count:,} images.")
        images = parallel_map(attach_entry_mask, images, thread_count)
    return listing.to_dataset(title, images, notes)


def _infer_entries(
    path: Path,
    title: str,
    options: ReadOptions,
    names: list[str],
    purpose: Purpose,
    notes: list[str],
) -> dict[str, Entry]:
    """Infer the entries from the relative paths `names`, as strictly as `purpose` requires."""
    pattern = PathPattern(options.pattern) if options.pattern else None
    if purpose is Purpose.TRAIN and not pattern and is_single_class(names):
        notes.append(f"No class directories: all images form one class, {title}.")
        return {name: Entry(title) for name in names}
    if purpose in (Purpose.EVALUATE, Purpose.TRAIN):
        return parse_layout(path, names, pattern, notes)
    return infer_optional_labels(path, names, pattern)
