"""Reported statistics, compared with independently computed values."""

import logging
import math
import re
import shutil
import subprocess
import sys
from collections import Counter
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from helpers import make_photos
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import ndimage, optimize, stats
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC

import texbench
from texbench import LBP, SVM, KernelRidge, read_image
from texbench.cli.main import run_command


def load_images(directory):
    paths = sorted(Path(directory).glob("*/*.png"))
    return [read_image(path) for path in paths], [path.parent.name for path in paths]


def predict_nearest(train, labels, test):
    train_features = LBP().transform(train)
    distances = [
        [reference.compute_chi2_distance(h, k) for k in train_features]
        for h in LBP().transform(test)
    ]
    return np.array(labels)[np.argmin(distances, axis=1)]


@pytest.fixture
def subsets():
    return load_images(make_photos(Path("set/train"))), load_images(
        make_photos(Path("set/test"), seed=1)
    )


def test_degradation_applies_only_to_test_images(subsets, run_cli):
    (train, labels), (test, true_labels) = subsets

    def blur_images(images):
        return [ndimage.gaussian_filter(image.astype(float), 1).round() for image in images]

    expected = 100 * np.mean(predict_nearest(train, labels, blur_images(test)) == true_labels)
    both_blurred = 100 * np.mean(
        predict_nearest(blur_images(train), labels, blur_images(test)) == true_labels
    )
    assert expected != both_blurred
    run_cli("images=set", "descriptor=lbp", "degradation=blur", "output_dir=out")
    assert_allclose(pd.read_csv("out/rates.csv").rate, expected)


def test_report_confusion_matrix_matches_reference(subsets, run_cli):
    (train, labels), (test, true_labels) = subsets
    expected = Counter(zip(true_labels, predict_nearest(train, labels, test), strict=True))
    assert len(expected) > 3
    run_cli("images=set", "descriptor=lbp", "output_dir=out")
    cells = re.findall(r"<title>(\w) predicted as (\w): (\d+)", Path("out/report.html").read_text())
    assert {(actual, predicted): int(count) for actual, predicted, count in cells} == expected


def test_report_shows_balanced_columns_only_for_imbalanced_classes(photos, run_cli):
    run_cli("images=photos", "descriptor=lbp", "output_dir=balanced")
    make_photos(photos, classes="d", class_size=12, seed=1)
    run_cli("images=photos", "descriptor=lbp", "output_dir=imbalanced")
    assert "Balanced (%)" not in Path("balanced/report.html").read_text()
    assert "Balanced (%)" in Path("imbalanced/report.html").read_text()


def test_source_edit_invalidates_cache(photos):
    shutil.copytree(Path(texbench.__file__).parent, "texbench")
    shutil.copytree(str(files("texbench.conf")), "texbench/conf", dirs_exist_ok=True)
    source, rates = Path("texbench/transforms/degradation.py"), []
    for name in "before", "after":
        settings = ["images=photos", "descriptor=lbp", "degradation=blur", f"output_dir={name}"]
        subprocess.run([sys.executable, "-B", "-m", "texbench", *settings], check=True)
        rates.append(pd.read_csv(f"{name}/rates.csv").rate.mean())
        source.write_text(
            source.read_text().replace("astype(float), strength)", "astype(float), 0.0)")
        )
    assert rates[1] > rates[0] + 10


@pytest.fixture(scope="module")
def leaderboard_directory(tmp_path_factory):
    """Run a leaderboard with 8 splits, each with 6 training and 24 test images."""
    directory, logger = tmp_path_factory.mktemp("leaderboard"), logging.getLogger("texbench")
    make_photos(directory / "set", class_size=10)
    sizes = "protocol.train_per_class=2", "protocol.repeats=8"
    rows = "experiment.leaderboard.each='descriptor=lbp,cs_lbp,ltp,clbp,chlbp'"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("TEXBENCH_DATA", str(directory / "data"))
        patch.setenv("TEXBENCH_CACHE", str(directory / "cache"))
        patch.setattr(logger, "handlers", list(logger.handlers))
        patch.setattr(Figure, "savefig", lambda *_, **__: None)
        run_command(["experiment=leaderboard", "images=set", rows, *sizes, "output_dir=out"])
    return directory


