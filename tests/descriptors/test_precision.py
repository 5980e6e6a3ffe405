"""float32 approximates float64, preserves the invariances, and falls back to float64."""

import math
import operator
import platform
import subprocess
import sys
import tracemalloc
from fractions import Fraction
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import force_float64, make_texture
from llvmlite.binding import get_host_cpu_features
from numba.core.dispatcher import Dispatcher
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data

from texbench import (
    CHLBP,
    CLBP,
    CRLBP,
    CSLBP,
    LBP,
    LTP,
    MRELBP,
    SCLBP,
    InputError,
    MultiScaleCHLBP,
    PatternDescriptor,
    Ring,
    histograms,
    mean_over_image,
)
from texbench.descriptors._engine.filtering import apply_filter_chains
from texbench.descriptors._engine.program import Program
from texbench.descriptors._engine.scaling import is_relative
from texbench.descriptors._engine.stack import map_stacks
from texbench.descriptors.filters import Gaussian, Median
from texbench.io.arrays import as_image

PHOTOS = data.camera(), data.moon(), data.brick(), data.cell(), data.astronaut()
CROPS = [
    x[y : y + 128, z : z + 128] for x in PHOTOS for y in (0, 96, 192, 288) for z in (0, 192, 288)
]
DESCRIPTORS = [
    LBP(24, 3),
    CHLBP(8, 1),
    CHLBP(),
    CLBP(16, 2),
    CRLBP(),
    LTP(),
    MRELBP(),
    MultiScaleCHLBP(),
]


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
def test_float32_matches_float64_and_preserves_invariances(descriptor):
    features = descriptor.transform(CROPS)
    with force_float64():
        assert np.abs(features - descriptor.transform(CROPS)).sum(1).max() <= 0.002
    for transform in np.rot90, lambda x: x * 0.37 + 11.3, lambda x: x.astype(np.uint16) * 257:
        assert_array_equal(descriptor.transform([transform(x) for x in CROPS[:48]]), features[:48])


def test_typical_image_uses_float32(monkeypatch):
    float_types, original = set(), Program.get_row_function
    monkeypatch.setattr(
        Program, "get_row_function", lambda *x: float_types.add(x[2]) or original(*x)
    )
    CHLBP().transform([data.gravel()])
    assert float_types == {np.float32}


def make_low_contrast_image(case):
    image = make_texture(0, (128, 128)) + np.random.default_rng(0).random((128, 128))
    if case == "ramp":
        return image + 1e7 * np.linspace(0, 1, 128)[:, None] ** 40
    if case == "corner":
        image[:30, :30] = 100 + image[:30, :30] * 1e-6
    if case == "hot_pixel":
        image[60, 60] = 1e9
    return image + 1e13 if case == "large_offset" else image


@pytest.mark.parametrize("case", ["ramp", "corner", "hot_pixel", "large_offset"])
def test_low_contrast_detail_uses_float64(case):
    images = [make_low_contrast_image(case), data.gravel()[:128, :128] * 1.0]
    features = LBP(16, 2).transform(images)
    assert_array_equal(features[1:], LBP(16, 2).transform(images[1:]))
    with force_float64():
        assert_array_equal(features[:1], LBP(16, 2).transform(images[:1]))


def test_threshold_near_frequent_grey_level_is_resolved():
    image = np.full((100, 100), 100.0)
    image[0] = np.linspace(0, 200, 100)
    image[1, 0] = 100.01  # the mean is a millionth above 100
    assert CLBP(8, 1).codes(image, "C").sum() == 0
    assert CLBP(8, 1, histogram="C").transform([image]).tolist() == [[1, 0]]


