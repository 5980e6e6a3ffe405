"""The cache: reuse, invalidation, eviction, and recovery from corruption or interruption."""

import errno
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import COMMAND, make_texture, run_forked, save_image
from sklearn.pipeline import make_pipeline

from texbench import SCLBP, SVM, NearestNeighbor, read_image
from texbench.classifiers import svm
from texbench.datasets.dataset import Dataset
from texbench.datasets.splitters import make_random_problem
from texbench.descriptors._engine.passes import Pass
from texbench.evaluation import cross_validation, gallery, scheduler, serialization
from texbench.kernels import jit
from texbench.pipeline import features
from texbench.pipeline.cache import Cache
from texbench.storage.provenance import inspect_plugin

pytestmark = pytest.mark.usefixtures("figures")


@pytest.fixture
def get_rates(run_cli):
    def run_evaluation(*settings):
        run_cli("images=photos", *settings, "output_dir=out", "overwrite=true")
        return pd.read_csv("out/rates.csv").rate.tolist()

    return run_evaluation


def record_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs)
    )
    return calls


@pytest.fixture
def get_image_count(monkeypatch):
    """Return a function that gives the total number of images passed to the kernel."""
    monkeypatch.setattr(gallery, "_render_samples", lambda *_: [])
    calls = record_calls(monkeypatch, Pass, "count")
    return lambda: sum(len(stack.pixels) for _, stack, _ in calls)


def test_sweep_extracts_once_and_rerun_uses_cache(photos, get_rates, get_image_count, monkeypatch):
    sweep = "-m", "alg=0,1,2", "descriptor.histogram=S,M/C", "classifier=nn_chi2,kernel_ridge"
    first = get_rates(*sweep)
    assert get_image_count() == 18
    prediction_calls = record_calls(monkeypatch, scheduler, "predict_splits")
    assert get_rates(*sweep) == first
    assert (get_image_count(), prediction_calls) == (18, [])


