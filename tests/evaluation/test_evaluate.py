"""`evaluate` and `Results` through the Python API."""

import ast
import logging
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import make_texture
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import (
    LeaveOneGroupOut,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import texbench
from texbench import (
    CHLBP,
    LBP,
    SCLBP,
    Folds,
    GivenSplits,
    GroupsOut,
    InputError,
    Method,
    NearestNeighbor,
    Protocol,
    RandomSplits,
    Results,
    evaluate,
)
from texbench._utils import catalog
from texbench._utils.logging import enable_console_logging

LABELS = np.repeat(["a", "b", "c"], [8, 12, 16])
IMAGES = np.array(
    [make_texture(i, sigma=0.8 + 0.07 * "abc".index(y)) for i, y in enumerate(LABELS)]
)
DATA = IMAGES, LABELS
LBP_PIPELINE = make_pipeline(LBP(), NearestNeighbor())


def test_evaluate_matches_cli(photos, run_cli):
    for name, descriptor in ("chlbp", CHLBP()), ("ms_chlbp", texbench.MultiScaleCHLBP()):
        run_cli("images=photos", f"descriptor={name}", "seed=2", f"output_dir={name}")
        results = evaluate(descriptor, "photos", seed=2)
        results.save(f"{name}_saved")
        assert Path(f"{name}_saved/rates.csv").read_text() == Path(f"{name}/rates.csv").read_text()
        pd.testing.assert_frame_equal(results.rates, pd.read_csv(f"{name}/rates.csv"))


@pytest.mark.parametrize("name", catalog.get_config_options("descriptor"))
def test_default_classifier_matches_config(run_cli, name):
    config = yaml.safe_load(run_cli(f"descriptor={name}", "--cfg", "job"))
    assert (
        config["classifier"]["_target_"] == f"texbench.{type(Method.of(name).classifier).__name__}"
    )


@pytest.mark.parametrize(
    "pipeline",
    [
        LBP_PIPELINE,
        make_pipeline(LBP(), StandardScaler(), SVC(C=10)),
        make_pipeline(FunctionTransformer(lambda xs: [x[::2] for x in xs]), LBP(), SVC(C=1e4)),
        make_pipeline(SCLBP(8, 1, depth=3), SVC()),
    ],
)
def test_pipeline_rates_match_cross_val_score(pipeline):
    splitter = ShuffleSplit(3, test_size=0.4, random_state=0)
    results = evaluate(pipeline, Protocol.of(DATA, GivenSplits(splitter.split(IMAGES))))
    assert_allclose(results.rates.rate, 100 * cross_val_score(pipeline, *DATA, cv=splitter))


def test_folds_match_cross_val_predict_and_are_pooled():
    splitter = StratifiedKFold(5, shuffle=True, random_state=3)
    expected = cross_val_predict(LBP_PIPELINE, *DATA, cv=splitter)
    results = evaluate(LBP(), Protocol.of(DATA, Folds(5)), seed=3)
    actual = results.predictions.astype({"file": int}).sort_values("file")
    assert actual.predicted.tolist() == expected.tolist()
    assert actual.label.tolist() == LABELS.tolist()
    assert (actual.label == actual.predicted).mean() == np.mean(expected == LABELS)
    (row,) = results.summary.itertuples()
    assert_allclose(row.rate, 100 * np.mean(expected == LABELS))
    assert_allclose(row.balanced_rate, 100 * balanced_accuracy_score(LABELS, expected))
    assert_allclose(row.largest_class_rate, 100 * 16 / 36)
    assert results.rates.tested.sum() == 36


def test_masked_arrays_match_cropped_arrays():
    mask = np.zeros(IMAGES[0].shape, bool)
    mask[5:, :30] = True
    masked_results = evaluate(LBP(), texbench.Dataset.from_arrays(*DATA, masks=[mask] * 36))
    assert (
        masked_results.rates.rate.tolist()
        == evaluate(LBP(), (IMAGES[:, 5:, :30], LABELS)).rates.rate.tolist()
    )


def test_groups_out_matches_leave_one_group_out():
    groups = np.repeat(np.arange(9), [2, 6, 3, 3, 6, 4, 4, 4, 4])
    expected = cross_val_predict(LBP_PIPELINE, *DATA, groups=groups, cv=LeaveOneGroupOut())
    results = evaluate(LBP(), Protocol.of((*DATA, groups), GroupsOut()))
    assert results.predictions.predicted.tolist() == expected.tolist()
    assert results.predictions.split.tolist() == groups.tolist()
    assert_allclose(results.summary.balanced_rate, 100 * balanced_accuracy_score(LABELS, expected))


@pytest.mark.parametrize("splitter", [RandomSplits(), RandomSplits(None, 1), Folds(4), GroupsOut()])
def test_interval_uses_group_count_as_sample_size(splitter):
    groups = np.repeat(np.arange(8), 6)
    images = [make_texture(i, sigma=0.5 + 2 * (group % 2)) for i, group in enumerate(groups)]
    results = evaluate(LBP(), Protocol.of((images, groups % 2, groups), splitter))
    group_count = len(set(groups[results.predictions.file.astype(int)]))
    expected = stats.binomtest(group_count, group_count).proportion_ci(method="wilson")
    assert_allclose(results.summary[["rate", "low"]], [[100, 100 * expected.low]])


class ConstantClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.zeros(len(X), int)


def test_paired_test_uses_groups_as_sampling_units():
    groups = np.repeat(np.arange(8), 6)
    images = [make_texture(i, sigma=0.5 + 2 * (group % 2)) for i, group in enumerate(groups)]
    split = GivenSplits([(np.arange(12), np.arange(12, 48))])
    methods = {"perfect": LBP(), "constant": Method(LBP(), ConstantClassifier())}
    # The perfect method wins on 18 images in 3 groups, and loses on none.
    assert_allclose(evaluate(methods, Protocol.of((images, groups % 2), split)).pairs.p, 2**-17)
    assert_allclose(
        evaluate(methods, Protocol.of((images, groups % 2, groups), split)).pairs.p, 0.25
    )


NOTEBOOK = """
import numpy as np
from texbench import Descriptor

class GradientDescriptor(Descriptor):
    def describe(self, image):
        return [np.diff(image[::STEP], axis=0).std(), 1]
"""


def test_notebook_edit_invalidates_cache(photos, get_cli_error):
    namespace, runs = {"__name__": "__main__"}, []
    for source in NOTEBOOK + "STEP = 1", "STEP = 9", NOTEBOOK.replace("STEP", "1"):
        exec(source, namespace)
        runs.append(evaluate(namespace["GradientDescriptor"](), "photos"))
    assert runs[0].summary.rate[0] == runs[2].summary.rate[0] > runs[1].summary.rate[0]
    assert len({results.provenance["plugins"]["__main__"] for results in runs}) == 3
    assert len(Results.merge(*runs).pairs) == 3
    runs[0].save("out")
    assert "GradientDescriptor" in get_cli_error("task=replay", "runs=out")


def test_seed_sets_unset_random_states():
    split = Protocol.of(DATA, GivenSplits([(np.arange(0, 36, 2), np.arange(1, 36, 2))]))

    def predict_labels(state, seed):
        method = make_pipeline(
            LBP(), StandardScaler(), RandomForestClassifier(1, random_state=state)
        )
        return evaluate(method, split, seed).predictions.predicted.tolist()

    assert predict_labels(None, 5) == predict_labels(5, 0) != predict_labels(None, 0)


class ReversedLBP(LBP):
    def describe(self, image):
        return super().describe(image)[::-1]


class ShiftedClassifier(NearestNeighbor):
    def predict(self, X):
        return (super().predict(X) + 1) % 3


def test_evaluate_calls_overridden_methods():
    assert_array_equal(ReversedLBP().transform(IMAGES), LBP().transform(IMAGES)[:, ::-1])

    class ConstantDescriptor(LBP):
        def describe(self, image):
            return np.ones(2)

    methods = {
        "lbp": LBP(),
        "constant": ConstantDescriptor(),
        "shifted": Method(LBP(), ShiftedClassifier()),
    }
    predictions = evaluate(methods, DATA).predictions.groupby("method").predicted.agg(list)
    assert set(predictions["constant"]) == {"a"}
    assert predictions["shifted"] == [
        dict(zip("abc", "bca", strict=True))[y] for y in predictions["lbp"]
    ]


def test_set_params_requires_refit():
    fitted = SCLBP(8, 1).fit(*DATA)
    fitted.set_params(n_jobs=1).transform(IMAGES)
    with pytest.raises(NotFittedError, match="fit it again"):
        fitted.set_params(radius=2).transform(IMAGES)
    assert_array_equal(fitted.fit(*DATA).transform(IMAGES), SCLBP(8, 2).fit_transform(*DATA))


def test_numpy_print_options_do_not_affect_results():
    with np.printoptions(precision=0, threshold=1):
        features = [LBP(8, np.array([radius])).transform(IMAGES) for radius in (1.1, 1.4)]
        rates = evaluate([LBP(8, np.array([radius])) for radius in (1.1, 1.4)], DATA).summary.rate
    assert_array_equal(features, [LBP(8, radius).transform(IMAGES) for radius in (1.1, 1.4)])
    assert rates[0] != rates[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluate([], DATA), "methods must contain"),
        (lambda: evaluate(SVC(), DATA), "SVC|pipeline"),
        (lambda: evaluate("lpb", DATA), "lpb"),
        (lambda: evaluate(LBP(), "outex"), "demo.*outex_tc10"),
        (lambda: evaluate(LBP(), (IMAGES, LABELS[1:])), "label"),
        (lambda: evaluate(LBP(), Protocol.of(DATA, GroupsOut())), "groups"),
        (lambda: evaluate(LBP(), Protocol.of(DATA, Folds(9))), r"\ba\b.*\b8\b"),
        (lambda: evaluate(LBP(), Protocol.of((*DATA, LABELS), GroupsOut())), "group"),
        (
            lambda: evaluate(LBP(), Protocol.of(DATA, GivenSplits([([0, 9], [9])]))),
            "both|overlap|disjoint",
        ),
        (lambda: evaluate(LBP(), Protocol.of(DATA, GivenSplits([([0], [-1])]))), "indices"),
    ],
)
def test_evaluate_rejects_invalid_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_results_repr_contains_summary_table():
    results = evaluate({"<b>": LBP()}, {"custom": DATA})
    assert "&lt;b&gt;" in results._repr_html_()
    assert f"{results.summary.rate[0]:.2f}" in repr(results)
    assert "custom half" in repr(results)


