"""Checking the split finder's vectors, and putting its rows in order. Twin:
kernels/finder/grouping.cu."""

import numpy as np

from gpuforest.backends.protocol import Grouping, UnsoundValuesError
from gpuforest.core.arrays import Floats, Integers, Rows
from gpuforest.core.constants import LEAST_WEIGHT, MAX_MAGNITUDE
from gpuforest.core.intrinsics import as_int, pointers
from gpuforest.core.jit import compiled, inlined

NO_ROWS, NO_FLOATS, _NO_NODES = np.empty(0, np.uint32), np.empty(0), np.empty(0, np.int64)


def group_rows(grouping: Grouping, y: Floats, weights: Floats) -> tuple[Rows | None, Integers]:
    """The rows in order, or None for all as they lie; and the size of each node."""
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
    ends = np.zeros((n_nodes, max(1, grouping.n_classes)), np.int64)
    rows = _sort(y, weights if drops else NO_FLOATS, rows, nodes, ends)
    sizes = ends[:, -1].copy()
    sizes[1:] -= ends[:-1, -1]  # np.diff would take a sixth of a small search.
    return rows, sizes


@compiled
def _survey(y: Floats, weights: Floats, rows: Rows, least_y: float) -> tuple[int, int, int]:
    """The rows with a bad value, with no weight, and with enough. Empty `rows` is all."""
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
    """Negative if the row is dropped."""
    if len(weights) and weights[row] == 0:
        return -1
    node = nodes[row] if len(nodes) else 0
    return node * n_classes + (as_int(y[row]) if n_classes > 1 else 0)


@compiled
def _sort(y: Floats, weights: Floats, rows: Rows, nodes: Integers, ends: Integers) -> Rows:
    """A counting sort. `ends` comes as zeros, and gets the end of each node's each class."""
    places, n_listed, n_kept = pointers(ends), len(rows) if len(rows) else len(y), 0
    for i in range(n_listed):
        group = _group_of(as_int(rows[i]) if len(rows) else i, y, weights, nodes, ends.shape[1])
        if 0 <= group < ends.size:
            places[group] += 1
    for group in range(ends.size):
        places[group], n_kept = n_kept, n_kept + places[group]
    out = np.zeros(n_kept, np.uint32)
    for i in range(n_listed):
        row = as_int(rows[i]) if len(rows) else i
        group = _group_of(row, y, weights, nodes, ends.shape[1])
        if 0 <= group < ends.size and places[group] < n_kept:  # Even if a vector has changed.
            out[places[group]] = row
            places[group] += 1
    return out
