"""Colour descriptors and descriptor concatenation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_texture, save_image, tint_image
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from texbench import (
    LBP,
    LBPVAR,
    LTP,
    SCLBP,
    SVM,
    Channel,
    ColorCHLBP,
    ColorHistogram,
    Degradation,
    Descriptor,
    GivenSplits,
    InputError,
    Joined,
    KernelRidge,
    Method,
    MultiScaleCHLBP,
    NearestNeighbor,
    PerChannel,
    Protocol,
    RandomSplits,
    Workspace,
    evaluate,
    read_image,
)
from texbench.descriptors.learned_shares import learn_weights
from texbench.io.arrays import as_image
from texbench.io.intensity_range import (
    assign_intensity_range,
    infer_intensity_ranges,
    measure_intensity,
)
from texbench.pipeline import features
from texbench.transforms.intensity import scale_to_uint8

RGB = np.dstack([make_texture(seed) for seed in range(3)])


def convert_to_uint8(array):
    image = as_image(array)
    ranges = infer_intensity_ranges([measure_intensity(image)])
    return scale_to_uint8(assign_intensity_range(image, ranges)).to_array()


class MeanColor(Descriptor):
    wants_color = True

    def describe(self, image):
        assert image.dtype == float
        return image.mean((0, 1))


@pytest.fixture
def hue_photos(tmp_path):
    """Return a directory of classes that differ only in hue."""
    for hue, name in enumerate("abc"):
        for i in range(6):
            save_image(
                tmp_path / "hue_photos" / name / f"{i}.png", tint_image(make_texture([hue, i]), hue)
            )
    return tmp_path / "hue_photos"


def test_evaluate_passes_rgb_to_color_descriptors(hue_photos):
    scaled = make_pipeline(MeanColor(), StandardScaler())
    methods = {"luma": LBP(), "plugin": MeanColor(), "wrapped": Method(scaled, SVM())}
    rates = evaluate(methods | {"builtin": "color_chlbp"}, hue_photos).summary.rate.tolist()
    assert rates[0] < 60
    assert min(rates[1:]) > 90
    assert_allclose(MeanColor().transform([RGB[..., 0]]), [[RGB[..., 0].mean()] * 3])
    assert_array_equal(read_image(save_image(Path("x.png"), RGB), color=True), RGB)


def test_wants_color_can_be_instance_attribute():
    class DimensionCount(Descriptor):
        def __init__(self, wants_color=False):
            self.wants_color = wants_color

        def describe(self, image):
            return [image.ndim]

    assert [
        DimensionCount(wants_color).transform([RGB]).item() for wants_color in (False, True)
    ] == [2, 3]


def test_cache_distinguishes_images_with_equal_luma():
    grey, shift = [make_texture(i) // 2 + 60 for i in range(8)], np.array([45, -27, 21])
    rates = []
    for signs in [1, -1] * 4, [1, 1, -1, -1] * 2:
        images = [x[..., None] + sign * shift for x, sign in zip(grey, signs, strict=True)]
        splitter = GivenSplits(
            [([0, 1], [2, 3, 4, 5, 6, 7])] if signs[1] < 0 else [([0, 3], [1, 2])]
        )
        rates += evaluate(
            ColorHistogram(), Protocol.of((images, [0, 1] * 4), splitter)
        ).rates.rate.tolist()
    assert rates == [100, 0]


@pytest.mark.parametrize("descriptor", [LBP(), LTP(8, 1), SCLBP(8, 1, depth=3), LBPVAR(8, 1)])
@pytest.mark.parametrize("space", ["rgb", "opponent"])
def test_per_channel_matches_grey_descriptor_on_each_channel(descriptor, space):
    images, labels = [RGB, RGB[::-1, :, ::-1]], [0, 1]
    mixing_matrix = np.eye(3) if space == "rgb" else [[0.299, 0.587, 0.114], [1, -1, 0], [1, 1, -2]]
    parts = [
        clone(descriptor).fit_transform([x @ row for x in images], labels) for row in mixing_matrix
    ]
    assert_allclose(
        PerChannel(descriptor, space).fit_transform(images, labels), np.hstack(parts) / 3
    )


def test_small_colored_region_is_not_rejected_as_outlier():
    image = np.dstack([make_texture(0)] * 3)
    image[..., 0] += make_texture(1) // 64
    image[20:22, 20:23] = 255, 0, 0
    assert_allclose(ColorCHLBP().transform([image]).sum(), 1)


def test_color_histogram_matches_numpy():
    red, green, blue = RGB.reshape(-1, 3).T.astype(int)
    total = red + green + blue + 3
    bins = [(total - 3) * 8 // 766, 12 * (total + red - green) // total]
    bins.append(6 * (2 * total + red + green - 2 * blue) // total)
    expected = np.histogramdd(bins, [np.arange(n + 1) for n in (8, 24, 24)])[0] / len(red)
    for axis in range(3):
        expected = ndimage.convolve1d(expected, [0.25, 0.5, 0.25], axis, mode="nearest")
    assert_allclose(ColorHistogram().transform([RGB])[0], [*expected.ravel(), 0])
    corners = np.array(list(np.ndindex(2, 2, 2)), np.uint8)[None] * 255
    assert_allclose(ColorHistogram().transform([corners])[0, :-1].sum(), 1)


def test_color_features_are_independent_of_dtype_and_alpha():
    opaque = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    for equivalent in RGB.astype(np.uint16) * 257, RGB / 255, RGB.astype(float), opaque:
        assert_allclose(
            ColorCHLBP().transform([equivalent]), ColorCHLBP().transform([RGB]), atol=1e-4
        )


def test_intensity_scaling_ignores_hot_pixels():
    ramp = np.linspace(0, 1, 10_000).reshape(100, 100)
    for low, high in (30_000, 30_400), (0, 4095), (-5, 5), (0, 1e-4):
        image = low + ramp * (high - low)
        image[50, 0] = 1e6 * high
        assert np.quantile(np.abs(convert_to_uint8(image) - 255 * ramp), 0.99) < 1
    high_bit_depth = (RGB.astype(np.uint16) * 16 + 1).astype(np.uint16)
    assert_allclose(
        convert_to_uint8(high_bit_depth),
        (255 * (high_bit_depth / np.percentile(high_bit_depth, 99.9))).clip(0, 255),
        atol=0.51,
    )


def test_color_chlbp_matches_ms_chlbp_on_grey_images(photos):
    color, grey = (evaluate(name, photos).rates.rate for name in ("color_chlbp", "ms_chlbp"))
    assert color.tolist() == grey.tolist()
    images, labels = [make_texture(i, sigma=0.8 + i % 3 / 10) for i in range(18)], np.arange(12) % 3
    scores = [
        make_pipeline(d, KernelRidge()).fit(images[:12], labels).decision_function(images[12:])
        for d in (ColorCHLBP(), MultiScaleCHLBP())
    ]
    assert_allclose(*scores, atol=1e-8)


@pytest.mark.parametrize("minority_kind", ["grey", "colour"])
def test_minority_band_kind_is_classified_by_luma(minority_kind):
    labels, is_minority = np.arange(36) % 3, np.arange(36) < 4
    images = [make_texture(i, sigma=0.7 + 0.25 * label) for i, label in enumerate(labels)]
    for i in np.flatnonzero(is_minority if minority_kind == "colour" else ~is_minority):
        images[i] = tint_image(images[i], labels[i])
    actual = evaluate({"a": ColorCHLBP(), "b": MultiScaleCHLBP()}, (images, labels)).predictions
    actual = actual[actual.file.astype(int) < 4]
    assert (
        actual[actual.method == "a"].predicted.tolist()
        == actual[actual.method == "b"].predicted.tolist()
    )


def test_grey_class_is_recognized_when_only_color_distinguishes_the_classes():
    images = [tint_image(make_texture(i), i % 3) if i % 3 else make_texture(i) for i in range(24)]
    methods = {"color": ColorCHLBP(), "luma": MultiScaleCHLBP()}
    color, luma = evaluate(methods, (images, np.arange(24) % 3)).scores
    assert color.rate > 90
    assert luma.rate < 50


@pytest.mark.parametrize(
    ("kind", "strength"), [("blur", 1), ("rotation", 90), ("salt_pepper", 0.2)]
)
def test_degradation_applies_to_each_channel(kind, strength):
    actual = Degradation(kind, strength).apply(as_image(RGB), color=True, seed=0).to_array()
    assert actual.dtype == np.uint8
    if kind == "salt_pepper":
        is_changed = (actual != RGB).any(2)
        assert 0.15 < is_changed.mean() < 0.25
        assert set(map(tuple, actual[is_changed])) == {(0, 0, 0), (255, 255, 255)}
    else:
        blurred = ndimage.gaussian_filter(RGB.astype(float), (1, 1, 0)).round()
        assert_array_equal(actual, blurred if kind == "blur" else np.rot90(RGB))


def test_joined_parts_reuse_cached_features(hue_photos, monkeypatch):
    evaluate([LBP(), MultiScaleCHLBP(), ColorCHLBP()], hue_photos)
    monkeypatch.setattr(features, "extract_with_shared_passes", None)
    assert len(evaluate(Joined([ColorCHLBP(), LBP()], "learned"), hue_photos).rates) == 10


def test_cli_sweeps_and_validates_channels(hue_photos, run_cli, get_cli_error):
    run_cli(
        f"images={hue_photos}", "-m", "descriptor=lbp", "channels=luma,opponent", "output_dir=out"
    )
    rates = pd.read_csv("out/rates.csv").groupby("channels").first()
    assert rates.bins.to_dict() == {"luma": 10, "opponent": 30}
    assert set(rates.descriptor) == {"lbp"}
    assert "luma, rgb, opponent" in get_cli_error("channels=hsv")
    assert "single grey descriptor" in get_cli_error("descriptor=color_chlbp", "channels=rgb")
    assert "the same" in run_cli("task=replay", "runs=out")


def test_joined_exposes_and_validates_parameters():
    images, labels = [make_texture(i, sigma=0.7 + i % 2) for i in range(8)], [0, 1] * 4
    pipeline = make_pipeline(Joined([LBP(), Channel(LBP(), "G")], [3, 1]), NearestNeighbor())
    search = GridSearchCV(pipeline, {"joined__part0__points": [12]}, cv=2).fit(images, labels)
    vectors = search.best_estimator_[0].transform(images)
    assert_allclose(
        vectors, np.hstack([0.75 * LBP(12).transform(images), LBP().transform(images) / 4])
    )
    assert Method(search.best_estimator_[0]).settings["part0__points"] == 12
    for invalid in (
        Joined([]),
        Joined([LBP()], [1, 2]),
        Joined([LBP()], [-1]),
        Joined([LBP()], "best"),
    ):
        with pytest.raises(InputError, match=r"(parts|shares) must be"):
            invalid.transform(images)


@pytest.mark.parametrize("classifier", [KernelRidge(), NearestNeighbor()])
def test_evaluate_learns_same_shares_as_fit(classifier):
    labels, groups = np.arange(48) % 3, np.arange(48) % 24
    images = [make_texture(i, (24, 24), 0.8 + 0.1 * label) for i, label in enumerate(labels)]
    join = Joined([LBP(4), LTP(8, 2), LBP(8, 3)], "learned")
    protocol = Protocol.of((images, labels, groups), RandomSplits(8, 4))
    actual = evaluate(Method(join, classifier), protocol).scores[0].predicted
    expected = []
    for train, test in Workspace().load_splits(protocol, 0).problems[0].splits:
        vectors = join.fit(
            [images[i] for i in train], labels[train], groups=groups[train]
        ).transform(images)
        expected += list(classifier.fit(vectors[train], labels[train]).predict(vectors[test]))
    assert actual.tolist() == expected


def test_learned_shares_prefer_part_that_generalises_across_groups():
    rng, groups = np.random.default_rng(0), np.arange(90) // 3
    labels = groups % 3
    group_features = rng.random((30, 20))[groups] + 0.01 * rng.random((90, 20))
    class_features = np.eye(3)[labels] + 1.5 * rng.random((90, 3))
    matrices = [KernelRidge().compute_distances(x) for x in (group_features, class_features)]
    weights, shares = learn_weights(matrices, labels, groups)
    assert shares[1] >= 0.5
    assert learn_weights(matrices, labels, None)[1][1] == 0.05
    means = weights * [matrix.mean() for matrix in matrices]
    assert_allclose(means / means.sum(), shares)
