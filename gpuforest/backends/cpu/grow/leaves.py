"""A leaf's figures, from its rows. CUDA twin: kernels/grow/leaves.cu."""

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
from gpuforest.core.jit import inner
from gpuforest.model.tree import TreeArrays


@inner
def _close_mean_leaf(tree: TreeArrays, leaf: int, rows: RowSet) -> None:
    weight, value, variance = weight_of(rows.weights, rows.entries[0]), rows.entries[0].y, 0.0
    if rows.n > 1:
        ends = extremes_of(rows)
        scale = new_scale(ends, rows.n)
        total = unpacked(total_of(WIDE, RowSet(rows.entries, rows.n, rows.weights, scale)))
        mean = np.float64(total.sum) / np.float64(total.weight)
        spread = max(np.float64(total.square) / np.float64(total.weight) - mean * mean, 0.0)
        weight = total.weight / scale.weight_scale
        value = min(max(scale.centre + mean / scale.unit, ends.low), ends.high)
        variance = spread / scale.unit / scale.unit
    tree.n_rows[leaf], tree.weight[leaf] = rows.n, weight
    tree.value[leaf], tree.variance[leaf] = value + 0.0, variance


@inner
def _deviance_total(rows: RowSet, scale: Scale) -> Moments:
    sums = accumulator(WIDE)
    for i in range(rows.n):
        entry = rows.entries[i]
        add_to(sums, 0, statistics.deviance_moments(entry.y, weight_of(rows.weights, entry), scale))
    return load(WIDE, sums, 0)


@inner
def _close_count_leaf(tree: TreeArrays, leaf: int, rows: RowSet) -> None:
    """Its mean is positive if any target is, and its spread is its mean deviance."""
    ends = extremes_of(rows)
    _, unit, weight_scale, _, _ = new_scale(statistics.uncentred(ends), rows.n)
    total = _deviance_total(rows, Scale(1.0 / unit, unit, weight_scale, 1.0, 0.0))
    steps, spread = np.float64(total.weight), 0.0
    mean = min(max(np.float64(total.sum) / steps / unit, ends.low), ends.high)
    if ends.low < ends.high:
        centre = max(mean, 2.0**-1022)
        room = statistics.scale_for(
            steps * statistics.deviance_bound(ends.low, ends.high, centre), SUM_BITS
        )
        square = _deviance_total(rows, Scale(centre, unit, weight_scale, 1.0, room)).square
        spread = np.float64(square) / room / steps * centre
    weight = steps / weight_scale if rows.n > 1 else ends.heaviest
    tree.n_rows[leaf], tree.weight[leaf] = rows.n, weight
    tree.value[leaf], tree.variance[leaf] = mean + 0.0, spread


close_value_leaf = by_statistic(
    dict.fromkeys(Statistic, _close_mean_leaf) | {Statistic.DEVIANCE: _close_count_leaf}
)


@inner
def close_class_leaf(tree: TreeArrays, leaf: int, rows: RowSet) -> None:
    heaviest = 0.0
    for i in range(rows.n):
        heaviest = max(heaviest, weight_of(rows.weights, rows.entries[i]))
    scale = new_scale(statistics.Extremes(0.0, 0.0, 0.0, heaviest), rows.n)
    first = as_int(tree.first[leaf])
    stop, total, steps = first, 0, 0
    for i in range(rows.n):
        entry = rows.entries[i]
        steps += statistics.integer_weight_of(weight_of(rows.weights, entry), scale)
        if i + 1 == rows.n or rows.entries[i + 1].y != entry.y:
            tree.label[stop], tree.value[stop] = as_int(entry.y), steps
            stop, total, steps = stop + 1, total + steps, 0
    for item in range(first, stop):
        tree.value[item] /= total
    tree.n_rows[leaf], tree.weight[leaf] = rows.n, total / scale.weight_scale
    tree.first[leaf + 1] = stop
