r"""A booster's raw scores for many rows, with no walk: a block of rows meets every split at once.

A booster's trees are small, and share few thresholds. So a row's values become bytes, as
byte_trees.py describes, and one vector instruction tests 32 or 64 rows. Each row keeps the number
of the first leaf that it can still reach. The splits come in preorder, and a row is at a split just
if that number is the split's first leaf:

          a           split   first leaf   right leaf   goes right     rows' numbers
         / \                                                           0  0  0  0
        b   c         a       0            2            .  .  x  x     0  0  2  2
       / \ / \        b       0            1            .  x  x  .     0  1  2  2
       0 1 2 3        c       2            3            x  .  x  .     0  1  3  2
"""

from typing import TypeGuard
from weakref import WeakKeyDictionary

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils

from gpuforest.backends.cpu.data.matrix import DenseMatrix, MatrixView, value_at, view_matrix
from gpuforest.backends.cpu.predict.byte_trees import (
    MOST_LEAVES,
    ByteSplit,
    ByteTrees,
    Coder,
    byte_trees_of,
)
from gpuforest.core.arrays import Floats, Matrix
from gpuforest.core.intrinsics import (
    I64,
    LLVM_I32,
    Pointer,
    as_int,
    at,
    bit_length,
    keep_alive,
    operation,
    pick,
    pointer_to,
    pointers,
)
from gpuforest.core.jit import allocating, inlined, inner
from gpuforest.core.threads import even_ranges, run_all
from gpuforest.model.tree import Forest

BLOCK_ROWS = 256  # Their leaves' numbers fill half of the vector registers of AVX2.
_TREES_AT_ONCE = 4  # Their leaves are added in one pass over the scores.
_THREAD_WORK, _TASK_WORK = 2**21, 2**30  # The least and most rows times leaves of one call.
_BYTES = ir.VectorType(ir.IntType(8), BLOCK_ROWS)

_copies = WeakKeyDictionary[Forest, ByteTrees]()


def _as_bytes(builder: IRBuilder, pointer: ir.Value) -> ir.Value:
    """Return a pointer as one to a vector with a byte for each row of a block."""
    return builder.bitcast(pointer, _BYTES.as_pointer())


def _for_all_rows(builder: IRBuilder, number: ir.Value) -> ir.Value:
    """Return a vector in which each row of a block has the lowest byte of a number."""
    first = builder.insert_element(_BYTES(None), builder.trunc(number, _BYTES.element), LLVM_I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(LLVM_I32, BLOCK_ROWS)(None))


@operation
def _at_the_root(builder: IRBuilder) -> Pointer[int]:
    """Return a zero byte for each row of a block. They stay in vector registers."""
    return builder.bitcast(cgutils.alloca_once_value(builder, _BYTES(None)), I64.as_pointer())


@operation
def _send_right(
    builder: IRBuilder,
    leaves: Pointer[int],
    column: Pointer[int],
    mask: int,
    limit: int,
    first_leaf: int,
    right_leaf: int,
) -> None:
    """Apply a `ByteSplit` to a block of rows, whose numbers are in `leaves`."""
    masks, limits, firsts, rights = (
        _for_all_rows(builder, number) for number in (mask, limit, first_leaf, right_leaf)
    )
    numbers = builder.load(_as_bytes(builder, leaves))
    tested = builder.and_(builder.load(_as_bytes(builder, column), align=64), masks)
    is_here = builder.icmp_signed("==", numbers, firsts)
    moves = builder.and_(is_here, builder.icmp_signed(">", tested, limits))
    builder.store(builder.select(moves, rights, numbers), _as_bytes(builder, leaves))


@operation
def _copy_bytes(builder: IRBuilder, to: Pointer[int], leaves: Pointer[int]) -> None:
    """Copy the byte of each row of a block."""
    builder.store(builder.load(_as_bytes(builder, leaves)), _as_bytes(builder, to), align=64)


@inlined
def _apply_splits(
    splits: Pointer[ByteSplit], n: int, columns: Pointer[int], is_masked: bool, out: Pointer[int]
) -> None:
    """Write to `out` the leaf of each row of a block in the tree that has these n splits."""
    leaves = _at_the_root()
    for i in range(n):
        split = splits[i]
        column, mask = at(columns, split.column * BLOCK_ROWS), split.mask if is_masked else -1
        _send_right(leaves, column, mask, split.limit, split.first_leaf, split.right_leaf)
    _copy_bytes(out, leaves)


@inlined
def _find_leaves(
    trees: ByteTrees, t: int, columns: Pointer[int], out: Pointer[int]
) -> Pointer[float]:
    """Write to `out` the leaf of each row of a block in tree t, and return its leaves' values."""
    first = trees.first_leaves[t]
    splits, n = at(pointers(trees.splits), first - t), trees.first_leaves[t + 1] - first - 1
    if trees.has_categorical:  # A constant, so that other boosters need no mask.
        _apply_splits(splits, n, columns, True, out)
    else:
        _apply_splits(splits, n, columns, False, out)
    return at(pointers(trees.values), first)


