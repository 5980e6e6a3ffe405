"""A typed interface to Hydra's private API. No other module may use that API.

`hydra.main` has no hook before or after a sweep, and `hydra.compose` is too slow for experiments.
Check this module first when upgrading Hydra.
"""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ResultDefault
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf

from texbench._utils.errors import InputError

type Config = dict[str, Any]


def create_argument_parser() -> ArgumentParser:
    """Create the parser of Hydra's standard flags and overrides."""
    return get_args_parser()


def convert_to_dict(node: DictConfig) -> Config:
    """Convert `node` to plain containers without resolving its interpolations."""
    return cast(Config, OmegaConf.to_container(node))


@dataclass(frozen=True)
class HydraApp:
    """An initialized Hydra instance and its primary config. `tokens` are key=value overrides."""

    _hydra: Hydra
    config_name: str

    def print_completion(self, tokens: list[str]) -> None:
        """Print the output of --shell-completion for `tokens`."""
        self._hydra.shell_completion(self.config_name, tokens)

    def print_hydra_help(self) -> None:
        """Print the output of --hydra-help."""
        self._hydra.hydra_help(self.config_name, get_args_parser(), Namespace(overrides=[]))

    def print_config_info(self, flags: Namespace, tokens: list[str]) -> None:
        """Print the output of --help, --cfg or --info, whichever `flags` requests."""
        if flags.help:
            flags = Namespace(**vars(flags) | {"overrides": tokens})
            self._hydra.app_help(self.config_name, get_args_parser(), flags)
        elif flags.cfg:
            self._hydra.show_cfg(self.config_name, tokens, flags.cfg, flags.package, flags.resolve)
        else:
            self._hydra.show_info(flags.info, self.config_name, tokens)

    def compose_sweep_config(self, tokens: list[str], *, configure_logging: bool) -> DictConfig:
        """Compose a sweep's config from `tokens`, omitting the overrides with several values.

        `configure_logging` also applies Hydra's logging config.
        """
        return self._hydra.compose_config(
            self.config_name, tokens, RunMode.MULTIRUN, configure_logging
        )

    def compose_job_config(self, sweep_config: DictConfig, tokens: list[str]) -> DictConfig:
        """Compose the config of one job from `sweep_config` and the job's override `tokens`."""
        return self._hydra.config_loader.load_sweep_config(sweep_config, tokens)

    def run_job(self, function: Callable[[DictConfig], None], tokens: list[str]) -> None:
        """Call `function` with the composed config, as a single Hydra job."""
        self._hydra.run(self.config_name, function, tokens)

    @contextmanager
    def open_launcher(self, function: TaskFunction, sweep_config: DictConfig) -> Iterator[Launcher]:
        """Yield the launcher of `function`, between the multirun start and end callbacks."""
        callbacks = Callbacks(sweep_config)
        callbacks.on_multirun_start(config=sweep_config, config_name=self.config_name)
        context = HydraContext(config_loader=self._hydra.config_loader, callbacks=callbacks)
        yield Plugins.instance().instantiate_launcher(context, function, sweep_config)
        callbacks.on_multirun_end(config=sweep_config, config_name=self.config_name)


@contextmanager
def initialize_hydra(flags: Namespace) -> Iterator[HydraApp]:
    """Initialize Hydra's global state from the command-line `flags`, and clear it on exit."""
    version.setbase("1.3")
    search_path = create_config_search_path(flags.config_path or "pkg://texbench.conf")
    if flags.config_dir:
        if not os.path.isdir(flags.config_dir):
            raise InputError(f"--config-dir must be a directory, got {flags.config_dir}")
        url = f"file://{os.path.abspath(flags.config_dir)}"
        search_path.prepend("command-line", url, SearchPathQuery(provider="schema"))
    try:
        hydra = Hydra.create_main_hydra2("texbench", search_path)
        yield HydraApp(hydra, flags.config_name or "config")
    finally:
        GlobalHydra.instance().clear()


class ConfigRepository:
    """The config files on the search path of the global Hydra instance, each loaded once."""

    def __init__(self, config_name: str, tokens: list[str]) -> None:
        self._config_name = config_name
        self.loader = cast(ConfigLoaderImpl, GlobalHydra.instance().config_loader())
        _, self._repository = self.loader._parse_overrides_and_create_caching_repo(
            config_name, [token for token in tokens if "hydra.searchpath" in token]
        )
        for name in "config_exists", "group_exists":  # each call accesses the file system
            setattr(self._repository, name, cache(getattr(self._repository, name)))
        self._file_cache: dict[tuple[str | None, str | None], Config] = {}

    def get_directories(self) -> list[str]:
        """Return the search path's file system directories, such as that of --config-dir."""
        sources = self._repository.get_sources()
        return [source.path for source in sources if source.scheme() == "file"]

    def load_defaults(self, overrides: list[Override]) -> tuple[list[Config], Config]:
        """Return the defaults list's configs in merge order, and each group's selected option.

        `overrides` select the options.
        """
        defaults_list = create_defaults_list(
            self._repository, self._config_name, overrides, prepend_hydra=True, skip_missing=False
        )
        configs = [
            self._load_file(default)
            for default in defaults_list.defaults
            if not str(default.config_path).startswith("hydra/")
        ]
        return configs, defaults_list.overrides.known_choices

    def _load_file(self, default: ResultDefault) -> Config:
        if (key := (default.config_path, default.package)) not in self._file_cache:
            node = self.loader._compose_config_from_defaults_list([default], self._repository)
            self._file_cache[key] = convert_to_dict(node)
        return self._file_cache[key]
