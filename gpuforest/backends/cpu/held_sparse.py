"""The split finder's search of a sparse table, whose cells are sorted already.

One pass down a column deals its cells out to all nodes of a batch, as the keys of held_sorted.py.
They are then swept as in sparse_sweep.py, but in the finder's statistics and bins.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.candidates import TAG_BIN, TAG_MISSING_LEFT, Candidates, new_candidates
from gpuforest.backends.cpu.classes import Purity
from gpuforest.backends.cpu.criteria import by_target, class_shift, term_of
from gpuforest.backends.cpu.cuts import Search, is_allowed, keep_cuts
from gpuforest.backends.cpu.held_sorted import ROW, Sorted, forget, move_class, total_of
from gpuforest.backends.cpu.held_view import HeldView, moments_at, row_at, scale_of
from gpuforest.backends.cpu.simd import minus, store_words
from gpuforest.backends.cpu.sparse_sweep import Step, far_side
from gpuforest.backends.cpu.sparse_table import SparseBins
from gpuforest.backends.cpu.statistics import WIDE, Moments
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.constants import MISSING_WIDE_BIN
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import Held


class Dealing(NamedTuple):
    """What all threads read of a batch."""

    node_of: Pointer[int]  # By row: its node's place in the batch.
    repeats: Pointer[int]  # By row: how often it is there, which is 0 if it is in none.
    class_weights: Integers  # By node, side and class, as HeldRows gives them.


class Room(NamedTuple):
    out: Candidates
    keys: Pointer[int]
    dealt: Pointer[int]  # The nodes that have a cell of the feature at hand.
    stops: Pointer[int]  # By node: where its keys end. Zero between uses.
    purities: Pointer[int]  # By node.
    moved: Pointer[int]  # By class. Zero between uses.


class _Node(NamedTuple):
    run: Sorted  # Of its stored cells.
    total: Moments
    purity: int
    zero: int  # The bin of its other rows, or MISSING_WIDE_BIN if it has none.


def new_room(n_cells: int, n_keys: int, n_nodes: int, n_classes: int) -> Room:
    """For columns of at most so many cells, which with their repeats give so many keys."""
    dealt, stops, purities = (np.zeros(n_nodes, np.int64) for _ in range(3))
    out, keys = new_candidates(2 * n_cells + 2), np.empty(n_keys, np.int64)
    return Room(out, keys, dealt, stops, purities, np.zeros(n_classes, np.int64))


@compiled
def mark_nodes(held: HeldView, nodes: Records, dealing: Dealing) -> None:
    for index in range(len(nodes)):
        for place in range(nodes[index].start, nodes[index].stop):
            dealing.node_of[row_at(held, place)] = index
            dealing.repeats[row_at(held, place)] += 1


@compiled
def fill_column(held: HeldView, table: SparseBins, nodes: Records) -> None:
    """Write each row's bin of its node's feature to `held.bins`, which is one column."""
    column = pointers(held.bins)
    for index in range(len(nodes)):
        for place in range(nodes[index].start, nodes[index].stop):
            row, feature = row_at(held, place), nodes[index].feature
            end = table.row_starts[row + 1]
            start, stop = table.row_starts[row], end
            while start < stop:  # A row's cells ascend.
                middle = start + stop >> 1
                is_before = table.cell_of[middle] < table.starts[feature]
                start, stop = (middle + 1, stop) if is_before else (start, middle)
            column[row] = table.zero_bins[feature]
            if start < end and table.cell_of[start] < table.starts[feature + 1]:
                column[row] = table.bins[table.cell_of[start]]


@inlined
def _move_sums(by: Token, held: HeldView, run: Sorted, i: int, _: int, near: Moments) -> Moments:
    return minus(near, minus(WIDE, moments_at(by, held, run.keys[i] & ROW, run.scale)))


_nothing: Step = by_target(
    sums=inlined(lambda _: WIDE), classes=inlined(lambda purity: Purity(0, 0, 0, purity))
)
_move: Step = by_target(sums=_move_sums, classes=move_class)  # type: ignore[arg-type]
_move_back = by_target(sums=inlined(lambda held, run, moved: None), classes=forget)


@inlined
def _bin(run: Sorted, i: int) -> int:
    return run.keys[i] >> 32 & ROW


@inlined
def _list_below(by: Token, held: HeldView, of: _Node, side: int, out: Candidates, n: int) -> int:
    run, near, shift = of.run, _nothing(by)(of.purity), class_shift(of.total.weight)
    for i in range(run.n_present, run.n_rows if side else 0):
        near = _move(by)(by, held, run, i, shift, near)
    for i in range(run.n_present):
        if _bin(run, i) >= of.zero:
            break
        near = _move(by)(by, held, run, i, shift, near)
        store_words(out.stats, n, near)
        out.tags[n] = _bin(run, i) * TAG_BIN + side * TAG_MISSING_LEFT
        n += i + 1 == run.n_present or _bin(run, i + 1) != _bin(run, i)
    _move_back(by)(held, run, run.moved)
    return n


@inlined
def _list_from_zero(
    by: Token, held: HeldView, of: _Node, side: int, out: Candidates, n: int
) -> int:
    """They are found from the last to the first."""
    run, near, shift = of.run, _nothing(by)(of.purity), class_shift(of.total.weight)
    for i in range(run.n_present, 0 if side else run.n_rows):
        near = _move(by)(by, held, run, i, shift, near)
    for i in range(run.n_present):
        n += _bin(run, i) > of.zero and (i == 0 or _bin(run, i - 1) != _bin(run, i))
    i = run.n_present
    for place in range(n, -1, -1):
        bin = max(_bin(run, i - 1), of.zero) if i else of.zero
        store_words(out.stats, place, far_side(by)(of.total, near))
        out.tags[place] = bin * TAG_BIN + side * TAG_MISSING_LEFT
        if bin == of.zero:
            break
        while i and _bin(run, i - 1) == bin:
            i -= 1
            near = _move(by)(by, held, run, i, shift, near)
    _move_back(by)(held, run, run.moved)
    return n + 1


@inner
def _list(by: Token, held: HeldView, of: _Node, out: Candidates) -> int:
    """As `list_bins`."""
    n = 0
    for side in range(1 + (of.run.n_present < of.run.n_rows)):
        n = _list_below(by, held, of, side, out, n)
        if of.zero != MISSING_WIDE_BIN:
            n = _list_from_zero(by, held, of, side, out, n)
    return n


@inlined
def _deal(table: SparseBins, dealing: Dealing, feature: int, room: Room) -> int:
    """Returns the number of nodes that get a key. Their keys lie end to end."""
    cells, n_dealt, n_keys = range(table.starts[feature], table.starts[feature + 1]), 0, 0
    node_of, repeats = pointers(dealing.node_of), pointers(dealing.repeats)
    for cell in cells:
        if repeats[table.rows[cell]]:
            index = node_of[table.rows[cell]]
            if room.stops[index] == 0:
                room.dealt[n_dealt], n_dealt = index, n_dealt + 1
            room.stops[index] += repeats[table.rows[cell]]
    for k in range(n_dealt):
        room.stops[room.dealt[k]], n_keys = n_keys, n_keys + room.stops[room.dealt[k]]
    for cell in cells:
        row = as_int(table.rows[cell])
        for _ in range(repeats[row]):
            room.keys[room.stops[node_of[row]]] = as_int(table.bins[cell]) << 32 | row
            room.stops[node_of[row]] += 1
    return n_dealt


@inlined
def _purity_of_classes(by: Token, whole: Pointer[int], n_classes: int, weight: int) -> int:
    purity = 0
    for label in range(n_classes):
        purity += term_of(by)(whole[label] >> class_shift(weight))
    return purity


_purity = by_target(
    sums=inlined(lambda by, whole, n_classes, weight: 0), classes=_purity_of_classes
)


@inlined
def _class_weights(dealing: Dealing, index: int) -> Pointer[int]:
    return at(pointers(dealing.class_weights), 2 * index * dealing.class_weights.shape[2])


@inlined
def _sorted(node: Held, keys: Pointer[int], n: int, whole: Pointer[int], room: Room) -> Sorted:
    n_present = n
    while n_present and keys[n_present - 1] >> 32 & ROW == MISSING_WIDE_BIN:
        n_present -= 1
    return Sorted(keys, n_present, n, scale_of(node.scale), whole, room.moved)


@compiled
def cut_sparse(
    held: HeldView,
    table: SparseBins,
    search: Search,
    nodes: Records,
    dealing: Dealing,
    positions: tuple[int, int],
    scratch: Room,
) -> None:
    """Search a span of positions."""
    held, table, search, room = pointers(held), pointers(table), pointers(search), pointers(scratch)
    by, n_classes = search.scorer.criterion, dealing.class_weights.shape[2]
    for index in range(len(nodes)):
        whole, weight = _class_weights(dealing, index), nodes[index].total.weight
        room.purities[index] = _purity(by)(by, whole, n_classes, weight)
    for position in range(positions[0], positions[1]):
        feature, start = as_int(search.features[position]), 0
        for k in range(_deal(table, dealing, feature, room)):
            index = room.dealt[k]
            node, stop, room.stops[index] = nodes[index], room.stops[index], 0
            if is_allowed(search, index, position):
                keys, whole = at(room.keys, start), _class_weights(dealing, index)
                run, total = _sorted(node, keys, stop - start, whole, room), total_of(node)
                has_zeros = run.n_rows < total.n_rows
                zero = as_int(table.zero_bins[feature]) if has_zeros else MISSING_WIDE_BIN
                n = _list(by, held, _Node(run, total, room.purities[index], zero), room.out)
                keep_cuts(search, node, total, room.out, n, position)
            start = stop
