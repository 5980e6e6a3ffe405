"""Pretrained networks. The tests need the extra deep, and download DINOv2-small and ResNet-50."""

import json
import re
import shutil
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
import yaml
from helpers import make_texture, tint_image
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from PIL import Image

from texbench import Fusion, InputError, Pretrained, Results, evaluate, load_model, train
from texbench.descriptors import _resizing, _weights, pretrained
from texbench.pipeline import features

RGB = np.dstack([make_texture(seed, (90, 120), 2) for seed in range(3)])
LABELS = np.arange(12) % 2
IMAGES = [tint_image(make_texture(i, sigma=0.8 + y), i % 3) for i, y in enumerate(LABELS)]
TINY_CONFIG = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "image_size": 32}


@pytest.fixture(autouse=True)
def disable_deep_extra():
    """Override the fixture that hides the extra deep."""


@pytest.fixture(scope="session", autouse=True)
def downloaded_weights():
    """Download before the per-test fixture blocks the network."""
    return {
        name: _weights.find_weights(name)
        for name in ("facebook/dinov2-small", "microsoft/resnet-50")
    }


def save_tiny_model(directory, seed=0):
    """Save a small ViT with a classification head, whose checkpoint has no pooler weights."""
    torch.manual_seed(seed)
    config = transformers.ViTConfig(num_hidden_layers=2, patch_size=8, **TINY_CONFIG)
    transformers.ViTForImageClassification(config).save_pretrained(directory)
    transformers.ViTImageProcessor(size=32).save_pretrained(directory)
    return directory


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_pretrained_matches_direct_model_call(downloaded_weights, name):
    square = np.array(Image.fromarray(RGB).resize((224, 224), Image.Resampling.BICUBIC))
    pixels = (square / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    model = transformers.AutoModel.from_pretrained(downloaded_weights[name].directory)
    with torch.no_grad():
        output = model(
            torch.tensor(pixels).float().permute(2, 0, 1)[None], output_hidden_states=True
        )
    if "dino" in name:
        layers = [output.hidden_states[i][0, 1:].mean(0) for i in (3, 6, 9, 12)]
    else:
        layers = [output.hidden_states[i][0].mean((1, 2)) for i in (1, 2, 3)]
    layers.append(output.pooler_output.flatten())
    expected = np.concatenate([layer / layer.abs().sum() for layer in layers]) / len(layers)
    equivalents = [RGB, RGB / 255, RGB.astype(np.uint16) * 257]
    assert_allclose(Pretrained(name).transform(equivalents), [expected] * 3, atol=1e-6)
    assert len(set(Pretrained(name).get_feature_names_out())) == len(expected)


@pytest.mark.parametrize("size", [16, 56, 224])
def test_resize_images_equals_pillow(monkeypatch, size):
    monkeypatch.setattr(_resizing, "MAX_STACK_VALUES", 2 * 128 * 128 * 3)
    rng = np.random.default_rng(size)
    shapes = [(128, 128, 3), (1, 1, 3), (2, 3, 1), (size, size, 3), (37, 1500, 3)] * 3
    shapes += [(size + excess, size + 5, 3) for excess in (10, 11)]  # the axis order changes
    shapes += [(*rng.integers(8, 500, 2), 1) for _ in range(10)]
    images = [rng.integers(0, 256, shape, np.uint8) for shape in shapes]
    expected = [
        Image.fromarray(np.broadcast_to(image, (*image.shape[:2], 3))).resize(
            (size, size), Image.Resampling.BICUBIC
        )
        for image in images
    ]
    actual = _resizing.resize_images(images, size, torch.device("cpu"))
    assert_array_equal(actual.permute(0, 2, 3, 1), np.array(expected))


@pytest.mark.parametrize(
    ("name", "tolerance"), [("facebook/dinov2-small", 0.05), ("microsoft/resnet-50", 0.1)]
)
def test_bfloat16_features_are_within_l1_tolerance(name, tolerance):
    expected = Pretrained(name).transform([RGB, IMAGES[0]])  # each has an L1 norm of 1
    actual = Pretrained(name, precision="bfloat16").transform([RGB, IMAGES[0]])
    errors = np.abs(actual - expected).sum(1)
    assert 1e-3 < errors.min() <= errors.max() < tolerance


def test_precision_reaches_cache_key_and_stored_model(photos, run_cli, get_cli_error):
    overrides = "images=photos", f"descriptor.model={save_tiny_model('net')}"
    for precision in "float32", "bfloat16":
        options = f"descriptor.precision={precision}", f"output_dir={precision}"
        run_cli("task=extract", "descriptor=dinov2", *overrides, *options)
    exact, rounded = (
        np.load(f"{name}/features.npz")["features"] for name in ("float32", "bfloat16")
    )
    assert 0 < np.abs(exact - rounded).sum(1).max() < 0.05
    train(Fusion("net", precision="bfloat16"), (IMAGES, LABELS)).save("m")
    assert load_model("m").color_method.descriptor.declare_parts()[1].precision == "bfloat16"
    error = get_cli_error("descriptor=dinov2", *overrides, "descriptor.precision=float16")
    assert "precision must be" in error


def test_pretrained_applies_masks_and_rotations():
    mask = np.zeros(RGB.shape[:2], bool)
    mask[10:70, 20:80] = True
    network, crop = Pretrained(size=56), RGB[10:70, 20:80]
    corrupted = np.where(mask[..., None], RGB, np.nan)
    assert_allclose(network.transform([corrupted], [mask]), network.transform([crop]), atol=1e-6)
    square = RGB[:56, :56]
    rotated = Pretrained(size=56, turns=4).transform([square, np.rot90(square)])
    assert_allclose(rotated[0], rotated[1], atol=1e-6)
    assert np.abs(rotated[0] - network.transform([square])[0]).max() > 1e-5


def test_fusion_reuses_cache_and_survives_save_and_load(monkeypatch):
    evaluate(["color_chlbp", "dinov2"], (IMAGES, LABELS))
    with monkeypatch.context() as patch:
        patch.setattr(features, "extract_with_shared_passes", None)
        assert evaluate("fusion", (IMAGES, LABELS)).summary.rate.item() == 100
        model = train(Fusion(), (IMAGES, LABELS))
    model.save("m")
    queries = [tint_image(make_texture(50, sigma=1.8), 0), make_texture(51, sigma=0.8)]
    assert load_model("m").predict(queries).tolist() == [1, 0]
    assert_frame_equal(load_model("m").classify(queries), model.classify(queries), rtol=1e-4)


def test_changed_weights_invalidate_cache_replay_and_model(photos, run_cli, get_cli_error):
    overrides = "images=photos", "descriptor=dinov2", f"descriptor.model={save_tiny_model('net')}"
    run_cli(*overrides, "output_dir=first")
    run_cli("task=train", *overrides, "output_dir=m")
    run_cli("task=extract", *overrides, "output_dir=x")
    record = yaml.safe_load(Path("first/run.yaml").read_text())
    assert record["depends_on"]["weights of net"] == _weights.find_weights("net").digest
    assert set(Results.load("first").rates.method) == {"net"}

    shutil.copytree("net", "moved")
    save_tiny_model("net", seed=1)
    run_cli("task=extract", *overrides, "output_dir=y")
    assert not np.allclose(*(np.load(f"{name}/features.npz")["features"] for name in "xy"))
    assert "weights of net" in get_cli_error("task=replay", "runs=first")
    assert "weights" in get_cli_error("task=predict", "model=m", "query=photos")
    run_cli("task=predict", "model=m", "query=photos", "network=moved", "output_dir=z")
    assert len(pd.read_csv("z/predictions.csv")) == 18


def test_run_records_revision_and_model_loads_from_copy(photos, run_cli, downloaded_weights):
    directory = downloaded_weights["facebook/dinov2-small"].directory
    overrides = "images=photos", "descriptor=dinov2", "descriptor.size=28"
    run_cli(*overrides, "output_dir=run")
    dependencies = yaml.safe_load(Path("run/run.yaml").read_text())["depends_on"]
    assert re.fullmatch("[0-9a-f]{40}", dependencies["version of facebook/dinov2-small"])
    run_cli("task=train", *overrides, "output_dir=m")
    shutil.copytree(directory, "copy")
    run_cli("task=predict", "model=m", "query=photos", "network=copy", "output_dir=z")
    assert len(pd.read_csv("z/predictions.csv")) == 18


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_default_networks_keep_their_dependency_digest(downloaded_weights, name):
    files = "config.json", "preprocessor_config.json", "model.safetensors"
    contents = [(downloaded_weights[name].directory / file).read_bytes() for file in files]
    expected = sha256(b"".join(sha256(content).digest() for content in contents)).hexdigest()
    dependencies = Pretrained(name).depends_on().items()
    assert [value for key, value in dependencies if not key.startswith("version of")] == [expected]


def test_model_with_outdated_features_is_rejected(monkeypatch):
    transformers.ViTImageProcessor(size=32, do_rescale=False).save_pretrained(
        save_tiny_model("net")
    )
    with monkeypatch.context() as patch:
        patch.setattr(pretrained, "get_version_dependency", lambda weights, size: {})
        train(Pretrained("net"), (IMAGES, LABELS)).save("m")
    with pytest.raises(InputError, match="retrain"):
        load_model("m")


def test_features_are_float32_inside_autocast():
    descriptor = Pretrained(save_tiny_model("net"))
    with torch.autocast("cpu", torch.bfloat16):
        actual = descriptor.transform([RGB])  # also loads the network
        assert torch.is_autocast_enabled("cpu")
    assert_allclose(actual, descriptor.transform([RGB]), atol=1e-8)


@pytest.mark.parametrize("caller_precision", ["none", "tf32"])
def test_reduced_precision_is_disabled_and_restored(caller_precision):
    def get_precisions():
        backends = torch.backends
        operations = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
        return [operation.fp32_precision for operation in operations]

    descriptor, observed = Pretrained(save_tiny_model("net")), []
    initial = get_precisions()
    descriptor._load_network().model.register_forward_hook(
        lambda *arguments: observed.append(get_precisions())
    )
    with torch.backends.flags(fp32_precision=caller_precision):
        expected = get_precisions()
        descriptor.transform([RGB])
        assert get_precisions() == expected
    assert observed == [["ieee"] * 3]
    assert get_precisions()[::2] == initial[::2]  # they still inherit the global setting


def test_cli_rejects_unusable_models(get_cli_error):
    def get_model_error(directory, *arguments):
        return get_cli_error("descriptor=dinov2", f"descriptor.model={directory}", *arguments)

    config = json.loads(Path(save_tiny_model("custom"), "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": {"AutoConfig": "code.C", "AutoModel": "code.M"}}
    Path("custom/config.json").write_text(json.dumps(config))
    Path("custom/code.py").write_text("open('ran', 'w')")
    assert "never runs" in get_model_error("custom")
    assert not Path("ran").exists()

    text_model = transformers.BertConfig(num_hidden_layers=1, vocab_size=9, **TINY_CONFIG)
    transformers.AutoModel.from_config(text_model).save_pretrained("text_model")
    assert "unsupported model_type=bert" in get_model_error("text_model")
    Path(save_tiny_model("cut"), "model.safetensors").write_bytes(b"short")
    assert "cannot be loaded" in get_model_error("cut")
    assert "must contain config.json" in get_model_error(".")
    assert "is not a directory" in get_model_error("no/such/directory")
    assert "device=abacus" in get_model_error(save_tiny_model("net"), "descriptor.device=abacus")
    assert "negative" in get_model_error("net", "classifier=nn_chi2")
    with pytest.raises(InputError, match="NaN"):
        Pretrained("net").transform([RGB * np.nan])
