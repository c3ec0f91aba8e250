"""Where a booster starts and where it stops, with numbers worked out by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuforest.core.losses import Loss, LossKind
from gpuforest.fit.boosting.baseline import baseline_of
from gpuforest.fit.boosting.stopping import EarlyStopping, Scores

Y, WEIGHTS = np.array([1.0, 2.0, 4.0, 9.0]), np.array([4.0, 2.0, 1.0, 1.0])


@pytest.mark.parametrize(
    "loss, weights, score, hessian",
    [
        (Loss(LossKind.SQUARED_ERROR), None, 4, 1),
        (Loss(LossKind.SQUARED_ERROR), WEIGHTS, 21 / 8, 1.5),
        (Loss(LossKind.ABSOLUTE_ERROR), None, 3, 1),
        (Loss(LossKind.ABSOLUTE_ERROR), WEIGHTS, 1.5, 1.5),
        (Loss(LossKind.QUANTILE, quantile=0.8), WEIGHTS, 4, 1.5),
        (Loss(LossKind.POISSON), None, np.log(4), 4),
        (Loss(LossKind.GAMMA), None, np.log(4), 1),
        (Loss(LossKind.TWEEDIE, power=1.5), None, np.log(4), 2),
    ],
)
def test_a_regressor_starts_at_the_best_constant(loss, weights, score, hessian):
    baseline = baseline_of(loss, Y, weights, n_classes=0)
    assert_allclose([*baseline.scores, baseline.min_hessian], [score, hessian / 1000])


def test_a_classifier_starts_at_the_frequencies_of_its_classes():
    two = baseline_of(Loss(LossKind.BINARY_LOG_LOSS), np.array([0.0, 0, 0, 1]), None, 2)
    assert_allclose([*two.scores, two.min_hessian], [-np.log(3), 3 / 16 / 1000])
    three = baseline_of(Loss(LossKind.MULTICLASS_LOG_LOSS), np.array([0.0, 1, 2, 2]), WEIGHTS, 3)
    assert_allclose(np.exp(three.scores) / np.exp(three.scores).sum(), [0.5, 0.25, 0.25])


def stopping_after(first, later, earlier=(), keeps_ties=False):
    earlier = [Scores(0.0, score) for score in earlier]
    stopping = EarlyStopping(earlier, Scores(0.0, first), 2, 0.1, keeps_ties)
    for score in later:
        stopping.add(Scores(0.0, score))
    return stopping


def test_a_gain_under_the_tolerance_is_kept_but_wins_no_more_rounds():
    stopping = stopping_after(-9, [-5, -4.95, -4, -3.95, -4.5])
    assert (stopping.best_round, stopping.last_round) == (4, 5)
    assert stopping.curves()[1].tolist() == [-9, -5, -4.95, -4, -3.95]


@pytest.mark.parametrize("keeps_ties, best_round", [(False, 1), (True, 3)])
def test_a_tie_wins_no_more_rounds(keeps_ties, best_round):
    stopping = stopping_after(-9, [-5, -6, -5], keeps_ties=keeps_ties)
    assert (stopping.best_round, stopping.last_round) == (best_round, 3)


def test_a_warm_start_goes_on_with_its_plateau_but_ignores_the_scores_of_other_rows():
    assert stopping_after(-4.95, [], earlier=[-9, -5]).last_round == 3
    assert stopping_after(-4.95, [], earlier=[-2, -1]).last_round == 4


def test_an_undefined_score_is_beaten_by_any_other_and_beats_none():
    assert stopping_after(np.nan, [-5, np.nan]).best_round == 1
