"""Quantiles of the training targets in the leaves that a row reaches (Meinshausen's forest).

Each tree's leaf gives the same total weight, shared among its targets. Quantile q is the least
target at which the running weight reaches the share q of all of it.
"""

import numpy as np
from numpy.typing import ArrayLike

from gpuforest.core.arrays import Array, Floats
from gpuforest.core.constants import SUM_BITS
from gpuforest.explain.query import ExplainedRows
from gpuforest.model.explain.kept_targets import KeptTargets
from gpuforest.tables import argument_to_host

_ROUNDING = 1e-12  # A running weight this close to its goal has reached it.


def checked_categories(quantiles: ArrayLike) -> Floats:
    categories = np.asarray(argument_to_host(quantiles))
    is_numbers = categories.dtype.kind in "iuf" and categories.ndim <= 1 and categories.size
    if not (is_numbers and ((categories >= 0) & (categories <= 1)).all()):
        raise ValueError(
            "quantiles must be a number from 0 to 1 or a list of them, such as [0.05, 0.5, 0.95]. "
            f"Got {quantiles!r}."
        )
    return categories.astype(np.float64).reshape(-1)


def quantiles_of(query: ExplainedRows, targets: KeptTargets, categories: Floats) -> Array:
    goals = np.maximum(np.ldexp(categories * (1 - _ROUNDING), SUM_BITS).astype(np.int64), 1)
    goals[categories == 1] = 2 ** (SUM_BITS + 1)
    return query.ask(lambda predictor: (predictor.quantiles(query.matrix, targets, goals),))[0]