@inner
def _add_trees(
    trees: ByteTrees, score: int, n: int, columns: Pointer[int], sums: Pointer[float]
) -> None:
    """Add to `sums` the leaves of the n rows of a block in each tree of one raw score, in order.

    The scratch for the leaves' numbers follows the columns.
    """
    leaves, step = at(columns, trees.n_columns * BLOCK_ROWS), len(trees.base)
    t, n_trees = score, len(trees.first_leaves) - 1
    while t + 3 * step < n_trees:
        a = _find_leaves(trees, t, columns, leaves)
        b = _find_leaves(trees, t + step, columns, at(leaves, BLOCK_ROWS))
        c = _find_leaves(trees, t + 2 * step, columns, at(leaves, 2 * BLOCK_ROWS))
        d = _find_leaves(trees, t + 3 * step, columns, at(leaves, 3 * BLOCK_ROWS))
        for i in range(n):
            total = sums[i] + a[leaves[i]] + b[leaves[BLOCK_ROWS + i]]
            sums[i] = total + c[leaves[2 * BLOCK_ROWS + i]] + d[leaves[3 * BLOCK_ROWS + i]]
        t += _TREES_AT_ONCE * step
    while t < n_trees:
        a = _find_leaves(trees, t, columns, leaves)
        for i in range(n):
            sums[i] += a[leaves[i]]
        t += step


@inlined
def _find_codes(
    trees: ByteTrees, coder: Coder, values: Pointer[float], n: int, out: Pointer[int]
) -> None:
    """Write to `out` the codes of n values. `values` may be read up to a multiple of eight."""
    marks, codes = (
        at(pointers(trees.marks), coder.first_mark),
        at(pointers(trees.codes), coder.first_code),
    )
    n_steps, missing = bit_length(coder.n_marks), coder.n_marks + 1
    for i in range(0, n, 8):  # Eight bisections go side by side.
        own, half = at(values, i), 1 << n_steps
        a = b = c = d = e = f = g = h = 0
        for _ in range(n_steps):
            half >>= 1
            middle = at(marks, half - 1)
            a = pick(middle[a] < own[0], a + half, a)
            b = pick(middle[b] < own[1], b + half, b)
            c = pick(middle[c] < own[2], c + half, c)
            d = pick(middle[d] < own[3], d + half, d)
            e = pick(middle[e] < own[4], e + half, e)
            f = pick(middle[f] < own[5], f + half, f)
            g = pick(middle[g] < own[6], g + half, g)
            h = pick(middle[h] < own[7], h + half, h)
        for lane, rank in enumerate((a, b, c, d, e, f, g, h)):
            out[i + lane] = codes[pick(own[lane] == own[lane], rank, missing)]


@inner
def _fill_columns(
    trees: ByteTrees,
    matrix: MatrixView,
    first_row: int,
    n: int,
    scratch: int,
    columns: Pointer[int],
) -> None:
    """Write to `columns` the bytes of the n rows from `first_row` on.

    `scratch` is the address of two words for each row of a block.
    """
    values, codes = pointer_to(scratch, np.float64), pointer_to(scratch + 8 * BLOCK_ROWS, np.int64)
    for index in range(len(trees.coders)):
        coder: Coder = trees.coders[index]
        for i in range(n):
            values[i] = value_at(matrix, first_row + i, coder.feature)
        _find_codes(trees, coder, values, n, codes)
        for column in range(coder.n_columns):
            table = at(pointers(trees.tables), coder.first_byte + column * coder.n_codes)
            for i in range(n):
                columns[i] = table[codes[i]]
            columns = at(columns, BLOCK_ROWS)


@allocating
def _score_rows(trees: ByteTrees, matrix: MatrixView, start: int, stop: int, out: Floats) -> None:
    """Write the raw scores of rows start to stop to out[row, score].

    For each row of a block, the scratch has its value and its code, and then its bytes: those of
    the columns, and its leaves. Once the columns are filled, a row's sum replaces its value.
    """
    memory = np.zeros((16 + trees.n_columns + _TREES_AT_ONCE) * BLOCK_ROWS + 64, np.uint8)
    scratch = (as_int(memory.ctypes.data) + 63) & -64
    sums, columns = pointer_to(scratch, np.float64), pointer_to(scratch + 16 * BLOCK_ROWS, np.uint8)
    for first_row in range(start, stop, BLOCK_ROWS):
        n = min(BLOCK_ROWS, stop - first_row)
        _fill_columns(trees, matrix, first_row, n, scratch, columns)
        for score in range(len(trees.base)):
            for i in range(n):
                sums[i] = trees.base[score]
            _add_trees(trees, score, n, columns, sums)
            for i in range(n):
                out[first_row + i, score] = sums[i]
    keep_alive(memory)


def suits(matrix: Matrix, forest: Forest) -> TypeGuard[DenseMatrix]:
    """Return whether the forest is a booster of small trees, and has enough dense rows to gain.

    A block costs as much for a few rows as for all. On a Zen 5, that is as long as 12 rows take to
    walk trees of 31 leaves, and 38 rows those of 255.
    """
    if forest.base is None or not isinstance(matrix, np.ndarray):
        return False
    extent = forest.extent
    return len(matrix) >= 10 + extent.mean_leaves / 8 and 1 < extent.most_leaves <= MOST_LEAVES


def raw_scores(forest: Forest, matrix: DenseMatrix, n_threads: int) -> Floats:
    """Return a booster's raw scores, as (n_rows, n_scores). Its copy is kept for later calls."""
    if (trees := _copies.get(forest)) is None:
        trees = _copies[forest] = byte_trees_of(forest)
    out, view = np.empty((len(matrix), forest.n_outputs)), view_matrix(matrix)
    least, most = (
        max(BLOCK_ROWS, work // len(trees.values)) for work in (_THREAD_WORK, _TASK_WORK)
    )
    ranges = even_ranges(len(matrix), n_threads, least, most)
    run_all(_score_rows, [(trees, view, start, stop, out) for start, stop in ranges], n_threads)
    return out
