"""The run lengths and the kd-tree dictionary of scLBP."""

from collections import Counter

import numpy as np
import pytest
import reference
from helpers import force_float64, make_texture
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from texbench import SCLBP, InputError, sorted_runs
from texbench.descriptors import sclbp
from texbench.descriptors.run_lengths import compute_run_ids, get_run_table


def test_sorted_runs_match_paper_examples():
    assert sorted_runs("11001000") == ([3, 2], [2, 1])
    assert sorted_runs("00010111") == ([3, 1], [3, 1])
    assert sorted_runs("01100110") == ([2, 2], [2, 2])


@pytest.mark.parametrize("points", [8, 16])
def test_run_ids_are_rotation_invariant(points):
    rings = np.arange(2**points)
    rotated = (rings << 1 | rings >> points - 1) % 2**points
    assert_array_equal(compute_run_ids(rotated, points), compute_run_ids(rings, points))
    for ring in rings[:: 2**points // 256]:
        expected = reference.compute_run_lengths(ring >> np.arange(points) & 1)
        assert (
            get_run_table(points)[compute_run_ids(np.array([ring]), points)[0]].tolist() == expected
        )


@given(st.lists(st.integers(0, 1), min_size=4, max_size=32))
def test_runs_match_reference(bits):
    ring = np.array([int("".join(map(str, bits)), 2)])
    assert get_run_table(len(bits))[
        compute_run_ids(ring, len(bits))[0]
    ].tolist() == reference.compute_run_lengths(bits)


@pytest.mark.parametrize(
    ("points", "radius", "depth", "min_features", "split"),
    [(8, 1, 3, 1, "uniform"), (24, 3, 8, 30, "uniform"), (16, 2.5, 9, 10, "cycling")],
)
def test_sclbp_features_match_reference(points, radius, depth, min_features, split):
    train = [make_texture(seed, sigma=0.5 + seed % 2) for seed in range(4)]
    labels, images = ["b", "a", "b", "a"], [make_texture(9, (30, 33)), train[0]]
    settings = dict(sigma=0.8, depth=depth, min_features=min_features, split_rule=split)
    with force_float64():
        actual = SCLBP(points, radius, **settings).fit(train, labels).transform(images)
    assert_allclose(
        actual, reference.compute_sclbp(train, labels, images, points, radius, **settings)
    )


def test_sclbp_concatenates_rings():
    images, labels = [make_texture(0), make_texture(1)], [0, 1]
    parts = [SCLBP(*ring).fit_transform(images, labels) for ring in [(8, 1), (16, 3)]]
    assert_allclose(SCLBP((8, 16), (1, 3)).fit_transform(images, labels), np.hstack(parts) / 2**0.5)


def test_sclbp_counts_exceed_uint16_range():
    (rows,) = SCLBP(8, 1).extract([np.zeros((402, 402))])
    assert rows[:, 4].tolist() == [32767] * 4 + [400 * 400 - 4 * 32767]


@pytest.mark.parametrize("points", [16, 32])
@pytest.mark.parametrize("table_bits", [1, 17])
def test_sclbp_rows_sum_to_code_map_counts(points, table_bits, monkeypatch):
    monkeypatch.setattr(sclbp, "_MAX_TABLE_BITS", table_bits)
    image, descriptor = make_texture(0, (50, 60)), SCLBP(points, 3)
    mask = np.indices(image.shape).sum(0) > 20
    maps = descriptor.code_maps(image, mask)
    is_valid = maps["C"] >= 0
    ids = [compute_run_ids(maps[name][is_valid], points) for name in ("S", "M+", "M-")]
    actual = Counter()
    for *codes, count, _ in descriptor.extract([image], [mask])[0].tolist():
        actual[tuple(codes)] += count
    assert actual == Counter(zip(*ids, maps["C"][is_valid], strict=True))


def test_sclbp_requires_fit_with_labels(image):
    with pytest.raises(NotFittedError):
        SCLBP().transform([image])
    with pytest.raises(InputError, match="one label for each"):
        SCLBP().fit([image])
