"""Splitting a node of any size on *codes*. CUDA twin: kernels/coded.cu.

This serves what one statistic for each bin cannot: several outputs, absolute error, and sets of
levels. A coder (coders.py) and a scorer (columns.py or medians.py) are chosen independently.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpuforest.backends.cpu import columns, medians, ranks
from gpuforest.backends.cpu.coded_room import NO_TRIAL, Coded, Columns, Medians, Trial
from gpuforest.backends.cpu.coders import code_batch, random_threshold
from gpuforest.backends.cpu.matrix import TableView, value_at
from gpuforest.backends.cpu.records import Branch, Entry
from gpuforest.backends.cpu.statistics import RowSet
from gpuforest.backends.cpu.workspace import Growth, Node, Workspace
from gpuforest.core.constants import IN_SET, MISSING_BIN, SET_WORDS, SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at, pick
from gpuforest.core.jit import by_class_of, inlined, inner
from gpuforest.model.thresholds import threshold_between

Result = TypeVar("Result")


@inlined
def _need_no_sums(coded: Coded, rows: RowSet, is_centred: bool, n_features: int) -> None:
    pass


def _by_scorer(
    of_columns: Callable[..., Result], of_medians: Callable[..., Result]
) -> Callable[[object], Callable[..., Result]]:
    return by_class_of({Columns: of_columns, Medians: of_medians})


open_node = _by_scorer(columns.open_columns, medians.open_medians)
_sum_batch = _by_scorer(columns.sum_batch, _need_no_sums)
best_cut = _by_scorer(columns.best_columns_cut, medians.best_median_cut)


@inner
def _search(growth: Growth, work: Workspace, node: Node) -> tuple[Trial, int]:
    """The best cut on the drawn features; failing that, on the next feature that has one. Also
    gives its feature, whose codes are left in `kept`."""
    coded, rows, table = work.coded, node.rows, growth.table
    n_drawn = 1 if rows.n == 2 else growth.max_features  # All cuts of two rows tie.
    best, feature, first = NO_TRIAL, 0, 0
    while first < (n_drawn if best.n_left else table.n_features):
        n = max(1, min(coded.n_together, n_drawn - first))
        code_batch(table, work, node, at(node.order, first), n)
        _sum_batch(coded.scorer)(coded, rows, growth.is_centred, n)
        for k in range(n):
            trial = best_cut(coded.scorer)(coded, growth.scorer, rows, k)
            if trial.gain > best.gain:
                best, feature = trial, as_int(node.order[first + k])
                for i in range(rows.n):
                    coded.kept[i] = coded.codes[k * coded.stride + i]
        first += n
    return best, feature


@inlined
def _goes_left(cut: Trial, code: int) -> bool:
    return (code + cut.missing_left) & 0xFF <= cut.code + cut.missing_left


@inner
def _move(work: Workspace, node: Node, cut: Trial, to: Pointer[Entry]) -> None:
    """The ids of a small node's rows move with them."""
    left, right, rows, subtree = 0, cut.n_left, node.rows, work.subtree
    ids, to_ids = (
        ranks.ids_at(subtree, node.start, node.depth),
        ranks.ids_at(subtree, node.start, node.depth + 1),
    )
    for i in range(rows.n):
        goes_left = _goes_left(cut, as_int(work.coded.kept[i]))
        place = pick(goes_left, left, right)
        to[place], left, right = rows.entries[i], left + goes_left, right + (not goes_left)
        if rows.n <= SMALL_NODE:
            to_ids[place] = ids[i]


@inner
def _write_branch(
    table: TableView,
    coded: Coded,
    node: Node,
    moved: Pointer[Entry],
    n_left: int,
    feature: int,
    out: Branch,
) -> None:
    """From the rows as they have been moved."""
    left_max, right_min, missing_left = -np.inf, np.nan, as_int(2 * n_left > node.rows.n)
    for i in range(node.rows.n):
        value = value_at(table.matrix, moved[i].row, feature)
        if value != value:
            missing_left = as_int(i < n_left)
        elif i < n_left:
            left_max = max(left_max, value)
        elif not value >= right_min:
            right_min = value
    out.test, out.threshold = 2 * feature + missing_left, threshold_between(left_max, right_min)
    if coded.is_set[feature]:
        out.test, out.threshold = out.test | IN_SET, 0.0
    elif coded.is_random:
        out.threshold = random_threshold(table, node, feature)


@inner
def _write_set(
    table: TableView, moved: RowSet, n_left: int, test: int, words: Pointer[int]
) -> None:
    """A bit for each bin whose rows go the other way than missing values."""
    feature, missing_left = (test ^ IN_SET) >> 1, test & 1
    for word in range(SET_WORDS):
        words[word] = 0
    for i in range(n_left if missing_left else 0, moved.n if missing_left else n_left):
        bin = as_int(table.bins.data[moved.entries[i].row * table.bins.stride + feature])
        words[bin >> 6] |= as_int(bin != MISSING_BIN) << (bin & 63)


@inlined
def split_on_codes(
    growth: Growth,
    work: Workspace,
    node: Node,
    to: Pointer[Entry],
    branch: Branch,
    _: object,
) -> int:
    """Search, partition and write the branch, and its set if any. Returns the rows on
    the left, or 0 for no cut."""
    coded, rows, table = work.coded, node.rows, growth.table
    if not open_node(coded.scorer)(coded, rows, growth.is_centred):
        return 0
    if rows.n <= SMALL_NODE:
        ranks.enter(table, work.subtree, rows, node.start, node.depth)
    cut, feature = _search(growth, work, node)
    if cut.n_left:
        _move(work, node, cut, to)
        _write_branch(table, coded, node, to, cut.n_left, feature, branch)
        if coded.is_set[feature]:
            moved = RowSet(to, rows.n, rows.weights, rows.scale)
            _write_set(table, moved, cut.n_left, as_int(branch.test), node.set_words)
    return cut.n_left
