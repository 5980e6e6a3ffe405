"""The conditions under which the splits of a large data set share one distance matrix."""

import pytest
from helpers import make_texture
from pandas.testing import assert_frame_equal

from texbench import CHLBP, LBP, Dataset, KernelRidge, Method, Protocol, Workspace, evaluate
from texbench.datasets.splitters import RandomSplits
from texbench.evaluation import cross_validation

LABELS = [0, 1] * 12
IMAGES = [make_texture(i, sigma=0.8 + 0.1 * label) for i, label in enumerate(LABELS)]


def make_protocol(train_per_class, repeats):
    splitter = RandomSplits(train_per_class=train_per_class, repeats=repeats)
    return Protocol.of(Dataset.from_arrays(IMAGES, LABELS), splitter)


@pytest.mark.parametrize(
    ("descriptor", "train_per_class", "max_image_count", "expected"),
    [
        (CHLBP(), 6, 24, True),  # the splits have 432 pairs, and the matrix has 288
        (CHLBP(), 3, 24, False),  # the splits have 252 pairs
        (CHLBP(), 6, 23, False),
        (LBP(8, 1), 6, 24, False),  # 10 features for 24 images
    ],
)
def test_large_matrix_is_shared_only_if_cheaper(
    monkeypatch, descriptor, train_per_class, max_image_count, expected
):
    monkeypatch.setattr(cross_validation, "MAX_MATRIX_IMAGES", 0)
    monkeypatch.setattr(cross_validation, "_MAX_LARGE_MATRIX_IMAGES", max_image_count)
    data = Workspace().load_splits(make_protocol(train_per_class, 2), 0)
    assert cross_validation.can_share_features(descriptor, data) is expected


def test_shared_matrix_gives_predictions_of_separate_fits(monkeypatch):
    method, protocol = Method(CHLBP(), KernelRidge()), make_protocol(6, 2)
    monkeypatch.setattr(cross_validation, "MAX_MATRIX_IMAGES", 0)
    monkeypatch.setattr(cross_validation, "_MAX_CONCURRENT_DISTANCES", 1)
    actual = evaluate(method, protocol).predictions
    monkeypatch.setattr(cross_validation, "_MAX_LARGE_MATRIX_IMAGES", 0)
    assert_frame_equal(actual, evaluate(method, protocol).predictions, rtol=1e-5)
