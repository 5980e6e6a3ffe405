"""Mask files: stored values, soft masks, `mask_label`, unions and the detection of label images."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import make_texture, save_image
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

from texbench import Protocol
from texbench._utils.errors import InputError
from texbench.datasets.scan import Purpose
from texbench.io.mask_files import is_label_image, read_mask_values

SHAPE = 96, 96
DISC = np.hypot(*(np.indices(SHAPE) - 47.5)) < 30
PALETTE = np.random.default_rng(0).integers(1, 256, (256, 3), np.uint8)  # no entry is black


def make_instances(gap=1):
    """Return 256 square objects with shuffled labels."""
    numbers = np.random.default_rng(0).permutation(256).reshape(16, 16) + 1
    return np.kron(numbers, np.pad(np.ones((6 - gap, 6 - gap), int), (0, gap)))


def write_images(mask_template, mask, image_template="{c}/{i}.png"):
    for class_index, name in enumerate("ab"):
        for i in range(3):
            texture = make_texture([class_index, i], SHAPE)
            save_image(Path("set", image_template.format(c=name, i=i)), texture)
            save_image(Path("set", mask_template.format(c=name, i=i)), mask)


def load_dataset(purpose=Purpose.EVALUATE, **options):
    return Protocol.of("set", **options).source.load(1, purpose)


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_palette_is_ignored(suffix):
    labels = (make_instances() % 256).astype(np.uint8)
    image = Image.fromarray(labels)
    image.putpalette(PALETTE.tobytes())
    image.save(f"mask.{suffix}", optimize=False)
    assert_array_equal(read_mask_values(Path(f"mask.{suffix}")), labels)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {"photometric": "miniswhite"}),
        ("u1", {"imagej": True, "colormap": PALETTE.T.astype("u2") * 257}),
        ("u2", {"ome": True}),
        ("u2", {"byteorder": ">"}),
        ("u4", {}),
        ("i4", {}),
        ("f4", {"imagej": True}),
    ],
)
def test_tiff_gives_stored_values(dtype, options):
    labels = (make_instances() * (70_000 if dtype[1] == "4" else 1)).astype(dtype)
    tifffile.imwrite("mask.tif", labels, **options)
    assert_array_equal(read_mask_values(Path("mask.tif")), labels)


def test_npy_gives_stored_values():
    np.save("mask.npy", make_instances())
    assert_array_equal(read_mask_values(Path("mask.npy")), make_instances())


@pytest.mark.parametrize("has_alpha", [False, True])
def test_colors_with_equal_maxima_are_distinct_labels(has_alpha):
    colors = np.array([[0, 0, 0, 0], [128, 0, 0, 255], [0, 128, 0, 255], [0, 0, 128, 255]], "u1")
    indices = make_instances() % 4
    path = save_image(Path("mask.png"), colors[indices][..., : 3 + has_alpha])
    assert_array_equal(read_mask_values(path), np.array([0, 0x800000, 0x8000, 0x80])[indices])


def test_alpha_channel_is_the_mask_of_a_cutout():
    pixels = np.dstack([make_texture(0, SHAPE)] * 3 + [DISC * np.uint8(255)])
    assert_array_equal(read_mask_values(save_image(Path("mask.png"), pixels)), DISC * 255)


@pytest.mark.parametrize("maximum", [100, 255])
@pytest.mark.parametrize("sigma", [0.6, 2, 8])
def test_soft_mask_is_thresholded(sigma, maximum):
    soft = np.rint(ndimage.gaussian_filter(DISC * float(maximum), sigma)).astype(np.uint8)
    path = save_image(Path("mask.png"), soft)
    assert_array_equal(read_mask_values(path) > 0, soft > soft.max() / 2)


@pytest.mark.parametrize("quality", [50, 75, 95])
def test_jpeg_artefacts_are_removed_in_any_format(quality):
    path = save_image(Path("mask.jpg"), DISC * np.uint8(255), quality=quality)
    Image.open(path).save("mask.png")
    assert_array_equal(read_mask_values(path) > 0, DISC)
    assert_array_equal(read_mask_values(Path("mask.png")) > 0, DISC)


def test_thin_labels_are_not_a_soft_mask():
    labels = np.zeros(SHAPE, np.uint8)
    labels[::2, 5:90] = np.arange(1, 241, 5)[:, None]
    assert_array_equal(read_mask_values(save_image(Path("mask.png"), labels)), labels)


def test_every_instance_is_selected():
    write_images("{c}/{i}_mask.png", make_instances().astype(np.uint16))
    assert_array_equal(load_dataset(masks=True).images[0].read().mask, make_instances() > 0)


@pytest.mark.parametrize("masks", ["true", "objects"])
def test_mask_without_zero_requires_mask_label(masks, get_cli_error):
    write_images("{c}/{i}_mask.png", DISC + np.uint8(1))
    message = get_cli_error("images=set", f"protocol.masks={masks}")
    assert "values 1, 2" in message
    assert "protocol.mask_label" in message


def test_mask_label_selects_one_value():
    write_images("{c}/{i}_mask.png", DISC + np.uint8(1))
    assert_array_equal(load_dataset(masks=True, mask_label=2).images[0].read().mask, DISC)
    assert_array_equal(load_dataset(masks=True, mask_label=1).images[0].read().mask, ~DISC)
    with pytest.raises(InputError, match="mask_label=3; its values are 1, 2"):
        load_dataset(masks=True, mask_label=3)


@pytest.mark.parametrize(
    ("image_template", "first", "second"),
    [
        ("{c}/{i}.png", "{c}/{i}_mask.png", "{c}/{i}_mask_1.png"),
        ("{c}/{i}.png", "{c}/masks/{i}_left.png", "{c}/masks/{i}_right.png"),
        ("{c}/s{i}/images/s{i}.png", "{c}/s{i}/masks/f3.png", "{c}/s{i}/masks/e7.png"),
    ],
)
def test_several_masks_are_united(image_template, first, second):
    shifted = np.roll(DISC, 15, 0)
    write_images(first, DISC, image_template)
    write_images(second, shifted, image_template)
    data = load_dataset(Purpose.EXTRACT, masks=True)
    assert len(data.images) == 6
    assert_array_equal(data.images[0].read().mask, DISC | shifted)


@pytest.mark.parametrize("purpose", Purpose)
@pytest.mark.parametrize("gap", [0, 1])
@pytest.mark.parametrize(
    "templates",
    [
        "{c}/{i}_cp_masks.png {c}/{i}.png",
        "{c}/{i}_labels.ome.tif {c}/{i}.ome.tif",
        "{c}/{i}_seg.tif {c}/{i}.png",
        "{c}/{i}_nuclei.png {c}/{i}.png",
        "labels/{c}/{i}.png images/{c}/{i}.png",
        "{c}/labels/{i}.tif {c}/{i}.png",
    ],
)
def test_label_images_are_not_samples(templates, gap, purpose):
    mask_template, image_template = templates.split()
    write_images(mask_template, make_instances(gap).astype(np.uint16), image_template)
    expected = [image_template.format(c=c, i=i) for c in "ab" for i in range(3)]
    assert [image.name for image in load_dataset(purpose).images] == expected


def test_pickled_cellpose_file_is_neither_a_sample_nor_read():
    write_images("{c}/{i}_cp_masks.png", make_instances().astype(np.uint16))
    np.save("set/a/0_seg.npy", {"masks": make_instances()})
    assert len(load_dataset().images) == len(load_dataset(masks=True).images) == 6


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("transform", ["plain", "padded", "enlarged"])
def test_photograph_is_not_a_label_image(transform, dtype):
    texture = make_texture(0, SHAPE).astype(dtype)
    variants = {"plain": texture, "padded": np.pad(texture, 99)}
    variants["enlarged"] = texture.repeat(4, 0).repeat(4, 1)
    assert not is_label_image(save_image(Path("roi.png"), variants[transform]))
