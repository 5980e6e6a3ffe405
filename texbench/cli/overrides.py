"""Normalize key=value tokens for Hydra's parser, and expand sweeps into combinations."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from texbench._utils.errors import InputError
from texbench._utils.text import round_float

GROUPS = "task", "descriptor", "classifier", "neighborhood", "protocol", "degradation", "experiment"
# These settings do not affect any result.
RUNTIME_KEYS = "baseline", "jobs", "output_dir", "overwrite", "data_dir", "cache_dir", "cache_size"
_SWEEPABLE_PATH_KEYS = "images", "descriptor.model"
_PATH_KEYS: tuple[str, ...] = *_SWEEPABLE_PATH_KEYS, "query", "runs", "model", "network"
_PATH_KEYS += "output_dir", "data_dir", "cache_dir", "protocol.images"

type Overrides = dict[str, Any]  # indexed by dotted key


class Choice(NamedTuple):
    """One value of an override, with its token in Hydra's syntax."""

    key: str
    value: Any
    token: str


def get_key(token: str) -> str:
    """Return the dotted key of the override `token`, without its + or ~ prefix."""
    return token.lstrip("+~").partition("=")[0]


def get_root_key(key: str) -> str:
    """Return the first component of the dotted `key`."""
    return key.partition(".")[0]


def is_hydra_token(token: str) -> bool:
    """Return whether `token` overrides a setting of Hydra itself."""
    return get_key(token).startswith("hydra")


def normalize_tokens(tokens: Iterable[str]) -> list[str]:
    """Return the override `tokens` with paths and patterns quoted, and settings prefixed by ++.

    The prefix disables Hydra's check for unknown keys in favour of `check_keys`, whose error lists
    the valid keys.
    """
    normalized: dict[str, str] = {}
    for token in tokens:
        key, value = get_key(token), token.partition("=")[2]
        if key in normalized:
            raise InputError(f"{key} is set twice on the command line; remove {token}")
        if token.startswith("~") or "=" not in token or is_hydra_token(token):
            normalized[key] = token
        elif not value:
            raise InputError(f"{key}= requires a {'path' if key in _PATH_KEYS else 'value'}")
        elif key in _PATH_KEYS:
            normalized[key] = f"++{key}={','.join(_quote_paths(key, value))}"
        elif key in ("protocol.pattern", "baseline") and value != "null":
            normalized[key] = f"++{key}=" + _quote_string(value.strip("'\""))
        elif key in GROUPS:  # Hydra fails on an unquoted number, list or null
            option = re.sub(r"(?i)^(null|true|false|[-\d.]+|[\[{].*)$", r"'\1'", value)
            normalized[key] = f"{key}={option}"
        else:
            normalized[key] = f"++{key}={value}"
    return list(normalized.values())


def _quote_string(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _quote_paths(key: str, value: str) -> Iterator[str]:
    is_sweep = key in _SWEEPABLE_PATH_KEYS and not os.path.exists(os.path.expanduser(value))
    if re.fullmatch(r"""(['"]).+\1""", value) and not os.path.exists(value):
        value, is_sweep = value[1:-1], False  # already quoted for Hydra
    for path in value.split(",") if is_sweep else [value]:
        path = path if os.path.exists(path) else os.path.expanduser(path)
        yield _quote_string(path.replace("${", r"\${"))


class SweepExpander:
    """A caching parser of sweep syntax. Parsing is slow, and experiments repeat tokens."""

    def __init__(self, loader: ConfigLoader) -> None:
        parser = OverridesParser.create(loader)
        self.parse_token = cache(lambda token: parser.parse_overrides([token])[0])
        self._get_choices = cache(self._parse_choices)

    def list_combinations(self, tokens: Iterable[str]) -> list[tuple[Choice, ...]]:
        """Return the Cartesian product of the values in `tokens`, in Hydra's sweep order."""
        return list(product(*(self._get_choices(t) for t in tokens if not is_hydra_token(t))))

    def expand_tokens(self, tokens: Iterable[str]) -> list[Overrides]:
        """Return one dict of overrides for each combination of the sweep values in `tokens`."""
        combinations = self.list_combinations(tokens)
        return [{choice.key: choice.value for choice in choices} for choices in combinations]

    def _parse_choices(self, token: str) -> list[Choice]:
        override = self.parse_token(token)
        if override.is_delete():
            raise InputError(f"invalid override {token}: settings cannot be deleted")
        if not override.is_sweep_override():
            return [Choice(override.key_or_group, override.value(), token)]
        values = list(override.sweep_string_iterator())
        if override.is_range_sweep():
            values = [str(round_float(number)) for number in override.sweep_iterator()]
        if not values:
            raise InputError(f"{token.lstrip('+')} expands to no values")
        return [self._get_choices(f"{override.get_key_element()}={value}")[0] for value in values]
