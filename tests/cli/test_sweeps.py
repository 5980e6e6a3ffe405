"""Config composition, sweeps, launchers, and the tables of merged results."""

import re
from pathlib import Path

import pandas as pd
import pytest
import yaml
from cli_helpers import LBP_ARGUMENTS, read_rates
from helpers import make_photos, run_process

from texbench import LBP, Results, evaluate
from texbench.cli.tasks import TASKS

pytestmark = pytest.mark.usefixtures("figures")


def write_config(name, text):
    Path("configs", name).parent.mkdir(parents=True, exist_ok=True)
    Path("configs", name).write_text(text)


def format_mean_rates():
    return [f"{rate + 1e-9:.2f}" for rate in Results.load("out").summary.rate]


def assert_rates_match_library(algs):
    """Require out/rates.csv to equal the library's results for LBP with each of `algs`."""
    rates = read_rates()
    assert rates.alg.unique().tolist() == algs
    for alg, rows in rates.groupby("alg"):
        expected = evaluate(LBP(alg=alg), "photos").rates.rate
        assert rows.rate.tolist() == pytest.approx(expected.tolist())
    assert len(list(Path("out").rglob("rates.csv"))) == 1 + len(algs)


@pytest.mark.parametrize(
    ("arguments", "key", "expected"),
    [
        (
            "descriptor=sclbp protocol=uiuc degradation=noise degradation.strength=1",
            "degradation",
            {"kind": "noise", "strength": 1},
        ),
        (
            "descriptor=ms_chlbp classifier=svm classifier.C=3 neighborhood.points=8",
            "neighborhood",
            {"points": 8, "radius": None},
        ),
        ("images=x seed=3 alg=${seed} protocol.train_per_class=[2,3]", "alg", 3),
    ],
)
def test_composed_config_equals_hydra_config(run_cli, monkeypatch, arguments, key, expected):
    jobs = []
    monkeypatch.setitem(TASKS, "evaluate", TASKS["evaluate"]._replace(function=jobs.append))
    run_cli(*arguments.split())
    hydra_config = yaml.safe_load(run_cli(*arguments.split(), "--cfg", "job", "--resolve"))
    for name in "baseline", "jobs", "output_dir", "overwrite", "data_dir", "cache_dir":
        del hydra_config[name]
    del hydra_config["cache_size"], jobs[0].config["chosen"]
    assert jobs[0].config == hydra_config
    assert jobs[0].config[key] == expected


def test_run_sweep_and_experiment_build_the_same_method(photos, run_cli):
    write_config(
        "descriptor/wide.yaml",
        "# @package _global_\nneighborhood: {points: 16, radius: 2}\n"
        "descriptor: {_target_: texbench.LBP, alg: '${seed}'}",
    )
    study = "study:\n  writer: leaderboard\n  each: seed=3\n  rows:\n    x: "
    write_config("experiment/e.yaml", study + "descriptor=wide")
    write_config(
        "experiment/f.yaml",
        study + "descriptor=lbp neighborhood.points=16 neighborhood.radius=2 alg=${seed}",
    )
    commands = "descriptor=wide seed=3", "-m descriptor=wide seed=3", "experiment=e", "experiment=f"
    tables = []
    for index, command in enumerate(commands):
        run_cli("images=photos", *command.split(), "-cd", "configs", f"output_dir={index}")
        tables.append(read_rates(str(index)).drop(columns=["method", "descriptor"]))
        pd.testing.assert_frame_equal(tables[-1], tables[0])
    assert tables[0].loc[0, ["points", "radius", "alg"]].tolist() == [16, 2, 3]


@pytest.mark.parametrize(
    "override",
    ["protocol.repeats=2,20", "seed=0,1", "protocol.folds=2,3", "images=photos,other/photos"],
)
def test_sweep_reports_each_job_separately(photos, run_cli, override):
    make_photos(photos, "abcdef")
    make_photos(Path("other/photos"), "abcdef", seed=1)
    images = [] if override.startswith("images") else ["images=photos"]
    output = run_cli("-m", *images, "descriptor=lbp", override, "output_dir=out")
    means = format_mean_rates()
    assert re.findall(r"\d+\.\d\d", Path("out/sweep.md").read_text()) == means
    assert len(set(means)) == 2
    assert all(mean in output for mean in means)
    assert not read_rates().drop(columns=["rate", "balanced_rate"]).duplicated().any()


