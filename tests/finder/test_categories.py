"""The split finder's categorical splits: against every subset, across back ends, and misused."""

import copy
import datetime as dt
import io
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest import SplitFinder, find_best_split
from gpuforest.backends.cpu.finder import batch_search
from gpuforest.backends.cuda.runtime.layout import CHUNK
from gpuforest.backends.placing import placed_on
from gpuforest.finder.searcher import Searcher
from gpuforest.tables import to_host
from tests.support.finder_jobs import cases, finder_of, predictions, second_class, targets_for

CRITERIA = "squared_error", "poisson", "newton", "gini", "entropy"
each_case = cases(
    CRITERIA,
    quick=[
        *((criterion, "bytes") for criterion in CRITERIA),
        ("squared_error", "wide"),
        ("squared_error", "sparse"),
    ],
)


def make_job(seed, n_rows, criterion, weighing):
    """Columns 0 and 2 are categorical, and only the first may have missing values."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.choice([-3, 0, 1, 2, 70, 71], n_rows, p=rng.dirichlet(np.ones(6))),
            rng.integers(0, 4, n_rows),
            rng.integers(0, 4, n_rows),
        ]
    ).astype(float)
    X[rng.random(n_rows) < rng.choice([0, 0.2]), 0] = np.nan
    codes = np.unique(X[:, 0], return_inverse=True)[1]
    signal = rng.standard_normal(7)[codes] + 0.3 * X[:, 1] + (X[:, 2] % 2)
    return X, targets_for(rng, signal, criterion, weighing)


def lowest_score(X, targets, rows):
    """The least error of any threshold of column 1, or any subset of the others' categories."""
    sides = [X[rows, 1] <= value for value in range(3)]
    for feature in 0, 2:
        values, codes = np.unique(X[rows, feature], return_inverse=True)
        subsets = itertools.product([False, True], repeat=len(values) - 1)
        sides += [np.array([*subset, False])[codes] for subset in subsets]
    pairs = [(rows[left], rows[~left]) for left in sides]
    allowed = [pair for pair in pairs if all(map(targets.may_stand, pair))]
    return min((sum(map(targets.error, pair)) for pair in allowed), default=None)


def check_split(finder, X, targets, rows, split):
    lowest, before = lowest_score(X, targets, rows), targets.error(rows)
    assert (split is None) == (lowest is None)
    if split is None:
        return
    left, column = finder.goes_left(split, X[rows]), X[rows, split.feature]
    assert (split.left_categories is None) == (split.feature == 1) != np.isnan(split.threshold)
    if split.left_categories is not None:
        listed = np.isin(column, split.left_categories)
        assert_array_equal(left, np.where(np.isnan(column), split.missing_left, listed))
    slack = 1e-6 * (abs(before) + abs(lowest)) + 1e-12
    score = targets.error(rows[left]) + targets.error(rows[~left])
    assert (split.score, split.n_left) == (pytest.approx(score, abs=slack), left.sum())
    values = [np.ravel(value)[-1] for value in (split.value_left, split.value_right)]
    assert_allclose(values, [targets.value(rows[left]), targets.value(rows[~left])], 1e-8, 1e-12)
    if lowest < before - slack:
        assert score <= lowest + slack


def check_tree(X, targets, layout, **options):
    """Grow three levels, and compare each node with brute force. Return the splits."""
    finder = finder_of(X, layout, categorical_features=[0, 2], **options)
    part, rows_of, every = (
        finder.partition(targets.y, **targets.options),
        {0: np.arange(len(X))},
        [],
    )
    for _ in range(3):
        splits = part.best_splits(list(rows_of))
        found = dict(zip(splits.node.tolist(), splits, strict=True))
        for node, rows in rows_of.items():
            check_split(finder, X, targets, rows, found.get(node))
        for (node, split), children in zip(found.items(), part.split(splits), strict=True):
            left = finder.goes_left(split, X[rows := rows_of.pop(node)])
            rows_of.update(zip(children.tolist(), (rows[left], rows[~left]), strict=True))
        every += splits
    for node, rows in rows_of.items():
        assert_array_equal(np.flatnonzero(part.leaves() == node), rows)
    assert_array_equal(predictions(part.to_tree(), X), second_class(part.predict()))
    return every


