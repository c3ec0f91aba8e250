"""Rows that carry labels: each gives the same result alone and in any batch."""

import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from gpuforest import DecisionTreeRegressor
from gpuforest.tables import ColumnWarning, learn

pytestmark = pytest.mark.filterwarnings("error::gpuforest.tables.ColumnWarning")

ROWS = [{"a": 1, "b": 2}, {"a": 2}]


@pytest.mark.parametrize("row", [[ROWS[1]], ROWS[1], [pd.Series(ROWS[1])], ROWS[1:] * 3])
def test_a_label_that_no_row_has_is_missing(row):
    model = DecisionTreeRegressor().fit(ROWS, [10, 20])
    assert_array_equal(model.encode(row)[0], [2, nan])
    assert model.predict(row)[0] == model.predict(ROWS)[1] == 20


def test_each_row_is_read_as_it_would_be_alone():
    schema, _ = learn([{"a": 1, "city": "Oslo", 7: 0.5}, {"a": 2, "city": "Rome", 7: 1.5}])
    rows = [{7: 3, "city": "Rome", "a": 1, "id": 9}, {"a": 4}, {"7": 5, "city": "Oslo"}, {}]
    expected = [[1, 1, 3], [4, nan, nan], [nan, 0, 5], [nan, nan, nan]]
    assert_array_equal(schema.encode(rows), expected)
    assert_array_equal(schema.encode(rows[::-1]), expected[::-1])
    for row, own in zip(rows, expected, strict=True):
        assert_array_equal(schema.encode([row]), [own])


@pytest.mark.parametrize("others", [[], ROWS], ids=["alone", "in a batch"])
@pytest.mark.parametrize("row", [{"a": 1, "B": 2}, {"a": 1, " b": 2}, {"x": 1, "y": 2}])
def test_a_row_with_a_misspelled_label_or_no_known_one_is_refused(row, others):
    with pytest.raises(ValueError, match=r"yet now missing:\n(- a\n)?- b"):
        learn(ROWS)[0].encode([*others, row])


def test_a_label_that_no_row_has_is_pointed_out_if_rows_have_unknown_ones():
    with pytest.warns(ColumnWarning, match=r"'b' is in no row.*\['bee'\]"):
        assert_array_equal(learn(ROWS)[0].encode([{"a": 1, "bee": 2}]), [[1, nan]])


@pytest.mark.parametrize("X", [[[1, 2]], pd.DataFrame([[1, 2]])], ids=["no labels", "0 and 1"])
def test_rows_that_go_by_position_must_list_their_labels_alike(X):
    schema, _ = learn(X)
    assert_array_equal(schema.encode([{"a": 1, "b": 2}, {"a": 3, "b": 4}]), [[1, 2], [3, 4]])
    for first in {"b": 2, "a": 1}, {"b": 2}:
        with pytest.raises(ValueError, match=r"Row 1 of X has the labels \['a', 'b'\].*same order"):
            schema.encode([first, {"a": 3, "b": 4}])
