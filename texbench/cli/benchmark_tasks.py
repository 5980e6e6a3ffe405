"""The tasks that publish `Results`: evaluate, report and replay."""

import os
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
lazy import pandas as pd

from texbench._utils.errors import InputError
from texbench._utils.logging import logger
from texbench._utils.text import format_truncated_list
from texbench.cli.errors import USER_ERRORS, format_error
from texbench.cli.job import Job, resolve_path
from texbench.datasets.directory import DirectorySource
from texbench.evaluation import serialization
from texbench.evaluation.evaluate import check_evaluation_memory
from texbench.evaluation.naming import ScoreLabels
from texbench.evaluation.results import Results
from texbench.evaluation.trials import Trial, run_trials
from texbench.pipeline.cache import Cache
from texbench.storage.migrations.runs import check_renderable_in_place
from texbench.storage.output_directory import ManifestFields, OutputDirectory
lazy from texbench.evaluation.replay import replay_results
lazy from texbench.reporting.ranking import check_baseline_exists
lazy from texbench.reporting.rendering import render_results
lazy from texbench.reporting.summary import format_rates_line
lazy from texbench.reporting.writers import WRITERS

RUN_FILES = [*serialization.FILES, "report.html"]
# The output of a sweep, a report or a replay, which also compare the methods.
MERGED_FILES = [*RUN_FILES, "sweep.md", "pairs.csv"]
MERGED_FILES += ["summary.md", "summary.tex", "summary.png", "summary.pdf"]


def run_evaluate_task(job: Job) -> Results:
    """Evaluate `job.trials`, write the results to `job.output_directory`, and return them."""
    check_baseline(job.baseline, job.trials)
    file_names = set(RUN_FILES)
    for study in filter(None, (trial.study for trial in job.trials)):
        file_names |= {study["name"] + suffix for suffix in WRITERS[study["writer"]].suffixes}
    job.check_output_directory(
        serialization.MANIFEST_FILE, sorted(file_names)
    )  # before any download
    data_digests = {}
    for trial in job.trials:
        check_evaluation_memory(trial.method, job.workspace.load_splits(trial.protocol, trial.seed))
        data_digests[trial.protocol.title] = job.workspace.load_dataset(trial.protocol).digest
    output = job.check_output_directory(
        serialization.MANIFEST_FILE, sorted(file_names), data_digests
    )
    results = Results(chain.from_iterable(run_trials(job.trials, job.workspace, job.command)))
    job.prepare_publish()
    text = publish_results(results, output, job.command, job.baseline, compare=False)
    if not job.sweep_label:
        print(text)
    elif job.trials[0].study:
        logger.info(job.sweep_label)
    else:
        logger.info(f"{job.sweep_label}: {format_rates_line(results.scores)}")
    return results


def check_baseline(baseline: str | None, trials: list[Trial]) -> None:
    """Require `baseline`, if set, to match the method of one of `trials`."""
    check_baseline_exists(baseline, [{"method": t.method.label} | t.settings for t in trials])


def publish_results(
    results: Results,
    output: OutputDirectory,
    command: str,
    baseline: str | None,
    metadata: ManifestFields | None = None,
    *,
    compare: bool = True,
) -> str:
    """Write `results` with their tables and figures to `output`, and return the terminal text.

    `command` and `metadata` are added to the manifest. `compare` and `baseline` are passed to
    `render_results`. A rendering error is raised only after the other files have been written.
    """
    manifest = serialization.make_manifest(results.scores)
    if "runs" not in manifest and manifest.get("command") != command:
        manifest["runs"] = [serialization.serialize_provenance(results.scores[0].setup.provenance)]
    manifest.pop("command", None)
    manifest = {"command": command} | manifest | (metadata or {})
    with output.publish_files(manifest, keep_jobs="jobs" in manifest) as staging_directory:
        serialization.write_scores(results.scores, staging_directory)
        rendered = render_results(results, staging_directory, compare, baseline)
    for error in rendered.errors:
        advice = f"the results are saved in {output.path}, and task=report can render them again"
        if isinstance(error, USER_ERRORS):
            raise InputError(f"{format_error(error)}; {advice}")
        error.add_note(f"Rendering failed; {advice}.")
        raise error
    return "\n".join(rendered.messages)


