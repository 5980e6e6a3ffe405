"""The run format: released files, the stored field names, and validation."""

import base64
import hashlib
import io
import json
import random
import re
import shlex
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from texbench import LBP, InputError, Results, evaluate
from texbench._utils import catalog
from texbench.datasets.path_pattern import PathPattern
from texbench.datasets.protocol import Protocol
from texbench.storage import run_archive, run_schema
from texbench.storage.migrations.runs import _migrate_pattern

pytestmark = pytest.mark.usefixtures("figures")

RELEASED = Path(__file__).parents[1] / "released"
RUNS = sorted(path.parent.relative_to(RELEASED).as_posix() for path in RELEASED.rglob("run.yaml"))
FORMAT_2_RUNS = [name for name in RUNS if name.startswith("format2")]
MISCLASSIFICATION_KEYS = {  # the current key for each key of format 2
    "name": "name",
    "image": "image",
    "made": "error_count",
    "of": "test_count",
    "taken": "predicted_class",
    "taken_image": "predicted_class_image",
    "true": "true_class",
    "true_image": "true_class_image",
}


def read_manifest(directory, name="run.yaml"):
    return yaml.safe_load(Path(directory, name).read_bytes())


def get_arguments(directory, name="run.yaml"):
    return shlex.split(read_manifest(directory, name)["command"])[1:]


def read_archive(directory):
    with np.load(Path(directory, "results.npz")) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("index").tobytes()), arrays


def update_digest(directory):
    manifest = read_manifest(directory)
    content = Path(directory, "results.npz").read_bytes()
    manifest["files"]["results.npz"] = hashlib.sha256(content).hexdigest()
    Path(directory, "run.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))


def write_archive(directory, index, arrays):
    encoded = np.frombuffer(json.dumps(index).encode(), np.uint8)
    np.savez_compressed(Path(directory, "results.npz"), index=encoded, **arrays)


def list_leaves(document):
    if isinstance(document, dict):
        document = list(document.values())
    if isinstance(document, list):
        return [leaf for item in document for leaf in list_leaves(item)]
    return [document]


def assert_same_results(actual, expected):
    for table in "rates", "predictions", "summary", "pairs":
        pd.testing.assert_frame_equal(getattr(actual, table), getattr(expected, table))
    assert actual.provenance == expected.provenance
    for actual_score, expected_score in zip(actual.scores, expected.scores, strict=True):
        assert actual_score.setup == expected_score.setup
        assert actual_score.gallery == expected_score.gallery
        assert actual_score.case.storage_key == expected_score.case.storage_key
        assert actual_score.case.problem.digest == expected_score.case.problem.digest


@pytest.fixture
def saved_run():
    Results.load(RELEASED / "format2/run").save("saved")
    return Path("saved")


@pytest.fixture
def released_images():
    for name in "photos", "new":
        shutil.copytree(RELEASED / "format2" / name, name)


def test_all_released_runs_are_collected():
    assert (len(RUNS), len(FORMAT_2_RUNS)) == (10, 6)


@pytest.mark.parametrize("name", RUNS)
def test_released_run_has_its_rates_and_provenance(name):
    directory = RELEASED / name
    results = Results.load(directory)
    actual = pd.read_csv(io.StringIO(results.rates.to_csv(index=False)))
    pd.testing.assert_frame_equal(actual, pd.read_csv(directory / "rates.csv"), check_exact=True)
    manifest = read_manifest(directory / "0" if name == "format1/sweep" else directory)
    for key in manifest.keys() & {"command", "versions", "source", "seed", "data", "read"}:
        assert results.provenance[key] == manifest[key]
    assert results.predictions.empty == name.startswith("format1")


@pytest.mark.parametrize("name", FORMAT_2_RUNS)
def test_released_run_has_its_predictions_and_thumbnails(name):
    directory = RELEASED / name
    results = Results.load(directory)
    table = results.predictions.astype(str)
    assert list(table.label) == [file.partition("/")[0] for file in table.file]
    correct = (table.label == table.predicted).groupby([table.method, table.split], sort=False)
    assert list(100 * correct.mean()) == pytest.approx(pd.read_csv(directory / "rates.csv").rate)

    galleries = msgspec.to_builtins([score.gallery for score in results.scores])
    stored = json.loads((directory / "thumbnails.json").read_bytes())
    assert Counter(filter(None, list_leaves(galleries))) == Counter(
        filter(None, list_leaves(stored))
    )
    for gallery, stored_gallery in zip(galleries, stored, strict=True):
        for index, entry in enumerate((stored_gallery or {}).get("mistakes", [])):
            actual = gallery["misclassifications"][index]
            assert {old: actual[new] for old, new in MISCLASSIFICATION_KEYS.items()} == entry
    images = [leaf for leaf in list_leaves(galleries) if str(leaf).startswith("data:image")]
    assert images
    for url in images:
        Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).verify()


