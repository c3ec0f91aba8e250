"""What permuting features does to a tree's error on the rows that it did not draw. CUDA twin:
kernels/permute.cu.

Each such row has another for its *donor*, the same for all groups of features. The row walks down
the tree once. At the first test of each group that sends the donor the other way, a *stray* sets
off, which goes on with the donor's values in that group. Other groups change nothing.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.bootstrap import Sampler, hashed
from gpuforest.backends.cpu.matrix import HostMatrix, MatrixView, view_matrix
from gpuforest.backends.cpu.records import TreeAddresses, dtype_of
from gpuforest.backends.cpu.walk import (
    N_WALKERS,
    Sets,
    Walker,
    advance,
    feature_of,
    goes_left,
    start_walker,
)
from gpuforest.backends.protocol import Bootstrap, Scoring
from gpuforest.core.arrays import Floats, Integers, Records, Seeds
from gpuforest.core.constants import SHUFFLE_ROUNDS
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    bit_length,
    keep_alive,
    nearest,
    pick,
    pointer_to,
    pointers,
    prefetch,
)
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.threads import run_all
from gpuforest.model.tree import Forest

HostScoring = Scoring[Floats]


class _Walker(Protocol):
    place: Walker
    to_donor: int  # From the row's address.
    group: int  # Of a stray.
    origin: int  # The number of the walker that it has left.


_WALKER = dtype_of(_Walker)


class _Scratch(NamedTuple):
    walkers: Pointer[_Walker]  # N_WALKERS of them.
    strays: Pointer[_Walker]
    walking: Pointer[int]
    # [group + 1][walker]. Features of no group count as if they had sent a stray.
    has_stray: Pointer[int]


@inlined
def _shuffled(place: int, n: int, key: np.uint64) -> int:
    """The place, among n, of the row that gives its values to the one at `place`."""
    n_bits = bit_length(n - 1)
    while True:
        for turn in range(SHUFFLE_ROUNDS):
            bits = hashed(key, turn)
            place = (place * (as_int(bits) | 1) + as_int(bits >> np.uint64(32))) & (1 << n_bits) - 1
            place ^= place >> n_bits // 2 + 1
        if place < n:
            return place


@inlined
def _list_walking(walkers: Pointer[_Walker], n_walkers: int, walking: Pointer[int]) -> int:
    n = 0
    for i in range(n_walkers):
        walking[n] = i
        n += walkers[i].place.n_in_reach > 1
    return n


@inlined
def _walk_rows(
    dtype: type[np.floating],
    stride: int,
    scratch: _Scratch,
    n_walkers: int,
    group_of: Pointer[int],
    sets: Sets,
) -> int:
    """Returns the number of strays."""
    walking, n_strays = scratch.walking, 0
    n = _list_walking(scratch.walkers, n_walkers, walking)
    while n:
        n_next = 0
        for k in range(n):
            i = walking[n_next] = walking[k]
            walker, stray = scratch.walkers[i], scratch.strays[n_strays]
            feature = feature_of(walker.place, sets)
            cell, group = walker.place.row + feature * stride, as_int(group_of[feature])
            is_left = goes_left(walker.place, pointer_to(cell, dtype)[0], sets)
            is_donor_left = goes_left(
                walker.place, pointer_to(cell + walker.to_donor, dtype)[0], sets
            )
            has_stray = at(scratch.has_stray, (group + 1) * N_WALKERS + i)
            is_new = (is_left != is_donor_left) & (has_stray[0] == 0)
            has_stray[0] |= is_new
            scratch.strays[n_strays] = walker
            stray.group, n_strays = group, n_strays + is_new
            n_next += advance(walker.place, is_left)
        n = n_next
    return n_strays


@inlined
def _walk_strays(
    dtype: type[np.floating],
    stride: int,
    scratch: _Scratch,
    n_strays: int,
    group_of: Pointer[int],
    sets: Sets,
) -> None:
    """As one ends, the next takes its place."""
    walking, n, n_started = scratch.walking, 0, 0
    while n or n_started < n_strays:
        while n < N_WALKERS and n_started < n_strays:
            walking[n], n, n_started = n_started, n + 1, n_started + 1
        n_next = 0
        for k in range(n):
            i = walking[n_next] = walking[k]
            stray = scratch.strays[i]
            feature = feature_of(stray.place, sets)
            row = stray.place.row + pick(group_of[feature] == stray.group, stray.to_donor, 0)
            value = pointer_to(row + feature * stride, dtype)[0]
            n_next += advance(stray.place, goes_left(stray.place, value, sets))
        n = n_next


@inlined
def _walk(
    dtype: type[np.floating],
    stride: int,
    scratch: _Scratch,
    n_walkers: int,
    group_of: Pointer[int],
    sets: Sets,
) -> int:
    n_strays = _walk_rows(dtype, stride, scratch, n_walkers, group_of, sets)
    _walk_strays(dtype, stride, scratch, n_strays, group_of, sets)
    return n_strays


@inlined
def _loss_in(tree: TreeAddresses, leaf: int, y: Pointer[float], width: int, unit: float) -> float:
    """A row's squared error in a leaf. A `unit` of 0 is for classes: that less the outputs."""
    value, loss = pointer_to(tree.value, np.float64), 0.0
    if unit:
        for k in range(width):
            gap = (value[leaf * width + k] - y[k]) * unit
            loss += gap * gap
        return loss
    first, label, k = pointer_to(tree.first, np.uint32), pointer_to(tree.label, np.uint16), 0
    for item in range(as_int(first[leaf]), as_int(first[leaf + 1])):
        while k + 1 < width and y[k] < label[item]:
            k += 1
        loss += value[item] * (value[item] - 2.0 * (y[k] == label[item]))
    return loss


