"""The pipeline up to the feature vectors, for `task=extract`."""

import operator
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from texbench._utils.estimators import clone_with_threads
from texbench._utils.logging import logger
from texbench._utils.parallel import parallel_map
from texbench.datasets.dataset import Dataset
from texbench.datasets.degraded import degrade_ref
from texbench.datasets.protocol import Protocol
from texbench.descriptors.base import Descriptor
from texbench.descriptors.per_band import expand_bands
from texbench.pipeline.features import create_feature_reader
from texbench.pipeline.fitting import compute_feature_matrix, fit_descriptor
from texbench.pipeline.preparation import prepare_samples
from texbench.pipeline.workspace import Workspace


def extract_features(
    descriptor: Descriptor, protocol: Protocol, data: Dataset, seed: int, workspace: Workspace
) -> tuple[Descriptor, Dataset, Array]:
    """Return `descriptor` as `train` would fit it, the described samples, and their features.

    The samples are all of `data`, except objects that are too small for the descriptor. `protocol`
    and `seed` define the training set and any degradation. `workspace` supplies the cache and the
    threads.
    """
    descriptor = clone_with_threads(
        expand_bands(descriptor, data.get_band_count(), protocol.bands), workspace.thread_count
    )
    data = prepare_samples(data, [descriptor], workspace)
    if descriptor.get_tags().requires_fit:
        # The scan has deferred the fingerprints, and duplicate detection reads them on one thread.
        getters = [ref.get_fingerprint for ref in data.images if ref.get_fingerprint]
        parallel_map(operator.call, getters, workspace.thread_count)
        # Labels that the descriptor ignores must not make duplicates an error.
        labels = data.labels if descriptor.get_tags().requires_labels else 0 * data.labels
        training_set = protocol.select_training_set(
            replace(data, labels=labels), seed, workspace.thread_count
        )
        indices = np.arange(len(training_set.images))
        logger.info(f"The descriptor is fitted on {len(indices)} images; do not test on those.")
        read_features = create_feature_reader(descriptor, training_set.images, workspace)
        descriptor, _ = fit_descriptor(descriptor, read_features, training_set, indices)
    images = [degrade_ref(image_ref, protocol.degradation, seed) for image_ref in data.images]
    blocks = create_feature_reader(descriptor, images, workspace)(np.arange(len(images)))
    return descriptor, data, compute_feature_matrix(descriptor, blocks, len(images))
