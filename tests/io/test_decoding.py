"""Decoding of image files: formats, bit depths, orientation, no-data values and invalid input."""

import re
import struct
import subprocess
import sys
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import make_texture, save_image
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from texbench import CHLBP, CSLBP, LBP, LTP, MRELBP, InputError, MultiScaleCHLBP, read_image


@pytest.fixture
def uint16_image(image):
    return image.astype(np.uint16) * 200 + np.arange(image.shape[1], dtype=np.uint16)


@pytest.mark.parametrize("suffix", ["png", "PNG", "tif", "bmp", "gif", "pgm", "webp"])
def test_lossless_formats_round_trip(tmp_path, image, suffix):
    assert_array_equal(
        read_image(save_image(tmp_path / f"x.{suffix}", image, lossless=True)), image
    )


def test_read_image_decodes_sun_raster(tmp_path, image):
    even_width_image = image[:, :44]
    header = struct.pack(">8I", 0x59A66A95, 44, 37, 8, even_width_image.size, 1, 0, 0)
    (tmp_path / "x.ras").write_bytes(header + even_width_image.tobytes())
    assert_array_equal(read_image(tmp_path / "x.ras"), even_width_image)


@pytest.mark.parametrize(
    ("mode", "name"),
    [(mode, name) for mode in ("RGB", "RGBA", "LA") for name in ("x.png", "x.tif")]
    + [("CMYK", "x.tif"), ("RGB", "x.ppm"), ("RGB", "x.bmp")],
)
def test_equal_bands_are_read_as_grey(image, mode, name):
    Image.fromarray(image).convert(mode).save(name)
    assert_array_equal(read_image(name), image)


@pytest.mark.parametrize("name", ["x.png", "x.gif", "x.tif", "x.bmp"])
def test_palette_is_applied_to_indices(image, name):
    greys = np.random.default_rng(0).permutation(256).astype(np.uint8)
    indexed = Image.fromarray(np.argsort(greys).astype(np.uint8)[image])
    indexed.putpalette(greys.repeat(3).tobytes())
    indexed.save(name)
    assert_array_equal(read_image(name), image)


def test_rgb_is_converted_to_luma(tmp_path, image):
    rgb = np.dstack([image, image // 2, 255 - image])
    assert_allclose(read_image(save_image(tmp_path / "x.png", rgb)), rgb @ [0.299, 0.587, 0.114])


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.tif", "x.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(tmp_path, image, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    reference = Image.fromarray(
        read_image(save_image(tmp_path / f"reference{name}", image, lossless=True))
    )
    reference.getexif()[274] = orientation
    oriented = read_image(save_image(tmp_path / name, image, exif=exif, lossless=True))
    assert_array_equal(oriented, ImageOps.exif_transpose(reference))


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.pgm"])
def test_16_bit_grey_round_trips(tmp_path, uint16_image, name):
    assert_array_equal(read_image(save_image(tmp_path / name, uint16_image)), uint16_image)


def test_12_bit_pgm_is_not_rescaled(tmp_path, uint16_image):
    (tmp_path / "x.pgm").write_bytes(
        b"P5 45 37 4095\n" + (uint16_image >> 4).astype(">u2").tobytes()
    )
    assert_array_equal(read_image("x.pgm"), uint16_image >> 4)


@pytest.mark.parametrize("channel_count", [2, 3, 4])
def test_16_bit_multichannel_png_round_trips(tmp_path, uint16_image, channel_count):
    channels = np.dstack([uint16_image] * channel_count)
    if channel_count != 3:
        channels[..., -1] = 65535
    (tmp_path / "x.png").write_bytes(imagecodecs.png_encode(channels))
    assert_array_equal(read_image("x.png"), uint16_image)


@pytest.mark.parametrize("dtype", [">u2", "i2", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_tiff_dtypes_round_trip(uint16_image, dtype, compression):
    pixels = (uint16_image / 3).astype(dtype)
    tifffile.imwrite("grey.tif", pixels, compression=compression)
    tifffile.imwrite("rgb.tif", np.dstack([pixels] * 3), photometric="rgb", compression=compression)
    tifffile.imwrite("planes.tif", np.stack([pixels] * 3), photometric="rgb", planarconfig=2)
    for name in "grey.tif", "rgb.tif", "planes.tif":
        assert_array_equal(read_image(name), pixels)


def test_miniswhite_tiff_is_inverted_and_preview_is_ignored(image):
    tifffile.imwrite("x.tif", 255 - image, photometric="miniswhite")
    tifffile.imwrite("x.tif", image[::4, ::4], subfiletype=1, append=True)
    assert_array_equal(read_image("x.tif"), image)


@pytest.mark.parametrize("name", ["x.tif", "x.gif", "x.png", "x.webp"])
def test_read_image_rejects_multiple_frames(tmp_path, image, name):
    save_image(tmp_path / name, image, save_all=True, append_images=[Image.fromarray(255 - image)])
    with pytest.raises(InputError, match=f"{name} contains multiple"):
        read_image(name)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "gif", "pgm", "webp"])
@pytest.mark.parametrize("size_fraction", [0, 0.1, 0.7])
def test_truncated_file_error_names_file(tmp_path, image, suffix, size_fraction):
    path = save_image(tmp_path / f"x.{suffix}", image)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * size_fraction)])
    with pytest.raises(InputError, match=rf"x\.{suffix} is (truncated|damaged)"):
        read_image(path)


