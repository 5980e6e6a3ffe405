"""Every supported architecture against direct pooling, on a tiny model with random weights."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from helpers import make_texture
from numpy.testing import assert_allclose
from PIL import Image

from texbench import InputError, Pretrained
from texbench.descriptors._architectures import ARCHITECTURES, TIMM_ARCHITECTURES
from texbench.descriptors._preprocessing import measure_preprocessing

SIZE = 64
RGB = np.dstack([make_texture(seed, (SIZE, SIZE), 2) // (seed + 1) for seed in range(3)])
IMAGE = Image.fromarray(RGB.astype(np.uint8))
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
SQUARE, SHORTEST_EDGE = {"height": SIZE, "width": SIZE}, {"shortest_edge": SIZE}
PROCESSOR_SETTINGS = {
    "Beit": {"size": SQUARE, "crop_size": SQUARE},
    "Bit": {"size": SHORTEST_EDGE, "crop_size": SQUARE, **IMAGENET},
    "CLIP": {"size": SHORTEST_EDGE, "crop_size": SQUARE},
    "ConvNext": {"size": SHORTEST_EDGE, "crop_pct": 1.0, **IMAGENET},
    "DeiT": {"size": SQUARE, "crop_size": SQUARE},
    "DINOv3ViT": {"size": SQUARE},
    "EfficientNet": {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5},
    "MobileNetV1": {"size": SHORTEST_EDGE, "crop_size": SQUARE},
    "MobileNetV2": {"size": SHORTEST_EDGE, "crop_size": SQUARE},
    "MobileViT": {"size": SHORTEST_EDGE, "crop_size": SQUARE},
    "Sam": {"size": {"longest_edge": SIZE}, "pad_size": SQUARE},
    "Segformer": {"size": SQUARE},
    "Siglip": {"size": SQUARE},
    "ViT": {"size": SQUARE},
}

WIDTHS = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
VIT = {"num_hidden_layers": 8, "image_size": SIZE, "patch_size": 16, **WIDTHS}
REGISTERS = VIT | {"num_register_tokens": 3}
TWO_TOWERS = {"vision_config": VIT, "text_config": {"num_hidden_layers": 1, **WIDTHS}}
SAM = VIT | {"output_channels": 6, "mlp_dim": 8, "window_size": 2, "initializer_range": 0.02}
SWIN = {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}
EFFICIENTNET = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}


def pool_patches(state):
    return state[0, -16:].mean(0)  # the 4 x 4 patches follow all other tokens


def pool_tokens(state):
    return state[0].mean(0)


def pool_map(state):
    return state[0].flatten(1).mean(1)


def pool_channels_last(state):
    return state[0].flatten(0, 1).mean(0)


SUMMARIES = {
    "pooler": lambda output: output.pooler_output[0],
    "class_token": lambda output: output.last_hidden_state[0, 0],
    "token_mean": lambda output: pool_tokens(output.last_hidden_state),
    "map_mean": lambda output: pool_map(output.last_hidden_state),
}


class Case(NamedTuple):
    config: dict
    processor: str
    pool_state: object = pool_map
    state_indices: tuple = (1, 2, 3, 4)
    summary: str | None = None


def make_vit_case(processor, summary, config=VIT):
    return Case(config, processor, pool_patches, (2, 4, 6, 8), summary)


CASES = {
    "beit": make_vit_case("Beit", "pooler"),
    "bit": Case(STAGES | {"num_groups": 1, "hidden_sizes": [32] * 4}, "Bit"),
    "clip": make_vit_case("CLIP", "pooler", TWO_TOWERS),
    "clip_vision_model": make_vit_case("CLIP", "pooler"),
    "convnext": Case(STAGES, "ConvNext"),
    "convnextv2": Case(STAGES, "ConvNext"),
    "data2vec-vision": make_vit_case("Beit", "class_token"),
    "deit": make_vit_case("DeiT", "pooler"),
    "dinov2": make_vit_case("Bit", "class_token"),
    "dinov2_with_registers": make_vit_case("Bit", "class_token", REGISTERS),
    "dinov3_convnext": Case(STAGES, "DINOv3ViT"),
    "dinov3_vit": make_vit_case("DINOv3ViT", "class_token", REGISTERS),
    "efficientnet": Case(EFFICIENTNET, "EfficientNet", state_indices=(2, 4, 6, 7)),
    "ijepa": make_vit_case("ViT", "token_mean"),
    "mobilenet_v1": Case({"depth_multiplier": 0.1}, "MobileNetV1", state_indices=(7, 13, 19, 25)),
    "mobilenet_v2": Case({"depth_multiplier": 0.1}, "MobileNetV2", state_indices=(4, 8, 12, 15)),
    "mobilevit": Case({"hidden_sizes": [8, 8, 8]}, "MobileViT"),
    "mobilevitv2": Case({"width_multiplier": 0.25}, "MobileViT"),
    "regnet": Case(STAGES | {"groups_width": 4}, "ConvNext"),
    "resnet": Case(STAGES, "ConvNext"),
    "sam": Case({"vision_config": SAM}, "Sam", pool_channels_last, (2, 4, 6, 8), "map_mean"),
    "sam_vision_model": Case(SAM, "Sam", pool_channels_last, (2, 4, 6, 8), "map_mean"),
    "segformer": Case({"depths": [1] * 4}, "Segformer", state_indices=(0, 1, 2, 3)),
    "siglip": make_vit_case("Siglip", "pooler", TWO_TOWERS),
    "siglip_vision_model": make_vit_case("Siglip", "token_mean", VIT | {"vision_use_head": False}),
    "swin": Case(SWIN | {"image_size": SIZE}, "ViT", pool_tokens, summary="pooler"),
    "swinv2": Case(SWIN | {"image_size": SIZE}, "ViT", pool_tokens, summary="pooler"),
    "vit": make_vit_case("ViT", "pooler"),
    "vit_mae": make_vit_case("ViT", "class_token"),
    "vit_msn": make_vit_case("ViT", "class_token"),
}

TIMM_VIT = {"img_size": SIZE, "embed_dim": 8, "depth": 8, "num_heads": 2}
TIMM_BLOCKS = [f"blocks.{index}" for index in (1, 3, 5, 7)]
TIMM_STAGES = [f"stages.{index}" for index in range(4)]
RESNET_LAYERS = ["layer1", "layer2", "layer3", "layer4"]
# The model's arguments, the modules whose outputs are pooled, and the pooling function.
TIMM_CASES = {
    "convnext_atto": ({"depths": [1] * 4, "dims": [8] * 4}, TIMM_STAGES, pool_map),
    "deit_tiny_distilled_patch16_224": (TIMM_VIT, TIMM_BLOCKS, pool_patches),
    "efficientnet_lite0": ({}, [f"blocks.{index}" for index in (1, 2, 4, 6)], pool_map),
    "mobilenetv3_small_050": ({}, [f"blocks.{index}" for index in (0, 1, 3, 5)], pool_map),
    "regnetx_002": ({}, ["s1", "s2", "s3", "s4"], pool_map),
    "resnet10t": ({"channels": [8] * 4}, RESNET_LAYERS, pool_map),
    "swin_tiny_patch4_window7_224": (
        SWIN | {"img_size": SIZE},
        [f"layers.{index}" for index in range(4)],
        pool_channels_last,
    ),
    "vit_small_patch16_224": (TIMM_VIT | {"reg_tokens": 3}, TIMM_BLOCKS, pool_patches),
}


@pytest.fixture(autouse=True)
def disable_deep_extra():
    """Override the fixture that hides the extra deep."""


def calibrate_batch_norm(model):
    """Set the running statistics. Without them, the activations of a random network vanish."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, SIZE, SIZE))
    model.eval()


