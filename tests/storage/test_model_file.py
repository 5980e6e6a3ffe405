"""The model file: released models, renames, library upgrades, edits and size limits."""

import hashlib
import io
import json
import pickle
import random
import runpy
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import texbench
from texbench import LBP, LBPVAR, SCLBP, InputError, KernelRidge, load_model, train
from texbench.classifiers import novelty
from texbench.models import serialization
from texbench.storage import model_upgrades
from texbench.storage.estimator_registry import REGISTRY, get_fields, get_type_name
from texbench.storage.estimator_specs import deserialize_estimator, serialize_estimator
from texbench.storage.model_archive import get_member_name
from texbench.storage.model_payloads import SkopsArchive
from texbench.storage.model_schema import MODEL_FORMAT

RELEASED = Path(__file__).parents[1] / "released" / "format2"
FIXTURES = Path(__file__).with_name("format2_samples")
QUERY = sorted(RELEASED.glob("new/*/*.png"))
TRUSTED = [RandomForestClassifier]
MODELS = [*RELEASED.glob("models/*.texbench"), *FIXTURES.glob("third_party/*.texbench")]

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.InconsistentVersionWarning")


def read_members(source):
    with ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(members, compresslevel=3):
    with ZipFile("edited", "w", ZIP_DEFLATED, compresslevel=compresslevel) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return "edited"


def edit_index(path, edit, update_checksum=True):
    """Write a copy of a model whose parsed model.json has been passed to `edit`."""
    members = read_members(path)
    edit(index := json.loads(members["model.json"]))
    members["model.json"] = json.dumps(index).encode()
    if update_checksum and "model.sha256" in members:
        members["model.sha256"] = hashlib.sha256(members["model.json"]).hexdigest()
    return write_members(members)


def save_model(method):
    """Write the file "model", and return its predictions."""
    model = train(method, RELEASED / "photos")
    model.save("model")
    return model.classify(QUERY)


