"""Training, saving and loading models, and novelty detection."""

import pickle
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    NETWORK_DESCRIPTORS,
    make_photos,
    make_texture,
    run_process,
    save_image,
    tint_image,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from texbench import (
    LBP,
    LTP,
    SCLBP,
    SVM,
    InputError,
    Joined,
    KernelRidge,
    Method,
    NearestNeighbor,
    PerChannel,
    load_model,
    train,
)
from texbench._utils import catalog
from texbench.classifiers import kernel_ridge, novelty

LABELS = np.arange(18) % 3
IMAGES = [tint_image(make_texture(i, sigma=0.7 + 0.2 * y), y) for i, y in enumerate(LABELS)]
QUERIES = [tint_image(make_texture(50 + i, (40, 40 + i), 0.7 + 0.1 * i), i % 3) for i in range(8)]
DESCRIPTOR_NAMES = [
    name for name in catalog.get_config_options("descriptor") if name not in NETWORK_DESCRIPTORS
]
PLUGIN = """
import numpy as np
from texbench import Descriptor

class Slopes(Descriptor):
    def describe(self, image):
        return np.percentile(np.abs(np.diff(image)), [50, 90])
    def learn(self, raw, labels):
        self.scales_ = {0: np.mean(raw, 0)}
    def features(self, raw):
        return np.array(raw) / self.scales_[0]
"""


@pytest.fixture
def model_path(tmp_path):
    train(LBP(), (IMAGES, LABELS)).save(tmp_path / "m.texbench")
    return tmp_path / "m.texbench"


@pytest.mark.parametrize(
    "method",
    [
        *DESCRIPTOR_NAMES,
        (LBP(), SVM(class_weight={1: 2})),
        (LBP(), KernelRidge(class_weight="balanced")),
        PerChannel(SCLBP(8, 1, depth=3), "opponent"),
        Joined([LBP(), LTP()], "learned"),
        make_pipeline(LBP(), StandardScaler(with_mean=False), NearestNeighbor()),
        make_pipeline(make_pipeline(LBP(), StandardScaler()), SVM()),
    ],
    ids=str,
)
def test_loaded_model_matches_pipeline_predictions(method):
    model = train(method, (IMAGES, LABELS))
    model.save("m")
    actual = load_model("m").classify(QUERIES)
    assert_frame_equal(actual, model.classify(QUERIES), rtol=1e-9)
    parts = Method.of(method)
    pipeline = make_pipeline(parts.descriptor, parts.classifier).fit(IMAGES, LABELS)
    assert_array_equal(actual.label, pipeline.predict(QUERIES))
    load_model("m").save("again")
    assert_frame_equal(load_model("again").classify(QUERIES), actual, rtol=1e-9)


def test_model_stores_only_reference_images(monkeypatch):
    for module, name, value in (
        (kernel_ridge, "MAX_EXACT", 9),
        (kernel_ridge, "LANDMARKS", 6),
        (novelty, "MAX_IMAGES", 6),
    ):
        monkeypatch.setattr(module, name, value)
    model = train((LBP(), KernelRidge()), (IMAGES, LABELS))
    model.save("m")
    assert len(load_model("m").grey_method.stored_indices) <= 12
    assert_frame_equal(load_model("m").classify(QUERIES), model.classify(QUERIES))


def test_color_model_classifies_grey_image_by_luma():
    train("color_chlbp", (IMAGES, LABELS)).save("m")
    mixed = [QUERIES[0], make_texture(70, sigma=1.1), np.dstack([make_texture(71, sigma=0.7)] * 3)]
    expected = train("ms_chlbp", (IMAGES, LABELS)).classify(mixed[1:])
    assert_frame_equal(load_model("m").classify(mixed)[1:].reset_index(drop=True), expected)


