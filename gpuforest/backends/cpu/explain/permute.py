"""How much permuting features increases a tree's loss on the rows that it did not draw.

diverging_paths.py finds the leaves, and explains permuted rows and diverging paths. This module
pairs the rows and adds up the losses. CUDA twin: kernels/explain/permute.cu.
"""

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
from gpuforest.backends.cpu.explain.diverging_paths import LINK, WALKER, WALKING_ROWS, Walks
from gpuforest.backends.cpu.explain.shortcuts import Shortcuts, find_chains, new_shortcuts
from gpuforest.backends.cpu.predict.walk import CategoricalSplits, CategoryLists, goes_left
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
from gpuforest.core.jit import allocating, inlined, inner
from gpuforest.core.records import TreeAddresses
from gpuforest.core.sparse import SparseMatrix
from gpuforest.core.threads import run_all
from gpuforest.model.tree import Forest, Tree

HostScoring = Scoring[Floats]


class _Unpacked(NamedTuple):
    """Dense copies of the sparse rows that walk together, and of their permuted rows.

    They have a column for each feature that the tree tests, and column 0 for all the others.
    """

    chains: Shortcuts  # Its `slots` give each feature's column in `rows`.
    rows: Floats  # Two for each walker. They are zero between uses.


@inlined
def _unpack(to: _Unpacked, walker: int, whose: int, is_erased: bool) -> int:
    """Make a dense copy of a sparse row in `to.rows`, and return the address of the copy.

    The row is `to.chains.pairs[walker, whose]`: one that is being scored if `whose` is 0, and the
    one that it is permuted with if 1. The copy has a column for each feature that the tree tests.
    With `is_erased`, zeros are written, which clears the copy.
    """
    matrix, row, index = to.chains.matrix, to.chains.pairs[walker, whose], 2 * walker + whose
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        value = 0.0 if is_erased else stored_at(matrix.values, entry)
        to.rows[index, to.chains.slots[matrix.features[entry]]] = value
    return as_int(to.rows.ctypes.data) + index * to.rows.strides[0]


