"""SHAP values by the method of model/explain/covers.py. CUDA twin: kernels/explain/shap.cu.

A block of rows walks a tree together. A branch works out its odds once for each way that a row
may take, and each row then looks its own up. The points go through the vector registers, so that
a single row is fast too.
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
from gpuforest.backends.cpu.explain.contributions import finish_parts
from gpuforest.backends.cpu.predict.walk import is_listed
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
from gpuforest.core.constants import GOES_LEFT, GOES_RIGHT, IS_CATEGORICAL, STRAYED
from gpuforest.core.intrinsics import Pointer, as_int, at, keep_alive, pick, pointer_to, pointers
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import (
    COVER,
    INTERNAL_NODE,
    Addresses,
    Cover,
    InternalNode,
    TreeAddresses,
)
from gpuforest.core.sparse import SparseMatrix
from gpuforest.core.threads import run_all, spans
from gpuforest.model.explain.covers import TreeCovers
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.tree import Forest

_BLOCK_ROWS = 80  # On a Zen 3, 48 and 128 take up to a tenth longer.
_BLOCK_BYTES = 2**25  # The most scratch of a thread. Very deep or wide trees get fewer rows.
_DENSE_CELLS = 2**22  # Of a sparse matrix at a time. The result is dense in any case.
_PIECE = 2**18  # Entries times quads times blocks. That takes about 50 ms.
_PIECES_AT_ONCE = 16  # For each thread.
_N_WAYS = STRAYED + 1
_CREDITS, _N_FACTORS = 2 * _N_WAYS, 3 * _N_WAYS

CoverAddresses = Addresses  # An item of Explainer.records, with the fields of TreeCovers.


class Piece(NamedTuple):
    """The work of one call: Ctrl-C is heard between two. Walks go by tree and then by output."""

    first_walk: int
    stop_walk: int
    first_row: int
    stop_row: int
    block_rows: int


class Plan(NamedTuple):
    """How a forest's work is cut into pieces."""

    ends: list[int]  # Of spans of walks.
    block_rows: int
    piece_rows: int


_plans: WeakKeyDictionary[Explainer, Plan] = WeakKeyDictionary()


class Block(NamedTuple):
    """The scratch of some rows in a tree. The root's level is 1, and 0 stands for its parent."""

    n_rows: int
    n_quads: int
    points: Pointer[Quad]
    reach: Pointer[Quad]  # [level][quad][row]: the odds of reaching it, times the point's weight.
    expected: Pointer[Quad]  # [level][side][quad][row]: each child's expected leaf.
    factors: Pointer[Quad]  # [level][quad]: by way, each side's odds, and then the credit.
    sums: Pointer[Quad]  # [slot][row]
    columns: Pointer[float]  # [slot][missing_left][row]. In the second, missing values are -inf.
    ways: Pointer[int]  # [level][row]
    strides: Pointer[int]  # [level][side]: in `expected`. 0 where all rows share the first item.
    internal_nodes: Pointer[int]  # By level.
    stops: Pointer[int]  # By level: the leaf after the branch's last.
    has_sums: Pointer[int]  # By slot. Until it has, they are not even zero.


@inlined
def _lay_out(tree: CoverAddresses, is_late: int, n_rows: int, address: int) -> tuple[Block, int]:
    """For either pass. Also gives the address at which the block ends."""
    n_levels, n_cells = tree.depth + 1, tree.n_slots * n_rows
    size = n_levels * tree.n_quads * QUAD_BYTES
    expected = address + size * n_rows
    factors = expected + 2 * size * n_rows
    sums = factors + size * _N_FACTORS
    columns = sums + n_cells * QUAD_BYTES
    ways = columns + 16 * n_cells
    strides = ways + 8 * n_levels * n_rows
    integers = pointer_to(strides, np.int64)
    block = Block(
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
    block: Block, level: int, internal_node: InternalNode, cover: Cover, members: int
) -> None:
    n, threshold, missing_left = (
        block.n_rows,
        internal_node.threshold,
        as_int(internal_node.test & 1),
    )
    ways, values = at(block.ways, level * n), at(block.columns, 2 * cover.slot * n)
    earlier, side = at(block.ways, (cover.earlier >> 1) * n), cover.earlier & 1
    if internal_node.test >= IS_CATEGORICAL:
        for row in range(n):
            is_member = is_listed(values[row], internal_node, members)
            way = pick(is_member == (missing_left == 1), GOES_RIGHT, GOES_LEFT)
            ways[row] = pick(earlier[row] == side, way, STRAYED)
        return
    for row in range(n):
        way = pick(values[missing_left * n + row] <= threshold, GOES_LEFT, GOES_RIGHT)
        ways[row] = pick(earlier[row] == side, way, STRAYED)


@inlined
def _find_factors(block: Block, level: int, cover: Cover) -> None:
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
        left[STRAYED] = spread(cover.share)
        right[GOES_LEFT] = fmul(blind_right, inverse)
        right[GOES_RIGHT] = fmul(fadd(known, blind_right), inverse)
        right[STRAYED] = spread(1.0 - cover.share)
        credits[GOES_LEFT] = fmul(spread(on_right), fmul(inverse, inverse))
        credits[GOES_RIGHT] = fmul(spread(-on_left), fmul(inverse, inverse))
        credits[STRAYED] = spread(0.0)


@inlined
def _descend(block: Block, level: int, side: int) -> None:
    n, ways = block.n_rows, at(block.ways, level * block.n_rows)
    for quad in range(level * block.n_quads, (level + 1) * block.n_quads):
        odds = at(block.factors, quad * _N_FACTORS + side * _N_WAYS)
        above, below = at(block.reach, quad * n), at(block.reach, (quad + block.n_quads) * n)
        for row in range(n):
            below[row] = fmul(above[row], odds[ways[row]])


