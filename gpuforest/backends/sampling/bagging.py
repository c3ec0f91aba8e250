"""How likely a row is to be out of bag, which means that a tree has not drawn it."""

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Bootstrap
from gpuforest.core.arrays import Floats

# At this chance, 100 trees all draw a given row in about one forest of 5 * 10**9.
_LEAST_CHANCE = 1 / 5


def has_heavy_rows(bootstrap: Bootstrap) -> bool:
    """Return whether some row is out of bag too rarely for the forest's own trees to score it.

    That is a chance below _LEAST_CHANCE in one tree. A row that has all the weight does not count,
    since no tree could be grown without it.
    """
    if not len(bootstrap.cumulative) and bootstrap.n_draws <= bootstrap.n_rows:
        return False  # The usual fit. Each of two or more equal rows has a chance of 1/4 at least.
    heaviest = bootstrap.weights.max(keepdims=True)
    can_be_left_out = heaviest[0] < bootstrap.total_weight
    return bool(can_be_left_out and _chances(heaviest, bootstrap)[0] < _LEAST_CHANCE)


def chances_out_of_bag(bootstrap: Bootstrap) -> Floats:
    """Return each row's probability of being out of bag in one tree."""
    return _chances(bootstrap.weights, bootstrap)


def acceptance(bootstrap: Bootstrap) -> NDArray[np.uint32]:
    """Return the probability, in 32 bits, with which a tree should use each row that is out of bag.

    Light rows are out of bag more often than others. Passing over some of them leaves every row
    the same chance, and so gives a fair sample. The array is empty if all rows weigh the same.
    """
    if not len(bootstrap.cumulative):
        return np.empty(0, np.uint32)
    chances = np.maximum(chances_out_of_bag(bootstrap), _LEAST_CHANCE)
    return (chances.min() / chances * (2**32 - 1)).astype(np.uint32)


def chances_of_twice(once: Floats, n_trees: int) -> Floats:
    """Return each row's probability of being out of bag in at least two of `n_trees` trees.

    `once` is its probability of being out of bag in one given tree.
    """
    return 1 - _power(1 - once, n_trees - 1) * (1 + (n_trees - 1) * once)


def _chances(weights: np.ndarray, bootstrap: Bootstrap) -> Floats:
    """Return the probability that a tree never draws a row, for each of these draw weights."""
    return _power(1 - weights / bootstrap.total_weight, int(bootstrap.n_draws))


def _power(bases: Floats, exponent: int) -> Floats:
    """Raise to a whole power by products, whose bits, unlike NumPy's, are the same everywhere."""
    result = np.ones(len(bases))
    with np.errstate(under="ignore"):
        for bit in f"{exponent:b}":
            result *= result
            if bit == "1":
                result *= bases
    return result