def test_only_modified_block_is_recomputed(photos, get_rates, get_image_count, monkeypatch):
    monkeypatch.setattr(features, "MAX_BLOCK_IMAGES", 4)
    before, status = get_rates(), (photos / "a/0.png").stat()
    save_image(photos / "a/0.png", make_texture(99, sigma=3))
    os.utime(photos / "a/0.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    after = get_rates()
    assert get_image_count() == 18 + 4
    assert before != after == get_rates("cache_dir=fresh")


def test_rates_are_independent_of_block_size_and_shared_distances(photos, get_rates, monkeypatch):
    expected = get_rates()
    monkeypatch.setattr(features, "MAX_BLOCK_PIXELS", 100)
    monkeypatch.setattr(cross_validation, "MAX_MATRIX_IMAGES", 0)
    assert get_rates("cache_dir=fresh") == expected


@pytest.mark.parametrize(
    "corrupt", [lambda x: b"", lambda x: x[:-9], lambda x: x[:99] + bytes([x[99] ^ 1]) + x[100:]]
)
def test_corrupt_entries_are_recomputed(photos, get_rates, corrupt):
    expected = get_rates()
    entries = list(Path("cache").glob("*/??/*"))
    assert entries
    for entry in entries:
        entry.write_bytes(corrupt(entry.read_bytes()))
    assert get_rates() == expected


def test_cache_evicts_least_recently_used_entry():
    cache, noise = (
        Cache(Path("cache"), 3500),
        [np.random.default_rng(0).integers(0, 256, 850, "u1")],
    )
    for key in "aaa", "bbb", "ccc":
        cache.put(key, noise)
    assert cache.get("aaa")
    cache.put("ddd", noise)
    assert [key in cache for key in ("aaa", "bbb", "ccc", "ddd")] == [True, False, True, True]


def test_rates_are_independent_of_cache_size(photos, get_rates):
    expected = get_rates("descriptor=sclbp", "neighborhood=p8r1")
    assert (
        get_rates("descriptor=sclbp", "neighborhood=p8r1", "seed=0", "cache_size=1e-6") == expected
    )
    assert sum(path.stat().st_size for path in Path("cache").glob("*/??/*")) <= 1000
    assert get_rates("descriptor=sclbp", "neighborhood=p8r1", "cache_size=1e-6") == expected


def test_clear_cache_preserves_unrelated_files(photos, get_rates, run_cli):
    get_rates()
    Path("cache/notes.txt").write_text("")
    run_cli("task=clear_cache")
    assert os.listdir("cache") == ["notes.txt"]


def test_each_split_is_fitted_only_on_its_training_images(photos, get_rates, monkeypatch):
    paths = sorted(photos.glob("*/*"))
    images, labels = np.array([read_image(path) for path in paths]), np.repeat([0, 1, 2], 6)
    raw = [x.tobytes() for x in SCLBP(8, 1).extract(images)]
    for seed in 0, 1:  # the second run uses the cache of the first
        with monkeypatch.context() as patch:
            fits, searches = (
                record_calls(patch, SCLBP, "learn"),
                record_calls(patch, SVM, "_fit_distances"),
            )
            settings = "descriptor=sclbp", "neighborhood=p8r1", "protocol.repeats=3"
            actual = get_rates("-m", *settings, "classifier=svm,nn_chi2", f"seed={seed}")
        splits = make_random_problem(Dataset("", [], [], labels), None, 3, seed).splits
        for (train, _), (_, raw_features, fit_labels), search in zip(
            splits, fits, searches, strict=True
        ):
            assert [raw.index(x.tobytes()) for x in raw_features] == train.tolist()
            assert fit_labels.tolist() == search[0].y_.tolist() == labels[train].tolist()
            assert search[1].shape == (len(train), len(train))
        pipelines = [make_pipeline(SCLBP(8, 1), c) for c in (SVM(), NearestNeighbor())]
        assert actual == pytest.approx(
            [
                100 * pipeline.fit(images[train], labels[train]).score(images[test], labels[test])
                for pipeline in pipelines
                for train, test in splits
            ]
        )


PLUGIN = """
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

class Plugin(TransformerMixin, BaseEstimator):
    def fit(self, images, labels):
        self.image_count_ = len(images)
        return self

    def transform(self, images):
        from helper import STEP
        assert self.image_count_ == 9
        return np.array([[np.diff(x[::STEP], axis=0).std(), 1] for x in images])
"""


@pytest.mark.parametrize(
    ("helper", "statement"),
    [
        ("plugins/helper.py", "from helper import STEP"),
        ("plugins/a/b/c/d/helper.py", "from a.b.c.d.helper import STEP"),
        ("plugins/a/helper.py", "STEP = __import__('importlib').import_module('a.helper').STEP"),
        ("elsewhere/helper.py", "from helper import STEP"),
    ],
)
def test_plugin_digest_covers_its_helper_modules(monkeypatch, helper, statement):
    Path("plugins").mkdir()
    Path(helper).parent.mkdir(parents=True, exist_ok=True)
    Path("plugins/plugin.py").write_text(PLUGIN.replace("from helper import STEP", statement))
    for directory in "elsewhere", "plugins":
        monkeypatch.syspath_prepend(Path(directory).absolute())
    digests = []
    for step in 1, 9, 1:
        Path(helper).write_text(f"STEP = {step}")
        digests.append(inspect_plugin("plugin", [])["digest"])
    assert digests[0] == digests[2] != digests[1]


def test_plugin_edit_invalidates_cache_and_stored_run(photos):
    Path("plugins/descriptor").mkdir(parents=True)
    Path("plugins/descriptor/custom.yaml").write_text("_target_: plugin.Plugin")
    Path("plugins/plugin.py").write_text(PLUGIN)
    arguments, mean_rates = ("-cd", "plugins", "images=photos", "descriptor=custom"), []
    for step in 1, 9:
        Path("plugins/helper.py").write_text(f"STEP = {step}")
        process = run_forked(*arguments, f"output_dir={step}")
        assert process.returncode == 0, process.stderr
        mean_rates.append(pd.read_csv(f"{step}/rates.csv").rate.mean())
    assert mean_rates[0] > mean_rates[1]
    assert "overwrite=true" in run_forked(*arguments, "output_dir=1").stderr
    replay = run_forked("task=replay", "runs=1")
    assert replay.returncode == 1
    assert re.search(r"code of plugin\b", replay.stderr)


def test_full_disk_preserves_previous_results(photos, get_rates, get_cli_error, monkeypatch):
    get_rates()
    before = {path: path.read_bytes() for path in Path("out").iterdir()}

    def raise_disk_full(path, *_):
        path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(serialization, "write_dataframe", raise_disk_full)
    message = get_cli_error("images=photos", "alg=0", "output_dir=out", "overwrite=true")
    assert message == "texbench: No space left on device: out"
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.fixture(scope="module")
def reference_rates():
    """Return a list that the first test fills with the rates of an uninterrupted run."""
    return []


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("name", "launcher"),
    [("SIGKILL", "basic"), ("SIGINT", "basic"), ("SIGINT", "joblib"), ("SIGINT", "submitit_local")],
)
def test_interrupted_run_resumes_with_identical_rates(
    photos, get_rates, reference_rates, name, launcher
):
    settings = "-m", "descriptor=sclbp", "neighborhood=p8r1", "protocol.repeats=60"
    command = [*COMMAND, "images=photos", *settings, "output_dir=out", f"hydra/launcher={launcher}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        while len(list(Path("cache").glob("*/??/*"))) < 4 and process.poll() is None:
            time.sleep(0.005)
        os.killpg(process.pid, getattr(signal, name))
        # An orphaned worker would keep stderr open until joblib's idle timeout of 300 s.
        assert b"Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == -getattr(signal, name)
    assert not Path("out/0/rates.csv").exists()
    if not reference_rates:
        reference_rates += get_rates(*settings, "cache_dir=fresh")
    assert get_rates(*settings) == reference_rates


def test_size_and_memory_limits_are_checked_before_extraction(
    photos, get_cli_error, get_image_count, monkeypatch
):
    monkeypatch.setattr(svm, "MAX_EXACT", 5)
    assert re.search(r"\b5\b.*\b9\b|\b9\b.*\b5\b", get_cli_error("images=photos", "classifier=svm"))
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=8 * 18 * 4 * 1092 - 1)
    )
    for task in "evaluate", "extract":
        message = get_cli_error(f"task={task}", "images=photos", "descriptor.grid=2")
        assert "18 images of 4,368 bins" in message
        assert "descriptor.grid" in message
    assert get_image_count() == 0


def test_object_code_cache_rejects_corrupt_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_get_cache_directory", lambda: tmp_path)
    code = jit.ObjectCodeCache("source", "cpu")
    code.save(None, b"instructions")
    assert code.load(None) == b"instructions"
    assert jit.ObjectCodeCache("source", "another cpu").load(None) is None
    (tmp_path / code.name).write_bytes((tmp_path / code.name).read_bytes()[:-1])
    assert code.load(None) is None


@pytest.mark.parametrize("thread_count", [2, 3, 16])
def test_blocks_are_extracted_once_at_any_thread_count(
    photos, get_rates, get_image_count, monkeypatch, thread_count
):
    monkeypatch.setattr(features, "MAX_BLOCK_IMAGES", 4)
    rates = get_rates(f"jobs={thread_count}")
    assert get_image_count() == 18
    assert rates == get_rates("jobs=1", "cache_dir=fresh")
