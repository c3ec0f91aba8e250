"""Cut a grown tree back by `min_impurity_decrease`, `max_leaf_nodes` and `ccp_alpha`.

A node's split depends on none of these, so removing splits afterwards gives the tree that
applying them during growth would give. Each rule clears entries of `split`, a flag per node.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.constants import MAX_CLASSES
from gpuforest.core.criteria import Criterion
from gpuforest.core.jit import compiled
from gpuforest.model.nodes import NO_NODE, NodeTable, class_weights, node_table
from gpuforest.model.tree import Tree

# A decrease this close to its limit counts as equal to it. That makes an alpha taken from
# `pruning_path` cut the branch that it came from, though the two add in different orders.
_ROUNDING = 1e-11


class Pruning(NamedTuple):
    min_impurity_decrease: float = 0.0
    max_leaves: int | None = None
    ccp_alpha: float = 0.0


def prune(
    tree: Tree, criterion: Criterion, pruning: Pruning, cap: int | None = None
) -> Tree | None:
    """The pruned tree, or None if it needs splits below `cap`, where growth was stopped early."""
    if pruning == Pruning():
        return tree
    table = node_table(tree, criterion)
    right, parent, depth = table.layout
    is_leaf = table.layout.is_leaf
    split, decrease = ~is_leaf, table.decrease
    unknown = np.zeros_like(split)
    if cap is not None:
        # Such a leaf might split, and at best would lose all its impurity.
        unknown = is_leaf & (depth == cap) & (table.error > 0)
        at_best = table.error * (1 + _ROUNDING)
        split, decrease = split | unknown, np.where(unknown, at_best, decrease)
    split &= decrease >= table.scaled(pruning.min_impurity_decrease) * (1 - _ROUNDING)
    if pruning.max_leaves is not None:
        split = _best_first(right, split, decrease, pruning.max_leaves - 1)
    _drop_orphans(parent, split)
    if (split & unknown).any():
        return None
    if pruning.ccp_alpha:
        _drop_unprofitable(
            right, split, decrease, table.scaled(pruning.ccp_alpha) * (1 + _ROUNDING)
        )
        _drop_orphans(parent, split)
    return _rebuild(tree, table, split)


def pruning_path(
    tree: Tree, criterion: Criterion
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each `ccp_alpha` at which the tree shrinks, and the impurity of its leaves from then on."""
    table = node_table(tree, criterion)
    alphas, losses = _weakest_links(table.layout.right, table.layout.parent, table.decrease)
    in_leaves = table.error[table.layout.is_leaf].sum()
    alphas = np.minimum.accumulate(alphas)  # They descend already, but for rounding.
    errors = np.cumsum(np.append(in_leaves, losses[::-1]))
    return table.unscaled(np.append(0.0, alphas[::-1])), table.unscaled(errors)


def _rebuild(tree: Tree, table: NodeTable, split: NDArray[np.bool_]) -> Tree:
    right, parent, _ = table.layout
    was_leaf = table.layout.is_leaf
    is_leaf = ~split & (split[parent] | (parent == NO_NODE))
    leaves_so_far = np.cumsum(is_leaf)
    kept = np.flatnonzero(split)
    branches = tree.branches[split[~was_leaf]]
    branches["left_leaves"] = leaves_so_far[right[kept] - 1] - leaves_so_far[kept]
    tree = tree._replace(branches=branches)
    if len(tree.first):
        tree = _merge_leaf_classes(tree, leaves_so_far[was_leaf] - 1)
    else:
        tree = tree._replace(value=table.mean[is_leaf], variance=table.variance[is_leaf])
    n_rows = table.n_rows[is_leaf].astype(np.uint32)
    return tree._replace(n_rows=n_rows, weight=table.weight[is_leaf])


def _merge_leaf_classes(tree: Tree, new_leaf: NDArray[np.int64]) -> Tree:
    """Replace the class lists by those of merged leaves. Leaf i goes into new_leaf[i]."""
    old_leaf, weight = class_weights(tree)
    keys, entry = np.unique(new_leaf[old_leaf] * MAX_CLASSES + tree.label, return_inverse=True)
    leaf, label = np.divmod(keys, MAX_CLASSES)
    merged = np.bincount(entry, weight)
    return tree._replace(
        value=merged / np.bincount(leaf, merged)[leaf],
        first=np.searchsorted(leaf, np.arange(new_leaf[-1] + 2)).astype(np.uint32),
        label=label.astype(np.uint16),
    )


@compiled
def _drop_orphans(parent: NDArray, split: NDArray) -> None:
    for node in range(1, len(parent)):
        split[node] &= split[parent[node]]


@compiled
def _best_first(right: NDArray, split: NDArray, decrease: NDArray, n_splits: int) -> NDArray:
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
def _drop_unprofitable(right: NDArray, split: NDArray, decrease: NDArray, alpha: float) -> None:
    """Keep the subtree of least impurity + alpha * leaves; of several, the smallest."""
    profit = np.zeros(len(right))
    for node in range(len(right) - 1, -1, -1):
        if split[node]:
            profit[node] = max(decrease[node] - alpha + profit[node + 1] + profit[right[node]], 0.0)
            split[node] = profit[node] > 0


@compiled
def _weakest_links(right: NDArray, parent: NDArray, decrease: NDArray) -> tuple[NDArray, NDArray]:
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
