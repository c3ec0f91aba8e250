"""Dealing rows into validation rows and folds."""

import numpy as np
import pytest

from gpuforest.backends.sampling.dealing import deal
from gpuforest.fit.boosting import held_out


def test_each_stratum_is_chosen_in_proportion_and_keeps_a_row():
    strata = np.repeat([0, 1, 3, 4], [900, 98, 1, 1])
    chosen = held_out.choose(strata, 100, seed=0)
    assert np.bincount(strata[chosen], minlength=5).tolist() == [90, 9, 0, 0, 0]


def test_folds_have_equal_sizes_and_equal_parts_of_each_stratum():
    strata = np.repeat([0, 1, 2], [12, 6, 2])
    counts = np.zeros((3, 5), int)
    np.add.at(counts, (strata, held_out.folds_of(strata, 5, seed=0)), 1)
    assert counts.tolist() == [[3, 3, 2, 2, 2], [1, 1, 2, 1, 1], [0, 0, 0, 1, 1]]


def test_every_position_is_as_likely_to_be_dealt_to_a_part():
    dealt = [deal(np.zeros(10, int), np.array([[7, 3]]), key) for key in range(4000)]
    assert np.abs(np.mean(dealt, axis=0) - 0.3).max() < 0.03


@pytest.mark.parametrize("size, count", [(0.1, 3), (0.5, 13), (7, 7)])
def test_a_fraction_is_rounded_up_and_an_integer_is_a_count(size, count):
    assert held_out.count_held_out(size, 25) == count
