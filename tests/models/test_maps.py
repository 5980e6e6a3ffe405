"""Sliding-window classification of a large image."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_texture, save_image, tint_image
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from PIL import Image

from texbench import InputError, train
from texbench.io.arrays import as_image
from texbench.models.windows import make_windows

CLASS_NAMES, SIGMAS = ["$fine^", "=coarse"], [0.7, 2]
TILES = [make_texture(i, (40, 60), SIGMAS[i % 2]) for i in range(40)]
MOSAIC = np.hstack([make_texture(90 + i, (130, 180), sigma) for i, sigma in enumerate(SIGMAS)])


@pytest.mark.parametrize("method", ["chlbp", "color_chlbp"])
def test_window_prediction_equals_crop_prediction(method):
    model = train(method, ([tint_image(tile, 0) for tile in TILES], CLASS_NAMES * 20))
    image = tint_image(MOSAIC, 0)
    image[:50, :70] = MOSAIC[:50, :70, None]
    table = model.map(image)
    assert (set(table.width), set(table.height)) == ({60}, {40})
    assert sorted(set(table.y)) == [0, 20, 40, 60, 80, 90]
    crops = [image[y : y + 40, x : x + 60] for x, y in zip(table.x, table.y, strict=True)]
    assert_frame_equal(table[["label", "score", "known"]], model.classify(crops))
    interior = table[(table.y >= 50) & ((table.x <= 120) | (table.x >= 180))]
    assert interior.label.tolist() == [CLASS_NAMES[x >= 180] for x in interior.x]


@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 70), st.sampled_from([0, 0.5, 0.9]))
def test_windows_cover_image_within_bounds(height, width, size, overlap):
    covered = np.zeros((height, width), int)
    windows = make_windows(as_image(covered), size, overlap)
    for window in windows:
        assert covered[window.slices].shape == (min(size, height), min(size, width))
        covered[window.slices] += 1
    assert covered.all()
    assert len(set(windows)) == len(windows)


def test_map_omits_mostly_masked_windows():
    is_masked = np.broadcast_to(np.arange(360) < 100, MOSAIC.shape)
    model = train("lbp", (TILES, CLASS_NAMES * 20))
    assert model.map(np.ma.array(MOSAIC, mask=is_masked)).x.min() == 90
    with pytest.raises(InputError, match="window is 2x2 in the image"):
        model.map(MOSAIC, window=2)


def test_map_task_writes_csv_and_figure(run_cli, get_cli_error):
    train("chlbp", (TILES, CLASS_NAMES * 20)).save("m")
    image = MOSAIC.copy()
    image[:, 300:] = np.arange(60) % 8 * 30
    save_image(Path("slides/one.png"), image)
    run_cli(
        "task=map",
        "model=m",
        "query=slides/one.png",
        "overlap=0",
        "window=[65,60]",
        "output_dir=out",
    )
    table = pd.read_csv("out/map.csv")
    assert list(table) == ["file", "x", "y", "width", "height", "label", "score", "known"]
    assert table.label[:5].tolist() == ["$fine^"] * 3 + ["'=coarse"] * 2
    assert table.known.tolist() == ([True] * 5 + [False]) * 2
    figure_pixels = np.array(Image.open("out/map.png").convert("RGB")).astype(int)
    row = figure_pixels[len(figure_pixels) // 2, : int(0.65 * figure_pixels.shape[1])]
    blue_columns, red_columns = (
        np.flatnonzero(sign * (row[:, 2] - row[:, 0]) > 40) for sign in (1, -1)
    )
    assert (
        len(blue_columns) > 400
        and len(red_columns) > 200
        and blue_columns.max() < red_columns.min()
    )

    save_image(Path("slides/two.png"), image[::-1])
    run_cli("task=map", "model=m", "query=slides", "output_dir=both")
    assert sorted(p.name for p in Path("both").glob("*.png")) == ["map_1_one.png", "map_2_two.png"]
    for override in "overlap=1", "window=0", "window=[1,2,3]", "window=big":
        message = get_cli_error("task=map", "model=m", "query=slides", override)
        assert f"{override.partition('=')[0]} must be" in message
