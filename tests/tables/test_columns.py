"""Columns that could be misread: each gives the right result, an error or a warning."""

import collections
import csv
import datetime as dt
import io
import json
import pickle
import sqlite3
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from numpy.testing import assert_array_equal
from sklearn.inspection import permutation_importance

import gpuforest
from gpuforest import DecisionTreeRegressor, RandomForestRegressor
from gpuforest.backends.cuda import driver
from gpuforest.tables import ColumnWarning, Encoded, learn, merge_surveys, survey

pytestmark = pytest.mark.filterwarnings("error::gpuforest.tables.ColumnWarning")

NAN = np.nan
DAYS = pd.date_range("2024-03-29", periods=5)
Y = [10, 20, 30, 40, 50]


def fit(X, y=Y):
    return DecisionTreeRegressor(random_state=0).fit(X, y)


def one(values):
    return pd.DataFrame({"x": values})


def reloaded(model, folder):
    model.save(folder / "model")
    return gpuforest.load(folder / "model")


# A number means one thing

AMBIGUOUS = {
    "category": pd.Categorical([1, 2, 3, 4, 5]),
    "ordered codes": pd.Categorical([4, 3, 2, 1, 0], [4, 3, 2, 1, 0], ordered=True),
    "digits": pd.Categorical(["1", "2", "3", "4", "5"]),
    "leading zeros": ["01", "02", "03", "04", "05"],
    "dates": DAYS,
    "category of dates": pd.Categorical(DAYS),
    "durations": DAYS - DAYS[0],
    "large": 2**60 + np.arange(5),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
@pytest.mark.parametrize("own", [[0.0], [1.0, 2, 3, 4], [NAN], [2.0**60]], ids=str)
def test_a_plain_array_that_could_hold_own_values_is_refused_whatever_it_holds(name, own):
    model = fit(one(AMBIGUOUS[name]))
    with pytest.raises(ValueError, match=r"Column 'x' .* Pass a data frame"):
        model.predict(np.array(own)[:, None])


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_what_encode_returns_predicts_like_its_table(name, tmp_path):
    frame = one(AMBIGUOUS[name])
    model = fit(frame)
    matrix = model.encode(frame)
    assert type(matrix) is np.ndarray
    copies = matrix.copy(), np.asarray(matrix), pickle.loads(pickle.dumps(matrix)), list(matrix)
    framed = pd.DataFrame(matrix, columns=["x"])
    for copy in matrix, model.encode(matrix), framed, *copies, Encoded(np.array(matrix.tolist())):
        assert model.predict(copy).tolist() == Y
    assert reloaded(model, tmp_path).predict(matrix[[3, 1]]).tolist() == [40, 20]


def test_another_models_matrix_is_refused():
    frame = one(AMBIGUOUS["category"])
    with pytest.raises(ValueError, match="Column 'x'"):
        fit(frame).predict(fit(one(pd.Categorical([2, 3, 4, 5, 6]))).encode(frame))


def test_an_encoded_matrix_on_a_gpu_has_to_say_so(emulator):
    model = fit(one(DAYS))
    on_gpu = emulator.to_device(model.encode(one(DAYS)).tolist())
    with pytest.raises(ValueError, match=r"Encoded\(array\)"):
        model.predict(on_gpu)
    assert driver.to_host(model.predict(Encoded(on_gpu))).tolist() == Y


def test_arrays_with_one_reading_give_the_frames_result():
    large, codes = one(AMBIGUOUS["large"]), one(pd.Categorical(range(5)))
    assert fit(large).predict(large.to_numpy()).tolist() == Y
    assert_array_equal(fit(codes).encode(np.array([[4], [7], [0]])), [[4], [NAN], [0]])
    grades = one(AMBIGUOUS["category"])
    for rows in grades.to_numpy(object), grades.to_numpy().tolist():
        assert fit(grades).predict(rows).tolist() == Y


def test_floats_are_refused_for_integers_that_they_would_merge(tmp_path):
    close, apart = (one(2**60 + step * np.arange(5)) for step in (200, 1000))
    assert fit(apart).predict(apart.astype(float)).tolist() == Y
    for table in close.astype(float), close.astype(float).to_numpy(object):
        with pytest.raises(ValueError, match="Column 'x' held integers at fit that floats"):
            reloaded(fit(close), tmp_path).predict(table)


def test_only_a_code_in_place_of_a_word_shows_that_an_array_is_encoded():
    frame = one(AMBIGUOUS["category"]).assign(city="Oslo")
    model = fit(frame)
    assert model.predict(np.array(model.encode(frame).tolist())).tolist() == Y
    with pytest.raises(ValueError, match="Column 'x'"):
        model.predict(frame.assign(city=NAN).to_numpy())


def test_permutation_importance_of_a_polars_date_is_right_or_refused():
    rng = np.random.default_rng(0)
    days = rng.integers(0, 300, 500)
    frame = pl.DataFrame({"day": np.datetime64("2024-01-01") + days, "noise": rng.random(500)})
    model = fit(frame, days)
    with pytest.raises(ValueError, match="Column 'day' held dates"):
        permutation_importance(model, frame, days)
    found = permutation_importance(model, model.encode(frame), days, random_state=0)
    assert found.importances_mean == pytest.approx([2, 0], abs=0.15)


# Levels are values

ZONED = DAYS.tz_localize("Europe/Paris")
MONTHS = pd.period_range("2024-01", periods=5, freq="M")
MIDDLES = [0.5, 1.5, 2.5, 3.5, 4.5]


@pytest.mark.parametrize(
    ("categories", "later"),
    [
        (DAYS, DAYS),
        (DAYS, DAYS.as_unit("s")),
        (DAYS, DAYS.date),
        (DAYS, DAYS.strftime("%Y-%m-%d")),
        (DAYS.date, pd.Categorical(DAYS)),
        (ZONED, ZONED.tz_convert("Asia/Tokyo")),
        (ZONED, pd.Categorical(ZONED.tz_convert("UTC"))),
        (ZONED, ZONED.astype(str)),
        (MONTHS, MONTHS),
        (MONTHS, MONTHS.astype(str)),
        (DAYS - DAYS[0], (DAYS - DAYS[0]).as_unit("ms")),
        ([dt.time(hour) for hour in range(5)], [f"0{hour}:00" for hour in range(5)]),
        (pd.cut(MIDDLES, range(6)), pd.cut(MIDDLES, np.arange(6.0))),
        (pd.cut(MIDDLES, range(6)), pd.interval_range(0, 5)),
        (pd.cut(MIDDLES, range(6)), pd.interval_range(0, 5).astype(str)),
        (pd.interval_range(ZONED[0], periods=5), pd.interval_range(ZONED[0], periods=5)),
        ([Decimal(x) / 10 for x in range(5)], [0, 0.1, 0.2, 0.3, 0.4]),
        ([1, 2, 3, 4, 5], pd.Categorical([Decimal(f"{x}.00") for x in range(1, 6)])),
        ([1, 2, 3, 4, 5], ["1", "2.0", "3", "4", "5"]),
        ([1, 2, 3, "a", "b"], pd.Categorical([1.0, 2.0, 3.0, "a", "b"])),
        ([1, 2, 3, "a", "b"], ["1", "2", "3", "a", "b"]),
        ([(x, "a") for x in range(5)], pd.Categorical([(float(x), "a") for x in range(5)])),
        ([uuid.UUID(int=x) for x in range(5)], [str(uuid.UUID(int=x)) for x in range(5)]),
    ],
)
def test_equal_values_match_their_category_in_any_type(categories, later, tmp_path):
    model = fit(one(pd.Categorical(categories)))
    for copy in model, reloaded(model, tmp_path), pickle.loads(pickle.dumps(model)):
        assert copy.predict(one(later)).tolist() == Y
        assert copy.predict(one(later).iloc[[3]]).tolist() == [40]
        assert copy.predict(one(later).iloc[[*range(5)] * 30]).tolist() == Y * 30


@pytest.mark.parametrize("categories", [ZONED, MONTHS, pd.interval_range(0, 5)])
def test_pandas_types_match_through_arrow(categories):
    model, plain = fit(one(pd.Categorical(categories))), pa.array(pd.Series(categories))
    for column in plain, pa.DictionaryArray.from_arrays(pa.array(range(5)), plain):
        assert model.predict(pa.table({"x": column})).tolist() == Y


def test_unordered_categories_are_sorted_by_value():
    bands = pd.Categorical(pd.IntervalIndex.from_breaks([2, 10, 100]), ordered=False)
    assert_array_equal(learn(one(bands))[1], [[0], [1]])


# Whatever has labels is matched by label

TABLE = np.array([[1.0, 7, 30], [2, 5, 10], [3, 9, 20], [4, 6, 50], [5, 8, 40]])


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", 0],
        [0, 1, 2],
        [2.5, None, True],
        DAYS[:3],
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.interval_range(0, 3),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_labels_of_any_type_are_matched(labels, tmp_path):
    frame = pd.DataFrame(TABLE, columns=labels)
    model = reloaded(fit(frame), tmp_path)
    assert not hasattr(model, "feature_names_in_")
    swapped = frame.iloc[:, [1, 0, 2]]
    assert_array_equal(model.encode(swapped), TABLE)
    assert_array_equal(model.encode([swapped.iloc[1]]), TABLE[[1]])
    with pytest.raises(ValueError, match="yet now missing"):
        model.predict(frame.iloc[:, [0, 1]].assign(other=1))


def test_labels_that_a_file_made_strings_are_matched():
    frame = pd.DataFrame(TABLE)
    assert_array_equal(fit(frame).encode(frame[[2, 0, 1]].rename(columns=str)), TABLE)


def test_only_a_frame_without_labels_of_its_own_goes_by_position():
    named, bare = pd.DataFrame(TABLE, columns=list("abc")), pd.DataFrame(TABLE)
    assert_array_equal(fit(named).encode(bare), TABLE)
    assert_array_equal(fit(bare).encode(named), TABLE)
    for model in fit(named), fit(bare):
        with pytest.raises(ValueError, match="yet now missing"):
            model.predict(bare.set_axis([3, 4, 5], axis=1))


MIXED = pd.DataFrame(
    {"day": DAYS, "at": ZONED, "city": ["a", "b", None, "c", "a"], "n": [1, 2, 3, 4, 2**40]}
)
BACKWARDS = MIXED.iloc[:, ::-1]


@pytest.mark.parametrize(
    "rows",
    [
        [row for _, row in BACKWARDS.iterrows()],
        list(BACKWARDS.itertuples()),
        BACKWARDS.to_dict("records"),
        BACKWARDS.to_dict("list"),
        BACKWARDS.to_dict("series"),
        BACKWARDS.to_dict(),
        pl.from_pandas(BACKWARDS).to_dict(),
        {name: column.to_numpy() for name, column in BACKWARDS.items()},
        json.loads(BACKWARDS.to_json(orient="records", date_format="iso")),
        json.loads(BACKWARDS.to_json(orient="columns", date_format="iso")),
        [row.dropna().to_dict() for _, row in BACKWARDS.iterrows()],
    ],
    ids=range(11),
)
def test_rows_and_columns_with_labels_are_tables(rows):
    model = fit(MIXED)
    assert_array_equal(model.encode(rows), model.encode(MIXED))
    assert fit(rows).predict(MIXED.assign(Index=range(5))).tolist() == Y


def test_one_row_may_come_by_itself():
    model, row = fit(MIXED), BACKWARDS.iloc[3]
    for given in row, row.to_dict(), collections.OrderedDict(row):
        assert_array_equal(model.encode(given), model.encode(MIXED)[[3]])


def test_rows_of_a_database_are_matched_by_name():
    model = fit(pd.DataFrame(TABLE, columns=list("abc")))
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    rows = connection.execute("SELECT 3 AS c, NULL AS a, 2.5 AS b").fetchall()
    connection.close()
    assert_array_equal(model.encode(rows), [[NAN, 2.5, 3]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"a": [1, 2], "b": [3]}, "Column 'b' has 1 values, but 'a' has 2"),
        ({"a": pd.Series([1, 2]), "b": pd.Series([1, 2], [1, 0])}, "'b' has another index"),
        ({"a": np.eye(2), "b": [1, 2]}, "'a' has shape"),
        ([{"a": 1, "B": 2}], "yet now missing:\n- b"),
        ([{"a": 1, "b": 2}, [1, 2]], "Some rows of X have labels"),
        ([{"a": 1, "b": [2]}], "'b' holds values of type list"),
        ({"a": [1, "n/a", "2"], "b": [1, 2, 3]}, "'a' holds a mix .* such as 1 and 'n/a'"),
        ([pd.Series([1, 2, 3], list("abb"))], "duplicate column names"),
        ({}, "X has 0 features"),
    ],
)
def test_labelled_input_that_does_not_fit_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        fit({"a": range(5), "b": Y}).predict(X)


