"""The scan decodes each file once within a memory limit, and defers unneeded fingerprints."""

import gc
import pickle

import numpy as np
import pytest
from helpers import make_texture, save_image
from numpy.testing import assert_array_equal

from texbench import Dataset, InputError, read_image
from texbench.datasets import image_ref, pixel_buffer
from texbench.datasets.directory import DirectorySource
from texbench.datasets.duplicates import find_first_duplicates
from texbench.datasets.scan import Purpose

IMAGE_BYTES = 37 * 45


@pytest.fixture
def decoded_paths(monkeypatch):
    """Record the files that are decoded after the scan, with no buffer of another test alive."""
    paths, decode_image = [], image_ref.decode_image
    monkeypatch.setattr(pixel_buffer, "_live_buffers", type(pixel_buffer._live_buffers)())
    monkeypatch.setattr(
        image_ref, "decode_image", lambda *args: paths.append(args[1]) or decode_image(*args)
    )
    return paths


def load_dataset(directory, purpose=Purpose.EVALUATE, **options):
    return DirectorySource(str(directory), **options).load(1, purpose)


def test_extract_task_decodes_each_file_once(photos, decoded_paths, run_cli):
    run_cli("task=extract", "descriptor=lbp", f"images={photos}", "output_dir=out")
    assert len(np.load("out/features.npz")["features"]) == 18
    assert decoded_paths == []


def test_images_beyond_limit_are_decoded_again(photos, decoded_paths, monkeypatch):
    monkeypatch.setattr(pixel_buffer, "MAX_BYTES", 5 * IMAGE_BYTES)
    data = load_dataset(photos)
    for expected_count in 13, 13 + 18:  # the first read empties the buffer
        for ref in data.images:
            assert_array_equal(ref.read().to_array(), read_image(photos / ref.name))
        assert len(decoded_paths) == expected_count


def test_live_datasets_share_limit(photos, decoded_paths, monkeypatch):
    monkeypatch.setattr(pixel_buffer, "MAX_BYTES", 20 * IMAGE_BYTES)
    datasets = [load_dataset(photos), load_dataset(photos)]
    assert sorted(b.count_bytes() // IMAGE_BYTES for b in pixel_buffer._live_buffers) == [2, 18]
    datasets.clear()
    gc.collect()
    assert not pixel_buffer._live_buffers


def test_modified_file_is_rejected_while_buffered(photos, decoded_paths):
    data = load_dataset(photos)
    save_image(photos / data.images[0].name, make_texture(99))
    with pytest.raises(InputError, match="was modified during the run"):
        data.images[0].read()


@pytest.mark.parametrize("masks", [False, True])
def test_deferred_fingerprints_equal_scanned_fingerprints(photos, masks):
    save_image(photos / "a/1.png", read_image(photos / "a/0.png").astype(np.uint16) * 257)
    for path in list(photos.glob("*/*.png")):
        save_image(path.with_stem(f"{path.stem}_mask"), 255 * np.tri(37, 45, dtype=np.uint8))
    expected, actual = (
        load_dataset(photos, purpose, masks=masks) for purpose in (Purpose.TRAIN, Purpose.EXTRACT)
    )
    assert actual.digest == expected.digest
    assert [r.get_fingerprint() for r in actual.images] == [
        r.get_fingerprint() for r in expected.images
    ]
    assert find_first_duplicates(actual).tolist() == [0, 0, *range(2, 18)]


def test_dataset_can_be_pickled(image):
    data = pickle.loads(pickle.dumps(Dataset.from_arrays([image, image], ["a", "a"])))
    assert find_first_duplicates(data).tolist() == [0, 0]
