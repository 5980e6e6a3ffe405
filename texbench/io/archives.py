"""Selective extraction from tar and zip archives, with path and size checks."""

import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple, cast

from texbench._utils.errors import InputError

MAX_BYTES = 2**31  # of a published data set, both compressed and extracted
MAX_USER_BYTES = 2**35  # the extracted size of a user's archive
MAX_MEMBERS = 500_000
MAX_EXPANSION_RATIO = 200
MIN_BYTES_FOR_RATIO = 2**27  # a smaller extracted size is accepted at any ratio
SUFFIXES = ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"
_MAGIC_NUMBERS = b"PK\3\4", b"\x1f\x8b", b"BZh", b"\xfd7zX"
_CORRUPTION_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
)


class Member(NamedTuple):
    """A file in an archive. `open` is None for a link or a device."""

    name: str
    size: int
    open: Callable[[], IO[bytes]] | None


class CorruptArchiveError(InputError):
    """A file is truncated, encrypted or not a tar or zip archive."""


def check_archive_size(byte_count: int, description: str = "archive size") -> None:
    """Require `byte_count` to be at most `MAX_BYTES`. `description` names it in the error."""
    if byte_count > MAX_BYTES:
        raise InputError(f"{description} exceeds the limit of {MAX_BYTES:,} bytes")


def extract_archive(
    archive: Path,
    output_directory: Path,
    get_output_name: Callable[[str], str | None],
    max_bytes: int | None = None,
    require_end_marker: bool = False,
) -> dict[str, Path]:
    """Extract members of `archive` into `output_directory`, and return their paths by name.

    A member is extracted if `get_output_name` returns a name for it. `max_bytes` limits the
    extracted size; the default is `MAX_BYTES`. Without `require_end_marker`, a tar archive that is
    truncated between two members is accepted.
    """
    paths = {}
    with open_members(archive, max_bytes or MAX_BYTES, require_end_marker) as members:
        for member in members:
            name = get_output_name(PureWindowsPath(member.name).as_posix())
            if name and name not in paths:
                if member.open is None:
                    raise InputError(
                        f"archive member {member.name} is a link, expected a regular file"
                    )
                paths[name] = output_directory / name
                paths[name].parent.mkdir(parents=True, exist_ok=True)
                with member.open() as source, paths[name].open("wb") as target:
                    shutil.copyfileobj(source, target)
    return paths


@contextmanager
def open_members(
    archive: Path, max_bytes: int, require_end_marker: bool = True
) -> Iterator[Iterable[Member]]:
    """Provide the files of `archive`, each validated from its header before it can be read.

    A zip archive has an index, so all its members are validated first. `max_bytes` and
    `require_end_marker` are as for `extract_archive`.
    """
    with archive.open("rb") as file:
        is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")
    check = partial(_check_members, archive_size=archive.stat().st_size, max_bytes=max_bytes)
    try:
        if is_zip:
            with zipfile.ZipFile(archive) as zip_file:
                yield list(check(_iterate_zip_members(zip_file)))
        else:
            with tarfile.open(archive) as tar_file:
                yield check(_iterate_tar_members(tar_file))
                if require_end_marker:
                    _check_end_marker(tar_file)
    except (*_CORRUPTION_ERRORS, RuntimeError) as error:  # zipfile's error for encrypted members
        cause = str(error).partition("\n")[0].rstrip(":")
        raise CorruptArchiveError(f"invalid or truncated tar or zip archive ({cause})") from None


def decode_transport_gzip(archive: Path, url: str) -> None:
    """Remove a gzip layer that the server of `url` added to `archive`, in place.

    Content-Encoding is unreliable: some servers compress every response, and others set the header
    for a file that is already gzip. The decompressed magic number distinguishes the two.
    """
    decoded_path = archive.with_suffix(".plain")
    try:
        with gzip.open(archive) as source:
            if not (source.read(4).startswith(_MAGIC_NUMBERS) or url.endswith(".tar")):
                return
            source.seek(0)
            with decoded_path.open("wb") as target:
                while target.write(source.read(2**20)):
                    check_archive_size(target.tell())
        decoded_path.replace(archive)
    except _CORRUPTION_ERRORS:  # not gzip, or corrupt, which `extract_archive` reports
        pass
    finally:
        decoded_path.unlink(missing_ok=True)


def _check_members(
    members: Iterable[Member], archive_size: int, max_bytes: int
) -> Iterator[Member]:
    """Check each member's path and the running totals, and yield those that are not directories."""
    total_size = 0
    for member_count, member in enumerate(members, 1):
        path = PureWindowsPath(member.name)  # parses both separators and drive letters
        if path.anchor or ".." in path.parts:
            raise InputError(f"archive member {member.name} is outside the extraction directory")
        if member_count > MAX_MEMBERS:
            raise InputError(f"member count exceeds the limit of {MAX_MEMBERS:,}")
        total_size += member.size
        if total_size > max_bytes:
            raise InputError(f"extracted size exceeds the limit of {max_bytes:,} bytes")
        if total_size > max(MIN_BYTES_FOR_RATIO, MAX_EXPANSION_RATIO * archive_size):
            raise InputError(
                f"extracted size exceeds the limit of {MAX_EXPANSION_RATIO} times the archive size"
            )
        if not member.name.endswith(("/", "\\")):
            yield member


def _check_end_marker(tar_file: tarfile.TarFile) -> None:
    """Require zeros after the last member; tarfile stops silently at a missing or bad header."""
    file = cast(IO[bytes], tar_file.fileobj)
    if file.tell() < tar_file.offset + tarfile.BLOCKSIZE or any(file.read(tarfile.RECORDSIZE * 2)):
        raise tarfile.ReadError("no end-of-archive marker")


def _iterate_zip_members(zip_file: zipfile.ZipFile) -> Iterator[Member]:
    for info in zip_file.infolist():
        name = info.filename
        if not info.flag_bits & 0x800:  # macOS and Info-ZIP write UTF-8 without setting this flag
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        is_link = stat.S_ISLNK(info.external_attr >> 16)
        yield Member(name, info.file_size, None if is_link else partial(zip_file.open, info))


def _iterate_tar_members(tar_file: tarfile.TarFile) -> Iterator[Member]:
    for info in tar_file:
        opener = cast(Callable[[], IO[bytes]], partial(tar_file.extractfile, info))
        name = f"{info.name}/" if info.isdir() else info.name
        yield Member(name, info.size, opener if info.isfile() else None)
