"""Texture descriptors as scikit-learn estimators, a benchmark for them, and storable models."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from texbench.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Import the public API lazily, so that `texbench --help` does not import Numba."""
    is_public = name == "__all__" or not (name.startswith("_") or find_spec(f"texbench.{name}"))
    if is_public and hasattr(api := import_module("texbench.api"), name):
        return getattr(api, name)
    raise AttributeError(f"module 'texbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*import_module("texbench.api").__all__, "__version__"]
