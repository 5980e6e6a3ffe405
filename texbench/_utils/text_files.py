"""UTF-8 text and CSV output, with protection against spreadsheet formula injection."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

lazy import pandas as pd

_FORMULA_PREFIX = re.compile(r"\s*[=@]|\s*[-+](?![\d.]*\Z)|[\t\r]")


def write_text(path: Path, text: str, mode: str = "w") -> None:
    """Write `text` with Unix line endings, escaping the surrogates of undecodable file names."""
    with path.open(mode, encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.write(text)


def write_csv(path: Path, header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file. The caller applies `escape_csv_formula` to any user text in `rows`."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(escape_csv_formula, header))
        writer.writerows(rows)


def escape_csv_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell


def write_dataframe(path: Path, table: pd.DataFrame) -> None:
    """Write `table` to `path` as CSV, with no index, escaped formulas and empty NaN cells."""
    columns = []
    for name in table:
        values = table[name].astype(object).where(table[name].notna(), None).tolist()
        if any(escape_csv_formula(value) != value for value in set(values)):
            values = list(map(escape_csv_formula, values))
        columns.append(values)
    write_csv(path, table.columns, zip(*columns, strict=True))
