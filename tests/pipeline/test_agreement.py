"""`evaluate`, `train` then `predict`, and a reloaded model agree on random methods and data."""

import numpy as np
import pytest
from helpers import make_texture, tint_image
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import FeatureUnion, make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from texbench import (
    LBP,
    LBPVAR,
    SVM,
    Channel,
    ColorHistogram,
    Dataset,
    GivenSplits,
    Joined,
    KernelRidge,
    Method,
    NearestNeighbor,
    PerChannel,
    Protocol,
    evaluate,
    load_model,
    train,
)

DESCRIPTORS = [
    LBP(),
    LBPVAR(8, 1),
    ColorHistogram(),
    PerChannel(LBP(), "opponent"),
    Joined([LBP(), ColorHistogram()], [9, 1]),
    Joined([LBP(), Channel(LBP(), "R-G"), ColorHistogram()], "learned"),
    make_union(LBP(), ColorHistogram()),
]
CLASSIFIERS = [
    NearestNeighbor(),
    KernelRidge(),
    KernelRidge(class_weight="balanced"),
    SVM(),
    KNeighborsClassifier(1),
    make_pipeline(StandardScaler(), RidgeClassifier()),
]
DEPTHS = {
    "8-bit": lambda pixels, gain: pixels,
    "12-bit": lambda pixels, gain: (pixels * 11.0 * gain).astype(np.uint16),
    "float": lambda pixels, gain: (pixels * 0.013 * gain).astype(np.float32),
}
COLOR_PROBABILITIES = {  # for each class
    "grey": (0, 0, 0),
    "color": (1, 1, 1),
    "mixed": (0.7, 0.7, 0.7),
    "grey class": (1, 1, 0),
}


def make_random_case(seed):
    """Cycle through the options, whose counts are mostly coprime, so that each one occurs."""
    rng = np.random.default_rng(seed)
    color_probabilities = list(COLOR_PROBABILITIES.values())[seed % 4]
    convert_depth = list(DEPTHS.values())[seed % 3]
    is_masked, is_grouped = rng.random(2) < 0.5
    labels = np.repeat([0, 1, 2], 2 * rng.integers(3, 7, 3))  # unbalanced, in pairs
    images = []
    for index, label in enumerate(labels):
        # The classes overlap, so that a difference between the paths changes some prediction.
        pixels = make_texture([seed, index], (30, 34), 0.8 + 0.1 * label + 0.2 * rng.random())
        if rng.random() < color_probabilities[label]:
            pixels = tint_image(pixels, rng.choice([label, rng.integers(3)]))
        pixels = convert_depth(pixels, rng.uniform(0.6, 1.2))
        if is_masked:
            pixels = np.ma.array(pixels)
            pixels[: rng.integers(1, 9), : rng.integers(1, 9)] = np.ma.masked
        images.append(pixels)
    pairs = np.arange(len(labels)) // 2
    splits = [
        (np.flatnonzero(pairs % 3 != fold), np.flatnonzero(pairs % 3 == fold)) for fold in (0, 1)
    ]
    method = Method(DESCRIPTORS[seed % 7], CLASSIFIERS[rng.integers(len(CLASSIFIERS))])
    # With two splits evaluate shares its distance matrices; with one it fits as train does.
    return method, images, labels, pairs if is_grouped else None, splits[: rng.integers(1, 3)]


@pytest.mark.parametrize("seed", range(42))
def test_evaluate_train_and_reloaded_model_agree(seed):
    method, images, labels, groups, splits = make_random_case(seed)
    protocol = Protocol.of(Dataset.from_arrays(images, labels, groups), GivenSplits(splits))
    train_indices, test_indices = splits[0]
    queries = [images[i] for i in test_indices]
    expected = evaluate(method, protocol).predictions["predicted"][: len(queries)].astype(int)

    model = train(method, protocol)
    predictions = model.classify(queries)
    assert_array_equal(predictions["label"].astype(int), expected)

    training_set = [images[i] for i in train_indices], labels[train_indices]
    if groups is not None:
        training_set += (groups[train_indices],)
    assert_array_equal(train(method, training_set).predict(queries), expected)

    model.save("model")
    reloaded = load_model("model", [FeatureUnion, KNeighborsClassifier])
    assert_frame_equal(reloaded.classify(queries), predictions, rtol=1e-6)
