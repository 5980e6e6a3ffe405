"""The data that each kind of figure plots, compared with independently computed values."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import stats

from texbench.datasets.dataset import Problem, Split
from texbench.evaluation.scores import Case, DatasetInfo, Score, Setup
from texbench.reporting.curves import write_curves
from texbench.reporting.figures import plot_comparison
from texbench.reporting.map_figure import draw_map

TEST_COUNT = 20


def make_score(method, correct_count, problem="test", radius=1, **measures):
    """Return a score with `correct_count` correct predictions on one balanced test set."""
    labels = np.arange(TEST_COUNT + 2) % 2
    data = DatasetInfo("data", "digest", list(map(str, range(len(labels)))), ["a", "b"], labels)
    split = Split(np.arange(2), np.arange(2, len(labels)))
    case = Case(data, Problem(problem, [split], "given"), key=problem)
    settings = {"descriptor": method, "classifier": "nearest", "radius": radius}
    predicted = labels[2:] ^ (np.arange(TEST_COUNT) >= correct_count)
    rates = np.array([100 * correct_count / TEST_COUNT])
    setup = Setup(method, settings, None, None, {}, {})
    return Score(setup, case, 10, rates, rates, predicted, measures)


def compute_interval(correct_count):
    return 100 * np.array(stats.binomtest(correct_count, TEST_COUNT).proportion_ci(method="wilson"))


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def test_curves_plot_rates_and_intervals_against_sorted_setting(figures):
    counts = {"lbp": {4: 12, 1: 18, 2: 15}, "ltp": {1: 7, 4: 20}}
    scores = [make_score(m, n, radius=r) for m in counts for r, n in counts[m].items()]
    write_curves(Path(), "curve", scores, title="Radius", x="radius", log_x=True)
    assert figures["curve.pdf"] is figures["curve.png"]
    (axes,) = figures["curve.png"].axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("radius", "rate (%)")
    assert axes.get_xscale() == "log"
    (legend,) = figures["curve.png"].legends
    assert get_texts(legend.get_texts()) == list(counts)
    assert [handle.get_color() for handle in legend.legend_handles] == ["C0", "C1"]
    assert [line.get_color() for line in axes.lines] == ["C0", "C1"]
    for method, line, band in zip(counts, axes.lines, axes.collections, strict=True):
        points = sorted(counts[method].items())
        assert_allclose(line.get_xydata(), [(radius, 5 * count) for radius, count in points])
        expected = [(radius, y) for radius, count in points for y in compute_interval(count)]
        assert_allclose(np.unique(band.get_paths()[0].vertices, axis=0), expected)


def test_comparison_plots_rate_and_interval_on_row_of_each_method(figures):
    counts = {"dim": {"lbp": 11, "ltp": 17}, "bright": {"lbp": 19, "ltp": 6}}
    scores = [make_score(m, n, problem) for problem in counts for m, n in counts[problem].items()]
    plot_comparison(Path("summary"), "Rates", scores)
    assert list(figures) == ["summary.png", "summary.pdf"]
    all_axes = figures["summary.png"].axes
    methods = get_texts(all_axes[0].get_yticklabels())
    assert methods == ["ltp", "lbp"]
    for problem, axes in zip(counts, all_axes, strict=True):
        assert axes.get_title() == f"data {problem}"
        assert axes.yaxis_inverted()
        expected = [(row, counts[problem][method]) for row, method in enumerate(methods)]
        points = sorted((line.get_xydata()[0] for line in axes.lines), key=lambda xy: xy[1])
        assert_allclose(points, [(5 * count, row) for row, count in expected])
        bars = sorted((bar.get_segments()[0] for bar in axes.collections), key=lambda xy: xy[0, 1])
        assert_allclose(bars, [[(x, row) for x in compute_interval(n)] for row, n in expected])


def test_time_figure_plots_rate_against_time_for_timed_methods(figures):
    timed = {"slow": (18, 40.0), "fast": (9, 0.5)}
    scores = [make_score(method, count, ms_per_image=ms) for method, (count, ms) in timed.items()]
    plot_comparison(Path("summary"), "Rates", [make_score("untimed", 14), *scores])
    figure = figures["summary_time.png"]
    (axes,) = figure.axes
    assert (axes.get_xlabel(), axes.get_xscale()) == ("ms per image", "log")
    assert get_texts(figure.legends[0].get_texts()) == list(timed)
    for (count, ms), point, bar in zip(timed.values(), axes.lines, axes.collections, strict=True):
        assert_allclose(point.get_xydata(), [(ms, 5 * count)])
        assert_allclose(bar.get_segments(), [[(ms, y) for y in compute_interval(count)]])


def test_map_colors_each_pixel_by_nearest_window_center(figures):
    windows = pd.DataFrame(
        {
            "x": [0, 10, 20] * 2,
            "y": [0, 0, 0, 8, 8, 8],
            "width": 20,
            "height": 16,
            "label": list("abbaab"),
            "known": [True, True, False, True, True, True],
        }
    )
    ramp = np.tile(np.arange(40.0), (24, 1))
    draw_map(Path("map.png"), "slide", ramp, windows, ["a", "b", "c"])
    (axes,) = figures["map.png"].axes
    assert list(axes.images[0].get_extent()) == [0, 40, 24, 0]
    assert_allclose(axes.images[0].get_array(), ramp * 255 / 39, atol=0.5)
    legend = axes.get_legend()
    assert get_texts(legend.get_texts()) == ["a (3)", "b (2)", "unknown to the model (1)"]
    colors = [handle.get_facecolor()[:3] for handle in legend.legend_handles[:2]]
    assert colors[0] != colors[1]

    pixels = np.indices((40, 24)).reshape(2, -1).T + 0.5
    centers = windows[["x", "y"]].to_numpy() + np.array([10, 8])
    nearest = np.linalg.norm(pixels[:, None] - centers, axis=2).argmin(axis=1)
    expected = windows.label.where(windows.known, "unknown").to_numpy()[nearest]
    known_cells, unknown_cells = axes.collections
    actual = np.full(len(pixels), "", object)
    for path, color in zip(known_cells.get_paths(), known_cells.get_facecolor(), strict=True):
        actual[path.contains_points(pixels)] += "ab"[colors.index(tuple(color[:3]))]
    for path in unknown_cells.get_paths():
        actual[path.contains_points(pixels)] += "unknown"
    assert actual.tolist() == expected.tolist()
