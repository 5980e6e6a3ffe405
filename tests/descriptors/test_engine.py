"""Ring descriptors match the reference implementations and scikit-image."""

import math
from functools import cache

import numpy as np
import pytest
import reference
from helpers import force_float64, make_texture
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from skimage.feature import local_binary_pattern

import texbench
from texbench import CHLBP, CLBP, CRLBP, CSLBP, LBP, LTP, MRELBP, OCSCLBP
from texbench.descriptors._engine import kernel, passes, stack
from texbench.descriptors.ring_descriptor import count_histograms
from texbench.io.arrays import as_image

KINDS = ["CLBP", "CRLBP", "OCSCLBP", "CHLBP", "CLBC"]
LAYOUTS = ["S", "M", "M/C", "S/M", "S_M/C", "M_S/C", "S/M/C"]


@pytest.fixture(autouse=True, scope="module")
def float64_precision():
    """Force float64, which matches the reference exactly; test_precision.py covers float32."""
    with force_float64():
        yield


def assert_matches_reference(image, kind, layout, **settings):
    actual = getattr(texbench, kind)(histogram=layout, **settings).transform([image])[0]
    assert_array_equal(
        actual, reference.compute_completed_features(image, kind, layout, **settings)
    )


@pytest.mark.parametrize("conventions", ["exact", "paper"])
@pytest.mark.parametrize("alg", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_completed_descriptors_equal_the_reference(image, kind, alg, conventions):
    """Each case compiles kernels, so the two conventions alternate between the two layouts."""
    layouts = ("M_S/C", "signed"), ("S/M/C", "absolute")
    for points, radius in (8, 1), (16, 2), (24, 3):
        layout, magnitude = layouts[(radius + alg + (conventions == "paper")) % 2]
        settings = dict(points=points, radius=radius, alg=alg, magnitude=magnitude)
        assert_matches_reference(image, kind, layout, conventions=conventions, **settings)


@given(
    image=st.builds(make_texture, st.integers(0, 999), st.tuples(*[st.integers(15, 50)] * 2)),
    kind=st.sampled_from(KINDS),
    layout=st.sampled_from(LAYOUTS),
    points=st.integers(2, 16).map(lambda half: 2 * half),
    radius=st.sampled_from([0.5, 1, 1.5, 2, 2.5, math.sqrt(2), 3.7, 5]),
    alg=st.integers(0, 3),
    magnitude=st.sampled_from(["absolute", "signed"]),
    conventions=st.sampled_from(["exact", "paper"]),
)
def test_random_parameters_match_reference(image, kind, layout, **settings):
    assert_matches_reference(image, kind, layout, **settings)


@pytest.mark.parametrize("conventions", ["exact", "paper"])
@pytest.mark.parametrize("points", [4, 5, 9, 31, 32])
def test_lbp_equals_the_reference(image, points, conventions):
    for alg in range(4):
        settings = dict(points=points, radius=2, alg=alg, conventions=conventions)
        expected = reference.compute_completed_features(
            image, "CLBP", "S", magnitude="absolute", **settings
        )
        assert_array_equal(LBP(**settings).transform([image])[0], expected)


def test_paper_conventions_match_reference_on_constant_image():
    settings = dict(points=16, radius=2, alg=0, magnitude="absolute", conventions="paper")
    assert_matches_reference(np.full((12, 12), 9), "CLBP", "S_M", **settings)


@pytest.mark.parametrize("seed", range(12))
def test_paper_conventions_match_reference_for_pixels_at_mean(seed):
    half = make_texture(seed, (32, 64)) // 4 + 90
    settings = dict(points=8, radius=1, alg=0, magnitude="signed", conventions="paper")
    assert_matches_reference(np.vstack([half, 240 - half[::-1]]), "CLBP", "C", **settings)


def test_hybrid_code_matches_equation_16(image):
    first = CLBP(16, 2, alg=3, magnitude="signed").code_maps(image)
    second, hybrid = OCSCLBP(16, 2, alg=3).code_maps(image), CHLBP(16, 2).code_maps(image)
    for name in "SM":
        assert_array_equal(hybrid[name], first[name] * (16 // 2 + 2) + second[name])


@pytest.mark.parametrize(("points", "radius"), [(8, 2), (16, 2.5), (24, 3)])
def test_baselines_equal_the_reference(image, points, radius):
    for x in image, np.full((12, 12), 3):
        actual = CSLBP(points, radius, 0.02).transform([x])[0]
        assert_array_equal(actual, reference.compute_cs_lbp(x, points, radius, 0.02))
        assert_array_equal(
            LTP(points, radius).transform([x])[0], reference.compute_ltp(x, points, radius, 5)
        )
    actual = MRELBP(points).transform([image])[0]
    assert_allclose(actual, reference.compute_mrelbp(image, points, (2, 4, 6, 8)), rtol=1e-12)


@pytest.mark.parametrize("shape", [(37, 45), (17, 70)])
def test_multi_scale_chlbp_equals_the_reference(shape):
    image = make_texture(3, shape)
    assert_allclose(
        texbench.MultiScaleCHLBP().transform([image])[0], reference.compute_ms_chlbp(image)
    )


@pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern`")
@pytest.mark.parametrize(("points", "radius"), [(8, 1), (16, 2), (24, 3), (12, 2.5)])
@pytest.mark.parametrize(
    ("mapping", "method"),
    [("riu2", "uniform"), ("u2", "nri_uniform"), ("ri", "ror"), ("raw", "default")],
)
def test_lbp_equals_scikit_image_away_from_ties_and_borders(mapping, method, points, radius):
    image = make_texture(1) + np.random.default_rng(1).random((37, 45))
    border = math.ceil(radius)
    d = reference.sample_ring(image, points, radius) - reference.crop_shifted(image, border)
    is_untied = np.abs(d).min(0) > 1e-2  # scikit-image rounds its coordinates to five decimals
    expected = reference.crop_shifted(local_binary_pattern(image, points, radius, method), border)
    assert is_untied.mean() > 0.9
    assert_array_equal(
        LBP(points, radius, mapping=mapping).codes(image)[is_untied], expected[is_untied]
    )


@pytest.mark.parametrize(("mapping", "bins"), [("riu2", 10), ("u2", 59), ("ri", 36), ("raw", 256)])
def test_histograms_count_the_code_map(image, mapping, bins):
    lbp = LBP(mapping=mapping)
    values = [int(name.removeprefix("P8R1_S")) for name in lbp.get_feature_names_out()]
    assert len(values) == bins
    assert_allclose(lbp.transform([image])[0], [np.mean(lbp.codes(image) == v) for v in values])


@pytest.mark.parametrize("points", [16, 24, 32])
def test_raw_codes_do_not_overflow(points):
    assert LBP(points, 2, mapping="raw").codes(np.ones((5, 5))).tolist() == [[2**points - 1]]


@pytest.mark.parametrize("descriptor", [LBP(), LBP(24, 3, alg=3), CHLBP(), CRLBP(16, 2.5)])
def test_constant_image_features_are_independent_of_grey_level(descriptor):
    first, *others = descriptor.transform([np.full((9, 9), v / 255) for v in range(256)])
    assert_array_equal(others, [first] * 255)


def test_constant_region_sets_all_bits_at_every_grey_level():
    for v in range(256):
        image = np.pad(np.full((7, 7), v / 255), 2, constant_values=1)
        assert LBP(24, 3).codes(image)[2, 2] == 24


@pytest.mark.parametrize("has_funnel_shift", [False, True])
@pytest.mark.parametrize("points", [5, 12])
def test_both_bit_packings_match_numpy(monkeypatch, has_funnel_shift, points):
    class NegatedDifferences(texbench.PatternDescriptor):
        def declare(self, ring):
            bits = -(ring.neighbours - ring.centre) >= 0
            return texbench.histograms("N", ring, {"N": bits.code("raw")})

    monkeypatch.setattr(kernel, "HAS_FUNNEL_SHIFT", has_funnel_shift)
    monkeypatch.setattr(passes, "_get_pass", cache(passes.Pass))
    for image in make_texture(0).astype(float), np.zeros((5, 5)):  # -0.0 >= 0 is true
        flags = texbench.sample_ring(image, points, 1) <= image[1:-1, 1:-1]
        expected = np.tensordot(2 ** np.arange(points), flags, 1)
        assert_array_equal(NegatedDifferences(points).codes(image), expected)


def test_shared_pass_matches_separate_passes(image):
    descriptors = [CHLBP(8, 1, alg, layout) for alg in range(4) for layout in LAYOUTS]
    descriptors += [
        LBP(),
        CLBP(8, 1),
        CRLBP(8, 1),
        LBP(grid=2),
        LTP(8, 1),
        CLBP(8, 1, conventions="paper"),
    ]
    for descriptor, counts in zip(
        descriptors, count_histograms(descriptors, [as_image(image)]), strict=True
    ):
        assert_array_equal(descriptor.features(counts), descriptor.transform([image]))


@pytest.mark.parametrize("thread_count", [1, 3])
def test_row_bands_match_whole_image_result(monkeypatch, thread_count):
    image, mask = make_texture(2, (150, 41)), np.ones((150, 41), bool)
    mask[60:70, 10:20] = False
    descriptors = [CHLBP(grid=(3, 2)), CRLBP(conventions="paper"), MRELBP(), LTP(), CSLBP()]
    descriptors += [texbench.MultiScaleCHLBP()]

    def compute_results():
        vectors = [d.transform([image, image], [None, mask]) for d in descriptors]
        return [*vectors, CHLBP(n_jobs=thread_count).codes(image, "M")]

    unbanded = compute_results()
    monkeypatch.setattr(stack, "TILE_PIXELS", 500)
    monkeypatch.setattr(stack, "LARGE_IMAGE_PIXELS", 1000)
    for descriptor in descriptors:
        descriptor.n_jobs = thread_count
    for banded, expected in zip(compute_results(), unbanded, strict=True):
        assert_allclose(banded, expected, rtol=1e-12)
