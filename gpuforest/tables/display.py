"""A table's values as the user knows them, for the labels of plots and the finder's results."""

import datetime as dt
from collections.abc import Hashable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats
from gpuforest.tables.categories import Category, Moment, Span, categories_of, each_category
from gpuforest.tables.column import Column
from gpuforest.tables.schema import Schema
from gpuforest.tables.values import (
    BOOLEAN,
    CATEGORY,
    EMPTY,
    EXACT_64,
    NUMBER,
    NUMERIC,
    TEMPORAL,
    TIME,
    Cells,
)

MISSING = "nan"  # In a column of text. A missing number is shown in the same way.


class Displayed(NamedTuple):
    """Each cell of a table twice: as a number that positions it on an axis, and as a label."""

    numbers: Floats
    labels: Floats | NDArray[np.object_]


def displayed(schema: Schema, X: object, matrix: np.ndarray) -> Displayed:
    """Return each value of X twice for a plot: as a position on an axis, and as a label.

    `matrix` is X as the schema encoded it, and is dense. Numbers and booleans are their own labels,
    also where they are categories. Anything else is placed by its value in the matrix, and labelled
    with text.
    """
    numbers = np.array(matrix, np.float64)
    others = [j for j, column in enumerate(schema.columns) if not _is_shown_as_encoded(column)]
    if not others:
        return Displayed(numbers, numbers)
    labels, (table, positions) = numbers.astype(object), schema.open(X, "the model")
    for feature in others:
        column, encoded = schema.columns[feature], numbers[:, feature]
        if column.kind == BOOLEAN:
            labels[:, feature] = [bool(x) if x in (0, 1) else x for x in encoded.tolist()]
            continue
        categories = _own_categories(column, table.read(positions[feature]), encoded)
        if column.categories and all(
            map(_fits_a_float, {*column.categories, *categories} - {None})
        ):
            labels[:, feature] = [
                np.nan if category is None else category for category in categories
            ]
            numbers[:, feature] = labels[:, feature]
        else:
            labels[:, feature] = [
                MISSING if category is None else str(category) for category in categories
            ]
    return Displayed(numbers, labels)


def _is_shown_as_encoded(column: Column) -> bool:
    """Return whether a column's values are shown as the very numbers that the trees compare."""
    return column.kind == EMPTY or (column.is_plain and column.kind != BOOLEAN)


def _fits_a_float(category: Category) -> bool:
    """Return whether a category is a number that float64 holds exactly."""
    return isinstance(category, float) or (isinstance(category, int) and abs(category) <= EXACT_64)


def _own_categories(column: Column, cells: Cells, encoded: Floats) -> list[Category]:
    """Return each row's value in one column as the user knows it, or None if it is missing.

    `cells` is the column as it was passed, and `encoded` is what the trees see of it. The values
    come from `cells`, since an unseen category is encoded as NaN. But if the user passed numbers
    that were encoded already, they are decoded.
    """
    if cells.kind == CATEGORY:
        categories = [*categories_of(cells.categories), None]
        return [categories[index] for index in cells.data.tolist()]
    if cells.kind in NUMERIC and np.array_equal(cells.data.astype(float), encoded, equal_nan=True):
        return [_decoded(column, value) for value in encoded.tolist()]
    return each_category(cells)


def _decoded(column: Column, value: float) -> Category:
    """Return the user's value that an encoded value of this column stands for, or None for NaN."""
    if not np.isfinite(value):
        return None if np.isnan(value) else value
    if column.categories is not None:
        is_code = value.is_integer() and 0 <= value < len(column.categories)
        return column.categories[int(value)] if is_code else value
    if column.kind in TEMPORAL:
        return Moment(
            column.kind, column.origin + round(Fraction(value) * column.step), column.zone
        )
    return column.origin + (int(value) if value.is_integer() else value)


def own_value(column: Column, value: float) -> Hashable:
    """Return the value that a finite encoded one stands for, as an object that equals the user's.

    Times are NumPy's, except those with a zone and times of day, which NumPy lacks.
    """
    if column.is_plain and column.kind in (NUMBER, BOOLEAN):
        return value if column.kind == NUMBER else bool(value)
    return _as_object(_decoded(column, value))


def _as_object(category: Category) -> Hashable:
    """Return a category with Python's, NumPy's and pandas' types in place of this package's."""
    if isinstance(category, tuple):
        return tuple(map(_as_object, category))
    if isinstance(category, Span):
        import pandas as pd  # Only its columns hold intervals.

        ends = [_as_object(end) for end in (category.left, category.right)]
        return pd.Interval(*pd.Index(ends).tolist(), closed=category.closed)  # type: ignore[call-overload, arg-type, misc]
    if not isinstance(category, Moment):
        return category
    microseconds, rest = divmod(category.nanoseconds, 1000)
    if rest or (category.kind != TIME and category.zone is None):
        return category.to_numpy()
    moment = dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(microseconds=microseconds)
    return moment.time() if category.kind == TIME else moment
