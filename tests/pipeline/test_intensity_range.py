"""One intensity range for a data set, so that deep images keep their relative brightness."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import make_texture, tint_image
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from texbench import (
    ColorHistogram,
    GivenSplits,
    InputError,
    NearestNeighbor,
    Protocol,
    Results,
    evaluate,
    load_model,
    train,
)

LABELS = np.arange(18) % 3
GAINS = 4, 8, 15


def make_gain_images(seed, dtype=np.uint16, unit=1):
    """Return classes that differ only in gain."""
    return [
        (tint_image(make_texture([seed, i]), 0) * float(GAINS[label] * unit)).astype(dtype)
        for i, label in enumerate(LABELS)
    ]


@pytest.mark.parametrize(("dtype", "unit"), [(np.uint16, 1), (np.int32, 1), (np.float32, 0.001)])
def test_classes_that_differ_in_gain_are_separated(dtype, unit):
    images, queries = make_gain_images(0, dtype, unit), make_gain_images(1, dtype, unit)
    assert evaluate(ColorHistogram(), (images, LABELS)).summary["rate"].item() == 100
    train(ColorHistogram(), (images, LABELS)).save("model")
    pipeline = make_pipeline(ColorHistogram(), NearestNeighbor()).fit(images, LABELS)
    for estimator in load_model("model"), pipeline:
        assert [estimator.predict([query]).item() for query in queries] == LABELS.tolist()


def test_model_applies_its_range_to_another_dtype():
    model = train(ColorHistogram(), (make_gain_images(0), LABELS))
    assert_array_equal(model.predict(make_gain_images(1, np.float64)), LABELS)


def test_model_rejects_query_far_outside_its_range():
    model = train(ColorHistogram(), (make_gain_images(0, float, 1 / 4096), LABELS))
    with pytest.raises(InputError, match="intensity range"):
        model.predict(make_gain_images(1, float))


def test_given_split_infers_range_from_training_images_only():
    images = make_gain_images(0)
    images[-1] = images[-1] * 10
    split = GivenSplits([(np.arange(15), np.arange(15, 18))])
    model = train(ColorHistogram(), Protocol.of((images, LABELS), split))
    expected_white = max(np.percentile(image, 99.9) for image in images[:15])
    assert_allclose(model.intensity_ranges["integer"], [0, expected_white])


def test_stated_range_reaches_features_models_and_replays(tmp_path, run_cli):
    images = make_gain_images(0)
    for index, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        (tmp_path / f"scans/{label}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(f"scans/{label}/{index:02}.tif", image, photometric="rgb")
    settings = "images=scans", "descriptor=color_chlbp", "intensity_range=[0,8191]"

    run_cli("task=extract", *settings, "output_dir=features")
    expected = ColorHistogram().transform([np.rint(images[0] * (255 / 8191)).astype(np.uint8)])
    features = pd.read_csv("features/features.csv").filter(regex="^color_").to_numpy()
    assert_allclose(features[:1], 0.01 * expected, atol=1e-15)

    run_cli("task=train", *settings, "output_dir=trained")
    assert load_model("trained/model.texbench").intensity_ranges["integer"] == (0, 8191)

    run_cli(*settings, "protocol.repeats=1", "output_dir=run")
    run_cli("task=replay", "runs=run", "output_dir=replay")
    assert Results.load("replay").provenance["settings"]["intensity_range"] == [0, 8191]


@pytest.mark.parametrize("value", ["4095", "[5,5]", "[0,1,2]", "[a,b]", "[0,inf]"])
def test_invalid_range_is_rejected(photos, get_cli_error, value):
    assert "intensity_range" in get_cli_error("images=photos", f"intensity_range={value}")
