"""The colour and intensity statistics of a data set, measured only for methods that use them."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from texbench._utils.hashing import compute_digest
from texbench._utils.parallel import parallel_map
from texbench.datasets.dataset import Dataset
from texbench.descriptors.base import Descriptor
from texbench.io.intensity_range import (
    IntensityStatistics,
    infer_intensity_ranges,
    measure_intensity,
    select_intensity_range,
)
from texbench.pipeline.workspace import Workspace
from texbench.storage.provenance import compute_source_digest


def add_image_statistics(
    data: Dataset, descriptors: Sequence[Descriptor], workspace: Workspace
) -> Dataset:
    """Give each image of `data` its statistics and intensity range, if `descriptors` need them.

    The range is the stated one, or else inferred from `data.training_indices`. It uses no labels.
    `workspace` caches the statistics.
    """
    all_tags = [descriptor.get_tags() for descriptor in descriptors]
    if not data.intensity_ranges and not any(
        tags.input != "grey" or tags.uses_intensity_range for tags in all_tags
    ):
        return data
    statistics = _measure_images(data, workspace)
    ranges = data.intensity_ranges or infer_intensity_ranges(
        statistics[i] for i in data.training_indices
    )
    images = []
    for image_ref, image_statistics in zip(data.images, statistics, strict=True):
        intensity_range = select_intensity_range(image_statistics.sample_kind, ranges)
        if image_statistics.sample_kind == "uint8" and intensity_range == (0, 255):
            intensity_range = None  # the default, so that all descriptors share cached blocks
        images.append(
            replace(image_ref, statistics=image_statistics, intensity_range=intensity_range)
        )
    return replace(data, images=images, intensity_ranges=ranges)


def _measure_images(data: Dataset, workspace: Workspace) -> list[IntensityStatistics]:
    known = [image_ref.statistics for image_ref in data.images if image_ref.statistics]
    if len(known) == len(data.images):
        return known
    digests = [(image_ref.digest, image_ref.color_digest) for image_ref in data.images]
    key = compute_digest("statistics", compute_source_digest(), digests)
    if entry := workspace.cache.get(key):
        return msgspec.msgpack.decode(entry[0].tobytes(), type=list[IntensityStatistics])
    statistics = parallel_map(
        lambda image_ref: image_ref.statistics or measure_intensity(image_ref.load()),
        data.images,
        workspace.thread_count,
    )
    workspace.cache.put(key, [np.frombuffer(msgspec.msgpack.encode(statistics), np.uint8)])
    return statistics
