"""The supported network architectures, and the layout of each one's hidden states."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from texbench._utils.errors import InputError

type Config = Mapping[str, Any]  # the content of a JSON file of a model


class Architecture(NamedTuple):
    """The rule for pooling a network's hidden states.

    Attributes
    ----------
    layout : {"tokens", "channels_first", "channels_last"}
        The axes of a hidden state after the batch axis: (tokens, channels),
        (channels, height, width) or (height, width, channels).
    class_token_count : int
        The number of class and distillation tokens, which come first.
    has_registers : bool
        Whether `config.num_register_tokens` register tokens also precede the patches.
    has_stem_state : bool
        Whether the first hidden state is the embedding or stem, which does not count as a layer.
    has_summary : bool
        Whether the network's pooled output is a part of the features.
    encoder_attribute : str or None
        The attribute that holds the image encoder of a model with several components.
    """

    layout: Literal["tokens", "channels_first", "channels_last"]
    class_token_count: int = 0
    has_registers: bool = False
    has_stem_state: bool = True
    has_summary: bool = True
    encoder_attribute: str | None = None


_CLASS_TOKEN = Architecture("tokens", class_token_count=1)
_REGISTERS = _CLASS_TOKEN._replace(has_registers=True)
_PATCH_TOKENS = Architecture("tokens")
_FEATURE_MAPS = Architecture("channels_first", has_summary=False)
_STAGES = _FEATURE_MAPS._replace(has_stem_state=False)
_SAM = Architecture("channels_last", encoder_attribute="vision_encoder")
_TIMM_TRANSFORMER = _STAGES._replace(has_summary=True)  # timm returns the patches as feature maps

# By `model_type` in config.json. Each entry needs a tiny model in tests/deep/test_architectures.py.
ARCHITECTURES = {
    "beit": _CLASS_TOKEN,
    "bit": _FEATURE_MAPS,
    "clip": _CLASS_TOKEN._replace(encoder_attribute="vision_model"),
    "clip_vision_model": _CLASS_TOKEN,
    "convnext": _FEATURE_MAPS,
    "convnextv2": _FEATURE_MAPS,
    "data2vec-vision": _CLASS_TOKEN,
    "deit": Architecture("tokens", class_token_count=2),
    "dinov2": _CLASS_TOKEN,
    "dinov2_with_registers": _REGISTERS,
    "dinov3_convnext": _FEATURE_MAPS,
    "dinov3_vit": _REGISTERS,
    "efficientnet": _FEATURE_MAPS,
    "ijepa": _PATCH_TOKENS,
    "mobilenet_v1": _FEATURE_MAPS,
    "mobilenet_v2": _FEATURE_MAPS,
    "mobilevit": _FEATURE_MAPS,
    "mobilevitv2": _FEATURE_MAPS,
    "regnet": _FEATURE_MAPS,
    "resnet": _FEATURE_MAPS,
    "sam": _SAM,
    "sam_vision_model": _SAM,
    "segformer": _STAGES,
    "siglip": _PATCH_TOKENS._replace(encoder_attribute="vision_model"),
    "siglip_vision_model": _PATCH_TOKENS,
    "swin": _PATCH_TOKENS,
    "swinv2": _PATCH_TOKENS,
    "vit": _CLASS_TOKEN,
    "vit_mae": _CLASS_TOKEN,
    "vit_msn": _CLASS_TOKEN,
}
# By a regular expression for the start of `architecture` in a timm model's config.json.
TIMM_ARCHITECTURES = {
    r"convnext(v2)?_": _STAGES,
    r"deit3?_": _TIMM_TRANSFORMER,
    r"(tf_)?efficientnet(v2)?_": _FEATURE_MAPS,
    r"(tf_)?mobilenetv[234]_": _FEATURE_MAPS,
    r"regnet[xy]_": _FEATURE_MAPS,
    r"(wide_)?resne(t|xt)\d": _FEATURE_MAPS,
    r"swin_": _TIMM_TRANSFORMER,
    r"vit_": _TIMM_TRANSFORMER,
}


def is_timm_config(config: Config) -> bool:
    """Return whether `config`, the content of config.json, describes a timm model."""
    return "pretrained_cfg" in config or config.get("model_type") == "timm_wrapper"


def get_architecture(model_name: str, config: Config) -> Architecture:
    """Return the `Architecture` for `config`, the content of the config.json of `model_name`.

    Raise `InputError` if the architecture is unsupported.
    """
    if is_timm_config(config):
        key = "architecture"
        name = str(config.get(key))
        matches = (rule for pattern, rule in TIMM_ARCHITECTURES.items() if re.match(pattern, name))
        architecture = next(matches, None)
    else:
        key = "model_type"
        architecture = ARCHITECTURES.get(name := str(config.get(key)))
    if architecture is not None:
        return architecture
    if "auto_map" in config:
        raise InputError(
            f"model={model_name} with {key}={name} requires remote code, which texbench never runs"
        )
    raise InputError(
        f"model={model_name} has the unsupported {key}={name}; docs/color-and-networks.md lists"
        " the supported architectures"
    )
