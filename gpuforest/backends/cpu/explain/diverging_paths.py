"""The leaves that rows reach when a group of their features is permuted.

Each row is paired with a *permuted row*, whose values replace its own in the permuted group. The
pairs are the same for all groups. The row walks down the tree once, with its own values. At the
first split of each group that sends the permuted row the other way, a *diverging path* starts. It
goes on to a leaf with the permuted row's values in that group, and the row's own elsewhere. A group
that starts no such path leaves the row in its own leaf, and so costs nothing.

Both kinds of walker take turns, as model/walks.py describes. CUDA twin: kernels/explain/permute.cu.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.explain.shortcuts import Shortcuts, is_due, skip
from gpuforest.backends.cpu.predict.walk import (
    CategoricalSplits,
    CategoryLists,
    feature_of,
    goes_left,
)
from gpuforest.backends.cpu.simd import accumulator
from gpuforest.core.intrinsics import Pointer, as_int, at, lowest_bit, other_bits, pick, pointer_to
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import INTERNAL_NODE, InternalNode, TreeAddresses, dtype_of
from gpuforest.model.walks import in_turns

WALKING_ROWS = 64  # The rows that walk together: one for each bit of a word.


class Link(Protocol):
    """A copy of an internal node that names its children, which makes a step half as long."""

    threshold: float
    offset: int  # The offset of its feature's value in a row, in bytes.
    test: np.uint32  # As in `InternalNode`.
    group: np.int32  # The group of its feature, or -1.
    left: np.int32  # A child is the index of a link, or ~leaf for a leaf.
    right: np.int32


class PathWalker(Protocol):
    """A row on its way down a tree, along its own path or a diverging one."""

    row: int  # The address of the row's values.
    permuted_row: int  # The address of the permuted row's values.
    node: np.int32  # The index of the link that it stands at, or ~leaf once it has arrived.
    group: np.int32  # On a diverging path, the group that is permuted.
    origin: int  # The index of the walker of the row's own path.


LINK, WALKER = dtype_of(Link), dtype_of(PathWalker)


class Walks(NamedTuple):
    """The scratch in which `WALKING_ROWS` rows and their diverging paths walk one tree."""

    links: Pointer[Link]
    lists: CategoryLists
    walkers: Pointer[PathWalker]  # One for each row, and then as many for the notes of `_step_row`.
    diverging: Pointer[PathWalker]
    walking: Pointer[int]  # A bit for each row, or each diverging path, that is under way.
    # By group + 1: a bit for each row that has a diverging path for that group. The first word, for
    # features in no group, has all bits set, so that those never start one.
    has_diverged: Pointer[int]


@inner
def link(
    tree: TreeAddresses,
    stride: int,
    group_of: Pointer[int],
    links: Pointer[Link],
    has_categorical: CategoricalSplits,
) -> None:
    """Write to `links` a copy of each internal node of a tree, with the indices of its children.

    A child that is a leaf is written as ~leaf. Each copy also has its feature's group, from
    `group_of`, and its feature's offset in a row, in which features are `stride` bytes apart.

    Until a copy is written, its `left` and `right` hold the first leaf under it and the number of
    those leaves. `links` needs one spare item at its end, which takes what would be written for a
    leaf.
    """
    internal_nodes: Pointer[InternalNode] = pointer_to(tree.internal_nodes, INTERNAL_NODE)
    spare = tree.n_leaves - 1
    links[0].left, links[0].right = np.int32(0), np.int32(tree.n_leaves)
    for i in range(spare):
        own, on_left = links[i], as_int(internal_nodes[i].left_leaves)
        first, on_right = as_int(own.left), as_int(own.right) - on_left
        feature = feature_of(internal_nodes[i], has_categorical)
        own.threshold, own.test = internal_nodes[i].threshold, np.uint32(internal_nodes[i].test)
        own.offset, own.group = feature * stride, np.int32(group_of[feature])
        own.left = np.int32(pick(on_left > 1, i + 1, ~first))
        own.right = np.int32(pick(on_right > 1, i + on_left, ~(first + on_left)))
        left = links[pick(on_left > 1, i + 1, spare)]
        right = links[pick(on_right > 1, i + on_left, spare)]
        left.left, left.right = np.int32(first), np.int32(on_left)
        right.left, right.right = np.int32(first + on_left), np.int32(on_right)


@inlined
def _child(
    dtype: type[np.floating],
    own: Link,
    row: int,
    lists: CategoryLists,
    has_categorical: CategoricalSplits,
) -> np.int32:
    """Return the child of the internal node `own` to which the row at the address `row` goes.

    That is the index of an internal node, or ~leaf for a leaf. The row's values are of `dtype`.
    """
    is_left = goes_left(own, lists, pointer_to(row + own.offset, dtype)[0], has_categorical)
    return np.int32(pick(is_left, as_int(own.left), as_int(own.right)))


@inlined
def _take_shortcuts(chains: Shortcuts, walkers: Pointer[PathWalker], n: int) -> None:
    """Let n sparse rows on their way down a tree skip the nodes at which they just follow zeros.

    Each of `walkers` that is not in a leaf moves ahead to the next node that tests a value stored
    by its row, or by the row that it is permuted with. Only one call in `chains.period` does so.
    """
    if not is_due(chains):
        return
    for i in range(n):
        if walkers[i].node >= 0:
            walkers[i].node = np.int32(skip(chains, as_int(walkers[i].node), walkers[i].origin))


@inlined
def _is_row_under_way(
    i: int,
    walks: Walks,
    dtype: type[np.floating],
    has_categorical: CategoricalSplits,
    parting: Pointer[int],
) -> bool:
    """Return whether row i has yet to reach a leaf. The unused arguments are for `_step_row`."""
    return bool(walks.walkers[i].node >= 0)


@inlined
def _step_row(
    i: int,
    walks: Walks,
    dtype: type[np.floating],
    has_categorical: CategoricalSplits,
    parting: Pointer[int],
) -> bool:
    """Move row i to a child, by its own values, and return whether it has further to go.

    The row is paired with a permuted row, whose values it takes for a permuted group of features.
    The child to which that one would go is noted in walks.walkers[WALKING_ROWS + i], with the group
    of
    the node's feature. If the two part here for the first time in that group, bit i of `parting[0]`
    is set.
    """
    walker, note = walks.walkers[i], walks.walkers[WALKING_ROWS + i]
    own = walks.links[walker.node]
    child = walker.node = _child(dtype, own, walker.row, walks.lists, has_categorical)
    other = note.node = _child(dtype, own, walker.permuted_row, walks.lists, has_categorical)
    note.group = own.group
    parting[0] |= int(child != other) << i & ~walks.has_diverged[own.group + 1]
    return bool(child >= 0)


_start_rows, _rows_take_turns = in_turns(_is_row_under_way, _step_row)


@inlined
def _walk_rows(
    dtype: type[np.floating],
    walks: Walks,
    n_rows: int,
    has_categorical: CategoricalSplits,
    chains: Shortcuts | None,
) -> int:
    """Take n_rows rows to their own leaves, and return how many diverging paths start on the way.

    A diverging path is the way that a row would go if one group of features were permuted. It
    starts at the first split on that group that the permuted values send the other way. The paths
    are listed in `walks.diverging`, each at its first node. `chains` lets sparse rows skip nodes.
    """
    walkers, notes, n_diverging = walks.walkers, at(walks.walkers, WALKING_ROWS), 0
    parting = accumulator((0,))
    arguments = walks, dtype, has_categorical, parting
    n_under_way = _start_rows(walks.walking, n_rows, arguments)
    while n_under_way:
        if chains is not None:
            _take_shortcuts(chains, walkers, n_rows)
        n_under_way = _rows_take_turns(walks.walking, min(n_rows, WALKING_ROWS), arguments)
        while parting[0]:
            i, parting[0] = lowest_bit(parting[0]), other_bits(parting[0])
            path, n_diverging = walks.diverging[n_diverging], n_diverging + 1
            path.row, path.permuted_row, path.origin = walkers[i].row, walkers[i].permuted_row, i
            path.node, path.group = notes[i].node, notes[i].group
            walks.has_diverged[notes[i].group + 1] |= 1 << i
    return n_diverging


@inlined
def _start_diverging(
    i: int, walks: Walks, dtype: type[np.floating], has_categorical: CategoricalSplits
) -> bool:
    """Return whether walks.diverging[i], a row with a group of features permuted, is not in a leaf.

    This also clears the bits that tell which rows have such a path for that group, ready for the
    next rows. The unused arguments are for `_step_diverging`.
    """
    walks.has_diverged[walks.diverging[i].group + 1] = 0
    return bool(walks.diverging[i].node >= 0)


@inlined
def _step_diverging(
    i: int, walks: Walks, dtype: type[np.floating], has_categorical: CategoricalSplits
) -> bool:
    """Move walks.diverging[i] to a child, and return whether it has further to go.

    It is a row with one group of features permuted: it takes its permuted row's values at splits on
    that group, and its own at all others.
    """
    path = walks.diverging[i]
    own = walks.links[path.node]
    row = pick(own.group == path.group, path.permuted_row, path.row)
    child = path.node = _child(dtype, own, row, walks.lists, has_categorical)
    return bool(child >= 0)


_start_paths, _paths_take_turns = in_turns(_start_diverging, _step_diverging)


@inlined
def _walk_diverging(
    dtype: type[np.floating],
    walks: Walks,
    n_diverging: int,
    has_categorical: CategoricalSplits,
    chains: Shortcuts | None,
) -> None:
    """Take the first n_diverging of `walks.diverging` to their leaves, a step each in turn.

    Each is a row with one group of features permuted, and its `node` ends as ~leaf. `chains` lets
    sparse rows skip nodes, and is None for dense ones.
    """
    arguments = walks, dtype, has_categorical
    n_under_way = _start_paths(walks.walking, n_diverging, arguments)
    while n_under_way:
        if chains is not None:
            _take_shortcuts(chains, walks.diverging, n_diverging)
        n_under_way = _paths_take_turns(walks.walking, n_diverging, arguments)


@inner
def walk_all(
    walks: Walks,
    n_rows: int,
    is_double: bool,
    has_categorical: CategoricalSplits,
    chains: Shortcuts | None,
) -> int:
    """Find the leaves of n_rows rows, both as they are and with each group of features permuted.

    The rows are in `walks.walkers`. Wherever permuting a group takes a row off its own path, a
    diverging path is listed in `walks.diverging`. Return the number of those. The `node` of each
    row and each path ends as ~leaf.

    `is_double` tells whether the rows are float64 or float32. `chains` lets sparse rows skip nodes,
    and is None for dense ones.
    """
    if is_double:
        n_diverging = _walk_rows(np.float64, walks, n_rows, has_categorical, chains)
        _walk_diverging(np.float64, walks, n_diverging, has_categorical, chains)
    else:
        n_diverging = _walk_rows(np.float32, walks, n_rows, has_categorical, chains)
        _walk_diverging(np.float32, walks, n_diverging, has_categorical, chains)
    return n_diverging
