"""Trees draw rows by weight alone, and the scale of the weights changes no tree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2000, 4)), RNG.normal(size=2000)


def test_a_row_of_a_million_times_the_weight_decides_the_prediction():
    forest = RandomForestRegressor(random_state=0).fit([[0], [0]], [0, 100], [1e6, 1])
    assert forest.predict([[0]]) == pytest.approx(0, abs=0.01)


def test_counts_as_weights_give_the_rate_in_the_largest_segments():
    sizes = 1e6 / np.arange(1, 1001)
    segment, is_yes = np.arange(2000)[:, None] // 2, np.arange(2000) % 2 == 0
    counts = sizes.repeat(2) * np.where(is_yes, 0.01, 0.99)
    forest = RandomForestClassifier(400, random_state=0).fit(segment, is_yes, counts)
    assert_allclose(forest.predict_proba([[0], [1], [2]])[:, 1], 0.01, atol=0.002)


def test_every_tree_draws_the_heaviest_rows_in_proportion_to_their_weight():
    weights = np.r_[5000.0, 1000, 200, np.ones(1997)]
    forest = RandomForestRegressor(60, max_depth=1, random_state=0).fit(X, NOISE, weights)
    counts = np.array([np.bincount(rows)[:3] for rows in forest.estimators_samples_])
    expected = len(X) * weights[:3] / weights.sum()
    assert (np.abs(counts - expected) < 5 * np.sqrt(expected)).all()


def test_many_draws_of_equal_rows_leave_none_out():
    forest = RandomForestRegressor(20, max_samples=30.0, random_state=0).fit(X[:50], NOISE[:50])
    assert all(len(set(rows)) == 50 for rows in forest.estimators_samples_)


def test_asking_for_a_score_changes_no_tree():
    plain, scored = (
        RandomForestRegressor(20, oob_score=oob, random_state=0).fit(X, NOISE, np.exp(2 * X[:, 0]))
        for oob in (False, True)
    )
    assert_array_equal(scored.predict_trees(X), plain.predict_trees(X))
    assert_array_equal(scored.estimators_samples_, plain.estimators_samples_)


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
