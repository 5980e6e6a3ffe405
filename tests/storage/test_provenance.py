"""The bytecode digest of a plug-in without a source file changes only when its code does."""

import pytest

from texbench.storage.provenance import compute_bytecode_digest

PLUGIN_SOURCE = """
import abc

class Plugin(abc.ABC):
    radius: int = 1

    def extract(self, image: list) -> list:
        self.is_known = self.radius in {1, 2}
        return image[1:3], image[::2, 0], image * 2j, b"a"
"""


def define_plugin(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["Plugin"]


def compute_digest(source):
    return compute_bytecode_digest(define_plugin(source))


def test_digest_ignores_line_numbers():
    assert compute_digest("\n\n" + PLUGIN_SOURCE) == compute_digest(PLUGIN_SOURCE)


def test_digest_ignores_evaluation_of_annotations():
    plugin = define_plugin(PLUGIN_SOURCE)
    expected = compute_bytecode_digest(plugin)
    assert plugin.__annotations__ == {"radius": int}
    assert compute_bytecode_digest(plugin) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 1", "= 2"),
        ("[1:3]", "[1:4]"),
        ("::2", "::3"),
        ("{1, 2}", "{1, 3}"),
        ("2j", "3j"),
        ('b"a"', 'b"b"'),
    ],
)
def test_digest_changes_with_a_constant(old, new):
    assert compute_digest(PLUGIN_SOURCE.replace(old, new)) != compute_digest(PLUGIN_SOURCE)
