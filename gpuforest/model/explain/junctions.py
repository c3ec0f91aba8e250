r"""The nodes that a tree's SHAP walks visit, listed so that a GPU can take a level at a time.

A *junction* is an internal node in one pass of one walk; covers.py explains walks, passes, quads
and slots. The probability of reaching a junction depends only on its parent, and its expected leaf
only on its children, so the junctions of a level can all be worked out at once. Each gives a *term*
for each quad of its points: what it adds to its feature's SHAP value.

Only the sums of those terms depend on an order. So the terms of one feature and output form a
*run*, in which they lie as the walk would add them: children before parents, left before right.
Here a and a' test one feature, and b and b' another:

        a               Junctions, by level:  a | b a' | b'
       / \              The run of a:         a' a
      b   a'            The run of b:         b b'
           \
            b'
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Integers, Records
from gpuforest.core.jit import allocating, inlined
from gpuforest.model.explain.covers import TreeCovers
from gpuforest.model.tree import Tree

# Marks a child under which the pass visits no leaf. Its expected leaf is zero.
NOT_LISTED = -(2**31)
JUNCTION = np.dtype(
    [
        ("internal_node", "i4"),
        ("is_late", "i4"),  # 0 in the early pass, and 1 in the late one.
        ("first_term", "i4"),  # The index of its first term among the tree's terms.
        ("earlier", "i4"),  # The last junction above it on its feature, if there is one.
        # A child is a junction's first term, or ~entry for a listed leaf, or NOT_LISTED.
        ("left", "i4"),
        ("right", "i4"),
    ],
    align=True,
)
# What a pass remembers of a junction while it is in that subtree: the leaf after the subtree's last
# (`stop`), the junction's index (`number`), and its left child, encoded as in JUNCTION.
_ON_PATH = np.dtype([(name, "i8") for name in ("internal_node", "stop", "number", "left")])


class TreeJunctions(NamedTuple):
    """The junctions of all of one tree's walks, and the layout of their terms."""

    depth: int
    n_runs: int
    junctions: Records  # A JUNCTION each, level by level.
    level_starts: Integers  # Each level's first junction, and then the count of all.
    # Each run's first term, and then the count of all. Runs are ordered by slot, then by output.
    run_starts: Integers


class _Lists(NamedTuple):
    """Where the passes write their junctions. If `junctions` is empty, they are only counted."""

    junctions: Records
    next_on_level: Integers  # By level: the index of the next junction, or the count so far.
    next_in_run: Integers  # By run: the index of the next term, or the count so far.


def junctions_of(tree: Tree, covers: TreeCovers) -> TreeJunctions:
    """Return the internal nodes that SHAP visits in a tree, listed level by level for a GPU.

    For each output, SHAP makes two passes over the tree: one to the leaves that need few
    integration points, and one to the rest. A node is listed, as a *junction*, for each output and
    pass that visits it. One sweep counts them, and a second lists them.
    """
    n_runs = covers.n_slots * (len(covers.first) // 2)
    level_starts, run_starts = np.zeros(covers.depth + 1, np.int64), np.zeros(n_runs + 1, np.int64)
    lists = _Lists(np.empty(0, JUNCTION), level_starts[1:], run_starts[1:])
    if covers.depth:
        left_leaves = tree.internal_nodes["left_leaves"].astype(np.int32)
        _list_passes(left_leaves, covers, lists)
        level_starts, run_starts = level_starts.cumsum(), run_starts.cumsum()
        lists = _Lists(np.empty(level_starts[-1], JUNCTION), level_starts.copy(), run_starts.copy())
        _list_passes(left_leaves, covers, lists)
    return TreeJunctions(covers.depth, n_runs, lists.junctions, level_starts, run_starts)


@allocating
def _list_passes(left_leaves: NDArray[np.int32], covers: TreeCovers, lists: _Lists) -> None:
    """Add to `lists` a junction, or record of an internal node, for each node that each of SHAP's
    passes over a tree visits. If `lists.junctions` is empty, only count them.

    Each output has two passes, to the leaves that need few integration points and to the rest. A
    pass without leaves is skipped. `left_leaves` has the number of leaves on each node's left.
    """
    path = np.zeros(covers.depth + 1, _ON_PATH)  # Level 0 stands for the root's parent.
    for number in range(len(covers.first) - 1):
        if covers.first[number] < covers.first[number + 1]:
            _list_pass(left_leaves, covers, number, path, lists)


@inlined
def _list_pass(
    left_leaves: NDArray[np.int32], covers: TreeCovers, number: int, path: Records, lists: _Lists
) -> None:
    """Add to `lists` a junction, or record of an internal node, for each node that one of SHAP's
    passes over a tree visits. The pass's `number` is 2 * output + is_late.

    The pass goes to the leaves in `covers.leaf`, from index `covers.first[number]` up to the next
    pass's. The tree is traversed in preorder, without the subtrees that have none of those. The
    current subtree has the leaves from `start` to `stop`, and `listed` is the pass's next leaf.
    `path` is scratch for the nodes above, by level.
    """
    n_leaves, entry = len(left_leaves) + 1, covers.first[number]
    level, internal_node, start, stop = 0, 0, 0, n_leaves
    while True:
        listed = covers.leaf[entry] if entry < covers.first[number + 1] else n_leaves
        while stop - start > 1 and listed < stop:
            entered = path[level + 1]
            entered.internal_node, entered.stop, entered.number = (
                internal_node,
                stop,
                lists.next_on_level[level],
            )
            lists.next_on_level[level] += 1
            level, internal_node, stop = (
                level + 1,
                internal_node + 1,
                start + left_leaves[internal_node],
            )
        child = NOT_LISTED
        if listed < stop:
            child, entry = ~entry, entry + 1
        while path[level].stop == stop:
            child, level = _close(covers, number, path, level, child, lists), level - 1
        if level == 0:
            return
        parent = path[level]
        parent.left = child
        internal_node, start, stop = (
            parent.internal_node + left_leaves[parent.internal_node],
            stop,
            parent.stop,
        )


@inlined
def _close(
    covers: TreeCovers, number: int, path: Records, level: int, right: int, lists: _Lists
) -> int:
    """Finish the internal node path[level] of a SHAP pass, whose children are both done: reserve
    its terms, write its JUNCTION record unless only counting, and return its first term's index.

    A term is what the node adds to its feature's SHAP value at four integration points. The terms
    of one feature and output lie together in a run, and the node takes the next ones there.
    `number` is the pass's, 2 * output + is_late, and `right` is the right child, encoded as in
    JUNCTION.
    """
    own, output, is_late = path[level], number // 2, number % 2
    cover = covers.covers[own.internal_node]
    run = cover.slot * (len(covers.first) // 2) + output
    first_term = lists.next_in_run[run]
    lists.next_in_run[run] += covers.n_quads if is_late else covers.n_early_quads
    if len(lists.junctions):
        junction = lists.junctions[own.number]
        junction.internal_node, junction.is_late, junction.first_term = (
            own.internal_node,
            is_late,
            first_term,
        )
        junction.earlier = path[cover.earlier // 2].number
        junction.left, junction.right = own.left, right
    return first_term
