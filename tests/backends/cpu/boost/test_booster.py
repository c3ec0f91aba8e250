"""The CPU's booster grows the trees of a naive one, however its work and its table are laid out."""

import os
import signal
import threading

import numpy as np
import pytest
from scipy.sparse import csr_array

from gpuforest.backends.boosting import constants
from gpuforest.backends.boosting.job import Labels, Validation
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.boost import booster as cpu_booster
from gpuforest.backends.cpu.boost import cache, rounding
from gpuforest.core.constants import MAX_ROWS
from gpuforest.core.sparse import from_scipy
from gpuforest.model.tree import Forest
from tests.support import naive_booster
from tests.support.boosting_jobs import (
    LOSSES,
    RULES,
    boosted,
    booster_of,
    table_and_signal,
    targets_for,
)

SIGNS = np.array([1, -1, 1, 0, -1], np.int8)
VARIANTS = {
    "plain": {},
    "penalty": {"l2": 7.0, "min_hessian": 4.0, "loss": LOSSES["binary_log_loss"]},
    "depth": {"max_leaves": MAX_ROWS, "max_depth": 3, "min_samples_leaf": 30},
    "categories": {"categorical_indices": (1, 3, 4), "category_penalty": 0.5},
    "monotonic": {"signs": SIGNS, "max_leaves": 14, "l2": 1.0},
    "bounded steps": {"loss": LOSSES["poisson"], "learning_rate": 1.5},
    "groups": {"interactions": np.array([[1, 1, 0, 0, 0], [0, 1, 1, 0, 1]], bool)},
    "pairs": {"max_path_features": 2, "max_leaves": 12},
}
SAMPLED = {"subsample": 0.6, "max_features": 0.6, "seed": 5}


def form_of(booster):
    return booster._work.state["scales"]["form"][0]


def assert_equals_naive(X, y, weights, rules):
    # Scores that differ by row leave no ties, which rounding would break differently.
    n_scores = int(y.max()) + 1 if rules.loss is LOSSES["multiclass_log_loss"] else 1
    scores = np.random.default_rng(1).normal(0, 0.1, (len(y), n_scores))
    booster = booster_of(X, y, rules, weights, scores=scores)
    for number in range(2):
        expected = naive_booster.naive_round(X, y, weights, booster.scores()[0], rules)
        (grown,) = booster.grow(range(number, number + 1))
        for tree, gains, naive in zip(grown.trees, grown.gains, expected, strict=True):
            (leaves,) = CpuBackend(1).load(Forest([tree], X.shape[1])).apply(X)
            assert tree.n_leaves == len(naive.leaves) > 2
            for index, leaf in enumerate(naive.leaves):
                assert np.flatnonzero(leaves == index).tolist() == leaf.rows.tolist()
            assert tree.leaves.mean == pytest.approx([leaf.value for leaf in naive.leaves], 1e-9)
            assert tree.leaves.n_rows.tolist() == np.bincount(leaves).tolist()
            assert tree.leaves.weight == pytest.approx(np.bincount(leaves, weights), 1e-12)
            # A penalty on categories rests on the gradients' top 16 bits.
            tolerance = 1e-3 if rules.categorical_indices else 1e-8
            assert sorted(gains) == pytest.approx(sorted(naive.gains), tolerance)
        loss = naive_booster.mean_loss(rules.loss, y, booster.scores()[0], weights)
        assert grown.losses.training == booster.losses().training == pytest.approx(loss, 1e-12)


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_gives_the_naive_trees(loss):
    X, z = table_and_signal(300)
    weights = np.random.default_rng(2).uniform(0.2, 5, 300)
    assert_equals_naive(X, targets_for(LOSSES[loss], z), weights, RULES._replace(loss=LOSSES[loss]))


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_rule_gives_the_naive_trees(variant):
    (X, z), rules = table_and_signal(400), RULES._replace(**VARIANTS[variant])
    assert_equals_naive(X, targets_for(rules.loss, z), None, rules)


def test_weights_that_a_packed_hessian_would_round_away_get_wide_bins():
    (X, y), weights = table_and_signal(3000), np.ones(3000)
    weights[0], y[0] = 2.0**36, 0
    fit = boosted(X, y, RULES, 1, weights=weights)
    (naive,) = naive_booster.naive_round(X, y, weights, np.zeros((3000, 1)), RULES)
    assert form_of(fit.booster) == rounding.WIDE
    assert fit.forest.trees[0].leaves.mean == pytest.approx([own.value for own in naive.leaves])


@pytest.mark.parametrize("loss", ["squared_error", "multiclass_log_loss", "poisson"])
def test_narrow_integers_give_nearly_the_loss_of_wide_ones(loss, monkeypatch):
    (X, z), rules = table_and_signal(4000), RULES._replace(loss=LOSSES[loss])
    wide = boosted(X, targets_for(rules.loss, z), rules, 10)
    monkeypatch.setattr(constants, "NARROW_ROWS", 1)
    narrow = boosted(X, targets_for(rules.loss, z), rules, 10)
    assert (form_of(wide.booster), form_of(narrow.booster)) == (rounding.PACKED, rounding.NARROW)
    assert narrow.booster.losses().training == pytest.approx(wide.booster.losses().training, 1e-3)
    # The first splits are the same, so their leaves are too: they come from wide sums.
    assert narrow.forest.trees[0].leaves.mean.tolist() == wide.forest.trees[0].leaves.mean.tolist()