def get_encoder(model):
    return getattr(model, "vision_model", getattr(model, "vision_encoder", model))


def save_model(model_type, **processor_settings):
    """Save a model and its processor to the directory "net", and return both."""
    case = CASES[model_type]
    torch.manual_seed(0)
    model = hf.AutoModel.from_config(hf.AutoConfig.for_model(model_type, **case.config))
    calibrate_batch_norm(get_encoder(model))
    model.save_pretrained("net")
    processor_class = getattr(hf, f"{case.processor}ImageProcessor")
    processor = processor_class(**PROCESSOR_SETTINGS[case.processor] | processor_settings)
    processor.save_pretrained("net")
    model.config.mask_ratio = 0.0
    return get_encoder(model), processor


def concatenate_parts(parts):
    return np.concatenate([part / part.abs().sum() for part in parts]) / len(parts)


@torch.no_grad()
def compute_direct_features(model_type, model, processor):
    case = CASES[model_type]
    output = model(processor(IMAGE, return_tensors="pt").pixel_values, output_hidden_states=True)
    parts = [case.pool_state(output.hidden_states[index]) for index in case.state_indices]
    return concatenate_parts(parts + ([SUMMARIES[case.summary](output)] if case.summary else []))


@torch.no_grad()
def compute_version_1_features(model):
    """Compute the features that stored models of version 1 contain."""
    path = Path("net/preprocessor_config.json")
    settings = IMAGENET | (json.loads(path.read_text()) if path.exists() else {})
    pixels = torch.tensor(np.array(IMAGE)) / 255
    if settings.get("do_normalize", True):
        pixels = (pixels - torch.tensor(settings["image_mean"])) / torch.tensor(
            settings["image_std"]
        )
    output = model(pixels.permute(2, 0, 1)[None], output_hidden_states=True)
    states = output.hidden_states
    depths = sorted({int(np.ceil(step * (len(states) - 1) / 4)) for step in (1, 2, 3, 4)})
    if states[-1].ndim == 4:
        return concatenate_parts([states[depth][0].mean((1, 2)) for depth in depths])
    summary = output.get("pooler_output", output.last_hidden_state[:, 0])[0]
    return concatenate_parts([*(states[depth][0, 1:].mean(0) for depth in depths), summary])


