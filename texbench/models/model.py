"""`Model`: a fitted method that classifies new images without the training images."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array
lazy import pandas as pd

from texbench._utils.errors import InputError
from texbench._utils.logging import create_progress_bar
from texbench._utils.text import format_truncated_list
from texbench.io.arrays import ImageLike, as_image, crop_image, iterate_images
from texbench.io.decoding import load_image
from texbench.io.image import Image
from texbench.io.intensity_range import (
    IntensityRanges,
    assign_intensity_range,
    check_intensity_range,
)
from texbench.models import serialization
from texbench.models.calibrated_method import CalibratedMethod, Predictions
from texbench.models.trust import TrustedCode, TrustPolicy
from texbench.models.windows import DEFAULT_OVERLAP, Window, make_windows
from texbench.pipeline.color_routing import ColorRouting
from texbench.pipeline.features import iterate_blocks
from texbench.pipeline.workspace import PathLike
from texbench.storage.model_schema import Metadata
from texbench.transforms.bands import select_bands

type Label = str | int | float | bool

MAX_PREDICTION_BLOCK = 256  # images
MAX_WINDOW_AREA_RATIO = 2  # window area divided by the median training image area


@dataclass(eq=False, repr=False)
class Model:
    """A fitted method, as `train` and `load_model` return it.

    Attributes
    ----------
    classes : list
        The labels that it predicts.
    window : tuple of int
        The median height and width of the training images.
    origin : dict
        The settings, data digest and library versions of its training.
    """

    classes: list[Label]
    window: tuple[int, int]
    origin: dict[str, Any]
    grey_method: CalibratedMethod
    color_method: CalibratedMethod  # the same object, unless the descriptor has colour parts
    routing: ColorRouting
    intensity_ranges: IntensityRanges
    bands: tuple[int, ...]

    def __repr__(self) -> str:
        settings = self.origin["settings"]
        method = f"{settings['descriptor']} + {settings['classifier']}"
        return f"<Model: {method}, for {format_truncated_list(self.classes)}>"

    def predict(self, images: Iterable[ImageLike | PathLike]) -> Array:
        """Predict the label of each image.

        Parameters
        ----------
        images : iterable of array-like or path
            Arrays or image files, of any sizes.

        Returns
        -------
        ndarray of shape (n_images,)
            One of `classes` for each image, even for one that `classify` reports as unknown.
        """
        return np.array(self.classify(images)["label"].tolist())

    def classify(self, images: Iterable[ImageLike | PathLike]) -> pd.DataFrame:
        """Predict the label of each image, with its margin and its novelty flag.

        Parameters
        ----------
        images : iterable of array-like or path
            Arrays or image files. A generator is consumed one block at a time.

        Returns
        -------
        DataFrame
            One row for each image: `label`; `score`, its margin over the second-best class; and
            `known`, whether the image resembles the training images.
        """
        return self._classify_blocks(iterate_images(images, _read_query))

    def map(
        self,
        image: ImageLike | PathLike,
        window: int | Sequence[int] | None = None,
        overlap: float = DEFAULT_OVERLAP,
    ) -> pd.DataFrame:
        """Classify sliding windows of a large image, each as `classify` would classify its crop.

        Parameters
        ----------
        image : array-like or path
            The image.
        window : int, or pair of int, optional
            The side length, or (height, width), in pixels; by default the attribute `window`.
            A size for which `known` is not calibrated is rejected.
        overlap : float, default=0.5
            The fraction of a window that the next window also covers.

        Returns
        -------
        DataFrame
            One row for each window, in row-major order: `x` and `y` of its top left corner,
            `width`, `height`, and the columns of `classify`.
        """
        query = _read_query(image, "the image")
        windows = make_windows(query, self.window if window is None else window, overlap)
        self._check_window_size(windows[0].height, windows[0].width, query.name)

        def iterate_crops() -> Iterator[Image]:
            with create_progress_bar("Windows", len(windows)) as bar:
                for item in windows:
                    name = f"the window at x={item.x}, y={item.y} of {query.name}"
                    yield crop_image(query, *item.slices, name)
                    bar.update()

        return pd.DataFrame(windows, columns=Window._fields).join(
            self._classify_blocks(iterate_crops())
        )

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model to one file, for `load_model` and `task=predict`.

        Parameters
        ----------
        path : path
            The file, by convention with the suffix `.texbench`.
        overwrite : bool, default=False
            Whether to replace an existing file.
        """
        file = Path(path).expanduser()
        if os.path.lexists(file) and not overwrite:
            raise InputError(f"{file} exists; choose another path, or pass overwrite=True")
        metadata = Metadata(
            self.classes,
            self.window,
            self.origin,
            grey_classes=self.routing.grey_classes,
            ambiguous_classes=self.routing.ambiguous_classes,
            intensity_ranges=dict(self.intensity_ranges),
            bands=self.bands,
        )
        serialization.save_methods(
            file, metadata, list(dict.fromkeys([self.grey_method, self.color_method]))
        )

    def apply_image_settings(self, images: Sequence[Image]) -> Sequence[Image]:
        """Return `images` with the bands and the intensity range of the training images."""
        if self.bands:
            images = [select_bands(image, self.bands) for image in images]
        if self.color_method.descriptor.get_tags().uses_intensity_range:
            images = [assign_intensity_range(image, self.intensity_ranges) for image in images]
            for image in images:
                check_intensity_range(image)
        return images

    def predict_images(self, images: Sequence[Image]) -> Predictions:
        """Classify a batch of decoded `images`. The returned labels are indices into `classes`."""
        images = self.apply_image_settings(images)
        if self.grey_method is self.color_method:
            return self.grey_method.predict(images)
        predictions = Predictions(*(np.zeros(len(images), dtype) for dtype in (int, float, bool)))

        def predict_subset(method: CalibratedMethod, is_selected: Array) -> None:
            if len(indices := np.flatnonzero(is_selected)):
                subset = method.predict([images[i] for i in indices.tolist()])
                for column, values in zip(predictions, subset, strict=True):
                    column[indices] = values

        has_color = np.array([image.has_color for image in images])
        predict_subset(self.grey_method, self.routing.requires_luma(has_color))
        predict_subset(
            self.color_method, self.routing.requires_color(has_color, predictions.labels)
        )
        return predictions

    def _check_window_size(self, height: int, width: int, image_name: str) -> None:
        """Raise `InputError` unless novelty thresholds are calibrated for `height` x `width`."""
        detectors = self.grey_method.detector, self.color_method.detector
        if not all(hasattr(detector, "areas_") for detector in detectors):
            return
        training_area = self.window[0] * self.window[1]
        sides = [getattr(detector, "min_crop_side_", min(self.window)) for detector in detectors]
        min_side = min(max(sides), *self.window)
        max_area = MAX_WINDOW_AREA_RATIO * training_area
        if min(height, width) < min_side or height * width > max_area:
            raise InputError(
                f"window is {height}x{width} in {image_name}, but known is calibrated only for"
                f" sides of at least {min_side} and areas of at most {max_area:,} pixels"
                f" (window={min_side} to {math.isqrt(max_area)}); change window, or train on"
                " images of that size"
            )

    def _classify_blocks(self, images: Iterable[Image]) -> pd.DataFrame:
        blocks = map(self.predict_images, iterate_blocks(images, MAX_PREDICTION_BLOCK))
        labels, scores, known = map(np.concatenate, zip(*blocks, strict=True))
        return pd.DataFrame(
            {"label": [self.classes[i] for i in labels], "score": scores, "known": known}
        )


