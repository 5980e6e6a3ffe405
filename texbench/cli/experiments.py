"""Expand an experiment into trials: for each study, the product of its rows and columns."""

import json
import re
import shlex
from dataclasses import replace

from texbench._utils.errors import InputError, UnavailableError
from texbench._utils.logging import logger
from texbench._utils.validation import check_choice, check_keys
from texbench.cli.build import build_trial
from texbench.cli.composer import Composer, resolve_interpolations
from texbench.cli.hydra_internals import Config
from texbench.cli.overrides import GROUPS, RUNTIME_KEYS, Overrides, get_key, get_root_key
from texbench.datasets.protocol import Protocol
from texbench.evaluation.measures import MEASURES
from texbench.evaluation.scores import Study
from texbench.evaluation.trials import Trial
from texbench.reporting.writers import WRITERS

_STUDY_KEYS = ["writer", "each", "rows", "adjust", "skip", "measure"]  # others are writer options


def build_experiment_trials(
    composer: Composer, overrides: Overrides, base_directory: str
) -> list[Trial]:
    """Build every study's trials. `overrides` replace settings in `each`, but not in `rows`."""
    config = composer.compose_unresolved_config(overrides)
    trials: list[Trial] = []
    for name, node in config["experiment"].items():
        node = node if isinstance(node, dict) else resolve_interpolations(node, config)
        if not isinstance(node, dict) or not {"writer", "rows"} <= node.keys():
            raise InputError(
                f"experiment.{name} must be a study with the keys writer and rows, got {node}"
            )
        check_choice("writer", node["writer"], WRITERS)
        check_keys(f"experiment.{name}", node, _STUDY_KEYS + WRITERS[node["writer"]].options)
        if "measure" in node:
            check_choice("measure", node["measure"], MEASURES)
        builder = _StudyBuilder(composer, config, name, node, overrides)
        trials += builder.build_trials(base_directory)
    return trials


def deduplicate_trials(trials: list[Trial]) -> list[Trial]:
    """Return `trials` without repeats of the same study, label, settings and protocol.

    Repeats result from overriding a key of `each`, or from selecting the default classifier.
    """
    unique_trials: dict[str, Trial] = {}
    for trial in trials:
        name = trial.study and trial.study["name"]
        key = json.dumps([name, trial.method.label, trial.settings, trial.protocol.to_config()])
        unique_trials.setdefault(key, trial)
    return list(unique_trials.values())


def is_global_key(key: str) -> bool:
    """Return whether `key` applies to the whole run, so that it cannot differ between trials."""
    return get_root_key(key) in (*RUNTIME_KEYS, "experiment", "task")