@pytest.mark.parametrize("writer", ["paper_table", "leaderboard", "curves\n  x: radius"])
@pytest.mark.parametrize("override", ["alg=0,3", "seed=0,1", "protocol.repeats=2,7"])
def test_writers_report_each_setting_separately(photos, run_cli, writer, override):
    rows = f"rows:\n    LBP: descriptor=lbp {override}"
    write_config("experiment/e.yaml", f"e:\n  writer: {writer}\n  {rows}")
    output = run_cli("experiment=e", "images=photos", "-cd", "configs", "output_dir=out")
    means = format_mean_rates()
    assert len(set(means)) == 2
    assert sorted(re.findall(r"\d+\.\d\d", output)) == sorted(means)
    assert override.partition(",")[0] in output


@pytest.mark.parametrize(
    "arguments",
    [
        "descriptor=lbp",
        "-m descriptor=lbp alg=0,1",
        "experiment=e experiment.e.writer=paper_table",
        "experiment=e experiment.e.writer=leaderboard",
        "experiment=e experiment.e.x=alg",
    ],
)
def test_imbalanced_data_reports_balanced_and_majority_rates(photos, run_cli, arguments):
    make_photos(photos, ["a"], class_size=14)
    write_config("experiment/e.yaml", "e: {writer: curves, rows: {LBP: descriptor=lbp}}")
    output = run_cli("images=photos", *arguments.split(), "-cd", "configs", "output_dir=out")
    balanced_rate = read_rates().balanced_rate[:10].mean()
    for text in output, Path("out/report.html").read_text():
        assert f"{balanced_rate:.2f}" in text
        assert f"{100 * 7 / 13:.2f}" in text


@pytest.mark.parametrize(
    "arguments",
    [
        "alg=0,3 hydra.sweep.subdir=a/${alg}",
        "alg=0,3 hydra.sweep.subdir=${hydra.job.override_dirname}",
        "alg=0,3 hydra.job.chdir=true cache_dir=relative_cache",
        "alg=0,3 +hydra.sweeper.params={alg:'1,2'}",
        "+hydra.sweeper.params={alg:'0,3'}",
    ],
)
def test_hydra_settings_do_not_change_results(photos, run_cli, arguments):
    run_cli("-m", *LBP_ARGUMENTS, *arguments.split(), "output_dir=out")
    assert_rates_match_library([0, 3])
    assert not list(Path("out").rglob("relative_cache"))


@pytest.mark.parametrize(
    ("arguments", "algs"),
    [
        ("hydra/launcher=joblib hydra.sweeper.max_batch_size=2 hydra.job.chdir=true", [0, 1, 3]),
        ("hydra/launcher=submitit_local", [0, 3]),
    ],
)
def test_parallel_launchers_do_not_change_results(photos, arguments, algs):
    sweep = "-m", *LBP_ARGUMENTS, f"alg={','.join(map(str, algs))}", "output_dir=out"
    output = run_process(*sweep, *arguments.split(), check=True).stdout
    assert_rates_match_library(algs)
    assert all(mean in output for mean in format_mean_rates())


def test_sweep_expands_groups_and_resolves_interpolations_per_job(photos, run_cli):
    arguments = "descriptor=lbp,clbp", "alg=1,2", "neighborhood.radius=${alg}"
    run_cli("-m", "images=photos", *arguments, "output_dir=out")
    settings = Results.load("out").summary[["descriptor", "alg", "radius"]].to_numpy().tolist()
    assert settings == [["lbp", 1, 1], ["lbp", 2, 2], ["clbp", 1, 1], ["clbp", 2, 2]]


def test_single_run_supports_chdir(photos, run_cli):
    run_cli(*LBP_ARGUMENTS, "hydra.job.chdir=true", "hydra.run.dir=out")
    assert len(read_rates()) == 10
