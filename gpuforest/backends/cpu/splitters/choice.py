"""The four splitters: which one a fit uses, and what the growth of a tree asks of it.

A splitter is a named tuple of one thread's scratch memory, stored in `Workspace.splitter`. Numba
picks the splitter's functions by its class while it compiles, so a fit never compiles the splitters
that it does not use.

    histogram/   the best split, on a dense table
    random/      random splits, on a dense table
    sparse/      either of those, on a sparse table
    generic/     several outputs or absolute error, on any table
"""

from collections.abc import Callable
from typing import Any

from gpuforest.backends.cpu.data.matrix import TableView
from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split.histogram import FEATURES_AT_ONCE
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.backends.cpu.split.workspace import Growth, Workspace, new_workspace
from gpuforest.backends.cpu.splitters.generic import search
from gpuforest.backends.cpu.splitters.generic.scratch import GenericSplitter, new_generic_splitter
from gpuforest.backends.cpu.splitters.histogram import search as histogram_split
from gpuforest.backends.cpu.splitters.histogram.scratch import (
    HistogramSplitter,
    new_histogram_splitter,
)
from gpuforest.backends.cpu.splitters.random import search as random_split
from gpuforest.backends.cpu.splitters.random.scratch import RandomSplitter, new_random_splitter
from gpuforest.backends.cpu.splitters.sparse import search as sparse_split
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseSplitter, new_sparse_splitter
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import by_class_of, inlined
from gpuforest.core.records import Entry

_Step = Callable[..., Any]


def workspace_for(table: Table, plan: Plan, view: TableView | SparseTable) -> Workspace:
    """Return one thread's memory, with the splitter that this table and plan need."""
    if plan.is_generic:
        return new_workspace(table, plan, new_generic_splitter(table, plan, view))
    if isinstance(view, SparseTable):
        return new_workspace(table, plan, new_sparse_splitter(view, plan))
    if plan.rules.is_random:
        return new_workspace(table, plan, new_random_splitter(table, plan.n_classes))
    n_histograms = min(FEATURES_AT_ONCE, plan.rules.max_features)
    return new_workspace(table, plan, new_histogram_splitter(table, plan), n_histograms)


@inlined
def _leave_as_it_is(
    growth: Growth, work: Workspace, rows: RowSet, home: Pointer[Entry], depth: int
) -> None:
    """Do nothing, for the splitters whose leaves' rows need no rearranging."""
    pass


def _by_splitter(
    histogram: _Step, random: _Step, sparse: _Step, generic: _Step
) -> Callable[[object], _Step]:
    """Return what chooses, while Numba compiles, the function that belongs to a splitter."""
    return by_class_of(
        {
            HistogramSplitter: histogram,
            RandomSplitter: random,
            SparseSplitter: sparse,
            GenericSplitter: generic,
        }
    )


# open_tree(growth, work, entries, root) prepares the splitter for a new tree. The root's rows lie
# in the buffer `entries`.
open_tree = _by_splitter(
    histogram_split.open_tree, random_split.open_tree, sparse_split.open_tree, search.open_tree
)

# split_node(growth, work, node, to, internal_node, stack) finds a node's split, moves its rows to
# `to` and writes `internal_node`. It returns the number of rows that go left, or 0 if there is no
# split. All four are inlined: without that, fully grown trees on 20,000 rows take about 5% longer.
split_node = _by_splitter(
    histogram_split.split_node, random_split.split_node, sparse_split.split_node, search.split_node
)

# arrange_leaf(growth, work, rows, home, depth) puts a leaf's rows as later steps need them. `home`
# is their range in the buffer of entries that nodes of even depth use.
arrange_leaf = _by_splitter(
    _leave_as_it_is, _leave_as_it_is, sparse_split.arrange_leaf, search.arrange_leaf
)
