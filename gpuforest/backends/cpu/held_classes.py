"""The split finder's class criteria, by the steps of a tree. CUDA twin: kernels/classes.cuh."""

from gpuforest.backends.cpu import tally
from gpuforest.backends.cpu.cuts import Search, is_allowed, keep_cuts
from gpuforest.backends.cpu.held_moves import goes_left
from gpuforest.backends.cpu.held_view import HeldView, row_at, scale_of, weight_at
from gpuforest.backends.cpu.histogram import CHUNK, Selection
from gpuforest.backends.cpu.large import Batch, count_classes, list_classes
from gpuforest.backends.cpu.matrix import TableView
from gpuforest.backends.cpu.statistics import RowSet, Weights, steps_of
from gpuforest.backends.cpu.workspace import Workspace
from gpuforest.core.arrays import Features, Integers, Records
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers
from gpuforest.core.jit import compiled, inlined


@inlined
def _choose(search: Search, node: int, first: int, stop: int, out: Pointer[int]) -> tuple[int, int]:
    """List up to CHUNK allowed features, and CHUNK words on, their positions.

    Returns their number, and the position to go on from.
    """
    n = 0
    while first < stop and n < CHUNK:
        out[n], out[CHUNK + n] = search.features[first], first
        n, first = n + is_allowed(search, node, first), first + 1
    return n, first


@compiled
def cut_classes(
    table: TableView,
    search: Search,
    nodes: Records,
    entries: Records,
    weights: Weights,
    positions: tuple[int, int],
    work: Workspace,
    room: Features,
) -> None:
    """Search a span of positions. `entries` are those of the nodes, end to end."""
    table, search, work, start = pointers(table), pointers(search), pointers(work), 0
    criterion, listed = search.scorer.criterion, pointers(room)
    for index in range(len(nodes)):
        n_rows, scale = as_int(nodes[index].stop - nodes[index].start), scale_of(nodes[index].scale)
        rows = RowSet(at(pointers(entries), start), n_rows, pointers(weights), scale)
        total, start = tally.open_classes(criterion, work.classes, rows), start + n_rows
        n_chosen, first = _choose(search, index, positions[0], positions[1], listed)
        while n_chosen:
            batch = Batch(Selection(table.bins, listed, n_chosen), 0, False)
            is_swept = count_classes(table, criterion, work, rows, batch)
            for k in range(n_chosen):
                n = list_classes(criterion, work, n_rows, k, table.widths[listed[k]], 0, is_swept)
                keep_cuts(search, nodes[index], total, work.candidates, n, listed[CHUNK + k])
            n_chosen, first = _choose(search, index, first, positions[1], listed)


@compiled
def weigh_classes(held: HeldView, nodes: Records, out: Integers) -> None:
    """Add up class weights."""
    held = pointers(held)
    for index in range(len(nodes)):
        node = nodes[index]
        scale, column = scale_of(node.scale), at(held.bins, node.feature * held.feature_stride)
        for place in range(node.start, node.stop):
            row = row_at(held, place)
            label, steps = as_int(held.y[row]), steps_of(weight_at(held, row), scale)
            bin = column[row * held.row_stride]
            out[index, 0, label] += steps
            out[index, 1, label] += steps * goes_left(
                held, node.cut.bin, node.cut.missing_left, bin
            )
