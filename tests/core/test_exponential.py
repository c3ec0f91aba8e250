"""The exponential is within an ulp of the true one, over the whole range of float64."""

import math

import numpy as np

from gpuforest.core.exponential import exp


def test_exponentials_are_within_an_ulp_of_the_true_ones():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.uniform(-746, 709.7, 20_000), rng.normal(size=20_000)])
    np.testing.assert_array_max_ulp(exp(values), [*map(math.exp, values)], 1)


def test_the_ends_of_the_range_are_exact():
    values = [0.0, -0.0, -np.inf, -1e300, -746, 709.79, 1e300, np.inf, np.nan]
    np.testing.assert_array_equal(exp(values), [1, 1, 0, 0, 0, np.inf, np.inf, np.inf, np.nan])
