"""Near-duplicate detection, and its effect on drawn and predefined splits."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import save_image
from PIL import Image
from scipy import ndimage

from texbench import (
    LBP,
    Dataset,
    Folds,
    GivenSplits,
    GroupsOut,
    Protocol,
    RandomSplits,
    evaluate,
    train,
)
from texbench.datasets import matching
from texbench.datasets.near_duplicates import cluster_near_duplicates
from texbench.kernels.hamming import find_nearest_signatures


def make_noise(seed, shape=(64, 64), sigma=1.5):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return np.clip(128 + 35 * field / field.std(), 0, 255).astype(np.uint8)


def compress_jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file))


def crop_center(pixels, shape, shift=0):
    top, left = (np.array(pixels.shape) - shape) // 2
    return pixels[top:, left + shift :][: shape[0], : shape[1]]


def get_clusters(images, thread_count=1):
    data = Dataset.from_arrays(images, [0] * len(images))
    return cluster_near_duplicates(data, thread_count).cluster_ids.tolist()


def split_arrays(arrays, splitter=None, **options):
    protocol = Protocol.of(arrays, splitter, **options)
    return protocol.split_dataset(protocol.source, 0)


COPY_FUNCTIONS = {
    "flip": lambda scene, shape: crop_center(scene, shape)[::-1],
    "transposition": lambda scene, shape: crop_center(scene, shape).T,
    "rotation": lambda scene, shape: crop_center(ndimage.rotate(scene, 37, reshape=False), shape),
    "black_corners": lambda scene, shape: ndimage.rotate(
        crop_center(scene, shape), 115, reshape=False
    ),
    "enlarged_canvas": lambda scene, shape: ndimage.rotate(crop_center(scene, shape), 200),
    "half_overlap": lambda scene, shape: crop_center(scene, shape, shape[1] // 2),
    "combined": lambda scene, shape: crop_center(
        ndimage.rotate(scene, 70, reshape=False), shape, shape[1] // 4
    )[::-1],
}


@pytest.mark.parametrize("shape", [(48, 48), (64, 96), (128, 128)])
@pytest.mark.parametrize("kind", COPY_FUNCTIONS)
def test_compressed_copies_join_only_their_original(kind, shape):
    scenes = [make_noise(seed, (260, 260)) for seed in range(8)]
    originals = [crop_center(scene, shape) for scene in scenes]
    copies = [compress_jpeg(COPY_FUNCTIONS[kind](scene, shape)) for scene in scenes]
    assert get_clusters(originals + copies) == [*range(8)] * 2


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: np.dstack([x, x // 2, 255 - x]),
        lambda x: x.astype(np.uint16) * 13 + 30000,
        lambda x: x * 1e-9 + 1,
        lambda x: np.dstack([x.astype(np.uint16) * band for band in range(1, 7)]),
        lambda x: np.ma.array(x, mask=np.hypot(*np.indices(x.shape) - 31.5) > 28),
    ],
    ids=["rgb", "uint16", "float", "multiband", "masked"],
)
def test_overlapping_flipped_copies_are_found_in_every_image_type(convert):
    scenes = [make_noise(seed, (64, 80)) for seed in range(6)]
    images = [scene[:, :64] for scene in scenes] + [scene[::-1, 16:] for scene in scenes]
    assert get_clusters([convert(image) for image in images]) == [*range(6)] * 2


def test_distinct_images_with_equal_black_corners_are_not_joined():
    images = [ndimage.rotate(make_noise(seed), 30, reshape=False) for seed in range(20)]
    assert get_clusters(images) == [*range(20)]


def test_flips_of_images_too_small_for_keypoints_are_found():
    images = [make_noise(seed, (16, 16), 0.7) for seed in range(6)]
    assert get_clusters(images + [np.rot90(image) for image in images]) == [*range(6)] * 2


@pytest.mark.parametrize("shape", [(1, 1), (1, 9000), (3000, 2), (17, 17), (70, 70)])
def test_constant_images_of_any_shape_are_not_joined(shape):
    assert get_clusters([np.full(shape, value, np.uint8) for value in (0, 9, 255)]) == [0, 1, 2]


def test_disjoint_tiles_of_a_pattern_with_a_long_period_are_not_joined():
    scene = np.tile(make_noise(0, (27, 27)), (3, 20)) + 0.3 * make_noise(1, (81, 540))
    tiles = [scene[:64, left : left + 64] for left in range(0, 256, 64)]
    assert get_clusters([*tiles, make_noise(2)]) == [*range(5)]


def test_exact_copies_do_not_hide_an_overlap_at_any_thread_count():
    images = []
    for seed in range(40):
        scene = make_noise(seed, (64, 90))
        for patch in scene[:, :64], scene[:, 26:]:
            images += [np.rot90(patch, turns) for turns in range(4)]
    assert get_clusters(images) == get_clusters(images, 3) == np.repeat(range(40), 8).tolist()


@pytest.mark.parametrize("noise_weight", [0.15, 0.3, 0.5])
@pytest.mark.parametrize("is_periodic", [False, True])
def test_similar_images_do_not_chain_and_their_flips_are_grouped(is_periodic, noise_weight):
    rows, columns = np.indices((64, 64))
    template = 128 + 70 * np.sin(rows * 0.8) * np.sin(columns * 0.7)
    template = template if is_periodic else make_noise(99)
    images = [template + noise_weight * make_noise(seed) for seed in range(30)]
    clusters = get_clusters(images + [image[:, ::-1] for image in images])
    assert clusters[:30] == clusters[30:]
    is_nearly_identical = is_periodic and noise_weight < 0.2
    assert np.bincount(clusters).max() <= (15 if is_nearly_identical else 2)


def test_nearest_signatures_equal_exhaustive_search():
    rng = np.random.default_rng(0)
    bits = np.tile(rng.random((50, 256)) < 0.5, (4, 1)) ^ (rng.random((200, 256)) < 0.05)
    labels, components = np.arange(200, dtype=np.int32) % 2, np.arange(200, dtype=np.int32) % 100
    expected = (bits[:, None] != bits).sum(2)
    expected[(labels[:, None] != labels) | (components[:, None] == components)] = 256
    signatures = np.packbits(bits, axis=1).view(np.uint64)
    nearest, distances = find_nearest_signatures(signatures, labels, components, 200, 2)
    np.testing.assert_equal(nearest, expected.argmin(1))
    np.testing.assert_equal(distances, expected.min(1))


def make_near_duplicates(seeds):
    """Return three images per seed: a texture, a darker copy and a copy shifted by 0.7 pixels."""
    images = []
    for image in map(make_noise, seeds):
        images += [image, (image * 0.7).astype(np.uint8), ndimage.shift(image, 0.7, mode="nearest")]
    return images


@pytest.mark.parametrize("splitter", [None, RandomSplits(4), Folds(3)])
def test_splits_do_not_separate_near_duplicates(splitter, monkeypatch):
    monkeypatch.setattr(matching, "_CHUNK_SIZE", 4)
    arrays = make_near_duplicates(range(10)), np.repeat([0, 1], 15)
    data = split_arrays(arrays, splitter)
    assert data.groups.tolist() == np.repeat(range(10), 3).tolist()
    assert "30 images in 10 groups" in data.notes[-1]
    for train_indices, test_indices in data.problems[0].splits:
        assert not set(train_indices // 3) & set(test_indices // 3)
        assert set(test_indices // 15) == {0, 1}
    assert split_arrays(arrays, splitter, group_retakes=False).groups is None


def test_class_of_one_flipped_image_is_split_per_image(run_cli):
    images = make_near_duplicates(range(4)) + [np.rot90(make_noise(9), k) for k in range(3)]
    for i, image in enumerate(images):
        save_image(Path("set", "many" if i < 12 else "one", f"{i}.png"), image)
    output = run_cli("images=set", "output_dir=on")
    assert "near-duplicates of one would leave too few groups" in output
    assert re.search("<h2>Examples of near-duplicates", Path("on/report.html").read_text())
    run_cli("images=set", "protocol.group_retakes=false", "output_dir=off")
    assert not pd.read_csv("off/rates.csv")["protocol.group_retakes"].any()


def make_grouped_arrays():
    """Return 16 images in 8 groups of 2, where image 2 is a flip of image 0."""
    images = [make_noise(seed) for seed in range(16)]
    images[2] = images[0][::-1]
    return images, np.arange(16) // 8, np.arange(16) // 2


def test_groups_that_share_near_duplicates_are_merged():
    data = split_arrays(make_grouped_arrays())
    assert data.groups.tolist() == [0, 0, 0, 0, *np.repeat(range(1, 7), 2)]
    assert "merge 8 groups into 7" in data.notes[-1]


@pytest.mark.parametrize("splitter", [GroupsOut(), Folds(8)])
def test_required_groups_stay_and_leaked_training_images_are_removed(splitter):
    arrays = make_grouped_arrays()
    data = split_arrays(arrays, splitter)
    np.testing.assert_equal(data.groups, arrays[2])
    assert sorted(data.problems[0].test_indices) == [*range(16)]
    for train_indices, test_indices in data.problems[0].splits:
        expected = {2} if 0 in test_indices else {0} if 2 in test_indices else set()
        assert set(range(16)) - {*train_indices, *test_indices} == expected


def make_given_split(test_images):
    images = [make_noise(seed) for seed in range(4)] + test_images
    splitter = GivenSplits([(range(4), range(4, len(images)))])
    return Protocol.of((images, np.arange(len(images)) % 2), splitter)


def test_given_split_excludes_copies_and_keeps_the_rate_as_given():
    protocol = make_given_split([make_noise(0), make_noise(1).T, make_noise(7), make_noise(3).T])
    cleaned, original = evaluate(LBP(), protocol).scores
    assert [s.case.problem.name for s in (cleaned, original)] == ["given", "given as given"]
    assert cleaned.case.problem.test_indices.tolist() == [6]
    assert original.case.problem.test_indices.tolist() == [4, 5, 6, 7]
    assert "No test image remains of 1." in cleaned.case.data.description[-1]
    assert len(protocol.select_training_set(protocol.source, 0).images) == 4


def test_given_split_without_copies_is_unchanged():
    (score,) = evaluate(LBP(), make_given_split([make_noise(7), make_noise(8)])).scores
    assert score.case.problem.test_indices.tolist() == [4, 5]


def test_given_split_of_only_copies_is_reported_as_given():
    (score,) = evaluate(LBP(), make_given_split([make_noise(0).T, make_noise(1).T])).scores
    assert score.case.problem.has_leakage
    assert "None remains" in score.case.data.description[-1]


def test_flipped_copies_do_not_lower_novelty_threshold():
    originals = [make_noise(seed) for seed in range(20)]
    images = [copy for x in originals for copy in (x, x[::-1], np.rot90(x), x.T)]
    new_images = [make_noise(seed) for seed in range(100, 140)]
    assert train("chlbp", (images, ["one"] * 80)).classify(new_images).known.mean() > 0.8
