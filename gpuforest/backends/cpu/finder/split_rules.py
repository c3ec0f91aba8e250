"""Scoring the split finder's candidates, in a search with constrained or categorical features.

CUDA twin: kernels/split/monotonic.cuh. The rule is that of a forest (cpu/split/monotonic.py): a
split on a constrained feature must leave its sides' values in order, and within the node's bounds.

A search that has neither constraints nor categorical features has None for its `SplitRules`, so
none of this is compiled for it.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.finder.view import scale_of
from gpuforest.backends.cpu.simd import load_words, minus
from gpuforest.backends.cpu.split.candidates import TAG_MISSING_LEFT, Candidates
from gpuforest.backends.cpu.split.categories import CategoryOrder
from gpuforest.backends.cpu.split.criteria import Side, by_target
from gpuforest.backends.cpu.split.monotonic import are_in_order, as_purities
from gpuforest.backends.cpu.split.scoring import Scorer, score
from gpuforest.backends.cpu.split.statistics import Moments, Scale
from gpuforest.core.criteria import Statistic, by_statistic
from gpuforest.core.intrinsics import Pointer, as_int
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import PartitionNode


class CategoryScratch(NamedTuple):
    """The buffers that one thread needs to search a categorical feature."""

    order: CategoryOrder
    by_bin: Pointer[int]  # A histogram, for the searches that otherwise make none.
    by_rank: Pointer[int]


class SplitRules(NamedTuple):
    """Which features are constrained or categorical, and what one thread needs to search them."""

    scorer: Scorer  # It keeps a class criterion, although the two classes are summed as numbers.
    signs: Pointer[int]  # By feature: 1 if values must rise with it, -1 if fall, and else 0.
    is_categorical: Pointer[int]  # By feature.
    scratch: CategoryScratch


@inlined
def _scaled_mean(value: float, scale: Scale) -> float:
    """Return a mean target in the fixed-point scale, so that it compares with sum / weight."""
    return (value - scale.centre) * scale.unit * scale.sum_scale


@inlined
def _scaled_rate(value: float, scale: Scale) -> float:
    """Return a mean of Poisson targets, which are not centred, in the fixed-point scale."""
    return value * scale.unit * scale.sum_scale


@inlined
def _scaled_step(value: float, scale: Scale) -> float:
    """Return a Newton step in the fixed-point scale, in which gradients are not weighted."""
    return value * scale.unit * scale.sum_scale / scale.weight_scale


@inlined
def _mean_of(sums: Moments, l2: float) -> Side:
    """Return a side whose sum / weight is the mean target of the rows that have these sums."""
    return Side(np.float64(sums.weight), np.float64(sums.sum), 0.0)


@inlined
def _step_of(sums: Moments, l2: float) -> Side:
    """Return a side whose sum / weight is the Newton step of the rows that have these sums. `l2`
    is in fixed point."""
    weight = np.float64(sums.weight) + l2
    return Side(weight, np.float64(-sums.sum), 0.0) if weight > 0 else Side(1.0, 0.0, 0.0)


_scaled = by_statistic(
    dict.fromkeys(Statistic, _scaled_mean)
    | {Statistic.DEVIANCE: _scaled_rate, Statistic.GRADIENTS: _scaled_step}
)
_value_of = by_statistic(dict.fromkeys(Statistic, _mean_of) | {Statistic.GRADIENTS: _step_of})


@inlined
def _strike_out(
    scorer: Scorer, sign: int, node: PartitionNode, total: Moments, out: Candidates, n: int
) -> None:
    """Disqualify each of one feature's n candidates that breaks its constraint `sign`, or the
    node's bounds. Its count of rows on the left is set to zero, so that scoring rejects it.

    The last candidate with missing values on the right has only those there, and so is free.
    """
    scale, free = scale_of(node.scale), n - 1
    scaled, value_of = _scaled(scorer.criterion), _value_of(scorer.criterion)
    lower, upper = scaled(node.lower, scale), scaled(node.upper, scale)
    l2 = scorer.l2 * scale.weight_scale
    while free >= 0 and out.tags[free] & TAG_MISSING_LEFT:
        free -= 1
    for i in range(n):
        left = load_words(total, out.stats, i)
        low = left if sign > 0 else minus(total, left)
        is_ordered = are_in_order(lower, value_of(low, l2), value_of(minus(total, low), l2), upper)
        out.stats[i * len(total)] *= as_int(is_ordered or i == free)


_as_scored = by_target(
    sums=inlined(lambda criterion, scale, total, out, n: total), classes=as_purities
)


@inner
def score_by_rules(
    rules: SplitRules, feature: int, node: PartitionNode, total: Moments, out: Candidates, n: int
) -> int:
    """Fill in the gains of the n candidate splits that `out` lists for a feature, and return the
    highest. One that breaks a constraint gets NO_GAIN. The candidates' sums may be overwritten."""
    scorer, scale = rules.scorer, scale_of(node.scale)
    if rules.signs[feature]:
        _strike_out(scorer, as_int(rules.signs[feature]), node, total, out, n)
    total = _as_scored(scorer.criterion)(scorer.criterion, scale, total, out, n)
    return score(scorer, scale, total, out, n)
