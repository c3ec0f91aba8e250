"""Adding up, or listing, the leaves that rows reach. CUDA twin: kernels/predict/predict.cu."""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.data.matrix import (
    DenseMatrix,
    HostMatrix,
    MatrixView,
    SparseView,
    view_matrix,
    view_sparse,
)
from gpuforest.backends.cpu.predict import packed, sparse_walk
from gpuforest.backends.cpu.predict.packed import PackedTrees
from gpuforest.backends.cpu.predict.sparse_walk import BLOCK_ROWS, Block
from gpuforest.backends.cpu.predict.walk import (
    N_WALKERS,
    WALK_SHAPE,
    CategoricalSplits,
    Walk,
    lay_out,
    start_walker,
    walk_all,
)
from gpuforest.backends.protocol import Bootstrap
from gpuforest.backends.sampling.bootstrap import Sampler, count_rows
from gpuforest.core.arrays import Flags, Floats, Integers, Records, Seeds
from gpuforest.core.intrinsics import (
    Pointer,
    as_int,
    at,
    bit_length,
    bits_float,
    float_bits,
    keep_alive,
    pointer_to,
    pointers,
    prefetch,
)
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import TreeAddresses
from gpuforest.core.sparse import SparseMatrix
from gpuforest.core.threads import run_all, spans
from gpuforest.model.tree import Forest

_NO_SUMS, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)
_NONE_DRAWN = np.empty((0, 0), np.bool_)
_MANY_CLASSES = 256
_CACHED_LEAVES = 2**13  # The leaves of a larger tree are prefetched.
_FEW_LEAVES, _MOST_LEAVES = 2**18, 2**22  # Packed at a time: 4 to 64 MiB.
_KEPT_LEAVES = 2**15  # A forest of no more stays packed, by the shares that its leaves list.
_kept = WeakKeyDictionary[Forest, dict[int, PackedTrees]]()


class Output(NamedTuple):
    """Leaves are added to sums[tree * tree_step + row], or else written to leaves[tree, row]."""

    n_classes: int
    sums: Floats
    leaves: NDArray[np.int32]
    tree_step: int = 0

    def from_tree(self, first: int) -> "Output":
        n_classes, sums, leaves, tree_step = self
        return Output(n_classes, sums[first * tree_step :], leaves[first:], tree_step)


@inlined
def _sums_of(out: Output, t: int, row: int) -> Pointer[float]:
    return at(pointers(out.sums), (t * out.tree_step + row) * out.sums.shape[1])


@inlined
def _add_means(
    sums: Pointer[float],
    means: Pointer[float],
    width: int,
    rows: Pointer[int],
    leaves: Pointer[int],
    n: int,
) -> None:
    for i in range(n):
        prefetch(means, leaves[min(i + 4, n - 1)] * width)
        own, leaf = at(sums, rows[i] * width), at(means, leaves[i] * width)
        for k in range(width):
            own[k] += leaf[k]


@inner
def _put(
    out: Output, tree: TreeAddresses, t: int, rows: Pointer[int], leaves: Pointer[int], n: int
) -> None:
    value, sums = pointer_to(tree.value, np.float64), _sums_of(out, t, 0)
    if len(out.leaves):
        for i in range(n):
            out.leaves[t, rows[i]] = leaves[i]
    elif out.n_classes == 0 and out.sums.shape[1] == 1:
        for i in range(n):
            sums[rows[i]] += value[leaves[i]]
    elif out.n_classes == 0:
        _add_means(sums, value, out.sums.shape[1], rows, leaves, n)
    else:
        first, label = pointer_to(tree.first, np.uint32), pointer_to(tree.label, np.uint16)
        if tree.n_leaves > _CACHED_LEAVES:
            for i in range(n):
                prefetch(value, first[leaves[i]])
                prefetch(label, first[leaves[i]])
        for i in range(n):
            start, last = as_int(first[leaves[i]]), as_int(first[leaves[i] + 1]) - 1
            own = at(sums, rows[i] * out.n_classes)
            # One or two classes take no jump: a lone class is added again with a share of zero.
            own[label[start]] += value[start]
            own[label[last]] += bits_float(float_bits(value[last]) & (start - last) >> 63)
            if last - start > 1:
                for item in range(start + 1, last):
                    own[label[item]] += value[item]


