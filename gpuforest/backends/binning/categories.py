"""The bins of categorical features: which categories share one, and which bin a category has.

If a feature has more categories than bins, the most frequent keep a bin each, and the rest are
*pooled* in one. The choice uses no target, so out-of-bag and validation scores stay honest. The
table is then that of a matrix in which each pooled category was replaced by the pool's
representative (see model/pools.py). With four bins:

    category    1   2   3   4   5   6
    rows        9   2   7   1   2   8
    bin         0   1   2   1   1   3        2, 4 and 5 are pooled, and 2 represents them

The table's `values` are not replaced, so a search must go by a categorical feature's bins alone.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning.edges import distinct_with_zeros
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Flags, Floats, Integers
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.sparse import SparseMatrix
from gpuforest.model.pools import NO_POOLS, Pools, pools_of, representative_of


class Pooling(NamedTuple):
    """The bins of a feature that has more categories than bins."""

    by_bin: Floats  # Each bin's category, ascending. The pool's bin has its representative.
    pool: Floats
    pool_bin: int


def choose_pooling(categories: Floats, counts: Integers, max_bins: int | None) -> Pooling | None:
    """Return the bins of ascending categories with these counts of rows, or None if each can have
    its own.

    There are at most MISSING_BIN bins, whatever `max_bins` allows. Of two categories that are as
    frequent as each other, the lesser is first to keep its bin.
    """
    n_bins = min(max_bins or MISSING_BIN, MISSING_BIN)
    if len(categories) <= n_bins:
        return None
    is_kept = np.zeros(len(categories), np.bool_)
    is_kept[np.argsort(-counts, kind="stable")[: n_bins - 1]] = True
    kept, pool = categories[is_kept], categories[~is_kept]
    representative = representative_of(pool)
    pool_bin = int(np.searchsorted(kept, representative))
    return Pooling(np.insert(kept, pool_bin, representative), pool, pool_bin)


def pool_sparse(
    matrix: SparseMatrix, features: tuple[int, ...], max_bins: int | None, n_rows: int
) -> tuple[SparseMatrix, Pools]:
    """Return a sparse matrix in which pooled categories are replaced by their representatives, and
    the pools of these categorical features.

    `n_rows` counts the rows that have weight. The others must store nothing.
    """
    if not features:
        return matrix, NO_POOLS
    entries = np.flatnonzero(np.isin(matrix.features, features))
    entries = entries[np.argsort(matrix.features[entries], kind="stable")]
    stored_features, starts = np.unique(matrix.features[entries], return_index=True)
    values, pools = matrix.values.copy(), {}
    for feature, own in zip(stored_features, np.split(entries, starts)[1:], strict=True):
        categories, counts, _ = distinct_with_zeros(values[own], n_rows)
        if pooling := choose_pooling(categories, counts, max_bins):
            values[own[np.isin(values[own], pooling.pool)]] = pooling.by_bin[pooling.pool_bin]
            pools[feature] = pooling.pool
    if not pools:
        return matrix, NO_POOLS
    is_stored = values != 0
    row_starts = np.append(0, is_stored.cumsum())[matrix.starts]
    stored = matrix.features[is_stored], values[is_stored]
    return SparseMatrix(row_starts, *stored, matrix.n_features), pools_of(pools)


def categories_in(table: Table, features: Integers, bins: Integers) -> Floats:
    """Return the category in each of these bins of these features, or its representative."""
    if table.wide:
        return table.low[(table.widths.cumsum() - table.widths)[features] + bins] + 0.0
    is_used = np.bincount(features) > 0  # Unlike np.unique, this needs no sort.
    low = table.bin_limits(np.flatnonzero(is_used).astype(np.int32))[0] + 0.0
    return low.ravel()[((is_used.cumsum() - 1) * low.shape[1])[features] + bins]


class CategoryBins(NamedTuple):
    """Every category of one feature that a table has seen, ascending, and the bin of each."""

    values: Floats
    bins: NDArray[np.uint8]

    def bins_of(self, raw: NDArray[np.floating]) -> NDArray[np.uint8]:
        """Return the bin of each value, which is MISSING_BIN for NaN or an unseen category."""
        indices = np.searchsorted(self.values, raw)
        is_seen: Flags = np.append(self.values, np.nan)[indices] == raw
        return np.append(self.bins, np.uint8(MISSING_BIN))[np.where(is_seen, indices, -1)]


def categories_of(table: Table, feature: int) -> CategoryBins:
    """Return all the categories of a table's categorical feature, with the bin of each."""
    bins = np.arange(table.widths[feature])
    by_bin = categories_in(table, np.full(len(bins), feature), bins)
    if feature not in table.pools:
        return CategoryBins(by_bin, bins.astype(np.uint8))
    values = np.union1d(by_bin, pool := table.pools[feature])
    represented = np.where(np.isin(values, pool), representative_of(pool), values)
    return CategoryBins(values, np.searchsorted(by_bin, represented).astype(np.uint8))
