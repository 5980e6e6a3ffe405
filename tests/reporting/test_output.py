"""Publication tables and figures, and geometric and plug-in degradations."""

import contextlib
import html
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_photos, make_texture, run_forked
from numpy.testing import assert_allclose, assert_array_equal

from texbench import LBP, Degradation, Protocol, Results, evaluate
from texbench.io.arrays import as_image


def read_markdown_rows(path):
    lines = [line for line in Path(path).read_text().splitlines() if line.startswith("| ")]
    header, *rows = [line.strip("| ").split(" | ") for line in lines]
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_sweep_summary_matches_per_split_rates(run_cli):
    make_photos(Path("one"), "abcdef", class_size=12)
    make_photos(Path("two"), "abcd", class_size=12, seed=1)
    settings = "images=one,two", "descriptor=lbp", "alg=0,3", "measure=time_per_image"
    run_cli("-m", *settings, "baseline=alg=3", "output_dir=out")
    rates, pairs = pd.read_csv("out/rates.csv"), pd.read_csv("out/pairs.csv")
    by_alg = {alg: group.groupby("images").rate.agg(list) for alg, group in rates.groupby("alg")}
    rows = read_markdown_rows("out/summary.md")
    for row, (alg, other) in zip(rows, [(0, 3), (3, 0)], strict=True):
        alg_rates, other_rates = np.array([*by_alg[alg]]), np.array([*by_alg[other]])
        for name, values, other_values in zip(["one", "two"], alg_rates, other_rates, strict=True):
            text = f"{values.mean():.2f} ± {values.std(ddof=1):.2f}"
            if alg == 0 and pairs.set_index("problem").differ[f"{name} half"]:
                text += "↑" if values.mean() > other_values.mean() else "↓"
            assert row[f"{name} half"] == (
                f"**{text}**" if values.mean() > other_values.mean() else text
            )
        assert row["Splits won"] == f"{np.sum(alg_rates >= other_rates)} of 20"
        assert float(row["Mean rank"]) == 1 + np.mean(alg_rates.mean(1) < other_rates.mean(1))
    assert pairs.differ.any()
    for name in "summary", "summary_time", "curve_alg":
        assert Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")
    report = Path("out/report.html").read_text()
    assert report.index("Splits won") < report.index("Confusion matrix")


RUN_ARGUMENTS = "images=photos", "descriptor=lbp", "protocol.repeats=2"
REPLAY_INSTRUCTION = (
    "To recompute and verify them, run in this directory",
    "texbench task=replay runs=. output_dir=replay",
)


def read_instructions(directory):
    report = Path(directory, "report.html").read_text()
    blocks = re.findall(r"<pre><span class=dim># (.*?)</span>\n?(.*?)</pre>", report)
    return [tuple(map(html.unescape, block)) for block in blocks]


def assert_replay_instruction_works(directory, run_cli):
    assert read_instructions(directory)[-1] == REPLAY_INSTRUCTION
    with contextlib.chdir(directory):
        assert "results are the same" in run_cli(*shlex.split(REPLAY_INSTRUCTION[1])[1:])
        assert Results.load("replay").rates.rate.tolist() == Results.load(".").rates.rate.tolist()


@pytest.mark.usefixtures("figures")
def test_report_shows_the_command_that_computed_the_results(photos, run_cli):
    commands = [f"texbench {' '.join(RUN_ARGUMENTS)} alg={i} output_dir={i}" for i in (0, 1)]
    for command in commands:
        run_cli(*command.split()[1:])
    expected = [("To repeat this run", commands[0])]
    assert read_instructions("0") == expected
    for directory in "0", "copy":
        run_cli("task=report", "runs=0", f"output_dir={directory}")
        assert read_instructions(directory) == expected

    run_cli("task=report", "runs=0,1", "output_dir=merged")
    expected = [("Some of these results were computed by", command) for command in commands]
    assert read_instructions("merged")[:-1] == expected
    assert_replay_instruction_works("merged", run_cli)
    comment = "These results were derived from stored runs by"
    assert read_instructions("merged/replay")[0] == (comment, REPLAY_INSTRUCTION[1])
    assert_replay_instruction_works("merged/replay", run_cli)


@pytest.mark.usefixtures("figures")
def test_report_of_a_job_identifies_its_sweep(photos, run_cli):
    arguments = "-m", *RUN_ARGUMENTS, "alg=0,1", "output_dir=out"
    run_cli(*arguments)
    expected = "These results were computed in the sweep", shlex.join(["texbench", *arguments])
    first_job, second_job = (path.parent for path in Path("out").glob("*/report.html"))
    for directory in first_job, second_job, "out":
        assert read_instructions(directory)[:-1] == [expected]
        assert_replay_instruction_works(directory, run_cli)


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("output_directory", ["run", "copy"])
def test_report_of_a_python_run_offers_a_replay(photos, run_cli, output_directory):
    evaluate(LBP(), "photos").save("run")
    run_cli("task=report", "runs=run", f"output_dir={output_directory}")
    expected = "These results were computed in Python, by texbench.evaluate", ""
    assert read_instructions(output_directory)[:-1] == [expected]
    assert_replay_instruction_works(output_directory, run_cli)


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("obstacle", ["in-memory arrays", "cannot be imported"])
def test_report_shows_no_command_if_replay_fails(photos, run_cli, get_cli_error, obstacle):
    protocols = {
        "in-memory arrays": ([make_texture(i) for i in range(8)], [0, 1] * 4),
        "cannot be imported": Protocol.of("photos", degradation=Degradation(lambda x, *_: x, 1)),
    }
    evaluate(LBP(), protocols[obstacle]).save("run")
    run_cli("task=report", "runs=run", "output_dir=run")
    comments, commands = zip(*read_instructions("run"), strict=True)
    assert commands == ("", "")
    assert obstacle in comments[1]
    assert "cannot" in get_cli_error("task=replay", "runs=run")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.usefixtures("figures")
