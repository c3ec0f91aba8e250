"""The compiled entries of a booster: growing rounds, and scoring rows that are not fitted."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.boost.growth import LEAST_PASSED, GrownTree, grow_tree
from gpuforest.backends.cpu.boost.leaves import finish_leaves
from gpuforest.backends.cpu.boost.losses import BLOCK, ScoredRows, float_block, settle
from gpuforest.backends.cpu.boost.rounding import Sizes, add_sizes, choose_scales
from gpuforest.backends.cpu.boost.steps import UPDATE, count_tasks, help_out, run_step
from gpuforest.backends.cpu.boost.team import dismiss, is_dismissed
from gpuforest.backends.cpu.boost.workspace import Workspace
from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.constants import CATEGORY_WORDS
from gpuforest.core.intrinsics import at, pointers
from gpuforest.core.jit import compiled, inlined, inner


class GrownRounds(NamedTuple):
    """Where some rounds are written."""

    first: int  # The number of the first round.
    n: int
    nodes: Records  # Of BOOSTED_NODE, one tree after another.
    masks: Integers  # By node.
    roots: Integers  # The index of each tree's root, and last the number of nodes.
    loss_sums: Floats  # By round: the training rows' `loss_sums` after it, if losses are tracked.


@inlined
def _merge(sizes: Sizes, other: Sizes) -> None:
    """Add one thread's sizes to another's."""
    add_sizes(sizes, other.top, other.n_nonzero, other.log_sum)


@inner
def _update(work: Workspace) -> None:
    """Add the tree's values to the scores. After a round's last, measure the next gradients."""
    n_scores, measures = work.rows.n_scores, work.measures
    n_measures = work.team.n_threads * n_scores if work.state[0].scales.score == n_scores - 1 else 0
    for index in range(n_measures):
        for is_hessian in range(2):
            sizes = measures[index].hessians if is_hessian else measures[index].gradients
            sizes.top = sizes.n_nonzero = sizes.log_sum = 0
    run_step(work, UPDATE, count_tasks(work, work.rows.n, LEAST_PASSED))
    for index in range(n_scores, n_measures):
        _merge(measures[index % n_scores].gradients, measures[index].gradients)
        _merge(measures[index % n_scores].hessians, measures[index].hessians)


@inlined
def _grow_round(work: Workspace, out: GrownRounds, index: int) -> None:
    """Grow the trees of one of the rounds, and add them to the scores."""
    state, number, n_scores = work.state[0], out.first + index, work.rows.n_scores
    round_key, scales = hashed(work.limits.seed, number), state.scales
    scales.noise_key, scales.sample_key = hashed(np.uint64(0), number), hashed(round_key, 0)
    for score in range(n_scores):
        root, scales.score = out.roots[index * n_scores + score], score
        tree = GrownTree(at(out.nodes, root), at(out.masks, root * CATEGORY_WORDS))
        if choose_scales(work.plan, work.measures[score], scales) and not is_dismissed(work.team):
            grow_tree(work, tree, hashed(round_key, 1 + score))
            finish_leaves(work, tree)
            _update(work)
        else:
            state.n_nodes, tree.nodes[0].left, tree.nodes[0].value = 1, 0, np.nan
        out.roots[index * n_scores + score + 1] = root + state.n_nodes


@compiled
def work_on(work: Workspace, out: GrownRounds, thread: int) -> None:
    """Grow some rounds as one thread of the team. Thread 0 leads, and dismisses the others.

    A booster's first call must be for no rounds. It measures the rows' first gradients.
    """
    work, out = pointers(work), pointers(out)
    if thread:
        help_out(work, thread)
        return
    if out.n == 0:
        work.state[0].n_leaves, work.state[0].scales.score = 0, work.rows.n_scores - 1
        _update(work)
    n_blocks = (work.rows.n + BLOCK - 1) // BLOCK if work.limits.tracks_loss else 0
    for index in range(out.n):
        _grow_round(work, out, index)
        for block in range(n_blocks):
            out.loss_sums[index * n_blocks + block] = work.rows.loss_sums[block]
    dismiss(work.team)


@compiled
def add_round(
    rows: ScoredRows,
    leaves: NDArray[np.int32],
    values: Floats,
    first_leaves: Integers,
    floats: Floats,
    tracks_loss: bool,
) -> None:
    """Add trees to the scores of rows that are not fitted, and renew their losses if asked to.

    There is a tree for each score, or none. `leaves` has each row's leaf in each tree, and `values`
    the leaves' values, which begin at `first_leaves`. `floats` is scratch for a `FloatBlock`.
    """
    rows, block = pointers(rows), float_block(pointers(floats), 0)
    for score in range(len(leaves)):
        own, scores = at(pointers(values), first_leaves[score]), at(rows.scores, score * rows.n)
        for row in range(rows.n):
            scores[row] += own[leaves[score, row]]
    if tracks_loss:
        for start in range(0, rows.n, BLOCK):
            settle(rows, start, min(BLOCK, rows.n - start), block, True)
