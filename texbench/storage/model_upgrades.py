"""Checking and refitting third-party classifiers after a library upgrade."""

import inspect
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy import ndarray as Array
from sklearn.base import BaseEstimator, clone

from texbench._utils.errors import InputError
from texbench._utils.estimators import iterate_estimators

_METHODS = "predict", "predict_proba", "decision_function", "predict_with_margin"
_INPUT_COUNT = 128


def get_library_versions(modules: Iterable[str]) -> dict[str, str]:
    """Return the `__version__` of each imported module in `modules`, except texbench."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in modules}
    return {k: v for k, v in sorted(versions.items()) if isinstance(v, str) and k != "texbench"}


def format_version_changes(stored_versions: Mapping[str, str]) -> str:
    """Format the libraries whose versions differ from `stored_versions`; "" if none differs."""
    return ", ".join(
        f"{name.replace('sklearn', 'scikit-learn')} {stored_versions[name]} (now {version})"
        for name, version in get_library_versions(stored_versions).items()
        if version != stored_versions[name]
    )


def make_upgrade_error(path: object, stored_versions: Mapping[str, str]) -> InputError:
    """Return the error for the model at `path`, whose outputs require `stored_versions`."""
    return InputError(
        f"{path} was trained with {format_version_changes(stored_versions)}, and its outputs"
        " cannot be reproduced; install the versions that it was trained with, or train it again"
    )


def sample_interpolations(row_count: int) -> tuple[Array, Array]:
    """Return random pairs of indices below `row_count`, and an interpolation fraction per pair.

    Interpolated vectors test a classifier better than its training vectors, which most classifiers
    label correctly.
    """
    generator = np.random.default_rng(0)
    return generator.integers(row_count, size=(2, _INPUT_COUNT)), generator.random(_INPUT_COUNT)


def compute_outputs(
    classifier: Any, vectors: Array, pairs: Array, fractions: Array
) -> dict[str, Array]:
    """Return the output of each prediction method of `classifier`, or {} if any raises.

    The inputs interpolate linearly between the `pairs` of rows of `vectors`, at `fractions`.
    """
    first, second = vectors[pairs]
    inputs = first + fractions[:, None] * (second - first)
    try:
        methods = [name for name in _METHODS if hasattr(classifier, name)]
        return {name: np.asarray(getattr(classifier, name)(inputs), float) for name in methods}
    except Exception:  # state from another version can raise any exception type
        return {}


def are_arrays_close(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> bool:
    """Return whether `expected` is non-empty and `actual` has a close array for each key."""
    return bool(expected) and all(
        key in actual
        and actual[key].shape == array.shape
        and np.allclose(actual[key], array, rtol=1e-6, atol=1e-8, equal_nan=True)
        for key, array in expected.items()
    )


def refit_classifier(classifier: BaseEstimator, vectors: Array, labels: Array | None) -> Any:
    """Return a clone of `classifier` fitted on `vectors` and `labels`, or None if `fit` raises."""
    try:
        return clone(classifier).fit(vectors, labels)
    except Exception:  # a third-party fit can raise any exception type
        return None


def add_new_parameters(value: object) -> None:
    """Set each missing parameter of the scikit-learn estimators in `value` to its default.

    A parameter is missing if it was added after the version that saved the model.
    """
    for estimator in iterate_estimators(value):
        if type(estimator).__module__.startswith("sklearn."):
            for name, parameter in inspect.signature(type(estimator)).parameters.items():
                if parameter.default is not parameter.empty and not hasattr(estimator, name):
                    setattr(estimator, name, parameter.default)