def test_predict_task_requires_no_training_images(photos, run_cli):
    make_photos(Path("new"), class_size=2, seed=1)
    run_cli(
        "task=predict", "images=photos", "query=new", "descriptor=ms_chlbp", "output_dir=direct"
    )
    run_cli("task=train", "images=photos", "descriptor=ms_chlbp", "output_dir=trained")
    shutil.move("trained/model.texbench", "a, b.texbench")
    for directory in photos, "cache":
        shutil.rmtree(directory)
    run_cli("task=predict", "model=a, b.texbench", "query=new", "output_dir=out")
    actual = pd.read_csv("out/predictions.csv")
    assert list(actual) == ["file", "label", "score", "known"]
    assert_frame_equal(actual, pd.read_csv("direct/predictions.csv"))
    model = load_model("a, b.texbench")
    assert model.predict(f"new/{name}" for name in actual.file).tolist() == actual.label.tolist()
    assert model.origin["command"].startswith("texbench task=train")
    assert (model.classes, model.window) == (["a", "b", "c"], (37, 45))


def test_predict_task_rejects_conflicting_settings(model_path, photos, get_cli_error):
    arguments = "task=predict", "query=photos"
    assert "descriptor" in get_cli_error(*arguments, f"model={model_path}", "descriptor=lbp")
    assert "images" in get_cli_error(*arguments, f"model={model_path}", "images=photos")
    assert "absent" in get_cli_error(*arguments, "model=absent")
    assert "model=" in get_cli_error(*arguments, "device=cuda")
    assert "not a texbench model" in get_cli_error(*arguments, "model=photos/a/0.png")
    with pytest.raises(InputError, match="overwrite=True"):
        load_model(model_path).save(model_path)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_corrupt_file_is_rejected_or_predicts_identically(model_path, position, truncate):
    content = bytearray(model_path.read_bytes())
    content[int(position * len(content))] ^= 0x10
    Path("damaged").write_bytes(content[: int(position * len(content))] if truncate else content)
    try:
        actual = load_model("damaged").classify(QUERIES[:2])
    except InputError as error:
        assert "damaged" in str(error)
    else:
        assert_frame_equal(actual, load_model(model_path).classify(QUERIES[:2]))


def test_plugin_loads_only_if_trusted_and_unchanged(photos, run_cli, get_cli_error, monkeypatch):
    Path("plugins/descriptor").mkdir(parents=True)
    Path("plugins/slopes.py").write_text(PLUGIN)
    Path("plugins/descriptor/slopes.yaml").write_text("_target_: slopes.Slopes")
    monkeypatch.syspath_prepend("plugins")
    config = "--config-dir", "plugins"
    training = "images=photos", "descriptor=slopes", *config
    run_cli("task=train", "output_dir=m", *training)
    run_cli("task=predict", "query=photos", "output_dir=direct", *training)
    predict = "task=predict", "model=m", "query=photos"
    assert "untrusted code: slopes.Slopes" in get_cli_error(*predict)
    run_process(*predict, "output_dir=out", *config, check=True)  # imports the plug-in itself
    assert_frame_equal(pd.read_csv("out/predictions.csv"), pd.read_csv("direct/predictions.csv"))
    Path("plugins/slopes.py").write_text(PLUGIN.replace("[50, 90]", "[90, 50.0]"))
    del sys.modules["slopes"]
    assert "other code" in get_cli_error(*predict, *config)


def test_third_party_classes_require_trust():
    model = train((LBP(), RandomForestClassifier(5)), (IMAGES, LABELS))
    model.save("m")
    with pytest.raises(InputError, match="untrusted code: sklearn"):
        load_model("m")
    assert_frame_equal(
        load_model("m", [RandomForestClassifier]).classify(QUERIES), model.classify(QUERIES)
    )
    unsaveable = make_pipeline(LBP(), FunctionTransformer(lambda x: x), SVM())
    with pytest.raises(InputError, match="cannot be saved"):
        train(unsaveable, (IMAGES, LABELS)).save("other")
    assert sorted(path.name for path in Path().iterdir()) == ["cache", "m"]


