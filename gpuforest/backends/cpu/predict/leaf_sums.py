"""Adding up, or listing, the leaves that rows reach. CUDA twin: kernels/predict/predict.cu.

There are three ways to find the leaves, which all agree: walk.py for dense rows, packed.py when
there are enough of those to repay a faster copy of the trees, and sparse_walk.py for sparse rows.
The raw scores of many dense rows in a booster's small trees come from bytewise.py instead.
Threads divide the rows, so each row's leaves are added in the order of the trees.
"""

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
from gpuforest.backends.cpu.predict import bytewise, packed, sparse_walk
from gpuforest.backends.cpu.predict.packed import PackedTrees
from gpuforest.backends.cpu.predict.sparse_walk import SPARSE_BLOCK_ROWS, SparseRowBlock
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
from gpuforest.core.jit import allocating, compiled, inlined, inner
from gpuforest.core.records import TreeAddresses
from gpuforest.core.sparse import SparseMatrix
from gpuforest.core.threads import even_ranges, run_all
from gpuforest.model.tree import Forest, likeliest_classes

_NO_SUMS, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)
_NONE_DRAWN = np.empty((0, 0), np.bool_)
_MANY_CLASSES = 256
_CACHED_LEAVES = 2**13  # The leaves of a larger tree are prefetched.
_FEW_LEAVES, _MOST_LEAVES = 2**18, 2**22  # The leaves that are packed at a time: 4 to 64 MiB.
_STAYS_PACKED_LEAVES = 2**15  # A forest of at most so many leaves stays packed between calls.
# Those packed forests, by the number of class probabilities that are packed with each leaf.
_packed_forests = WeakKeyDictionary[Forest, dict[int, PackedTrees]]()


class Output(NamedTuple):
    """Where the leaves that rows reach are put.

    If `leaves` is not empty, their indices are written to leaves[tree, row]. Otherwise their values
    are added to sums[tree % n_planes * n_rows + row]. So one *plane* sums over all the trees, a
    booster has a plane for each raw score, and a plane for each tree keeps them all apart.
    """

    n_classes: int
    sums: Floats
    leaves: NDArray[np.int32]
    n_planes: int = 1
    first_tree: int = 0  # The number in the whole forest of the tree that is called 0 here.

    def from_tree(self, first: int) -> "Output":
        """Return a view of this output in which tree number `first` is tree 0."""
        return self._replace(leaves=self.leaves[first:], first_tree=self.first_tree + first)


@inlined
def _sums_of(out: Output, t: int, row: int) -> Pointer[float]:
    """Return a pointer to the row of `out.sums` to which tree t adds its prediction for `row`."""
    if out.n_planes > 1:
        row += (out.first_tree + t) % out.n_planes * (len(out.sums) // out.n_planes)
    return at(pointers(out.sums), row * out.sums.shape[1])


@inlined
def _add_means(
    sums: Pointer[float],
    means: Pointer[float],
    width: int,
    rows: Pointer[int],
    leaves: Pointer[int],
    n: int,
) -> None:
    """Add the `width` means of leaf leaves[i] to the sums of row rows[i], for each i below n."""
    for i in range(n):
        prefetch(means, leaves[min(i + 4, n - 1)] * width)
        own, leaf = at(sums, rows[i] * width), at(means, leaves[i] * width)
        for k in range(width):
            own[k] += leaf[k]


@inner
def _put(
    out: Output, tree: TreeAddresses, t: int, rows: Pointer[int], leaves: Pointer[int], n: int
) -> None:
    """Record in `out` that row rows[i] has reached leaf leaves[i] of tree t, for each i below n.

    That writes the leaf's index, or adds its means or class probabilities to the row's sums.
    """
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
            # A leaf of one or two classes needs no jump: a single class is added a second time,
            # with its probability masked to zero.
            own[label[start]] += value[start]
            own[label[last]] += bits_float(float_bits(value[last]) & (start - last) >> 63)
            if last - start > 1:
                for item in range(start + 1, last):
                    own[label[item]] += value[item]


@inner
def _add_probabilities(
    sums: Pointer[float], probabilities: Floats, leaves: Pointer[int], n: int
) -> None:
    """Add the class probabilities of leaf leaves[i] to row i of `sums`, for each i below n.

    `probabilities` is a table by leaf and class, of two to four classes. With `_put` in place of
    this, forests of depth 8 take 1.2 times as long.
    """
    n_classes = probabilities.shape[1]
    for i in range(n):
        own, leaf = at(sums, i * n_classes), at(pointers(probabilities), leaves[i] * n_classes)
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
    has_categorical: CategoricalSplits,
) -> None:
    """Take rows down n_trees trees, and record in `out` their leaves, or add those leaves' values.

    `walk.walkers` has the state of each pair of a row and a tree, and `walk.rows` its row number.
    They are grouped by tree, and those of tree first_tree + i end at `walk.ends[i]`.
    """
    n, start = walk.ends[n_trees - 1], 0
    walk_all(matrix, walk, n, has_categorical)
    for i in range(n):
        walk.leaves[i] = walk.walkers[i].leaf
    for t in range(first_tree, first_tree + n_trees):
        stop = walk.ends[t - first_tree]
        _put(out, trees[t], t, at(walk.rows, start), at(walk.leaves, start), stop - start)
        start = stop


