"""The classifiers, compared with reference implementations and used with scikit-learn."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.kernel_ridge import KernelRidge as SklearnKernelRidge
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from texbench import SVM, InputError, KernelRidge, NearestNeighbor, Results, chi2_distances
from texbench.classifiers import kernel_ridge, rbf

CLASSIFIERS = [NearestNeighbor(), SVM(), KernelRidge()]


def make_clusters(labels, seed=0, gap=0.5):
    return np.random.default_rng(seed).random((len(labels), 12)) + gap * np.eye(12)[labels]


@given(st.data(), st.integers(1, 300), st.integers(1, 40))
def test_chi2_distances_match_reference(data, bins, count):
    values = st.sampled_from([0, 0, 1e-9, 0.25, 3.0, 1e6])
    x, y = (data.draw(arrays(float, (n, bins), elements=values)) for n in (3, count))
    assert_allclose(
        chi2_distances(x, y),
        [[reference.compute_chi2_distance(h, k) for k in y] for h in x],
        rtol=1e-12,
    )
    assert_array_equal(chi2_distances(x, y, 3), [chi2_distances([h], y, 1)[0] for h in x])


def test_nearest_neighbor_resolves_tie_to_first_sample():
    nearest = NearestNeighbor().fit([[0, 1], [1, 0], [1, 0]], ["x", "z", "a"])
    labels, margins = nearest.predict_with_margin([[1, 0], [0, 1]])
    assert labels.tolist() == ["z", "x"]
    assert margins.tolist() == [0, 1]


def get_expected_failures(classifier):
    if isinstance(classifier, NearestNeighbor):
        return {"check_class_weight_classifiers": "the check ignores the positive_only tag"}
    return {}


@parametrize_with_checks(CLASSIFIERS, expected_failed_checks=get_expected_failures)
def test_classifier_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_predict_split_matches_fit_and_predict(classifier):
    x, y = np.random.default_rng(0).random((60, 9)), np.arange(60) % 3
    train, test = np.arange(30), np.arange(30, 60)
    shared = classifier.predict_split(classifier.compute_distances(x), y[train], train, test)
    assert_allclose(shared, classifier.fit(x[train], y[train]).predict_with_margin(x[test]), 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiled_distances_match_scipy_and_ignore_thread_count(monkeypatch, dtype):
    monkeypatch.setattr(rbf, "_TILE_SIZE", 7)
    x = np.random.default_rng(0).normal(size=(30, 40)).astype(dtype)
    x[:, ::3] = 0
    roots = np.sign(x) * np.sqrt(np.abs(x), dtype=float)
    actual = KernelRidge().compute_distances(x, 3)
    assert_allclose(actual, cdist(roots, roots, "sqeuclidean"), rtol=1e-12)
    assert_array_equal(actual, KernelRidge().compute_distances(x))


def test_kernel_ridge_uses_columns_that_are_zero_in_training_set():
    y = np.arange(30) % 3
    x, x_test = make_clusters(y), make_clusters(y, 1)
    x[:, 5:8] = 0
    classifier = KernelRidge().fit(x, y)
    oracle = SklearnKernelRidge(alpha=1e-4, kernel="rbf", gamma=classifier.gamma_)
    expected = oracle.fit(np.sqrt(x), np.eye(3)[y]).predict(np.sqrt(x_test))
    assert_allclose(classifier.decision_function(x_test), expected, atol=1e-8)
    assert_allclose(classifier.__getstate__()["references_"], x)


def test_kernel_ridge_accepts_zero_features_and_rejects_singular_kernel():
    x, y = np.zeros((3, 4)), [0, 1, 1]
    assert KernelRidge().fit(x, y).predict(np.ones((1, 4))).tolist() == [1]
    with pytest.raises(InputError, match="singular with ridge=1e-30"):
        KernelRidge(ridge=1e-30).fit(x, y)


def test_kernel_ridge_blocks_and_nystroem_match_exact_fit(monkeypatch):
    y = np.arange(900) % 3
    x = np.random.default_rng(0).random((900, 5)) + 0.3 * y[:, None]
    exact = KernelRidge(ridge=0.1).fit(x[:600], y[:600]).predict_with_margin(x[600:])
    monkeypatch.setattr(rbf, "MAX_BLOCK_SIZE", 500)
    assert_allclose(
        KernelRidge(ridge=0.1).fit(x[:600], y[:600]).predict_with_margin(x[600:]), exact
    )
    monkeypatch.setattr(kernel_ridge, "MAX_EXACT", 500)
    monkeypatch.setattr(kernel_ridge, "LANDMARKS", 200)
    labels, margins = KernelRidge(ridge=0.1).fit(x[:600], y[:600]).predict_with_margin(x[600:])
    assert np.mean(labels == exact[0]) > 0.99
    assert_allclose(margins, exact[1], atol=0.03)


@pytest.mark.parametrize("classes", [2, 3, 6])
@pytest.mark.parametrize("weights", [None, "balanced"])
def test_svm_matches_sklearn_svc(classes, weights):
    y = np.minimum(np.arange(70) % 7, classes - 1)
    x, x_test = make_clusters(y), make_clusters(y, 1)
    classifier = SVM(C=0.7, class_weight=weights).fit(x, y)
    oracle = SVC(C=0.7, gamma=classifier.gamma_, class_weight=weights, break_ties=True).fit(x, y)
    errors = np.abs(classifier.decision_function(x_test) - oracle.decision_function(x_test))
    assert np.mean(errors < 2e-3) > 0.99  # votes within the solver tolerance can differ
    assert_array_equal(classifier.predict(x_test), oracle.predict(x_test))


@pytest.mark.parametrize("groups", [None, np.arange(30) // 4])
def test_held_out_outputs_match_refitting(groups):
    y = np.arange(30) % 3
    x = make_clusters(y)
    distances = KernelRidge().compute_distances(x)
    actual = KernelRidge().compute_held_out_outputs(distances, y, groups)
    oracle = SklearnKernelRidge(alpha=1e-4, kernel="rbf", gamma=0.3 / distances.mean())
    for i in range(30):
        train = np.arange(30) != i if groups is None else groups != groups[i]
        oracle.fit(np.sqrt(x[train]), np.eye(3)[y[train]])
        assert_allclose(actual[i], oracle.predict(np.sqrt(x[[i]]))[0], atol=1e-7)


def test_nearest_neighbor_scores_match_manual_computation():
    nearest = NearestNeighbor().fit([[4, 0], [0, 4], [2, 2], [0, 9]], ["a", "b", "c", "b"])
    a, b, c = 1 / 7 + 1, 3 + 9 / 5, 1 / 5 + 1 / 3
    assert_allclose(nearest.decision_function([[3, 1]]), [[c / a - 1, c / b - 1, 1 - c / a]])


@pytest.mark.parametrize("classifier", CLASSIFIERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_decision_function_supports_calibration_and_roc_auc(classifier, classes):
    y = np.arange(120) % classes
    calibrated = CalibratedClassifierCV(classifier, cv=3).fit(make_clusters(y, gap=1), y)
    assert calibrated.predict_proba(make_clusters(y, 1, 1))[np.arange(120), y].mean() > 0.7
    if classes == 2:
        assert (
            cross_val_score(classifier, make_clusters(y, gap=1), y, scoring="roc_auc").mean() > 0.9
        )


@pytest.mark.parametrize("classifier", [NearestNeighbor(), SVM(C=1), KernelRidge()])
def test_class_weight_improves_balanced_accuracy(classifier):
    y, y_test = (np.arange(160) < 8).astype(int), np.arange(600) % 2

    def compute_accuracy(weights):
        fitted = clone(classifier).set_params(class_weight=weights).fit(make_clusters(y), y)
        return balanced_accuracy_score(y_test, fitted.predict(make_clusters(y_test, 1)))

    assert compute_accuracy("balanced") > compute_accuracy(None) + 0.03
    assert compute_accuracy({0: 160 / 304, 1: 10}) == compute_accuracy("balanced")


def test_cli_applies_and_validates_class_weight(photos, run_cli, get_cli_error):
    arguments = f"images={photos}", "descriptor=lbp"
    run_cli(*arguments, "classifier.class_weight={b:1e9}", "output_dir=out")
    assert (Results.load("out").predictions.predicted == "b").mean() > 0.8
    assert "a, b, c" in get_cli_error(*arguments, "classifier.class_weight={x:2}")
    assert "class_weight must be balanced" in get_cli_error(
        *arguments, "classifier.class_weight=y_test"
    )
