"""The split finder on every back end: worked examples, then the oracle."""

import numpy as np
import pandas as pd
import pytest

from gpuforest import Split, SplitFinder, find_best_split
from tests.support import oracle

X8 = [1, 2, 2, 3, 5, 5, 8, 9]
Y8 = [1, 1, 1, 4, 6, 5, 7, 14]
TOLERANCE = {"squared_error": 1e-9, "std": 1e-5}
both_criteria = pytest.mark.parametrize("criterion", TOLERANCE)
both_modes = pytest.mark.parametrize("max_bins", [255, None])


@both_modes
@pytest.mark.parametrize(
    ("criterion", "least", "left_max", "right_min", "score"),
    [
        ("squared_error", 1, 8, 9, 39.714286),
        ("squared_error", 2, 5, 8, 50.5),
        ("squared_error", 4, 3, 5, 56.75),
        ("std", 1, 8, 9, 16.673332),
        ("std", 2, 2, 3, 17.720045),
    ],
)
def test_worked_example(device, max_bins, criterion, least, left_max, right_min, score):
    options = {"criterion": criterion, "max_bins": max_bins, "device": device}
    split = find_best_split(X8, Y8, min_samples_leaf=least, **options)
    assert (split.feature, split.left_max, split.right_min) == (0, left_max, right_min)
    assert split.threshold == (left_max + right_min) / 2
    assert split.score == pytest.approx(score, abs=1e-6)
    assert find_best_split(X8, Y8, min_samples_leaf=5, **options) is None


def assert_is_best(split, X, y, w, criterion, least):
    splits = list(oracle.candidates(X, y, w, criterion, least))
    if not splits:
        assert split is None
        return
    slack = TOLERANCE[criterion] * oracle.error(y, np.ones(len(y)) if w is None else w, criterion)
    lowest = min(candidate.score for candidate in splits)
    assert abs(split.score - lowest) <= slack
    left = oracle.goes_left(X[:, split.feature], split.threshold, split.missing_left)
    (own,) = [c for c in splits if c.feature == split.feature and (c.goes_left == left).all()]
    assert own.score <= lowest + slack
    assert (split.n_left, split.n_right) == (left.sum(), (~left).sum())
    np.testing.assert_equal(
        (split.left_max, split.right_min, split.missing_left),
        (own.left_max + 0.0, own.right_min + 0.0, own.missing_left),
    )


@both_criteria
@both_modes
def test_best_split_is_that_of_the_oracle(device, criterion, max_bins):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        n = int(rng.integers(1, 120 if max_bins or seed % 8 else 600))
        X = oracle.awkward_table(rng, n, 7, rng.choice([np.float32, np.float64]))
        y = oracle.signal(rng, X) * 10.0 ** rng.integers(-9, 9) + rng.choice([0, 1e6])
        w = rng.lognormal(0, 2, n) * (np.arange(n) % 5 != 4) if seed % 2 else None
        rows = rng.integers(0, n, n) if seed % 3 == 0 else np.arange(n)
        least = int(rng.choice([1, 1, 3, 20]))
        split = SplitFinder(X, max_bins=max_bins, device=device).best_split(
            y, rows=rows, criterion=criterion, min_samples_leaf=least, sample_weight=w
        )
        rows = rows if w is None else rows[w[rows] > 0]
        assert_is_best(split, X[rows], y[rows], None if w is None else w[rows], criterion, least)


@both_criteria
@both_modes
def test_each_node_is_scored_at_its_own_scale(device, criterion, max_bins):
    rng = np.random.default_rng(1)
    X, nodes = oracle.awkward_table(rng, 250), rng.choice([-1, 0, 1, 3, 4], 250)
    nodes[0] = 5
    y = oracle.signal(rng, X) * 1e5 ** (nodes - 2.0) + 1e9 * (nodes == 3)
    finder = SplitFinder(X, max_bins=max_bins, device=device)
    splits = finder.best_splits(y, nodes, criterion=criterion)
    assert len(splits) == 6
    for node, split in enumerate(splits):
        assert_is_best(split, X[nodes == node], y[nodes == node], None, criterion, 1)


