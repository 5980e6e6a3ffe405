"""Archives, .npy files and .npz files as data sources."""

import gc
import shutil
import signal
import stat
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_photos, make_texture, save_image
from numpy.testing import assert_array_equal

from texbench import InputError, read_image
from texbench.datasets.directory import DirectorySource
from texbench.datasets.scan import Purpose
from texbench.io import archives

IMAGES = np.array([make_texture(i) for i in range(12)])
LABELS = np.arange(12) % 3


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    (path := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    return path


def load_dataset(path, purpose=Purpose.EVALUATE, **options):
    return DirectorySource(str(path), **options).load(1, purpose)


def make_archive(directory, archive_format="zip"):
    path = shutil.make_archive("archive", archive_format, ".", Path(directory).name)
    return Path(path).name


def get_names(data):
    return [image.name for image in data.images]


def assert_equal_datasets(actual, expected):
    assert actual.digest == expected.digest
    assert [item.digest for item in actual.problems] == [item.digest for item in expected.problems]
    assert_array_equal(actual.groups, expected.groups)
    assert_array_equal(actual.images[-1].read().pixels, expected.images[-1].read().pixels)


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_archive_equals_directory(photos, archive_format, temporary_directory):
    data, expected = load_dataset(make_archive(photos, archive_format)), load_dataset(photos)
    assert_equal_datasets(data, expected)
    assert get_names(data) == [f"photos/{name}" for name in get_names(expected)]
    del data
    gc.collect()
    assert not list(temporary_directory.iterdir())


def test_split_directories_and_macos_metadata():
    make_photos(Path("set/train"))
    make_photos(Path("set/test"), seed=1)
    with zipfile.ZipFile(make_archive("set"), "a") as archive:
        for name in "__MACOSX/set/train/a/._0.png", ".DS_Store", "set/train/a/._0.png":
            archive.writestr(name, "metadata")
    data = load_dataset("archive.zip")
    assert_equal_datasets(data, load_dataset("set"))
    assert data.problems and not data.notes


@pytest.mark.parametrize("pattern", ["{class}/{group}.png", "photos/{class}/{group}.png"])
def test_pattern_may_include_the_wrapper_directory(photos, pattern):
    expected = load_dataset(photos, pattern="{class}/{group}.png")
    assert_equal_datasets(load_dataset(make_archive(photos), pattern=pattern), expected)


@pytest.mark.parametrize("csv_name", ["set/labels.csv", "set/meta/labels.csv"])
def test_csv_inside_archive_defines_labels(csv_name):
    for index, pixels in enumerate(IMAGES):
        save_image(Path(f"set/images/i{index}.png"), pixels)
    Path(csv_name).parent.mkdir(exist_ok=True)
    Path(csv_name).write_text("id,dx\n" + "".join(f"i{i},c{i % 3}\n" for i in range(12)))
    columns = {"file": "id", "label": "dx"}
    data = load_dataset(make_archive("set"), columns=columns)
    assert_equal_datasets(data, load_dataset(csv_name, columns=columns))
    assert get_names(data)[0] == "set/images/i0.png"
    with pytest.raises(InputError, match=f"^archive.zip/{csv_name}"):
        load_dataset("archive.zip")


def test_csv_cannot_list_files_outside_archive(photos):
    with zipfile.ZipFile("x.zip", "w") as archive:
        archive.writestr("labels.csv", f"file,label\n{photos}/a/0.png,a\n{photos}/b/0.png,b")
    with pytest.raises(InputError, match="outside the archive"):
        load_dataset("x.zip")


def test_objects_in_archive_have_member_names(photos, run_cli):
    for path in list(photos.glob("*/*.png")):
        labels = np.zeros((37, 45), np.uint8)
        labels[2:30, 2:20], labels[2:30, 24:40] = 1, 2
        save_image(path.with_stem(f"{path.stem}_mask"), labels)
    options = "task=extract", "descriptor=lbp", "protocol.masks=objects"
    run_cli(*options, "images=photos", "output_dir=expected")
    run_cli(*options, f"images={make_archive(photos)}", "output_dir=actual")
    actual, expected = (pd.read_csv(f"{name}/features.csv") for name in ("actual", "expected"))
    assert len(actual) == 36
    pd.testing.assert_frame_equal(actual, expected.assign(file="photos/" + expected.file))


def test_error_names_the_member(photos, temporary_directory):
    (photos / "a" / "0.png").write_text("not an image")
    with pytest.raises(InputError, match=r"^archive\.zip/photos/a/0\.png is damaged"):
        load_dataset(make_archive(photos))
    assert not list(temporary_directory.iterdir())


@pytest.mark.parametrize("name", ["../x.png", "/x.png", "a/../../x.png", "..\\x.png", "C:/x.png"])
def test_member_outside_directory_is_rejected(name):
    with zipfile.ZipFile("x.zip", "w") as archive:
        archive.writestr(name, "")
    with tarfile.open("x.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    for path in "x.zip", "x.tar":
        with pytest.raises(InputError, match=f"^{path} .* outside the extraction directory"):
            load_dataset(path)


def test_repeated_member_name_is_rejected():
    with tarfile.open("x.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("a/x.png"))
        archive.addfile(tarfile.TarInfo("./a/x.png"))
    with pytest.raises(InputError, match=r"a/x\.png occurs more than once"):
        load_dataset("x.tar")


def test_link_is_rejected():
    zip_info = zipfile.ZipInfo("a/x.png")
    zip_info.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile("x.zip", "w") as archive:
        archive.writestr(zip_info, "y.png")
    for path, kind in ("soft.tar", tarfile.SYMTYPE), ("hard.tar", tarfile.LNKTYPE):
        tar_info = tarfile.TarInfo("a/x.png")
        tar_info.type, tar_info.linkname = kind, "y.png"
        with tarfile.open(path, "w") as archive:
            archive.addfile(tar_info)
    for path in "x.zip", "soft.tar", "hard.tar":
        with pytest.raises(InputError, match=r"a/x\.png is a link"):
            load_dataset(path)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_USER_BYTES", 9999, "9,999 bytes"),
        ("MAX_MEMBERS", 5, "member count"),
        ("MIN_BYTES_FOR_RATIO", 0, "200 times"),
    ],
)
def test_archive_limits(photos, monkeypatch, archive_format, limit, value, message):
    (photos / "zeros.bin").write_bytes(bytes(10**7))
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(InputError, match=message):
        load_dataset(make_archive(photos, archive_format))


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_truncated_archive_is_rejected(photos, archive_format):
    path = Path(make_archive(photos, archive_format))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 1024 * 512])
    with pytest.raises(InputError, match="truncated"):
        load_dataset(path)


