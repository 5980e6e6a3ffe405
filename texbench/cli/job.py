"""The state of a single run, or of one job of a sweep."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from omegaconf import DictConfig

from texbench._utils.validation import check_boolean
from texbench.cli.hydra_internals import Config
from texbench.evaluation.trials import Trial
from texbench.pipeline.workspace import Workspace
from texbench.storage import provenance
from texbench.storage.estimator_specs import serialize_estimator
from texbench.storage.output_directory import ManifestFields, OutputDirectory


@dataclass
class Job:
    """The input of a task: its config, trials, workspace and output directory."""

    command: str  # the original command line
    base_directory: str  # the original working directory
    config: Config
    trials: list[Trial]
    workspace: Workspace
    output_directory: Path
    overwrite: bool
    baseline: str | None
    sweep_label: str | None = None  # such as "Job 2 of 8"; None outside a sweep
    prepare_publish: Callable[[], None] = field(default=lambda: None)

    def check_output_directory(
        self, manifest_name: str, file_names: list[str], data_digests: dict[str, str] | None = None
    ) -> OutputDirectory:
        """Return the job's `OutputDirectory`, or raise `InputError` if writing would lose data.

        `manifest_name` is the manifest's file name, and `file_names` are the other files to write.
        `data_digests`, by data set title, must match those of any previous run in the directory.
        """
        identity: ManifestFields = {"data": data_digests} if data_digests else {}
        identity["plugins"] = get_plugin_digests(self.trials, self.workspace)
        identity["config"] = self.config
        output = OutputDirectory(self.output_directory, manifest_name, identity, self.overwrite)
        output.check_writable(file_names)
        return output

    @contextmanager
    def publish_files(self, output: OutputDirectory, metadata: ManifestFields) -> Iterator[Path]:
        """Yield a staging directory whose files are moved to `output` if the block succeeds.

        `metadata` is added to the manifest.
        """
        with output.publish_files({"command": self.command} | metadata) as staging_directory:
            yield staging_directory
            self.prepare_publish()

    def get_metadata(self) -> ManifestFields:
        """Return the provenance fields for a task that produces no `Results`."""
        (trial,) = self.trials
        versions = provenance.get_versions()
        metadata = {"versions": versions, "seed": trial.seed, "settings": trial.settings}
        return metadata | provenance.get_dependencies(trial.method.extractor)


def resolve_path(value: object, base_directory: str) -> Path:
    """Return the path `value`, with ~ expanded, resolved against `base_directory`.

    `base_directory` differs from the working directory if `hydra.job.chdir` is set.
    """
    path = Path(str(value))
    if not os.path.exists(base_directory / path):
        path = Path(os.path.expanduser(path))
    return path if base_directory == os.getcwd() else base_directory / path


def create_workspace(
    config: DictConfig, base_directory: str, thread_count: int | None = None
) -> Workspace:
    """Create a job's workspace. `thread_count` is the launcher's default for `jobs`."""
    check_boolean("overwrite", config.overwrite)
    workspace = Workspace(
        data_dir=config.data_dir and resolve_path(config.data_dir, base_directory),
        cache_dir=config.cache_dir and resolve_path(config.cache_dir, base_directory),
        cache_size=config.cache_size,
        n_jobs=thread_count if config.jobs is None else config.jobs,
    )
    workspace.is_command = True
    return workspace


def get_plugin_digests(trials: list[Trial], workspace: Workspace) -> dict[str, str]:
    """Return the source digest of each plug-in module that `trials` use."""
    estimators = [[trial.method.descriptor, trial.method.classifier] for trial in trials]
    degradations = [t.protocol.degradation.kind for t in trials if t.protocol.degradation]
    code: list[provenance.Code] = []
    serialize_estimator([estimators, degradations], code)
    return {module: plugin["digest"] for module, plugin in workspace.inspect_plugins(code).items()}
