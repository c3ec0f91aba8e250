"""SHAP values and class searches spread their work over blocks, and keep the CPU's bits."""

import dataclasses

import numpy as np
import pytest

from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    SplitFinder,
)
from gpuforest.backends.cuda.data import tree_groups
from gpuforest.backends.cuda.explain import shap
from gpuforest.backends.cuda.predict import predictor
from gpuforest.backends.cuda.runtime.layout import BLOCK, CHUNK, blocks
from gpuforest.core.constants import QUAD
from gpuforest.model.explain.covers import covers_of
from gpuforest.model.explain.junctions import NOT_LISTED, junctions_of
from tests.explain.test_devices import bits
from tests.explain.test_shap import chain, wide_tree
from tests.support.explained_models import each_kind, fitted

# SHAP values


@pytest.fixture(params=["descend_level", "walk_covers"])
def way(request, monkeypatch):
    """The kernel of each way in turn. Even small trees take it, and in many launches."""
    monkeypatch.setattr(shap.ShapByWalks, "would_idle", lambda *_: request.param == "descend_level")
    monkeypatch.setattr(shap, "ENTRIES_PER_LAUNCH", 7)
    monkeypatch.setattr(shap, "TERMS_PER_LAUNCH", 37)
    return request.param


def assert_same_shap_values(model, rows, device):
    expected = model.set_params(device="cpu").shap_values(rows)
    assert bits(model.set_params(device=device).shap_values(rows)) == bits(expected)


def full_tree(n_leaves):
    X = np.random.default_rng(0).random((n_leaves, 3))
    return DecisionTreeRegressor(device="cpu").fit(X, X.sum(axis=1)).set_params(device="cuda"), X


@each_kind
def test_both_ways_give_the_cpus_shap_values(cuda, way, kind):
    assert_same_shap_values(*fitted(kind, n_rows=3), cuda)


@pytest.mark.parametrize("make", [wide_tree, lambda: chain(40)], ids=["two passes", "chain"])
def test_both_ways_give_the_cpus_shap_values_with_many_points(cuda, way, make):
    assert_same_shap_values(*make(), cuda)


@pytest.mark.parametrize("room", [1, 12_000, 2**29])
def test_unlike_trees_may_be_launched_in_any_groups(emulator, monkeypatch, way, room):
    """The trees differ in their depths and their features, and some are a single leaf."""
    rng = np.random.default_rng(0)
    X, y = rng.random((14, 9)), np.array([0] * 12 + [1, 2])
    model = RandomForestClassifier(
        16, max_features=1, max_samples=9, random_state=0, device="cpu"
    ).fit(X, y)
    assert {0, 1, 3} <= {tree.get_depth() for tree in model}
    monkeypatch.setattr(shap, "MAX_GROUP_BYTES", room)
    monkeypatch.setattr(tree_groups, "_MAX_GROUP_TREES", 11)
    assert_same_shap_values(model, X[-3:], "cuda")
    assert emulator.launches[way]
    assert (emulator.launches["add_walks"] == 2) == (room == 2**29)


@pytest.mark.parametrize("n_leaves", [600, 2400])
def test_a_few_rows_have_threads_for_every_internal_node(emulator, n_leaves):
    tree, X = full_tree(n_leaves)
    assert_same_shap_values(tree, X[:4], "cuda")
    assert not emulator.launches["walk_covers"]
    for kernel in "descend_level", "ascend_level":
        assert emulator.launches[kernel] == tree.get_depth()
        assert emulator.blocks[kernel] * BLOCK >= (n_leaves - 1) * 4 * QUAD


def test_a_launch_adds_a_limited_number_of_a_features_terms(emulator, monkeypatch):
    monkeypatch.setattr(shap, "TERMS_PER_LAUNCH", 50)
    tree, X = full_tree(600)
    assert_same_shap_values(tree, X[:1], "cuda")
    most_tests = np.bincount(tree.tree_.feature[tree.tree_.feature >= 0]).max()
    assert emulator.launches["add_terms"] == blocks(most_tests, 50) > 3


