"""Multi-band files from evaluation to saved models. Only band 5 of 6 depends on the class."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import make_texture, save_image
from numpy.testing import assert_allclose

from texbench import LBP, LBPVAR, Joined, Protocol, load_model, read_image, train
from texbench.descriptors.per_band import expand_bands


def write_scene(path, class_index, seed, band_count=6):
    sigmas = [0.4 + class_index if band == 4 else 1 for band in range(band_count)]
    bands = np.dstack([make_texture([seed, i], (48, 48), sigma) for i, sigma in enumerate(sigmas)])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, bands * np.uint16(39), photometric="minisblack", planarconfig="contig")


@pytest.fixture(autouse=True)
def scenes(isolate_environment):
    for index in range(12):
        write_scene(f"scenes/c{index % 2}/{index}.tif", index % 2, index)


@pytest.mark.parametrize(
    ("options", "is_separable"),
    [
        (["descriptor=lbp"], True),
        (["descriptor=lbp", "bands=[5]"], True),
        (["descriptor=lbp", "bands=[1,2]"], False),
        (["descriptor=lbp_var", "bands=[5,1]"], True),
        (["descriptor=lbp", "degradation=rotation"], True),
        (["descriptor=color_chlbp", "bands=[6,5,4]"], True),
    ],
)
def test_rate_depends_on_selected_bands_and_replays(run_cli, options, is_separable):
    run_cli("images=scenes", *options, "output_dir=run")
    rate = pd.read_csv("run/rates.csv").rate.mean()
    assert rate > 95 if is_separable else rate < 80
    assert "are the same" in run_cli("task=replay", "runs=run", "output_dir=replay")


def test_extracted_features_concatenate_the_bands(run_cli):
    run_cli("task=extract", "images=scenes", "descriptor=lbp", "output_dir=run")
    row = pd.read_csv("run/features.csv", index_col="file").loc["c0/0.tif"]
    expected = LBP().transform([tifffile.imread("scenes/c0/0.tif")[..., 4]])[0] / 6
    assert_allclose(row.filter(like="band5_").astype(float), expected)


def test_feature_names_use_band_numbers():
    names = expand_bands(LBP(), 2, (8, 2)).get_feature_names_out()
    assert [name.partition("_")[0] for name in names] == ["band8"] * 10 + ["band2"] * 10


@pytest.mark.parametrize("bands", [None, [5], [5, 2, 1]])
@pytest.mark.parametrize(
    "descriptor", [LBP(), Joined([LBP(), LBPVAR(8, 1)])], ids=["lbp", "joined"]
)
def test_saved_model_predicts_and_maps(descriptor, bands):
    train(descriptor, Protocol.of("scenes", bands=bands)).save("model.texbench")
    model = load_model("model.texbench")
    for class_index in 0, 1:
        write_scene(f"{class_index}.tif", class_index, 99 + class_index)
    assert list(model.predict(["0.tif", "1.tif"])) == ["c0", "c1"]
    pixels = np.hstack([read_image("0.tif"), read_image("1.tif")])
    assert model.map(pixels, 48, 0).label.tolist() == ["c0", "c1"]


def test_rgb_descriptor_asks_for_bands(get_cli_error):
    assert "bands=[3,2,1]" in get_cli_error("images=scenes", "descriptor=color_chlbp")


def test_mixed_band_counts_require_bands(run_cli, get_cli_error):
    write_scene("scenes/c0/five.tif", 0, 50, band_count=5)
    assert "c0/five.tif has 5" in get_cli_error("images=scenes", "descriptor=lbp")
    assert "100.00" in run_cli("images=scenes", "descriptor=lbp", "bands=[5]")


def test_model_rejects_another_band_count(get_cli_error):
    train(LBP(), "scenes").save("model.texbench")
    write_scene("query.tif", 0, 50, band_count=5)
    message = get_cli_error("task=predict", "model=model.texbench", "query=query.tif")
    assert "query.tif has 5 bands; expected 6" in message


def test_transparent_margin_does_not_affect_features(run_cli, image):
    alpha = np.broadcast_to(np.uint8(255) * (np.arange(45) > 9), image.shape)
    save_image(Path("tiles/a/0.png"), np.dstack([image] * 3 + [alpha]))
    run_cli("task=extract", "images=tiles", "descriptor=lbp", "output_dir=run")
    assert_allclose(np.load("run/features.npz")["features"], LBP().transform([image[:, 10:]]))