@both_criteria
@both_modes
def test_every_threshold_has_the_oracles_prefix_sums_and_score(device, criterion, max_bins):
    rng = np.random.default_rng(2)
    X = oracle.awkward_table(rng, 90, 7)
    y, w = oracle.signal(rng, X) + 50, rng.uniform(0.1, 3, 90)
    finder = SplitFinder(X, max_bins=max_bins, device=device)
    scores = finder.score_thresholds(y, criterion=criterion, sample_weight=w, min_samples_leaf=4)
    splits = list(oracle.candidates(X, y, w, criterion))
    left = np.array([candidate.goes_left for candidate in splits])
    for name in ("feature", "left_max", "right_min", "missing_left"):
        np.testing.assert_array_equal(getattr(scores, name), [getattr(c, name) for c in splits])
    np.testing.assert_array_equal(scores.count, left.sum(axis=1))
    sums = [scores.weight, scores.sum, scores.sum_squares]
    np.testing.assert_allclose(sums, [left @ (w * y**power) for power in range(3)], rtol=1e-12)
    allowed = np.minimum(scores.count, 90 - scores.count) >= 4
    expected = np.where(allowed, [candidate.score for candidate in splits], np.inf)
    np.testing.assert_allclose(scores.score, expected, rtol=TOLERANCE[criterion])


def test_scores_read_as_a_frame_with_names():
    frame = SplitFinder(pd.DataFrame({"=x": X8})).score_thresholds(Y8).to_frame()
    assert frame["name"].tolist() == ["=x"] * 5
    assert frame["sum"].tolist() == [1, 3, 7, 18, 25]
    assert frame["sum_squares"].tolist() == [1, 3, 19, 80, 129]


@both_modes
def test_ties_go_to_the_lowest_feature_then_threshold(device, max_bins):
    x = np.arange(6.0)
    finder = SplitFinder(np.column_stack([np.ones(6), -x, x]), max_bins=max_bins, device=device)
    split = finder.best_split([0.3, 1, 1, 1, 1, 0.3], features=[2, 1, 0])
    assert (split.feature, split.left_max) == (1, -5)
    assert finder.best_split(x, features=[False, False, True]).feature == 2
    assert finder.best_split(x, features=[0]) is None
    constant = finder.best_split(np.full(6, 7.0))
    assert (constant.feature, constant.left_max, constant.score) == (1, -5, 0)


def test_missing_values_can_be_split_from_all_others(device):
    split = find_best_split([0, 1, np.inf, np.nan], [0, 0, 0, 1], device=device)
    assert (split.threshold, split.left_max, split.missing_left) == (np.inf, np.inf, False)
    assert np.isnan(split.right_min)


@both_criteria
def test_an_outlier_leaves_the_score_precise(device, criterion):
    rng = np.random.default_rng(3)
    x = rng.integers(0, 10, 40_000).astype(float)
    y = rng.standard_normal(len(x)) + x
    y[7] = 1e7
    split = find_best_split(x, y, criterion=criterion, device=device)
    assert_is_best(split, x[:, None], y, None, criterion, 1)


def test_values_that_the_sample_misses_get_bins_of_their_own(device):
    x = np.zeros(70_000)
    x[np.arange(1, 201) * 331] = np.arange(1, 201)
    scores = SplitFinder(x, device=device).score_thresholds(x)
    np.testing.assert_array_equal(scores.left_max, np.arange(200))


@pytest.mark.parametrize("max_bins", [2, 17, 255, 256, 1000])
def test_the_whole_budget_of_bins_is_spent_despite_a_frequent_value(device, max_bins):
    rng = np.random.default_rng(4)
    x = rng.standard_normal(9000) * (rng.random(9000) < 0.2)
    scores = SplitFinder(x, max_bins=max_bins, device=device).score_thresholds(x)
    assert len(scores) == max_bins - 1
    np.testing.assert_array_equal(scores.count, np.searchsorted(np.sort(x), scores.right_min))
    assert np.isin([scores.left_max, scores.right_min], x).all()


