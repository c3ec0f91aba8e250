"""Uneven weights leave every row out of some trees, and their scale changes no tree."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score

import gpuforest
from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.backends import sampling
from gpuforest.core.constants import N_TURNS

pytestmark = pytest.mark.filterwarnings("error:Some inputs do not have OOB scores")
DATA = Path(__file__).parents[1] / "data"
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2000, 4)), RNG.normal(size=2000)
IS_RARE = np.arange(2000) % 50 == 0
WEIGHTS = {
    "two levels": np.where(IS_RARE, 49.0, 1.0),
    "lognormal": RNG.lognormal(0, 3, 2000),
    "one giant": np.where(np.arange(2000) == 7, 1e9, 1.0),
    "two giants": np.where(np.arange(2000) < 2, 1e9, 1.0),
    "mostly zero": (np.arange(2000) < 3) * 1.0,
}


def test_balanced_noise_scores_as_chance():
    forest = RandomForestClassifier(
        class_weight="balanced", oob_score=balanced_accuracy_score, random_state=0
    ).fit(X, IS_RARE)
    assert not np.isnan(forest.oob_decision_function_).any()
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.06)


def test_the_balanced_score_estimates_the_held_out_one():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40_000, 4))
    y = X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=len(X)) > 2.6
    forest = RandomForestClassifier(class_weight="balanced", oob_score=f1_score, random_state=0)
    held_out = f1_score(y[20_000:], forest.fit(X[:20_000], y[:20_000]).predict(X[20_000:]))
    assert forest.oob_score_ == pytest.approx(held_out, abs=0.05) and held_out > 0.5


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("max_samples", [None, 0.3, 5.0])
def test_a_hundred_trees_score_every_row_with_trees_that_did_not_see_it(name, max_samples):
    forest = RandomForestRegressor(oob_score=True, max_samples=max_samples, random_state=0)
    forest.fit(X, NOISE, WEIGHTS[name])
    counts = np.array([np.bincount(rows, minlength=len(X)) for rows in forest.estimators_samples_])
    assert not counts[:, WEIGHTS[name] == 0].any()
    for tree, drawn in zip(forest, counts, strict=True):
        assert tree.tree_.n_node_samples[0] == np.count_nonzero(drawn)
    expected = np.average(forest.predict_trees(X), axis=0, weights=counts == 0)
    np.testing.assert_allclose(forest.oob_prediction_, expected, atol=1e-12)


def test_many_draws_of_equal_rows_score_every_row_too():
    forest = RandomForestRegressor(oob_score=True, max_samples=8.0, random_state=0).fit(X, NOISE)
    assert not np.isnan(forest.oob_prediction_).any()


def test_a_heavy_row_sits_out_once_in_turn_and_keeps_its_expected_draws():
    weights = np.where(IS_RARE, np.arange(2000) % 100 + 200.0, 1.0)
    bootstrap = sampling.bootstrap(len(weights), 50_000, np.where(IS_RARE, weights, 0.2))
    seeds = sampling.tree_seeds(3, 13, 13 + N_TURNS, bootstrap)
    counts = np.array(
        [np.bincount(sampling.draw_rows(bootstrap, s), minlength=2000) for s in seeds]
    )
    assert ((counts[:, IS_RARE] == 0).sum(axis=0) == 1).all()
    assert ((counts[:, IS_RARE] == 0).sum(axis=1) == 2).all()
    shares = np.where(IS_RARE, weights, 0.2) / np.where(IS_RARE, weights, 0.2).sum()
    np.testing.assert_allclose(counts.mean(axis=0)[IS_RARE], 50_000 * shares[IS_RARE], 0.03)
    assert counts[:, ~IS_RARE].mean() == pytest.approx(50_000 * shares[1], 0.03)


def test_the_draws_of_a_giant_that_sits_out_swell_no_other_row():
    bootstrap = sampling.bootstrap(1000, 1000, np.r_[5000.0, 12, np.ones(998)])
    seeds = sampling.tree_seeds(0, 0, 400, bootstrap)
    rows = np.concatenate([sampling.draw_rows(bootstrap, seed) for seed in seeds])
    assert np.mean(rows == 1) / np.mean(rows > 1) == pytest.approx(12 / 998, rel=0.15)


@pytest.mark.parametrize("n_trees", [1, 2, 5, 19])
def test_a_small_forest_keeps_its_heaviest_row_in_every_tree(n_trees):
    weights = np.where(IS_RARE, 5.0, 1.0) + 1000 * (np.arange(2000) == 7)
    forest = RandomForestRegressor(n_trees, random_state=0).fit(X, NOISE, weights)
    assert forest.predict(X[7:8]) == pytest.approx(NOISE[7])


@pytest.mark.parametrize("name", WEIGHTS)
def test_every_device_and_a_warm_start_give_the_same_turns(device, name):
    rows = X[:300], NOISE[:300], WEIGHTS[name][:300]
    expected = RandomForestRegressor(60, max_depth=2, random_state=0, oob_score=True, device="cpu")
    forest = RandomForestRegressor(7, max_depth=2, random_state=0, warm_start=True, device=device)
    forest.fit(*rows).set_params(n_estimators=60, oob_score=True).fit(*rows)
    assert np.array_equal(forest.oob_prediction_, expected.fit(*rows).oob_prediction_)


def test_files_and_pickles_keep_their_draws_old_or_new(tmp_path):
    old = gpuforest.load(DATA / "format1_balanced.gpuforest")
    old_draws = json.loads((DATA / "format1_balanced.json").read_text())
    rows = np.arange(24.0)[:, None], np.arange(24) < 3
    new = RandomForestClassifier(**old.get_params()).fit(*rows)
    new_draws = [drawn.tolist() for drawn in new.estimators_samples_]
    assert new_draws != old_draws
    for model, expected in (old, old_draws), (new, new_draws):
        model.save(tmp_path / "model")
        for twin in (model, gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert [drawn.tolist() for drawn in twin.estimators_samples_] == expected
    with pytest.raises(ValueError, match="oob_score with warm_start"):
        old.set_params(warm_start=True, oob_score=True, n_estimators=9).fit(*rows)


@pytest.mark.parametrize("seed", range(40))
def test_whole_weights_give_the_same_tree_and_quantiles_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    y, whole = np.round(NOISE[:400]), rng.integers(seed % 3, 9, 400) * (1 + seed % 4)
    found = []
    for scale in (1, 1 / 7, 1 / whole.sum(), 1e30):
        tree = DecisionTreeRegressor(min_samples_leaf=4, keep_targets=True, random_state=0)
        tree.fit(X[:400], y, whole * scale)
        assert tree.tree_.weighted_n_node_samples[0] == pytest.approx(whole.sum() * scale)
        found.append(tree.predict_quantiles(X, [0.1, 0.25, 0.5, 0.75]).tobytes())
    assert len(set(found)) == 1


@pytest.mark.parametrize("scale", [0.1, 1 / 3, 7e-9, 1e20])
def test_a_leaf_of_exactly_the_least_weight_is_allowed_at_any_scale(scale):
    x, weights = np.arange(20.0)[:, None], np.tile([1.0, 3.0], 10)
    tree = DecisionTreeRegressor(min_weight_fraction_leaf=0.1)
    expected = tree.fit(x, x[:, 0] ** 2, weights).apply(x)
    assert np.array_equal(tree.fit(x, x[:, 0] ** 2, weights * scale).apply(x), expected)


@pytest.mark.parametrize(
    ("criterion", "n_classes", "light", "too_light"),
    [("entropy", 2, 1e-7, 1e-9), ("gini", 3, 1e-7, 1e-9), ("gini", 2, 1e-13, 1e-17)],
)
def test_classes_too_light_to_score_are_refused(criterion, n_classes, light, too_light):
    x = np.arange(1000.0)[:, None] // 5
    y = np.digitize(x[:, 0], [140, 180][: n_classes - 1])
    tree = DecisionTreeClassifier(criterion=criterion, max_depth=1)
    assert tree.fit(x, y, np.where(y, light, 1)).tree_.threshold[0] == pytest.approx(139.5)
    with pytest.raises(ValueError, match="all classes but the heaviest") as refusal:
        tree.fit(x, y, np.where(y, too_light, 1))
    factor = float(str(refusal.value).split("those classes ")[1].split()[0])
    tree.fit(x, y, np.where(y, too_light * factor, 1))
    assert tree.tree_.threshold[0] == pytest.approx(139.5)


def test_whole_weights_and_light_rows_of_weighty_classes_are_not_refused():
    x, tree = np.arange(4.0)[:, None], DecisionTreeClassifier(criterion="entropy", max_depth=1)
    for weights in [9e8, 9e8, 1, 1], [1e-30, 1, 1, 1e-30]:
        assert tree.fit(x, [0, 0, 1, 1], weights).predict(x).tolist() == [0, 0, 1, 1]
