"""`protocol.masks=objects`: one sample for each labelled object."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import force_float64, make_texture, save_image, tint_image
from numpy.testing import assert_allclose, assert_array_equal

from texbench import CHLBP, LBP, Descriptor, Protocol, Workspace, evaluate, train
from texbench._utils.errors import InputError
from texbench.datasets import image_ref
from texbench.pipeline.extraction import extract_features
from texbench.pipeline.method import Method
from texbench.pipeline.small_objects import exclude_small_objects

SHAPE = 100, 130


def make_labels(has_small_object=False):
    """Return an object in a corner, an object that touches it, and a disc."""
    labels = np.zeros(SHAPE, np.uint16)
    labels[:40, :45], labels[5:45, 45:90] = 7, 300
    labels[np.hypot(*(np.indices(SHAPE) - np.array([72, 100])[:, None, None])) < 26] = 60_000
    labels[90:92, 3:5] = 9 * has_small_object
    return labels


def write_images(labels, directory="set", seed=0):
    images = {}
    for class_index, name in enumerate("ab"):
        for i in range(4):
            texture = make_texture([seed, class_index, i], SHAPE, 0.6 + class_index)
            images[f"{name}/{i}.png"] = pixels = tint_image(texture, i % 3)
            save_image(Path(directory, name, f"{i}.png"), pixels)
            save_image(Path(directory, name, f"{i}_mask.png"), labels)
    return images


def load_objects(**options):
    return Workspace().load_dataset(Protocol.of("set", masks="objects", **options))


def extract_objects(descriptor):
    protocol, workspace = Protocol.of("set", masks="objects"), Workspace()
    return extract_features(descriptor, protocol, workspace.load_dataset(protocol), 0, workspace)


@pytest.mark.parametrize("name", ["lbp", "chlbp", "sclbp", "ms_chlbp", "color_chlbp"])
def test_features_equal_those_of_the_masked_image(name):
    labels = make_labels()
    images = write_images(labels)
    with force_float64():  # in float32, a near-tie can depend on the order of a sum
        descriptor, data, features = extract_objects(Method.of(name).extractor)
        expected = descriptor.transform(
            [images[ref.image_name] for ref in data.images],
            masks=[labels == ref.geometry.object for ref in data.images],
        )
    assert len(features) == 24
    assert_allclose(features, expected, atol=1e-12)


def test_command_exports_geometry_and_reports_small_objects(run_cli):
    labels = make_labels(has_small_object=True)
    images = write_images(labels)
    output = run_cli(
        "task=extract", "images=set", "protocol.masks=objects", "descriptor=chlbp", "output_dir=out"
    )
    assert "Excluded 8 (objects that are too small for the descriptor): a/0.png#9" in output
    table, arrays = pd.read_csv("out/features.csv"), np.load("out/features.npz")
    columns = ["object", "x", "y", "width", "height", "area"]
    assert list(table.columns[:8]) == ["file", "label", *columns]
    assert table.iloc[:3, :8].to_numpy().tolist() == [
        ["a/0.png", "a", 7, 0, 0, 45, 40, 1800],
        ["a/0.png", "a", 300, 45, 5, 45, 40, 1800],
        ["a/0.png", "a", 60_000, 75, 47, 51, 51, np.sum(labels == 60_000)],
    ]
    assert_array_equal(np.transpose([arrays[name] for name in columns]), table[columns])
    expected = CHLBP().transform([images["b/3.png"][5:45, 45:90]])
    assert_allclose(arrays["features"][22:23], expected)


def test_binary_mask_gives_connected_components():
    write_images((make_labels() > 0) * np.uint8(255))
    geometries = [ref.geometry[:5] for ref in load_objects().images[:2]]
    assert geometries == [(1, 0, 0, 90, 45), (2, 75, 47, 51, 51)]


def test_mask_label_selects_the_components_of_one_value():
    write_images((make_labels() == 7) + (make_labels() == 60_000) + np.uint8(1))
    assert [ref.geometry.x for ref in load_objects(mask_label=2).images] == [0, 75] * 8


def test_each_mask_file_adds_its_own_objects():
    write_images(make_labels() == 7)
    save_image(Path("set/a/0_mask_1.png"), make_labels() == 300)
    names = [ref.name for ref in load_objects().images[:3]]
    assert names == ["a/0.png#1", "a/0.png#2", "a/1.png#1"]


def test_image_without_objects_is_reported():
    write_images(make_labels())
    save_image(Path("set/a/0_mask.png"), np.zeros(SHAPE, np.uint8))
    data = load_objects()
    assert len(data.images) == 21
    assert "Excluded 1 (images whose masks contain no objects): a/0.png." in data.notes


def test_objects_of_an_image_and_of_its_copy_share_a_subset():
    images = write_images(make_labels())
    save_image(Path("set/a/1.png"), images["a/0.png"] // 2)
    data = Workspace().load_splits(Protocol.of("set", masks="objects"), 0)
    sources = np.array([ref.image_name.replace("a/1", "a/0") for ref in data.images])
    assert len(data.problems[0].splits) == 10
    for train_indices, test_indices in data.problems[0].splits:
        assert {*sources[train_indices]}.isdisjoint(sources[test_indices])


def test_given_split_holds_after_small_objects_are_excluded():
    write_images(make_labels(has_small_object=True), "set/train")
    write_images(make_labels(), "set/test", seed=1)
    data = exclude_small_objects(load_objects(), [LBP()], Workspace())
    subsets = [[data.images[i].name.split("/")[0] for i in x] for x in data.problems[0].splits[0]]
    assert subsets == [["train"] * 24, ["test"] * 24]


def test_objects_are_evaluated_and_trained_on(run_cli):
    write_images(make_labels(has_small_object=True))
    protocol = Protocol.of("set", masks="objects")
    predictions = evaluate(CHLBP(), protocol).predictions
    assert {name.split("#")[1] for name in predictions.file} == {"7", "300", "60000"}
    queries = [make_texture(9, (40, 45), sigma) for sigma in (0.6, 1.6)]
    model = train(CHLBP(), protocol)
    assert model.predict(queries).tolist() == ["a", "b"]
    model.save("model.texbench")
    arguments = "model=model.texbench", "query=set", "protocol.masks=objects", "output_dir=o"
    output = run_cli("task=predict", *arguments)
    assert "too small for the descriptor" in output
    table = pd.read_csv("o/predictions.csv")
    assert set(table.file) >= set(predictions.file)
    assert table.label.tolist() == [name.split("/")[0] for name in table.file]


class LagDifference(Descriptor):
    def describe(self, image):
        return [np.abs(image[5:] - image[:-5]).max()]


class Rejecting(Descriptor):
    def describe(self, image):
        raise InputError("unsupported values")


def test_plugin_error_excludes_an_object_only_if_its_size_is_the_cause():
    write_images(make_labels(has_small_object=True))
    assert len(extract_objects(LagDifference())[2]) == 24
    with pytest.raises(InputError, match="unsupported values"):
        extract_objects(Rejecting())


def test_only_small_objects_is_an_error():
    write_images(make_labels(has_small_object=True) == 9)
    with pytest.raises(InputError, match="all 8 objects of set are too small"):
        extract_objects(LBP())


def test_extraction_decodes_each_image_once(monkeypatch):
    write_images(make_labels())
    protocol, workspace = Protocol.of("set", masks="objects"), Workspace(n_jobs=1)
    data = workspace.load_dataset(protocol)
    decoded_names, decode_image = [], image_ref.decode_image

    def record_decoding(content, name):
        decoded_names.append(name)
        return decode_image(content, name)

    monkeypatch.setattr(image_ref, "decode_image", record_decoding)
    extract_features(LBP(), protocol, data, 0, workspace)
    assert len(decoded_names) == len({*decoded_names}) == 8
    assert data.images[1].load().shape == (42, 47)
