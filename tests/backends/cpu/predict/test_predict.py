"""Both ways of walking trees on the CPU reach the leaves that plain comparisons reach."""

import gc
import weakref

import numba
import numpy as np
import pytest

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.backends.cpu.data.matrix import view_matrix
from gpuforest.backends.cpu.predict import leaf_sums, packed
from gpuforest.backends.cpu.predict.walk import N_WALKERS, WALK_SHAPE, lay_out
from gpuforest.core.intrinsics import keep_alive, pointers
from tests.support import oracle


def rows_beside_thresholds(rng, forest, dtype, n_rows):
    """Return rows whose values are thresholds, or the nearest float32 or float64 on either side."""
    internal_nodes = np.concatenate([tree.internal_nodes for tree in forest.trees])
    columns = []
    for feature in range(forest.n_features):
        splits = np.append(
            internal_nodes["threshold"][internal_nodes["test"] // 2 == feature], [0.0, -0.0]
        )
        near = [
            np.nextafter(splits.astype(kind), kind(end))
            for kind in (np.float32, np.float64)
            for end in (-np.inf, np.inf)
        ]
        pool = np.concatenate([splits, splits.astype(np.float32), *near, [np.inf, -np.inf]])
        columns.append(rng.choice(pool, n_rows).astype(dtype))
    return np.column_stack(columns)


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("n_classes", [0, 1, 2, 3, 4, 7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("thresholds", ["as fitted", "float32"])
def test_packed_and_stored_trees_route_rows_beside_thresholds_exactly(
    monkeypatch, n_classes, dtype, missing, thresholds
):
    rng = np.random.default_rng(n_classes)
    X = oracle.awkward_table(rng, 600, 6)
    y = oracle.signal(rng, X)
    X = np.column_stack([X, y * 1e-45, y * 1e60, 1 + y * 1e-9])  # Which float32 cannot tell apart.
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    y = rng.integers(n_classes, size=len(y)) if n_classes else rng.random(len(y))
    forest = kind(5, min_samples_leaf=3, random_state=0, device="cpu").fit(X, y)._fitted.forest
    for tree in forest.trees if thresholds == "float32" else ():  # As many midpoints are.
        tree.internal_nodes["threshold"] = tree.internal_nodes["threshold"].astype(np.float32)
    rows = rows_beside_thresholds(rng, forest, dtype, 1003)
    rows[rng.random(rows.shape) < missing] = np.nan

    expected = np.empty((5, len(rows)), int)
    for tree, leaves in zip(forest.trees, expected, strict=True):
        for members, leaf in oracle.walk(tree, rows.astype(np.float64), np.arange(len(rows))):
            if isinstance(leaf, int):
                leaves[members] = leaf
    predictions = []
    monkeypatch.setattr(leaf_sums, "_FEW_LEAVES", 1)  # So that batches of trees share memory.
    for packs in (False, True):
        monkeypatch.setattr(leaf_sums, "_gains_by_packing", lambda *_, packs=packs: packs)
        for layout in (rows, np.asfortranarray(rows)):
            np.testing.assert_array_equal(leaf_sums.apply(forest, layout, 2), expected)
            predictions.append(leaf_sums.predict(forest, layout, 2).tobytes())
    assert len(set(predictions)) == 1


@numba.njit
def count_unsure(nodes, matrix, n_rows, data, words):
    keys, walk = packed.fill_keys(matrix, 0, n_rows, 1, pointers(data)), lay_out(words)
    packed.find_leaves(pointers(nodes), 1, keys, 0, n_rows, walk)
    n_unsure = 0
    for i in range(n_rows):
        n_unsure += walk.leaves[i] == packed.UNSURE
    keep_alive(words)
    return n_unsure


@pytest.mark.parametrize(("step", "plain_midpoints"), [(0.01, False), (1, False), (1, True)])
def test_rows_on_midpoints_seldom_need_the_slow_walk(step, plain_midpoints):
    grid = (np.arange(-N_WALKERS, N_WALKERS + 1)[:, None] * step).round(2)
    model = RandomForestRegressor(1, bootstrap=False).fit(grid[::2], grid[::2, 0])
    forest, rows = model._fitted.forest, grid[1::2]
    if plain_midpoints:
        forest.trees[0].internal_nodes["threshold"] = (
            forest.trees[0].internal_nodes["threshold"].round(2)
        )
    n_leaves = forest.trees[0].n_leaves
    nodes, starts = np.empty(2 * n_leaves, packed.PACKED_NODE), np.array([0, n_leaves])
    trees = packed.PackedTrees(forest.addresses, starts, 1, nodes, np.empty((0, 1)))
    packed.pack(trees, 0, 1, n_leaves)
    scratch = np.zeros(4 * N_WALKERS, np.uint32), np.zeros(WALK_SHAPE, np.int64)
    assert count_unsure(nodes, view_matrix(rows), len(rows), *scratch) <= 1


def test_a_small_forest_is_packed_once_and_leaves_with_its_model(monkeypatch):
    rng, packings, pack = np.random.default_rng(0), [], packed.pack
    X, y = rng.normal(size=(1000, 4)), rng.integers(3, size=1000)
    model = RandomForestClassifier(3, max_depth=5, random_state=0, device="cpu").fit(X, y)
    row_by_row = np.vstack([model.predict_proba(X[start : start + 100]) for start in (0, 100)])
    monkeypatch.setattr(packed, "pack", lambda *job: packings.append(1) or pack(*job))
    for _ in range(2):
        assert model.apply(X).shape == (1000, 3)
        np.testing.assert_array_equal(model.predict_proba(X)[:200], row_by_row)
    assert len(packings) == 2  # With class probabilities, and without.
    nodes = weakref.ref(leaf_sums._packed_forests[model._fitted.forest][0].nodes)
    del model
    gc.collect()
    assert nodes() is None
