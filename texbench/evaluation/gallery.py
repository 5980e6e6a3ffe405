"""Thumbnails for report.html, created during evaluation while the images are available."""

import base64
import io
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import msgspec
import numpy as np
from numpy import ndarray as Array
from PIL import Image, ImageOps

from texbench._utils.hashing import compute_digest
from texbench._utils.logging import logger
from texbench.datasets.dataset import Dataset, Problem
from texbench.datasets.image_ref import ImageRef
from texbench.descriptors.base import Descriptor
from texbench.evaluation.cross_validation import SplitPredictions
from texbench.evaluation.scores import Score
from texbench.pipeline.method import Method
from texbench.pipeline.workspace import Workspace
from texbench.storage import run_schema as schema

_MAX_MISCLASSIFICATIONS, _MAX_DUPLICATE_GROUPS, _MAX_SAMPLES, _MAX_CODE_MAPS = 6, 6, 3, 4
_MAX_BARS = 600
_CROP_SIZE, _THUMBNAIL_SIZE = 128, 320  # in pixels, of a code map and of a whole image


def add_gallery(
    scores: Sequence[Score],
    predictions: Sequence[SplitPredictions],
    method: Method,
    data: Dataset,
    workspace: Workspace,
) -> None:
    """Set `gallery` on each of `scores` to thumbnails of the images that `method` misclassified.

    `predictions` has one entry per problem of `data`. The first score also gets sample images and
    near-duplicates. The thumbnails are cached in `workspace`.
    """
    keys = workspace.get_cache_key(method.extractor), workspace.get_cache_key(method.classifier)
    key = compute_digest("gallery", keys, [s.case.key for s in scores], scores[0].case.data.files)
    if entry := workspace.cache.get(key):
        galleries = json.loads(entry[0].tobytes())
    else:
        try:
            galleries = msgspec.to_builtins(_make_galleries(method.extractor, data, predictions))
        except Exception as error:  # a failed thumbnail must not discard the results
            return logger.info(f"Thumbnail creation failed, so report.html omits images: {error}")
        workspace.cache.put(key, [np.frombuffer(json.dumps(galleries).encode(), np.uint8)])
    for score, gallery in zip(scores, galleries, strict=True):
        score.gallery = gallery


def _make_galleries(
    descriptor: Descriptor, data: Dataset, predictions: Sequence[SplitPredictions]
) -> list[schema.ThumbnailSet]:
    @cache
    def get_thumbnail(index: int) -> str:
        pixels = _read_pixels(data.images[index], descriptor)
        return _encode_data_url(make_thumbnail(pixels, _THUMBNAIL_SIZE), "JPEG")

    return [
        schema.ThumbnailSet(
            misclassifications=_select_misclassifications(
                data, problem, predictions[index], get_thumbnail
            ),
            samples=None if index else _render_samples(descriptor, data),
            near_duplicates=None if index else _select_near_duplicates(data, get_thumbnail),
        )
        for index, problem in enumerate(data.problems)
    ]


def _select_misclassifications(
    data: Dataset,
    problem: Problem,
    predictions: SplitPredictions,
    get_thumbnail: Callable[[int], str],
) -> list[schema.MisclassificationThumbnail]:
    """Return thumbnails of the test images of `problem` with the highest misclassification rate.

    Ties are ordered by the mean margin in `predictions`, and each group of `data` contributes at
    most one image. `get_thumbnail` maps an image index to a data URL.
    """
    test, class_count = problem.test_indices, len(data.classes)
    is_wrong, test_counts = predictions.labels != data.labels[test], np.bincount(test)
    error_codes = test[is_wrong] * class_count + predictions.labels[is_wrong]
    error_codes, inverse, counts = np.unique(error_codes, return_inverse=True, return_counts=True)
    indices, predicted = np.divmod(error_codes, class_count)
    margins = np.bincount(inverse, np.nan_to_num(predictions.margins[is_wrong])) / counts
    train = np.unique(np.concatenate([split.train for split in problem.splits]))

    def get_class_thumbnail(label: int, excluded_index: int) -> str:
        members = train[data.labels[train] == label]
        return get_thumbnail(next((i for i in members if i != excluded_index), members[0]))

    order = np.lexsort((-margins, -counts / test_counts[indices]))
    groups = indices if data.groups is None else data.groups[indices]
    first_per_group = np.sort(np.unique(groups[order], return_index=True)[1])
    selected = order[first_per_group[:_MAX_MISCLASSIFICATIONS]]
    return [
        schema.MisclassificationThumbnail(
            name=data.images[index].name,
            image=get_thumbnail(index),
            error_count=count,
            test_count=int(test_counts[index]),
            predicted_class=data.classes[label],
            predicted_class_image=get_class_thumbnail(label, index),
            true_class=data.classes[data.labels[index]],
            true_class_image=get_class_thumbnail(data.labels[index], index),
        )
        for index, label, count in np.column_stack([indices, predicted, counts])[selected].tolist()
    ]


