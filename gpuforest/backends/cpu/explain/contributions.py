"""Each feature's contribution along a row's decision paths, from the tables of
model/explain/path_steps.py.

CUDA twin: kernels/explain/paths_and_quantiles.cu.
"""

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
from gpuforest.core.jit import allocating, compiled, inlined
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.explain.path_steps import DENSE_CLASSES, TreeSteps

_BATCH = 128  # Rows that climb together, so that their cache misses overlap.
_LOW = 0xFFFFFFFF


def contributions(visits: Visits, explainer: Explainer[TreeSteps]) -> Floats:
    """Return the contributions of all the trees, as (n_rows, n_features, n_outputs).

    A feature's contribution is the sum of the changes in node value at the splits on that feature,
    along the row's path from the root to its leaf.
    """
    forest = visits.forest
    out = np.zeros((visits.matrix.shape[0], forest.n_features, forest.n_outputs))
    # The output stays in the cache while small trees pass, and large trees while it passes.
    n_bytes = min(max(8 * explainer.trees[0].words.nbytes, 2**17), 2**22)
    most = max(2 * _BATCH, n_bytes // out[0].nbytes)
    tables = explainer.records, forest.divisor, explainer.is_first_implied
    by_credit = out.reshape(len(out), -1, forest.leaf_width)  # See `Explainer`.
    visits.run(_add_paths, *tables, by_credit, most=most)
    return out


@inlined
def _climb(
    tree: np.void, climbers: Pointer, n: int, n_outputs: int, width: int, sums: Pointer
) -> None:
    """Move n rows from their leaves up to the root, and add each change in node value to `sums`.

    A change is credited to the feature that the parent tests. `tree` is the record of a
    `TreeSteps`, which has a step of `width` words for each node but the root: a link to its
    parent's step and feature, and then the change from the parent's value. With many classes, that
    is a factor times a list of gaps: the differences between the class probabilities of the
    parent's two children.

    `climbers` holds two words for each row, and is overwritten: the index of its current step, and
    the offset in `sums` of its (n_features, n_outputs) results.
    """
    words = pointer_to(tree["words"], np.int64)
    label, gap = pointer_to(tree["label"], np.uint16), pointer_to(tree["gap"], np.float64)
    while n:
        n_climbing = 0
        for i in range(n):
            step, row = at(words, width * climbers[2 * i]), climbers[2 * i + 1]
            link = step[0]
            by_output = at(sums, row + (link & _LOW) * n_outputs)
            prefetch(words, width * (link >> 32))
            if n_outputs == 1:
                by_output[0] += bits_float(step[1])
            elif width > n_outputs:  # The step holds a change for every output.
                for k in range(n_outputs):
                    by_output[k] += bits_float(step[1 + k])
            elif width == n_outputs:  # The first class is implied.
                for k in range(1, DENSE_CLASSES):  # A constant bound, so that it is unrolled.
                    if k >= n_outputs:
                        break
                    by_output[k] += bits_float(step[k])
            elif step[3] - step[2] == n_outputs:  # The gaps are of all classes, in order.
                factor, gaps = bits_float(step[1]), at(gap, step[2])
                for k in range(n_outputs):
                    by_output[k] += factor * gaps[k]
            else:
                factor = bits_float(step[1])
                for entry in range(step[2], step[3]):
                    by_output[label[entry]] += factor * gap[entry]
            climbers[2 * n_climbing], climbers[2 * n_climbing + 1] = link >> 32, row
            n_climbing += link > _LOW
        n = n_climbing


@allocating
def _add_paths(
    leaves: np.ndarray,
    offset: int,
    start: int,
    stop: int,
    trees: Records,
    divisor: int,
    is_first_implied: bool,
    out: Floats,
) -> None:
    """Write to `out`, which is zero, the contributions of rows offset + start to offset + stop.

    leaves[tree, i] is the leaf of row offset + i, and `trees` has the record of each `TreeSteps`.

    A feature's contribution is the sum of the changes in node value at its splits along a row's
    path. `average_over_trees` explains `divisor` and `is_first_implied`.
    """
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
    average_over_trees(out[offset + start : offset + stop], divisor, is_first_implied)
    keep_alive(scratch)


@compiled
def average_over_trees(sums: Floats, divisor: int, is_first_implied: bool) -> None:
    """Turn sums over the trees, indexed by row, feature and output, into means, in place.

    The `divisor` is the number of trees, or 1 for a booster.

    With `is_first_implied`, the first class then gets minus the sum of the others.
    """
    n_rows, n_features, n_outputs = sums.shape
    for i in range(n_rows * n_features):
        by_output = at(pointers(sums), i * n_outputs)
        for k in range(n_outputs):
            by_output[k] /= divisor
        if is_first_implied:
            for k in range(1, n_outputs):
                by_output[0] -= by_output[k]