@inner
def _add_shares(sums: Pointer[float], shares: Floats, leaves: Pointer[int], n: int) -> None:
    """As `_put`, for consecutive rows and leaves that list all of their two to four classes.

    Without this, forests of depth 8 take 1.2 times as long.
    """
    n_classes = shares.shape[1]
    for i in range(n):
        own, leaf = at(sums, i * n_classes), at(pointers(shares), leaves[i] * n_classes)
        own[0], own[1] = own[0] + leaf[0], own[1] + leaf[1]
        if n_classes > 2:
            own[2] += leaf[2]
        if n_classes > 3:
            own[3] += leaf[3]


@inlined
def _walk_and_put(
    trees: Records,
    first_tree: int,
    n_trees: int,
    matrix: MatrixView,
    walk: Walk,
    out: Output,
    sets: CategoricalSplits,
) -> None:
    """The walkers of each tree stop at its place in `walk.ends`."""
    n, start = walk.ends[n_trees - 1], 0
    walk_all(matrix, walk, n, sets)
    for i in range(n):
        walk.leaves[i] = walk.walkers[i].leaf
    for t in range(first_tree, first_tree + n_trees):
        stop = walk.ends[t - first_tree]
        _put(out, trees[t], t, at(walk.rows, start), at(walk.leaves, start), stop - start)
        start = stop