def _select_near_duplicates(
    data: Dataset, get_thumbnail: Callable[[int], str]
) -> list[list[schema.Thumbnail]]:
    """Return thumbnails of an evenly spaced sample of the near-duplicate groups in `data`."""
    if data.groups is None or not data.has_inferred_groups:
        return []
    members: dict[int, dict[str, int]] = {}  # keyed by name, because a degraded image occurs twice
    for index, (group, image_ref) in enumerate(zip(data.groups.tolist(), data.images, strict=True)):
        members.setdefault(group, {}).setdefault(image_ref.name, index)
    groups = [list(indices.items())[:3] for indices in members.values() if len(indices) > 1]
    step = max(1, len(groups) // _MAX_DUPLICATE_GROUPS)
    return [
        [schema.Thumbnail(name=name, image=get_thumbnail(index)) for name, index in items]
        for items in groups[::step][:_MAX_DUPLICATE_GROUPS]
    ]


def _render_samples(descriptor: Descriptor, data: Dataset) -> list[schema.SampleThumbnail]:
    """Render the code maps and features of `descriptor` for one image per class of `data`.

    Only the first `_MAX_SAMPLES` classes are included.
    """
    samples = []
    for index in np.unique(data.labels, return_index=True)[1][:_MAX_SAMPLES]:
        image = _crop_center(_read_pixels(data.images[index], descriptor), 4 * _CROP_SIZE)
        code_maps, histogram = [], None
        with suppress(Exception):  # the crop can be too small for the radius, the grid or a plug-in
            if hasattr(descriptor, "code_maps") and not descriptor.overrides_describe:
                code_maps = list(descriptor.code_maps(image).items())[:_MAX_CODE_MAPS]
            if not descriptor.get_tags().requires_fit:
                histogram = _plot_histogram(descriptor.transform([image])[0])
        sample = schema.SampleThumbnail(
            name=data.images[index].name,
            image=_encode_data_url(make_thumbnail(_crop_center(image, _CROP_SIZE)), "PNG"),
            class_name=data.classes[data.labels[index]],
            code_maps=[_render_code_map(name, codes) for name, codes in code_maps],
            feature_histogram=histogram,
        )
        samples.append(sample)
    return samples


def _render_code_map(name: str, codes: Array) -> schema.CodeMapThumbnail:
    _, ranks, counts = np.unique(codes, return_inverse=True, return_counts=True)
    grey = make_thumbnail(_crop_center(ranks, _CROP_SIZE))
    url = _encode_data_url(ImageOps.colorize(grey, "#1d1147", "#fde725", "#21918c"), "PNG")
    return schema.CodeMapThumbnail(name=name, image=url, histogram=_plot_histogram(counts))


def _read_pixels(image_ref: ImageRef, descriptor: Descriptor) -> Array:
    color = descriptor.get_tags().input != "grey"
    image = image_ref.read(color).to_displayable()
    return (image if color else image.to_grey()).to_array()


def _crop_center(image: Array, size: int) -> Array:
    top, left = (max(length - size, 0) // 2 for length in image.shape[:2])
    return image[top : top + size, left : left + size]


def make_thumbnail(image: Array, size: int = _CROP_SIZE) -> Image.Image:
    """Downscale `image` to at most `size` pixels per axis, and stretch its contrast to 8 bits."""
    step = max(1, max(image.shape) // (4 * size))
    values = image[::step, ::step].astype(float)
    low, high = np.percentile(np.ma.compressed(values), [0.2, 99.8])  # robust to outliers
    values = np.ma.filled(values, low).clip(low, high)
    values = (values - values.min()) * (255 / (np.ptp(values) or 1))
    thumbnail = Image.fromarray(values.round().astype(np.uint8))
    thumbnail.thumbnail((size, size))
    return thumbnail


def _encode_data_url(image: Image.Image, file_format: str) -> str:
    image.save(buffer := io.BytesIO(), file_format, compress_level=1, quality=90)
    return f"data:image/{file_format.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _plot_histogram(values: Array) -> schema.HistogramPlot:
    """Plot `values` as an SVG path of height 100, max-pooled into at most `_MAX_BARS` bars."""
    step = math.ceil(len(values) / _MAX_BARS)
    heights = np.maximum.reduceat(np.abs(values), np.arange(0, len(values), step))
    tops = (100 - 100 * heights / (heights.max() or 1)).round().astype(int)
    path = "M0 100" + "".join(f"V{top}h1" for top in tops) + "V100z"
    return schema.HistogramPlot(svg_path=path, bar_count=len(tops), bin_count=len(values))
