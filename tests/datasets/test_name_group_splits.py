"""Splits of a directory whose groups are inferred from its paths."""

from pathlib import Path

import pytest
from helpers import make_texture, save_image

from texbench import LBP, Folds, Protocol, evaluate
from texbench.reporting.summary import make_method_table


def write_patients(template):
    """Write 6 patients {p} with 4 images {i} for each of 2 classes {c}."""
    for c in range(2):
        for p in range(6):
            for i in range(4):
                save_image(Path("set", template.format(c=c, p=p, i=i)), make_texture([c, p, i]))


@pytest.mark.parametrize("splitter", [None, Folds(3)])
@pytest.mark.parametrize(
    ("template", "group_count"),
    [
        ("c{c}/K{c}{p}/slide{i}/0.png", 12),
        ("c{c}/patient{p}/{i}.png", 6),
        ("c{c}/x{p}_jpg.rf.5e{i}.png", 12),
    ],
)
def test_splits_do_not_separate_name_groups(template, group_count, splitter):
    write_patients(template)
    (score,) = evaluate(LBP(), Protocol.of("set", splitter)).scores
    for train, test in score.case.problem.splits:
        assert not set(train // 4 % group_count) & set(test // 4 % group_count)
        assert set(train // 24) == set(test // 24) == {0, 1}


def test_group_retakes_disables_name_groups(run_cli):
    write_patients("c{c}/K{c}{p}/{i}.png")
    assert "Grouped by directory: 12 groups (c0/K00/" in run_cli("images=set", "descriptor=lbp")
    output = run_cli("images=set", "descriptor=lbp", "protocol.group_retakes=false")
    assert "Groups: none." in output
    assert "Grouped by" not in output


def test_augmentations_of_training_images_are_excluded_from_a_given_split():
    write_patients("train/c{c}/x{p}_jpg.rf.5e{i}.png")
    for c in range(2):
        for stem in "x0", "y0":
            image = make_texture([c, ord(stem[0])])
            save_image(Path(f"set/test/c{c}/{stem}_jpg.rf.ff.png"), image)
    results = evaluate(LBP(), "set")
    assert "average" not in make_method_table(results.scores).to_text()
    problems = [score.case.problem for score in results.scores]
    assert {p.name: len(p.test_indices) for p in problems} == {"test": 2, "test as given": 4}
