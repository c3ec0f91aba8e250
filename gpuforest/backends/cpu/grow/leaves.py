"""Computing a leaf's values from its rows. CUDA twin: kernels/grow/leaves.cu."""

import numpy as np

from gpuforest.backends.cpu.simd import accumulator, add_to, load
from gpuforest.backends.cpu.split import statistics
from gpuforest.backends.cpu.split.statistics import (
    WIDE,
    Moments,
    RowSet,
    Scale,
    extremes_of,
    new_scale,
    total_of,
    unpacked,
    weight_of,
)
from gpuforest.core.constants import SUM_BITS
from gpuforest.core.criteria import Statistic, by_statistic
from gpuforest.core.intrinsics import as_int
from gpuforest.core.jit import inlined, inner, stage
from gpuforest.model.tree import TreeArrays


@stage
def _moments_of_leaf(rows: RowSet) -> tuple[float, float, float]:
    """Return the weight of a leaf's rows, and their targets' mean and variance.

    The sums are fixed-point, on a scale of the leaf's own, so the order of its rows does not
    matter.
    """
    extremes = extremes_of(rows)
    scale = new_scale(extremes, rows.n)
    total = unpacked(total_of(WIDE, RowSet(rows.entries, rows.n, rows.weights, scale)))
    mean = np.float64(total.sum) / np.float64(total.weight)
    spread = max(np.float64(total.square) / np.float64(total.weight) - mean * mean, 0.0)
    value = min(max(scale.centre + mean / scale.unit, extremes.low), extremes.high)
    return total.weight / scale.weight_scale, value, spread / scale.unit / scale.unit


@inlined
def _close_mean_leaf(tree: TreeArrays, leaf: int, rows: RowSet) -> None:
    """Write a regression leaf: its number of rows, its weight, and its mean and variance."""
    weight, value, variance = weight_of(rows.weights, rows.entries[0]), rows.entries[0].y, 0.0
    if rows.n > 1:
        weight, value, variance = _moments_of_leaf(rows)
    tree.n_rows[leaf], tree.weight[leaf] = rows.n, weight
    tree.value[leaf], tree.variance[leaf] = value + 0.0, variance


@inner
def _deviance_total(rows: RowSet, scale: Scale) -> Moments:
    """Return the rows' count, and their sums of weights, targets and Poisson deviances.

    The sums are in fixed point under `scale`, and deviances are measured from `scale.centre`.
    """
    sums = accumulator(WIDE)
    for i in range(rows.n):
        entry = rows.entries[i]
        add_to(sums, 0, statistics.deviance_moments(entry.y, weight_of(rows.weights, entry), scale))
    return load(WIDE, sums, 0)


@stage
def _close_poisson_leaf(tree: TreeArrays, leaf: int, rows: RowSet) -> None:
    """Write a leaf for Poisson deviance: its number of rows, weight, mean and mean deviance.

    The mean is positive if any target is. The mean deviance is stored in `variance`, and takes a
    second pass over the rows, since it is measured from the mean.
    """
    extremes = extremes_of(rows)
    _, unit, weight_scale, _, _ = new_scale(statistics.uncentred(extremes), rows.n)
    total = _deviance_total(rows, Scale(1.0 / unit, unit, weight_scale, 1.0, 0.0))
    integer_weight, spread = np.float64(total.weight), 0.0
    mean = min(max(np.float64(total.sum) / integer_weight / unit, extremes.low), extremes.high)
    if extremes.low < extremes.high:
        centre = max(mean, 2.0**-1022)
        deviance_scale = statistics.scale_for(
            integer_weight * statistics.deviance_bound(extremes.low, extremes.high, centre),
            SUM_BITS,
        )
        square = _deviance_total(
            rows, Scale(centre, unit, weight_scale, 1.0, deviance_scale)
        ).square
        spread = np.float64(square) / deviance_scale / integer_weight * centre
    weight = integer_weight / weight_scale if rows.n > 1 else extremes.heaviest
    tree.n_rows[leaf], tree.weight[leaf] = rows.n, weight
    tree.value[leaf], tree.variance[leaf] = mean + 0.0, spread


# close_value_leaf(criterion)(tree, leaf, rows) writes a leaf that holds a mean.
close_value_leaf = by_statistic(
    dict.fromkeys(Statistic, _close_mean_leaf) | {Statistic.DEVIANCE: _close_poisson_leaf}
)


@stage
def close_class_leaf(tree: TreeArrays, leaf: int, rows: RowSet) -> None:
    """Write a classification leaf: its number of rows, its weight, and its class probabilities.

    Only the classes that occur are listed, from `tree.first[leaf]` on. The rows must be sorted by
    class.
    """
    heaviest = 0.0
    for i in range(rows.n):
        heaviest = max(heaviest, weight_of(rows.weights, rows.entries[i]))
    scale = new_scale(statistics.Extremes(0.0, 0.0, 0.0, heaviest), rows.n)
    first = as_int(tree.first[leaf])
    stop, total, integer_weight = first, 0, 0
    for i in range(rows.n):
        entry = rows.entries[i]
        integer_weight += statistics.integer_weight_of(weight_of(rows.weights, entry), scale)
        if i + 1 == rows.n or rows.entries[i + 1].y != entry.y:
            tree.label[stop], tree.value[stop] = as_int(entry.y), integer_weight
            stop, total, integer_weight = stop + 1, total + integer_weight, 0
    for item in range(first, stop):
        tree.value[item] /= total
    tree.n_rows[leaf], tree.weight[leaf] = rows.n, total / scale.weight_scale
    tree.first[leaf + 1] = stop
