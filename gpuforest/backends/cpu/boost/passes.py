"""The tasks that pass over all training rows in order, before and after a tree grows.

Each takes whole blocks of rows. After the tree has grown, each row is labelled with its leaf, so
that leaves' sums and the new scores need no random access.
"""

import numpy as np

from gpuforest.backends.cpu.boost.losses import (
    BLOCK,
    FloatBlock,
    fill_gradients,
    float_block,
    rounded,
    settle,
    weigh,
)
from gpuforest.backends.cpu.boost.rounding import (
    ALL_SEEN,
    drop_unseen,
    is_seen,
    measure_block,
    round_block,
)
from gpuforest.backends.cpu.boost.workspace import (
    LEAF_WORDS,
    LeafLabels,
    RowRange,
    Workspace,
    part_of,
    search_scratch,
)
from gpuforest.backends.cpu.simd import add_to, load
from gpuforest.backends.cpu.split.statistics import power_of_two
from gpuforest.core.constants import N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import inlined, stage

_LEAF_SUMS = (0,) * LEAF_WORDS


@inlined
def _blocks_of(work: Workspace, task: int, n_tasks: int) -> tuple[int, int]:
    """Return the range of a task's rows, which begins with a block."""
    first, last = part_of(0, (work.rows.n + BLOCK - 1) // BLOCK, task, n_tasks)
    return first * BLOCK, min(last * BLOCK, work.rows.n)


@inlined
def _label_of(leaves: LeafLabels, n_leaves: int, row: int) -> int:
    """Return the number of a row's leaf."""
    return as_int(leaves.few[row]) if n_leaves <= N_BINS else as_int(leaves.many[row])


@inlined
def integer_weight(work: Workspace, weight: float) -> int:
    """Return a row's weight, which has been multiplied by its unit, as a positive integer."""
    return max(rounded(weight * power_of_two(work.plan.wide_bits - 1)), 1)


@stage
def round_task(work: Workspace, task: int, n_tasks: int, thread: int) -> None:
    """Round some rows' gradients and hessians, and list the rows in order.

    If the round sees only some, each row's label becomes whether it is seen.
    """
    plan, scales, block = work.plan, work.state[0].scales, float_block(work.floats, thread)
    first, stop = _blocks_of(work, task, n_tasks)
    for start in range(first, stop, BLOCK):
        n, key = min(BLOCK, stop - start), scales.sample_key
        fill_gradients(work.rows, scales.score, start, n, block)
        round_block(plan, scales, start, n, block, work.integers, work.rounded_sums[thread])
        for row in range(start, start + n):
            work.order.rows[row] = row
        if plan.seen_below < ALL_SEEN:
            for row in range(start, start + n):
                work.leaves.few[row] = is_seen(plan, key, row)


@inlined
def _first_from(rows: Pointer[int], own: RowRange, row: int) -> int:
    """Return the index of the first of a node's rows that is at least this one, by bisection."""
    start, stop = own.start, own.stop
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if rows[middle] < row else (start, middle)
    return start


@stage
def label_task(work: Workspace, task: int, n_tasks: int) -> None:
    """Label a range of rows with their leaves. No two threads then write to one cache line."""
    (first, stop), rows, leaves = _blocks_of(work, task, n_tasks), work.order.rows, work.leaves
    n_leaves = work.state[0].n_leaves
    for leaf in range(n_leaves):
        node = work.nodes[leaves.nodes[leaf]]
        for is_unseen in range(2):
            own = node.unseen if is_unseen else node.seen
            start = own.start if task == 0 else _first_from(rows, own, first)
            end = own.stop if task == n_tasks - 1 else _first_from(rows, own, stop)
            if n_leaves <= N_BINS:
                for i in range(start, end):
                    leaves.few[rows[i]] = leaf
            else:
                for i in range(start, end):
                    leaves.many[rows[i]] = leaf


@inlined
def _fill_wide(work: Workspace, start: int, n: int, block: FloatBlock, words: Pointer[int]) -> None:
    """Write LEAF_WORDS for each of a block's rows: its wide integers, or zeros if it is unseen."""
    plan, scales = work.plan, work.state[0].scales
    g_scale, h_scale, key = scales.wide_gradient_scale, scales.wide_hessian_scale, scales.sample_key
    fill_gradients(work.rows, scales.score, start, n, block)
    drop_unseen(plan, scales, start, n, block)
    weigh(work.rows, start, n, block)
    for i in range(n):
        words[LEAF_WORDS * i] = rounded(block.gradients[i] * g_scale)
        words[LEAF_WORDS * i + 1] = rounded(block.hessians[i] * h_scale)
        words[LEAF_WORDS * i + 2] = integer_weight(work, block.weights[i])
        words[LEAF_WORDS * i + 3] = 0
    if plan.seen_below < ALL_SEEN:
        for i in range(n):
            words[LEAF_WORDS * i + 2] &= -as_int(is_seen(plan, key, start + i))


@stage
def sum_leaves_task(work: Workspace, task: int, n_tasks: int, thread: int) -> None:
    """Add some rows' wide integers to the thread's sums of their leaves."""
    leaves, n_leaves, block = work.leaves, work.state[0].n_leaves, float_block(work.floats, thread)
    sums = at(leaves.sums, thread * leaves.sums_stride)
    words = search_scratch(work.words, work.bytes, thread).block.stats
    first, stop = _blocks_of(work, task, n_tasks)
    for start in range(first, stop, BLOCK):
        n = min(BLOCK, stop - start)
        _fill_wide(work, start, n, block, words)
        for i in range(n):
            add_to(sums, _label_of(leaves, n_leaves, start + i), load(_LEAF_SUMS, words, i))


@stage
def update_task(work: Workspace, task: int, n_tasks: int, thread: int) -> None:
    """Add the tree's leaf values to some rows' scores, if it has any leaves.

    After a round's last tree, also settle those rows and measure their next gradients.
    """
    rows, leaves, block = work.rows, work.leaves, float_block(work.floats, thread)
    n_leaves, score = work.state[0].n_leaves, work.state[0].scales.score
    scores, measures = at(rows.scores, score * rows.n), at(work.measures, thread * rows.n_scores)
    first, stop = _blocks_of(work, task, n_tasks)
    for start in range(first, stop, BLOCK):
        n = min(BLOCK, stop - start)
        if n_leaves:
            for row in range(start, start + n):
                scores[row] += leaves.values[np.uint64(_label_of(leaves, n_leaves, row))]
        if score == rows.n_scores - 1:
            settle(rows, start, n, block, work.limits.tracks_loss)
            measure_block(rows, work.plan.least_size, start, n, block, measures)