# Each formula returns the two sides of a comparison, for operands or for arrays of fractions.
# `x.number` parses a decimal constant, and `x.level` is a frequent grey level.
FORMULAS = [
    lambda x: (x.neighbours, x.level),
    lambda x: (x.neighbours - x.level, 0),
    lambda x: (x.neighbours - x.centre, 1),
    lambda x: (x.neighbours + x.number("1000.1"), x.centre + x.number("1001.1")),
    lambda x: (x.neighbours * x.number("0.1"), x.level * x.number("0.1")),
    lambda x: (x.neighbours * x.number("1e-15"), x.level * x.number("1e-15")),
    lambda x: ((x.neighbours - x.centre) / 10**15, 0),
    lambda x: (x.neighbours * 3 - x.centre, 2 * x.level),
    lambda x: (x.block_mean + x.number("0.1") + x.number("0.2"), x.level + x.number("0.3")),
    lambda x: (x.median, x.level),
    lambda x: (x.image_mean, x.level),
    lambda x: (x.centre + x.number("0.1"), x.average(x.centre + x.number("0.1"))),
]


class LevelPattern(PatternDescriptor):
    """The bit counts of each formula under each comparison operator."""

    def __init__(self, level=0, points=8, radius=1):
        super().__init__(points, radius)
        self.level = level

    def declare(self, ring):
        terms = SimpleNamespace(
            neighbours=ring.neighbours,
            centre=ring.centre,
            block_mean=ring.block_mean,
            median=ring.after(Median(3)).centre,
            image_mean=ring.image_mean + 0 * ring.centre,
            average=mean_over_image,
            number=float,
            level=self.level,
        )
        codes = {
            name: compare(*formula(terms)).code("count")
            for name, (formula, compare) in COMPARISONS.items()
        }
        return histograms("_".join(codes), ring, codes)


COMPARISONS = {
    f"{compare.__name__}{letter}": (formula, compare)
    for letter, formula in zip("ABCDEFGHIJKL", FORMULAS, strict=True)
    for compare in (operator.ge, operator.gt, operator.le, operator.lt)
}


def compute_exact_terms(image, level):
    """Return the terms of `LevelPattern` as fractions. Only the square root of 1/2 is rounded."""
    pixels = np.vectorize(Fraction, [object])(image.astype(object))
    if pixels.ndim == 3:
        pixels = (pixels * [299, 587, 114]).sum(2) / 1000
    height, width = pixels.shape
    block = {
        (y, x): pixels[1 + y : height - 1 + y, 1 + x : width - 1 + x]
        for y in (-1, 0, 1)
        for x in (-1, 0, 1)
    }
    centre, root = block[0, 0], Fraction(math.isqrt(2 * 10**60), 2 * 10**30)
    axial = [block[offset] for offset in ((0, 1), (1, 0), (0, -1), (-1, 0))]
    half = Fraction(1, 2)  # root**2, which keeps ties between diagonal samples exact
    diagonal = [
        (3 * half - 2 * root) * centre
        + (root - half) * (block[y, 0] + block[0, x])
        + half * block[y, x]
        for y in (-1, 1)
        for x in (-1, 1)
    ]
    return SimpleNamespace(
        neighbours=np.array(axial + diagonal),
        centre=centre[None],
        block_mean=sum(block.values())[None] / 9,
        median=np.sort(list(block.values()), 0)[4:5],
        image_mean=np.full((1, *centre.shape), pixels.sum() / pixels.size),
        average=lambda values: values.sum() / values.size,
        number=Fraction,
        level=Fraction(level),
    )


@pytest.mark.parametrize(
    ("level", "dtypes"), [(100, "u1 u2 f4 f8"), (60001, "u2 f4"), (1e7 + 0.1, "f8"), (0, "i2 f8")]
)
def test_comparisons_with_levels_match_exact_arithmetic(level, dtypes):
    rng, descriptor = np.random.default_rng(0), LevelPattern(level)
    for dtype, band_count, spread in product(dtypes.split(), (1, 3), (0, 1, 3, 11, 90)):
        steps = rng.integers(-spread, min(spread, 1) + 1, (9, 10, band_count))
        steps[rng.random((9, 10)) < 0.6] = 0
        image = (level + steps).astype(dtype).squeeze()
        terms, maps = compute_exact_terms(image, level), descriptor.code_maps(image)
        expected_counts = []
        for name, (formula, compare) in COMPARISONS.items():
            bits = compare(*formula(terms))
            assert_array_equal(maps[name], bits.sum(0), f"{name}, {dtype}, {band_count}, {spread}")
            expected_counts += np.bincount(bits.sum(0).ravel(), minlength=len(bits) + 1).tolist()
        expected = np.divide(expected_counts, sum(expected_counts))
        assert_allclose(descriptor.transform([image])[0], expected, rtol=1e-12)


