"""Refitting leaves to a weighted quantile of their residuals. CUDA twin: kernels/boost/refit.cu.

Weights are integers, so a quantile does not depend on the order of the rows. If the running weight
reaches the goal exactly, the quantile is halfway to the next residual. For the median:

    residual          -3    1    4    9
    weight             2    1    1    2      the goal is 3 of 6
    running weight     2    3    4    6      the median is (1 + 4) / 2
"""

from gpuforest.backends.boosting.constants import QUANTILE_SLACK_SHIFT
from gpuforest.backends.cpu.boost.passes import integer_weight
from gpuforest.backends.cpu.boost.workspace import (
    AHEAD,
    LEAF_WORDS,
    GrowingNode,
    Workspace,
    search_scratch,
)
from gpuforest.backends.cpu.data.matrix import ordered, unordered
from gpuforest.backends.cpu.simd import load, store
from gpuforest.backends.cpu.split.criteria import real
from gpuforest.backends.cpu.split.histogram import clear
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length, prefetch
from gpuforest.core.jit import inlined, stage

_MOST_BITS = 11  # Of the keys, that one pass of a selection settles.
_PAIR = 0, 0  # A residual as an `ordered` integer, and its integer weight.
_HIGHEST, _LOWEST = 2**63 - 1, -(2**63)


@inlined
def _bucket_of(key: int, least: int, shift: int) -> int:
    """Return which range of 2**shift keys from `least` on holds this key."""
    return (key >> shift) - (least >> shift)


@stage
def select(pairs: Pointer[int], n: int, goal: int, buckets: Pointer[int]) -> tuple[int, int]:
    """Return the least key up to which the weights of n pairs reach the goal, and that weight.

    Each pass sums the weights by ranges of keys, and swaps the pairs of the range that has the goal
    to the front. `buckets` is scratch of 2**_MOST_BITS + 1 words.
    """
    below = 0
    while True:
        least, most, total = _HIGHEST, _LOWEST, 0
        for i in range(n):
            least, most = min(least, pairs[2 * i]), max(most, pairs[2 * i])
            total += pairs[2 * i + 1]
        if least == most:
            return least, below + total
        bits = max(min(bit_length(n), _MOST_BITS), 3)
        shift = max(bit_length((most >> 1) - (least >> 1)) + 1 - bits, 0)
        clear(buckets, _bucket_of(most, least, shift) + 1)
        for i in range(n):
            buckets[_bucket_of(pairs[2 * i], least, shift)] += pairs[2 * i + 1]
        chosen, n_kept = 0, 0
        while below + buckets[chosen] < goal:
            below, chosen = below + buckets[chosen], chosen + 1
        for i in range(n):
            if _bucket_of(pairs[2 * i], least, shift) == chosen:
                kept = load(_PAIR, pairs, i)
                store(pairs, i, load(_PAIR, pairs, n_kept))
                store(pairs, n_kept, kept)
                n_kept += 1
        n = n_kept


@inlined
def _list_residuals(work: Workspace, node: GrowingNode, pairs: Pointer[int]) -> int:
    """Write a pair for each seen row of a node, and return their total weight."""
    rows, numbers, total = work.rows, at(work.order.rows, node.seen.start), 0
    for i in range(node.total.count):
        prefetch(rows.y, numbers[i + AHEAD])
        prefetch(rows.scores, numbers[i + AHEAD])
        row = numbers[i]
        weight = integer_weight(
            work, rows.weights[row] * rows.weight_unit if rows.is_weighted else 1.0
        )
        pairs[2 * i], pairs[2 * i + 1] = ordered(rows.y[row] - rows.scores[row]), weight
        total += weight
    return total


@stage
def refit_task(work: Workspace, task: int, n_tasks: int, thread: int) -> None:
    """Write the quantiles of some leaves to their values, and their weights to the leader's sums.

    The rows' wide integers have served their purpose, and their memory takes the residuals.
    """
    leaves, buckets = work.leaves, search_scratch(work.words, work.bytes, thread).block.stats
    for leaf in range(task, work.state[0].n_leaves, n_tasks):
        node = work.nodes[leaves.nodes[leaf]]
        pairs, n = at(work.integers.wide, 2 * node.seen.start), node.total.count
        total = leaves.sums[leaf * LEAF_WORDS + 2] = _list_residuals(work, node, pairs)
        if n == 0:
            leaves.values[leaf] = 0.0
            continue
        goal, slack = as_int(work.plan.quantile * real(total)), total >> QUANTILE_SLACK_SHIFT
        low, reached = select(pairs, n, max(goal - slack, 1), buckets)
        high, past = low, min(goal + slack + 1, total)
        if reached < past:
            high, _ = select(pairs, n, past, buckets)
        middle = unordered(low) * 0.5 + unordered(high) * 0.5
        leaves.values[leaf] = work.limits.learning_rate * middle
