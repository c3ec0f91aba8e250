"""Categorical splits in the ordinary searches of trees: all subsets, and all back ends."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import gpuforest
from gpuforest.backends.cuda.runtime.layout import CHUNK
from tests.backends.cpu.splitters.test_generic import everything
from tests.support import oracle

CATEGORICAL = [0, 3]
SLOW = pytest.mark.slow
# The criterion, and whether rows have weights.
each_kind = pytest.mark.parametrize(
    ("criterion", "is_weighted"),
    [
        ("squared_error", False),
        ("gini", True),
        pytest.param("entropy", False, marks=SLOW),
        pytest.param("entropy", True, marks=SLOW),
        pytest.param("poisson", False, marks=SLOW),
    ],
)


def make_job(criterion, is_weighted, n_rows, n_categories=7):
    """Return X, y and weights or None. One categorical column has missing values, and zero is a
    common category of both."""
    rng = np.random.default_rng(n_rows)
    codes = rng.integers(n_categories, size=(2, n_rows)) * (rng.random((2, n_rows)) < 0.8)
    effects = rng.normal(size=(2, n_categories))
    X = np.column_stack([codes[0], *rng.integers(-1, 3, (2, n_rows)), codes[1] * -3.0])
    y = effects[0, codes[0]] + effects[1, codes[1]] + 0.5 * X[:, 1] + rng.normal(size=n_rows)
    X[rng.random(n_rows) < 0.15, 3] = np.nan
    if criterion == "poisson":
        y = 1 + rng.poisson(np.exp(y / 2))  # Positive, so that every subset is allowed.
    elif criterion != "squared_error":
        y = (y > np.median(y)).astype(int)
    return X, y, rng.lognormal(size=n_rows) if is_weighted else None


def model_of(family, criterion, **options):
    kind = "Classifier" if criterion in ("gini", "entropy") else "Regressor"
    options = {"categorical_features": CATEGORICAL, "random_state": 0, "device": "cpu"} | options
    return getattr(gpuforest, family + kind)(criterion=criterion, **options)


def all_subsets(x):
    """Yield a mask of the left rows for each way to divide the categories, of which NaN is one."""
    _, codes = np.unique(x, return_inverse=True)
    for sides in itertools.product([False, True], repeat=codes.max()):
        if not all(sides):
            yield np.array([True, *sides])[codes]


@each_kind
def test_every_node_takes_the_best_of_all_subsets(criterion, is_weighted):
    X, y, weights = make_job(criterion, is_weighted, 700)
    X, w = X[:, CATEGORICAL], weights if is_weighted else np.ones(len(y))
    model = model_of("DecisionTree", criterion, categorical_features=[0, 1], max_depth=4)
    reaches = model.fit(X, y, weights).decision_path(X).toarray().T.astype(bool)
    assert len(model.tree_.levels) == model.get_n_leaves() - 1 >= 8
    for node in model.tree_.levels:
        rows = reaches[node]

        def error(left, y=y[rows], w=w[rows]):
            return sum(oracle.error(y[side], w[side], criterion) for side in (left, ~left))

        best = min(error(left) for x in X[rows].T for left in all_subsets(x))
        assert error(reaches[node + 1, rows]) == pytest.approx(best, rel=1e-7)


@each_kind
@pytest.mark.parametrize("n_categories", [7, 255])
def test_a_gpu_gives_the_bits_of_the_cpu(cuda, criterion, is_weighted, n_categories):
    X, y, weights = make_job(criterion, is_weighted, 900, n_categories)
    for options in (
        {"max_depth": 5, "min_samples_leaf": 3, "monotonic_cst": [0, 1, 0, 0]},
        {"max_features": 1, "max_depth": 9},
    ):
        model = model_of("DecisionTree", criterion, **options)
        expected = everything(model.fit(X, y, weights), X)
        assert everything(model.set_params(device=cuda).fit(X, y, weights), X) == expected


@pytest.mark.parametrize(
    ("criterion", "n_classes", "dtype"),
    [("squared_error", 0, "f4"), ("gini", 5, "f8"), pytest.param("entropy", 2, "f4", marks=SLOW)],
)
def test_a_gpu_draws_the_random_sets_of_the_cpu(cuda, criterion, n_classes, dtype):
    X, y, weights = make_job("squared_error", True, 900, 400)  # Some categories are pooled.
    X, y = X.astype(dtype), np.floor(y) % n_classes if n_classes else y
    signs = None if n_classes > 2 else [0, 1, 0, 0]
    for options in {"max_depth": 6, "monotonic_cst": signs}, {"max_features": 1, "max_depth": 9}:
        model = model_of("ExtraTree", criterion, **{"max_features": None} | options)
        expected = everything(model.fit(X, y, weights), X)
        assert model.tree_.levels
        assert everything(model.set_params(device=cuda).fit(X, y, weights), X) == expected


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_leaves_of_random_sets_hold_the_rows_that_reach_them(dtype):
    """The root has several blocks of rows, and only some groups of features have a categorical."""
    X, y, _ = make_job("squared_error", False, 6000, 400)
    X = np.column_stack([X, np.tile(X[:, 1:3], 8), X[::-1, 0]]).astype(dtype)
    for max_features in None, 9:
        model = model_of("ExtraTree", "squared_error", max_features=max_features, max_depth=10)
        leaves = model.set_params(categorical_features=[*CATEGORICAL, 20]).fit(X, y).apply(X)
        nodes, is_leaf = model.tree_, model.tree_.feature < 0
        assert {0, 3, 20} <= set(nodes.feature)
        np.testing.assert_array_equal(np.bincount(leaves)[is_leaf], nodes.n_node_samples[is_leaf])


@pytest.mark.parametrize(
    ("family", "kernel"), [("RandomForest", "add_chunks"), ("ExtraTrees", "add_lefts")]
)
def test_a_gpu_shares_a_large_root_among_blocks(emulator, family, kernel):
    X, y, _ = make_job("squared_error", False, 2 * CHUNK + 1, 40)
    X = X[:, CATEGORICAL]
    model = model_of(family, "squared_error", n_estimators=1, max_depth=1, bootstrap=False)
    expected = everything(model.set_params(categorical_features=[0, 1]).fit(X, y), X[:99])
    assert everything(model.set_params(device="cuda").fit(X, y), X[:99]) == expected
    assert emulator.blocks[kernel] >= 3


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("n_categories", [2, 40])
def test_a_sparse_table_gives_the_trees_of_a_dense_one(family, n_categories):
    X, y, _ = make_job("squared_error", False, 900, n_categories)
    X = np.column_stack([X, np.arange(900)[:, None] % np.arange(2, 30) == 0])  # Indicators.
    model = model_of(family, "squared_error", n_estimators=2, max_features=0.5)
    assert everything(model.fit(sparse.csr_array(X), y), X) == everything(model.fit(X, y), X)


def test_threads_that_share_a_tree_join_its_categories():
    X, y, _ = make_job("squared_error", False, 30_000, 40)
    alone, shared = (
        model_of("RandomForest", "squared_error", n_estimators=1, n_jobs=n) for n in (1, 2)
    )
    assert everything(shared.fit(X, y), X) == everything(alone.fit(X, y), X)
