"""Export of features and predictions in formats that other programs read."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy import ndarray as Array

from texbench._utils.parallel import make_batch_slices
from texbench._utils.text_files import escape_csv_formula, write_csv, write_text
from texbench.datasets.dataset import Dataset
from texbench.datasets.objects import ObjectRef
from texbench.descriptors.base import Descriptor
from texbench.reporting.table import Table

_BATCH_VALUE_COUNT = 2**20


def write_features(directory: Path, data: Dataset, descriptor: Descriptor, features: Array) -> None:
    """Write `features` to features.npz and features.csv in `directory`.

    The rows are the images or objects of `data`, and `descriptor` names the columns.
    """
    columns = [f"x{index}" for index in range(features.shape[1])]
    with suppress(AttributeError):  # the descriptor or one of its components has no feature names
        feature_names = list(map(str, descriptor.get_feature_names_out()))
        columns = feature_names if len(feature_names) == len(columns) else columns
    objects = [ref for ref in data.images if isinstance(ref, ObjectRef)]
    files = [ref.image_name for ref in objects] or [ref.name for ref in data.images]
    labels = [data.classes[label] for label in data.labels]
    geometry = {
        field: [getattr(ref.geometry, field) for ref in objects]
        for field in (objects[0].geometry._fields if objects else ())
    }
    arrays = {"features": features, "files": files, "labels": labels, "columns": columns}
    np.savez(directory / "features.npz", **arrays, **geometry)  # type: ignore[arg-type]
    rows = list(zip(files, labels, *geometry.values(), strict=True))
    path = directory / "features.csv"
    write_csv(path, ["file", "label", *geometry, *columns], [])
    for batch in make_batch_slices(len(features), _BATCH_VALUE_COUNT // features.shape[1]):
        write_text(path, _format_rows(rows[batch], features[batch]), "a")


def _format_rows(leading_cells: Sequence[Sequence[object]], features: Array) -> str:
    """Return CSV lines that start with `leading_cells` and continue with `features`.

    Histograms have few distinct values, so each is formatted once. Numbers need no quoting, so
    they bypass the CSV writer, which inspects every character.
    """
    values, indices = np.unique_inverse(features)
    strings = np.array([repr(value) if value else "0" for value in values.tolist()], object)
    # `writerow` returns the result of `write`, which is here the formatted line.
    format_cells = csv.writer(SimpleNamespace(write=str), lineterminator="").writerow
    return "".join(
        f"{format_cells(map(escape_csv_formula, cells))},{','.join(strings[row].tolist())}\n"
        for cells, row in zip(leading_cells, indices, strict=True)
    )


def write_labels(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write `header` and `rows` as CSV to `path`, escaping cells that a spreadsheet evaluates."""
    write_csv(path, header, (map(escape_csv_formula, row) for row in rows))


def format_label_counts(
    unit: str, classes: Sequence[object], counts: Counter[tuple[object, bool]]
) -> str:
    """Tabulate `counts` of `unit` for each of `classes`. Their keys are (label, is_known)."""
    rows = [
        [str(label), str(total), str(counts[label, False])]
        for label in classes
        if (total := counts[label, True] + counts[label, False])
    ]
    header = ["label", unit, "of which unknown"]
    return Table(f"Labels for {counts.total()} {unit}", header, rows).to_text()
