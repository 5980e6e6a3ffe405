"""Rendering of results: the output of each study, the summary, curves and report.html."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from texbench._utils.errors import InputError
from texbench._utils.validation import check_choice
from texbench.evaluation.results import Results
from texbench.evaluation.scores import Score
from texbench.reporting.curves import find_swept_numeric_settings, write_curves
from texbench.reporting.report import write_report
from texbench.reporting.summary import make_method_table, write_summary
from texbench.reporting.table import Table, WriterOutput
from texbench.reporting.writers import WRITERS


@dataclass
class RenderResult:
    """The accumulated output and exceptions of the writers."""

    messages: list[str] = field(default_factory=list)  # text for the terminal
    tables: list[Table] = field(default_factory=list)  # for report.html
    errors: list[Exception] = field(default_factory=list)

    def run_writer(
        self, write: Callable[[], WriterOutput | None], directory: Path, show: bool = True
    ) -> None:
        """Call `write`. If it raises, record the exception and delete the files that it created."""
        existing_paths = set(directory.iterdir())
        try:
            output = write()
        except Exception as error:
            self.errors.append(error)
            for path in set(directory.iterdir()) - existing_paths:
                path.unlink()
        else:
            if output and show:
                self.messages.append(output.text)
                self.tables += output.tables


def render_results(
    results: Results, directory: Path, compare: bool, baseline: str | None
) -> RenderResult:
    """Write the tables, figures and report.html of `results` to `directory`.

    `compare` adds a summary of all methods, with significance tests against `baseline`.
    """
    scores, rendered = results.scores, RenderResult()
    run_writer = partial(rendered.run_writer, directory=directory)
    for name, study_scores in _group_by_study(scores):
        if name == "rates" or (compare and name in ("sweep", "summary", "pairs")):
            name += "_study"  # these file names are reserved
        run_writer(partial(_write_study, directory, name, study_scores, baseline))
    ungrouped = [score for score in scores if not score.setup.study]
    if compare:
        run_writer(partial(write_summary, directory, scores, baseline), show=bool(ungrouped))
        for x in find_swept_numeric_settings(ungrouped):
            subset = [score for score in ungrouped if score.setup.settings.get(x) is not None]
            name, title = "curve_" + re.sub(r"\W", "_", x), f"Classification rate against {x}"
            write = partial(write_curves, directory, name, subset, title=title, x=x)
            run_writer(partial(write, baseline=baseline), show=False)
    elif ungrouped:
        run_writer(lambda: WriterOutput(make_method_table(ungrouped).to_text(), []))
    figures = sorted(directory.glob("*.png"), key=lambda p: (p.name.startswith("curve_"), p))
    report_path = directory / "report.html"
    run_writer(partial(write_report, report_path, scores, rendered.tables, figures))
    return rendered


def _group_by_study(scores: Sequence[Score]) -> Iterator[tuple[str, list[Score]]]:
    """Yield (file stem, scores) for each distinct study name, writer and options in `scores`."""
    studies: dict[str, dict[str, list[Score]]] = {}
    for score in scores:
        if study := score.setup.study:
            layout = json.dumps([study["writer"], study["options"]])
            studies.setdefault(study["name"], {}).setdefault(layout, []).append(score)
    for name, layouts in studies.items():
        for number, group in enumerate(layouts.values(), 1):
            yield name if number == 1 else f"{name}_{number}", group


def _write_study(
    directory: Path, name: str, scores: Sequence[Score], baseline: str | None
) -> WriterOutput:
    studies = [score.setup.study for score in scores if score.setup.study]
    check_choice("writer", studies[0]["writer"], WRITERS)
    if Path(name).name != name:
        raise InputError(f"the name of a study must be a valid file name, got {name}")
    writer, options = WRITERS[studies[0]["writer"]], {"title": name} | studies[0]["options"]
    if baseline is not None:
        options["baseline"] = baseline
    # The configured title may name the default data set.
    if not all(study["uses_default_data"] for study in studies):
        titles = dict.fromkeys(score.case.data.title for score in scores)
        options["title"] = f"{name} on {', '.join(titles)}"
    skipped = dict.fromkeys(
        name for study in studies for name in study.get("skipped_descriptors", [])
    )
    if skipped and "notes" in writer.options:
        note = f"Skipped because the extra deep or the weights are missing: {', '.join(skipped)}."
        options["notes"] = [*options.get("notes", []), note]
    overrides: dict[str, dict[str, None]] = {}
    for study in studies:
        for key, value in study["overrides"].items():
            overrides.setdefault(key, {})[value] = None
    if overrides:
        suffix = " ".join(f"{key}={','.join(values)}" for key, values in overrides.items())
        options["title"] = f"{options['title']} [with {suffix}]"
    return writer.write(directory, name, scores, **options)
