"""What every back end works out before it boosts: units, widths of integers, and random keys."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.boosting import constants
from gpuforest.backends.boosting.job import BoostingJob
from gpuforest.backends.protocol import Table
from gpuforest.backends.sampling.random_choices import count_shuffles, feature_orders, hashes
from gpuforest.core.arrays import Floats, Seeds, unit_for
from gpuforest.core.jit import by_reference
from gpuforest.core.losses import Link, LossKind
from gpuforest.core.summation import pairwise_sum


class Weighing(NamedTuple):
    """How some rows' weights are scaled, so that products with them stay in range."""

    unit: float  # The power of two that brings the heaviest weight into [1, 2).
    total: float  # Of the weights times that unit.


@by_reference
class BoostingPlan(NamedTuple):
    """The numbers that follow from a job. All weights are taken times `weight_unit`."""

    n_rows: int  # Training rows.
    n_scores: int
    weight_unit: float
    total_weight: float
    l2: float
    min_hessian: float
    # The bits of a row's wide integers, and of a hessian that shares one word with a count of rows.
    wide_bits: int
    packed_bits: int
    may_narrow: bool  # Whether the table is large enough for narrow integers.
    least_size: float  # See LEAST_LOG_LOSS_SIZE.
    max_step: float
    refits: bool  # Whether leaf values are quantiles of residuals.
    quantile: float
    above: float  # The negative gradient of a quantile loss at a positive residual.
    below: float  # The same, at a negative residual.
    category_penalty: float
    seen_below: int  # A round sees a row if the high half of the row's hash is below this.
    orders: NDArray[np.int32]  # See `feature_orders`. Empty if nodes draw all allowed features.


class RoundKeys(NamedTuple):
    """The keys of one round's hashes."""

    noise: np.uint64  # For stochastic rounding. It does not depend on the seed.
    sample: np.uint64  # For the rows that the round sees.
    roots: Seeds  # For the features that nodes draw: the key of each tree's root.


def weighing_of(weights: Floats | None, n_rows: int) -> Weighing:
    """Return the unit and the total of the weights of `n_rows` rows. None is a weight of 1 each."""
    if weights is None:
        return Weighing(1.0, float(n_rows))
    unit = 2 * unit_for(float(weights.max()))
    return Weighing(unit, float(pairwise_sum(weights * unit)))


def plan_boosting(table: Table, job: BoostingJob) -> BoostingPlan:
    """Return the plan by which every back end boosts this job."""
    rules, loss, weights = job.rules, job.rules.loss, job.labels.weights
    n_rows = table.n_rows if job.rows is None else len(job.rows)
    unit, total = weighing_of(
        weights if weights is None or job.rows is None else weights[job.rows], n_rows
    )
    wide_bits = min(constants.WIDE_BITS, 62 - n_rows.bit_length())
    is_log_loss, is_absolute = (
        loss.link in (Link.LOGIT, Link.SOFTMAX),
        loss.kind is LossKind.ABSOLUTE_ERROR,
    )
    orders = np.empty((0, 0), np.int32)
    if rules.max_features < 1:
        orders = feature_orders(table.n_features, count_shuffles(table.n_features, 1))
    return BoostingPlan(
        n_rows,
        n_scores=job.labels.scores.shape[1],
        weight_unit=unit,
        total_weight=total,
        l2=float(rules.l2) * unit,
        min_hessian=float(rules.min_hessian) * unit,
        wide_bits=wide_bits,
        packed_bits=min(wide_bits, 64 - 2 * n_rows.bit_length()),
        may_narrow=n_rows >= constants.NARROW_ROWS,
        least_size=constants.LEAST_LOG_LOSS_SIZE if is_log_loss else 0.0,
        max_step=math.inf if loss.link is Link.IDENTITY else constants.MAX_STEP,
        refits=loss.refits_leaves,
        quantile=0.5 if is_absolute else float(loss.quantile),
        above=1.0 if is_absolute else float(loss.quantile),
        below=-1.0 if is_absolute else float(loss.quantile) - 1.0,
        category_penalty=float(rules.category_penalty),
        seen_below=math.ceil(rules.subsample * 2**32),
        orders=orders,
    )


def keys_of(seed: int, number: int, n_scores: int) -> RoundKeys:
    """Return the keys of the round that has this number."""
    (noise,), (own,) = hashes(0, number, number + 1), hashes(seed % 2**64, number, number + 1)
    keys = hashes(int(own), 0, 1 + n_scores)
    return RoundKeys(noise, keys[0], keys[1:])


def mean_loss(block_sums: Floats, total_weight: float) -> float:
    """Return the mean loss of some rows, from the weighted sum over each LOSS_ROWS of them."""
    top = float(block_sums.max())
    if not math.isfinite(top):
        return math.inf
    exponent = min(constants.LOSS_BITS, 62 - len(block_sums).bit_length()) - math.frexp(top)[1]
    total = int(np.rint(np.ldexp(block_sums, exponent)).astype(np.int64).sum())
    return math.ldexp(total / total_weight, -exponent)