def run_report_task(job: Job) -> None:
    """Render the tables and figures of the stored runs in the `runs` setting of `job`."""
    directories = _parse_run_directories(job)
    results = Results.load(*directories)
    check_baseline_exists(job.baseline, ScoreLabels(results.scores).settings)
    if [path.resolve() for path in directories] == [job.output_directory.resolve()]:
        return _render_in_place(job, results)
    output = _check_merged_output(job)
    job.prepare_publish()
    print(publish_results(results, output, job.command, job.baseline))


def _check_merged_output(job: Job) -> OutputDirectory:
    identity = {"config": job.config}
    output = OutputDirectory(
        job.output_directory, serialization.MANIFEST_FILE, identity, job.overwrite
    )
    output.check_writable(MERGED_FILES)
    return output


def _render_in_place(job: Job, results: Results) -> None:
    """Render `results` into their own run directory, preserving its command, config and jobs."""
    output = OutputDirectory(job.output_directory, serialization.MANIFEST_FILE, {}, job.overwrite)
    manifest = output.read_manifest()
    check_renderable_in_place(job.output_directory, manifest)
    metadata: ManifestFields = {
        key: manifest[key] for key in ("config", "sweep", "jobs") if key in manifest
    }
    command = manifest.get("command", job.command)
    print(publish_results(results, output, command, job.baseline, metadata))


def run_replay_task(job: Job) -> None:
    """Recompute the stored runs of `job` with an empty cache; raise if any rate differs."""
    directories = _parse_run_directories(job)
    stored = Results.load(*directories)
    for directory in directories:
        _check_rates_file(directory)
    output = _check_merged_output(job)
    images = job.config["images"]
    source = DirectorySource(images, job.base_directory) if images else None
    with TemporaryDirectory() as cache_directory:
        job.workspace.cache = Cache(Path(cache_directory), job.workspace.cache.max_bytes)
        replay = replay_results(stored, job.workspace, job.command, source)
    if replay.recomputed.scores:
        job.prepare_publish()
        publish_results(replay.recomputed, output, job.command, job.baseline)
    changes = f"Changed since the run: {'; '.join(replay.changes)}" if replay.changes else ""
    if replay.differences:
        cause = changes or "No recorded input changed, so a method may be nondeterministic"
        raise InputError(
            f"{len(replay.differences)} of {len(stored.scores)} results differ "
            f"({format_truncated_list(replay.differences, 3)}). {cause}. See {job.output_directory}"
        )
    print(f"All {len(stored.scores)} results are the same. {changes}".strip())


def _check_rates_file(directory: Path) -> None:
    """Raise `InputError` if rates.csv in `directory` differs from the rates in results.npz."""
    if (path := directory / serialization.RATES_FILE).exists():
        expected = np.concatenate([score.rates for score in serialization.read_scores(directory)])
        try:
            actual = pd.read_csv(path)["rate"].to_numpy(float)
        except ValueError, KeyError:
            actual = np.empty(0)
        if len(actual) != len(expected) or not np.allclose(np.sort(actual), np.sort(expected)):
            raise InputError(f"{path} was modified: its rate column differs from the stored scores")


def _parse_run_directories(job: Job) -> list[Path]:
    """Return the paths in the `runs` setting of `job`.

    A string is split at commas, except those that are part of an existing path.
    """
    runs = job.config["runs"]
    if isinstance(runs, list):
        return [resolve_path(name, job.base_directory) for name in runs]
    parts, directories = str(runs).split(","), []
    while parts:
        for part_count in range(len(parts), 0, -1):  # the longest match has priority
            path = resolve_path(",".join(parts[:part_count]), job.base_directory)
            if os.path.exists(path):
                break
        else:
            raise InputError(f"run directory {parts[0]} does not exist, got runs={runs}")
        directories.append(path)
        del parts[:part_count]
    return directories
