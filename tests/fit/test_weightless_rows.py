"""Rows of weight zero shape no bin and count as no category: a fit is that of the other rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from gpuforest import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor
from gpuforest.backends.binning import quantize
from gpuforest.tables import sparse as sparse_tables
from tests.estimators.test_sparse import assert_same_model, awkward, target

pytestmark = pytest.mark.filterwarnings("error::gpuforest.tables.ColumnWarning")


def step_among_idle_rows(repeats=1):
    """y steps up between 76 and 77. Many more rows lie between those values, and have class 2."""
    x = np.append(np.arange(200.0).repeat(repeats), np.random.default_rng(0).uniform(0, 200, 9000))
    has_weight = np.arange(len(x)) < 200 * repeats
    return x[:, None], np.where(has_weight, x >= 77, 2), has_weight


@pytest.mark.parametrize("repeats", [1, 2], ids=["small root", "large root"])
def test_a_stump_splits_between_the_rows_that_have_weight(repeats, device):
    X, y, weights = step_among_idle_rows(repeats)
    by_rows = DecisionTreeRegressor(max_depth=1, device=device).fit(X, y, weights)
    by_class = DecisionTreeClassifier(max_depth=1, class_weight={2: 0}, device=device).fit(X, y)
    for model in by_rows, by_class:
        assert np.float32(model.tree_.threshold[0]) == 76.5


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("as_table", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_a_bootstrap_has_bins_of_the_rows_that_it_can_draw(as_table, monkeypatch):
    monkeypatch.setattr(sparse_tables, "QUICKER_DENSE", 2)
    X, y, weights = step_among_idle_rows(2)
    forest = RandomForestRegressor(20, oob_score=True, device="cpu", random_state=0)
    forest.fit(as_table(X), y, weights)
    assert {np.float32(tree.tree_.threshold[0]) for tree in forest} == {76.5}
    assert_array_equal(forest.oob_prediction_[~weights], forest.predict(X[~weights]))


@pytest.mark.parametrize("max_bins", [255, 9])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("as_table", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_a_tree_is_that_of_the_table_without_them(as_table, dtype, max_bins, device, monkeypatch):
    monkeypatch.setattr(sparse_tables, "QUICKER_DENSE", 2)
    monkeypatch.setattr(quantize, "SAMPLE_ROWS", 300)  # So that the sample misses values.
    rng = np.random.default_rng(max_bins)
    X = awkward(rng, 1500, dtype)
    y, weights = target(rng, X), rng.choice([0, 0.5, 2], len(X))
    X[weights == 0] = awkward(rng, np.count_nonzero(weights == 0), dtype)[:, ::-1]
    model = DecisionTreeRegressor(max_depth=3, max_bins=max_bins, random_state=0, device="cpu")
    expected = clone(model).fit(X[weights > 0], y[weights > 0], weights[weights > 0])
    assert_same_model(model.set_params(device=device).fit(as_table(X), y, weights), expected)


@pytest.mark.parametrize("shape", [(40, 300), (400, 3)], ids=["short", "tall"])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_their_values_do_not_count_as_float32_collisions_in_float32(splitter, shape):
    X = np.tile(np.arange(shape[0], dtype=float)[:, None], shape[1])
    weights = np.arange(len(X)) % 2
    X[weights == 0] += 1 + 1e-12
    model = DecisionTreeRegressor(splitter=splitter, random_state=0, device="cpu").fit(
        X, X[:, 0], weights
    )
    assert not any(column.float32_merges for column in model._fitted.schema.columns)


@pytest.mark.parametrize("as_column", [list, pd.Categorical])
@pytest.mark.parametrize("sets", [None, ["city"]])
def test_a_category_that_only_they_hold_is_unseen(sets, as_column):
    cities = ["Bern", "Oslo", None, *(f"Graz {i}" for i in range(300))]
    X = pd.DataFrame({"city": as_column(cities), "idle": as_column([None] * 3 + ["x"] * 300)})
    X, y = pd.concat([X] * 2), np.tile([0, 9, 5] + [1] * 300, 2)
    model = DecisionTreeRegressor(categorical_features=sets, random_state=0)
    expected = clone(model).fit(X[y != 1], y[y != 1])
    assert_same_model(model.fit(X, y, y != 1), expected)
    assert model.predict(X[:4]).tolist() == [0, 9, 5, 5]


def test_their_numbers_are_no_levels_of_a_set(device):
    X, y = np.append([1, 2, 3], np.linspace(0, 4, 300))[:, None], [0, 9, 0] + [1] * 300
    model = DecisionTreeRegressor(categorical_features=[0], device=device)
    assert model.fit(X, y, np.arange(len(X)) < 3).predict(X[:3]).tolist() == [0, 9, 0]


def test_a_declared_order_keeps_all_its_categories():
    X = pd.DataFrame({"size": pd.Categorical([*"SML"], [*"SML"], ordered=True)})
    assert DecisionTreeRegressor().fit(X, [1, 2, 3], [1, 0, 1]).encode(X).tolist() == [
        [0],
        [1],
        [2],
    ]