def test_large_integers_and_dates_come_back_as_given():
    big = 2**60 + np.arange(4)
    split = find_best_split(big, [0, 0, 1, 1])
    assert (split.left_max, split.right_min) == (2**60 + 1, 2**60 + 2)
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=4)})
    assert find_best_split(days, [0, 1, 1, 1]).right_min == np.datetime64("2024-01-02")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.empty((0, 2)), "y": []}, "0 sample"),
        ({"y": Y8[:5]}, "5"),
        ({"y": [np.nan, *Y8[1:]]}, "NaN|missing"),
        ({"y": [np.inf, *Y8[1:]]}, "infinit"),
        ({"sample_weight": [-1] + [1] * 7}, "egative"),
        ({"criterion": "huber"}, "criterion"),
        ({"min_samples_leaf": 0}, "min_samples_leaf"),
        ({"max_bins": 1}, "max_bins"),
        ({"device": "tpu"}, "device"),
    ],
)
def test_bad_input_is_named_before_any_kernel_runs(emulator, change, message):
    with pytest.raises(ValueError, match=message):
        find_best_split(**{"X": X8, "y": Y8, "device": "cuda", **change})
    assert not emulator.launches


@pytest.mark.parametrize(
    "option", [{"rows": [8]}, {"rows": [-1]}, {"features": [1]}, {"features": ["a"]}]
)
def test_rows_and_features_out_of_range_are_named(emulator, option):
    finder = SplitFinder(X8, device="cuda")
    emulator.reset()
    with pytest.raises(ValueError, match=next(iter(option))):
        finder.best_split(Y8, **option)
    assert not emulator.launches


def test_rows_that_choose_nothing_leave_every_node_without_a_split(device):
    finder, nodes = SplitFinder(X8, device=device), [0, 0, 1, 1, 2, 2, 2, 2]
    for rows in np.zeros(8, bool), []:
        assert finder.best_splits(Y8, nodes, rows=rows) == [None] * 3


@pytest.mark.filterwarnings("error")
def test_amounts_may_be_float32():
    found = [
        find_best_split(X8, Y8, criterion="newton", l2=kind(1), min_weight_leaf=kind(2))
        for kind in (np.float32, float)
    ]
    assert found[0] == found[1]


def test_only_chosen_rows_are_checked_and_blamed(emulator):
    y, rows = np.array([np.nan, *Y8[1:]]), np.arange(1, 8)
    for device in "cpu", "cuda":
        finder = SplitFinder(X8, device=device)
        for form in np.array, pd.Series, pytest.importorskip("polars").Series, emulator.to_device:
            assert finder.best_split(form(y), rows=rows) == finder.best_split(Y8, rows=rows)
            with pytest.raises(ValueError, match="1 missing values, the first in row 5"):
                finder.best_split(form(np.where(y == 5, np.nan, y)), rows=rows)


@pytest.mark.parametrize(
    "labels",
    [[0, 1, 2], [0, 1, 7], [-1, 0, 1], ["b", "a", "ab"], [b"x", b"y", b"z"], [True, True, False]],
)
def test_probabilities_are_of_the_classes_of_all_rows(labels):
    n_rows, rows = 70_000, np.arange(10, 60)
    y = np.array(labels)[np.where(np.arange(n_rows) == 69_997, 2, np.arange(n_rows) >= 30)]
    finder, classes = SplitFinder(np.minimum(np.arange(n_rows), 99)), np.unique(labels)
    split = finder.best_split(y, rows=rows, criterion="gini")
    assert split.value_left == tuple(classes == labels[0])
    assert split.value_right == tuple(classes == labels[1])
    found = finder.partition(y, criterion="gini").classes_
    assert (found.dtype, found.tolist()) == (y.dtype, classes.tolist())


def test_a_split_needs_only_its_first_eight_fields():
    fields = [0, 1.0, 0.0, 2.0, 3.0, 1, 1, False]
    unpickled = object.__new__(Split)
    unpickled.__setstate__(fields)
    assert repr(unpickled) == repr(Split(*fields))
    assert "missing_left=False, gain=nan" in repr(unpickled)


@pytest.mark.parametrize("criterion", ["squared_error", "entropy"])
def test_many_bins_are_searched_alike_by_histograms_and_by_sorting(criterion):
    rng = np.random.default_rng(8)
    X = rng.integers(0, [250, 3], (3000, 2)) * np.where(rng.random((3000, 2)) < 0.1, np.nan, 1)
    y = rng.integers(0, 3, 3000)
    narrow, wide = (SplitFinder(X, max_bins=n, device="cpu") for n in (255, 256))
    for rows in None, np.arange(400), np.arange(9):
        options = {"rows": rows, "criterion": criterion}
        expected = narrow.score_thresholds(y, **options).to_frame()
        pd.testing.assert_frame_equal(wide.score_thresholds(y, **options).to_frame(), expected)


