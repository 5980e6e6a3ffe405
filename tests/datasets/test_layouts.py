"""Directory layouts: split names, masks, path patterns, duplicates and near-duplicates."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import make_photos, make_texture, save_image
from numpy.testing import assert_array_equal

from texbench import CHLBP, LBP, InputError, Results, evaluate
from texbench.datasets.directory import DirectorySource
from texbench.datasets.scan import Purpose

CLASSES = "brick", "grass", "sand"


def make_mask(index):
    pixels = np.zeros((37, 45), np.uint8)
    pixels[3:30, 2 : 30 + index] = 255
    return pixels


def write_tree(*templates):
    """Write four files per class for each path template, or masks if it starts with "!".

    The fields are {c} for the class, {i} for the image index and {s} for the sample, a or b.
    """
    for template_index, template in enumerate(templates):
        for class_index, name in enumerate(CLASSES):
            for i in range(4):
                path = Path("set", template.lstrip("!").format(c=name, i=i, s="ab"[i % 2]))
                seed = [template_index, class_index, i]
                save_image(path, make_mask(i) if template[0] == "!" else make_texture(seed))


def load_dataset(**options):
    return DirectorySource("set", **options).load(1)


def get_split_sizes(data):
    return {problem.name: tuple(map(len, problem.splits[0])) for problem in data.problems}


@pytest.mark.parametrize(
    ("templates", "pattern", "image_count", "split_sizes"),
    [
        ("training_set/{c}/{i}.png test_set/{c}/{i}.png", None, 24, {"test": (12, 12)}),
        ("TrainSet/{c}/{i}.png Validation/{c}/{i}.png", None, 24, {"val": (12, 12)}),
        (
            "train/{c}/{i}.png val/{c}/{i}.png test/{c}/{i}.png",
            None,
            36,
            {"test": (12, 12), "val": (12, 12)},
        ),
        (
            "seg_train/seg_train/{c}/{i}.png seg_test/seg_test/{c}/{i}.png",
            None,
            24,
            {"test": (12, 12)},
        ),
        ("data/train/{c}/{i}.png data/test/{c}/{i}.png", None, 24, {"test": (12, 12)}),
        ("{c}/train/{i}.png {c}/test/{i}.png", None, 24, {"test": (12, 12)}),
        ("train/{c}.{i}.png test/{c}.{i}.png", "{class}.*", 24, {"test": (12, 12)}),
        ("{c}_train_{i}.png {c}_test_{i}.png", "{class}_{split}_*", 24, {"test": (12, 12)}),
        ("{c}/sample_{s}/{i}.png", None, 12, {}),
        ("{c}/{s}/{i}.png", None, 12, {}),
        ("{c}/batch{i}/{i}.png", None, 12, {}),
        ("{c}/Imgs/{i}.png", None, 12, {}),
        ("{c}_{i}.bmp", "{class}_*", 12, {}),
        ("north/{c}/{i}.png south/{c}/{i}.png", "*/{class}/*", 24, {}),
        ("raw/{c}/{i}.png clean/{c}/{i}.png", "raw/{class}/*", 12, {}),
    ],
)
def test_layout_determines_classes_and_splits(templates, pattern, image_count, split_sizes):
    write_tree(*templates.split())
    data = load_dataset(pattern=pattern)
    assert (tuple(data.classes), len(data.labels)) == (CLASSES, image_count)
    assert get_split_sizes(data) == split_sizes
    for image, label in zip(data.images, data.labels, strict=True):
        assert data.classes[label] in image.name


@pytest.mark.parametrize(
    ("templates", "expected_pattern"),
    [
        ("north/{c}/{i}.png south/{c}/{i}.png", "*/{class}/*"),
        ("gallery/s{i}/{c}.png probe/s{i}/{c}.png", "*/{class}/*"),
        ("fold1/{c}/{i}.png fold2/{c}/{i}.png", "*/{class}/*"),
        ("set1/{i}/{c}.png set2/{i}/{c}.png", "*/{class}/*"),
        ("train/{c}/{i}.png rest/{c}/{i}.png", "*/{class}/*"),
        ("images/{c}/{i}.png masks/{c}/{i}.png", "*/{class}/*"),
        ("train/a/{c}/{i}.png train/b/{c}/{i}.png test/a/{c}/{i}.png", "{split}/*/{class}/*"),
        ("{c}-{i}.png", "{class}-*"),
        ("train/{c}_{i}.png test/{c}_{i}.png", "{class}_*"),
    ],
)
def test_ambiguous_layout_error_suggests_valid_pattern(templates, expected_pattern):
    write_tree(*templates.split())
    with pytest.raises(InputError) as error_info:
        load_dataset()
    assert f"'protocol.pattern={expected_pattern}'" in str(error_info.value)
    assert len(load_dataset(pattern=expected_pattern).classes) >= 3


@pytest.mark.parametrize(
    "templates",
    [
        "{c}/{i}.png !{c}/{i}_mask.png",
        "{c}/{i}.png !{c}/mask_{i}.png",
        "{c}/{i}.png !{c}/{i}-lesion.png",
        "{c}/{i}_img.png !{c}/{i}_gt.png",
        "{c}/Imgs/{i}.jpg !{c}/Imgs/{i}.png",
        "image/{c}/{i}.jpg !mask/{c}/{i}.jpg",
        "{c}/images/{i}.png !{c}/ground_truth/{i}_mask.png",
        "{c}/{i}.png !{c}/masks/{i}.png",
    ],
)
def test_mask_files_are_excluded_from_samples_and_applied_on_request(templates):
    write_tree(*templates.split())
    unmasked, masked = load_dataset(), load_dataset(masks=True)
    assert (tuple(unmasked.classes), len(unmasked.labels)) == (CLASSES, 12)
    assert "Excluded 12 (masks" in unmasked.notes[0]
    for i, (unmasked_image, masked_image) in enumerate(
        zip(unmasked.images, masked.images, strict=True)
    ):
        expected = CHLBP().transform([unmasked_image.read().to_array()[3:30, 2 : 30 + i % 4]])
        assert_array_equal(CHLBP().transform([masked_image.read().to_array()]), expected)


def list_image_names(purpose):
    return {image.name for image in DirectorySource("set").load(1, purpose).images}


@pytest.mark.parametrize("purpose", Purpose)
@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("name", ["sand/roi_22.png", "sand/0_dark.png", "no_label/9.png"])
def test_blank_image_is_a_sample(name, level, purpose):
    write_tree("{c}/{i}.png")
    save_image(Path("set", name), np.full((37, 45), level, np.uint8))
    names = list_image_names(purpose)
    assert (name in names, len(names)) == (True, 13)


def test_nearly_binary_sample_is_kept_if_textures_share_its_keyword():
    write_tree("{c}/roi_{i}.png")
    save_image(Path("set/sand/roi_22.png"), make_mask(0))
    assert len(list_image_names(Purpose.TRAIN)) == 13


@pytest.mark.parametrize("purpose", Purpose)
@pytest.mark.parametrize("mask", ["{c}/{i}_mask.png", "{c}/{i}-lesion.png", "{c}/masks/{i}.png"])
def test_blank_mask_of_a_present_image_is_excluded(mask, purpose):
    write_tree("{c}/{i}.png", f"!{mask}")
    save_image(Path("set", mask.format(c="sand", i=0)), np.zeros((37, 45), np.uint8))
    assert list_image_names(purpose) == {f"{c}/{i}.png" for c in CLASSES for i in range(4)}


@pytest.mark.parametrize("purpose", [Purpose.PREDICT, Purpose.EXTRACT])
def test_query_is_kept_unless_it_is_the_mask_of_a_present_image(purpose):
    write_tree("{c}/{i}.png", "!{c}/other{i}_gt.png", "!{c}/masks/other{i}.png", "{c}/{i}_mask.png")
    assert len(list_image_names(purpose)) == 48
    assert len(list_image_names(Purpose.TRAIN)) == 12


@pytest.mark.parametrize(
    ("templates", "pattern", "split_sizes"),
    [
        ("train/{c}/{i}.png test/{c}{i}.png", None, {}),
        ("train/{c}/{i}.png test/unknown/{c}{i}.png", None, {}),
        ("train/train/{c}/{i}.png test/test/{c}{i}.png", None, {}),
        ("train/{c}/{i}.png test/{c}{i}.png", "{split}/{class}/*", {}),
        ("train/{c}/{s}_{i}.png test/{c}{i}.png", "{group}_*", {}),
        ("train/{c}_{i}.png test/{c}{i}.png", "{class}_*", {}),
        ("train/{c}.{i}.png test/{c}{i}.png", "{class}.*", {}),
        ("train/{c}/{i}.png val/{c}/{i}.png test/{c}{i}.png", None, {"val": (12, 12)}),
    ],
)
def test_unlabelled_test_directory_is_excluded_and_named(templates, pattern, split_sizes):
    write_tree(*templates.split())
    data = load_dataset(pattern=pattern)
    assert (tuple(data.classes), get_split_sizes(data)) == (CLASSES, split_sizes)
    assert not any(image.name.startswith("test/") for image in data.images)
    assert data.notes[-1].startswith("Excluded 12 (unlabelled images of test): test/")
    extracted = DirectorySource("set", pattern=pattern).load(1, Purpose.EXTRACT)
    assert len(extracted.images) == len(data.images) + 12


def test_partly_labelled_test_directory_is_rejected():
    write_tree("train/{c}/{i}.png", "test/{c}/{i}.png", "test/{c}{i}.png")
    with pytest.raises(InputError, match="no class directory: test/brick0"):
        load_dataset()


def test_class_names_may_equal_mask_or_split_keywords():
    make_photos(Path("set"), ["mask", "train", "labels", "no_mask"])
    save_image(Path("set/mask/blue_mask.png"), make_texture(9))
    save_image(Path("set/overview.png"), make_texture(8))
    save_image(Path("set/train/roi_1.png"), np.pad(make_texture(7), 40))
    assert np.bincount(load_dataset().labels).tolist() == [6, 7, 6, 7]


def test_pattern_group_field_defines_folds(run_cli):
    write_tree("{c}/batch_{s}/{i}.png")
    assert "'protocol.pattern={class}/{group}/*'" in run_cli("images=set")
    run_cli(
        "images=set",
        "protocol.pattern={class}/{group}/*",
        "protocol.folds=groups",
        "output_dir=out",
    )
    predictions = Results.load("out").predictions
    assert predictions.split.tolist() == [int("batch_b" in name) for name in predictions.file]
    assert "are the same" in run_cli("task=replay", "runs=out")


@pytest.mark.parametrize("header", ["id", "file_name", "Image ID"])
@pytest.mark.parametrize("cell", ["{c}_{i}", "{c}_{i}.png", "all/{c}_{i}"])
def test_csv_file_defines_split_and_masks(header, cell):
    write_tree("all/{c}_{i}.png", "!outlines/{i}.png")
    rows = [
        f"{cell.format(c=c, i=i)},{c},{'Test' if i == 3 else 'train'},{'outlines/0' if i else ''}"
        for c in CLASSES
        for i in range(4)
    ]
    Path("set/labels.csv").write_text("\n".join([f"{header},label,split,mask", *rows]))
    data = DirectorySource("set/labels.csv").load(1)
    assert get_split_sizes(data) == {"test": (9, 3)}
    assert [image.read().mask is not None for image in data.images] == [False, True, True, True] * 3


def test_protocol_file_specifies_directory_and_pattern(run_cli):
    write_tree("{c}_{i}.png")
    Path("configs/protocol").mkdir(parents=True)
    Path("configs/protocol/custom.yaml").write_text("images: set\npattern: '{class}_*'\nfolds: 2")
    assert "set: 12 images in 3 classes" in run_cli(
        "protocol=custom", "-cd", "configs", "output_dir=out"
    )
    assert "are the same" in run_cli("task=replay", "runs=out")


def test_output_and_cache_directories_are_ignored(photos, run_cli, monkeypatch):
    monkeypatch.chdir(photos)
    run_cli("-m", "images=.", "descriptor=lbp", "alg=0,1", "cache_dir=cache")
    assert list(Path("outputs").rglob("*.png"))
    data = DirectorySource(".").load(1)
    assert (data.classes, data.notes) == (list("abc"), [])


def test_dataset_description_appears_in_terminal_report_and_manifest(run_cli):
    make_photos(Path("set/train"))
    make_photos(Path("set/test"), class_size=2, seed=1)
    save_image(
        Path("set/test/b/copy.tif"), make_texture([0, 0, 0], sigma=0.8).astype(np.uint16) * 257
    )
    Path("set/notes.txt").write_text("")
    output = run_cli("images=set", "output_dir=out")
    (lines,) = yaml.safe_load(Path("out/run.yaml").read_text())["read"]
    assert lines[0] == "set: 25 images in 3 classes: a (8), b (9), c (8)."
    assert re.fullmatch(r"Split: test, without\D+18\D+train\D+6\D+test\D+", lines[1])
    assert re.fullmatch(r"Split: test\D+18\D+train\D+7\D+test\D+", lines[2])
    assert lines[3] == "Groups: none."
    assert "notes.txt" in lines[4]
    assert "train/a/0.png = test/b/copy.tif" in lines[5]
    assert "1 test images are duplicates" in lines[6]
    report = html.unescape(Path("out/report.html").read_text())
    assert all(line in output and line in report for line in lines)


@pytest.mark.parametrize("is_color", [False, True])
def test_duplicates_are_removed_across_bit_depths(is_color):
    images = [
        np.dstack([make_texture([i, c]) for c in range(3)]) if is_color else make_texture(i)
        for i in range(6)
    ]
    converters = [lambda x, scale=scale: x.astype(np.uint16) * scale for scale in (1, 16, 256, 257)]
    converters += [lambda x: x / 255, lambda x: x.astype("f4") / 255, lambda x: x.astype("f4")]
    duplicates = [convert(image) for convert in converters for image in images]
    results = evaluate(LBP(), (images + duplicates, [0, 1] * 24))
    assert results.provenance["read"][0][0].startswith("images: 6 images")
