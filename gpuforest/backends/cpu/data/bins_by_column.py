"""A second copy of the bins, column by column, for the nodes near a root.

Such a node has many of the table's rows, so it uses several bytes of each cache line of a column.
If it draws few features, it would use little of each cache line of a row. Deeper nodes have too few
rows for that to hold, and read the bins row by row.
"""

import numpy as np

from gpuforest.backends.cpu.data.matrix import NO_COPY, Bins, ByColumn
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Integers
from gpuforest.core.threads import even_ranges, run_all

_MOST_GAP = 32  # A node with 1 in this many of the table's rows reads both layouts equally fast.
_LEAST_VALUES = 2**23  # A table with fewer values stays in the cache in either layout.
_LEAST_TREES = 4  # Fewer do not repay the copy.
_TILE_VALUES = 2**15  # Values that are transposed at a time.


def by_column(table: Table, plan: Plan, n_trees: int, n_threads: int) -> ByColumn:
    """Return a copy of a table's bins that is laid out by column, or NO_COPY if it would not pay.

    It pays for the histogram splitter on a large dense table, if there are several trees, and nodes
    draw at most half of the features.
    """
    rules, least_rows = plan.rules, table.n_rows // _MOST_GAP
    if table.is_sparse or plan.is_generic or rules.is_random:
        return NO_COPY
    draws_few = 2 * rules.max_features <= table.n_features
    repays = n_trees >= _LEAST_TREES and plan.n_draws > 8 * least_rows
    if not (draws_few and repays and table.bins.size >= _LEAST_VALUES):
        return NO_COPY
    return ByColumn(Bins(transposed(table.bins, n_threads), 1, table.n_rows), least_rows)


def transposed(bins: np.ndarray, n_threads: int, rows: Integers | None = None) -> np.ndarray:
    """Return a contiguous transpose of the bins of these rows, or of all.

    Threads copy a tile of rows at a time.
    """
    n_rows = len(bins if rows is None else rows)
    columns = np.empty((bins.shape[1], n_rows), np.uint8)
    n_tile_rows = max(256, _TILE_VALUES // bins.shape[1])

    def copy(start: int, stop: int) -> None:
        """Copy the rows from `start` to `stop` of `bins` into `columns`, transposed."""
        for first in range(start, stop, n_tile_rows):
            own = slice(first, min(first + n_tile_rows, stop))
            columns[:, own] = bins[own if rows is None else rows[own]].T

    run_all(copy, even_ranges(n_rows, n_threads, n_tile_rows, 256 * n_tile_rows), n_threads)
    return columns
