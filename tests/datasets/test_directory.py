"""Directories and CSV files of a user's images, mostly through the command line."""

import csv
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_photos, make_texture, save_image
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline

from texbench import CHLBP, LBP, InputError, NearestNeighbor, Protocol, evaluate, read_image
from texbench.datasets.dataset import Dataset, compute_splits_digest
from texbench.datasets.labels_csv import read_labels_csv
from texbench.datasets.splitters import make_random_problem


def compute_rates(images):
    (score,) = evaluate(CHLBP(), images).scores
    return list(score.rates)


def make_csv_rows(directory):
    return [f"{path.parent.name}/{path.name},{path.parent.name}" for path in directory.glob("*/*")]


def load_images_and_labels(directory):
    paths = sorted(directory.glob("*/*.png"))
    return [read_image(path) for path in paths], [path.parent.name for path in paths]


def test_non_image_files_symlink_cycles_and_duplicates_do_not_change_rates(photos):
    expected_rates = compute_rates(photos)
    assert len(expected_rates) == 10
    assert len(set(expected_rates)) > 1
    for name in "a/Thumbs.db", ".DS_Store", "b/._0.png", ".git/x.png", "notes/a.txt", "c/info.md":
        (photos / name).parent.mkdir(exist_ok=True)
        (photos / name).write_text("not an image")
    (photos / "a/0.png").rename(photos / "a/0.PNG")
    (photos / "a/loop").symlink_to(photos / "a")
    for path in list(photos.glob("b/[0-9].png")):
        save_image(path.with_name(f"copy of {path.stem}.bmp"), read_image(path))
    assert compute_rates(photos) == expected_rates


def test_imbalanced_predefined_split_matches_scikit_learn(tmp_path, run_cli):
    training_data = load_images_and_labels(make_photos(tmp_path / "set/Train"))
    make_photos(tmp_path / "set/test", class_size=2, seed=1)
    test_directory = make_photos(tmp_path / "set/test", ["a"], class_size=9, seed=2)
    images, labels = load_images_and_labels(test_directory)
    predictions = make_pipeline(CHLBP(), NearestNeighbor()).fit(*training_data).predict(images)
    assert "balanced" in run_cli("images=set", "output_dir=out")
    (row,) = pd.read_csv("out/rates.csv").itertuples()
    assert_allclose(row.rate, 100 * np.mean(predictions == labels))
    assert_allclose(row.balanced_rate, 100 * balanced_accuracy_score(labels, predictions))


def test_outex_format_suite_uses_its_file_lists(tmp_path, run_cli):
    for i in range(6):
        save_image(tmp_path / f"suite/images/{i}.bmp", make_texture(i, sigma=0.5 + 2 * (i % 2)))
    for problem, test_list in ("000", "2.bmp 0\r\n3.bmp 1\r\n"), ("001", "5.bmp 0\n4.bmp 0\n\n"):
        (directory := tmp_path / "suite" / problem).mkdir()
        (directory / "classes.txt").write_text("2\nfine 0 1\ncoarse 1 1\n")
        (directory / "train.txt").write_text("2\n1.bmp 1\n0.bmp 0\n")
        (directory / "test.txt").write_text(f"2\n{test_list}")
    run_cli("images=suite", "output_dir=out")
    rates = pd.read_csv("out/rates.csv", dtype={"split": str})
    assert dict(zip(rates.split, rates.rate, strict=True)) == {"000": 100, "001": 50}


def test_csv_file_and_directory_give_equal_rates(photos):
    (photos / "labels.csv").write_text("\n".join(["file,label", *make_csv_rows(photos)]))
    assert compute_rates(photos / "labels.csv") == compute_rates(photos)


@pytest.mark.parametrize(
    "convert_dialect",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("file,label", " File , LABEL "),
        lambda text: text.replace("\n", "\n,\n\n"),
        lambda text: "Samples, March;;\n\n" + text.replace(",", ";"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace("\n", ";;\n"),
        lambda text: text.replace("/", "\\"),
        lambda text: text.replace("é ", "e\u0301\xa0"),
    ],
)
def test_read_labels_csv_accepts_spreadsheet_dialects(photos, convert_dialect):
    text = "file,label\nb/0.png,NA\na/0.png,007\nc/0.png,é 1.0\n"
    (photos / "labels.csv").write_bytes(convert_dialect(text).encode())
    files, entries = read_labels_csv(photos / "labels.csv", [])
    assert list(files) == ["a/0.png", "b/0.png", "c/0.png"]
    assert [entries[name].label for name in files] == ["007", "NA", "é 1.0"]


