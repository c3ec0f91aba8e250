"""Finding leaves for many rows, in a *packed* copy of each tree that is made for speed.

A *key* is a 32-bit integer that stands for a value, and never falls as the value rises. A packed
node holds a key for its threshold, and the rows' values become keys too. A step is then three loads
and a comparison, and eight rows walk together in registers. For many rows, walk.py takes 2.7 to 5.6
times as long.

A node has the key of the first float64 above its threshold, so unequal keys decide exactly. A row
that meets an equal key is reported as UNSURE, and the caller sends it down the stored tree. Rows
often lie on a midpoint, so keys are made to step up just where thresholds lie.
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

LANES = 8  # The rows that walk together in registers.
UNSURE = -1
_MISSING_RIGHT, _MISSING_LEFT = 0xFF800002, 0  # Just above and below the keys of infinities.
_LEAF = 0xFFC00000  # Above the key of any value.


class PackedNode(Protocol):
    """A node of a packed tree. A leaf is its own left child, and its key is _LEAF plus
    its index."""

    key: UInt32
    # From the high bits down: the index of its left child, missing_left, and the feature. The right
    # child follows the left one.
    links: UInt32


PACKED_NODE = dtype_of(PackedNode)


class PackedTrees(NamedTuple):
    """The packed copies of some trees, end to end.

    Tree t has the leaves from starts[t] on, and the nodes from twice that. Its root comes first.
    The children of its internal node i lie 2i + 1 and 2i + 2 nodes after the root.
    """

    trees: Records  # The addresses of the stored trees.
    starts: Integers
    n_features: int
    nodes: Records
    probabilities: Floats  # Class probabilities by leaf and class, or empty if they are not packed.


class Keys(NamedTuple):
    """Rows whose values have been turned into keys.

    If any value is missing, each row is followed by a second copy, for nodes that send missing
    values left. `mask` then lets through the missing_left bit of a node's `links`, which picks that
    copy.
    """

    data: Pointer[np.uint32]
    stride: int  # The keys from one row to the next.
    mask: int  # Turns a node's `links` into the index of the key to test, within a row.
    child_shift: int  # Turns a node's `links` into the index of its left child.


class _RowRange(NamedTuple):
    """The rows of a matrix that are to be turned into keys."""

    matrix: MatrixView
    start: int
    n_rows: int
    n_features: int


def most_leaves(n_features: int) -> int:
    """Return the most leaves that a tree can have to be packed, as nodes of two 32-bit words.

    One word holds both a feature and the index of a child, so more features leave fewer nodes.
    """
    return min(2**22, 2**30 >> (n_features - 1).bit_length())


@inlined
def _key(value: float) -> np.uint32:
    """Return a value's key: the bits of the nearest float32, as an integer that sorts alike.

    A row whose key equals a threshold's needs a slower walk, so the key should change right at each
    threshold. Most lie where rounding to float32 changes (see model/thresholds.py), but a tree with
    `has_midpoints` often has them exactly on a round float32. So if the nearest float32 has a low
    byte of zero, values up to and including it get a key that is one less.
    """
    bits = np.int32(intrinsics.single_bits(np.float32(value) + np.float32(0.0)))
    waits = np.int32((bits & 0xFF | (np.float32(value) < value)) - 1) >> 31  # -1 or 0.
    return np.uint32((bits ^ ((bits >> 31) | -(2**31))) + waits)


@inlined
def _key_above(threshold: float) -> np.uint32:
    """Return the key of the first float64 above a threshold: a uint32 that sorts as values do.

    For an infinite threshold, return one between the keys of infinity and of a missing value.
    """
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
    """Write a packed copy of one tree to `out`: two 32-bit words for each node, leaves included.

    An internal node's `key` stands for its threshold. Its `links` hold its left child, the side for
    missing values, and in the low `feature_bits`, its feature. A leaf is its own left child, and
    its key is _LEAF plus its index. `keys` and `stack` are scratch.

    Nodes are visited in preorder, with no jump that depends on the data. A node that waits its turn
    is one word: its index in `out` * 2**32 + the number of its leaves.
    """
    internal_nodes: Pointer[InternalNode] = pointer_to(tree.internal_nodes, INTERNAL_NODE)
    n_internal_nodes, node, internal_node, leaf = tree.n_leaves - 1, tree.n_leaves, 0, 0
    for i in range(n_internal_nodes):  # Apart from the walk, so that it runs on vectors.
        keys[i] = _key_above(internal_nodes[i].threshold)
    out[0].key, out[0].links = _LEAF, 0
    if n_internal_nodes == 0:
        return
    for _ in range(2 * n_internal_nodes + 1):
        index, n_leaves, own = (
            node >> 32,
            node & 0xFFFFFFFF,
            internal_nodes[min(internal_node, n_internal_nodes - 1)],
        )
        test, on_left, child = as_int(own.test), as_int(own.left_leaves), 2 * internal_node + 1
        is_internal_node, links = n_leaves > 1, (child << 1 | test & 1) << feature_bits | test >> 1
        out[index].key = pick(is_internal_node, as_int(keys[internal_node]), _LEAF + leaf)
        out[index].links = pick(is_internal_node, links, index << 1 + feature_bits)
        stack[1] = (child + 1) << 32 | (n_leaves - on_left) & 0xFFFFFFFF
        node = pick(is_internal_node, child << 32 | on_left, stack[0])
        stack = at(stack, pick(is_internal_node, 1, -1))
        internal_node, leaf = internal_node + is_internal_node, leaf + (not is_internal_node)


@compiled
def _pack_trees(packed: PackedTrees, keys: Rows, stack: Integers) -> None:
    """Write to `packed.nodes` a compact copy of each of `packed.trees`, with 32-bit thresholds.

    `keys` and `stack` are scratch.
    """
    for t in range(len(packed.trees)):
        out = at(pointers(packed.nodes), 2 * packed.starts[t])
        bits = bit_length(packed.n_features - 1)
        _pack_tree(packed.trees[t], bits, pointers(keys), pointers(stack), out)


@compiled
def _spread_probabilities(packed: PackedTrees) -> None:
    """Copy the leaves' class probabilities into `packed.probabilities`, which must be zero."""
    for t in range(len(packed.trees)):
        tree: TreeAddresses = packed.trees[t]
        first, value = pointer_to(tree.first, np.uint32), pointer_to(tree.value, np.float64)
        label = pointer_to(tree.label, np.uint16)
        probabilities, leaf = packed.probabilities[packed.starts[t] :], 0
        for item in range(first[tree.n_leaves]):
            probabilities[np.uint64(leaf), label[item]] = value[item]
            leaf += as_int(item) + 1 == first[leaf + 1]


