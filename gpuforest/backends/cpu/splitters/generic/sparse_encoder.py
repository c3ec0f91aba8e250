"""The generic splitter's encoder for a sparse table.

It gives the splits that dense_encoder.py would give if the same table were dense. It encodes one
feature at a time, in slot 0, and reads only stored entries wherever the scorer does not need a
local bin for every row.
"""

from typing import NamedTuple

from gpuforest.backends.cpu.data.matrix import Bins
from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.simd import clear
from gpuforest.backends.cpu.split.partition import Route
from gpuforest.backends.cpu.split.workspace import Growth, Node, Pending, Workspace
from gpuforest.backends.cpu.splitters.generic.encoding import (
    NO_SLOT,
    NONE_MISSING,
    Encoded,
    Located,
    code_categories,
    move_by_kept,
    random_missing_bin,
)
from gpuforest.backends.cpu.splitters.generic.output_terms import (
    add_row,
    make_vectors,
    n_listed_in,
    sum_batch,
)
from gpuforest.backends.cpu.splitters.generic.scratch import (
    GenericSplitter,
    LocalBinSearch,
    MedianScorer,
    OutputScorer,
    SparseEncoder,
    width_of,
)
from gpuforest.backends.cpu.splitters.sparse.local_bins import (
    NO_ZEROS,
    Coding,
    boundary_after,
    code_at_random,
    code_by_bin,
    code_every_split,
)
from gpuforest.backends.cpu.splitters.sparse.parent_sums import place_rows
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseRoom
from gpuforest.backends.cpu.splitters.sparse.stored_entries import (
    Window,
    count_cells,
    gather,
    index_of,
    list_features,
    position_of,
    window_at,
)
from gpuforest.core.constants import SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import by_class_of, inlined, inner
from gpuforest.core.records import Entry

_Work = Workspace[GenericSplitter[SparseEncoder]]


class SparseBatch(NamedTuple):
    """The n features of a window that the node may store, which the scratch lists in no order.
    `stop` is the position after the window's last."""

    n: int
    window: Window
    stop: int


@inner
def _bin_stored(
    table: SparseTable, coded: LocalBinSearch, room: SparseRoom, node: Node, feature: int, n: int
) -> Coding:
    """Give local bins to a feature's n gathered stored entries, and return their summary. Those of
    a categorical feature are its raw categories."""
    if coded.is_categorical[feature]:
        return code_by_bin(table, room, feature, n, n < node.rows.n)
    if not coded.is_random:
        return code_every_split(table, room, node, feature, n)
    coding = code_at_random(table, room, node, feature, n)
    for j in range(coding.n_present, n):
        room.codes[j] = random_missing_bin(as_int(coded.signs[feature]), coding.missing_left)
    return coding


@inner
def _spread(room: SparseRoom, coding: Coding, n_rows: int, local_bins: Pointer[int]) -> None:
    """Write a local bin for every row of the node: that of its stored entry if it has one, and
    otherwise that of the zeros."""
    for i in range(n_rows):
        local_bins[i] = coding.zero
    for j in range(coding.n_members):
        local_bins[index_of(room.members[j])] = room.codes[j]


@inlined
def _bin_all_rows(
    coded: LocalBinSearch, room: SparseRoom, node: Node, feature: int, coding: Coding, min_rows: int
) -> None:
    """Fill slot 0 with a local bin for every row of the node, as the dense encoder would."""
    _spread(room, coding, node.rows.n, coded.codes)
    if coded.is_categorical[feature] and not coded.orders_late:
        code_categories(coded, node, feature, coded.codes)


@inlined
def _prepare_sums(
    coded: LocalBinSearch[OutputScorer],
    room: SparseRoom,
    node: Node,
    feature: int,
    coding: Coding,
    min_rows: int,
) -> None:
    """Fill slot 0 with what the scorer of output sums needs for one feature.

    A small node needs a local bin for every row, and a large one needs a histogram. For a numeric
    feature, that is summed from the stored entries alone, since the zeros are what is left of the
    node's total. Local bins for all rows are also needed to enforce `min_rows`.
    """
    state, rows = coded.scorer, node.rows
    needs_all = rows.n <= SMALL_NODE or coded.is_categorical[feature]
    if needs_all or min_rows > 1:
        _bin_all_rows(coded, room, node, feature, coding, min_rows)
    if rows.n <= SMALL_NODE:
        return
    if needs_all:
        sum_batch(coded, rows, 1)
        return
    width, n_listed = width_of(state), n_listed_in(state)
    if state.total[0] == 0:  # This is the node's first feature.
        for i in range(rows.n):
            make_vectors(state, rows, i, 1)
            add_row(state, width, n_listed, 0, state.total)
    clear(state.left, width)
    for j in range(coding.n_members):
        make_vectors(state, rows, index_of(room.members[j]), 1)
        add_row(state, width, n_listed, 0, state.left)
        add_row(state, width, n_listed, 0, at(state.hists, room.codes[j] * width))
    for c in range(width):  # Nothing is left if there are no zeros.
        state.hists[coding.zero * width + c] += state.total[c] - state.left[c]


