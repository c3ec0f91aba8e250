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
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.intrinsics import as_int, at, pointers
from gpuforest.core.jit import compiled


@compiled
def cut_classes(
    table: TableView,
    search: Search,
    nodes: Records,
    entries: Records,
    weights: Weights,
    positions: tuple[int, int],
    work: Workspace,
) -> None:
    """Search a span of positions. `entries` are those of the nodes, end to end."""
    table, search, work, start = pointers(table), pointers(search), pointers(work), 0
    criterion = search.scorer.criterion
    for index in range(len(nodes)):
        n_rows, scale = as_int(nodes[index].stop - nodes[index].start), scale_of(nodes[index].scale)
        rows = RowSet(at(pointers(entries), start), n_rows, pointers(weights), scale)
        total, start = tally.open_classes(criterion, work.classes, rows), start + n_rows
        for first in range(positions[0], positions[1], CHUNK):
            n_chosen = min(CHUNK, positions[1] - first)
            chosen = Selection(table.bins, at(search.features, first), n_chosen)
            is_swept = count_classes(table, criterion, work, rows, Batch(chosen, first, False))
            for k in range(n_chosen):
                width = table.widths[chosen.features[k]]
                n = list_classes(criterion, work, n_rows, k, width, 0, is_swept)
                if is_allowed(search, index, first + k):
                    keep_cuts(search, nodes[index], total, work.candidates, n, first + k)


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
