"""The bundled configs, read without Hydra so that the library accepts the command's names."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def get_config_options(group: str) -> dict[str, dict[str, Any]]:
    """Return the config of each option in `group`, such as "protocol", by option name."""
    options = {}
    for path in sorted((files("texbench.conf") / group).iterdir(), key=str):
        config = yaml.safe_load(path.read_text("utf-8"))
        options[path.name.removesuffix(".yaml")] = config[group] if "defaults" in config else config
    return options
