"""Downloading and verifying published data sets, against an HTTP server on loopback."""

import gzip
import hashlib
import io
import os
import re
import subprocess
import tarfile
import threading
import time
import zipfile
from collections import defaultdict
from dataclasses import asdict, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from filelock import FileLock
from helpers import COMMAND, make_texture
from PIL import Image

from texbench import InputError, Protocol, Workspace, evaluate
from texbench._utils.hashing import compute_digest
from texbench.datasets import download, http
from texbench.io import archives


def get_source(protocol):
    return Protocol.of(protocol).source


def make_png(seed, size=80):
    Image.fromarray(make_texture(seed, (size, size))).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def make_tar(members, prefix="repo/CLBP/Outex_TC_00010/"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(prefix + name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def make_zip(members, prefix="Outex_TC_00010/"):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(prefix + name, content)
    return file.getvalue()


def write_files(members, directory="data"):
    for name, content in members.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_bytes(content)


IMAGES = {f"images/00000{i}.ras": make_png(i) for i in range(4)}
LISTS = {
    "000/classes.txt": b"2\na 0 1\nb 1 1\n",
    "000/train.txt": b"2\n000000.ras 0\n000001.ras 1\n",
    "000/test.txt": b"2\n000002.ras 0\n000003.ras 1\n",
}
SUITE = IMAGES | LISTS
ARCHIVE = make_tar(SUITE)
SOURCE = replace(
    get_source("outex_tc10"),
    images=4,
    sha256=hashlib.sha256(b"".join(IMAGES.values())).hexdigest(),
    lists_sha256=compute_digest([0, 1, 0, 1], [[0, 1], [2, 3]]),
    sources=[],
)


def make_response(
    body=ARCHIVE, status=200, ranges=True, length=True, max_bytes=None, stall=False, **headers
):
    """Return a request handler.

    `ranges` enables the Range header and `length` enables Content-Length. After `max_bytes` of the
    body the connection closes, or with `stall` stays idle until the client disconnects.
    """

    def send_response(handler):
        code, payload, all_headers = status, body, dict(headers)
        if ranges and (match := re.match(r"bytes=(\d+)-", handler.headers["Range"] or "")):
            start = int(match[1])
            code, payload = (206, body[start:]) if start < len(body) else (416, b"")
            byte_range = f"{start}-{len(body) - 1}" if payload else "*"
            all_headers["Content-Range"] = f"bytes {byte_range}/{len(body)}"
        if length:
            all_headers["Content-Length"] = len(payload)
        handler.send_response(code)
        for name, value in all_headers.items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        handler.wfile.write(payload[:max_bytes])
        if stall:
            wait_for_disconnect(handler)

    return send_response


def wait_for_disconnect(handler):
    handler.rfile.read()


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.base_url + self.path
        requests, responses = self.server.requests[url], self.server.responses[url]
        requests.append(self.headers["Range"])
        responses[min(len(requests), len(responses)) - 1](self)

    def log_message(self, *_):
        pass


class MockServer(ThreadingHTTPServer):
    """A server that records the Range header of each request in `requests`, by URL."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.base_url = f"http://127.0.0.1:{self.server_port}"
        self.responses, self.requests = {}, defaultdict(list)

    def add_url(self, *responses):
        """Return a new URL that sends `responses` in order, and then repeats the last one."""
        self.responses[url := f"{self.base_url}/{len(self.responses)}"] = responses
        return url


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT", 2)
    monkeypatch.setattr(http, "RETRY", http.RETRY.new(backoff_factor=0))
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def fetch_dataset(source, *mirrors):
    """Fetch `source` from `mirrors`, each of which is a URL or a list of URLs."""
    sources = [[mirror] if isinstance(mirror, str) else mirror for mirror in mirrors]
    return download.fetch_dataset(replace(source, sources=sources), Path("data"), Path("fallback"))


def assert_suite_loads(*mirrors, source=SOURCE):
    data = fetch_dataset(source, *mirrors)
    for index, image in enumerate(data.images):
        assert (image.read().to_array() == make_texture(index, (80, 80))).all()
    assert data.labels.tolist() == [0, 1, 0, 1]
    assert [indices.tolist() for indices in data.problems[0].splits[0]] == [[0, 1], [2, 3]]


COMPLETE, TRUNCATED = make_response(), make_response(max_bytes=5000)
SHORT_RANGE = make_response(
    ARCHIVE[5000:6000], 206, False, Content_Range=f"bytes 5000-5999/{len(ARCHIVE)}"
)
TRANSFERS = {
    "complete": ([COMPLETE], [None]),
    "truncated": ([TRUNCATED, COMPLETE], [None, "bytes=5000-"]),
    "always_truncated": (
        [make_response(max_bytes=2500)],
        [None, *(f"bytes={offset}-" for offset in range(2500, len(ARCHIVE), 2500))],
    ),
    "timeout": ([make_response(max_bytes=5000, stall=True), COMPLETE], [None, "bytes=5000-"]),
    "range_ignored": ([TRUNCATED, make_response(ranges=False)], [None, "bytes=5000-"]),
    "range_rejected": (
        [TRUNCATED, make_response(b"", 416, False), COMPLETE],
        [None, "bytes=5000-", None],
    ),
    "short_range": ([TRUNCATED, SHORT_RANGE, COMPLETE], [None, "bytes=5000-", "bytes=6000-"]),
    "no_length": ([make_response(length=False)], [None]),
    "no_length_truncated": (
        [make_response(length=False, max_bytes=5000), make_response(length=False)],
        [None, None],
    ),
    "server_errors": ([make_response(b"", 503), make_response(b"", 500), COMPLETE], [None] * 3),
    "gzip_header_only": ([make_response(Content_Encoding="gzip")], [None]),
    "gzip_tar": ([make_response(gzip.compress(ARCHIVE), Content_Encoding="gzip")], [None]),
    "gzip_zip": ([make_response(gzip.compress(make_zip(SUITE)), Content_Encoding="gzip")], [None]),
    "invalid_retry_after": ([make_response(b"", 503, Retry_After="soon"), COMPLETE], [None] * 2),
}


@pytest.mark.parametrize(("responses", "expected_ranges"), TRANSFERS.values(), ids=TRANSFERS)
def test_download_recovers_from_transfer_errors(server, responses, expected_ranges):
    assert_suite_loads(url := server.add_url(*responses))
    assert_suite_loads(url)
    assert server.requests[url] == expected_ranges


def test_download_waits_for_retry_after_header(server, monkeypatch):
    monkeypatch.setattr(time, "sleep", (delays := []).append)
    assert_suite_loads(server.add_url(make_response(b"", 429, Retry_After=7), COMPLETE))
    assert delays == [7]


@pytest.mark.parametrize(
    "content",
    [ARCHIVE[:900], ARCHIVE, ARCHIVE + b"more", b"another file's start"],
    ids=["prefix", "complete", "too_long", "unrelated"],
)
def test_download_resumes_from_partial_file(server, content):
    url = server.add_url(COMPLETE)
    write_files({f".downloads/{compute_digest(url)[:16]}.part": content})
    assert_suite_loads(url)
    assert server.requests[url][0] == f"bytes={len(content)}-"


@pytest.mark.parametrize(
    ("response", "message", "request_count"),
    [
        (make_response(b"", 404), "HTTP status 404", 1),
        (make_response(b"", 502), "HTTP status 502", 5),
        (make_response(max_bytes=0), "interrupted 5 times", 5),
        (wait_for_disconnect, "HTTP request failed", 5),
        (make_response(b"\n<!DOCTYPE html>For sale"), "HTML page", 1),
        (make_response(b"junk"), "invalid or truncated tar or zip", 3),
        (make_response(make_tar(SUITE | {"images/000001.ras": make_png(9)})), "sha256", 1),
        (make_response(make_tar(IMAGES)), "000/classes.txt is missing", 1),
        (make_response(make_tar({"../escaped": b""} | SUITE, "")), "outside the extraction", 1),
        (make_response(make_tar({"/escaped": b""}, "")), "outside the extraction", 1),
        (make_response(make_zip({"..\\..\\escaped": b""})), "outside the extraction", 1),
        (make_response(make_tar({"padding": bytes(200_000)} | SUITE)), "extracted size", 1),
        (make_response(bytes(100_001)), "archive size exceeds the limit of 100,000", 1),
    ],
)
def test_invalid_mirror_is_reported_and_skipped(
    server, monkeypatch, response, message, request_count
):
    monkeypatch.setattr(archives, "MAX_BYTES", 100_000)
    if response is wait_for_disconnect:
        monkeypatch.setattr(http, "TIMEOUT", 0.5)
    with pytest.raises(InputError, match=f"{(url := server.add_url(response))}: .*{message}.*manu"):
        fetch_dataset(SOURCE, url)
    assert len(server.requests[url]) == request_count
    assert not Path("data", SOURCE.folder).exists()
    assert not list(Path().rglob("escaped"))
    assert_suite_loads(url, server.add_url(COMPLETE))


def test_unusable_local_files_with_matching_names_are_logged(server, caplog):
    names = ["outex10.rar", "Outex/ras/000000.ras", "Outex_TC_00012.rar", "other.7z"]
    write_files(dict.fromkeys(names, b""))
    with caplog.at_level("INFO", "texbench"):
        assert_suite_loads(server.add_url(COMPLETE))
    assert "outex10.rar: not a zip or tar" in caplog.text
    assert "Outex: no file path ends with" in caplog.text
    assert caplog.text.count("Skipped") == 2


def test_mirror_with_two_archives_is_merged(server):
    images = {name.removeprefix("images/"): content for name, content in IMAGES.items()}
    bodies = make_tar(images), make_zip(LISTS)
    assert_suite_loads([server.add_url(make_response(body)) for body in bodies])
    assert Path("data", SOURCE.folder, "images/000003.ras").read_bytes() == make_png(3)


def test_archive_shared_by_two_datasets_is_downloaded_once(server):
    members = {f"Outex_TC_0001{n}/{name}": SUITE[name] for n in (0, 2) for name in SUITE}
    shared_url = server.add_url(make_response(make_tar(members, "")))
    assert_suite_loads(shared_url)
    second_source = replace(SOURCE, folder="second", files=get_source("outex_tc12").files)
    assert_suite_loads(server.add_url(COMPLETE), shared_url, source=second_source)
    assert server.requests == {shared_url: [None]}


@pytest.mark.parametrize(
    "local_files",
    [
        {"anything.tgz": ARCHIVE, "other.zip": b"junk"},
        {f"Outex-TC-00010/{name}": content for name, content in SUITE.items()},
        {"a.zip": make_zip(LISTS), "b.tar.gz": make_tar(IMAGES)},
        {f"nested/Outex_TC_00010/{name}": content for name, content in SUITE.items()},
        {f"Outex_TC_00010/{name}": text.replace(b"\n", b"\r\n") for name, text in LISTS.items()}
        | {f"Outex_TC_00010/{name}": content for name, content in IMAGES.items()},
    ],
)
@pytest.mark.parametrize("is_writable", [True, False])
def test_local_files_are_used_and_not_modified(server, monkeypatch, local_files, is_writable):
    write_files(local_files)
    monkeypatch.setattr(os, "access", lambda *_: is_writable)
    assert_suite_loads(server.add_url(COMPLETE))
    assert not server.requests
    assert is_writable or not Path("data", SOURCE.folder, ".sha256").exists()
    assert {name: Path("data", name).read_bytes() for name in local_files} == local_files


@pytest.mark.parametrize(
    ("modify_files", "message"),
    [
        (lambda d: (d / "images/000002.ras").unlink(), "expected 4 images, got 3 .*000002.ras"),
        (lambda d: write_files({"images/000001.ras": make_png(9)}, d), "sha256: images/000001.ras"),
        (lambda d: write_files({"000/test.txt": b"2\n000002.ras 1\n000003.ras 1\n"}, d), "lists"),
        (lambda d: write_files({"000/train.txt": LISTS["000/test.txt"]}, d), "lists"),
        (lambda d: [p.rename(p.with_suffix(".bmp")) for p in list(d.glob("images/*"))], "BMP"),
    ],
)
def test_modified_installation_is_rejected(server, modify_files, message):
    assert_suite_loads(url := server.add_url(COMPLETE))
    modify_files(directory := Path("data", SOURCE.folder))
    expected_paths = sorted(directory.rglob("*"))
    with pytest.raises(InputError, match=message):
        fetch_dataset(SOURCE, url)
    assert sorted(directory.rglob("*")) == expected_paths


@pytest.mark.parametrize(
    ("protocol", "path", "expected"),
    [
        ("outex_tc10", "Outex_TC_00010/000/train.txt~", None),
        ("outex_tc10", "__MACOSX/Outex_TC_00010/images/._000001.ras", None),
        ("outex_tc12", "r/dataset/Outex_TC_00012/009119.ras", "images/009119.ras"),
        ("outex_tc12", "r/Outex_TC_00010/000/test.txt", None),
        ("uiuc", "T01_bark1/T01_02.jpg", "T01/T01_02.jpg"),
        ("uiuc", "r/dataset_uiuc/T25/T25_40.jpg", "T25/T25_40.jpg"),
        ("uiuc", "r/dataset_uiuc/T25/Thumbs.db", None),
        ("fmd", "image/wood/wood_object_001_new.jpg", "wood/wood_object_001_new.jpg"),
        ("fmd", "FMD/mask/wood/wood_object_001_new.jpg", None),
        ("usptex", "r/test_data/USPTex/10C02.png", "10C02.png"),
        ("leaves", "r/Texturas/7/c07_014_a_w01.png", "7/c07_014_a_w01.png"),
        ("neu", "NEU surface defect database/PS_12.bmp", "PS/PS_12.bmp"),
        ("kth_tips", "KTH_TIPS/linen/44-scale_1_im_1.png", "linen/44-scale_1_im_1.png"),
        ("kth_tips", "r/KTH_TIPS_GRAY/brown_bread/4_grey.png", "brown_bread/4_grey.png"),
    ],
)
def test_mirror_paths_map_to_canonical_names(protocol, path, expected):
    assert get_source(protocol).get_canonical_name(path) == expected


def test_concurrent_runs_download_once_after_killed_process(server, run_cli, monkeypatch):
    is_lock_requested = threading.Event()

    def send_after_lock_request(handler):
        is_lock_requested.wait(120)
        COMPLETE(handler)

    def create_lock(path):
        is_lock_requested.set()
        return FileLock(path)

    def wait_for_requests(count, process):
        while len(server.requests[url]) < count and process.poll() is None:
            time.sleep(0.05)

    url = server.add_url(make_response(max_bytes=9000, stall=True), send_after_lock_request)
    config = yaml.safe_dump({"dataset": asdict(replace(SOURCE, sources=[[url]]))})
    write_files({"protocol/tiny.yaml": config.encode()}, "conf")
    arguments = ["protocol=tiny", "--config-dir", "conf"]
    with subprocess.Popen([*COMMAND, "task=download", *arguments]) as killed_process:
        wait_for_requests(1, killed_process)
        killed_process.kill()
    monkeypatch.setattr(download, "FileLock", create_lock)
    with subprocess.Popen([*COMMAND, "task=download", *arguments]) as lock_holder:
        wait_for_requests(2, lock_holder)
        assert "tc10" in run_cli(*arguments)
    assert is_lock_requested.is_set()
    assert lock_holder.returncode == 0
    assert len(server.requests[url]) == 2


def make_dtd_members():
    classes = "dotted", "woven"
    images = {
        f"dtd/images/{c}/{c}_{i}.jpg": make_png([i, len(c)], 16) for c in classes for i in range(3)
    }
    return images | {
        f"dtd/labels/{subset}{n}.txt": "".join(
            f"{c}/{c}_{(n + i) % 3}.jpg\n" for c in classes
        ).encode()
        for n in range(1, 11)
        for i, subset in enumerate(["train", "val", "test"])
    }


LAYOUTS = {
    "curet": {
        f"curetgrey/sample0{c}/0{c}-{i:03}.png": make_png([c, i], 16)
        for c in (1, 2)
        for i in range(47)
    },
    "kth_tips2b": {
        f"KTH-TIPS2-b/{c}/sample_{sample}/1.png": make_png([len(c), ord(sample)], 16)
        for c in ("cork", "linen")
        for sample in "abcd"
    },
    "dtd": make_dtd_members(),
}


def make_mock_source(name):
    """Return a small archive, and the bundled source with that archive's checksum and size."""
    content = (make_zip if name == "curet" else make_tar)(LAYOUTS[name], "")
    algorithm = get_source(name).archive.partition(":")[0]
    checksum = f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
    image_count = sum(not member.endswith(".txt") for member in LAYOUTS[name])
    return content, replace(get_source(name), archive=checksum, images=image_count, sources=[])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("curet", {f"N={n}": (100, 2 * n, 94 - 2 * n) for n in (46, 23, 12, 6)}),
        ("kth_tips2b", {"train on 1": (4, 2, 6), "train on 3": (4, 6, 2)}),
        ("dtd", {"10 splits": (10, 4, 2)}),
    ],
)
def test_dataset_is_verified_by_archive_checksum(server, name, expected):
    content, source = make_mock_source(name)
    wrong_archive = make_tar(LAYOUTS[name] | {"extra": b""}, "")
    with pytest.raises(InputError, match=f"expected {source.archive.partition(':')[2]}"):
        fetch_dataset(source, server.add_url(make_response(wrong_archive)))
    url = server.add_url(make_response(content))
    protocol = replace(Protocol.of(name), source=replace(source, sources=[[url]]))
    downloaded = [score.case.problem for score in evaluate("lbp", protocol).scores]
    for problems in downloaded, Workspace().load_splits(protocol, 0).problems:
        assert {p.name: (len(p.splits), *map(len, p.splits[0])) for p in problems} == expected
    assert server.requests[url] == [None]
    path = max(path for path in Path("data", name).rglob("*.*") if path.name != ".sha256")
    path.write_bytes(path.read_bytes() + b" ")
    with pytest.raises(InputError, match=f"differ from the archive: .*{path.name}"):
        evaluate("lbp", protocol)


def test_dataset_with_archive_checksum_rejects_extracted_directory():
    content, source = make_mock_source("dtd")
    write_files(LAYOUTS["dtd"], "data/extracted")
    with pytest.raises(InputError, match="only an archive checksum"):
        fetch_dataset(source)
    write_files({"dtd-r1.0.1.tar.gz": content})
    (problem,) = fetch_dataset(source).problems
    assert [split.test.tolist() for split in problem.splits[:3]] == [[0, 3], [1, 4], [2, 5]]
