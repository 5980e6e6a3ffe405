"""Models of format 2, the first with a model file. All names here are frozen.

Format 2 stored Python attribute names and module paths, and had no checksum and no reference
outputs. Its redundant values are therefore checked against each other.
"""

import io
from typing import Any

import msgspec
import numpy as np
from numpy import ndarray as Array

from texbench.storage import model_upgrades as upgrades
from texbench.storage.archive import check_format
from texbench.storage.estimator_registry import REGISTRY, get_base_types, get_field, get_type_name
from texbench.storage.model_archive import ModelArchive, get_member_name
from texbench.storage.model_encoding import Encoder
from texbench.storage.model_payloads import (
    Node,
    SkopsArchive,
    TrustCheck,
    rename_state,
    resolve_node,
)
from texbench.storage.model_schema import ModelRecord

_MAX_STORED_ROWS = 4000  # of a third-party classifier's training set
_ACCURACY_TOLERANCE = 0.1
_TREE_MODULES = "sklearn.tree._classes", "sklearn.ensemble._forest"
_CATEGORICAL_ATTRIBUTES = ["is_categorical_", "_categorical_encoder", "_preprocessor"]
_NAMES_BY_MODULE = {
    "classifiers.chi2": "chi2_distances",
    "classifiers.nearest": "NearestNeighbor",
    "classifiers.ridge": "KernelRidge",
    "classifiers.svm": "SVM",
    "classifiers.unknown": "Detector",
    "descriptors.base": "Descriptor",
    "descriptors.baselines": "CLBC CSLBP LTP MRELBP",
    "descriptors.channels": "Channel PerChannel",
    "descriptors.chlbp": "CHLBP CLBP CRLBP LBP OCSCLBP",
    "descriptors.color_chlbp": "ColorCHLBP",
    "descriptors.color_histogram": "ColorHistogram",
    "descriptors.declared": "PatternDescriptor",
    "descriptors.filters": "Gaussian Median WeightedLocalGrey",
    "descriptors.fusion": "Fusion",
    "descriptors.histograms": "histograms",
    "descriptors.joined": "Joined",
    "descriptors.lbp_var": "LBPVAR",
    "descriptors.ms_chlbp": "MultiScaleCHLBP",
    "descriptors.patterns": "Ring mean_of_positive mean_over_image",
    "descriptors.pretrained": "Pretrained",
    "descriptors.runs": "sorted_runs",
    "descriptors.sampling": "encode_ring sample_ring",
    "descriptors.sclbp": "SCLBP",
    "descriptors.wrapped": "Wrapped",
}
STORED_NAMES = {
    f"texbench.{module}.{name}": name
    for module, names in _NAMES_BY_MODULE.items()
    for name in names.split()
}
_FIELDS_BY_TYPE = {
    "Descriptor": {"fitted_settings_": "fitted_parameters"},
    "LBPVAR": {"level_of_step_": "variance_levels"},
    "SCLBP": {"classes_": "classes", "trees_": "trees"},
    "Channel": {"descriptor_": "descriptor"},
    "Wrapped": {"transformer_": "transformer"},
    "Composite": {"parts_": "parts", "weights_": "part_weights", "shares_": "shares"},
    "DistanceClassifier": {
        "n_features_in_": "feature_count",
        "feature_names_in_": "feature_names",
        "classes_": "classes",
        "y_": "class_indices",
        "class_weight_": "class_weights",
        "reference_rows_": "reference_rows",
        "references_": "references",
    },
    "KernelRidge": {"gamma_": "gamma", "weights_": "dual_coefficients"},
    "Detector": {"threshold_": "threshold"},
    "SVM": {
        "gamma_": "gamma",
        "C_": "C",
        "support_": "support",
        "intercepts_": "intercepts",
        "coefficients_": "dual_coefficients",
    },
}


def _get_field_names(cls: type) -> dict[str, str]:
    return {k: v for name in get_base_types(cls) for k, v in _FIELDS_BY_TYPE.get(name, {}).items()}


def _decode_dict(value: dict[str, list[Any]]) -> dict[Any, Any]:
    keys = value["keys"]
    check_format(len(set(keys)) == len(keys), f"a dict has duplicate keys: {keys}")
    return dict(zip(keys, value["values"], strict=True))


