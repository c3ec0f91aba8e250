"""Listing a feature's candidate splits by one sweep over rows that are sorted by bin.

A sweep needs no histogram, so it serves where one would be too large or too empty: many classes,
more than 255 bins, and sparse tables. It moves the rows one at a time to the *near* side, and lists
a candidate at the end of each bin.

A sparse feature's zeros are not among the sorted rows, and are never read. The sweep goes up to
their bin from below, and down to it from above, so they always stay on the far side, whose
statistic is the total less the near side's. Take a node of 10 rows, 5 of which are zeros in bin 2:

    bin of each sorted row    0  1  1    (2)    3  4
    sweep                     ------>           <---
    near side                 left              right

    split after bin           0     1     2     3  4
    rows on the near side     1     3     2     1  0
    rows on the left          1     3     8     9  10
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuforest.backends.cpu.simd import load_words, minus, plus, store_words
from gpuforest.backends.cpu.split.candidates import (
    TAG_BIN,
    TAG_MISSING_ALONE,
    TAG_MISSING_LEFT,
    Candidates,
)
from gpuforest.backends.cpu.split.classes import Classes, Purity, RowBins, Run, RunRow
from gpuforest.backends.cpu.split.criteria import by_target, term_of
from gpuforest.backends.cpu.split.statistics import (
    AnyRows,
    ByType,
    IndexedRows,
    Moments,
    RowSet,
    Stat,
    entry_at,
    integer_weight_of,
    stat_of,
    unpacked,
    weight_of,
)
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, lowest_bit
from gpuforest.core.jit import by_class_of, inlined, inner, stage

_LOW_HALF, _PAST_ALL_BINS = 2**32 - 1, 2**32
_Step = Callable[[Token], Callable[..., Any]]  # It gives a Stat for sums, and a Purity for classes.


class SortedRows(NamedTuple):
    """A node's rows in the order of one feature's bins, with those whose value is missing last."""

    keys: Pointer[int]  # As `sort_key` makes them.
    n_present: int  # The rows whose value is not missing.
    n: int


class SortedPairs(NamedTuple):
    """Rows in the order of their bins, like `SortedRows`, but with bins and indexes in two arrays.

    To pack them into keys first would make a fit on a sparse table take 1.08 times as long.
    """

    bins: Pointer[int]
    indexes: Pointer[int]  # In the bits of `index_mask`.
    index_mask: int
    n_present: int
    n: int


AnySorted = SortedRows | SortedPairs


class NotedRows(NamedTuple):
    """Rows whose classes and integer weights `find_runs` has noted, to serve many features."""

    notes: Pointer[RunRow]


class SweptClasses(NamedTuple):
    """The class weights of a node that is swept. Only a class criterion reads them."""

    runs: Pointer[Run]  # By class: its weight in the whole node.
    moved: Pointer[int]  # By class: its weight on the near side. Zero between sweeps.
    n: int  # The number of classes.
    purity: int  # Of the whole node: see `Purity`.
    shift: int  # As `class_shift` gives it.


class SweptNode(NamedTuple):
    """What a sweep reads of a node, whichever feature it is for."""

    criterion: Token
    rows: AnyRows | NotedRows  # The sorted rows hold indexes into these.
    total: Stat
    classes: SweptClasses


@inlined
def sort_key(bin: int, index: int) -> int:
    """Return one word that holds a row's bin in its high half, and its index in the low half."""
    return as_int(bin) << 32 | as_int(index)


@inlined
def bin_in(key: int) -> int:
    """Return the bin in a key that `sort_key` made."""
    return key >> 32 & _LOW_HALF


@inlined
def _unpack_key(rows: SortedRows, j: int) -> tuple[int, int]:
    """Return the bin and the index of the j-th row in sorted order, which share one word."""
    return bin_in(rows.keys[j]), rows.keys[j] & _LOW_HALF


@inlined
def _read_pair(rows: SortedPairs, j: int) -> tuple[int, int]:
    """Return the bin and the index of the j-th row in sorted order, which are stored apart."""
    return as_int(rows.bins[j]), rows.indexes[j] & rows.index_mask


# `_reader(rows)(rows, j)` returns the bin and the index of the j-th of the sorted rows.
_reader: ByType = by_class_of({SortedRows: _unpack_key, SortedPairs: _read_pair})


@inlined
def read_class(rows: AnyRows, i: int) -> tuple[int, int]:
    """Return the class and the integer weight of row i."""
    entry = entry_at(rows, i)
    return as_int(entry.y), integer_weight_of(weight_of(rows.weights, entry), rows.scale)


@inlined
def _noted_class(rows: NotedRows, i: int) -> tuple[int, int]:
    """Return the class of row i, as an index among those in its node, and its integer weight."""
    return rows.notes[i].run, rows.notes[i].weight


_class_reader: ByType = by_class_of(
    {RowSet: read_class, IndexedRows: read_class, NotedRows: _noted_class}
)