@pytest.mark.parametrize("size", [23_000, 200_000])
def test_pixel_limit_is_checked_before_decoding(tmp_path, image, size):
    content = bytearray(save_image(tmp_path / "x.png", image).read_bytes())
    content[16:24] = struct.pack(">2I", size, size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "x.png").write_bytes(content)
    with pytest.raises(InputError, match="500,000,000 pixels"):
        read_image("x.png")


def test_read_image_rejects_nan_and_heic(tmp_path, image):
    tifffile.imwrite("nan.tif", np.where(image == 77, np.nan, image))
    (tmp_path / "x.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    messages = {"nan.tif": "NaN", "x.heic": "HEIC"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=f"{name} .*{message}"):
            read_image(name)


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm", "jp2"])
def test_16_bit_rgb_matches_opencv(uint16_image, suffix):
    rgb = np.dstack([uint16_image, uint16_image // 2, 65535 - uint16_image])
    rgb[:5] = 65535
    cv2.imwrite(f"x.{suffix}", rgb)
    expected_bgr = cv2.imread(f"x.{suffix}", cv2.IMREAD_UNCHANGED)
    assert expected_bgr.dtype == np.uint16
    assert_allclose(read_image(f"x.{suffix}"), expected_bgr @ [0.114, 0.587, 0.299])


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("x.avif", lambda x: imagecodecs.avif_encode(x, level=100, bitspersample=12)),
        ("x.jp2", lambda x: imagecodecs.jpeg2k_encode(x, level=0, bitspersample=12)),
        ("x.j2k", lambda x: imagecodecs.jpeg2k_encode(x, level=0, codecformat="j2k")),
        ("x.jpg", lambda x: imagecodecs.jpeg8_encode(x, lossless=True, bitspersample=12)),
    ],
)
def test_12_bit_formats_round_trip(tmp_path, uint16_image, name, encode):
    for pixels in uint16_image >> 4, np.dstack([uint16_image >> 4] * 3):
        (tmp_path / name).write_bytes(encode(pixels))
        assert_array_equal(read_image(name), uint16_image >> 4)


@pytest.mark.parametrize("name", ["x.pbm", "x.pfm"])
def test_pbm_and_pfm_round_trip(tmp_path, image, name):
    pixels = image > 99 if name == "x.pbm" else image.astype(np.float32) / 7
    assert_array_equal(read_image(save_image(tmp_path / name, pixels)), pixels)


@pytest.mark.parametrize("name", ["x.dng", "x.tif"])
def test_read_image_rejects_raw_file_with_preview(image, uint16_image, name):
    with tifffile.TiffWriter(name) as file:
        file.write(image[::4, ::4], subfiletype=1, subifds=1, metadata=None)
        file.write(uint16_image, photometric="cfa", metadata=None)
    with pytest.raises(InputError, match="raw file"):
        read_image(name)


@pytest.mark.parametrize("subifds", [None, 1])
def test_main_tiff_page_may_follow_preview(image, subifds):
    with tifffile.TiffWriter("x.tif") as file:
        file.write(image[::4, ::4], subfiletype=1, subifds=subifds, metadata=None)
        file.write(image, metadata=None)
    assert_array_equal(read_image("x.tif"), image)


def test_tiff_palette_is_applied_except_for_imagej(image):
    colormap = np.random.default_rng(0).integers(0, 65536, (3, 256)).astype(np.uint16)
    tifffile.imwrite("imagej.tif", image, imagej=True, colormap=colormap)
    tifffile.imwrite("16bit.tif", image, colormap=colormap)
    tifffile.imwrite("8bit.tif", image, colormap=colormap >> 8)
    assert_array_equal(read_image("imagej.tif"), image)
    for name, palette in ("16bit.tif", colormap), ("8bit.tif", colormap >> 8):
        assert_allclose(read_image(name), palette.T[image] @ [0.299, 0.587, 0.114])


@pytest.mark.parametrize(
    ("dtype", "tag_value"),
    [("f4", "-3.4028234663852886e+38"), ("f4", "-3.40282e+38"), ("f8", "nan"), ("i2", "-9999")],
)
def test_nodata_tag_and_mask_page_define_mask(image, dtype, tag_value):
    mask = np.ones(image.shape, bool)
    mask[20:23, 30] = False
    value = np.finfo("f4").min if dtype == "f4" else float(tag_value)
    pixels = np.where(mask, image.astype(float), value).astype(dtype)
    tifffile.imwrite("tag.tif", pixels, extratags=[(42113, "s", 0, tag_value)])
    with tifffile.TiffWriter("page.tif") as file:
        file.write(image, metadata=None)
        file.write(mask, subfiletype=4, photometric="mask", metadata=None)
    for name in "tag.tif", "page.tif":
        assert_array_equal(np.ma.getmaskarray(read_image(name)), ~mask)
        assert_array_equal(
            CHLBP().transform([read_image(name)]), CHLBP().transform([image], [mask])
        )


@pytest.mark.parametrize("value", [-3.4e38, 1e20, -1e6])
@pytest.mark.parametrize("row_count", [1, 25])
def test_untagged_outlier_is_rejected_unless_descriptor_is_local(image, value, row_count):
    corrupted = image / 255
    if row_count > 1:
        corrupted[12 : 12 + row_count, 20:] = value
    corrupted[12, 20] = value
    unaffected = LBP().codes(image, mask=corrupted != value) >= 0
    assert_array_equal(LBP().codes(corrupted)[unaffected], LBP().codes(image)[unaffected])
    for descriptor in CHLBP(), LTP(), CSLBP(), MultiScaleCHLBP(), LBP(conventions="paper"):
        with pytest.raises(InputError, match=re.escape(f"{value:g}")):
            descriptor.transform([corrupted])


def test_outlier_check_handles_moderate_extreme_and_binary_values(image):
    for value in -9999, np.finfo(float).min:
        corrupted = image.astype(float)
        corrupted.flat[99] = value
        with pytest.raises(InputError, match=re.escape(f"{value:g}")):
            CHLBP().transform([corrupted])
    corrupted = (image > 120) * 1.0
    corrupted[0, 0] = 1e20
    assert_array_equal(LBP().codes(corrupted)[1:], LBP().codes(image > 120)[1:])


def test_saturated_pixel_is_accepted():
    image = make_texture(0, (300, 300)).astype(np.uint16) * 16
    saturated = image.copy()
    saturated[50, 50] = 65535
    for descriptor in CHLBP(), MRELBP():
        assert np.abs(np.diff(descriptor.transform([image, saturated]), axis=0)).sum() < 0.02


@pytest.mark.parametrize("mode", ["HSV", "YCbCr", "LAB", "CMYK", "P", "RGBX"])
def test_pillow_color_modes_are_converted_to_rgb(image, mode):
    converted = Image.fromarray(np.dstack([image, make_texture(1), ~image])).convert(mode)
    assert_array_equal(
        LBP().transform([converted]), LBP().transform([np.array(converted.convert("RGB"))])
    )


def test_pillow_pixel_limit_is_neither_modified_nor_applied(tmp_path, image):
    save_image(tmp_path / "x.png", image)
    script = """if True:
        from PIL import Image
        Image.MAX_IMAGE_PIXELS = 9
        import texbench
        assert texbench.read_image("x.png").size > 99 and Image.MAX_IMAGE_PIXELS == 9
    """
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


@pytest.mark.parametrize("shape", [(37, 45), (37, 45, 3)])
@pytest.mark.parametrize(
    "options",
    [{"subsampling": value} for value in (0, 1, 2)] + [{"progressive": True}, {"keep_rgb": True}],
)
def test_jpeg_pixels_equal_pillow_pixels(tmp_path, shape, options):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    with Image.open(path := save_image(tmp_path / "x.jpg", pixels, **options)) as expected:
        assert_array_equal(read_image(path, color=True), np.asarray(expected), strict=True)