@compiled
def _visit(
    trees: Records,
    matrix: MatrixView,
    start: int,
    stop: int,
    drawn: Flags,
    out: Output,
    sets: CategoricalSplits,
) -> None:
    """Visit rows start to stop in each tree, except where drawn[tree, row] is set."""
    scratch = np.empty(WALK_SHAPE, np.int64)
    walk = lay_out(scratch)
    together = max(1, N_WALKERS // (stop - start))  # Trees, if rows are few.
    for first_tree in range(0, len(trees), together):
        n_trees, row = min(together, len(trees) - first_tree), start
        while row < stop:
            n, first_row = 0, row
            for t in range(first_tree, first_tree + n_trees):
                row = first_row
                while row < stop and n < N_WALKERS:
                    start_walker(walk.walkers[n], trees[t], matrix, row)
                    walk.rows[n] = row
                    n, row = n + (len(drawn) == 0 or not drawn[t, row]), row + 1
                walk.ends[t - first_tree] = n
            if len(drawn):  # The processor does not foresee rows that have gaps between them.
                for i in range(n):
                    cells = pointer_to(walk.walkers[i].row, np.uint8)
                    prefetch(cells, 0)
                    prefetch(cells, 63)
                    prefetch(cells, 126)
            _walk_and_put(trees, first_tree, n_trees, matrix, walk, out, sets)
    keep_alive(scratch)


@compiled
def _visit_sparse(
    trees: Records,
    matrix: SparseView,
    span: tuple[int, int],
    drawn: Flags,
    out: Output,
    block: Block,
    sets: CategoricalSplits,
) -> None:
    """As `_visit`."""
    matrix, block = pointers(matrix), pointers(block)
    for start in range(span[0], span[1], BLOCK_ROWS):
        n_rows = min(BLOCK_ROWS, span[1] - start)
        sparse_walk.fill_block(block, matrix, start, n_rows)
        for t in range(len(trees)):
            rows = ~(-2 << n_rows - 1)
            if len(drawn):
                for i in range(n_rows):
                    rows ^= as_int(drawn[t, start + i]) << i
            n = sparse_walk.find_leaves(block, matrix, trees[t], rows, sets)
            for i in range(n):
                block.rows[i] += start
            _put(out, trees[t], t, block.rows, block.leaves, n)
        sparse_walk.clear_block(block, matrix, n_rows)


@inlined
def _settle_unsure(
    tree: TreeAddresses, matrix: MatrixView, first_row: int, n: int, walk: Walk
) -> None:
    """The exact walk, for the rows that a packed tree could not place."""
    n_unsure = 0
    for i in range(n):
        if walk.leaves[i] == packed.UNSURE:
            start_walker(walk.walkers[n_unsure], tree, matrix, first_row + i)
            walk.rows[n_unsure], n_unsure = i, n_unsure + 1
    walk_all(matrix, walk, n_unsure, None)
    for i in range(n_unsure):
        walk.leaves[walk.rows[i]] = walk.walkers[i].leaf


@compiled
def _visit_packed(
    batch: PackedTrees, matrix: MatrixView, start: int, stop: int, out: Output
) -> None:
    data = np.empty(3 * (stop - start + packed.LANES) * batch.n_features, np.uint32)
    scratch = np.empty(WALK_SHAPE, np.int64)
    walk = lay_out(scratch)
    keys = packed.fill_keys(matrix, start, stop, batch.n_features, pointers(data))
    for t in range(len(batch.trees)):
        tree, nodes = batch.trees[t], at(pointers(batch.nodes), 2 * batch.starts[t])
        depth, shares = bit_length(tree.n_leaves - 1), batch.shares[batch.starts[t] :]
        for first in range(start, stop, N_WALKERS):
            n = min(N_WALKERS, stop - first)
            depth = packed.find_leaves(nodes, depth, keys, first - start, n, walk)
            _settle_unsure(tree, matrix, first, n, walk)
            if len(shares):
                _add_shares(_sums_of(out, t, first), shares, walk.leaves, n)
                continue
            for i in range(n):
                walk.rows[i] = first + i
            _put(out, tree, t, walk.rows, walk.leaves, n)
    keep_alive(data)
    keep_alive(scratch)


def _spans(
    n_trees: int, matrix: DenseMatrix, n_threads: int, n_bytes: int
) -> list[tuple[int, int]]:
    most = max(2 * N_WALKERS, n_bytes // (matrix.shape[1] * matrix.itemsize))
    return spans(len(matrix), n_threads, min(1 + 2**13 // n_trees, most // 2), most)


def _gains_by_packing(forest: Forest, n_rows: int) -> bool:
    """Measured on Zen 3: packing saves two thirds of a walk, which repays it from a row for every
    five leaves. Each cell is converted, which a few short walks cannot repay."""
    if n_rows < 4 * N_WALKERS or forest.has_categorical:
        return False
    extent = forest.extent
    if (
        extent.most_leaves > packed.most_leaves(forest.n_features)
        or extent.mean_leaves > 5 * n_rows
    ):
        return False
    least_steps = forest.n_features / 4
    return extent.n_steps > least_steps or forest.depth * len(forest.trees) > least_steps


def _run_sparse(
    trees: Records,
    matrix: SparseMatrix,
    drawn: Flags,
    out: Output,
    sets: CategoricalSplits,
    n_threads: int,
) -> None:
    def visit(start: int, stop: int) -> None:
        block = sparse_walk.new_block(matrix.n_features)
        _visit_sparse(trees, view_sparse(matrix), (start, stop), drawn, out, block, sets)

    least = max(BLOCK_ROWS, 2**13 // len(trees))
    run_all(visit, spans(len(matrix), n_threads, least, 64 * least), n_threads)


def _run_stored(
    trees: Records,
    matrix: HostMatrix,
    drawn: Flags,
    out: Output,
    sets: CategoricalSplits,
    n_threads: int,
) -> None:
    if isinstance(matrix, SparseMatrix):
        _run_sparse(trees, matrix, drawn, out, sets, n_threads)
        return
    view, parts = view_matrix(matrix), _spans(len(trees), matrix, n_threads, 2**23)
    run_all(
        _visit, [(trees, view, start, stop, drawn, out, sets) for start, stop in parts], n_threads
    )


def _batches(forest: Forest, n_shares: int, n_threads: int) -> Iterator[tuple[int, PackedTrees]]:
    """Each with its first tree. Fresh memory is slow, so small batches take turns in the same.
    But each converts the rows anew, which takes a tree for every two features to repay."""
    first_leaves, largest = forest.extent.first_leaves, forest.extent.most_leaves
    n_repaying = min(forest.n_features // 2, _MOST_LEAVES // largest)
    n_together = max(_FEW_LEAVES // largest, n_repaying, 1)
    room = min(n_together * largest, int(first_leaves[-1]))
    nodes = np.empty(2 * room, packed.PACKED_NODE)
    shares = np.empty((room, n_shares)) if n_shares else _NO_SUMS
    for first, last in spans(len(forest.trees), 1, 1, n_together):
        starts = first_leaves[first : last + 1] - first_leaves[first]
        batch = PackedTrees(forest.addresses[first:last], starts, forest.n_features, nodes, shares)
        groups = spans(last - first, n_threads if room > 2**15 else 1, 1)
        run_all(packed.pack, [(batch, start, stop, largest) for start, stop in groups], n_threads)
        yield first, batch


def _run_packed(forest: Forest, matrix: DenseMatrix, out: Output, n_threads: int) -> None:
    view, largest = view_matrix(matrix), forest.extent.most_leaves
    lists_shares = 2 <= out.n_classes <= 4 and len(out.sums) and len(matrix) > largest
    n_shares = out.n_classes if lists_shares else 0
    kept = _kept.get(forest, {}).get(n_shares)
    # Keys stay in the cache while small trees pass, and large trees while many keys pass.
    n_bytes = min(max(256 * largest, 2**17), 2**24)
    for first, batch in [(0, kept)] if kept else _batches(forest, n_shares, n_threads):
        if len(batch.trees) == len(forest.trees) and len(batch.nodes) <= 2 * _KEPT_LEAVES:
            _kept.setdefault(forest, {})[n_shares] = batch
        own = out.from_tree(first) if first else out
        parts = _spans(len(batch.trees), matrix, n_threads, n_bytes)
        run_all(_visit_packed, [(batch, view, *span, own) for span in parts], n_threads)


def _run(forest: Forest, matrix: HostMatrix, out: Output, n_threads: int) -> None:
    if isinstance(matrix, np.ndarray) and _gains_by_packing(forest, len(matrix)):
        _run_packed(forest, matrix, out, n_threads)
    else:
        _run_stored(
            forest.addresses, matrix, _NONE_DRAWN, out, forest.has_categorical or None, n_threads
        )


def predict(forest: Forest, matrix: HostMatrix, n_threads: int) -> Floats:
    sums = np.zeros((len(matrix), forest.n_outputs))
    _run(forest, matrix, Output(forest.n_classes, sums, _NO_LEAVES), n_threads)
    sums /= len(forest.trees)
    return sums


def likeliest(forest: Forest, matrix: HostMatrix, n_threads: int) -> Integers:
    """Few classes go in large chunks, which repay packing, and many in those that stay cached."""
    n_rows, is_wide = len(matrix), forest.n_outputs > _MANY_CLASSES
    size = 1 + (2**18 if is_wide else 2**25) // forest.n_outputs
    if n_rows <= size:
        return predict(forest, matrix, n_threads).argmax(axis=1)

    def of_chunk(start: int) -> Integers:
        return likeliest(forest, matrix[start : start + size], 1 if is_wide else n_threads)

    starts = zip(range(0, n_rows, size))
    return np.concatenate(run_all(of_chunk, starts, n_threads if is_wide else 1))


def predict_trees(forest: Forest, matrix: HostMatrix, n_threads: int) -> Floats:
    values = np.zeros((len(forest.trees) * len(matrix), forest.n_outputs))
    _run(forest, matrix, Output(forest.n_classes, values, _NO_LEAVES, len(matrix)), n_threads)
    return values.reshape(len(forest.trees), len(matrix), -1)


def apply(forest: Forest, matrix: HostMatrix, n_threads: int) -> NDArray[np.int32]:
    leaves = np.empty((len(forest.trees), len(matrix)), np.int32)
    _run(forest, matrix, Output(forest.n_classes, _NO_SUMS, leaves), n_threads)
    return leaves


def out_of_bag(
    forest: Forest,
    matrix: HostMatrix,
    bootstrap: Bootstrap,
    seeds: Seeds,
    first_row: int,
    n_threads: int,
) -> Floats:
    n_rows, sampler = len(matrix), Sampler(bootstrap)
    sums, n_trees = np.zeros((n_rows, forest.n_outputs)), np.zeros(n_rows, np.int32)
    out = Output(forest.n_classes, sums, _NO_LEAVES)

    def mark(seed: np.uint64, drawn: Flags) -> None:
        counts = np.zeros(n_rows, np.uint32)
        count_rows(sampler.draw(seed), first_row, counts)
        np.not_equal(counts, 0, out=drawn)

    batch = max(n_threads, 2**23 // n_rows)
    for start in range(0, len(seeds), batch):
        trees = forest.addresses[start : start + batch]
        drawn = np.empty((len(trees), n_rows), np.bool_)
        run_all(mark, zip(seeds[start:], drawn, strict=False), n_threads if n_rows > 2**14 else 1)
        _run_stored(trees, matrix, drawn, out, forest.has_categorical or None, n_threads)
        n_trees += len(trees) - drawn.sum(axis=0, dtype=np.int32)
    return np.divide(sums, np.where(n_trees, n_trees, np.nan)[:, None], out=sums)
