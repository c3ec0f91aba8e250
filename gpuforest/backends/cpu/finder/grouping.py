"""Checking the split finder's targets and weights, and sorting its rows by node and class.

CUDA twin: kernels/finder/grouping.cu.
"""

import numpy as np

from gpuforest.backends.protocol import Grouping, UnsoundValuesError
from gpuforest.core.arrays import Floats, Integers, Rows
from gpuforest.core.constants import LEAST_WEIGHT, MAX_MAGNITUDE
from gpuforest.core.intrinsics import as_int, pointers
from gpuforest.core.jit import allocating, compiled, inlined

NO_ROWS, NO_FLOATS, _NO_NODES = np.empty(0, np.uint32), np.empty(0), np.empty(0, np.int64)


def group_rows(grouping: Grouping, y: Floats, weights: Floats) -> tuple[Rows | None, Integers]:
    """Return the chosen rows sorted by node and class, and the number of rows in each node.

    The rows are None if they are all the table's, in order. Empty `weights` means that there are
    none. Raise UnsoundValuesError if a chosen row has a bad value, or if the weights are all too
    small.
    """
    listed, nodes = grouping.rows, grouping.nodes
    n_nodes = 1 if nodes is None else int(np.asarray(nodes).max()) + 1
    if listed is not None and not len(listed):
        return NO_ROWS, np.zeros(n_nodes, np.int64)
    rows = NO_ROWS if listed is None else np.asarray(listed).astype(np.uint32)
    n_bad, n_weightless, n_heavy = _survey(y, weights, rows, grouping.least_y)
    n_listed, drops = len(rows) or len(y), grouping.drops_weightless
    if n_bad or (drops and not n_heavy and n_weightless < n_listed):
        raise UnsoundValuesError
    if nodes is None and not grouping.n_classes and not (drops and n_weightless):
        return None if listed is None else rows, np.array((n_listed,))
    nodes = _NO_NODES if nodes is None else np.require(nodes, np.int64, ["C", "W"])
    stops = np.zeros((n_nodes, max(1, grouping.n_classes)), np.int64)
    rows = _sort(y, weights if drops else NO_FLOATS, rows, nodes, stops)
    sizes = stops[:, -1].copy()
    sizes[1:] -= stops[:-1, -1]  # np.diff would take a sixth of a small search.
    return rows, sizes


@compiled
def _survey(y: Floats, weights: Floats, rows: Rows, least_y: float) -> tuple[int, int, int]:
    """Return three counts of `rows`: the invalid, those of weight 0, and those of LEAST_WEIGHT up.

    A row is valid if its target is from `least_y` to MAX_MAGNITUDE, and its weight from 0 to
    MAX_MAGNITUDE. Empty `rows` means all rows, and empty `weights` a weight of 1 each.
    """
    n_bad = n_weightless = n_heavy = 0
    for i in range(len(rows) if len(rows) else len(y)):
        row = as_int(pointers(rows)[i]) if len(rows) else i
        target, weight = pointers(y)[row], pointers(weights)[row] if len(weights) else 1.0
        is_sound = (least_y <= target) & (target <= MAX_MAGNITUDE)
        n_bad += not is_sound & (weight >= 0) & (weight <= MAX_MAGNITUDE)
        n_weightless, n_heavy = n_weightless + (weight == 0), n_heavy + (weight >= LEAST_WEIGHT)
    return n_bad, n_weightless, n_heavy


@inlined
def _group_of(row: int, y: Floats, weights: Floats, nodes: Integers, n_classes: int) -> int:
    """Return the row's sort key, node * n_classes + class.

    It is negative for a row that is to be dropped: one of weight zero, or with a negative node.
    Empty `nodes` puts all rows in node 0.
    """
    if len(weights) and weights[row] == 0:
        return -1
    node = nodes[row] if len(nodes) else 0
    return node * n_classes + (as_int(y[row]) if n_classes > 1 else 0)


@allocating
def _sort(y: Floats, weights: Floats, rows: Rows, nodes: Integers, stops: Integers) -> Rows:
    """Return `rows` sorted stably by node and class, with a counting sort.

    Empty `rows` means all rows. Those of weight zero or with a negative node are left out. `stops`
    comes as zeros, of the shape (n_nodes, n_classes), and gets the offset where each group ends.
    """
    offsets, n_listed, n_kept = pointers(stops), len(rows) if len(rows) else len(y), 0
    for i in range(n_listed):
        group = _group_of(as_int(rows[i]) if len(rows) else i, y, weights, nodes, stops.shape[1])
        if 0 <= group < stops.size:
            offsets[group] += 1
    for group in range(stops.size):
        offsets[group], n_kept = n_kept, n_kept + offsets[group]
    out = np.zeros(n_kept, np.uint32)
    for i in range(n_listed):
        row = as_int(rows[i]) if len(rows) else i
        group = _group_of(row, y, weights, nodes, stops.shape[1])
        if 0 <= group < stops.size and offsets[group] < n_kept:  # Safe even if the input changed.
            out[offsets[group]] = row
            offsets[group] += 1
    return out
