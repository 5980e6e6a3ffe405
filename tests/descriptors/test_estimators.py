"""The contract of every descriptor, and the services that plug-ins inherit from `Descriptor`."""

import inspect
import pickle
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from helpers import NETWORK_DESCRIPTORS, make_texture, tint_image
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import texbench
from texbench import (
    CHLBP,
    LBP,
    SCLBP,
    Channel,
    Descriptor,
    InputError,
    Joined,
    Method,
    NearestNeighbor,
    PerChannel,
)
from texbench._utils import catalog
from texbench.io.arrays import as_images

NAMES = [
    name for name in catalog.get_config_options("descriptor") if name not in NETWORK_DESCRIPTORS
]
IMAGES = [make_texture(seed, (61, 58), 0.7 + seed % 2) for seed in range(8)]
LABELS = ["fine", "coarse"] * 4
OTHER_VALUES = {
    "alg": 1,
    "alpha": 3,
    "conventions": "paper",
    "depth": 2,
    "grid": 2,
    "histogram": "S/C",
    "levels": 5,
    "mapping": "u2",
    "min_features": 2000,
    "points": 12,
    "sigma": 0.5,
    "smoothing": 0.1,
    "split_rule": "cycling",
    "threshold": 0.3,
}


COLOR_IMAGES = [tint_image(image, index % 3) for index, image in enumerate(IMAGES)]
UNCONFIGURED_DESCRIPTORS = [
    texbench.ColorHistogram(),
    PerChannel(LBP(), "opponent"),
    Channel(SCLBP(8, 1, depth=3), "G"),
    Joined([LBP(), texbench.LBPVAR(8, 1)]),
    Joined([LBP(), texbench.ColorHistogram()], "learned"),
]


class PixelSum(Descriptor):
    def describe(self, image):
        return [*image.shape, image.sum()]


class MaskedPixelSum(Descriptor):
    def describe(self, image, mask):
        return [*image.shape, image.sum(), -1 if mask is None else mask.sum()]


@pytest.fixture(params=NAMES)
def fitted(request):
    return Method.of(request.param).descriptor.fit(IMAGES, LABELS)


@pytest.mark.parametrize("option", NAMES + UNCONFIGURED_DESCRIPTORS, ids=str)
def test_descriptor_behaviour_matches_tags(option):
    descriptor = Method.of(option).descriptor
    tags, images = descriptor.get_tags(), as_images(COLOR_IMAGES)
    expected = clone(descriptor).fit_transform(images, LABELS)

    def changes_features(other_images):
        actual = clone(descriptor).fit_transform(other_images, LABELS)
        return not np.array_equal(actual, expected)

    def raises_error(error_type, method_name):
        try:
            getattr(clone(descriptor), method_name)(images)
        except error_type:
            return True
        return False

    wide_range_images = [replace(image, intensity_range=(0, 1023)) for image in images]
    assert changes_features([image.to_grey() for image in images]) == (tags.input == "rgb")
    assert changes_features(wide_range_images) == tags.uses_intensity_range
    assert raises_error(NotFittedError, "transform") == tags.requires_fit
    assert raises_error(InputError, "fit") == (tags.requires_fit and tags.requires_labels)
    assert (expected.min() < 0) == tags.signed_features
    assert descriptor.feature_count in (None, expected.shape[1])
    assert tags.default_classifier in catalog.get_config_options("classifier")
    assert tags.cacheable

    raw_features = descriptor.extract(images)
    for name in tags.fit_parameters:
        modified = clone(descriptor).set_params(**{name: OTHER_VALUES[name]})
        for actual, raw in zip(modified.extract(images), raw_features, strict=True):
            assert_array_equal(actual, raw)


def test_plugin_runs_on_n_jobs_threads():
    barrier, thread_ids = threading.Barrier(2, timeout=60), set()

    class ThreadRecorder(Descriptor):
        n_jobs = 2

        def describe(self, image):
            if threading.get_ident() not in thread_ids:
                thread_ids.add(threading.get_ident())
                barrier.wait()  # fails unless two calls are concurrent
            return [image.sum()]

    assert ThreadRecorder().transform(IMAGES).tolist() == [[image.sum()] for image in IMAGES]
    assert len(thread_ids) == 2


