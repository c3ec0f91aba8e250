"""SHAP values on the CPU. CUDA twin: kernels/explain/shap.cu.

Read model/explain/covers.py first: it derives the method, and explains walks, passes, points,
quads, covers and slots.

A block of rows walks a tree together. At an internal node, a row has one of three *ways*:
`GOES_LEFT`, `GOES_RIGHT`, or `DIVERGED` if it is off the path. The node works out its probabilities
once for each way, and each row then looks up its own. A quad of points fills a vector register, so
that a single row is fast too.
"""

import itertools
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpuforest.backends.cpu.data.matrix import (
    DenseMatrix,
    HostMatrix,
    MatrixView,
    value_at,
    view_matrix,
)
from gpuforest.backends.cpu.explain.contributions import average_over_trees
from gpuforest.backends.cpu.predict.walk import CategoryLists, is_listed
from gpuforest.backends.cpu.simd import (
    QUAD_BYTES,
    Quad,
    fadd,
    fdiv,
    fmul,
    fsub,
    quads_at,
    spread,
    total,
)
from gpuforest.core.arrays import Floats, Records
from gpuforest.core.constants import DIVERGED, GOES_LEFT, GOES_RIGHT, IS_CATEGORICAL
from gpuforest.core.intrinsics import Pointer, as_int, at, keep_alive, pick, pointer_to, pointers
from gpuforest.core.jit import allocating, inlined, inner
from gpuforest.core.records import (
    COVER,
    INTERNAL_NODE,
    Addresses,
    Cover,
    InternalNode,
    TreeAddresses,
)
from gpuforest.core.sparse import SparseMatrix
from gpuforest.core.threads import even_ranges, run_all
from gpuforest.model.explain.covers import TreeCovers
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.tree import Forest

_BLOCK_ROWS = 80  # On a Zen 3, 48 and 128 take up to a tenth longer.
_BLOCK_BYTES = 2**25  # The most scratch of a thread. Very deep or wide trees get fewer rows.
# A sparse matrix is made dense so many values at a time. The result is dense in any case.
_DENSE_VALUES = 2**22
_CHUNK_WORK = 2**18  # The work in one chunk, as leaf entries * quads * blocks of rows: about 50 ms.
_CHUNKS_AT_ONCE = 16  # The chunks of rows that are queued for each thread at a time.
_N_WAYS = DIVERGED + 1
# A node has three factors for each way: the probability of its left side, that of its right side,
# and from index _CREDITS on, the credit c_other / u**2, negated for rows that go right.
_CREDITS, _N_FACTORS = 2 * _N_WAYS, 3 * _N_WAYS

CoverAddresses = Addresses  # An item of Explainer.records, with the fields of TreeCovers.


class _ShapChunk(NamedTuple):
    """The walks and rows that one compiled call handles. Ctrl-C is noticed between two calls.

    Walk number tree * n_outputs + output serves that tree and output.
    """

    first_walk: int
    stop_walk: int
    first_row: int
    stop_row: int
    block_rows: int


class _ShapSchedule(NamedTuple):
    """How the work of explaining a forest is divided into chunks."""

    walk_starts: list[int]  # Where each range of walks starts, and then the count of all walks.
    block_rows: int  # The most rows that walk a tree together.
    chunk_rows: int  # The most rows in one chunk.


_plans: WeakKeyDictionary[Explainer, _ShapSchedule] = WeakKeyDictionary()


class _ShapBlock(NamedTuple):
    """The scratch memory of a block of rows that walk one tree together.

    Levels index the path to the current node. The root's is 1, and 0 stands for its parent.
    """

    n_rows: int
    n_quads: int
    points: Pointer[Quad]  # The pass's values of t, followed by their weights.
    # [level][quad][row]: the probability of reaching the node, times the point's weight.
    reach: Pointer[Quad]
    expected: Pointer[Quad]  # [level][side][quad][row]: each child's expected leaf.
    factors: Pointer[Quad]  # [level][quad][factor]: see _CREDITS.
    sums: Pointer[Quad]  # [slot][row]: the feature's SHAP value so far, as four partial sums.
    # [slot][missing_left][row]: the rows' values. In the second copy, missing values are -inf.
    columns: Pointer[float]
    ways: Pointer[int]  # [level][row]
    # [level][side]: 1 if `expected` has an item for each row and quad, or 0 if its first item
    # serves them all, as for a leaf.
    strides: Pointer[int]
    internal_nodes: Pointer[int]  # By level: the index of the node.
    stops: Pointer[int]  # By level: the leaf after the last one under the node.
    has_sums: Pointer[int]  # By slot: whether its `sums` have been initialized.


