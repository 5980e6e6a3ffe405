"""The package's logger and progress bars. Both are silent unless the INFO level is enabled."""

import logging
import sys
from collections.abc import Iterable
from typing import override

from tqdm import tqdm

from texbench._utils.text import escape_unprintable

tqdm.monitor_interval = 0  # disables tqdm's monitor thread

logger = logging.getLogger("texbench")
logger.addHandler(logging.NullHandler())


class _ConsoleHandler(logging.Handler):
    """Write records to the current standard error, above any progress bar."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


_CONSOLE_HANDLER = _ConsoleHandler()


def enable_console_logging() -> None:
    """Show INFO records and progress bars on standard error, as the command does."""
    logger.addHandler(_CONSOLE_HANDLER)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Hydra can add its own handlers to the root logger


def log_lines(lines: Iterable[str]) -> None:
    """Log each of `lines` with control characters escaped.

    The level is WARNING for a line that starts with "Warning", and INFO otherwise.
    """
    for line in lines:
        level = logging.WARNING if line.startswith("Warning") else logging.INFO
        logger.log(level, escape_unprintable(line))


def create_progress_bar(description: str, total: int | None, **options: object) -> tqdm:
    """Return a tqdm progress bar of `total` steps, labelled `description`.

    It appears after a delay, and refreshes every 10 s if standard error is not a terminal.
    `options` are passed to tqdm.
    """
    is_terminal = sys.stderr.isatty()
    if is_terminal:
        options |= {"delay": 1, "mininterval": 0.1}
    else:
        options |= {"delay": 3, "mininterval": 10, "position": 0}
    disable = not logger.isEnabledFor(logging.INFO)
    return tqdm(desc=description, total=total, leave=not is_terminal, disable=disable, **options)
