"""The strength and seeding of the degradations."""

import numpy as np
import pytest
from helpers import make_texture
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from texbench import Degradation
from texbench.datasets.degraded import degrade_ref
from texbench.datasets.image_ref import ImageRef
from texbench.io.arrays import as_image

IMAGE = make_texture(0, (200, 200))


def degrade_array(array, kind, strength, seed=0):
    image_ref = ImageRef.from_image("image", as_image(array))
    return degrade_ref(image_ref, Degradation(kind, strength), seed).read(color=False).to_array()


def test_degradations_have_the_specified_strength():
    assert_allclose((degrade_array(IMAGE, "noise", 0.5) - IMAGE).std(), IMAGE.std() / 2, rtol=0.02)
    assert_allclose(np.mean(degrade_array(IMAGE, "salt_pepper", 0.1) != IMAGE), 0.1, rtol=0.05)
    expected = ndimage.gaussian_filter(IMAGE.astype(float), 2).round()
    assert_array_equal(degrade_array(IMAGE, "blur", 2), expected)
    assert_array_equal(degrade_array(IMAGE, "noise", 0.001), IMAGE)


def test_noise_depends_on_the_seed():
    first, repeated, second = (degrade_array(IMAGE, "noise", 1, seed) for seed in (0, 0, 1))
    assert_array_equal(first, repeated)
    assert (first != second).mean() > 0.9


@pytest.mark.parametrize(
    ("max_value", "expected"), [(0.9, 1), (200, 255), (4000, 4095), (40000, 65535)]
)
def test_salt_is_the_maximum_of_the_bit_depth(max_value, expected):
    image = np.linspace(max_value / 2, max_value, 900).reshape(30, 30)
    assert degrade_array(image, "salt_pepper", 0.5).max() == expected