def migrate_model(
    index: dict[str, Any], archive: ModelArchive, check_trust: TrustCheck
) -> ModelRecord:
    """Convert `index`, a parsed model.json of format 2, to a `ModelRecord`.

    The converted payloads are added to `archive.migrated_payloads`. `check_trust` imports the
    trusted plug-ins.
    """

    def convert_value(value: Any) -> Any:
        match value:
            case list():
                return {
                    "type": "container",
                    "kind": "list",
                    "items": list(map(convert_value, value)),
                }
            case {"tuple": list(items)}:
                return convert_value(items) | {"kind": "tuple"}
            case {"keys": list(keys), "values": list(values)}:
                pairs = [{"tuple": list(pair)} for pair in zip(keys, values, strict=True)]
                return convert_value(pairs) | {"kind": "dict"}
            case {"array": str(member)}:
                return {"type": "array", "member": member}
            case {"skops": str(member)}:
                check_format(member.endswith(".skops"), f"{member} is not a skops payload")
                check_trust([])  # imports the trusted plug-ins, for resolve_node
                content = _migrate_payload(archive.read_bytes(member))
                archive.migrated_payloads[name := get_member_name(content)] = content
                return {"type": "skops", "member": name}
            case {"estimator": str(name), "settings": settings, "state": state}:
                check_format(name in REGISTRY, f"{name} is not a registered estimator")
                parameters, fields = _decode_dict(settings), _get_field_names(REGISTRY[name].cls)
                keys = list(REGISTRY[name].parameters or parameters)
                return {
                    "type": "estimator",
                    "name": name,
                    "parameters": {key: convert_value(parameters[key]) for key in keys},
                    "state": {
                        fields[key]: convert_value(item)
                        for key, item in _decode_dict(state).items()
                    },
                }
        return value

    check_format(index["format"] == 2, f"format must be 2, got {index['format']}")
    origin, variants = index["origin"], []
    for entry in index["trained"]:
        parts = _decode_dict(entry["parts"])
        _check_parameters(parts["descriptor"], origin["settings"], "")
        _check_parameters(parts["classifier"], origin["settings"], "classifier.")
        variant = {key: convert_value(value) for key, value in parts.items()}
        # A third-party classifier's rows are the detector's, and every class is among them.
        is_third_party = variant["classifier"] and not variant["classifier"].get("state")
        is_same = variant["rows"] == variant["detector"]["state"]["reference_rows"]
        labels = variant["detector"]["state"]["class_indices"]
        variant["labels"] = labels if is_third_party and is_same else None
        variant["raw_features"], variant["probe_features"] = (
            variant["raw"],
            convert_value(entry["probe"]),
        )
        del variant["raw"]
        variants.append(variant | {"dependency_digests": entry["weights"]})
    model = {
        "written_by": index["written_by"],
        "format": 2,
        "library_versions": {"sklearn": origin["versions"]["scikit-learn"]},
        "metadata": {key: index[key] for key in ("classes", "window", "origin")},
        "variants": variants,
    }
    return msgspec.convert(model, ModelRecord)


def _migrate_payload(content: bytes) -> bytes:
    payload = SkopsArchive(content)
    for _, node in payload.iterate_nodes():
        if name := STORED_NAMES.get(f"{node.get('__module__')}.{node.get('__class__')}"):
            node.update(__module__="texbench", __class__=name)
        if isinstance(target := resolve_node(node), type):
            rename_state(node, {old: f"@{new}" for old, new in _get_field_names(target).items()})
        if node["__loader__"] == "TreeNode":
            _add_categorical_splits(node, payload.members)
        if node["__loader__"] == "ObjectNode" and node["__module__"] in _TREE_MODULES:
            _add_null_attributes(node["content"], _CATEGORICAL_ATTRIBUTES)
    return payload.to_bytes()


def _add_null_attributes(state: Node, names: list[str]) -> None:
    null = {"__class__": "str", "__module__": "builtins", "__loader__": "JsonNode"}
    key_types = state["key_types"]["content"]
    for name in names:
        if name not in state["content"] and "n_outputs_" in state["content"]:
            state["content"][name] = null | {"content": "null", "is_json": True}
            key_types.append(key_types[0])


def _add_categorical_splits(tree: Node, members: dict[str, bytes]) -> None:
    """Convert the skops node `tree` and its `members` from scikit-learn 1.9 to 1.10, in place."""
    from sklearn.tree._tree import NODE_DTYPE

    arguments, member = tree["__reduce__"]["args"]["content"], tree["content"]["content"]["nodes"]
    old_nodes = np.load(io.BytesIO(members[member["file"]]), allow_pickle=False)
    if len(arguments) != 3 or "split_kind" not in NODE_DTYPE.names:
        return
    nodes = np.zeros(len(old_nodes), NODE_DTYPE)
    for name in set(old_nodes.dtype.names) & set(NODE_DTYPE.names):
        nodes[name] = old_nodes[name]
    nodes["split_kind"][nodes["left_child"] < 0] = -1  # a leaf; 0 is a numeric split
    feature_count = int(arguments[0]["content"])
    check_format(
        feature_count <= 2**24, f"a tree has {feature_count} features; the limit is {2**24}"
    )
    category_file = f"categories{feature_count}.npy"
    for name, array in (member["file"], nodes), (category_file, np.full(feature_count, -1)):
        np.save(buffer := io.BytesIO(), array)
        members[name] = buffer.getvalue()
    arguments.append(member | {"file": category_file, "__id__": -feature_count})