@inlined
def _lay_out(
    tree: CoverAddresses, is_late: int, n_rows: int, address: int
) -> tuple[_ShapBlock, int]:
    """Return the scratch for n_rows rows' SHAP values in a tree, from `address` on, and its end.

    A tree's leaves are visited in two passes. `is_late` picks the second, which may use more
    integration points. The arrays lie at the same addresses for both.
    """
    n_levels, n_values = tree.depth + 1, tree.n_slots * n_rows
    size = n_levels * tree.n_quads * QUAD_BYTES
    expected = address + size * n_rows
    factors = expected + 2 * size * n_rows
    sums = factors + size * _N_FACTORS
    columns = sums + n_values * QUAD_BYTES
    ways = columns + 16 * n_values
    strides = ways + 8 * n_levels * n_rows
    integers = pointer_to(strides, np.int64)
    block = _ShapBlock(
        n_rows,
        tree.n_quads if is_late else tree.n_early_quads,
        at(quads_at(tree.points), 2 * tree.n_early_quads * is_late),
        quads_at(address),
        quads_at(expected),
        quads_at(factors),
        quads_at(sums),
        pointer_to(columns, np.float64),
        pointer_to(ways, np.int64),
        integers,
        at(integers, 2 * n_levels),
        at(integers, 3 * n_levels),
        at(integers, 4 * n_levels),
    )
    return block, strides + 8 * (4 * n_levels + tree.n_slots)


@inlined
def _find_ways(
    block: _ShapBlock, level: int, internal_node: InternalNode, cover: Cover, lists: CategoryLists
) -> None:
    """Write to `block.ways` where each row goes at the internal node on this level.

    That is GOES_LEFT or GOES_RIGHT, or DIVERGED if an earlier split on the same feature sent the
    row away from this node. `level` is the node's depth, from 1 at the root, and `cover.earlier`
    has the level and side of that earlier split.
    """
    n, threshold, missing_left = (
        block.n_rows,
        internal_node.threshold,
        as_int(internal_node.test & 1),
    )
    ways, values = at(block.ways, level * n), at(block.columns, 2 * cover.slot * n)
    earlier, side = at(block.ways, (cover.earlier >> 1) * n), cover.earlier & 1
    if internal_node.test >= IS_CATEGORICAL:
        for row in range(n):
            is_in_list = is_listed(values[row], internal_node, lists)
            way = pick(is_in_list == (missing_left == 1), GOES_RIGHT, GOES_LEFT)
            ways[row] = pick(earlier[row] == side, way, DIVERGED)
        return
    for row in range(n):
        way = pick(values[missing_left * n + row] <= threshold, GOES_LEFT, GOES_RIGHT)
        ways[row] = pick(earlier[row] == side, way, DIVERGED)


@inlined
def _find_factors(block: _ShapBlock, level: int, cover: Cover) -> None:
    """Write to `block.factors` the multipliers of the current internal node, at depth `level`.

    SHAP values are integrals over the probability that a feature is known. For each integration
    point, and for rows that go left, go right or were sent away by an earlier split on the feature,
    the multipliers are the probability of either side, and the factor that turns the difference
    between the sides into a term of the SHAP value.

    `cover.share` is the left side's fraction of the training weight, and `cover.cover` the product
    of such fractions at the earlier splits on the feature.
    """
    on_left, on_right = cover.cover * cover.share, cover.cover * (1.0 - cover.share)
    for quad in range(block.n_quads):
        left = at(block.factors, (level * block.n_quads + quad) * _N_FACTORS)
        right, credits = at(left, _N_WAYS), at(left, _CREDITS)
        known = block.points[quad]
        unknown = fsub(spread(1.0), known)
        inverse = fdiv(spread(1.0), fadd(known, fmul(spread(cover.cover), unknown)))
        blind_left, blind_right = fmul(spread(on_left), unknown), fmul(spread(on_right), unknown)
        left[GOES_LEFT] = fmul(fadd(known, blind_left), inverse)
        left[GOES_RIGHT] = fmul(blind_left, inverse)
        left[DIVERGED] = spread(cover.share)
        right[GOES_LEFT] = fmul(blind_right, inverse)
        right[GOES_RIGHT] = fmul(fadd(known, blind_right), inverse)
        right[DIVERGED] = spread(1.0 - cover.share)
        credits[GOES_LEFT] = fmul(spread(on_right), fmul(inverse, inverse))
        credits[GOES_RIGHT] = fmul(spread(-on_left), fmul(inverse, inverse))
        credits[DIVERGED] = spread(0.0)


