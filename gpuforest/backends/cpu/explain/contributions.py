"""Contributions along decision paths, by model/explain/path_steps.py. CUDA twin:
kernels/explain/paths_and_quantiles.cu."""

import numpy as np

from gpuforest.backends.cpu.predict.visits import Visits
from gpuforest.core.arrays import Floats, Records
from gpuforest.core.intrinsics import (
    Pointer,
    at,
    bits_float,
    keep_alive,
    pointer_to,
    pointers,
    prefetch,
)
from gpuforest.core.jit import compiled, inlined
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.explain.path_steps import DENSE_CLASSES, TreeSteps

_BATCH = 128  # Rows that climb together, so that their cache misses overlap.
_LOW = 0xFFFFFFFF


def contributions(visits: Visits, explainer: Explainer[TreeSteps]) -> Floats:
    forest = visits.forest
    out = np.zeros((visits.matrix.shape[0], forest.n_features, forest.n_outputs))
    # The output stays in the cache while small trees pass, and large trees while it passes.
    n_bytes = min(max(8 * explainer.trees[0].words.nbytes, 2**17), 2**22)
    most = max(2 * _BATCH, n_bytes // out[0].nbytes)
    visits.run(_add_paths, explainer.records, explainer.is_first_implied, out, most=most)
    return out


@inlined
def _climb(
    tree: np.void, climbers: Pointer, n: int, n_outputs: int, width: int, sums: Pointer
) -> None:
    """Take n climbers to the root. Each is a step, and where its row starts in `sums`."""
    words = pointer_to(tree["words"], np.int64)
    label, gap = pointer_to(tree["label"], np.uint16), pointer_to(tree["gap"], np.float64)
    while n:
        n_climbing = 0
        for i in range(n):
            step, row = at(words, width * climbers[2 * i]), climbers[2 * i + 1]
            link = step[0]
            cell = at(sums, row + (link & _LOW) * n_outputs)
            prefetch(words, width * (link >> 32))
            if n_outputs == 1:
                cell[0] += bits_float(step[1])
            elif width > n_outputs:
                for k in range(n_outputs):
                    cell[k] += bits_float(step[1 + k])
            elif width == n_outputs:
                for k in range(1, DENSE_CLASSES):  # A constant bound, so that it is unrolled.
                    if k >= n_outputs:
                        break
                    cell[k] += bits_float(step[k])
            elif step[3] - step[2] == n_outputs:
                factor, gaps = bits_float(step[1]), at(gap, step[2])
                for k in range(n_outputs):
                    cell[k] += factor * gaps[k]
            else:
                factor = bits_float(step[1])
                for entry in range(step[2], step[3]):
                    cell[label[entry]] += factor * gap[entry]
            climbers[2 * n_climbing], climbers[2 * n_climbing + 1] = link >> 32, row
            n_climbing += link > _LOW
        n = n_climbing


@compiled
def _add_paths(
    leaves: np.ndarray,
    offset: int,
    start: int,
    stop: int,
    trees: Records,
    is_first_implied: bool,
    out: Floats,
) -> None:
    _, n_features, n_outputs = out.shape
    scratch = np.empty(2 * _BATCH, np.int64)
    climbers, sums = pointers(scratch), pointers(out)
    for t in range(len(trees)):
        if trees[t].n_steps == 0:
            continue
        for first in range(start, stop, _BATCH):
            n = min(_BATCH, stop - first)
            for i in range(n):
                scratch[2 * i] = leaves[t, first + i]
                scratch[2 * i + 1] = (offset + first + i) * n_features * n_outputs
            # The common widths are constants, so that each gets a loop of its own.
            if n_outputs == 1:
                _climb(trees[t], climbers, n, 1, 2, sums)
            elif n_outputs == 2 and is_first_implied:
                _climb(trees[t], climbers, n, 2, 2, sums)
            else:
                _climb(trees[t], climbers, n, n_outputs, trees[t].width, sums)
    finish_parts(out[offset + start : offset + stop], len(trees), is_first_implied)
    keep_alive(scratch)


@compiled
def finish_parts(parts: Floats, n_trees: int, is_first_implied: bool) -> None:
    """From sums over the trees to means, for parts[row, feature, output]."""
    n_rows, n_features, n_outputs = parts.shape
    for i in range(n_rows * n_features):
        cell = at(pointers(parts), i * n_outputs)
        for k in range(n_outputs):
            cell[k] /= n_trees
        if is_first_implied:
            for k in range(1, n_outputs):
                cell[0] -= cell[k]
