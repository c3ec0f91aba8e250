"""What SHAP values need of a tree: how the training weight parts at each branch.

Let each feature of a row be known with probability t, and let a branch on an unknown feature send
the row both ways, as it did the weight. A feature's Shapley value is the integral, over t from 0
to 1, of what knowing it adds to the expected leaf. That is a polynomial of a degree below the
most features on a path, so a few Gauss-Legendre points integrate it exactly.

At a branch, let c be its *cover*: the product of the shares of the earlier edges on its path that
test its feature. A row has *strayed* if it would have left the path at one of those. With
u = t + c(1 - t), and c_s = c times the share of side s, the branch takes side s with the odds

    (t + c_s(1 - t)) / u   if the row goes that way,
    c_s(1 - t) / u         if it goes the other way,
    the share of s         if it has strayed.

A walk multiplies the odds on its way down, and forms each node's expected leaf on its way up.
Unless the row has strayed, the branch adds to its feature, at each point,

    the odds of reaching it * (its side's expected leaf - the other's) * c_other / u**2.

Each expected leaf lies between the children's, so rounding errors do not grow with the depth.

A *walk* serves one tree and one output, and enters only subtrees in which that output is listed.
It passes twice: to most leaves with few points, and then to those whose paths need more.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers, Records, aligned_empty
from gpuforest.core.constants import GOES_LEFT, GOES_RIGHT, QUAD
from gpuforest.core.jit import compiled
from gpuforest.core.records import COVER
from gpuforest.core.threads import run_all
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.nodes import NO_NODE, NodeTable, sides
from gpuforest.model.tree import Forest, Tree

# How far it is to the nearest earlier and later trees that test a slot's feature, or 0 if none
# does; and the feature's slot in that later tree. A GPU adds up each feature along these links.
SLOT_LINK = np.dtype(
    [("trees_back", "u4"), ("trees_ahead", "u4"), ("slot_ahead", "u4")], align=True
)


class TreeCovers(NamedTuple):
    """Pass p of output k has the entries from first[2 * k + p] on, in ascending order of leaf."""

    depth: int
    n_slots: int
    n_early_quads: int  # Of points, in the first pass.
    n_quads: int  # In the second.
    covers: Records  # A COVER for each branch.
    features: NDArray[np.int32]  # By slot: those that the tree tests.
    links: Records  # A SLOT_LINK for each slot.
    points: Floats  # For each pass, the values of t and then their weights.
    first: Integers
    leaf: NDArray[np.int32]
    value: Floats


def covers_of(forest: Forest, n_threads: int) -> Explainer[TreeCovers]:
    tasks = [(tree, forest) for tree in forest.trees]
    explainer = Explainer(
        run_all(_of_tree, tasks, n_threads), is_first_implied=forest.n_classes > 0
    )
    _link_slots(explainer.trees)
    return explainer


def _link_slots(trees: Sequence[TreeCovers]) -> None:
    """Fill in the links of each tree's slots."""
    n_slots = np.array([tree.n_slots for tree in trees])
    starts, tree_of = n_slots.cumsum() - n_slots, np.arange(len(trees)).repeat(n_slots)
    features = np.concatenate([tree.features for tree in trees])
    order = features.argsort(kind="stable")
    is_linked = np.diff(features[order]) == 0
    earlier, later = order[:-1][is_linked], order[1:][is_linked]
    links = np.zeros(len(features), SLOT_LINK)
    links["trees_back"][later] = links["trees_ahead"][earlier] = tree_of[later] - tree_of[earlier]
    links["slot_ahead"][earlier] = later - starts[tree_of[later]]
    for tree, start in zip(trees, starts, strict=True):
        tree.links[:] = links[start : start + tree.n_slots]


def _of_tree(tree: Tree, forest: Forest) -> tuple[TreeCovers, Floats]:
    """Also gives the expected leaf when nothing is known. Of medians, that is not the root's."""
    nodes, n_outputs = NodeTable(tree.internal_nodes), forest.n_outputs
    covers, reach = np.empty(len(tree.internal_nodes), COVER), np.empty(tree.n_leaves)
    features, n_tested = _give_slots(tree.features, forest.n_features, covers), np.empty(len(reach))
    weight = nodes.add_up(tree.leaves.weight)
    _trace(nodes.right, nodes.depth, weight, len(features), covers, reach, n_tested)
    needed = _count_quads(n_tested)
    quads = _early_quads(needed), int(needed.max())

    leaf, output, value = _entries(tree, n_outputs)
    bias = np.bincount(output, reach[leaf] * value, n_outputs).astype(np.float64)
    if forest.n_classes:  # The first is implied.
        leaf, value, output = leaf[output > 0], value[output > 0], output[output > 0]
    else:  # Once more, for targets far from zero.
        bias += np.bincount(output, reach[leaf] * (value - bias[output]), n_outputs)
    is_late = (needed > quads[0])[leaf]
    counts = np.bincount(2 * output.astype(int) + is_late, minlength=2 * n_outputs)
    order, sizes = np.lexsort((is_late, output)), (int(nodes.depth.max()), len(features), *quads)
    entries = np.append(0, counts.cumsum()), leaf[order], value[order]
    links, points = np.empty(len(features), SLOT_LINK), _points_of_passes(*quads)
    return TreeCovers(*sizes, covers, features, links, points, *entries), bias