def are_close(actual, expected):
    return actual.shape == expected.shape and np.abs(actual - expected).sum() < 1e-4


def check_features(expected, model, size=None):
    """Check the features, and that `depends_on` changes exactly if those of version 1 differ."""
    descriptor = Pretrained("net", size)
    assert are_close(descriptor.transform([np.array(IMAGE)])[0], expected)
    assert len(descriptor.get_feature_names_out()) == len(expected)
    has_version_entry = "preprocessing and pooling of net" in descriptor.depends_on()
    assert has_version_entry != are_close(compute_version_1_features(model), expected)


def test_every_supported_architecture_has_a_case():
    assert CASES.keys() == ARCHITECTURES.keys()
    for pattern in TIMM_ARCHITECTURES:
        assert any(re.match(pattern, name) for name in TIMM_CASES)


def test_docs_list_every_supported_model_type():
    page = (Path(__file__).parents[2] / "docs/color-and-networks.md").read_text()
    assert [name for name in ARCHITECTURES if f"`{name}`" not in page] == []


@pytest.mark.parametrize("model_type", CASES)
def test_features_match_direct_pooling(model_type):
    model, processor = save_model(model_type)
    check_features(compute_direct_features(model_type, model, processor), model)


@pytest.mark.parametrize(
    ("name", "statistics"),
    [(name, {}) for name in TIMM_CASES] + [("resnet10t", {"mean": (0.1, 0.2, 0.3)})],
)
def test_timm_features_match_direct_pooling(name, statistics):
    arguments, module_names, pool_state = TIMM_CASES[name]
    torch.manual_seed(0)
    model = timm.create_model(name, **arguments)
    calibrate_batch_norm(model)
    model.pretrained_cfg |= {"input_size": (3, SIZE, SIZE), "crop_pct": 1.0, **statistics}
    timm.models._hub.save_for_hf(model, "net", model_args=arguments, safe_serialization=True)
    parts = []
    for module_name in module_names:
        model.get_submodule(module_name).register_forward_hook(
            lambda module, inputs, state: parts.append(pool_state(state))
        )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    model.reset_classifier(0)
    with torch.no_grad():
        summary = model(transform(IMAGE)[None])[0]
    expected = concatenate_parts(parts if pool_state is pool_map else [*parts, summary])
    assert are_close(Pretrained("net").transform([np.array(IMAGE)])[0], expected)
    assert "preprocessing and pooling of net" in Pretrained("net").depends_on()  # 64, not 224
    check_features(expected, hf.AutoModel.from_pretrained("net"), SIZE)