@inlined
def _descend(block: _ShapBlock, level: int, side: int) -> None:
    """Work out each row's probability of reaching one child of the current node at depth `level`.

    For each integration point of the SHAP values, it is the node's item of `block.reach` times the
    probability of that `side`, and is written to the next level of `block.reach`.
    """
    n, ways = block.n_rows, at(block.ways, level * block.n_rows)
    for quad in range(level * block.n_quads, (level + 1) * block.n_quads):
        probabilities = at(block.factors, quad * _N_FACTORS + side * _N_WAYS)
        above, below = at(block.reach, quad * n), at(block.reach, (quad + block.n_quads) * n)
        for row in range(n):
            below[row] = fmul(above[row], probabilities[ways[row]])


@inlined
def _expected(block: _ShapBlock, level: int, side: int) -> Pointer[Quad]:
    """Return a pointer to the expected predictions of a child of the current node at depth `level`.

    They are indexed by group of four integration points, and then by row.
    """
    return at(block.expected, (2 * level + side) * block.n_quads * block.n_rows)


@inlined
def _join(block: _ShapBlock, level: int, slot: int, side: int, on_left: int, on_right: int) -> None:
    """Combine the expected predictions of the children of the current node at depth `level`.

    For every row and integration point, their weighted mean is stored as the child on that `side`
    of the level above. Their difference gives a term of the SHAP value of the node's feature, which
    is number `slot` in `block.sums`. `on_left` and `on_right` are 1 if that child has a prediction
    for each row and point, and 0 if one serves all. They are passed as constants, so that each case
    gets a loop of its own.
    """
    n, ways = block.n_rows, at(block.ways, level * block.n_rows)
    sums = at(block.sums, slot * n)
    for quad in range(block.n_quads):
        factors = at(block.factors, (level * block.n_quads + quad) * _N_FACTORS)
        reach = at(block.reach, (level * block.n_quads + quad) * n)
        lefts = at(_expected(block, level, GOES_LEFT), quad * n * on_left)
        rights = at(_expected(block, level, GOES_RIGHT), quad * n * on_right)
        joined = at(_expected(block, level - 1, side), quad * n)
        first_left, first_right = lefts[0], rights[0]
        for row in range(n):
            own, right = at(factors, ways[row]), rights[row] if on_right else first_right
            gap = fsub(lefts[row] if on_left else first_left, right)
            joined[row] = fadd(right, fmul(own[0], gap))
            sums[row] = fadd(sums[row], fmul(fmul(reach[row], gap), own[_CREDITS]))


@inlined
def _ascend(block: _ShapBlock, level: int, slot: int, side: int) -> None:
    """Finish the current internal node at depth `level`, once both of its children are done.

    For each row, its term is added to the SHAP value of its feature, which is number `slot` in
    `block.sums`. Its expected prediction is handed to its parent, on whose `side` it lies.
    """
    on_left, on_right = block.strides[2 * level], block.strides[2 * level + 1]
    block.strides[2 * (level - 1) + side] = 1
    if not block.has_sums[slot]:
        block.has_sums[slot] = 1
        for row in range(block.n_rows):
            block.sums[slot * block.n_rows + row] = spread(0.0)
    if on_left and on_right:
        _join(block, level, slot, side, 1, 1)
    elif on_left:
        _join(block, level, slot, side, 1, 0)
    elif on_right:
        _join(block, level, slot, side, 0, 1)
    else:
        _join(block, level, slot, side, 0, 0)


