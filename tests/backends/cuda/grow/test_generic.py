"""How the GPU spreads the generic splitter: over chunks, rounds of features, and small subtrees."""

import numpy as np
import pytest

from gpuforest import DecisionTreeRegressor
from gpuforest.backends.cuda.grow import generic
from gpuforest.backends.cuda.runtime.layout import CHUNK, TILE, blocks
from gpuforest.core.constants import SMALL_NODE
from tests.backends.cpu.splitters.test_generic import estimator, everything, make_job
from tests.support import oracle

slow = pytest.mark.slow
each_scorer = pytest.mark.parametrize("kind", ["means", "medians"])


def assert_equal_on_both(cuda, kind, family, job, **more):
    X, y, weights, options = job
    models = [
        estimator(kind, family, device=device, **options | more).fit(X, y, weights)
        for device in ("cpu", cuda)
    ]
    assert everything(models[0], X[:500]) == everything(models[1], X[:500])
    return models[1]


@pytest.mark.parametrize(
    ("kind", "family", "is_weighted"),
    [
        ("tied medians", "DecisionTree", True),
        ("counts", "ExtraTree", False),
        pytest.param("means", "DecisionTree", True, marks=slow),
        pytest.param("medians", "DecisionTree", False, marks=slow),
        pytest.param("medians", "ExtraTree", True, marks=slow),
        pytest.param("gini", "DecisionTree", False, marks=slow),
        pytest.param("entropy", "DecisionTree", True, marks=slow),
    ],
)
def test_a_node_of_several_chunks_gets_the_split_of_the_cpu(cuda, kind, family, is_weighted):
    """Each feature is given alone, so that its best split shows and not only the winner's."""
    X, y, weights, options = make_job(kind, 2 if is_weighted else 1, 2 * CHUNK + 5000)
    for feature in 3, 4:
        job = X[:, [feature]], y, weights, options
        assert assert_equal_on_both(cuda, kind, family, job, max_depth=1).get_depth() == 1


@slow
@each_scorer
def test_nodes_of_many_chunks_and_of_one_share_a_level(cuda, kind):
    job = make_job(kind, 3, 7 * CHUNK)
    options = {"n_estimators": 2, "max_depth": 3, "max_features": 2, "max_samples": 0.9}
    assert_equal_on_both(cuda, kind, "RandomForest", job, **options)


@pytest.mark.parametrize("n_rows", [600, pytest.param(2 * CHUNK + 600, marks=slow)])
@each_scorer
def test_a_node_within_one_bin_is_split_on_bins_of_its_own(cuda, kind, n_rows):
    X, y, _, options = make_job(kind, 1, n_rows)
    X = np.where(np.arange(n_rows) % 20 == 0, np.nan, np.clip(X[:, 3], 0, None))[:, None]
    model = assert_equal_on_both(
        cuda, kind, "DecisionTree", (X, y, None, options), max_bins=2, max_depth=3
    )
    assert len(np.unique(model.tree_.threshold[model.tree_.feature >= 0])) > 2


@each_scorer
def test_nodes_draw_on_past_constant_features(cuda, kind):
    X, y, _, options = make_job(kind, 0, 700)
    X = np.column_stack([np.ones((700, 9), X.dtype), X[:, [1, 3]]])
    job = X, y, None, options
    model = assert_equal_on_both(cuda, kind, "DecisionTree", job, max_features=1, max_depth=4)
    assert model.get_n_leaves() > 8


@each_scorer
def test_the_number_of_rounds_does_not_change_a_tree(emulator, monkeypatch, kind):
    monkeypatch.setattr(generic, "_MOST_ROUND_FEATURES", 4)
    X, y, weights, options = make_job(kind, 2, 600)
    job = np.column_stack([X, X]), y, weights, options  # So that gains tie across rounds.
    assert_equal_on_both("cuda", kind, "DecisionTree", job, max_depth=1)
    assert emulator.launches["search_generic"] == 3


@pytest.mark.parametrize("family", ["DecisionTree", "ExtraTree"])
def test_constraints_on_medians_hold_as_on_the_cpu(cuda, family):
    job = make_job("medians", 2, 600)
    assert_equal_on_both(cuda, "medians", family, job, monotonic_cst=[1, -1, 0, 1, -1, 0])


def fit_tree(n_rows, kind, **options):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 2), np.float32)
    y = np.column_stack([oracle.signal(rng, X), oracle.signal(rng, X)])
    if kind == "medians":
        y, options = y[:, 0], options | {"criterion": "absolute_error"}
    return DecisionTreeRegressor(device="cuda", random_state=0, **options).fit(X, y)


@pytest.mark.parametrize("kind", ["means", pytest.param("medians", marks=slow)])
def test_a_large_node_has_a_block_for_each_chunk_and_feature(emulator, kind):
    n_rows = 2 * CHUNK + 1
    fit_tree(n_rows, kind, max_depth=1)
    by_chunk = [
        "add_generic_chunks",
        *["find_chunk_medians", "add_lower_halves"] * (kind == "medians"),
    ]
    assert {emulator.blocks[kernel] for kernel in by_chunk} == {3 * 2}
    assert emulator.blocks["find_gaps"] == emulator.blocks["move_tiles"] == blocks(n_rows, TILE)


@each_scorer
def test_one_block_grows_a_whole_small_subtree(emulator, kind):
    assert fit_tree(SMALL_NODE, kind).get_n_leaves() == SMALL_NODE
    assert emulator.blocks["grow_small_generic"] == 1
    assert "search_generic" not in emulator.launches
