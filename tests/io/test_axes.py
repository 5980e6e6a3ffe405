"""Band axes and alpha bands of arrays: no band is lost, and an ambiguous shape is an error."""

import numpy as np
import pytest
from helpers import make_texture
from numpy.testing import assert_allclose, assert_array_equal

from texbench import LBP, InputError, as_image


def make_bands(band_count, shape=(40, 44)):
    return np.dstack([make_texture(i, shape, 0.6 + 0.2 * i) for i in range(band_count)])


@pytest.mark.parametrize("shape", [(64, 64, 6), (64, 64, 13), (40, 44, 3), (40, 44)])
def test_one_image_is_not_read_as_a_stack(shape):
    with pytest.raises(InputError, match=r"pass \["):
        LBP().transform(np.zeros(shape))


@pytest.mark.parametrize("shape", [(100, 8, 8), (37, 37, 45), (200, 64, 48)])
def test_stack_of_grey_images_is_accepted(shape):
    assert len(LBP().transform(np.zeros(shape))) == shape[0]


@pytest.mark.parametrize("band_count", [2, 4, 6, 13])
@pytest.mark.parametrize("band_axis", [0, -1], ids=["planar", "interleaved"])
def test_every_band_is_described(band_count, band_axis):
    bands = make_bands(band_count)
    expected = LBP().transform(list(np.moveaxis(bands, -1, 0))).reshape(1, -1) / band_count
    assert_allclose(LBP().transform([np.moveaxis(bands, -1, band_axis)]), expected)


def test_ambiguous_band_axis_must_be_stated():
    cube = make_bands(35)
    with pytest.raises(InputError, match="band_axis"):
        LBP().transform([cube])
    assert LBP().transform([as_image(cube, band_axis=-1)]).shape == (1, 35 * 10)


@pytest.mark.parametrize("band_count", [1, 3])
def test_opacity_is_a_mask_and_not_a_band(band_count):
    pixels, alpha = make_bands(band_count), np.full((40, 44), 255, np.uint8)
    assert_array_equal(LBP().transform([np.dstack([pixels, alpha])]), LBP().transform([pixels]))
    alpha[:, :9], alpha[:, 9] = 0, 60
    expected = LBP().transform([pixels[:, 10:]])
    assert_array_equal(LBP().transform([np.dstack([pixels, alpha])]), expected)


def test_sparse_saturated_measurement_is_not_opacity():
    bands = make_bands(4)
    bands[..., 3] = (4 * (bands[..., 3] - 120.0)).clip(0, 255)
    assert bands[..., 3].max() == 255
    assert as_image(bands, alpha=True).band_count == 4
