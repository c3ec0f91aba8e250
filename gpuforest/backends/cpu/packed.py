"""Finding leaves for many rows, in a copy of each tree that is made for speed.

A node is two 32-bit words: a key of its threshold, then the column to compare and the place of
its children. Rows become such keys too. A step is then three loads and a compare, and eight rows
walk together in registers. A leaf leads to itself, and has its number in its key.

Keys never fall as values rise, and a node has the key of the first float64 above its threshold.
So unequal keys decide exactly. A row that meets an equal key is reported as UNSURE, for the exact
walk. Rows often lie on a midpoint, so keys are made to step up just where thresholds lie.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.matrix import Values
from gpuforest.backends.cpu.statistics import LOW_WORD
from gpuforest.backends.cpu.walk import N_WALKERS
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    bit_length,
    bits_float,
    float_bits,
    keep_alive,
    pick,
    pointer_to,
    pointers,
    prefetch,
    rarely,
    single_bits,
)
from gpuforest.core.jit import compiled, inlined, inner

LANES = 8
UNSURE = -1
_MISSING_RIGHT, _MISSING_LEFT = 0xFF800002, 0  # Just above and below the keys of infinities.
_LEAF = 0xFFC00000


class Keys(NamedTuple):
    """Rows as keys. With missing values, a row is followed by its copy for missing-left nodes,
    and `mask` lets through the top bit of a node's column, which chooses that copy."""

    data: Any
    stride: int
    mask: int
    child_shift: int


def most_leaves(n_features: int) -> int:
    """The largest tree whose nodes can be numbered in what its columns leave of 32 bits."""
    return min(2**22, 2**30 >> (n_features - 1).bit_length())


@inlined
def _key(value: float) -> Any:
    """That of the nearest float32, which steps up where model/thresholds.py puts thresholds.

    The step under a round float32 waits until just above it, where a MidpointTree has its own.
    """
    bits = np.int32(single_bits(np.float32(value) + np.float32(0.0)))
    waits = np.int32((bits & 0xFF | (np.float32(value) < value)) - 1) >> 31  # -1 or 0.
    return np.uint32((bits ^ ((bits >> 31) | -(2**31))) + waits)


@inlined
def _key_above(threshold: float) -> Any:
    """That of the next float64."""
    bits = float_bits(threshold + 0.0)
    key = _key(bits_float(bits + (bits >> 63 | 1)))
    return key if threshold < np.inf else np.uint32(_MISSING_RIGHT - 1)


@compiled
def pack_trees(trees: Any, starts: Any, n_features: int, nodes: Any) -> None:
    """Tree t's root goes to nodes[starts[t]], and branch i's children 2i + 1 and 2i + 2 later."""
    feature_bits = bit_length(n_features - 1)
    for t in range(len(trees)):
        branches, n_leaves = pointer_to(trees[t].branches, np.int64), trees[t].n_leaves
        out, waiting = at(pointers(nodes), starts[t]), np.zeros(n_leaves + 2, np.int64)
        stack, place, reach, branch, leaf = at(pointers(waiting), 1), 0, n_leaves, 0, 0
        out[0], least_right = _LEAF, np.empty(n_leaves, np.uint32)
        keys = pointers(least_right)
        for i in range(n_leaves - 1):  # Apart from the walk, so that it runs on vectors.
            keys[i] = _key_above(bits_float(branches[2 * i]))
        for _ in range(2 * n_leaves - 1 if n_leaves > 1 else 0):
            fields, is_branch = at(branches, 2 * min(branch, n_leaves - 2)), reach > 1
            test, on_left, child = fields[1] & LOW_WORD, fields[1] >> 32, 2 * branch + 1
            links = (child << 1 | test & 1) << feature_bits | test >> 1
            as_branch = links << 32 | as_int(keys[branch])
            out[place] = pick(is_branch, as_branch, place << (33 + feature_bits) | _LEAF + leaf)
            stack[0] = (child + 1) << 32 | (reach - on_left) & LOW_WORD
            following = pick(is_branch, child << 32 | on_left, stack[-1])
            stack = at(stack, pick(is_branch, 1, -1))
            branch, leaf = branch + is_branch, leaf + (not is_branch)
            place, reach = following >> 32, following & LOW_WORD
        keep_alive(waiting, least_right)