@inlined
def _add_amount(words: Pointer[int], amount: float, scale: float) -> None:
    whole = nearest(amount * scale)
    words[0] += whole
    words[1] += nearest((amount * scale - whole) * scale)


@inner
def _add_losses(
    tree: TreeAddresses,
    scoring: HostScoring,
    rows: Integers,
    scratch: _Scratch,
    n_strays: int,
    own: Floats,
    sums: Pointer[int],
) -> None:
    """`own` has room for each row's loss and weight."""
    y, width = pointers(scoring.y), scoring.y.shape[1]
    unit = 0.0 if scoring.is_for_classes else scoring.y_unit
    for i in range(n_strays):
        leaf = scratch.strays[i].place.leaf
        prefetch(pointer_to(tree.value + 8 * leaf if unit else tree.first + 4 * leaf, np.uint8), 0)
    for i in range(len(rows)):
        own[i, 0] = _loss_in(
            tree, scratch.walkers[i].place.leaf, at(y, rows[i] * width), width, unit
        )
        own[i, 1] = scoring.weights[rows[i]] * scoring.weight_unit if len(scoring.weights) else 1.0
        _add_amount(at(sums, 2 * scoring.n_groups), own[i, 1], scoring.scale)
    for k in range(n_strays):
        stray = scratch.strays[k]
        i = stray.origin
        rise = _loss_in(tree, stray.place.leaf, at(y, rows[i] * width), width, unit) - own[i, 0]
        _add_amount(at(sums, 2 * stray.group), rise * own[i, 1], scoring.scale)
        scratch.has_stray[(stray.group + 1) * N_WALKERS + stray.origin] = 0


@compiled
def _add_rises(
    trees: Records,
    matrix: MatrixView,
    scoring: HostScoring,
    rows: Integers,
    key: np.uint64,
    sums: Integers,
    sets: Sets,
) -> None:
    """Of the only tree, and the rows that it did not draw."""
    tree, stride, group_of = trees[0], matrix.feature_stride, pointers(scoring.group_of)
    walkers = np.empty(N_WALKERS * (2 + min(scoring.n_groups, tree.n_leaves)), _WALKER)
    walking, own = np.empty(N_WALKERS, np.int64), np.empty((N_WALKERS, 2))
    has_stray = np.zeros((scoring.n_groups + 1) * N_WALKERS, np.uint8)
    has_stray[:N_WALKERS] = 1
    strays = at(pointers(walkers), N_WALKERS)
    scratch = _Scratch(pointers(walkers), strays, pointers(walking), pointers(has_stray))
    for first in range(0, len(rows), N_WALKERS):
        some = rows[first : first + N_WALKERS]
        for i in range(len(some)):
            walker, donor = scratch.walkers[i], rows[_shuffled(first + i, len(rows), key)]
            start_walker(walker.place, tree, matrix, some[i])
            walker.to_donor, walker.origin = (donor - some[i]) * matrix.row_stride, i
            prefetch(pointer_to(walker.place.row + walker.to_donor, np.uint8), 0)
        if matrix.is_double:
            n_strays = _walk(np.float64, stride, scratch, len(some), group_of, sets)
        else:
            n_strays = _walk(np.float32, stride, scratch, len(some), group_of, sets)
        _add_losses(tree, scoring, some, scratch, n_strays, own, pointers(sums))
    keep_alive(walkers)
    keep_alive(walking)
    keep_alive(has_stray)


def rises(
    forest: Forest,
    matrix: HostMatrix,
    bootstrap: Bootstrap,
    seeds: Seeds,
    keys: Seeds,
    scoring: HostScoring,
    n_threads: int,
) -> Integers:
    sampler, view, sets = Sampler(bootstrap), view_matrix(matrix), forest.has_sets or None
    sums = np.zeros((len(seeds), scoring.n_groups + 1, 2), np.int64)

    def add_tree(t: int) -> None:
        is_out = scoring.weights > 0 if len(scoring.weights) else np.ones(len(matrix), bool)
        is_out[sampler.draw(seeds[t])] = False
        tree, rows = forest.addresses[t : t + 1], np.flatnonzero(is_out)
        _add_rises(tree, view, scoring, rows, keys[t], sums[t], sets)

    run_all(add_tree, zip(range(len(seeds))), n_threads if len(matrix) > 2**10 else 1)
    return sums
