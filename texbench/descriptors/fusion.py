"""The concatenation of colour CHLBP and a pretrained network, original to texbench."""

from dataclasses import dataclass
from typing import override

from sklearn.base import BaseEstimator

from texbench.descriptors.color_chlbp import ColorCHLBP
from texbench.descriptors.joined import LEARNED, Composite
from texbench.descriptors.pretrained import DINOV2, Pretrained


@dataclass(eq=False, repr=False)
class Fusion(Composite):
    """The concatenation of `ColorCHLBP` and `Pretrained`, weighted by cross-validation.

    It requires the extra `deep`. Its default classifier is `KernelRidge`.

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

    Attributes
    ----------
    shares_ : ndarray of shape (2,)
        The fractions of the mean training distance due to `ColorCHLBP` and to the network.
    """

    model: str = DINOV2
    size: int | None = None
    turns: int = 1
    device: str = "cpu"
    n_jobs: int | None = None
    precision: str = "float32"

    @override
    def declare_parts(self) -> list[BaseEstimator]:
        network = Pretrained(
            self.model, self.size, self.turns, self.device, precision=self.precision
        )
        return [ColorCHLBP(), network]

    @override
    def declare_shares(self) -> str:
        return LEARNED

    @override
    def get_part_names(self) -> list[str]:
        return ["chlbp", "network"]
