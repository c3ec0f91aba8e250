"""The out-of-bag error of a forest, for every `min_samples_split` at once, from a few of its trees.

Randomness follows the path, so under a larger size a row ends in the first node on its way that
has fewer rows than that. At a row, the mean of n trees has the squared error P + (S - P) / n, where
S is one tree's. S and the error of the k trees that were tried give P, and so the error for any n.
Poisson deviance and absolute error follow the same law closely, and are carried to n in that way.
"""

import enum
from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Flags, Floats, Integers, unit_for
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.logarithm import deviance
from gpuforest.core.threads import run_all, spans
from gpuforest.fit.job import FitJob
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.monotonic import node_values
from gpuforest.model.nodes import NO_NODE, NodeTable
from gpuforest.model.tree import Forest, Tree

_MOST_ROWS = 2**17
_MOST_SUMS = 2**24  # Rows * sizes * columns.
_SUMS_IN_TASK = 2**17  # At least.
_MOST_CLASSES = 64  # More are folded into so many.
# Of the greatest target. A tree that drew only zeros predicts 0, whose deviance would be infinite.
_LEAST_RATE = 2.0**-50


class _Nodes(NamedTuple):
    of_leaves: Integers
    parent: Integers
    n_rows: Floats
    values: Floats


class _Loss(enum.IntEnum):
    SQUARED = 0  # Of class probabilities, this is the Brier score.
    ABSOLUTE = 1
    POISSON = 2  # Half the deviance, as in a tree's impurity.


class _Wanted(NamedTuple):
    """The targets of the scored rows, and how to compare predictions with them."""

    y: Floats  # [row][column]
    unit: float  # Residuals are multiplied by it, which keeps their squares in range.
    loss: int


class _Residuals(NamedTuple):
    """Sums over the trees that score a row."""

    sums: Floats  # [row][size][column]
    losses: Floats  # [row][size]


def _width(job: FitJob) -> int:
    return min(job.task.n_classes, _MOST_CLASSES) or len(job.task.outputs)


