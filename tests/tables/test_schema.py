"""A schema decodes, describes, survives JSON, and can be learned partition by partition."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from gpuforest.tables import Column, Schema, learn, merge_surveys, survey
from tests.tables.test_tables import TABLE


def schema_of(values):
    return learn(pd.DataFrame({"x": values}))[0]


DAYS = np.array(["2024-01-01", "2024-01-04"], "M8[s]")


@pytest.mark.parametrize(
    ("values", "value", "expected"),
    [
        ([0.5, 1], 0.75, 0.75),
        ([1, 4], 2.5, 2.5),
        (["a", "b"], 0.5, 0.5),
        ([2**60 + 1, 2**60 + 4], 1.5, 2**60 + 2),
        (DAYS, 1, np.datetime64("2024-01-02")),
        (DAYS, 1.5, np.datetime64("2024-01-02T12:00")),
        (DAYS, np.inf, np.inf),
        (np.array([10, 13], "M8[ns]"), 0.5, np.datetime64(11, "ns")),
        (np.array(["0001-01-01", "9999-12-31"], "M8[us]"), 0, np.datetime64("0001-01-01")),
        (np.array([-60, 60], "m8[s]"), 0.25, np.timedelta64(-30, "s")),
    ],
)
def test_matrix_values_decode_to_the_users_values(values, value, expected):
    decoded = schema_of(values).decode(0, value)
    assert decoded == expected
    assert type(decoded) is type(expected)


@pytest.mark.parametrize(
    ("values", "threshold", "text"),
    [
        ([0.5, 1], 0.75, "x <= 0.75"),
        ([0.5, 1], 20240103.5, "x <= 20240103.5"),
        ([0.23, 0.25], 0.24000000208616254, "x <= 0.24"),
        ([-1.0, 1], 2.0**-150, "x <= 0"),
        ([1.0, 2], 1.5 + 2.0**-24, "x <= 1.5"),
        ([1e9, 2e9], 1_500_000_064, "x <= 1500000000"),
        ([10**9, 2 * 10**9], 1_500_000_064, "x <= 1500000000"),
        ([0, 1e-50], 5e-51, "x <= 5e-51"),
        (pd.cut([1, 7], [0, 5, 10]), 0.5, "x = (0, 5]"),
        (pd.Categorical(DAYS), 0.5, "x = 2024-01-01"),
        ([0.5, 1], np.inf, "x is not missing"),
        ([1, 4], 2.5, "x <= 2"),
        ([True, False], 0.5, "x is False"),
        (list("abcdefg"), 0.5, "x = a"),
        (list("abcdefg"), 2.5, "x in {a, b, c}"),
        (list("abcdefg"), 5, "x in {a, ..., f} (6 of 7)"),
        (pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True), 1, "x <= M"),
        (DAYS, 1.5, "x <= 2024-01-02"),
        (pd.DatetimeIndex(DAYS, tz="Asia/Tokyo"), 1, "x <= 2024-01-02 00:00:00 Asia/Tokyo"),
        (np.array([60, 120], "m8[s]"), 0.5, "x <= 0:01:00"),
        (pd.to_datetime(["09:30", "10:00"], format="%H:%M").time, 0.5, "x <= 09:30:00"),
    ],
)
def test_thresholds_are_described_in_the_users_terms(values, threshold, text):
    assert schema_of(values).describe(0, threshold) == text


def test_json_is_lossless():
    frame = TABLE.to_pandas()
    frame["1"] = pd.Categorical([np.inf, 0.1, 1, 1])
    frame["NaN"] = ["1", "NaN", "true", "\0=1+1"]
    frame[0] = pd.Categorical([1, "1", (1, "a"), 2.5])
    frame[pd.Timestamp("2024-01-01", tz="Asia/Tokyo")] = pd.cut([1, 2, 3, 4], [0, 2.5, 4])
    frame["a", 1] = frame["zoned"].astype("category")
    for schema in (learn(frame)[0], learn(np.eye(2))[0]):
        text = json.dumps(schema.to_json(), allow_nan=False)
        assert repr(Schema.from_json(json.loads(text))) == repr(schema)


def test_json_with_any_field_damaged_or_absent_is_refused():
    good = learn(TABLE)[0].to_json()
    places = [(None, key) for key in good]
    places += [(i, key) for i, column in enumerate(good["columns"]) for key in column]
    for index, key in places:
        odd = [{"float": "nan"}], [{"date": "2024-01-01"}], [{"moment": ["week", 1, ""]}]
        for bad in ([], {}, 1.5, [[]], ["a", "a"], *odd, [{"span": [1]}], ...):
            data = copy.deepcopy(good)
            holder = data if index is None else data["columns"][index]
            holder[key] = bad
            if bad is ...:
                del holder[key]
            with pytest.raises(ValueError, match="damaged"):
                Schema.from_json(data)


def wide_schema():
    numbers = (Column("number"),) * 1000
    alike = (
        Column("category", categories, by_value=True) for categories in [(0, 1), (False, True)]
    )
    return Schema((*numbers, *alike, Column("integer"), *numbers))


def test_a_wide_schema_stores_each_run_of_equal_columns_once():
    data = json.loads(json.dumps(wide_schema().to_json()))
    assert data["repeats"] == [1000, 1, 1, 1, 1000]
    assert repr(Schema.from_json(data)) == repr(wide_schema())


@pytest.mark.parametrize("bad", [None, [], [1], [1, 1, 1, 1, 0], [1.0] * 5, [2**24] * 5])
def test_bad_repeats_are_refused(bad):
    with pytest.raises(ValueError, match="damaged"):
        Schema.from_json(wide_schema().to_json() | {"repeats": bad})


@pytest.mark.parametrize("seed", range(5))
def test_merged_surveys_equal_the_schema_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    frame = TABLE.take(np.sort(rng.integers(0, 4, 60))).to_pandas()
    frame["sorted"] = np.sort(rng.integers(0, 2**32, 60))
    frame["near"] = np.arange(60) + 2**24 - 58
    frame["huge"] = rng.integers(-(2**63), 2**63, 60)
    frame["ns"] = rng.integers(0, 2**60, 60).view("M8[ns]")
    ends = [0, 0, *np.sort(rng.integers(0, 60, 6)), 59, 60]
    surveys = [survey(frame[ends[i] : ends[i + 1]]) for i in range(len(ends) - 1)]
    assert merge_surveys(pickle.loads(pickle.dumps(surveys))) == learn(frame)[0]


def test_partitions_may_differ_in_type_unit_and_column_order():
    first = pd.DataFrame({"n": [1, 2], "t": DAYS, "s": [np.nan, np.nan]})
    second = pd.DataFrame({"s": ["b", "a"], "t": DAYS.astype("M8[ns]") + 1, "n": [0.5, None]})
    assert merge_surveys(map(survey, [first, second])) == learn(pd.concat([first, second]))[0]


def test_declared_orders_are_joined_across_partitions():
    def part(*order):
        return survey(pd.DataFrame({"x": pd.Categorical(order, order, ordered=True)}))

    assert merge_surveys([part("M", "L"), part("S", "M")]).columns[0].categories == ("S", "M", "L")
    with pytest.raises(ValueError, match="'x' has its categories in different orders"):
        merge_surveys([part("S", "M"), part("M", "S")])


def test_a_survey_is_small_and_still_sees_values_that_merge():
    counts = np.random.default_rng(0).integers(2**60, 2**62, 200_000)
    counts[:2] = 2**61 + 2**58, 2**61 + 2**58 + 1
    summary = survey(counts[:, None])
    assert len(pickle.dumps(summary)) < 40_000
    with pytest.raises(ValueError, match="float64 cannot tell apart"):
        merge_surveys([summary])


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([{"x": [1]}, {"x": ["a"]}], "'x' holds numbers and strings in different partitions"),
        ([{"x": [1]}, {"y": [1]}], "same columns"),
        ([{"x": [0.5]}, {"x": [2**60, 2**60 + 1]}], "'x' has distinct values"),
        ([{"x": []}], "0 sample"),
    ],
)
def test_partitions_that_disagree_are_refused(parts, message):
    with pytest.raises(ValueError, match=message):
        merge_surveys(survey(pd.DataFrame(part)) for part in parts)
