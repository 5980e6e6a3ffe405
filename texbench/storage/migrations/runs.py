"""Migration of runs from formats 1 and 2 to the current schema.

Format 1 has run.yaml, without the keys `format` and `files`, and rates.csv. It has no predictions
and no splits. Format 2 has the current files, with other field names in the JSON documents.
"""

import ast
import csv
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml
from numpy import ndarray

from texbench._utils import catalog
from texbench._utils.errors import InputError
from texbench._utils.text_files import escape_csv_formula
from texbench.storage.archive import check_format
from texbench.storage.run_schema import MANIFEST_FILE, RATES_FILE, StoredRun

type Document = dict[str, Any]
type Row = dict[str, str]

_SPLIT_TYPES = {"given": "predefined", "random": "random", "folds": "cross_validation"}

# The columns of rates.csv in format 1
_RESULT_COLUMNS = "method", "problem", "train_per_class", "bins", "split", "rate", "balanced_rate"
_TEXT_COLUMNS = "descriptor", "classifier", "protocol", "images"
_DATA_COLUMN_PREFIXES = "protocol", "degradation", "images", "seed"

# Placeholders for the fields that format 1 did not store
_EMPTY = np.empty(0, int)
_EMPTY_DATASET = dict(file_names=[], class_names=[], labels=_EMPTY, groups=None, description=[])
_NO_SPLITS = dict(train_sizes=[], test_sizes=[], train_indices=_EMPTY, test_indices=_EMPTY)


def read_manifest(path: Path) -> Document:
    """Read the manifest `path`, such as run.yaml, with the keys of the current format.

    The key `format` keeps the stored version. The digests in `files` are None for format 1. Raise
    ValueError if texbench did not write the file.
    """
    manifest = yaml.safe_load(path.read_bytes())
    check_format(
        isinstance(manifest, dict), f"{path.name} is not a mapping, got {type(manifest).__name__}"
    )
    if "format" in manifest:
        check_format(
            manifest.get("written_by") == "texbench", f"texbench did not write {path.name}"
        )
        return manifest
    has_signature = "sweep" in manifest or "texbench" in manifest["versions"]
    is_format_1 = has_signature and manifest["command"].startswith("texbench")
    check_format(is_format_1, f"key format is missing from {path.name}")
    manifest |= {"format": 1, "files": dict.fromkeys(_list_format_1_files(path.name, manifest))}
    if "sweep" in manifest:
        names = [entry.name for entry in path.parent.iterdir() if entry.name.isdecimal()]
        manifest["jobs"] = sorted(names, key=int)
    return manifest


def _list_format_1_files(manifest_name: str, manifest: Document) -> list[str]:
    if manifest_name == "predict.yaml":
        return ["predictions.csv"]
    if manifest_name != MANIFEST_FILE:
        return ["features.npz", "features.csv"]
    if "sweep" in manifest:
        return ["rates.csv", "sweep.md", "multirun.yaml"]
    names = ["rates.csv", "report.html"]
    suffixes = {"paper_table": ".tex", "leaderboard": "_pairs.csv", "curves": ".png"}
    for name, report in manifest.get("config", {}).get("experiment", {}).items():
        names += [name + suffix for suffix in (".csv", ".md", suffixes[report["writer"]])]
        if report.get("published"):
            names.append("comparison.md")
    return names


def check_renderable_in_place(directory: Path, manifest: Document) -> None:
    """Raise `InputError` if the run in `directory` cannot be rendered in place.

    This applies if `manifest` has format 1, which lacks the data to regenerate its report.
    """
    if manifest.get("format") == 1:
        raise InputError(
            f"{directory} is from texbench 0.1; write its report to another output_dir"
        )


def migrate_index(index: Document, read_array: Callable[[str], ndarray]) -> Document:
    """Convert the index of results.npz from format 2. `read_array` reads an archive member."""
    problems = [_migrate_problem(case, read_array) for case in index["cases"].values()]
    problem_indices = {key: i for i, key in enumerate(index["cases"])}
    results = []
    for score in index["scores"]:
        problem_index, predictions = problem_indices[score["case"]], None
        if score["errors"] is not None:  # the XOR of the predicted and the true labels
            problem, errors = problems[problem_index], read_array(score["errors"])
            labels = problem["dataset"]["labels"][problem["test_indices"]]
            predictions = errors ^ labels.astype(errors.dtype)
        results.append(
            {
                "trial_index": score["setup"],
                "problem_index": problem_index,
                "feature_count": score["bins"],
                "accuracies": score["rates"],
                "balanced_accuracies": score["balanced_rates"],
                "predictions": predictions,
                "metrics": score["measures"],
            }
        )
    trials = [_migrate_trial(setup) for setup in index["setups"]]
    return {"trials": trials, "problems": problems, "results": results}


