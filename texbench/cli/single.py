"""Run a command as a single Hydra job, without `--multirun`."""

import os

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from texbench.cli.composer import Composer
from texbench.cli.errors import exit_on_user_error
from texbench.cli.hydra_internals import HydraApp
from texbench.cli.job import Job, create_workspace, resolve_path
from texbench.cli.overrides import is_hydra_token
from texbench.cli.tasks import plan_job, run_task


def run_single_job(app: HydraApp, tokens: list[str], command: str) -> None:
    """Run the task that `tokens` configure, as one Hydra job."""
    composer, base_directory = Composer(app.config_name, tokens), os.getcwd()
    variants = composer.expander.expand_tokens(tokens)

    @exit_on_user_error()  # inside the job, because Hydra appends a line to an exception's output
    def run_job(job_config: DictConfig) -> None:
        config, trials = plan_job(composer, variants, base_directory)
        run_directory = HydraConfig.get().run.dir
        output_directory = job_config.output_dir if run_directory == "." else run_directory
        job = Job(
            command=command,
            base_directory=base_directory,
            config=config,
            trials=trials,
            workspace=create_workspace(job_config, base_directory),
            output_directory=resolve_path(output_directory, base_directory),
            overwrite=job_config.overwrite,
            baseline=job_config.baseline,
        )
        run_task(job)

    first_variant = [choice.token for choice in composer.expander.list_combinations(tokens)[0]]
    app.run_job(run_job, [*filter(is_hydra_token, tokens), *first_variant])