@inlined
def _move_sums(node: SweptNode, index: int, near: Stat) -> Stat:
    """Return the sums `near`, of the rows swept so far, plus those of the row with this index."""
    return plus(near, stat_of(node.total, node.rows, index))  # type: ignore[arg-type]


@inlined
def _move_class(node: SweptNode, index: int, near: Purity) -> Purity:
    """Move the row with this index to the near side of a sweep, and return that side's new
    statistic.

    The near side is the rows swept so far, whose class weights `node.classes.moved` keeps. In the
    statistic, `left` is its purity, and `right` is that of all other rows. A purity is the sum of
    the criterion's term, such as the square, of each class's weight.
    """
    label, own = _class_reader(node.rows)(node.rows, index)
    term, classes, shift = term_of(node.criterion), node.classes, node.classes.shift
    before = classes.moved[label]
    rest, classes.moved[label] = classes.runs[label].weight - before, before + own
    on_near = near.left + term((before + own) >> shift) - term(before >> shift)
    on_far = near.right + term((rest - own) >> shift) - term(rest >> shift)
    return Purity(near.n_rows + 1, on_near, near.weight + own, on_far)


@inlined
def _far_classes(total: Moments, near: Purity) -> Purity:
    """Return the class statistic of the rows that a sweep has not reached, from the node's total
    and `near`, the statistic of those that it has. The two sides' purities swap places."""
    return Purity(total.n_rows - near.n_rows, near.right, total.weight - near.weight, near.left)


@inlined
def _reset_classes(node: SweptNode, rows: AnySorted, start: int, stop: int) -> None:
    """Zero `node.classes.moved`, the weight of each class that a sweep has passed, after one that
    passed the sorted rows from `start` to `stop`.

    It visits every class or every such row, whichever are fewer.
    """
    if node.classes.n <= stop - start:
        for label in range(node.classes.n):
            node.classes.moved[label] = 0
    else:
        for j in range(start, stop):
            _, index = _reader(rows)(rows, j)
            label, _ = _class_reader(node.rows)(node.rows, index)
            node.classes.moved[label] = 0


# The steps of a sweep, each in one form for sums of targets and one for classes: make a near side
# of no rows, move a row to it, work out the far side from it, and clean up afterwards.
_empty_side: _Step = by_target(
    sums=inlined(lambda node: minus(node.total, node.total)),
    classes=inlined(lambda node: Purity(0, 0, 0, node.classes.purity)),
)
_move: _Step = by_target(sums=_move_sums, classes=_move_class)  # type: ignore[arg-type]
_far_side: _Step = by_target(
    sums=inlined(lambda total, near: minus(total, near)), classes=_far_classes
)
_reset = by_target(sums=inlined(lambda node, rows, start, stop: None), classes=_reset_classes)


@inlined
def _sweep_up(
    node: SweptNode, rows: AnySorted, stop_bin: int, tag: int, out: Candidates, n: int
) -> tuple[int, int]:
    """Add rows to the left side in ascending order of bin, and append a candidate split after each
    occupied bin below `stop_bin` to the n in `out`.

    `tag` is the integer that identifies the split after bin 0, and tells which side missing values
    take. Return the new number of candidates, and the number of rows in those bins.
    """
    criterion, read = node.criterion, _reader(rows)
    near, previous, j = _empty_side(criterion)(node), -1, 0
    if tag & TAG_MISSING_LEFT:
        for missing in range(rows.n_present, rows.n):
            near = _move(criterion)(node, read(rows, missing)[1], near)
    while j < rows.n_present:
        bin, index = read(rows, j)
        if bin >= stop_bin:
            break
        near = _move(criterion)(node, index, near)
        # Each row overwrites its bin's candidate, since a test for the last would be mispredicted.
        n, previous, j = n + (bin != previous), bin, j + 1
        store_words(out.stats, n - 1, near)
        out.tags[n - 1] = tag + bin * TAG_BIN
    _reset(criterion)(node, rows, 0, rows.n if tag & TAG_MISSING_LEFT else j)
    return n, j


