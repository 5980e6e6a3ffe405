"""Reading and writing a model file: a zip of model.json, its checksum, arrays and payloads.

model.json names each member by its digest, so the checksum of model.json covers all of them.
"""

import hashlib
import json
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy import ndarray as Array
from sklearn.base import is_classifier

from texbench._utils.errors import InputError
from texbench._utils.estimators import iterate_estimators, set_thread_count
from texbench._utils.files import stage_files
from texbench.classifiers.base import supports_precomputed_distances
from texbench.descriptors.base import Descriptor
from texbench.descriptors.joined import zip_raw_features
from texbench.storage import model_schema as schema
from texbench.storage import model_upgrades as upgrades
from texbench.storage.archive import check_format, check_size, translate_read_errors, write_archive
from texbench.storage.estimator_registry import get_field, get_type_name
from texbench.storage.migrations import models as migration
from texbench.storage.model_archive import MAX_TOTAL_BYTES, ModelArchive, check_member_sizes
from texbench.storage.model_encoding import Decoder, Encoder, bind_dimensions
from texbench.storage.model_payloads import SkopsArchive, TrustCheck
from texbench.storage.model_schema import MODEL_FORMAT, ModelRecord, VariantRecord

_INDEX, _CHECKSUM = "model.json", "model.sha256"
_MAX_RAW_ROW_SIZE = 2**22


@dataclass
class Variant:
    """A fitted descriptor and its classifiers. A model has one, or one each for grey and colour.

    Built-in distance classifiers and detectors are stored without their reference vectors.
    """

    descriptor: Descriptor
    classifier: Any  # None if there is one class
    detector: Any
    rows: Array  # sorted indices of the training images whose features are stored
    labels: Array | None  # their class indices, if a refit can require them
    raw_features: Any  # their raw features, or a list for a composite descriptor, or None
    vectors: Array | None  # their feature vectors, if `raw_features` is None
    dependency_digests: list[str]  # of the descriptor's files, such as network weights
    probe_features: Array | None  # a third-party descriptor's output on a fixed image

    def compute_vectors(self, rows: slice = slice(None)) -> Array:
        """Return the feature vectors of the stored training images in the slice `rows`."""

        def select_rows(raw: Any) -> Array:
            if isinstance(raw, Array):
                return raw[rows]
            return zip_raw_features(list(map(select_rows, raw)))

        if self.vectors is not None:
            return self.vectors[rows]
        return self.descriptor.compute_features(select_rows(self.raw_features))


def write_model(path: Path, metadata: schema.Metadata, variants: Sequence[Variant]) -> None:
    """Write `metadata` and `variants` atomically to the model file `path`."""
    encoder, records = Encoder(), []
    for variant in variants:
        fields = {name: encoder.encode_value(value) for name, value in vars(variant).items()}
        fields["dependency_digests"] = variant.dependency_digests
        record = VariantRecord(**fields)
        if _is_third_party(variant.classifier):
            record.reference_outputs = _encode_reference_outputs(variant, encoder)
        records.append(record)
    modules = {"sklearn"}.union(*(payload.get_modules() for payload in encoder.payloads))
    versions = upgrades.get_library_versions(modules - sys.stdlib_module_names)
    model = ModelRecord("texbench", MODEL_FORMAT, versions, metadata, records)
    index = json.dumps(msgspec.to_builtins(model)).encode()  # msgspec would write inf as null
    members = {_INDEX: index, _CHECKSUM: _compute_checksum(index), **encoder.members}
    with stage_files(path.parent) as staging_directory:
        # zlib-ng can exceed the maximum compression ratio at level 3.
        write_archive(staging_directory / path.name, members, check_member_sizes, levels=(3, 1))


def _is_third_party(classifier: Any) -> bool:
    return classifier is not None and not supports_precomputed_distances(classifier)


def _compute_checksum(index: bytes) -> bytes:
    return hashlib.sha256(index).hexdigest().encode()


