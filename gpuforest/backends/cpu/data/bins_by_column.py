"""A second copy of the bins, column by column, for the nodes near a root.

Such a node has several rows in each cache line of a column, but uses little of a line of rows if it
draws few features. Deeper nodes are better off with rows.
"""

import numpy as np

from gpuforest.backends.cpu.data.matrix import NO_COPY, Bins, ByColumn
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.threads import run_all, spans

_MOST_GAP = 32  # Between a node's rows, on average. The two layouts are then level.
_LEAST_CELLS = 2**23  # Fewer stay in the cache.
_LEAST_TREES = 4  # Fewer do not repay the copy.
_TILE_CELLS = 2**15


def by_column(table: Table, plan: Plan, n_trees: int, n_threads: int) -> ByColumn:
    """NO_COPY where it would not pay."""
    rules, least_rows = plan.rules, table.n_rows // _MOST_GAP
    if table.is_sparse or plan.is_generic or rules.is_random:
        return NO_COPY
    draws_few = 2 * rules.max_features <= table.n_features
    repays = n_trees >= _LEAST_TREES and plan.n_draws > 8 * least_rows
    if not (draws_few and repays and table.bins.size >= _LEAST_CELLS):
        return NO_COPY
    return ByColumn(Bins(_transposed(table.bins, n_threads), 1, table.n_rows), least_rows)


def _transposed(bins: np.ndarray, n_threads: int) -> np.ndarray:
    columns = np.empty(bins.shape[::-1], np.uint8)
    n_tile_rows = max(256, _TILE_CELLS // bins.shape[1])

    def copy(start: int, stop: int) -> None:
        for first in range(start, stop, n_tile_rows):
            own = slice(first, min(first + n_tile_rows, stop))
            columns[:, own] = bins[own].T

    run_all(copy, spans(len(bins), n_threads, n_tile_rows, 256 * n_tile_rows), n_threads)
    return columns