def _migrate_problem(case: Document, read_array: Callable[[str], ndarray]) -> Document:
    data, lengths, indices = case["data"], case["lengths"], read_array(case["sides"])
    if sum(lengths) != len(indices) or min(lengths, default=0) < 0:
        raise ValueError(f"lengths does not partition the {len(indices)} indices in sides")
    is_test = np.repeat(np.arange(len(lengths)) % 2 == 1, np.array(lengths, int))
    return {
        "name": case["problem"]["name"],
        "dataset": {
            "title": data["title"],
            "digest": data["digest"],
            "file_names": data["files"],
            "class_names": data["classes"],
            "labels": read_array(data["labels"]),
            "groups": None if data["groups"] is None else read_array(data["groups"]),
            "description": data["reading"],
        },
        "split_type": _SPLIT_TYPES[case["problem"]["kind"]],
        "train_per_class": case["problem"]["train_per_class"],
        "repeat_count": case["repeats"],
        "comparison_key": case["key"],
        "train_sizes": lengths[::2],
        "test_sizes": lengths[1::2],
        "train_indices": indices[~is_test],
        "test_indices": indices[is_test],
    }


def _migrate_trial(setup: Document) -> Document:
    study = setup.get("study")
    return setup | {
        "specs": setup["recipes"] and {"degradation": None} | setup["recipes"],
        "protocol": setup["protocol"] and _migrate_protocol(setup["protocol"]),
        "plugins": {
            module: plugin | {"import_directory": plugin["folder"]}
            for module, plugin in setup["plugins"].items()
        },
        "provenance_index": setup["origin"],
        "report": study
        and {
            "name": study["name"],
            "writer": study["writer"],
            "writer_options": study["options"],
            "overrides": study["typed"],
            "uses_default_data": study["own_data"],
            "skipped_descriptors": study.get("left_out"),
        },
        "source_directory": setup.get("run"),
    }


def _migrate_protocol(protocol: Document) -> Document:
    node, local = protocol["node"], protocol["folder"]
    published = node.get("dataset")
    return {
        "title": node.get("title"),
        "published_dataset": published
        and {
            "directory": published["folder"],
            "image_count": published["images"],
            "pixels_per_image": published["pixels"],
            "path_mappings": published["files"],
            "download_sources": published["sources"],
            "images_sha256": published.get("sha256"),
            "lists_sha256": published.get("lists_sha256"),
            "archive_checksum": published.get("archive"),
            "path_pattern": published.get("pattern", "{class}/*"),
            "problem_directories": published.get("problems") or {},
            "split_files": published.get("lists") or [],
            "train_group_counts": published.get("train_groups") or [],
        },
        "local_dataset": local
        and {
            "path": local["images"],
            "working_directory": local.get("start"),
            "path_pattern": local.get("pattern") and _migrate_pattern(local["pattern"]),
            "apply_masks": local.get("masks", False),
        },
        "train_per_class": node.get("train_per_class"),
        "repeat_count": node.get("repeats"),
        "folds": node.get("folds"),
        "group_near_duplicates": node.get("group_retakes", True),
    }


def _migrate_pattern(pattern: str) -> str:
    """Convert a path `pattern` of format 2, whose fields were greedy, by adding `:longest`."""
    return re.sub(r"\{(\w+)\}", r"{\1:longest}", pattern)


def migrate_gallery(gallery: Document | None) -> Document | None:
    """Convert `gallery`, one entry of thumbnails.json, from format 2."""
    if not gallery:
        return None
    errors, samples = gallery.get("mistakes"), gallery.get("samples")
    return {
        "misclassifications": errors and list(map(_migrate_misclassification, errors)),
        "samples": samples and list(map(_migrate_sample, samples)),
        "near_duplicates": gallery.get("retakes"),
    }


def _migrate_misclassification(entry: Document) -> Document:
    return entry | {
        "error_count": entry["made"],
        "test_count": entry["of"],
        "predicted_class": entry["taken"],
        "predicted_class_image": entry["taken_image"],
        "true_class": entry["true"],
        "true_class_image": entry["true_image"],
    }


def _migrate_sample(sample: Document) -> Document:
    return sample | {
        "class_name": sample["label"],
        "code_maps": [m | {"histogram": _migrate_histogram(m["bars"])} for m in sample["maps"]],
        "feature_histogram": sample["vector"] and _migrate_histogram(sample["vector"]),
    }


def _migrate_histogram(bars: Document) -> Document:
    return {"svg_path": bars["path"], "bar_count": bars["width"], "bin_count": bars["bins"]}