def test_evaluate_is_silent_and_does_not_import_hydra():
    script = (
        "import sys, texbench; texbench.evaluate('lbp', 'demo'); assert 'hydra' not in sys.modules"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_evaluate_prints_only_if_logging_is_enabled(photos, capfd, caplog):
    (photos / "a" / "notes.txt").write_text("not an image")
    evaluate(LBP(), photos)
    assert capfd.readouterr() == ("", "")
    with caplog.at_level(logging.INFO, "texbench"):
        evaluate(LBP(), photos)
    assert "notes.txt" in caplog.text
    enable_console_logging()
    evaluate(LBP(), photos)
    stdout, stderr = capfd.readouterr()
    assert stdout == ""
    assert "notes.txt" in stderr


def test_modules_have_no_import_cycles():
    root, imports = Path(texbench.__file__).parent, {}
    files = {".".join(p.relative_to(root).with_suffix("").parts): p for p in root.rglob("*.py")}
    for name, path in files.items():
        nodes = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
        imported_names = {
            f"{n.module}{suffix}"
            for n in nodes
            for suffix in ("", *(f".{a.name}" for a in n.names))
        }
        imports[name] = {other.removeprefix("texbench.") for other in imported_names} & files.keys()
    # Descriptor wraps itself in its subclass PerBand, which it imports on first use.
    imports["descriptors.base"].remove("descriptors.per_band")
    TopologicalSorter(imports).prepare()
