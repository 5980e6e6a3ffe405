"""Evaluation of methods that each have a separate protocol, as in an experiment or a replay."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from texbench.datasets.protocol import Protocol
from texbench.evaluation.scores import Score, Study
from texbench.pipeline.method import Method
from texbench.pipeline.workspace import Workspace
lazy from texbench.evaluation.evaluate import evaluate


@dataclass
class Trial:
    """A method, and the protocol and seed of its evaluation."""

    method: Method
    protocol: Protocol
    seed: int
    study: Study | None = None
    measure: str | None = None

    @property
    def settings(self) -> dict[str, object]:
        """The settings of the method and of the protocol."""
        return self.method.settings | self.protocol.get_settings(self.seed)


def run_trials(trials: Sequence[Trial], workspace: Workspace, command: str) -> list[list[Score]]:
    """Evaluate `trials` in `workspace`, and return the scores of each.

    `command` is recorded in their provenance. Trials with the same protocol, seed and measure share
    one call of `evaluate`.
    """
    calls = [(trial.protocol, trial.seed, trial.measure) for trial in trials]
    scores: list[list[Score]] = [[] for _ in trials]
    for first_index, (protocol, seed, measure) in enumerate(calls):
        if scores[first_index]:
            continue
        indices = [index for index, call in enumerate(calls) if call == calls[first_index]]
        methods = [trials[index].method for index in indices]
        results = evaluate(methods, protocol, seed, measure=measure, workspace=workspace)
        batches = batched(results.scores, len(results.scores) // len(methods), strict=True)
        for index, batch in zip(indices, batches, strict=True):
            scores[index], setup = list(batch), batch[0].setup
            setup.study = trials[index].study
            setup.provenance = {"command": command} | setup.provenance
    return scores
