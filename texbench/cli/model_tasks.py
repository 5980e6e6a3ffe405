"""The tasks that train or apply a model: train, predict and map."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

lazy import pandas as pd

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest, compute_file_digest
from texbench._utils.logging import create_progress_bar, log_lines
from texbench._utils.parallel import parallel_map
from texbench.cli.job import Job, resolve_path
from texbench.datasets.dataset import Dataset
from texbench.datasets.degraded import degrade_ref
from texbench.datasets.directory import DirectorySource
from texbench.datasets.image_ref import ImageRef
from texbench.datasets.scan import Purpose
from texbench.datasets.summary import format_headline
from texbench.io.image import Image
from texbench.models import serialization
from texbench.models.model import Model, open_model
from texbench.models.training import fit_model
from texbench.models.trust import TrustPolicy
from texbench.models.windows import DEFAULT_OVERLAP, check_window_settings
from texbench.pipeline.features import iterate_blocks
from texbench.pipeline.small_objects import drop_small_objects
from texbench.reporting import exports
from texbench.storage import provenance
from texbench.storage.output_directory import ManifestFields, OutputDirectory
lazy from texbench.reporting.map_figure import draw_map


def run_train_task(job: Job) -> None:
    """Train the model of `job`, and save it in `job.output_directory`."""
    model, output, metadata = _train_model(job, "train.yaml", [serialization.MODEL_FILE], {})
    model.origin["command"] = job.command
    with job.publish_files(output, metadata) as directory:
        model.save(directory / serialization.MODEL_FILE)
    print(f"Saved the model to {job.output_directory / serialization.MODEL_FILE}")


def run_predict_task(job: Job) -> None:
    """Classify the query images of `job`, and write predictions.csv."""
    data = _load_queries(job)
    model, output, metadata = _prepare_model(job, data, "predict.yaml", ["predictions.csv"])
    if job.config["protocol"].get("masks") == "objects":
        data = _drop_small_queries(data, model, job.workspace.thread_count)
        metadata["read"][-1] = [format_headline(data), *data.notes]
    queries = data.images
    label_counts = Counter[tuple[object, bool]]()

    def generate_rows() -> Iterator[tuple[str, object, float, bool]]:
        with create_progress_bar("Predicting", len(queries)) as progress_bar:
            for block in iterate_blocks(queries, 256):
                names = [image_ref.name for image_ref in block]
                predictions = model.predict_images(
                    parallel_map(ImageRef.read, block, job.workspace.thread_count)
                )
                labels = [model.classes[index] for index in predictions.labels]
                is_known = predictions.known.tolist()
                label_counts.update(zip(labels, is_known, strict=True))
                yield from zip(names, labels, predictions.scores.tolist(), is_known, strict=True)
                progress_bar.update(len(block))

    with job.publish_files(output, metadata) as directory:
        header = ["file", "label", "score", "known"]
        exports.write_labels(directory / "predictions.csv", header, generate_rows())
    print(exports.format_label_counts("images", model.classes, label_counts))


def run_map_task(job: Job) -> None:
    """Classify sliding windows of the query images of `job`, and write map.csv and figures."""
    window = job.config["window"]
    overlap = DEFAULT_OVERLAP if job.config["overlap"] is None else job.config["overlap"]
    check_window_settings(window, overlap)
    data = _load_queries(job)
    figure_names = _make_figure_names(data.images)
    model, output, metadata = _prepare_model(job, data, "map.yaml", ["map.csv", *figure_names])
    tables = []
    with job.publish_files(output, metadata) as directory:
        for query, figure_name in zip(data.images, figure_names, strict=True):
            image = query.read()
            table = model.map(image, window, overlap)
            draw_map(
                directory / figure_name,
                query.name,
                image.to_displayable().to_array(),
                table,
                model.classes,
            )
            table.insert(0, "file", query.name)
            tables.append(table)
            del image  # frees its memory before the next image is decoded
        table = pd.concat(tables)
        exports.write_labels(directory / "map.csv", list(table), table.itertuples(index=False))
    label_counts = Counter(zip(table["label"], table["known"], strict=True))
    print(exports.format_label_counts("windows", model.classes, label_counts))


def _make_figure_names(queries: list[ImageRef]) -> list[str]:
    if len(queries) == 1:
        return ["map.png"]
    stems = (re.sub(r"[^\w-]", "_", Path(query.name).stem)[:50] for query in queries)
    return [f"map_{number}_{stem}.png" for number, stem in enumerate(stems, 1)]


def _load_queries(job: Job) -> Dataset:
    """Load the images in the `query` setting of `job`, with any degradation, and log a summary."""
    (trial,) = job.trials
    source = DirectorySource(
        str(job.config["query"]),
        job.base_directory,
        masks=job.config["protocol"].get("masks") or False,
        mask_label=job.config["protocol"].get("mask_label"),
    )
    data = source.load(job.workspace.thread_count, Purpose.PREDICT)
    log_lines([format_headline(data), *data.notes])
    images = [degrade_ref(query, trial.protocol.degradation, trial.seed) for query in data.images]
    return replace(data, images=images)


def _drop_small_queries(data: Dataset, model: Model, thread_count: int) -> Dataset:
    """Return the objects in `data` that are large enough for the descriptor of `model`."""

    def read_query(query: ImageRef) -> Image:
        return model.apply_image_settings([query.read()])[0]

    return drop_small_objects(data, [model.color_method.descriptor], thread_count, read_query)


def _train_model(
    job: Job, manifest_name: str, file_names: list[str], digests: dict[str, str]
) -> tuple[Model, OutputDirectory, ManifestFields]:
    """Train the model of `job`, and return it with the output directory and manifest fields.

    `manifest_name`, `file_names` and `digests` are passed to `Job.check_output_directory` before
    training.
    """
    (trial,) = job.trials
    data = job.workspace.load_training_set(trial.protocol, trial.seed)
    output = job.check_output_directory(
        manifest_name, file_names, {data.title: data.digest} | digests
    )
    model = fit_model(trial.method, trial.protocol, data, trial.seed, job.workspace)
    return model, output, job.get_metadata() | {"read": [model.origin["read"]]}


def _prepare_model(
    job: Job, queries: Dataset, manifest_name: str, file_names: list[str]
) -> tuple[Model, OutputDirectory, ManifestFields]:
    """Load the file in the `model` setting of `job`, or train a model if it is None.

    The digest of `queries` is added to the manifest. The other parameters and the return value are
    those of `_train_model`.
    """
    digests = {"query": compute_digest([query.digest for query in queries.images])}
    description = [format_headline(queries), *queries.notes]
    if job.config["model"] is None:
        model, output, metadata = _train_model(job, manifest_name, file_names, digests)
        metadata["read"].append(description)
        return model, output, metadata
    path = resolve_path(job.config["model"], job.base_directory)
    if path.is_dir():
        path /= serialization.MODEL_FILE
    if not path.is_file():
        raise InputError(f"model file {path} does not exist; task=train writes one")
    digests = {"model": compute_file_digest(path)} | digests
    output = job.check_output_directory(manifest_name, file_names, digests)
    trust = TrustPolicy.from_allowlist(job.config["trusted"])
    network, device = job.config["network"], job.config["device"] or "cpu"
    model = open_model(path, trust, network, device, job.workspace.thread_count)
    metadata = {"read": [description], "versions": provenance.get_versions(), "model": model.origin}
    return model, output, metadata