# Text


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["10.5", "9", None, "-1e3", " 7 "], [10.5, 9, NAN, -1000, 7]),
        (["10", "", "-3", "nan", "0"], pd.array([10, None, -3, None, 0], "Int64")),
        (["-0.00", "0.00", "0.25"], [0, 0, 0.25]),
        ([str(2**62 + x) for x in (3, 1, 2)], [2**62 + x for x in (3, 1, 2)]),
        (["2024-03-01", "", "2023-12-31"], pd.to_datetime(["2024-03-01", None, "2023-12-31"])),
        (["2024-03", "2023-11"], pd.to_datetime(["2024-03-01", "2023-11-01"])),
        (DAYS.strftime("%Y-%m-%dT%H:%M:%S.000000001"), DAYS + pd.Timedelta(1)),
        (ZONED.astype(str), ZONED.tz_convert("UTC")),
    ],
)
@pytest.mark.parametrize("build", [pd.DataFrame, pl.DataFrame, pa.table, dict])
@pytest.mark.parametrize("copies", [1, 40])
def test_text_that_is_all_numbers_or_iso_dates_is_read_as_those(texts, values, build, copies):
    table = build({"x": list(texts) * copies})
    schema, matrix = learn(one(values))
    assert learn(table)[0] == schema
    for result in learn(table)[1], schema.encode(table):
        assert_array_equal(result, np.tile(matrix, (copies, 1)))


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["10", "9"]),
        pl.Series(["10", "9"], dtype=pl.Categorical),
        pa.array(["10", "9"]).dictionary_encode(),
        pd.Categorical(["2024-01-01", "2024-01-02"]),
        ["01234", "90210"],
        ["1.1", "1.10"],
        ["1_2", "3_4"],
        ["inf", "nan"],
        ["", " "],
        ["0.10000000000000000001", "0.10000000000000000002"],
        ["1", "2", "3+"],
        ["18-24", "25-34", "35-44"],
        ["1.2.3", "1.2.4", "2.0.1"],
        [*"23456789", "10", *"JQKA"],
        ["2011-12", "2012-13"],
    ],
    ids=range(15),
)
def test_declared_categories_and_codes_stay_categories_quietly(column):
    schema, matrix = learn({"x": column})
    assert len(schema.columns[0].categories) == len(np.unique(matrix)) == len(column)


