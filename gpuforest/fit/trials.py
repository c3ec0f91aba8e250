"""The out-of-bag error of a forest, for every `min_samples_split` at once, from a few of its trees.

Randomness follows the path, so under a larger size a row ends in the first node on its way that
has fewer rows than that. Two trees' residuals at a row have a mean product P, and one's has a mean
square S. A forest of n trees then has the squared error P + (S - P) / n, whatever the number tried.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends import sampling
from gpuforest.backends.protocol import Bootstrap, Targets
from gpuforest.core.arrays import Flags, Floats, Integers, Seeds, unit_for
from gpuforest.core.jit import compiled
from gpuforest.core.threads import run_all, spans
from gpuforest.fit.class_weight import class_totals, row_factors
from gpuforest.model.monotonic import node_values
from gpuforest.model.nodes import NO_NODE, NodeTable
from gpuforest.model.shares import Shares
from gpuforest.model.tree import Forest, Tree

_MOST_ROWS = 2**17
_MOST_SUMS = 2**24  # Rows * sizes * columns.
_SUMS_IN_TASK = 2**17  # At least.
_MOST_CLASSES = 64  # More are folded into so many.


class _Nodes(NamedTuple):
    of_leaves: Integers
    parent: Integers
    n_rows: Floats
    values: Floats


class _Residuals(NamedTuple):
    """Sums over the trees that did not draw a row."""

    sums: Floats  # [row][size][column]
    squares: Floats  # [row][size]


class Panel:
    """The rows on which trial forests are scored: all, or evenly spaced ones of a large table."""

    def __init__(self, targets: Targets, n_classes: int, seeds: Seeds, sizes: list[int]) -> None:
        assert targets.bootstrap is not None
        y, self.sizes = targets.values.reshape(len(targets.y), -1), np.array(sizes)
        width = min(n_classes, _MOST_CLASSES) or y.shape[1]
        most_rows = max(2**10, min(_MOST_ROWS, _MOST_SUMS // (width * len(sizes))))
        self.rows = slice(None, None, -(-len(y) // most_rows))
        self.unit = 1.0 if n_classes else unit_for(float(y.max() - y.min()))
        self.wanted = _fold(y[self.rows], width) if n_classes else y[self.rows].copy()
        self.is_out = np.array([_left_out(targets.bootstrap, seed, self.rows) for seed in seeds])
        self.n_trees = self.is_out.sum(axis=0)
        self.weights = _weights(targets, n_classes)[self.rows] * (self.n_trees > 1)

    def errors(self, trial: Forest, leaves: np.ndarray, n_trees: int, n_threads: int) -> Floats:
        """By row and size, for a forest of `n_trees`, in y times `unit`. 0 where weights are."""
        (n_rows, width), n_sizes = self.wanted.shape, len(self.sizes)
        found = _Residuals(np.zeros((n_rows, n_sizes, width)), np.zeros((n_rows, n_sizes)))
        parts = spans(n_rows, n_threads, 1 + _SUMS_IN_TASK // (width * n_sizes))

        def add(tables: dict[int, _Nodes], start: int, stop: int) -> None:
            for t, nodes in tables.items():
                rows = start + np.flatnonzero(self.is_out[t, start:stop])
                _add(nodes, rows, leaves[t], self.wanted, self.unit, self.sizes, found)

        for first in range(0, len(trial.trees), n_threads):
            some = [(tree, width) for tree in trial.trees[first : first + n_threads]]
            tables = dict(enumerate(run_all(_nodes_of, some, n_threads), first))
            run_all(add, [(tables, start, stop) for start, stop in parts], n_threads)
        errors = np.zeros((n_rows, n_sizes))
        _extrapolate(found, self.n_trees, n_trees, errors)
        return errors


def _left_out(bootstrap: Bootstrap, seed: np.uint64, rows: slice) -> Flags:
    is_out = np.ones(bootstrap.n_rows, bool)
    is_out[sampling.draw_rows(bootstrap, seed)] = False
    return is_out[rows].copy()


def _fold(labels: Floats, width: int) -> Floats:
    cells = np.arange(len(labels))[:, None] * width + labels.astype(np.intp) % width
    return _table(cells.ravel(), None, len(labels), width)


def _table(cells: Integers, amounts: Floats | None, n_rows: int, width: int) -> Floats:
    return np.bincount(cells, amounts, n_rows * width).astype(float, copy=False).reshape(-1, width)


def _weights(targets: Targets, n_classes: int) -> Floats:
    """As the trees weigh rows."""
    assert targets.bootstrap is not None
    steps = np.diff(targets.bootstrap.cumulative, prepend=0)
    weights = steps / steps.max() if len(steps) else np.ones(len(targets.y))
    if not targets.balance:
        return weights
    strata = targets.values.astype(np.intp)
    totals = class_totals(strata, weights, n_classes)
    factors = totals[totals > 0].min() / np.where(totals > 0, totals, np.inf)
    return weights * row_factors(factors, strata)


def _nodes_of(tree: Tree, width: int) -> _Nodes:
    nodes, leaves = NodeTable(tree.branches), tree.leaves
    if isinstance(leaves, Shares) and not tree.clipping:
        leaf = np.repeat(np.arange(tree.n_leaves), np.diff(leaves.first))
        cells, weights = nodes.leaves[leaf] * width + leaves.label % width, leaves.weight[leaf]
        values = _table(cells, leaves.share * weights, len(nodes.right), width)
        nodes.fill_branches(values)
        values /= nodes.add_up(leaves.weight)[:, None]
    else:
        values = node_values(tree, nodes, width)
    return _Nodes(nodes.leaves, nodes.parent, nodes.add_up(leaves.n_rows), values)


@compiled
def _add(
    nodes: _Nodes,
    rows: Integers,
    leaves: np.ndarray,
    wanted: Floats,
    unit: float,
    sizes: Integers,
    found: _Residuals,
) -> None:
    residuals = np.empty(wanted.shape[1])
    for row in rows:
        node, known, square = nodes.of_leaves[leaves[row]], NO_NODE, 0.0
        for place in range(len(sizes)):
            while nodes.parent[node] != NO_NODE and nodes.n_rows[nodes.parent[node]] < sizes[place]:
                node = nodes.parent[node]
            if node != known:
                known, square = node, 0.0
                for k in range(len(residuals)):
                    residuals[k] = (nodes.values[node, k] - wanted[row, k]) * unit
                    square += residuals[k] * residuals[k]
            for k in range(len(residuals)):
                found.sums[row, place, k] += residuals[k]
            found.squares[row, place] += square


@compiled
def _extrapolate(found: _Residuals, counts: Integers, n_trees: int, errors: Floats) -> None:
    for row in range(len(counts)):
        n = counts[row]
        for place in range(errors.shape[1] if n > 1 else 0):
            total, squares = 0.0, found.squares[row, place]
            for own in found.sums[row, place]:
                total += own * own
            product = (total - squares) / (n * (n - 1))
            errors[row, place] = product + (squares / n - product) / n_trees
