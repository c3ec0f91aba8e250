"""Finding leaves for many rows, in a copy of each tree that is made for speed.

A node holds a key of its threshold, and rows become such keys too. A step is then three loads and a
compare, and eight rows walk together in registers. For many rows, walk.py takes 2.7 to 5.6 times as
long.

Keys never fall as values rise, and a node has the key of the first float64 above its threshold.
So unequal keys decide exactly. A row that meets an equal key is reported as UNSURE, for the exact
walk. Rows often lie on a midpoint, so keys are made to step up just where thresholds lie.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.data.matrix import MatrixView
from gpuforest.backends.cpu.predict.walk import Walk
from gpuforest.core import intrinsics
from gpuforest.core.arrays import Floats, Integers, Records, Rows
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length, pick, pointer_to, pointers
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import INTERNAL_NODE, InternalNode, TreeAddresses, UInt32, dtype_of
from gpuforest.model.walks import in_turns

LANES = 8
UNSURE = -1
_MISSING_RIGHT, _MISSING_LEFT = 0xFF800002, 0  # Just above and below the keys of infinities.
_LEAF = 0xFFC00000


class PackedNode(Protocol):
    """A leaf leads to itself, and its key is _LEAF plus its number."""

    key: UInt32
    links: UInt32  # From the top: the place of its left child, missing_left, and the feature.


PACKED_NODE = dtype_of(PackedNode)


class PackedTrees(NamedTuple):
    """Tree t has the leaves from starts[t], and the nodes from twice that: its root, and 2i + 1
    and 2i + 2 places later, the children of branch i."""

    trees: Records  # Their addresses.
    starts: Integers
    n_features: int
    nodes: Records
    shares: Floats  # By leaf and class, if wanted.


class Keys(NamedTuple):
    """Rows as keys. With missing values, a row is followed by its copy for missing-left nodes,
    and `mask` lets through the bit of a node's links which chooses that copy."""

    data: Pointer[np.uint32]
    stride: int
    mask: int
    child_shift: int


class _Cells(NamedTuple):
    matrix: MatrixView
    start: int
    n_rows: int
    n_features: int


def most_leaves(n_features: int) -> int:
    """The largest tree whose nodes can be numbered in what its columns leave of 32 bits."""
    return min(2**22, 2**30 >> (n_features - 1).bit_length())


@inlined
def _key(value: float) -> np.uint32:
    """That of the nearest float32, which steps up where model/thresholds.py puts thresholds.

    The step under a round float32 waits until just above it, where a MidpointTree has its own.
    """
    bits = np.int32(intrinsics.single_bits(np.float32(value) + np.float32(0.0)))
    waits = np.int32((bits & 0xFF | (np.float32(value) < value)) - 1) >> 31  # -1 or 0.
    return np.uint32((bits ^ ((bits >> 31) | -(2**31))) + waits)


@inlined
def _key_above(threshold: float) -> np.uint32:
    """That of the next float64."""
    bits = intrinsics.float_bits(threshold + 0.0)
    key = _key(intrinsics.bits_float(bits + (bits >> 63 | 1)))
    return key if threshold < np.inf else np.uint32(_MISSING_RIGHT - 1)


@inner
def _pack_tree(
    tree: TreeAddresses,
    feature_bits: int,
    keys: Pointer[np.uint32],
    stack: Pointer[int],
    out: Pointer[PackedNode],
) -> None:
    """In preorder, with no jump. A node in waiting is a word: its place * 2**32 + its leaves."""
    internal_nodes: Pointer[InternalNode] = pointer_to(tree.internal_nodes, INTERNAL_NODE)
    n_internal_nodes, node, internal_node, leaf = tree.n_leaves - 1, tree.n_leaves, 0, 0
    for i in range(n_internal_nodes):  # Apart from the walk, so that it runs on vectors.
        keys[i] = _key_above(internal_nodes[i].threshold)
    out[0].key, out[0].links = _LEAF, 0
    if n_internal_nodes == 0:
        return
    for _ in range(2 * n_internal_nodes + 1):
        place, n_leaves, own = (
            node >> 32,
            node & 0xFFFFFFFF,
            internal_nodes[min(internal_node, n_internal_nodes - 1)],
        )
        test, on_left, child = as_int(own.test), as_int(own.left_leaves), 2 * internal_node + 1
        is_internal_node, links = n_leaves > 1, (child << 1 | test & 1) << feature_bits | test >> 1
        out[place].key = pick(is_internal_node, as_int(keys[internal_node]), _LEAF + leaf)
        out[place].links = pick(is_internal_node, links, place << 1 + feature_bits)
        stack[1] = (child + 1) << 32 | (n_leaves - on_left) & 0xFFFFFFFF
        node = pick(is_internal_node, child << 32 | on_left, stack[0])
        stack = at(stack, pick(is_internal_node, 1, -1))
        internal_node, leaf = internal_node + is_internal_node, leaf + (not is_internal_node)


@compiled
def _pack_trees(packed: PackedTrees, keys: Rows, stack: Integers) -> None:
    for t in range(len(packed.trees)):
        out = at(pointers(packed.nodes), 2 * packed.starts[t])
        bits = bit_length(packed.n_features - 1)
        _pack_tree(packed.trees[t], bits, pointers(keys), pointers(stack), out)


@compiled
def _spread_shares(packed: PackedTrees) -> None:
    for t in range(len(packed.trees)):
        tree: TreeAddresses = packed.trees[t]
        first, value = pointer_to(tree.first, np.uint32), pointer_to(tree.value, np.float64)
        label = pointer_to(tree.label, np.uint16)
        shares, leaf = packed.shares[packed.starts[t] :], 0
        for item in range(first[tree.n_leaves]):
            shares[np.uint64(leaf), label[item]] = value[item]
            leaf += as_int(item) + 1 == first[leaf + 1]


