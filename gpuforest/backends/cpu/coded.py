"""Splitting a node of any size on *codes*. CUDA twin: kernels/coded_scoring.cuh.

This serves what one statistic for each bin cannot: several outputs, absolute error, and sets of
levels. A coder (coders.py) and a scorer (columns.py or medians.py) are chosen independently.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpuforest.backends.cpu import columns, medians, ranks, row_vectors
from gpuforest.backends.cpu.coded_room import NO_TRIAL, Ask, Coded, Columns, Medians, Trial
from gpuforest.backends.cpu.coders import code_batch, open_set, put_level, random_threshold
from gpuforest.backends.cpu.matrix import TableView, value_at
from gpuforest.backends.cpu.monotonic import Bounds, Waiting, bound_children, sign_of_branch
from gpuforest.backends.cpu.partition import Route, goes_left
from gpuforest.backends.cpu.statistics import RowSet
from gpuforest.backends.cpu.workspace import Growth, Node, Workspace
from gpuforest.core.constants import IN_SET, MISSING_BIN, N_BINS, SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at, copy_word, pick, word_at
from gpuforest.core.jit import by_class_of, inlined, inner
from gpuforest.core.records import Branch, Entry
from gpuforest.model.thresholds import threshold_between

Result = TypeVar("Result")


@inlined
def _need_no_sums(coded: Coded, rows: RowSet, n_features: int) -> None:
    pass


def _by_scorer(
    of_columns: Callable[..., Result], of_medians: Callable[..., Result]
) -> Callable[[object], Callable[..., Result]]:
    return by_class_of({Columns: of_columns, Medians: of_medians})


open_node = _by_scorer(row_vectors.open_columns, medians.open_medians)
_sum_batch = _by_scorer(row_vectors.sum_batch, _need_no_sums)
best_cut = _by_scorer(columns.best_columns_cut, medians.best_median_cut)


@inner
def _search(growth: Growth, work: Workspace, node: Node, bounds: Bounds) -> tuple[Trial, int]:
    """The best cut on the drawn features; failing that, on the next feature that has one. Also
    gives its feature, whose codes are left in `kept`."""
    coded, rows, table = work.coded, node.rows, growth.table
    n_drawn = 1 if rows.n == 2 else growth.max_features  # All cuts of two rows tie.
    best, feature, first = NO_TRIAL, 0, 0
    while first < (n_drawn if best.gain > -np.inf else table.n_features):
        n = max(1, min(coded.n_together, n_drawn - first))
        code_batch(table, work, node, at(node.order, first), n)
        if rows.n > SMALL_NODE:
            _sum_batch(coded.scorer)(coded, rows, n)
        for k in range(n):
            own = as_int(node.order[first + k])
            if coded.n_codes[k] == 0:
                continue
            holds_bins = coded.orders_late and coded.is_set[own] != 0
            ask = Ask(k, holds_bins, as_int(coded.signs[own]), bounds.lower, bounds.upper)
            trial = best_cut(coded.scorer)(coded, growth.scorer, rows, ask)
            if trial.gain > best.gain:
                best, feature = trial, own
                _keep(coded, at(coded.codes, k * coded.stride), rows.n, holds_bins)
            elif trial.is_constant and rows.n <= SMALL_NODE and not coded.is_random:
                work.subtree.codings[own].constant_until = node.start + rows.n
        first += n
    return best, feature


@inlined
def _keep(coded: Coded, codes: Pointer[int], n_rows: int, are_bins: bool) -> None:
    for i in range(n_rows if are_bins else 0):
        coded.kept[i] = coded.levels.code_of[codes[i]]
    for i in range(0, 0 if are_bins else n_rows, 8):  # Both have room for a last whole word.
        copy_word(at(coded.kept, i), at(codes, i))


@inlined
def route_for(cut: Trial, feature: int, codes: Pointer[int], n_rows: int) -> Route:
    route, n_left = Route(feature, cut.code, cut.missing_left, False, 0), 0
    for i in range(n_rows):
        n_left = np.uint32(n_left + goes_left(route, as_int(codes[i])))  # type: ignore[assignment]
    return Route(feature, cut.code, cut.missing_left, False, n_left)


@inlined
def _move(work: Workspace, node: Node, route: Route, to: Pointer[Entry]) -> None:
    """The ids of a small node's rows move with them."""
    rows, kept, n_left = node.rows, work.coded.kept, route.n_left
    ids = ranks.ids_at(work.subtree, node.start, node.depth)
    to_ids = ranks.ids_at(work.subtree, node.start, node.depth + 1)
    left, right = 0, n_left
    for start in range(0, rows.n, 8):
        codes = word_at(kept, start)  # Or each would wait for the place of the row before it.
        for i in range(start, min(start + 8, rows.n)):
            is_left, codes = goes_left(route, codes & 0xFF), codes >> 8
            place = pick(is_left, left, right)
            to[place], left, right = rows.entries[i], left + is_left, right + (not is_left)
            if rows.n <= SMALL_NODE:
                to_ids[place] = ids[i]


