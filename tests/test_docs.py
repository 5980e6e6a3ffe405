"""The examples of the current and the released docs give correct output, and links resolve.

tests/released/docs holds the code blocks of the 0.2.0 docs. Never edit it to make a test pass.
"""

import logging
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import NETWORK_DESCRIPTORS, make_texture, save_image

from texbench import CHLBP, Results, load_model, read_image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED_PAGES = sorted(ROOT.glob("tests/released/docs/*.md"))
NEEDS_DOWNLOAD = re.compile(
    "|".join(["outex", "uiuc", "kth_tips", "brodatz", "experiment=table", *NETWORK_DESCRIPTORS])
)
# The classes differ enough that every working descriptor separates them.
CLASS_SIGMAS = {"a": 0.5, "b": 1.3, "c": 3.0}

# Files that the pages name, by a distinctive part of the command that writes them.
DOCUMENTED_FILES = {
    "runs=first": ["report.html", "summary.tex", "summary.pdf", "summary_time.pdf"],
    "runs=monday,friday": ["sweep.md", "summary.md", "summary.png", "pairs.csv"],
    "descriptor.factor=range": ["curve_factor.pdf"],
    "experiment=paper": ["comparison.tex", "turned.pdf"],
    "experiment=leaderboard": ["leaderboard.csv", "leaderboard.tex"],
    "task=map": ["map.png"],
    "task=extract": ["features.csv"],
}


def collect_examples():
    """Return each page's distinct (language, code) blocks, the released ones first."""
    examples = {}
    for page in [*RELEASED_PAGES, *PAGES]:
        for block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
            if block not in examples.setdefault(page.name, []):
                examples[page.name].append(block)
    return examples


EXAMPLES = collect_examples()


def write_page_data(page_name):
    """Write the data sets that only one page's examples read, with the classes of photos/."""
    rows = ["file,dx,lesion_id"]
    for class_index, (label, sigma) in enumerate(CLASS_SIGMAS.items()):
        for index in range(6):
            name = f"{label}/{index}"
            rows.append(f"photos/{name},{label},{label}{index // 2}")
            if page_name == "masks.md":
                mask = np.zeros((48, 48), np.uint8)
                mask[2:46, 2:20], mask[2:46, 22:46] = 1, 2
                for directory in "scans", "cells":
                    save_image(Path(directory, f"{name}.png"), read_image(f"photos/{name}.png"))
                    save_image(Path(directory, f"{name}_mask.png"), mask)
            elif page_name == "image-formats.md":
                bands = [make_texture([class_index, index, i], (48, 48), sigma) for i in range(8)]
                Path("scenes", label).mkdir(parents=True, exist_ok=True)
                tifffile.imwrite(f"scenes/{name}.tif", np.array(bands), planarconfig="separate")
    if page_name == "own-images.md":
        Path("labels").mkdir()
        Path("labels/meta.csv").write_text("\n".join(rows))


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Write photos/ and new/, and afterwards undo the examples' imports and logging setup."""
    for seed, (directory, class_size) in enumerate({"photos": 6, "new": 1}.items()):
        for class_index, (label, sigma) in enumerate(CLASS_SIGMAS.items()):
            for index in range(class_size):
                texture = make_texture([seed, class_index, index], (48, 48), sigma)
                save_image(tmp_path / directory / label / f"{index}.png", texture)
    (tmp_path / "mine").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "mine")
    root_level = logging.root.level
    yield
    logging.root.setLevel(root_level)
    for path in tmp_path.glob("mine/*.py"):
        sys.modules.pop(path.stem, None)


def check_results(results, is_degraded=False):
    """Check the accuracies against the predictions, and against chance."""
    predictions = results.predictions
    assert results.rates["rate"].between(0, 100).all()
    keys = [key for key in predictions if key not in ("file", "label", "predicted")]
    is_correct = predictions["label"].astype(str) == predictions["predicted"].astype(str)
    accuracies = 100 * is_correct.groupby([predictions[key] for key in keys], dropna=False).mean()
    assert sorted(results.rates["rate"]) == pytest.approx(sorted(accuracies))
    mean_accuracies = results.summary["rate"]
    if set(predictions["label"]) == set(CLASS_SIGMAS):  # chance is 33%
        assert mean_accuracies.min() > 50
        assert mean_accuracies.max() > 85
    elif is_degraded:  # the demo's chance is 8%, which a strong degradation can reach
        assert mean_accuracies.max() > 15
    else:
        assert mean_accuracies.min() > 15
        assert mean_accuracies.max() > 40


def check_command_output(command, output):
    """Check the files that a command wrote."""
    task = match[1] if (match := re.search(r"task=(\w+)", command)) else "evaluate"
    if task == "clear_cache":
        assert not list(Path("cache").rglob("*.np[yz]"))
        return
    directory = Path(re.findall(r"Results are in (.+?)\.?$", output, re.M)[-1])
    for command_part, names in DOCUMENTED_FILES.items():
        if command_part in command:
            assert all((directory / name).stat().st_size > 0 for name in names)
    match task:
        case "train":
            model = load_model(directory / "model.texbench")
            assert list(model.predict([f"new/{label}/0.png" for label in "abc"])) == list("abc")
        case "predict":
            table = pd.read_csv(directory / "predictions.csv")
            assert list(table) == ["file", "label", "score", "known"]
            assert list(table["label"]) == list("abc")
        case "map":
            table = pd.read_csv(directory / "map.csv")
            windows = table[["x", "y", "width", "height", "label"]]
            assert windows.to_numpy().tolist() == [[0, 0, 48, 48, "a"]]
        case "extract" if "masks=objects" in command:
            table = pd.read_csv(directory / "features.csv")
            objects = table[["object", "x", "y", "width", "height", "area"]].to_numpy().tolist()
            assert objects == 18 * [[1, 2, 2, 18, 44, 18 * 44], [2, 22, 2, 24, 44, 24 * 44]]
        case "extract":
            with np.load(directory / "features.npz") as exported:
                images = [read_image(path) for path in sorted(Path("photos").rglob("*.png"))]
                np.testing.assert_allclose(exported["features"], CHLBP().transform(images))
                assert list(exported["labels"]) == list(np.repeat(list("abc"), 6))
        case _:
            results = Results.load(directory)
            check_results(results, is_degraded="degradation=" in command)
            stored_rates = pd.read_csv(directory / "rates.csv")["rate"]
            assert list(stored_rates) == pytest.approx(list(results.rates["rate"]))


@pytest.mark.usefixtures("example_directory", "figures")
@pytest.mark.parametrize("page_name", EXAMPLES)
def test_examples_produce_correct_output(page_name, run_cli):
    write_page_data(page_name)
    printed_values = []
    namespace = {"print": printed_values.append}
    for language, code in EXAMPLES[page_name]:
        if file_comment := re.match(r"# (\S+\.(?:py|yaml))\n", code):
            path = Path(file_comment[1])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(code)
        elif language == "python":
            exec(code, namespace)
        for command in re.findall("^texbench .*", code, re.M):
            if not NEEDS_DOWNLOAD.search(command):
                check_command_output(command, run_cli(*shlex.split(command, comments=True)[1:]))
    for value in [*printed_values, *namespace.values()]:
        if isinstance(value, Results):
            check_results(value)
    if page_name == "models.md":
        assert list(namespace["labels"]) == ["a", "b"]
        assert list(namespace["table"]["label"]) == ["a"]
        assert len(namespace["windows"]) == 9  # 24-pixel windows, 12 apart, in 48x48


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