@pytest.mark.parametrize(
    "settings",
    [
        {"do_rescale": False},
        {"rescale_factor": 1 / 127.5},
        {"do_normalize": False},
        {"image_mean": [0.1, 0.5, 0.9], "image_std": [0.2, 0.4, 0.8]},
    ],
    ids=str,
)
def test_preprocessing_follows_processor_flags(settings):
    model, processor = save_model("vit", **settings)
    check_features(compute_direct_features("vit", model, processor), model)


@pytest.mark.parametrize(
    "settings",
    [
        {"image_processor_type": "ViTImageProcessor", "size": SIZE},
        {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": SIZE},
    ],
    ids=["statistics", "class_name"],
)
def test_omitted_settings_take_the_processor_defaults(settings):
    model, processor = save_model("vit")
    Path("net/preprocessor_config.json").write_text(json.dumps(settings))
    check_features(compute_direct_features("vit", model, processor), model)


def test_unused_crop_size_is_not_the_input_size():
    model, processor = save_model("beit", do_center_crop=False, crop_size=32)
    expected = compute_direct_features("beit", model, processor)
    assert are_close(Pretrained("net").transform([np.array(IMAGE)])[0], expected)
    assert "preprocessing and pooling of net" in Pretrained("net").depends_on()
    check_features(expected, model, SIZE)


@pytest.mark.parametrize("model_type", ["clip", "siglip"])
def test_processor_config_overrides_preprocessor_config(model_type):
    model, processor = save_model(model_type)
    dependencies = [Pretrained("net").depends_on()]
    for mean in 0.1, 0.9:
        processor.image_mean = (mean,) * 3
        nested = {"image_processor": json.loads(processor.to_json_string())}
        Path("net/processor_config.json").write_text(json.dumps(nested))
        check_features(compute_direct_features(model_type, model, processor), model)
        assert Pretrained("net").depends_on() not in dependencies
        dependencies.append(Pretrained("net").depends_on())
    Path("net/preprocessor_config.json").unlink()
    check_features(compute_direct_features(model_type, model, processor), model)


def test_model_without_processor_is_rejected():
    save_model("vit")
    Path("net/preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="net has no image processor settings"):
        Pretrained("net").depends_on()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"model_type": "levit"}', "unsupported model_type=levit"),
        ('{"architecture": "xcit_nano", "pretrained_cfg": {}}', "unsupported architecture=xcit"),
        ("{}", "unsupported model_type=None"),
        ("[1]", "not a valid model configuration"),
        ("{", "not a valid model configuration"),
    ],
)
def test_unsupported_config_is_rejected(config, message):
    save_model("vit")
    Path("net/config.json").write_text(config)
    with pytest.raises(InputError, match=message):
        Pretrained("net").depends_on()


def test_measure_preprocessing_recovers_affine_map():
    def process_image(image):
        return (np.array(image)[:10, :10, [1, 2, 0]] * [2, -3, 0.5] + [1, 2, 3]).transpose(2, 0, 1)

    size, channel_order, scale, offset = measure_preprocessing(process_image)
    assert (size, channel_order) == (10, [1, 2, 0])
    assert_allclose([scale, offset], [[2, -3, 0.5], [1, 2, 3]])


@pytest.mark.parametrize(
    "convert_pixels",
    [np.sqrt, np.zeros_like, np.ravel, lambda x: x + x[::-1] / 2, lambda x: x - x.mean()],
)
def test_measure_preprocessing_rejects_other_maps(convert_pixels):
    with pytest.raises(ValueError, match="its image processor"):
        measure_preprocessing(lambda image: convert_pixels(np.array(image, float).T))
