"""Run a `-m` sweep: validate all jobs, submit them to a launcher, and merge their results."""

import os
import uuid
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import cast

from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from texbench._utils.errors import InputError
from texbench._utils.parallel import make_batch_slices
from texbench.cli.benchmark_tasks import MERGED_FILES, check_baseline, publish_results
from texbench.cli.composer import Composer
from texbench.cli.errors import USER_ERRORS, format_error
from texbench.cli.hydra_internals import Config, HydraApp, convert_to_dict
from texbench.cli.job import Job, create_workspace, get_plugin_digests
from texbench.cli.launchers import get_launcher_name, prepare_launcher, reserve_threads
from texbench.cli.overrides import RUNTIME_KEYS, get_key, is_hydra_token
from texbench.cli.tasks import plan_job, run_task
from texbench.datasets.dataset import Dataset
from texbench.datasets.protocol import Protocol
from texbench.evaluation import serialization
from texbench.evaluation.results import Results
from texbench.evaluation.trials import Trial
from texbench.pipeline.method import Method
from texbench.storage.output_directory import OutputDirectory


@dataclass
class Sweep:
    """The task function of a sweep, with the state that its jobs share. Launchers pickle it."""

    command: str
    base_directory: str
    config_name: str
    tokens: list[str]
    output: OutputDirectory
    job_directories: list[str]
    launch_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __getstate__(self) -> dict[str, object]:
        """Omit cached properties. Each process imports the plug-ins and rebuilds the trials."""
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    @cached_property
    def job_plans(self) -> list[tuple[Config, list[Trial]]]:
        """The config and trials of each job."""
        composer = Composer(self.config_name, self.tokens)
        variants = composer.expander.expand_tokens(self.tokens)
        return [plan_job(composer, [overrides], self.base_directory) for overrides in variants]

    @cached_property
    def trials(self) -> list[Trial]:
        """The trials of all jobs."""
        return [trial for _, job_trials in self.job_plans for trial in job_trials]

    @cached_property
    def dataset_cache(self) -> dict[Hashable, Dataset]:
        """The data sets that jobs in this process have loaded."""
        return {}

    def get_upcoming_methods(self, protocol: Protocol, seed: int) -> list[Method]:
        """Return the methods, outside studies, that the sweep runs with `protocol` and `seed`."""
        trials = (trial for trial in self.trials if not trial.study)
        return [t.method for t in trials if (t.protocol, t.seed) == (protocol, seed)]

    def __call__(self, job_config: DictConfig) -> Results | InputError | None:
        """Run the job that `job_config` describes, and return its results.

        A user error is returned instead of raised, because some launchers print extra output for an
        exception.
        """
        hydra, job_count = HydraConfig.get(), len(self.job_directories)
        try:
            with reserve_threads(hydra, job_count) as thread_count:
                config, trials = self.job_plans[int(hydra.job.num)]
                workspace = create_workspace(job_config, self.base_directory, thread_count)
                workspace.get_upcoming_methods = self.get_upcoming_methods
                workspace.loaded = self.dataset_cache
                job = Job(
                    command=self.command,
                    base_directory=self.base_directory,
                    config=config,
                    trials=trials,
                    workspace=workspace,
                    output_directory=Path(hydra.runtime.output_dir),
                    overwrite=job_config.overwrite,
                    baseline=None,  # it applies only to the merged tables
                    sweep_label=f"Job {int(hydra.job.num) + 1} of {job_count}",
                    prepare_publish=self.claim_output_directory,
                )
                return run_task(job)
        except USER_ERRORS as error:
            return InputError(format_error(error))

    def claim_output_directory(self) -> None:
        """Write a manifest that marks the sweep as unfinished, before its first job writes output.

        An existing manifest from another launch is replaced only if `overwrite` is set.
        """
        with FileLock(self.output.path / ".locks" / "claim"):
            manifest = self.output.read_manifest()
            if not manifest or (
                self.output.overwrite and manifest.get("unfinished") != self.launch_id
            ):
                metadata = {"command": self.command, "unfinished": self.launch_id}
                with self.output.publish_files(metadata | {"jobs": self.job_directories}):
                    pass


def run_sweep(app: HydraApp, tokens: list[str], command: str) -> None:
    """Run one job for each combination of `tokens`, and publish the merged results."""
    config = app.compose_sweep_config(tokens, configure_logging=True)
    if not (sweeper := config.hydra.sweeper._target_).endswith("BasicSweeper"):
        raise InputError(f"hydra/sweeper must be Hydra's basic sweeper, got {sweeper}")
    HydraConfig.instance().set_config(config)
    combinations = Composer(app.config_name, tokens).expander.list_combinations(tokens)
    job_tokens = [[choice.token for choice in choices] for choices in combinations]
    directory, base_directory = Path(str(config.hydra.sweep.dir)), os.getcwd()
    settings = [t for t in tokens if get_key(t) not in RUNTIME_KEYS and not is_hydra_token(t)]
    output = OutputDirectory(
        directory.absolute(), serialization.MANIFEST_FILE, {"sweep": settings}, config.overwrite
    )
    job_directories = _resolve_job_directories(app, config, job_tokens)
    sweep = Sweep(command, base_directory, app.config_name, tokens, output, job_directories)
    output.identity["plugins"] = get_plugin_digests(
        sweep.trials, create_workspace(config, base_directory)
    )
    output.check_writable(MERGED_FILES)
    check_baseline(config.baseline, sweep.trials)

    if job_results := _launch_jobs(app, config, sweep, job_tokens):
        results, metadata = Results.merge(*job_results), {"jobs": sweep.job_directories}
        print(publish_results(results, output, command, config.baseline, metadata))
    print(f"Results are in {directory}")


def _launch_jobs(
    app: HydraApp, config: DictConfig, sweep: Sweep, job_tokens: list[list[str]]
) -> list[Results]:
    batch_size = config.hydra.sweeper.max_batch_size or len(job_tokens)
    if get_launcher_name(config.hydra) == "Basic":
        batch_size = 1  # stops the sweep at the first failure
    job_results = []
    with app.open_launcher(sweep, config) as launcher:
        prepare_launcher(config.hydra, launcher)
        for batch in make_batch_slices(len(job_tokens), batch_size):
            job_returns = launcher.launch(job_tokens[batch], batch.start)
            for index, job_return in enumerate(job_returns, batch.start):
                if isinstance(job_return.return_value, InputError):
                    raise job_return.return_value
                if job_return.return_value:
                    job_results.append(job_return.return_value)
                directory = cast(DictConfig, job_return.hydra_cfg).hydra.runtime.output_dir
                sweep.job_directories[index] = os.path.relpath(directory, sweep.output.path)
    return job_results


def _resolve_job_directories(
    app: HydraApp, config: DictConfig, job_tokens: list[list[str]]
) -> list[str]:
    """Resolve `hydra.sweep.subdir` in `config` for each of `job_tokens`; raise on duplicates."""
    if convert_to_dict(config.hydra.sweep)["subdir"] == "${hydra.job.num}":
        return [str(index) for index in range(len(job_tokens))]
    directories = []
    for index, tokens in enumerate(job_tokens):
        job_config = app.compose_job_config(config, tokens)
        job_config.hydra.job.num = job_config.hydra.job.id = index
        HydraConfig.instance().set_config(job_config)
        directories.append(os.path.normpath(str(job_config.hydra.sweep.subdir)))
    if duplicates := [name for name, count in Counter([".", *directories]).items() if count > 1]:
        raise InputError(f"hydra.sweep.subdir must be unique for each job, got {duplicates[0]}")
    return directories
