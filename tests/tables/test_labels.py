"""Labels come back as they were given, and a warm start notices other rows."""

import copy
import datetime as dt
import enum
import pickle
import zoneinfo
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import gpuforest
from gpuforest import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor

CODES = np.arange(90) * 7 % 3
X = CODES[:, None] * 1.0
DAYS = pd.date_range("2024-10-26", periods=3)
# The first two are the two passes of a repeated hour.
ZONED = pd.date_range("2024-10-27 00:30:00.000000001Z", periods=3, freq="h").tz_convert(
    "Europe/Paris"
)
PARIS = zoneinfo.ZoneInfo("Europe/Paris")

DISTINCT = {
    "timestamps": DAYS,
    "zoned": ZONED,
    "offset": DAYS.tz_localize(dt.timezone(dt.timedelta(hours=2))),
    "durations": DAYS - DAYS[0],
    "intervals": pd.IntervalIndex.from_breaks([2, 10, 100, 1000]),
    "intervals of dates": pd.interval_range(DAYS[0], periods=3, closed="left"),
    "periods": pd.period_range("2023Q4", periods=3, freq="Q"),
    "dates": pd.Index(DAYS.date),
    "times": pd.Index([dt.time(9), dt.time(10), dt.time(23, 59)]),
    "datetimes": pd.Index([dt.datetime(2024, m, 1, tzinfo=PARIS) for m in (1, 6, 7)], object),
    "objects": pd.Index([-1, 10, 2**63], object),
    "strings": pd.Index(["1", "10", "2024-01-01"]),
}
LABELS = {
    f"{name} as {dtype}": pd.Series(distinct[CODES], dtype=dtype or distinct.dtype)
    for name, distinct in DISTINCT.items()
    for dtype in (None, "category", object)
}
for name, categories in {
    "decimals": [Decimal("0.1"), Decimal("0.25"), Decimal(10)],
    "mixed": [2, 10, "other"],
    "tuples": [(1, "a"), (1, "b"), (2, "a")],
}.items():
    LABELS[name] = pd.Series(
        pd.Categorical.from_codes(CODES, pd.Index(categories, tupleize_cols=False))
    )
for name in "datetimes", "dates", "times":
    LABELS[f"{name} in Polars"] = pl.Series(list(DISTINCT[name][CODES]))
    LABELS[f"{name} in Arrow"] = pa.array(list(DISTINCT[name][CODES]))
LABELS["list of periods"] = list(DISTINCT["periods"][CODES])


def listed(y):
    if isinstance(y, np.ndarray) and y.dtype.kind in "Mm" and y.dtype != "M8[D]":
        y = pd.Series(y)
    return (
        y.to_pylist()
        if isinstance(y, pa.Array)
        else list(y.tolist() if isinstance(y, np.ndarray) else y)
    )


def zones(labels):
    return [str(getattr(label, "tzinfo", None)) for label in labels]


def copies(model, folder):
    model.save(folder / "model")
    return model, pickle.loads(pickle.dumps(model)), gpuforest.load(folder / "model")


@pytest.mark.parametrize("name", LABELS)
def test_labels_come_back_as_they_were_given(name, tmp_path):
    y = LABELS[name]
    given, wrong = listed(y), np.where(np.arange(90) < 9, (CODES + 1) % 3, CODES)[:, None]
    forest = RandomForestClassifier(2, bootstrap=False, class_weight={given[1]: 4.0}).fit(X, y)
    for model in copies(forest, tmp_path):
        predicted = listed(model.predict(X))
        assert predicted == given
        assert zones(predicted) == zones(given)
        assert listed(model.classes_) == given[:3]
        assert (model.score(X, y), model[0].score(X, y), model.score(wrong, y)) == (1, 1, 0.9)
        longer = copy.copy(model).set_params(warm_start=True, n_estimators=3).fit(X[1:3], y[1:3])
        assert longer[2].tree_.value[0, 0].tolist() == [0, 0.8, 0.2]


def test_equal_labels_match_across_zones_and_types():
    model = DecisionTreeClassifier(class_weight={ZONED[0].tz_convert("UTC"): 2})
    assert model.fit(X, ZONED[CODES]).tree_.value[0, 0].tolist() == [0.5, 0.25, 0.25]
    assert model.score(X, ZONED.tz_convert("Asia/Tokyo")[CODES]) == 1
    assert DecisionTreeClassifier().fit(X, DAYS[CODES]).score(X, DAYS.date[CODES]) == 1


