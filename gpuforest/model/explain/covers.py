r"""The tables from which both back ends compute SHAP values, and the method that they follow.

The *expected leaf* is what a tree predicts when only some features of a row are known. A split on
an unknown feature sends the row both ways, in the fractions in which it divided the training
weight. A feature's SHAP value is what knowing it adds to the expected leaf, averaged over all
orders in which the features could become known. Take a row that goes left at a and right at b:

                 a                  Known    Expected leaf
           3/4 /   \ 1/4            none     3/4 * (0 + 8) / 2 + 1/4 * 16 =  7   (the bias)
              b     16              a        (0 + 8) / 2                  =  4
        1/2 /   \ 1/2               b        3/4 * 8 + 1/4 * 16           = 10
           0     8 <- the row       both                                     8   (the prediction)

    Feature    If known first    If known second    SHAP value
    a          4 - 7 = -3        8 - 10 = -2        -2.5
    b          10 - 7 = 3        8 - 4 = 4           3.5          and 7 - 2.5 + 3.5 = 8

There are too many orders to try, so the average is computed as an integral. Let each other feature
be known with probability t. A feature's SHAP value is the integral, over t from 0 to 1, of what
knowing it then adds. That is a polynomial whose degree is below the greatest number of features on
a path, so a few Gauss-Legendre *points* (values of t) integrate it exactly. Points are processed in
groups of four, called *quads*.

At an internal node, let c be its *cover*: the product of the weight fractions of the edges above it
that leave a split on the same feature, or 1 if there are none. A row is *off the path* (`DIVERGED`
in code) if it goes the other way at one of those splits. With u = t + c(1 - t), and c_s = c times
the fraction of side s, the node takes side s with the probability

    (t + c_s(1 - t)) / u   if the row goes that way,
    c_s(1 - t) / u         if it goes the other way,
    the fraction of s      if it is off the path.

A walk multiplies these probabilities on its way down, and forms each node's expected leaf on its
way up. Unless the row is off the path, the node adds to its feature, at each point,

    P(reaching the node) * (expected leaf on the row's side - on the other side) * c_other / u**2.

In the example no feature is tested twice, so c = u = 1, and the same values come out:

    Node    Reached with    Row's side    Other side    c_other    Adds     Integral
    a       1               4 + 4t        16            1/4        t - 3    -2.5
    b       (3 + t) / 4     8             0             1/2        t + 3     3.5

Each expected leaf lies between the children's, so rounding errors do not grow with the depth.

A *walk* serves one tree and one output, and enters only subtrees in which some leaf stores a value
for that output. It makes two *passes*: the early one visits most leaves with few points, and the
late one visits those whose paths need more. A *slot* is a feature's number among those that one
tree tests.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers, Records, aligned_empty
from gpuforest.core.constants import GOES_LEFT, GOES_RIGHT, QUAD
from gpuforest.core.intrinsics import pointers
from gpuforest.core.jit import compiled
from gpuforest.core.records import COVER
from gpuforest.core.threads import run_all
from gpuforest.model.explain.explainer import Explainer, credits_of
from gpuforest.model.nodes import NO_NODE, NodeTable, child_fractions
from gpuforest.model.tree import Forest, Tree

# How far it is to the nearest earlier and later trees that have a slot's credit, or 0 if none
# does; and the credit's slot in that later tree. A GPU adds up each credit along these links.
SLOT_LINK = np.dtype(
    [("trees_back", "u4"), ("trees_ahead", "u4"), ("slot_ahead", "u4")], align=True
)


class TreeCovers(NamedTuple):
    """What the SHAP walks need to know of one tree.

    An *entry* is one leaf's value for one output. Pass p (0 for early, 1 for late) of output k
    visits the entries from first[2 * k + p] up to first[2 * k + p + 1], in ascending order of leaf.
    """

    depth: int
    n_slots: int
    n_early_quads: int  # The number of quads of points in the early pass.
    n_quads: int  # The number in the late pass, which is at least as great.
    covers: Records  # A COVER for each internal node.
    features: NDArray[np.int32]  # The feature of each slot.
    credits: Integers  # Where each slot's SHAP values are added: see `Explainer`.
    links: Records  # A SLOT_LINK for each slot.
    points: Floats  # For each pass, the values of t and then their weights.
    first: Integers
    leaf: NDArray[np.int32]  # The leaf of each entry.
    value: Floats  # The value of each entry.


def covers_of(forest: Forest, n_threads: int) -> Explainer[TreeCovers]:
    """Return the tables from which back ends compute a forest's SHAP values: a `TreeCovers` for
    each tree, and the bias, which is the prediction when no feature is known."""
    tasks = [(forest, index) for index in range(len(forest.trees))]
    explainer = Explainer(
        forest, run_all(_of_tree, tasks, n_threads), is_first_implied=forest.n_classes > 0
    )
    _link_slots(explainer.trees)
    return explainer


def _link_slots(trees: Sequence[TreeCovers]) -> None:
    """Fill in every tree's `links`, along which a GPU adds up each feature's SHAP values.

    A tree has a slot for each feature that it tests. The slot's link tells how far it is to the
    nearest earlier and later trees that test the same feature for the same outputs (0 if none
    does), and which slot the feature has in the later one.
    """
    n_slots = np.array([tree.n_slots for tree in trees])
    starts, tree_of = n_slots.cumsum() - n_slots, np.arange(len(trees)).repeat(n_slots)
    features = np.concatenate([tree.credits for tree in trees])
    order = features.argsort(kind="stable")
    is_linked = np.diff(features[order]) == 0
    earlier, later = order[:-1][is_linked], order[1:][is_linked]
    links = np.zeros(len(features), SLOT_LINK)
    links["trees_back"][later] = links["trees_ahead"][earlier] = tree_of[later] - tree_of[earlier]
    links["slot_ahead"][earlier] = later - starts[tree_of[later]]
    for tree, start in zip(trees, starts, strict=True):
        tree.links[:] = links[start : start + tree.n_slots]


def _of_tree(forest: Forest, index: int) -> tuple[TreeCovers, Floats]:
    """Return the tables from which one tree's SHAP values are computed, and the tree's bias.

    The tables' `links` to other trees are still to be filled in. The bias is the mean of the
    leaves' values by training weight, for each output. If the leaves hold medians, that is not the
    root's value.
    """
    tree = forest.trees[index]
    nodes, n_outputs = NodeTable(tree.internal_nodes), forest.leaf_width
    covers, reach = np.empty(len(tree.internal_nodes), COVER), np.empty(tree.n_leaves)
    features, n_tested = np.empty(len(covers), np.int32), np.empty(len(reach))
    n_slots = _give_slots(tree.features, np.zeros(forest.n_features, np.int32), covers, features)
    features = features[:n_slots].copy()
    weight = nodes.add_up(tree.leaves.weight)
    path = _new_path(int(nodes.depth.max()) + 2, n_slots)
    _trace(nodes.right, nodes.depth, weight, path, covers, reach, n_tested)
    needed = _count_quads(n_tested)
    quads = _early_quads(needed), int(needed.max())

    leaf, output, value = _entries(tree, n_outputs)
    bias = np.bincount(output, reach[leaf] * value, n_outputs).astype(np.float64)
    if forest.n_classes:  # The first class is left out: see `Explainer`.
        leaf, value, output = leaf[output > 0], value[output > 0], output[output > 0]
    else:  # Add what the first sum lost to rounding, which matters for targets far from zero.
        bias += np.bincount(output, reach[leaf] * (value - bias[output]), n_outputs)
    is_late = (needed > quads[0])[leaf]
    counts = np.bincount(2 * output.astype(int) + is_late, minlength=2 * n_outputs)
    order, sizes = np.lexsort((is_late, output)), (int(nodes.depth.max()), len(features), *quads)
    entries = np.append(0, counts.cumsum()), leaf[order], value[order]
    links, points = np.empty(len(features), SLOT_LINK), _points_of_passes(*quads)
    credits = credits_of(features, forest, index)
    return TreeCovers(*sizes, covers, features, credits, links, points, *entries), bias


def _entries(tree: Tree, n_outputs: int) -> tuple[NDArray[np.int32], NDArray[np.uint16], Floats]:
    """Return three arrays: the leaf, the output and the value of each number that the
    leaves store."""
    listed, leaf = tree.listed(n_outputs), np.arange(tree.n_leaves, dtype=np.int32)
    if len(listed.first):
        return leaf.repeat(np.diff(listed.first)), listed.label, listed.value
    return leaf, np.zeros(tree.n_leaves, np.uint16), listed.value


def _count_quads(n_tested: Floats) -> Integers:
    """Return how many quads (groups of four Gauss-Legendre points) each leaf's SHAP integral needs,
    given the number n of distinct features on its path.

    With n / 2 points the integral is exact. Beyond 100 features, 5 * sqrt(n) points are enough: on
    a Bernstein ellipse the integrand is at most (|t| + |1 - t|)**n times the leaves' range, which
    bounds the error of m points by about exp(-2 m**2 / n) of that range. Here that is exp(-50).
    """
    n_points = np.clip(n_tested / 2, 1, np.maximum(5 * np.sqrt(n_tested), 1))
    return np.ceil(n_points / QUAD).astype(np.int64)


def _early_quads(needed: Integers) -> int:
    """Return how many quads (groups of four integration points) the first of SHAP's two passes over
    a tree should use, so that both together are cheapest.

    `needed` is the number that each leaf needs, and leaves that need more than the result are left
    to the second pass. Visiting a node costs about half a quad more than its pass has. A leaf of
    the second pass counts twice, for the internal nodes above it that both passes visit.
    """
    n_early = np.bincount(needed).cumsum()
    cost = np.arange(len(n_early)) + 0.5
    return int(np.argmin(n_early * cost + 2 * (len(needed) - n_early) * cost[-1]))


@functools.cache
def _points_of_passes(*quads: int) -> Floats:
    """Return one aligned array that holds, for each of SHAP's passes over a tree, its
    Gauss-Legendre points and then their weights.

    `quads` has the number of groups of four points in each pass.
    """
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
        """Return estimates of the Legendre polynomial's roots, after more steps towards them."""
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
def _give_slots(
    tested: NDArray[np.uint32],
    slot_after: NDArray[np.int32],
    covers: Records,
    features: NDArray[np.int32],
) -> int:
    """Number the features that a tree tests, in order of first use. Write the feature of each such
    number, or slot, to `features`, and return how many there are.

    `tested` is the feature of each internal node, whose slot is written to `covers`. With slots,
    the memory for a tree's SHAP values does not grow with the features that it never tests.
    `slot_after` is scratch: a zero for each feature of the table.
    """
    n_slots = 0
    for internal_node in range(len(tested)):
        feature = tested[internal_node]
        if not slot_after[feature]:
            features[n_slots] = feature
            slot_after[feature] = n_slots = n_slots + 1
        covers[internal_node].slot = slot_after[feature] - 1
    return n_slots


