"""Table formatting as plain text, Markdown and LaTeX, with all markup in cells escaped."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from texbench._utils.parallel import make_batch_slices
from texbench._utils.text import escape_unprintable

_ROWS_PER_PAGE = 36
BETTER, WORSE = "↑", "↓"


class Bold(str):
    """A cell that is set in bold."""


def format_percent(rate: float) -> str:
    """Format `rate` with two decimals, rounding half up as publications do. NaN gives ""."""
    return "" if math.isnan(rate) else f"{rate + 1e-9:.2f}"


def escape_markdown(text: str) -> str:
    """Escape the Markdown syntax in `text`, and wrap it in ** if it is `Bold`."""
    # An underscore inside a word is not markup.
    escaped = re.sub(
        r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", escape_unprintable(text)
    )
    return f"**{escaped}**" if isinstance(text, Bold) else escaped


_LATEX_ESCAPES = {c: f"\\{c}" for c in "&%$#_{}"} | {c: f"{{{c}}}" for c in "[]*"}
_LATEX_ESCAPES |= {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "†": r"\dag{}"}
_LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX_ESCAPES |= {"±": r"$\pm$", BETTER: r"$^\uparrow$", WORSE: r"$^\downarrow$"}


def _escape_latex(text: str) -> str:
    """Escape the LaTeX syntax in `text`, and replace non-ASCII characters with escape codes."""
    printable = re.sub("[^ -~†±↑↓]", lambda match: ascii(match[0])[1:-1], text)
    escaped = printable.translate(str.maketrans(_LATEX_ESCAPES))
    return rf"\textbf{{{escaped}}}" if isinstance(text, Bold) else escaped


def _join_latex_cells(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


@dataclass
class Table:
    """A table of strings, with a title, optional column groups and footnotes."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    groups: Sequence[tuple[str, int]] = ()  # (heading, column span) pairs over the header
    notes: list[str] = field(default_factory=list)
    label_column_count: int = 1  # number of left-aligned columns

    def to_text(self) -> str:
        """Format the table as aligned plain text."""
        rows = [list(map(escape_unprintable, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                (str.ljust if i < self.label_column_count else str.rjust)(cell, width)
                for i, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            for row in rows
        ]
        lines.insert(1, "-" * len(lines[0]))
        if self.groups:
            remaining = iter(widths)
            spans = [(name, sum(next(remaining) + 2 for _ in range(n))) for name, n in self.groups]
            lines.insert(0, "".join(name.center(width) for name, width in spans))
        lines = [escape_unprintable(self.title), "", *lines, *self.notes]
        return "".join(line.rstrip() + "\n" for line in lines)

    def to_markdown(self, level: int = 1) -> str:
        """Format the table as Markdown, under a heading of the specified `level`."""
        rows = [self.header, *self.rows]
        if self.groups:
            rows.insert(0, [cell for name, n in self.groups for cell in [name] + [""] * (n - 1)])
        lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows]
        lines.insert(
            1,
            "|"
            + ":--|" * self.label_column_count
            + "--:|" * (len(self.header) - self.label_column_count),
        )
        blocks = [f"{'#' * level} {escape_markdown(self.title)}", "\n".join(lines)]
        return "\n\n".join([*blocks, *map(escape_markdown, self.notes)]) + "\n"

    def _format_latex(self) -> str:
        """Format the table as a LaTeX float, scaled down to the line width if necessary."""
        columns, group_rows = (
            "l" * self.label_column_count + "r" * (len(self.header) - self.label_column_count),
            [],
        )
        if self.groups:
            columns = "l|" + "".join("r" * n + "|" for _, n in self.groups[1:])
            spans = (
                rf"\multicolumn{{{n}}}{{c|}}{{{_escape_latex(name)}}}" for name, n in self.groups
            )
            group_rows = [_join_latex_cells(spans)]
        body = [
            rf"\begin{{tabular}}{{{columns}}}\hline",
            *group_rows,
            _join_latex_cells(map(_escape_latex, self.header)) + r" \hline",
            *(_join_latex_cells(map(_escape_latex, row)) for row in self.rows),
            r"\hline\end{tabular}",
        ]
        if self.is_wide:
            body = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", *body, "}"]
        lines = [
            r"\begin{table}\centering\small",
            rf"\par {_escape_latex(self.title)}\par\medskip",
            *body,
            *(rf"\par\smallskip {_escape_latex(note)}" for note in self.notes),
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    @property
    def is_wide(self) -> bool:
        """Whether a row has enough characters to risk exceeding the LaTeX line width."""
        return max(sum(len(cell) + 2 for cell in row) for row in (self.header, *self.rows)) > 140


class WriterOutput(NamedTuple):
    """The output of a writer other than its files."""

    text: str  # for the terminal
    tables: list[Table]  # for report.html


def format_latex_document(tables: Sequence[Table]) -> str:
    """Return a LaTeX document of `tables`, in which long tables are split over several pages.

    With the docmute package, another document can include it.
    """
    floats = [
        replace(table, rows=table.rows[page])._format_latex()
        for table in tables
        for page in make_batch_slices(len(table.rows), _ROWS_PER_PAGE)
    ]
    lines = [r"\documentclass{article}", r"\usepackage[landscape,margin=15mm]{geometry}"]
    if any(table.is_wide for table in tables):
        lines.append(r"\usepackage{graphicx}")
    lines += [r"\pagestyle{empty}", r"\begin{document}", "\\clearpage\n".join(floats)]
    return "\n".join(lines) + "\\end{document}\n"
