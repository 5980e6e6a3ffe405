"""Batched bicubic resizing of a network's input images, on any PyTorch device.

The arithmetic is Pillow's, in integers, so the result is the same on every device.
`torch.nn.functional.interpolate` rounds ties differently, which changes features by up to 1%.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from texbench._utils.parallel import make_batch_slices

MAX_STACK_VALUES = 2**25  # in the images that are resized at once
_FRACTION_BITS = 22  # of a fixed-point weight; the weighted sum of 8-bit values fits in int32


def resize_images(images: Sequence[Array], size: int, device: torch.device) -> Tensor:
    """Convert uint8 images of shape (height, width, 1 or 3) to (n_images, 3, size, size)."""
    indices_by_shape = defaultdict(list)
    for index, image in enumerate(images):
        indices_by_shape[image.shape].append(index)
    resized: dict[int, Tensor] = {}
    for indices in indices_by_shape.values():
        for rows in make_batch_slices(len(indices), MAX_STACK_VALUES // images[indices[0]].size):
            pixels = torch.from_numpy(np.array([images[i] for i in indices[rows]])).to(device)
            pixels = _resize_stack(pixels, size).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
            resized.update(zip(indices[rows], pixels, strict=True))
    return torch.stack([resized[index] for index in range(len(images))])


def _resize_stack(pixels: Tensor, size: int) -> Tensor:
    """Resize a tensor of shape (n_images, height, width, bands), one axis at a time."""
    _, height, width, _ = pixels.shape
    if height - size > max(2 * (width - size), 0):  # Pillow 13 then resizes the height first
        return _resize_width_first(pixels.transpose(1, 2), size).transpose(1, 2)
    return _resize_width_first(pixels, size)


def _resize_width_first(pixels: Tensor, size: int) -> Tensor:
    pixels = _resize_first_axis(_roll_axes(pixels, 2), size)  # (width, bands, n_images, height)
    pixels = _resize_first_axis(_roll_axes(pixels, 3), size)  # (height, width, bands, n_images)
    return pixels.permute(3, 0, 1, 2)


def _roll_axes(pixels: Tensor, axis: int) -> Tensor:
    """Return a contiguous copy in which the axes from `axis` onward come first."""
    matrix = pixels.flatten(axis).flatten(0, axis - 1)  # PyTorch transposes 2-D tensors fastest
    return matrix.T.contiguous().view(pixels.shape[axis:] + pixels.shape[:axis])


def _resize_first_axis(pixels: Tensor, size: int) -> Tensor:
    """Resample the first axis of a uint8 tensor to `size`, with rounding and clipping."""
    sums = pixels.new_full((size, *pixels.shape[1:]), 2 ** (_FRACTION_BITS - 1), dtype=torch.int32)
    for indices, weights in _compute_taps(len(pixels), size, pixels.device):
        sums.addcmul_(pixels.index_select(0, indices), weights)
    return sums.bitwise_right_shift_(_FRACTION_BITS).clamp_(0, 255).byte()


@lru_cache(256)
def _compute_taps(length: int, size: int, device: torch.device) -> list[tuple[Tensor, Tensor]]:
    """Return each filter tap's source indices and fixed-point weights, for `size` outputs."""
    scale = length / size
    filter_scale = max(scale, 1)  # downsampling widens the filter, to prevent aliasing
    centers = (np.arange(size) + 0.5) * scale
    first_indices = (centers - 2 * filter_scale + 0.5).astype(int).clip(0)
    indices = first_indices + np.arange(math.ceil(4 * filter_scale))[:, None]
    x = np.abs(indices - centers + 0.5) * (1 / filter_scale)
    # Keys's cubic convolution kernel, with a = -0.5.
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    weights[(x >= 2) | (indices >= length)] = 0
    weights = weights / weights.sum(0) * 2**_FRACTION_BITS
    weights = (weights + np.copysign(0.5, weights)).astype(np.int32)
    index_tensor = torch.tensor(indices.clip(0, length - 1), device=device)
    weight_tensor = torch.tensor(weights[..., None, None, None], device=device)
    return list(zip(index_tensor, weight_tensor, strict=True))
