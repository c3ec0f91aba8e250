"""Files and pickles of format 1 keep their encodings, which the commit eaf207a gave to `table`."""

import json
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuforest

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

DATA = Path(__file__).parents[1] / "data"


def table(start=0, stop=120):
    """Rows from 120 on hold new prices, days and stamps."""
    i = np.arange(start, stop)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(i * 7 % 11 + i // 120 * 5, "D")
    frame = pd.DataFrame(
        {
            "price": [f"{x * 1.25 + 5}" for x in i * 5 % 17 + i // 120 * 3],
            "day": days.strftime("%Y-%m-%d"),
            "stamp": pd.Categorical(days),
            "zoned": pd.Categorical(days.tz_localize("Asia/Tokyo")),
            "band": pd.cut(i * 3 % 19, [-1, 4, 9, 20]),
            "month": pd.Categorical(pd.period_range("2023-11", periods=4, freq="M")[i * 3 % 7 % 4]),
            "rate": pd.Categorical([Decimal(int(x)) / 4 for x in i * 11 % 13 % 5]),
            "mixed": pd.Categorical(np.array([2, 10, "other"], object)[i * 13 % 23 % 3]),
            "grade": pd.Categorical(i * 17 % 29 % 5 + 1),
            "gap": np.nan,
            "large": 20240100 + i % 9,
        }
    )
    return frame, pd.cut(i * 5 % 17 + i * 7 % 11 + i * 3 % 19 + i * 17 % 29 % 5, [-1, 18, 26, 99])


def from_file():
    return gpuforest.load(DATA / "format1_categories.gpuforest")


def from_pickle():
    return pickle.loads((DATA / "format1_categories.pickle").read_bytes())


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("opened", [from_file, from_pickle])
def test_the_matrix_and_the_predictions_are_the_old_ones(opened, is_saved_again, tmp_path):
    model, expected = opened(), json.loads((DATA / "format1_categories.json").read_text())
    if is_saved_again:
        model.save(tmp_path / "model")
        model = gpuforest.load(tmp_path / "model")
    frame = table(105, 135)[0]
    assert_array_equal(model.encode(frame), np.array(expected["matrix"], float))
    assert model.predict_proba(frame).tolist() == expected["proba"]
    assert model.predict_proba(model.encode(frame)).tolist() == expected["proba"]
    assert [column.float32_merges for column in model._fitted.schema.columns][-2:] == [False, True]


def test_a_pickle_keeps_the_labels_that_were_assigned_before_it():
    assert from_file().classes_.tolist() == ["(-1, 18]", "(18, 26]", "(26, 99]"]
    model = from_pickle()
    assert model.classes_.tolist() == model[0].classes_.tolist() == ["low", "mid", "top"]
    assert set(model.predict(table()[0])) == {"low", "mid", "top"}


def test_a_warm_start_with_oob_score_takes_only_the_rows_of_the_first_fit():
    frame, bands = table()
    model = from_file().set_params(warm_start=True, n_estimators=8, oob_score=True)
    with pytest.raises(ValueError, match="did not see"):
        model.fit(frame, bands)  # Its labels are the intervals' text.
    model.classes_ = bands.categories
    order = np.arange(len(frame))
    order[bands.codes == 1] = order[bands.codes == 1][::-1]
    with pytest.raises(ValueError, match="same rows in the same order"):
        model.fit(frame.iloc[order], bands)
    assert len(model.fit(frame, bands)) == 8
