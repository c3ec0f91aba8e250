"""Adding up, or listing, the leaves that rows reach. CUDA twin: kernels/predict.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu import packed
from gpuforest.backends.cpu.bootstrap import Sampler, count_rows
from gpuforest.backends.cpu.matrix import Values, values_of
from gpuforest.backends.cpu.walk import N_WALKERS, WALK_WORDS, leaf_of, start_walker, walk
from gpuforest.backends.protocol import Bootstrap
from gpuforest.core.intrinsics import (
    Pointer,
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
from gpuforest.core.threads import run_all, spans
from gpuforest.model.tree import Forest

_NO_SUMS, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)
_NONE_DRAWN = np.empty((0, 0), np.uint8)
_FEW_LEAVES, _MOST_LEAVES = 2**18, 2**22  # Packed at a time: 4 to 64 MiB.


class Output(NamedTuple):
    """Leaves are added to sums[tree * tree_step + row], or else written to leaves[tree, row]."""

    n_classes: int
    sums: Any
    leaves: Any
    tree_step: int = 0

    def from_tree(self, first: int) -> "Output":
        return self._replace(sums=self.sums[first * self.tree_step :], leaves=self.leaves[first:])


@inlined
def _sums_of(out: Output, t: int, row: int) -> Pointer:
    return at(pointers(out.sums), (t * out.tree_step + row) * out.sums.shape[1])


@inner
def _put(out: Output, tree: Any, t: int, rows: Pointer, leaves: Pointer, n: int) -> None:
    value, sums = pointer_to(tree.value, np.float64), _sums_of(out, t, 0)
    if len(out.leaves):
        for i in range(n):
            out.leaves[t, rows[i]] = leaves[i]
    elif out.n_classes == 0:
        for i in range(n):
            sums[rows[i]] += value[leaves[i]]
    else:
        first, label = pointer_to(tree.first, np.uint32), pointer_to(tree.label, np.uint16)
        for i in range(n if tree.n_leaves > 2**13 else 0):
            prefetch(value, first[leaves[i]])
            prefetch(label, first[leaves[i]])
        for i in range(n):
            start, last = np.int64(first[leaves[i]]), np.int64(first[leaves[i] + 1]) - 1
            own = at(sums, rows[i] * out.n_classes)
            # One or two classes take no jump: a lone class is added again with a share of zero.
            own[label[start]] += value[start]
            own[label[last]] += bits_float(float_bits(value[last]) & (start - last) >> 63)
            if last - start > 1:
                for item in range(start + 1, last):
                    own[label[item]] += value[item]


@inner
def _add_shares(sums: Pointer, shares: Pointer, n_classes: int, leaves: Pointer, n: int) -> None:
    """As `_put`, for consecutive rows and leaves that list all of their two to four classes."""
    for i in range(n):
        own, leaf = at(sums, i * n_classes), at(shares, leaves[i] * n_classes)
        own[0], own[1] = own[0] + leaf[0], own[1] + leaf[1]
        if n_classes > 2:
            own[2] += leaf[2]
        if n_classes > 3:
            own[3] += leaf[3]


@compiled
def _visit(trees: Any, values: Values, start: int, stop: int, drawn: Any, out: Output) -> None:
    """Visit rows start to stop in each tree, except where drawn[tree, row] is set."""
    scratch = np.empty(WALK_WORDS + 3 * N_WALKERS, np.int64)
    words, rows = pointers(scratch), pointers(scratch[WALK_WORDS:])
    leaves, ends = at(rows, N_WALKERS), scratch[-N_WALKERS:]
    together = max(1, N_WALKERS // (stop - start))  # A few rows walk several trees at once.
    for first_tree in range(0, len(trees), together):
        n_trees, first = min(together, len(trees) - first_tree), start
        while first < stop:
            n = 0
            for t in range(first_tree, first_tree + n_trees):
                row = first
                while row < stop and n < N_WALKERS:
                    start_walker(words, n, trees[t], values, row)
                    rows[n] = row
                    n, row = n + (len(drawn) == 0 or drawn[t, row] == 0), row + 1
                ends[t - first_tree] = n
            first = row
            walk(values, words, n)
            for i in range(n):
                leaves[i] = leaf_of(words, i)
            done = 0
            for t in range(first_tree, first_tree + n_trees):
                n = ends[t - first_tree] - done
                _put(out, trees[t], t, at(rows, done), at(leaves, done), n)
                done += n
    keep_alive(scratch)


@compiled
def _visit_packed(
    trees: Any, copies: Any, values: Values, rows: tuple[int, int, int], out: Output
) -> None:
    (nodes, starts, shares), (start, stop, n_features) = copies, rows
    data = np.empty(3 * (stop - start + packed.LANES) * n_features, np.uint32)
    scratch = np.empty(WALK_WORDS + 2 * N_WALKERS + packed.LANES, np.int64)
    words, listed = pointers(scratch), pointers(scratch[WALK_WORDS:])
    leaves = at(listed, N_WALKERS)
    keys = packed.fill_keys(values, start, stop, n_features, pointers(data))
    data[(stop - start) * keys.stride :][: packed.LANES * keys.stride] = 0  # The last lanes' rows.
    for t in range(len(trees)):
        own, depth = at(pointers(nodes), 2 * starts[t]), bit_length(trees[t].n_leaves - 1)
        for first in range(start, stop, N_WALKERS):
            n, n_unsure = min(N_WALKERS, stop - first), 0
            some = packed.Keys(at(keys.data, (first - start) * keys.stride), *keys[1:])
            depth = packed.find_leaves(own, depth, some, n, words, leaves)
            for i in range(n):
                if leaves[i] == packed.UNSURE:
                    start_walker(words, n_unsure, trees[t], values, first + i)
                    listed[n_unsure], n_unsure = i, n_unsure + 1
            walk(values, words, n_unsure)
            for i in range(n_unsure):
                leaves[listed[i]] = leaf_of(words, i)
            if len(shares):
                sums = _sums_of(out, t, first)
                _add_shares(sums, pointers(shares[starts[t] >> 1 :]), out.n_classes, leaves, n)
                continue
            for i in range(n):
                listed[i] = first + i
            _put(out, trees[t], t, listed, leaves, n)
    keep_alive(data, scratch)


def _spans(n_trees: int, matrix: Any, n_threads: int, n_bytes: int) -> list[tuple[int, int]]:
    most = max(2 * N_WALKERS, n_bytes // (matrix.shape[1] * matrix.itemsize))
    return spans(len(matrix), n_threads, min(1 + 2**13 // n_trees, most // 2), most)


def _gains_by_packing(forest: Forest, n_rows: int) -> bool:
    """Measured on Zen 3: packing saves two thirds of a walk, which repays it from a row for every
    five leaves. Each cell is converted, which a few short walks cannot repay."""
    if n_rows < 4 * N_WALKERS:
        return False
    sizes = forest.addresses["n_leaves"]
    fits = sizes.max() <= packed.most_leaves(forest.n_features)
    repays = sizes.mean() <= 5 * n_rows and np.log2(sizes).sum() * 4 > forest.n_features
    return bool(fits and repays)


def _pack(trees: Any, starts: Any, n_features: int, nodes: Any, shares: Any) -> None:
    packed.pack_trees(trees, starts, n_features, nodes)
    if len(shares):
        shares[starts[0] // 2 : starts[-1] // 2] = 0.0
        packed.spread_shares(trees, starts, shares)


def _run(forest: Forest, matrix: Any, out: Output, n_threads: int) -> None:
    trees, values, n_features = forest.addresses, values_of(matrix), forest.n_features
    if not _gains_by_packing(forest, len(matrix)):
        parts = _spans(len(trees), matrix, n_threads, 2**23)
        run_all(_visit, [(trees, values, *part, _NONE_DRAWN, out) for part in parts], n_threads)
        return
    # Fresh memory is slow, so small batches of trees take turns in the same. But each batch
    # converts the rows anew, which takes a tree for every two features to repay.
    largest = int(trees["n_leaves"].max())
    batch = max(_FEW_LEAVES // largest, min(n_features // 2, _MOST_LEAVES // largest), 1)
    room = min(batch * largest, int(trees["n_leaves"].sum()))
    nodes, shares = np.empty(2 * room, np.int64), _NO_SUMS
    if 2 <= out.n_classes <= 4 and len(out.sums) and len(matrix) > largest:
        shares = np.empty((room, out.n_classes))
    for first, last in spans(len(trees), 1, 1, batch):
        some, own = trees[first:last], out.from_tree(first)
        starts = np.append(0, 2 * some["n_leaves"].cumsum())
        groups = spans(len(some), n_threads if room > 2**15 else 1, 1)
        tasks = [(some[a:b], starts[a : b + 1], n_features, nodes, shares) for a, b in groups]
        run_all(_pack, tasks, n_threads)
        # Keys stay in the cache while small trees pass, and large trees while many keys pass.
        n_bytes = min(max(256 * largest, 2**17), 2**24)
        parts = _spans(len(some), matrix, n_threads, n_bytes)
        copies = nodes.view(np.uint32), starts, shares
        visits = [(some, copies, values, (*part, n_features), own) for part in parts]
        run_all(_visit_packed, visits, n_threads)


def predict(forest: Forest, matrix: Any, n_threads: int) -> NDArray[np.float64]:
    sums = np.zeros((len(matrix), forest.n_outputs))
    _run(forest, matrix, Output(forest.n_classes, sums, _NO_LEAVES), n_threads)
    sums /= len(forest.trees)
    return sums


def predict_trees(forest: Forest, matrix: Any, n_threads: int) -> NDArray[np.float64]:
    values = np.zeros((len(forest.trees) * len(matrix), forest.n_outputs))
    _run(forest, matrix, Output(forest.n_classes, values, _NO_LEAVES, len(matrix)), n_threads)
    return values.reshape(len(forest.trees), len(matrix), -1)


def apply(forest: Forest, matrix: Any, n_threads: int) -> NDArray[np.int32]:
    leaves = np.empty((len(forest.trees), len(matrix)), np.int32)
    _run(forest, matrix, Output(forest.n_classes, _NO_SUMS, leaves), n_threads)
    return leaves


def out_of_bag(
    forest: Forest, matrix: Any, bootstrap: Bootstrap, seeds: Any, first_row: int, n_threads: int
) -> NDArray[np.float64]:
    n_rows, sampler, values = len(matrix), Sampler(bootstrap), values_of(matrix)
    sums, n_trees = np.zeros((n_rows, forest.n_outputs)), np.zeros(n_rows, np.int32)
    out = Output(forest.n_classes, sums, _NO_LEAVES)

    def mark(seed: np.uint64, drawn: Any) -> None:
        counts = np.zeros(n_rows, np.uint32)
        count_rows(sampler.draw(seed), first_row, counts)
        np.not_equal(counts, 0, out=drawn.view(bool))

    batch = max(n_threads, 2**23 // n_rows)
    for start in range(0, len(seeds), batch):
        trees = forest.addresses[start : start + batch]
        drawn = np.empty((len(trees), n_rows), np.uint8)
        run_all(mark, zip(seeds[start:], drawn, strict=False), n_threads if n_rows > 2**14 else 1)
        parts = _spans(len(trees), matrix, n_threads, 2**23)
        run_all(_visit, [(trees, values, *part, drawn, out) for part in parts], n_threads)
        n_trees += len(trees) - drawn.sum(axis=0, dtype=np.int32)
    return np.divide(sums, np.where(n_trees, n_trees, np.nan)[:, None], out=sums)
