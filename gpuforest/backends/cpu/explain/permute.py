"""What permuting features does to a tree's error on the rows that it did not draw. CUDA twin:
kernels/explain/permute.cu."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import (
    HostMatrix,
    MatrixView,
    stored_at,
    view_matrix,
    view_sparse,
)
from gpuforest.backends.cpu.explain import diverging_paths
from gpuforest.backends.cpu.explain.diverging_paths import LINK, N_ROWS, WALKER, Walks
from gpuforest.backends.cpu.explain.shortcuts import Shortcuts, find_chains, new_shortcuts
from gpuforest.backends.cpu.predict.walk import CategoricalSplits, goes_left
from gpuforest.backends.protocol import Bootstrap, Scoring
from gpuforest.backends.sampling.bootstrap import Sampler, hashed
from gpuforest.backends.sampling.random_choices import hashes
from gpuforest.core.arrays import Floats, Integers, Records, Seeds
from gpuforest.core.constants import SHUFFLE_ROUNDS
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    bit_length,
    nearest,
    pointer_to,
    pointers,
    prefetch,
)
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import TreeAddresses
from gpuforest.core.sparse import SparseMatrix
from gpuforest.core.threads import run_all
from gpuforest.model.tree import Forest, Tree

HostScoring = Scoring[Floats]


class _Unpacked(NamedTuple):
    """The sparse rows that walk together, and their donors, in the features that a tree tests."""

    chains: Shortcuts  # Its `slots` give each feature's column in `rows`.
    rows: Floats  # Zero between uses.


@inlined
def _unpack(to: _Unpacked, walker: int, whose: int, is_erased: bool) -> int:
    """Write a walker's row, or if `whose` is 1 its donor's. Returns the dense row's address."""
    matrix, row, place = to.chains.matrix, to.chains.pairs[walker, whose], 2 * walker + whose
    for cell in range(matrix.starts[row], matrix.starts[row + 1]):
        value = 0.0 if is_erased else stored_at(matrix.values, cell)
        to.rows[place, to.chains.slots[matrix.features[cell]]] = value
    return as_int(to.rows.ctypes.data) + place * to.rows.strides[0]


@inner
def _link_unpacked(
    walks: Walks, chains: Shortcuts, scratch: Integers, sets: CategoricalSplits
) -> None:
    """Make the links read unpacked rows, and find their chains. `scratch` has two words a link."""
    zero_child, slot_of = scratch[0], scratch[1]
    for i in range(len(slot_of)):
        own = walks.links[i]
        slot_of[i] = chains.slots[own.offset // 8]
        own.offset = 8 * slot_of[i]
        zero_child[i] = own.left if goes_left(own, walks.members, 0.0, sets) else own.right
    find_chains(chains, zero_child, slot_of)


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
    rows: Pointer[int],
    walks: Walks,
    counts: tuple[int, int],
    own: Floats,
    sums: Pointer[int],
) -> None:
    """Of so many rows and strays. `own` has room for each row's loss and weight."""
    y, width, (n_rows, n_strays) = pointers(scoring.y), scoring.y.shape[1], counts
    unit = 0.0 if scoring.is_for_classes else scoring.y_unit
    if not scoring.is_for_classes:
        for k in range(n_strays):
            prefetch(pointer_to(tree.value, np.float64), ~as_int(walks.strays[k].node) * width)
    for i in range(n_rows):
        leaf = ~as_int(walks.walkers[i].node)
        own[i, 0] = _loss_in(tree, leaf, at(y, rows[i] * width), width, unit)
        own[i, 1] = scoring.weights[rows[i]] * scoring.weight_unit if len(scoring.weights) else 1.0
        _add_amount(at(sums, 2 * scoring.n_groups), own[i, 1], scoring.scale)
    for k in range(n_strays):
        stray = walks.strays[k]
        i, leaf = stray.origin, ~as_int(stray.node)
        rise = _loss_in(tree, leaf, at(y, rows[i] * width), width, unit) - pointers(own)[2 * i]
        amount = rise * pointers(own)[2 * i + 1]
        _add_amount(at(sums, 2 * as_int(stray.group)), amount, scoring.scale)


