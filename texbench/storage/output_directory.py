"""A task's output directory. Its files are written atomically, and no data is overwritten."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import yaml
from filelock import FileLock

from texbench._utils.errors import InputError
from texbench._utils.files import stage_files
from texbench._utils.hashing import compute_file_digest
from texbench.storage.migrations import runs as migrations
from texbench.storage.run_schema import RATES_FILE, RUN_FORMAT

MANIFEST_NAMES = "run.yaml", "extract.yaml", "predict.yaml", "train.yaml", "map.yaml"

type ManifestFields = dict[str, Any]


@dataclass
class OutputDirectory:
    """A directory whose manifest lists a run's files, their digests, and a sweep's job directories.

    Attributes
    ----------
    path : Path
        The directory.
    manifest_name : str
        The file name of the manifest.
    identity : dict
        The manifest fields that are equal for two executions of the same run.
    overwrite : bool
        Whether to replace a different run, or files that texbench did not write.
    """

    path: Path
    manifest_name: str
    identity: ManifestFields
    overwrite: bool

    def check_writable(self, names: Iterable[str] = ()) -> None:
        """Raise InputError if the directory is not writable, or writing `names` would lose data."""
        ancestor = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
            raise InputError(f"output_dir={self.path} is not a writable directory")
        if self.overwrite:
            return
        manifest = self.read_manifest()
        stored_identity = {key: manifest.get(key) for key in self.identity}
        if manifest and _remove_nested_none_values(stored_identity) != _remove_nested_none_values(
            self.identity
        ):
            self._raise_conflict(self.manifest_name, "is from a different run")
        replaceable_names = _list_unmodified_files(self.path / self.manifest_name, manifest)
        for name in self.manifest_name, *names:
            if os.path.lexists(self.path / name) and name not in replaceable_names:
                self._raise_conflict(name, "is from a different run, or was written by the user")

    def read_manifest(self) -> ManifestFields:
        """Read the manifest. Return an empty dict if there is none that texbench wrote."""
        return _read_valid_manifest(self.path / self.manifest_name)

    @contextmanager
    def publish_files(self, fields: ManifestFields, keep_jobs: bool = False) -> Iterator[Path]:
        """Yield a staging directory whose files replace the previous run's if the block succeeds.

        `fields` are added to the manifest. `keep_jobs` preserves a previous sweep's jobs.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".lock"):
            with stage_files(self.path, locked=True, last=self.manifest_name) as staging_directory:
                yield staging_directory
                paths = sorted(staging_directory.iterdir())
                digests = {path.name: compute_file_digest(path) for path in paths}
                self.check_writable(digests)
                self._check_rates(digests)
                header = {"written_by": "texbench", "format": RUN_FORMAT}
                manifest = header | fields | self.identity | {"files": digests}
                text = yaml.dump(
                    manifest, None, _AliasFreeDumper, sort_keys=False, allow_unicode=True, width=999
                )
                (staging_directory / self.manifest_name).write_bytes(text.encode())
                old_manifest = self.read_manifest()
                old_names = _list_unmodified_files(self.path / self.manifest_name, old_manifest)
            for name in old_names - {*digests, self.manifest_name}:
                (self.path / name).unlink()
            if "sweep" in old_manifest and not keep_jobs:
                for name in old_manifest.get("jobs", []):
                    _remove_job(self.path / name, self.path)

    def _check_rates(self, digests: dict[str, str]) -> None:
        """Raise `InputError` if the existing rates.csv differs from its new digest in `digests`.

        The same settings can give different rates after an upgrade. `overwrite` disables the check.
        """
        path = self.path / RATES_FILE
        is_replaced = not self.overwrite and RATES_FILE in digests and path.exists()
        if is_replaced and compute_file_digest(path) != digests[RATES_FILE]:
            self._raise_conflict(RATES_FILE, "differs from the rates of this run")

    def _raise_conflict(self, name: str, reason: str) -> None:
        raise InputError(
            f"{self.path / name} {reason}; choose another output_dir, or add overwrite=true"
        )


class _AliasFreeDumper(yaml.SafeDumper):
    @override
    def ignore_aliases(self, data: object) -> bool:
        return True


def list_written_files(directory: Path) -> set[str]:
    """Return the names of the files that texbench wrote in `directory`."""
    manifests = {name: _read_valid_manifest(directory / name) for name in MANIFEST_NAMES}
    return {file for name, item in manifests.items() if item for file in (name, *item["files"])}


def _read_valid_manifest(path: Path) -> ManifestFields:
    """Read the manifest `path`. Return {} if it is missing or texbench did not write it."""
    try:
        manifest = migrations.read_manifest(path)
        return manifest if isinstance(manifest["files"], dict) else {}
    except OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError:
        return {}


def _remove_nested_none_values(value: object) -> object:
    """Return `value` without the None values and empty dicts nested in it.

    Manifests then compare equal if a later release only adds optional settings.
    """
    if isinstance(value, dict):
        items = {key: _remove_nested_none_values(item) for key, item in value.items()}
        return {key: item for key, item in items.items() if item is not None} or None
    return value


def _list_unmodified_files(manifest_path: Path, manifest: ManifestFields) -> set[str]:
    """Return the names of `manifest_path` and the files that match their digests in `manifest`."""
    if not manifest:
        return set()
    paths = {path.name: path for path in manifest_path.parent.iterdir() if path.is_file()}
    return {manifest_path.name} | {
        name
        for name, digest in manifest["files"].items()
        if name in paths and (digest is None or digest == compute_file_digest(paths[name]))
    }


def _remove_job(directory: Path, sweep_directory: Path) -> None:
    """Delete the unmodified output files in a job's `directory`, and any emptied directories.

    Nothing is deleted unless `directory` is inside `sweep_directory`.
    """
    if sweep_directory.resolve() not in directory.resolve().parents:
        return
    for path in (directory / name for name in MANIFEST_NAMES):
        for name in _list_unmodified_files(path, _read_valid_manifest(path)):
            (directory / name).unlink()
    with suppress(OSError):
        (directory / ".lock").unlink(missing_ok=True)
        while directory != sweep_directory:
            directory.rmdir()
            directory = directory.parent
