"""Confidence intervals and significance tests against reference values."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from texbench.evaluation import statistics


def test_wilson_interval_matches_reference_value():
    assert_allclose(statistics.compute_wilson_interval(81, 100), [72.22, 87.49], atol=0.01)


def test_sign_test_matches_binomial_probability():
    assert_allclose(statistics.run_sign_test(np.repeat([1, -1, 0], [9, 1, 50])), 22 / 1024)
    assert statistics.run_sign_test(np.zeros(5)) == 1
    assert statistics.run_sign_test(np.repeat([1, -20], [9, 1])) == 1


def test_corrected_t_test_extends_students_t_test():
    differences = np.array([1.0, 2, 0.5, 3, 1])  # the sample variance is 1
    expected = stats.ttest_1samp(differences, 0).pvalue
    assert_allclose(statistics.run_corrected_t_test(differences, 0), expected)
    assert_allclose(statistics.compute_corrected_standard_error(differences, 1), (1 / 5 + 1) ** 0.5)
