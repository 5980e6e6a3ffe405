"""Conversion between estimators and specs: their JSON form, for cache keys and stored runs."""

import pickle
import uuid
from functools import partial
from inspect import isroutine
from pathlib import PurePath
from pkgutil import resolve_name
from typing import Any

import joblib
import numpy as np

from texbench._utils.errors import InputError
from texbench._utils.hashing import compute_digest
from texbench._utils.text import round_float
from texbench.storage.estimator_registry import REGISTRY, get_type_name
from texbench.storage.migrations.models import STORED_NAMES
from texbench.storage.provenance import Code, compute_bytecode_digest, is_importable

type EstimatorSpec = Any  # a JSON value; a dict with a key such as "_target_" represents an object


def serialize_estimator(value: Any, referenced_code: list[Code]) -> EstimatorSpec:
    """Return the spec of `value`, and append its classes and functions to `referenced_code`."""
    serialize = partial(serialize_estimator, referenced_code=referenced_code)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list):
        return list(map(serialize, value))
    if isinstance(value, tuple):
        return {"_tuple_": list(map(serialize, value))}
    if isinstance(value, dict):
        return {"_dict_": [[serialize(key), serialize(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return {"_array_": value.tolist(), "dtype": value.dtype.str}
    if isinstance(value, partial):
        return {"_partial_": serialize([value.func, value.args, value.keywords])}
    is_bound_method = hasattr(value, "__func__")
    if isinstance(value, type) or (isroutine(value) and not is_bound_method):
        return {"_object_": _record_code(value, referenced_code)}
    if hasattr(value, "get_params"):
        items = value.get_params(deep=False).items()
        parameters = {name: serialize(item) for name, item in items if name != "n_jobs"}
        return {"_target_": _record_code(type(value), referenced_code), **parameters}
    try:
        digest = joblib.hash(value)
    except pickle.PicklingError, TypeError, AttributeError:
        digest = uuid.uuid4().hex  # the spec then equals no other
    instance = value.__self__ if is_bound_method else value
    return {"_opaque_": _record_code(type(instance), referenced_code), "digest": digest}


def _record_code(code: Code, referenced_code: list[Code]) -> str:
    """Append `code` to `referenced_code`, and return its qualified name in a spec."""
    referenced_code.append(code)
    module = getattr(code, "__module__", None) or "builtins"
    if module.startswith("texbench."):
        if stored_name := get_type_name(code):
            return f"texbench.{stored_name}"
        module = "texbench"  # the public name is independent of the package layout
    name = f"{module}.{code.__qualname__}"
    return name if is_importable(code) else f"{name}@{compute_bytecode_digest(code)[:8]}"


def summarize_spec(spec: EstimatorSpec) -> object:
    """Return a short form of `spec` for a table cell, with estimators reduced to class names."""
    if isinstance(spec, list):
        return list(map(summarize_spec, spec))
    if not isinstance(spec, dict):
        return round_float(spec)
    kind, content = next(iter(spec.items()))
    if kind in ("_target_", "_object_"):
        return content.rpartition(".")[2]
    if kind == "_opaque_":
        return f"{content.rpartition('.')[2]}@{spec['digest'][:8]}"
    if kind == "_array_" and np.size(content) > 32:
        return f"array@{compute_digest(content)[:8]}"
    return summarize_spec(content)


def import_code(name: str) -> Any:
    """Import the class or function with the qualified `name`, or raise `InputError`."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {name} ({error}); add --config-dir DIRECTORY") from None


def deserialize_estimator(spec: EstimatorSpec) -> Any:
    """Construct the object that `spec` describes, importing the modules that it names."""
    if isinstance(spec, list):
        return list(map(deserialize_estimator, spec))
    if not isinstance(spec, dict):
        return spec
    (kind, content), *parameters = spec.items()
    if kind == "_tuple_":
        return tuple(deserialize_estimator(content))
    if kind == "_dict_":
        return dict(deserialize_estimator(content))
    if kind == "_array_":
        return np.array(content, spec["dtype"])
    if kind == "_partial_":
        function, arguments, keywords = deserialize_estimator(content)
        return partial(function, *arguments, **keywords)
    if kind == "_opaque_" or "@" in content:
        name = content.partition("@")[0]
        raise InputError(f"{name} cannot be reconstructed from a stored run; pass it to evaluate")
    name = STORED_NAMES.get(content) or content.removeprefix("texbench.")
    target = REGISTRY[name].cls if name != content and name in REGISTRY else import_code(content)
    if kind == "_object_":
        return target
    if not hasattr(target, "get_params"):
        raise InputError(f"{content} is not a scikit-learn estimator")
    try:
        return target(**{name: deserialize_estimator(item) for name, item in parameters})
    except TypeError as error:
        raise InputError(f"{content} does not accept the stored parameters: {error}") from None
