"""Fit in one form and predict in another: the same result, or an error that names the column."""

import datetime as dt
import io
import json
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpuforest import DecisionTreeRegressor
from gpuforest.tables import ColumnError

pytestmark = pytest.mark.filterwarnings("error::gpuforest.tables.ColumnWarning")

START = pd.Timestamp("2024-03-01")

# Each makes a column from whole numbers under 12.
COLUMNS = {
    "float": lambda k: k * 1.25 - 3,
    "small": lambda k: k.astype(np.int8),
    "wide": lambda k: k + 2**30,
    "huge": lambda k: pd.array(k + 2**60, "Int64"),
    "flag": lambda k: pd.array(k > 5, "boolean"),
    "decimal": lambda k: [Decimal(int(x)) / 4 for x in k],
    "word": lambda k: [f"w{x}" for x in k],
    "price_text": lambda k: [f"{x * 1.5}" for x in k],
    "day": lambda k: START + pd.to_timedelta(k * 9, "D"),
    "day_text": lambda k: (START + pd.to_timedelta(k * 9, "D")).strftime("%Y-%m-%d"),
    "zoned": lambda k: (START + pd.to_timedelta(k * 100, "h")).tz_localize("Europe/Paris"),
    "duration": lambda k: pd.to_timedelta(k * 90, "s"),
    "clock": lambda k: [dt.time(x, 30) for x in k],
    "grade": lambda k: pd.Categorical(k + 1),
    "code": lambda k: pd.Categorical(k),
    "size": lambda k: pd.Categorical([f"s{x}" for x in k], [f"s{x}" for x in range(12)], True),
    "stamp": lambda k: pd.Categorical(START + pd.to_timedelta(k, "D")),
    "band": lambda k: pd.cut(k, [-1, 2, 5, 10, 20]),
}


def undeclared(frame):
    """Categories as plain values, and every time in another zone."""
    plain = frame.copy()
    for name, column in frame.items():
        if column.dtype == "category":
            plain[name] = column.astype(object)
        elif isinstance(column.dtype, pd.DatetimeTZDtype):
            plain[name] = column.dt.tz_convert("Asia/Tokyo")
    return plain


def polars(frame):
    """Polars has no intervals, so those become their text."""
    if "band" in frame:
        frame = frame.assign(band=frame["band"].cat.rename_categories(str))
    return pl.from_pandas(frame)


def from_csv(frame, **options):
    text = frame.to_csv(index=False, quoting=1 if frame.shape[1] == 1 else 0)
    return pd.read_csv(io.StringIO(text), dtype_backend="numpy_nullable", **options)


# These keep every value and every declared category, so they serve for the fit too.
LOSSLESS = {
    "pandas": lambda frame: frame,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "dict of series": lambda frame: frame.to_dict("series"),
}
# These keep every value and must work.
LABELLED = LOSSLESS | {
    "undeclared": undeclared,
    "polars": polars,
    "dict of lists": lambda frame: frame.to_dict("list"),
    "dicts": lambda frame: frame.astype(object).to_dict("records"),
    "series": lambda frame: [row for _, row in frame.astype(object).iterrows()],
    "tuples": lambda frame: list(frame.itertuples()),
}
ORDERED = {
    "objects": lambda frame: frame.astype(object).to_numpy(),
    "lists": lambda frame: frame.astype(object).to_numpy().tolist(),
}
# These turn some values into others, and may be refused.
LOSSY_LABELLED = {
    "csv": from_csv,
    "csv as text": lambda frame: from_csv(frame, dtype=str),
    "json": lambda frame: json.loads(
        undeclared(frame).to_json(orient="records", date_format="iso")
    ),
}
LOSSY_ORDERED = {
    "array": lambda frame: frame.to_numpy(),
    "array of polars": lambda frame: polars(frame).to_numpy(),
}
FORMS = LABELLED | ORDERED | LOSSY_LABELLED | LOSSY_ORDERED


def random_table(rng, n_rows):
    names = rng.choice(list(COLUMNS), rng.integers(1, 5), replace=False).tolist()
    numbers = rng.integers(0, 12, (len(names), n_rows))
    frame = pd.DataFrame({name: COLUMNS[name](k) for name, k in zip(names, numbers, strict=True)})
    for name in names:
        if rng.random() < 0.4:
            frame[name] = frame[name].where(rng.random(n_rows) > 0.2)
    return frame, numbers.sum(axis=0) + rng.random(n_rows)


@pytest.mark.parametrize("seed", range(100))
def test_any_form_predicts_alike_or_is_refused_by_column(seed):
    rng = np.random.default_rng(seed)
    frame, y = random_table(rng, 100)
    reference = DecisionTreeRegressor(random_state=0).fit(frame[:70], y[:70])
    expected = reference.predict(frame)
    model = DecisionTreeRegressor(random_state=0)
    model.fit(LOSSLESS[rng.choice(list(LOSSLESS))](frame[:70]), y[:70])
    for name, convert in FORMS.items():
        for size in 1, rng.choice([2, 9, 25, 100]):
            rows = rng.choice(100, size, replace=False)
            batch = frame.iloc[rows]
            if name in LABELLED | LOSSY_LABELLED:
                batch = batch[rng.permutation(frame.columns)]
            try:
                table = convert(batch)
            except np.exceptions.DTypePromotionError:  # Polars makes no array of some mixes.
                continue
            try:
                predicted = model.predict(table)
            except ColumnError as error:
                assert name in LOSSY_LABELLED | LOSSY_ORDERED, name
                assert re.match(r"Column '(\w+)'", str(error))[1] in frame.columns
                continue
            assert_array_equal(predicted, expected[rows], name)
            assert_array_equal(model.predict(model.encode(table)), predicted, name)


@pytest.mark.parametrize("seed", range(30))
def test_a_fit_on_a_csv_file_equals_the_fit_on_its_table(seed):
    rng = np.random.default_rng(seed)
    frame, y = random_table(rng, 100)
    # A file does not say that a column is a category, a duration or a time of day.
    kept = frame.select_dtypes(exclude=["category", "timedelta"]).drop(
        columns="clock", errors="ignore"
    )
    frame = kept.assign(last=rng.integers(0, 3, 100))
    expected = DecisionTreeRegressor(random_state=0).fit(frame[:70], y[:70]).predict(frame)
    model = DecisionTreeRegressor(random_state=0).fit(from_csv(frame[:70]), y[:70])
    for table in frame, from_csv(frame):
        assert_array_equal(model.predict(table), expected)
