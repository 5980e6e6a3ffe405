"""From a .npz file of images and labels to a data set."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.datasets.dataset import Dataset
from texbench.datasets.discovery import format_exclusion_note
from texbench.datasets.entries import Entry, build_listing, parse_subset
from texbench.datasets.image_ref import ImageRef
from texbench.datasets.read_options import ReadOptions
from texbench.datasets.scan import Purpose
from texbench.io.archives import Member, open_members
from texbench.io.axes import check_stack_shape
from texbench.io.npy import decode_stack, read_npy

MAX_NPZ_BYTES = 2**33  # the arrays are held in memory

_ROLE_REGEXES = {
    "images": r"images?|imgs?|x|arr_0",
    "labels": r"labels?|targets?|y|arr_1",
    "groups": r"groups?",
}

type _Keys = dict[str, str]  # the array names of one subset, by role


def load_npz(path: Path, title: str, options: ReadOptions, purpose: Purpose) -> Dataset:
    """Load `path` as the data set `title`. The affixes of the array names define any split.

    `options` and `purpose` are as for `load_image_files`.
    """
    for key in "pattern", "masks", "columns":
        if getattr(options, key):
            raise InputError(f"protocol.{key} does not apply to the arrays in {path}")
    notes = list[str]()
    try:
        with open_members(path, MAX_NPZ_BYTES) as member_list:
            members = {member.name.removesuffix(".npy"): member for member in member_list}
            subsets = _select_keys(list(members), purpose, notes)
            arrays = {
                key: _read_array(key, members[key])
                for keys in subsets.values()
                for key in keys.values()
            }
        images, entries = list[ImageRef](), dict[str, Entry]()
        has_split = len(subsets) > 1 and purpose in (Purpose.EVALUATE, Purpose.TRAIN)
        for subset, keys in subsets.items():
            subset_images = _make_image_refs(keys["images"], arrays, "labels" in keys)
            labels, groups = (
                _parse_column(keys[role], arrays, len(subset_images)) if role in keys else None
                for role in ("labels", "groups")
            )
            for index, image in enumerate(subset_images):
                label, group = labels[index] if labels else "", groups[index] if groups else None
                entries[image.name] = Entry(label, group, subset if has_split else None)
            images += subset_images
        listing = build_listing(dict.fromkeys(entries, path), entries)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return listing.to_dataset(title, images, notes)


def _select_keys(names: list[str], purpose: Purpose, notes: list[str]) -> dict[str, _Keys]:
    """Return the arrays to read for each subset, whose name is "" if they have no prefix."""
    subsets = defaultdict[str, _Keys](dict)
    for name in names:
        if parsed := _parse_key(name):
            subset, role = parsed
            if (other := subsets[subset].setdefault(role, name)) != name:
                raise InputError(f"both {other} and {name} can be the {role}; keep only one")
    selected = {subset: keys for subset, keys in subsets.items() if "images" in keys}
    if purpose is Purpose.PREDICT:
        selected = {subset: {"images": keys["images"]} for subset, keys in selected.items()}
    elif purpose is not Purpose.EXTRACT:
        selected = {subset: keys for subset, keys in selected.items() if "labels" in keys}
        if "" in selected and len(selected) > 1:
            raise InputError(f"{selected['']['images']} has no train, val or test prefix")
        if len({"groups" in keys for keys in selected.values()}) > 1:
            ungrouped = [keys["images"] for keys in selected.values() if "groups" not in keys]
            raise InputError(
                f"groups must be given for all subsets or none, but {ungrouped[0]} has none"
            )
    if not selected:
        raise InputError(
            "expected arrays named images and labels, or x and y, with optional train, val and"
            f" test prefixes; got {format_truncated_list(names) or 'no arrays'}"
        )
    used_names = {name for keys in selected.values() for name in keys.values()}
    unused_names = [name for name in names if name not in used_names]
    if unused_names and purpose is not Purpose.PREDICT:
        notes.append(format_exclusion_note(unused_names, "arrays that are not labelled images"))
    # The order of the arrays in the file must not affect the result.
    order = sorted(selected, key=lambda subset: (parse_subset(subset) != "train", subset))
    return {subset: selected[subset] for subset in order}


def _parse_key(name: str) -> tuple[str, str] | None:
    """Return the subset and the role of an array name such as train_images or x_test, or None."""
    for role, regex in _ROLE_REGEXES.items():
        for template in "()(?:{})", r"(\w+?)[-_]?(?:{})", r"(?:{})[-_]?(\w+)":
            match = re.fullmatch(template.format(regex), name.lower())
            if match and (not match[1] or parse_subset(match[1])):
                return match[1], role
    return None


def _read_array(key: str, member: Member) -> Array:
    if member.open is None:
        raise InputError(f"{key} is a link, expected an array")
    try:
        with member.open() as file:
            return read_npy(file, member.size)
    except InputError as error:
        raise InputError(f"{key} {error}") from None
    except ValueError as error:
        raise InputError(f"{key} is not a valid array ({error})") from None


def _make_image_refs(key: str, arrays: Mapping[str, Array], has_labels: bool) -> list[ImageRef]:
    stack = arrays[key]
    if stack.ndim not in (3, 4) or not stack.size or stack.dtype.kind not in "buif":
        raise InputError(
            f"{key} has shape {stack.shape} and dtype {stack.dtype}; expected real numbers of shape"
            " (n, height, width), with an optional band axis"
        )
    if not has_labels:  # otherwise the number of labels confirms the first axis
        check_stack_shape(stack.shape)
    try:
        files = decode_stack(stack)
    except InputError as error:
        raise InputError(f"{key} {error}") from None
    images = (file.to_image(f"{key}[{index}]") for index, file in enumerate(files))
    return [
        ImageRef(image.name, "", image.pixel_count, partial(replace, image)).attach_content_digests(
            image
        )
        for image in images
    ]


def _parse_column(key: str, arrays: Mapping[str, Array], image_count: int) -> list[str]:
    """Return one string per image, from an array of shape (n,) or (n, 1), or a one-hot array."""
    values = arrays[key]
    if values.ndim not in (1, 2) or len(values) != image_count or not values.size:
        raise InputError(
            f"{key} has shape {values.shape}; expected one value for each of {image_count} images"
        )
    if values.size > image_count:
        is_binary = values.dtype.kind in "buif" and np.isin(values, (0, 1)).all()
        if not (is_binary and (values.sum(1) == 1).all()):
            raise InputError(
                f"{key} has shape {values.shape} and is not one-hot; multi-label data is not"
                " supported, so select one column"
            )
        values = values.argmax(1)
    values = values.ravel()
    if values.dtype.kind == "f":
        if not (is_integer := np.isfinite(values) & (values == np.rint(values))).all():
            raise InputError(f"{key} must be integers or strings, got {values[~is_integer][0]}")
        values = values.astype(np.int64)
    if values.dtype.kind == "S":
        values = np.strings.decode(values, errors="backslashreplace")
    return list(map(str, values.tolist()))
