"""Report errors that the user can correct as one line. Other errors keep their traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from texbench._utils.errors import InputError

USER_ERRORS = InputError, OSError, MemoryError, HydraException, OmegaConfBaseException, YAMLError


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Convert any of `USER_ERRORS` to a one-line message and exit status 1."""
    try:
        yield
    except USER_ERRORS as error:
        sys.exit(f"texbench: {format_error(error)}")


def format_error(error: Exception) -> str:
    """Format `error` as a single line."""
    message = str(error)
    if isinstance(error, MemoryError):
        message = "out of memory; use fewer bins, smaller images or jobs=1"
    elif isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        message = f"{group} must be one of {', '.join(error.options)}, got {option}"
    elif isinstance(error, OverrideParseException):
        message = f"cannot parse override {error.override.lstrip('+')}; use key=value, see --help"
    elif isinstance(error, OSError) and error.strerror:
        message = error.strerror + (f": {error.filename}" if error.filename else "")
    return " ".join(message.splitlines())
