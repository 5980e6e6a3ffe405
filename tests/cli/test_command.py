"""Argument validation, single runs and the built-in experiments."""

import os
import re
import shlex
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from cli_helpers import LBP_ARGUMENTS, read_rates
from helpers import NETWORK_DESCRIPTORS, make_photos, run_process
from numpy.testing import assert_allclose

import texbench
from texbench._utils import catalog
from texbench.cli.composer import Composer
from texbench.cli.hydra_internals import create_argument_parser, initialize_hydra
from texbench.cli.tasks import plan_job
from texbench.datasets.directory import DirectorySource
from texbench.pipeline import workspace


@pytest.fixture(autouse=True)
def mock_savefig(request):
    """Mock `savefig`, except where Matplotlib's handling of the text is under test."""
    if "non_utf8" not in request.node.name:
        request.getfixturevalue("figures")


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--help", "\ndegradation: blur, noise, none, rotation, salt_pepper, scale\n"),
        ("--hydra-help", "--multirun,-m : Run multiple jobs"),
        ("--version", f"texbench {texbench.__version__}\n"),
        ("--info", "| pkg://texbench.conf"),
    ],
)
def test_help_flags_print_without_slow_imports(flag, expected):
    process = run_process(flag, check=True, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert expected in process.stdout
    packages = set(re.findall(r"\| +(\w+)", process.stderr))
    assert "hydra" in packages
    assert not packages & {"numba", "sklearn"}


@pytest.mark.parametrize(
    "group", ["descriptor", "classifier", "neighborhood", "degradation", "experiment", "protocol"]
)
def test_every_config_option_builds_trials(group):
    options = {path.stem for path in (files("texbench.conf") / group).iterdir()}
    assert len(options) >= 3
    with initialize_hydra(create_argument_parser().parse_args([])):
        composer = Composer("config", [])
        for option in sorted(options - NETWORK_DESCRIPTORS - {"folder"}):
            config, trials = plan_job(composer, [{group: option}], os.getcwd())
            assert config["chosen"][group] == option
            assert bool(trials[0].study) == (group == "experiment")
            if trial_count := {"table1": 27 * 3 * 2, "table2": 27 * 3}.get(option):
                assert len(trials) == trial_count


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("descriptor=chlpb", "descriptor must be one of chlbp, clbc.*got chlpb"),
        ("degradation=null", "one of blur, noise, none.*got null"),
        ("neighborhood=3", "one of p16r2.*got 3"),
        ("descriptr=lbp", "descriptr.*descriptor, neighborhood"),
        ("+typo=1", "typo is not a setting"),
        ("descriptor.histgram=S", "histgram.*histogram"),
        ("descriptor.histogram=S/X", "M_S/C"),
        ("neighborhood.points=9", "even"),
        ("neighborhood.radius=-1", "radius.*-1"),
        ("neighborhood.raduis=1", "raduis.*points, radius"),
        ("alg=7", "alg.*0, 1, 2, 3"),
        ("alg=1 alg=2", "alg is set twice"),
        ("alg=1 descriptor.alg=2", "alg is set twice"),
        ("alg=0,1", "alg has multiple values; add -m"),
        ("alg", "key=value"),
        ("alg=", "alg= requires a value"),
        ("images=", "images= requires a path"),
        ("~alg", "delete.*alg"),
        ("descriptor=ltp alg=1", "alg is not a setting of descriptor=ltp"),
        ("descriptor=sclbp conventions=paper", "conventions is not a setting"),
        ("classifier.C=1", "C is not a setting of classifier=nn_chi2"),
        ("protocol=outex_tc10 protocol.repeats=3", "split"),
        ("protocol=uiuc protocol.train_per_class=0", "train_per_class.*0"),
        ("protocol=uiuc images=x", "(?=.*images)(?=.*protocol)"),
        ("degradation.strength=1", "strength=1.*noise, blur"),
        ("query=x", "query is not a setting of task=evaluate"),
        ("task=extract classifier=svm", "classifier is not a setting of task=extract"),
        ("task=predict", "requires query"),
        ("task=download", "requires a published protocol"),
        ("experiment=table1 alg=2", "cannot override alg"),
        ("experiment=table1 protocol.repeats=2", "split"),
        ("protocol.folds=3", "split"),
        ("protocol=uiuc protocol.folds=1", "folds.*2"),
        ("protocol=uiuc protocol.folds=group", "(?=.*folds).*groups"),
        ("protocol=uiuc protocol.folds=3 protocol.train_per_class=3", "train_per_class.*folds"),
        ("task=report", "requires runs"),
        ("task=report runs=absent", "absent does not exist"),
        ("task=replay runs=. seed=1", "seed is not a setting"),
        ("experiment=demo,guo", "experiment has multiple values"),
        ("-m alg=0,1 hydra.sweep.subdir=same", "subdir must be unique.*got same"),
        ("cache_size=0", "cache_size.*got 0"),
        ("degradation=scale degradation.strength=0", "strength.*0.1 to 10"),
        ("-m alg=0,1 baseline=alg=2", "(?=.*baseline)(?=.*alg=2).*chlbp"),
        ("measure=speed", "measure.*time_per_image"),
        ("jobs=0", "jobs.*0"),
        ("seed=x", "seed must be an integer.*got x"),
        ("-m descriptor=chlbp,ltp alg=1", "alg is not a setting"),
        ("-m descriptor=lbp,nope", "descriptor must be one of.*got nope"),
        ("--config-dir absent", "--config-dir must be a directory, got absent"),
    ],
)
def test_invalid_arguments_fail_before_any_write(get_cli_error, arguments, pattern):
    assert re.search(pattern, get_cli_error(*arguments.split()))
    assert not list(Path().iterdir())