@pytest.fixture
def plugins(monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    return __import__("format2_plugins")


@pytest.mark.parametrize(
    "path", sorted(path for path in MODELS if path.stem != "dinov2"), ids=lambda path: path.stem
)
def test_format_2_model_gives_expected_predictions_and_can_be_saved(path, plugins):
    expected = pd.read_csv(path.with_name("expected.csv")).query("model == @path.stem")
    load_model(path, TRUSTED).save("converted")
    for source in path, "converted":
        actual = load_model(source, TRUSTED).classify([RELEASED / name for name in expected.file])
        assert actual.label.tolist() == expected.label.tolist()
        assert actual.known.tolist() == expected.known.tolist()
        if path.stem == "sklearn_svc":  # the release gave NaN; it is now a decision margin
            assert (actual.score > 0).all()
        else:
            assert_allclose(actual.score, expected.score, atol=1e-3)


def test_every_public_estimator_is_registered_under_its_public_name():
    for name in texbench.__all__:
        value = getattr(texbench, name)
        if isinstance(value, type) and issubclass(value, BaseEstimator):
            assert get_type_name(value) == name


@pytest.mark.parametrize(
    "name", sorted(REGISTRY.keys() - {"Pretrained", "Fusion", "Pipeline", "PatternDescriptor"})
)
def test_all_fitted_state_is_declared(name):
    if name in ("Descriptor", "Delegating", "Composite", "DistanceClassifier"):  # abstract
        assert any(REGISTRY[name].cls in entry.cls.__mro__[1:] for entry in REGISTRY.values())
        return
    inner = LBPVAR(8, 1)
    arguments = {"Joined": [[inner, LBP()], "learned"], "SCLBP": [8, 1]}
    arguments |= dict.fromkeys(["Channel", "GreyInput", "PerChannel", "Wrapped"], (inner,))
    arguments |= {"Band": [inner, 1, 3], "PerBand": [inner, 3]}
    estimator = REGISTRY[name].cls(*arguments.get(name, ()))
    initial_attributes = set(vars(estimator))
    images, labels = list(map(texbench.read_image, QUERY)), np.arange(len(QUERY)) % 2
    if hasattr(estimator, "transform"):
        estimator.fit(images, labels)
    elif name == "Detector":
        estimator.calibrate_thresholds(LBP().transform(images), labels, None)
    else:
        estimator.fit(LBP().transform(images), labels)
    declared = {field.attribute for field in get_fields(type(estimator)).values()}
    assert set(estimator.__getstate__()) - initial_attributes <= declared


def test_undeclared_fitted_state_is_not_dropped_on_save():
    model = train(LBP(), RELEASED / "photos")
    model.grey_method.detector.extra_ = 1
    with pytest.raises(InputError, match="extra_"):
        model.save("model")


def test_specs_use_stored_names():
    wrapped = REGISTRY["Wrapped"].cls(LBP())
    spec = serialize_estimator(wrapped, [])
    assert spec["_target_"] == "texbench.Wrapped"
    for target in "texbench.Wrapped", "texbench.descriptors.wrapped.Wrapped":
        assert type(deserialize_estimator(spec | {"_target_": target})) is type(wrapped)


def test_file_contains_no_module_path_or_attribute_name(plugins):
    save_model((plugins.Container(plugins.Subclass(8, 1)), CalibratedClassifierCV(KernelRidge())))
    members = read_members("model")
    schemas = [read_members(v)["schema.json"] for k, v in members.items() if k.endswith(".skops")]
    text = b"".join([members["model.json"], *schemas]).decode()
    assert '"@variance_levels"' in text and '"@gamma"' in text and '"texbench.' not in text
    for cls in LBPVAR, REGISTRY["Detector"].cls:
        attributes = {field.attribute for field in get_fields(cls).values()}
        for attribute in attributes - {"classes_", "n_features_in_"}:  # scikit-learn has these too
            assert f'"{attribute}"' not in text


def test_nested_estimator_loads_into_renamed_class_and_attribute(monkeypatch):
    class RenamedRidge(KernelRidge):
        def __setstate__(self, state):
            if "classes_" in state:
                state["gamma_"] = state.pop("kernel_scale_")
            super().__setstate__(state)

    expected = save_model((LBP(), CalibratedClassifierCV(KernelRidge(), cv=2)))
    entry = REGISTRY["KernelRidge"]
    monkeypatch.setattr(sys.modules[__name__], "RenamedRidge", RenamedRidge, raising=False)
    fields = entry.fields | {"gamma": replace(entry.fields["gamma"], attribute="kernel_scale_")}
    detector = REGISTRY["Detector"]
    monkeypatch.setitem(REGISTRY, "KernelRidge", replace(entry, target=RenamedRidge, fields=fields))
    detector_fields = entry.fields | detector.fields
    monkeypatch.setitem(REGISTRY, "Detector", replace(detector, fields=detector_fields))
    model = load_model("model", TRUSTED)
    assert type(model.grey_method.classifier.estimator) is RenamedRidge
    assert_frame_equal(model.classify(QUERY), expected)


@pytest.mark.parametrize("change", ["none", "state", "layout", "state and fit"])
def test_library_upgrade_uses_stored_state_then_refit_then_error(change, monkeypatch):
    monkeypatch.setattr(novelty, "MAX_IMAGES", 6)  # a refit needs more rows than the detector
    expected = save_model((LBP(), LogisticRegression()))
    old_version, refit_calls, refit = sklearn.__version__, [], model_upgrades.refit_classifier

    def set_state(self, state):
        if "coef_" in state and change == "layout":
            raise TypeError("incompatible state")
        vars(self).update(state)
        if "coef_" in state and "state" in change:
            self.coef_ = 2 * self.coef_

    def record_refit(classifier, vectors, labels):
        refit_calls.append(len(labels))
        return refit(classifier, vectors * (1.1 if "fit" in change else 1), labels)

    monkeypatch.setattr(sklearn, "__version__", "99.0")
    monkeypatch.setattr(LogisticRegression, "__setstate__", set_state)
    monkeypatch.setattr(model_upgrades, "refit_classifier", record_refit)
    if change == "state and fit":
        with pytest.raises(InputError, match=rf"scikit-learn {old_version} \(now 99.0\)"):
            load_model("model")
    else:
        assert_frame_equal(load_model("model").classify(QUERY), expected)
    assert refit_calls == ([] if change == "none" else [18])


def test_format_2_classifier_that_differs_from_its_refit_is_rejected(monkeypatch):
    fit = LogisticRegression.fit
    monkeypatch.setattr(LogisticRegression, "fit", lambda self, X, y: fit(self, 2 * X, y))
    with pytest.raises(InputError, match=r"scikit-learn 1\.9\.1 \(now "):
        load_model(RELEASED / "models/sklearn_logistic.texbench")


def apply_random_edit(index, generator):
    """Change, replace or delete one value outside the origin, which does not affect predictions."""
    locations, pending = [], [index]
    while pending:
        node = pending.pop()
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            if key != "origin":
                locations.append((node, key))
                pending += [node[key]] if isinstance(node[key], dict | list) else []
    node, key = generator.choice(locations)
    value, other = node[key], generator.choice(locations)
    candidates = [None, -1, 0, 10**9, "x", [], {}, json.loads(json.dumps(other[0][other[1]]))]
    if type(value) in (int, float):
        candidates += [value + 1, value * 2, value / 2] * 3
    if generator.random() < 0.1:
        del node[key]
    else:
        node[key] = generator.choice([item for item in candidates if item != value])


def count_edit_outcomes(paths, edit_count, update_checksum):
    """Count the outcomes of random edits. Any exception except InputError propagates."""
    generator, counts = (
        random.Random(0),
        dict.fromkeys(["rejected", "ineffective", "undetected"], 0),
    )
    expected = {path: load_model(path).classify(QUERY) for path in paths}
    for index in range(edit_count):
        path = paths[index % len(paths)]
        edited = edit_index(path, lambda x: apply_random_edit(x, generator), update_checksum)
        try:
            is_same = load_model(edited).classify(QUERY).equals(expected[path])
            counts["ineffective" if is_same else "undetected"] += 1
        except InputError:
            counts["rejected"] += 1
    return counts


def test_random_edits_give_no_traceback_and_format_3_rejects_all():
    names = "lbp", "lbp_var", "joined", "sclbp", "per_channel"
    old_paths = [RELEASED / f"models/{name}.texbench" for name in names]
    for name, path in zip(names, old_paths, strict=True):
        load_model(path).save(name)
    assert count_edit_outcomes(names, 25, update_checksum=False)["rejected"] == 25
    assert count_edit_outcomes(names, 100, update_checksum=True)["rejected"] > 80
    assert count_edit_outcomes(old_paths, 100, update_checksum=False)["undetected"] <= 2


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("ltp", "24, 3, 5]", "24, 3, 6]", "threshold=6, but origin.settings has 5"),
        ("lbp", "8.756766", "8.856766", "gamma does not match"),
        ("sclbp", "2.067085", "2.167085", "gamma does not match"),
        ("lbp", '"LBP"', '"unlisted.LBP"', "not a registered estimator"),
        ("lbp", '"window": [48', '"window": [0', "window"),
        ("lbp", '"format": 2', f'"format": {MODEL_FORMAT + 1}', "newer texbench"),
    ],
)
def test_edited_format_2_value_is_rejected(name, old, new, message):
    members = read_members(RELEASED / f"models/{name}.texbench")
    assert old.encode() in members["model.json"]
    members["model.json"] = members["model.json"].replace(old.encode(), new.encode())
    with pytest.raises(InputError, match=message):
        load_model(write_members(members))


