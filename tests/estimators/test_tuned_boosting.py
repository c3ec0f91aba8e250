"""Boosters with `tune=True`: what they choose, and that the result is one ordinary model."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, root_mean_squared_error

import gpuforest
from gpuforest import HistGradientBoostingClassifier as Classifier
from gpuforest import HistGradientBoostingRegressor as Regressor
from gpuforest.fit.boosting import tuning

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6000, 5))
NOISE = RNG.normal(size=6000)
Y = X[:, 0] * X[:, 1] + X[:, 2] + 0.5 * NOISE
TRAIN, REST = slice(1000), slice(1000, None)


def tuned(y, X=X, booster=Regressor, weights=None, **parameters):
    return booster(tune=True, random_state=0, **parameters).fit(X[TRAIN], y[TRAIN], weights)


def error(model, y, X=X):
    return root_mean_squared_error(y[REST], model.predict(X[REST]))


def chosen(model, name):
    return model.tuning_[name][model.tuning_["in_model"]]


@pytest.fixture(scope="module")
def model():
    return tuned(Y)


def test_a_weak_additive_signal_gets_small_trees_and_a_lower_error_than_by_default():
    y = 0.3 * np.sign(X[:, 0]) + NOISE
    model = tuned(y)
    assert np.median(chosen(model, "max_leaf_nodes")) <= 6
    assert error(model, y) < 1.02 * NOISE[REST].std()
    assert error(model, y) < 0.95 * error(Regressor().fit(X[TRAIN], y[TRAIN]), y)


def test_an_interaction_gets_trees_that_can_hold_it(model):
    assert chosen(model, "max_leaf_nodes").min() > 2
    assert error(model, Y) < error(Regressor().fit(X[TRAIN], Y[TRAIN]), Y)


def test_many_classes_get_a_lower_loss_than_by_default():
    labels = np.array(list("abcd"))[np.digitize(Y, [-1, 0, 1])]
    models = tuned(labels, booster=Classifier), Classifier().fit(X[TRAIN], labels[TRAIN])
    own, usual = (log_loss(labels[REST], model.predict_proba(X[REST])) for model in models)
    assert own < 0.8 * usual


def test_categories_whose_order_means_nothing_get_categorical_splits():
    rng = np.random.default_rng(1)
    codes = rng.integers(40, size=6000)
    frame = pd.DataFrame({"shop": pd.Categorical(codes), "x": X[:, 0]})
    model = tuned(rng.choice([-1, 1], 40)[codes] * (X[:, 0] > 0) + 0.3 * NOISE, frame)
    assert not model.tuning_["categorical_splits"].all()
    assert chosen(model, "categorical_splits").all()
    assert model.is_categorical_.tolist() == [True, False]


def test_the_rounds_are_those_of_five_models_and_the_stages_count_them(model):
    assert len(chosen(model, "n_iter")) == 5
    assert model.n_iter_ == chosen(model, "n_iter").sum()
    stages = list(model.staged_predict(X[:50]))
    assert len(stages) == model.n_iter_
    assert_array_equal(stages[-1], model.predict(X[:50]))


def test_the_model_is_the_mean_of_its_folds_models(monkeypatch):
    models, mean_of = [], tuning._mean_of
    monkeypatch.setattr(tuning, "_mean_of", lambda own: models.extend(own) or mean_of(own))
    together = tuned(Y).predict(X[:50])
    alone = []
    for rounds, _ in models[:5]:
        monkeypatch.setattr(tuning, "_mean_of", lambda _, rounds=rounds: rounds)
        alone.append(tuned(Y).predict(X[:50]))
    assert_allclose(together, np.mean(alone, axis=0), atol=1e-12)
    assert np.std(alone, axis=0).min() > 0


def test_a_tuned_model_is_saved_and_explained_as_any_other(model):
    file = io.BytesIO()
    model.save(file)
    loaded = gpuforest.load(io.BytesIO(file.getvalue()))
    assert_array_equal(loaded.predict(X), model.predict(X))
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.tuning_), pd.DataFrame(model.tuning_))
    bias, values = model.shap_values(X[:20])
    assert_allclose(bias + values.sum(axis=1), model.predict(X[:20]), atol=1e-9)


def test_with_validation_rows_the_model_is_one_whose_loss_is_reported():
    model = Regressor(tune=True, random_state=0)
    model.fit(X[TRAIN], Y[TRAIN], X_val=X[REST], y_val=Y[REST])
    assert chosen(model, "n_iter").tolist() == [model.n_iter_]
    assert_allclose(chosen(model, "loss"), error(model, Y) ** 2 / 2)
    assert_allclose(-model.validation_score_[-1], chosen(model, "loss"))


def test_a_large_table_gets_one_model(monkeypatch):
    monkeypatch.setattr(tuning, "_ROWS_FOR_ONE_FOLD", 999)
    model = tuned(Y)
    assert chosen(model, "n_iter").tolist() == [model.n_iter_]


def test_the_threads_and_the_tuned_parameters_do_not_change_the_bits(model):
    other = tuned(Y, n_jobs=1, max_iter=1, learning_rate=5, max_leaf_nodes=2, early_stopping=False)
    assert_array_equal(other.predict(X), model.predict(X))


def test_the_scale_of_the_targets_and_of_the_weights_does_not_matter():
    weights = np.random.default_rng(2).uniform(0.5, 2, 1000)
    usual, scaled = tuned(Y, weights=weights), tuned(Y * 2.0**-20, weights=weights * 2.0**-30)
    assert_array_equal(scaled.predict(X) * 2.0**20, usual.predict(X))


def test_rows_without_weight_change_nothing(model):
    weights = np.arange(1500) < 1000
    padded = Regressor(tune=True, random_state=0).fit(X[:1500], Y[:1500] + 50 * ~weights, weights)
    assert_allclose(padded.predict(X), model.predict(X), atol=1e-9)


def test_constraints_and_the_depth_hold():
    model = tuned(Y, monotonic_cst=[0, 0, -1, 0, 0], max_depth=1)
    moved = X + np.array([0, 0, 0.5, 0, 0])
    assert (model.predict(moved) <= model.predict(X)).all()
    assert model._fitted.forest.extent.most_leaves == 2


def test_a_constant_target_gives_no_rounds():
    model = tuned(np.full(6000, 3.0))
    assert model.n_iter_ == 0
    assert model.predict(X[:2]).tolist() == [3, 3]


def test_a_class_of_one_row_is_kept():
    labels = np.where(np.arange(6000) == 7, 2, Y > 0)
    assert tuned(labels, booster=Classifier).predict_proba(X[:3]).shape == (3, 3)


def test_too_few_rows_and_warm_starts_are_refused():
    with pytest.raises(ValueError, match="needs 5 rows that have weight"):
        Regressor(tune=True).fit(X[:4], Y[:4])
    with pytest.raises(ValueError, match="warm_start=False or tune=False"):
        tuned(Y, warm_start=True)
