"""Confidence intervals and paired significance tests. Rates are in percent."""

import numpy as np
from numpy import ndarray as Array
lazy from scipy import special


def compute_balanced_accuracy(true_labels: Array, is_correct: Array) -> float:
    """Return the mean recall of the classes that occur in `true_labels`."""
    sizes, correct_counts = np.bincount(true_labels), np.bincount(true_labels, is_correct)
    return float(100 * np.mean(correct_counts[sizes > 0] / sizes[sizes > 0]))


def compute_wilson_interval(rate: float, sample_size: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval of `rate` on independent samples.

    SciPy's implementation requires integer counts, which a mean over splits or groups lacks.
    """
    p, weight = rate / 100, special.ndtri(0.975) ** 2 / sample_size
    center, half_width = p + weight / 2, np.sqrt(weight * (p * (1 - p) + weight / 4))
    low = 100 * (center - half_width) / (1 + weight)
    high = 100 * (center + half_width) / (1 + weight)
    return max(low, 0), min(high, 100)


def compute_corrected_standard_error(values: Array, test_train_ratio: float) -> float:
    """Return the standard error of the mean of `values`, one per overlapping split.

    `test_train_ratio` is the test size divided by the training size (Nadeau and Bengio, 2003).
    """
    return np.sqrt(values.var(ddof=1) * (1 / len(values) + test_train_ratio))


def compute_corrected_half_width(rates: Array, test_train_ratio: float) -> float:
    """Return the half-width of the 95% Student's t interval for the mean of `rates`.

    The standard error is corrected with `test_train_ratio`.
    """
    return special.stdtrit(len(rates) - 1, 0.975) * compute_corrected_standard_error(
        rates, test_train_ratio
    )


def run_corrected_t_test(differences: Array, test_train_ratio: float) -> float:
    """Return the two-sided p-value for a zero mean of the per-split rate `differences`."""
    t = abs(differences.mean()) / compute_corrected_standard_error(differences, test_train_ratio)
    return float(2 * special.stdtr(len(differences) - 1, -t))


def run_sign_test(differences: Array) -> float:
    """Return the exact two-sided p-value of the sign test on per-image or per-group `differences`.

    Each entry is the first method's number of correct predictions minus the second's. On single
    images this is McNemar's test. The p-value is 1 if the more accurate method wins fewer entries.
    """
    if not differences.sum():
        return 1.0
    loss_count = np.sum(differences * np.sign(differences.sum()) < 0)
    return min(1.0, 2 * float(special.bdtr(loss_count, np.count_nonzero(differences), 0.5)))
