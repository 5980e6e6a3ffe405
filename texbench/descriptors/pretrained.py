"""A pretrained network as a descriptor. PyTorch is imported lazily."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, override

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from texbench._utils.logging import create_progress_bar
from texbench._utils.parallel import make_batch_slices, resolve_thread_count
from texbench._utils.validation import check_choice, check_integer
from texbench.descriptors import _weights
from texbench.descriptors._feature_version import get_version_dependency
from texbench.descriptors.base import Descriptor, DescriptorTags, RawFeatures
from texbench.io.image import Image
from texbench.transforms.intensity import scale_to_uint8
from texbench.transforms.masking import crop_to_bounding_box

if TYPE_CHECKING:
    from texbench.descriptors._network import Network

DINOV2 = "facebook/dinov2-small"


@dataclass(eq=False, repr=False)
class Pretrained(Descriptor):
    """The average-pooled activations of a vision network at four depths, with equal weights.

    For a transformer, the pooled output is a fifth part. It requires the extra
    `deep`, and its default classifier is `KernelRidge`. Code bundled with a model is never run.

    Parameters
    ----------
    model : str, default="facebook/dinov2-small"
        A Hugging Face model name, or a directory that contains such a model. It must have a
        supported architecture and image processor settings.
    size : int or None, default=None
        Images are resized to `size` x `size` pixels. None uses the image processor's size.
    turns : {1, 2, 4}, default=1
        The outputs are averaged over this number of successive 90-degree rotations.
    device : str, default="cpu"
        The PyTorch device, such as "cuda" or "mps".
    n_jobs : int or None, default=None
        The number of threads; None uses all cores.
    precision : {"float32", "bfloat16"}, default="float32"
        The dtype of the network's weights and activations. "bfloat16" is faster on hardware that
        supports it, and changes the features by a few percent.

    References
    ----------
    Oquab et al., "DINOv2: Learning robust visual features without supervision", 2024.
    He et al., "Deep residual learning for image recognition", 2016.
    """

    model: str = DINOV2
    size: int | None = None
    turns: int = 1
    device: str = "cpu"
    n_jobs: int | None = None
    precision: str = "float32"

    @override
    def get_tags(self) -> DescriptorTags:
        return (
            super()
            .get_tags()
            ._replace(
                input="rgb",
                uses_intensity_range=True,
                signed_features=True,
                default_classifier="kernel_ridge",
            )
        )

    @override
    def check_parameters(self) -> None:
        check_choice("turns", self.turns, (1, 2, 4))
        check_choice("precision", self.precision, ("float32", "bfloat16"))
        if self.size is not None:
            check_integer("size", self.size, 16, 2048)

    @override
    def depends_on(self) -> dict[str, str]:
        weights = self._find_weights()
        dependencies = {f"weights of {self.model}": weights.digest}
        if weights.revision:  # loading a model ignores versions, so a local copy can replace it
            dependencies[f"version of {self.model}"] = weights.revision
        dependencies |= get_version_dependency(weights, self.size)
        return dependencies | _weights.get_library_versions()

    def _find_weights(self) -> _weights.Weights:
        self.check_parameters()
        return _weights.find_weights(str(self.model))

    def _load_network(self) -> Network:
        weights = self._find_weights()
        from texbench.descriptors._network import load_network

        return load_network(weights, self.size, str(self.device), self.precision)

    @override
    def _extract_images(self, images: list[Image]) -> RawFeatures:
        network, thread_count = self._load_network(), resolve_thread_count(self.n_jobs)
        batches = _iterate_batches(images, network.get_batch_size(thread_count))
        return network.compute_features(batches, self.turns, thread_count)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the feature names, such as "layer3_0". `input_features` is ignored."""
        widths = self._load_network().widths
        return np.array([f"{name}_{i}" for name in widths for i in range(widths[name])], object)


def _iterate_batches(images: list[Image], batch_size: int) -> Iterator[list[Array]]:
    with create_progress_bar("Network", len(images)) as bar:
        for rows in make_batch_slices(len(images), batch_size):
            yield list(map(_prepare_input, images[rows]))
            bar.update(len(images[rows]))


def _prepare_input(image: Image) -> Array:
    """Return the image as uint8 of shape (height, width, 3), or (height, width, 1) if it is grey.

    A masked image is cropped to the mask's bounding box, and masked pixels get the mean colour.
    """
    image = scale_to_uint8(crop_to_bounding_box(image))
    pixels = image.pixels
    if image.mask is not None:
        fill = image.get_valid_pixels().mean(0).round().astype(np.uint8)
        pixels = np.where(image.mask[..., None], pixels, fill)
    return pixels if image.has_color else pixels[..., :1]
