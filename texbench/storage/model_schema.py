"""The schema of model.json."""

import math
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from texbench.io.intensity_range import SAMPLE_KINDS
from texbench.storage.archive import check_format

MODEL_FORMAT = 3
MAX_WINDOW_LENGTH = 2**20

type Value = (
    bool | int | float | str | ArrayReference | Payload | Container | EstimatorRecord | None
)
type WindowLength = Annotated[int, Meta(ge=1, le=MAX_WINDOW_LENGTH)]


class Record(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The base of all records. A field with a default may be added without a new format."""


class ArrayReference(Record, tag="array"):
    """A .npy member, whose name is the digest of the array."""

    member: str


class Payload(Record, tag="skops"):
    """An object of an unregistered type: a skops archive, whose name is its digest."""

    member: str


class Container(Record, tag="container"):
    """A list or a tuple, or a dict as a sequence of (key, value) tuples."""

    kind: Literal["list", "tuple", "dict"]
    items: list[Value]


class EstimatorRecord(Record, tag="estimator"):
    """An estimator of a registered type. Its `state` is empty if it is not fitted."""

    name: str
    parameters: dict[str, Value]
    state: dict[str, Value]


class ReferenceOutputs(Record):
    """A classifier's outputs, by method name, on interpolations of pairs of training vectors."""

    pairs: ArrayReference
    fractions: ArrayReference
    outputs: dict[str, ArrayReference]


class VariantRecord(Record):
    """A fitted descriptor and its classifiers. `model_file.Variant` describes the fields."""

    descriptor: EstimatorRecord | Payload
    classifier: EstimatorRecord | Payload | None
    detector: EstimatorRecord
    rows: ArrayReference
    labels: ArrayReference | None
    raw_features: ArrayReference | Container | None
    vectors: ArrayReference | None
    dependency_digests: list[str]
    probe_features: ArrayReference | None
    reference_outputs: ReferenceOutputs | None = None


class Metadata(Record):
    """The class labels, the default window, the provenance, and the query preprocessing."""

    classes: Annotated[list[bool | int | float | str], Meta(min_length=1)]
    window: tuple[WindowLength, WindowLength]
    origin: dict[str, Any]
    grey_classes: tuple[int, ...] = ()
    ambiguous_classes: tuple[int, ...] = ()
    bands: tuple[Annotated[int, Meta(ge=1)], ...] = ()
    intensity_ranges: dict[str, tuple[float, float]] = {}

    def __post_init__(self) -> None:
        is_unique = len(set(map(repr, self.classes))) == len(self.classes)
        check_format(is_unique, f"classes has duplicates: {self.classes}")
        for key in "descriptor", "classifier":
            check_format(key in self.origin["settings"], f"origin.settings has no key {key}")
        indices = self.grey_classes + self.ambiguous_classes
        message = f"grey_classes and ambiguous_classes must be distinct classes, got {indices}"
        check_format(len(set(indices) & set(range(len(self.classes)))) == len(indices), message)
        for kind, (black, white) in self.intensity_ranges.items():
            check_format(
                kind in SAMPLE_KINDS, f"intensity_ranges has the unknown sample kind {kind}"
            )
            # The bounds are equal if all the training images have one constant value.
            message = f"intensity_ranges.{kind} must be finite and ordered, got {[black, white]}"
            check_format(-math.inf < black <= white < math.inf, message)


class ModelRecord(Record):
    """The root of model.json. `library_versions` is keyed by top-level module."""

    written_by: Literal["texbench"]
    format: int
    library_versions: dict[str, str]
    metadata: Metadata
    variants: Annotated[list[VariantRecord], Meta(min_length=1, max_length=2)]