def read_csv_run(directory: Path, manifest: Document) -> StoredRun:
    """Read the format 1 run in `directory`. `manifest` is the result of `read_manifest`."""
    entries = [(rows, manifest) for rows in _read_row_groups(directory)]
    # Only a sweep's jobs record their data. Directories left by an earlier sweep are ignored.
    job_entries = []
    for name in manifest.get("jobs", []):
        if (path := directory / name / MANIFEST_FILE).exists():
            job = read_manifest(path)
            if job["command"] == manifest["command"]:
                job_entries += [(rows, job) for rows in _read_row_groups(path.parent)]
    if _get_rates(job_entries) == _get_rates(entries):
        entries = job_entries

    provenance, trials, problems, results = [], [], [], []
    for i, (rows, source) in enumerate(entries):
        setup, problem = _parse_configuration(rows, source)
        provenance.append({key: source.get(key) for key in ("command", "versions")})
        trials.append(_migrate_trial(setup | {"origin": i}))
        problems.append(problem)
        results.append(
            {
                "trial_index": i,
                "problem_index": i,
                "feature_count": int(rows[0]["bins"]),
                "accuracies": [float(row["rate"]) for row in rows],
                "balanced_accuracies": [float(row["balanced_rate"]) for row in rows],
                "predictions": None,
                "metrics": {},
            }
        )
    index = {"trials": trials, "problems": problems, "results": results}
    run = {"provenance": provenance, "index": index, "thumbnails": None}
    return msgspec.convert(run, StoredRun)


def _get_rates(entries: list[tuple[list[Row], Document]]) -> list[list[float]]:
    return [[float(row["rate"]) for row in rows] for rows, _ in entries]


def _read_row_groups(directory: Path) -> list[list[Row]]:
    """Group the rows of rates.csv in `directory` by result.

    Each group starts at a predefined split or at split 0.
    """
    with (directory / RATES_FILE).open(encoding="utf-8-sig", newline="") as file:
        rows = [{k: _unescape_cell(v) for k, v in row.items()} for row in csv.DictReader(file)]
    starts = [i for i, row in enumerate(rows) if row["split"] in ("0", row["problem"])]
    check_format(starts[:1] == [0], f"{RATES_FILE} does not start with the first split of a result")
    return [rows[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]


def _unescape_cell(cell: str) -> str:
    return cell[1:] if escape_csv_formula(cell[1:]) == cell != "" else cell


def _parse_cell(column: str, cell: str) -> Any:
    if not cell:
        return None
    try:
        value = cell if column in _TEXT_COLUMNS else ast.literal_eval(cell)
    except ValueError, SyntaxError:
        return cell
    return cell if isinstance(value, dict | tuple | set) else value


def _is_data_column(column: str) -> bool:
    return column.partition(".")[0] in _DATA_COLUMN_PREFIXES


def _parse_configuration(rows: list[Row], manifest: Document) -> tuple[Document, Document]:
    """Return the trial, in format 2, and the problem, in the current format, of one result.

    `rows` are its rows of rates.csv, and `manifest` is its run.yaml.
    """
    first, config = rows[0], manifest.get("config", {})
    settings = {k: _parse_cell(k, cell) for k, cell in first.items() if k not in _RESULT_COLUMNS}
    is_random = first["split"] != first["problem"]
    train_per_class = _parse_cell("train_per_class", first["train_per_class"])
    repeat_count = len(rows) if is_random else None

    node, digests = _find_config_node(config, "protocol", settings), manifest.get("data", {})
    title = (node or {}).get("title") or Path(first.get("images") or first["protocol"]).name
    title = next(iter(digests)) if len(digests) == 1 else title
    digest, protocol = digests.get(title, ""), None
    if node is not None:
        node = node | {"title": title, "train_per_class": train_per_class, "repeats": repeat_count}
        if images := settings.get("images"):
            node["group_retakes"] = False  # format 1 did not group near-duplicates
        protocol = {"node": node, "folder": {"images": images} if images else None}
    setup = {
        "label": first["method"],
        "settings": settings,
        "recipes": _build_specs(config, settings),
        "protocol": protocol,
        "plugins": {},
    }

    # Merged runs of later formats contain this key, so its formula is fixed.
    data_settings = [value for column, value in settings.items() if _is_data_column(column)]
    key_parts = "format 1", digest, first["problem"], repeat_count, data_settings
    key = hashlib.sha256("".join(f"{part!a}\0" for part in key_parts).encode()).hexdigest()
    problem = {
        "name": first["problem"],
        "dataset": {"title": title, "digest": digest} | _EMPTY_DATASET,
        "split_type": "random" if is_random else "predefined",
        "train_per_class": train_per_class,
        "repeat_count": repeat_count,
        "comparison_key": key,
    }
    return setup, problem | _NO_SPLITS


def _find_config_node(config: Document, group: str, settings: Document) -> Document | None:
    """Return the config of the option `settings[group]`, from `config` or the bundled configs."""
    if config.get("chosen", {}).get(group) == settings[group]:
        return config[group]
    return catalog.get_config_options(group).get(settings[group])


def _build_specs(config: Document, settings: Document) -> Document | None:
    specs = {}
    for group in "descriptor", "classifier":
        if (node := _find_config_node(config, group, settings)) is None:
            return None
        specs[group] = {"_target_": node["_target_"]}
    for column, value in settings.items():
        group, _, parameter = column.rpartition(".")
        if value is not None and column not in specs and not _is_data_column(column):
            specs[group or "descriptor"][parameter] = value
    return specs