@inner
def _link_unpacked(
    walks: Walks, chains: Shortcuts, scratch: Integers, has_categorical: CategoricalSplits
) -> None:
    """Adapt `walks.links`, the copies of a tree's internal nodes, to sparse input.

    Sparse rows are read from dense copies that have only the tested features, so each node's offset
    is changed to its feature's column there. `chains` is filled in with the sequences of nodes that
    zeros follow, which rows can skip. `scratch` has the shape (2, n_internal_nodes).
    """
    zero_child, slot_of = scratch[0], scratch[1]
    for i in range(len(slot_of)):
        own = walks.links[i]
        slot_of[i] = chains.slots[own.offset // 8]
        own.offset = 8 * slot_of[i]
        zero_child[i] = own.left if goes_left(own, walks.lists, 0.0, has_categorical) else own.right
    find_chains(chains, zero_child, slot_of)


@inlined
def _shuffled(index: int, n: int, key: np.uint64) -> int:
    """Return where the random permutation of range(n) that `key` picks takes `index`.

    Each round is a bijection on numbers of as many bits as n - 1 has. The rounds are repeated until
    the result is below n, so no table of the permutation is needed.
    """
    n_bits = bit_length(n - 1)
    while True:
        for turn in range(SHUFFLE_ROUNDS):
            bits = hashed(key, turn)
            index = (index * (as_int(bits) | 1) + as_int(bits >> np.uint64(32))) & (1 << n_bits) - 1
            index ^= index >> n_bits // 2 + 1
        if index < n:
            return index


@inlined
def _loss_in(tree: TreeAddresses, leaf: int, y: Pointer[float], width: int, unit: float) -> float:
    """Return the squared error of a leaf's prediction for a row, whose `width` targets are at `y`.

    For regression, each difference is multiplied by `unit`. A `unit` of 0 means classes. The result
    is then the squared error of the class probabilities (the Brier score) minus `width`, a constant
    that cancels in a loss increase.
    """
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
    """Add a float to a fixed-point sum of two words, which comes out the same in any order.

    The first word gets the integer nearest to amount * scale, and the second gets the remainder,
    scaled once more.
    """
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
    """Add to `sums` the weighted increase in some rows' loss from permuting each group of features.

    `walks.walkers` has the rows at their own leaves, and `walks.diverging` the other leaves that
    they reach with a group permuted. `counts` has the numbers of both, and `rows` each row's index
    in the data. `sums` has two fixed-point words for each group, and then two for the rows' total
    weight, which is added too. `own` is scratch for each row's own loss and weight.
    """
    y, width, (n_rows, n_diverging) = pointers(scoring.y), scoring.y.shape[1], counts
    unit = 0.0 if scoring.is_for_classes else scoring.y_unit
    if not scoring.is_for_classes:
        for k in range(n_diverging):
            prefetch(pointer_to(tree.value, np.float64), ~as_int(walks.diverging[k].node) * width)
    for i in range(n_rows):
        leaf = ~as_int(walks.walkers[i].node)
        own[i, 0] = _loss_in(tree, leaf, at(y, rows[i] * width), width, unit)
        own[i, 1] = scoring.weights[rows[i]] * scoring.weight_unit if len(scoring.weights) else 1.0
        _add_amount(at(sums, 2 * scoring.n_groups), own[i, 1], scoring.scale)
    for k in range(n_diverging):
        path = walks.diverging[k]
        i, leaf = path.origin, ~as_int(path.node)
        increase = _loss_in(tree, leaf, at(y, rows[i] * width), width, unit) - pointers(own)[2 * i]
        amount = increase * pointers(own)[2 * i + 1]
        _add_amount(at(sums, 2 * as_int(path.group)), amount, scoring.scale)


@allocating
def _add_loss_increases(
    trees: Records,
    matrix: MatrixView,
    sparse: _Unpacked | None,
    scoring: HostScoring,
    rows: Integers,
    key: np.uint64,
    scratch: Walks,
    sums: Integers,
    has_categorical: CategoricalSplits,
) -> None:
    """Add to `sums` what permuting each group of features among `rows` adds to the loss.

    The tree is trees[0]. `sums` has two fixed-point words for each group, and its last two get the
    weight of those rows. `key` picks the permutation. For sparse input, `matrix` is a view of
    `sparse.rows`, into which a few rows at a time are copied as dense ones.
    """
    tree, walks, own = trees[0], pointers(scratch), np.empty((WALKING_ROWS, 2))
    diverging_paths.link(
        tree, matrix.feature_stride, pointers(scoring.group_of), walks.links, has_categorical
    )
    if sparse is not None:
        _link_unpacked(
            walks, sparse.chains, np.empty((2, tree.n_leaves - 1), np.int64), has_categorical
        )
    permutation = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        permutation[i] = _shuffled(i, len(rows), key)
    for first in range(0, len(rows), WALKING_ROWS):
        some, n_rows = at(pointers(rows), first), min(WALKING_ROWS, len(rows) - first)
        for i in range(n_rows):
            walker, permuted_row = walks.walkers[i], pointers(rows)[permutation[first + i]]
            walker.row = matrix.address + some[i] * matrix.row_stride
            walker.permuted_row = matrix.address + permuted_row * matrix.row_stride
            if sparse is not None:
                sparse.chains.pairs[i, 0], sparse.chains.pairs[i, 1] = some[i], permuted_row
                walker.row = _unpack(sparse, i, 0, False)
                walker.permuted_row = _unpack(sparse, i, 1, False)
            walker.node, walker.origin = np.int32(0 if tree.n_leaves > 1 else ~0), i
        if sparse is None:
            n_diverging = diverging_paths.walk_all(
                walks, n_rows, matrix.is_double, has_categorical, None
            )
        else:
            n_diverging = diverging_paths.walk_all(
                walks, n_rows, matrix.is_double, has_categorical, sparse.chains
            )
            for i in range(n_rows):
                _unpack(sparse, i, 0, True)
                _unpack(sparse, i, 1, True)
        _add_losses(tree, scoring, some, walks, (n_rows, n_diverging), own, pointers(sums))


def _views_for(tree: Tree, matrix: HostMatrix) -> tuple[MatrixView, _Unpacked | None]:
    """Return the dense view from which a tree reads its rows, and scratch for sparse ones or None.

    For a sparse matrix, the view is of a buffer in that scratch. A few rows at a time are to be
    copied into it, with only the features that the tree tests.
    """
    if not isinstance(matrix, SparseMatrix):
        return view_matrix(matrix), None
    tested, slots = np.unique(tree.features), np.zeros(matrix.n_features, np.int32)
    slots[tested] = np.arange(1, len(tested) + 1)
    rows = np.zeros((2 * WALKING_ROWS, len(tested) + 1))
    row_length = len(matrix.values) / len(matrix)
    chains = new_shortcuts(view_sparse(matrix), slots, tree.n_leaves - 1, WALKING_ROWS, row_length)
    return view_matrix(rows), _Unpacked(chains, rows)


def _new_scratch(tree: np.void, n_groups: int) -> Walks:
    """Return the scratch for sending WALKING_ROWS rows down a tree, with each of `n_groups`
    permuted.

    A group is a set of features that are permuted together. `tree` is the tree's record in
    `Forest.addresses`.
    """
    most_diverging, has_diverged = min(n_groups, tree["n_leaves"]), np.zeros(n_groups + 1, np.int64)
    has_diverged[0] = -1
    return Walks(
        links=np.empty(tree["n_leaves"], LINK),
        lists=CategoryLists(int(tree["members"]), int(tree["pools"])),
        walkers=np.empty(2 * WALKING_ROWS, WALKER),
        diverging=np.empty(most_diverging * WALKING_ROWS, WALKER),
        walking=np.empty(max(most_diverging, 1), np.int64),
        has_diverged=has_diverged,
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
    """Return how much permuting each group of features adds to each tree's out-of-bag loss.

    The shape is (n_trees, n_groups + 1, 2): each sum is weighted, and is two fixed-point words, as
    `Scoring` defines them. After the groups comes the weight of the tree's out-of-bag rows. A
    tree's seed repeats its draws, and its key picks its permutation.
    """
    sampler, has_categorical = Sampler(bootstrap), forest.has_categorical or None
    sums = np.zeros((len(seeds), scoring.n_groups + 1, 2), np.int64)

    def add_tree(t: int) -> None:
        """Add to sums[t] how much permuting raises tree t's loss on its out-of-bag rows."""
        is_out = scoring.weights > 0 if len(scoring.weights) else np.ones(len(matrix), bool)
        is_out[sampler.draw(seeds[t])] = False
        if len(scoring.acceptance):
            bits = hashes(int(keys[t]), SHUFFLE_ROUNDS, SHUFFLE_ROUNDS + len(matrix))
            is_out &= bits >> np.uint64(32) <= scoring.acceptance
        tree, rows = forest.addresses[t : t + 1], np.flatnonzero(is_out)
        scratch = _new_scratch(tree[0], scoring.n_groups)
        view, sparse = _views_for(forest.trees[t], matrix)
        _add_loss_increases(
            tree, view, sparse, scoring, rows, keys[t], scratch, sums[t], has_categorical
        )

    run_all(add_tree, zip(range(len(seeds))), n_threads if len(matrix) > 2**10 else 1)
    return sums
