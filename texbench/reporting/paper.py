"""The `paper_table` writer: the CHLBP paper's layout, and a comparison with its published rates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import yaml
lazy import pandas as pd

from texbench._utils.text_files import escape_csv_formula, write_csv, write_text
from texbench._utils.validation import check_choice
from texbench.evaluation.naming import ScoreLabels
from texbench.evaluation.scores import Score
from texbench.reporting.cells import format_rates, get_imbalance_notes, pivot_rates
from texbench.reporting.ranking import TOTALS_NOTE, Ranking, compute_totals
from texbench.reporting.table import Table, WriterOutput, format_latex_document, format_percent

_PUBLISHED_DIRECTORY = files("texbench.reporting") / "published"


class _PublishedTable(NamedTuple):
    """An entry of sources.yaml."""

    name: str
    protocols: list[str]
    quoted: str | None = None  # label prefix of the rows that were copied from another paper


def write_paper_table(
    directory: Path,
    name: str,
    scores: Sequence[Score],
    *,
    title: str,
    baseline: str | None = None,
    notes: Sequence[str] = (),
    published: str | None = None,
    printed_as: Mapping[str, str] = {},
    headings: Mapping[str, str] = {},
) -> WriterOutput:
    """Tabulate `scores`, with a row per method and a column per neighbourhood (P, R) and problem.

    The files in `directory` have the stem `name`, the heading `title` and the footnotes `notes`.
    `headings` renames columns. A `baseline` adds standard deviations, significance markers, win
    counts and ranks. `published` names a table in sources.yaml to compare with, and `printed_as`
    maps a row label to its label in that table.
    """
    reference = _find_published_table(published, scores)
    if published and not reference:
        printed_as = {}
    problems = [score.case.problem for score in scores]
    has_average = all(problem.kind == "given" and not problem.has_leakage for problem in problems)
    blocks, keys = _group_rates_by_neighborhood(scores, has_average)
    rates = pd.concat([b.add_prefix(f"p{p}r{r}_") for (p, r), b in blocks.items()], axis=1)
    bold_columns = [column for column in rates if column.endswith("average") or not has_average]
    rows = list(format_rates(rates, bold_columns).itertuples(name=None))
    csv_rows = (map(escape_csv_formula, row) for row in rows)
    write_csv(directory / f"{name}.csv", ["method", *rates], csv_rows)

    headings = {"average": "Average", **headings}
    errata = [f"† The paper prints {label} as {other}." for label, other in printed_as.items()]
    table = Table(
        title,
        ["Method", *(headings.get(problem, problem) for b in blocks.values() for problem in b)],
        [[f"{label} †" if label in printed_as else label, *cells] for label, *cells in rows],
        [("", 1), *((f"R = {r}, P = {p}", len(b.columns)) for (p, r), b in blocks.items())],
        [*notes, *errata, *get_imbalance_notes(scores)],
    )
    text = table.to_text()
    if baseline is not None:
        table = _add_ranking(table, rates, bold_columns, keys, scores, baseline)
    write_text(directory / f"{name}.md", table.to_markdown())
    write_text(directory / f"{name}.tex", format_latex_document([table]))
    if reference:
        text += _write_comparison(directory, name, title, rates, reference, printed_as)
    return WriterOutput(text, [table])


def _add_ranking(
    table: Table,
    rates: pd.DataFrame,
    bold_columns: list[str],
    keys: list[tuple[str, str]],
    scores: Sequence[Score],
    baseline: str,
) -> Table:
    """Return `table` with the methods ranked against `baseline` for each neighbourhood (P, R).

    `keys` has the (row, column) in `rates` of each of `scores`. The maxima of `bold_columns` are
    set in bold.
    """
    entries = []
    for prefix in dict.fromkeys(column.partition("_")[0] for _, column in keys):
        indices = [i for i, (_, column) in enumerate(keys) if column.startswith(f"{prefix}_")]
        ranking = Ranking([scores[i] for i in indices], baseline)
        entries += [(*keys[i], entry) for i, entry in zip(indices, ranking.entries, strict=True)]
    notes = [*ranking.get_notes(), TOTALS_NOTE, *table.notes]
    totals = compute_totals(entries).loc[rates.index]
    body = pd.concat([format_rates(rates, bold_columns, entries), totals], axis=1).to_numpy()
    rows = [[row[0], *cells] for row, cells in zip(table.rows, body, strict=True)]
    return Table(table.title, [*table.header, *totals], rows, [*table.groups, ("", 2)], notes)


def _group_rates_by_neighborhood(
    scores: Sequence[Score], add_average: bool
) -> tuple[dict[tuple[str, str], pd.DataFrame], list[tuple[str, str]]]:
    """Return the rates of `scores` for each (P, R), and each score's (row, column) key.

    `add_average` appends a column with the mean over the problems.
    """
    labels = ScoreLabels(scores).get_row_labels(axes=["points", "radius"])
    problems = [str(s.case.problem.train_per_class or s.case.problem.name) for s in scores]
    if len({score.case.name for score in scores}) > len(set(problems)):
        problems = [score.case.name for score in scores]
    groups: dict[tuple[str, str], list[tuple[str, str, Score]]] = {}
    keys, blocks = [], {}
    for label, problem, score in zip(labels, problems, scores, strict=True):
        points, radius = (str(score.setup.settings.get(key, "")) for key in ("points", "radius"))
        groups.setdefault((points, radius), []).append((label, problem, score))
        keys.append((label, f"p{points}r{radius}_{problem}"))
    for neighborhood, cells in groups.items():
        block = blocks[neighborhood] = pivot_rates(cells).reindex(list(dict.fromkeys(labels)))
        if add_average:
            block["average"] = block[[c for c in block if c in problems]].mean(axis=1, skipna=False)
    return blocks, keys


def _find_published_table(name: str | None, scores: Sequence[Score]) -> _PublishedTable | None:
    """Return the published table `name`, or None if `scores` used other or degraded images."""
    if not name:
        return None
    sources = yaml.safe_load((_PUBLISHED_DIRECTORY / "sources.yaml").read_text("utf-8"))
    check_choice("published", name, sources)
    reference = _PublishedTable(name, **sources[name])
    for score in scores:
        settings = score.setup.settings
        is_modified = settings.get("images") or settings.get("degradation")
        if is_modified or settings["protocol"] not in reference.protocols:
            return None
    return reference


def _write_comparison(
    directory: Path,
    name: str,
    title: str,
    rates: pd.DataFrame,
    reference: _PublishedTable,
    printed_as: Mapping[str, str],
) -> str:
    """Compare `rates` with the published table `reference`, and return a summary line.

    The table, under `title`, is appended to comparison.md and written to `name`_printed.tex in
    `directory`. `printed_as` maps a row label to its label in `reference`.
    """
    with (_PUBLISHED_DIRECTORY / f"{reference.name}.csv").open() as file:
        published = pd.read_csv(file, index_col="method")
    columns = [column for column in rates if column in published]
    published = published.reindex([printed_as.get(label, label) for label in rates.index])[columns]
    published = published.set_axis(rates.index).dropna()
    computed = rates.loc[published.index, columns]
    errors, excluded = (computed - published).abs(), "averages"
    errors = errors[[column for column in errors if not column.endswith("average")]]
    if prefix := reference.quoted:
        errors, excluded = errors[~errors.index.str.startswith(prefix)], f"averages and {prefix}"
    if (errors := errors.stack().dropna()).empty:
        return ""
    counts = (f"{(errors <= limit).sum()} within {limit}" for limit in (0.011, 0.1, 0.2, 0.8))
    summary = (
        f"Against the print, {excluded} aside: of {len(errors)} cells, {', '.join(counts)}. The"
        f" median difference is {errors.median():.3f} and the largest {errors.max():.2f}"
        f" ({', '.join(errors.idxmax())})."
    )
    rows = [
        [label, *(f"{format_percent(row[c])} / {published.at[label, c]:.2f}" for c in columns)]
        for label, row in computed.iterrows()
    ]
    table = Table(f"{title}: computed / printed", ["Method", *columns], rows)
    heading, body = table.to_markdown().split("\n\n", 1)
    path = directory / "comparison.md"
    separator = "\n" if path.exists() else ""
    write_text(path, f"{separator}{heading}\n\n{summary}\n\n{body}", "a")
    write_text(
        directory / f"{name}_printed.tex", format_latex_document([replace(table, notes=[summary])])
    )
    return summary + "\n"
