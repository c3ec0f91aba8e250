"""A booster's forest gives the same raw scores, predictions and stages on every back end."""

import pickle

import numpy as np
import pytest
from scipy import sparse, special

from gpuforest.backends import select
from gpuforest.backends.cuda.data import tree_groups
from gpuforest.backends.cuda.explain import shap
from gpuforest.backends.placing import placed_on
from gpuforest.core.losses import Link
from gpuforest.core.sparse import SparseMatrix
from gpuforest.explain.contributions import contributions_of, shap_values_of
from gpuforest.explain.query import ExplainedRows
from gpuforest.model.tree import Forest
from gpuforest.tables import to_host
from tests.support.boosters import additive_forest, naive_scores, rows

LINKS = {
    Link.IDENTITY: (3, lambda scores: scores),
    Link.LOG: (1, np.exp),
    Link.LOGIT: (1, lambda scores: special.expit(np.hstack([-scores, scores]))),
    Link.SOFTMAX: (3, lambda scores: special.softmax(scores, axis=1)),
}


def predictor(device, forest, X):
    return select.for_predict(device, 2, X, forest)


@pytest.mark.parametrize(
    ("n_scores", "n_rounds", "has_categories"),
    [(1, 5, False), (3, 3, False), (3, 2, True), (3, 0, False)],
)
@pytest.mark.parametrize("n_rows", [1, 600])
def test_raw_scores_are_the_base_plus_the_leaves_in_order(
    device, n_scores, n_rounds, has_categories, n_rows
):
    forest, X = additive_forest(n_scores, n_rounds, has_categories), rows(n_rows, seed=2)
    found = predictor(device, pickle.loads(pickle.dumps(forest)), X)
    assert found.predict(X).tobytes() == naive_scores(forest, X).tobytes()
    assert found.apply(X).shape == (n_scores * n_rounds, n_rows)


def test_groups_of_trees_may_end_within_a_round(cuda, monkeypatch):
    monkeypatch.setattr(tree_groups, "_MAX_GROUP_TREES", 2)
    forest, X = additive_forest(3, 3), rows(20)
    expected, found = naive_scores(forest, X), predictor(cuda, forest, X)
    assert np.array_equal(found.predict(X), expected)
    assert np.array_equal(list(found.stages(X))[-1], expected)


def test_sparse_rows_get_the_scores_of_dense_ones(device):
    forest, X = additive_forest(3, 2), np.maximum(rows(100), 0)
    csr = sparse.csr_array(X)
    matrix = SparseMatrix(csr.indptr.astype(np.int64), csr.indices, csr.data, 5)
    assert np.array_equal(
        predictor(device, forest, matrix).predict(matrix), naive_scores(forest, X)
    )


@pytest.mark.parametrize("link", LINKS)
def test_links_agree_with_scipy_and_have_the_bits_of_the_cpu(device, link):
    n_scores, expected = LINKS[link]
    forest, X = additive_forest(n_scores, 3), rows(50)
    found = predictor(device, forest, X).predict(X, link)
    np.testing.assert_allclose(found, expected(naive_scores(forest, X)), rtol=1e-14)
    assert found.tobytes() == predictor("cpu", forest, X).predict(X, link).tobytes()


@pytest.mark.parametrize(
    ("link", "base", "expected"),
    [
        (Link.LOGIT, [-50.0], [1, np.exp(-50)]),
        (Link.LOGIT, [1e300], [0, 1]),
        (Link.SOFTMAX, [1e4, 1e4, -1e300], [0.5, 0.5, 0]),
    ],
)
def test_extreme_scores_give_exact_probabilities(device, link, base, expected):
    found = predictor(device, Forest([], 5, base=base), X := rows(1)).predict(X, link)
    np.testing.assert_allclose(found[0], expected, rtol=1e-14, atol=1e-300)


@pytest.mark.parametrize("link", [Link.IDENTITY, Link.LOGIT, Link.SOFTMAX])
@pytest.mark.parametrize("is_placed", [False, True])
def test_each_stage_is_the_model_cut_there(device, link, is_placed):
    n_scores, X = LINKS[link][0], rows(40)
    forest, classes = additive_forest(n_scores, 3), np.array([7, 8, 9])[: max(2, n_scores)]
    forest = Forest(forest.trees, 5, base=np.full(n_scores, -1.0))
    given = placed_on(0 if is_placed and device != "cpu" else None, X)
    whole = predictor(device, forest, given)
    stages, labels = list(whole.stages(given, link)), list(whole.staged_labels(given, classes))
    assert len(stages) == len(labels) == 3
    for i, (stage, own) in enumerate(zip(stages, labels, strict=True)):
        cut = predictor(device, forest.part(0, n_scores * (i + 1)), given)
        assert type(stage) is type(own) is type(given)
        assert np.array_equal(to_host(stage), to_host(cut.predict(given, link)))
        assert np.array_equal(to_host(own), to_host(cut.labels(given, classes)))
        assert np.array_equal(to_host(own), classes[to_host(stage).argmax(axis=1)])
    assert len(set(to_host(labels[-1]))) > 1


@pytest.mark.parametrize("explain", [shap_values_of, contributions_of])
@pytest.mark.parametrize(("n_scores", "n_rounds"), [(1, 4), (3, 3), (3, 0)])
def test_each_score_is_explained_by_its_own_trees(device, explain, n_scores, n_rounds):
    def explained(device, forest, X):
        return explain(ExplainedRows(forest, predictor(device, forest, X), X, 1))

    forest, X = additive_forest(n_scores, n_rounds, has_categories=True), rows(6)
    expected = np.tile(forest.base, (6, 1)), np.zeros((6, 5, n_scores))
    for t, tree in enumerate(forest.trees):
        for total, own in zip(expected, explained("cpu", Forest([tree], 5), X), strict=True):
            total[..., t % n_scores] += own[..., 0]
    given = placed_on(None if device == "cpu" else 0, X)
    bias, values = explained(device, forest, given)
    assert type(bias) is type(values) is type(given)
    np.testing.assert_array_equal(to_host(bias), expected[0])
    np.testing.assert_allclose(to_host(values), expected[1], atol=1e-14)
    np.testing.assert_array_equal(to_host(values), explained("cpu", forest, X)[1])
    np.testing.assert_allclose(to_host(bias) + to_host(values).sum(1), naive_scores(forest, X))


def test_shap_values_by_levels_go_to_their_own_scores(emulator, monkeypatch):
    monkeypatch.setattr(shap, "ENTRIES_PER_LAUNCH", 8)
    forest, X = additive_forest(3, 2), rows(2)
    on_gpu, on_cpu = (
        shap_values_of(ExplainedRows(forest, predictor(device, forest, X), X, 1))[1]
        for device in ("cuda", "cpu")
    )
    assert emulator.launches["ascend_level"]
    np.testing.assert_array_equal(on_gpu, on_cpu)
