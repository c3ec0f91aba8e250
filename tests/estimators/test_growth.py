"""Work and memory that must grow no faster than the input. They are counted, and never timed."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.utils import estimator_html_repr

import gpuforest
from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    RandomForestRegressor,
)
from gpuforest.backends.cpu.grow import trees


def one_hot_table(n_rows):
    """Three columns of n_rows / 20 categories each, and three classes that depend on them."""
    rng, n_levels = np.random.default_rng(0), n_rows // 20
    columns = rng.integers(0, n_levels, (n_rows, 3)) + n_levels * np.arange(3)
    X = sparse.csr_array((np.ones(columns.size), columns.ravel(), np.arange(n_rows + 1) * 3))
    return X, np.digitize(rng.normal(size=3 * n_levels)[columns].sum(axis=1), [-0.8, 0.8])


def count_columns_read(model, n_rows, monkeypatch):
    """Grow one node at a time, and add up the columns whose stored values each search read."""
    grow, counts = trees.grow, []

    def step_by_step(growth, constraints, work, sample, arrays, agenda, _):
        progress = agenda.progress[0]
        while not progress["n_roots"] or 0 < progress["n_pending"] < len(agenda.stack):
            n_before = progress["n_internal_nodes"]
            grow(growth, constraints, work, sample, arrays, agenda, 1)
            counts.append(work.splitter.listing.n[0] * (progress["n_internal_nodes"] - n_before))

    with monkeypatch.context() as patch:
        patch.setattr(trees, "grow", step_by_step)
        model.set_params(device="cpu", random_state=0).fit(*one_hot_table(n_rows))
    assert model.get_depth() > n_rows / 40
    return sum(counts)


@pytest.mark.parametrize(
    "model",
    [ExtraTreeRegressor(), DecisionTreeClassifier(), ExtraTreeClassifier(max_features=None)],
    ids=lambda model: type(model).__name__,
)
def test_a_deep_tree_does_not_read_its_one_hot_columns_at_every_level(model, monkeypatch):
    few, many = (count_columns_read(model, n_rows, monkeypatch) for n_rows in (2000, 8000))
    assert 0 < many < 5 * few


def test_the_labels_of_many_outputs_get_their_common_type_in_one_pass(monkeypatch):
    y, result_type, n_arguments = np.eye(2, 500, dtype=int), np.result_type, []
    model = DecisionTreeClassifier().fit([[0], [1]], y)
    monkeypatch.setattr(np, "result_type", lambda *x: n_arguments.append(len(x)) or result_type(*x))
    assert_array_equal(model.predict([[1]]), y[1:])
    assert 0 < sum(n_arguments) <= 500


def test_a_file_does_not_grow_with_columns_that_are_alike(tmp_path):
    sizes = []
    for n_columns in 2**11, 2**16:
        X, path = sparse.eye_array(9, n_columns, format="csr"), tmp_path / "model"
        model = DecisionTreeRegressor(random_state=0).fit(X, np.arange(9))
        model.save(path)
        loaded = gpuforest.load(path)
        assert loaded._fitted.schema == model._fitted.schema
        assert loaded.predict(X).tolist() == list(range(9))
        assert len(pickle.dumps(loaded)) < 1.1 * len(pickle.dumps(model))
        sizes.append(path.stat().st_size)
    assert sizes[1] < sizes[0] + 100


@pytest.mark.parametrize("show", [estimator_html_repr, dir])
def test_showing_a_forest_draws_no_sample(show):
    n_rows, X = 100_000, np.zeros((100_000, 1))
    model = RandomForestRegressor(20, device="cpu", random_state=0).fit(X, X[:, 0])
    show(model)  # It imports and compiles.
    tracemalloc.start()
    try:
        show(model)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < sum(rows.nbytes for rows in model.estimators_samples_) / 8 == 10 * n_rows
    assert {"estimators_", "estimators_samples_", "predict"} <= set(dir(model))
