"""From the leaves that rows reach to node numbers and decision paths.

A leaf's number is enough to find the way to it from the root, so no row is read again. Nodes are
numbered in preorder, as in scikit-learn: a node's number is that of the internal nodes before it
plus that of the leaves before it.
"""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.core.arrays import Integers, Records
from gpuforest.core.intrinsics import Pointer, as_int, keep_alive, pointer_to, pointers
from gpuforest.core.jit import allocating, inlined
from gpuforest.core.records import INTERNAL_NODE, InternalNode, dtype_of
from gpuforest.core.threads import even_ranges, run_all
from gpuforest.model.tree import Forest
from gpuforest.model.walks import WalkPosition, child_of, in_turns

MAX_VISITS = 2**24  # The most leaf numbers, of four bytes, that a caller holds at a time.
_TASK_VISITS = 2**18
_N_WALKERS = 64
_NO_OFFSETS, _NO_PATHS = np.empty((0, 0), np.int64), np.empty(0, np.int32)

Indicator = TypeVar("Indicator", sparse.csr_array, sparse.csr_matrix)


class _Output(NamedTuple):
    """What the walks write. Each array may be empty, if it is not wanted."""

    nodes: Integers  # By tree and row: the node at which the walk ends.
    offsets: Integers  # By tree and row: an index into `paths`, which each node advances by one.
    paths: NDArray[np.signedinteger]  # The nodes on the way, numbered through the whole forest.


class _Walker(Protocol):
    """A walk towards a known leaf. The first three fields are its `WalkPosition`."""

    internal_node: int
    first_leaf: int
    n_leaves: int
    goal: int  # The number of the leaf at which the walk must end.
    offset: int  # The index in `_Output.paths` of the next node on its way.


_WALKER = dtype_of(_Walker)


def leaf_nodes(forest: Forest, leaves: NDArray[np.int32], n_threads: int = 1) -> Integers:
    """Return node numbers by row and tree, given leaf numbers by tree and row."""
    nodes = np.empty(leaves.shape, np.int64)
    if forest.trees:
        _walk_forest(forest, leaves, _Output(nodes, _NO_OFFSETS, _NO_PATHS), n_threads)
    return nodes.T


def decision_paths(
    forest: Forest, leaves: NDArray[np.int32], kind: type[Indicator], n_threads: int = 1
) -> tuple[Indicator, Integers]:
    """Return a sparse matrix with a 1 at each node on a row's paths, and each tree's first column
    in it, followed by the number of columns.

    `leaves` has the leaf reached, by tree and row. The trees are descended twice: to measure the
    paths, and then to write them.
    """
    (n_trees, n_rows), columns = leaves.shape, forest.extent.first_nodes
    lengths = np.zeros(leaves.shape, np.int64)
    _walk_forest(forest, leaves, _Output(_NO_OFFSETS, lengths, _NO_PATHS), n_threads)
    starts = np.zeros(lengths.size + 1, np.int64)  # A row's paths lie together.
    np.cumsum(lengths.T, out=starts[1:])
    shape, n_entries = (n_rows, int(columns[-1])), int(starts[-1])
    index: type[np.signedinteger] = np.int32 if max(n_entries, shape[1]) < 2**31 else np.int64
    offsets, paths = starts[:-1].reshape(n_rows, n_trees).T.copy(), np.empty(n_entries, index)
    _walk_forest(forest, leaves, _Output(_NO_OFFSETS, offsets, paths), n_threads)
    row_starts = starts[::n_trees].astype(index)
    return kind((np.ones(n_entries, np.intp), paths, row_starts), shape), columns.copy()


def _walk_forest(forest: Forest, leaves: NDArray[np.int32], out: _Output, n_threads: int) -> None:
    """Descend every tree from its root to each row's leaf, given in `leaves` by tree and row.

    Those arrays of `out` that are not empty are filled: `nodes` gets the leaf's node number,
    `paths` the nodes on the way, and `offsets` advances by their count. The rows are divided among
    threads.
    """
    addresses, columns = forest.addresses, forest.extent.first_nodes
    most = max(256, _TASK_VISITS // len(leaves))
    ranges = even_ranges(leaves.shape[1], n_threads, most // 8, most)
    run_all(_walk_rows, [(addresses, columns, leaves, *own, out) for own in ranges], n_threads)


@inlined
def _visit(
    i: int, walkers: Pointer[_Walker], _: Pointer[InternalNode], column: int, out: _Output
) -> bool:
    """Record the node at which walker i stands, and return whether that is not yet a leaf.

    A walker is one row's descent of a tree. The node's number plus `column`, the tree's first node
    in the forest, is written to `out.paths` unless that is empty. The walker's offset there
    advances in either case.
    """
    walker = walkers[i]
    if len(out.paths):
        pointers(out.paths)[walker.offset] = column + walker.internal_node + walker.first_leaf
    walker.offset += 1
    return walker.n_leaves > 1


@inlined
def _step(
    i: int,
    walkers: Pointer[_Walker],
    internal_nodes: Pointer[InternalNode],
    column: int,
    out: _Output,
) -> bool:
    """Move walker i down one level, record the new node, and return whether that is not yet a leaf.

    A walker is one row's descent of a tree towards a known leaf, its `goal`. `column` is the number
    in the forest of the tree's first node.
    """
    walker = walkers[i]
    here = WalkPosition(walker.internal_node, walker.first_leaf, walker.n_leaves)
    left_leaves = as_int(internal_nodes[here.internal_node].left_leaves)
    is_left = walker.goal < here.first_leaf + left_leaves
    walker.internal_node, walker.first_leaf, walker.n_leaves = child_of(here, left_leaves, is_left)
    return _visit(i, walkers, internal_nodes, column, out)


_start, _take_turns = in_turns(_visit, _step)


@allocating
def _walk_rows(
    trees: Records,
    columns: Integers,
    leaves: NDArray[np.int32],
    start: int,
    stop: int,
    out: _Output,
) -> None:
    """Walk every tree from its root to the leaves of the rows from `start` to `stop`.

    `leaves` has those leaves by tree and row, and `columns` the number in the forest of each tree's
    first node. Those arrays of `out` that are not empty are filled: `nodes` gets the leaf's node
    number, and `paths` the nodes on the way, at `offsets`, which advance by their count.
    """
    scratch, bits = np.empty(_N_WALKERS, _WALKER), np.empty(_N_WALKERS // 64, np.int64)
    walkers, walking = pointers(scratch), pointers(bits)
    for t in range(len(trees)):
        internal_nodes: Pointer[InternalNode] = pointer_to(trees[t].internal_nodes, INTERNAL_NODE)
        arguments = walkers, internal_nodes, columns[t], out
        for first in range(start, stop, _N_WALKERS):
            n = min(_N_WALKERS, stop - first)
            for i in range(n):
                walker = walkers[i]
                walker.internal_node, walker.first_leaf, walker.n_leaves = 0, 0, trees[t].n_leaves
                walker.goal = leaves[t, first + i]
                walker.offset = out.offsets[t, first + i] if len(out.offsets) else 0
            n_under_way = _start(walking, n, arguments)
            while n_under_way:
                n_under_way = _take_turns(walking, n, arguments)
            for i in range(n):
                if len(out.nodes):
                    out.nodes[t, first + i] = walkers[i].internal_node + walkers[i].first_leaf
                if len(out.offsets):
                    out.offsets[t, first + i] = walkers[i].offset
    keep_alive(scratch)
    keep_alive(bits)