def test_every_edited_member_is_rejected():
    save_model((SCLBP(8, 1, depth=2), LogisticRegression()))
    members = read_members("model")
    for name, content in members.items():
        edited = content[:-1] + bytes([content[-1] ^ 1])
        with pytest.raises(InputError, match="damaged"):
            load_model(write_members(members | {name: edited}))


@pytest.mark.parametrize("location", ["format 2", "format 3", "payload"])
def test_module_named_in_a_model_is_not_imported(location, tmp_path, monkeypatch):
    (tmp_path / "unlisted.py").write_text("open('imported', 'w').close()\nclass LBP: pass")
    monkeypatch.syspath_prepend(tmp_path)
    save_model((LBP(), LogisticRegression()))
    members = read_members(RELEASED / "models/lbp.texbench" if location == "format 2" else "model")
    old, new = b'"LBP"', b'"unlisted.LBP"'
    if location == "payload":
        (name,) = (name for name in members if name.endswith(".skops"))
        payload = SkopsArchive(members.pop(name))
        payload.schema.update(__module__="unlisted", __class__="LBP")
        content = payload.to_bytes()
        members[get_member_name(content)] = content
        old, new = name.encode(), get_member_name(content).encode()
    members["model.json"] = members["model.json"].replace(old, new)
    with pytest.raises(InputError, match=r"unlisted\.LBP is not a reg|untrusted code: unlisted"):
        load_model(edit_index(write_members(members), lambda index: None))
    assert not Path("imported").exists()
    runpy.run_module("unlisted")  # an import would have been detected
    assert Path("imported").exists()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("grey_classes", [3]),
        ("grey_classes", [-1]),
        ("grey_classes", [1, 1]),
        ("intensity_ranges", {"other": [0, 1]}),
        ("intensity_ranges", {"float": [1, 0]}),
        ("intensity_ranges", {"float": [0, float("inf")]}),
        ("intensity_ranges", {"float": [float("nan"), 1]}),
        ("classes", ["a", "a", "b"]),
    ],
)
def test_invalid_metadata_is_rejected(field, value):
    load_model(RELEASED / "models/lbp.texbench").save("model")
    valid = {"grey_classes": [0, 2], "intensity_ranges": {"float": [2, 2], "integer": [0, 4095]}}
    model = load_model(edit_index("model", lambda index: index["metadata"].update(valid)))
    assert model.routing.grey_classes == (0, 2)
    assert model.intensity_ranges["integer"] == (0, 4095)
    with pytest.raises(InputError, match=rf"model: {field}"):
        load_model(edit_index("model", lambda index: index["metadata"].update({field: value})))


