"""Splitting a node of a sparse table on codes, as coded.py splits it dense.

Medians need their rows in order, so here all entries move, to the other buffer.
"""

import numpy as np

from gpuforest.backends.cpu.coded import best_cut, open_node, route_for
from gpuforest.backends.cpu.coded_room import (
    NO_TRIAL,
    Ask,
    Coded,
    Columns,
    Medians,
    Trial,
    width_of,
)
from gpuforest.backends.cpu.coders import code_levels, open_set, put_level
from gpuforest.backends.cpu.monotonic import Bounds, Waiting, bound_children, sign_of_branch
from gpuforest.backends.cpu.partition import Route, goes_left, write_branch
from gpuforest.backends.cpu.row_vectors import add_row, make_vectors, n_listed_in, sum_batch
from gpuforest.backends.cpu.simd import clear
from gpuforest.backends.cpu.sparse_cells import (
    Window,
    count_cells,
    first_window,
    gather,
    index_of,
    list_features,
    next_window,
    position_of,
)
from gpuforest.backends.cpu.sparse_codes import (
    NO_ZEROS,
    Coding,
    code_at_random,
    code_by_bin,
    code_every_cut,
    gap_after,
)
from gpuforest.backends.cpu.sparse_room import SparseRoom
from gpuforest.backends.cpu.workspace import Growth, Node, Workspace
from gpuforest.core.constants import IN_SET, SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at, pick
from gpuforest.core.jit import by_class_of, inlined, inner
from gpuforest.core.records import Branch, Entry


@inner
def _code(growth: Growth, work: Workspace, node: Node, feature: int, n: int) -> Coding:
    """Give the n members their codes. Those of a set are its bins."""
    table, room = growth.table, work.sparse
    if work.coded.is_set[feature]:
        return code_by_bin(table, room, feature, n, n < node.rows.n)
    if not growth.is_random:
        return code_every_cut(table, room, node, feature, n)
    coding = code_at_random(table, room, node, feature, n)
    if not work.coded.signs[feature]:  # Else missing values keep their code, as in coders.py.
        for j in range(coding.n_present, n):
            room.codes[j] = 1 - coding.missing_left
    return coding


@inlined
def _spread(room: SparseRoom, coding: Coding, n_rows: int, codes: Pointer[int]) -> None:
    for i in range(n_rows):
        codes[i] = coding.zero
    for j in range(coding.n_members):
        codes[index_of(room.members[j])] = room.codes[j]


@inlined
def _holds_bins(coded: Coded, feature: int) -> bool:
    return coded.orders_late and coded.is_set[feature] != 0


@inner
def _code_rows(work: Workspace, node: Node, feature: int, coding: Coding) -> None:
    _spread(work.sparse, coding, node.rows.n, work.coded.codes)
    if work.coded.is_set[feature] and not work.coded.orders_late:
        code_levels(work, node, feature, work.coded.codes)


@inlined
def _prepare_columns(
    growth: Growth, work: Workspace, node: Node, feature: int, coding: Coding
) -> None:
    """A large node's histogram needs only the members: the zeros' sums are what is left."""
    coded: Coded[Columns] = work.coded
    of, room, rows = coded.scorer, work.sparse, node.rows
    needs_all = rows.n <= SMALL_NODE or coded.is_set[feature]
    if needs_all or growth.scorer.min_rows > 1:
        _code_rows(work, node, feature, coding)
    if rows.n <= SMALL_NODE:
        return
    if needs_all:
        sum_batch(coded, rows, 1)
        return
    width, n_listed = width_of(of), n_listed_in(of)
    for i in range(rows.n if of.total[0] == 0 else 0):
        make_vectors(of, rows, i, 1)
        add_row(of, width, n_listed, 0, of.total)
    clear(of.left, width)
    for j in range(coding.n_members):
        make_vectors(of, rows, index_of(room.members[j]), 1)
        add_row(of, width, n_listed, 0, of.left)
        add_row(of, width, n_listed, 0, at(of.hists, room.codes[j] * width))
    for c in range(width):  # Nothing is left if there are no zeros.
        of.hists[coding.zero * width + c] += of.total[c] - of.left[c]


@inlined
def _prepare_medians(_: Growth, work: Workspace, node: Node, feature: int, coding: Coding) -> None:
    _code_rows(work, node, feature, coding)


_prepare = by_class_of({Columns: _prepare_columns, Medians: _prepare_medians})