@each_case
@pytest.mark.parametrize("weighing", ["none", "mild"])
def test_each_split_is_the_best_of_all_subsets(criterion, layout, weighing):
    for seed, n_rows in enumerate([30, 60, 400, 3000]):  # Those have three kinds of histogram.
        check_tree(*make_job(seed, n_rows, criterion, weighing), layout, device="cpu")


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_node_that_is_scored_in_float64_gets_the_best_of_all_subsets(criterion, monkeypatch):
    rescored, own = [], Searcher._replace_split
    monkeypatch.setattr(Searcher, "_replace_split", lambda *given: rescored.append(own(*given)))
    for seed in range(8):
        X, targets = make_job(seed, 60, criterion, "uneven")
        X[targets.weights.argmax()] = 5, 0, 9  # Its own categories, so that a side can be light.
        targets.weights[X[:, 0] != 5] *= 1e3
        finder = SplitFinder(X, categorical_features=[0, 2], device="cpu")
        split = finder.best_split(targets.y, **targets.options)
        check_split(finder, X, targets, np.arange(len(X)), split)
    assert rescored


@pytest.mark.parametrize("weights", [None, [1e-30, 1]], ids=["integers", "float64"])
@pytest.mark.parametrize("zeros", [0, np.nan], ids=["a category", "missing values"])
def test_poisson_pairs_the_zeros_with_a_light_category_from_up_the_order(device, zeros, weights):
    x = np.repeat([zeros, 1, 2, 3, 4], [500, 500, 1, 400, 1])
    y = np.concatenate([np.zeros(500), np.ones(500), [1.5], np.full(400, 2), [2]])
    if weights:  # One row so heavy that the others lie below the resolution of integers.
        weights = np.repeat(weights, [len(y) - 1, 1])
    options = {"criterion": "poisson", "sample_weight": weights, "device": device}
    split = find_best_split(x, y, categorical_features=[0], **options)
    assert (split.left_categories, split.n_left) == ((2,) if np.isnan(zeros) else (0, 2), 501)
    assert split.missing_left == np.isnan(zeros)


@cases(CRITERIA, quick=[("poisson", "bytes"), ("entropy", "bytes"), ("squared_error", "wide")])
def test_a_gpu_finds_the_cpus_splits(cuda, criterion, layout):
    for seed, weighing in enumerate(["none", "mild", "uneven"]):
        X, targets = make_job(seed, 90, criterion, weighing)
        found = []
        for device in "cpu", cuda:
            finder = finder_of(X, layout, categorical_features=[0, 2], device=device)
            part = finder.partition(targets.y, **targets.options)
            splits = finder.best_splits(targets.y, np.arange(len(X)) % 3, **targets.options)
            for features in None, np.array([[1, 0, 0], [0, 1, 1]], bool), [0, 2], None:
                part.split(newest := part.best_splits(features=features))
                splits += newest
            found.append((repr(splits), part.predict().tobytes()))
        assert found[0] == found[1]


@pytest.mark.parametrize("layout", ["bytes", "wide"])
def test_a_node_of_several_chunks_and_its_children_are_the_cpus(cuda, layout):
    rng = np.random.default_rng(0)
    X = rng.integers(0, [400, 9], (CHUNK + 700, 2)).astype(np.float32)
    X[::11, 0] = np.nan
    y, found = np.sin(np.nan_to_num(X[:, 0])) + X[:, 1] / 9, []
    for device in "cpu", cuda:
        part = finder_of(X, layout, categorical_features=[0], device=device).partition(y)
        levels = [list(splits) for _ in range(2) if len(part.split(splits := part.best_splits()))]
        found.append((repr(levels), part.leaves().tobytes()))
    assert found[0] == found[1] and len(levels[0][0].left_categories) > 50


