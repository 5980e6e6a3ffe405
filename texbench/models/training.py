"""`train`, which fits a method to labelled images and returns a `Model`."""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench._utils.logging import logger
from texbench._utils.text import format_truncated_list
from texbench._utils.validation import check_integer
from texbench.datasets.dataset import Dataset
from texbench.datasets.protocol import Protocol, ProtocolLike
from texbench.datasets.summary import format_headline
from texbench.models.calibrated_method import CalibratedMethod
from texbench.models.calibration_crops import compute_effective_area
from texbench.models.model import Label, Model
from texbench.pipeline.color_routing import ColorRouting, find_grey_classes, get_color_flags
from texbench.pipeline.features import create_feature_reader
from texbench.pipeline.fitting import fit_descriptor
from texbench.pipeline.memory import check_memory
from texbench.pipeline.method import Method, MethodLike
from texbench.pipeline.preparation import prepare_samples
from texbench.pipeline.workspace import Workspace
from texbench.storage import provenance

_MAX_SIZE_SAMPLES = 32  # images that are decoded to find the median size


def train(
    method: MethodLike, images: ProtocolLike, seed: int = 0, *, workspace: Workspace | None = None
) -> Model:
    """Fit a method on all the labelled images, or on the training subset of a given split.

    Parameters
    ----------
    method : str, estimator or Method
        A descriptor or its name, a pipeline that ends in a classifier, or a `Method`.
    images : path, tuple, Dataset or Protocol
        A directory, a CSV file, a tuple of images, labels and optionally groups, or any other
        protocol that `evaluate` accepts. With one class, the model is a novelty detector.
    seed : int, default=0
        The value for each `random_state` that is None.
    workspace : Workspace, optional
        The data directory, the cache and the thread count.

    Returns
    -------
    Model

    Examples
    --------
    >>> from skimage.data import brick, grass
    >>> tiles = [photo[y : y + 99, :99] for photo in (brick(), grass()) for y in (0, 99, 198)]
    >>> model = train("chlbp", (tiles, ["brick"] * 3 + ["grass"] * 3))
    >>> model.predict([grass()[300:, 300:]]).tolist()
    ['grass']
    """
    check_integer("seed", seed, 0)
    workspace, seed = workspace or Workspace(), int(seed)
    seeded_method = Method.of(method).with_seed(seed)
    seeded_method.extractor.depends_on()  # fails on missing weights before any image is read
    protocol = Protocol.of(images)
    with workspace.enter_call_scope():
        data = workspace.load_training_set(protocol, seed)
        model = fit_model(seeded_method, protocol, data, seed, workspace)
    if isinstance(images, tuple):  # restore the labels' own types
        labels = {str(label): label for label in np.asarray(images[1], object)}
        model.classes = [_convert_label(labels[str(name)]) for name in model.classes]
    return model


def fit_model(
    method: Method, protocol: Protocol, data: Dataset, seed: int, workspace: Workspace
) -> Model:
    """Fit `method` on `data`, the result of `workspace.load_training_set(protocol, seed)`."""
    if len(data.labels) < 2:
        raise InputError(f"{data.title} has one training image; at least two are required")
    if len(data.classes) == len(data.labels):
        data.notes.append("Warning: each class has one image, so known is true for every image.")
        logger.warning(data.notes[-1])
    elif singletons := [data.classes[i] for i in np.flatnonzero(np.bincount(data.labels) == 1)]:
        data.notes.append(
            "Warning: known is not calibrated for a class with one image:"
            f" {format_truncated_list(singletons)}."
        )
        logger.warning(data.notes[-1])
    settings, method = method.settings, method.for_bands(data.get_band_count())
    check_memory(method, len(data.labels), len(data.labels))
    data = prepare_samples(data, [method.extractor], workspace)
    origin = {
        "settings": settings | replace(protocol, degradation=None).get_settings(seed),
        "data": {data.title: data.digest},
        "read": [format_headline(data), *data.notes],
        "versions": provenance.get_versions(),
    } | provenance.get_dependencies(method.extractor)
    window, area = _compute_median_size(data)
    grey_method, color_method, routing = _fit_routed_methods(method, data, area, workspace)
    return Model(
        list(data.classes),
        window,
        origin,
        grey_method,
        color_method,
        routing,
        data.intensity_ranges,
        protocol.bands or (),
    )


def _fit_routed_methods(
    method: Method, data: Dataset, area: int, workspace: Workspace
) -> tuple[CalibratedMethod, CalibratedMethod, ColorRouting]:
    """Fit `method` on `data`, and return its grey and colour variants and their `ColorRouting`.

    `area` is the median effective area of the training images.
    """
    has_color = get_color_flags(data)
    luma_method = method.get_luma_method(bool(find_grey_classes(has_color, data.labels)))

    @cache
    def fit_method(uses_color: bool) -> CalibratedMethod:
        return CalibratedMethod.fit(
            method if uses_color else luma_method or method, data, area, workspace
        )

    if luma_method is None:
        return fit_method(True), fit_method(True), ColorRouting()

    def get_luma_features() -> Array:
        read_features = create_feature_reader(luma_method.extractor, data.images, workspace)
        return fit_descriptor(
            luma_method.extractor, read_features, data, np.arange(len(data.labels))
        )[1]

    routing = ColorRouting.fit(has_color, data.labels, get_luma_features)
    return fit_method(False), fit_method(routing.uses_color), routing


def _convert_label(label: object) -> Label:
    value = label.item() if isinstance(label, np.generic) else label
    return value if isinstance(value, str | int | float) else str(value)


def _compute_median_size(data: Dataset) -> tuple[tuple[int, int], int]:
    """Return the median (height, width) and effective area of a sample of `data.images`."""
    sample = data.images[:: len(data.images) // _MAX_SIZE_SAMPLES + 1]
    images = (image_ref.load() for image_ref in sample)
    sizes = np.sort([(*image.shape, compute_effective_area(image)) for image in images], axis=0)
    height, width, area = sizes[len(sizes) // 2].tolist()
    return (height, width), area
