"""Searching a small node exactly. CUDA twin: kernels/small.cu.

A feature's values are replaced by one-byte codes in the same order: bins where none is mixed,
else ranks. Codes made for a node serve all below it, so each feature is coded when it is first
drawn, and once more when a node is tiny enough for a one-word mask of the occupied codes.

Nodes are visited from left to right, so "valid below that node" is "valid while a node starts
before that node's stop". `state` holds three such stops for each feature, and the codes' width.
"""

from typing import Any

import numpy as np

from gpuforest.backends.cpu.large import Node
from gpuforest.backends.cpu.matrix import value_at
from gpuforest.backends.cpu.split import (
    NO_CUT,
    NO_GAIN,
    SCORE_AT,
    TAG_POSITION,
    drain_bins,
    improve,
    list_bins,
)
from gpuforest.backends.cpu.statistics import row_of
from gpuforest.backends.cpu.tally import list_rows
from gpuforest.backends.cpu.workspace import Columns, Job, Ranks, Workspace
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import (
    Pointer,
    Stat,
    add_to,
    as_int,
    at,
    count_smaller,
    load,
    pointer_to,
    prefetch,
    store,
)
from gpuforest.core.jit import inlined, inner

_CODED, _TINY, _CONSTANT, _WIDTH = range(4)
_TINY_NODE = 63  # Bit 63 of a mask is where the missing code falls.


@inner
def enter_subtree(columns: Columns, entries: Pointer, n: int, ids: Pointer) -> None:
    """Number the rows of a small subtree's root, and send for their values."""
    values, n_features = columns.values, columns.bins.stride
    n_bytes = n_features * values.feature_stride
    for i in range(n):
        ids[i] = i
    if 0 < n_bytes <= 512:
        for i in range(n):
            row = pointer_to(values.address + row_of(entries, i) * values.row_stride, np.uint8)
            for offset in range(0, n_bytes, 64):
                prefetch(row, offset)
            prefetch(row, n_bytes - 1)


@inlined
def _rank(keys: Pointer, n: int, ranks: Pointer) -> None:
    for start in range(0, n, 32):
        count_smaller(keys, n, start, ranks)


@inlined
def _rank_values(columns: Columns, ranks: Ranks, entries: Pointer, n: int, feature: int) -> None:
    doubles, out = ranks.doubles, ranks.ranks
    for i in range(n):
        doubles[i] = value_at(columns.values, row_of(entries, i), feature)
        ranks.singles[i] = doubles[i]
    _rank(ranks.singles, n, out)  # Twice as many to a vector, and rounding keeps order.
    if columns.has_missing[feature]:
        for i in range(n):
            out[i] = out[i] if doubles[i] == doubles[i] else MISSING_BIN
    if columns.values.is_double:
        merged = False
        for i in range(n):
            ranks.by_rank[out[i]] = doubles[i]
        for i in range(n):
            merged |= (ranks.by_rank[out[i]] < doubles[i]) | (ranks.by_rank[out[i]] > doubles[i])
        if merged:
            _rank(doubles, n, out)
            for i in range(n):
                out[i] = out[i] if doubles[i] == doubles[i] else MISSING_BIN


@inner
def _code(
    columns: Columns, ranks: Ranks, entries: Pointer, ids: Pointer, start: int, n: int, feature: int
) -> None:
    codes, state = at(ranks.codes, feature * N_BINS), at(ranks.state, feature * 4)
    keys, width = ranks.keys, state[_WIDTH]
    if start < state[_CODED]:
        for i in range(n):
            keys[i] = codes[ids[i]]
    else:
        needs_values, width = columns.n_mixed[feature] > 64, columns.widths[feature]
        if not needs_values:
            is_mixed = at(columns.is_mixed, feature * N_BINS)
            for i in range(n):
                keys[i] = columns.bins.data[row_of(entries, i) * columns.bins.stride + feature]
            for i in range(n if columns.n_mixed[feature] else 0):
                needs_values |= is_mixed[keys[i]] != 0
        if needs_values:
            _rank_values(columns, ranks, entries, n, feature)
            keys, width = ranks.ranks, n
        state[_CODED], state[_WIDTH] = start + n, width
    if width > _TINY_NODE >= n:
        _rank(keys, n, ranks.ranks)
        for i in range(n if columns.has_missing[feature] else 0):
            ranks.ranks[i] = MISSING_BIN if keys[i] == MISSING_BIN else ranks.ranks[i]
        keys, width = ranks.ranks, n
    if width <= _TINY_NODE:
        state[_TINY] = start + n
    for i in range(n):
        codes[ids[i]] = keys[i]


@inlined
def _list_codes(
    zero: Stat, work: Workspace, codes: Pointer, ids: Pointer, n: int, width: int, tag: int, k: int
) -> int:
    hist, occupied = work.ranks.hist, 0
    for i in range(n):
        code = as_int(codes[ids[i]])
        add_to(hist, code, load(zero, work.ranks.stats, i))
        occupied |= 1 << (code & 63)
    if width <= _TINY_NODE and occupied > 0:
        return drain_bins(zero, hist, occupied, tag, work.candidates, k)
    k = list_bins(zero, hist, width, tag, work.candidates, k)
    for word in range(width * len(zero)):
        hist[word] = 0
    store(hist, MISSING_BIN, zero)
    return k


@inner
def search_small(
    zero: Stat, classes: Any, job: Job, work: Workspace, node: Node, ids: Pointer, start: int
) -> Any:
    """The best cut. For regression, the rows' statistics are in `work.ranks.stats`."""
    ranks, out, n = work.ranks, work.candidates, node.n
    n_drawn = 1 if n == 2 else job.rules.max_features  # All cuts of two rows tie.
    best, n_listed = NO_CUT, 0
    for position in range(job.columns.bins.stride):
        feature = node.order[position]
        state = at(ranks.state, feature * 4)
        if start >= state[_CONSTANT]:
            if start >= state[_TINY] and (n <= _TINY_NODE or start >= state[_CODED]):
                _code(job.columns, ranks, node.entries, ids, start, n, feature)
            width = _TINY_NODE if start < state[_TINY] else state[_WIDTH]
            codes, tag, first = at(ranks.codes, feature * N_BINS), position * TAG_POSITION, n_listed
            if classes is None:
                n_listed = _list_codes(zero, work, codes, ids, n, width, tag, first)
            if classes is not None:
                for i in range(n):
                    ranks.keys[i] = codes[ids[i]]
                n_listed = list_rows(classes, node.mix, (ranks.keys, n, width, tag), out, first)
                n_listed -= n_listed == first + 1  # One code, and no missing values.
            if n_listed == first:
                state[_CONSTANT] = start + n
        if n_listed >= SCORE_AT or (position + 1 >= n_drawn and n_listed):
            best, n_listed = improve(best, node.judge, node.total, out, n_listed), 0
        if position + 1 >= n_drawn and best[0] != NO_GAIN:
            break
    return best
