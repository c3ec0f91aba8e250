"""The out-of-bag error of a forest, for every `min_samples_split` at once, from a few of its trees.

A *size* is a value of `min_samples_split`. A node's random choices depend only on its path from the
root, so a tree under a larger size is the same tree, ended early. A row then stops at the first
node on its way that has fewer rows than the size.

At one row, the mean of n trees has the squared error P + (S - P) / n, where S is one tree's error
and P that of infinitely many. S and the error of the trial's trees give P, and so the error for any
n. Poisson deviance and absolute error follow the same law closely, and are extrapolated alike.
"""

import enum
from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Flags, Floats, Integers, unit_for
from gpuforest.core.jit import allocating, compiled, inlined
from gpuforest.core.logarithm import deviance
from gpuforest.core.threads import even_ranges, run_all
from gpuforest.fit.job import FitJob
from gpuforest.model.leaves.probabilities import Probabilities
from gpuforest.model.monotonic import node_values
from gpuforest.model.nodes import NO_NODE, NodeTable
from gpuforest.model.tree import Forest, Tree

_MOST_ROWS = 2**17
_MOST_SUMS = 2**24  # The most sums of residuals: rows * sizes * columns.
_SUMS_IN_TASK = 2**17  # The fewest sums that are worth a thread's task.
_MOST_CLASSES = 64  # With more classes, those whose numbers are equal modulo this count as one.
# The least Poisson prediction, relative to the greatest target. A tree that drew only zeros
# predicts 0, whose deviance would be infinite.
_LEAST_RATE = 2.0**-50


class _Nodes(NamedTuple):
    """What scoring needs of a tree: each leaf's node, and by node, its parent, its count of
    distinct rows and its prediction."""

    of_leaves: Integers
    parent: Integers
    n_rows: Floats
    values: Floats


class _Loss(enum.IntEnum):
    SQUARED = 0  # Of class probabilities, this is the Brier score.
    ABSOLUTE = 1
    POISSON = 2  # Half the deviance, as in a tree's impurity.


class _ScoredTargets(NamedTuple):
    """The targets of the scored rows, and how to compare predictions with them."""

    y: Floats  # [row][column]
    unit: float  # Residuals are multiplied by it, which keeps their squares in range.
    loss: int


class _Residuals(NamedTuple):
    """Sums over the trees that score a row."""

    sums: Floats  # [row][size][column]
    losses: Floats  # [row][size]


def _width(job: FitJob) -> int:
    """Return how many numbers of a prediction are scored: the classes, up to a limit, or the
    outputs."""
    return min(job.task.n_classes, _MOST_CLASSES) or len(job.task.outputs)