@pytest.mark.parametrize("is_truncated", [True, False])
def test_tar_with_missing_or_damaged_header_is_rejected(photos, is_truncated):
    path = Path(make_archive(photos, "tar"))
    with tarfile.open(path) as archive:
        offset = archive.getmembers()[-3].offset
    content = path.read_bytes()
    path.write_bytes(content[:offset] + (b"" if is_truncated else b"?" + content[offset + 1 :]))
    with pytest.raises(InputError, match="end-of-archive marker"):
        load_dataset(path)


def test_scratch_directory_is_removed_after_sigkill():
    script = """if True:
        import os
        from texbench.io.scratch_directory import ScratchDirectory
        scratch = ScratchDirectory()
        print(scratch.path, flush=True)
        os.kill(os.getpid(), 9)
    """
    # The cleanup process inherits stdout, so this call also waits for it.
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == -signal.SIGKILL
    assert not Path(process.stdout.strip()).exists()


def test_command_evaluates_replays_and_predicts_archive(photos, run_cli):
    make_archive(photos)
    run_cli("images=photos", "descriptor=lbp", "output_dir=expected")
    run_cli("images=archive.zip", "descriptor=lbp", "output_dir=run")
    run_cli("task=replay", "runs=run", "output_dir=replay")
    rates = [pd.read_csv(f"{name}/rates.csv").rate for name in ("expected", "run", "replay")]
    assert rates[0].tolist() == rates[1].tolist() == rates[2].tolist()
    run_cli("task=predict", "images=photos", "descriptor=lbp", "query=archive.zip", "output_dir=p")
    assert pd.read_csv("p/predictions.csv").file[0] == "photos/a/0.png"