def test_job_error_is_one_line_with_exit_status_1(get_cli_error):
    message = get_cli_error("images=absent")
    assert "absent" in message
    assert get_cli_error("images=absent", "-m", "alg=0,1") == message
    process = run_process("images=absent", "-m", "hydra/launcher=joblib")
    assert (process.returncode, process.stderr) == (1, message + "\n")


@pytest.mark.parametrize("name", sorted(NETWORK_DESCRIPTORS))
def test_network_error_names_the_missing_extra(get_cli_error, name):
    assert 'pip install ".[deep]"' in get_cli_error(f"descriptor={name}", "protocol=uiuc")


def test_recorded_command_reproduces_the_run(photos, run_cli):
    output = run_cli("images=photos", "neighborhood.radius=2.5", "seed=3", "output_dir=out")
    rates, record = read_rates(), yaml.safe_load(Path("out/run.yaml").read_text())
    assert f"{rates.rate.mean():.2f}" in output
    assert rates.split.tolist() == list(range(10))
    assert (record["seed"], record["settings"]["radius"], rates.radius[0]) == (3, 2.5, 2.5)
    assert len(record["data"]["photos"]) == 64
    assert record["versions"]["numpy"] == np.__version__
    run_cli("task=clear_cache")
    run_cli(*shlex.split(record["command"])[1:], "jobs=1")
    pd.testing.assert_frame_equal(read_rates(), rates)


def test_different_run_does_not_overwrite_results(photos, run_cli, get_cli_error):
    run_cli(*LBP_ARGUMENTS, "output_dir=out")
    original = Path("out/rates.csv").read_text()
    for arguments in ["alg=1"], ["-m", "alg=0,1"]:
        assert "overwrite=true" in get_cli_error(*arguments, *LBP_ARGUMENTS, "output_dir=out")
    (photos / "a/0.png").unlink()
    assert "overwrite=true" in get_cli_error(*LBP_ARGUMENTS, "output_dir=out")
    assert Path("out/rates.csv").read_text() == original
    run_cli(*LBP_ARGUMENTS)
    run_cli(*LBP_ARGUMENTS)
    assert len(list(Path("outputs").iterdir())) == 2


def test_seed_override_disables_the_demo_experiment(run_cli):
    config = yaml.safe_load(run_cli("seed=1", "--cfg", "job"))
    assert (config["seed"], config["experiment"]) == (1, {})


def test_demo_table_matches_single_run_and_report(run_cli):
    output = run_cli("output_dir=out")
    table = pd.read_csv("out/demo.csv", index_col="method")
    published = pd.read_csv(files("texbench.reporting") / "published/table2.csv")
    assert output.count("DEMO DATA") == 1
    assert table.index.tolist() == published.method.tolist()
    assert np.ptp(table.p24r3_average) > 10
    assert f"**{table.p24r3_average.max():.2f}**" in Path("out/demo.md").read_text()
    run_cli("descriptor=chlbp", "neighborhood=p16r2", "alg=1", "output_dir=single")
    expected = read_rates("single").rate.mean()
    assert_allclose(table.p16r2_average["CHLBP_M_S/C (alg_1)"], expected, atol=0.006)


