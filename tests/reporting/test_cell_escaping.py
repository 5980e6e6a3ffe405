"""The escaping of special characters in Markdown, CSV and LaTeX cells."""

import shutil
import subprocess
from pathlib import Path

import pytest

from texbench._utils.text_files import escape_csv_formula
from texbench.reporting.table import Table, format_latex_document

TEXT = "[a] 50% & b_c \\input{x} $#^~ *|<i> é中"


def test_markdown_cells_are_escaped():
    assert Table("t", ["a", "b"], [[TEXT, "x\ny"]]).to_markdown().splitlines()[-1] == (
        r"| \[a\] 50% \& b_c \\input{x} \$\#^\~ \*\|\<i\> é中 | x\\ny |"
    )


def test_csv_formulas_are_escaped():
    cells = ["=a", "+a", "-a", "@a", "-1", "007", "a=b"]
    assert list(map(escape_csv_formula, cells)) == ["'=a", "'+a", "'-a", "'@a", "-1", "007", "a=b"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")
def test_escaped_and_committed_latex_compiles():
    grouped = Table(TEXT, ["a", "b"], [[TEXT, "1"], [TEXT, "2"]], [("", 1), (TEXT, 1)], ["† x"])
    Path("escaped.tex").write_text(
        format_latex_document([grouped, Table(TEXT, ["a"], [[TEXT * 9]] * 99)])
    )
    for path in "escaped.tex", *(Path(__file__).parents[2] / "results").rglob("*.tex"):
        command = ["pdflatex", "-halt-on-error", path]
        process = subprocess.run(command, capture_output=True, input=b"")
        assert process.returncode == 0, process.stdout
