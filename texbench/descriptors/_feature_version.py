"""Identification of the networks whose features differ between versions 1 and 2.

A stored model opens only if its descriptor's dependency digests are unchanged. Models with features
of version 1 store only the digest of the weights. Version 1 scaled RGB by 1/255, took the mean,
deviation and size from preprocessor_config.json with ImageNet's as defaults, skipped the first
hidden state and one token, and took any 4-dimensional state as channels-first.

The checks read only JSON, so that a run with cached features does not import PyTorch. A setting
that they do not recognise counts as a difference.
"""

import math

from texbench._utils.hashing import compute_digest
from texbench.descriptors._architectures import Config, is_timm_config
from texbench.descriptors._weights import Weights

FEATURE_VERSION = 2
_IMAGENET_MEAN, _IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# Processors that by default only resize, rescale and normalise, and whether they also crop.
_CROPS_BY_DEFAULT = {
    **dict.fromkeys(["Beit", "Bit", "CLIP", "DeiT", "MobileNetV1", "MobileNetV2"], True),
    **dict.fromkeys(["ConvNext", "DINOv3ViT", "ViT"], False),
}
_PROCESSOR_SUFFIXES = "Fast", "Pil", "ImageProcessor", "FeatureExtractor"


def get_version_dependency(weights: Weights, size: int | None) -> dict[str, str]:
    """Return the `depends_on` entry that records `FEATURE_VERSION` for `weights`.

    The result is empty if version 1 computes the same features at the input `size`.
    """
    if _has_version_1_pooling(weights) and _has_version_1_preprocessing(weights, size):
        return {}
    digest = compute_digest(FEATURE_VERSION, weights.processor_config)
    return {f"preprocessing and pooling of {weights.name}": digest}


def _has_version_1_pooling(weights: Weights) -> bool:
    architecture = weights.architecture
    if architecture.has_registers and weights.config.get("num_register_tokens") != 0:
        return False
    if architecture.layout == "tokens":
        return architecture.class_token_count == 1
    return architecture.has_stem_state and not architecture.has_summary


def _has_version_1_preprocessing(weights: Weights, size: int | None) -> bool:
    settings = weights.processor_config
    if is_timm_config(weights.config):
        return (
            not weights.preprocessor_config
            and (settings.get("mean"), settings.get("std")) == (_IMAGENET_MEAN, _IMAGENET_STD)
            and (size is not None or settings.get("input_size") == [3, 224, 224])
        )
    family = _get_processor_family(weights)
    return (
        settings == weights.preprocessor_config
        and family in _CROPS_BY_DEFAULT
        and _has_version_1_normalization(settings)
        and (size is not None or _has_version_1_size(settings, _CROPS_BY_DEFAULT[family]))
    )


def _get_processor_family(weights: Weights) -> str:
    """Return the image processor's class name in `weights`, without suffixes; "" if unknown."""
    settings, config = weights.processor_config, weights.config
    name = str(
        settings.get("image_processor_type")
        or settings.get("feature_extractor_type")
        or config.get("image_processor_type")
        or ("ViT" if config["model_type"].startswith("vit") else "")  # Google's ViTs name none
    )
    for suffix in _PROCESSOR_SUFFIXES:
        name = name.removesuffix(suffix)
    return name


def _has_version_1_normalization(settings: Config) -> bool:
    factor = settings.get("rescale_factor", 1 / 255)
    has_statistics = bool(settings.get("image_mean") and settings.get("image_std"))
    return (
        settings.get("do_rescale", True) is True
        and isinstance(factor, float)
        and math.isclose(factor, 1 / 255, rel_tol=1e-6)
        and (has_statistics or settings.get("do_normalize") is False)
    )


def _has_version_1_size(settings: Config, crops_by_default: bool) -> bool:
    """Return whether the processor `settings` give the output size `crop_size`, or else `size`.

    `crops_by_default` is the processor's default for `do_center_crop`.
    """
    size, crop_size = (_get_height(settings.get(key)) for key in ("size", "crop_size"))
    crops = settings.get("do_center_crop", crops_by_default)
    if crop_size and settings.get("do_center_crop"):
        return True
    is_resized = bool(size and settings.get("do_resize", True))
    return is_resized and (crop_size == size if crop_size else not crops)


def _get_height(size: object) -> object:
    return size.get("height") or size.get("shortest_edge") if isinstance(size, dict) else size