def test_large_constant_image_ties_with_its_mean():
    maps = LevelPattern(1e7 + 0.1).code_maps(np.full((1500, 400), 1e7 + 0.1))
    for letter in "KL":
        assert (maps[f"ge{letter}"] & maps[f"le{letter}"]).all()


def test_abs_rejects_a_level_with_a_small_coefficient():
    with pytest.raises(InputError, match="must be a difference"):
        abs(Ring(8, 1).neighbours * 1e-10)


@pytest.mark.parametrize(
    "descriptor", [*DESCRIPTORS, CSLBP(), SCLBP(), *(CHLBP(alg=alg) for alg in range(4))]
)
def test_built_in_comparisons_do_not_require_float64(descriptor):
    declared = descriptor._get_layout().histograms
    assert all(is_relative(code.bits) for histogram in declared for code in histogram.joint)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("shape", [(37, 300), (5, 3)])
def test_filters_match_scipy(dtype, shape):
    image = make_texture(0, (37, 300))[-shape[0] :, -shape[1] :].astype(dtype)

    def apply_filter(image_filter):
        return map_stacks(
            lambda stack: apply_filter_chains(stack, [(image_filter,)])[0].pixels[0],
            [as_image(image)],
        )[0]

    for sigma in 0.3, 2.1:
        assert_allclose(
            apply_filter(Gaussian(sigma)), ndimage.gaussian_filter(image, sigma, output=float)
        )
    for size in 3, 5:
        assert_array_equal(apply_filter(Median(size)), ndimage.median_filter(image, size))


def test_small_image_is_rejected_before_filtering(image):
    tracemalloc.start()
    with pytest.raises(InputError, match="too small"):
        MultiScaleCHLBP(radius=1000, smoothing=2).transform([image])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7


SCRIPT = """
import sys, numpy, skimage.data, texbench as t
images = [skimage.data.camera()[:150, 101:290], skimage.data.moon()[:99, :77]]
descriptors = t.CHLBP(conventions="paper"), t.CHLBP(), t.MultiScaleCHLBP(radius=[2, 5]), t.MRELBP()
features = [descriptor.transform(images) for descriptor in descriptors]
numpy.savez(sys.argv[1], *features, t.chi2_distances(features[1]))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compares x86 instruction sets")
def test_features_are_independent_of_vector_width():
    """LLVM splits 512-bit vectors for a CPU without them, so both widths run on any."""
    if not get_host_cpu_features().get("avx2"):
        pytest.skip("needs AVX2")
    avx2 = "simd._CPU, simd._FEATURES = 'haswell', '+avx2,+fma,+bmi2,+popcnt'"
    for width, target in ("64", ""), ("32", avx2):
        script = f"from texbench.kernels import simd; simd.REGISTER_BYTES = {width}; {target}"
        subprocess.run([sys.executable, "-c", script + SCRIPT, width], check=True)
    wide, narrow = np.load("64.npz"), np.load("32.npz")
    for key in wide:
        assert_array_equal(wide[key], narrow[key])


def test_numba_kernels_do_not_use_fastmath():
    """Without fastmath, LLVM neither reorders nor fuses operations, whatever the vector width."""
    kernels = [
        value
        for name, module in list(sys.modules.items())
        if name.startswith("texbench.")
        for value in vars(module).values()
        if isinstance(value, Dispatcher)
    ]
    assert kernels
    assert not [kernel for kernel in kernels if kernel.targetoptions.get("fastmath")]
