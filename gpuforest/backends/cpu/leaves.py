"""A leaf's figures, from its rows. CUDA twin: kernels/leaves.cu."""

import numpy as np

from gpuforest.backends.cpu.statistics import (
    WIDE,
    Weights,
    extremes,
    fresh_frame,
    steps_of,
    total_of,
    weight_of,
    y_of,
)
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import inner
from gpuforest.model.tree import TreeArrays


@inner
def close_value_leaf(
    tree: TreeArrays, leaf: int, weights: Weights, entries: Pointer, n: int
) -> None:
    weight, value, variance = weight_of(weights, entries, 0), y_of(entries, 0), 0.0
    if n > 1:
        low, high, heaviest = extremes(weights, entries, n)
        frame = fresh_frame(low, high, heaviest, n)
        _, sum, steps, square = total_of(WIDE, weights, frame, entries, n)
        mean = np.float64(sum) / np.float64(steps)
        spread = max(np.float64(square) / np.float64(steps) - mean * mean, 0.0)
        weight = steps / frame.weight_scale
        value = min(max(frame.centre + mean / frame.unit, low), high)
        variance = spread / frame.unit / frame.unit
    tree.n_rows[leaf], tree.weight[leaf] = n, weight
    tree.value[leaf], tree.variance[leaf] = value + 0.0, variance


@inner
def close_class_leaf(
    tree: TreeArrays, leaf: int, weights: Weights, entries: Pointer, n: int
) -> None:
    heaviest = 0.0
    for i in range(n):
        heaviest = max(heaviest, weight_of(weights, entries, i))
    frame = fresh_frame(0.0, 0.0, heaviest, n)
    first = np.int64(tree.first[leaf])
    stop, total, steps = first, 0, 0
    for i in range(n):
        steps += steps_of(weights, frame, entries, i)
        if i + 1 == n or y_of(entries, i + 1) != y_of(entries, i):
            tree.label[stop], tree.value[stop] = np.int64(y_of(entries, i)), steps
            stop, total, steps = stop + 1, total + steps, 0
    for item in range(first, stop):
        tree.value[item] /= total
    tree.n_rows[leaf], tree.weight[leaf], tree.first[leaf + 1] = n, total / frame.weight_scale, stop
