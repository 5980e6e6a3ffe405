"""report.html, a self-contained page that summarizes a run."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
lazy import jinja2

from texbench import __version__
from texbench._utils.text_files import write_text
from texbench.evaluation.naming import ScoreLabels
from texbench.evaluation.scores import Score, Setup
from texbench.reporting.cells import IMBALANCE_NOTE, format_interval
from texbench.reporting.summary import format_settings
from texbench.reporting.table import Bold, Table, format_percent

_REPLAY_COMMAND = "texbench task=replay runs=. output_dir=replay"
_SWEEP_ARGUMENT = re.compile(r" (-m|--multirun|\+*hydra\.mode=MULTIRUN)(?!\S)")
_STORED_RUN_TASK = re.compile(r" task=(report|replay)(?!\S)")
# In a spec: an object without parameters, or code that is local or defined in a script.
_UNRESTORABLE_SPEC = re.compile(r'"_opaque_":|"_(target|object)_": "(__main__\.|[^"]*@)')


def write_report(
    path: Path,
    scores: Sequence[Score],
    tables: Sequence[Table],
    figures: Sequence[Path],
) -> None:
    """Write an HTML report of `scores` to `path`, embedding `tables` and the PNG `figures`.

    It compares the methods, and then details the best method on the first data set.
    """
    labels, scores_by_method = ScoreLabels(scores).get_row_labels(), defaultdict(list)
    for method, score in zip(labels, scores, strict=True):
        if score.case.data.title == scores[0].case.data.title:
            scores_by_method[method].append(score)
    best_method = max(scores_by_method, key=lambda m: sum(s.rate for s in scores_by_method[m]))
    best_scores = scores_by_method[best_method]
    html = _load_template().render(
        data=best_scores[0].case.data,
        tables=tables,
        best_method=best_method,
        best_scores=best_scores,
        all_scores=scores,
        labels=labels,
        confusions=[_compute_confusion(s) for s in best_scores if s.predicted is not None],
        gallery=next((score.gallery for score in best_scores if score.gallery), None),
        descriptions=list(dict.fromkeys(tuple(score.case.data.description) for score in scores)),
        figures=[base64.b64encode(figure.read_bytes()).decode() for figure in figures],
        imbalance_note=IMBALANCE_NOTE,
        instructions=_make_instructions(scores),
        version=__version__,
    )
    write_text(path, html)


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("texbench.reporting", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        percent=format_percent, interval=format_interval, settings=format_settings
    )
    environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
    return environment.get_template("report.html.jinja")


def _make_instructions(scores: Sequence[Score]) -> list[tuple[str, str | None]]:
    """Return (comment, command or None) pairs that state how to recompute `scores`.

    The commands come from the scores' provenance, because the command that renders a report need
    not be the one that computed its results.
    """
    commands = list(dict.fromkeys(score.setup.provenance.get("command") for score in scores))
    subject = "These results" if len(commands) == 1 else "Some of these results"
    instructions: list[tuple[str, str | None]] = []
    for command in commands:
        if command is None:
            instructions.append((f"{subject} were computed in Python, by texbench.evaluate", None))
        elif _STORED_RUN_TASK.search(command):
            instructions.append((f"{subject} were derived from stored runs by", command))
        elif _SWEEP_ARGUMENT.search(command):
            instructions.append((f"{subject} were computed in the sweep", command))
        elif len(commands) > 1:
            instructions.append((f"{subject} were computed by", command))
        else:
            return [("To repeat this run", command)]
    if reason := next(filter(None, (_find_replay_error(s.setup) for s in scores)), None):
        return [*instructions, (f"They cannot be replayed: {reason}", None)]
    return [*instructions, ("To recompute and verify them, run in this directory", _REPLAY_COMMAND)]


def _find_replay_error(setup: Setup) -> str | None:
    """Return the reason why `task=replay` cannot recompute `setup`, or None if it can."""
    if setup.specs is None:
        return "the run records no estimator classes"
    if setup.protocol is None:
        return "the run does not store its in-memory arrays or splits"
    if _UNRESTORABLE_SPEC.search(json.dumps(setup.specs)):
        return f"{setup.label} uses code or objects that cannot be imported"
    return None


def _compute_confusion(score: Score) -> dict[str, object]:
    """Return the non-zero confusion matrix cells of `score`, and statistics for each class.

    The statistics are the recall and the most frequent incorrect prediction.
    """
    names, true_labels = score.case.data.classes, score.case.true_labels.astype(np.int64)
    flat_indices = true_labels * len(names) + np.asarray(score.predicted)
    flat_indices, counts = np.unique(flat_indices, return_counts=True)
    class_sizes, cells = np.bincount(true_labels), []
    for flat_index, count in zip(flat_indices.tolist(), counts.tolist(), strict=True):
        actual, predicted = divmod(flat_index, len(names))
        cells.append((actual, predicted, count, count / class_sizes[actual]))
    rows = {c: {"name": names[c], "recall": 0, "test_count": class_sizes[c]} for c, *_ in cells}
    for actual, predicted, _, fraction in sorted(cells, key=lambda cell: cell[2]):
        error = {"confused_with": names[predicted], "error_percent": 100 * fraction}
        rows[actual] |= {"recall": 100 * fraction} if actual == predicted else error
    classes = sorted(rows.values(), key=lambda row: row["recall"])
    return {"score": score, "cells": cells, "classes": classes}
