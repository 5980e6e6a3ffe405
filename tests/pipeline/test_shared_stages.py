"""Inputs on which `train`, `evaluate` and `predict` must follow the same rules."""

import logging

import numpy as np
import pytest
from helpers import make_texture
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from texbench import LBP, Dataset, GivenSplits, InputError, Protocol, Workspace, evaluate, train

LABELS = np.arange(18) % 3
IMAGES = np.array([make_texture(i, sigma=0.6 * 2**label) for i, label in enumerate(LABELS)])


def generate_frames():
    buffer = np.empty_like(IMAGES[0])
    for image in IMAGES:
        buffer[:] = image
        yield buffer


def test_train_uses_only_training_indices_of_given_splits():
    split = GivenSplits([(np.arange(12), np.arange(12, 18))])
    model = train(LBP(), Protocol.of((IMAGES, LABELS), split))
    expected = train(LBP(), Dataset.from_arrays(IMAGES[:12], LABELS[:12]))
    assert_frame_equal(model.classify(IMAGES), expected.classify(IMAGES))


def test_generator_may_reuse_its_buffer():
    assert_array_equal(LBP().transform(generate_frames()), LBP().transform(IMAGES))
    model = train(LBP(), (generate_frames(), LABELS))
    assert_array_equal(model.predict(generate_frames()), LABELS)


def test_editing_arrays_after_from_arrays_changes_neither_results_nor_cache():
    expected = evaluate(LBP(), (IMAGES, LABELS), workspace=Workspace(cache_dir="other")).rates
    images, masks = IMAGES.copy(), np.ones(IMAGES.shape, bool)
    data = Dataset.from_arrays(images, LABELS, masks=masks)
    images[:], masks[:, 5:] = IMAGES[0], False
    assert_frame_equal(evaluate(LBP(), data).rates, expected)
    assert_frame_equal(evaluate(LBP(), (IMAGES, LABELS)).rates, expected)


@pytest.mark.parametrize("function", [train, evaluate])
def test_one_image_in_two_classes_is_rejected(function):
    with pytest.raises(InputError, match="different labels"):
        function(LBP(), ([*IMAGES, IMAGES[0]], [*LABELS, 1]))


@pytest.mark.parametrize("class_count", [2, 3])
def test_score_is_margin_of_decision_function(class_count):
    images, labels = IMAGES[LABELS < class_count], LABELS[LABELS < class_count]
    pipeline = make_pipeline(LBP(), LinearSVC(random_state=0))
    scores = train(pipeline, (images, labels)).classify(images)["score"]
    values = pipeline.fit(images, labels).decision_function(images)
    expected = abs(values) if class_count == 2 else [max(row) - sorted(row)[-2] for row in values]
    assert_allclose(scores, expected)


def test_train_logs_only_when_logging_is_enabled(capsys, caplog):
    train(LBP(), (IMAGES, LABELS))
    assert capsys.readouterr() == ("", "")
    with caplog.at_level(logging.INFO, "texbench"):
        train(LBP(), (IMAGES, LABELS))
    assert "18 images" in caplog.text