class _Path(NamedTuple):
    """The path to the current node, by level, with the root on level 1.

    All but the first and the last are of the edge that the path takes from that level.
    """

    internal_nodes: Integers
    n_above: Integers  # The distinct features so far.
    cover: Floats  # That of the node's feature.
    reached: Floats  # The fraction of the tree's weight.
    latest: Integers  # By slot: the path's last edge on that feature, encoded as `Cover.earlier`.


def _new_path(n_levels: int, n_slots: int) -> _Path:
    """Return the path to the root, with room for so many levels and slots."""
    integers, floats = np.zeros((2, n_levels), np.int64), np.ones((2, n_levels))
    return _Path(integers[0], integers[1], floats[0], floats[1], np.zeros(n_slots, np.int64))


@compiled
def _trace(
    right: Integers,
    depth: Integers,
    weight: Floats,
    scratch: _Path,
    covers: Records,
    reach: Floats,
    n_tested: Floats,
) -> None:
    """Go through a tree in preorder, and fill in the weight fractions that SHAP values need.

    `right`, `depth` and `weight` give each node's right child, depth and training weight. `covers`
    has a record for each internal node, whose `slot` already numbers its feature.
    It gets `share`, the fraction of the node's weight that goes left; `cover`, the product of the
    fractions of the edges above it that test the same feature; and `earlier`, the last of those
    edges as 2 * level + side, or 0.

    For each leaf, `reach` gets its fraction of the tree's weight, and `n_tested` the number of
    distinct features on its path.
    """
    path, n_above, cover, reached, latest = pointers(scratch)
    depth, covers = pointers(depth), pointers(covers)
    index = leaf = 0  # The numbers of the next internal node and the next leaf.
    for node in range(len(right)):
        level = depth[node]
        if level:
            for left_behind in range(depth[node - 1], level - 1, -1):
                latest[covers[path[left_behind]].slot] = covers[path[left_behind]].earlier
            above, side = covers[path[level]], GOES_LEFT if level > depth[node - 1] else GOES_RIGHT
            fraction = above.share if side == GOES_LEFT else 1.0 - above.share
            latest[above.slot] = 2 * level + side
            cover[level], reached[level] = above.cover * fraction, reached[level - 1] * fraction
            n_above[level] = n_above[level - 1] + (above.earlier == 0)
        if right[node] == NO_NODE:
            reach[leaf], n_tested[leaf], leaf = reached[level], n_above[level], leaf + 1
        else:
            own, path[level + 1], index = covers[index], index, index + 1
            own.share, own.earlier = child_fractions(weight, node, right[node])[0], latest[own.slot]
            own.cover = cover[own.earlier // 2]
