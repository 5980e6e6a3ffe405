"""Loading, merging, rendering, replaying and overwriting stored runs."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_helpers import LBP_ARGUMENTS, read_rates
from helpers import make_photos, make_texture, save_image

from texbench import CHLBP, LBP, InputError, Results, evaluate
from texbench.reporting import rendering

FORMAT_1 = Path(__file__).parents[1] / "released" / "format1"

pytestmark = pytest.mark.usefixtures("figures")


def test_results_round_trip(photos):
    results = evaluate({"=a": LBP(), "b": CHLBP(8, [1, 2])}, ["photos", "demo"])
    results.save("out")
    loaded = Results.load("out", "out")
    for name in "rates", "predictions", "summary", "pairs":
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(results, name))
    assert loaded.provenance == results.provenance
    assert len(loaded.predictions) == 2 * (10 * 9 + 3 * 288)
    results.save("out")
    with pytest.raises(InputError, match="overwrite"):
        evaluate(LBP(), "photos").save("out")


def test_report_reproduces_sweep_summary_without_images(photos, run_cli):
    run_cli("-m", *LBP_ARGUMENTS, "neighborhood.radius=1,2,3", "output_dir=sweep")
    shutil.rmtree("photos")
    shutil.rmtree("cache")
    run_cli("task=report", "runs=sweep/0,sweep/1,sweep/2", "output_dir=out")
    for name in "rates.csv", "sweep.md", "pairs.csv", "curve_radius.md":
        assert Path("out", name).read_text() == Path("sweep", name).read_text()
    assert len(pd.read_csv("out/pairs.csv")) == 3
    assert "data:image/jpeg" in Path("out/report.html").read_text()  # the error gallery
    assert not Path("cache").exists()


def test_report_regenerates_experiment_tables(photos, run_cli):
    arguments = "images=photos", "neighborhood=p8r1", "protocol.repeats=2"
    run_cli("experiment=demo", *arguments, "output_dir=first")
    expected = Path("first/demo.tex").read_text()
    Path("first/demo.tex").unlink()
    for directory in "second", "first":
        run_cli("task=report", "runs=first", f"output_dir={directory}")
        assert Path(directory, "demo.tex").read_text() == expected


def test_report_pairs_only_runs_with_identical_data_and_splits(photos, run_cli):
    run_cli(*LBP_ARGUMENTS, "output_dir=a")
    shutil.copytree("photos", "copy")
    run_cli("images=copy", "descriptor=clbp", "output_dir=b")
    overrides = {"seed": "seed=1", "protocol.repeats": "protocol.repeats=9"}
    overrides |= {"degradation": "degradation=blur", "data": "seed=0"}
    for column, override in overrides.items():
        if column == "data":
            save_image(photos / "a/0.png", make_texture(99))
        run_cli("images=photos", "descriptor=ltp", override, "output_dir=c", "overwrite=true")
        output = run_cli("task=report", "runs=a,b,c", f"output_dir=report_{column}")
        pairs = pd.read_csv(f"report_{column}/pairs.csv")
        assert {*pairs.better, *pairs.worse} == {"lbp", "clbp"}
        assert column in output.splitlines()[2]


def test_format_1_runs_load_and_merge(run_cli):
    run_cli("descriptor=clbp", "output_dir=new")
    for index, name in enumerate(["run", "sweep", "sweep/1"]):
        expected, results = read_rates(FORMAT_1 / name), Results.load(FORMAT_1 / name)
        pd.testing.assert_frame_equal(results.rates, expected)
        assert results.predictions.empty
        assert results.provenance["versions"]["texbench"] == "0.1.0"
        output = run_cli("task=report", f"runs={FORMAT_1 / name},new", f"output_dir={index}")
        assert f"{expected.rate[0]:.2f}" in output
        assert len(Results.load(str(index)).rates) == len(expected) + 3


def test_format_1_sweep_replays(run_cli):
    assert "All 6 results are the same" in run_cli("task=replay", f"runs={FORMAT_1 / 'sweep'}")


@pytest.mark.parametrize(
    "arguments", [["protocol.folds=3", "seed=4"], ["degradation=noise"], ["-m", "alg=0,1"]]
)
def test_replay_detects_moved_and_changed_inputs(photos, run_cli, get_cli_error, arguments):
    run_cli(*LBP_ARGUMENTS, *arguments, "output_dir=out")
    assert "are the same" in run_cli("task=replay", "runs=out")
    photos.rename("moved")
    assert "images=" in get_cli_error("task=replay", "runs=out")
    assert "are the same" in run_cli("task=replay", "runs=out", "images=moved")
    make_photos(photos, "abcdef", seed=5)
    record = Path("out/run.yaml")
    record.write_text(record.read_text().replace("numba: ", "numba: 0.0."))
    changes = get_cli_error("task=replay", "runs=out").partition("Changed since the run: ")[2]
    assert "photos" in changes
    assert "numba" in changes
    assert "code" not in changes


def test_replay_bypasses_cache_and_verifies_rates_file(photos, run_cli, get_cli_error, monkeypatch):
    run_cli(*LBP_ARGUMENTS, "output_dir=out")
    with monkeypatch.context() as patch:
        patch.setattr(LBP, "features", lambda _, raw: raw[:, :1] * 1.0)
        assert "1 of 1 results differ" in get_cli_error("task=replay", "runs=out")
    read_rates().assign(rate=100).to_csv("out/rates.csv")
    assert "rates.csv was modified" in get_cli_error("task=replay", "runs=out")


def test_report_rejects_corrupt_or_newer_run(photos, run_cli, get_cli_error):
    run_cli(*LBP_ARGUMENTS, "output_dir=out")
    archive, record = Path("out/results.npz"), Path("out/run.yaml")
    for path, content, words in [
        (archive, archive.read_bytes()[:-99], ["damaged", "corrupt"]),
        (record, b"- 1", ["damaged", "corrupt"]),
        (record, record.read_bytes().replace(b"format: 3", b"format: 99"), ["newer"]),
    ]:
        original = path.read_bytes()
        path.write_bytes(content)
        message = get_cli_error("task=report", "runs=out")
        assert any(word in message for word in words)
        path.write_bytes(original)


def test_rendering_error_preserves_results(photos, run_cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rendering, "write_report", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError, match="results are saved in out"):
            run_cli(*LBP_ARGUMENTS, "output_dir=out")
    assert len(read_rates()) == 10
    run_cli("task=report", "runs=out", "output_dir=out")
    assert f"{read_rates().rate.mean():.2f}" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("demo.tex", []),
        ("robustness.md", ["experiment=robustness", "protocol=demo"]),
        ("run.yaml", ["descriptor=lbp"]),
        ("run.yaml", ["-m", "alg=0,1"]),
        ("sweep.md", ["-m", "alg=0,1"]),
        ("curve_alg.png", ["-m", "descriptor=lbp", "alg=0,1"]),
        ("extract.yaml", ["task=extract"]),
    ],
)
def test_user_file_is_not_overwritten(get_cli_error, name, arguments):
    Path("out").mkdir()
    Path("out", name).write_text("user: 1")
    assert name in get_cli_error(*arguments, "output_dir=out")
    assert Path("out", name).read_text() == "user: 1"


def test_modified_output_file_is_not_overwritten(photos, run_cli, get_cli_error):
    run_cli(*LBP_ARGUMENTS, "output_dir=out")
    Path("out/report.html").write_text("annotated")
    assert "report.html" in get_cli_error(*LBP_ARGUMENTS, "output_dir=out")
    assert Path("out/report.html").read_text() == "annotated"


@pytest.mark.parametrize("is_format_1", [True, False])
def test_overwrite_removes_only_the_previous_sweep(photos, run_cli, get_cli_error, is_format_1):
    if is_format_1:
        shutil.copytree(FORMAT_1 / "sweep", "sweep")
    else:
        run_cli("-m", *LBP_ARGUMENTS, "alg=0,2,3", "output_dir=sweep")
    Path("sweep/1/notes.txt").write_text("user notes")
    for index, flags in enumerate([["-m"], [], ["-m", "task=extract"]]):
        directory = shutil.copytree("sweep", Path(f"out{index}"))
        arguments = *flags, "alg=1", f"output_dir={directory}", "overwrite=true"
        get_cli_error("images=absent", *arguments)
        assert (directory / "rates.csv").read_text() == Path("sweep/rates.csv").read_text()
        run_cli(*LBP_ARGUMENTS, *arguments)
        assert [path.name for path in (directory / "1").iterdir()] == ["notes.txt"]
        assert not [*directory.glob("curve*"), *directory.glob("2")]
        assert all(set(pd.read_csv(path).alg) == {1} for path in directory.rglob("rates.csv"))


def test_exports_preserve_format_1_layout(photos, run_cli):
    run_cli("task=extract", *LBP_ARGUMENTS, "output_dir=extract")
    run_cli("task=predict", *LBP_ARGUMENTS, "query=photos/a", "output_dir=predict")
    for name in "extract/features.csv", "predict/predictions.csv":
        expected_columns = list(pd.read_csv(FORMAT_1 / name))
        assert list(pd.read_csv(name))[: len(expected_columns)] == expected_columns

    def read_layout(directory):
        with np.load(directory / "extract/features.npz") as archive:
            return {name: (array.dtype.kind, array.ndim) for name, array in archive.items()}

    assert read_layout(Path()) == read_layout(FORMAT_1)