def test_many_rows_pass_a_limited_number_of_leaves_in_a_launch(emulator, monkeypatch):
    monkeypatch.setattr(shap, "FEW_WALKERS", 8)
    tree, X = full_tree(600)
    assert_same_shap_values(tree, X[:9], "cuda")
    assert emulator.launches["walk_covers"] == blocks(600, shap.ENTRIES_PER_LAUNCH) > 1
    assert not emulator.launches["descend_level"]


def test_a_long_walk_waits_now_and_then_so_that_it_can_be_interrupted(emulator, monkeypatch):
    monkeypatch.setattr(shap, "FEW_WALKERS", 0)
    (tree, X), waits = full_tree(320), []
    tree.shap_values(X[:1])
    for n_entries in 320, 2:
        monkeypatch.setattr(shap, "ENTRIES_PER_LAUNCH", n_entries)
        emulator.reset()
        tree.shap_values(X[:1])
        waits.append(emulator.waits)
    assert waits[1] - waits[0] == 10


def test_each_feature_of_a_forest_is_added_up_by_a_thread_of_its_own(emulator):
    X = np.eye(300)
    model = RandomForestRegressor(2, bootstrap=False, device="cpu").fit(X, np.arange(300))
    assert_same_shap_values(model.set_params(device="cuda"), X[:1], "cuda")
    assert emulator.blocks["add_walks"] == blocks(2 * 299)


def test_a_few_rows_walk_where_their_levels_would_not_fit(emulator):
    tree, X = full_tree(600)
    emulator.memory_bytes = 150_000
    assert_same_shap_values(tree, X[:2], "cuda")
    assert emulator.launches["walk_covers"] and not emulator.launches["descend_level"]


def test_junctions_stay_on_the_gpu_and_leave_it_with_the_model(emulator, monkeypatch):
    tree, X = full_tree(600)
    rows = emulator.to_device(X[:5])
    before, expected = emulator.live_bytes, bits(tree.shap_values(rows))
    emulator.reset()
    monkeypatch.setattr(predictor, "MAX_GROUP_BYTES", 100_000)  # Two rows at a time.
    assert bits(tree.shap_values(rows)) == expected
    assert emulator.launches["add_terms"] == 3 and emulator.bytes_up == 0
    tree.release_gpu()
    assert emulator.live_bytes == before


def test_the_junctions_of_a_small_tree_by_hand():
    """The root tests a, and its children b and a. The first class is implied, and has no walk."""
    X, y = [[0, 0], [0, 1], [1, 1], [2, 1]], [0, 1, 2, 0]
    model = DecisionTreeClassifier(device="cpu", random_state=0).fit(X, y, [1, 5, 3, 2])
    assert model.tree_.feature.tolist() == [0, 1, -2, -2, 0, -2, -2]
    forest = model._fitted.forest
    found = junctions_of(forest.trees[0], covers_of(forest, 1).trees[0])
    assert found.level_starts.tolist() == [0, 2, 4]
    assert found.run_starts.tolist() == [0, 0, 1, 3, 3, 4, 4]  # Of a and then b, for each class.
    assert found.junctions[["internal_node", "first_term", "left", "right"]].tolist() == [
        (0, 0, 3, NOT_LISTED),  # The root, for class 1,
        (0, 2, NOT_LISTED, 1),  # and for class 2, whose term comes after its child's.
        (1, 3, NOT_LISTED, ~0),
        (2, 1, ~1, NOT_LISTED),
    ]
    assert found.junctions["earlier"][3] == 1


# Class searches

