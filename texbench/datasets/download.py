"""Loading of a published data set from its installation, user-supplied files or its mirrors."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from texbench._utils.errors import InputError
from texbench._utils.files import create_scratch_directory, stage_files
from texbench._utils.hashing import compute_digest
from texbench._utils.logging import logger
from texbench.datasets.dataset import Dataset
from texbench.datasets.published import ARCHIVE_REQUIRED, MANIFEST, PublishedSource, hash_files
from texbench.io import archives

type Files = dict[str, Path]  # keyed by canonical name
type Candidates = Iterator[tuple[str, Files]]  # each with its origin, for messages


def fetch_dataset(source: PublishedSource, data_dir: Path, fallback_directory: Path) -> Dataset:
    """Return the verified data set of `source`, downloading and installing it if necessary.

    New files are written to `data_dir`, or to `fallback_directory` if `data_dir` is read-only.
    Existing files are never modified.
    """
    if data := _load_installed_dataset(source, data_dir) or _load_installed_dataset(
        source, fallback_directory
    ):
        return data
    root = data_dir if _is_writable(data_dir) else fallback_directory
    (downloads := root / ".downloads").mkdir(parents=True, exist_ok=True)
    with FileLock(downloads / "lock"), create_scratch_directory(downloads / "unpacked") as scratch:
        if data := _load_installed_dataset(source, root):  # by the process that held the lock
            return data
        failures: list[str] = []
        for candidates in (
            _iterate_local_candidates(source, data_dir, scratch, failures),
            _iterate_remote_candidates(source, downloads, scratch, failures),
        ):
            for origin, files in candidates:
                try:
                    data = source.verify_files(files)
                except InputError as error:
                    failures.append(f"{origin}: {error}")
                    continue
                for failure in failures:
                    logger.info(f"Skipped {failure}")
                if not any(path.is_relative_to(scratch) for path in files.values()):
                    return data  # a user-supplied directory is read in place
                _install_files(files, data, scratch, root / source.folder)
                return source.verify_files({name: root / source.folder / name for name in files})
    alternative = " or its extracted directory" if source.sha256 else ""
    raise InputError(
        f"cannot fetch data set {source.folder}: {'; '.join(failures) or 'sources is empty'}. To"
        f" install it manually, put its archive{alternative} in {data_dir}"
    )


def _load_installed_dataset(source: PublishedSource, root: Path) -> Dataset | None:
    """Verify and return the data set installed in `root`, or return None if there is none."""
    directory = root / source.folder
    if not directory.is_dir() or not any(directory.iterdir()):
        return None
    try:
        return source.verify_files(source.find_files(directory), directory / MANIFEST)
    except InputError as error:
        raise InputError(
            f"{directory}: {error}. Move the directory to fetch the published data set, or"
            " evaluate it as custom data with images="
        ) from None


def _is_writable(directory: Path) -> bool:
    try:
        (directory / ".downloads").mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(directory, os.W_OK)


def _install_files(files: Files, data: Dataset, scratch: Path, directory: Path) -> None:
    """Create `directory` atomically, with `files` and a manifest of their digests."""
    lines = [f"{digest}  {name}\n" for name, digest in hash_files(files, data.images).items()]
    with stage_files(directory.parent, locked=True) as staging_directory:
        target = staging_directory / directory.name
        for name, path in files.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (os.replace if path.is_relative_to(scratch) else shutil.copyfile)(path, target / name)
        (target / MANIFEST).write_text("".join(lines), "utf-8")
        if directory.is_dir():
            directory.rmdir()


def _iterate_remote_candidates(
    source: PublishedSource, downloads: Path, scratch: Path, failures: list[str]
) -> Candidates:
    """Yield the files of each mirror. Resuming the iterator deletes the rejected archives."""
    paths = {
        url: downloads / f"{compute_digest(url)[:16]}.archive"
        for urls in source.sources
        for url in urls
    }
    # Try first any mirror whose archives were already downloaded for another data set.
    for urls in sorted(source.sources, key=lambda urls: not all(paths[u].exists() for u in urls)):
        # Retry after a corrupt archive, or if the rejected files came from an earlier download.
        for is_last_attempt in False, False, True:
            is_reused = any(any(downloads.glob(f"{paths[url].stem}.*")) for url in urls)
            files: Files = {}
            try:
                for url in urls:
                    _download_archive(url, paths[url])
                    source.check_archive(paths[url])
                    files = _extract_files(source, paths[url], scratch) | files
            except InputError as error:
                paths[url].unlink(missing_ok=True)
                if isinstance(error, archives.CorruptArchiveError) and not is_last_attempt:
                    continue
                failures.append(f"{url}: {error}")
                break
            yield " + ".join(urls), files
            for url in urls:
                paths[url].unlink()
            if not is_reused:
                break


def _download_archive(url: str, archive: Path) -> None:
    """Download `url` unless `archive` exists. A failure leaves any partial file for resuming."""
    from texbench.datasets.http import download_file

    if not archive.exists():
        logger.info(f"Downloading {url}")
        partial_path = archive.with_suffix(".part")
        try:
            download_file(url, partial_path)
        except InputError:
            if not partial_path.stat().st_size:
                partial_path.unlink()
            raise
        archives.decode_transport_gzip(partial_path, url)
        partial_path.replace(archive)


def _extract_files(source: PublishedSource, archive: Path, scratch: Path) -> Files:
    output_directory = scratch / compute_digest(archive.name)[:16]
    return archives.extract_archive(archive, output_directory, source.get_canonical_name)


def _iterate_local_candidates(
    source: PublishedSource, data_dir: Path, scratch: Path, failures: list[str]
) -> Candidates:
    """Yield the matching files of each directory and archive in `data_dir`, then their union."""
    file_sets: list[Files] = []
    entries = data_dir.glob("[!.]*")
    for entry in sorted(entries, key=lambda e: (e.is_file(), source.folder not in e.name, e)):
        files, reason = {}, f"no file path ends with the pattern {source.files[0][0]}"
        try:
            if entry.is_dir():
                if (files := source.find_files(entry)) and not source.sha256:
                    raise InputError(ARCHIVE_REQUIRED)
            elif not entry.name.lower().endswith(archives.SUFFIXES):
                reason = "not a zip or tar archive; extract it in that directory"
            elif files := _extract_files(source, entry, scratch):
                source.check_archive(entry)
        except (InputError, PermissionError) as error:
            failures.append(f"{entry}: {error}")
            continue
        if files:
            file_sets.append(files)
            yield str(entry), files
        elif source.matches_name(entry.name):
            failures.append(f"{entry}: {reason}")
    if len(file_sets) > 1:  # on a name conflict, the largest file set takes precedence
        union = {name: path for files in sorted(file_sets, key=len) for name, path in files.items()}
        yield f"all entries of {data_dir} combined", union
