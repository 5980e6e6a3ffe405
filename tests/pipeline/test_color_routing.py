"""Colour reaches every descriptor that needs it, and its mere presence decides no class."""

import numpy as np
import pytest
from helpers import make_texture, tint_image
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from texbench import (
    LBP,
    ColorHistogram,
    Descriptor,
    GivenSplits,
    Protocol,
    evaluate,
    load_model,
    train,
)

LABELS = np.arange(24) % 3
SIGMAS = 0.6, 1.2, 2.4


class ColorSlopes(Descriptor):
    """A colour plug-in that also measures texture."""

    wants_color = True

    def describe(self, image):
        slope = np.abs(np.diff(image.mean(2))).mean()
        return [slope, 5 * np.abs(image[..., 0] - image[..., 1]).mean()]


def make_images(seed, colored_classes, sigmas=SIGMAS):
    images = [make_texture([seed, i], (48, 48), sigmas[label]) for i, label in enumerate(LABELS)]
    return [
        tint_image(image, label) if label in colored_classes else image
        for image, label in zip(images, LABELS, strict=True)
    ]


def crop_images(images):
    return [image[1:, 1:] for image in images]


@pytest.mark.parametrize(
    "steps",
    [
        [make_union(LBP(), ColorHistogram())],
        [FunctionTransformer(crop_images), ColorHistogram()],
        [make_pipeline(make_union(make_pipeline(ColorHistogram()), LBP()))],
    ],
    ids=["union", "second step", "nested"],
)
def test_nested_color_descriptor_receives_color(steps):
    images = make_images(0, (0, 1, 2), sigmas=(1, 1, 1))
    results = evaluate(make_pipeline(*steps, KNeighborsClassifier(1)), (images, LABELS))
    assert results.summary["rate"].item() == 100


@pytest.mark.parametrize("method", ["color_chlbp", ColorSlopes()], ids=["color_chlbp", "plug-in"])
@pytest.mark.parametrize("colored_classes", [(0, 1), (0,)])
@pytest.mark.parametrize("colored_queries", [(), (0, 1, 2)], ids=["grey", "color"])
def test_texture_decides_class_when_some_classes_are_grey(method, colored_classes, colored_queries):
    images, queries = make_images(0, colored_classes), make_images(1, colored_queries)
    train(method, (images, LABELS)).save("model")
    assert load_model("model").predict(queries).tolist() == LABELS.tolist()
    split = GivenSplits([(np.arange(24), np.arange(24, 48))])
    protocol = Protocol.of((images + queries, np.tile(LABELS, 2)), split)
    assert evaluate(method, protocol).summary["rate"].item() == 100


def test_hue_decides_color_queries_when_grey_class_has_same_texture():
    model = train("color_chlbp", (make_images(0, (0, 1), sigmas=(1, 1, 1)), LABELS))
    predicted = model.predict(make_images(1, (0, 1), sigmas=(1, 1, 1)))
    assert predicted[LABELS < 2].tolist() == LABELS[LABELS < 2].tolist()
