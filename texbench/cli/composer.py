"""Compose the config of a single run, a sweep's job or an experiment's row.

Hydra determines the config files and their order. They are merged as plain dicts, because Hydra's
merge takes 0.1 s per config and the paper's tables need 243 configs.
"""

import sys
from collections.abc import Iterator, Mapping
from functools import cache, reduce
from itertools import product
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf

from texbench.cli.hydra_internals import Config, ConfigRepository
from texbench.cli.overrides import GROUPS, RUNTIME_KEYS, Overrides, SweepExpander


class Composer:
    """A factory of configs for the primary config `config_name` and the override `tokens`.

    In each config, the key "chosen" maps every config group to its selected option.
    """

    def __init__(self, config_name: str, tokens: list[str]) -> None:
        self._repository = ConfigRepository(config_name, tokens)
        self._get_group_config = cache(self._compose_groups)
        self.expander = SweepExpander(self._repository.loader)
        for directory in self._repository.get_directories():
            if directory not in sys.path:  # a `_target_` can name a module next to the configs
                sys.path.append(directory)

    def compose_unresolved_config(self, overrides: Overrides) -> Config:
        """Return the config with `overrides` applied, without resolving its interpolations."""
        if overrides.get("images") and "protocol" not in overrides:
            overrides = overrides | {"protocol": "folder"}
        group_tokens = tuple(f"{key}='{overrides[key]}'" for key in GROUPS if key in overrides)
        config = self._get_group_config(group_tokens)
        # Folds and random splits are mutually exclusive, so an override resets the other kind.
        if overrides.get("protocol.folds") is not None:
            config = _merge_dicts(config, {"protocol": {"train_per_class": None, "repeats": None}})
        elif overrides.get("protocol.train_per_class") is not None:
            config = _merge_dicts(config, {"protocol": {"folds": None}})
        for key, value in overrides.items():
            if key not in GROUPS:
                for component in reversed(key.split(".")):
                    value = {component: value}
                config = _merge_dicts(config, value)
        return config

    def compose_config(self, overrides: Overrides) -> Config:
        """Return the config with `overrides` applied and interpolations resolved.

        `RUNTIME_KEYS` are omitted. The `experiment` node remains unresolved, because one of its
        rows can set the seed.
        """
        config = self.compose_unresolved_config(overrides)
        settings = {k: v for k, v in config.items() if k not in (*RUNTIME_KEYS, "experiment")}
        return resolve_interpolations(settings, config) | {"experiment": config["experiment"]}

    def list_user_targets(self) -> list[str]:
        """Return each `_target_` in the user's descriptor and classifier config files."""
        directories = product(self._repository.get_directories(), ["descriptor", "classifier"])
        paths = [path for parts in directories for path in sorted(Path(*parts).glob("*.yaml"))]
        return list(find_targets([yaml.safe_load(path.read_bytes()) for path in paths]))

    def _compose_groups(self, tokens: tuple[str, ...]) -> Config:
        overrides = [self.expander.parse_token(token) for token in tokens]
        configs, options = self._repository.load_defaults(overrides)
        config = reduce(_merge_dicts, configs, dict[str, Any]())
        config.pop("hydra", None)
        return config | {"chosen": {group: options.get(group) for group in GROUPS}}


def find_targets(node: object) -> Iterator[str]:
    """Yield every `_target_` value in the nested config `node`."""
    if isinstance(node, dict) and "_target_" in node:
        yield str(node["_target_"])
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from find_targets(child)


def resolve_interpolations(node: Any, config: Config) -> Any:
    """Return `node` with each ${...} resolved against `config`."""
    if not _has_interpolation(node):
        return node
    root = OmegaConf.create(config | {"_node": [node]})
    return cast(list[Any], OmegaConf.to_container(root["_node"], resolve=True))[0]


def _has_interpolation(node: object) -> bool:
    if isinstance(node, dict | list):
        return any(map(_has_interpolation, node.values() if isinstance(node, dict) else node))
    return isinstance(node, str) and "${" in node


def _merge_dicts(base: Mapping[str, Any], update: Mapping[str, Any]) -> Config:
    merged = dict(base)
    for key, value in update.items():
        is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge_dicts(merged[key], value) if is_nested else value
    return merged
