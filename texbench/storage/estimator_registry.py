"""The stored name of each estimator type and of each field of its fitted state.

The keys are part of the file format and never change. The classes and attribute names that they
map to may. To store a new attribute, add a `Field` with ``optional=True``; earlier files lack it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

import numpy as np

from texbench.classifiers.base import DistanceClassifier
from texbench.classifiers.kernel_ridge import KernelRidge
from texbench.classifiers.nearest_neighbor import NearestNeighbor
from texbench.classifiers.novelty import NoveltyDetector
from texbench.classifiers.svm import SVM
from texbench.descriptors.adapter import TransformerAdapter
from texbench.descriptors.base import Descriptor
from texbench.descriptors.baselines import CLBC, CSLBP, LTP, MRELBP
from texbench.descriptors.channels import Channel, PerChannel
from texbench.descriptors.chlbp import CHLBP, CLBP, CRLBP, LBP, OCSCLBP
from texbench.descriptors.color_chlbp import ColorCHLBP
from texbench.descriptors.color_histogram import ColorHistogram
from texbench.descriptors.delegating import DelegatingDescriptor
from texbench.descriptors.fusion import Fusion
from texbench.descriptors.grey_input import GreyInput
from texbench.descriptors.joined import Composite, Joined
from texbench.descriptors.lbp_var import LBPVAR
from texbench.descriptors.ms_chlbp import MultiScaleCHLBP
from texbench.descriptors.per_band import Band, PerBand
from texbench.descriptors.pretrained import Pretrained
from texbench.descriptors.ring_descriptor import PatternDescriptor
from texbench.descriptors.sclbp import SCLBP

type Shape = tuple[str | int | range, ...]


@dataclass(frozen=True)
class Field:
    """One item of fitted state.

    Attributes
    ----------
    attribute : str
        Its key in the estimator's ``__getstate__()``.
    dtype : str
        "float" is finite. "positive" is above 0, and may be infinite. A "transient" field is
        stored only inside skops payloads.
    shape : tuple or None
        None for a scalar. A string names a dimension, which has one size within an estimator.
    list_shape : tuple of str
        The lengths of the nested lists around the value.
    size_of, index_of : str or None
        The dimension that the value is the size of, or contains indices into.
    optional : bool or callable
        Whether a fitted estimator may lack the field, or a predicate on the estimator.
    """

    attribute: str
    dtype: Literal["int", "float", "positive", "any", "estimator", "transient"]
    shape: Shape | None = None
    list_shape: tuple[str, ...] = ()
    size_of: str | None = None
    index_of: str | None = None
    optional: bool | Callable[[Any], bool] = False


@dataclass(frozen=True)
class StoredType:
    """An estimator class, and the fields that it adds to those of its registered base classes.

    Attributes
    ----------
    target : type or str
        The class, or its "module:name" if importing it would delay every command.
    get_dimensions : callable
        Returns the sizes that the estimator and the dimensions of its fields imply.
    parameters : tuple of str or None
        The constructor parameters to store; all by default.
    """

    target: type | str
    fields: Mapping[str, Field] = field(default_factory=dict)
    get_dimensions: Callable[[Any, dict[str, int]], dict[str, int]] = lambda estimator, sizes: {}
    parameters: tuple[str, ...] | None = None

    @property
    def cls(self) -> type:
        """The class, which is imported if necessary."""
        return resolve_name(self.target) if isinstance(self.target, str) else self.target

    def matches_class(self, cls: object) -> bool:
        """Return whether `cls` is exactly this class, without importing it."""
        if isinstance(self.target, str) and isinstance(cls, type):
            return self.target == f"{cls.__module__}:{cls.__qualname__}"
        return cls is self.target


def _count_rings(estimator: Any, sizes: dict[str, int]) -> dict[str, int]:
    return {"rings": max(np.size(estimator.points), np.size(estimator.radius))}


def _count_parts(estimator: Composite, sizes: dict[str, int]) -> dict[str, int]:
    return {"parts": len(estimator.declare_parts())}


def _count_svm_dimensions(estimator: SVM, sizes: dict[str, int]) -> dict[str, int]:
    count = sizes["classes"]
    pair_count = count * (count - 1) // 2
    return {"references": sizes["samples"], "class_pairs": pair_count, "other_classes": count - 1}


def _requires_no_fit(estimator: Descriptor) -> bool:
    return not estimator.get_tags().requires_fit


def _has_fixed_shares(estimator: Composite) -> bool:
    return not estimator.learns_shares


REGISTRY: dict[str, StoredType] = {
    "Descriptor": StoredType(
        Descriptor,
        {
            "fitted_parameters": Field("fitted_settings_", "transient", optional=True),
            "intensity_ranges": Field("intensity_ranges_", "any", optional=True),
            "per_band": Field("per_band_", "estimator", optional=True),
        },
    ),
    "CHLBP": StoredType(CHLBP),
    "CLBC": StoredType(CLBC),
    "CLBP": StoredType(CLBP),
    "CRLBP": StoredType(CRLBP),
    "CSLBP": StoredType(CSLBP),
    "ColorHistogram": StoredType(ColorHistogram),
    "LBP": StoredType(LBP),
    "LTP": StoredType(LTP),
    "MRELBP": StoredType(MRELBP),
    "MultiScaleCHLBP": StoredType(MultiScaleCHLBP),
    "OCSCLBP": StoredType(OCSCLBP),
    "PatternDescriptor": StoredType(PatternDescriptor),
    "Pretrained": StoredType(Pretrained),
    "LBPVAR": StoredType(
        LBPVAR,
        {"variance_levels": Field("level_of_step_", "int", (640,), ("rings",))},
        _count_rings,
    ),
    "SCLBP": StoredType(
        SCLBP,
        {
            "classes": Field("classes_", "any", ("classes",)),
            "trees": Field("trees_", "int", (range(1, 4097), 2, 19), ("rings", "classes")),
        },
        _count_rings,
    ),
    "Delegating": StoredType(
        DelegatingDescriptor,
        {"descriptor": Field("descriptor_", "estimator", optional=_requires_no_fit)},
    ),
    "Channel": StoredType(Channel),
    "GreyInput": StoredType(GreyInput),
    "Band": StoredType(Band),
    "PerBand": StoredType(PerBand),
    "Wrapped": StoredType(TransformerAdapter, {"transformer": Field("transformer_", "estimator")}),
    "Composite": StoredType(
        Composite,
        {
            "parts": Field("parts_", "estimator", list_shape=("parts",), optional=_requires_no_fit),
            "part_weights": Field("weights_", "float", ("parts",), optional=_has_fixed_shares),
            "shares": Field("shares_", "float", ("parts",), optional=_has_fixed_shares),
        },
        _count_parts,
    ),
    "ColorCHLBP": StoredType(ColorCHLBP),
    "Fusion": StoredType(Fusion),
    "Joined": StoredType(Joined),
    "PerChannel": StoredType(PerChannel),
    "DistanceClassifier": StoredType(
        DistanceClassifier,
        {
            "feature_count": Field("n_features_in_", "int", size_of="features"),
            "feature_names": Field("feature_names_in_", "any", optional=True),
            "classes": Field("classes_", "any", ("classes",)),
            "class_indices": Field("y_", "int", ("samples",), index_of="classes"),
            "class_weights": Field("class_weight_", "positive", ("classes",)),
            "reference_rows": Field("reference_indices_", "int", ("references",)),
            "references": Field("references_", "float", ("references", "features"), optional=True),
        },
    ),
    "NearestNeighbor": StoredType(
        NearestNeighbor, {}, lambda estimator, sizes: {"references": sizes["samples"]}
    ),
    "KernelRidge": StoredType(
        KernelRidge,
        {
            "gamma": Field("gamma_", "positive"),
            "dual_coefficients": Field("weights_", "float", ("references", "classes")),
        },
    ),
    "Detector": StoredType(
        NoveltyDetector,
        {
            "threshold": Field("threshold_", "positive", optional=True),
            "areas": Field("areas_", "positive", ("sizes",), optional=True),
            "class_thresholds": Field(
                "class_thresholds_",
                "positive",
                ("sizes", "classes"),
                optional=True,
            ),
            "conditional_ratios": Field(
                "conditional_ratios_", "float", ("sizes", "classes"), optional=True
            ),
            "min_crop_side": Field("min_crop_side_", "int", optional=True),
        },
        lambda estimator, sizes: {"references": sizes["samples"]},
    ),
    "SVM": StoredType(
        SVM,
        {
            "gamma": Field("gamma_", "positive"),
            "C": Field("C_", "positive"),
            "support": Field("support_", "int", ("support",), index_of="samples"),
            "intercepts": Field("intercepts_", "float", ("class_pairs",)),
            "dual_coefficients": Field("coefficients_", "float", ("other_classes", "support")),
        },
        _count_svm_dimensions,
    ),
    "Pipeline": StoredType("sklearn.pipeline:Pipeline", parameters=("steps",)),
}


def get_type_name(cls: object) -> str | None:
    """Return the stored name of exactly this class, or None if it is not registered."""
    return next((name for name, entry in REGISTRY.items() if entry.matches_class(cls)), None)


def get_base_types(cls: type) -> dict[str, StoredType]:
    """Return the entries of `cls` and its base classes."""
    return {
        name: entry
        for name, entry in REGISTRY.items()
        if any(map(entry.matches_class, cls.__mro__))
    }


def get_fields(cls: type) -> dict[str, Field]:
    """Return the fields that `cls` declares or inherits, by stored name."""
    return {k: v for entry in get_base_types(cls).values() for k, v in entry.fields.items()}


def get_field(estimator: object, name: str) -> Any:
    """Return the value of a fitted estimator's field, by its stored name."""
    return getattr(estimator, get_fields(type(estimator))[name].attribute)
