"""Reading and writing the files of a run directory."""

import json
from pathlib import Path

import msgspec

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_file_digest
from texbench.storage import run_schema as schema
from texbench.storage.archive import check_format, translate_read_errors
from texbench.storage.migrations import runs as migrations
from texbench.storage.run_archive import encode_json, read_index, write_index
from texbench.storage.run_schema import ARCHIVE_FILE, MANIFEST_FILE, RATES_FILE, THUMBNAILS_FILE
from texbench.storage.run_validation import validate_run


def write_run(directory: Path, run: schema.StoredRun) -> None:
    """Write results.npz and thumbnails.json. The caller writes `run.provenance` to run.yaml."""
    write_index(directory / ARCHIVE_FILE, run.index)
    if run.thumbnails is not None:
        (directory / THUMBNAILS_FILE).write_bytes(encode_json(run.thumbnails))


def find_run_directory(path: Path) -> Path:
    """Return the run directory that `path` names, directly or by one of its files."""
    if path.name in (MANIFEST_FILE, RATES_FILE, ARCHIVE_FILE, THUMBNAILS_FILE) and path.is_file():
        path = path.parent
    if not (path / MANIFEST_FILE).is_file():
        raise InputError(f"{path} is not a run directory: it has no {MANIFEST_FILE}")
    return path


def read_run(directory: Path) -> schema.StoredRun:
    """Read and validate the run in `directory`. Raise `InputError` if it is invalid or too new."""
    with translate_read_errors(f"{directory} is damaged or incomplete"):
        validate_run(run := _parse_run(directory))
    return run


def _parse_run(directory: Path) -> schema.StoredRun:
    fields = migrations.read_manifest(directory / MANIFEST_FILE)
    if isinstance(version := fields["format"], int) and version > schema.RUN_FORMAT:
        raise InputError(
            f"{directory} has format {version}, which requires a newer texbench;"
            f" this release reads formats up to {schema.RUN_FORMAT}"
        )
    manifest = msgspec.convert(fields, schema.Manifest)
    if version == 1:
        return migrations.read_csv_run(directory, fields)
    if ARCHIVE_FILE not in manifest.files:
        raise InputError(f"{directory} is a sweep with no {ARCHIVE_FILE}; pass its job directories")
    is_intact = compute_file_digest(directory / ARCHIVE_FILE) == manifest.files[ARCHIVE_FILE]
    check_format(is_intact, f"{ARCHIVE_FILE} does not match its SHA-256 digest in {MANIFEST_FILE}")
    thumbnails = None  # users delete the file to keep their images private
    if THUMBNAILS_FILE in manifest.files and (directory / THUMBNAILS_FILE).exists():
        entries = json.loads((directory / THUMBNAILS_FILE).read_bytes())
        entries = list(map(migrations.migrate_gallery, entries)) if version == 2 else entries
        thumbnails = msgspec.convert(entries, list[schema.ThumbnailSet | None])
    return schema.StoredRun(
        provenance=manifest.runs or [msgspec.convert(fields, schema.Provenance)],
        index=read_index(directory / ARCHIVE_FILE, version),
        thumbnails=thumbnails,
    )
