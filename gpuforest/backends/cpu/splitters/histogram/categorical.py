"""The histogram splitter's steps that read the rows of a categorical feature. They are compiled
only for fits that have one.

They read the table's bins and never its values, since rare categories may share a bin.
"""

from typing import NamedTuple

from gpuforest.backends.cpu.data.matrix import Bins, TableView, bins_for
from gpuforest.backends.cpu.simd import load
from gpuforest.backends.cpu.split.candidates import Candidates
from gpuforest.backends.cpu.split.categories import mask_sends_left
from gpuforest.backends.cpu.split.category_candidates import (
    Categorical,
    add_category,
    is_categorical,
    list_added,
    write_categorical_split,
)
from gpuforest.backends.cpu.split.partition import SPARE_ENTRIES, Cursor, Route, move_rows
from gpuforest.backends.cpu.split.ranks import Subtree, ids_at
from gpuforest.backends.cpu.split.statistics import RowSet, Stat
from gpuforest.backends.cpu.split.workspace import Node
from gpuforest.core.constants import SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at, prefetch
from gpuforest.core.jit import inlined
from gpuforest.core.records import Entry, InternalNode


class _MaskReader(NamedTuple):
    """The state of a partition that tells each row's side from a category mask."""

    column: Bins
    entries: Pointer[Entry]
    mask: Pointer[int]
    missing_left: int


@inlined
def _column_of(table: TableView, n_rows: int, feature: int) -> Bins:
    """Return a feature's bins, from the copy that a node of this size reads faster."""
    data, stride, feature_stride = bins_for(table, n_rows)
    return Bins(at(data, feature * feature_stride), stride, 0)


@inlined
def list_small_node(
    kind: Stat,
    table: TableView,
    categorical: Categorical,
    rows: RowSet,
    stats: Pointer[int],
    feature: int,
    tag: int,
    out: Candidates,
    n: int,
) -> int:
    """Append a categorical feature's candidate splits in a small node to the n in `out`, and return
    their new number. `stats` has each row's statistic, and `tag` is that of the split after rank 0.
    """
    column, n_added = _column_of(table, rows.n, feature), 0
    for i in range(rows.n):
        bin = as_int(column.data[rows.entries[i].row * column.stride])
        n_added = add_category(categorical, n_added, bin, load(kind, stats, i))
    return list_added(kind, categorical, feature, n_added, tag, out, n)


@inlined
def _read_mask(reader: _MaskReader, i: int) -> tuple[bool, _MaskReader]:
    """Return whether row i goes left, and the unchanged reader."""
    column, entries = reader.column, reader.entries
    prefetch(column.data, entries[i + SPARE_ENTRIES - 1].row * column.stride)
    bin = as_int(column.data[entries[i].row * column.stride])
    return mask_sends_left(reader.mask, reader.missing_left, bin), reader


@inlined
def apply_if_categorical(
    categorical: Categorical,
    table: TableView,
    subtree: Subtree,
    node: Node,
    route: Route,
    to: Pointer[Entry],
    internal_node: InternalNode,
) -> bool:
    """If the chosen split is categorical, write it into the tree, copy the node's rows to their
    sides in `to`, and return True. In a small node, the rows' ids move with them."""
    if not is_categorical(categorical, route.feature):
        return False
    rows, mask, cursor = node.rows, node.category_words, Cursor(0, route.n_left)
    missing_left = write_categorical_split(categorical, route, rows.n, internal_node, mask)
    reader = _MaskReader(_column_of(table, rows.n, route.feature), rows.entries, mask, missing_left)
    if rows.n <= SMALL_NODE:
        ids = ids_at(subtree, node.start, node.depth)
        to_ids = ids_at(subtree, node.start, node.depth + 1)
        move_rows(_read_mask, reader, rows.n, rows.entries, to, cursor, ids, to_ids)
    else:
        move_rows(_read_mask, reader, rows.n, rows.entries, to, cursor, None, None)
    return True