def test_read_labels_csv_prefers_higher_priority_column_aliases(photos):
    (photos / "labels.csv").write_text("id,target,Image Path,class\n1,2,a/0.png,oak")
    notes = []
    _, entries = read_labels_csv(photos / "labels.csv", notes)
    assert {name: entry.label for name, entry in entries.items()} == {"a/0.png": "oak"}
    assert notes[0].endswith(": id, target.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a/0.png,a\n", "no header"),
        (b"Title\nimage;dx;age\n", "set protocol.columns.label to one of .*: image, dx, age"),
        (b"file,label,split\na/0.png,,train\n", "line 2: column label is empty"),
        (b"file,label\n", "no files"),
        (b"file,label\na/0.png,\n", "line 2: column label is empty"),
        (b"file,label\na/0.png,a\na/0.png,b\n", "line 3: duplicate row"),
        (b"file,label\na/0.png,oak, old\n", "line 2 has more cells"),
        (b"file,label\nz.png,a\ny.png,a\n", "y.png, z.png"),
        (b"file,label\n0.png,a\n", "matches a/0.png, b/0.png, c/0.png"),
        (b"file,class,category\na/0.png,a,b\n", "multiple label columns"),
        (b"file,label\na/0.png,\xe9\n", "CSV UTF-8"),
    ],
)
def test_read_labels_csv_rejects_invalid_content(photos, content, message):
    (photos / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_labels_csv(photos / "labels.csv", [])


def test_custom_columns_take_precedence_over_aliases(photos):
    path = photos / "labels.csv"
    path.write_text("file,Scan 1,Scan 2,label,group,Lesion ID\nx,a/0.png,b/0.png,y,oak,7")
    columns = {"file": "scan_2", "label": "group", "group": "Lesion ID"}
    _, entries = read_labels_csv(path, [], columns)
    assert [(name, e.label, e.group) for name, e in entries.items()] == [("b/0.png", "oak", "7")]
    with pytest.raises(InputError, match=r"the column fold; set protocol\.columns\.split"):
        read_labels_csv(path, [], columns | {"split": "fold"})


def test_csv_file_in_sibling_directory_gives_equal_rates(photos, tmp_path, run_cli):
    rows = [row.replace(".png", "") for row in make_csv_rows(photos)]
    shutil.copytree(photos, tmp_path / "masks")
    (tmp_path / "meta").mkdir()
    (path := tmp_path / "meta/list.csv").write_text("\n".join(["scan,dx", *rows]))
    protocol = Protocol.of(path, columns={"file": "scan", "label": "dx"})
    assert compute_rates(protocol) == compute_rates(photos)
    output = run_cli(f"images={path}", "protocol.columns.file=scan", "protocol.columns.label=dx")
    assert "beside the directory of list.csv: photos." in output


def test_unlabelled_test_rows_are_excluded(photos):
    rows = [f"{row},train" for row in make_csv_rows(photos)]
    (photos / "labels.csv").write_text("\n".join(["file,label,split", "new.png,,test", *rows]))
    assert compute_rates(photos / "labels.csv") == compute_rates(photos)
    read_labels_csv(photos / "labels.csv", notes := [])
    assert notes == ["Excluded 1 (unlabelled images of test): new.png."]


def test_read_labels_csv_resolves_paths_across_unicode_normalization_forms(tmp_path):
    path = save_image(tmp_path / "a/e\u0301.png", make_texture(0))
    (tmp_path / "labels.csv").write_text("file,label\na/é.png,a", "utf-8")
    files, _ = read_labels_csv(tmp_path / "labels.csv", [])
    assert list(files.values()) == [path]


@given(st.integers(0, 999), st.sampled_from([None, 1, 3]), st.sampled_from([None, 5, 18]))
def test_random_splits_are_deterministic_stratified_and_group_disjoint(
    seed, train_per_class, group_count
):
    labels = np.repeat([0, 1, 2], [10, 13, 20])
    groups = group_count and np.arange(43) % group_count
    data = Dataset("", [], list("abc"), labels, groups=groups)
    splits, same_seed_splits, next_seed_splits = (
        make_random_problem(data, train_per_class, 3, seed + offset).splits for offset in (0, 0, 1)
    )
    digest = compute_splits_digest(splits)
    assert digest == compute_splits_digest(same_seed_splits)
    assert digest != compute_splits_digest(next_seed_splits) or group_count == 5
    group_ids = np.arange(43) if groups is None else groups
    for train, test in splits:
        assert not set(group_ids[train]) & set(group_ids[test])
        assert set(labels[train]) == set(labels[test]) == {0, 1, 2}
        if train_per_class or groups is None:
            expected_counts = [train_per_class] * 3 if train_per_class else [5, 7, 10]
            assert np.bincount(labels[train]).tolist() == expected_counts


def test_group_column_constrains_splits(photos, get_cli_error):
    rows = [f"{row},{row[0]}" for row in make_csv_rows(photos)]  # one group per class
    (photos / "labels.csv").write_text("\n".join(["file,label,Group", *rows]))
    assert "too few groups" in get_cli_error("images=photos/labels.csv")


def test_error_names_every_damaged_image(photos, get_cli_error):
    damaged_names = [f"{label}/{i}.png" for label in "abc" for i in range(3)]
    for name in damaged_names:
        (photos / name).write_bytes((photos / name).read_bytes()[:200])
    message = get_cli_error(f"images={photos}")
    assert all(name in message for name in damaged_names)
    assert not Path("outputs").exists()


def test_evaluate_rejects_invalid_directories(tmp_path, photos, get_cli_error):
    (tmp_path / "empty").mkdir()
    make_photos(tmp_path / "single", ["a"])
    assert "empty contains no image files" in get_cli_error("images=empty")
    assert "absent does not exist" in get_cli_error("images=absent")
    assert "no class directory" in get_cli_error("images=photos/a")
    assert "single has one class" in get_cli_error("images=single")
    assert "a has 6" in get_cli_error("images=photos", "protocol.train_per_class=6")
    save_image(photos / "a/tiny.png", make_texture(0)[:5])
    assert "a/tiny.png is too small" in get_cli_error("images=photos")
    shutil.copy(photos / "b/0.png", photos / "a/tiny.png")
    assert "b/0.png = a/tiny.png" in get_cli_error("images=photos")


@pytest.mark.parametrize(
    "name", ["a b, (c) [d] {e}", "x=1~é中", "007", "null", "it's ${x}\\", "~x"]
)
def test_paths_with_special_characters_are_parsed_literally(tmp_path, run_cli, name):
    make_photos(tmp_path / name, class_size=2)
    run_cli(f"images={name}", f"query={name}", "task=predict", f"output_dir=out {name}")
    assert len(pd.read_csv(f"out {name}/predictions.csv")) == 6


def test_extract_writes_features_of_labelled_and_unlabelled_directories(photos, run_cli):
    run_cli("task=extract", "images=photos", "descriptor=lbp", "output_dir=out")
    images, labels = load_images_and_labels(photos)
    arrays, table = np.load("out/features.npz"), pd.read_csv("out/features.csv")
    assert_array_equal(arrays["features"], LBP().transform(images))
    assert arrays["labels"].tolist() == table.label.tolist() == labels
    assert arrays["files"][0] == table.file[0] == "a/0.png"
    assert_allclose(table[list(LBP().get_feature_names_out())], arrays["features"])
    run_cli("task=extract", "images=photos/b", "descriptor=lbp", "output_dir=flat")
    assert_array_equal(np.load("flat/features.npz")["features"], arrays["features"][6:12])


@pytest.mark.parametrize("descriptor", ["chlbp", "sclbp", "ms_chlbp"])
def test_predict_labels_query_images(tmp_path, run_cli, descriptor):
    for label, sigma in ("007", 0.5), ("NA", 2):
        for i in range(4):
            save_image(tmp_path / f"known/{label}/{i}.png", make_texture(i, sigma=sigma))
        save_image(tmp_path / f"new/{label}.png", make_texture(9, (50, 40), sigma))
    run_cli(
        "task=predict", "images=known", "query=new", f"descriptor={descriptor}", "output_dir=out"
    )
    rows = list(csv.DictReader(Path("out/predictions.csv").read_text().splitlines()))
    assert [(row["file"], row["label"]) for row in rows] == [("007.png", "007"), ("NA.png", "NA")]
    assert all(float(row["score"]) > 0 for row in rows)


def test_class_names_are_escaped_in_html_and_csv(tmp_path, run_cli):
    names = ["<script>alert(1)<", "=1+2", '"><img src=x>']
    make_photos(tmp_path / "<b>", names)
    for task in "evaluate", "extract":
        run_cli(f"task={task}", "images=<b>", "output_dir=out")
    tags, text_nodes, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = lambda text: text_nodes.append(text.strip())
    parser.feed(Path("out/report.html").read_text("utf-8"))
    assert {*names, "<b>", "Confusion matrix", "Worst misclassifications"} <= set(text_nodes)
    assert "script" not in dict(tags)
    assert all(attributes.get("src", "data:").startswith("data:") for _, attributes in tags)
    assert "'=1+2" in set(pd.read_csv("out/features.csv").label)
    assert set(np.load("out/features.npz")["labels"]) == set(names)
