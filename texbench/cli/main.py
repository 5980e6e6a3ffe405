"""Parse the command line and dispatch it to a single run or a sweep."""

import gc
import shlex
import sys
from functools import cache

from hydra.types import RunMode

from texbench import __version__
from texbench.cli.errors import exit_on_user_error
from texbench.cli.hydra_internals import (
    HydraApp,
    convert_to_dict,
    create_argument_parser,
    initialize_hydra,
)
from texbench.cli.overrides import RUNTIME_KEYS, get_key, normalize_tokens


def run_command(arguments: list[str]) -> None:
    """Run `texbench` with `arguments`. Invalid input raises `SystemExit` with one line of text."""
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if "--version" in arguments:
        return print(f"texbench {__version__}")
    flags = create_argument_parser().parse_intermixed_args(arguments)
    with exit_on_user_error(), initialize_hydra(flags) as app:
        if flags.shell_completion:
            return app.print_completion(flags.overrides)
        if flags.hydra_help:
            return app.print_hydra_help()
        tokens = normalize_tokens(flags.overrides)
        keys = [get_key(token) for token in tokens]
        if not flags.config_name and all(key in RUNTIME_KEYS for key in keys):
            tokens.append("experiment=demo")
        if flags.help or flags.cfg or flags.info:
            if "images" in keys and "protocol" not in keys:
                tokens.append("protocol=folder")
            return app.print_config_info(flags, tokens)
        _dispatch_run(app, tokens, flags.multirun, shlex.join(["texbench", *arguments]))


@cache  # a second call would also freeze the previous command's garbage
def _freeze_imported_objects() -> None:
    gc.freeze()


def _dispatch_run(app: HydraApp, tokens: list[str], is_sweep: bool, command: str) -> None:
    hydra_config = app.compose_sweep_config(tokens, configure_logging=False).hydra
    # These modules import Numba and scikit-learn, which --help does not need. The imports create
    # many objects but no garbage, so garbage collection would only slow them down.
    gc.disable()
    from texbench._utils.logging import enable_console_logging
    from texbench.cli.single import run_single_job
    from texbench.cli.sweeps import run_sweep

    _freeze_imported_objects()
    gc.enable()
    enable_console_logging()
    if not is_sweep and hydra_config.mode != RunMode.MULTIRUN:
        return run_single_job(app, tokens, command)
    keys = {get_key(token) for token in tokens}
    params = convert_to_dict(hydra_config.sweeper).get("params") or {}
    sweeper_tokens = [f"{key}={value}" for key, value in params.items() if get_key(key) not in keys]
    tokens = normalize_tokens(sweeper_tokens) + tokens
    if "hydra.mode" not in keys:
        tokens.append("hydra.mode=MULTIRUN")
    run_sweep(app, tokens, command)
