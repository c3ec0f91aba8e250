"""Random splits: the back ends give the same bits, and each node takes the best of its trials."""

import numpy as np
import pytest
from scipy import sparse, stats

from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.splitters.random.scratch import TILE_VALUES
from gpuforest.backends.cuda.runtime.layout import TILE
from gpuforest.backends.protocol import Rules, Targets
from gpuforest.backends.sampling import random_choices
from gpuforest.core.constants import MAX_ROWS
from gpuforest.core.criteria import CRITERIA
from gpuforest.core.sparse import from_scipy
from gpuforest.model.thresholds import survive_float32
from tests.backends.test_backends import TASKS, differences, each_early_stop, make_job, mostly_slow
from tests.support import oracle

each_task = mostly_slow(TASKS)


def random_rules(criterion="squared_error", max_features=1, max_depth=MAX_ROWS, min_leaf=1):
    return Rules(CRITERIA[criterion], max_features, max_depth, 2, min_leaf, 0.0, is_random=True)


def grow(X, targets, rules, n_trees=1):
    backend, seeds = CpuBackend(1), random_choices.tree_seeds(0, 0, n_trees)
    return list(backend.grow(backend.quantize(X, 255), targets, rules, seeds))


@each_task
def test_forests_are_equal_around_a_warp_a_block_and_a_tile(cuda, criterion, n_classes):
    for seed, n_rows in enumerate([1, 2, 33, 255, 256, 257, 600, TILE + 1], 100 * n_classes):
        job = make_job(seed, n_rows, criterion, n_classes, is_random=True)
        assert not differences(job, n_trees=1), (seed, n_rows)


@pytest.mark.slow
@each_task
def test_forests_are_equal_on_many_more_jobs(cuda, criterion, n_classes):
    for seed in range(1000, 1060):
        n_rows = int(np.random.default_rng(seed).choice([200, 600, 1500, 5000]))
        assert not differences(make_job(seed, n_rows, criterion, n_classes, is_random=True)), seed


@pytest.mark.parametrize(("criterion", "n_classes"), [("squared_error", 0), ("gini", 3)])
@pytest.mark.parametrize(("n_features", "max_features"), [(17, 17), (35, 35), (35, 33), (21, 1)])
def test_forests_are_equal_with_many_features(cuda, criterion, n_classes, n_features, max_features):
    rng = np.random.default_rng(max_features)
    X = oracle.awkward_table(rng, 400, n_features, np.float32)
    if max_features == 1:
        X[:, 2:] = 1  # So that nodes draw on, past a whole group.
    y = rng.integers(3, size=400) + rng.random(400) * (not n_classes)
    rules = random_rules(criterion, max_features, max_depth=6)
    assert not differences((X, Targets(y, n_classes), rules, 255), n_trees=1)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_features", [30, 40], ids=["gathered", "in place"])
