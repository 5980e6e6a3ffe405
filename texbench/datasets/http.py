"""Resumable HTTP downloads that retry after timeouts and dropped connections."""

import re
from pathlib import Path
from typing import override

import urllib3
lazy import requests
lazy from requests.adapters import HTTPAdapter

from texbench._utils.errors import InputError
from texbench._utils.logging import create_progress_bar
from texbench.io.archives import check_archive_size

TIMEOUT = 30  # seconds without data
MAX_ATTEMPTS = 5  # consecutive requests that add no bytes


class _LenientRetry(urllib3.Retry):
    """A retry policy that uses the default backoff if the Retry-After header is invalid."""

    @override
    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        try:
            return super().get_retry_after(response)
        except urllib3.exceptions.InvalidHeader, ValueError, OverflowError:
            return None


RETRY = _LenientRetry(
    total=MAX_ATTEMPTS - 1,
    status_forcelist=(429, *range(500, 600)),
    backoff_factor=0.5,
    retry_after_max=300,
    raise_on_status=False,
)


def download_file(url: str, path: Path) -> None:
    """Download `url` to `path`, resuming after the bytes that `path` already contains."""
    path.touch()
    failure_count, max_size = 0, path.stat().st_size
    with requests.Session() as session:
        for scheme in "http://", "https://":
            session.mount(scheme, HTTPAdapter(max_retries=RETRY))
        while failure_count < MAX_ATTEMPTS:
            try:
                if _request_remaining_bytes(session, url, path):
                    return
            except requests.RequestException as error:
                raise InputError(f"HTTP request failed with {type(error).__name__}") from None
            except urllib3.exceptions.HTTPError:  # the body was truncated or timed out
                pass
            size = path.stat().st_size
            failure_count = 0 if size > max_size else failure_count + 1
            max_size = max(max_size, size)
    raise InputError(f"transfer was interrupted {MAX_ATTEMPTS} times without progress")


def _request_remaining_bytes(session: requests.Session, url: str, path: Path) -> bool:
    """Append one response to `path`, and return whether the file is complete.

    A server may send a shorter range than the requested one.
    """
    offset = path.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        status, content_range = response.status_code, response.headers.get("Content-Range", "")
        if offset and status == 416 and content_range == f"bytes */{offset}":
            return True
        is_wrong_range = status == 206 and not content_range.startswith(f"bytes {offset}-")
        if offset and (status == 416 or is_wrong_range):
            path.write_bytes(b"")
            return _request_remaining_bytes(session, url, path)
        if status not in (200, 206):
            raise InputError(f"server returned HTTP status {status} {response.reason}")
        if status == 200:  # a server may ignore Range
            offset = 0
        length = response.raw.length_remaining
        total, name = length and offset + length, url.rpartition("/")[2][:30]
        with (
            path.open("ab" if offset else "wb") as file,
            create_progress_bar(name, total, initial=offset, unit="B", unit_scale=True) as bar,
        ):
            while chunk := response.raw.read1(2**16, decode_content=False):
                if not offset and chunk.lstrip().startswith(b"<"):
                    raise InputError("server returned an HTML page instead of an archive")
                offset += file.write(chunk)
                check_archive_size(max(offset, total or 0))
                bar.update(len(chunk))
    match = re.fullmatch(r"bytes \d+-\d+/(\d+)", content_range)
    return status == 200 or (match is not None and offset >= int(match[1]))