def pack(packed: PackedTrees, start: int, stop: int, largest: int) -> None:
    """Fill in the nodes and shares of trees start to stop, of at most `largest` leaves."""
    own = PackedTrees(packed.trees[start:stop], packed.starts[start:], *packed[2:])
    _pack_trees(own, np.empty(largest, np.uint32), np.empty(largest + 1, np.int64))
    if len(packed.shares):
        packed.shares[packed.starts[start] : packed.starts[stop]] = 0.0
        _spread_shares(own)


@inlined
def _convert(
    dtype: type[np.floating],
    size: int,
    rows: _Cells,
    out: Pointer[np.uint32],
    stride: int,
    missing: int,
) -> bool:
    step, found = rows.matrix.feature_stride // size, False
    for i in range(rows.n_rows):
        values = pointer_to(rows.matrix.address + (rows.start + i) * rows.matrix.row_stride, dtype)
        own = at(out, i * stride)
        for feature in range(rows.n_features):
            value = values[feature * step]
            key = _key(value)
            own[feature] = key if value == value else np.uint32(missing)
            found |= value != value
    return found


@inner
def _fill(rows: _Cells, out: Pointer[np.uint32], stride: int, missing: int) -> bool:
    """Returns whether any value is missing."""
    if rows.matrix.is_double:
        return _convert(np.float64, 8, rows, out, stride, missing)
    return _convert(np.float32, 4, rows, out, stride, missing)


@inner
def fill_keys(
    matrix: MatrixView, start: int, stop: int, n_features: int, data: Pointer[np.uint32]
) -> Keys:
    """`data` has room for three keys a cell, and for LANES more rows, which are zeroed."""
    rows, bits = _Cells(matrix, start, stop - start, n_features), bit_length(n_features - 1)
    keys = Keys(data, n_features, (1 << bits) - 1, 1 + bits)
    if _fill(rows, data, keys.stride, _MISSING_RIGHT):
        keys = Keys(data, (1 << bits) + n_features, (2 << bits) - 1, 1 + bits)
        _fill(rows, data, keys.stride, _MISSING_RIGHT)
        _fill(rows, at(data, 1 << bits), keys.stride, _MISSING_LEFT)
    for i in range(LANES * keys.stride):
        data[rows.n_rows * keys.stride + i] = np.uint32(0)
    return keys


@inlined
def _child(node: PackedNode, keys: Keys, row: Pointer[np.uint32], unsure: Pointer[int]) -> int:
    least_right, links = node.key, as_int(node.links)
    key = row[links & keys.mask]
    if intrinsics.rarely(key == least_right):
        unsure[0] = UNSURE
    return (links >> keys.child_shift) + int(key > least_right)


@inlined
def _walk_lanes(
    nodes: Pointer[PackedNode],
    depth: int,
    keys: Keys,
    row: Pointer[np.uint32],
    ends: Pointer[int],
    unsure: Pointer[int],
) -> None:
    a = b = c = d = e = f = g = h = 0
    for lane in range(LANES):
        unsure[lane] = 0
    for _ in range(depth):
        a = _child(nodes[a], keys, row, unsure)
        b = _child(nodes[b], keys, at(row, keys.stride), at(unsure, 1))
        c = _child(nodes[c], keys, at(row, 2 * keys.stride), at(unsure, 2))
        d = _child(nodes[d], keys, at(row, 3 * keys.stride), at(unsure, 3))
        e = _child(nodes[e], keys, at(row, 4 * keys.stride), at(unsure, 4))
        f = _child(nodes[f], keys, at(row, 5 * keys.stride), at(unsure, 5))
        g = _child(nodes[g], keys, at(row, 6 * keys.stride), at(unsure, 6))
        h = _child(nodes[h], keys, at(row, 7 * keys.stride), at(unsure, 7))
    ends[0], ends[1], ends[2], ends[3], ends[4], ends[5], ends[6], ends[7] = a, b, c, d, e, f, g, h


@inlined
def _is_under_way(
    i: int, nodes: Pointer[PackedNode], keys: Keys, rows: Pointer[np.uint32], walk: Walk
) -> bool:
    return nodes[walk.ends[i]].key < _LEAF


@inlined
def _step(
    i: int, nodes: Pointer[PackedNode], keys: Keys, rows: Pointer[np.uint32], walk: Walk
) -> bool:
    """Move row i to a child. Return whether it moved, which it does not once it is in a leaf."""
    node = walk.ends[i]
    child = _child(nodes[node], keys, at(rows, i * keys.stride), at(walk.leaves, i))
    walk.ends[i] = child
    intrinsics.prefetch(nodes, child)
    return child != node


_start, _take_turns = in_turns(_is_under_way, _step)


@inner
def find_leaves(
    nodes: Pointer[PackedNode], depth: int, keys: Keys, first: int, n: int, walk: Walk
) -> int:
    """Write to `walk.leaves` those of n rows of `keys`, from `first` on.

    Lanes take `depth` steps. Rows that go deeper then take turns, at twice the cost.
    So the best depth is where half have ended, and that is returned.
    """
    rows, ends, out = at(keys.data, first * keys.stride), walk.ends, walk.leaves
    for i in range(0, n, LANES):
        _walk_lanes(nodes, depth, keys, at(rows, i * keys.stride), at(ends, i), at(out, i))
    arguments = nodes, keys, rows, walk
    n_under_way = _start(walk.walking, n, arguments)
    while n_under_way:
        n_under_way = _take_turns(walk.walking, n, arguments)
        depth += 2 * n_under_way > n
    for i in range(n):
        out[i] |= nodes[ends[i]].key - _LEAF
    return depth
