"""Input that resembles other input is read rightly or refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from gpuforest import DecisionTreeClassifier
from gpuforest.tables import ColumnError, ColumnWarning, Encoded, learn
from tests.tables.test_columns import DAYS, NAN, Y, fit, one, reloaded

pytestmark = pytest.mark.filterwarnings("error::gpuforest.tables.ColumnWarning")

# In the first three, some value is also what stands for another in the matrix.
RENUMBERED = {
    "one to five": pd.Categorical([1, 2, 3, 4, 5]),
    "halves": pd.Categorical([0.5, 1, 1.5, 2, 2.5]),
    "backwards": pd.Categorical([4, 3, 2, 1, 0], [4, 3, 2, 1, 0], ordered=True),
    "tens": pd.Categorical([10, 20, 30, 40, 50]),
    "just beyond 2**53": 2**53 + 4 * np.arange(5),
    "large": 2**60 + 4096 * np.arange(5),
}
WITHOUT_NAMES = {
    "lists": lambda matrix: matrix.tolist(),
    "tuples": lambda matrix: tuple(map(tuple, matrix)),
    "objects": lambda matrix: matrix.astype(object),
    "long doubles": lambda matrix: matrix.astype(np.longdouble),
    "frame": lambda matrix: pd.DataFrame(matrix.tolist()),
}


def table_of(name):
    return one(RENUMBERED[name]).assign(other=0.25)


@pytest.mark.parametrize("name", RENUMBERED)
@pytest.mark.parametrize("form", WITHOUT_NAMES)
def test_a_matrix_that_lost_its_mark_is_refused_whatever_it_holds(name, form):
    model = fit(table_of(name))
    matrix = model.encode(table_of(name))
    for rows in [0], [1], [4], [1, 2, 3], slice(None):
        with pytest.raises(ColumnError, match=r"Column 'x' .* table of floats .*Encoded\(array\)"):
            model.predict(WITHOUT_NAMES[form](matrix[rows]))
    assert model.predict(Encoded(matrix.tolist())).tolist() == Y
    assert model.predict(pd.DataFrame(matrix)).tolist() == Y


@pytest.mark.parametrize("name", ["one to five", "halves", "tens", "just beyond 2**53", "large"])
@pytest.mark.parametrize("build", [pd.DataFrame, pl.DataFrame, dict])
def test_named_floats_are_own_values_unless_only_a_matrix_explains_them(name, build):
    frame = table_of(name)
    model = fit(frame)
    with pytest.raises(ColumnError, match=r"Column 'x' .* table of floats"):
        model.predict(build(dict(zip(frame, model.encode(frame).T.tolist(), strict=True))))
    own = frame.astype(float)
    for rows in [0], [1, 2], list(range(5)):
        assert_array_equal(model.predict(build(own.iloc[rows].to_dict("list"))), np.take(Y, rows))


@pytest.mark.parametrize("name", RENUMBERED)
def test_lists_that_no_matrix_gives_are_own_values(name):
    frame = table_of(name).assign(other=7)
    model = fit(frame)
    assert model.predict([[float(x), 7] for x in frame.x]).tolist() == Y
    assert_array_equal(model.encode([[NAN, 7.0]]), [[NAN, 7]])


@pytest.mark.parametrize("name", ["tens", "large"])
def test_lists_of_floats_are_own_values_where_those_are_far_from_the_matrix(name):
    frame = table_of(name)
    assert fit(frame).predict(frame.astype(float).to_numpy().tolist()).tolist() == Y


def test_an_unseen_float_among_categories_is_missing():
    assert_array_equal(fit(table_of("tens")).encode([[1.0, 0.5], [20.0, 0.5]])[:, 0], [NAN, 1])


@pytest.mark.parametrize(("zone", "text"), [(None, "2024-03-29T00:00Z"), ("UTC", "2024-03-29")])
def test_text_must_agree_with_categories_of_dates_on_having_a_zone(zone, text):
    with pytest.raises(ColumnError, match=f"Column 'x' held dates .* such as '{text}'"):
        fit(one(pd.Categorical(DAYS.tz_localize(zone)))).predict(one([text]))


@pytest.mark.parametrize(("fitted", "given"), [("f4", "f8"), ("f8", "f4")])
def test_categories_of_fractions_match_in_either_width(fitted, given, tmp_path):
    rates = np.array([-0.1, 0.2, 0.25, 0.7, 3])
    model = reloaded(fit(one(pd.Categorical(rates.astype(fitted)))), tmp_path)
    assert model.predict(one(rates.astype(given))).tolist() == Y
    assert np.isnan(model.encode(one([0.2 + 1e-12]))).all()


def test_fractions_that_float32_merges_match_only_themselves():
    schema, _ = learn(one(pd.Categorical([0.1, 0.1 + 1e-12])))
    assert_array_equal(schema.encode(one([0.1, float(np.float32(0.1))])), [[0], [NAN]])


def test_mixed_values_are_taken_only_for_categories_that_were_mixed():
    rooms = [1, 2, 3, "many", "studio"]
    model = fit(one(pd.Categorical(rooms)))
    assert model.predict([{"x": value} for value in rooms]).tolist() == Y
    assert_array_equal(model.encode({"x": [2, 9, "loft"]}), [[1], [NAN], [NAN]])
    with pytest.raises(ColumnError, match="Column 'x' holds a mix of int and str"):
        fit(one(list("abcde"))).predict({"x": ["a", 1]})


def test_named_tuples_that_lack_a_label_must_be_in_order():
    frame = pd.DataFrame({"a": range(5), "b": Y, "no identifier": 0})
    model = fit(frame)
    assert model.predict(list(frame.itertuples(index=False))).tolist() == Y
    with pytest.raises(ColumnError, match="Column 'b' is in the place of 'a'"):
        model.predict(list(frame.iloc[:, [1, 0, 2]].itertuples(index=False)))


def test_what_is_no_table_is_refused_by_its_type():
    frame = pd.DataFrame(np.eye(5))
    with pytest.raises(ValueError, match=r"list of DataFrames\. Concatenate"):
        fit(frame).predict([frame[:1], frame[1:]])
    with pytest.raises(ValueError, match="must be a table, not a generator"):
        fit(frame).predict(row for row in frame.to_numpy())


def test_labels_in_a_list_keep_their_last_characters():
    y = [b"a", b"a\0", b"b"]
    assert DecisionTreeClassifier().fit(np.eye(3), y).predict(np.eye(3)).tolist() == y


def test_a_short_scale_with_letters_is_quiet_but_a_gap_in_it_is_not():
    numbers = [str(x) for x in range(1, 23)]
    assert len(learn(one([*numbers, "X", "Y"] * 9))[0].columns[0].categories) == 24
    with pytest.warns(ColumnWarning, match=r"holds '\?'"):
        learn(one([*numbers, "?"] * 9))
