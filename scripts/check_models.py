"""Measure novelty detection and map accuracy for models trained on half of UIUC."""

import numpy as np
from numpy import ndarray as Array

from texbench import Model, Protocol, Workspace, train

DATASET = Workspace().load_dataset(Protocol.of("uiuc"))
IMAGES = np.array([image_ref.read().to_grey().to_array() for image_ref in DATASET.images])
LABELS = DATASET.labels
IS_TRAIN = np.concatenate([np.random.default_rng(c).permutation(40) < 20 for c in range(25)])


def train_on_subset(descriptor: str, mask: Array) -> Model:
    """Train a model on the training images that `mask` selects."""
    return train(descriptor, (IMAGES[mask & IS_TRAIN], LABELS[mask & IS_TRAIN]))


def measure_novelty_rates(descriptor: str, is_inlier: Array, is_outlier: Array) -> list[float]:
    """Return the percentages of outliers rejected and of held-out inliers accepted."""
    model = train_on_subset(descriptor, is_inlier)
    outliers = model.classify(IMAGES[is_outlier])
    inliers = model.classify(IMAGES[is_inlier & ~IS_TRAIN])
    return [100 - 100 * outliers["known"].mean(), 100 * inliers["known"].mean()]


def measure_rare_class_rates(descriptor: str) -> Array:
    """Return the percentages accepted of 5 classes with 5 training images, and of 15 with 20.

    The third column is the percentage rejected of the other 5 classes. The rows are for whole
    images and for windows of 128 and of 48 pixels.
    """
    ranks = np.cumsum(IS_TRAIN.reshape(25, 40), axis=1).ravel()
    is_rare, is_outlier = LABELS % 5 == 0, LABELS % 5 == 1
    model = train_on_subset(descriptor, ~is_outlier & (~is_rare | (ranks <= 5)))
    rates = []
    for side in None, 128, 48:
        known = model.classify(IMAGES[~IS_TRAIN, :side, :side])["known"].to_numpy()
        rare, common, outliers = (
            known[mask[~IS_TRAIN]].mean() for mask in (is_rare, ~is_rare & ~is_outlier, is_outlier)
        )
        rates.append([rare, common, 1 - outliers])
    return 100 * np.array(rates)


def measure_mosaic_accuracy(descriptor: str) -> float:
    """Return the accuracy on single-class windows of a 5x5 mosaic of 2x2 held-out images."""
    tiles = np.array([IMAGES[(LABELS == c) & ~IS_TRAIN][:4] for c in range(25)])
    mosaic = tiles.reshape(5, 5, 2, 2, 480, 640).transpose(0, 2, 4, 1, 3, 5).reshape(4800, 6400)
    windows = train_on_subset(descriptor, LABELS >= 0).map(mosaic)
    windows = windows[(windows["x"] % 1280 <= 640) & (windows["y"] % 960 <= 480)]
    return 100 * np.mean(windows["label"] == windows["y"] // 960 * 5 + windows["x"] // 1280)


def main() -> None:
    """Print the measurements that docs/models.md reports."""
    columns = "outliers rejected and inliers accepted (%)"
    for name in "ms_chlbp", "chlbp":
        rates = [measure_novelty_rates(name, LABELS // 5 != k, LABELS // 5 == k) for k in range(5)]
        print(f"{name}, five classes held out: {columns}", np.mean(rates, 0).round(1))
        print(f"{name}, accuracy on single-class windows: {measure_mosaic_accuracy(name):.1f}")
    print("ms_chlbp, rare and common classes accepted and outliers rejected (%), by size:")
    print(measure_rare_class_rates("ms_chlbp").round(1))
    is_sampled = np.arange(len(LABELS)) % 10 == 0
    rates = [
        measure_novelty_rates("ms_chlbp", LABELS == c, is_sampled & (LABELS != c))
        for c in range(25)
    ]
    print(f"ms_chlbp, one class: {columns}", np.mean(rates, 0).round(1))


if __name__ == "__main__":
    main()
