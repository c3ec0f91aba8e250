"""The split finder's rows as compiled code reads them, and the pieces that threads take."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.split.statistics import BY_COUNT, BY_ROW, IndexedRows, Scale, Weights
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.constants import FROM_PARENT, FROM_ROWS
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.records import PartitionNode, ScaleRecord, dtype_of

WHOLE = -1
EVERY_NODE, UNSCALED_NODES, HISTOGRAMS = range(3)  # The kinds of work that are shared out.
_SEARCH_ROWS = 600  # Searching a node's histograms costs as much as adding so many rows to them.


class PartitionView(NamedTuple):
    """Row `row` has the bin bins[row * row_stride + feature * feature_stride]."""

    bins: Pointer[int]
    row_stride: int
    feature_stride: int
    missing_bin: int
    y: Pointer[float]
    weights: Pointer[float]
    is_weighted: bool
    rows: Pointer[int]  # By place.
    is_listed: bool  # If not, each row's place is its number.
    l2: float


class Span(NamedTuple):
    """Some places of one node."""

    node: int
    start: int
    stop: int
    part: int  # Its number among the pieces that are less than their node, or WHOLE.


PIECE = dtype_of(Span)  # A piece is a Span, as a record.
ALL_WHOLE = np.empty(0, PIECE)  # Stands for every node, uncut: all that one thread needs.


@inlined
def span_at(nodes: Records, pieces: Records, i: int) -> Span:
    if len(pieces):
        return Span(pieces[i].node, pieces[i].start, pieces[i].stop, pieces[i].part)
    return Span(i, as_int(nodes[i].start), as_int(nodes[i].stop), WHOLE)


@inlined
def scale_of(of: ScaleRecord) -> Scale:
    """A record, which would be read again and again, as a tuple."""
    return Scale(of.centre, of.unit, of.weight_scale, of.sum_scale, of.square_scale)


@inlined
def _weights_of(held: PartitionView) -> Weights:
    return Weights(BY_ROW if held.is_weighted else BY_COUNT, held.weights)


@inlined
def rows_of(
    criterion: Token, held: PartitionView, node: PartitionNode, start: int, stop: int
) -> IndexedRows:
    """Return the node's rows from position `start` up to `stop`, as the stages read them."""
    weights, scale, n = _weights_of(held), scale_of(node.scale), as_int(stop - start)
    return IndexedRows(
        held.rows, held.is_listed, as_int(start), n, held.y, weights, scale, criterion
    )


@inlined
def rows_by_number(criterion: Token, held: PartitionView, node: PartitionNode) -> IndexedRows:
    """Return a view of all rows under the node's scale, in which a row's index is its number."""
    weights, scale = _weights_of(held), scale_of(node.scale)
    return IndexedRows(held.rows, False, 0, 0, held.y, weights, scale, criterion)


@inlined
def row_at(held: PartitionView, place: int) -> int:
    return as_int(held.rows[place]) if held.is_listed else place


@inlined
def _cost_of(node: PartitionNode, work: int) -> tuple[int, int]:
    """The rows to read, and the work beside that. Both are 0 for a node that is skipped."""
    size = as_int(node.stop - node.start)
    if work == HISTOGRAMS and node.source != FROM_PARENT:  # That is searched with its sibling.
        beside = min(_SEARCH_ROWS, 4 * size) + _SEARCH_ROWS * (node.sibling >= 0)
        return size * (node.source == FROM_ROWS), beside
    return size * (work == EVERY_NODE or (work == UNSCALED_NODES and node.needs_scale != 0)), 0


@compiled
def share_out(nodes: Records, work: int, least: int, pieces: Records, firsts: Integers) -> int:
    """Write pieces in the order of their nodes, and the first of each share and after the last.

    Returns the number of shares. They cost the same, and at least `least` rows. Only nodes at their
    borders are cut.
    """
    total = 0
    for index in range(len(nodes)):
        n_rows, beside = _cost_of(nodes[index], work)
        total += n_rows + beside
    n_shares = max(1, min(len(firsts) - 1, total // least))
    n = n_parts = share = spent = firsts[0] = 0
    for index in range(len(nodes)):
        n_rows, beside = _cost_of(nodes[index], work)
        done = 0
        while done < n_rows + beside:
            room = total * (share + 1) // n_shares - spent
            is_split = share + 1 < n_shares and room + least // 8 < n_rows - done
            if share + 1 < n_shares and n > firsts[share] and room <= least // 8 * is_split:
                share += 1
                firsts[share] = n
                continue
            piece, size = pieces[n], max(room, 1) if is_split else n_rows - done
            piece.node, piece.start = index, nodes[index].start + done
            piece.stop, piece.part = piece.start + size, WHOLE if size == n_rows else n_parts
            n, n_parts = n + 1, n_parts + (size < n_rows)
            spent, done = (
                spent + size + beside * (not is_split),
                done + size + beside * (not is_split),
            )
    firsts[share + 1] = n
    return share + 1
