"""A table's values as the user knows them, for the labels of plots."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats
from gpuforest.tables.column import Column
from gpuforest.tables.levels import Level, Moment, each_level, levels_of
from gpuforest.tables.schema import Schema
from gpuforest.tables.values import BOOLEAN, CATEGORY, EMPTY, EXACT_64, NUMERIC, TEMPORAL, Cells

MISSING = "nan"  # In a column of text. A missing number is shown in the same way.


class Displayed(NamedTuple):
    """Each cell of a table twice: as a number by which to place it, and as a label."""

    numbers: Floats
    labels: Floats | NDArray[np.object_]


def displayed(schema: Schema, X: object, matrix: np.ndarray) -> Displayed:
    """Return what to show of X, given the dense matrix that the schema made of it.

    Numbers and booleans are their own labels, also where they are categories. Anything else is
    placed by its value in the matrix, and labelled with text.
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
        levels = _own_levels(column, table.read(positions[feature]), encoded)
        if column.categories and all(map(_fits_a_float, {*column.categories, *levels} - {None})):
            labels[:, feature] = [np.nan if level is None else level for level in levels]
            numbers[:, feature] = labels[:, feature]
        else:
            labels[:, feature] = [MISSING if level is None else str(level) for level in levels]
    return Displayed(numbers, labels)


def _is_shown_as_encoded(column: Column) -> bool:
    return column.kind == EMPTY or (column.is_plain and column.kind != BOOLEAN)


def _fits_a_float(level: Level) -> bool:
    return isinstance(level, float) or (isinstance(level, int) and abs(level) <= EXACT_64)


def _own_levels(column: Column, cells: Cells, encoded: Floats) -> list[Level]:
    """Return each row's value, or None if it is missing.

    The values come from the user's cells, since an unseen category has no code. But if those cells
    are what `encode` returned, they are decoded.
    """
    if cells.kind == CATEGORY:
        levels = [*levels_of(cells.levels), None]
        return [levels[index] for index in cells.data.tolist()]
    if cells.kind in NUMERIC and np.array_equal(cells.data.astype(float), encoded, equal_nan=True):
        return [_decoded(column, value) for value in encoded.tolist()]
    return each_level(cells)


def _decoded(column: Column, value: float) -> Level:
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
