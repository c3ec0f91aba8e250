"""The rows on which tuning scores its trial forests, and the weight of each in that score."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.protocol import Targets
from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Floats, Integers
from gpuforest.fit.parameters.class_weight import class_totals, row_factors


class ValidationSubset(NamedTuple):
    """Rows and weights, whose weighted sum estimates that over all rows, up to a common factor."""

    rows: Integers  # Ascending.
    weights: Floats  # All positive.


def choose_validation_subset(targets: Targets, n_classes: int, most_rows: int) -> ValidationSubset:
    """Return all rows that have weight, or if those are too many, a sample of them.

    The sample is a priority sample (Duffield, Lund and Thorup, 2007). A row's priority is its
    weight over a hashed number from 0 to 1, and the highest are taken. Rows that weigh more than
    the cutoff are all among those, and keep their weight. The others get the cutoff as weight.
    """
    weights = _training_weights(targets, n_classes)
    if np.count_nonzero(weights) <= most_rows:
        rows = np.flatnonzero(weights)
        return ValidationSubset(rows, weights[rows])
    uniform = (
        (random_choices.hashes(0, 0, len(weights)) >> np.uint64(11)) + np.uint64(1)
    ) * 2.0**-53
    priorities = weights / uniform
    cutoff = np.partition(priorities, -most_rows - 1)[-most_rows - 1]
    rows = np.flatnonzero(priorities > cutoff)
    return ValidationSubset(rows, np.maximum(weights[rows], cutoff))


def _training_weights(targets: Targets, n_classes: int) -> Floats:
    """Return each row's weight as the trees see it, from 0 to 1."""
    assert targets.bootstrap is not None
    weights = targets.bootstrap.weights / targets.bootstrap.weights.max()
    if not targets.balance:
        return weights
    strata = targets.y.astype(np.intp)
    totals = class_totals(strata, weights, n_classes)
    factors = totals[totals > 0].min() / np.where(totals > 0, totals, np.inf)
    return weights * row_factors(factors, strata)
