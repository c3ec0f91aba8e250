"""Rows that a booster is scored on, and the random choice of those among the training rows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.gathering import take_rows
from gpuforest.backends.sampling.dealing import deal
from gpuforest.backends.sampling.random_choices import hashes
from gpuforest.core.arrays import Flags, Floats, Integers, Matrix
from gpuforest.fit.parameters.choices import is_integer

_DEALING = 2**40  # The index of the seed's hash that deals rows. Lower ones are those of rounds.


class Examples(NamedTuple):
    """Encoded rows, with their targets and weights."""

    matrix: Matrix
    y: Floats  # Classes are codes from 0.
    weights: Floats | None

    def taken(self, rows: Integers) -> "Examples":
        """Return a copy of the listed rows."""
        weights = None if self.weights is None else self.weights[rows]
        return Examples(take_rows(self.matrix, rows), self.y[rows], weights)

    def weighted_rows(self) -> Integers | None:
        """Return the rows of positive weight, or None if that is all of them."""
        return None if self.weights is None or self.weights.all() else np.flatnonzero(self.weights)


def count_held_out(validation_fraction: float, n_rows: int) -> int:
    """Return how many of `n_rows` the parameter sets aside. Raise ValueError if none are left."""
    size = validation_fraction
    count = int(size) if is_integer(size) else math.ceil(float(size) * n_rows)
    if count >= n_rows:
        raise ValueError(
            f"validation_fraction={size!r} leaves none of the {n_rows} row(s) that have weight to "
            "train on. Lower it, or set early_stopping=False."
        )
    return count


def choose(strata: Integers, count: int, seed: int) -> Flags:
    """Return a random mask of about `count` rows, which takes each stratum in proportion.

    Every stratum keeps a row outside the mask, so that a class of one row is still learned.
    """
    sizes = np.bincount(strata)
    chosen = np.diff(sizes.cumsum() * count // len(strata), prepend=0)
    chosen = np.minimum(chosen, np.maximum(sizes - 1, 0))
    return deal(strata, np.column_stack([sizes - chosen, chosen]), _key(seed)).view(bool)


def folds_of(strata: Integers, n_folds: int, seed: int) -> NDArray[np.uint8]:
    """Return a random fold for each row. The folds have nearly equal parts of each stratum."""
    # Of the first m rows dealt in turn, fold k gets ceil((m - k) / n_folds).
    ends = np.bincount(strata).cumsum()[:, None]
    quotas = np.diff(-((np.arange(n_folds) - ends) // n_folds), axis=0, prepend=0)
    return deal(strata, quotas, _key(seed))


def _key(seed: int) -> int:
    """Return the key of the hashes by which a fit with this seed deals its rows."""
    return int(hashes(seed, _DEALING, _DEALING + 1)[0])