def test_the_callers_arrays_are_neither_changed_nor_needed_again(device):
    rng = np.random.default_rng(5)
    X = oracle.awkward_table(rng, 300)
    arrays = X, oracle.signal(rng, X), rng.random(300), rng.permutation(300)[:200]
    copies = [array.copy() for array in arrays]
    finder = SplitFinder(X, device=device)
    first = finder.best_split(arrays[1], sample_weight=arrays[2], rows=arrays[3])
    np.testing.assert_equal(list(arrays), copies)
    X[:] = 0
    assert finder.best_split(arrays[1], sample_weight=arrays[2], rows=arrays[3]) == first


def test_device_arrays_are_searched_where_they_lie(emulator):
    rng = np.random.default_rng(6)
    X = oracle.awkward_table(rng, 5000, dtype=np.float32)[::-1]
    y = oracle.signal(rng, X)
    finder = SplitFinder(emulator.to_device(X, 1))
    on_device = emulator.to_device(y, 1)
    emulator.reset()
    assert finder.best_split(on_device) == find_best_split(X, y, device="cpu")
    assert finder.device_ == "cuda:1"
    assert emulator.bytes_up + emulator.bytes_down < 2000


def test_a_search_does_not_depend_on_the_searches_before_it():
    rng = np.random.default_rng(0)
    X = oracle.awkward_table(rng, 70_000, 19)
    finder, everything = SplitFinder(X, device="cpu"), np.arange(len(X))
    for features in ([3, 5], None, None, [0, 18], range(9)):
        y = oracle.signal(rng, X)
        finder.best_split(y, rows=everything[1:])
        found = finder.best_split(y, features=features)
        assert repr(found) == repr(finder.best_split(y, features=features, rows=everything))


def forms_of(x):
    """Tables whose last column is x."""
    wide = np.full(len(x), 0.1)
    frame = pd.DataFrame({"wide": wide, "text": "a", "x": x})
    yield from (x, x[:, None], list(x), pd.Series(x), frame)
    yield np.rec.fromarrays([wide, x])
    if x.dtype != np.float16:
        yield frame.astype({"x": x.dtype.name.capitalize()})
        yield pytest.importorskip("polars").DataFrame({"wide": wide, "x": x})


@both_modes
@pytest.mark.parametrize(
    ("dtype", "low", "high", "threshold"),
    [
        ("f4", 16777218, 16777220, 16777218),
        ("f4", 16777216, 16777218, 16777217),
        ("f4", -16777222, -16777220, -16777222),
        ("f4", 2.0**-149, 2.0**-148, 2.0**-149),
        ("f4", -(2.0**-149), 0, -(2.0**-149)),
        ("f2", 2050, 2052, 2050),
        ("f4", 2050, 2052, 2051),
        ("f8", 16777218, 16777220, 16777219),
    ],
)
def test_the_threshold_holds_in_the_columns_own_type(max_bins, dtype, low, high, threshold):
    x, y = np.array([low, high, high], dtype), [0, 1, 1]
    for X in forms_of(x):
        split = find_best_split(X, y, max_bins=max_bins)
        assert (split.threshold, np.sum(x <= split.threshold)) == (threshold, split.n_left)
        assert SplitFinder(X, max_bins=max_bins).score_thresholds(y).threshold == [threshold]


@pytest.mark.parametrize("scale", [2.0**-665, 2.0**320])
@both_criteria
def test_the_best_split_does_not_depend_on_the_scale_of_y(scale, criterion):
    rng = np.random.default_rng(7)
    X = rng.normal(size=(300, 4))
    finder, y = SplitFinder(X), X[:, 2] + rng.normal(size=300)
    plain, scaled = (finder.best_split(y * s, criterion=criterion) for s in (1, scale))
    assert (scaled.feature, scaled.threshold) == (plain.feature, plain.threshold)
    assert scaled.score == plain.score * scale * (1 if criterion == "std" else scale)
