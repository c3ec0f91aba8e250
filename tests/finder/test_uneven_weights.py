"""Weights and hessians that lie too far apart for integer sums, against exact arithmetic."""

from decimal import localcontext

import numpy as np
import pytest

from gpuforest import SplitFinder, find_best_split
from tests.finder.test_partition import CRITERIA, both_modes, each_criterion
from tests.support import oracle
from tests.support.finder_jobs import exact


def make_rows(seed, criterion):
    """Heavy rows of one target, among others that are lighter by many powers of ten."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 5, (24, 2)) * np.where(rng.random((24, 2)) < 0.1, np.nan, 1)
    y = rng.permutation(24) % 3
    w = np.where(y == seed % 3, 1, 10.0 ** -rng.choice([12, 30])) * rng.lognormal(0, 3, 24)
    if criterion == "newton":
        return X, rng.normal(size=24), np.where(X[:, 1] == 4, 1e-25 * w, w) * (X[:, 0] != 0)
    return X, y, w


def exact_scores(X, y, w, criterion):
    with np.errstate(all="ignore"):
        sides = [split.goes_left for split in oracle.candidates(X, y, w, criterion)]
    return [sum(exact(y[side], w[side], criterion)[0] for side in (left, ~left)) for left in sides]


@pytest.fixture(autouse=True)
def many_digits():
    with localcontext(prec=90):
        yield


@each_criterion
@both_modes
def test_every_node_is_right(criterion, max_bins):
    for seed in range(3):
        X, y, w = make_rows(seed, criterion)
        finder = SplitFinder(X, max_bins=max_bins, device="cpu")
        part = finder.partition(y, sample_weight=w, criterion=criterion)
        for _ in range(3):
            leaves, splits = part.leaves(), part.best_splits()
            for node, split in zip(splits.node, splits, strict=True):
                rows = leaves == node
                check(split, X[rows], y[rows], w[rows], criterion)
            part.split(splits)
        for node in np.unique(leaves := part.leaves()):
            _, value = exact(y[leaves == node], w[leaves == node], criterion)
            assert part.predict()[leaves == node][0] == pytest.approx(np.float64(value), 1e-9)


def check(split, X, y, w, criterion):
    lowest, (before, _) = min(exact_scores(X, y, w, criterion)), exact(y, w, criterion)
    left = oracle.goes_left(X[:, split.feature], split.threshold, split.missing_left)
    (on_left, value_left), (on_right, value_right) = (
        exact(y[side], w[side], criterion) for side in (left, ~left)
    )
    found = float(on_left + on_right), split.score, split.gain
    expected = float(lowest), float(lowest), float(before - lowest)
    assert found == pytest.approx(expected, abs=1e-5 * float(abs(before) + abs(lowest)) + 1e-40)
    assert split.n_left == left.sum()
    weights = split.weight_left, split.weight_right
    np.testing.assert_allclose(weights, (w[left].sum(), w[~left].sum()), rtol=2e-5)
    values = np.float64([value_left, value_right])
    np.testing.assert_allclose([split.value_left, split.value_right], values, 2e-5, 2e-5)


@each_criterion
def test_every_threshold_is_right(criterion):
    X, y, w = make_rows(1, criterion)
    scores = SplitFinder(X).score_thresholds(y, sample_weight=w, criterion=criterion)
    expected = np.float64(exact_scores(X, y, w, criterion))
    np.testing.assert_allclose(scores.score[scores.score < np.inf], expected, rtol=1e-6)
    splits = zip(scores.feature, scores.threshold, scores.missing_left, strict=True)
    weights = [w[oracle.goes_left(X[:, feature], *split)].sum() for feature, *split in splits]
    np.testing.assert_allclose(scores.weight, weights, rtol=1e-12)


@each_criterion
@both_modes
def test_a_gpu_gives_the_bits_of_the_cpu(cuda, criterion, max_bins):
    X, y, w = make_rows(CRITERIA.index(criterion), criterion)
    found = []
    for device in "cpu", cuda:
        finder = SplitFinder(X, max_bins=max_bins, device=device)
        options = {"sample_weight": w, "criterion": criterion}
        part, seen = finder.partition(y, **options), [finder.best_split(y, **options)]
        for mask in [[True, False]], [[False, True], [True, True]]:
            part.split(splits := part.best_splits(features=mask[: part.n_nodes]))
            seen += splits
        scores = finder.score_thresholds(y, **options).score
        found.append((repr(seen), part.predict().tobytes(), scores.tobytes()))
    assert found[0] == found[1]


def test_tiny_hessians_give_their_own_split_and_steps(device):
    y, hessians = [1, 0.5, -0.5, -0.9], [1e-22, 0.25, 0.25, 1e-25]
    options = {"sample_weight": hessians, "criterion": "newton", "device": device}
    split = find_best_split(range(4), y, **options)
    assert (split.threshold, split.weight_right, split.value_right) == (2.5, 1e-25, 0.9 / 1e-25)
    assert find_best_split(range(4), y, min_weight_leaf=1e-23, **options).threshold == 0.5
    assert find_best_split(range(4), y, min_samples_leaf=2, **options).threshold == 1.5


def test_a_side_of_tiny_weights_has_its_own_probabilities():
    weights = [1, 1, 1e-20, 1e-25]
    split = find_best_split([0, 0, 1, 1], [0, 1, 0, 1], criterion="gini", sample_weight=weights)
    assert split.value_right == pytest.approx((1 - 1e-5, 1e-5), rel=1e-4)


def test_a_mean_count_that_tiny_weights_make_keeps_its_digits():
    finder, y = SplitFinder([0, 0, 1, 1]), [0, 3, 5, 7]
    part = finder.partition(y, sample_weight=[1, 1e-30, 1, 1], criterion="poisson")
    part.split(splits := part.best_splits())
    np.testing.assert_allclose([splits.value_left[0], part.predict()[0]], 3e-30, rtol=1e-12)


@pytest.mark.parametrize("light", [2e-12, 1e-310])
def test_leaves_of_any_weights_have_their_means(device, light):
    weights = [1, 1, 1, light] if light > 1e-300 else [1, 1, light, 3 * light]
    part = SplitFinder([0, 0, 1, 1], device=device).partition([0, 1, 5, 6], sample_weight=weights)
    part.split(part.best_splits())
    expected = np.average([5, 6], weights=weights[2:])
    assert part.predict()[3] == part.to_tree().predict([[1]]) == pytest.approx(expected, 1e-13)
