"""Path patterns that match a name in one way or in several."""

import re
from pathlib import Path

import pytest
from helpers import make_texture, save_image

from texbench import InputError
from texbench.datasets.path_pattern import PathPattern, suggest_pattern


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("{class}_*", "Cr_12.bmp", {"class": "Cr"}),
        ("{label}.*", "cat.1.jpg", {"class": "cat"}),
        ("{class}/{group}/*", "oak/sample_a/x/1.png", {"class": "oak", "group": "sample_a"}),
        ("{class}/{group}_w*", "3/c03_004_a_w02.png", {"class": "3", "group": "c03_004_a"}),
        ("{class}/*_*", "oak/a_b_c.png", {"class": "oak"}),
        ("{group}_tile_*", "s_1_tile_2_3.png", {"group": "s_1"}),
        ("{label:longest}_*", "red_oak_1.png", {"class": "red_oak"}),
    ],
)
def test_name_with_one_reading_matches(pattern, name, expected):
    assert PathPattern(pattern).match_path(name) == expected


@pytest.mark.parametrize(
    ("pattern", "readings"),
    [
        ("{group}_*", [{"group": "a"}, {"group": "a_b_c"}]),
        ("*_{group}", [{"group": "d"}, {"group": "b_c_d"}]),
        ("*_{group}_*", [{"group": "c"}, {"group": "b_c"}]),
        ("{class}_{group}", [{"class": "a", "group": "b_c_d"}, {"class": "a_b_c", "group": "d"}]),
        ("{class}_{group}_*", [{"class": "a", "group": "b"}, {"class": "a_b", "group": "c"}]),
    ],
)
def test_ambiguity_error_shows_both_readings_and_their_patterns(pattern, readings):
    with pytest.raises(InputError, match=r"matches a_b_c_d\.png in two ways") as error_info:
        PathPattern(pattern).match_path("a_b_c_d.png")
    suggestions = re.findall(r"'protocol.pattern=(.*?)' for ([^,]*)", str(error_info.value))
    for (text, values), reading in zip(suggestions, readings, strict=True):
        assert PathPattern(text).match_path("a_b_c_d.png") == reading
        assert dict(value.split("=") for value in values.split(" and ")) == reading


@pytest.mark.parametrize("pattern", ["*", "{class}_{class:longest}", "{class:first}_*", "{x}"])
def test_invalid_pattern_is_rejected(pattern):
    with pytest.raises(InputError, match="must contain"):
        PathPattern(pattern)


def test_suggested_pattern_is_unambiguous():
    pattern = PathPattern(suggest_pattern(["red_oak_1.png", "ash_1.png"]))
    assert pattern.match_path("red_oak_1.png") == {"class": "red_oak"}


def test_extent_resolves_ambiguous_groups_on_the_command_line(run_cli, get_cli_error):
    for i in range(12):
        save_image(Path(f"set/c{i // 6}/s{i // 3}_tile_{i}.png"), make_texture(i))
    assert "for group=s0_tile" in get_cli_error("images=set", "protocol.pattern={group}_*")
    output = run_cli("images=set", "protocol.pattern={group:shortest}_*", "descriptor=lbp")
    assert "Groups: 4, each of 3 images" in output
