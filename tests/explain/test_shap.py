"""SHAP values against their definition, against the shap package, and at great depth."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

from gpuforest import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.backends.cpu.explain import shap as walking
from gpuforest.core.constants import QUAD
from gpuforest.model.explain import covers
from tests.support.explained_models import (
    X,
    Y,
    classes,
    each_kind,
    fitted,
    joined,
    predicted,
    table,
)


def expected_leaf(nodes, rows, known, node=0):
    """Return a node's expected leaf, indexed by set of known features, row and output.

    A split on an unknown feature sends a row both ways, in the fractions of the training weight.
    """
    left, right = nodes.children_left[node], nodes.children_right[node]
    if left < 0:
        own = [values[:n] for values, n in zip(nodes.value[node], nodes.n_classes, strict=True)]
        return np.tile(np.concatenate(own), (len(known), len(rows), 1))
    values, missing_left = rows[:, [nodes.feature[node]]], nodes.missing_go_to_left[node]
    if node in nodes.levels:
        goes_left = np.isin(values, nodes.levels[node]) != missing_left
    else:
        goes_left = np.where(np.isnan(values), missing_left, values <= nodes.threshold[node])
    share = nodes.weighted_n_node_samples[left] / nodes.weighted_n_node_samples[node]
    share = np.where(known[:, nodes.feature[node], None, None], goes_left, share)
    on_left, on_right = (expected_leaf(nodes, rows, known, child) for child in (left, right))
    return share * on_left + (1 - share) * on_right


def brute_force(model, rows):
    trees = [tree.tree_ for tree in getattr(model, "estimators_", [model])]
    rows, n = np.asarray(model.encode(rows), np.float64), model.n_features_in_
    masks = np.array(list(itertools.product([False, True], repeat=n)))
    means = np.mean([expected_leaf(nodes, rows, masks) for nodes in trees], axis=0)
    worth = {frozenset(np.flatnonzero(mask)): own for mask, own in zip(masks, means, strict=True)}
    values = [
        sum(
            (worth[known | {feature}] - worth[known]) / (n * math.comb(n - 1, len(known)))
            for known in worth
            if feature not in known
        )
        for feature in range(n)
    ]
    return worth[frozenset()], np.stack(values, axis=1)


@each_kind
def test_values_are_shapleys_and_have_the_shapes_of_contributions(kind):
    model, rows = fitted(kind)
    (bias, values), expected = model.shap_values(rows), brute_force(model, rows)
    np.testing.assert_allclose(joined(bias, 1), expected[0], rtol=0, atol=1e-13)
    np.testing.assert_allclose(joined(values, 2), expected[1], rtol=0, atol=1e-13)
    assert not joined(values, 2)[:, 4].any()
    for found in (bias, values), (contributions := model.predict_contributions(rows)):
        total = joined(found[0], 1) + joined(found[1], 2).sum(axis=1)
        np.testing.assert_allclose(total, joined(predicted(model, rows), 1), rtol=0, atol=1e-13)
    for ours, others in zip((bias, values), contributions, strict=True):
        assert (type(ours), len(ours), ours[-1].shape) == (
            type(others),
            len(others),
            others[-1].shape,
        )


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_values_equal_those_of_the_shap_package(n_classes):
    shap = pytest.importorskip("shap")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 24)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + rng.normal(size=len(X))
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    model = kind(3, random_state=0).fit(X, classes(y, n_classes) if n_classes else y)
    (bias, values), explainer = model.shap_values(X[:20]), shap.TreeExplainer(model.to_sklearn())
    np.testing.assert_allclose(values, explainer.shap_values(X[:20]), rtol=0, atol=1e-10)
    np.testing.assert_allclose(bias[0], explainer.expected_value, rtol=0, atol=1e-12)


def wide_tree():
    """Return a tree on ten features, of which a few paths test more than eight."""
    X = np.random.default_rng(3).normal(size=(300, 10))
    tree = DecisionTreeRegressor(max_features=2, random_state=0, device="cpu").fit(X, X[:, 0])
    (own,) = covers.covers_of(tree._fitted.forest, 1).trees
    assert (own.n_early_quads, own.n_quads) == (1, 2)
    return tree, -X[:3]


def test_the_two_passes_of_a_walk_add_up_to_shapleys_values():
    tree, rows = wide_tree()
    expected = brute_force(tree, rows)[1][..., 0]
    np.testing.assert_allclose(tree.shap_values(rows)[1], expected, rtol=0, atol=1e-13)


def chain(n):
    """Each level splits one row from the rest, by a feature of its own."""
    X, y = np.eye(n + 1, n), np.random.default_rng(0).normal(size=n + 1)
    tree = DecisionTreeRegressor(device="cpu").fit(X, y)
    assert tree.get_depth() == n
    rows = np.random.default_rng(1).random((4, n)) < [[0], [2 / n], [0.5], [1]]
    return tree, rows.astype(float)


@pytest.mark.parametrize("depth", [16, 17, 101, 250])
def test_values_add_up_in_a_deep_tree_and_more_points_change_nothing(depth, monkeypatch):
    tree, rows = chain(depth)
    bias, values = tree.shap_values(rows)
    np.testing.assert_allclose(bias + values.sum(axis=1), tree.predict(rows), rtol=0, atol=1e-11)
    monkeypatch.setattr(covers, "_count_quads", lambda n: np.full(len(n), depth // QUAD))
    np.testing.assert_allclose(chain(depth)[0].shap_values(rows)[1], values, rtol=0, atol=1e-12)


def test_an_offset_of_the_targets_goes_to_the_bias_alone():
    y = np.round(Y * 64) / 64
    near, far = (DecisionTreeRegressor(random_state=0).fit(X, own) for own in (y, y + 2**30))
    (bias, values), (far_bias, far_values) = near.shap_values(X), far.shap_values(X)
    np.testing.assert_allclose(far_bias - 2**30, bias, rtol=0, atol=2**-22)
    np.testing.assert_allclose(far_values, values, rtol=0, atol=2**-20)


@pytest.mark.parametrize("kind", ["regressor", "5 classes"])
def test_threads_blocks_and_chunks_do_not_change_a_bit(kind, monkeypatch):
    model, rows = fitted(kind, n_rows=120)
    expected = model.set_params(n_jobs=1).shap_values(rows)
    np.testing.assert_equal(model.shap_values(rows[7:8])[1], expected[1][7:8])
    for name, value in ("_BLOCK_BYTES", 9000), ("_CHUNK_WORK", 30), ("_CHUNKS_AT_ONCE", 2):
        monkeypatch.setattr(walking, name, value)
    walking._plans.clear()
    np.testing.assert_equal(
        model.set_params(n_jobs=3).shap_values(np.tile(rows, (8, 1)))[1][-120:], expected[1]
    )


def test_an_interrupt_is_noticed_between_chunks_and_leaves_the_model_sound(monkeypatch):
    model, rows = fitted("5 classes")
    expected, calls = model.shap_values(rows), []

    def interrupted(*arguments):
        calls.append(arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(walking, "_CHUNK_WORK", 30)
        walking._plans.clear()
        patch.setattr(walking, "_add_walks", interrupted)
        model.set_params(n_jobs=1).shap_values(np.tile(rows, (100, 1)))
    ((*_, chunk, _, _),) = calls
    assert chunk.stop_walk < 2 * 5 and chunk.stop_row <= walking._BLOCK_ROWS
    np.testing.assert_equal(model.shap_values(rows), expected)


def test_memory_beyond_the_output_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(walking, "_CHUNK_WORK", 50)
    model, _ = fitted("pruned")
    model.set_params(n_jobs=1).shap_values(X)

    def beyond(n_copies):
        rows = np.tile(table()[0], (n_copies, 1))
        tracemalloc.start()
        result = model.shap_values(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - sum(array.nbytes for array in result)

    assert beyond(1000) <= max(beyond(20), 0) + 4096