@pytest.mark.parametrize("image_count", [1, 7, 601])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_plugin_batches_preserve_image_order(image_count, n_jobs):
    descriptor = PixelSum()
    descriptor.n_jobs = n_jobs
    images = (np.full((2 + i % 3, 5), i) for i in range(image_count))
    expected = [[2 + i % 3, 5, (2 + i % 3) * 5 * i] for i in range(image_count)]
    assert descriptor.transform(images).tolist() == expected


def test_plugin_receives_largest_inscribed_rectangle(image):
    mask = np.zeros(image.shape, bool)
    mask[2:35, 3:8] = mask[10:22, 3:40] = True  # 165 and 444 pixels
    actual = PixelSum().transform([np.where(mask, image, np.nan), image], [mask, None])
    assert actual.tolist() == [[12, 37, image[10:22, 3:40].sum()], [37, 45, image.sum()]]


def test_plugin_with_mask_parameter_receives_full_mask(image):
    mask = np.tri(*image.shape, dtype=bool)
    actual = MaskedPixelSum().transform([np.where(mask, image, np.nan), image], [mask, None])
    assert actual.tolist() == [[37, 45, image[mask].sum(), 37 * 38 / 2], [37, 45, image.sum(), -1]]


def test_descriptor_supports_clone_pickle_and_feature_names(fitted):
    vectors = fitted.transform(IMAGES)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(IMAGES), vectors)
    assert_array_equal(clone(fitted).fit_transform(np.array(IMAGES), LABELS), vectors)
    assert len(set(fitted.get_feature_names_out())) == vectors.shape[1]


def test_features_are_independent_of_batch_and_threads(fitted):
    mixed = [IMAGES[0], np.zeros((40, 40)), IMAGES[1][:50], *IMAGES]
    expected = [fitted.set_params(n_jobs=1).transform([image])[0] for image in mixed]
    for threads in 1, 2, 5:
        assert_array_equal(fitted.set_params(n_jobs=threads).transform(mixed), expected)


@pytest.mark.parametrize("seed", range(3))
def test_features_are_invariant_to_gain_offset_and_right_angle_rotation(fitted, seed):
    image = make_texture(seed, (48, 53))
    equivalents = [image * 0.37 + 11.3, image / 255, image * 257.0 - 9000]
    if not isinstance(fitted, texbench.CSLBP):  # its raw code is not rotation invariant
        equivalents += [np.rot90(image), np.rot90(image, 2)]
    assert_array_equal(fitted.transform(equivalents), fitted.transform([image] * len(equivalents)))


def test_features_are_independent_of_dtype_and_memory_layout(fitted):
    image = IMAGES[0] // 2
    read_only = image.astype(float)
    read_only.flags.writeable = False
    equivalents = [
        image.astype(dtype) for dtype in ("i1", ">u2", "<i4", "u8", "f2", ">f4", ">f8", "g")
    ]
    equivalents += [read_only, np.asfortranarray(image), image.repeat(2, 1)[:, ::2], image.tolist()]
    equivalents += [image[::-1].copy()[::-1], np.dstack([image] * 3)]
    for equivalent in equivalents:
        assert_array_equal(fitted.transform([equivalent]), fitted.transform([image]))
    assert_array_equal(fitted.transform([image > 60]), fitted.transform([(image > 60) * 1.0]))


def test_each_parameter_changes_features(fitted):
    images = [IMAGES[0], IMAGES[1][:22, :22]]
    vectors = fitted.transform(images)
    other_magnitude = {"signed": "absolute", "absolute": "signed"}.get(
        getattr(fitted, "magnitude", "")
    )
    values = OTHER_VALUES | {
        "magnitude": other_magnitude,
        "radius": np.add(getattr(fitted, "radius", 0), 0.5).tolist(),
    }
    for name in inspect.signature(type(fitted)).parameters.keys() - {"n_jobs"}:
        other = clone(fitted).set_params(**{name: values[name]}).fit(IMAGES, LABELS)
        assert not np.array_equal(other.transform(images), vectors), name