@pytest.mark.parametrize("name", FORMAT_2_RUNS)
def test_released_run_replays(run_cli, name):
    photos = RELEASED / "format2/photos"
    output = run_cli("task=replay", f"runs={RELEASED / name}", f"images={photos}", "output_dir=out")
    assert "results are the same" in output
    assert "the data" not in output
    columns = ["split", "file", "label", "predicted"]
    actual, expected = (Results.load(path).predictions for path in ("out", RELEASED / name))
    pd.testing.assert_frame_equal(actual[columns], expected[columns])


def change_first_problem(directory, field):
    index, arrays = read_archive(directory)
    problem = index["problems"][0]
    if field == "comparison_key":
        problem[field] = "other"
    else:
        arrays[problem[field]][0] += 1
    write_archive(directory, index, arrays)
    update_digest(directory)


@pytest.mark.parametrize("field", ["comparison_key", "train_indices"])
def test_replay_reports_changed_splits_only_if_they_differ(run_cli, field):
    run_cli("protocol=demo", "descriptor=lbp", "output_dir=run")
    change_first_problem(Path("run"), field)
    output = run_cli("task=replay", "runs=run")
    assert ("groups or splits" in output) == (field == "train_indices")


def test_format_2_pattern_keeps_its_longest_reading():
    pattern = PathPattern(_migrate_pattern("{label}/{group}_*"))
    assert pattern.match_path("oak/s7_tile_2.png") == {"class": "oak", "group": "s7_tile"}


def test_replay_uses_the_recorded_splits_of_a_directory(run_cli, saved_run):
    change_first_problem(saved_run, "train_indices")
    output = run_cli("task=replay", "runs=saved", f"images={RELEASED / 'format2/photos'}")
    assert "results are the same" in output
    assert "groups or splits" not in output


@pytest.mark.parametrize("name", RUNS)
def test_migrated_run_saves_and_loads(name):
    migrated = Results.load(RELEASED / name)
    migrated.save("out")
    assert read_manifest("out")["format"] == 3
    assert_same_results(Results.load("out"), migrated)


@pytest.mark.parametrize("name", ["format1/sweep", "format2/run", "format2/sweep"])
def test_same_command_reruns_into_released_directory(run_cli, released_images, name):
    directory = Path(name).name
    shutil.copytree(RELEASED / name, directory)
    run_cli(*get_arguments(directory))
    assert read_manifest(directory)["format"] == 3
    assert Path(directory, "rates.csv").read_text() == (RELEASED / name / "rates.csv").read_text()


@pytest.mark.parametrize("name", ["format1/run", "format2/run", "format2/sweep"])
def test_released_run_is_replaced_only_with_overwrite(run_cli, get_cli_error, name):
    shutil.copytree(RELEASED / name, "out")
    assert "overwrite=true" in get_cli_error("descriptor=lbp", "output_dir=out")
    run_cli("descriptor=lbp", "output_dir=out", "overwrite=true")
    expected = {"run.yaml", "rates.csv", "results.npz", "thumbnails.json", "report.html"}
    assert {path.name for path in Path("out").glob("[!.]*")} == expected


def test_format_2_sweep_report_is_regenerated_in_place(run_cli):
    shutil.copytree(RELEASED / "format2/sweep", "out")
    expected = Results.load("out")
    run_cli("task=report", "runs=out", "output_dir=out")
    assert_same_results(Results.load("out"), expected)
    assert read_manifest("out")["format"] == 3
    assert read_manifest("out/3")["format"] == 2


