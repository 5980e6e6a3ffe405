"""Recomputation of stored results from their recorded configuration."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest
from texbench.datasets.directory import DirectorySource
from texbench.datasets.protocol import Protocol
from texbench.evaluation.naming import ScoreLabels
from texbench.evaluation.results import Results
from texbench.evaluation.scores import Score, Setup
from texbench.evaluation.trials import Trial, run_trials
from texbench.pipeline.method import Method
from texbench.pipeline.workspace import Workspace
from texbench.storage.estimator_specs import deserialize_estimator
from texbench.transforms.degradation import Degradation


@dataclass
class ReplayResult:
    """The recomputed results, and how they differ from the stored ones."""

    recomputed: Results
    differences: list[str]  # one message per score whose rates differ
    changes: list[str]  # changes in code, data and versions, even if no rate differs


def replay_results(
    stored: Results, workspace: Workspace, command: str, new_source: DirectorySource | None = None
) -> ReplayResult:
    """Recompute `stored` and compare the rates.

    `workspace` must have an empty cache. `new_source` replaces the recorded data directory.
    """
    setups = [score.setup for score in stored.scores]
    trials = [
        Trial(_restore_method(s), _restore_protocol(s, new_source), s.settings["seed"], s.study)
        for s in setups
    ]
    for trial in trials:
        _restore_splits(
            trial,
            [
                s
                for s, other in zip(stored.scores, trials, strict=True)
                if (other.protocol, other.seed) == (trial.protocol, trial.seed)
            ],
            workspace,
        )
    trial_scores = run_trials(trials, workspace, command)
    names = ScoreLabels(stored.scores).get_row_labels()
    recomputed, differences, changes = [], [], []
    for old, name, candidates in zip(stored.scores, names, trial_scores, strict=True):
        new = next((s for s in candidates if s.case.problem.name == old.case.problem.name), None)
        if new is None:
            differences.append(f"{name} on {old.case.name} is missing from the replay")
            changes.append(f"the splits of the data of {old.case.data.title}")
            continue
        recomputed.append(new)
        changes += _find_changes(old, new)
        if not _have_equal_rates(old, new):
            differences.append(f"{name} on {old.case.name} was {old.rate:.2f}, is {new.rate:.2f}")
    return ReplayResult(Results(recomputed), differences, list(dict.fromkeys(changes)))


def _restore_splits(trial: Trial, scores: list[Score], workspace: Workspace) -> None:
    """Store in `workspace` the groups and splits recorded in `scores`, for use by `trial`.

    This applies only to an unchanged local data set. Its splits depend on near-duplicate detection,
    which differs between releases.
    """
    if not isinstance(trial.protocol.source, DirectorySource) or scores[0].predicted is None:
        return
    data, recorded = workspace.load_dataset(trial.protocol), scores[0].case.data
    indices = {image.name: index for index, image in enumerate(data.images)}
    is_one_data_set = all(score.case.data.digest == data.digest for score in scores)
    if is_one_data_set and indices.keys() >= {*recorded.files}:
        data = data.take([indices[name] for name in recorded.files])
        data.problems = list(
            {score.case.problem.name: score.case.problem for score in scores}.values()
        )
        data.groups = recorded.groups
        workspace.set_splits(trial.protocol, trial.seed, data)


def _restore_method(setup: Setup) -> Method:
    if setup.specs is None:
        raise InputError(f"cannot replay {setup.label}: the run records no estimator classes")
    for plugin in setup.plugins.values():
        if plugin["import_directory"] and plugin["import_directory"] not in sys.path:
            sys.path.append(plugin["import_directory"])
    return Method(
        descriptor=deserialize_estimator(setup.specs["descriptor"]),
        classifier=deserialize_estimator(setup.specs["classifier"]),
        label=setup.label,
        descriptor_name=setup.settings["descriptor"],
        classifier_name=setup.settings["classifier"],
    )


def _restore_protocol(setup: Setup, new_source: DirectorySource | None) -> Protocol:
    settings = setup.settings
    if setup.protocol is None:
        raise InputError(
            f"cannot replay {setup.label}: it used in-memory arrays or splits, which a run does"
            " not store; call evaluate instead"
        )
    source = None
    if local := setup.protocol["folder"]:
        source = DirectorySource(**local)
    if source and new_source:
        source = replace(source, images=new_source.images, start=new_source.start)
    elif source and not source.path.exists():
        source = replace(source, start=None)  # it may have moved with the working directory
        if not source.path.exists():
            raise InputError(
                f"the data path {source.images} does not exist; set its new location with images="
            )
    protocol = Protocol.from_config(settings["protocol"], setup.protocol["node"], source)
    if name := settings.get("degradation"):
        kind = deserialize_estimator((setup.specs or {}).get("degradation", name))
        return replace(
            protocol, degradation=Degradation(kind, settings["degradation.strength"], name)
        )
    return protocol


def _have_equal_rates(old: Score, new: Score) -> bool:
    pairs = (old.rates, new.rates), (old.balanced_rates, new.balanced_rates)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-9) for a, b in pairs)


def _hash_splits(score: Score) -> str:
    """Return a digest of the labels, groups and splits of `score`.

    Unlike `Case.key`, it excludes the degradation code and library versions.
    """
    return compute_digest(score.case.data.labels, score.case.data.groups, score.case.problem.digest)


def _find_changes(old: Score, new: Score) -> Iterator[str]:
    title = old.case.data.title
    old_origin, new_origin = old.setup.provenance, new.setup.provenance
    if old.case.data.digest and old.case.data.digest != new.case.data.digest:
        yield f"the data of {title}"
    elif old.predicted is not None and _hash_splits(old) != _hash_splits(new):
        yield f"the groups or splits of the data of {title}"
    for module, plugin in old.setup.plugins.items():
        new_plugin = new.setup.plugins.get(module)
        if new_plugin is None or plugin["digest"] != new_plugin["digest"]:
            yield f"the code of {module}"
    if old_origin.get("source") != new_origin["source"]:
        yield "texbench's source code"
    for dependency, state in old_origin.get("depends_on", {}).items():
        if state != new_origin.get("depends_on", {}).get(dependency):
            yield f"the {dependency}"
    for library, version in old_origin.get("versions", {}).items():
        if version != new_origin["versions"].get(library, version):
            yield f"the version of {library} ({version} to {new_origin['versions'][library]})"
