"""Quantiles of the training targets in the leaves that a row reaches (Meinshausen's forest).

Each tree's leaf has the same total weight, which is divided among its targets. The quantile of
level q is the least target at which the cumulative weight reaches the fraction q of the total.
"""

import numpy as np
from numpy.typing import ArrayLike

from gpuforest.core.arrays import Array, Floats
from gpuforest.core.constants import SUM_BITS
from gpuforest.explain.query import ExplainedRows
from gpuforest.model.explain.kept_targets import KeptTargets
from gpuforest.tables import argument_to_host

_ROUNDING = 1e-12  # A cumulative weight this close to its goal, relatively, has reached it.


def checked_quantile_levels(quantiles: ArrayLike) -> Floats:
    """Return the `quantiles` argument as a vector of levels from 0 to 1, or raise ValueError."""
    levels = np.asarray(argument_to_host(quantiles))
    is_numbers = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size
    if not (is_numbers and ((levels >= 0) & (levels <= 1)).all()):
        raise ValueError(
            "quantiles must be a number from 0 to 1 or a list of them, such as [0.05, 0.5, 0.95]. "
            f"Got {quantiles!r}."
        )
    return levels.astype(np.float64).reshape(-1)


def quantiles_of(query: ExplainedRows, targets: KeptTargets, levels: Floats) -> Array:
    """Return, for each of the query's rows, the quantiles at `levels` of the training targets in
    the leaves that it reaches, as (n_rows, n_levels).

    A back end adds up the targets' weights as integers whose total is about 2**SUM_BITS, so each
    level becomes a goal for that cumulative weight. The goal of level 1 is out of reach, which
    gives the greatest target.
    """
    goals = np.maximum(np.ldexp(levels * (1 - _ROUNDING), SUM_BITS).astype(np.int64), 1)
    goals[levels == 1] = 2 ** (SUM_BITS + 1)
    return query.ask(lambda predictor: (predictor.quantiles(query.matrix, targets, goals),))[0]