@inlined
def _pass(tree: TreeAddresses, covered: CoverAddresses, number: int, block: _ShapBlock) -> None:
    """Take a block of rows to some of a tree's leaves, and add SHAP terms to `block.sums`.

    An output's leaves are divided between an early pass and a late one. `number` is 2 * output +
    is_late, and that pass must have a leaf. The tree is traversed in preorder. The current subtree
    has the leaves from `start` to `stop`, and `listed` is the pass's next leaf. A subtree with none
    is not entered, and its expected prediction is zero.
    """
    internal_nodes: Pointer[InternalNode] = pointer_to(tree.internal_nodes, INTERNAL_NODE)
    covers: Pointer[Cover] = pointer_to(covered.covers, COVER)
    leaves, values = pointer_to(covered.leaf, np.int32), pointer_to(covered.value, np.float64)
    first = pointer_to(covered.first, np.int64)
    entry, last = first[number], first[number + 1] - 1
    for quad in range(block.n_quads):
        for row in range(block.n_rows):
            block.reach[(block.n_quads + quad) * block.n_rows + row] = block.points[
                block.n_quads + quad
            ]
    level, side, internal_node, start, stop, listed = (
        0,
        GOES_LEFT,
        0,
        0,
        tree.n_leaves,
        leaves[entry],
    )
    while True:
        while stop - start > 1 and listed < stop:
            if level:
                _descend(block, level, side)
            level, side = level + 1, GOES_LEFT
            block.internal_nodes[level], block.stops[level] = internal_node, stop
            lists = CategoryLists(tree.members, tree.pools)
            _find_ways(block, level, internal_nodes[internal_node], covers[internal_node], lists)
            _find_factors(block, level, covers[internal_node])
            internal_node, stop = (
                internal_node + 1,
                start + internal_nodes[internal_node].left_leaves,
            )
        _expected(block, level, side)[0] = spread(values[entry] if listed < stop else 0.0)
        block.strides[2 * level + side] = 0
        if listed < stop:
            listed, entry = (
                (leaves[entry + 1], entry + 1) if entry < last else (tree.n_leaves, last)
            )
        while block.stops[level] == stop:
            side = pick(block.stops[level - 1] == stop, GOES_RIGHT, GOES_LEFT)
            _ascend(block, level, covers[block.internal_nodes[level]].slot, side)
            level -= 1
        if level == 0:
            return
        internal_node = block.internal_nodes[level]
        internal_node += internal_nodes[internal_node].left_leaves
        side, start, stop = GOES_RIGHT, stop, block.stops[level]


@inner
def _walk(
    tree: TreeAddresses, covered: CoverAddresses, output: int, n: int | None, scratch: int
) -> None:
    """Take n rows through a tree, and add up their SHAP values for one output.

    The leaves are visited in two passes, of which the second has those that need more integration
    points. `scratch` is the address of the rows' `_ShapBlock`.

    An n of None is one row. It compiles apart, without the loops over rows and a third of the time.
    """
    first = pointer_to(covered.first, np.int64)
    for number in range(2 * output, 2 * output + 2):
        if first[number] == first[number + 1]:
            continue
        block, _ = _lay_out(covered, number & 1, 1 if n is None else n, scratch)
        _pass(tree, covered, number, block)


@inlined
def _start(block: _ShapBlock, covered: CoverAddresses, matrix: MatrixView, first_row: int) -> None:
    """Prepare the scratch `block` for the SHAP values of a new tree, for rows from `first_row` on.

    Its sums are marked as empty. The rows' values of each feature that the tree tests are copied to
    `block.columns` twice: as they are, and with -inf for a missing value.
    """
    n, features = block.n_rows, pointer_to(covered.features, np.int32)
    block.stops[0] = -1
    for row in range(n):
        # The first split on a feature has `earlier` = 0, which refers to the left side of level 0.
        # So no row is off the path there.
        block.ways[row] = GOES_LEFT
    for slot in range(covered.n_slots):
        block.has_sums[slot], feature, column = 0, features[slot], at(block.columns, 2 * slot * n)
        for row in range(n):
            column[row] = value = value_at(matrix, first_row + row, feature)
            column[n + row] = value if value == value else -np.inf


@inlined
def _hand_over(
    block: _ShapBlock, covered: CoverAddresses, out: Floats, row: int, output: int
) -> None:
    """Add one tree's SHAP values for one output to `out`, from `row` on, and clear their sums.

    `block.sums` has them by slot: a feature's index among those that the tree tests.
    `covered.credits` says where each goes along the second axis of `out`.
    """
    n, credits = block.n_rows, pointer_to(covered.credits, np.int64)
    _, n_credits, n_outputs = out.shape
    for slot in range(covered.n_slots):
        if block.has_sums[slot]:
            block.has_sums[slot] = 0
            results = at(pointers(out), (row * n_credits + credits[slot]) * n_outputs + output)
            for i in range(n):
                results[i * n_credits * n_outputs] += total(block.sums[slot * n + i])