def _round_floats(value: Any) -> Any:
    """Round the floats in `value` to 12 significant digits, as in origin.settings."""
    if isinstance(value, list):
        return list(map(_round_floats, value))
    return float(f"{value:.12g}") if isinstance(value, float) else value


def _check_parameters(estimator: Any, settings: dict[str, Any], prefix: str) -> None:
    """Raise ValueError unless the parameters of the stored `estimator` match `settings`.

    `settings` is origin.settings, in which the estimator's keys start with `prefix`.
    """
    if not isinstance(estimator, dict) or "estimator" not in estimator:
        return
    parameters, state = _decode_dict(estimator["settings"]), _decode_dict(estimator["state"])
    for key, value in parameters.items():
        value = value.get("tuple", value) if isinstance(value, dict) else value
        is_literal = not any(isinstance(item, dict) for item in np.ravel(np.array(value, object)))
        # Loading overrides n_jobs, device and model, and a grey variant recomputes its shares.
        if is_literal and key not in ("n_jobs", "device", "model", "shares"):
            expected = settings.get(prefix + key, value)
            is_same = _round_floats(value) == _round_floats(expected)
            check_format(is_same, f"{key}={value}, but origin.settings has {expected}")
    if estimator["estimator"] == "PerChannel" and not prefix:
        _check_parameters(parameters["descriptor"], settings, prefix)
    for parts in parameters.get("parts", []), state.get("parts_", []):
        if [part.get("estimator") for part in parts] == settings.get(f"{prefix}parts"):
            for index, part in enumerate(parts):
                _check_parameters(part, settings, f"{prefix}part{index}__")


def check_fitted_state(classifier: Any, detector: Any, rows: Array, vectors: Array) -> None:
    """Raise ValueError if `classifier` or `detector` has inconsistent gamma or class weights.

    The expected values are recomputed from their parameters and from `vectors`, the feature vectors
    of the training images at the indices `rows`.
    """
    for estimator in classifier, detector:
        name = get_type_name(type(estimator))
        if name not in ("NearestNeighbor", "KernelRidge", "SVM", "Detector"):
            continue
        counts = np.bincount(get_field(estimator, "class_indices"))
        weights = estimator.class_weight or {}
        if weights == "balanced":
            weights = dict(enumerate(counts.sum() / len(counts) / counts))
        expected = [weights.get(index, 1) for index in range(len(counts))]
        is_consistent = np.allclose(get_field(estimator, "class_weights"), expected)
        check_format(is_consistent, f"{name}.class_weights does not match class_weight")
        if name == "NearestNeighbor":
            continue
        references = vectors[np.searchsorted(rows, get_field(estimator, "reference_rows"))]
        if name != "SVM":
            references = np.copysign(np.sqrt(np.abs(references)), references)
        mean_distance = 2 * references.var(0, float).sum()
        if mean_distance < 1e-6 * np.square(references[0]).sum() or not mean_distance:
            continue  # rounding errors determined gamma
        if name != "SVM":
            candidates = [estimator.sharpness / mean_distance]
        else:
            candidates = estimator.gamma or np.array([1, 0.25]) / mean_distance
        is_close = np.isclose(get_field(estimator, "gamma"), candidates, rtol=1e-5, atol=0)
        check_format(is_close.any(), f"{name}.gamma does not match the training vectors")


def select_classifier(
    stored: Any, refitted: Any, payloads: list[bytes], vectors: Array, labels: Any
) -> Any:
    """Return whichever third-party classifier is verified under the installed version, or None.

    `stored` is the classifier in `payloads`, and `refitted` is its clone fitted on `vectors` and
    `labels`. Either is None if it could not be built.
    """
    if refitted is None:
        return None
    inputs = vectors, *upgrades.sample_interpolations(len(vectors))
    outputs = upgrades.compute_outputs(stored, *inputs)
    if upgrades.are_arrays_close(outputs, upgrades.compute_outputs(refitted, *inputs)):
        return stored
    if outputs and len(vectors) == _MAX_STORED_ROWS:  # a refit on a subset gives other outputs
        accuracies = [np.mean(item.predict(vectors) == labels) for item in (stored, refitted)]
        return stored if accuracies[0] >= accuracies[1] - _ACCURACY_TOLERANCE else None
    (encoder := Encoder()).encode_value(refitted)
    expected, actual = (
        {f"{i}{k}": v for i, item in enumerate(archives) for k, v in item.get_arrays().items()}
        for archives in (map(SkopsArchive, payloads), encoder.payloads)
    )
    return refitted if upgrades.are_arrays_close(expected, actual) else None