def most_rows(job: FitJob, n_sizes: int) -> int:
    """Return how many rows a TrialScorer can score in bounded memory."""
    return max(2**10, min(_MOST_ROWS, _MOST_SUMS // (_width(job) * n_sizes)))


class TrialScorer:
    """Scores trial forests on some of a job's rows. `is_scored` is by tree, and by those rows."""

    def __init__(self, job: FitJob, rows: Integers, is_scored: Flags, sizes: list[int]) -> None:
        self.is_scored, self.n_trees, self.sizes = is_scored, is_scored.sum(axis=0), np.array(sizes)
        y, criterion = job.targets.y[rows].reshape(len(rows), -1), job.rules.criterion
        if criterion.is_for_classes:
            self.wanted = _Wanted(_fold(y, _width(job)), 1.0, int(_Loss.SQUARED))
            return
        loss = _Loss.ABSOLUTE if criterion.needs_medians else _Loss.SQUARED
        loss = loss if criterion.is_centred else _Loss.POISSON
        span = y.max() - y.min() if criterion.is_centred else y.max()
        self.wanted = _Wanted(y, unit_for(float(span)), int(loss))

    def errors(self, trial: Forest, leaves: np.ndarray, n_trees: int, n_threads: int) -> Floats:
        """Return the error of a forest of `n_trees`, by row and size, in the scorer's own units.

        It is 0 for a row that fewer than two trees score.
        """
        (n_rows, width), n_sizes = self.wanted.y.shape, len(self.sizes)
        found = _Residuals(np.zeros((n_rows, n_sizes, width)), np.zeros((n_rows, n_sizes)))
        parts = spans(n_rows, n_threads, 1 + _SUMS_IN_TASK // (width * n_sizes))

        def add(tables: dict[int, _Nodes], start: int, stop: int) -> None:
            for t, nodes in tables.items():
                rows = start + np.flatnonzero(self.is_scored[t, start:stop])
                _add(nodes, rows, leaves[t], self.wanted, self.sizes, found)

        for first in range(0, len(trial.trees), n_threads):
            some = [(tree, width) for tree in trial.trees[first : first + n_threads]]
            tables = dict(enumerate(run_all(_nodes_of, some, n_threads), first))
            run_all(add, [(tables, start, stop) for start, stop in parts], n_threads)
        errors = np.zeros((n_rows, n_sizes))
        _extrapolate(found, self.wanted, self.n_trees, n_trees, errors)
        return errors

    def in_users_units(self, errors: Floats) -> Floats:
        unit = self.wanted.unit
        return errors / unit / unit if self.wanted.loss == _Loss.SQUARED else errors / unit


def _fold(labels: Floats, width: int) -> Floats:
    cells = np.arange(len(labels))[:, None] * width + labels.astype(np.intp) % width
    return _table(cells.ravel(), None, len(labels), width)


def _table(cells: Integers, amounts: Floats | None, n_rows: int, width: int) -> Floats:
    return np.bincount(cells, amounts, n_rows * width).astype(float, copy=False).reshape(-1, width)


def _nodes_of(tree: Tree, width: int) -> _Nodes:
    nodes, leaves = NodeTable(tree.internal_nodes), tree.leaves
    if isinstance(leaves, Probabilities) and not tree.clipping:
        leaf = np.repeat(np.arange(tree.n_leaves), np.diff(leaves.first))
        cells, weights = nodes.leaves[leaf] * width + leaves.label % width, leaves.weight[leaf]
        values = _table(cells, leaves.share * weights, len(nodes.right), width)
        nodes.fill_internal_nodes(values)
        values /= nodes.add_up(leaves.weight)[:, None]
    else:
        values = node_values(tree, nodes, width)
    return _Nodes(nodes.leaves, nodes.parent, nodes.add_up(leaves.n_rows), values)


@inlined
def _loss_of(residual: float, wanted: _Wanted, row: int, column: int) -> float:
    """Return the loss of a prediction, from its residual times the unit."""
    if wanted.loss == _Loss.SQUARED.value:
        return residual * residual
    if wanted.loss == _Loss.ABSOLUTE.value:
        return abs(residual)
    y = wanted.y[row, column] * wanted.unit
    prediction = max(y + residual, _LEAST_RATE)
    return prediction * deviance(y / prediction)


@compiled
def _add(
    nodes: _Nodes,
    rows: Integers,
    leaves: np.ndarray,
    wanted: _Wanted,
    sizes: Integers,
    found: _Residuals,
) -> None:
    """Add one tree's residuals and losses at the listed rows, under each size."""
    residuals = np.empty(wanted.y.shape[1])
    for row in rows:
        node, known, loss = nodes.of_leaves[leaves[row]], NO_NODE, 0.0
        for place in range(len(sizes)):
            while nodes.parent[node] != NO_NODE and nodes.n_rows[nodes.parent[node]] < sizes[place]:
                node = nodes.parent[node]
            if node != known:
                known, loss = node, 0.0
                for k in range(len(residuals)):
                    residuals[k] = (nodes.values[node, k] - wanted.y[row, k]) * wanted.unit
                    loss += _loss_of(residuals[k], wanted, row, k)
            for k in range(len(residuals)):
                found.sums[row, place, k] += residuals[k]
            found.losses[row, place] += loss


@compiled
def _extrapolate(
    found: _Residuals, wanted: _Wanted, counts: Integers, n_trees: int, errors: Floats
) -> None:
    """Fill `errors` for a forest of `n_trees`. `counts` has the trees that scored each row."""
    for row in range(len(counts)):
        n = counts[row]
        if n < 2:
            continue
        for place in range(errors.shape[1]):
            total, losses = 0.0, found.losses[row, place]  # n * n times the loss of the n trees.
            for k in range(wanted.y.shape[1]):
                own = found.sums[row, place, k]
                if wanted.loss == _Loss.SQUARED.value:
                    total += own * own
                else:
                    total += n * n * _loss_of(own / n, wanted, row, k)
            endless = (total - losses) / (n * (n - 1))  # The error of infinitely many trees.
            errors[row, place] = endless + (losses / n - endless) / n_trees
