"""The CPU's implementation of `Booster`: see backends/boosting/job.py."""

import math
from typing import cast

import numpy as np

from gpuforest.backends.boosting.job import BoostingJob, MeanLosses, Round, Validation
from gpuforest.backends.boosting.nodes import BOOSTED_NODE, trees_of
from gpuforest.backends.boosting.plan import BoostingPlan, mean_loss, plan_boosting, weighing_of
from gpuforest.backends.cpu.boost.losses import ScoredRows, new_float_blocks, scored_rows
from gpuforest.backends.cpu.boost.rounds import GrownRounds, add_round, work_on
from gpuforest.backends.cpu.boost.team import run_team
from gpuforest.backends.cpu.boost.workspace import Limits, limits_of, new_workspace
from gpuforest.backends.cpu.data.matrix import HostMatrix
from gpuforest.backends.cpu.predict import leaf_sums
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Floats
from gpuforest.core.constants import CATEGORY_WORDS
from gpuforest.core.losses import Loss
from gpuforest.model.tree import Forest, Tree

# Rough costs on one core of a Zen 5, which only decide how work is divided.
_ROW_SECONDS, _CELL_SECONDS, _BIN_SECONDS = 8e-9, 0.7e-9, 1e-9
_THREAD_SECONDS = 150e-6  # A tree needs this much work for each thread that shares it.
_CALL_SECONDS = 0.05  # The rounds of one compiled call take about this long.
_MOST_ROUNDS = 32  # Of one call.
_MOST_NODES = 2**20  # The rounds of one call can have this many, or it grows only one.


def _tree_seconds(plan: BoostingPlan, limits: Limits) -> float:
    """Return roughly how long one thread takes to grow a tree."""
    per_row = (_ROW_SECONDS + _CELL_SECONDS * limits.cells_per_row) * (
        math.log2(limits.max_leaves + 1) / 5
    )
    return plan.n_rows * per_row + 2 * limits.max_leaves * limits.n_bins * _BIN_SECONDS


def _mean_loss_now(rows: ScoredRows, total_weight: float) -> float:
    """Return the mean loss of some rows at their present scores."""
    no_trees = np.empty((0, 0), np.int32), np.empty(0), np.empty(0, np.int64)
    add_round(rows, *no_trees, new_float_blocks(1), True)
    return mean_loss(rows.loss_sums, total_weight)


class _ValidationRows:
    """Rows that go down each tree as they would in a prediction."""

    def __init__(
        self, validation: Validation, loss: Loss, plan: BoostingPlan, n_threads: int
    ) -> None:
        self._matrix, self._n_threads = cast(HostMatrix, validation.matrix), n_threads
        self.rows = scored_rows(*validation.labels, loss, plan)
        self.total_weight = weighing_of(validation.labels.weights, self.rows.n).total

    def add(self, trees: list[Tree], tracks_loss: bool) -> list[float]:
        """Add the trees of some rounds to the scores, and return the loss after each, or NaN."""
        rows, floats, losses = self.rows, new_float_blocks(1), []
        forest = Forest(trees, self._matrix.shape[1], 0, base=np.zeros(rows.n_scores))
        leaves = leaf_sums.apply(forest, self._matrix, self._n_threads)
        values = np.concatenate([tree.arrays.value for tree in trees])
        first_leaves = forest.extent.first_leaves
        for first in range(0, len(trees), rows.n_scores):
            own = slice(first, first + rows.n_scores)
            add_round(rows, leaves[own], values, first_leaves[own], floats, tracks_loss)
            losses.append(mean_loss(rows.loss_sums, self.total_weight) if tracks_loss else math.nan)
        return losses


class CpuBooster:
    """A job's rows and their raw scores on the CPU. Its validation rows must be on the host."""

    def __init__(self, table: Table, job: BoostingJob, n_threads: int) -> None:
        """Allocate all memory, and measure the first gradients."""
        self._table, self._plan = table, plan_boosting(table, job)
        plan, (y, weights, scores) = self._plan, job.labels
        if job.rows is not None:
            y, weights = y[job.rows], None if weights is None else weights[job.rows]
            scores = scores[job.rows] if len(scores) > 1 else scores
        limits = limits_of(table, job, plan)
        tree_seconds = _tree_seconds(plan, limits)
        n_sharing = max(1, min(n_threads, int(tree_seconds / _THREAD_SECONDS)))
        self._round_seconds = plan.n_scores * tree_seconds
        self._round_nodes = plan.n_scores * (2 * limits.max_leaves - 1)
        n_rounds = min(_CALL_SECONDS / self._round_seconds, _MOST_NODES / self._round_nodes)
        self.rounds_at_once = max(1, min(int(n_rounds), _MOST_ROUNDS))
        rows = scored_rows(y, weights, scores, job.rules.loss, plan)
        self._work = new_workspace(table, job, plan, rows, n_sharing)
        self._validation = job.validation and _ValidationRows(
            job.validation, job.rules.loss, plan, n_sharing
        )
        self._run(range(0))

    def grow(self, rounds: range) -> list[Round]:
        """Grow the rounds with these numbers, and add each one's trees to the scores."""
        starts = range(0, len(rounds), self.rounds_at_once)
        return [own for i in starts for own in self._grow(rounds[i : i + self.rounds_at_once])]

    def losses(self) -> MeanLosses:
        """Return the losses at the present scores."""
        validation = self._validation
        return MeanLosses(
            _mean_loss_now(self._work.rows, self._plan.total_weight),
            _mean_loss_now(validation.rows, validation.total_weight) if validation else math.nan,
        )

    def scores(self) -> tuple[Floats, Floats | None]:
        """Return copies of the training rows' raw scores, and of the validation rows' if any."""
        validation = self._validation.rows.scores.T.copy() if self._validation else None
        return self._work.rows.scores.T.copy(), validation

    def _grow(self, rounds: range) -> list[Round]:
        """Grow some rounds in one compiled call, and return them."""
        out, n_scores, tracks_loss = (
            self._run(rounds),
            self._plan.n_scores,
            self._work.limits.tracks_loss,
        )
        trees, gains = trees_of(out.nodes[: out.roots[-1]], out.roots[:-1], out.masks, self._table)
        held_out = [math.nan] * len(rounds)
        if self._validation:
            held_out = self._validation.add(trees, tracks_loss)
        grown = []
        for index, loss in enumerate(held_out):
            own, losses = slice(index * n_scores, (index + 1) * n_scores), None
            if tracks_loss:
                losses = MeanLosses(mean_loss(out.loss_sums[index], self._plan.total_weight), loss)
            grown.append(Round(trees[own], gains[own], losses))
        return grown

    def _run(self, rounds: range) -> GrownRounds:
        """Have the team grow some rounds, and return their records."""
        work, n_nodes = self._work, len(rounds) * self._round_nodes
        out = GrownRounds(
            int(rounds.start),
            len(rounds),
            np.empty(n_nodes, BOOSTED_NODE),
            np.empty((n_nodes, CATEGORY_WORDS), np.int64),
            np.zeros(len(rounds) * self._plan.n_scores + 1, np.int64),
            np.empty((len(rounds), len(work.rows.loss_sums))),
        )
        # A call for no rounds is short, and is the one that compiles, so it has no other threads.
        is_long = bool(rounds) and self._round_seconds > _CALL_SECONDS
        run_team(work.team, lambda thread: work_on(self._work, out, thread), bool(rounds), is_long)
        return out
