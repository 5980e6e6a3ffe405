"""A constant image has the same features at every level, whatever the rounding of its mean."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from texbench import CLBP, MRELBP


@pytest.mark.parametrize("descriptor", [CLBP(8, 1), MRELBP(radius=2)], ids=["CLBP", "MRELBP"])
@pytest.mark.parametrize("level", [0.1, 0.7, -1234.567])
def test_constant_float_image_matches_constant_integer_image(descriptor, level):
    expected = descriptor.transform([np.full((3000, 50), 7.0)])
    assert_array_equal(descriptor.transform([np.full((3000, 50), level)]), expected)
