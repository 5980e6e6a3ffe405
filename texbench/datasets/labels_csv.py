"""Parsing of a CSV file of paths, labels, groups, splits and masks, as spreadsheets export it."""

import csv
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from unicodedata import normalize

from texbench._utils.errors import InputError
from texbench._utils.text import format_truncated_list
from texbench.datasets.csv_paths import resolve_paths
from texbench.datasets.entries import Entry, exclude_unlabelled, is_held_out

_DELIMITERS = ",;\t|"
# Each column's header aliases. Commas separate priority levels; the first level that matches wins.
_COLUMN_ALIASES = {
    "file": "file, files filename filepath path image imagepath img imgpath, imagename imageid,"
    " id, name",
    "label": "label, labels class category classname, target classid",
    "group": "group, groups groupid",
    "split": "split, subset partition",
    "mask": "mask, masks maskpath maskfile maskname",
}


def read_labels_csv(
    path: Path, notes: list[str], column_names: Mapping[str, str] | None = None
) -> tuple[dict[str, Path], dict[str, Entry]]:
    """Return the files that `path` lists, sorted by name, and their entries.

    `column_names` maps a role, such as "label", to its header. Rows of a test subset that have no
    label are excluded. The row order does not affect the result. `column_names` maps roles to
    custom column names. Remarks are appended to `notes`.
    """
    rows, unlabelled = {}, {}
    for line, row in _parse_rows(path, notes, column_names or {}):
        if row["file"] and not row["label"] and is_held_out(row.get("split")):
            unlabelled[row["file"]] = Entry("", subset_name=row["split"])
        elif empty_columns := [column for column in row if not row[column] and column != "mask"]:
            raise InputError(f"{path}, line {line}: column {empty_columns[0]} is empty")
        else:
            rows[line] = row
    if not rows:
        raise InputError(f"{path} lists no files{' with a label' if unlabelled else ''}")
    images = resolve_paths(path, [row["file"] for row in rows.values()], notes)
    mask_cells = [row["mask"] for row in rows.values() if row.get("mask")]
    masks = resolve_paths(path, mask_cells, notes, are_masks=True)
    entries: dict[str, Entry] = {}
    for line, row in rows.items():
        text = {key: _normalize_text(value) for key, value in row.items()}
        mask_path = masks[row["mask"]][1] if row.get("mask") else None
        entry = Entry(text["label"], text.get("group"), text.get("split"), mask_path)
        if entries.setdefault(name := images[row["file"]][0], entry) != entry:
            raise InputError(f"{path}, line {line}: duplicate row for {name} with different values")
    return dict(sorted(images.values())), exclude_unlabelled(unlabelled | entries, notes)


def _normalize_text(text: str) -> str:
    return normalize("NFC", text).replace("\xa0", " ")


def _parse_rows(
    path: Path, notes: list[str], column_names: Mapping[str, str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells by role of each non-empty data row.

    The header is the first row with a file and a label column. It determines the delimiter.
    """
    try:
        text = path.read_text("utf-8-sig")
        first_rows: list[list[str]] = []
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for header in reader:
                if reader.line_num <= 10:
                    first_rows.append([cell.strip() for cell in header if cell.strip()])
                matches = _match_columns(header, column_names)
                if not matches.keys() >= {"file", "label", *column_names}:
                    continue
                columns = _select_columns(header, matches, path, notes)
                for row in reader:
                    cells = [cell.strip() for cell in row] + [""] * len(header)
                    if any(cells[len(header) :]):
                        raise csv.Error(f"line {reader.line_num} has more cells than the header")
                    if any(cells) and row != header:  # concatenated files repeat the header
                        yield reader.line_num, {name: cells[i] for name, i in columns.items()}
                return
    except UnicodeDecodeError:
        raise InputError(f"{path} is not valid UTF-8; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} cannot be parsed as CSV: {error}") from None
    raise InputError(_format_header_error(path, max(first_rows, key=len, default=[]), column_names))


def _match_columns(header: list[str], column_names: Mapping[str, str]) -> dict[str, list[int]]:
    """Return the indices of the cells that match each role's custom name, or else its aliases."""
    matches: dict[str, list[int]] = {}
    for role, name in column_names.items():
        exact_indices = [i for i, cell in enumerate(header) if cell.strip() == name]
        key = _normalize_header(name)
        if indices := exact_indices or [
            i for i, cell in enumerate(header) if key and _normalize_header(cell) == key
        ]:
            matches[role] = indices
    custom_indices = {index for indices in matches.values() for index in indices}
    tokens = {
        index: "".join(filter(str.isalpha, cell.lower()))
        for index, cell in enumerate(header)
        if index not in custom_indices
    }
    for role, priority_levels in _COLUMN_ALIASES.items():
        for aliases in [] if role in column_names else priority_levels.split(","):
            if indices := [i for i, token in tokens.items() if token in aliases.split()]:
                matches.setdefault(role, indices)
    return matches


def _normalize_header(cell: str) -> str:
    return "".join(filter(str.isalnum, normalize("NFC", cell).casefold()))


def _select_columns(
    header: list[str], matches: dict[str, list[int]], path: Path, notes: list[str]
) -> dict[str, int]:
    """Return the only matching index of each role, and append a note on the unused columns."""
    for role, indices in matches.items():
        if len(indices) > 1:
            raise InputError(
                f"{path} has multiple {role} columns: {', '.join(header[i] for i in indices)};"
                f" keep only one, or select it with protocol.columns.{role}=NAME"
            )
    columns = {role: indices[0] for role, indices in matches.items()}
    unused = [cell for i, cell in enumerate(header) if cell.strip() and i not in columns.values()]
    if names := format_truncated_list(unused):
        notes.append(f"Ignored columns (protocol.columns assigns them a role): {names}.")
    return columns


def _format_header_error(path: Path, header: list[str], column_names: Mapping[str, str]) -> str:
    """Return a message with the cells of the most likely `header` and the settings to correct."""
    if not header:
        return f"{path} has no header row"
    matches = _match_columns(header, column_names)
    roles = [
        role for role in dict.fromkeys(["file", "label", *column_names]) if role not in matches
    ]
    expected = " and ".join(
        f"the column {column_names[role]}" if role in column_names else f"a {role} column"
        for role in roles
    )
    settings = " and ".join(f"protocol.columns.{role}" for role in roles)
    return (
        f"{path} has no header row with {expected}; set {settings} to one of its columns:"
        f" {format_truncated_list(header, 30)}"
    )
