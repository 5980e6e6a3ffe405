"""Groups that are inferred from directory names and from the names of augmentations."""

from dataclasses import replace

import numpy as np
import pytest

from texbench.datasets.dataset import Dataset
from texbench.datasets.name_groups import group_by_names, infer_name_groups

UUID = "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4be"


def infer_groups(names):
    """Return the group IDs and the notes. The first directory after any split is the class."""
    labels = [name.removeprefix("train/").removeprefix("test/").split("/")[0] for name in names]
    ids, notes = infer_name_groups(names, labels)
    return ids.tolist(), notes


def expand_template(template):
    """Return names for 2 classes {c}, 3 units {u} per class and 2 images {i} per unit.

    {n} numbers the units across the classes.
    """
    return [
        template.format(c=label, u="abc"[unit], n=3 * class_index + unit, i=i)
        for class_index, label in enumerate(["oak", "ash"])
        for unit in range(3)
        for i in range(2)
    ]


@pytest.mark.parametrize(
    "template",
    [
        "{c}/A{n}/{i}.png",
        "{c}/A{n}/slide{n}{i}/0.png",
        "{c}/SOB/A{n}/{i}00X/0.png",
        "{c}/{i}00X/A{n}/0.png",
        "{c}/stain_{i}/A{n}/0.png",
        "{c}/only_{c}/A{n}/{i}.png",
        "{c}/type{n}/A{n}{i}/40X/0.png",
        "{c}/sample_{u}/{i}.png",
        "{c}/test_{n}x/{i}.png",
    ],
)
def test_outermost_own_directories_are_groups(template):
    ids, notes = infer_groups(expand_template(template))
    assert ids == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10]
    assert notes[0].startswith("Grouped by directory: 6 groups (oak/")


@pytest.mark.parametrize(
    "template",
    [
        "{c}/Imgs/{n}{i}.png",
        "{c}/{i}00X/{n}.png",
        "{c}/batch_{u}/{i}.png",
        "{c}/{c}_photos/{n}{i}.png",
        "{c}/c0{n}_a_w0{i}.png",
        "{c}/black_rot_{n}{i}.png",
        "{c}/aug_{n}{i}.png",
        "{c}/{c}_aug_{n}{i}.png",
        "{c}/{u}_dark_{i}.png",
        "{c}/{u}_carrot{i}.png",
        "{c}/batch_{u}/0_jpg{i}.rf.5e{n}.jpg",
    ],
)
def test_distinct_images_are_not_grouped(template):
    assert infer_groups(expand_template(template)) == (list(range(12)), [])


def test_directory_under_two_classes_is_one_group():
    names = ["a/K1/0.png", "a/K2/0.png", "a/K3/0.png", "b/K3/1.png", "b/K4/0.png", "b/1.png"]
    assert infer_groups(names)[0] == [0, 1, 2, 2, 4, 5]
    assert infer_groups(expand_template("{c}/patient_{u}/{i}.png"))[0] == [0, 0, 2, 2, 4, 4] * 2


def test_class_with_one_directory_is_split_with_a_warning():
    names = ["a/K1/0.png", "a/K1/1.png", "a/K2/0.png", "b/K3/0.png", "b/K3/1.png"]
    ids, notes = infer_groups(names)
    assert ids == [0, 0, 2, 3, 4]
    assert notes[1].startswith("Warning: the images of b are")


@pytest.mark.parametrize(
    "copy",
    [
        "{}_aug3",
        "{}_flip",
        "{}-hflip",
        "{}_rot90",
        "{}_rotated_-15_flipLR",
        "{}_new30degFlipLR",
        "{}_blur_flip",
        "flipped_{}",
        "aug_2_{}",
        "augmented/{}_noise2",
        f"output/oak_original_{{}}.png_{UUID}d",
    ],
)
def test_augmentation_is_grouped_with_its_source(copy):
    names = ["oak/x1.png", "oak/x12.png", "ash/x1.png", f"oak/{copy.format('x1')}.jpg"]
    ids, notes = infer_groups(names)
    assert ids == [0, 1, 2, 0]
    assert "2 images are augmentations of 1 sources, such as oak/x1.png" in notes[0]


@pytest.mark.parametrize(
    "template",
    [
        "{c}/{u}_jpg.rf.5e{n}{i}.jpg",
        "{c}/{u}_aug{i}.png",
        "{c}/{u}_rot{i}0.png",
        f"{{c}}/{{c}}_original_{{u}}.jpg_{UUID}{{i}}.jpg",
    ],
)
def test_augmentations_are_grouped_without_their_source(template):
    assert infer_groups(expand_template(template))[0] == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10]


def test_augmentations_are_grouped_across_a_split_unless_numbering_restarts():
    names = ["train/a/1.png", "test/a/1_flip.png", "train/a/2.png", "train/a/2_flip.png"]
    assert infer_groups([*names, "test/a/2.png"])[0] == [0, 0, 2, 2, 4]


def test_class_of_one_source_is_split_with_a_warning():
    names = ["a/x.png", "a/x_flip.png", "a/y.png", "b/z.png", "b/z_flip.png"]
    data = Dataset.from_arrays(np.zeros((5, 8, 8), np.uint8), list("aaabb"))
    data.images = [replace(ref, name=name) for ref, name in zip(data.images, names, strict=True)]
    grouped = group_by_names(data)
    assert grouped.groups.tolist() == [0, 0, 1, 2, 3]
    assert grouped.notes[-1].startswith("Warning: the names in b give one group")