@pytest.fixture
def method_rates(leaderboard_directory, monkeypatch):
    """Change to the leaderboard's directory, and return each method's per-split rates."""
    monkeypatch.chdir(leaderboard_directory)
    rates = pd.read_csv("out/rates.csv").groupby("method").rate
    return {method: list(values) for method, values in rates}


def compute_corrected_error(values):
    mean = sum(values) / 8
    return math.sqrt(sum((x - mean) ** 2 for x in values) / 7 * (1 / 8 + 24 / 6))


def solve_wilson_interval(rate, sample_size):
    """Return the two rates at which the z statistic of the score test equals 1.96."""

    def compute_residual(bound):
        return sample_size * (rate - bound) ** 2 - 1.959964**2 * bound * (100 - bound)

    return [optimize.brentq(compute_residual, *limits) for limits in ((0, rate), (rate, 100))]


def test_interval_spans_corrected_t_and_wilson_intervals(method_rates):
    summary = pd.read_csv("out/leaderboard.csv").set_index("method")
    image_count = texbench.Results.load("out").predictions.file.nunique()
    t_is_wider = []
    for method, rates in method_rates.items():
        mean = sum(rates) / 8
        half_width = 2.364624 * compute_corrected_error(rates)  # Student's t, 7 degrees of freedom
        low, high = solve_wilson_interval(mean, image_count)
        expected = [max(min(mean - half_width, low), 0), min(max(mean + half_width, high), 100)]
        assert_allclose(summary.loc[method, ["low", "high"]].tolist(), expected, atol=1e-4)
        t_is_wider.append(mean - half_width < low)
    assert any(t_is_wider)


def test_p_values_are_corrected_and_adjusted(method_rates):
    pairs = pd.read_csv("out/leaderboard_pairs.csv")
    expected = []
    for pair in pairs.itertuples():
        differences = np.subtract(method_rates[pair.better], method_rates[pair.worse])
        expected.append(
            2 * stats.t.sf(abs(differences.mean()) / compute_corrected_error(differences), 7)
        )
    assert_allclose(pairs.p, expected)
    scaled = {p: p * 10 / rank for rank, p in enumerate(sorted(expected), 1)}
    adjusted = [min(scaled[q] for q in scaled if q >= p) for p in expected]
    assert_allclose(pairs.adjusted_p, adjusted)
    assert not np.allclose(adjusted, expected)


def test_leaderboard_sorts_methods_by_rate(method_rates):
    ranked = sorted(method_rates, key=lambda method: -sum(method_rates[method]))
    markdown = Path("out/leaderboard.md").read_text()
    assert re.findall(r"^\| (\w+ \+ \w+) ", markdown, re.M) == ranked * 2  # overall, then in detail
    for pair in pd.read_csv("out/leaderboard_pairs.csv").itertuples():
        assert ranked.index(pair.better) < ranked.index(pair.worse)
    assert f"The best method on these images is {ranked[0]}." in Path("out/report.html").read_text()


def test_kernel_ridge_matches_scikit_learn_on_square_roots():
    x, y = np.random.default_rng(0).random((90, 6)) ** 3, np.arange(60) % 3
    roots = np.sqrt(x)
    gamma = 0.3 / euclidean_distances(roots[:60], squared=True).mean()
    expected_model = kernel_ridge.KernelRidge(alpha=1e-4, kernel="rbf", gamma=gamma)
    outputs = expected_model.fit(roots[:60], np.eye(3)[y]).predict(roots[60:])
    labels, margins = KernelRidge().fit(x[:60], y).predict_with_margin(x[60:])
    assert labels.tolist() == outputs.argmax(1).tolist()
    assert_allclose(margins, np.diff(np.sort(outputs))[:, -1], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_svm_selects_same_parameters_as_grid_search(seed):
    y = np.repeat([0, 1, 2], 30)
    x = np.random.default_rng(seed).normal(size=(90, 3)) + y[:, None]
    base_gamma = 1 / euclidean_distances(x, squared=True).mean()
    grid = [
        {"gamma": [gamma], "C": [c]} for gamma in (base_gamma, base_gamma / 4) for c in (1000, 10)
    ]
    search = GridSearchCV(SVC(), grid, cv=PredefinedSplit(np.arange(90) % 3)).fit(x, y)
    assert np.ptp(search.cv_results_["mean_test_score"]) > 0
    svm = SVM().fit(x, y)
    assert {"C": svm.C_, "gamma": svm.gamma_} == pytest.approx(search.best_params_)
