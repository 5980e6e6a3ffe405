"""Bands, alpha channels, no-data values, stacks and slides in TIFF, PNG and .npy files."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import make_texture, save_image
from numpy.testing import assert_allclose, assert_array_equal

from texbench import InputError, read_image
from texbench.io import decoded
from texbench.io.decoding import load_image

GDAL_NODATA = 42113


def make_bands(band_count, shape=(40, 44)):
    return np.dstack([make_texture(i, shape) for i in range(band_count)]).clip(1, 254)


def make_planes(band_count):
    return np.moveaxis(make_bands(band_count), -1, 0)


@pytest.mark.parametrize("band_count", [2, 3, 4, 13, 60])
@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2", "f4"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_tiff_bands_round_trip(band_count, dtype, planarconfig):
    pixels = make_bands(band_count) if planarconfig == "contig" else make_planes(band_count)
    options = {"planarconfig": planarconfig, "extrasamples": [0] * (band_count - 1)}
    tifffile.imwrite("x.tif", pixels.astype(dtype), photometric="minisblack", **options)
    assert load_image("x.tif").band_kind == "multiband"
    assert_array_equal(read_image("x.tif"), make_bands(band_count))


def test_unspecified_extra_sample_is_a_band_even_if_binary():
    bands = make_bands(4)
    bands[..., 3] = 255 * (bands[..., 3] > 90)
    tifffile.imwrite("x.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    assert_array_equal(read_image("x.tif"), bands)


def test_tiff_with_one_page_per_row_is_read_as_bands():
    tifffile.imwrite("x.tif", make_bands(13))
    assert_array_equal(read_image("x.tif"), make_bands(13))


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.npy"])
@pytest.mark.parametrize("band_count", [1, 3])
def test_alpha_is_a_mask_unless_it_is_a_measurement(name, band_count):
    def write_and_load(pixels):
        np.save(name, pixels) if name == "x.npy" else save_image(Path(name), pixels)
        return load_image(name)

    pixels = make_bands(band_count + 1)
    assert_array_equal(write_and_load(pixels).pixels, pixels)
    pixels[..., -1] = np.arange(44) + 60  # smooth, but neither transparent nor opaque
    assert_array_equal(write_and_load(pixels).pixels, pixels)
    pixels[..., -1] = 255 * (np.arange(44) > 9)
    image = write_and_load(pixels)
    assert_array_equal(image.pixels, pixels[..., :-1])
    assert_array_equal(image.mask, pixels[..., -1] > 0)


def test_transparent_value_of_png_is_a_mask():
    pixels = make_bands(3)
    pixels[:7] = 0
    save_image(Path("x.png"), pixels, transparency=(0, 0, 0))
    assert_array_equal(load_image("x.png").mask, pixels.any(2))


def test_alpha_among_extra_bands_is_a_mask():
    pixels = make_bands(6)
    pixels[..., 4] = 255 * (np.arange(44) > 9)
    tifffile.imwrite("x.tif", pixels, photometric="rgb", extrasamples=[0, 2, 0], planarconfig=1)
    image = load_image("x.tif")
    assert_array_equal(image.pixels, pixels[..., [0, 1, 2, 3, 5]])
    assert_array_equal(image.mask, pixels[..., 4] > 0)


@pytest.mark.parametrize(("dtype", "value"), [("u2", 0), ("i2", -9999), ("f4", np.nan)])
def test_nodata_in_any_band_masks_the_pixel(dtype, value):
    pixels, expected = make_bands(6).astype(dtype), np.ones((40, 44), bool)
    pixels[3, 4, 0] = pixels[5, 6, 5] = pixels[..., 2] = value
    expected[3, 4] = expected[5, 6] = False
    tags = [(GDAL_NODATA, "s", 0, str(value))]
    tifffile.imwrite("x.tif", pixels, photometric="minisblack", planarconfig=1, extratags=tags)
    image = load_image("x.tif")
    assert_array_equal(image.mask, expected)
    assert not image.pixels[..., 2].any()


def test_nodata_of_rgb_requires_all_three_colors():
    pixels = make_bands(3)
    pixels[3, 4, 0] = pixels[5, 6] = 0
    tifffile.imwrite("x.tif", pixels, extratags=[(GDAL_NODATA, "s", 0, "0")])
    assert np.argwhere(~load_image("x.tif").mask).tolist() == [[5, 6]]


STACK_FORMATS = [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}, {}]
STACK_FORMATS += [{"truncate": True}, {"ome": True, "compression": "zlib"}]


@pytest.mark.parametrize("options", STACK_FORMATS, ids=str)
@pytest.mark.parametrize("band_count", [3, 70])
def test_channel_stack_is_read_as_bands(options, band_count):
    metadata = {"axes": "CYX"}
    planes = make_planes(band_count)
    tifffile.imwrite("x.tif", planes, photometric="minisblack", metadata=metadata, **options)
    assert load_image("x.tif").band_kind == "multiband"
    assert_array_equal(read_image("x.tif"), make_bands(band_count))
    Path("x.tif").write_bytes(Path("x.tif").read_bytes()[:3000])
    with pytest.raises(InputError, match=r"x\.tif"):
        read_image("x.tif")


@pytest.mark.parametrize("options", STACK_FORMATS, ids=str)
@pytest.mark.parametrize("axes", ["ZYX", "TYX", "ZCYX"])
def test_depth_or_time_stack_is_rejected(options, axes):
    planes = make_planes(6).reshape((2, 3, 40, 44) if axes == "ZCYX" else (6, 40, 44))
    tifffile.imwrite("x.tif", planes, photometric="minisblack", metadata={"axes": axes}, **options)
    with pytest.raises(InputError, match=r"x\.tif contains multiple"):
        read_image("x.tif")


@pytest.mark.parametrize("header", ["Aperio Image Library v12\n", ""])
@pytest.mark.parametrize("tile", [(32, 32), None])
def test_slide_gives_its_main_image(header, tile):
    pixels = make_bands(3, (128, 160))
    with tifffile.TiffWriter("x.svs") as file:
        file.write(pixels, tile=tile, description=f"{header}160x128|MPP = 0.5", metadata=None)
        file.write(pixels[::8, ::8], description=f"{header}160x128 -> 20x16", metadata=None)
        file.write(pixels[::2, ::2], tile=tile, description=f"{header}80x64", metadata=None)
        file.write(pixels[:50, :50], description=f"{header}label 50x50", metadata=None)
        file.write(make_bands(3, (99, 300)), description=f"{header}macro 300x99", metadata=None)
    assert_array_equal(read_image("x.svs", color=True), pixels)


def test_ome_pyramid_with_label_gives_its_channels():
    planes = make_planes(5)
    with tifffile.TiffWriter("x.tif", ome=True) as file:
        file.write(planes, subifds=1, metadata={"axes": "CYX"})
        file.write(planes[:, ::2, ::2], subfiletype=1)
        file.write(make_bands(3), metadata={"Name": "label"})
    assert_array_equal(read_image("x.tif"), make_bands(5))


def test_jpeg_tiles_are_converted_to_rgb():
    pixels = (make_bands(1, (64, 64)) // 2 + [90, 40, 0]).astype(np.uint8)
    tifffile.imwrite("x.tif", pixels, tile=(32, 32), compression="jpeg")
    assert_allclose(read_image("x.tif", color=True).mean((0, 1)), pixels.mean((0, 1)), atol=2)


@pytest.mark.parametrize(("tile", "second_size"), [(None, 20), ((16, 16), 38)])
def test_second_image_of_another_size_is_rejected(tile, second_size):
    with tifffile.TiffWriter("x.tif") as file:
        file.write(make_texture(0, (40, 40)), tile=tile)
        file.write(make_texture(1, (second_size, second_size)), tile=tile)
    with pytest.raises(InputError, match="contains multiple"):
        read_image("x.tif")


def test_sample_limit_counts_bands(monkeypatch):
    tifffile.imwrite("samples.tif", make_bands(6), photometric="minisblack", planarconfig=1)
    tifffile.imwrite("pages.tif", make_planes(6), imagej=True, metadata={"axes": "CYX"})
    np.save("x.npy", make_bands(6))
    monkeypatch.setattr(decoded, "MAX_SAMPLES", 40 * 44 * 6 - 1)
    for name in "samples.tif", "pages.tif", "x.npy":
        with pytest.raises(InputError, match="44 x 40 with 6 bands, which exceeds"):
            read_image(name)


@pytest.mark.parametrize("make_pixels", [make_bands, make_planes])
def test_npy_bands_round_trip(make_pixels):
    np.save("x.npy", make_pixels(7))
    assert_array_equal(read_image("x.npy"), make_bands(7))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}]), "pickled objects"),
        (np.zeros(9), "expected one image"),
        (np.zeros((40, 40, 40)), "band axis is ambiguous"),
    ],
)
def test_invalid_npy_is_rejected(array, message):
    np.save("x.npy", array)
    with pytest.raises(InputError, match=rf"x\.npy .*{message}"):
        read_image("x.npy")


def test_npy_header_is_checked_before_allocation():
    with open("x.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="is truncated: its header"):
        read_image("x.npy")