def test_models_and_pickles_are_independent_of_simd_width(model_path):
    vectors = LBP().transform(IMAGES)
    fitted = [cls().fit(vectors, LABELS) for cls in (NearestNeighbor, SVM, KernelRidge)]
    expected = [classifier.decision_function(vectors**1.1) for classifier in fitted]
    Path("state").write_bytes(
        pickle.dumps((fitted, expected, vectors, QUERIES, load_model(model_path).predict(QUERIES)))
    )
    script = f"""if True:
        import pickle, numpy, texbench
        from texbench.kernels import chi2
        assert chi2.REGISTER_BYTES > 16
        chi2.REGISTER_BYTES = 16
        fitted, expected, vectors, new, labels = pickle.load(open("state", "rb"))
        for classifier, scores in zip(fitted, expected):
            assert numpy.allclose(classifier.decision_function(vectors**1.1), scores)
        assert (texbench.load_model({str(model_path)!r}).predict(new) == labels).all()
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_format_2_model_reproduces_stored_predictions():
    directory = Path(__file__).parents[1] / "storage/format2_samples"
    expected = pd.read_csv(directory / "expected.csv")
    for name, rows in expected.groupby("model"):
        actual = load_model(directory / name).classify([*QUERIES, make_texture(99)])
        assert actual.label.tolist() == rows.label.tolist()
        assert actual.known.tolist() == rows.known.tolist()
        assert_allclose(actual.score, rows.score, atol=0.01)


def test_predict_memory_is_independent_of_image_count():
    model, image, peaks = train(LBP(), (IMAGES, LABELS)), make_texture(0, (100, 100)), []
    for image_count in 300, 1500:
        tracemalloc.start()
        model.predict(image.copy() for _ in range(image_count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1200 * 100 * 100 / 3


@pytest.mark.parametrize("sigmas", [[1], [0.6, 1, 1.5]])
@pytest.mark.parametrize("method", ["ms_chlbp", "chlbp"])
def test_detector_accepts_known_classes_and_flags_novel_ones(method, sigmas):
    def make_images(seed, sigmas):
        return [make_texture([seed, i], (64, 64), sigmas[i % len(sigmas)]) for i in range(90)]

    model = train(method, (make_images(0, sigmas), np.arange(90) % len(sigmas)))
    assert model.classify(make_images(1, sigmas)).known.mean() > 0.85
    stripes = [np.add.outer(np.zeros(64), row[0]) + row / 9 for row in make_images(2, [3])]
    assert model.classify(stripes + make_images(3, [4])).known.mean() < 0.1


def test_flat_directory_trains_one_class_detector(run_cli):
    for i in range(30):
        save_image(Path(f"good/{i}.png"), make_texture(i))
    save_image(Path("new/intact.png"), make_texture(99))
    save_image(Path("new/=defective.png"), make_texture(98, sigma=3))
    run_cli("task=train", "images=good", "descriptor=sclbp", "output_dir=m")
    assert load_model("m/model.texbench").classes == ["good"]
    run_cli("task=predict", "model=m", "query=new", "output_dir=out")
    actual = pd.read_csv("out/predictions.csv")
    assert actual[["file", "label", "known"]].to_numpy().tolist() == [
        ["'=defective.png", "good", False],
        ["intact.png", "good", True],
    ]
    assert (actual.score > 0).tolist() == [False, True]


def test_near_duplicates_do_not_lower_novelty_threshold():
    rng = np.random.default_rng(0)
    near_duplicates = [
        make_texture(i // 2, (64, 64), 2) + rng.normal(0, 0.2, (64, 64)) for i in range(60)
    ]
    new = [make_texture(100 + i, (64, 64), 2) + rng.normal(0, 0.2, (64, 64)) for i in range(40)]
    assert train("chlbp", (near_duplicates, ["one"] * 60)).classify(new).known.mean() > 0.8


def test_train_rejects_flat_directory_with_class_prefixes(get_cli_error):
    for i in range(6):
        save_image(Path(f"flat/{['oak', 'elm'][i % 2]}_{i}.png"), make_texture(i))
    assert "protocol.pattern={class}_*" in get_cli_error("task=train", "images=flat")