@pytest.mark.parametrize("layout", ["bytes", "wide", "sparse"])
def test_threads_do_not_change_the_splits(layout, monkeypatch):
    monkeypatch.setattr(batch_search, "_THREAD_WORK", 300)
    X, targets = make_job(1, 3000, "squared_error", "mild")
    one, four = (check_tree(X, targets, layout, device="cpu", n_jobs=n) for n in (1, 4))
    assert repr(one) == repr(four)


DAYS = [dt.datetime(2020, 1, day) for day in (1, 2, 3)]
OWN_VALUES = {
    "text": ["b", "a", "c"],
    "text that looks like numbers": ["10", "20", "30"],
    "ordered categories": pd.Categorical(["S", "M", "L"], ["S", "M", "L"], ordered=True),
    "integers": [7, -1, 30],
    "huge integers": [2**60 + 1, 2**60 + 2, 2**60 + 3],
    "floats": [1.0, 2.0, 3.0],
    "booleans": [True, False, True],
    "dates": DAYS,
    "dates with a zone": pd.DatetimeIndex(DAYS, tz="Asia/Tokyo"),
    "times of day": [dt.time(hour) for hour in (1, 2, 3)],
    "intervals": pd.cut([1, 2, 3], [0, 1, 2, 3]),
    "intervals of dates": pd.cut(DAYS, 3),
}


@pytest.mark.parametrize("values", OWN_VALUES.values(), ids=OWN_VALUES)
def test_left_categories_are_the_users_own_values(values):
    X, y = pd.DataFrame({"x": values}), [0, 9, 0]
    finder = SplitFinder(X, categorical_features=["x"])
    split = finder.best_split(y)
    assert X.x.isin(split.left_categories).tolist() == [True, False, True]
    assert finder.goes_left(pickle.loads(pickle.dumps(split)), X).tolist() == [True, False, True]
    (part := finder.partition(y)).split_at(0, "x", X.x[1:2])
    assert part.leaves().tolist() == [2, 1, 2]


FRAME = pd.DataFrame({"size": [1, 2, 3, 4, 5, 6], "colour": [*"rgbrgb"]})
Y = [0, 9, 1, 0, 9, 1]


@pytest.mark.parametrize("named", ["from_dtype", ["colour"], [1], [False, True], np.array([1])])
def test_categorical_features_are_named_as_in_the_estimators(named):
    split = find_best_split(FRAME, Y, categorical_features=named)
    assert (split.feature, split.left_categories, split.missing_left) == (1, ("b", "r"), True)


def test_a_batch_of_splits_lists_its_categories():
    part = SplitFinder(FRAME, categorical_features=["colour"]).partition(Y)
    part.split(part.best_splits())
    splits = part.best_splits()
    assert splits.left_categories.tolist() == [("r",), None]
    assert splits[:1].to_frame().left_categories[0] == splits[0].left_categories == ("r",)
    assert "left_categories" not in SplitFinder(FRAME).partition(Y).best_splits().to_frame()


def test_an_unseen_category_goes_with_the_missing_values(device):
    X, unseen = (
        np.array([[1.0], [2], [2], [3], [3]]),
        np.array([[1], [2], [3], [2.5], [4], [np.nan]]),
    )
    finder = SplitFinder(X, categorical_features=[0], device=device)
    for y, expected in ([9, 0, 0, 9, 9], [0, 1, 0, 0, 0, 0]), ([0, 9, 9, 0, 0], [1, 0, 1, 1, 1, 1]):
        (part := finder.partition(y)).split(splits := part.best_splits())
        table = unseen if device == "cpu" else placed_on(0, unseen)
        assert_array_equal(to_host(finder.goes_left(splits[0], table)), expected)
        assert_array_equal(part.to_tree().apply(unseen) == 1, expected)