_prepare = by_class_of({OutputScorer: _prepare_sums, MedianScorer: _bin_all_rows})


@inlined
def open_tree(growth: Growth, work: _Work, entries: Pointer[Entry], root: Pending) -> None:
    """Record where each of a root's rows lies in the buffer of entries."""
    place_rows(growth.table.n_rows, work.splitter.encoder.room, entries, root)


@inlined
def open_node(growth: Growth, work: _Work, node: Node) -> None:
    """Count the node's stored entries, by which the quicker way to find them is chosen."""
    work.splitter.encoder.room.focus[0].n_cells = count_cells(growth.table, node.rows)


@inlined
def open_batch(growth: Growth, work: _Work, node: Node, start: int, n_drawn: int) -> SparseBatch:
    """List the features that the node may store, among all the drawn ones or in a window past the
    draw, and return them as a batch."""
    room = work.splitter.encoder.room
    window = window_at(growth, node, start, n_drawn, room.focus[0].n_cells)
    return SparseBatch(list_features(growth.table, room, node, window, False), window, window.stop)


@inlined
def encode(
    growth: Growth, work: _Work, node: Node, batch: SparseBatch, k: int, stop: int
) -> Encoded:
    """Encode the k-th feature of a batch and return it. It gets no slot if its position is not
    before `stop`, or if it is zero in all rows."""
    coded, room = work.splitter.coded, work.splitter.encoder.room
    feature = as_int(room.listing.features[k])
    position = position_of(batch.window, feature)
    n_stored = gather(growth.table, room, node, feature) if position < stop else 0
    if n_stored == 0:
        return Encoded(feature, position, NO_SLOT, False)
    coding = _bin_stored(growth.table, coded, room, node, feature, n_stored)
    highest = 1 if coding.zero == NO_ZEROS else max(1, coding.zero)
    if coding.n_present:
        highest = max(highest, as_int(room.codes[coding.n_present - 1]))
    coded.n_codes[0] = highest + 1
    _prepare(coded.scorer)(coded, room, node, feature, coding, growth.scorer.min_rows)
    return Encoded(feature, position, 0, coded.is_categorical[feature] != 0)


@inlined
def note_constant(encoder: SparseEncoder, node: Node, feature: int) -> None:
    """Do nothing: a constant feature is nearly always zero, and then it costs nothing anyway."""


@inlined
def locate(growth: Growth, work: _Work, node: Node, feature: int, last_left: int) -> Located:
    """Return the threshold of the best feature's split after local bin `last_left`, with the local
    bin of its missing values and a column of its categories.

    It also saves the local bins of all rows, for the partition. Those of a categorical feature were
    saved during the search.
    """
    table, rows = growth.table, node.rows
    coded, room = work.splitter.coded, work.splitter.encoder.room
    coding = _bin_stored(table, coded, room, node, feature, gather(table, room, node, feature))
    if coded.is_categorical[feature]:
        threshold = 0.0
        _spread(room, coding, rows.n, coded.codes)
        for i in range(rows.n):
            work.own_bins[rows.entries[i].row] = coded.codes[i]
    else:
        threshold = coding.threshold
        _spread(room, coding, rows.n, coded.kept)
        if not coded.is_random or last_left > 0:  # After local bin 1 lie only missing values.
            threshold = boundary_after(table, room, coding, feature, last_left, False).threshold
    missing_bin = NONE_MISSING
    if coding.n_present < coding.n_members:
        missing_bin = as_int(coded.kept[index_of(room.members[coding.n_present])])
    return Located(threshold, missing_bin, Bins(work.own_bins, 1, 0))


@inlined
def move_node(work: _Work, node: Node, route: Route, to: Pointer[Entry]) -> None:
    """Move all of a node's rows to their sides in `to`, and record where they now lie. Unlike the
    sparse splitter's partition, this keeps their order, which medians need."""
    move_by_kept(work.splitter.coded, node.rows, route, to, None, None)
    for i in range(node.rows.n):
        work.splitter.encoder.room.places[to[i].row] = node.start + i
