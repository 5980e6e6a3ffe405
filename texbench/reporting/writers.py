"""The registry of the values that a study's `writer` key accepts."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

from texbench.reporting.curves import write_curves
from texbench.reporting.leaderboard import write_leaderboard
from texbench.reporting.paper import write_paper_table
from texbench.reporting.table import WriterOutput


class Writer(NamedTuple):
    """A function that writes a study's files, and the suffixes that follow the study's name."""

    write: Callable[..., WriterOutput]
    suffixes: list[str]

    @property
    def options(self) -> list[str]:
        """The config keys of the writer, which are the keyword-only parameters of `write`."""
        return inspect.getfullargspec(self.write).kwonlyargs


_TABLE_SUFFIXES = [".csv", ".md", ".tex"]
WRITERS = {
    "paper_table": Writer(write_paper_table, _TABLE_SUFFIXES),
    "leaderboard": Writer(write_leaderboard, [*_TABLE_SUFFIXES, ".png", ".pdf", "_pairs.csv"]),
    "curves": Writer(write_curves, [*_TABLE_SUFFIXES, ".png", ".pdf"]),
}
