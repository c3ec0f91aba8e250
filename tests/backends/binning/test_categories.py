"""Which categories keep a bin, and which bin every row gets, on each back end and layout."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest.backends import select
from gpuforest.backends.binning.categories import categories_of, choose_pooling
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda.data.bins import download_bins
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.sparse import SparseMatrix


def test_the_most_frequent_keep_a_bin_and_ties_go_to_the_lesser():
    categories, counts = np.arange(1.0, 7), np.array([9, 2, 7, 1, 2, 8])
    assert choose_pooling(categories, counts, 6) is None
    for max_bins, by_bin, pool, pool_bin in [
        (5, [1, 2, 3, 4, 6], [4, 5], 3),
        (4, [1, 2, 3, 6], [2, 4, 5], 1),
        (2, [1, 2], [2, 3, 4, 5, 6], 1),
    ]:
        found = choose_pooling(categories, counts, max_bins)
        assert (found.by_bin.tolist(), found.pool.tolist(), found[2]) == (by_bin, pool, pool_bin)


def table_of(n_rows):
    """Columns in which zero is frequent, zero is rare, categories are few, and none are meant."""
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [
            rng.geometric(0.01, n_rows) * rng.choice([-3, 0, 1], n_rows),
            np.append(0, rng.geometric(0.003, n_rows - 1) - 3000),
            rng.integers(0, 9, n_rows),
            rng.integers(0, 999, n_rows),
        ]
    ).astype(np.float32)
    X[1:][rng.random((n_rows - 1, 4)) < 0.05] = np.nan
    return X


def assert_pooled(table, bins, X, n_bins):
    """`bins` and `X` are the rows that have weight."""
    assert list(table.pools) == [0, 1]
    for feature in 0, 1, 2:
        column, found = X[:, feature], categories_of(table, feature)
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        assert_array_equal(found.values, values)
        assert_array_equal(found.bins_of(column), np.minimum(bins[:, feature], MISSING_BIN))
        assert_array_equal(np.unique(found.bins), np.arange(table.widths[feature]))
        assert table.widths[feature] == min(len(values), n_bins)
        assert (found.bins_of(np.array([0.5, 1e9, -1e9, np.nan])) == MISSING_BIN).all()
        if feature < 2:
            rare = sorted(zip(-counts, values, strict=True))[n_bins - 1 :]
            assert table.pools[feature].tolist() == sorted(value for _, value in rare)
            assert len(set(found.bins_of(table.pools[feature]))) == 1


@pytest.mark.parametrize(
    ("n_rows", "max_bins", "is_weighted"),
    [(21_000, 255, False), (2000, 20, True), (2000, 300, False), (2000, None, False)],
)
def test_dense_rows_get_the_bins_of_their_categories(n_rows, max_bins, is_weighted, device):
    X = table_of(n_rows)
    has_weight = np.arange(n_rows) % 3 < 2 if is_weighted else None
    backend = select.for_searches(device, 2, X, max_bins=max_bins, n_searches=1)
    table = backend.quantize(X, max_bins, None, has_weight, (0, 1, 2))
    bins = table.bins if device == "cpu" else download_bins(table)
    rows = has_weight if is_weighted else slice(None)
    assert_pooled(table, (bins.T if table.wide else bins)[rows], X[rows], min(max_bins or 255, 255))


@pytest.mark.parametrize("max_bins", [20, None])
def test_sparse_rows_get_the_bins_of_their_categories(max_bins):
    X = table_of(2000)
    rows = sparse.csr_array(X)
    matrix = SparseMatrix(rows.indptr.astype(np.int64), rows.indices, rows.data, 4)
    table = CpuBackend(1).quantize(matrix, max_bins, categorical=(0, 1, 2))
    assert 0 in table.pools[1] and 0 not in table.pools[0]
    assert_pooled(table, np.column_stack([*map(table.bins.column, range(3))]), X, max_bins or 255)