@compiled
def _add_loss_increases(
    trees: Records,
    matrix: MatrixView,
    sparse: _Unpacked | None,
    scoring: HostScoring,
    rows: Integers,
    key: np.uint64,
    room: Walks,
    sums: Integers,
    sets: CategoricalSplits,
) -> None:
    """Of the only tree, and the rows that it did not draw. `matrix` views `sparse.rows`, if any."""
    tree, walks, own = trees[0], pointers(room), np.empty((N_ROWS, 2))
    diverging_paths.link(tree, matrix.feature_stride, pointers(scoring.group_of), walks.links, sets)
    if sparse is not None:
        _link_unpacked(walks, sparse.chains, np.empty((2, tree.n_leaves - 1), np.int64), sets)
    donors = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        donors[i] = _shuffled(i, len(rows), key)
    for first in range(0, len(rows), N_ROWS):
        some, n_rows = at(pointers(rows), first), min(N_ROWS, len(rows) - first)
        for i in range(n_rows):
            walker, donor = walks.walkers[i], pointers(rows)[donors[first + i]]
            walker.row = matrix.address + some[i] * matrix.row_stride
            walker.donor = matrix.address + donor * matrix.row_stride
            if sparse is not None:
                sparse.chains.pairs[i, 0], sparse.chains.pairs[i, 1] = some[i], donor
                walker.row = _unpack(sparse, i, 0, False)
                walker.donor = _unpack(sparse, i, 1, False)
            walker.node, walker.origin = np.int32(0 if tree.n_leaves > 1 else ~0), i
        if sparse is None:
            n_strays = diverging_paths.walk_all(walks, n_rows, matrix.is_double, sets, None)
        else:
            n_strays = diverging_paths.walk_all(
                walks, n_rows, matrix.is_double, sets, sparse.chains
            )
            for i in range(n_rows):
                _unpack(sparse, i, 0, True)
                _unpack(sparse, i, 1, True)
        _add_losses(tree, scoring, some, walks, (n_rows, n_strays), own, pointers(sums))


def _views_for(tree: Tree, matrix: HostMatrix) -> tuple[MatrixView, _Unpacked | None]:
    if not isinstance(matrix, SparseMatrix):
        return view_matrix(matrix), None
    tested, slots = np.unique(tree.features), np.zeros(matrix.n_features, np.int32)
    slots[tested] = np.arange(1, len(tested) + 1)
    rows = np.zeros((2 * N_ROWS, len(tested) + 1))
    row_length = len(matrix.values) / len(matrix)
    chains = new_shortcuts(view_sparse(matrix), slots, tree.n_leaves - 1, N_ROWS, row_length)
    return view_matrix(rows), _Unpacked(chains, rows)


def _room_for(tree: np.void, n_groups: int) -> Walks:
    most_strays, has_stray = min(n_groups, tree["n_leaves"]), np.zeros(n_groups + 1, np.int64)
    has_stray[0] = -1
    return Walks(
        links=np.empty(tree["n_leaves"], LINK),
        members=int(tree["members"]),
        walkers=np.empty(2 * N_ROWS, WALKER),
        strays=np.empty(most_strays * N_ROWS, WALKER),
        walking=np.empty(max(most_strays, 1), np.int64),
        has_stray=has_stray,
    )


def loss_increases(
    forest: Forest,
    matrix: HostMatrix,
    bootstrap: Bootstrap,
    seeds: Seeds,
    keys: Seeds,
    scoring: HostScoring,
    n_threads: int,
) -> Integers:
    sampler, sets = Sampler(bootstrap), forest.has_categorical or None
    sums = np.zeros((len(seeds), scoring.n_groups + 1, 2), np.int64)

    def add_tree(t: int) -> None:
        is_out = scoring.weights > 0 if len(scoring.weights) else np.ones(len(matrix), bool)
        is_out[sampler.draw(seeds[t])] = False
        if len(scoring.acceptance):
            bits = hashes(int(keys[t]), SHUFFLE_ROUNDS, SHUFFLE_ROUNDS + len(matrix))
            is_out &= bits >> np.uint64(32) <= scoring.acceptance
        tree, rows = forest.addresses[t : t + 1], np.flatnonzero(is_out)
        room = _room_for(tree[0], scoring.n_groups)
        view, sparse = _views_for(forest.trees[t], matrix)
        _add_loss_increases(tree, view, sparse, scoring, rows, keys[t], room, sums[t], sets)

    run_all(add_tree, zip(range(len(seeds))), n_threads if len(matrix) > 2**10 else 1)
    return sums
