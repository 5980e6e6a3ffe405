"""Data sets whose test images are degraded."""

from dataclasses import replace
from functools import partial

import numpy as np

from texbench._utils.hashing import compute_digest
from texbench.datasets.dataset import Dataset, Split
from texbench.datasets.image_ref import ImageRef
from texbench.transforms.degradation import Degradation


def degrade_ref(image_ref: ImageRef, degradation: Degradation | None, seed: int) -> ImageRef:
    """Return `image_ref` with `degradation`, seeded by `seed`, applied after decoding."""
    if degradation is None or degradation.is_identity:
        return image_ref
    kind = degradation.code_digest or degradation.label
    digest = compute_digest(image_ref.digest, kind, float(degradation.strength), seed)
    return replace(image_ref, digest=digest, transform=partial(degradation.apply, seed=seed))


def degrade_test_images(data: Dataset, degradation: Degradation | None, seed: int) -> Dataset:
    """Return the training images of `data`, then its test images, with new indices.

    The test images get `degradation`, seeded by `seed`.
    """
    if degradation is None:
        return data
    splits = [split for problem in data.problems for split in problem.splits]
    train, test = (np.unique(np.concatenate(subset)) for subset in zip(*splits, strict=True))

    def reindex_split(split: Split) -> Split:
        test_indices = len(train) + np.searchsorted(test, split.test)
        return Split(np.searchsorted(train, split.train), test_indices)

    images = [data.images[i] for i in train]
    images += [degrade_ref(data.images[i], degradation, seed) for i in test]
    problems = [
        replace(problem, splits=list(map(reindex_split, problem.splits)))
        for problem in data.problems
    ]
    return replace(data.take(np.concatenate([train, test])), images=images, problems=problems)
