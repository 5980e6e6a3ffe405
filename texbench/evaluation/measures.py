"""Measurements of a fitted descriptor other than its classification rate."""

import math
from collections.abc import Sequence
from functools import cache, partial
from timeit import repeat, timeit

import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.estimators import clone_with_threads, set_thread_count
from texbench.datasets.dataset import Dataset
from texbench.descriptors.base import Descriptor
from texbench.descriptors.chlbp import LBP
from texbench.io.image import Image
from texbench.pipeline.features import MAX_BLOCK_PIXELS, create_feature_reader
from texbench.pipeline.fitting import fit_descriptor
from texbench.pipeline.workspace import Workspace

_MAX_TIMING_SECONDS = 0.7  # approximate upper bound on the duration of one timed run


def measure_time_per_image(descriptor: Descriptor, images: list[Image]) -> dict[str, float]:
    """Return the milliseconds per image for `descriptor` to transform the decoded `images`.

    The time is the minimum of three runs on one thread.
    """
    set_thread_count(descriptor, 1)
    descriptor.transform(images[:1])  # warm-up: compiles or loads the kernels
    time_for_1, time_for_5 = (
        timeit(partial(descriptor.transform, images[:n]), number=1) for n in (1, 5)
    )
    seconds_per_image = (time_for_5 - time_for_1) / 4  # excludes the fixed overhead of a call
    images = images[:: max(math.ceil(seconds_per_image * len(images) / _MAX_TIMING_SECONDS), 1)]
    seconds = min(repeat(lambda: descriptor.transform(images), number=1, repeat=3))
    return {"ms_per_image": 1000 * seconds / len(images)}


def measure_transitions(descriptor: Descriptor, images: list[Image]) -> dict[str, float]:
    """Return the percentage of sign patterns in `images` with each number of bit transitions.

    The patterns have P=24 and R=3, and are computed after the Gaussian filter of `descriptor`,
    which must be an `SCLBP`.
    """
    from scipy.ndimage import gaussian_filter

    lbp, sigma = LBP(24, 3, mapping="raw"), descriptor.get_params().get("sigma")
    if sigma is None:
        raise InputError(f"measure=transitions requires descriptor=sclbp, got {descriptor}")
    smooth = (gaussian_filter(image.to_grey().to_array().astype(float), sigma) for image in images)
    codes = np.concatenate([lbp.codes(image).ravel() for image in smooth])
    transition_counts = np.bitwise_count(codes ^ (codes >> 1 | (codes & 1) << 23))
    percentages = 100 * np.bincount(np.minimum(transition_counts // 2, 4), minlength=5) / len(codes)
    names = [*(f"{count} transitions" for count in (0, 2, 4, 6)), "8 or more"]
    return dict(zip(names, percentages.tolist(), strict=True))


MEASURES = {"time_per_image": measure_time_per_image, "transitions": measure_transitions}


def measure_descriptors(
    name: str, descriptors: Sequence[Descriptor], data: Dataset, workspace: Workspace
) -> list[dict[str, float]]:
    """Apply the measure `name`, a key of `MEASURES`, to each of `descriptors`.

    It uses evenly spaced training images from the first split of `data`.
    """
    train = data.problems[0].splits[0].train
    step = -(-sum(data.images[i].pixel_count for i in train) // (MAX_BLOCK_PIXELS // 4))
    read_images = cache(lambda color: [data.images[i].read(color) for i in train[::step]])
    keys, values = [workspace.get_cache_key(descriptor) for descriptor in descriptors], {}
    for key, descriptor in dict(zip(keys, descriptors, strict=True)).items():
        descriptor = clone_with_threads(descriptor, workspace.thread_count)
        if descriptor.get_tags().requires_fit:
            reader = create_feature_reader(descriptor, data.images, workspace)
            descriptor, _ = fit_descriptor(descriptor, reader, data, train)
        images = read_images(descriptor.get_tags().input != "grey")
        values[key] = MEASURES[name](descriptor, images)
    return [values[key] for key in keys]