def test_a_large_table_gives_the_same_trees_however_it_is_read(n_classes, dtype, max_features):
    """The root overflows the tile. The sparse search shares none of the loops that read values."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 9, (70_000, 40)).astype(dtype) * (rng.random((70_000, 40)) < 0.3)
    X[:, :3], X[rng.random(len(X)) < 0.1, 2:5] = rng.normal(size=(len(X), 3)), np.nan
    assert len(X) * 30 > TILE_VALUES
    targets = Targets((np.nan_to_num(X[:, :6]).sum(axis=1) // 2 % 3).astype(float), n_classes)
    rules = random_rules("gini" if n_classes else "squared_error", max_features, max_depth=5)
    backend, seeds = CpuBackend(2), random_choices.tree_seeds(0, 0, 1)
    tree, *others = (
        next(backend.grow(backend.quantize(table, 255, rules), targets, rules, seeds))
        for table in (from_scipy(sparse.csr_array(X)), X, np.asfortranarray(X))
    )
    assert tree.n_leaves > 8
    for other in others:
        assert tree.internal_nodes.tobytes() == other.internal_nodes.tobytes()
    leaves = [rows for rows, at in oracle.walk(tree, X, np.arange(len(X))) if isinstance(at, int)]
    assert list(map(len, leaves)) == tree.leaves.n_rows.tolist()


@pytest.mark.parametrize("n_rows", [50, 1000])
def test_thresholds_are_uniform_in_value_and_missing_values_take_either_side(n_rows):
    x = np.append(np.geomspace(3, 1003, n_rows), np.nan)
    trees = grow(x[:, None], Targets(np.arange(n_rows + 1.0), 0), random_rules(max_depth=1), 2000)
    internal_nodes = np.concatenate([tree.internal_nodes for tree in trees])
    assert stats.kstest(internal_nodes["threshold"], stats.uniform(3, 1000).cdf).pvalue > 0.01
    assert stats.binomtest(int(internal_nodes["test"].sum()), len(trees)).pvalue > 0.01
    assert survive_float32(internal_nodes["threshold"]).all()


def fraction_of(seed, feature):
    """Return the fraction of a feature's range at which the root of this seed's tree splits it."""
    return int(random_choices.hashes(int(~seed), 2 + feature, 3 + feature)[0]) / 2**64


@each_task
def test_a_root_takes_the_best_of_its_features_splits(criterion, n_classes):
    rng = np.random.default_rng(n_classes)
    X, w = rng.normal(size=(300, 11)), rng.uniform(0.1, 5, 300)
    y = np.exp(oracle.signal(rng, X) / 2)
    y = (y.argsort().argsort() * n_classes // 300).astype(float) if n_classes else y
    y = np.exp(y) if criterion == "poisson" else y
    trees = grow(X, Targets(y, n_classes, weights=w), random_rules(criterion, 11, 1), 20)
    for tree, seed in zip(trees, random_choices.tree_seeds(0, 0, 20), strict=True):
        splits = X.min(axis=0) + np.ptp(X, axis=0) * [fraction_of(seed, j) for j in range(11)]
        errors = [
            sum(oracle.error(y[side], w[side], criterion) for side in (left, ~left))
            for left in (splits >= X).T
        ]
        assert tree.features[0] == np.argmin(errors)
        assert tree.internal_nodes["threshold"][0] == pytest.approx(
            splits[tree.features[0]], abs=1e-6
        )


@each_task
def test_no_leaf_of_a_full_tree_has_an_allowed_split(criterion, n_classes):
    check_leaves(criterion, n_classes)


@each_task
@each_early_stop
def test_the_oracle_notices_a_tree_that_stops_early(criterion, n_classes, fault):
    with pytest.raises(AssertionError, match="had an allowed split"):
        check_leaves(criterion, n_classes, **fault)


def check_leaves(criterion, n_classes, **fault):
    """Compare the leaves of a tree with the oracle. `fault` changes the rules behind its back."""
    rng = np.random.default_rng(n_classes)
    X, w = oracle.awkward_table(rng, 400, 7), rng.uniform(0.1, 5, 400)
    y = rng.integers(n_classes or 9, size=400) + float(not n_classes)
    X[200:] = X[:200]  # Some leaves must then hold different targets.
    (tree,) = grow(X, Targets(y, n_classes, weights=w), random_rules(criterion)._replace(**fault))
    for rows, leaf in oracle.walk(tree, X, np.arange(400)):
        if isinstance(leaf, int):
            splits = oracle.candidates(X[rows], y[rows], w[rows], criterion)
            oracle.check_leaf(y[rows], False, splits)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_features", [1, 7])
def test_a_full_tree_parts_all_rows_that_differ(dtype, max_features):
    rng = np.random.default_rng(1)
    X = oracle.awkward_table(rng, 1500, 7, dtype)
    X[:, [0, 2, 3]] = np.where(X[:, [0, 2, 3]] > 1, np.nan, 1)  # One value, or missing.
    (tree,) = grow(X, Targets(rng.random(1500), 0), random_rules(max_features=max_features))
    for rows, leaf in oracle.walk(tree, X, np.arange(1500)):
        if isinstance(leaf, int):
            assert len(rows) == tree.leaves.n_rows[leaf]
            np.testing.assert_array_equal(X[rows], X[rows[:1].repeat(len(rows))])


def test_an_infinite_value_is_split_off_alone():
    x = np.concatenate([[-np.inf], np.arange(1000.0), [np.inf]])
    (tree,) = grow(x[:, None], Targets(np.arange(1002.0), 0), random_rules(max_depth=2))
    assert tree.leaves.n_rows.tolist() == [1, 1000, 1]