CLASS_SIZES = {
    "two classes": [CHUNK + 500, CHUNK],
    "a class over three slabs": [300, 2 * CHUNK + 200, 40, 60],
    "classes that end with their slabs": [CHUNK - 9, 9, CHUNK, 1],
    "classes that end just after": [CHUNK + 1, CHUNK, 5],
    "many classes": [23] * 40 + [CHUNK // 10] * 11 + [1] * 30,
}


def classified_table(sizes):
    """Two features that tell something of the class, one of them with missing values."""
    rng = np.random.default_rng(len(sizes))
    y = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    X = (rng.random((len(y), 2)) + y[:, None] % 3 / 4).astype(np.float32)
    X[(rng.random(len(y)) < 0.1) & (y % 2 == 0), 1] = np.nan
    return X, y, rng.random(len(y)) + 0.01


@pytest.mark.parametrize(("criterion", "is_weighted"), [("gini", False), ("entropy", True)])
@pytest.mark.parametrize("sizes", CLASS_SIZES.values(), ids=CLASS_SIZES)
def test_chunks_give_every_threshold_the_cpus_score(cuda, sizes, criterion, is_weighted):
    X, y, weights = classified_table(sizes)
    options = {"criterion": criterion, "sample_weight": weights if is_weighted else None}
    found, expected = (
        SplitFinder(X, device=device).score_thresholds(y, **options) for device in (cuda, "cpu")
    )
    for field in dataclasses.fields(found)[:-1]:
        np.testing.assert_equal(getattr(found, field.name), getattr(expected, field.name))


def test_large_and_small_nodes_of_classes_share_a_batch(cuda):
    X, y, weights = classified_table([CHUNK, CHUNK, 2000])
    nodes = np.arange(4).repeat([700, CHUNK + 600, 300, CHUNK + 400])
    options = {"criterion": "gini", "sample_weight": weights}
    found, expected = (
        SplitFinder(X, device=device).best_splits(y, nodes, **options) for device in (cuda, "cpu")
    )
    assert repr(list(found)) == repr(list(expected))


@pytest.mark.parametrize("n_rows", [CHUNK, CHUNK + 1, 3 * CHUNK + 1])
def test_the_finder_gives_each_chunk_of_classes_a_block_for_each_feature(emulator, n_rows):
    X, y, _ = classified_table([n_rows - 100, 100])
    SplitFinder(X, device="cuda").best_split(y, criterion="gini")
    n_chunks = blocks(n_rows, CHUNK) * (n_rows > CHUNK)
    assert emulator.blocks["add_partition_class_chunks"] == 2 * n_chunks
    assert not emulator.launches["weigh_partition_class_chunks"]


@pytest.mark.parametrize(
    "options",
    [{}, {"criterion": "entropy", "class_weight": "balanced"}, {"max_bins": 2, "max_depth": 3}],
    ids=["gini", "weighted entropy", "bins of a node's own"],
)
def test_a_forest_shares_out_its_large_nodes_of_classes(emulator, options):
    X, y, _ = classified_table([CHUNK, 2 * CHUNK, CHUNK // 2])
    plain = {"max_depth": 2, "max_features": 1, "bootstrap": False, "random_state": 0}
    found, expected = (
        RandomForestClassifier(2, **plain | options, device=device).fit(X, y)
        for device in ("cuda", "cpu")
    )
    n_chunks = 0
    for ours, theirs in zip(found, expected, strict=True):
        for name in "feature", "threshold", "missing_go_to_left", "value":
            np.testing.assert_equal(getattr(ours.tree_, name), getattr(theirs.tree_, name))
        sizes = ours.tree_.n_node_samples[ours.tree_.feature >= 0]
        n_chunks += blocks(sizes[sizes > CHUNK], CHUNK).sum()
    assert emulator.blocks["add_class_chunks"] == n_chunks > 8


def test_a_level_of_weighted_classes_costs_ten_launches(emulator):
    X, y, weights = classified_table([CHUNK // 2, CHUNK // 2, 1])
    tree = DecisionTreeClassifier(max_depth=1, device="cuda")
    tree.set_params(min_samples_split=len(y) + 1).fit(X, y, weights)
    n_without_level = emulator.launches.total()
    emulator.reset()
    tree.set_params(min_samples_split=2).fit(X, y, weights)
    assert emulator.launches["weigh_class_chunks"] == 1
    assert emulator.launches.total() - n_without_level == 10
