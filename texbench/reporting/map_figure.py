"""The figure of `task=map`: predicted classes and unknown windows overlaid on the image."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array
lazy import pandas as pd

from texbench._utils.text import escape_unprintable
from texbench.evaluation.gallery import make_thumbnail

_MAX_IMAGE_SIZE = 1400  # pixels along the longer axis
_MAX_LEGEND_CLASSES = 60
_HATCHING: dict[str, Any] = {"facecolor": "none", "edgecolor": "red", "hatch": "xx", "linewidth": 0}


def draw_map(
    path: Path, title: str, image: Array, windows: pd.DataFrame, classes: Sequence[object]
) -> None:
    """Save a figure of `image` to `path`, coloured by the label of the nearest of `windows`.

    `windows` is the result of `Model.map`, and `classes` determines the order of the colours.
    """
    from matplotlib import rc_context
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    height, width = image.shape[:2]
    step = math.ceil(max(height, width) / _MAX_IMAGE_SIZE)
    background = make_thumbnail(image[::step, ::step], _MAX_IMAGE_SIZE).convert("L")
    cells, is_known = _compute_cell_corners(windows, height, width), windows["known"].to_numpy()
    counts = windows["label"][is_known].value_counts()
    # If all classes fit in the legend, each has the same colour in every map.
    colors = _assign_colors(classes if len(classes) <= _MAX_LEGEND_CLASSES else list(counts.index))
    labels = [label for label in colors if label in counts.index][:_MAX_LEGEND_CLASSES]
    texts = [f"{escape_unprintable(str(label))[:60]} ({counts.loc[label]:,})" for label in labels]

    with rc_context({"text.parse_math": False, "hatch.linewidth": 0.6}):
        figure = Figure((10, 10))
        axes = figure.add_subplot(title=escape_unprintable(title)[-90:])
        axes.imshow(background, "gray", extent=(0, width, height, 0))
        fills = [colors[label] for label in windows["label"][is_known]]
        axes.add_collection(
            PolyCollection(list(cells[is_known]), facecolors=fills, alpha=0.45, antialiased=False)
        )
        axes.add_collection(PolyCollection(list(cells[~is_known]), **_HATCHING))
        axes.legend(
            [*(Patch(facecolor=colors[label], alpha=0.6) for label in labels), Patch(**_HATCHING)],
            [*texts, f"unknown to the model ({np.sum(~is_known):,})"],
            title="Windows",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=len(labels) // 31 + 1,
            frameon=False,
        )
        figure.savefig(path, dpi=160, bbox_inches="tight", metadata={"Software": None})


def _assign_colors(classes: Sequence[object]) -> dict[object, tuple[float, float, float]]:
    """Map each of `classes` to a non-grey RGB colour, from tab20 and then from the HSV hues."""
    from matplotlib import colormaps

    palette = [colormaps["tab20"](i)[:3] for i in (*range(0, 20, 2), *range(1, 20, 2))]
    palette = [color for color in palette if len(set(color)) > 1]
    palette += [colormaps["hsv"](i * 0.618 % 1)[:3] for i in range(len(classes))]
    return dict(zip(classes, palette, strict=False))


def _compute_cell_corners(windows: pd.DataFrame, height: int, width: int) -> Array:
    """Return the (x, y) corners of the coloured cells of `windows`, with shape (n, 4, 2).

    `height` and `width` are those of the image.
    """
    left, right = _compute_cell_edges(windows["x"].to_numpy(), windows["width"].iloc[0], width)
    top, bottom = _compute_cell_edges(windows["y"].to_numpy(), windows["height"].iloc[0], height)
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]]).transpose(2, 0, 1)


def _compute_cell_edges(starts: Array, size: int, axis_length: int) -> tuple[Array, Array]:
    """Return the lower and upper edges of each window's coloured cell along one axis.

    The windows have offsets `starts` and length `size`. An edge is the midpoint between adjacent
    centres, or 0 or `axis_length`, clipped to the window.
    """
    offsets, indices = np.unique(starts, return_inverse=True)
    edges = np.array([0, *((offsets[:-1] + offsets[1:] + size) / 2), axis_length])
    return np.maximum(edges[indices], starts), np.minimum(edges[indices + 1], starts + size)