def test_features_ignore_pixels_outside_mask(fitted):
    mask = np.zeros((61, 58), bool)
    mask[3:55, 5:56] = True
    corrupted = np.where(mask, IMAGES[0], np.nan)
    masked = fitted.transform([IMAGES[0], corrupted], [mask, mask])
    assert_array_equal(masked[0], masked[1])
    assert not np.array_equal(masked[0], fitted.transform(IMAGES[:1])[0])


@pytest.mark.parametrize("descriptor", [LBP(), CHLBP(), texbench.CRLBP(), texbench.LTP()])
def test_rectangular_mask_equals_crop(descriptor, image):
    mask = np.zeros(image.shape, bool)
    mask[4:30, 7:41] = True
    cropped = descriptor.transform([image[4:30, 7:41]])
    assert_array_equal(descriptor.transform([image], [mask]), cropped)
    assert_array_equal(descriptor.transform([np.ma.array(image, mask=~mask)]), cropped)


def test_grid_matches_cell_histograms_of_code_map():
    image = make_texture(0, (22, 32))
    cells = LBP().codes(image).reshape(2, 10, 3, 10).swapaxes(1, 2).reshape(6, -1)
    expected = np.concatenate([np.bincount(cell, minlength=10) for cell in cells]) / 600
    assert_allclose(LBP(grid=(2, 3)).transform([image])[0], expected)


def test_ring_histograms_are_concatenated(image):
    parts = [CHLBP(8, 1).transform([image]), CHLBP(16, 2).transform([image])]
    assert_allclose(CHLBP([8, 16], [1, 2]).transform([image]), np.hstack(parts) / 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: LBP().transform(x), "one image"),
        (lambda x: LBP().transform(np.dstack([x] * 3)), "one image"),
        (lambda x: LBP().transform([x, x * np.nan]), "image 1 .*NaN"),
        (lambda x: LBP().transform([x + np.inf]), "infinity"),
        (lambda x: LBP().transform([x * 1j]), "complex128"),
        (lambda x: LBP().transform(["a.png"]), "read_image"),
        (lambda x: LBP().transform([]), "images is empty"),
        (lambda x: LBP(8, 3).transform([x[:6]]), "too small"),
        (lambda x: LBP(8, 0).transform([x]), "radius .*got 0"),
        (lambda x: LBP(33).transform([x]), "from 4 to 32"),
        (lambda x: LBP(3).transform([x]), "from 4 to 32"),
        (lambda x: CHLBP(9).transform([x]), "even"),
        (lambda x: CHLBP(alg=4).transform([x]), "0, 1, 2, 3"),
        (lambda x: CHLBP(histogram="S/S").transform([x]), "M_S/C"),
        (lambda x: LBP(32, mapping="raw").transform([x]), "16"),
        (lambda x: LBP().transform([x], [x * 0]), "empty mask"),
        (lambda x: LBP().transform([x], [np.eye(*x.shape)]), "image 0 .*neighbourhood"),
        (lambda x: LBP().transform([x], [x[1:]]), "its mask"),
        (lambda x: LBP().transform([np.broadcast_to(0, (30_000, 30_000))]), "500,000,000 pixels"),
    ],
)
def test_transform_rejects_invalid_input(image, call, message):
    with pytest.raises(InputError, match=message):
        call(image)


def test_grid_search_tunes_descriptor_in_pipeline():
    grid = {"chlbp__radius": [1, 2], "chlbp__alg": [0, 3]}
    search = GridSearchCV(make_pipeline(CHLBP(8), NearestNeighbor()), grid, cv=2)
    assert search.fit(IMAGES, LABELS).best_score_ == 1
    assert search.predict([make_texture(50, sigma=1.7)]).tolist() == ["coarse"]


def test_transform_works_without_hydra_and_in_child_process():
    script = """if True:
        import multiprocessing as mp, sys, numpy, texbench
        images = numpy.random.rand(4, 20, 20)
        lbp = texbench.LBP(n_jobs=2)
        before = lbp.transform(images)
        assert "hydra" not in sys.modules
        with mp.get_context(mp.get_all_start_methods()[0]).Pool(1) as pool:
            assert (pool.apply(lbp.transform, [images]) == before).all()
    """
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