@compiled
def spread_shares(trees: Any, starts: Any, shares: Any) -> None:
    """Write each class's share of tree t's leaves to the zeroed rows from starts[t] / 2."""
    for t in range(len(trees)):
        first, value = pointer_to(trees[t].first, np.uint32), pointer_to(trees[t].value, np.float64)
        label, own, leaf = pointer_to(trees[t].label, np.uint16), shares[starts[t] >> 1 :], 0
        for item in range(first[trees[t].n_leaves]):
            own[np.uint64(leaf), label[item]] = value[item]
            leaf += as_int(item) + 1 == first[leaf + 1]


@inlined
def _convert(dtype: Any, size: int, values: Values, rows: Any, out: Any, missing: int) -> bool:
    (start, stop, n_features), (keys, stride), found = rows, out, False
    step = values.feature_stride // size
    for row in range(start, stop):
        source = pointer_to(values.address + row * values.row_stride, dtype)
        own = at(keys, (row - start) * stride)
        for feature in range(n_features):
            value = source[feature * step]
            key = _key(value)
            own[feature] = key if value == value else np.uint32(missing)
            found |= value != value
    return found


@inner
def _fill(values: Values, rows: Any, out: Any, missing: int) -> bool:
    if values.is_double:
        return _convert(np.float64, 8, values, rows, out, missing)
    return _convert(np.float32, 4, values, rows, out, missing)


@inner
def fill_keys(values: Values, start: int, stop: int, n_features: int, data: Pointer) -> Keys:
    """`data` has room for three keys a cell, and for LANES more rows."""
    rows, feature_bits = (start, stop, n_features), bit_length(n_features - 1)
    half = 1 << feature_bits
    if not _fill(values, rows, (data, n_features), _MISSING_RIGHT):
        return Keys(data, n_features, half - 1, 1 + feature_bits)
    _fill(values, rows, (data, half + n_features), _MISSING_RIGHT)
    _fill(values, rows, (at(data, half), half + n_features), _MISSING_LEFT)
    return Keys(data, half + n_features, 2 * half - 1, 1 + feature_bits)


@inlined
def _child(nodes: Pointer, keys: Keys, row: Pointer, place: int, unsure: Pointer) -> int:
    least_right, links = nodes[2 * place], as_int(nodes[2 * place + 1])
    key = row[links & keys.mask]
    if rarely(key == least_right):
        unsure[0] = UNSURE
    return (links >> keys.child_shift) + (key > least_right)


@inner
def find_leaves(
    nodes: Pointer, depth: int, keys: Keys, n: int, words: Pointer, out: Pointer
) -> int:
    """The leaves of the first n rows of `keys`. `out` has room for a whole number of lanes.

    Lanes take `depth` steps. Rows that go deeper then take a step each in turn, as in walk.py,
    at twice the cost. So the best depth is where half have ended, and that is returned.
    """
    stride, ends = keys.stride, words
    walking, next_round = at(words, N_WALKERS), at(words, 2 * N_WALKERS)
    for i in range(0, n, LANES):
        row, own = at(keys.data, i * stride), at(out, i)
        a = b = c = d = e = f = g = h = 0
        for lane in range(LANES):
            own[lane] = 0
        for _ in range(depth):
            a = _child(nodes, keys, row, a, own)
            b = _child(nodes, keys, at(row, stride), b, at(own, 1))
            c = _child(nodes, keys, at(row, 2 * stride), c, at(own, 2))
            d = _child(nodes, keys, at(row, 3 * stride), d, at(own, 3))
            e = _child(nodes, keys, at(row, 4 * stride), e, at(own, 4))
            f = _child(nodes, keys, at(row, 5 * stride), f, at(own, 5))
            g = _child(nodes, keys, at(row, 6 * stride), g, at(own, 6))
            h = _child(nodes, keys, at(row, 7 * stride), h, at(own, 7))
        own = at(ends, i)
        own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7] = a, b, c, d, e, f, g, h
    n_walking = 0
    for i in range(n):
        walking[n_walking] = i
        n_walking += nodes[2 * ends[i]] < _LEAF
    while n_walking:
        n_next = 0
        for k in range(n_walking):
            i = next_round[n_next] = walking[k]
            place = ends[i]
            ends[i] = child = _child(nodes, keys, at(keys.data, i * stride), place, at(out, i))
            prefetch(nodes, 2 * child)
            n_next += child != place
        n_walking, walking, next_round = n_next, next_round, walking
        depth += 2 * n_walking > n
    for i in range(n):
        out[i] |= nodes[2 * ends[i]] - _LEAF
    return depth