@inlined
def _expected(block: Block, level: int, side: int) -> Pointer[Quad]:
    return at(block.expected, (2 * level + side) * block.n_quads * block.n_rows)


@inlined
def _join(block: Block, level: int, slot: int, side: int, on_left: int, on_right: int) -> None:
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
def _ascend(block: Block, level: int, slot: int, side: int) -> None:
    """Credit the branch's feature, and give its expected leaf to that side of its parent."""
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
def _pass(tree: TreeAddresses, covered: CoverAddresses, number: int, block: Block) -> None:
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
            _find_ways(
                block, level, internal_nodes[internal_node], covers[internal_node], tree.members
            )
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
def _walk(tree: TreeAddresses, covered: CoverAddresses, output: int, n: int, scratch: int) -> None:
    first = pointer_to(covered.first, np.int64)
    for number in range(2 * output, 2 * output + 2):
        if first[number] == first[number + 1]:
            continue
        if n == 1:  # A constant, which removes the loops over rows and a third of the time.
            _pass(tree, covered, number, _lay_out(covered, number & 1, 1, scratch)[0])
        else:
            _pass(tree, covered, number, _lay_out(covered, number & 1, n, scratch)[0])


@inlined
def _start(block: Block, covered: CoverAddresses, matrix: MatrixView, first_row: int) -> None:
    n, features = block.n_rows, pointer_to(covered.features, np.int32)
    block.stops[0] = -1
    for row in range(n):
        block.ways[row] = GOES_LEFT  # As `earlier` has it for the first test of a feature.
    for slot in range(covered.n_slots):
        block.has_sums[slot], feature, column = 0, features[slot], at(block.columns, 2 * slot * n)
        for row in range(n):
            column[row] = value = value_at(matrix, first_row + row, feature)
            column[n + row] = value if value == value else -np.inf


@inlined
def _hand_over(block: Block, covered: CoverAddresses, out: Floats, row: int, output: int) -> None:
    n, features = block.n_rows, pointer_to(covered.features, np.int32)
    _, n_features, n_outputs = out.shape
    for slot in range(covered.n_slots):
        if block.has_sums[slot]:
            block.has_sums[slot] = 0
            cells = at(pointers(out), (row * n_features + features[slot]) * n_outputs + output)
            for i in range(n):
                cells[i * n_features * n_outputs] += total(block.sums[slot * n + i])


@compiled
def _add_walks(
    trees: Records, covered: Records, matrix: MatrixView, piece: Piece, out: Floats
) -> None:
    n_outputs, n_bytes = out.shape[2], 0
    own = range(piece.first_walk // n_outputs, (piece.stop_walk - 1) // n_outputs + 1)
    for t in own:
        n_bytes = max(n_bytes, _lay_out(covered[t], 1, piece.block_rows, 0)[1])
    scratch = np.empty(n_bytes + 64, np.uint8)
    aligned = (as_int(scratch.ctypes.data) + 63) & -64
    for row in range(piece.first_row, piece.stop_row, piece.block_rows):
        n_rows = min(piece.block_rows, piece.stop_row - row)
        for t in own:
            if covered[t].depth == 0:
                continue
            block = _lay_out(covered[t], 1, n_rows, aligned)[0]
            _start(block, covered[t], matrix, row)
            first, before = pointer_to(covered[t].first, np.int64), t * n_outputs
            for k in range(
                max(piece.first_walk - before, 0), min(piece.stop_walk - before, n_outputs)
            ):
                if first[2 * k] < first[2 * k + 2]:
                    _walk(trees[t], covered[t], k, n_rows, aligned)
                    _hand_over(block, covered[t], out, row, k)
    keep_alive(scratch)


def _plan(explainer: Explainer[TreeCovers]) -> Plan:
    covered = explainer.records
    quads_per_row = 3 * covered["depth"] * covered["n_quads"] + 2 * covered["n_slots"] + 1
    block_rows = min(_BLOCK_ROWS, 1 + _BLOCK_BYTES // (QUAD_BYTES * int(quads_per_row.max())))
    entries = np.diff([tree.first[::2] for tree in explainer.trees])
    cost = (entries * covered["n_quads"][:, None] + 1).cumsum()
    splits = np.flatnonzero(np.diff(cost // _PIECE)) + 1
    piece_rows = block_rows * max(1, _PIECE // int(cost[-1]))
    return Plan([0, *splits.tolist(), len(cost)], block_rows, piece_rows)


def shap_values(
    forest: Forest, explainer: Explainer[TreeCovers], matrix: HostMatrix, n_threads: int
) -> Floats:
    """Each tree's own values are added in the order of the trees, and divided once."""
    out = np.zeros((matrix.shape[0], forest.n_features, forest.n_outputs))
    if not isinstance(matrix, SparseMatrix):
        _fill(out, forest, explainer, matrix, n_threads)
        return out
    step = max(1, min(_BLOCK_ROWS * n_threads, _DENSE_CELLS // forest.n_features))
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
    given = forest.addresses, explainer.records, view_matrix(matrix)
    if explainer not in _plans:
        _plans[explainer] = _plan(explainer)
    ends, block_rows, piece_rows = _plans[explainer]
    step = piece_rows * n_threads * _PIECES_AT_ONCE
    for start in range(0, len(out), step):
        own = out[start : start + step]
        parts = spans(len(own), n_threads, 1, piece_rows)
        for first, stop in itertools.pairwise(ends):
            pieces = [
                Piece(first, stop, start + a, start + b, min(b - a, block_rows)) for a, b in parts
            ]
            run_all(_add_walks, [(*given, piece, out) for piece in pieces], n_threads)
        finish_parts(own, len(forest.trees), explainer.is_first_implied)
