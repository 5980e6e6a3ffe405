"""The registry of `task=` options, and the validation of each task's settings."""

from collections.abc import Callable
from typing import NamedTuple

from texbench._utils.errors import InputError
from texbench._utils.validation import check_choice, check_keys
from texbench.cli.benchmark_tasks import run_evaluate_task, run_replay_task, run_report_task
from texbench.cli.build import build_trial
from texbench.cli.composer import Composer
from texbench.cli.experiments import build_experiment_trials, deduplicate_trials, is_global_key
from texbench.cli.extract_task import run_extract_task
from texbench.cli.hydra_internals import Config
from texbench.cli.job import Job
from texbench.cli.model_tasks import run_map_task, run_predict_task, run_train_task
from texbench.cli.overrides import RUNTIME_KEYS, Overrides, get_key, get_root_key
from texbench.datasets.protocol import IMAGE_KEYS, SPLIT_KEYS
from texbench.datasets.published import PublishedSource
from texbench.evaluation.results import Results
from texbench.evaluation.trials import Trial


def run_download_task(job: Job) -> None:
    """Download and verify each published data set that `job.trials` use."""
    protocols = [trial.protocol for trial in job.trials]
    published = {p.title: p for p in protocols if isinstance(p.source, PublishedSource)}
    if not published:
        raise InputError(
            "task=download requires a published protocol, such as protocol=uiuc, got"
            f" protocol={protocols[0].name}"
        )
    for title, protocol in published.items():
        print(f"{title}: {len(job.workspace.load_dataset(protocol).images)} images, verified")


def run_clear_cache_task(job: Job) -> None:
    """Delete all entries in the cache of `job.workspace`."""
    print(f"Freed {job.workspace.cache.clear() / 1e6:,.0f} MB in {job.workspace.cache_dir}")


class Task(NamedTuple):
    """A task's function and the settings that it accepts."""

    function: Callable[[Job], Results | None]
    valid_keys: tuple[str, ...]  # in addition to task, seed and RUNTIME_KEYS
    required_setting: str | None = None  # key=VALUE and a description, for the error message
    writes_output: bool = True


_DESCRIPTOR_KEYS = "descriptor", "neighborhood", "alg", "conventions", "channels", *IMAGE_KEYS
_EXTRACT_KEYS = *_DESCRIPTOR_KEYS, "degradation", "protocol", "images"
_SPLIT_KEYS = tuple(f"protocol.{key}" for key in SPLIT_KEYS)
_EVALUATE_KEYS = *_EXTRACT_KEYS, "classifier", *_SPLIT_KEYS, "experiment", "measure"
_TRAIN_KEYS = *_DESCRIPTOR_KEYS, "classifier", "protocol", "images", "protocol.group_retakes"
_MASK_KEYS = "protocol.masks", "protocol.mask_label"
_MODEL_KEYS = "model", "trusted", "network", "device"
_PREDICT_KEYS = *_TRAIN_KEYS, *_MODEL_KEYS, "degradation", "query"
_MAP_KEYS = *_PREDICT_KEYS, "window", "overlap"
_RUNS_SETTING = "runs=DIRECTORY, the output directory of a previous run"
TASKS = {
    "evaluate": Task(run_evaluate_task, _EVALUATE_KEYS),
    "report": Task(run_report_task, ("runs",), _RUNS_SETTING),
    "replay": Task(run_replay_task, ("runs", "images"), _RUNS_SETTING),
    "extract": Task(run_extract_task, _EXTRACT_KEYS),
    "train": Task(run_train_task, _TRAIN_KEYS),
    "predict": Task(run_predict_task, _PREDICT_KEYS, "query=DIRECTORY, the images to classify"),
    "map": Task(run_map_task, _MAP_KEYS, "query=IMAGE, the image to map"),
    "download": Task(run_download_task, ("protocol", "experiment"), writes_output=False),
    "clear_cache": Task(run_clear_cache_task, (), writes_output=False),
}


def plan_job(
    composer: Composer, variants: list[Overrides], base_directory: str
) -> tuple[Config, list[Trial]]:
    """Return a job's config and trials. Reject invalid or unused settings before reading images.

    `variants` holds one entry for each combination of the overrides' values. Only an experiment
    accepts more than one.
    """
    overrides = variants[0]
    config = composer.compose_config(overrides)
    _check_task_keys(config, overrides)
    for key, value in overrides.items():
        is_swept = any(variant[key] != value for variant in variants)
        if is_swept and (is_global_key(key) or not config["experiment"]):
            raise InputError(
                f"{key} has multiple values; add -m for a sweep, or write a list as [a,b]"
            )
    if config["model"]:
        trusted = config["trusted"] or []
        trusted = trusted if isinstance(trusted, list) else [trusted]
        config["trusted"] = composer.list_user_targets() + trusted
    if not config["experiment"]:
        return config, [build_trial(config, overrides, base_directory)]
    trials = []
    for variant in variants:
        trials += build_experiment_trials(composer, variant, base_directory)
    if not trials:
        name = config["chosen"]["experiment"]
        raise InputError(f"experiment={name} skips every trial with the overrides {overrides}")
    if len(variants) > 1:
        config["variants"] = variants
    return config, deduplicate_trials(trials)


def _check_task_keys(config: Config, overrides: Overrides) -> None:
    check_keys("task", config["task"], ["name"])
    check_choice("task", name := config["task"]["name"], TASKS)
    task = TASKS[name]
    keys = [key if key in _SPLIT_KEYS else get_root_key(key) for key in overrides]
    seed_keys = [] if "runs" in task.valid_keys else ["seed"]
    check_keys(f"task={name}", keys, [*task.valid_keys, "task", *seed_keys, *RUNTIME_KEYS])
    for key in overrides:
        if "model" not in overrides and key in _MODEL_KEYS:
            raise InputError(f"{key}= applies only to a saved model; add model=FILE")
        if "model" in overrides and get_root_key(key) in _TRAIN_KEYS and key not in _MASK_KEYS:
            raise InputError(f"{key} cannot be set with model=: the model is already trained")
    if task.required_setting and not config[get_key(task.required_setting)]:
        raise InputError(f"task={name} requires {task.required_setting}")


def run_task(job: Job) -> Results | None:
    """Run the task of `job` and return its results. Evict cache entries over the size limit."""
    task = TASKS[job.config["task"]["name"]]
    results = task.function(job)
    if task.writes_output:
        if not job.config["model"]:  # a saved model does not use the cache
            job.workspace.cache.evict_entries()
        if not job.sweep_label:
            print(f"Results are in {job.output_directory}")
    return results
