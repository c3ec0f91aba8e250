"""The split finder finds in a sparse table what it finds in the dense one."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest import SplitFinder, find_best_split
from tests.estimators.test_sparse import always_sparse, awkward, classes, target  # noqa: F401

SHAPES = {"gini": classes(4), "entropy": classes(3), "poisson": np.abs}
RARE = (
    pytest.param(name, marks=pytest.mark.slow) for name in ("std", "entropy", "poisson", "newton")
)


def assert_same(one, other):
    for field in dataclasses.fields(one):
        if field.compare and field.name != "schema":
            np.testing.assert_equal(
                getattr(one, field.name), getattr(other, field.name), field.name
            )


def finders(X, **settings):
    return [SplitFinder(table, **settings) for table in (sparse.csc_array(X), X)]


@pytest.mark.parametrize("criterion", ["squared_error", "gini", *RARE])
@pytest.mark.parametrize("seed", range(6))
def test_searches_and_partitions_equal_those_of_the_dense_table(criterion, seed):
    rng = np.random.default_rng(seed)
    X = awkward(rng, 900, (np.float64, np.float32)[seed // 3])
    y = SHAPES.get(criterion, np.asarray)(target(rng, X))
    weights = [None, rng.choice([0, 0.5, 9], len(X)), 10.0 ** rng.integers(-20, 20, len(X))][
        seed // 2
    ]
    rows = rng.integers(0, len(X), rng.choice([40, 600])) if seed % 2 else None
    given, nodes = (
        {"criterion": criterion, "sample_weight": weights, "rows": rows},
        rng.integers(-1, 7, len(X)),
    )
    ours, theirs = finders(X, max_bins=(255, None, 7, 300)[seed % 4], device="cpu")
    assert_same(ours.score_thresholds(y, **given), theirs.score_thresholds(y, **given))
    assert repr(ours.best_splits(y, nodes, **given)) == repr(theirs.best_splits(y, nodes, **given))
    parts = ours.partition(y, **given), theirs.partition(y, **given)
    for _ in range(5):
        found = [part.best_splits(min_samples_leaf=2) for part in parts]
        assert repr(list(found[0])) == repr(list(found[1]))
        for part, splits in zip(parts, found, strict=True):
            part.split(splits)
    assert parts[0].n_nodes > 3
    assert_array_equal(parts[0].leaves(), parts[1].leaves())
    assert_array_equal(parts[0].predict(), parts[1].predict())


def test_one_call_and_its_routing_on_every_device(device):
    rng = np.random.default_rng(0)
    X = awkward(rng, 300)
    y, (ours, theirs) = target(rng, X), finders(X, device=device)
    split = find_best_split(sparse.coo_matrix(X), y, device=device)
    assert repr(split) == repr(ours.best_split(y)) == repr(theirs.best_split(y))
    assert_array_equal(ours.goes_left(split, sparse.csr_array(X)), theirs.goes_left(split, X))


def test_threads_share_a_table_too_large_to_be_made_dense():
    rng, n = np.random.default_rng(0), 300_000
    columns, y = rng.integers(0, n, n), rng.random(n)
    X = sparse.csr_array((np.ones(n), columns, np.arange(n + 1)), (n, n))
    y[columns == columns[-1]] += 100
    assert SplitFinder(X, n_jobs=2).best_split(y).feature == columns[-1]