def load_model(
    path: PathLike,
    trusted: Iterable[TrustedCode] = (),
    *,
    network: PathLike | None = None,
    device: str = "cpu",
    n_jobs: int | None = None,
) -> Model:
    """Load a model that `task=train` or `Model.save` wrote. No code from the file is executed.

    Parameters
    ----------
    path : path
        The model's file.
    trusted : iterable of class, function or str, optional
        Further classes and functions that the file may use, or their qualified names. None are
        needed for texbench's own classes, imported subclasses of `Descriptor`, or scikit-learn's
        plain estimators.
    network : path, optional
        The directory of a pretrained network's weights, if they have moved.
    device : str, default="cpu"
        The PyTorch device for that network.
    n_jobs : int, optional
        The number of threads; all cores by default.

    Returns
    -------
    Model
    """
    return open_model(
        Path(path).expanduser(),
        TrustPolicy.from_allowlist(trusted, imported=True),
        network,
        device,
        n_jobs,
    )


def open_model(
    path: Path, trust: TrustPolicy, network: PathLike | None, device: str, n_jobs: int | None
) -> Model:
    """Load the model at `path`, allowing only the classes and functions that `trust` allows.

    `network`, `device` and `n_jobs` are as for `load_model`.
    """
    overrides = {"device": device} | ({} if network is None else {"model": os.fspath(network)})
    metadata, methods = serialization.load_methods(path, trust, overrides, n_jobs)
    return Model(
        metadata.classes,
        metadata.window,
        metadata.origin,
        methods[0],
        methods[-1],
        ColorRouting(True, metadata.grey_classes, metadata.ambiguous_classes),
        metadata.intensity_ranges,
        metadata.bands,
    )


def _read_query(query: ImageLike | PathLike, name: str) -> Image:
    return load_image(query) if isinstance(query, str | os.PathLike) else as_image(query, name)
