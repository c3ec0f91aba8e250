"""More categories than bins: a model is the one that pooling the rare ones by hand would give."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

import gpuforest
from gpuforest import DecisionTreeRegressor, ExtraTreesRegressor, RandomForestRegressor
from gpuforest.backends.placing import placed_on
from gpuforest.io import trees
from gpuforest.tables import to_host

KINDS = pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])


def data(n_rows=700, seed=0):
    """Two columns of categories, with gaps between them, and one of numbers. Zero is rare in the
    first and frequent in the second."""
    rng = np.random.default_rng(seed)
    codes = rng.geometric(0.02, (n_rows, 2))
    X = np.column_stack([70 - codes[:, 0], (codes[:, 1] - 1) * 3, rng.random(n_rows)])
    y = rng.normal(size=999)[codes].sum(axis=1) + 3 * (codes[:, 0] > 30) + X[:, 2]
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y


def pooled_by_hand(rows, X, max_bins):
    """Return `rows`, with each rare category of X replaced by the rare one nearest to zero."""
    rows = rows.copy()
    for feature in 0, 1:
        counts = pd.Series(X[:, feature]).value_counts()
        rare = sorted(counts.index, key=lambda value: (-counts[value], value))[max_bins - 1 :]
        rows[np.isin(rows[:, feature], rare), feature] = min(rare, key=lambda x: (abs(x), x))
    return rows


def new_rows():
    """Rows with seen and unseen whole numbers, and with values between and beyond those."""
    X = data(60, seed=9)[0]
    return np.vstack([X, X[:20] + 0.5, X[:20] + 1, np.full((1, 3), np.inf), np.zeros((1, 3))])


def forest(kind=RandomForestRegressor, **options):
    options = {"bootstrap": True, "max_depth": 6, "max_bins": 20, "random_state": 0} | options
    return kind(3, categorical_features=[0, 1], **options)


def copies(model):
    model.save(file := io.BytesIO())
    return gpuforest.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))


@KINDS
@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
def test_every_result_is_that_of_pooling_by_hand(kind, device):
    (X, y), new = data(), new_rows()
    model = forest(kind, oob_score=True, device=device).fit(X, y)
    X_by_hand, new_by_hand = (pooled_by_hand(rows, X, 20) for rows in (X, new))
    by_hand = clone(model).set_params(device="cpu").fit(X_by_hand, y)
    assert not by_hand._fitted.forest.pools
    for name in "oob_prediction_", "feature_importances_":
        assert_array_equal(getattr(model, name), getattr(by_hand, name))
    for name in "predict", "apply":
        assert_array_equal(getattr(model, name)(new), getattr(by_hand, name)(new_by_hand))
    for name in "shap_values", "predict_contributions":
        assert_array_equal(getattr(model, name)(new)[1], getattr(by_hand, name)(new_by_hand)[1])
    assert_array_equal(
        model.oob_importances(X, y, random_state=0).importances,
        by_hand.oob_importances(X_by_hand, y, random_state=0).importances,
    )
    for copy in copies(model):
        assert_array_equal(copy.predict(new), by_hand.predict(new_by_hand))


def test_a_device_array_gives_the_model_of_the_host(cuda):
    (X, y), new = data(), new_rows()
    model = forest(device=cuda).fit(placed_on(0, X), y)
    expected = forest(device="cpu").fit(X, y).predict(new)
    assert_array_equal(to_host(model.predict(placed_on(0, new))), expected)


@KINDS
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_sparse_matrix_gives_the_model_of_a_dense_one(kind, is_weighted):
    (X, y), new = data(), new_rows()
    X, new = (np.pad(rows, [(0, 0), (0, 400)]) for rows in (X, new))
    weights = np.arange(len(y)) % 3 if is_weighted else None
    dense, model = (
        forest(kind).fit(X, y, weights),
        forest(kind).fit(sparse.csr_array(X), y, weights),
    )
    assert model._fitted.forest.pools == dense._fitted.forest.pools
    assert 0 in model._fitted.forest.pools[0][0]
    assert_array_equal(model.predict(sparse.csr_array(new)), dense.predict(new))


@pytest.mark.parametrize("dtype", [object, "category"])
def test_of_400_categories_an_unseen_one_is_missing_and_a_rare_one_is_not(dtype):
    names = [f"shop {i:03}" for i in range(400)]
    frame = pd.DataFrame({"shop": pd.Series([*names, *names[146:], None], dtype=dtype)})
    y = [*[1] * 146, *[2] * 508, 3]
    model = DecisionTreeRegressor(categorical_features="from_dtype").fit(frame, y)
    new = pd.DataFrame({"shop": ["shop 000", "shop 145", "shop 146", "new shop", None]})
    assert model.predict(new).tolist() == [1, 1, 2, 3, 3]
    assert list(range(146)) in [own.tolist() for own in model.tree_.levels.values()]


def test_a_picture_counts_the_pooled_categories_of_a_split():
    pytest.importorskip("matplotlib")
    from tests.test_plot import plot, texts

    model = DecisionTreeRegressor(categorical_features=[0], max_bins=2)
    figure = plot.tree(model.fit({"x": [*"abcdefg", *"z" * 9]}, [0] * 7 + [1] * 9))
    assert " ".join(texts(figure)[0].split()).startswith("x in {a, b, c, d, e, and 2 more}")
    plot.pyplot.close(figure)


def test_rows_without_weight_make_no_category_frequent(device):
    X, y = data()
    more = np.vstack([np.tile([X[:, 0][y.argmax()], 9999, 0], (300, 1)), X])
    weights = np.arange(len(more)) >= 300
    model = forest(bootstrap=False, device=device).fit(more, np.pad(y, (300, 0)), weights)
    expected = forest(bootstrap=False, device="cpu").fit(X, y)
    assert model._fitted.forest.pools == expected._fitted.forest.pools
    assert_array_equal(model.predict(more), expected.predict(more))


def warm_started():
    """Return a forest whose trees have other pools, or none, and what each tree predicts."""
    model, expected = forest(warm_start=True), []
    for seed, max_bins in (0, 20), (0, 255), (1, 20), (0, 20):
        model.set_params(n_estimators=len(expected) + 1, max_bins=max_bins, ccp_alpha=0.01)
        expected.append(model.fit(*data(300, seed))[-1].predict(new_rows()))
    return model, expected


def test_each_tree_of_a_warm_start_keeps_its_own_pools(device):
    model, expected = warm_started()
    for each in model, *copies(model):
        assert len(each._fitted.forest.pools) == 2
        assert_array_equal(each.set_params(device=device).predict_trees(new_rows()), expected)


def test_onnx_follows_each_pool():
    from tests.io.test_onnx import assert_same

    assert_same(warm_started()[0], np.vstack([new_rows(), data(300)[0], new_rows() + 2**32]))
    X = np.array([[0], [0], [1], [2**25]])
    model = DecisionTreeRegressor(categorical_features=[0], max_bins=2).fit(X, [0, 0, 1, 1])
    with pytest.raises(ValueError, match="values of categorical_features up to"):
        model.to_onnx()


def test_a_fraction_is_refused_even_if_it_is_pooled():
    model = DecisionTreeRegressor(categorical_features=[0], max_bins=2)
    with pytest.raises(ValueError, match=r"2\.5.*must be whole"):
        model.fit([[0], [0], [1], [2.5]], [0, 0, 1, 1])


def test_a_pool_is_stored_once_however_many_splits_list_it():
    pytest.importorskip("onnx")
    rng, n_pooled = np.random.default_rng(0), 10_000
    X = np.append(7 * np.arange(n_pooled), -rng.integers(1, 20, 2 * n_pooled))[:, None]
    model = ExtraTreesRegressor(30, categorical_features=[0], max_bins=20, random_state=0)
    model.fit(X, rng.random(len(X)))
    levels = [own for tree in model for own in tree.tree_.levels.values()]
    assert sum(len(own) >= n_pooled for own in levels) > 20
    assert len(pickle.dumps(model)) < 8 * n_pooled
    assert model.to_onnx().ByteSize() < 20 * n_pooled  # Under a byte for each split and category.


def test_out_of_bag_scores_stay_honest_beside_thousands_of_noise_categories():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=12_000), "id": rng.integers(0, 3000, 12_000)})
    frame, y = frame.astype({"id": "category"}), frame["x"] + rng.normal(size=12_000)
    model = RandomForestRegressor(40, categorical_features="from_dtype", min_samples_leaf=5)
    model.set_params(oob_score=True, random_state=0).fit(frame[:6000], y[:6000])
    assert len(model._fitted.forest.pools[0][1]) > 2000
    assert model.oob_score_ == pytest.approx(model.score(frame[6000:], y[6000:]), abs=0.04)


@pytest.mark.parametrize(
    ("pools", "message"),
    [
        ({3: [1.0]}, "pooled features are unknown"),
        ({0: [2.0, 1.0]}, "out of order"),
        ({0: [1.5]}, "not whole"),
    ],
)
def test_a_file_with_an_invalid_pool_is_refused(pools, message, monkeypatch):
    ((feature, pool),) = pools.items()
    arrays = [1, 1, 1], [feature], [len(pool)], np.array(pool)
    monkeypatch.setattr(trees, "_pack_pools", lambda _: map(trees.pack, arrays))
    with pytest.raises(ValueError, match=message):
        copies(forest().fit(*data(100)))
