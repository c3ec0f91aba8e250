"""The leaves that rows reach when a group of their features is permuted. CUDA twin:
explain/permute.cu.

Each row has another for its *donor*, the same for all groups. The row walks down the tree once. At
the first test of each group that sends the donor the other way, a *stray* sets off, which goes on
with the donor's values in that group. Other groups change nothing. Both kinds of walk take turns.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.explain.shortcuts import Shortcuts, is_due, skip
from gpuforest.backends.cpu.predict.walk import CategoricalSplits, feature_of, goes_left
from gpuforest.backends.cpu.simd import accumulator
from gpuforest.core.intrinsics import Pointer, as_int, at, lowest_bit, other_bits, pick, pointer_to
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import INTERNAL_NODE, InternalNode, TreeAddresses, dtype_of
from gpuforest.model.walks import in_turns

N_ROWS = 64  # That walk together: the bits of a word.


class Link(Protocol):
    """A branch that names its children, which makes a step half as long."""

    threshold: float
    offset: int  # Of its feature's value in a row.
    test: np.uint32
    group: np.int32
    left: np.int32  # A link's number, or a leaf's inverted.
    right: np.int32


class Walker(Protocol):
    row: int  # An address, as is the donor.
    donor: int
    node: np.int32
    group: np.int32  # Of a stray.
    origin: int  # The number of the row's own walker.


LINK, WALKER = dtype_of(Link), dtype_of(Walker)


class Walks(NamedTuple):
    links: Pointer[Link]
    members: int  # The tree's address of them.
    walkers: Pointer[Walker]
    strays: Pointer[Walker]
    walking: Pointer[int]  # A bit for each row, or each stray, that is under way.
    # By group + 1, a bit for each row. Features of no group count as if they had sent a stray.
    has_stray: Pointer[int]


@inner
def link(
    tree: TreeAddresses,
    stride: int,
    group_of: Pointer[int],
    links: Pointer[Link],
    sets: CategoricalSplits,
) -> None:
    """Until its turn, a link's children are its first leaf and their count. The last is spare."""
    internal_nodes: Pointer[InternalNode] = pointer_to(tree.internal_nodes, INTERNAL_NODE)
    spare = tree.n_leaves - 1
    links[0].left, links[0].right = np.int32(0), np.int32(tree.n_leaves)
    for i in range(spare):
        own, on_left = links[i], as_int(internal_nodes[i].left_leaves)
        first, on_right = as_int(own.left), as_int(own.right) - on_left
        feature = feature_of(internal_nodes[i], sets)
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
    dtype: type[np.floating], own: Link, row: int, members: int, sets: CategoricalSplits
) -> np.int32:
    is_left = goes_left(own, members, pointer_to(row + own.offset, dtype)[0], sets)
    return np.int32(pick(is_left, as_int(own.left), as_int(own.right)))


@inlined
def _take_shortcuts(chains: Shortcuts, walkers: Pointer[Walker], n: int) -> None:
    """If it is time to, move those of n walkers that are under way down their chains."""
    if not is_due(chains):
        return
    for i in range(n):
        if walkers[i].node >= 0:
            walkers[i].node = np.int32(skip(chains, as_int(walkers[i].node), walkers[i].origin))


@inlined
def _is_row_under_way(
    i: int, walks: Walks, dtype: type[np.floating], sets: CategoricalSplits, parting: Pointer[int]
) -> bool:
    return bool(walks.walkers[i].node >= 0)


@inlined
def _step_row(
    i: int, walks: Walks, dtype: type[np.floating], sets: CategoricalSplits, parting: Pointer[int]
) -> bool:
    """Move row i to a child, and return whether it has further to go.

    Where its donor would go is noted in walker N_ROWS + i. If a stray must set off there, bit i
    of `parting[0]` is set.
    """
    walker, note = walks.walkers[i], walks.walkers[N_ROWS + i]
    own = walks.links[walker.node]
    child = walker.node = _child(dtype, own, walker.row, walks.members, sets)
    other = note.node = _child(dtype, own, walker.donor, walks.members, sets)
    note.group = own.group
    parting[0] |= int(child != other) << i & ~walks.has_stray[own.group + 1]
    return bool(child >= 0)


_start_rows, _rows_take_turns = in_turns(_is_row_under_way, _step_row)


@inlined
def _walk_rows(
    dtype: type[np.floating],
    walks: Walks,
    n_rows: int,
    sets: CategoricalSplits,
    chains: Shortcuts | None,
) -> int:
    """Take the rows to their leaves. Return the number of strays that set off on the way."""
    walkers, notes, n_strays = walks.walkers, at(walks.walkers, N_ROWS), 0
    parting = accumulator((0,))
    arguments = walks, dtype, sets, parting
    n_under_way = _start_rows(walks.walking, n_rows, arguments)
    while n_under_way:
        if chains is not None:
            _take_shortcuts(chains, walkers, n_rows)
        n_under_way = _rows_take_turns(walks.walking, min(n_rows, N_ROWS), arguments)
        while parting[0]:
            i, parting[0] = lowest_bit(parting[0]), other_bits(parting[0])
            stray, n_strays = walks.strays[n_strays], n_strays + 1
            stray.row, stray.donor, stray.origin = walkers[i].row, walkers[i].donor, i
            stray.node, stray.group = notes[i].node, notes[i].group
            walks.has_stray[notes[i].group + 1] |= 1 << i
    return n_strays


@inlined
def _start_stray(i: int, walks: Walks, dtype: type[np.floating], sets: CategoricalSplits) -> bool:
    """Clear the marks of stray i's group for the next rows. Return whether it has a way to go."""
    walks.has_stray[walks.strays[i].group + 1] = 0
    return bool(walks.strays[i].node >= 0)


@inlined
def _step_stray(i: int, walks: Walks, dtype: type[np.floating], sets: CategoricalSplits) -> bool:
    """Move stray i to a child, and return whether it has further to go."""
    stray = walks.strays[i]
    own = walks.links[stray.node]
    row = pick(own.group == stray.group, stray.donor, stray.row)
    child = stray.node = _child(dtype, own, row, walks.members, sets)
    return bool(child >= 0)


_start_strays, _strays_take_turns = in_turns(_start_stray, _step_stray)


@inlined
def _walk_strays(
    dtype: type[np.floating],
    walks: Walks,
    n_strays: int,
    sets: CategoricalSplits,
    chains: Shortcuts | None,
) -> None:
    """Take the strays to their leaves."""
    arguments = walks, dtype, sets
    n_under_way = _start_strays(walks.walking, n_strays, arguments)
    while n_under_way:
        if chains is not None:
            _take_shortcuts(chains, walks.strays, n_strays)
        n_under_way = _strays_take_turns(walks.walking, n_strays, arguments)


@inner
def walk_all(
    walks: Walks, n_rows: int, is_double: bool, sets: CategoricalSplits, chains: Shortcuts | None
) -> int:
    """Take the first walkers and all their strays to leaves. Returns the number of strays.

    `chains` is None unless the rows are sparse.
    """
    if is_double:
        n_strays = _walk_rows(np.float64, walks, n_rows, sets, chains)
        _walk_strays(np.float64, walks, n_strays, sets, chains)
    else:
        n_strays = _walk_rows(np.float32, walks, n_rows, sets, chains)
        _walk_strays(np.float32, walks, n_strays, sets, chains)
    return n_strays