def test_latex_tables_compile(photos, run_cli):
    overrides = "images=photos", "protocol.repeats=2"
    run_cli("-m", "experiment=leaderboard", *overrides, "descriptor=lbp,clbp", "output_dir=a")
    run_cli("-m", *overrides, "descriptor=lbp", "alg=0,1", "output_dir=b")
    run_cli("experiment=demo", *overrides, "neighborhood=p8r1", "baseline=LBP", "output_dir=c")
    paths = sorted(Path().glob("*/*.tex"))
    assert [path.stem for path in paths] == [
        "leaderboard",
        "summary",
        "curve_alg",
        "summary",
        "demo",
    ]
    for path in paths:
        assert r"\textbf" in path.read_text() or path.stem == "curve_alg"
        assert r"$\pm$" in path.read_text()
        process = subprocess.run(
            ["pdflatex", "-halt-on-error", path], capture_output=True, input=b""
        )
        assert process.returncode == 0, process.stdout


@pytest.mark.usefixtures("figures")
def test_output_has_no_floating_point_noise(photos, run_cli):
    output = run_cli(
        "-m",
        "images=photos",
        "descriptor=cs_lbp",
        "descriptor.threshold=range(0.1,0.35,0.1)",
        "output_dir=out",
    )
    texts = [output, *(path.read_text() for path in Path("out").glob("*.md"))]
    texts += [
        Path("out/curve_threshold.csv").read_text(),
        repr(evaluate([LBP(8, 0.1 * 3), LBP()], "photos")),
    ]
    assert "0.3" in output
    assert not re.search(r"0{9}[1-9]|9{9}", "".join(texts))


@pytest.mark.usefixtures("figures")
def test_leaderboard_uses_best_lbp_neighborhood_by_default(photos, run_cli):
    overrides = (
        "experiment=leaderboard",
        "images=photos",
        "protocol.repeats=1",
        "descriptor=lbp,cs_lbp",
    )
    run_cli(*overrides, "output_dir=a")
    run_cli(*overrides, "neighborhood.radius=1.5", "output_dir=b")
    neighborhoods = [
        Results.load(name).summary[["points", "radius"]].to_numpy().tolist() for name in "ab"
    ]
    assert neighborhoods == [[[24, 3], [8, 2]], [[8, 1.5], [8, 1.5]]]


def degrade_image(image, kind, strength):
    return Degradation(kind, strength).apply(as_image(image), False, 0).to_array()


@pytest.mark.parametrize("degrees", [10, 30, 45, 100, -60])
def test_rotation_introduces_no_padding(degrees):
    y, x = np.indices((60, 90))
    rotated = degrade_image(x + 0.5, "rotation", degrees)
    angle = np.radians(degrees)
    assert_allclose(np.diff(rotated, axis=1), np.cos(angle), atol=0.15)  # no reflected border
    assert_allclose(np.diff(rotated, axis=0), -np.sin(angle), atol=0.15)
    spans = [
        np.ptp(degrade_image(ramp + 0.5, "rotation", degrees)) / np.ptp(ramp) for ramp in (x, y)
    ]
    assert 0.96 < max(spans) < 1.01  # the crop is maximal


def test_right_angle_rotation_and_scaling_are_exact(image):
    assert_array_equal(degrade_image(image, "rotation", 90), np.rot90(image))
    assert_array_equal(degrade_image(image, "scale", 1), image)
    ramp = np.indices((60, 90))[1] + 0.5
    for factor, shape in (0.5, (30, 45)), (2, (60, 90)):
        zoomed = degrade_image(ramp, "scale", factor)
        assert zoomed.shape == shape
        assert_allclose(np.diff(zoomed)[:, 4:-4], 1 / factor, atol=0.02)


def test_plugin_degradation_is_applied_and_replayed(photos):
    Path("plugins/degradation").mkdir(parents=True)
    Path("plugins/degradation/subsample_rows.yaml").write_text(
        "_target_: row_sampling.subsample_rows\nstrength: 2\nstart: 1"
    )
    for step in 1, 2:
        source = f"def subsample_rows(image, strength, rng, start): return image[start::{step}]"
        Path("plugins/row_sampling.py").write_text(source)
        run_forked(
            "images=photos",
            "descriptor=lbp",
            "degradation=subsample_rows",
            "-cd",
            "plugins",
            f"output_dir={step}",
            check=True,
        )
        equivalent = Degradation(lambda image, *_, step=step: image[1::step], 2)
        expected = evaluate(LBP(), Protocol.of("photos", degradation=equivalent))
        assert Results.load(str(step)).rates.rate.tolist() == expected.rates.rate.tolist()
    assert "the code of row_sampling" in run_forked("task=replay", "runs=1").stderr
    assert run_forked("task=replay", "runs=2").returncode == 0