def pack(packed: PackedTrees, start: int, stop: int, largest: int) -> None:
    """Write to `packed.nodes` compact copies, with 32-bit thresholds, of trees start to stop.

    Unless `packed.probabilities` is empty, it gets their leaves' class probabilities. No tree has
    more than `largest` leaves.
    """
    own = PackedTrees(packed.trees[start:stop], packed.starts[start:], *packed[2:])
    _pack_trees(own, np.empty(largest, np.uint32), np.empty(largest + 1, np.int64))
    if len(packed.probabilities):
        packed.probabilities[packed.starts[start] : packed.starts[stop]] = 0.0
        _spread_probabilities(own)


@inlined
def _convert(
    dtype: type[np.floating],
    size: int,
    rows: _RowRange,
    out: Pointer[np.uint32],
    stride: int,
    missing: int,
) -> bool:
    """Write the rows' values to `out` as uint32 keys that sort alike. Return whether any is NaN.

    The values are of `dtype`, and take `size` bytes each. In `out`, rows are `stride` apart, and a
    NaN gets the key `missing`.
    """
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
def _fill(rows: _RowRange, out: Pointer[np.uint32], stride: int, missing: int) -> bool:
    """Write the rows' values to `out` as uint32 keys that sort alike. Return whether any is NaN.

    In `out`, rows are `stride` apart, and a NaN gets the key `missing`.
    """
    if rows.matrix.is_double:
        return _convert(np.float64, 8, rows, out, stride, missing)
    return _convert(np.float32, 4, rows, out, stride, missing)


@inner
def fill_keys(
    matrix: MatrixView, start: int, stop: int, n_features: int, data: Pointer[np.uint32]
) -> Keys:
    """Write rows start to stop to `data` as uint32 keys that sort alike, and return those.

    A missing value gets a key above all others. If there is any, each row is followed by a second
    copy in which it gets the lowest key, for nodes that send missing values left.

    `data` must hold three keys for each value, and for `LANES` more rows. Those rows are set to
    zero, so that the last group of `LANES` rows can read past the end.
    """
    rows, bits = _RowRange(matrix, start, stop - start, n_features), bit_length(n_features - 1)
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
    """Return the index of the child to which a row goes, at a node of a packed tree.

    The row's values and the node's threshold are keys: 32-bit integers that sort as the floats do.
    Equal keys cannot decide, so `unsure[0]` is then set to UNSURE. A leaf is its own child.
    """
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
    """Take eight consecutive rows `depth` steps down from a packed tree's root, side by side.

    `row` points to the first one's keys: its values as 32-bit integers. The node that each reaches
    is written to `ends`. Its item of `unsure` becomes UNSURE if one of its keys equalled a node's,
    which decides nothing, and otherwise 0.
    """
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
    """Return whether row i, which is at the node walk.ends[i], has yet to reach a leaf.

    `keys` and `rows` are unused: they are for `_step`, which is called in the same way.
    """
    return nodes[walk.ends[i]].key < _LEAF


@inlined
def _step(
    i: int, nodes: Pointer[PackedNode], keys: Keys, rows: Pointer[np.uint32], walk: Walk
) -> bool:
    """Move row i from the node walk.ends[i] to a child. Return False if it was in a leaf already.

    `rows` has the rows' values as 32-bit keys. If those cannot decide, walk.leaves[i] becomes
    UNSURE.
    """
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
    """Write to `walk.leaves` the leaf in a packed tree of each of n rows, from row `first` on.

    `keys` has the rows' values as 32-bit integers. A row that those cannot decide gets UNSURE.

    All rows take `depth` steps in groups of eight. Those that go deeper then take a step each in
    rounds, at twice the cost for each step. So the best depth is that at which half have arrived.
    Return the depth for the next call: this one, plus the rounds after which over half were still
    under way.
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
