"""Build a trial's method and protocol from a config."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from sklearn.base import BaseEstimator

from texbench._utils.errors import InputError
from texbench._utils.validation import check_choice, check_integer, check_keys
from texbench.cli.composer import find_targets
from texbench.cli.hydra_internals import Config
from texbench.cli.overrides import Overrides
from texbench.datasets.directory import DirectorySource
from texbench.datasets.protocol import IMAGE_KEYS, Protocol
from texbench.descriptors.channels import PerChannel
from texbench.descriptors.pretrained import Pretrained
from texbench.evaluation.measures import MEASURES
from texbench.evaluation.trials import Trial
from texbench.pipeline.method import Method
from texbench.transforms.degradation import DEGRADATIONS, Degradation


def build_trial(config: Config, overrides: Overrides, base_directory: str) -> Trial:
    """Validate `config` and build its trial, resolving paths against `base_directory`.

    `overrides` holds the settings that were set explicitly, by dotted key.
    """
    check_integer("seed", seed := config["seed"], 0)
    if config["measure"] is not None:
        check_choice("measure", config["measure"], MEASURES)
    options = config["chosen"]
    source = DirectorySource(str(config["images"]), base_directory) if config["images"] else None
    # With a saved model, protocol.masks applies only to the query images.
    node = {} if config["model"] else config["protocol"]
    node = node | {key: config[key] for key in IMAGE_KEYS if config[key] is not None}
    protocol = Protocol.from_config(options["protocol"], node, source, base_directory)
    method = Method(
        descriptor=_build_descriptor(config, overrides),
        classifier=_build_estimator("classifier", options["classifier"], config["classifier"]),
        descriptor_name=options["descriptor"],
        classifier_name=options["classifier"],
    )
    method.extractor.depends_on()  # reports missing weights before any data is loaded
    if isinstance(method.descriptor, Pretrained) and "descriptor.model" in overrides:
        # The option's name would identify the config file's default network.
        method.label = PurePath(str(method.descriptor.model)).name
    degradation = _build_degradation(options["degradation"], config["degradation"])
    protocol = replace(protocol, degradation=degradation)
    return Trial(method.with_seed(seed), protocol, seed, measure=config["measure"])


def _build_descriptor(config: Config, overrides: Overrides) -> BaseEstimator:
    check_keys("neighborhood", config["neighborhood"], ["points", "radius"])
    params = config["neighborhood"] | {key: config[key] for key in ("alg", "conventions")}
    params = {key: value for key, value in params.items() if value is not None}
    for key in params:
        if f"descriptor.{key}" in overrides:
            raise InputError(
                f"{key} is set twice, to {params[key]} and {overrides[f'descriptor.{key}']};"
                f" remove descriptor.{key}"
            )
    name, node = config["chosen"]["descriptor"], config["descriptor"]
    is_exact = params.get("conventions") == "exact"
    if is_exact and "conventions" not in _list_parameters(_import_target(node)):
        del params["conventions"]  # a descriptor without this parameter is always exact
    descriptor = _build_estimator("descriptor", name, node | params)
    return descriptor if config["channels"] is None else PerChannel(descriptor, config["channels"])


def _import_target(node: Config) -> Callable[..., Any]:
    # A .pyc file can hide an edit made within the same second. The stale code's features would
    # then be cached under the digest of the new source.
    previous_flag, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return get_object(str(node.get("_target_")))
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise InputError(f"cannot import _target_: {node.get('_target_')} ({cause})") from None
    finally:
        sys.dont_write_bytecode = previous_flag


def _list_parameters(target: Callable[..., object]) -> list[str]:
    return [name for name in inspect.signature(target).parameters if name != "n_jobs"]


def _build_estimator(group: str, name: str, node: Config) -> BaseEstimator:
    target = _import_target(node)
    params = {key: value for key, value in node.items() if key != "_target_"}
    check_keys(f"{group}={name}", params, _list_parameters(target))
    try:
        is_nested = list(find_targets(params))
        estimator = instantiate(node, _convert_="all") if is_nested else target(**params)
    except (TypeError, InstantiationException) as error:
        raise InputError(f"cannot instantiate {group}={name}: {error}") from None
    if not hasattr(estimator, "get_params"):
        raise InputError(
            f"{group}={name} must derive from scikit-learn's BaseEstimator,"
            f" got {type(estimator).__name__}"
        )
    return estimator


def _build_degradation(name: str, node: Config) -> Degradation | None:
    if "_target_" in node:
        function = _import_target(node)
        params = {key: value for key, value in node.items() if key not in ("_target_", "strength")}
        # The first three parameters are the image, the strength and the random generator.
        check_keys(f"degradation={name}", params, _list_parameters(function)[3:])
        function = partial(function, **params) if params else function
        return Degradation(function, node.get("strength", 1), name)
    check_keys("degradation", node, ["strength", "kind"])
    if node["kind"] is not None:
        return Degradation(node["kind"], node["strength"])
    if node["strength"] is not None:
        raise InputError(
            f"degradation.strength={node['strength']} requires degradation to be one of "
            + ", ".join(DEGRADATIONS)
        )
    return None