@inner
def _try(
    growth: Growth, work: Workspace, node: Node, feature: int, coding: Coding, bounds: Bounds
) -> Trial:
    coded, top = work.coded, 1 if coding.zero == NO_ZEROS else max(1, coding.zero)
    if coding.n_present:
        top = max(top, as_int(work.sparse.codes[coding.n_present - 1]))
    coded.n_codes[0] = top + 1
    _prepare(coded.scorer)(growth, work, node, feature, coding)
    sign = as_int(coded.signs[feature])
    ask = Ask(0, _holds_bins(coded, feature), sign, bounds.lower, bounds.upper)
    return best_cut(coded.scorer)(coded, growth.scorer, node.rows, ask)


@inner
def _search(
    growth: Growth, work: Workspace, node: Node, bounds: Bounds, window: Window, is_drawn: bool
) -> tuple[Trial, int]:
    """The best cut of drawn features; of others, the best of the first that has one. Also gives
    its position."""
    room, best, chosen = work.sparse, NO_TRIAL, window.stop
    for k in range(list_features(growth.table, room, node, window, False)):
        feature = as_int(room.listing.features[k])
        position = position_of(window, feature)
        n = gather(growth.table, room, node, feature) if is_drawn or position < chosen else 0
        if n:
            trial = _try(growth, work, node, feature, _code(growth, work, node, feature, n), bounds)
            wins = trial.gain > best.gain or (trial.gain == best.gain and position < chosen)
            if trial.gain > -np.inf and (wins or not is_drawn):
                best, chosen = trial, position
    return best, chosen


@inlined
def _move(work: Workspace, node: Node, route: Route, to: Pointer[Entry]) -> None:
    left, right = 0, route.n_left
    for i in range(node.rows.n):
        is_left = goes_left(route, as_int(work.coded.codes[i]))
        place = pick(is_left, left, right)
        to[place], left, right = node.rows.entries[i], left + is_left, right + (not is_left)
    for i in range(node.rows.n):
        work.sparse.places[to[i].row] = node.start + i


@inlined
def _write_set(work: Workspace, node: Node, coding: Coding, route: Route, branch: Branch) -> None:
    bins, codes, missing_left = work.coded.kept, work.coded.codes, 2 * route.n_left > node.rows.n
    _spread(work.sparse, coding, node.rows.n, bins)
    if coding.n_present < coding.n_members:
        missing_left = goes_left(
            route, as_int(codes[index_of(work.sparse.members[coding.n_present])])
        )
    branch.test, branch.threshold = 2 * route.feature + missing_left | IN_SET, 0.0
    open_set(node, route.feature, work.coded.is_random)
    for i in range(node.rows.n):
        put_level(node, as_int(bins[i]), goes_left(route, as_int(codes[i])) != missing_left)


@inner
def _apply(
    growth: Growth,
    work: Workspace,
    node: Node,
    bounds: Bounds,
    cut: Trial,
    feature: int,
    to: Pointer[Entry],
    branch: Branch,
) -> int:
    table, room, coded = growth.table, work.sparse, work.coded
    coding = _code(growth, work, node, feature, gather(table, room, node, feature))
    if _holds_bins(coded, feature):
        _try(growth, work, node, feature, coding, bounds)  # For the order of its levels.
        for i in range(node.rows.n):
            coded.codes[i] = coded.levels.code_of[coded.codes[i]]
    else:
        _code_rows(work, node, feature, coding)
    route = route_for(cut, feature, coded.codes, node.rows.n)
    if coded.is_set[feature]:
        _write_set(work, node, coding, route, branch)
    else:
        is_by_chance = growth.is_random and not coded.signs[feature]
        side = coding.missing_left if is_by_chance else route.missing_left
        gap = gap_after(table, room, coding, feature, route.bin, False)
        write_branch(branch, Route(feature, route.bin, side, False, route.n_left), gap, node.rows.n)
        if growth.is_random and route.bin == 0:  # After code 1 lie only missing values.
            branch.threshold = coding.threshold
    _move(work, node, route, to)
    return route.n_left


@inlined
def split_sparse_on_codes(
    growth: Growth,
    work: Workspace,
    node: Node,
    to: Pointer[Entry],
    branch: Branch,
    stack: Pointer[Waiting],
) -> int:
    """As `split_on_codes`."""
    if not open_node(work.coded.scorer)(work.coded, node.rows, growth.is_centred):
        return 0
    n_cells = work.sparse.focus[0].n_cells = count_cells(growth.table, node.rows)
    window, bounds = first_window(growth, node), stack[node.place]
    cut, position = _search(growth, work, node, bounds, window, True)
    while cut.gain == -np.inf:
        if window.stop == window.n_features:
            return 0
        window = next_window(window, n_cells)
        cut, position = _search(growth, work, node, bounds, window, False)
    feature = as_int(node.order[position])
    n_left = _apply(growth, work, node, bounds, cut, feature, to, branch)
    bound_children(stack, node.place, sign_of_branch(work.coded.signs, feature, branch), cut.middle)
    return n_left
