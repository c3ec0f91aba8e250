"""`max_features="oob"` and `min_samples_split="oob"`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, mean_poisson_deviance

from gpuforest import (
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    load,
)
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.protocol import Targets
from gpuforest.backends.sampling import random_choices
from gpuforest.fit.tuning import trials
from gpuforest.fit.tuning.validation_subset import choose_validation_subset

BOTH = {"max_features": "oob", "min_samples_split": "oob", "random_state": 0}


def table(n_rows, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 8), np.float32)
    return X, 3 * X[:, 0] + 2 * (X[:, 1] > 0.5) + rng.normal(0, noise, n_rows)


def choice(model):
    return {"max_features": model.max_features_, "min_samples_split": model.min_samples_split_}


@pytest.mark.parametrize(
    ("model", "make_y"),
    [
        (RandomForestRegressor(5, **BOTH), lambda y: y),
        (RandomForestRegressor(5, max_features="oob", min_samples_split=0.01), lambda y: y),
        (RandomForestRegressor(5, min_samples_split="oob", max_features=2), lambda y: y),
        (RandomForestRegressor(5, **BOTH), lambda y: np.column_stack([y, -y])),
        (RandomForestClassifier(5, class_weight="balanced", **BOTH), lambda y: y > 4),
        (RandomForestClassifier(5, **BOTH), lambda y: (y * 8).astype(int)),
        (ExtraTreesRegressor(5, bootstrap=True, **BOTH), lambda y: y),
    ],
)
def test_the_model_is_that_of_a_plain_fit_with_the_chosen_values(model, make_y):
    X, y = table(1500)
    model.set_params(random_state=0).fit(X, make_y(y))
    plain = clone(model).set_params(**choice(model)).fit(X, make_y(y))
    assert_array_equal(model.predict_trees(X), plain.predict_trees(X))
    tried = pd.DataFrame(model.tuning_)
    assert list(choice(model).values()) in tried.iloc[:, :2].to_numpy().tolist()
    for name in choice(model):
        assert (tried[name].nunique() > 1) == (getattr(model, name) == "oob")
    assert not hasattr(plain, "tuning_")


@pytest.mark.parametrize("is_regression", [True, False])
def test_the_errors_are_the_out_of_bag_ones_of_whole_forests(is_regression):
    X, y = table(3000)
    kind, y = (RandomForestRegressor, y) if is_regression else (RandomForestClassifier, y // 2)
    model = kind(100, min_samples_split="oob", random_state=0).fit(X, y)
    errors = pd.DataFrame(model.tuning_).set_index("min_samples_split").error
    for size in 2, 45, 1000:
        whole = kind(270, min_samples_split=size, oob_score=True, random_state=1).fit(X, y)
        if is_regression:
            gaps = whole.oob_prediction_ - y
        else:
            gaps = whole.oob_decision_function_ - (y[:, None] == whole.classes_)
        assert errors[size] == pytest.approx(np.square(gaps).sum() / len(y), rel=0.03)


def test_noise_gets_large_leaves_and_a_lower_error_and_a_clean_signal_keeps_small_ones():
    (X, y), (new, wanted) = table(4000), table(4000, seed=1)
    tuned, default = (RandomForestRegressor(40, **own).fit(X, y) for own in (BOTH, {}))
    errors = [np.mean((model.predict(new) - wanted) ** 2) for model in (tuned, default)]
    assert tuned.min_samples_split_ >= 45 and errors[0] < 0.95 * errors[1]
    assert tuned.fit(*table(4000, noise=0)).min_samples_split_ <= 6


def test_every_device_thread_count_and_unit_chooses_alike(device):
    X, y = table(300)
    expected = RandomForestRegressor(2, max_depth=4, n_jobs=1, **BOTH).fit(X, y)
    model = clone(expected).set_params(device=device, n_jobs=2).fit(X, y * 2.0**-200)
    assert choice(model) == choice(expected)
    assert_array_equal(model.tuning_["error"], expected.tuning_["error"] * 2.0**-400)


def test_the_table_is_binned_once_and_progress_is_shown(monkeypatch, capsys):
    calls, quantize = [], CpuBackend.quantize
    monkeypatch.setattr(CpuBackend, "quantize", lambda *given: calls.append(1) or quantize(*given))
    RandomForestRegressor(3, verbose=1, device="cpu", **BOTH).fit(*table(200))
    assert len(calls) == 1
    assert "Tuning on cpu" in capsys.readouterr().err


def test_copies_members_and_a_warm_start_have_the_choice(tmp_path):
    X, y = table(1000)
    model = RandomForestRegressor(4, **BOTH).fit(X, y)
    model.save(tmp_path / "model")
    for other in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_equal((choice(other), other.tuning_), (choice(model), model.tuning_))
        assert other.get_params() == model.get_params()
    for other in model[0], model.to_sklearn():
        assert other.get_params().items() >= choice(model).items()
    assert_allclose(model.to_sklearn().predict(X), model.predict(X))
    plain = RandomForestRegressor(6, random_state=0, **choice(model)).fit(X, y)
    model.set_params(warm_start=True, n_estimators=6).fit(X, y)
    assert_array_equal(model.predict(X), plain.predict(X))


@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_a_tiny_or_constant_table_keeps_the_defaults(n_rows):
    model = RandomForestRegressor(3, **BOTH).fit(table(n_rows)[0], np.ones(n_rows))
    assert choice(model) == {"max_features": 8, "min_samples_split": 2}


@pytest.mark.parametrize("name", ["max_features", "min_samples_split"])
def test_it_is_refused_without_bootstrap(name):
    with pytest.raises(ValueError, match=f"{name}='oob' needs bootstrap=True"):
        ExtraTreesRegressor(**{name: "oob"}).fit(*table(9))
    with pytest.raises(ValueError, match=f"{name}.*Got 'oob'"):
        DecisionTreeRegressor(**{name: "oob"}).fit(*table(9))


def test_trials_are_scored_as_constraints_leave_them():
    X, y = table(3000, noise=0.3)
    options = {"monotonic_cst": [1, 0, 1, 1, -1, 0, 0, 0], "random_state": 0}
    y = y + np.sin(9 * X[:, 2] * X[:, 5])
    model = RandomForestRegressor(100, min_samples_split="oob", **options).fit(X, y)
    whole = RandomForestRegressor(270, oob_score=True, **options).fit(X, y)
    expected = np.mean((whole.oob_prediction_ - y) ** 2)
    assert model.tuning_["error"][0] == pytest.approx(expected, rel=0.04)


def test_a_warm_start_with_other_parameters_tunes_anew():
    X, y = table(500)
    model = RandomForestRegressor(2, min_samples_split="oob", warm_start=True).fit(X, y)
    model.set_params(n_estimators=3, max_features="oob").fit(X, y)
    assert len(set(model.tuning_["max_features"])) > 1
    model.set_params(n_estimators=4, min_samples_split=77).fit(X, y)
    assert model.min_samples_split_ == 77


def errors_by_size(model):
    return pd.DataFrame(model.tuning_).set_index("min_samples_split").error


@pytest.mark.parametrize(
    ("n_features", "parameters"),
    [(1, {}), (8, {"min_samples_leaf": 120})],
    ids=["one feature", "one size"],
)
def test_a_warm_start_keeps_the_choice_if_a_parameter_has_one_value(n_features, parameters):
    (X, y), (_, other) = table(500), table(500, noise=0)
    model = RandomForestRegressor(2, warm_start=True, **BOTH, **parameters)
    first = model.fit(X[:, :n_features], y).tuning_
    np.testing.assert_equal(
        model.set_params(n_estimators=3).fit(X[:, :n_features], other).tuning_, first
    )


def test_balanced_classes_get_the_size_and_the_error_of_held_out_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 8))
    y = X[:, 0] + X[:, 1] + 1.3 * rng.normal(size=len(X)) > 3.16  # 5% of the rows.
    model = RandomForestClassifier(min_samples_split="oob", class_weight="balanced", random_state=0)
    misses = (model.fit(X[:10_000], y[:10_000]).predict_proba(X[10_000:])[:, 1] - y[10_000:]) ** 2
    held_out = misses[y[10_000:]].mean() + misses[~y[10_000:]].mean()
    assert 70 <= model.min_samples_split_ <= 300 and held_out < 0.29
    assert errors_by_size(model)[model.min_samples_split_] == pytest.approx(held_out, abs=0.025)


def test_under_mild_weights_the_heavier_rows_count_in_full():
    X, y = table(8000, noise=0)
    is_heavier = X[:, 2] > 0.5
    y, weights = (
        y + 3 * is_heavier * np.random.default_rng(1).normal(size=len(y)),
        1 + 2 * is_heavier,
    )
    model = RandomForestRegressor(8, **BOTH).fit(X, y, weights)
    assert model.tuning_["error"].min() == pytest.approx(0.75 * 3**2, rel=0.05)


def test_two_sites_in_turn_are_tuned_as_when_shuffled(monkeypatch):
    monkeypatch.setattr(trials, "_MOST_ROWS", 2000)
    X, y = table(4000, noise=0)
    X[:, 2] = site = np.arange(4000) % 2
    y = y + site * (50 + np.random.default_rng(1).normal(0, 3, 4000))
    for order in np.arange(4000), np.random.default_rng(2).permutation(4000):
        model = RandomForestRegressor(16, min_samples_split="oob", random_state=0)
        assert model.fit(X[order], y[order]).min_samples_split_ >= 70
        assert errors_by_size(model).min() == pytest.approx(3**2 / 2, rel=0.15)


def test_a_sample_of_rows_has_the_heavy_ones_and_their_part_of_the_weight():
    weights = np.tile([0.0, 1, 1, 3], 25_000)
    weights[5::10_000] = 1e4
    targets = Targets(weights, 0, random_choices.bootstrap(len(weights), len(weights), weights))
    validation_subset = choose_validation_subset(targets, 0, 4000)
    found = weights[validation_subset.rows]
    assert len(found) == 4000 and np.count_nonzero(found == 1e4) == 10 and found.all()
    for weight in 1, 3, 1e4:
        expected = weights[weights == weight].sum() / weights.sum()
        part = validation_subset.weights[found == weight].sum() / validation_subset.weights.sum()
        assert part == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sample_of_rows_is_scored_alike_wherever_the_table_is(emulator, monkeypatch, weighted):
    monkeypatch.setattr(trials, "most_rows", lambda *_: 100)
    X, y = table(200)
    weights = np.exp(3 * X[:, 3]) if weighted else None
    model = RandomForestRegressor(2, max_depth=3, min_samples_split="oob", random_state=0)
    expected = model.set_params(device="cpu").fit(X, y, weights).tuning_
    on_gpu = emulator.to_device(X)
    for device, rows in (
        ("cuda", X),
        ("cuda", on_gpu),
        ("cpu", on_gpu),
        ("cpu", sparse.csr_array(X)),
    ):
        np.testing.assert_equal(
            model.set_params(device=device).fit(rows, y, weights).tuning_, expected
        )


@pytest.mark.parametrize(
    ("criterion", "metric"),
    [
        ("poisson", lambda y, found: mean_poisson_deviance(y, found) / 2),
        ("absolute_error", mean_absolute_error),
    ],
)
def test_the_errors_are_those_of_the_criterion(criterion, metric):
    X, rate = table(1500, noise=0)
    y, options = np.random.default_rng(1).poisson(rate), {"criterion": criterion, "random_state": 0}
    errors = errors_by_size(RandomForestRegressor(min_samples_split="oob", **options).fit(X, y))
    for size in 2, 45:
        whole = RandomForestRegressor(270, min_samples_split=size, oob_score=True, **options)
        whole.fit(X, y)
        assert errors[size] == pytest.approx(metric(y, whole.oob_prediction_), rel=0.04)


def test_a_tree_that_drew_no_count_leaves_the_errors_finite():
    X, y = table(60)[0], np.arange(60) == 7
    model = RandomForestRegressor(criterion="poisson", **BOTH).fit(X, y)
    assert np.isfinite(model.tuning_["error"]).all()


def test_the_sizes_grow_with_the_rows():
    X, y = table(20_000, noise=30)
    model = RandomForestRegressor(8, min_samples_split="oob", random_state=0).fit(X[:, :2], y)
    assert errors_by_size(model).index[-1] == 10_000 and model.min_samples_split_ > 1000


def test_a_fill_value_in_a_row_of_no_weight_changes_no_error():
    (X, y), weights = table(500), np.arange(500) % 10 > 0
    plain, filled = (
        RandomForestRegressor(8, **BOTH).fit(X, np.where(weights, y, fill), weights)
        for fill in (0, 1e100)
    )
    np.testing.assert_equal(filled.tuning_, plain.tuning_)
