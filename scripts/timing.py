"""Time and memory measurements that the benchmarks share."""

import os
import subprocess
import sys
from collections.abc import Callable
from timeit import Timer, default_timer

import numpy as np

type Workload = Callable[[], object]

COMMAND = [sys.executable, "-m", "texbench"]
# A child process inherits its parent's peak RSS, so a small intermediate process starts it.
_PRINT_PEAK_RSS = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def time_workloads(*workloads: Workload, round_count: int = 5) -> list[float]:
    """Return each workload's minimum time in seconds over `round_count` rounds, after a warm-up.

    The calls are interleaved, so that changes in system load affect all `workloads` equally.
    """
    rounds = [[Timer(workload).timeit(1) for workload in workloads] for _ in range(1 + round_count)]
    return np.min(rounds[1:], axis=0).tolist()


def time_command(command: list[str], **environment: str) -> float:
    """Return the wall-clock seconds of `command`, run with the added `environment` variables."""
    start = default_timer()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return default_timer() - start


def measure_peak_memory(command: list[str]) -> int:
    """Return the peak resident set size of `command` in bytes."""
    peak_rss = int(subprocess.check_output([sys.executable, "-c", _PRINT_PEAK_RSS, *command]))
    return peak_rss if sys.platform == "darwin" else 1024 * peak_rss