def _entries(tree: Tree, n_outputs: int) -> tuple[NDArray[np.int32], NDArray[np.uint16], Floats]:
    """The leaf, the output and the value of each number that the leaves list."""
    listed, leaf = tree.listed(n_outputs), np.arange(tree.n_leaves, dtype=np.int32)
    if len(listed.first):
        return leaf.repeat(np.diff(listed.first)), listed.label, listed.value
    return leaf, np.zeros(tree.n_leaves, np.uint16), listed.value


def _count_quads(n_tested: Floats) -> Integers:
    """Half as many points as features are exact. Beyond 100 features fewer do: on a Bernstein
    ellipse the integrand is at most (|t| + |1 - t|)**n times the leaves' range, which bounds the
    error of m points by about exp(-2 m**2 / n) of that range. Here that is exp(-50)."""
    n_points = np.clip(n_tested / 2, 1, np.maximum(5 * np.sqrt(n_tested), 1))
    return np.ceil(n_points / QUAD).astype(np.int64)


def _early_quads(needed: Integers) -> int:
    """Those that cost least. A branch costs about half a quad more than it has, and a late leaf
    counts twice, for the branches above it that both passes take."""
    n_early = np.bincount(needed).cumsum()
    cost = np.arange(len(n_early)) + 0.5
    return int(np.argmin(n_early * cost + 2 * (len(needed) - n_early) * cost[-1]))


@functools.cache
def _points_of_passes(*quads: int) -> Floats:
    points = aligned_empty(2 * QUAD * sum(quads), np.float64)
    return np.concatenate([own for n in quads for own in _points(QUAD * n)], out=points)


@functools.cache
def _points(n: int) -> tuple[Floats, Floats]:
    """Return the n Gauss-Legendre points between 0 and 1, and their weights, for an even n.

    The roots of the Legendre polynomial are first found to eight decimals, which forgets how this
    machine rounds a cosine. Only arithmetic follows, whose bits are the same everywhere.
    """
    degrees = np.arange(n + 1)
    polynomial = np.where(degrees == n, 1.0, 0.0)
    slope = np.where(degrees % 2, 2.0 * degrees + 1, 0.0)[:n]

    def refined(roots: Floats, n_steps: int) -> Floats:
        for _ in range(n_steps):  # Of Newton's method.
            roots = roots - _legendre_series(polynomial, roots) / _legendre_series(slope, roots)
        return roots

    guesses = -np.cos(np.pi * (degrees[:n] + 0.75) / (n + 0.5))
    roots = refined(refined(guesses, 5).round(8), 3)
    slopes = _legendre_series(slope, roots)
    return (1 + roots) / 2, 1 / ((1 - roots) * (1 + roots) * (slopes * slopes))


def _legendre_series(coefficients: Floats, x: Floats) -> Floats:
    """Return the sum of coefficients[k] * P_k(x), by Clenshaw's recurrence.

    NumPy has this too, but the order of its operations differs between versions.
    """
    lower, upper = coefficients[-2:]  # The factors of P_(k-1) and P_k, once all above are gone.
    for k in range(len(coefficients) - 1, 1, -1):
        lower, upper = (
            coefficients[k - 2] - upper * ((k - 1) / k),
            lower + upper * x * ((2 * k - 1) / k),
        )
    return lower + upper * x


@compiled
def _give_slots(tested: NDArray[np.uint32], n_features: int, covers: Records) -> NDArray[np.int32]:
    """Number the tree's own features, so that a walk's memory does not grow with the others."""
    slot_after = np.zeros(n_features, np.int32)
    features, n_slots = np.empty(len(tested), np.int32), 0
    for internal_node, feature in enumerate(tested):
        if not slot_after[feature]:
            features[n_slots] = feature
            slot_after[feature] = n_slots = n_slots + 1
        covers[internal_node].slot = slot_after[feature] - 1
    return features[:n_slots].copy()


@compiled
def _trace(
    right: Integers,
    depth: Integers,
    weight: Floats,
    n_slots: int,
    covers: Records,
    reach: Floats,
    n_tested: Floats,
) -> None:
    """Fill in the covers, each leaf's share of the weight, and the features on its path."""
    n_levels = depth.max() + 2
    # By level, of the path to the node: its branch, and what holds below the edge that it takes.
    path, n_above = np.zeros(n_levels, np.int64), np.zeros(n_levels, np.int64)
    cover, reached = np.ones(n_levels), np.ones(n_levels)
    latest = np.zeros(n_slots, np.int64)  # By slot: its last edge, as in COVER.
    internal_node = leaf = 0
    for node in range(len(right)):
        level = depth[node]
        if level:
            for left_behind in range(depth[node - 1], level - 1, -1):
                latest[covers[path[left_behind]].slot] = covers[path[left_behind]].earlier
            above, side = covers[path[level]], GOES_LEFT if level > depth[node - 1] else GOES_RIGHT
            share = above.share if side == GOES_LEFT else 1.0 - above.share
            latest[above.slot] = 2 * level + side
            cover[level], reached[level] = above.cover * share, reached[level - 1] * share
            n_above[level] = n_above[level - 1] + (above.earlier == 0)
        if right[node] == NO_NODE:
            reach[leaf], n_tested[leaf], leaf = reached[level], n_above[level], leaf + 1
        else:
            own, path[level + 1], internal_node = (
                covers[internal_node],
                internal_node,
                internal_node + 1,
            )
            own.share, own.earlier = sides(weight, node, right[node])[0], latest[own.slot]
            own.cover = cover[own.earlier // 2]
