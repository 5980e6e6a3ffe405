"""Memoize the parsing and merging of bundled Hydra configs, which dominate a short command.

A config from a directory, such as that of --config-dir, is never memoized, and `run_process` uses
unpatched Hydra. Overrides are applied after merging, so Hydra processes them on each call.
"""

import copy
import pickle

from hydra._internal import defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_store import ConfigStore
from omegaconf.base import Metadata


def copy_metadata(metadata, memo):
    """Deep-copy an OmegaConf node's metadata, of which only two fields are mutable."""
    duplicate = object.__new__(type(metadata))
    vars(duplicate).update(vars(metadata), flags=dict(metadata.flags))
    cache = metadata.resolver_cache
    duplicate.resolver_cache = copy.deepcopy(cache, memo) if cache else cache.copy()
    return duplicate


def memoize_bundled_configs(monkeypatch):
    """Patch Hydra's config loading. Each call returns a new copy, because Hydra mutates it."""
    load_config = ConfigRepository.load_config
    merge_configs = ConfigLoaderImpl._compose_config_from_defaults_list
    create_interpolation_map = defaults_list._create_interpolation_map
    pickles = {}

    def call_memoized(repository, config_paths, key, function):
        sources = repository.get_sources()
        directories = [source for source in sources if source.scheme() == "file"]
        if any(source.is_config(path) for source in directories for path in config_paths):
            return function()
        key = key, *(source.path for source in sources if source not in directories)
        if key not in pickles:
            pickles[key] = pickle.dumps(function())
        return pickle.loads(pickles[key])  # several times faster than deepcopy

    def load_memoized(repository, config_path):
        return call_memoized(
            repository, [config_path], config_path, lambda: load_config(repository, config_path)
        )

    def merge_memoized(loader, defaults, repo):
        paths = [default.config_path for default in defaults]
        key = tuple((default.config_path, default.package, default.primary) for default in defaults)
        return call_memoized(repo, paths, key, lambda: merge_configs(loader, defaults, repo))

    def create_map_if_needed(overrides, defaults, self_added):
        if any(default.is_interpolation() for default in defaults):
            return create_interpolation_map(overrides, defaults, self_added)
        return None

    # Hydra deep-copies the store for each composition, and again each config that it loads from it.
    monkeypatch.setattr(ConfigStore, "__deepcopy__", lambda store, _: store, raising=False)
    monkeypatch.setattr(Metadata, "__deepcopy__", copy_metadata, raising=False)
    monkeypatch.setattr(defaults_list, "_create_interpolation_map", create_map_if_needed)
    monkeypatch.setattr(ConfigRepository, "load_config", load_memoized)
    monkeypatch.setattr(ConfigLoaderImpl, "_compose_config_from_defaults_list", merge_memoized)