def _encode_reference_outputs(variant: Variant, encoder: Encoder) -> schema.ReferenceOutputs:
    vectors = variant.compute_vectors()
    pairs, interpolated = upgrades.sample_interpolations(len(vectors))
    for fractions in interpolated, 0 * interpolated:  # some classifiers reject unseen values
        if outputs := upgrades.compute_outputs(variant.classifier, vectors, pairs, fractions):
            break
    references = {name: encoder.encode_value(array) for name, array in outputs.items()}
    return schema.ReferenceOutputs(
        encoder.encode_value(pairs), encoder.encode_value(fractions), references
    )


def read_model(
    path: Path, check_trust: TrustCheck, network_parameters: Mapping[str, str], n_jobs: int | None
) -> tuple[ModelRecord, list[Variant]]:
    """Read and validate the model file `path`, in any format. Raise `InputError` on failure.

    `check_trust` rejects untrusted class names, `network_parameters` override the parameters of
    pretrained networks, and `n_jobs` is the thread count.
    """
    prefix = f"{path} is damaged, or is not a texbench model"
    with path.open("rb") as file, translate_read_errors(prefix):
        try:
            model = _read_index(path, archive := ModelArchive(file), check_trust)
            reader = _VariantReader(path, model, archive, check_trust, network_parameters, n_jobs)
            return model, list(map(reader.read_variant, model.variants))
        except ModuleNotFoundError as error:
            raise InputError(f"{path} requires a module that is not installed: {error}") from None


def _read_index(path: Path, archive: ModelArchive, check_trust: TrustCheck) -> ModelRecord:
    content, names = archive.read_bytes(_INDEX), archive.zip_file.namelist()
    index = json.loads(content)
    if (version := index["format"]) > MODEL_FORMAT:
        raise InputError(
            f"{path} has format {version}, which requires a newer texbench;"
            f" this release reads formats up to {MODEL_FORMAT}"
        )
    if version < MODEL_FORMAT and _CHECKSUM not in names:
        return migration.migrate_model(index, archive, check_trust)
    is_intact = archive.read_bytes(_CHECKSUM) == _compute_checksum(content)
    check_format(is_intact, f"{_INDEX} does not match {_CHECKSUM}")
    check_format(version == MODEL_FORMAT, f"format must be {MODEL_FORMAT}, got {version}")
    return msgspec.convert(index, ModelRecord)