def test_outliers_make_a_large_table_wide_and_the_rest_is_still_learned(monkeypatch):
    monkeypatch.setattr(constants, "NARROW_ROWS", 1)
    X, y = table_and_signal(2000)
    X[:4], y[:4] = X[0], [1e9, -1e9, 1e9, -1e9]
    fit = boosted(X, y, RULES, 20)
    assert form_of(fit.booster) == rounding.PACKED
    assert np.var((y - fit.scores[:, 0])[4:]) < 0.25 * np.var(y[4:])


@pytest.mark.parametrize("is_narrow", [False, True])
@pytest.mark.parametrize("loss", ["binary_log_loss", "quantile"])
def test_any_number_of_threads_gives_the_same_bits(loss, is_narrow, monkeypatch):
    monkeypatch.setattr(cpu_booster, "_THREAD_SECONDS", 1e-9)
    monkeypatch.setattr(constants, "NARROW_ROWS", 1 if is_narrow else MAX_ROWS)
    X, z = table_and_signal(40_000, 400)
    rules = RULES._replace(loss=LOSSES[loss], max_leaves=20, categorical_indices=(3,), **SAMPLED)
    alone, *teams = (boosted(X, targets_for(rules.loss, z), rules, n_threads=n) for n in (1, 2, 5))
    assert [fit.booster._work.team.n_threads for fit in teams] == [2, 5]
    assert [fit.fingerprint() for fit in teams] == [alone.fingerprint()] * 2


def test_a_cache_of_two_slots_gives_the_same_bits(monkeypatch):
    (X, y), rules = table_and_signal(3000), RULES._replace(max_leaves=40)
    roomy = boosted(X, y, rules)
    monkeypatch.setattr(cache, "_MOST_BYTES_OF_SMALL", 0)
    cramped = boosted(X, y, rules)
    assert cramped.booster._work.cache.n_words < roomy.booster._work.cache.n_words / 10
    assert cramped.fingerprint() == roomy.fingerprint()


@pytest.mark.parametrize("variant", ["plain", "categories", "monotonic", "groups"])
def test_a_sparse_table_gives_the_dense_bits(variant):
    X, y = table_and_signal(1500, 400 if variant == "plain" else 12)
    X = np.column_stack([X[:, :2], X[:, 2] + 500, X[:, 3] * (X[:, 3] < 0), X[:, 4]])
    X[3:, 0] *= variant != "groups"  # It then has too few entries to be searched.
    rules, rows = RULES._replace(**VARIANTS[variant], **SAMPLED), np.flatnonzero(y < 2)
    dense, sparse = (boosted(own, y, rules, 6, rows=rows) for own in (X, from_scipy(csr_array(X))))
    assert sparse.fingerprint() == dense.fingerprint()


def test_rows_that_are_not_fitted_change_nothing():
    (X, y), rules = table_and_signal(900, 400), RULES._replace(**SAMPLED)
    rows, weights = np.flatnonzero(X[:, 0] < 150), 1 + np.arange(900.0) % 3
    among_others = boosted(X, y, rules, rows=rows, weights=weights)
    alone = boosted(X[rows], y[rows], rules, weights=weights[rows])
    assert among_others.fingerprint() == alone.fingerprint()


@pytest.mark.parametrize("max_leaves", [8, 300])
def test_scores_are_the_bits_that_a_prediction_gives(max_leaves):
    (X, z), (others, other_z) = table_and_signal(2500, 600), table_and_signal(1100, 700, seed=1)
    loss = LOSSES["multiclass_log_loss"]
    rules = RULES._replace(loss=loss, max_leaves=max_leaves, min_samples_leaf=1, **SAMPLED)
    rules = rules._replace(categorical_indices=(3,), category_penalty=0.0, learning_rate=0.01)
    labels = Labels(targets_for(loss, other_z), np.arange(1100.0), np.zeros((1, 3)))
    fit = boosted(X, targets_for(loss, z), rules, validation=Validation(others, labels))
    training, held_out = fit.booster.scores()
    assert max(fit.forest.n_leaves) == max_leaves
    np.testing.assert_array_equal(training, fit.predict(X))
    np.testing.assert_array_equal(held_out, fit.predict(others))
    expected = naive_booster.mean_loss(loss, labels.y, held_out, labels.weights)
    assert fit.rounds[-1].losses.validation == pytest.approx(expected, 1e-12)


def test_another_booster_goes_on_with_the_same_bits():
    (X, y), rules = table_and_signal(500), RULES._replace(**SAMPLED)
    second = booster_of(X, y, rules, scores=boosted(X, y, rules, 2).scores)
    second.grow(range(2, 5))
    np.testing.assert_array_equal(second.scores()[0], boosted(X, y, rules, 5).scores)