@allocating
def _visit(
    trees: Records,
    matrix: MatrixView,
    start: int,
    stop: int,
    drawn: Flags,
    out: Output,
    has_categorical: CategoricalSplits,
) -> None:
    """Send dense rows start to stop down each tree, and record their leaves in `out`.

    A row skips a tree if drawn[tree, row] is set. If `drawn` is empty, none does.
    """
    scratch = np.empty(WALK_SHAPE, np.int64)
    walk = lay_out(scratch)
    # If rows are few, several trees are walked at once.
    together = max(1, N_WALKERS // (stop - start))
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
            if len(drawn):  # The processor does not prefetch rows that have gaps between them.
                for i in range(n):
                    row_bytes = pointer_to(walk.walkers[i].row, np.uint8)
                    prefetch(row_bytes, 0)
                    prefetch(row_bytes, 63)
                    prefetch(row_bytes, 126)
            _walk_and_put(trees, first_tree, n_trees, matrix, walk, out, has_categorical)
    keep_alive(scratch)


@compiled
def _visit_sparse(
    trees: Records,
    matrix: SparseView,
    row_range: tuple[int, int],
    drawn: Flags,
    out: Output,
    block: SparseRowBlock,
    has_categorical: CategoricalSplits,
) -> None:
    """Send a range of sparse rows down each tree, and record their leaves in `out`.

    A row skips a tree if drawn[tree, row] is set. If `drawn` is empty, none does.
    """
    matrix, block = pointers(matrix), pointers(block)
    for start in range(row_range[0], row_range[1], SPARSE_BLOCK_ROWS):
        n_rows = min(SPARSE_BLOCK_ROWS, row_range[1] - start)
        sparse_walk.fill_block(block, matrix, start, n_rows)
        for t in range(len(trees)):
            rows = ~(-2 << n_rows - 1)  # A bit for each of the block's rows.
            if len(drawn):
                for i in range(n_rows):
                    rows ^= as_int(drawn[t, start + i]) << i
            n = sparse_walk.find_leaves(block, matrix, trees[t], rows, has_categorical)
            for i in range(n):
                block.rows[i] += start
            _put(out, trees[t], t, block.rows, block.leaves, n)
        sparse_walk.clear_block(block, matrix, n_rows)


@inlined
def _settle_unsure(
    tree: TreeAddresses, matrix: MatrixView, first_row: int, n: int, walk: Walk
) -> None:
    """Replace each UNSURE among the first n of `walk.leaves` by the true leaf of its row.

    Item i is for row first_row + i. UNSURE marks a row that the 32-bit thresholds of the tree's
    packed copy could not decide, so it is sent down the tree itself.
    """
    n_unsure = 0
    for i in range(n):
        if walk.leaves[i] == packed.UNSURE:
            start_walker(walk.walkers[n_unsure], tree, matrix, first_row + i)
            walk.rows[n_unsure], n_unsure = i, n_unsure + 1
    walk_all(matrix, walk, n_unsure, None)
    for i in range(n_unsure):
        walk.leaves[walk.rows[i]] = walk.walkers[i].leaf


@allocating
def _visit_packed(
    batch: PackedTrees, matrix: MatrixView, start: int, stop: int, out: Output
) -> None:
    """Send dense rows start to stop down each packed tree, and record their leaves in `out`.

    A packed tree is a faster copy with 32-bit thresholds, so the rows are first converted to 32-bit
    keys. A row that those cannot decide is sent down the tree itself.
    """
    data = np.empty(3 * (stop - start + packed.LANES) * batch.n_features, np.uint32)
    scratch = np.empty(WALK_SHAPE, np.int64)
    walk = lay_out(scratch)
    keys = packed.fill_keys(matrix, start, stop, batch.n_features, pointers(data))
    for t in range(len(batch.trees)):
        tree, nodes = batch.trees[t], at(pointers(batch.nodes), 2 * batch.starts[t])
        depth, probabilities = bit_length(tree.n_leaves - 1), batch.probabilities[batch.starts[t] :]
        for first in range(start, stop, N_WALKERS):
            n = min(N_WALKERS, stop - first)
            depth = packed.find_leaves(nodes, depth, keys, first - start, n, walk)
            _settle_unsure(tree, matrix, first, n, walk)
            if len(probabilities):
                _add_probabilities(_sums_of(out, t, first), probabilities, walk.leaves, n)
                continue
            for i in range(n):
                walk.rows[i] = first + i
            _put(out, tree, t, walk.rows, walk.leaves, n)
    keep_alive(data)
    keep_alive(scratch)


def _row_ranges(
    n_trees: int, matrix: DenseMatrix, n_threads: int, n_bytes: int
) -> list[tuple[int, int]]:
    """Return the ranges of rows for the threads' tasks, each with up to about n_bytes of values."""
    most = max(2 * N_WALKERS, n_bytes // (matrix.shape[1] * matrix.itemsize))
    return even_ranges(len(matrix), n_threads, min(1 + 2**13 // n_trees, most // 2), most)


def _gains_by_packing(forest: Forest, n_rows: int) -> bool:
    """Return whether n_rows dense rows would repay packing: making a faster copy of the trees.

    It is False too if the forest cannot be packed. On a Zen 3, packing saves two thirds of the time
    to find a leaf, which repays it once there is a row for every five leaves of a tree. Each value
    is also converted to a 32-bit key, which a few short paths cannot repay.
    """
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
    has_categorical: CategoricalSplits,
    n_threads: int,
) -> None:
    """Send all rows of a sparse matrix down the trees, on threads, and record their leaves in
    `out`."""

    def visit(start: int, stop: int) -> None:
        """Send the rows from `start` to `stop` down the trees, and record their leaves in `out`."""
        block = sparse_walk.new_block(matrix.n_features)
        _visit_sparse(trees, view_sparse(matrix), (start, stop), drawn, out, block, has_categorical)

    least = max(SPARSE_BLOCK_ROWS, 2**13 // len(trees))
    run_all(visit, even_ranges(len(matrix), n_threads, least, 64 * least), n_threads)


def _run_stored(
    trees: Records,
    matrix: HostMatrix,
    drawn: Flags,
    out: Output,
    has_categorical: CategoricalSplits,
    n_threads: int,
) -> None:
    """Send all rows down the trees as they are stored, unpacked, and record their leaves in `out`.

    A row skips a tree if drawn[tree, row] is set. If `drawn` is empty, none does.
    """
    if isinstance(matrix, SparseMatrix):
        _run_sparse(trees, matrix, drawn, out, has_categorical, n_threads)
        return
    view = view_matrix(matrix)
    if len(matrix) == 1:  # Dividing the rows among threads would add a sixth to the time.
        _visit(trees, view, 0, 1, drawn, out, has_categorical)
        return
    ranges = _row_ranges(len(trees), matrix, n_threads, 2**23)
    run_all(
        _visit,
        [(trees, view, start, stop, drawn, out, has_categorical) for start, stop in ranges],
        n_threads,
    )


def _batches(
    forest: Forest, n_probabilities: int, n_threads: int
) -> Iterator[tuple[int, PackedTrees]]:
    """Yield packed copies of the trees in batches, each with the index of its first tree.

    A packed tree is a faster copy with 32-bit thresholds. A batch is valid until the next is
    yielded: new memory is slow, so small batches reuse the same. But the rows are converted to 32
    bits anew for each, which takes a tree for every two features to repay. `n_probabilities` is the
    number of classes if their probabilities are to be packed too, or else 0.
    """
    first_leaves, largest = forest.extent.first_leaves, forest.extent.most_leaves
    n_repaying = min(forest.n_features // 2, _MOST_LEAVES // largest)
    n_together = max(_FEW_LEAVES // largest, n_repaying, 1)
    capacity = min(n_together * largest, int(first_leaves[-1]))
    nodes = np.empty(2 * capacity, packed.PACKED_NODE)
    probabilities = np.empty((capacity, n_probabilities)) if n_probabilities else _NO_SUMS
    for first, last in even_ranges(len(forest.trees), 1, 1, n_together):
        starts = first_leaves[first : last + 1] - first_leaves[first]
        batch = PackedTrees(
            forest.addresses[first:last], starts, forest.n_features, nodes, probabilities
        )
        groups = even_ranges(last - first, n_threads if capacity > 2**15 else 1, 1)
        run_all(packed.pack, [(batch, start, stop, largest) for start, stop in groups], n_threads)
        yield first, batch


def _run_packed(forest: Forest, matrix: DenseMatrix, out: Output, n_threads: int) -> None:
    """Send all dense rows down packed copies of the trees, and record their leaves in `out`.

    A packed tree is a faster copy with 32-bit thresholds. Those of a small forest are cached for
    later calls.
    """
    view, largest = view_matrix(matrix), forest.extent.most_leaves
    packs_probabilities = 2 <= out.n_classes <= 4 and len(out.sums) and len(matrix) > largest
    n_probabilities = out.n_classes if packs_probabilities else 0
    cached = _packed_forests.get(forest, {}).get(n_probabilities)
    # Keys stay in the cache while small trees pass, and large trees while many keys pass.
    n_bytes = min(max(256 * largest, 2**17), 2**24)
    for first, batch in [(0, cached)] if cached else _batches(forest, n_probabilities, n_threads):
        if len(batch.trees) == len(forest.trees) and len(batch.nodes) <= 2 * _STAYS_PACKED_LEAVES:
            _packed_forests.setdefault(forest, {})[n_probabilities] = batch
        own = out.from_tree(first) if first else out
        ranges = _row_ranges(len(batch.trees), matrix, n_threads, n_bytes)
        run_all(_visit_packed, [(batch, view, *row_range, own) for row_range in ranges], n_threads)


def _run(forest: Forest, matrix: HostMatrix, out: Output, n_threads: int) -> None:
    """Send all rows down all trees, and record in `out` their leaves, or add those leaves' values.

    If there are enough dense rows to repay it, faster copies of the trees are made first.
    """
    if not forest.trees:
        return
    if isinstance(matrix, np.ndarray) and _gains_by_packing(forest, len(matrix)):
        _run_packed(forest, matrix, out, n_threads)
    else:
        _run_stored(
            forest.addresses, matrix, _NONE_DRAWN, out, forest.has_categorical or None, n_threads
        )


def _add_to_scores(forest: Forest, matrix: HostMatrix, scores: Floats, n_threads: int) -> None:
    """Add the leaves that each row reaches in a booster's trees to scores[score, row]."""
    _run(forest, matrix, Output(0, scores.reshape(-1, 1), _NO_LEAVES, len(scores)), n_threads)


def staged_scores(forest: Forest, matrix: HostMatrix, n_threads: int) -> Iterator[Floats]:
    """Yield a booster's raw scores after each round, each time as a new (n_rows, n_scores)."""
    scores, step = predict(forest.part(0, 0), matrix, 1).T.copy(), forest.trees_per_round
    for first in range(0, len(forest.trees), step):
        _add_to_scores(forest.part(first, first + step), matrix, scores, n_threads)
        yield scores.T.copy()


def predict(forest: Forest, matrix: HostMatrix, n_threads: int) -> Floats:
    """Return the mean of the leaves that each row reaches, or a booster's raw scores.

    The shape is (n_rows, n_outputs).
    """
    if forest.base is not None:
        if bytewise.suits(matrix, forest):
            return bytewise.raw_scores(forest, matrix, n_threads)
        scores = forest.base[:, None].repeat(len(matrix), axis=1)
        _add_to_scores(forest, matrix, scores, n_threads)
        return np.ascontiguousarray(scores.T)
    sums = np.zeros((len(matrix), forest.n_outputs))
    _run(forest, matrix, Output(forest.n_classes, sums, _NO_LEAVES), n_threads)
    sums /= len(forest.trees)
    return sums


def likeliest(forest: Forest, matrix: HostMatrix, n_threads: int) -> Integers:
    """Return the code of each row's most probable class.

    Rows go in chunks, which bounds the table of probabilities. With few classes the chunks are
    large, to repay packing. With many they are small enough to stay in the cache.
    """
    n_rows, is_wide = len(matrix), forest.n_outputs > _MANY_CLASSES
    size = 1 + (2**18 if is_wide else 2**25) // forest.n_outputs
    if n_rows <= size:
        return likeliest_classes(predict(forest, matrix, n_threads), forest.base is not None)

    def of_chunk(start: int) -> Integers:
        """Return the most probable class of each of the `size` rows from `start` on."""
        return likeliest(forest, matrix[start : start + size], 1 if is_wide else n_threads)

    starts = zip(range(0, n_rows, size))
    return np.concatenate(run_all(of_chunk, starts, n_threads if is_wide else 1))


def predict_trees(forest: Forest, matrix: HostMatrix, n_threads: int) -> Floats:
    """Return the values of the leaf that each row reaches in each tree.

    The shape is (n_trees, n_rows, leaf_width).
    """
    n_trees, width = len(forest.trees), forest.leaf_width
    values = np.zeros((n_trees * len(matrix), width))
    _run(forest, matrix, Output(forest.n_classes, values, _NO_LEAVES, n_trees), n_threads)
    return values.reshape(n_trees, len(matrix), width)


def apply(forest: Forest, matrix: HostMatrix, n_threads: int) -> NDArray[np.int32]:
    """Return the index of the leaf that each row reaches in each tree: (n_trees, n_rows)."""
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
    """Return each row's mean prediction over the trees that did not draw it, or NaN if all did.

    `matrix` holds the training rows from `first_row` on. Each tree's draws are repeated from its
    seed.
    """
    n_rows, sampler = len(matrix), Sampler(bootstrap)
    sums, n_trees = np.zeros((n_rows, forest.n_outputs)), np.zeros(n_rows, np.int32)
    out = Output(forest.n_classes, sums, _NO_LEAVES)

    def mark(seed: np.uint64, drawn: Flags) -> None:
        """Set `drawn` to whether the tree with this seed drew each row."""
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
