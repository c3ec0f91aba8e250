"""A booster's copy in bytes sends every row where the stored trees do."""

import numpy as np
import pytest

from gpuforest import DecisionTreeRegressor, ExtraTreeRegressor
from gpuforest.backends.cpu.predict import bytewise, leaf_sums
from gpuforest.backends.cpu.predict.byte_trees import byte_trees_of
from gpuforest.estimators.base import fitted_of
from gpuforest.model.tree import Forest
from tests.support.boosters import additive_forest, rows


def boosted(models, n_scores=1):
    trees = [fitted_of(model).forest.trees[0] for model in models]
    return Forest(trees, models[0].n_features_in_, base=np.arange(n_scores) - 0.3)


def check(forest, X, n_threads=1):
    assert bytewise.suits(np.empty((1000, 1)), forest)
    expected = np.tile(forest.base, (len(X), 1))
    for t, leaves in enumerate(leaf_sums.apply(forest, X, 1)):
        expected[:, t % forest.n_outputs] += forest.trees[t].leaves.mean[leaves]
    assert bytewise.raw_scores(forest, X, n_threads).tobytes() == expected.tobytes()


@pytest.mark.parametrize("n_rows", [1, 255, 256, 257, 700])
@pytest.mark.parametrize(("n_scores", "n_rounds"), [(1, 3), (1, 9), (3, 5)])
def test_any_number_of_rows_trees_and_threads(n_rows, n_scores, n_rounds, monkeypatch):
    monkeypatch.setattr(bytewise, "_THREAD_WORK", 1)
    check(additive_forest(n_scores, n_rounds, has_categories=n_scores > 1), rows(n_rows), 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(over="ignore")
def test_values_on_and_beside_a_thousand_thresholds(dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((900, 2))
    X[::9], X[1::50], X[2::50] = np.nan, np.inf, -np.inf
    options = {"max_leaf_nodes": 256, "device": "cpu"}
    models = [ExtraTreeRegressor(random_state=seed, **options) for seed in range(8)]
    forest = boosted([model.fit(X, rng.random(900)) for model in models])
    assert forest.extent.most_leaves == 256
    assert byte_trees_of(forest).coders["n_marks"].min() > 2 * 255
    on = np.concatenate([tree.internal_nodes["threshold"] for tree in forest.trees]).astype(dtype)
    odd = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0], dtype).repeat(50)
    values = np.concatenate([on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf), odd])
    table = np.array([values, rng.permutation(values)]).T
    check(forest, table)
    check(forest, table[::-2])


def test_categories_that_are_listed_pooled_unseen_or_not_whole():
    rng, models = np.random.default_rng(0), []
    for n_categories, max_bins in (400, 255), (400, 20), (30, 255), (30, 0):
        X = rng.integers(-5, n_categories, (2000, 2)).astype(float)
        X[rng.random(X.shape) < 0.1] = np.nan
        model = DecisionTreeRegressor(max_leaf_nodes=40, max_bins=max_bins or 255, device="cpu")
        model.set_params(categorical_features=[0, 1] if max_bins else None)
        models.append(model.fit(X, rng.random(2000)))
    forest = boosted(models, n_scores=2)
    assert len(forest.pools) == 2
    whole = np.arange(-9.0, 410)
    odd = [np.nan, np.inf, -np.inf, -0.0]
    values = np.concatenate([whole, whole + 0.5, np.nextafter(whole, -np.inf), odd])
    check(forest, rng.choice(values, (9000, 2)))


def test_larger_trees_are_walked():
    X = np.arange(257.0)[:, None]
    forest = boosted([DecisionTreeRegressor(device="cpu").fit(X, X[:, 0])])
    assert not bytewise.suits(X, forest)
    assert np.array_equal(leaf_sums.predict(forest, X, 1), X - 0.3)