@dataclass
class _VariantReader:
    path: Path
    model: ModelRecord
    archive: ModelArchive
    check_trust: TrustCheck
    network_parameters: Mapping[str, str]
    n_jobs: int | None

    def read_variant(self, record: VariantRecord) -> Variant:
        self.payloads: list[bytes] = []
        self.is_state_lost = False
        decoder = Decoder(self.archive, self._load_payload, self.network_parameters)
        descriptor = decoder.decode_value(record.descriptor)
        if self.is_state_lost:  # a refit would need the training images
            raise upgrades.make_upgrade_error(self.path, self.model.library_versions)
        decoder.restore_state()
        descriptor.check_parameters()
        if descriptor.get_tags().requires_fit:
            descriptor.check_fitted()
        self.payloads.clear()
        classifier, detector = (
            decoder.decode_value(record.classifier),
            decoder.decode_value(record.detector),
        )
        if self.is_state_lost and supports_precomputed_distances(classifier):  # no training set
            raise upgrades.make_upgrade_error(self.path, self.model.library_versions)
        self._check_shapes(record, decoder, descriptor, classifier, detector)
        decoder.restore_state()
        arrays = [record.rows, record.labels, record.raw_features, record.vectors]
        rows, labels, raw_features, vectors = decoder.read_arrays(arrays)
        variant = Variant(
            *(descriptor, classifier, detector, rows, labels, raw_features, vectors),
            record.dependency_digests,
            decoder.read_arrays(record.probe_features),
        )
        set_thread_count([descriptor, classifier], self.n_jobs)
        self._check_values(variant)
        if self.model.format < MODEL_FORMAT:
            migration.check_fitted_state(classifier, detector, rows, variant.compute_vectors())
        version_changes = upgrades.format_version_changes(self.model.library_versions)
        if _is_third_party(classifier) and version_changes:
            with warnings.catch_warnings(action="ignore"):
                variant.classifier = self._upgrade_classifier(variant, record, decoder)
            if variant.classifier is None:
                raise upgrades.make_upgrade_error(self.path, self.model.library_versions)
        return variant

    def _load_payload(self, content: bytes) -> object:
        self.payloads.append(content)
        payload = SkopsArchive(content)
        try:
            value = payload.load_object(self.check_trust)
        except InputError:
            raise
        except Exception:  # state from another version can raise any exception type
            if not upgrades.format_version_changes(self.model.library_versions):
                raise
            self.is_state_lost = True
            try:
                value = SkopsArchive(content).load_object(self.check_trust, fitted=False)
            except ImportError, AttributeError:  # the library no longer has the class
                raise upgrades.make_upgrade_error(self.path, self.model.library_versions) from None
        upgrades.add_new_parameters(value)
        return value

    def _check_shapes(
        self,
        record: VariantRecord,
        decoder: Decoder,
        descriptor: Any,
        classifier: Any,
        detector: Any,
    ) -> None:
        """Check that the array headers of `record` are consistent, before reading large arrays.

        `decoder` holds the dimensions of the decoded `descriptor`, `classifier` and `detector`.
        """
        class_count = len(self.model.metadata.classes)
        is_fitted = record.detector.name == "Detector" and record.detector.state
        check_format(is_fitted, f"detector must be a fitted Detector, got {record.detector.name}")
        fields = record.detector.state.keys()
        calibration = {"areas", "class_thresholds", "conditional_ratios"}
        is_valid = not fields & calibration if "threshold" in fields else fields >= calibration
        check_format(is_valid, f"Detector must have either threshold or {sorted(calibration)}")
        is_valid = is_classifier(classifier) if class_count > 1 else not classifier
        check_format(is_valid, f"{type(classifier).__name__} cannot classify {class_count} classes")
        feature_count = decoder.dimensions[id(detector)]["features"]
        sizes = {"classes": class_count, "features": descriptor.feature_count or feature_count}
        bind_dimensions(("features",), (feature_count,), sizes, "detector")
        decoder.check_array(record.rows, "int", ("rows",), sizes, "rows")
        for estimator in detector, classifier:
            if dimensions := decoder.dimensions.get(id(estimator)):
                estimator.check_parameters()
                expected = range(1, class_count + 1), "features", range(1, sizes["rows"] + 1)
                actual = dimensions["classes"], dimensions["features"], dimensions["references"]
                bind_dimensions(expected, actual, sizes, type(estimator).__name__)
        check_size("the feature matrix", 8 * sizes["rows"] * feature_count, MAX_TOTAL_BYTES)
        is_valid = (record.vectors is None) != (record.raw_features is None)
        check_format(is_valid, "exactly one of vectors and raw_features must be set")
        optional_arrays: list[tuple[schema.ArrayReference | None, str, Any, str]] = [
            (record.labels, "int", ("rows",), "labels"),
            (record.vectors, "any", ("rows", "features"), "vectors"),
            (record.probe_features, "any", (range(feature_count + 1),), "probe_features"),
        ]
        if reference := record.reference_outputs:
            optional_arrays += [
                (reference.pairs, "int", (2, "inputs"), "pairs"),
                (reference.fractions, "float", (range(1025),), "fractions"),
                (reference.fractions, "float", ("inputs",), "fractions"),
            ]
        for array, dtype, shape, name in optional_arrays:
            if array:
                decoder.check_array(array, dtype, shape, sizes, name)
        if reference:  # read under every version, to detect corruption before an upgrade
            for array in reference.pairs, reference.fractions, *reference.outputs.values():
                size = np.prod(self.archive.read_header(array.member)[0])
                limit = 2 * sizes["inputs"] * class_count**2
                check_format(
                    size <= limit, f"reference_outputs has {size} items; the limit is {limit}"
                )
                self.archive.read_array(array.member)
        if record.raw_features:
            self._check_raw_shapes(record.raw_features, descriptor, sizes)

    def _check_raw_shapes(self, raw: Any, descriptor: Any, sizes: dict[str, int]) -> None:
        if isinstance(raw, schema.Container):
            for item, part in zip(raw.items, descriptor.get_parts(), strict=True):
                self._check_raw_shapes(item, part, sizes)
            return
        shape, dtype = self.archive.read_header(raw.member)
        bind_dimensions(("rows",), shape[:1], sizes, "raw_features")
        # A plug-in's raw features may be much wider than its vectors; texbench's are not.
        is_built_in = all(get_type_name(type(x)) for x in iterate_estimators(descriptor))
        limit = sizes["features"] if is_built_in else max(sizes["features"], _MAX_RAW_ROW_SIZE)
        message = f"raw_features has shape {shape}; the limit is {limit} values for each row"
        check_format(np.prod(shape[1:]) <= limit, message)
        check_format(dtype.kind in "biufc", f"raw_features has dtype {dtype}; expected numbers")

    def _check_values(self, variant: Variant) -> None:
        class_indices = np.arange(len(self.model.metadata.classes))
        check_format(
            (variant.rows[1:] > variant.rows[:-1]).all(),
            "rows is not sorted in strictly ascending order",
        )
        if variant.labels is not None:
            invalid = np.setdiff1d(variant.labels, class_indices)[:3]
            message = f"labels is out of range: expected 0 to {class_indices[-1]}, got {invalid}"
            check_format(not invalid.size, message)
        if variant.vectors is not None:
            check_format(
                np.isfinite(variant.vectors.sum()), "vectors is not finite: got NaN or infinity"
            )
        feature_count = variant.compute_vectors(slice(1)).shape[1]
        estimators = variant.classifier, variant.detector
        for estimator in filter(supports_precomputed_distances, estimators):
            count = get_field(estimator, "feature_count")
            check_format(
                count == feature_count, f"feature_count is {count}; expected {feature_count}"
            )
            classes, rows = get_field(estimator, "classes"), get_field(estimator, "reference_rows")
            is_valid = np.array_equal(np.intersect1d(classes, class_indices), classes)
            check_format(is_valid, f"classes must be sorted class indices, got {classes}")
            check_format(
                np.isin(rows, variant.rows).all(), "reference_rows is not a subset of rows"
            )

    def _upgrade_classifier(self, variant: Variant, record: VariantRecord, decoder: Decoder) -> Any:
        """Return the classifier of `variant`, or a refitted clone, if it reproduces the outputs.

        `decoder` reads the expected outputs from `record`. Return None if neither matches.
        """
        vectors = variant.compute_vectors()
        stored = None if self.is_state_lost else variant.classifier

        def fit_clone() -> Any:
            return upgrades.refit_classifier(variant.classifier, vectors, variant.labels)

        if not (reference := record.reference_outputs):
            check_format(self.model.format < MODEL_FORMAT, "reference_outputs is missing")
            return migration.select_classifier(
                stored, fit_clone(), self.payloads, vectors, variant.labels
            )
        inputs = decoder.read_arrays([reference.pairs, reference.fractions])
        expected = {name: decoder.read_arrays(array) for name, array in reference.outputs.items()}

        def reproduces_outputs(classifier: Any) -> bool:
            actual = upgrades.compute_outputs(classifier, vectors, *inputs)
            return upgrades.are_arrays_close(expected, actual)

        if reproduces_outputs(stored):
            return stored
        return refitted if reproduces_outputs(refitted := fit_clone()) else None
