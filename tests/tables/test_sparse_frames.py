"""A pandas frame of sparse columns stays sparse, and gives what its dense copy gives."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest import RandomForestRegressor
from gpuforest.core.sparse import SparseMatrix
from gpuforest.tables import learn

N_ROWS = 600


def mixed_frame():
    """One-hot columns, beside sparse columns of every other sort and some dense ones."""
    rng = np.random.default_rng(0)
    frame = pd.get_dummies(
        pd.DataFrame({"shop": rng.integers(0, 200, N_ROWS).astype(str)}), sparse=True
    )
    rare = rng.integers(1, 9, N_ROWS) * (rng.random(N_ROWS) < 0.05)
    others = {
        "counts": pd.arrays.SparseArray(rare),
        "large": pd.arrays.SparseArray(rare * 2**58),
        "gaps": pd.arrays.SparseArray(np.where(rare == 1, np.nan, rare / 3), fill_value=0),
        "filled with NaN": pd.arrays.SparseArray(np.where(rare, rare, np.nan)),
        "only NaN": pd.arrays.SparseArray(np.full(N_ROWS, np.nan), fill_value=0),
        "only zeros": pd.arrays.SparseArray(np.zeros(N_ROWS), fill_value=0),
        "in blocks": pd.arrays.SparseArray(rare, kind="block"),
        "price": rng.random(N_ROWS),
        "city": rng.choice(["Oslo", "Rome"], N_ROWS),
    }
    return pd.concat([frame, pd.DataFrame(others)], axis=1)


def densified(frame):
    return pd.DataFrame({label: np.asarray(column) for label, column in frame.items()})


def test_the_schema_and_the_matrix_are_those_of_the_dense_frame():
    frame = mixed_frame()
    (schema, matrix), (dense_schema, dense) = learn(frame), learn(densified(frame))
    assert schema == dense_schema and isinstance(matrix, SparseMatrix)
    assert_array_equal(matrix.dense(), dense, strict=True)
    assert matrix.values.all()
    assert_array_equal(schema.encode(frame.iloc[::-1, ::-1].assign(extra=1)).dense(), dense[::-1])
    assert_array_equal(schema.encode(frame[:3]), dense[:3])


def test_a_forest_takes_a_sparse_frame_at_every_step(device):
    frame, y = mixed_frame(), np.arange(N_ROWS) % 7
    ours, theirs = (
        RandomForestRegressor(1, max_depth=3, warm_start=True, random_state=0, device=device)
        .fit(X, y)
        .set_params(n_estimators=2)
        .fit(X, y)
        for X in (frame, densified(frame))
    )
    assert_array_equal(ours.predict(frame), theirs.predict(densified(frame)))
    assert_array_equal(ours.encode(frame), theirs.encode(densified(frame)))
    assert_array_equal(ours.feature_names_in_, frame.columns)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, bool])
def test_memory_follows_the_stored_values(dtype):
    n_rows, n_columns = 20_000, 500
    cells = np.arange(n_rows), np.arange(n_rows) % n_columns
    X = sparse.csr_array((np.ones(n_rows, dtype), cells))
    frame = pd.DataFrame.sparse.from_spmatrix(X)
    tracemalloc.start()
    try:
        schema, matrix = learn(frame)
        schema.encode(frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * X.nnz < n_rows * n_columns // 2
    assert (matrix.to_scipy() != X).nnz == 0
