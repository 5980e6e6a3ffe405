"""Pooled activations of a Hugging Face vision model. It is imported lazily, with PyTorch."""

import inspect
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial

import torch
import transformers
from numpy import ndarray as Array
from torch import Tensor

from texbench._utils.errors import InputError
from texbench.descriptors._preprocessing import Preprocessing, measure_preprocessing
from texbench.descriptors._resizing import resize_images
from texbench.descriptors._weights import Weights

DEPTH_COUNT = 4
_ACCELERATOR_BATCH_PIXELS = 128 * 224**2
_LOAD_LOCK = threading.Lock()
_LOCAL_ONLY = {"trust_remote_code": False, "local_files_only": True}


class Network:
    """A loaded model with its preprocessing parameters."""

    def __init__(self, weights: Weights, size: int | None, device: str, precision: str) -> None:
        self.architecture, self.dtype = weights.architecture, getattr(torch, precision)
        with _convert_errors(f"model={weights.name} cannot be loaded"), _silence_transformers():
            self.model, self.has_pooler = _load_vision_model(weights, self.dtype)
            preprocessing = _load_preprocessing(weights)
        self.size = size or preprocessing.size
        with _convert_errors(f"device={device} cannot be used"):
            self.device = torch.device(device)
            self.model.to(self.device)
        self.channel_order = torch.tensor(preprocessing.channel_order, device=self.device)
        self.scale = torch.tensor(preprocessing.scale, device=self.device)[:, None, None]
        self.offset = torch.tensor(preprocessing.offset, device=self.device)[:, None, None]
        if self.device.type == "cpu" and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
            _enable_onednn_linear(self.model)
        self.options = {"output_hidden_states": True, "return_dict": True}
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            self.options["interpolate_pos_encoding"] = True
        with _convert_errors(f"model={weights.name} fails with size={self.size}"):
            layers = self._pool_layers(torch.zeros(1, 3, self.size, self.size, device=self.device))
        self.widths = {name: layer.shape[1] for name, layer in layers.items()}

    def get_batch_size(self, thread_count: int) -> int:
        """Return the batch size. On a CPU, a batch that fits in the cache is fastest."""
        if self.device.type == "cpu":
            return 2 * thread_count
        return max(_ACCELERATOR_BATCH_PIXELS // self.size**2, 1)

    def compute_features(
        self, batches: Iterable[Sequence[Array]], turns: int, thread_count: int
    ) -> Array:
        """Convert batches of images, as `resize_images` accepts them, to one feature matrix.

        The features stay on the device until the end. A GPU runs asynchronously, so the host
        prepares each batch during the forward pass of the previous one.
        """
        previous_thread_count = torch.get_num_threads()
        torch.set_num_threads(thread_count)
        try:
            features = [self._compute_batch_features(images, turns) for images in batches]
        finally:
            torch.set_num_threads(previous_thread_count)
        return torch.cat(features).cpu().numpy()

    def _compute_batch_features(self, images: Sequence[Array], turns: int) -> Tensor:
        """Return the mean over `turns` rotations of vectors of unit L1 norm."""
        pixels, vectors = resize_images(images, self.size, self.device), []
        for turn in range(turns):
            layers = self._pool_layers(pixels.rot90(turn, (2, 3))).values()
            scaled = [torch.nn.functional.normalize(layer.float(), p=1) for layer in layers]
            vectors.append(torch.cat(scaled, 1) / len(scaled))
        return torch.stack(vectors).mean(0)

    @torch.inference_mode()
    def _pool_layers(self, pixels: Tensor) -> dict[str, Tensor]:
        with _FULL_PRECISION, torch.autocast(self.device.type, enabled=False):
            output = self.model(pixel_values=self._normalize_pixels(pixels), **self.options)
        states = output.hidden_states[1 if self.architecture.has_stem_state else 0 :]
        depths = [-(-step * len(states) // DEPTH_COUNT) for step in range(1, DEPTH_COUNT + 1)]
        layers = {f"layer{depth}": self._average_positions(states[depth - 1]) for depth in depths}
        if self.architecture.has_summary:
            layers["summary"] = self._get_summary(output)
        return layers

    def _normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Convert the result of `resize_images` to the network's input."""
        inputs = pixels.index_select(1, self.channel_order) * self.scale + self.offset
        return inputs.to(self.dtype, memory_format=torch.channels_last)

    def _average_positions(self, state: Tensor) -> Tensor:
        """Average a hidden state over its patches or spatial positions."""
        match self.architecture.layout:
            case "channels_first":
                return state.mean((2, 3))
            case "channels_last":
                return state.mean((1, 2))
            case "tokens":
                first_patch_index = self.architecture.class_token_count
                if self.architecture.has_registers:
                    first_patch_index += self.model.config.num_register_tokens
                return state[:, first_patch_index:].mean(1)

    def _get_summary(self, output: transformers.utils.ModelOutput) -> Tensor:
        """Return the pooler's output, or else the final class token, or else the final mean."""
        if self.has_pooler and (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        state = output.last_hidden_state
        if self.architecture.layout != "tokens":
            return state.mean((2, 3))  # SAM's neck moves the channels first
        return state[:, 0] if self.architecture.class_token_count else state.mean(1)


class _FullPrecision:
    """A context that disables TF32 and bfloat16 arithmetic in float32 operations.

    The settings are process-wide, so the last thread to exit restores them.
    """

    _OPERATIONS = (
        torch.backends.cuda.matmul,
        torch.backends.cudnn.conv,
        torch.backends.cudnn.rnn,  # reading `cudnn.allow_tf32` fails if it differs from `conv`
        torch.backends.mkldnn.matmul,
        torch.backends.mkldnn.conv,
    )

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread_count = 0
        self._previous_precisions: list[str] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._thread_count:
                self._previous_precisions = [item.fp32_precision for item in self._OPERATIONS]
                for operation in self._OPERATIONS:
                    operation.fp32_precision = "ieee"
            self._thread_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._thread_count -= 1
            if self._thread_count:
                return
            for operation, previous in zip(
                self._OPERATIONS, self._previous_precisions, strict=True
            ):
                operation.fp32_precision = "none"  # inherits `torch.backends.fp32_precision`
                if operation.fp32_precision != previous:
                    operation.fp32_precision = previous


_FULL_PRECISION = _FullPrecision()


def load_network(weights: Weights, size: int | None, device: str, precision: str) -> Network:
    """Load a network, or return it from the cache of the three most recently used."""
    with _LOAD_LOCK:  # prevents concurrent threads from loading duplicates
        return _load_cached_network(weights, size, device, precision)


_load_cached_network = lru_cache(3)(Network)


def _load_vision_model(weights: Weights, dtype: torch.dtype) -> tuple[torch.nn.Module, bool]:
    """Return the model, and whether the checkpoint has weights for its pooler, if it has one."""
    model, loading_info = transformers.AutoModel.from_pretrained(
        weights.directory,
        weights_only=True,
        dtype=dtype,
        output_loading_info=True,
        **_LOCAL_ONLY,
    )
    if attribute := weights.architecture.encoder_attribute:
        model = getattr(model, attribute)
    if missing := sorted(key for key in loading_info["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its checkpoint lacks {missing[0]}")  # avoids random initialisation
    if hasattr(model.config, "mask_ratio"):  # a masked autoencoder would hide patches at random
        model.config.mask_ratio = 0.0
    return model.eval(), not loading_info["missing_keys"]


def _load_preprocessing(weights: Weights) -> Preprocessing:
    processor = transformers.AutoImageProcessor.from_pretrained(weights.directory, **_LOCAL_ONLY)
    return measure_preprocessing(
        lambda image: processor(image, return_tensors="pt").pixel_values[0].float().numpy()
    )


def _enable_onednn_linear(model: torch.nn.Module) -> None:
    """Run linear layers with oneDNN, as `torch.compile` does; the default is 2x slower on AMD."""

    def apply_linear(layer: torch.nn.Linear, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, layer.weight, layer.bias, "none", [], "")

    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(apply_linear, layer)


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Suppress progress bars, and the warning about an unused classification head."""
    logging = transformers.logging
    verbosity, has_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bars:
            logging.enable_progress_bar()


@contextmanager
def _convert_errors(message: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # PyTorch and transformers have no common exception type
        reason = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            reason = "it requires remote code, which texbench never runs"
        raise InputError(f"{message}: {reason}") from None
