"""Splits and leaf values that the caller chooses, and the numbers of a tree's nodes."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest import SplitFinder
from gpuforest.backends.cpu.finder.partition_rows import CpuRows
from gpuforest.backends.cuda.finder.partition_rows import CudaRows
from gpuforest.backends.placing import placed_on
from tests.support import oracle
from tests.support.finder_jobs import cases, finder_of, predictions, second_class, targets_for

CRITERIA = "squared_error", "std", "poisson", "newton", "gini", "entropy"
each_case = cases(
    CRITERIA, quick=[("newton", "bytes"), ("gini", "bytes"), ("newton", "wide"), ("gini", "sparse")]
)


@each_case
@pytest.mark.parametrize("weighing", ["none", "uneven"])
def test_random_splits_send_rows_where_numpy_does(device, criterion, layout, weighing):
    rng = np.random.default_rng(0)
    X = oracle.awkward_table(rng, 120, 5)
    X[::7, 0] = np.nan
    targets = targets_for(rng, oracle.signal(rng, X), criterion, weighing)
    part = finder_of(X, layout, device=device).partition(targets.y, **targets.options)
    expected = np.zeros(len(X), int)
    for _ in range(40 if device == "cpu" else 8):
        node, feature, missing_left = rng.choice(expected), rng.integers(5), rng.random() < 0.5
        threshold = rng.choice([*X[~np.isnan(X[:, feature]), feature][:9], 0.25, -1e300, np.inf])
        left = oracle.goes_left(X[expected == node, feature], threshold, missing_left)
        if left.all() or not left.any():
            with pytest.raises(ValueError, match="on one side"):
                part.split_at(node, feature, threshold, missing_left=missing_left)
        else:
            children = part.split_at(node, feature, threshold, missing_left=missing_left)
            expected[expected == node] = np.where(left, *children)
    assert_array_equal(part.leaves(), expected)
    values, tree = second_class(part.predict()), part.to_tree()
    assert_allclose(values, [targets.value(expected == leaf) for leaf in expected], 1e-9, 1e-12)
    assert_array_equal(tree.partition_nodes_[tree.apply(X)], expected)
    assert_array_equal(predictions(tree, X), values)


def test_replaying_found_splits_gives_the_same_partition_and_later_searches(device, monkeypatch):
    for rows_class in CpuRows, CudaRows:
        monkeypatch.setattr(rows_class, "least_cached", 8)
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 9, 400), oracle.awkward_table(rng, 400, 3)])
    y, finder = (
        oracle.signal(rng, X) + X[:, 0] % 2,
        SplitFinder(X, categorical_features=[0], device=device),
    )
    found, replayed = finder.partition(y), finder.partition(y)
    for depth in range(3):
        splits = found.best_splits()
        if depth != 1:  # Some nodes are split with their histograms in the cache, and some without.
            assert repr(list(replayed.best_splits(splits.node))) == repr(list(splits))
        for node, split, children in zip(splits.node, splits, found.split(splits), strict=True):
            test = split.threshold if split.left_categories is None else split.left_categories
            own = replayed.split_at(node, split.feature, test, missing_left=split.missing_left)
            assert own == tuple(children)
    assert_array_equal(replayed.predict(), found.predict())
    assert replayed.best_splits().node.tolist() == list(own)


def test_missing_values_can_be_alone_on_either_side(device):
    finder = SplitFinder([1, 2, np.nan], device=device)
    for threshold, missing_left, leaves in (np.inf, False, [1, 1, 2]), (0, True, [2, 2, 1]):
        (part := finder.partition([1, 2, 3])).split_at(0, 0, threshold, missing_left=missing_left)
        assert part.leaves().tolist() == leaves


@pytest.mark.parametrize(
    ("threshold", "used"),
    [(12.5, 12.5), (30, 49), (13, 49), (49, 49), (90.2, 86)],
    ids=["between bins", "inside", "at the start", "at the end", "inside the last"],
)
def test_a_threshold_inside_a_bin_moves_to_its_edge(threshold, used):
    x = np.arange(100.0)[:, None]
    finder = SplitFinder(x, max_bins=4)
    assert finder.score_thresholds(x.ravel()).left_max.tolist() == [12, 49, 86]
    (part := finder.partition(x.ravel())).split_at(0, 0, threshold)
    assert part.to_tree().tree_.threshold[0] == used
    assert_array_equal(part.leaves() == 1, x.ravel() <= used)


def test_a_python_float_is_compared_as_numpy_compares_it():
    x = np.array([[0.1], [0.2], [0.7], [0.8]], np.float32)  # The first rounds up, the third down.
    for threshold in 0.1, 0.7, np.float64(0.15):
        (part := SplitFinder(x).partition(x.ravel())).split_at(0, 0, threshold)
        assert_array_equal(part.leaves() == 1, x.ravel() <= threshold)
        assert_array_equal(part.to_tree().predict(x), part.predict())


FRAME = pd.DataFrame(
    {
        "size": [1, 2, 3, 4],
        "day": pd.date_range("2020-01-01", periods=4),
        "colour": [*"rgbr"],
        "shape": [*"aabc"],
    }
)


def split_frame(**options):
    """Node 1 has the first row, and node 2 the others."""
    part = SplitFinder(FRAME, categorical_features=["colour"]).partition([1, 2, 3, 9], **options)
    part.split_at(0, "size", 1)
    return part


@pytest.mark.parametrize(
    ("feature", "threshold"),
    [
        ("day", np.datetime64("2020-01-02")),
        ("day", pd.Timestamp("2020-01-02 12:00")),
        (1, "2020-01-02"),
        ("colour", {"g"}),
        (np.int64(3), 0),
        ("size", np.array(2.5)),
    ],
)
def test_a_threshold_is_given_in_the_columns_own_terms(feature, threshold):
    part = split_frame()
    assert part.split_at(2, feature, threshold) == (3, 4)
    assert part.leaves().tolist() == [1, 3, 4, 4]
    assert_array_equal(part.to_tree().predict(FRAME), part.predict())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, "size", 2), "split already"),
        ((3, "size", 2), "node is 3"),
        ((2.0, "size", 2), "node is 2.0"),
        (([2], "size", 2), "one leaf"),
        ((2, "sise", 2), "holds 'sise'"),
        ((2, 4, 2), "holds 4"),
        ((2, None, 2), "holds None"),
        ((2, [0], 2), "one column"),
        ((2, True, 2), "one column"),
        ((2, "size", np.nan), "cannot be split at nan"),
        ((2, "size", None), "cannot be split at None"),
        ((2, "size", "2"), "cannot be split at '2'"),
        ((2, "size", [2, 3]), "takes a list of categories"),
        ((2, "size", 10**400), "cannot be split"),
        ((2, "day", 2), "a value of its type"),
        ((2, "day", pd.NaT), "a value of its type"),
        ((2, "shape", "a"), "a category's code"),
        ((2, "colour", 1), "Give a list of the categories"),
        ((2, "colour", "g"), "Give a list of the categories"),
        ((2, "colour", ["green"]), "has no category 'green'"),
        ((2, "colour", []), "on one side"),
        ((2, "size", 1), "on one side"),
        ((2, "size", np.inf), "on one side"),
        ((1, "size", 1), "on one side"),
    ],
)
def test_a_bad_split_is_refused_and_changes_nothing(arguments, message):
    part = split_frame()
    with pytest.raises(ValueError, match=message):
        part.split_at(*arguments)
    assert (part.n_nodes, part.leaves().tolist()) == (3, [1, 2, 2, 2])
    assert repr(list(part.best_splits())) == repr(list(split_frame().best_splits()))


def test_missing_left_must_be_a_boolean():
    with pytest.raises(ValueError, match="True or False"):
        split_frame().split_at(2, "size", 2, missing_left="no")


def unbalanced():
    """A partition whose numbers are not in preorder: its leaves are 3, 4 and 2."""
    part = SplitFinder(FRAME).partition([1, 2, 3, 9], criterion="poisson")
    part.split_at(part.split_at(0, "size", 2)[0], "size", 1)
    return part


@pytest.mark.parametrize(
    "values",
    [
        [np.nan, None, -20, 30, 40],
        np.array([0, 0, -20, 30, 40]),
        {3: 30, 4: 40, 2: -20},
        pd.Series([40, 30, -20], [4, 3, 2]),
    ],
    ids=["list", "array", "dict", "series"],
)
def test_values_replace_what_the_leaves_predict(values):
    part = unbalanced()
    tree = part.to_tree(values)
    assert tree.predict(FRAME).tolist() == [30, 40, -20, -20]
    bias, parts = tree.shap_values(FRAME)
    assert_allclose(bias + parts.sum(axis=1), [30, 40, -20, -20])
    assert np.isfinite(tree.tree_.impurity).all()
    assert_allclose(part.to_tree().predict(FRAME), [1, 2, 6, 6])


def test_values_may_be_on_a_gpu(cuda):
    tree = unbalanced().to_tree(placed_on(0, np.arange(5.0)))
    assert tree.predict(FRAME).tolist() == [3, 4, 2, 2]


def test_values_of_classes_are_probabilities():
    part = split_frame(criterion="gini")
    tree = part.to_tree({1: [0, 0, 0.25, 0.75], 2: [1, 0, 0, 0]})
    assert tree.predict(FRAME).tolist() == [9, 1, 1, 1]
    assert tree.predict_proba(FRAME)[0].tolist() == [0, 0, 0.25, 0.75]
    for values, message in (np.ones((3, 4)), "add up to 1"), ([0, 1, 1], "4 probabilities"):
        with pytest.raises(ValueError, match=message):
            part.to_tree(values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, 3], "each of the partition's 5 nodes"),
        (np.zeros((5, 1)), r"the shape \(5,\)"),
        ([*"abcde"], "must have a number"),
        (1.0, "must have a number"),
        ([0, 0, 0, np.nan, 0], "nan for the leaf 3"),
        ([0, 0, np.inf, 0, 0], "inf for the leaf 2"),
        ({2: 0, 3: 0}, "nothing for the leaf 4"),
        (pd.Series([1, 2, 3, 4], [2, 3, 4, 4]), "repeats a label"),
    ],
)
def test_bad_values_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        unbalanced().to_tree(values)


def test_partition_nodes_stay_with_the_tree_until_it_is_fitted_again():
    tree = unbalanced().to_tree()
    tree.save(file := io.BytesIO())
    for each in tree, pickle.loads(pickle.dumps(tree)), gpuforest.load(io.BytesIO(file.getvalue())):
        assert each.partition_nodes_.tolist() == [0, 1, 3, 4, 2]
    assert not hasattr(tree.fit(FRAME, [1, 2, 3, 4]), "partition_nodes_")
    assert SplitFinder(FRAME).partition([1, 2, 3, 4]).to_tree().partition_nodes_.tolist() == [0]
