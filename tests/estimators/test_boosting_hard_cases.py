"""Inputs on which other boosters give a wrong answer at their defaults."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from gpuforest import HistGradientBoostingClassifier as Classifier
from gpuforest import HistGradientBoostingRegressor as Regressor


def smooth(n_rows, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + noise * rng.normal(size=n_rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_a_few_huge_counts_do_not_make_a_step_overshoot(loss):
    flag = np.arange(20_000) < 20
    model = Regressor(loss, max_iter=300, early_stopping=False)
    model.fit(flag[:, None], np.where(flag, 10_000, 1))
    assert_allclose(model.predict([[False], [True]]), [1, 10_000], rtol=1e-3)


def test_the_loss_falls_with_many_small_classes_and_a_high_rate():
    rng = np.random.default_rng(0)
    y = np.arange(1600) % 100
    X = rng.normal(size=(100, 8))[y] + 0.3 * rng.normal(size=(1600, 8))
    model = Classifier(min_samples_leaf=5, learning_rate=0.5, max_iter=12).fit(X, y)
    losses = [np.log(100), *(log_loss(y, stage) for stage in model.staged_predict_proba(X))]
    assert (np.diff(losses) < 0).all()
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("y_scale, weight", [(1, 1e-7), (1e-4, 1), (1e30, 1e30), (1e-100, 1e-200)])
def test_the_scale_of_y_or_of_the_weights_changes_only_the_rounding(loss, y_scale, weight):
    X, y = smooth(1500, noise=0.2)
    y += 3
    # Without a limit on the leaves, no tie between two of them is left for rounding to break.
    settings = {"max_iter": 40, "max_depth": 3, "early_stopping": True, "random_state": 0}
    plain = Regressor(loss, **settings).fit(X, y)
    scaled = Regressor(loss, **settings).fit(X, y * y_scale, np.full(len(y), weight))
    assert scaled.n_iter_ == plain.n_iter_ > 20
    assert_allclose(scaled.predict(X) / y_scale, plain.predict(X), rtol=1e-6)


def test_tiny_weights_give_a_classifier_the_same_model():
    X, y = smooth(1000, noise=0.3)
    plain = Classifier(max_iter=20).fit(X, y > 0)
    scaled = Classifier(max_iter=20).fit(X, y > 0, np.full(len(y), 1e-7))
    assert_allclose(scaled.decision_function(X), plain.decision_function(X), atol=1e-6)


@pytest.mark.parametrize("n_rows", [2_000, 150_000])
def test_the_rest_is_learned_beside_like_rows_with_enormous_targets(n_rows):
    X, y = smooth(n_rows)
    X[:4], y[:4] = X[0], [1e9, -1e9, 1e9, -1e9]
    model = Regressor(max_iter=50, early_stopping=False).fit(X, y)
    assert model.score(*smooth(1000, seed=1)) > 0.99


def test_rows_of_weight_zero_change_nothing():
    X, y = smooth(2000)
    far, weights = smooth(20_000, seed=1)[0] + 100, np.repeat([1, 0], [2000, 20_000])
    model = Regressor().fit(np.vstack([X, far]), np.append(y, np.full(20_000, 50)), weights)
    assert not model.do_early_stopping_
    new, wanted = smooth(1000, seed=2)
    assert_array_equal(model.predict(new), Regressor().fit(X, y).predict(new))
    assert model.score(new, wanted) > 0.997


@pytest.mark.parametrize("heavy", [1e6, 1e10])
def test_one_heavy_row_does_not_stop_the_others_from_forming_leaves(heavy):
    X, y = smooth(1000)
    model = Regressor().fit(X, y, np.where(np.arange(1000) == 0, heavy, 1))
    assert model.score(*smooth(1000, seed=1)) > 0.95
    assert min(tree.leaves.n_rows.min() for tree in model._fitted.forest.trees) == 20


def test_the_model_ends_at_the_best_round():
    (X, y), (X_val, y_val) = smooth(400, noise=0.5), smooth(400, seed=1, noise=0.5)
    model = Regressor(n_iter_no_change=50).fit(X, y, X_val=X_val, y_val=y_val)
    stages = Regressor().fit(X, y).staged_predict(X_val)
    errors = [np.mean((stage - y_val) ** 2) for stage in stages]
    assert model.n_iter_ == 1 + np.argmin(errors) < 50
    assert_allclose(-2 * model.validation_score_[1:], errors[: model.n_iter_], rtol=1e-10)
    assert_allclose(rmse(model, X_val, y_val) ** 2, min(errors), rtol=1e-12)


def test_rows_that_are_set_aside_keep_their_weights():
    X = np.zeros((4000, 1))
    y = np.arange(4000) % 2
    model = Regressor(early_stopping=True, validation_fraction=0.5, random_state=0)
    model.fit(X, y, np.where(y, 1, 99))
    # Half the variance of a rate of 1%. Without their weights, it would be near 0.245.
    assert_allclose(-model.validation_score_, [0.01 * 0.99 / 2], rtol=0.1)


def test_bins_come_from_the_training_rows_alone():
    X, y = smooth(3000, noise=0.1)
    settings = {"early_stopping": True, "max_iter": 15, "max_bins": 16, "random_state": 0}
    seen = []

    def spy(estimator, X, y):
        seen.append(X)
        return estimator.score(X, y)

    own_split = Regressor(scoring=spy, **settings).fit(X, y)
    aside = np.isin(X[:, 0], seen[1][:, 0])
    given = Regressor(**settings).fit(X[~aside], y[~aside], X_val=X[aside], y_val=y[aside])
    assert aside.sum() == 300
    assert_array_equal(own_split.predict(X), given.predict(X))


def test_a_class_of_one_row_is_fitted_under_early_stopping():
    X, y = smooth(10_001)
    labels = np.where(np.arange(len(y)) == 5, "rare", np.where(y > 0, "up", "down"))
    model = Classifier(max_iter=30, random_state=0).fit(X, labels)
    assert model.do_early_stopping_ and model.classes_.tolist() == ["down", "rare", "up"]
    assert model.score(X, labels) > 0.98
    assert model.predict_proba(X[5:6])[0, 1] > 1e-4


@pytest.mark.parametrize("loss", ["quantile", "absolute_error", "squared_error"])
def test_refitted_leaves_obey_a_constraint(loss):
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    y = X[:, 0] + (2 - 1.8 * X[:, 0]) * rng.normal(size=3000) + X[:, 1]
    model = Regressor(loss, quantile=0.9, monotonic_cst=[1, 0], max_iter=50).fit(X, y)
    grid = np.stack(np.meshgrid(np.linspace(0, 1, 200), np.linspace(0, 1, 20)), axis=-1)
    assert np.diff(model.predict(grid.reshape(-1, 2)).reshape(20, 200)).min() >= 0


@pytest.mark.parametrize("sign", [1, -1])
def test_a_median_is_learned_where_most_targets_tie(sign):
    x = np.linspace(0, 1, 1000)[:, None]
    model = Regressor("absolute_error").fit(x, sign * 10.0 * (x[:, 0] > 0.8))
    assert_allclose(model.predict([[0.3], [0.9]]), [0, sign * 10], atol=1e-3)


def test_many_categories_are_fitted_and_an_unseen_one_counts_as_missing():
    rng = np.random.default_rng(0)
    codes, effects = (400 * rng.random(40_000) ** 2).astype(int), rng.normal(size=400)
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes]})
    model = Regressor(max_iter=40, random_state=0).fit(X, effects[codes])
    assert X["shop"].nunique() == 400 and model.score(X, effects[codes]) > 0.75
    unseen, missing = model.predict(pd.DataFrame({"shop": ["new", None, "s0"]}))[:2]
    assert unseen == missing


@pytest.mark.parametrize("n_rows", [2_000, 20_000])
def test_a_noise_column_of_many_categories_costs_little(n_rows):
    rng = np.random.default_rng(0)
    n = n_rows + 20_000
    X = pd.DataFrame({"x": rng.normal(size=n), "noise": pd.Categorical(rng.integers(0, 200, n))})
    y = 0.3 * X["x"] + rng.normal(size=n)
    with_noise, without = (
        rmse(Regressor(random_state=0).fit(own[:n_rows], y[:n_rows]), own[n_rows:], y[n_rows:])
        for own in (X, X[["x"]])
    )
    assert with_noise**2 < 1.02 * without**2


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_warm_start_with_sampling_has_the_bits_of_one_fit(early_stopping):
    X, y = smooth(1000, noise=0.1)
    settings = {"subsample": 0.6, "max_features": 0.5, "early_stopping": early_stopping}
    whole = Regressor(max_iter=20, random_state=3, **settings).fit(X, y)
    parts = Regressor(max_iter=10, random_state=3, warm_start=True, **settings).fit(X, y)
    parts.set_params(max_iter=20).fit(X, y)
    assert_array_equal(parts.predict(X), whole.predict(X))
    assert_array_equal(parts.validation_score_, whole.validation_score_)
    assert_array_equal(parts.feature_importances_, whole.feature_importances_)


def test_a_warm_start_on_shifted_rows_walks_the_old_trees_by_threshold():
    rng = np.random.default_rng(0)
    first, second = rng.uniform(0, 10, (2000, 1)), rng.uniform(5, 15, (2000, 1))
    model = Regressor(max_iter=50, warm_start=True).fit(first, np.sin(first[:, 0]))
    model.set_params(max_iter=100).fit(second, np.sin(second[:, 0]))
    assert model.score(second, np.sin(second[:, 0])) > 0.99
