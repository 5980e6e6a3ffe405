"""Thread-based parallelism. Kernels release the GIL; Numba's thread pool is not fork-safe."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from itertools import batched
from numbers import Integral
from threading import RLock

import joblib

from texbench._utils.errors import InputError

_TASKS_PER_THREAD = 64

get_cpu_count = cache(joblib.cpu_count)


def resolve_thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a thread count.

    -1 means all cores and -2 all but one. None means all cores, or the limit that joblib sets in a
    worker process.
    """
    if n_jobs is None:
        return int(os.environ.get("NUMBA_NUM_THREADS") or get_cpu_count())
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a positive integer or -1, got {n_jobs}")
    return n_jobs if n_jobs > 0 else max(1, get_cpu_count() + 1 + n_jobs)


def parallel_map[T, R](
    function: Callable[[T], R], items: Sequence[T], thread_count: int
) -> list[R]:
    """Apply `function` to `items` on `thread_count` threads, and return the results in order."""
    if thread_count == 1 or len(items) < 2:
        return [function(item) for item in items]
    # A future costs tens of microseconds under the GIL, so many items share each one.
    batches = batched(items, max(1, len(items) // (_TASKS_PER_THREAD * thread_count)), strict=False)
    with ThreadPoolExecutor(thread_count) as pool:
        return [*results for results in pool.map(lambda batch: [*map(function, batch)], batches)]


def make_batch_slices(length: int, batch_size: int) -> list[slice]:
    """Return consecutive slices that cover `range(length)`. A `batch_size` below 1 counts as 1."""
    batch_size = max(batch_size, 1)
    return [slice(start, min(start + batch_size, length)) for start in range(0, length, batch_size)]


def split_thread_budget(thread_count: int, task_count: int) -> tuple[int, int]:
    """Divide `thread_count` among `task_count` tasks: return the workers and threads for each."""
    if task_count >= 2 * thread_count:
        return thread_count, 1
    worker_count = 1 if task_count < thread_count else math.gcd(thread_count, task_count)
    return worker_count, thread_count // worker_count


def synchronize_calls[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` under a lock, so that concurrent threads fill its cache only once."""
    lock = RLock()

    @wraps(function)
    def call_with_lock(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock:
            return function(*args, **kwargs)

    return call_with_lock