def most_rows(job: FitJob, n_sizes: int) -> int:
    """Return how many rows tuning can score in bounded memory, under `n_sizes` values of
    `min_samples_split` at once."""
    return max(2**10, min(_MOST_ROWS, _MOST_SUMS // (_width(job) * n_sizes)))


class TrialScorer:
    """Scores trial forests on some of a job's rows, under each `min_samples_split` in `sizes`.

    `is_scored[tree, i]` says whether that tree of a trial scores `rows[i]`.
    """

    def __init__(self, job: FitJob, rows: Integers, is_scored: Flags, sizes: list[int]) -> None:
        """Keep the targets of the job's `rows`, and choose the loss that suits the criterion.

        `is_scored[tree, i]` says whether that trial tree scores `rows[i]`, and `sizes` has the
        values of `min_samples_split` to score, in ascending order.
        """
        self.is_scored, self.n_trees, self.sizes = is_scored, is_scored.sum(axis=0), np.array(sizes)
        y, criterion = job.targets.y[rows].reshape(len(rows), -1), job.rules.criterion
        if criterion.is_for_classes:
            self.wanted = _ScoredTargets(_class_indicators(y, _width(job)), 1.0, int(_Loss.SQUARED))
            return
        loss = _Loss.ABSOLUTE if criterion.needs_medians else _Loss.SQUARED
        loss = loss if criterion.is_centred else _Loss.POISSON
        span = y.max() - y.min() if criterion.is_centred else y.max()
        self.wanted = _ScoredTargets(y, unit_for(float(span)), int(loss))

    def errors(self, trial: Forest, leaves: np.ndarray, n_trees: int, n_threads: int) -> Floats:
        """Return the error that a forest of `n_trees` would have, by row and by
        `min_samples_split`, as extrapolated from the few trees of `trial`.

        `leaves` has the leaf reached, by tree and row. The error is 0 for a row that fewer than two
        trees score. It is of scaled residuals, which `in_users_units` undoes.
        """
        (n_rows, width), n_sizes = self.wanted.y.shape, len(self.sizes)
        found = _Residuals(np.zeros((n_rows, n_sizes, width)), np.zeros((n_rows, n_sizes)))
        ranges = even_ranges(n_rows, n_threads, 1 + _SUMS_IN_TASK // (width * n_sizes))

        def add(tables: dict[int, _Nodes], start: int, stop: int) -> None:
            """Add to `found` the residuals and losses of the trees in `tables`, at those of the
            rows from `start` to `stop` that each scores."""
            for t, nodes in tables.items():
                rows = start + np.flatnonzero(self.is_scored[t, start:stop])
                _add_residuals(nodes, rows, leaves[t], self.wanted, self.sizes, found)

        for first in range(0, len(trial.trees), n_threads):
            some = [(tree, width) for tree in trial.trees[first : first + n_threads]]
            tables = dict(enumerate(run_all(_nodes_of, some, n_threads), first))
            run_all(add, [(tables, start, stop) for start, stop in ranges], n_threads)
        errors = np.zeros((n_rows, n_sizes))
        _extrapolate(found, self.wanted, self.n_trees, n_trees, errors)
        return errors

    def in_users_units(self, errors: Floats) -> Floats:
        """Return errors in the units of y, undoing the scaling of the residuals."""
        unit = self.wanted.unit
        return errors / unit / unit if self.wanted.loss == _Loss.SQUARED else errors / unit


def _class_indicators(labels: Floats, width: int) -> Floats:
    """Return a table of rows by `width` classes, which counts each row's labels modulo `width`."""
    indices = np.arange(len(labels))[:, None] * width + labels.astype(np.intp) % width
    return _summed_table(indices.ravel(), None, len(labels), width)


def _summed_table(indices: Integers, amounts: Floats | None, n_rows: int, width: int) -> Floats:
    """Return a table of `n_rows` by `width`, with each amount (or 1) added at its flat index."""
    return (
        np.bincount(indices, amounts, n_rows * width).astype(float, copy=False).reshape(-1, width)
    )


def _nodes_of(tree: Tree, width: int) -> _Nodes:
    """Return a tree's nodes, each with the prediction that it would make as a leaf.

    Class numbers are taken modulo `width`.
    """
    nodes, leaves = NodeTable(tree.internal_nodes), tree.leaves
    if isinstance(leaves, Probabilities) and not tree.clipping:
        leaf = np.repeat(np.arange(tree.n_leaves), np.diff(leaves.first))
        indices, weights = nodes.leaves[leaf] * width + leaves.label % width, leaves.weight[leaf]
        values = _summed_table(indices, leaves.share * weights, len(nodes.right), width)
        nodes.fill_internal_nodes(values)
        values /= nodes.add_up(leaves.weight)[:, None]
    else:
        values = node_values(tree, nodes, width)
    return _Nodes(nodes.leaves, nodes.parent, nodes.add_up(leaves.n_rows), values)


@inlined
def _loss_of(residual: float, wanted: _ScoredTargets, row: int, column: int) -> float:
    """Return the squared, absolute or Poisson loss of a prediction of `wanted.y[row, column]`.

    `residual` is the prediction minus that target, times the scale factor `wanted.unit`.
    """
    if wanted.loss == _Loss.SQUARED.value:
        return residual * residual
    if wanted.loss == _Loss.ABSOLUTE.value:
        return abs(residual)
    y = wanted.y[row, column] * wanted.unit
    prediction = max(y + residual, _LEAST_RATE)
    return prediction * deviance(y / prediction)


@allocating
def _add_residuals(
    nodes: _Nodes,
    rows: Integers,
    leaves: np.ndarray,
    wanted: _ScoredTargets,
    sizes: Integers,
    found: _Residuals,
) -> None:
    """Add one tree's residuals and losses at the listed rows to `found`, under each of the
    ascending values of `min_samples_split` in `sizes`.

    `leaves` has the leaf that each row reaches. Under each value, the row is predicted by the first
    node on its path that has fewer rows than that, or else by its leaf.
    """
    residuals = np.empty(wanted.y.shape[1])
    for row in rows:
        node, known, loss = nodes.of_leaves[leaves[row]], NO_NODE, 0.0
        for which in range(len(sizes)):
            while nodes.parent[node] != NO_NODE and nodes.n_rows[nodes.parent[node]] < sizes[which]:
                node = nodes.parent[node]
            if node != known:
                known, loss = node, 0.0
                for k in range(len(residuals)):
                    residuals[k] = (nodes.values[node, k] - wanted.y[row, k]) * wanted.unit
                    loss += _loss_of(residuals[k], wanted, row, k)
            for k in range(len(residuals)):
                found.sums[row, which, k] += residuals[k]
            found.losses[row, which] += loss


@compiled
def _extrapolate(
    found: _Residuals, wanted: _ScoredTargets, counts: Integers, n_trees: int, errors: Floats
) -> None:
    """Fill `errors`, by row and by `min_samples_split`, with the estimated error of a forest of
    `n_trees`.

    `found` has the sums of the residuals and losses of the `counts[row]` trees that scored each
    row. A row with fewer than two is skipped. The error of n trees is taken to be P + (S - P) / n,
    where S is that of one tree, and P that of infinitely many.
    """
    for row in range(len(counts)):
        n = counts[row]
        if n < 2:
            continue
        for which in range(errors.shape[1]):
            total, losses = 0.0, found.losses[row, which]  # n * n times the loss of the n trees.
            for k in range(wanted.y.shape[1]):
                own = found.sums[row, which, k]
                if wanted.loss == _Loss.SQUARED.value:
                    total += own * own
                else:
                    total += n * n * _loss_of(own / n, wanted, row, k)
            endless = (total - losses) / (n * (n - 1))  # The error of infinitely many trees.
            errors[row, which] = endless + (losses / n - endless) / n_trees
