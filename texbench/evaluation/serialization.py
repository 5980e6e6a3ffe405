"""Conversion between `Score` objects and the schema in `texbench.storage.run_schema`.

Every field is converted explicitly, so that no in-memory name determines the file format.
Thumbnails keep the field names of the schema in memory.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy import ndarray

from texbench._utils.text_files import write_dataframe
from texbench.datasets.dataset import Problem, Split
from texbench.evaluation.dataframes import make_rates_table
from texbench.evaluation.scores import Case, DatasetInfo, Score, Setup, Study
from texbench.storage import run_schema as schema
from texbench.storage.output_directory import ManifestFields
from texbench.storage.provenance import Plugin
from texbench.storage.run_archive import encode_json
from texbench.storage.run_files import find_run_directory, read_run, write_run

MANIFEST_FILE, RATES_FILE = schema.MANIFEST_FILE, schema.RATES_FILE
FILES = [RATES_FILE, schema.ARCHIVE_FILE, schema.THUMBNAILS_FILE]

_STORED_SPLIT_TYPES: dict[
    Literal["given", "random", "folds"], Literal["predefined", "random", "cross_validation"]
] = {"given": "predefined", "random": "random", "folds": "cross_validation"}
_PROBLEM_KINDS = {split_type: kind for kind, split_type in _STORED_SPLIT_TYPES.items()}


def _list_unique[T](items: Iterable[T]) -> list[T]:
    unique: list[T] = []
    for item in items:
        if item not in unique:
            unique.append(item)
    return unique


def _collapse_values[T](items: Iterable[T]) -> T | list[T]:
    unique = _list_unique(items)
    return unique[0] if len(unique) == 1 else unique


def collect_provenance(scores: Sequence[Score]) -> ManifestFields:
    """Return the provenance fields of `scores`. Values that differ between runs become lists."""
    setups, data = [score.setup for score in scores], [score.case.data for score in scores]
    origins = _list_unique(serialize_provenance(setup.provenance) for setup in setups)
    plugins = [pair for setup in setups for pair in setup.plugins.items()]
    return (origins[0] if len(origins) == 1 else {"runs": origins}) | {
        "seed": _collapse_values(setup.settings["seed"] for setup in setups),
        "data": {
            title: _collapse_values(info.digest for info in data if info.title == title)
            for title in _list_unique(info.title for info in data)
        },
        "read": _list_unique(info.description for info in data if info.description),
        "plugins": {
            module: _collapse_values(plugin["digest"] for name, plugin in plugins if name == module)
            for module in dict(plugins)
        },
        "settings": _collapse_values(setup.settings for setup in setups),
    }


def make_manifest(scores: Sequence[Score]) -> ManifestFields:
    """Return the fields of run.yaml for `scores`, omitting `settings` if these differ."""
    fields = collect_provenance(scores)
    if isinstance(fields["settings"], list):
        del fields["settings"]
    return fields


def write_scores(scores: Sequence[Score], directory: Path) -> None:
    """Write `scores` to rates.csv, results.npz and thumbnails.json in `directory`.

    The caller writes run.yaml, with the fields from `make_manifest`.
    """
    write_dataframe(directory / RATES_FILE, make_rates_table(scores))
    write_run(directory, _encode_run(scores))


def read_scores(path: Path) -> list[Score]:
    """Read the scores of a run in any format. `path` is its directory or one of its files."""
    directory = find_run_directory(path)
    run = read_run(directory)
    setups = [
        _decode_trial(trial, run.provenance[trial.provenance_index], directory)
        for trial in run.index.trials
    ]
    cases = [_decode_problem(problem) for problem in run.index.problems]
    thumbnail_sets = run.thumbnails or [None] * len(run.index.results)
    return [
        Score(
            setup=setups[result.trial_index],
            case=cases[result.problem_index],
            bins=result.feature_count,
            rates=np.array(result.accuracies),
            balanced_rates=np.array(result.balanced_accuracies),
            predicted=result.predictions,
            measures=result.metrics,
            gallery=msgspec.to_builtins(thumbnails),
        )
        for result, thumbnails in zip(run.index.results, thumbnail_sets, strict=True)
    ]


def _encode_run(scores: Sequence[Score]) -> schema.StoredRun:
    """Convert `scores` to a `StoredRun` with deduplicated provenances, trials and problems."""
    provenances = _list_unique(_encode_provenance(score.setup.provenance) for score in scores)
    index = schema.RunIndex(trials=[], problems=[], results=[])
    trial_indices: dict[bytes, int] = {}
    problem_indices: dict[str, int] = {}
    for score in scores:
        provenance_index = provenances.index(_encode_provenance(score.setup.provenance))
        trial = _encode_trial(score.setup, provenance_index)
        trial_index = trial_indices.setdefault(encode_json(trial), len(index.trials))
        if trial_index == len(index.trials):
            index.trials.append(trial)
        problem_index = problem_indices.setdefault(score.case.storage_key, len(index.problems))
        if problem_index == len(index.problems):
            index.problems.append(_encode_problem(score.case))
        index.results.append(
            schema.ResultRecord(
                trial_index=trial_index,
                problem_index=problem_index,
                feature_count=score.bins,
                accuracies=score.rates.tolist(),
                balanced_accuracies=score.balanced_rates.tolist(),
                predictions=score.predicted,
                metrics=score.measures,
            )
        )
    thumbnails = [msgspec.convert(score.gallery, schema.ThumbnailSet | None) for score in scores]
    return schema.StoredRun(
        provenance=provenances, index=index, thumbnails=thumbnails if any(thumbnails) else None
    )


def _remove_none_values(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def serialize_provenance(origin: dict[str, Any]) -> ManifestFields:
    """Convert `origin`, the value of `Setup.provenance`, to fields of run.yaml."""
    return _remove_none_values(msgspec.structs.asdict(_encode_provenance(origin)))


def _encode_provenance(origin: dict[str, Any]) -> schema.Provenance:
    return schema.Provenance(
        command=origin.get("command"),
        versions=origin.get("versions"),
        source=origin.get("source"),
        depends_on=origin.get("depends_on"),
    )


def _decode_provenance(stored: schema.Provenance) -> dict[str, Any]:
    return _remove_none_values(
        {
            "command": stored.command,
            "versions": stored.versions,
            "source": stored.source,
            "depends_on": stored.depends_on,
        }
    )


def _encode_trial(setup: Setup, provenance_index: int) -> schema.TrialConfig:
    return schema.TrialConfig(
        label=setup.label,
        settings=setup.settings,
        specs=None if setup.specs is None else _encode_specs(setup.specs),
        protocol=None if setup.protocol is None else _encode_protocol(setup.protocol),
        plugins={
            module: schema.PluginRecord(
                digest=plugin["digest"],
                import_directory=plugin["import_directory"],
                installed=plugin["installed"],
            )
            for module, plugin in setup.plugins.items()
        },
        provenance_index=provenance_index,
        report=None if setup.study is None else _encode_report(setup.study),
        source_directory=setup.run,
    )


def _decode_trial(
    trial: schema.TrialConfig, stored_provenance: schema.Provenance, directory: Path
) -> Setup:
    return Setup(
        label=trial.label,
        settings=trial.settings,
        specs=None if trial.specs is None else _decode_specs(trial.specs),
        protocol=None if trial.protocol is None else _decode_protocol(trial.protocol),
        plugins={
            module: Plugin(
                digest=plugin.digest,
                import_directory=plugin.import_directory,
                installed=plugin.installed,
            )
            for module, plugin in trial.plugins.items()
        },
        provenance=_decode_provenance(stored_provenance),
        study=None if trial.report is None else _decode_report(trial.report),
        run=trial.source_directory or str(directory),
    )


def _encode_specs(specs: dict[str, Any]) -> schema.EstimatorSpecs:
    return schema.EstimatorSpecs(
        descriptor=specs["descriptor"],
        classifier=specs["classifier"],
        degradation=specs.get("degradation"),
    )


def _decode_specs(specs: schema.EstimatorSpecs) -> dict[str, Any]:
    required = {"descriptor": specs.descriptor, "classifier": specs.classifier}
    return required | _remove_none_values({"degradation": specs.degradation})


def _encode_report(study: Study) -> schema.ReportConfig:
    return schema.ReportConfig(
        name=study["name"],
        writer=study["writer"],
        writer_options=study["options"],
        overrides=study["overrides"],
        uses_default_data=study["uses_default_data"],
        skipped_descriptors=study.get("skipped_descriptors"),
    )


def _decode_report(report: schema.ReportConfig) -> Study:
    study = Study(
        name=report.name,
        writer=report.writer,
        options=report.writer_options,
        overrides=report.overrides,
        uses_default_data=report.uses_default_data,
    )
    if report.skipped_descriptors is not None:
        study["skipped_descriptors"] = report.skipped_descriptors
    return study


def _encode_protocol(config: dict[str, Any]) -> schema.ProtocolConfig:
    """Convert `config`, the return value of `Protocol.to_config`, to its stored form."""
    node, local = config["node"], config["folder"]
    published = node.get("dataset")
    return schema.ProtocolConfig(
        title=node.get("title"),
        published_dataset=published
        and schema.PublishedDataset(
            directory=published["folder"],
            image_count=published["images"],
            pixels_per_image=published["pixels"],
            path_mappings=published["files"],
            download_sources=published["sources"],
            images_sha256=published["sha256"],
            lists_sha256=published["lists_sha256"],
            archive_checksum=published["archive"],
            path_pattern=published["pattern"],
            problem_directories=published["problems"] or {},
            split_files=published["lists"] or [],
            train_group_counts=published["train_groups"] or [],
        ),
        local_dataset=local
        and schema.LocalDataset(
            path=local["images"],
            working_directory=local["start"],
            path_pattern=local["pattern"],
            apply_masks=local["masks"],
            mask_label=local["mask_label"],
            columns=local["columns"],
        ),
        train_per_class=node.get("train_per_class"),
        repeat_count=node.get("repeats"),
        folds=node.get("folds"),
        group_near_duplicates=node.get("group_retakes", True),
        bands=node.get("bands"),
        intensity_range=node.get("intensity_range"),
    )


def _decode_protocol(protocol: schema.ProtocolConfig) -> dict[str, Any]:
    published, local = protocol.published_dataset, protocol.local_dataset
    node = {
        "title": protocol.title,
        "group_retakes": None if protocol.group_near_duplicates else False,
        "dataset": published
        and {
            "folder": published.directory,
            "images": published.image_count,
            "pixels": published.pixels_per_image,
            "files": published.path_mappings,
            "sources": published.download_sources,
            "sha256": published.images_sha256,
            "lists_sha256": published.lists_sha256,
            "archive": published.archive_checksum,
            "pattern": published.path_pattern,
            "problems": published.problem_directories,
            "lists": published.split_files,
            "train_groups": published.train_group_counts,
        },
        "train_per_class": protocol.train_per_class,
        "repeats": protocol.repeat_count,
        "folds": protocol.folds,
        "bands": protocol.bands,
        "intensity_range": protocol.intensity_range,
    }
    return {
        "node": _remove_none_values(node),
        "folder": local
        and {
            "images": local.path,
            "start": local.working_directory,
            "pattern": local.path_pattern,
            "masks": local.apply_masks,
            "mask_label": local.mask_label,
            "columns": local.columns,
        },
    }


def _encode_problem(case: Case) -> schema.ProblemRecord:
    data, splits = case.data, case.problem.splits
    return schema.ProblemRecord(
        name=case.problem.name,
        dataset=schema.DatasetRecord(
            title=data.title,
            digest=data.digest,
            file_names=data.files,
            class_names=data.classes,
            labels=data.labels,
            groups=data.groups,
            description=data.description,
        ),
        split_type=_STORED_SPLIT_TYPES[case.problem.kind],
        train_per_class=case.problem.train_per_class,
        repeat_count=case.repeats,
        comparison_key=case.key,
        train_sizes=[len(split.train) for split in splits],
        test_sizes=[len(split.test) for split in splits],
        train_indices=_concatenate_indices([split.train for split in splits]),
        test_indices=_concatenate_indices([split.test for split in splits]),
    )


def _decode_problem(stored: schema.ProblemRecord) -> Case:
    dataset = stored.dataset
    train_sets = _split_indices(stored.train_indices, stored.train_sizes)
    test_sets = _split_indices(stored.test_indices, stored.test_sizes)
    return Case(
        data=DatasetInfo(
            title=dataset.title,
            digest=dataset.digest,
            files=dataset.file_names,
            classes=dataset.class_names,
            labels=dataset.labels,
            groups=dataset.groups,
            description=dataset.description,
        ),
        problem=Problem(
            name=stored.name,
            splits=[Split(train, test) for train, test in zip(train_sets, test_sets, strict=True)],
            kind=_PROBLEM_KINDS[stored.split_type],
            train_per_class=stored.train_per_class,
        ),
        key=stored.comparison_key,
        repeats=stored.repeat_count,
    )


def _concatenate_indices(index_sets: list[ndarray]) -> ndarray:
    return np.concatenate([*index_sets, np.empty(0, int)]).astype(np.int32)


def _split_indices(indices: ndarray, sizes: list[int]) -> list[ndarray]:
    return np.split(indices.astype(np.int64), np.cumsum(sizes, dtype=int))[:-1]