def test_published_comparison_requires_the_original_data(photos, run_cli, monkeypatch):
    arguments = "experiment=table2", "neighborhood=p8r1", "protocol.train_per_class=5"
    arguments += ("protocol.repeats=2",)
    output = run_cli(*arguments, "images=photos", "output_dir=custom")
    assert "table2 on photos [with " in output
    assert "UIUC" not in output + Path("custom/table2.md").read_text()
    assert not Path("custom/comparison.md").exists()

    dataset = DirectorySource("photos").load(1)
    monkeypatch.setattr(workspace, "fetch_dataset", lambda *_, **__: dataset)
    run_cli(*arguments, "output_dir=out")
    rate, text = pd.read_csv("out/table2.csv").p8r1_5[0], Path("out/comparison.md").read_text()
    assert f"| LBP | {rate:.2f} / 40.22 |" in text
    assert "UIUC" in text.splitlines()[0]
    for index, override in enumerate(["protocol=kth_tips", "degradation=noise"]):
        run_cli(*arguments, override, f"output_dir={index}")
        assert Path(f"{index}/table2.md").exists()
        assert not Path(f"{index}/comparison.md").exists()


def test_leaderboard_includes_every_available_descriptor(photos, run_cli):
    output = run_cli(
        "experiment=leaderboard", "images=photos", "protocol.repeats=2", "output_dir=out"
    )
    assert re.search("Skipped dinov2, fusion, resnet50: .*deep", output)
    assert "dinov2, fusion, resnet50" in Path("out/leaderboard.md").read_text("utf-8")
    table, pairs = pd.read_csv("out/leaderboard.csv"), pd.read_csv("out/leaderboard_pairs.csv")
    expected = catalog.get_config_options("descriptor").keys() - NETWORK_DESCRIPTORS
    assert set(table[table.classifier == "nn_chi2"].descriptor) == expected
    assert {"sclbp + svm", "ms_chlbp + kernel_ridge"} < set(table.method)
    assert (table.rate.between(table.low, table.high) & (table.ms_per_image > 0)).all()
    assert len(pairs) == len(table) * (len(table) - 1) / 2


@pytest.mark.parametrize("flags", [[], ["-m"]])
def test_descriptor_list_produces_one_leaderboard_with_tuning_marks(photos, run_cli, flags):
    arguments = "experiment=leaderboard", "experiment.leaderboard.tuned_on.lbp=[folder]"
    output = run_cli(*flags, *arguments, "images=photos", "descriptor=lbp,clbp", "output_dir=out")
    assert output.count("Leaderboard") + output.count("leaderboard on") == 1
    assert "descriptor=lbp,clbp" in output
    assert pd.read_csv("out/leaderboard.csv").descriptor.tolist() == ["lbp", "clbp"]
    assert len(pd.read_csv("out/leaderboard_pairs.csv")) == 1
    lines = Path("out/leaderboard.md").read_text("utf-8").splitlines()
    assert [line.split()[line[0] == "|"] for line in lines if "†" in line] == ["lbp", "†:"]


def test_robustness_figure_plots_the_mean_rates(run_cli, figures):
    columns = "experiment.robustness.each='degradation=noise degradation.strength=0,2'"
    run_cli("experiment=robustness", columns, "output_dir=out")
    rates = read_rates()
    means = rates.groupby("degradation.strength").rate.mean()
    assert means[2] < means[0] - 30
    lines = [line for axes in figures["robustness.png"].axes for line in axes.lines]
    assert all(list(line.get_xdata()) == [0, 2] for line in lines)
    expected = rates.groupby(["method", "problem", "degradation.strength"]).rate.mean()
    assert len(lines) == len(expected) / 2
    for method, method_rates in expected.groupby("method"):
        plotted = [line.get_ydata() for line in lines if line.get_gid() == method]
        assert_allclose(np.sort(plotted, 0), np.sort(method_rates.unstack(), 0), atol=0.006)


def test_sclbp_studies_report_transitions_and_leaf_counts(photos, run_cli):
    arguments = "images=photos", "protocol.repeats=1", "neighborhood=p8r1"
    run_cli("experiment=sclbp", *arguments, "output_dir=out")
    percentages = pd.read_csv("out/transitions.csv").iloc[:, -5:]
    assert_allclose(percentages.sum(axis=1), 100)
    assert percentages["8 or more"].is_monotonic_decreasing
    leaf_counts = pd.read_csv("out/split.csv").pivot(index="depth", columns="method", values="bins")
    assert (leaf_counts.uniform > leaf_counts.cycling).all()


def test_non_utf8_path_survives_sweep_experiment_and_replay(run_cli):
    name = os.fsdecode(b"caf\xe9")
    make_photos(Path(name), [name, "b"])
    run_cli("-m", f"images={name}", "descriptor=lbp", "alg=0,1", "output_dir=out")
    columns = "experiment.robustness.each='degradation=blur'"
    run_cli("experiment=robustness", f"images={name}", columns, "protocol.repeats=1")
    assert "All 2 results are the same" in run_cli("task=replay", "runs=out")