def test_score_weighs_rows_and_refuses_labels_of_another_kind():
    model = DecisionTreeClassifier().fit(X, CODES)
    assert model.score(X[:3], [[0.0], [1.0], [7.0]], sample_weight=[1, 2, 5]) == 3 / 8
    with pytest.raises(ValueError, match="y holds strings, but the model's classes are numbers"):
        model.score(X, CODES.astype(str))


def test_labels_that_no_file_can_hold_are_predicted_but_not_saved(tmp_path):
    size = enum.Enum("Size", "SMALL MEDIUM LARGE")
    y = pd.Categorical.from_codes(CODES, list(size))
    model = DecisionTreeClassifier().fit(X, y)
    assert model.predict(X).tolist() == list(y)
    assert model.score(X, y) == 1
    with pytest.raises(ValueError, match="type Size cannot be stored"):
        model.save(tmp_path / "model")


@pytest.mark.parametrize("names", [["z", "y", "x"], np.array([2, 0, 1]), ZONED, (1, "a", 2)])
def test_assigned_classes_hold_everywhere(names, tmp_path):
    forest = RandomForestClassifier(2, bootstrap=False).fit(X, CODES)
    before = copy.copy(forest)
    assert forest[0].classes_.tolist() == [0, 1, 2]
    forest.classes_ = names
    y = pd.Categorical.from_codes(CODES, pd.Index(names))
    for model in copies(forest, tmp_path):
        for each in model, *model.estimators_:
            assert each.predict(X).tolist() == list(y)
            assert each.score(X, y) == 1
    assert_array_equal(before.predict(X), CODES)


def test_classes_changed_in_place_hold_everywhere(tmp_path):
    forest = RandomForestClassifier(2, bootstrap=False).fit(X, CODES)
    assert forest[0].score(X, CODES) == 1
    forest.classes_ += 5
    forest.classes_[0] = 9
    for model in copies(forest, tmp_path):
        assert model.predict(X[:3]).tolist() == model[1].predict(X[:3]).tolist() == [9, 6, 7]


def test_classes_that_a_file_cannot_hold_leave_the_old_file(tmp_path):
    model, path = DecisionTreeClassifier().fit(X, CODES), tmp_path / "model"
    with pytest.raises(ValueError, match="one label for each of the model's 3 classes"):
        model.classes_ = ["a", "b"]
    model.save(path)
    for labels in [1, 2, np.nan], ["a", "b", "a"]:
        model.classes_ = labels
        with pytest.raises(ValueError, match="cannot be stored"):
            model.save(path)
    assert model.score(X[:3], ["a", "b", "a"]) == 1
    assert_array_equal(gpuforest.load(path).predict(X), CODES)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
@pytest.mark.parametrize("options", [{"oob_score": True}, {"max_depth": 1}, {"max_samples": 0.2}])
def test_a_warm_start_with_oob_score_refuses_rows_shuffled_within_labels(kind, options, device):
    rng = np.random.default_rng(0)
    noise, y = rng.random((300, 3)), np.arange(300) % 2
    shuffled = noise.copy()
    shuffled[y == 1] = rng.permutation(noise[y == 1])
    model = kind(3, warm_start=True, random_state=0, device=device, **options).fit(noise, y)
    with pytest.raises(ValueError, match="same rows in the same order"):
        model.set_params(n_estimators=4, oob_score=True).fit(shuffled, y)
    assert len(model) == 3
    assert len(model.fit(noise, y)) == 4


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
def test_a_few_exchanged_rows_or_one_fit_on_other_rows_are_noticed():
    noise, y = np.random.default_rng(0).random((50_000, 2)), np.arange(50_000) % 2
    other = noise.copy()
    other[[1, 3]] = noise[[3, 1]]
    model = RandomForestClassifier(20, warm_start=True, oob_score=True, random_state=0)
    with pytest.raises(ValueError, match="same rows"):
        model.fit(noise, y).set_params(n_estimators=21).fit(other, y)
    model.set_params(oob_score=False).fit(noise[::-1], y).set_params(n_estimators=22).fit(noise, y)
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(n_estimators=23, oob_score=True).fit(noise, y)