@allocating
def _add_walks(
    trees: Records,
    covered: Records,
    matrix: MatrixView,
    chunk: _ShapChunk,
    has_blocks: bool | None,
    out: Floats,
) -> None:
    """Add to out[row, credit, output] the SHAP values of the rows, trees and outputs in `chunk`.

    Walk number tree * n_outputs + output stands for that tree and output. `trees` has the addresses
    of each tree, and `covered` those of its `TreeCovers`. `has_blocks` is None if each row goes
    alone, and otherwise True.
    """
    n_outputs, n_bytes = out.shape[2], 0
    own = range(chunk.first_walk // n_outputs, (chunk.stop_walk - 1) // n_outputs + 1)
    for t in own:
        n_bytes = max(n_bytes, _lay_out(covered[t], 1, chunk.block_rows, 0)[1])
    scratch = np.empty(n_bytes + 64, np.uint8)
    aligned = (as_int(scratch.ctypes.data) + 63) & -64
    for row in range(chunk.first_row, chunk.stop_row, chunk.block_rows):
        n_rows = min(chunk.block_rows, chunk.stop_row - row)
        for t in own:
            if covered[t].depth == 0:
                continue
            block = _lay_out(covered[t], 1, n_rows, aligned)[0]
            _start(block, covered[t], matrix, row)
            first, before = pointer_to(covered[t].first, np.int64), t * n_outputs
            for k in range(
                max(chunk.first_walk - before, 0), min(chunk.stop_walk - before, n_outputs)
            ):
                if first[2 * k] < first[2 * k + 2]:
                    if has_blocks is None:
                        _walk(trees[t], covered[t], k, None, aligned)
                    else:
                        _walk(trees[t], covered[t], k, n_rows, aligned)
                    _hand_over(block, covered[t], out, row, k)
    keep_alive(scratch)


def _plan(explainer: Explainer[TreeCovers]) -> _ShapSchedule:
    """Return how to divide the computing of a forest's SHAP values into compiled calls.

    The schedule has ranges of (tree, output) pairs, and a number of rows for a call, that come to
    about `_CHUNK_WORK`. It also has the most rows that go down a tree together, which is limited by
    their scratch.
    """
    covered = explainer.records
    quads_per_row = 3 * covered["depth"] * covered["n_quads"] + 2 * covered["n_slots"] + 1
    block_rows = min(_BLOCK_ROWS, 1 + _BLOCK_BYTES // (QUAD_BYTES * int(quads_per_row.max())))
    entries = np.diff([tree.first[::2] for tree in explainer.trees])
    cost = (entries * covered["n_quads"][:, None] + 1).cumsum()
    boundaries = np.flatnonzero(np.diff(cost // _CHUNK_WORK)) + 1
    chunk_rows = block_rows * max(1, _CHUNK_WORK // int(cost[-1]))
    return _ShapSchedule([0, *boundaries.tolist(), len(cost)], block_rows, chunk_rows)


def shap_values(
    forest: Forest, explainer: Explainer[TreeCovers], matrix: HostMatrix, n_threads: int
) -> Floats:
    """Return the SHAP values of the rows of a matrix, as (n_rows, n_features, n_outputs).

    Each tree's own values are added in the order of the trees, and divided once, so the bits do not
    depend on the threads.
    """
    out = np.zeros((matrix.shape[0], forest.n_features, forest.n_outputs))
    if not isinstance(matrix, SparseMatrix):
        _fill(out, forest, explainer, matrix, n_threads)
        return out
    step = max(1, min(_BLOCK_ROWS * n_threads, _DENSE_VALUES // forest.n_features))
    for start in range(0, len(out), step):
        rows = slice(start, start + step)
        _fill(out[rows], forest, explainer, matrix[rows].dense(), n_threads)
    return out


def _fill(
    out: Floats,
    forest: Forest,
    explainer: Explainer[TreeCovers],
    matrix: DenseMatrix,
    n_threads: int,
) -> None:
    """Write the SHAP values of a dense matrix to `out`, which is zero. Threads divide the rows."""
    out = out.reshape(len(out), -1, forest.leaf_width)  # By credit: see `Explainer`.
    given = forest.addresses, explainer.records, view_matrix(matrix)
    if explainer not in _plans:
        _plans[explainer] = _plan(explainer)
    walk_starts, block_rows, chunk_rows = _plans[explainer]
    step = chunk_rows * n_threads * _CHUNKS_AT_ONCE
    for start in range(0, len(out), step):
        own = out[start : start + step]
        row_ranges = even_ranges(len(own), n_threads, 1, chunk_rows)
        for first, stop in itertools.pairwise(walk_starts):
            chunks = [
                _ShapChunk(first, stop, start + a, start + b, min(b - a, block_rows))
                for a, b in row_ranges
            ]
            has_blocks = any(chunk.block_rows > 1 for chunk in chunks) or None
            run_all(_add_walks, [(*given, chunk, has_blocks, out) for chunk in chunks], n_threads)
        average_over_trees(own, forest.divisor, explainer.is_first_implied)
