"""Saving and loading calibrated methods, with checks that a loaded descriptor is unchanged."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy import ndarray as Array
lazy from scipy import ndimage

from texbench._utils.errors import InputError
from texbench.classifiers.base import supports_precomputed_distances
from texbench.descriptors.base import Descriptor
from texbench.models.calibrated_method import CalibratedMethod
from texbench.models.trust import TrustPolicy
from texbench.storage import model_upgrades as upgrades
from texbench.storage.estimator_specs import serialize_estimator
from texbench.storage.model_file import Variant, read_model, write_model
from texbench.storage.model_schema import Metadata, ModelRecord
from texbench.storage.provenance import Code

MODEL_FILE = "model.texbench"
MAX_PROBE_PIXELS = 2**24


def _encode_method(method: CalibratedMethod, window: Sequence[int]) -> Variant:
    """Convert `method` to a `Variant`, without the cached reference vectors.

    `window` is the shape of the probe image, whose features are stored for a plug-in descriptor.
    """
    classifier, detector = copy.copy(method.classifier), copy.copy(method.detector)
    for estimator in filter(supports_precomputed_distances, [classifier, detector]):
        vars(estimator).pop("references_cache_", None)
    has_probe = _has_third_party_code(method.descriptor)
    return Variant(
        descriptor=method.descriptor,
        classifier=classifier,
        detector=detector,
        rows=method.stored_indices,
        labels=method.stored_labels,
        raw_features=method.raw_features,
        vectors=method.features,
        dependency_digests=_get_dependency_digests(method.descriptor),
        probe_features=_compute_probe_features(method.descriptor, window) if has_probe else None,
    )


def save_methods(path: Path, metadata: Metadata, methods: Sequence[CalibratedMethod]) -> None:
    """Write `metadata` and `methods` atomically to the model file `path`."""
    write_model(path, metadata, [_encode_method(method, metadata.window) for method in methods])


def load_methods(
    path: Path, trust: TrustPolicy, network_parameters: Mapping[str, str], n_jobs: int | None
) -> tuple[Metadata, list[CalibratedMethod]]:
    """Read the model file `path`, and verify that its descriptors compute the same features.

    `trust` lists the allowed code, `network_parameters` override the parameters of pretrained
    networks, and `n_jobs` is the thread count.
    """
    check_trust = partial(trust.check_names, path=str(path))
    model, variants = read_model(path, check_trust, network_parameters, n_jobs)
    for variant in variants:
        _check_descriptor(path, model, variant)
    return model.metadata, [
        CalibratedMethod(
            v.descriptor, v.classifier, v.detector, v.rows, v.labels, v.raw_features, v.vectors
        )
        for v in variants
    ]


def _check_descriptor(path: Path, model: ModelRecord, variant: Variant) -> None:
    """Raise `InputError` if the dependency digests or probe features of `variant` changed.

    `model` is the record of the model file `path`.
    """
    descriptor, expected, window = variant.descriptor, variant.probe_features, model.metadata.window
    if _get_dependency_digests(descriptor) != variant.dependency_digests:
        raise InputError(
            f"{path} was trained with other weights, preprocessing or dependency files; retrain it"
        )
    if np.prod(window) > MAX_PROBE_PIXELS or not _has_third_party_code(descriptor):
        return
    changes = upgrades.format_version_changes(model.library_versions)
    if expected is None:  # no probe was stored, so only an exception can be detected
        if changes and not _compute_probe_features(descriptor, window).size:
            raise upgrades.make_upgrade_error(path, model.library_versions)
        return
    actual, tolerance = _compute_probe_features(descriptor, window), 0.01 * np.abs(expected).sum()
    if actual.shape != expected.shape or not np.abs(actual - expected).sum() <= tolerance:
        raise InputError(
            f"{path} was trained with other code{changes and f' and with {changes}'}: its"
            " descriptor's features for the probe image have changed; restore the code or retrain"
        )


def _get_dependency_digests(descriptor: Descriptor) -> list[str]:
    """Return the digests of the files that `descriptor` depends on, without library versions."""
    dependencies = descriptor.depends_on()
    return sorted({v for k, v in dependencies.items() if not k.startswith("version of")})


def _has_third_party_code(descriptor: Descriptor) -> bool:
    referenced_code: list[Code] = []
    serialize_estimator(descriptor, referenced_code)
    modules = (str(getattr(code, "__module__", "")) for code in referenced_code)
    return any(not module.startswith("texbench.") for module in modules)


def _compute_probe_features(descriptor: Descriptor, shape: Sequence[int]) -> Array:
    """Return the features of `descriptor` for a deterministic noise image of `shape`.

    The result is empty if the image is too large or extraction fails. Model files store this
    result, so the image must never change.
    """
    if np.prod(shape) > MAX_PROBE_PIXELS:
        return np.empty(0)
    noise = np.random.RandomState(0).normal(size=(*shape, 3))  # NumPy never changes this stream
    image = (128 + 200 * ndimage.uniform_filter(noise, (4, 4, 1))).clip(0, 255).astype(np.uint8)
    try:
        return descriptor.compute_features(descriptor.extract([image]))[0]
    except Exception:  # a plug-in that needs another kind of image can raise any exception type
        return np.empty(0)