@pytest.mark.parametrize("layout", ["bytes", "wide", "sparse"])
def test_rare_categories_share_a_bin_and_go_one_way(layout):
    x = np.concatenate([np.arange(254).repeat(2), np.arange(254, 2000)])[:, None].astype(float)
    y = ((x % 2 == 0) & (x < 254)).ravel() * 1.0
    finder = finder_of(x, layout, categorical_features=[0])
    (part := finder.partition(y)).split(splits := part.best_splits())
    assert splits[0].left_categories == tuple(np.unique(x[y == 0]))
    assert_array_equal(finder.goes_left(splits[0], x), y == 0)
    part.to_tree().save(file := io.BytesIO())
    assert_allclose(gpuforest.load(io.BytesIO(file.getvalue())).predict(x), y, atol=1e-12)
    with pytest.raises(ValueError, match="1,745 of those are not listed"):
        finder.partition(y).split_at(0, 0, [1, 300])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))])
def test_copies_keep_their_categorical_features(device, duplicate):
    finder = SplitFinder(FRAME, categorical_features=["colour"], device=device)
    part = finder.partition(Y)
    part.split(splits := part.best_splits())
    twin = duplicate(part)
    assert duplicate(finder).best_split(Y).left_categories == splits[0].left_categories
    twin.split(twin.best_splits())
    assert_array_equal(twin.to_tree().predict(FRAME), Y)
    assert part.n_nodes == 3


def test_the_tree_explains_and_clones_with_its_categorical_features():
    part = SplitFinder(FRAME, categorical_features=["colour"]).partition(Y)
    part.split(part.best_splits())
    tree = part.to_tree()
    bias, values = tree.shap_values(FRAME)
    assert_allclose(bias + values.sum(axis=1), part.predict())
    assert tree.get_params()["categorical_features"] == [1]


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("colour", 'must be a list of columns, a mask, "from_dtype" or None'),
        (1, "must be a list of columns"),
        (["color"], "value 'color'"),
        ([2], "indices from 0 to 1"),
        ([True], "mask .* has 1 entries"),
    ],
)
def test_bad_categorical_features_are_refused(named, message):
    with pytest.raises(ValueError, match=message):
        SplitFinder(FRAME, categorical_features=named)


def test_fractions_are_refused_as_categories():
    with pytest.raises(ValueError, match="must be whole"):
        SplitFinder([0.5, 1], categorical_features=[0])


@pytest.mark.parametrize(("criterion", "reason"), [("gini", "3 classes"), ("std", '"std"')])
def test_a_search_that_could_miss_the_best_subset_is_refused(criterion, reason):
    finder = SplitFinder(FRAME, categorical_features=["colour"])
    part = finder.partition(Y, criterion=criterion)
    for search in (
        part.best_splits,
        lambda **kept: finder.best_split(Y, criterion=criterion, **kept),
    ):
        with pytest.raises(ValueError, match=f"'colour' is categorical, but .*{reason}"):
            search()
        assert search(features=["size"])
    assert part.split_at(0, "colour", ["g"]) and part.leaves().tolist() == [2, 1, 2, 2, 1, 2]


def test_a_categorical_feature_has_no_thresholds_and_no_constraint():
    finder = SplitFinder(FRAME.astype({"size": "int8"}), categorical_features=["size"])
    with pytest.raises(ValueError, match="'size' is categorical, so it has no thresholds"):
        finder.score_thresholds(Y)
    assert len(finder.score_thresholds(Y, features=["colour"])) == 2
    with pytest.raises(ValueError, match="monotonic_cst cannot constrain it"):
        finder.partition(Y, monotonic_cst={"size": 1})
    with pytest.raises(ValueError, match="not among this finder's categorical_features"):
        SplitFinder(FRAME).goes_left(finder.best_split(Y), FRAME)
