"""A sparse table gives what the dense one gives, bit for bit; and wide ones cost little."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from gpuforest import (
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.backends.binning import quantize
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.protocol import Rules
from gpuforest.backends.sampling import random_choices
from gpuforest.core import sparse as core_sparse
from gpuforest.core.criteria import SQUARED_ERROR
from gpuforest.tables import learn
from gpuforest.tables import sparse as sparse_tables

slow = pytest.mark.slow
RULES = Rules(SQUARED_ERROR, 1, 1, 2, 1, 0.0)


@pytest.fixture(autouse=True)
def always_sparse(monkeypatch):
    monkeypatch.setattr(sparse_tables, "QUICKER_DENSE", 2)


def awkward(rng, n_rows, dtype=np.float64):
    """Columns of every density, sign and number of values. The first two hold levels."""
    normal = rng.normal(size=(8, n_rows))
    columns = [
        rng.integers(-2, 5, n_rows),
        rng.integers(0, 9, n_rows),
        *(normal[0], abs(normal[1]), -abs(normal[2]), normal[3].round(1)),
        normal[4] * 10.0 ** rng.integers(-30, 3, n_rows),  # Some share the bin of zero.
        1 + normal[5] * 1e-9,  # Float32 merges them.
        np.where(normal[6] > 2, np.inf, np.where(normal[6] < -2, -np.inf, normal[6])),
        *(np.full(n_rows, value) for value in (1, -3, 0, np.nan)),
    ]
    X = np.column_stack(columns * 3)
    X[:, 1::3][rng.random(X[:, 1::3].shape) < 0.1] = np.nan
    X[rng.random(X.shape) > rng.choice([0.003, 0.03, 0.3, 0.9, 1], X.shape[1])] = 0
    return X.astype(dtype)


def one_hot(rng, n_rows, dtype=np.float64):
    """Beside one column of rare numbers. Some indicators are negative."""
    levels = [np.eye(n)[rng.integers(0, n, n_rows)] for n in (5, 150)]
    X = np.hstack([*levels, rng.normal(size=(n_rows, 1)) * (rng.random((n_rows, 1)) < 0.2)])
    return (X * rng.choice([1, 1, 1, 2, -1], X.shape[1])).astype(dtype)


def target(rng, X):
    return np.tanh(np.nan_to_num(X).clip(-9, 9)) @ rng.normal(size=X.shape[1]) + rng.normal(
        size=len(X)
    )


def classes(n):
    return lambda y: np.digitize(y, np.quantile(y, np.linspace(0, 1, n + 1)[1:-1]))


def assert_same_model(ours, theirs):
    assert ours._fitted.schema == theirs._fitted.schema
    for one, other in zip(ours._fitted.forest.trees, theirs._fitted.forest.trees, strict=True):
        assert_array_equal(one.internal_nodes, other.internal_nodes)
        assert [a.tobytes() for a in one.arrays] == [a.tobytes() for a in other.arrays]


def rules(rng):
    return {
        "max_features": [1, 0.2, 0.7, None][rng.integers(4)],
        "min_samples_leaf": int(rng.choice([1, 1, 4, 60])),
        "max_depth": [None, None, 5][rng.integers(3)],
        "max_bins": int(rng.choice([255, 255, 20, 2])),
        "bootstrap": bool(rng.integers(2)),
        "random_state": int(rng.integers(1000)),
    }


def two_outputs(y):
    return np.column_stack([y, np.roll(y, 1)])


R, C = RandomForestRegressor, RandomForestClassifier
SETS = {"categorical_features": [0, 1], "max_bins": 255}
KINDS = {
    "squared error": (R, np.asarray, {}),
    "two classes": (C, classes(2), {}),
    "gini": (C, classes(5), {}),
    "weighted classes": (C, classes(5), {"weights": True, "min_weight_fraction_leaf": 0.002}),
    "balanced": (C, classes(3), {"class_weight": "balanced_subsample", "bootstrap": True}),
    "random": (ExtraTreesRegressor, np.asarray, {}),
    "random classes": (ExtraTreesClassifier, classes(4), {}),
    "outputs": (R, two_outputs, {}),
    "sets": (R, np.asarray, SETS),
    "random sets": (ExtraTreesRegressor, np.asarray, SETS),
    "many classes": (C, lambda y: two_outputs(classes(40)(y)), {}),
    "random outputs": (ExtraTreesClassifier, lambda y: two_outputs(classes(3)(y)), {}),
}
RARE_KINDS = {  # Each compiles a search of its own.
    "weights": (R, np.asarray, {"weights": True, "bootstrap": False}),
    "monotonic sets": (R, np.asarray, SETS | {"monotonic_cst": True}),
    "entropy": (C, classes(5), {"criterion": "entropy", "weights": True}),
    "std": (R, np.asarray, {"criterion": "std"}),
    "poisson": (R, lambda y: np.maximum(y, 0), {"criterion": "poisson"}),
    "absolute error": (R, np.asarray, {"criterion": "absolute_error"}),
    "monotonic": (R, np.asarray, {"monotonic_cst": True}),
    "random monotonic": (ExtraTreesRegressor, np.asarray, {"monotonic_cst": True}),
    "random monotonic sets": (ExtraTreesRegressor, np.asarray, SETS | {"monotonic_cst": True}),
    "monotonic classes": (C, classes(2), {"monotonic_cst": True}),
}


@pytest.mark.parametrize("kind", [*KINDS, *(pytest.param(k, marks=slow) for k in RARE_KINDS)])
def test_the_model_is_that_of_the_dense_table(kind, n_seeds=8):
    estimator, shaped, own = (KINDS | RARE_KINDS)[kind]
    for seed in range(n_seeds):
        rng = np.random.default_rng(seed)
        make, dtype = (awkward, one_hot)[seed % 4 == 3], (np.float64, np.float32)[seed % 3 == 1]
        X = make(rng, int(rng.choice([40, 700, 2500])), dtype)
        y, settings = shaped(target(rng, X)), rules(rng) | own | {"device": "cpu"}
        weights = rng.choice([0, 0.3, 1, 70], len(X)) if settings.pop("weights", 0) else None
        if settings.get("monotonic_cst"):
            settings["monotonic_cst"] = [0, 0, *rng.integers(-1, 2, X.shape[1] - 2)]
        ours, theirs = (
            estimator(3, **settings).fit(table, y, weights) for table in (sparse.csr_array(X), X)
        )
        assert_same_model(ours, theirs)


@pytest.mark.parametrize("make", [awkward, one_hot])
def test_threads_share_a_tree_whose_bins_come_from_a_sample(make):
    rng = np.random.default_rng(0)
    X = make(rng, quantize.SAMPLE_ROWS + 4000)
    y, settings = target(rng, X), {"random_state": 0, "device": "cpu", "min_samples_leaf": 3}
    ours = R(1, n_jobs=3, **settings).fit(sparse.csc_array(X), y)
    assert_same_model(ours, R(1, n_jobs=1, **settings).fit(X, y))


@pytest.mark.parametrize("max_bins", [255, 9])
def test_bins_are_those_of_the_dense_table_also_where_the_sample_misses_values(
    monkeypatch, max_bins
):
    monkeypatch.setattr(quantize, "SAMPLE_ROWS", 100)
    X = awkward(np.random.default_rng(1), 3000)
    ours, theirs = (
        CpuBackend(1).quantize(learn(x)[1], max_bins, RULES) for x in (sparse.csr_array(X), X)
    )
    assert_array_equal(ours.bin_limits(np.arange(X.shape[1])), (theirs.low, theirs.high))
    assert_array_equal(ours.widths, theirs.widths)
    assert ours.float32_collisions == theirs.float32_collisions != set()


def test_every_call_gives_what_it_gives_for_the_dense_table(device):
    rng = np.random.default_rng(2)
    X = awkward(rng, 300)
    y, stored = target(rng, X), sparse.csr_matrix(X)
    settings = {"oob_score": True, "keep_targets": True, "max_depth": 6, "random_state": 0}
    ours = R(20, device=device, **settings).fit(stored, y)
    theirs = R(20, device="cpu", **settings).fit(X, y)
    assert_same_model(ours, theirs)
    assert_array_equal(ours.oob_prediction_, theirs.oob_prediction_)
    for call in (
        *("predict", "predict_trees", "apply", "encode", "predict_contributions", "shap_values"),
        lambda model, X: model.predict_quantiles(X, [0.1, 0.9]),
        lambda model, X: model.similar_rows(X[:9], X, 3),
    ):
        call = getattr(R, call) if isinstance(call, str) else call
        np.testing.assert_equal(call(ours, stored[:70]), call(theirs, X[:70]))
    assert_array_equal(
        ours.oob_importances(stored, y, random_state=0).importances,
        theirs.oob_importances(X, y, random_state=0).importances,
    )


def test_a_short_wide_table_needs_no_bins(device):
    rng = np.random.default_rng(5)
    X = np.hstack([awkward(rng, 60) for _ in range(8)])
    y, settings = target(rng, X), {"max_features": 20, "random_state": 0}
    assert not CpuBackend(1).quantize(X, 255, RULES).bins.size
    ours = R(6, device="cpu", **settings).fit(X, y)
    assert_same_model(ours, R(6, device=device, **settings).fit(sparse.csr_array(X), y))
    tested = set(np.concatenate([tree.features for tree in ours._fitted.forest.trees]).tolist())
    float32_collisions = {
        j for j, column in enumerate(ours._fitted.schema.columns) if column.float32_merges
    }
    assert float32_collisions == CpuBackend(1).quantize(X, 255).float32_collisions & tested != set()


def test_random_splits_need_no_bins_to_tell_what_float32_would_merge():
    X = np.random.default_rng(5).normal(size=(3000, 3)) + np.array([0, 1e6, 0])
    table = CpuBackend(1).quantize(X, 255, RULES._replace(is_random=True))
    assert not table.bins.size
    assert table.float32_collisions == CpuBackend(1).quantize(X, 255).float32_collisions == {1}


@pytest.mark.parametrize("kind", ["gini", "random", "outputs"])
def test_every_search_does_without_the_bins_of_a_short_table(kind):
    rng, (estimator, shaped, _) = np.random.default_rng(6), KINDS[kind]
    X = np.hstack([awkward(rng, 255) for _ in range(7)])
    y, model = shaped(target(rng, X)), estimator(2, max_features=9, device="cpu", random_state=0)
    assert_same_model(clone(model).fit(X, y), model.fit(sparse.csr_array(X), y))


def test_sets_and_classes_are_predicted_from_sparse_rows(device):
    rng = np.random.default_rng(3)
    X = awkward(rng, 300)
    model = C(5, device="cpu", **SETS).fit(X, X[:, 0] % 2 + X[:, 1] % 2 == 1)
    assert model._fitted.forest.has_categorical
    labels, shares = model.predict(X), model.predict_proba(X)
    model.set_params(device=device)
    assert_array_equal(model.predict(sparse.csc_array(X)), labels)
    assert_array_equal(model.predict_proba(sparse.coo_array(X)), shares)


def test_tuning_and_a_warm_start_take_a_sparse_table():
    rng = np.random.default_rng(7)
    X = one_hot(rng, 400).astype(np.int8)
    y, settings = target(rng, X), {"max_features": "oob", "warm_start": True, "oob_score": True}
    ours, theirs = (
        R(30, device="cpu", random_state=0, **settings)
        .fit(x, y)
        .set_params(n_estimators=32)
        .fit(x, y)
        for x in (sparse.csr_array(X), X)
    )
    assert_same_model(ours, theirs)
    assert ours.oob_score_ == theirs.oob_score_


def test_a_model_of_categories_reads_sparse_rows_as_it_reads_a_plain_array():
    model = DecisionTreeRegressor().fit({"city": ["Oslo", "Rome"], "size": [1, 1]}, [1, 2])
    assert model.predict(sparse.csr_array([[1.0, 1], [0, 1]])).tolist() == [2, 1]


def test_auto_leaves_a_table_of_mostly_zeros_to_the_cpu(emulator, gpu_always_gains, monkeypatch):
    monkeypatch.setattr(sparse_tables, "QUICKER_DENSE", 0.5)
    for X, name in (np.eye(40), "cpu"), (np.eye(40) + 1, "cuda:0"):
        assert R(1, max_depth=2).fit(sparse.csr_array(X), np.arange(40)).device_ == name


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.float64])
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_an_untidy_matrix_is_read_as_it_would_be_made_dense_and_is_not_changed(form, dtype):
    values = np.array([1, 0, 100, 100, 2, -2, 7]).astype(dtype)
    values = abs(values.view(np.int64)).astype(dtype) if dtype == np.uint64 else values
    places = np.array([2, 0, 1, 1, 2, 2, 0], np.int64), np.array([0, 4, 4, 7], np.int64)
    X = sparse.csr_array((values, *places), (3, 3))
    X = {"csr": X, "csc": X.T, "coo": X.tocoo()}[form]
    before, (schema, matrix) = pickle.dumps(X), learn(X)
    assert pickle.dumps(X) == before
    expected_schema, expected = learn(X.toarray())
    assert schema == expected_schema
    assert_array_equal(pickle.loads(pickle.dumps(matrix)).dense(), expected, strict=True)
    assert matrix.values.all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_many_duplicates_add_up_to_the_last_bit_as_in_toarray(form, dtype):
    rng = np.random.default_rng(0)
    values, (rows, columns) = (
        rng.choice([0.1, 0.2, 0.7], 3000).astype(dtype),
        rng.integers(0, 9, (2, 3000)),
    )
    X = sparse.coo_array((values, (rows, columns)), (9, 9))
    if form != "coo":
        X = sparse.csr_array((values, columns, np.linspace(0, 3000, 10).astype(int)), (9, 9))
        X = X.T if form == "csc" else X
    before = pickle.dumps(X)
    assert_array_equal(learn(X)[1].dense(), X.toarray(), strict=True)
    assert pickle.dumps(X) == before


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["gini", "random", "random classes"])
def test_kept_sums_of_one_hot_columns_give_the_dense_model(kind, weighted):
    rng, (estimator, shaped, _) = np.random.default_rng(8), KINDS[kind]
    X = one_hot(rng, 2500)
    y, weights = shaped(target(rng, X)), rng.choice([0, 0.3, 1, 70], len(X)) if weighted else None
    for max_features in 0.5, None:
        model = estimator(
            2, max_features=max_features, bootstrap=not weighted, device="cpu", random_state=0
        )
        assert_same_model(
            clone(model).fit(X, y, weights), model.fit(sparse.csr_array(X), y, weights)
        )


def test_indices_outside_the_matrix_are_refused():
    X = sparse.csr_array(np.eye(3))
    X.indices[1] = 3
    with pytest.raises(ValueError, match="must be < 3"):
        learn(X)


def test_integers_beyond_floats_keep_their_differences():
    X = sparse.csr_array(2**60 + np.arange(4)[:, None])
    assert DecisionTreeRegressor().fit(X, [0, 1, 2, 3]).predict(X).tolist() == [0, 1, 2, 3]


def test_memory_follows_the_stored_values(monkeypatch):
    rng, (n_rows, n_features) = np.random.default_rng(4), (3000, 100_000)
    cells = np.arange(n_rows).repeat(5), rng.integers(0, n_features, 5 * n_rows)
    X, y = (
        sparse.csr_array((rng.random(5 * n_rows), cells), (n_rows, n_features)),
        rng.random(n_rows),
    )
    model = R(2, max_features="sqrt", max_depth=40, device="cpu", n_jobs=1, random_state=0)

    def use():
        model.fit(X, y).predict(X), model.oob_importances(X, y, groups={"a": [0]}), model.apply(X)

    use()  # It compiles.
    tracemalloc.start()
    try:
        use()
        assert tracemalloc.get_traced_memory()[1] < n_rows * n_features // 20
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(core_sparse, "memory_bytes", lambda: 2**30)
    with pytest.raises(ValueError, match="dense for encode needs 2,400,000,000 bytes"):
        model.encode(X)


@pytest.mark.parametrize("n_features", [1, 2, 300, 70_000])
def test_shuffles_are_the_order_of_the_hashes_also_where_they_nearly_tie(monkeypatch, n_features):
    for hashes in random_choices.hashes, lambda _, a, b: np.arange(b, a, -1, dtype=np.uint64):
        monkeypatch.setattr(random_choices, "hashes", hashes)
        orders = random_choices.feature_orders.__wrapped__(
            n_features, random_choices.count_shuffles(n_features, 1)
        )
        keys = hashes(0, 0, len(orders) // 2 * n_features).reshape(-1, n_features)
        shuffles = np.concatenate([keys.argsort(), keys.argsort()[:, ::-1]])
        assert_array_equal(orders, np.tile(shuffles, 2))


def test_many_columns_are_binned_in_groups_as_they_are_alone(monkeypatch):
    monkeypatch.setattr(quantize, "SAMPLE_ROWS", 50)
    X = awkward(np.random.default_rng(8), 300)
    alone, many = (CpuBackend(2).quantize(np.tile(X, n), 255) for n in (1, 30))
    assert_array_equal(many.bins, np.tile(alone.bins, 30))
    assert_array_equal((many.low, many.high), np.tile((alone.low, alone.high), (30, 1)))