def test_draws_take_their_fractions_of_rows_and_features():
    X, y = table_and_signal(2000)
    fit = boosted(X, y, RULES._replace(subsample=0.25, max_features=0.01, max_leaves=2), 40)
    seen = [tree.leaves.n_rows.sum() for tree in fit.forest.trees]
    assert np.mean(seen) == pytest.approx(500, abs=15) and len(set(seen)) > 10
    assert {int(tree.features[0]) for tree in fit.forest.trees} == {0, 1, 2, 3, 4}


def test_a_round_that_sees_no_row_adds_nothing():
    for loss in LOSSES["squared_error"], LOSSES["quantile"]:
        fit = boosted(*table_and_signal(20), RULES._replace(loss=loss, subsample=1e-9))
        assert fit.forest.n_leaves == [1, 1, 1] and not fit.scores.any()


def test_equal_residuals_are_one_leaf_whatever_they_weigh():
    X, weights = table_and_signal(500)[0], np.random.default_rng(0).uniform(0.1, 3, 500)
    fit = boosted(X, np.full(500, 0.7), RULES, weights=weights)
    assert fit.forest.n_leaves == [1, 1, 1]
    assert fit.scores == pytest.approx(0.7 * (1 - 0.7**3), 1e-12)


@pytest.mark.parametrize("is_narrow", [False, True])
@pytest.mark.parametrize(("y_unit", "weight_unit"), [(1e-120, 1e-7), (3e70, 1e90), (1, 1e-280)])
def test_units_change_the_model_only_by_rounding(y_unit, weight_unit, is_narrow, monkeypatch):
    monkeypatch.setattr(constants, "NARROW_ROWS", 1 if is_narrow else MAX_ROWS)
    (X, y), weights = table_and_signal(500), 1 + np.arange(500.0) % 4
    plain = boosted(X, y, RULES._replace(min_hessian=0.0), weights=weights)
    scaled = boosted(X, y * y_unit, RULES._replace(min_hessian=0.0), weights=weights * weight_unit)
    assert scaled.scores / y_unit == pytest.approx(plain.scores, 1e-9)
    loss = scaled.booster.losses().training / y_unit**2
    assert loss == pytest.approx(plain.booster.losses().training, 1e-9)


@pytest.mark.parametrize("loss", ["squared_error", "binary_log_loss", "quantile"])
def test_constraints_hold_exactly(loss, monkeypatch):
    monkeypatch.setattr(constants, "NARROW_ROWS", 1)
    X, z = table_and_signal(1500)
    rules = RULES._replace(loss=LOSSES[loss], signs=SIGNS, max_leaves=30, learning_rate=0.8)
    fit = boosted(X, targets_for(rules.loss, z), rules, 8)
    for feature in np.flatnonzero(SIGNS):
        grid = X[:100, None].repeat(12, axis=1)
        grid[..., feature] = np.arange(-4, 8)
        rises = np.diff(fit.predict(grid.reshape(-1, 5)).reshape(100, 12)) * SIGNS[feature]
        assert rises.min() >= 0 and (feature != 0 or rises.max() > 0)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_median_moves_though_most_residuals_tie(sign):
    x = np.arange(200.0)[:, None]
    y = sign * 10.0 * (x[:, 0] >= 160)
    fit = boosted(x, y, RULES._replace(loss=LOSSES["absolute_error"], learning_rate=1.0), 1)
    assert fit.scores[:, 0].tolist() == y.tolist() and fit.booster.losses().training == 0


def test_scores_that_overflow_are_an_error():
    with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
        boosted(*table_and_signal(100), RULES._replace(learning_rate=1e150), 5)


@pytest.mark.skipif(os.name != "posix", reason="It sends a signal.")
def test_an_interrupt_stops_the_team_in_the_middle_of_a_call(monkeypatch):
    monkeypatch.setattr(cpu_booster, "_THREAD_SECONDS", 1e-9)
    monkeypatch.setattr(cpu_booster, "_CALL_SECONDS", 1e-9)
    booster = booster_of(*table_and_signal(50_000), RULES._replace(max_leaves=2), n_threads=2)
    booster.rounds_at_once, before = 300_000, set(threading.enumerate())  # Minutes of work.
    timer = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        booster.grow(range(300_000))
    timer.join()
    assert set(threading.enumerate()) <= before


def test_the_leader_works_alone_if_no_thread_can_start(monkeypatch):
    monkeypatch.setattr(cpu_booster, "_THREAD_SECONDS", 1e-9)
    monkeypatch.setattr(cpu_booster, "_CALL_SECONDS", 1e-9)
    X, y = table_and_signal(20_000)
    booster = booster_of(X, y, RULES, n_threads=3)

    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    booster.grow(range(3))
    np.testing.assert_array_equal(booster.scores()[0], boosted(X, y, RULES).scores)


@pytest.mark.parametrize("n_rows, n_threads", [(1000, 1), (100_000, 8)])
def test_threads_join_only_a_table_that_has_work_for_them(n_rows, n_threads):
    X = np.random.default_rng(0).normal(size=(n_rows, 10))
    booster = booster_of(X, X[:, 0], RULES._replace(max_leaves=31), n_threads=8)
    assert booster._work.team.n_threads == n_threads
