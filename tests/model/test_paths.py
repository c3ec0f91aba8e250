"""Decision paths are those of scikit-learn's walk."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest import RandomForestRegressor


@pytest.mark.parametrize("n_rows", [1, 100, 500, 9000])
@pytest.mark.parametrize("min_samples_split", [2, 5000])
def test_paths_and_leaves_are_those_of_the_exported_forest(n_rows, min_samples_split):
    X = np.random.default_rng(0).normal(size=(10_000, 4)).astype(np.float32)
    model = RandomForestRegressor(3, min_samples_split=min_samples_split, n_jobs=2, random_state=0)
    exported = model.fit(X[:1000], X[:1000].prod(axis=1)).to_sklearn()
    new = X[-n_rows:]
    (ours, starts), (theirs, their_starts) = model.decision_path(new), exported.decision_path(new)
    assert_array_equal(starts, their_starts)
    assert ours.shape == theirs.shape
    assert (ours != theirs).nnz == 0
    assert ours.has_sorted_indices
    assert_array_equal(model.apply(new), exported.apply(new))
