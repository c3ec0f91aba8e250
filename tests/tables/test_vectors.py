"""Targets, labels, weights, rows and nodes are checked and converted."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from gpuforest.core import constants
from gpuforest.tables import (
    as_labels,
    as_nodes,
    as_rows,
    as_targets,
    as_weights,
    labels_from_json,
    labels_to_json,
)


@pytest.fixture(params=[list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def build(request):
    return request.param


def test_targets_become_contiguous_float64(build):
    for values in ([1, 2**60 + 1], [0.1, 2.0], [True, False], [Decimal("0.1"), Decimal("2.5")]):
        y = as_targets(build(values), 2)
        assert_array_equal(y, np.array(values, np.float64), strict=True)
    assert as_targets(np.arange(4.0)[::2], 2).flags.c_contiguous


@pytest.mark.parametrize("column", [[[1], [2]], pd.DataFrame([1, 2]), pl.DataFrame({"y": [1, 2]})])
def test_a_column_vector_is_ravelled_with_a_warning(column):
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed"):
        assert_array_equal(as_targets(column, 2), [1, 2])


@pytest.mark.parametrize(
    "values",
    [[40, -3, 40], [2**62, -(2**62), 0], [2.0, 1.0, 2.0], [True, False, True], ["b", "é", "Z"]],
)
def test_labels_are_sorted_as_numpy_sorts_them(build, values):
    classes, codes = as_labels(build(values * 30), 90)
    expected, inverse = np.unique(values * 30, return_inverse=True)
    assert repr(classes.tolist()) == repr(expected.tolist())
    assert_array_equal(codes, inverse.astype(np.float64), strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "U3", "S3", "M8[h]", "m8[ns]"])
def test_labels_keep_an_arrays_type_also_through_json(dtype):
    y = np.array([127, 0, -128, 127]).astype(dtype)
    classes, codes = as_labels(y, 4)
    assert_array_equal(classes, np.unique(y), strict=True)
    assert_array_equal(classes[codes.astype(int)], y)
    stored = json.loads(json.dumps(labels_to_json(classes), allow_nan=False))
    assert_array_equal(labels_from_json(stored), classes, strict=True)


@pytest.mark.parametrize(
    "values", [["1", "b"], [b"\xff", b"a"], [10**30, 1], [dt.date(2024, 1, 2), dt.date(2020, 1, 1)]]
)
def test_object_labels_survive_json(values):
    classes, codes = as_labels(np.array(values, object), 2)
    assert classes[codes.astype(int)].tolist() == values
    stored = json.loads(json.dumps(labels_to_json(classes)))
    assert_array_equal(labels_from_json(stored), classes, strict=True)


def test_categorical_labels_are_those_that_occur_in_sorted_order():
    classes, codes = as_labels(pd.Series(pd.Categorical(["S", "L"], list("SML"), True)), 2)
    assert_array_equal(classes, np.array(["L", "S"], object), strict=True)
    assert_array_equal(codes, [1, 0])


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("|u1", [256]),
        ("<U1", ["ab"]),
        ("<U1", [1]),
        ("<i8", ["1"]),
        ("<i8", [1, 1]),
        ("<i8", []),
        ("|O", [[1]]),
        ("|V8", [1]),
        ("<M8[x]", [1]),
        (None, [1]),
    ],
)
def test_damaged_labels_are_refused(dtype, values):
    with pytest.raises(ValueError, match="damaged"):
        labels_from_json({"dtype": dtype, "values": values})


def test_weights_may_be_absent_a_scalar_or_a_vector(build):
    assert as_weights(None, 2) is None
    assert_array_equal(as_weights(2, 2), [2.0, 2.0], strict=True)
    assert_array_equal(as_weights(build([0, 3]), 2), [0.0, 3.0], strict=True)


def test_rows_are_indices_or_a_mask(build):
    assert_array_equal(as_rows(build([2, 0, 2]), 3), np.uint32([2, 0, 2]), strict=True)
    assert_array_equal(as_rows(build([True, False, True]), 3), np.uint32([0, 2]), strict=True)
    assert_array_equal(as_rows([], 3), np.uint32([]), strict=True)
    assert_array_equal(as_nodes(build([1, -1, 0]), 3), np.int64([1, -1, 0]), strict=True)


def test_device_vectors_come_through_the_host(emulator):
    vector = emulator.to_device(np.array([1, 0]))
    for convert in (as_targets, as_weights, as_rows, as_nodes):
        assert_array_equal(convert(vector, 2), [1, 0])
    assert_array_equal(as_labels(vector, 2)[0], [0, 1])


@pytest.mark.parametrize(
    ("convert", "data", "message"),
    [
        (as_targets, None, "requires y to be passed, but the target y is None"),
        (as_targets, [1], "X has 2 rows, but y has 1"),
        (as_targets, np.eye(2), "An estimator also takes a table"),
        (as_targets, [1, np.nan], "Input y contains NaN: 1 missing values, the first in row 1"),
        (as_targets, pl.Series([1, None]), "Input y contains NaN"),
        (as_targets, np.ma.array([1, 2], mask=[0, 1]), "Input y contains NaN"),
        (as_targets, [1, -np.inf], "infinity"),
        (as_targets, [1, 1e101], "too large"),
        (as_targets, ["a", "b"], "use a classifier"),
        (as_targets, [1j, 1], "Complex data not supported"),
        (as_labels, [1, 1.5], "Unknown label type: continuous"),
        (as_labels, [1, np.inf], "Unknown label type"),
        (as_labels, ["a", None], "Unknown label type: .* missing"),
        (as_labels, ["a", np.nan], "Unknown label type: .* missing"),
        (as_labels, ["a", 1], "Unknown label type: .* mix"),
        (as_weights, [1, -1], "Negative values"),
        (as_weights, [0, 0], "weight is zero"),
        (as_weights, np.nan, "NaN"),
        (as_weights, np.ones((2, 2)), "1d array"),
        (as_rows, [-1], "holds -1"),
        (as_rows, [2], "holds 2"),
        (as_rows, [0.5], "holds floats"),
        (as_rows, [True], "mask of 1 entries"),
        (as_nodes, [0, -2], "holds -2"),
        (as_nodes, np.uint64([0, 2**64 - 1]), "holds 18446744073709551615"),
        (as_nodes, [0, 0.5], "holds floats"),
    ],
)
def test_bad_vectors_are_refused_with_the_cause(convert, data, message):
    with pytest.raises(ValueError, match=message):
        convert(data, 2)


def test_too_many_classes_are_refused():
    y = np.arange(constants.MAX_CLASSES + 1)
    for labels in (y, y * 1000, y.astype(str)):
        with pytest.raises(ValueError, match="65,537 classes"):
            as_labels(labels, len(y))