def test_prices_and_dates_from_a_csv_file_predict_new_rows():
    rng = np.random.default_rng(0)
    days = np.arange(400)
    frame = pd.DataFrame(
        {"price": rng.uniform(1, 2000, 400).round(2), "day": np.datetime64("2020-01-01") + days}
    )
    y, text = frame.price + 5 * days, frame.to_csv(index=False)
    expected = fit(frame[:300], y[:300]).predict(frame[300:])
    for table in (
        pd.read_csv(io.StringIO(text)),
        pd.read_csv(io.StringIO(text), dtype=str),
        pl.read_csv(io.StringIO(text)),
        pa.csv.read_csv(io.BytesIO(text.encode())),
        list(csv.DictReader(io.StringIO(text))),
    ):
        assert_array_equal(fit(table[:300], y[:300]).predict(table[300:]), expected)


def test_numbers_as_text_may_be_a_target():
    assert fit(TABLE, list(map(str, Y))).score(TABLE, pd.Series(Y).astype(str)) == 1


PRICES = [f"{x * 7.5}" for x in range(1, 41)]


@pytest.mark.parametrize(
    ("texts", "value"),
    [
        ([f"id{x}" for x in range(40)], "id0"),
        ([*PRICES * 5, "n/a"], "n/a"),
        ([*PRICES * 5, "1,200"], "1,200"),
        ([*PRICES * 5, "call us"], "call us"),
        ([*PRICES * 5, "7.50"], "7.50"),
        (["1", "2", "3", "?"] * 30, r"\?"),
        ([f"${x}" for x in PRICES] * 5, r"\$7.5"),
        ([x.replace(".", ",") for x in PRICES] * 5, "7,5"),
        (["01/02/2024", "03/04/2024"] * 30, "01/02/2024"),
        (["5 Jan 2024", "6 Feb 2024"] * 30, "5 Jan 2024"),
        (["2024-01-01", "2024-01-02", "unknown"] * 30, "unknown"),
        (["2024-01-01", "2024-02-30"] * 30, "2024-02-30"),
        (["2024-01-01 10:00", "2024-01-02 10:00Z"] * 30, "10:00Z"),
        (["9999-12-31", "2024-01-02T10:00:00.123456789"], "123456789"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_doubtful_text_gets_one_warning_that_names_a_value(texts, value):
    with pytest.warns(ColumnWarning, match=f"Column 'x' .*{value}") as caught:
        fit(one(texts), range(len(texts)))
    assert [warning.filename for warning in caught] == [__file__]
    learn(one(pd.Categorical(texts)))  # A declared category is quiet.


def test_text_is_judged_over_all_partitions():
    def schema_of(*parts):
        return merge_surveys(survey(one(part)) for part in parts)

    assert schema_of(["10", "9"], [None], ["2.5"], [7]) == learn(one([2.5]))[0]
    assert schema_of(["1.1"], ["1.10"]).columns[0].categories == ("1.1", "1.10")
    with pytest.warns(ColumnWarning, match="n/a"):
        assert len(schema_of(PRICES, ["n/a"]).columns[0].categories) == 41


@pytest.mark.parametrize(
    ("fitted", "given"), [(PRICES, "1,200"), (DAYS, "01/02/2024"), (DAYS, "2024-02-30")]
)
def test_text_that_cannot_be_read_at_prediction_is_refused_by_value(fitted, given):
    with pytest.raises(ValueError, match=f"Column 'x' .* such as '{given}'"):
        learn(one(fitted))[0].encode(one([str(fitted[0]), given, str(fitted[1])]))


SPLITS = ["Fair", "Good", "Ideal", "Premium", "Very Good"]


@pytest.mark.parametrize(
    ("fitted", "given", "value"),
    [
        (SPLITS, [cut.lower() for cut in SPLITS] * 4, "'fair', where .* 'Fair'"),
        (SPLITS, pd.Categorical(["Superb"] * 11 + [None] * 9), "Superb"),
        (SPLITS, SPLITS * 20 + ["Good "] * 15, "'Good ', where .* 'Good'"),
        (pd.Categorical(range(5)), [10.0] * 100_000, "10.0"),
    ],
    ids=range(4),
)
def test_many_unseen_values_get_one_warning(fitted, given, value):
    model = fit(one(fitted))
    with pytest.warns(ColumnWarning, match=f"Column 'x' .*{value}") as caught:
        model.predict(one(given))
    assert len(caught) == 1


@pytest.mark.parametrize(
    "given",
    [
        ["fair"] * 19,
        SPLITS * 20 + ["Superb"] * 30 + ["good"],
        [None] * 99 + ["Superb"],
        pd.Categorical(SPLITS * 20, [*SPLITS, *"abcdefghijk"]),
    ],
    ids=range(4),
)
def test_an_odd_new_category_and_a_small_batch_are_quiet(given):
    assert len(fit(one(SPLITS)).predict(one(given))) == len(given)


# Warm starts


@pytest.mark.parametrize("signal", [np.arange(5.0), DAYS, SPLITS, 2**60 + np.arange(5), PRICES[:5]])
@pytest.mark.parametrize("gap", [NAN, None])
def test_a_warm_start_learns_a_column_that_was_all_missing(signal, gap, tmp_path):
    frame = one(signal).assign(noise=1)
    model = RandomForestRegressor(1, bootstrap=False, warm_start=True).fit(frame.assign(x=gap), Y)
    model = reloaded(model, tmp_path).set_params(n_estimators=2).fit(frame[["noise", "x"]], Y)
    assert model.predict_trees(frame).tolist() == [[30] * 5, Y]


def test_a_warm_start_refuses_values_that_the_first_encoding_would_merge():
    model = RandomForestRegressor(1, warm_start=True).fit(one(range(5)), Y)
    with pytest.raises(ValueError, match="Column 'x' has distinct values that float64 cannot"):
        model.set_params(n_estimators=2).fit(one(AMBIGUOUS["large"]), Y)


@pytest.mark.parametrize("n_late", [0, 3, 40])
def test_categories_that_first_occur_far_down_are_learned_and_unused_ones_are_not(n_late):
    late = [f"late {k:02}" for k in range(n_late)]
    column = pd.Categorical(["a"] * 5000 + late + [None], ["a", "absent", *late])
    schema, matrix = learn(pd.DataFrame({"x": column}))
    assert schema.columns[0].categories == ("a", *late)
    assert_array_equal(matrix[4999:, 0], [*range(n_late + 1), np.nan])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("gap", ["", " ", "NaT"])
@pytest.mark.parametrize("time", ["", "T12:00", "T12:00+02:00"])
def test_a_blank_among_dates_is_missing_without_a_warning(gap, time):
    """NumPy 2.5 deprecates the missing date of no unit that it would make of a blank."""
    model = fit({"x": [gap, *(f"2024-03-0{day}{time}" for day in range(1, 5))]})
    assert_array_equal(model.encode({"x": [gap, f"2024-03-02{time}"]}), [[NAN], [1]])
    assert model.predict({"x": [gap]}).tolist() == [10]
