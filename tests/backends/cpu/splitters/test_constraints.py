"""Growth under monotonic constraints: equal bits, and the best allowed split at every node."""

import numpy as np
import pytest

from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda.runtime.layout import TILE
from gpuforest.backends.protocol import Rules, Targets
from gpuforest.backends.sampling import random_choices
from gpuforest.core.criteria import CRITERIA
from tests.backends.test_backends import differences, each_early_stop, make_job, mostly_slow
from tests.support import oracle

TASKS = [("squared_error", 0), ("std", 0), ("poisson", 0), ("gini", 2), ("entropy", 2)]
each_task = mostly_slow(TASKS)
each_splitter = pytest.mark.parametrize("is_random", [False, True], ids=["best", "random"])


def constrained_job(seed, n_rows, criterion, n_classes, **rules):
    """Return a job as `make_job` does, in which features take turns to rise, be free and fall."""
    X, targets, rules, max_bins = make_job(seed, n_rows, criterion, n_classes, **rules)
    signs = np.resize(np.roll([1, 0, -1], seed), X.shape[1]).astype(np.int8)
    return X, targets, rules._replace(signs=signs), max_bins


@each_task
@each_splitter
def test_forests_are_equal(cuda, criterion, n_classes, is_random):
    for seed, n_rows in enumerate([2, 33, 255, 500, 700, TILE + 1], 10 * len(criterion)):
        job = constrained_job(seed, n_rows, criterion, n_classes, is_random=is_random)
        assert not differences(job, n_trees=1), (seed, n_rows)


@pytest.mark.slow
@each_task
@each_splitter
def test_forests_are_equal_on_many_more_jobs(cuda, criterion, n_classes, is_random):
    for seed in range(1000, 1040):
        n_rows = int(np.random.default_rng(seed).choice([200, 600, 1500, 5000]))
        job = constrained_job(seed, n_rows, criterion, n_classes, is_random=is_random)
        assert not differences(job), seed


@each_splitter
def test_the_number_of_threads_does_not_matter(is_random):
    for seed in range(3):
        job = constrained_job(seed, 30_000, "squared_error", 0, is_random=is_random)
        assert not differences(job, CpuBackend(3), n_trees=1), seed


@each_task
@pytest.mark.parametrize("is_weighted", [False, True])
def test_every_node_takes_the_oracles_best_allowed_split(criterion, n_classes, is_weighted):
    check_tree(criterion, n_classes, is_weighted)


@each_task
@each_early_stop
def test_the_oracle_notices_a_tree_that_stops_early(criterion, n_classes, fault):
    with pytest.raises(AssertionError, match="had an allowed split"):
        check_tree(criterion, n_classes, False, **fault)


def check_tree(criterion, n_classes, is_weighted, **fault):
    """Compare every node of a tree with the oracle. `fault` changes the rules behind its back."""
    rng, signs = np.random.default_rng(n_classes), np.array([1, -1, 0, 1], np.int8)
    X = rng.integers(0, 12, (600, 4)).astype(float)
    y = np.sin(X / 2) @ [1, 1, 1, 0] + X @ [0.2, -0.2, 0, 0] + rng.normal(size=600)
    y, X[::7, 0] = (y > 0.5).astype(float) if n_classes else y - y.min() + 0.1, np.nan
    w, backend = rng.uniform(0.1, 5, 600) if is_weighted else np.ones(600), CpuBackend(1)
    targets = Targets(y, n_classes, weights=w if is_weighted else None)
    rules = Rules(CRITERIA[criterion], 4, 7, 2, 3, 0.0, signs=signs)
    table, seeds = backend.quantize(X, 255), random_choices.tree_seeds(0, 0, 1)
    (tree,) = backend.grow(table, targets, rules._replace(**fault), seeds)
    features, bounds, n_refused = iter(tree.features), [(-np.inf, np.inf)], 0
    nodes = zip(oracle.walk(tree, X, np.arange(600)), oracle.depths(tree), strict=True)
    for (rows, left), depth in nodes:
        (lower, upper), own_y, own_w = bounds.pop(), y[rows], w[rows]

        def margin(sign, left, y=own_y, w=own_w, lower=lower, upper=upper):
            """Return by how much a split is allowed, and the middle of its sides' means."""
            means = [np.average(y[side], weights=w[side]) for side in (left, ~left)]
            low, high = means[:: sign or 1]
            return min(low - lower, high - low, upper - high) if sign else 1, np.mean(means)

        def sign_of(feature, left, rows=rows):
            """Return a split's constraint. One of missing values from all others has none."""
            return 0 if (left != np.isnan(X[rows, feature])).all() else signs[feature]

        splits = list(oracle.candidates(X[rows], own_y, own_w, criterion, 3))
        margins = (
            margin(sign_of(split.feature, split.goes_left), split.goes_left)[0] for split in splits
        )
        allowed = [split.score for split, own in zip(splits, margins, strict=True) if own > 1e-9]
        if isinstance(left, int):
            oracle.check_leaf(own_y, depth == rules.max_depth, allowed)
            continue
        score = sum(oracle.error(own_y[side], own_w[side], criterion) for side in (left, ~left))
        slack, middle = margin(sign := sign_of(next(features), left), left)
        assert slack > -1e-9
        assert score <= min(allowed, default=np.inf) + 1e-6 * oracle.error(own_y, own_w, criterion)
        n_refused += min(split.score for split in splits) < score - 1e-6
        bounds += [(middle, upper), (lower, middle)][::sign] if sign else [(lower, upper)] * 2
    assert n_refused > 3
