"""Cut a grown tree back by `min_impurity_decrease`, `max_leaf_nodes` and `ccp_alpha`.

A node's split depends on none of these, so removing splits afterwards gives the tree that
applying them during growth would give. Each rule clears entries of `split`, a flag per node.
"""

import heapq
from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Flags, Floats, Integers
from gpuforest.core.criteria import Criterion
from gpuforest.core.jit import compiled
from gpuforest.core.summation import pairwise_sum
from gpuforest.model.nodes import NO_NODE, NodeTable
from gpuforest.model.tree import Tree

# A decrease this close to its limit counts as equal to it. That makes an alpha taken from
# `pruning_path` cut the branch that it came from, though the two add in different orders.
_ROUNDING = 1e-11


class Pruning(NamedTuple):
    min_impurity_decrease: float = 0.0
    max_leaves: int | None = None
    ccp_alpha: float = 0.0


NO_PRUNING = Pruning()


def prune(
    tree: Tree, criterion: Criterion, pruning: Pruning, cap: int | None = None
) -> Tree | None:
    """The pruned tree, or None if it needs splits below `cap`, where growth was stopped early."""
    if pruning == NO_PRUNING:
        return tree
    nodes = NodeTable(tree.internal_nodes)
    rated = tree.leaves.impurities(nodes, criterion)
    split, decrease, unknown = ~nodes.is_leaf, rated.decrease, np.zeros_like(nodes.is_leaf)
    if cap is not None:
        # Such a leaf might split, and at best would lose all its impurity.
        unknown = nodes.is_leaf & (nodes.depth == cap) & (rated.error > 0)
        at_best = rated.error * (1 + _ROUNDING)
        split, decrease = split | unknown, np.where(unknown, at_best, decrease)
    split &= decrease >= rated.scaled(pruning.min_impurity_decrease) * (1 - _ROUNDING)
    if pruning.max_leaves is not None:
        split = _best_first(nodes.right, split, decrease, pruning.max_leaves - 1)
    _drop_orphans(nodes.parent, split)
    if (split & unknown).any():
        return None
    if pruning.ccp_alpha:
        alpha = rated.scaled(pruning.ccp_alpha) * (1 + _ROUNDING)
        _drop_unprofitable(nodes.right, split, decrease, alpha)
        _drop_orphans(nodes.parent, split)
    return _rebuild(tree, nodes, split, criterion)


def pruning_path(tree: Tree, criterion: Criterion) -> tuple[Floats, Floats]:
    """Each `ccp_alpha` at which the tree shrinks, and the impurity of its leaves from then on."""
    nodes = NodeTable(tree.internal_nodes)
    rated = tree.observed.impurities(nodes, criterion)
    alphas, losses = _weakest_links(nodes.right, nodes.parent, rated.decrease)
    alphas = np.minimum.accumulate(alphas)  # They descend already, but for rounding.
    errors = np.cumsum(np.append(pairwise_sum(rated.error[nodes.leaves]), losses[::-1]))
    return rated.unscaled(np.append(0.0, alphas[::-1])), rated.unscaled(errors)


def _rebuild(tree: Tree, nodes: NodeTable, split: Flags, criterion: Criterion) -> Tree:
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
    places = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    return tree.with_categories(counts, tree.members[places])


@compiled
def _drop_orphans(parent: Integers, split: Flags) -> None:
    for node in range(1, len(parent)):
        split[node] &= split[parent[node]]


@compiled
def _best_first(right: Integers, split: Flags, decrease: Floats, n_splits: int) -> Flags:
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


@compiled
def _drop_unprofitable(right: Integers, split: Flags, decrease: Floats, alpha: float) -> None:
    """Keep the subtree of least impurity + alpha * leaves; of several, the smallest."""
    profit = np.zeros(len(right))
    for node in range(len(right) - 1, -1, -1):
        if split[node]:
            profit[node] = max(decrease[node] - alpha + profit[node + 1] + profit[right[node]], 0.0)
            split[node] = profit[node] > 0


@compiled
def _weakest_links(right: Integers, parent: Integers, decrease: Floats) -> tuple[Floats, Floats]:
    """Group the splits that are pruned together: each group's alpha and decrease, last first.

    The group with the highest mean decrease cannot go before the group above it, so it joins
    that one. If that one is closed, or there is none, it is closed in its turn.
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
