"""Custom patterns, declared as expressions or written in NumPy."""

import math

import numpy as np
import pytest
import reference
from helpers import make_texture
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data
from skimage.feature import local_binary_pattern

from texbench import (
    LBP,
    LBPVAR,
    Gaussian,
    InputError,
    Median,
    PatternDescriptor,
    Ring,
    WeightedLocalGrey,
    encode_ring,
    histograms,
    mean_over_image,
    sample_ring,
)
from texbench.descriptors._engine.counting import get_counter


def make_descriptor(formula, mapping="raw", **options):
    class CustomPattern(PatternDescriptor):
        def declare(self, ring):
            return histograms("X", ring, {"X": formula(ring).code(mapping)})

    return CustomPattern(8, 2, **options)


def sample_neighbours(image, radius=2, border=2):
    return reference.sample_ring(image, 8, radius, border)


def crop_centre(image, border=2, y=0, x=0):
    return reference.crop_shifted(image, border, y, x)


TIE_TOLERANCE = 1e-9


@pytest.mark.parametrize(
    ("formula", "numpy_formula"),
    [
        (
            lambda r: r.neighbours > r.centre,
            lambda x: sample_neighbours(x) > crop_centre(x) + TIE_TOLERANCE,
        ),
        (
            lambda r: r.neighbours - r.centre >= 5,
            lambda x: sample_neighbours(x) - crop_centre(x) >= 5 - TIE_TOLERANCE,
        ),
        (lambda r: r.neighbours <= 120, lambda x: sample_neighbours(x) <= 120 + TIE_TOLERANCE),
        (
            lambda r: r.neighbours >= 1.1 * r.centre,
            lambda x: sample_neighbours(x) >= 1.1 * crop_centre(x) - TIE_TOLERANCE,
        ),
        (
            lambda r: r.neighbours >= r.neighbours.turned(3),
            lambda x: sample_neighbours(x) >= np.roll(sample_neighbours(x), -3, 0) - TIE_TOLERANCE,
        ),
        (
            lambda r: r.neighbours >= r.pixel(-6, 4),
            lambda x: sample_neighbours(x, 2, 6) >= crop_centre(x, 6, -6, 4) - TIE_TOLERANCE,
        ),
        (
            lambda r: r.at(4.5).neighbours >= r.neighbours,
            lambda x: sample_neighbours(x, 4.5, 5) >= sample_neighbours(x, 2, 5) - TIE_TOLERANCE,
        ),
        (
            lambda r: r.neighbours >= r.after(Gaussian(1.5)).centre,
            lambda x: (
                sample_neighbours(x) >= crop_centre(ndimage.gaussian_filter(x, 1.5)) - TIE_TOLERANCE
            ),
        ),
        (
            lambda r: (r.after(Median(3)).neighbours >= r.centre) ^ (r.centre >= r.image_mean),
            lambda x: (
                (sample_neighbours(ndimage.median_filter(x, 3)) >= crop_centre(x) - TIE_TOLERANCE)
                ^ (crop_centre(x) >= x.mean())
            ),
        ),
        (
            lambda r: (
                abs(r.centre - r.neighbours) >= mean_over_image(abs(r.neighbours - r.centre)) / 2
            ),
            lambda x: (
                np.abs(sample_neighbours(x) - crop_centre(x))
                >= np.abs(sample_neighbours(x) - crop_centre(x)).mean() / 2
            ),
        ),
    ],
)
def test_declaration_matches_numpy_formula(image, formula, numpy_formula):
    expected = reference.encode_raw(numpy_formula(image.astype(float)))[0]
    for variant in image, np.dstack([image] * 3):
        assert np.sum(make_descriptor(formula).codes(variant) != expected) <= 1


def test_declared_lbp_matches_builtin_and_shares_its_pass(image):
    custom, builtin = (
        make_descriptor(lambda r: r.neighbours >= r.centre, "ri", grid=2),
        LBP(8, 2, 0, "ri", grid=2),
    )
    mask = image > 60
    assert_array_equal(custom.transform([image], [mask]), builtin.transform([image], [mask]))
    assert custom.get_feature_names_out()[-1] == "row1_col1_P8R2_X255"
    assert len(get_counter((custom._get_layout(), builtin._get_layout())).passes) == 1


@settings(max_examples=25)
@given(st.integers(-9, 9), st.integers(-9, 9), st.floats(0.01, 9), st.integers(3, 24))
def test_border_keeps_reads_in_bounds(down, right, radius, size):
    custom = make_descriptor(lambda r: r.at(radius).neighbours >= r.pixel(down, right))
    border = max(2, abs(down), abs(right), math.ceil(radius))
    if size <= 2 * border:
        with pytest.raises(InputError, match="too small"):
            custom.codes(np.ones((size, size)))
    else:
        assert_array_equal(
            custom.codes(np.ones((size, size))), np.full((size - 2 * border,) * 2, 255)
        )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda r: r.neighbours >= Ring(12, 1).neighbours, "ring lengths .* got 8 and 12"),
        (lambda r: r.neighbours * r.centre >= 0, "got an operand; use sample_ring"),
        (lambda r: abs(r.neighbours) >= 1, "abs must be a difference"),
        (lambda r: r.centre <= r.neighbours <= 9, "truth value of Bits"),
        (
            lambda r: r.neighbours >= r.after(WeightedLocalGrey(1)).centre,
            "differ in shape or scale",
        ),
        (
            lambda r: r.centre >= mean_over_image(r.centre - mean_over_image(r.centre)),
            "cannot be nested",
        ),
    ],
)
def test_invalid_declaration_raises_input_error(image, formula, message):
    with pytest.raises(InputError, match=message):
        make_descriptor(formula).transform([image])


@pytest.mark.parametrize(("points", "radius"), [(8, 1), (9, 2.5), (24, 3)])
@pytest.mark.parametrize("convert", [np.asarray, lambda x: x / 255, lambda x: x.astype("u2") * 9])
def test_sample_ring_and_encode_ring_reproduce_lbp(points, radius, convert):
    image, border = convert(data.camera()[:90, :101]), math.ceil(radius)
    samples = sample_ring(image, points, radius)
    assert_allclose(samples, reference.sample_ring(image * 1.0, points, radius), rtol=1e-7)
    for mapping in "riu2", "u2", "ri", "raw":
        codes = encode_ring(samples >= crop_centre(image, border), mapping)
        assert np.mean(codes != LBP(points, radius, mapping=mapping).codes(image)) < 1e-3


def test_sample_ring_is_exact_in_constant_region():
    for level in np.linspace(0.01, 1, 50):
        image = np.full((7, 7), level)
        image[3, 3] = 0
        assert (sample_ring(image, 24, 3) == level).all()


def test_sample_variance_matches_scikit_image():
    image = data.gravel()[:50, :50]
    expected = local_binary_pattern(image, 8, 1, "var")[1:-1, 1:-1]
    assert_allclose(sample_ring(image).var(0), expected, rtol=1e-3)


def test_lbp_var_matches_reference_within_quantisation_error():
    train, images = (
        [make_texture(seed, (90, 90)) for seed in range(3)],
        [make_texture(9, (90, 90), 1.3)],
    )
    builtin = LBPVAR(16, 2).fit(train, [0, 1, 0]).transform(images)
    assert np.abs(builtin - reference.compute_lbp_var(train, images, 16, 2, 16)).sum() < 0.05
