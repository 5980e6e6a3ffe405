"""The raw counts of LBP/VAR, against their definition in NumPy."""

import numpy as np
import pytest
from helpers import make_texture
from numpy.testing import assert_array_equal

from texbench import LBP, LBPVAR, InputError, sample_ring


def count_codes_and_steps(image, mask, points, radius):
    codes = LBP(points, radius).codes(image, mask=mask)
    variances = sample_ring(image.astype(float), points, radius).var(0) / image[mask].var()
    steps = np.clip(32 * (np.log2(variances + 1e-300) + 16), 0, 639).astype(int)
    return np.bincount((codes * 640 + steps)[codes >= 0], minlength=(points + 2) * 640)


@pytest.mark.parametrize("is_masked", [False, True])
def test_counts_match_definition(is_masked):
    images = [np.random.default_rng(0).integers(120, 123, (50, 61), np.uint8) for _ in range(2)]
    images[0][30:40, 30:40], images[0][10:12, 40:42] = 121, 255  # the first and the last step
    images[1][:, 30:] = np.random.default_rng(1).integers(0, 256, (50, 31))
    mask = np.indices((50, 61)).sum(0) >= 25 * is_masked
    expected = [count_codes_and_steps(image, mask, 8, 1) for image in images]
    assert expected[0].reshape(10, 640).sum(0)[[0, -1]].all()
    assert_array_equal(LBPVAR(8, 1).extract(images, [mask] * 2 if is_masked else None), expected)


def test_counts_are_invariant_to_gain_offset_and_rotation():
    image = make_texture(0).astype(float)
    counts = LBPVAR(8, 1).extract([image, image * 1e-3 + 50, np.rot90(image)])
    assert_array_equal(counts[1:], [counts[0]] * 2)


def test_outlier_that_distorts_the_variance_is_rejected():
    image = make_texture(0).astype(float)
    image[5, 5] = -1e9
    with pytest.raises(InputError, match="outlier value"):
        LBPVAR(8, 1).extract([image])
