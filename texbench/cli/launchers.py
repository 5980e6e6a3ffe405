"""Divide the CPU cores among launched jobs, and terminate local workers with their sweep."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout
from hydra.conf import HydraConf
from hydra.plugins.launcher import Launcher

from texbench._utils.parallel import get_cpu_count


def get_launcher_name(hydra: HydraConf) -> str:
    """Return the name of the launcher in the config `hydra`, such as Basic, Joblib or Slurm."""
    return str(hydra.launcher._target_).rpartition(".")[2].removesuffix("Launcher")


def prepare_launcher(hydra: HydraConf, launcher: Launcher) -> None:
    """Make the local workers of `launcher` exit when the sweep's process exits.

    `hydra` is the sweep's Hydra config. Call this in the sweep's process before any job starts.
    """
    name, lock_path = get_launcher_name(hydra), _get_lock_path(hydra, "alive")
    if name == "Joblib":  # a worker that receives no job must also exit with the sweep
        worker_options = {"initializer": _exit_on_lock_release, "initargs": (lock_path,)}
        launcher.joblib.update(worker_options)  # type: ignore[attr-defined]
    if name in ("Joblib", "Local"):
        _acquire_process_lock(lock_path)
        # The resource tracker warns about leaked resources, but it also releases them.
        os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
        # The launcher's subprocesses would print tracebacks on SIGINT. They inherit this thread's
        # signal mask, so block SIGINT here, and start an idle thread that still receives it.
        if hasattr(signal, "pthread_sigmask"):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


@contextmanager
def reserve_threads(hydra: HydraConf, job_count: int) -> Iterator[int | None]:
    """Wait for a free CPU core, and yield the thread count for one of `job_count` jobs.

    The launcher in `hydra` determines the count. None selects the default; joblib limits the
    threads of its workers itself.
    """
    name = get_launcher_name(hydra)
    if name == "Slurm":
        yield hydra.launcher.cpus_per_task or 1
    elif name == "Local":  # this launcher starts all jobs simultaneously
        _exit_on_lock_release(_get_lock_path(hydra, "alive"))
        with _acquire_core_lock(hydra):
            yield max(1, get_cpu_count() // job_count)
    else:
        yield None


def _get_lock_path(hydra: HydraConf, name: object) -> str:
    return str(Path(hydra.runtime.cwd, hydra.sweep.dir, ".locks", str(name)))


@cache  # the cache's reference keeps the lock until the process exits
def _acquire_process_lock(path: str) -> AcquireReturnProxy:
    return FileLock(path).acquire()


@cache
def _exit_on_lock_release(path: str) -> None:
    threading.Thread(target=lambda: FileLock(path).acquire() and os._exit(1), daemon=True).start()


def _acquire_core_lock(hydra: HydraConf) -> AcquireReturnProxy:
    while True:
        for core_index in range(get_cpu_count()):
            try:
                return FileLock(_get_lock_path(hydra, core_index)).acquire(0)
            except Timeout:
                time.sleep(0.2 / get_cpu_count())
