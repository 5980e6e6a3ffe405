"""Download and verify data sets: `python scripts/download.py [PROTOCOL ...] [data_dir=DIR]`."""

import sys

from texbench.cli.main import run_command

# The protocols of experiment=leaderboard.
DEFAULT_NAMES = "outex_tc10", "outex_tc12", "uiuc", "kth_tips", "usptex", "leaves", "neu", "fmd"

if __name__ == "__main__":
    overrides = [token for token in sys.argv[1:] if "=" in token or token.startswith("-")]
    names = [token for token in sys.argv[1:] if token not in overrides]
    for name in names or DEFAULT_NAMES:
        run_command(["task=download", f"protocol={name}", *overrides])