@inlined
def _sweep_down(
    node: SweptNode, rows: AnySorted, start: int, zero_bin: int, tag: int, out: Candidates, n: int
) -> int:
    """Add a sparse feature's rows to the right side in descending order of bin, and append a
    candidate split after `zero_bin` and after each occupied later bin to the n in `out`.

    The zeros are never read, since each left side is the node's total less the right. `tag` is the
    integer that identifies the split after bin 0, and tells which side missing values take.

    The rows before `start` lie in earlier bins. The candidates are written backwards, from the
    furthest index that they could reach, and any gap before them is then closed. Return the new
    number of candidates.
    """
    criterion, read, j = node.criterion, _reader(rows), rows.n_present
    most_bins = min(j - start, read(rows, j - 1)[0] - zero_bin) if j > start else 0
    near, first, previous = _empty_side(criterion)(node), n + most_bins, -1
    if not tag & TAG_MISSING_LEFT:
        for missing in range(rows.n_present, rows.n):
            near = _move(criterion)(node, read(rows, missing)[1], near)
    while j > start:
        bin, index = read(rows, j - 1)
        if bin == zero_bin:
            break
        # Only the first row met of a bin gives its candidate. The others' are overwritten.
        store_words(out.stats, first, _far_side(criterion)(node.total, near))
        out.tags[first] = tag + bin * TAG_BIN
        first, previous, j = first - (bin != previous), bin, j - 1
        near = _move(criterion)(node, index, near)
    store_words(out.stats, first, _far_side(criterion)(node.total, near))
    out.tags[first] = tag + zero_bin * TAG_BIN
    _reset(criterion)(node, rows, j, rows.n)
    gap, stop = first - n, n + most_bins + 1
    if gap:
        for i in range(first, stop):
            store_words(out.stats, i - gap, load_words(node.total, out.stats, i))
            out.tags[i - gap] = out.tags[i]
    return stop - gap


@inlined
def sweep_side(
    node: SweptNode, rows: AnySorted, zero_bin: int | None, tag: int, out: Candidates, n: int
) -> int:
    """Append a candidate split after each occupied bin to the n in `out`, by one pass over rows
    that are sorted by bin. Return the new number of candidates.

    `tag` is the integer that identifies the split after bin 0, and tells which side missing values
    take. If the feature is sparse, the node's rows that are not among `rows` are in `zero_bin`. If
    it is dense, that is None.
    """
    if zero_bin is not None and rows.n < unpacked(node.total).n_rows:
        stop, n_below = _sweep_up(node, rows, zero_bin, tag, out, n)
        stop = _sweep_down(node, rows, n_below, zero_bin, tag, out, stop)
    else:
        stop, _ = _sweep_up(node, rows, _PAST_ALL_BINS, tag, out, n)
    if rows.n_present < rows.n and stop > n and not tag & TAG_MISSING_LEFT:
        out.tags[stop - 1] |= TAG_MISSING_ALONE
    return stop


@inner
def sweep(
    node: SweptNode, rows: AnySorted, zero_bin: int | None, tag: int, out: Candidates, n: int
) -> int:
    """Append all of a feature's candidate splits to the n in `out`, and return their new number.

    The rows, which are sorted by bin, are added to one side in turn. That is done with missing
    values on the right, and if there are any, again with them on the left. `zero_bin` is the bin of
    a sparse feature's zeros, or None for a dense feature. `tag` is the integer that identifies the
    split after bin 0.
    """
    for side in range(1 + (rows.n_present < rows.n)):
        n = sweep_side(node, rows, zero_bin, tag + side * TAG_MISSING_LEFT, out, n)
    return n


@inlined
def _sort_by_bin(classes: Classes, row_bins: RowBins) -> SortedRows:
    """Return a node's rows in the order of their one-byte bins, with the missing last.

    This is a counting sort into `classes.swept`. With under 64 bins, it visits only the occupied.
    """
    offsets, occupied, n_present = classes.by_row_bin, 0, 0
    for i in range(row_bins.n_rows):
        offsets[row_bins.local_bins[i]] += 1
        occupied |= 1 << (row_bins.local_bins[i] & 63)
    if row_bins.width < 64:
        occupied &= 2**63 - 1
        while occupied:
            bin = lowest_bit(occupied)
            occupied &= occupied - 1
            offsets[bin], n_present = n_present, n_present + offsets[bin]
    else:
        for bin in range(row_bins.width):
            count = offsets[bin]
            offsets[bin], n_present = n_present if count else 0, n_present + count
    offsets[MISSING_BIN] = n_present
    for i in range(row_bins.n_rows):
        bin = as_int(row_bins.local_bins[i])
        classes.swept[offsets[bin]] = sort_key(bin, i)
        offsets[bin] += 1
    for i in range(row_bins.n_rows):
        offsets[row_bins.local_bins[i]] = 0
    offsets[MISSING_BIN] = 0
    return SortedRows(classes.swept, n_present, row_bins.n_rows)


@stage
def sweep_row_bins(
    criterion: Token, classes: Classes, row_bins: RowBins, tag: int, out: Candidates, n: int
) -> int:
    """Append a feature's candidate splits under a class criterion to the n in `out`, and return
    their new number.

    The node's rows are sorted by bin, and moved to the left side one by one. `find_runs` must have
    noted their classes and weights in `classes`. `tag` is the integer that identifies the split
    after bin 0.
    """
    totals = classes.totals[0]
    own = SweptClasses(classes.runs, classes.moved, totals.n_runs, totals.purity, totals.shift)
    total = Moments(row_bins.n_rows, 0, totals.weight, 0)
    node = SweptNode(criterion, NotedRows(classes.rows), total, own)
    return sweep(node, _sort_by_bin(classes, row_bins), None, tag, out, n)
