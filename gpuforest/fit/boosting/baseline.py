"""Where boosting starts: the constant raw scores that minimize the loss."""

from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Floats, unit_for
from gpuforest.core.constants import TINY_TARGET
from gpuforest.core.exponential import exp
from gpuforest.core.logarithm import log
from gpuforest.core.losses import Link, Loss, LossKind
from gpuforest.core.summation import pairwise_sum

_LEAST_PROBABILITY = 2.0**-52  # Of a class that has no weight, so that its raw score is finite.
LEAST_HESSIAN_FRACTION = 1e-3
_TIE = 2.0**-40  # Two fractions of the total weight that are this close differ only by rounding.


class Baseline(NamedTuple):
    """The best constant model of some rows."""

    scores: Floats  # One raw score, or one for each class if there are over two.
    # The least sum of hessians in a leaf: a small part of what one ordinary row has at the start.
    min_hessian: float


def require_in_range(loss: Loss, y: Floats, name: str) -> None:
    """Raise a ValueError if the loss cannot be worked out for the targets in argument `name`."""
    if loss.kind is LossKind.SQUARED_ERROR and 0 < (span := np.ptp(y)) < TINY_TARGET:
        raise ValueError(
            f"The values of {name} differ by at most {span:g}, and their squared errors would "
            f"round to zero. Scale them so that they differ by at least {TINY_TARGET:.0e}."
        )
    if loss.link is not Link.LOG:
        return
    is_gamma = loss.kind is LossKind.GAMMA
    if (least := y.min()) < 0 or (is_gamma and least == 0):
        rule = "strictly positive y" if is_gamma else "non-negative y and sum(y) > 0"
        raise ValueError(
            f"loss={loss.kind.name.lower()!r} requires {rule}. {name} has {least} in row "
            f"{y.argmin()}. Drop such rows, or use another loss."
        )


def baseline_of(loss: Loss, y: Floats, weights: Floats | None, n_classes: int) -> Baseline:
    """Return the best constant model of these rows, whose weights must all be positive."""
    # A mean would be that of the heaviest rows, beside which no other rows could form a leaf.
    ordinary_weight = 1.0 if weights is None else float(np.median(weights))
    if weights is not None:
        weights = weights * unit_for(float(weights.max()))
    if n_classes:
        scores, hessian = _of_classes(y, weights, n_classes)
    elif loss.refits_leaves:
        scores, hessian = np.array([_quantile(y, weights, loss.quantile)]), 1.0
    else:
        scores, hessian = _of_mean(loss, _mean(y, weights))
    return Baseline(scores + 0.0, LEAST_HESSIAN_FRACTION * hessian * ordinary_weight)


def _of_classes(y: Floats, weights: Floats | None, n_classes: int) -> tuple[Floats, float]:
    """Return the raw scores that give the classes' frequencies, and a row's least hessian there."""
    totals = np.bincount(y.astype(np.intp), weights, n_classes).astype(np.float64)
    probabilities = np.maximum(totals / pairwise_sum(totals), _LEAST_PROBABILITY)
    logs = log(probabilities)
    if n_classes == 2:
        return logs[1:] - logs[:1], float(probabilities[0] * probabilities[1])
    hessians = (probabilities * (1 - probabilities))[totals > 0]
    return logs - pairwise_sum(logs) / n_classes, float(hessians.min())


def _of_mean(loss: Loss, mean: float) -> tuple[Floats, float]:
    """Return the raw score that predicts the mean target, and the rows' mean hessian there."""
    if loss.link is Link.IDENTITY:
        return np.array([mean]), 1.0
    if mean <= 0:
        raise ValueError(
            f"loss={loss.kind.name.lower()!r} requires non-negative y and sum(y) > 0. Every "
            "training row that has weight has a y of 0, so there is nothing to learn."
        )
    power = {LossKind.POISSON: 1.0, LossKind.GAMMA: 2.0}.get(loss.kind, loss.power)
    score = log(np.array([mean]))
    return score, float(exp((2 - power) * score)[0])


def _mean(y: Floats, weights: Floats | None) -> float:
    """Return the weighted mean of y, which is exact if y is constant."""
    total = len(y) if weights is None else pairwise_sum(weights)
    mean = pairwise_sum(y if weights is None else y * weights) / total
    return float(min(max(mean, y.min()), y.max()))


def _quantile(y: Floats, weights: Floats | None, level: float) -> float:
    """Return the middle of the range of values that minimize the weighted pinball loss."""
    if weights is None:
        ordered, running = np.sort(y), np.arange(1.0, len(y) + 1)
    else:
        order = np.argsort(y, kind="stable")
        ordered, running = y[order], weights[order].cumsum()
    goals = np.array([level - _TIE, level + _TIE]) * running[-1]
    low, high = ordered[np.minimum(running.searchsorted(goals), len(y) - 1)]
    return float(low * 0.5 + high * 0.5)