class _StudyBuilder:
    def __init__(
        self, composer: Composer, config: Config, name: str, node: Config, overrides: Overrides
    ) -> None:
        self.composer, self.config, self.name, self.node = composer, config, name, node
        self.global_overrides = {k: v for k, v in overrides.items() if is_global_key(k)}
        self.user_overrides = {k: v for k, v in overrides.items() if not is_global_key(k)}
        # Overriding a group also discards the study's settings for that group's previous option.
        self.replaced_keys = set(self.user_overrides)
        if self.replaced_keys & {"images", "protocol"}:
            self.replaced_keys |= {"images", "protocol"}

    def build_trials(self, base_directory: str) -> list[Trial]:
        columns, rows = self._expand_settings(self.node.get("each", "")), self._expand_rows()
        options = {key: value for key, value in self.node.items() if key not in _STUDY_KEYS}
        study: Study = {
            "name": self.name,
            "writer": self.node["writer"],
            "options": resolve_interpolations(options, self.config),
            "overrides": {key: str(value) for key, value in self.user_overrides.items()},
            "uses_default_data": self._uses_default_data(columns),
        }
        columns = [
            {key: column[key] for key in column if get_root_key(key) not in self.replaced_keys}
            for column in columns
        ]
        # protocol.* overrides apply only to the protocols without predefined splits, if any.
        non_protocol = {
            k: v for k, v in self.user_overrides.items() if not k.startswith("protocol.")
        }
        predefined = [self._has_predefined_splits(column | non_protocol) for column in columns]
        skip_conditions = self._expand_settings(self.node.get("skip", []))
        unavailable: dict[str, str] = {}  # error messages by descriptor name
        trials = []
        for label, row in rows:
            for column, is_predefined in zip(columns, predefined, strict=True):
                is_exempt = is_predefined and not all(predefined)
                settings = column | row | (non_protocol if is_exempt else self.user_overrides)
                overrides = self.global_overrides | self._apply_adjustments(settings)
                is_skipped = _matches_any(overrides, skip_conditions)
                if is_skipped or overrides.get("descriptor") in unavailable:
                    continue
                try:
                    config = self.composer.compose_config(overrides)
                    trial = build_trial(config, overrides, base_directory)
                except UnavailableError as error:
                    if "descriptor" not in column:  # a row or the user requested it explicitly
                        raise
                    unavailable[column["descriptor"]] = str(error)
                    continue
                method = replace(trial.method, label=_format_label(str(label), trial.settings))
                measure = self.node.get("measure", trial.measure)
                trials.append(replace(trial, method=method, study=study, measure=measure))
        if unavailable:
            study["skipped_descriptors"] = list(unavailable)
            reasons = "; ".join(dict.fromkeys(unavailable.values()))
            logger.info(f"Skipped {', '.join(unavailable)}: {reasons}.")
        return trials

    def _apply_adjustments(self, overrides: Overrides) -> Overrides:
        """Return `overrides` plus the defaults from each of the study's matching `adjust` entries.

        A default is ignored if `overrides` already sets a key in its config group.
        """
        for condition, text in self.node.get("adjust", {}).items():
            if _matches_any(overrides, self._expand_settings(condition)):
                set_groups = set(map(get_root_key, overrides)) - {"descriptor", "classifier"}
                if overrides.keys() & {"descriptor.points", "descriptor.radius"}:
                    set_groups.add("neighborhood")
                defaults = self._expand_settings(text)[0]
                defaults = {k: v for k, v in defaults.items() if get_root_key(k) not in set_groups}
                overrides = defaults | overrides
        return overrides

    def _expand_rows(self) -> list[tuple[str, Overrides]]:
        texts = self.node["rows"]
        texts = texts if isinstance(texts, dict) else resolve_interpolations(texts, self.config)
        if not isinstance(texts, dict) or not texts:
            raise InputError(
                f"experiment.{self.name}.rows must map labels to settings, got {texts}"
            )
        rows = [(label, row) for label in texts for row in self._expand_settings(texts[label])]
        if "classifier" in self.user_overrides:  # omit the rows that add a second classifier
            rows = [(label, row) for label, row in rows if "classifier" not in row] or rows
        if conflicts := sorted({key for _, row in rows for key in row} & self.replaced_keys):
            raise InputError(
                f"cannot override {conflicts[0]}, which experiment.{self.name}.rows sets; "
                "use a -m sweep"
            )
        return rows

    def _expand_settings(self, texts: str | list[str] | None) -> list[Overrides]:
        """Return the overrides for each combination in `texts`, strings of key=value tokens."""
        combinations = []
        for text in texts if isinstance(texts, list) else [texts or ""]:
            if not isinstance(resolved := resolve_interpolations(text, self.config), str):
                combinations += self._expand_settings(resolved)
                continue
            # Resolve a single-valued setting later, in the row's config, where the seed can differ.
            deferred = {
                get_key(token): token
                for token in shlex.split(text, posix=False)
                if get_key(token) not in GROUPS
            }
            combinations += self.composer.expander.expand_tokens(
                token if "," in token else deferred.get(get_key(token), token)
                for token in shlex.split(resolved, posix=False)
            )
        return combinations

    def _has_predefined_splits(self, overrides: Overrides) -> bool:
        config = self.composer.compose_unresolved_config(self.global_overrides | overrides)
        name = config["chosen"]["protocol"]
        dataset = resolve_interpolations(config["protocol"], config).get("dataset")
        protocol = dataset and Protocol.from_config(name, {"dataset": dataset})
        return name == "demo" or bool(protocol and protocol.has_given_splits)

    def _uses_default_data(self, columns: list[Overrides]) -> bool:
        data = {k: v for k, v in self.user_overrides.items() if k in ("protocol", "images")}
        return not data or any(data.items() <= column.items() for column in columns)


def _matches_any(overrides: Overrides, conditions: list[Overrides]) -> bool:
    return any(condition.items() <= overrides.items() for condition in conditions)


def _format_label(label: str, settings: dict[str, object]) -> str:
    """Format `label` like `str.format`, but allow dots in field names, as in {classifier.C}."""

    def format_field(match: re.Match[str]) -> str:
        if match[1] is None:  # an escaped brace
            return match[0][0]
        if match[1] not in settings:
            raise InputError(
                f"row label {label} refers to the unknown setting {match[1]};"
                f" valid settings: {', '.join(settings)}"
            )
        return format(settings[match[1]], match[2] or "")

    return re.sub(r"\{\{|\}\}|\{([^{}:]*)(?::([^{}]*))?\}", format_field, label)
