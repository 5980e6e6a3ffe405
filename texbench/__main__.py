"""The entry point of `texbench` and `python -m texbench`."""

import signal
import sys


def main() -> None:
    """Run the command with the arguments of this process."""
    # SIGINT terminates the process immediately, even in a kernel. File writes are atomic.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from texbench.cli.main import run_command

    run_command(sys.argv[1:])


if __name__ == "__main__":
    main()
