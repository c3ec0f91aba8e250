"""The boosters as users call them: their input, early stopping, stages, and what they refuse."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn._loss import loss as losses
from sklearn.exceptions import NotFittedError

import gpuforest
from gpuforest import HistGradientBoostingClassifier as Classifier
from gpuforest import HistGradientBoostingRegressor as Regressor
from gpuforest.backends.cpu.boost.booster import CpuBooster

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * RNG.normal(size=600)
POSITIVE, LABELS = np.exp(Y / 2), np.array(["a", "b", "c"])[np.digitize(Y, [-0.5, 0.5])]
WEIGHTS = RNG.uniform(0.5, 2, 600)
TRAIN, REST = slice(400), slice(400, None)

LOSSES = {
    "squared_error": lambda *a, **k: metrics.mean_squared_error(*a, **k) / 2,
    "absolute_error": metrics.mean_absolute_error,
    "quantile": lambda *a, **k: metrics.mean_pinball_loss(*a, **k, alpha=0.8),
    "poisson": lambda *a, **k: metrics.mean_poisson_deviance(*a, **k) / 2,
    "gamma": lambda *a, **k: metrics.mean_gamma_deviance(*a, **k) / 2,
    "tweedie": lambda *a, **k: metrics.mean_tweedie_deviance(*a, **k, power=1.3) / 2,
}


def validated(model, y, X=X):
    rest = {"X_val": X[REST], "y_val": y[REST], "sample_weight_val": WEIGHTS[REST]}
    return model.fit(X[TRAIN], y[TRAIN], WEIGHTS[TRAIN], **rest)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_regressors_scores_are_minus_its_weighted_losses(loss):
    model = validated(Regressor(loss, quantile=0.8, power=1.3, max_iter=8), POSITIVE)
    for rows, scores in (TRAIN, model.train_score_), (REST, model.validation_score_):
        stages = model.staged_predict(X[rows])
        wanted = [-LOSSES[loss](POSITIVE[rows], p, sample_weight=WEIGHTS[rows]) for p in stages]
        assert len(scores) == 9
        assert_allclose(scores[1:], wanted, rtol=1e-9)


@pytest.mark.parametrize("y", [Y > 0, LABELS], ids=["two classes", "three classes"])
def test_a_classifiers_scores_are_minus_its_log_losses(y):
    model = validated(Classifier(max_iter=8), y)
    stages = list(model.staged_predict_proba(X[REST]))
    wanted = [-metrics.log_loss(y[REST], p, sample_weight=WEIGHTS[REST]) for p in stages]
    assert_allclose(model.validation_score_[1:], wanted, rtol=1e-9)
    assert model.n_trees_per_iteration_ == (3 if y is LABELS else 1)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
@pytest.mark.parametrize("y", [Y > 0, LABELS], ids=["two classes", "three classes"])
def test_a_stage_is_the_model_of_that_many_rounds(y, method):
    stages = list(getattr(Classifier(max_iter=4).fit(X, y), f"staged_{method}")(X))
    assert len(stages) == 4
    assert_array_equal(stages[1], getattr(Classifier(max_iter=2).fit(X, y), method)(X))


@pytest.mark.parametrize("power, loss", [(1, "poisson"), (2, "gamma")])
def test_tweedie_ends_in_poisson_and_gamma(power, loss):
    tweedie, near = (
        Regressor("tweedie", power=p, max_iter=3) for p in (power, 0.999 * power + 0.0015)
    )
    wanted = Regressor(loss, max_iter=3).fit(X, POSITIVE).predict(X)
    assert_array_equal(tweedie.fit(X, POSITIVE).predict(X), wanted)
    assert np.median(np.abs(near.fit(X, POSITIVE).predict(X) / wanted - 1)) < 0.01


@pytest.mark.parametrize(
    "model, y, scoring, metric",
    [
        (Regressor("poisson"), POSITIVE, None, metrics.r2_score),
        (Regressor(), Y, "neg_mean_absolute_error", metrics.mean_absolute_error),
        (Classifier(), LABELS, "accuracy", metrics.accuracy_score),
    ],
)
def test_a_scorer_sees_each_rounds_model_and_the_weights(model, y, scoring, metric):
    model = validated(model.set_params(scoring=scoring, max_iter=6), y)
    stages = model.staged_predict(X[REST])
    wanted = [metric(y[REST], stage, sample_weight=WEIGHTS[REST]) for stage in stages]
    assert model.n_iter_ >= 2
    assert_allclose(np.abs(model.validation_score_[1:]), np.abs(wanted))


def test_a_function_that_scores_gets_the_users_own_validation_table_and_a_whole_model():
    frame = pd.DataFrame({"x": X[:, 2], "kind": LABELS})
    X_val, seen = frame[REST], []

    def scoring(estimator, X, y):
        seen.append(X is X_val)
        assert_array_equal(estimator.predict(X), estimator.predict(X.copy()))
        return estimator.score(X, y)

    Regressor(scoring=scoring, max_iter=2).fit(frame[TRAIN], Y[TRAIN], X_val=X_val, y_val=Y[REST])
    assert seen == [False, True] * 3


def test_early_stopping_may_keep_no_round():
    model = Classifier().fit(X, Y > 0, X_val=X, y_val=Y <= 0)
    assert model.n_iter_ == 0 and list(model.staged_predict(X)) == []
    assert_allclose(model.predict_proba(X)[:, 1], (Y > 0).mean())
    assert not model.feature_importances_.any()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_without_validation_rows_the_training_loss_is_watched():
    model = Regressor(early_stopping=True, validation_fraction=None, tol=0.02, n_iter_no_change=1)
    gains = np.diff(model.fit(X, Y).train_score_)
    assert len(model.validation_score_) == 0 and 3 < model.n_iter_ < 100
    assert gains[:-1].min() > 0.02 * -model.train_score_[0] > gains[-1] > 0


def test_a_score_that_stands_still_does_not_throw_away_what_was_learned():
    is_rare = np.quantile(Y, 0.95) < Y
    model = validated(Classifier(scoring="accuracy", learning_rate=0.01), is_rare)
    assert model.n_iter_ == 10 and np.ptp(model.validation_score_) == 0
    assert metrics.roc_auc_score(is_rare[REST], model.decision_function(X[REST])) > 0.7


@pytest.mark.parametrize("settings", [{"tol": 0.2}, {"scoring": "accuracy"}], ids=str)
def test_a_round_at_a_time_stops_where_one_fit_does(settings):
    whole = validated(Classifier(n_iter_no_change=3, max_iter=30, **settings), Y > 1)
    parts = Classifier(n_iter_no_change=3, warm_start=True, **settings)
    for n_rounds in range(1, 31):
        validated(parts.set_params(max_iter=n_rounds), Y > 1)
    assert 2 < whole.n_iter_ < 25
    assert_array_equal(parts.validation_score_, whole.validation_score_)


def test_a_warm_start_that_turns_early_stopping_on_has_no_scores_for_the_earlier_rounds():
    model = Regressor(max_iter=3, warm_start=True).fit(X[TRAIN], Y[TRAIN])
    assert len(model.train_score_) == 0 and not model.do_early_stopping_
    validated(model.set_params(max_iter=5), Y)
    assert np.isnan(model.validation_score_).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    "sampling", [{}, {"subsample": 0.5}, {"max_features": 0.5}, {"early_stopping": True}], ids=str
)
def test_the_seed_matters_only_to_a_fit_that_samples(sampling):
    first, again, other = (
        Regressor(max_iter=3, random_state=seed, **sampling).fit(X, Y).predict(X)
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert np.array_equal(first, other) == (not sampling)


def test_class_weights_are_row_weights_in_the_validation_rows_too():
    factors = np.where(Y > 0, 5.0, 1.0)
    rest = {"X_val": X[REST], "y_val": Y[REST] > 0}
    by_class = Classifier(max_iter=5, class_weight={True: 5}).fit(X[TRAIN], Y[TRAIN] > 0, **rest)
    by_row = Classifier(max_iter=5)
    by_row.fit(X[TRAIN], Y[TRAIN] > 0, factors[TRAIN], sample_weight_val=factors[REST], **rest)
    assert_array_equal(by_class.validation_score_, by_row.validation_score_)


def test_one_class_is_predicted_with_certainty():
    model = Classifier(max_iter=2).fit(X, ["only"] * len(X))
    assert model.predict(X[:1]).tolist() == ["only"] and model.predict_proba(X[:1]).tolist() == [
        [1]
    ]


def test_a_class_without_weight_is_never_predicted():
    model = Classifier(max_iter=5).fit(X, LABELS, LABELS != "b")
    assert model.predict_proba(X)[:, 1].max() < 1e-12 and set(model.predict(X)) == {"a", "c"}


@pytest.mark.parametrize(
    "groups, interact",
    [
        (None, True),
        ("pairwise", True),
        ("no_interactions", False),
        pytest.param([{"a", "b"}], True, id="a set of names"),
        ([[0, 2]], False),
        ([[2], (3,)], True),
    ],
    ids=str,
)
def test_two_features_interact_only_if_a_group_has_both(groups, interact):
    model = Regressor(interaction_cst=groups, max_iter=20)
    model.fit(pd.DataFrame(X, columns=[*"abcd"]), (X[:, 0] + 1) * (X[:, 1] + 1))
    low_low, low_high, high_low, high_high = model.predict(
        [[a, b, 0, 0] for a in (-1, 1) for b in (-1, 1)]
    )
    assert (abs(high_high - high_low - low_high + low_low) > 1e-9) == interact


def test_a_frames_text_and_categories_get_categorical_splits_by_default():
    frame = pd.DataFrame({"x": X[:, 0], "text": LABELS, "kind": pd.Categorical(LABELS[::-1])})
    assert Regressor(max_iter=1).fit(frame, Y).is_categorical_.tolist() == [False, True, True]
    assert Regressor(max_iter=1).fit(X, Y).is_categorical_ is None


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_sparse_table_gives_the_model_of_the_dense_one(early_stopping):
    table = np.where(np.abs(np.hstack([X, X**2 - 1])) > 1.5, np.hstack([X, X**2 - 1]), 0)
    table = np.pad(table, ((0, 0), (0, 40)))  # With so many zeros, the fit keeps it sparse.
    settings = {"max_iter": 5, "early_stopping": early_stopping, "random_state": 0, "max_bins": 16}
    dense, stored = (Regressor(**settings).fit(own, Y) for own in (table, sparse.csr_array(table)))
    assert dense.n_iter_ > 0
    assert_array_equal(stored.predict(sparse.csr_array(table)), dense.predict(table))


def test_importances_are_fractions_of_the_gain():
    table = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    model = Regressor(max_iter=1, min_samples_leaf=1).fit(table, table @ [3, 1])
    assert_allclose(model.feature_importances_, [0.9, 0.1])


def test_the_progress_bar_shows_the_loss(capsys):
    model = validated(Regressor(max_iter=3, verbose=1), Y)
    assert f"validation_loss={-model.validation_score_[-1]:.3g}" in capsys.readouterr().err
    quiet = Regressor(max_iter=3).fit(X, Y)
    assert_array_equal(Regressor(max_iter=3, verbose=1).fit(X, Y).predict(X), quiet.predict(X))
    assert "loss=" in capsys.readouterr().err


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("warm_start", [False, True])
def test_a_fit_that_fails_midway_leaves_the_estimator_as_it_was(monkeypatch, error, warm_start):
    model, fresh = Regressor(max_iter=2, warm_start=warm_start).fit(X, Y), Regressor()
    before, grow = pickle.dumps(model.set_params(max_iter=9)), CpuBooster.grow

    def failing(self, rounds):
        grow(self, rounds[:1])
        raise error

    monkeypatch.setattr(CpuBooster, "grow", failing)
    for each in model, fresh:
        with pytest.raises(error):
            each.fit(X, -Y)
    assert pickle.dumps(model) == before
    with pytest.raises(NotFittedError):
        fresh.predict(X)


@pytest.mark.parametrize(
    "model, y, more, message",
    [
        (Regressor("huber"), Y, {}, "'loss' parameter"),
        (Regressor("quantile"), Y, {}, "needs a quantile"),
        (Regressor("tweedie", power=3), POSITIVE, {}, "'power' parameter"),
        (Regressor("poisson"), Y, {}, "non-negative y"),
        (Regressor("poisson"), 0 * POSITIVE, {}, "nothing to learn"),
        (Regressor("gamma"), POSITIVE, {"X_val": X, "y_val": 0 * POSITIVE}, "y_val has 0.0"),
        (Regressor(), 1e-200 * Y, {}, "would round to zero"),
        (Regressor(), np.c_[Y, Y], {}, "has 2 columns"),
        (Regressor(subsample=0), Y, {}, "'subsample' parameter"),
        (Regressor(), Y, {"X_val": X}, "y_val was not provided"),
        (Regressor(), Y, {"sample_weight_val": WEIGHTS}, "needs X_val"),
        (Regressor(), Y, {"X_val": X[:, :2], "y_val": Y}, "has 2 features.*in X_val"),
        (Regressor(early_stopping=False), Y, {"X_val": X, "y_val": Y}, "would not be used"),
        (Regressor(early_stopping=True, validation_fraction=600), Y, {}, "leaves none"),
        (Regressor(early_stopping=True, scoring="best"), Y, {}, "'scoring' parameter"),
        (Regressor(interaction_cst=[0, 1]), Y, {}, "interaction_cst holds 0"),
        (Regressor(interaction_cst=[{0, 4}]), Y, {}, r"\[0, 3\].* holds 4"),
        (
            Regressor(early_stopping=True, scoring=lambda *_: 0),
            Y,
            {"sample_weight": 2},
            "cannot take",
        ),
        (Regressor(tune=True, warm_start=True), Y, {}, "warm_start=False or tune=False"),
        (Regressor(categorical_features=[0]), Y, {}, "must be whole"),
        (Regressor(categorical_features=[0], monotonic_cst=[1, 0, 0, 0]), Y, {}, "no order"),
        (Regressor(learning_rate=1e200), Y, {}, "learning_rate"),
        (Classifier(monotonic_cst=[1, 0, 0, 0]), LABELS, {}, "multiclass"),
        (Classifier(), LABELS, {"X_val": X[:2], "y_val": ["a", "z"]}, r"lack the labels \['z'\]"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, y, more, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, **more)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"max_iter": 2}, "n_iter_=3"),
        ({"loss": "gamma"}, "change the loss"),
        ({"monotonic_cst": [0, 0, -1, 0]}, "Column 2 .*earlier rounds"),
    ],
)
def test_a_warm_start_refuses_fewer_rounds_another_loss_or_a_new_constraint(change, message):
    model = Regressor(max_iter=3, warm_start=True).fit(X, POSITIVE)
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).fit(X, POSITIVE)


def test_a_warm_start_may_keep_or_drop_a_constraint_but_not_take_it_back():
    model = Regressor(max_iter=1, warm_start=True, monotonic_cst=[1, 0, -1, 0]).fit(X, Y)
    model = pickle.loads(pickle.dumps(model))
    assert model.set_params(max_iter=2, monotonic_cst=[1, 0, 0, 0]).fit(X, Y).n_iter_ == 2
    with pytest.raises(ValueError, match="Column 2"):
        model.set_params(max_iter=3, monotonic_cst=[1, 0, -1, 0]).fit(X, Y)


def test_a_forest_loads_none_of_the_boosters_loops():
    program = (
        "import sys, gpuforest\n"
        "gpuforest.RandomForestRegressor(2).fit([[0], [1]], [0, 1]).predict([[0]])\n"
        "assert 'gpuforest.backends.cpu.grow.trees' in sys.modules\n"
        "assert 'gpuforest.backends.cpu.boost' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "loss, named",
    [
        (losses.HalfSquaredError(), {}),
        (losses.PinballLoss(quantile=0.8), {"loss": "quantile", "quantile": 0.8}),
        (losses.HalfTweedieLoss(power=1.2), {"loss": "tweedie", "power": 1.2}),
    ],
    ids=["squared error", "quantile", "tweedie"],
)
def test_a_loss_object_of_scikit_learn_stands_for_its_name(loss, named, tmp_path):
    model, expected = Regressor(loss, max_iter=3), Regressor(max_iter=3, **named)
    assert_array_equal(model.fit(X, POSITIVE).predict(X), expected.fit(X, POSITIVE).predict(X))
    assert pickle.loads(pickle.dumps(model)).n_iter_ == 3
    model.save(tmp_path / "model")
    assert gpuforest.load(tmp_path / "model").get_params() == expected.get_params()


def test_a_loss_object_with_arithmetic_of_its_own_is_refused():
    subclass = type("HalfSquaredError", (losses.HalfSquaredError,), {})
    for loss in subclass(), losses.HuberLoss(), losses.HalfBinomialLoss():
        with pytest.raises(ValueError, match="'loss' parameter"):
            Regressor(loss).fit(X, Y)
