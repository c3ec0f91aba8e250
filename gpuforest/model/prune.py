"""Prune a grown tree by `min_impurity_decrease`, `max_leaf_nodes` and `ccp_alpha`.

A node's split depends on none of these, so removing splits afterwards gives the tree that
applying them during growth would give. Each rule clears entries of `split`, a flag per node.
"""

import heapq
from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Flags, Floats, Integers
from gpuforest.core.criteria import Criterion
from gpuforest.core.jit import allocating, compiled
from gpuforest.core.summation import pairwise_sum
from gpuforest.model.nodes import NO_NODE, NodeTable
from gpuforest.model.tree import Tree

# A decrease this close to its limit counts as equal to it. That makes an alpha taken from
# `pruning_path` prune the split that it came from, though the two add in different orders.
_ROUNDING = 1e-11


class Pruning(NamedTuple):
    """The estimator's three pruning parameters. The defaults prune nothing."""

    min_impurity_decrease: float = 0.0
    max_leaves: int | None = None
    ccp_alpha: float = 0.0


NO_PRUNING = Pruning()


def prune(
    tree: Tree, criterion: Criterion, pruning: Pruning, cap: int | None = None
) -> Tree | None:
    """Return the tree without the splits that the pruning parameters remove.

    `cap` is the depth at which growth was stopped early, if it was. If the pruned tree might have
    splits deeper than that, return None, and the caller must grow the tree deeper.
    """
    if pruning == NO_PRUNING:
        return tree
    nodes = NodeTable(tree.internal_nodes)
    impurities = tree.leaves.impurities(nodes, criterion)
    split, decrease, unknown = ~nodes.is_leaf, impurities.decrease, np.zeros_like(nodes.is_leaf)
    if cap is not None:
        # An impure leaf at the cap might split, and at best would lose all its impurity.
        unknown = nodes.is_leaf & (nodes.depth == cap) & (impurities.error > 0)
        at_best = impurities.error * (1 + _ROUNDING)
        split, decrease = split | unknown, np.where(unknown, at_best, decrease)
    split &= decrease >= impurities.scaled(pruning.min_impurity_decrease) * (1 - _ROUNDING)
    if pruning.max_leaves is not None:
        split = _best_first(nodes.right, split, decrease, pruning.max_leaves - 1)
    _drop_orphans(nodes.parent, split)
    if (split & unknown).any():
        return None
    if pruning.ccp_alpha:
        alpha = impurities.scaled(pruning.ccp_alpha) * (1 + _ROUNDING)
        _drop_unprofitable(nodes.right, split, decrease, alpha)
        _drop_orphans(nodes.parent, split)
    return _with_splits(tree, nodes, split, criterion)


def pruning_path(tree: Tree, criterion: Criterion) -> tuple[Floats, Floats]:
    """Return the values of `ccp_alpha` at which the tree shrinks, ascending from 0, and the total
    impurity of its leaves from each value on."""
    nodes = NodeTable(tree.internal_nodes)
    impurities = tree.observed.impurities(nodes, criterion)
    alphas, losses = _weakest_links(nodes.right, nodes.parent, impurities.decrease)
    alphas = np.minimum.accumulate(alphas)  # They descend already, but for rounding.
    errors = np.cumsum(np.append(pairwise_sum(impurities.error[nodes.leaves]), losses[::-1]))
    return impurities.unscaled(np.append(0.0, alphas[::-1])), impurities.unscaled(errors)


def _with_splits(tree: Tree, nodes: NodeTable, split: Flags, criterion: Criterion) -> Tree:
    """Return a tree with only the flagged splits. The parent of a flagged node must be flagged.

    Each subtree that is removed is merged into one leaf, and its categories are dropped.
    """
    is_leaf = ~split & (split[nodes.parent] | (nodes.parent == NO_NODE))
    leaves_so_far, (kept,) = is_leaf.cumsum(), split.nonzero()
    internal_nodes = tree.internal_nodes[split[~nodes.is_leaf]]
    internal_nodes["left_leaves"] = leaves_so_far[nodes.right[kept] - 1] - leaves_so_far[kept]
    tree = tree._replace(
        internal_nodes=internal_nodes,
        leaves=tree.leaves.merged(nodes, is_leaf.nonzero()[0], criterion),
    )
    if not len(tree.members):
        return tree
    starts, counts = tree.category_runs
    indices = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    return tree.with_categories(counts, tree.members[indices])


@compiled
def _drop_orphans(parent: Integers, split: Flags) -> None:
    """Clear the `split` flag of every node that has an ancestor without it."""
    for node in range(1, len(parent)):
        split[node] &= split[parent[node]]


@allocating
def _best_first(right: Integers, split: Flags, decrease: Floats, n_splits: int) -> Flags:
    """Return flags for at most `n_splits` of the flagged splits, chosen as best-first growth would.

    From the root on, the next split is always the reachable one with the greatest decrease.
    """
    chosen = np.zeros(len(right), np.bool_)
    frontier = [(-decrease[0], 0)]
    while frontier and n_splits:
        _, node = heapq.heappop(frontier)
        if split[node]:
            chosen[node] = True
            n_splits -= 1
            if right[node] != NO_NODE:
                for child in (node + 1, right[node]):
                    heapq.heappush(frontier, (-decrease[child], child))
    return chosen


@allocating
def _drop_unprofitable(right: Integers, split: Flags, decrease: Floats, alpha: float) -> None:
    """Clear `split` flags to leave the tree with the least impurity + alpha * leaves.

    Among ties, the smallest tree wins. Flags under a cleared one are left for `_drop_orphans`.
    """
    profit = np.zeros(len(right))
    for node in range(len(right) - 1, -1, -1):
        if split[node]:
            profit[node] = max(decrease[node] - alpha + profit[node + 1] + profit[right[node]], 0.0)
            split[node] = profit[node] > 0


@allocating
def _weakest_links(right: Integers, parent: Integers, decrease: Floats) -> tuple[Floats, Floats]:
    """Group the splits that cost-complexity pruning removes together, and return each group's alpha
    and total decrease. The group that is pruned last comes first.

    Each split starts as a group of its own, and the open group with the highest mean decrease is
    taken next. It would outlast the open group above it, which is impossible, so it joins that one.
    If the group above is closed, or there is none, it is closed, and its mean decrease is its
    alpha.
    """
    total, size = decrease.copy(), np.ones(len(right))
    head = np.arange(len(right))  # Union-find: a group is named after its topmost node.
    closed = np.zeros(len(right), np.bool_)
    alphas, losses, n_closed = np.empty(len(right)), np.empty(len(right)), 0
    heap = [(-decrease[node], node) for node in range(len(right)) if right[node] != NO_NODE]
    heapq.heapify(heap)
    while heap:
        key, node = heapq.heappop(heap)
        if closed[node] or head[node] != node or key != -(total[node] / size[node]):
            continue
        above = parent[node]
        while above != NO_NODE and head[above] != above:
            head[above] = head[head[above]]
            above = head[above]
        if above == NO_NODE or closed[above]:
            closed[node] = True
            alphas[n_closed], losses[n_closed] = -key, total[node]
            n_closed += 1
        else:
            head[node] = above
            total[above] += total[node]
            size[above] += size[node]
            heapq.heappush(heap, (-(total[above] / size[above]), above))
    return alphas[:n_closed], losses[:n_closed]
