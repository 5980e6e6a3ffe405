"""The acceptance rate of `known`, for each class and each window size."""

from pathlib import Path

import numpy as np
import pytest
from helpers import make_texture
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.kernel_ridge import KernelRidge as ReferenceKernelRidge

from texbench import LBP, Descriptor, InputError, load_model, train
from texbench.classifiers import novelty
from texbench.classifiers.novelty import CropFeatures, NoveltyDetector

SIGMAS = [0.6, 1, 1.6]


def make_images(seed, labels, shape=(64, 64)):
    return [make_texture([seed, i], shape, SIGMAS[label]) for i, label in enumerate(labels)]


class Pixels(Descriptor):
    def describe(self, image):
        return np.ravel(image).astype(float)


class MinimumSize(Descriptor):
    def describe(self, image):
        if min(image.shape) < 37:
            raise IndexError
        return np.percentile(np.abs(np.diff(image.astype(float))), [50, 90])


@pytest.fixture(scope="module")
def training_set():
    labels = np.repeat([0, 1, 2], [60, 40, 10])
    return make_images(0, labels), labels


@pytest.mark.parametrize("offset", [0.3, 2])  # at 0.3 the rare class is often mispredicted
@pytest.mark.parametrize("rare_count", [5, 10, 25])
def test_rare_class_is_accepted(rare_count, offset):
    rng, rates = np.random.default_rng(0), []
    centers = 5 + np.eye(4, 12) * np.array([2, 2, offset, 8])[:, None]
    centers[2] += centers[1] - 5

    def sample_vectors(labels):
        spreads = np.array([0.1, 0.1, 0.2, 0.1])[labels, None]
        return centers[labels] + spreads * rng.normal(size=(len(labels), 12))

    for _ in range(20):
        labels = np.repeat([0, 1, 2], [100, 100, rare_count])
        detector = NoveltyDetector().calibrate_thresholds(sample_vectors(labels), labels, None)
        scores = detector.score_samples(sample_vectors(np.repeat(range(4), 50)))
        rates.append((scores >= 0).reshape(4, 50).mean(1))
    *known_rates, novel_rate = np.mean(rates, 0)
    assert min(known_rates) > 0.92
    assert novel_rate < 0.05


@pytest.mark.parametrize("window", [16, 24, 40, (20, 80), 64, 90])
def test_windows_of_each_class_are_accepted(training_set, window):
    model = train("chlbp", training_set)
    images = [make_images(1, [label], (450, 450))[0] for label in range(3)]
    rates = [model.map(image, window, overlap=0).known.mean() for image in images]
    assert min(rates) > 0.8  # one calibration, with 27 crops for each class
    assert np.mean(rates) > 0.9
    if window != 16:
        stripes = np.tile(np.arange(200, dtype=np.uint8) % 8 * 30, (200, 1))
        assert not model.map(stripes, window).known.any()


def test_masked_images_are_accepted_by_their_valid_area(training_set):
    is_masked = np.ones((64, 64), bool)
    is_masked[10:40, 10:40] = False
    queries = [np.ma.array(image, mask=is_masked) for image in make_images(1, [0, 1, 2] * 30)]
    assert train("chlbp", training_set).classify(queries).known.mean() > 0.85


def test_map_rejects_uncalibrated_window_and_classify_accepts_any_size(training_set):
    model, image = train(LBP(8, 1), training_set), make_texture(1, (200, 200), 1)
    model.save("m")
    crops = [image[:side, :side] for side in (9, 15, 30, 200)]
    assert_frame_equal(load_model("m").classify(crops), model.classify(crops))
    assert model.predict(crops)[-1] == 1
    for window in 15, (15, 64), 91:
        with pytest.raises(InputError, match=r"\(window=16 to 90\)"):
            load_model("m").map(image, window)
    with pytest.raises(InputError, match="window is 12x64"):
        model.map(image[:12])


@pytest.mark.parametrize(("descriptor", "min_side"), [(Pixels(), 64), (MinimumSize(), 37)])
def test_calibrated_range_starts_at_smallest_supported_size(training_set, descriptor, min_side):
    model, image = train(descriptor, training_set), make_texture(1, (80, 80))
    assert set(model.map(image, min_side).width) == {min_side}
    with pytest.raises(InputError, match=f"sides of at least {min_side} "):
        model.map(image, min_side - 1)


def test_format_2_model_maps_at_any_window():
    model = load_model(Path(__file__).parents[1] / "released/format2/models/lbp.texbench")
    model.save("m")
    image = make_texture(1, (200, 200))
    for window in 12, 200:
        assert_frame_equal(load_model("m").map(image, window), model.map(image, window))


def test_thresholds_match_leave_one_group_out():
    rng, y, groups = np.random.default_rng(0), np.arange(63) % 3, np.arange(63) % 21
    x = rng.random((63, 6)) + np.eye(6)[y]
    crop_features = x + rng.random((63, 6))
    gamma = 0.3 / ((np.sqrt(x)[:, None] - np.sqrt(x)) ** 2).sum(2).mean()
    reference = ReferenceKernelRidge(alpha=1e-4, kernel="rbf", gamma=gamma)
    scores = np.zeros((2, 63))
    for i in range(63):
        is_train = groups != groups[i]
        references, queries = np.sqrt(x[is_train]), np.sqrt([crop_features[i], x[i]])
        outputs = reference.fit(references, np.eye(3)[y[is_train]]).predict(queries)
        residuals = ((outputs[:, None] - np.eye(3)) ** 2).sum(2).min(1)
        distances = ((queries[:, None] - references) ** 2).sum(2).min(1)
        scores[:, i] = (residuals**3 * distances**8) ** (1 / 11)
    crops = CropFeatures(10, 100, np.arange(63), crop_features)
    detector = NoveltyDetector().calibrate_thresholds(x, y, groups, 400, [crops])
    small, full = scores.reshape(2, 21, 3).max(1)  # the conformal rank is 21 of 21
    assert_allclose(
        detector.interpolate_thresholds(np.array([25, 100, 200, 400, 800]))[0],
        [small**2 / full, small, np.sqrt(small * full), full, full],
    )


def test_small_class_threshold_is_student_prediction_bound():
    logs = np.array([0.1, 0.5, -0.3, 0.9, 0.2])
    expected = stats.t.ppf(0.95, 4, logs.mean(), logs.std(ddof=1) * np.sqrt(1.2))
    actual = novelty.compute_thresholds(np.exp(logs), np.zeros(5, int), np.arange(5), 1)
    assert_allclose(np.log(actual), [expected])


def test_reference_sample_keeps_rare_class_whole(monkeypatch):
    monkeypatch.setattr(novelty, "MAX_IMAGES", 25)
    labels = np.repeat([0, 1, 2], [500, 5, 100])
    assert np.bincount(labels[novelty.select_references(labels)]).tolist() == [10, 5, 10]


def test_class_with_one_image_is_reported():
    model = train(LBP(), (make_images(0, [0, 0, 0, 1]), ["a", "a", "a", "b"]))
    assert "not calibrated for a class with one image: b" in model.origin["read"][-1]