def test_format_1_report_is_not_replaced_in_place(get_cli_error):
    shutil.copytree(RELEASED / "format1/run", "out")
    assert "another output_dir" in get_cli_error("task=report", "runs=out", "output_dir=out")


def test_released_features_match_a_fresh_extraction(run_cli, released_images):
    released = RELEASED / "format2/extract"
    shutil.copytree(released, "extract")
    run_cli(*get_arguments(released, "extract.yaml"))
    assert read_manifest("extract", "extract.yaml")["format"] == 3
    assert Path("extract/features.csv").read_text() == (released / "features.csv").read_text()
    with np.load("extract/features.npz") as actual, np.load(released / "features.npz") as expected:
        np.testing.assert_equal(dict(actual), dict(expected))


@pytest.mark.parametrize("name", sorted(catalog.get_config_options("protocol").keys() - {"folder"}))
def test_published_protocol_round_trips(name):
    expected = Protocol.of(name)
    results = Results.load(RELEASED / "format2/run")
    results.scores[0].setup.protocol = expected.to_config()
    results.save("out")
    node = Results.load("out").scores[0].setup.protocol["node"]
    assert Protocol.from_config(name, node) == expected


def test_integer_labels_groups_and_undecodable_names_round_trip():
    images = np.random.default_rng(0).integers(0, 256, (14, 16, 16), np.uint8)
    results = evaluate({"a\udcff": LBP()}, (images, [3] * 6 + [7] * 8, np.arange(14) // 2))
    results.save("out")
    (loaded,) = Results.load("out").scores
    assert loaded.setup.label == "a\udcff"
    np.testing.assert_equal(loaded.predicted, results.scores[0].predicted)
    np.testing.assert_equal(loaded.case.data.groups, np.arange(14) // 2)


STORED_FIELDS = {
    "command versions source depends_on",
    "command versions source depends_on format files runs",
    "directory image_count pixels_per_image path_mappings download_sources images_sha256"
    " lists_sha256 archive_checksum path_pattern problem_directories split_files"
    " train_group_counts",
    "path working_directory path_pattern apply_masks mask_label columns",
    "title published_dataset local_dataset train_per_class repeat_count folds"
    " group_near_duplicates bands intensity_range",
    "descriptor classifier degradation",
    "digest import_directory installed",
    "name writer writer_options overrides uses_default_data skipped_descriptors",
    "label settings specs protocol plugins provenance_index report source_directory",
    "title digest file_names class_names labels groups description",
    "name dataset split_type train_per_class repeat_count comparison_key train_sizes test_sizes"
    " train_indices test_indices",
    "trial_index problem_index feature_count accuracies balanced_accuracies predictions metrics",
    "trials problems results",
    "svg_path bar_count bin_count",
    "name image",
    "name image histogram",
    "name image class_name code_maps feature_histogram",
    "name image error_count test_count predicted_class predicted_class_image true_class"
    " true_class_image",
    "misclassifications samples near_duplicates",
    "provenance index thumbnails",
}


def test_stored_field_names_are_fixed(saved_run):
    """Removing or renaming one of these fields requires a new format version and a migration."""
    declared = {
        " ".join(field.encode_name for field in msgspec.structs.fields(value))
        for value in vars(run_schema).values()
        if isinstance(value, msgspec.StructMeta) and value is not msgspec.Struct
    }
    assert declared == STORED_FIELDS
    index, _ = read_archive(saved_run)
    for document in index, index["trials"][0], index["problems"][0], index["results"][0]:
        assert " ".join(document) in STORED_FIELDS


def test_unknown_field_is_ignored(saved_run):
    expected = Results.load(saved_run)
    index, arrays = read_archive(saved_run)
    index["results"][0]["later_field"] = 1
    write_archive(saved_run, index, arrays)
    update_digest(saved_run)
    assert_same_results(Results.load(saved_run), expected)


@pytest.mark.parametrize(
    ("section", "field", "value"),
    [
        ("results", "trial_index", 1),
        ("results", "problem_index", -1),
        ("results", "feature_count", "10"),
        ("results", "accuracies", [1.0, 2.0, 3.0]),
        ("results", "balanced_accuracies", [1.0, 2.0, 3.0]),
        ("results", "predictions", None),
        ("results", "predictions", "absent"),
        ("results", "predictions", np.full(18, 3)),
        ("results", "predictions", np.zeros(17, int)),
        ("results", "predictions", np.zeros(18)),
        ("results", "predictions", np.zeros((18, 1), int)),
        ("problems", "test_indices", np.full(18, -1)),
        ("problems", "train_indices", np.full(36, 18)),
        ("problems", "test_sizes", [0, 12, 6]),
        ("problems", "split_type", "other"),
        ("trials", "provenance_index", 1),
        ("trials", "settings", {}),
    ],
)
def test_error_names_the_invalid_field(saved_run, section, field, value):
    index, arrays = read_archive(saved_run)
    if isinstance(value, np.ndarray):
        arrays[index[section][0][field]] = value
    else:
        index[section][0][field] = value
    write_archive(saved_run, index, arrays)
    update_digest(saved_run)
    with pytest.raises(InputError, match=re.escape(f"{section}[0].{field}")):
        Results.load(saved_run)


def iterate_locations(document):
    keys = list(document) if isinstance(document, dict) else range(len(document))
    for key in keys:
        yield document, key
        if isinstance(document[key], dict | list):
            yield from iterate_locations(document[key])


@pytest.mark.parametrize("version", [2, 3])
def test_random_index_edits_never_change_results(saved_run, version):
    """The digest detects every edit. With an updated digest, validation protects the accuracies."""
    if version == 2:
        shutil.copytree(RELEASED / "format2/run", saved_run, dirs_exist_ok=True)
    expected = Results.load(saved_run).scores[0]
    original, arrays = read_archive(saved_run)
    values = [None, True, -1, 0, 1, 7, 10**30, 0.5, float("nan"), "", "0", "a\nb", [], [1], {}]
    generator, messages = random.Random(version), []
    for _ in range(40):
        index = json.loads(json.dumps(original))
        parent, key = generator.choice(list(iterate_locations(index)))
        if generator.random() < 0.2:
            del parent[key]
        else:
            parent[key] = generator.choice([value for value in values if value != parent[key]])
        write_archive(saved_run, index, arrays)
        with pytest.raises(InputError, match="SHA-256"):
            Results.load(saved_run)
        manifest = (saved_run / "run.yaml").read_bytes()
        update_digest(saved_run)
        try:
            results = Results.load(saved_run)
        except InputError as error:
            messages.append(str(error))
        else:
            assert list(results.rates["rate"]) == list(expected.rates)
            assert list(results.summary["rate"]) == [expected.rate]
            np.testing.assert_equal(results.scores[0].predicted, expected.predicted)
        (saved_run / "run.yaml").write_bytes(manifest)
    assert len(messages) >= 20
    assert not any("\n" in message for message in messages)


@pytest.mark.parametrize(
    ("member", "limit"), [("index", "MAX_INDEX_BYTES"), ("0", "MAX_TOTAL_BYTES")]
)
def test_oversized_member_is_rejected_before_decompression(saved_run, monkeypatch, member, limit):
    monkeypatch.setattr(run_archive, limit, 2**20)
    np.savez_compressed(saved_run / "results.npz", **{member: np.zeros(2**21, np.uint8)})
    update_digest(saved_run)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(InputError, match="the limit is 1,048,576"):
        Results.load(saved_run)


def test_run_above_the_size_limits_round_trips_uncompressed(monkeypatch):
    expected = Results.load(RELEASED / "format2/sweep")
    monkeypatch.setattr(run_archive, "MAX_INDEX_BYTES", 100)
    monkeypatch.setattr(run_archive, "MAX_COMPRESSION_RATIO", 1)
    expected.save("out")
    assert_same_results(Results.load("out"), expected)


def test_thumbnails_are_optional_but_validated(saved_run):
    path = saved_run / "thumbnails.json"
    path.write_text(path.read_text().replace("data:image/png", "javascript:", 1))
    with pytest.raises(InputError, match=r"samples\[0\]\.image"):
        Results.load(saved_run)
    path.unlink()
    assert Results.load(saved_run).scores[0].gallery is None
