"""`similar_rows` against the whole matrix of shared leaves."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.backends.cuda import driver
from tests.explain.test_importances import LABELS, VALUES, X, on_gpu


def naive(model, rows, reference, k):
    shares = (model.apply(rows)[:, None] == model.apply(reference)).mean(axis=2)
    indices = np.argsort(-shares, axis=1, kind="stable")[:, :k]
    return indices, np.take_along_axis(shares, indices, axis=1)


@pytest.mark.parametrize(("max_depth", "k"), [(None, 1), (None, 12), (2, 5)])
def test_it_equals_the_naive_version(max_depth, k, device):
    model = RandomForestRegressor(7, max_depth=max_depth, random_state=0, device="cpu")
    expected = naive(model.fit(X, VALUES), X[:9], X[5:], k)
    assert_array_equal(model.set_params(device=device).similar_rows(X[:9], X[5:], k), expected)


def test_all_the_reference_rows_can_be_ranked_from_frames():
    frame = pd.DataFrame({"x": X[:, 0], "word": np.array(["a", "b", "c"])[np.arange(300) % 3]})
    model = RandomForestClassifier(5, random_state=0).fit(frame, LABELS)
    found = model.similar_rows(frame[:40], frame[["word", "x"]], k=300)
    assert_array_equal(found, naive(model, frame[:40], frame, 300))


def test_the_result_is_where_the_rows_are(cuda):
    model = RandomForestRegressor(3, random_state=0, device="cpu").fit(X, VALUES)
    expected = model.similar_rows(X[:3], X)
    found = model.set_params(device="auto").similar_rows(on_gpu(X[:3]), X)
    assert_array_equal([driver.to_host(each) for each in found], expected)
    assert_array_equal(model.similar_rows(X[:3], on_gpu(X)), expected)


def test_no_matrix_of_all_pairs_is_made_on_any_number_of_threads():
    rows = np.random.default_rng(0).random((20_000, 2))
    model = RandomForestRegressor(4, random_state=0, n_jobs=1).fit(rows, rows.sum(axis=1))
    expected = model.similar_rows(rows, rows)
    tracemalloc.start()
    found = model.set_params(n_jobs=3).similar_rows(rows, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * len(rows)
    assert_array_equal(found, expected)


@pytest.mark.parametrize("k", [0, 4, 1.0, True])
def test_a_bad_k_is_refused(k):
    with pytest.raises(ValueError, match="k must be an integer from 1 to 3"):
        RandomForestRegressor(1).fit(X, VALUES).similar_rows(X, X[:3], k)