@pytest.mark.parametrize("name", ["container", "subclass"])
def test_probe_features_equal_those_stored_in_format_2(name, plugins):
    path = FIXTURES / f"third_party/{name}.texbench"
    members, model = read_members(path), load_model(path)
    member = json.loads(members["model.json"])["trained"][0]["probe"]["array"]
    expected = np.load(io.BytesIO(members[member]))
    actual = serialization._compute_probe_features(model.grey_method.descriptor, model.window)
    assert expected.any()
    np.testing.assert_array_equal(actual, expected)


def test_pickle_is_rejected():
    Path("pickled").write_bytes(pickle.dumps(LBP()))
    with pytest.raises(InputError, match="not a texbench model"):
        load_model("pickled")


@pytest.mark.parametrize(
    ("shape", "compresslevel", "message"),
    [((18, 2**19), 9, "compression ratio"), ((18, 2**19), 0, "shape"), ((2**20, 10), 0, "rows")],
)
def test_oversized_array_is_rejected_before_it_is_read(shape, compresslevel, message):
    save_model(LBP())
    members = read_members("model")
    name = json.loads(members["model.json"])["variants"][0]["raw_features"]["member"]
    np.save(buffer := io.BytesIO(), np.zeros(shape, np.uint32))
    path = write_members(members | {name: buffer.getvalue()}, compresslevel)
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        load_model(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**21


def test_oversized_index_and_parameters_are_rejected():
    save_model(LBP())
    with pytest.raises(InputError, match=r"model\.json has .* the limit is"):
        load_model(write_members(read_members("model") | {"model.json": b" " * 2**25}, 0))
    for grid, message in (10**6, "the limit is"), (100, "features"):

        def set_grid(index, grid=grid):
            index["variants"][0]["descriptor"]["parameters"]["grid"] = grid

        with pytest.raises(InputError, match=message):
            load_model(edit_index("model", set_grid))


def test_loading_built_in_estimators_does_not_import_skops():
    save_model(LBP())
    script = "import sys, texbench; texbench.load_model('model'); assert 'skops' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
