"""Conversion between Python values and the schema's records, validated against the registry."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import sklearn
from numpy import ndarray as Array

from texbench._utils.errors import InputError
from texbench.storage.archive import check_format
from texbench.storage.estimator_registry import (
    REGISTRY,
    Field,
    Shape,
    get_base_types,
    get_fields,
    get_type_name,
)
from texbench.storage.model_archive import ModelArchive, get_member_name
from texbench.storage.model_payloads import SkopsArchive
from texbench.storage.model_schema import ArrayReference, Container, EstimatorRecord, Payload, Value

MAX_PARAMETER_LENGTH = 1024
_DTYPE_KINDS = {"int": "iu", "float": "f", "positive": "iuf", "any": "biufUSMm"}


class Encoder:
    """An encoder that collects the archive members that its records reference."""

    def __init__(self) -> None:
        self.members: dict[str, Array | bytes] = {}
        self.payloads: list[SkopsArchive] = []

    def encode_value(self, value: Any) -> Any:
        """Return the `Value` that represents `value`."""
        match value:
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case PurePath():
                return str(value)
            case list():
                return Container("list", list(map(self.encode_value, value)))
            case tuple():
                return Container("tuple", list(map(self.encode_value, value)))
            case dict():
                return Container("dict", list(map(self.encode_value, value.items())))
            case Array() if not value.dtype.hasobject:
                return ArrayReference(self._add_member(value))
        if name := get_type_name(type(value)):
            return self._encode_estimator(name, value)
        self.payloads.append(SkopsArchive.from_object(value))
        return Payload(self._add_member(self.payloads[-1].to_bytes()))

    def _add_member(self, content: Array | bytes) -> str:
        self.members[name := get_member_name(content)] = content
        return name

    def _encode_estimator(self, name: str, estimator: Any) -> EstimatorRecord:
        parameters, fields = estimator.get_params(deep=False), get_fields(type(estimator))
        attributes = estimator.__getstate__()
        fitted = {key for key in attributes if key.endswith("_") and not key.startswith("_")}
        if undeclared := fitted - {field.attribute for field in fields.values()}:
            raise InputError(f"{name} cannot be saved with the attributes {sorted(undeclared)}")
        return EstimatorRecord(
            name,
            {
                key: self.encode_value(parameters[key])
                for key in REGISTRY[name].parameters or parameters
            },
            {
                key: self.encode_value(attributes[field.attribute])
                for key, field in fields.items()
                if field.attribute in attributes and field.dtype != "transient"
            },
        )


@dataclass
class Decoder:
    """A two-step decoder, which checks all shapes before it reads any array.

    `decode_value` builds estimators and checks array headers; `restore_state` reads the arrays.
    """

    archive: ModelArchive
    load_payload: Callable[[bytes], object]  # builds the object in a skops payload
    network_parameters: Mapping[str, str]  # replace the stored parameters of pretrained networks

    def __post_init__(self) -> None:
        self.dimensions: dict[int, dict[str, int]] = {}  # by id(estimator)
        self._pending: list[tuple[Any, dict[str, Any]]] = []

    def decode_value(self, value: Value) -> Any:
        """Convert the stored `value` to a parameter value, or to an unfitted estimator."""
        match value:
            case Container("dict", items):
                return dict(map(self.decode_value, items))
            case Container(kind, items):
                _check_parameter_length(len(items))
                return (list if kind == "list" else tuple)(map(self.decode_value, items))
            case ArrayReference(member):
                _check_parameter_length(math.prod(self.archive.read_header(member)[0]))
                return self.archive.read_array(member)
            case Payload(member):
                return self.load_payload(self.archive.read_payload(member))
            case EstimatorRecord():
                return self._decode_estimator(value)
        return value

    def _decode_estimator(self, record: EstimatorRecord) -> object:
        name = record.name
        check_format(name in REGISTRY, f"{name} is not a registered estimator")
        parameters = {key: self.decode_value(value) for key, value in record.parameters.items()}
        if name in ("Pretrained", "Fusion"):
            parameters |= self.network_parameters
        estimator = REGISTRY[name].cls(**parameters)
        if not record.state:
            return estimator
        fields, sizes, state = get_fields(type(estimator)), dict[str, int](), {}
        check_format(
            not (unknown := record.state.keys() - fields), f"{name} has no fields {unknown}"
        )
        for key, field in fields.items():
            if key in record.state:
                state[key] = self._check_field(record.state[key], field, sizes, f"{name}.{key}")
            else:
                optional = field.optional(estimator) if callable(field.optional) else field.optional
                check_format(optional, f"{name}.{key} is missing")
        for entry in get_base_types(type(estimator)).values():
            expected = entry.get_dimensions(estimator, sizes)
            bind_dimensions(tuple(expected), tuple(expected.values()), sizes, name)
        self.dimensions[id(estimator)] = sizes
        self._pending.append((estimator, state))
        return estimator

    def _check_field(
        self, value: Any, field: Field, sizes: dict[str, int], name: str, depth: int = 0
    ) -> Any:
        if depth < len(field.list_shape):
            check_format(
                isinstance(value, Container), f"{name} must be a list, got {type(value).__name__}"
            )
            bind_dimensions(field.list_shape[depth : depth + 1], (len(value.items),), sizes, name)
            return [self._check_field(item, field, sizes, name, depth + 1) for item in value.items]
        if isinstance(value, ArrayReference) and field.shape is not None:
            self.check_array(value, field.dtype, field.shape, sizes, name)
            return value
        if field.dtype == "estimator":
            is_valid = isinstance(value, EstimatorRecord | Payload)
        elif field.dtype == "any":
            is_valid = field.shape is None or isinstance(value, Payload)  # an array of objects
        else:
            is_valid = field.shape is None and type(value) in (int, field.dtype != "int" and float)
        check_format(is_valid, f"{name} must be {field.dtype}, got {type(value).__name__}")
        if field.size_of:
            bind_dimensions((field.size_of,), (value,), sizes, name)
        value = self.decode_value(value)
        if field.shape is not None:
            bind_dimensions(field.shape, value.shape, sizes, name)
        return value

    def check_array(
        self, reference: ArrayReference, dtype: str, shape: Shape, sizes: dict[str, int], name: str
    ) -> None:
        """Raise ValueError unless the header of the array `reference` matches `dtype` and `shape`.

        `sizes` and `name` are passed to `bind_dimensions`.
        """
        actual_shape, actual_dtype = self.archive.read_header(reference.member)
        check_format(
            actual_dtype.kind in _DTYPE_KINDS[dtype],
            f"{name} has invalid dtype {actual_dtype}; expected {dtype}",
        )
        bind_dimensions(shape, actual_shape, sizes, name)

    def read_arrays(self, value: Any) -> Any:
        """Replace each `ArrayReference` in `value`, which can be a nested list, with its array."""
        value = value.items if isinstance(value, Container) else value
        if isinstance(value, list):
            return list(map(self.read_arrays, value))
        return self.archive.read_array(value.member) if isinstance(value, ArrayReference) else value

    def restore_state(self) -> None:
        """Read, check and set the fitted state of the estimators decoded so far."""
        while self._pending:
            estimator, state = self._pending.pop(0)
            fields, sizes = get_fields(type(estimator)), self.dimensions[id(estimator)]
            attributes = {"_sklearn_version": sklearn.__version__}
            for key, stored in state.items():
                field, value = fields[key], self.read_arrays(stored)
                prefix = f"{get_type_name(type(estimator))}.{key} is out of range"
                if field.dtype == "float":
                    check_format(np.isfinite(value).all(), f"{prefix}: got NaN or infinity")
                if field.dtype == "positive":
                    check_format((low := np.min(value)) > 0, f"{prefix}: expected > 0, got {low}")
                if field.index_of:
                    low, high, stop = np.min(value), np.max(value), sizes[field.index_of]
                    message = f"{prefix}: expected 0 to {stop - 1}, got {low} to {high}"
                    check_format(0 <= low <= high < stop, message)
                attributes[field.attribute] = value
            estimator.__setstate__(attributes)


def _check_parameter_length(length: int) -> None:
    limit = MAX_PARAMETER_LENGTH
    check_format(length <= limit, f"a parameter has {length:,} items; the limit is {limit:,}")


def bind_dimensions(
    expected: Shape, actual: tuple[int, ...], sizes: dict[str, int], name: str
) -> None:
    """Raise ValueError unless the shape `actual` of the field `name` matches `expected`.

    Each entry of `expected` is a size, a range of sizes or a dimension name. `sizes` maps dimension
    names to sizes, and new names are added to it in place.
    """
    check_format(len(expected) == len(actual), f"{name} has shape {actual}; expected {expected}")
    for dimension, size in zip(expected, actual, strict=True):
        allowed = sizes.setdefault(dimension, size) if isinstance(dimension, str) else dimension
        is_valid = size in allowed if isinstance(allowed, range) else size == allowed
        check_format(
            is_valid, f"{name} has size {size} in dimension {dimension}; expected {allowed}"
        )
