"""The compiled loop that grows trees.

It goes depth first, from left to right, so that internal nodes come out in preorder. Nodes wait on
a stack. The one on top is either split, and replaced by its two children, or becomes a leaf.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.grow.leaves import close_class_leaf, close_value_leaf
from gpuforest.backends.cpu.grow.samples import Sample
from gpuforest.backends.cpu.split.monotonic import (
    Bounded,
    Constraints,
    bound_children,
    middle_of,
    sign_of_internal_node,
)
from gpuforest.backends.cpu.split.statistics import (
    BY_COUNT,
    Extremes,
    RowSet,
    Scale,
    Stat,
    extremes_of,
    new_scale,
    uncentred,
)
from gpuforest.backends.cpu.split.workspace import Growth, Node, Pending, Workspace, may_split
from gpuforest.backends.cpu.splitters.choice import arrange_leaf, open_tree, split_node
from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.constants import CATEGORY_WORDS, IS_CATEGORICAL, MIN_SPAN
from gpuforest.core.intrinsics import Pointer, as_int, at, if_present, pointers
from gpuforest.core.jit import compiled, inlined, inner, stage
from gpuforest.core.records import Entry, InternalNode, dtype_of
from gpuforest.model.tree import TreeArrays

NO_PARENT = -1


class Progress(Protocol):
    """The counters of `grow`, which carry over from one call to the next."""

    n_roots: int  # The roots that have been started.
    n_pending: int  # The nodes on the stack.
    n_internal_nodes: int  # The index at which the next internal node is written.
    n_leaves: int  # The leaves written so far, in all trees.


PENDING, PROGRESS = dtype_of(Pending, np.int32), dtype_of(Progress)


class Agenda(NamedTuple):
    """What is still to do, which lets a call of `grow` be resumed."""

    roots: Records  # A PENDING for each tree or subtree to grow.
    stack: Records  # The PENDING nodes. The one on top is grown next.
    progress: Records  # A single PROGRESS.
    # CATEGORY_WORDS for each internal node: a categorical split's bins, as bits. It is empty if no
    # feature is categorical.
    category_words: Integers


@compiled
def grow(
    growth: Growth,
    constraints: Constraints | None,
    work: Workspace,
    sample: Sample,
    trees: TreeArrays,
    agenda: Agenda,
    n_steps: int,
) -> None:
    """Grow a tree from each of `agenda.roots`, depth first, and write them end to end into `trees`.

    The agenda also holds the stack of nodes that wait to be grown, and the counts of what is done.
    The call returns early if the stack is full, the fit is cancelled, or `n_steps` nodes are done;
    a negative `n_steps` sets no limit. Another call with the same agenda goes on from there.
    """
    growth, work = pointers(growth), pointers(work)
    sample, trees = pointers(sample), pointers(trees)
    stack: Pointer[Pending] = pointers(agenda.stack)
    progress: Progress = agenda.progress[0]
    while n_steps and progress.n_pending < len(agenda.stack) and not growth.is_cancelled[0]:
        if progress.n_pending == 0:
            if progress.n_roots == len(agenda.roots):
                return
            _open_root(agenda.roots[progress.n_roots], stack, progress)
            buffer = _entries_at(sample, 0, as_int(stack[0].depth))
            open_tree(work.splitter)(growth, work, buffer, stack[0])
        pending, internal_node = (
            stack[progress.n_pending - 1],
            trees.internal_nodes[progress.n_internal_nodes],
        )
        # This is a right child, so its parent's left subtree is complete and can be counted.
        if pending.parent != NO_PARENT:
            parent: InternalNode = trees.internal_nodes[pending.parent]
            parent.left_leaves = progress.n_leaves - parent.left_leaves
        rows, is_searched = settle_rows(growth, sample, pending)
        n_left = 0
        if is_searched:
            category_words = at(
                pointers(agenda.category_words), CATEGORY_WORDS * progress.n_internal_nodes
            )
            node = _node_of(
                growth, pointers(constraints), rows, pending, progress.n_pending - 1, category_words
            )
            to = _entries_at(sample, node.start, node.depth + 1)
            n_left = split_node(work.splitter)(growth, work, node, to, internal_node, stack)
            if constraints is not None and n_left:
                _bound_children(growth.kind, node, stack, internal_node, to, n_left)
        if n_left:
            _push_children(stack, progress, internal_node, rows.scale, n_left)
        else:
            home = _entries_at(sample, as_int(pending.start), 0)
            arrange_leaf(work.splitter)(growth, work, rows, home, as_int(pending.depth))
            _close_leaf(growth, trees, progress, rows)
        n_steps -= 1


@inlined
def _open_root(root: Pending, stack: Pointer[Pending], progress: Progress) -> None:
    """Put the next tree's root on the empty stack, and record where that tree's arrays start.

    Its internal nodes start at the same index as its leaves, which leaves one unused in each tree.
    """
    root.first_leaf = progress.n_internal_nodes = progress.n_leaves
    stack[0], progress.n_pending, progress.n_roots = root, 1, progress.n_roots + 1


@inlined
def _entries_at(sample: Sample, start: int, depth: int) -> Pointer[Entry]:
    """Return a pointer to item `start` of the buffer that has the rows of nodes at this depth.

    A sample has two buffers of (row, count, target) records, and each split moves a node's records
    from one to the other.
    """
    return at(sample.odd if depth & 1 else sample.even, start)


@inlined
def settle_rows(growth: Growth, sample: Sample, pending: Pending) -> tuple[RowSet, bool]:
    """Return a pending node's rows, with the fixed-point scale for them, and whether to search it.

    A node is searched for a split if the fit's limits allow one and its targets are not all equal.
    """
    start, depth = as_int(pending.start), as_int(pending.depth)
    entries, n = _entries_at(sample, start, depth), pending.stop - start
    scale, differs = Scale(pending.centre, pending.unit, 1.0, growth.sum_scale, 1.0), False
    if may_split(growth, n, depth):
        scale, differs = _settle_scale(RowSet(entries, n, sample.weights, scale), growth)
    return RowSet(entries, n, sample.weights, scale), differs


@inner
def _settle_scale(rows: RowSet, growth: Growth) -> tuple[Scale, bool]:
    """Return the fixed-point scale for a node's rows, and whether their targets differ.

    With `growth.rescale`, each node gets a scale of its own. Otherwise it keeps the one in `rows`,
    its parent's, as long as its targets span at least MIN_SPAN integer steps of that scale.

    A node of several outputs and no sample weights always keeps its scale, and is reported to
    differ.
    """
    # The generic splitter scales several outputs by itself.
    if growth.has_outputs and rows.weights.by == BY_COUNT:
        return rows.scale, True
    if growth.rescale:
        return _own_scale(rows, growth.is_centred)
    return _inherited_scale(rows)


@stage
def _own_scale(rows: RowSet, is_centred: bool) -> tuple[Scale, bool]:
    """Return a fixed-point scale that is made for these rows, and whether their targets differ."""
    extremes = extremes_of(rows)
    scale = new_scale(extremes if is_centred else uncentred(extremes), rows.n)
    return scale, extremes.low < extremes.high


@inlined
def _inherited_scale(rows: RowSet) -> tuple[Scale, bool]:
    """Return the scale in `rows`, centred afresh if it no longer resolves their targets, and
    whether those differ."""
    low = high = rows.entries[0].y
    for i in range(1, rows.n):  # From both ends, since rows may be sorted by class.
        y = rows.entries[i >> 1 if i & 1 == 0 else rows.n - 1 - (i >> 1)].y
        low, high = min(low, y), max(high, y)
        if (high - low) * rows.scale.unit * rows.scale.sum_scale >= MIN_SPAN:
            return rows.scale, True
    own = new_scale(Extremes(low, high, 1.0, 1.0), rows.n)
    return Scale(own.centre, own.unit, 1.0, rows.scale.sum_scale, 1.0), low < high


@inlined
def _draw_features(growth: Growth, key: np.uint64) -> int:
    """Return the offset in `growth.orders` at which a node's random order of the features begins.

    That array holds shuffles of the features, each twice in a row so that an order can wrap round.
    `key` is the node's random number: its high half picks a shuffle, and its low half a starting
    point within it.
    """
    n_features, shuffle = growth.table.n_features, as_int(key) >> 32 & growth.n_orders - 1
    first = (as_int(key) & 0xFFFFFFFF) * n_features >> 32
    return 2 * n_features * shuffle + first


@inlined
def _node_of(
    growth: Growth,
    constraints: Constraints | None,
    rows: RowSet,
    pending: Pending,
    stack_index: int,
    category_words: Pointer[int],
) -> Node:
    """Return the `Node` that a splitter is given for a node that waits on the stack.

    It has the node's rows, its random order of the features, and its bounds under any monotonic
    constraints. `stack_index` is where `pending` lies on the stack. Cached histograms count only if
    the node has kept the fixed-point scale that they were summed under.
    """
    has_same_scale = rows.scale.centre == pending.centre and rows.scale.unit == pending.unit
    draw, has_cached_histograms = (
        _draw_features(growth, pending.key),
        pending.has_cached_histograms and has_same_scale,
    )
    order, start, depth = at(growth.orders, draw), as_int(pending.start), as_int(pending.depth)
    scorer = Bounded(constraints, order, pending.lower, pending.upper)  # type: ignore[arg-type]
    bounded: Bounded = if_present(constraints, scorer, None)  # type: ignore[assignment]
    return Node(
        rows,
        order,
        draw,
        bounded,
        pending.key,
        start,
        depth,
        stack_index,
        has_cached_histograms,
        category_words,
    )


@inlined
def _bound_children(
    kind: Stat,
    node: Node,
    stack: Pointer[Pending],
    internal_node: InternalNode,
    to: Pointer[Entry],
    n_left: int,
) -> None:
    """Give the two children of a node just split the bounds that monotonic constraints demand.

    `to` holds the node's rows, with the `n_left` of the left child first.
    """
    sign, rows = (
        sign_of_internal_node(
            node.bounded.constraints.signs, internal_node.test % IS_CATEGORICAL >> 1, internal_node
        ),
        node.rows,
    )
    moved = RowSet(to, rows.n, rows.weights, rows.scale)
    bound_children(
        stack, node.stack_index, sign, middle_of(kind, moved, n_left) if sign != 0 else 0.0
    )


@inlined
def _push_children(
    stack: Pointer[Pending],
    progress: Progress,
    internal_node: InternalNode,
    scale: Scale,
    n_left: int,
) -> None:
    """Replace the node on top of the stack, which has just been split, by its two children.

    Its record becomes the right child, and the left child goes above it, to be grown first. Both
    inherit its `scale`.
    """
    right, left = stack[progress.n_pending - 1], stack[progress.n_pending]
    left.start, left.stop, right.start = right.start, right.start + n_left, right.start + n_left
    left.depth = right.depth = right.depth + 1
    left.key, right.key = hashed(right.key, 0), hashed(right.key, 1)
    left.centre, left.unit = right.centre, right.unit = scale.centre, scale.unit
    left.parent, right.parent, left.has_cached_histograms = (
        NO_PARENT,
        progress.n_internal_nodes,
        right.has_cached_histograms,
    )
    # For now this counts the leaves before the node. `grow` turns it into those of the left subtree
    # when the right child's turn comes.
    internal_node.left_leaves = progress.n_leaves
    progress.n_internal_nodes, progress.n_pending = (
        progress.n_internal_nodes + 1,
        progress.n_pending + 1,
    )


@inlined
def _close_leaf(growth: Growth, trees: TreeArrays, progress: Progress, rows: RowSet) -> None:
    """Write the node on top of the stack to `trees` as the next leaf, and pop it."""
    if growth.n_classes:  # Not by criterion, since two classes may be grown as numbers.
        close_class_leaf(trees, progress.n_leaves, rows)
    else:
        close_value_leaf(growth.scorer.criterion)(trees, progress.n_leaves, rows)
    progress.n_leaves, progress.n_pending = progress.n_leaves + 1, progress.n_pending - 1