@inlined
def _end_of(
    table: TableView, coded: Coded, rows: RowSet, feature: int, code: int, sign: int
) -> float:
    """The highest value that has a code, or with a `sign` of -1 the lowest."""
    end = -np.inf
    for i in range(rows.n):
        if coded.kept[i] == code:
            row = rows.entries[i].row
            if table.n_mixed[feature] < MISSING_BIN:  # Or there may be no bins.
                bin = feature * N_BINS + table.bins.data[row * table.bins.stride + feature]
                if not table.is_mixed[bin]:
                    return table.low[bin]
            end = max(end, sign * value_at(table.matrix, row, feature))
            if rows.n <= SMALL_NODE:
                break
    return sign * end


@inlined
def _next_and_top(codes: Pointer[int], n: int, code: int) -> tuple[int, int]:
    """The least code above one, and the greatest. In bytes, so that a vector holds many."""
    step, top = np.uint8(MISSING_BIN), np.uint8(0)
    for i in range(n):
        step, top = min(step, np.uint8(codes[i] - code - 1)), max(top, np.uint8(codes[i]))
    return code + 1 + as_int(step), as_int(top)


@inner
def _write_branch(table: TableView, coded: Coded, node: Node, route: Route, out: Branch) -> None:
    rows, feature = node.rows, route.feature
    following, top = _next_and_top(coded.kept, rows.n, route.bin)
    missing_left = route.missing_left if top == MISSING_BIN else as_int(2 * route.n_left > rows.n)
    may_hide_missing = coded.is_random and table.has_missing[feature] and top != MISSING_BIN
    for i in range(rows.n if may_hide_missing else 0):
        if np.isnan(value_at(table.matrix, rows.entries[i].row, feature)):
            missing_left = as_int(coded.kept[i] == 0)
            break
    out.test = 2 * feature + missing_left
    if coded.is_set[feature]:
        out.test, out.threshold = out.test | IN_SET, 0.0
    elif coded.is_random:
        out.threshold = (
            random_threshold(table, node, feature) if following < MISSING_BIN else np.inf
        )
    else:
        left_max, right_min = _end_of(table, coded, rows, feature, route.bin, 1), np.nan
        if following < MISSING_BIN:
            right_min = _end_of(table, coded, rows, feature, following, -1)
        out.threshold = threshold_between(left_max, right_min)


@inner
def _write_set(
    table: TableView, node: Node, moved: Pointer[Entry], n_left: int, test: int, is_random: bool
) -> None:
    feature, missing_left = (test ^ IN_SET) >> 1, test & 1
    open_set(node, feature, is_random)
    start, stop = (n_left, node.rows.n) if missing_left else (0, n_left)
    for i in range(0 if is_random else start, node.rows.n if is_random else stop):
        bin = table.bins.data[moved[i].row * table.bins.stride + feature]
        put_level(node, as_int(bin), start <= i < stop)


@inlined
def split_on_codes(
    growth: Growth,
    work: Workspace,
    node: Node,
    to: Pointer[Entry],
    branch: Branch,
    stack: Pointer[Waiting],
) -> int:
    """Search, partition and write the branch, and its set if any. Returns the rows on the left,
    or 0 for no cut."""
    coded, rows, table = work.coded, node.rows, growth.table
    if not open_node(coded.scorer)(coded, rows, growth.is_centred):
        return 0
    if rows.n <= SMALL_NODE:
        ranks.enter(table, work.subtree, rows, node.start, node.depth)
    cut, feature = _search(growth, work, node, stack[node.place])
    if cut.gain == -np.inf:
        return 0
    route = route_for(cut, feature, coded.kept, rows.n)
    _move(work, node, route, to)
    _write_branch(table, coded, node, route, branch)
    if coded.is_set[feature]:
        _write_set(table, node, to, route.n_left, as_int(branch.test), coded.is_random)
    bound_children(stack, node.place, sign_of_branch(coded.signs, feature, branch), cut.middle)
    return route.n_left