def test_npy_files_equal_image_files(photos):
    for path in photos.glob("*/*.png"):
        (directory := Path("arrays", path.parent.name)).mkdir(parents=True, exist_ok=True)
        np.save(directory / path.stem, read_image(path))
    np.save(photos / "a" / "0_seg.npy", {"outlines": []})
    assert_equal_datasets(load_dataset("arrays"), load_dataset(photos))


@pytest.mark.parametrize("keys", [("images", "labels"), ("X", "y"), ("arr_0", "arr_1")])
@pytest.mark.parametrize(
    "labels", [LABELS, LABELS[:, None], np.eye(3)[LABELS], LABELS * 1.0, LABELS.astype("S")]
)
def test_npz_images_and_labels(keys, labels):
    np.savez_compressed("x.npz", **dict(zip(keys, (IMAGES, labels), strict=True)))
    data = load_dataset("x.npz")
    assert data.classes == ["0", "1", "2"] and not data.problems
    assert_array_equal(data.labels, LABELS)
    assert_array_equal([image.read().to_array() for image in data.images], IMAGES)


@pytest.mark.parametrize("band_axis", [1, -1])
@pytest.mark.parametrize("band_count", [2, 3, 4, 13])
def test_npz_bands(band_axis, band_count):
    stack = np.stack([IMAGES + band for band in range(band_count)], -1)
    stack[0, ..., -1] = 255  # in one image alone, this would be an alpha channel
    np.savez("x.npz", images=np.moveaxis(stack, -1, band_axis), labels=LABELS)
    assert_array_equal([image.read().pixels for image in load_dataset("x.npz").images], stack)


@pytest.mark.parametrize("keys", [("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("{}X", "{}Y")])
def test_npz_prefixes_define_split(keys):
    arrays = {}
    for subset, rows in ("test", slice(6, 9)), ("val", slice(9, 12)), ("train", slice(6)):
        arrays |= {keys[0].format(subset): IMAGES[rows], keys[1].format(subset): LABELS[rows]}
    np.savez("x.npz", **arrays)
    data = load_dataset("x.npz")
    splits = {item.name: [part.tolist() for part in item.splits[0]] for item in data.problems}
    assert splits == {"test": [[*range(6)], [6, 7, 8]], "val": [[*range(6)], [9, 10, 11]]}
    assert get_names(data)[7] == f"{keys[0].format('test')}[1]"
    assert_array_equal(data.images[7].read().to_array(), IMAGES[7])


def test_npz_groups_and_unlabelled_test_images():
    np.savez("x.npz", x_train=IMAGES, y_train=LABELS, groups_train=LABELS[::-1], x_test=IMAGES[:2])
    data = load_dataset("x.npz")
    assert_array_equal(data.groups, LABELS[::-1])
    assert not data.problems and "x_test" in data.notes[0]
    assert len(load_dataset("x.npz", Purpose.PREDICT).images) == 14


class FileCreator:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": np.array([FileCreator()] * 12)}, "labels contains pickled objects"),
        ({"labels": np.ones((12, 3))}, "multi-label"),
        ({"labels": LABELS[:5]}, "each of 12 images"),
        ({"labels": LABELS / 2}, "integers or strings, got 0.5"),
        ({"labels": LABELS, "y": LABELS}, "both labels and y"),
        ({"other": LABELS}, "got images, other"),
        ({"labels": LABELS, "images": np.zeros((12, 784))}, r"shape \(12, 784\)"),
        ({"labels": LABELS, "images": np.zeros((12, 28, 28, 28))}, "Volumes"),
    ],
)
def test_invalid_npz_is_rejected(arrays, message):
    np.savez("x.npz", **{"images": IMAGES} | arrays)
    with pytest.raises(InputError, match=rf"^x\.npz: .*{message}"):
        load_dataset("x.npz")
    assert not Path("unpickled").exists()
