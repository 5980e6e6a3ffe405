"""The steps between loading a data set and extracting its features, which every task shares."""

from collections.abc import Sequence

from texbench.datasets.dataset import Dataset
from texbench.descriptors.base import Descriptor
from texbench.pipeline.image_statistics import add_image_statistics
from texbench.pipeline.small_objects import exclude_small_objects
from texbench.pipeline.workspace import Workspace


def prepare_samples(
    data: Dataset, descriptors: Sequence[Descriptor], workspace: Workspace
) -> Dataset:
    """Return the samples of `data` that `descriptors` support, with their intensity ranges.

    The ranges come first, because they are in the keys of the features that the size check caches
    in `workspace`.
    """
    data = add_image_statistics(data, descriptors, workspace)
    return exclude_small_objects(data, descriptors, workspace)
