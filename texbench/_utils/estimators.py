"""Operations on arbitrarily nested scikit-learn estimators."""

from collections.abc import Iterator

from numpy import ndarray as Array
from sklearn.base import BaseEstimator, clone


def iterate_estimators(value: object, visited: set[int] | None = None) -> Iterator[BaseEstimator]:
    """Yield each estimator in `value` once, searching attributes, sequences and object arrays.

    `visited` holds the ids of the estimators that have already been yielded.
    """
    visited = set() if visited is None else visited
    if isinstance(value, BaseEstimator) and id(value) not in visited:
        visited.add(id(value))
        yield value
        yield from iterate_estimators(list(vars(value).values()), visited)
    elif isinstance(value, list | tuple) or (isinstance(value, Array) and value.dtype == object):
        for item in value.flat if isinstance(value, Array) else value:
            yield from iterate_estimators(item, visited)


def set_thread_count(value: object, thread_count: int | None) -> None:
    """Set `n_jobs` to `thread_count`, in place, on each estimator in `value` that has it."""
    for estimator in iterate_estimators(value):
        if hasattr(estimator, "n_jobs"):
            estimator.n_jobs = thread_count


def clone_with_threads[T: BaseEstimator](estimator: T, thread_count: int | None) -> T:
    """Return an unfitted clone of `estimator` with every nested `n_jobs` set to `thread_count`."""
    copy = clone(estimator)
    set_thread_count(copy, thread_count)
    return copy
