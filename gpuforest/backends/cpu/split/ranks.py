"""One-byte *codes* that stand for a feature's values in a small subtree, in the same order.

They are bins where none is mixed (which saves 5 to 25% of a fit on real tables), else ranks. Codes
made for a node serve all below it, so each feature is coded when it is first drawn, and once more
when a node is *tiny* enough for a one-word mask of the occupied codes.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.data.matrix import TableView, value_at
from gpuforest.backends.cpu.simd import count_smaller
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, T, at, pointer_to, prefetch
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import dtype_of

TINY_NODE = 63  # Bit 63 of a mask is where the missing code falls.


class Span(Protocol):
    start: int
    stop: int
    n_slots: int  # The features that the tree has coded so far.


class Coding(Protocol):
    """What is known of a feature. Nodes are visited from left to right, so what a node finds holds
    below it: for nodes that start before its stop, which is recorded here."""

    coded_until: int
    tiny_until: int
    constant_until: int
    width: int
    slot: int  # In `codes`, once it has any.


class Subtree(NamedTuple):
    """The small subtree at hand. Its rows have ids, and each feature a code for each id."""

    span: Pointer[Span]  # One: the entries of its root.
    ids: Pointer[int]  # By place in the subtree, twice over: partitions alternate between the two.
    codes: Pointer[int]  # By slot * stride + id. Features that are never drawn touch no page.
    stride: int
    codings: Pointer[Coding]
    stats: Pointer[int]  # Of each row of the node at hand. The rest is scratch.
    hist: Pointer[int]  # Zero between uses.
    doubles: Pointer[float]
    singles: Pointer[float]
    by_rank: Pointer[float]
    keys: Pointer[int]
    ranks: Pointer[int]


def new_subtree(n_rows: int, n_features: int) -> Subtree:
    stride = min(n_rows, N_BINS)
    return Subtree(
        span=np.empty(1, dtype_of(Span)),
        ids=np.zeros(2 * N_BINS, np.uint8),
        codes=np.empty(n_features * stride, np.uint8),
        stride=stride,
        codings=np.empty(n_features, dtype_of(Coding, np.int32)),
        stats=aligned_zeros(4 * N_BINS),
        hist=aligned_zeros(4 * N_BINS),
        doubles=np.zeros(N_BINS),
        singles=np.zeros(N_BINS, np.float32),
        by_rank=np.zeros(N_BINS),
        keys=np.zeros(N_BINS, np.uint8),
        ranks=np.zeros(N_BINS, np.uint8),
    )


@inlined
def forget(subtree: Subtree, n_features: int) -> None:
    """Before a new tree."""
    subtree.span[0].stop = subtree.span[0].n_slots = 0
    for feature in range(n_features):
        coding = subtree.codings[feature]
        coding.coded_until = coding.tiny_until = coding.constant_until = coding.width = 0


@inlined
def ids_at(subtree: Subtree, start: int, depth: int) -> Pointer[int]:
    return at(subtree.ids, (depth & 1) * N_BINS + start - subtree.span[0].start)


@inlined
def enter(table: TableView, subtree: Subtree, rows: RowSet, start: int, depth: int) -> Pointer[int]:
    """The ids of a small node's rows. If it is the root of a subtree, they are made now."""
    span = subtree.span[0]
    if start >= span.stop:
        span.start, span.stop = start, start + rows.n
        ids = ids_at(subtree, start, depth)
        for i in range(rows.n):
            ids[i] = i
        matrix, n_bytes = table.matrix, table.n_features * table.matrix.feature_stride
        if 0 < n_bytes <= 512:
            for i in range(rows.n):
                row = pointer_to(matrix.address + rows.entries[i].row * matrix.row_stride, np.uint8)
                for offset in range(0, n_bytes, 64):
                    prefetch(row, offset)
                prefetch(row, n_bytes - 1)
    return ids_at(subtree, start, depth)


@inlined
def _rank(keys: Pointer[T], n: int, ranks: Pointer[int]) -> None:
    for start in range(0, n, 32):
        count_smaller(keys, n, start, ranks)


@inlined
def _mark_missing(subtree: Subtree, n: int) -> None:
    for i in range(n):
        is_present = subtree.doubles[i] == subtree.doubles[i]
        subtree.ranks[i] = subtree.ranks[i] if is_present else MISSING_BIN


@inlined
def _has_merged(subtree: Subtree, n: int) -> bool:
    """Whether two different values got one rank."""
    doubles, ranks, by_rank, merged = subtree.doubles, subtree.ranks, subtree.by_rank, False
    for i in range(n):
        by_rank[ranks[i]] = doubles[i]
    for i in range(n):
        merged |= (by_rank[ranks[i]] < doubles[i]) | (by_rank[ranks[i]] > doubles[i])
    return merged


@inlined
def _rank_values(table: TableView, subtree: Subtree, rows: RowSet, feature: int) -> None:
    """In float32 where that is enough: twice as many fit a vector, which saves 3 to 13%."""
    for i in range(rows.n):
        value = value_at(table.matrix, rows.entries[i].row, feature)
        subtree.doubles[i] = subtree.singles[i] = value
    _rank(subtree.singles, rows.n, subtree.ranks)
    if table.has_missing[feature]:
        _mark_missing(subtree, rows.n)
    if table.matrix.is_double and _has_merged(subtree, rows.n):
        _rank(subtree.doubles, rows.n, subtree.ranks)
        _mark_missing(subtree, rows.n)


@inlined
def _take_bins(table: TableView, rows: RowSet, feature: int, keys: Pointer[int]) -> bool:
    """Gather the rows' bins. False if they will not do, since one is or is likely to be mixed."""
    if table.n_inexact[feature] > 64:
        return False
    for i in range(rows.n):
        keys[i] = table.bins.data[rows.entries[i].row * table.bins.stride + feature]
    is_inexact, found = at(table.is_inexact, feature * N_BINS), False
    if table.n_inexact[feature]:
        for i in range(rows.n):
            found |= is_inexact[keys[i]] != 0
    return not found


@inner
def recode(
    table: TableView, subtree: Subtree, rows: RowSet, ids: Pointer[int], start: int, feature: int
) -> None:
    """Give a node's rows codes for a feature, or if they have some, the narrowest."""
    coding, span, keys, n = subtree.codings[feature], subtree.span[0], subtree.keys, rows.n
    if coding.coded_until == 0:
        coding.slot, span.n_slots = span.n_slots, span.n_slots + 1
    codes = at(subtree.codes, coding.slot * subtree.stride)
    if start < coding.coded_until:
        for i in range(n):
            keys[i] = codes[ids[i]]
    elif _take_bins(table, rows, feature, keys):
        coding.coded_until, coding.width = start + n, table.widths[feature]
    else:
        _rank_values(table, subtree, rows, feature)
        coding.coded_until, coding.width, keys = start + n, n, subtree.ranks
    if coding.width > TINY_NODE >= n:
        _rank(keys, n, subtree.ranks)
        if table.has_missing[feature]:
            for i in range(n):
                subtree.ranks[i] = MISSING_BIN if keys[i] == MISSING_BIN else subtree.ranks[i]
        keys = subtree.ranks
    if min(coding.width, n) <= TINY_NODE:
        coding.tiny_until = start + n
    for i in range(n):
        codes[ids[i]] = keys[i]
