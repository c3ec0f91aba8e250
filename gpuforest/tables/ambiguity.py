"""Tell the user's own numbers from the matrix values that stand for them, or refuse to guess."""

import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpuforest.core import arrays
from gpuforest.tables import text
from gpuforest.tables.categories import Category, Span, are_positions
from gpuforest.tables.column import Column
from gpuforest.tables.messages import ColumnError, Labels, blame
from gpuforest.tables.native import to_host
from gpuforest.tables.source import InputTable
from gpuforest.tables.values import CATEGORY, EMPTY, EXACT_64, INTEGER, TEMPORAL, Array

_MARK = "gpuforest"  # The key in a dtype's metadata.


class Ambiguity:
    """`features` are those whose own values can be numbers, and mean something else in a matrix."""

    def __init__(self, columns: Sequence[Column], labels: Labels) -> None:
        self._columns, self._labels = columns, labels
        self._worded = {
            feature
            for feature, column in enumerate(columns)
            if column.categories and all(map(_is_no_number, column.categories))
        }
        self.features = [
            feature
            for feature, column in enumerate(columns)
            if not (column.is_plain or column.kind == EMPTY or feature in self._worded)
        ]

    @cached_property
    def _fingerprint(self) -> int:
        encodings = [column._replace(float32_merges=False) for column in self._columns]
        return zlib.crc32(repr(encodings).encode())

    def marked(self, matrix: arrays.Array) -> arrays.Array:
        """The mark is in the dtype, so the array stays a plain one for other libraries."""
        if not self.features:
            return matrix
        on_host = to_host(matrix)
        return on_host.view(np.dtype(on_host.dtype.char, metadata={_MARK: self._fingerprint}))

    def is_marked(self, numbers: arrays.Array) -> bool:
        metadata = numbers.dtype.metadata
        return metadata is not None and metadata.get(_MARK) == self._fingerprint

    def is_matrix(self, table: InputTable) -> bool:
        """Whether an array of numbers holds matrix values. Raises if that cannot be known."""
        numbers = table.numbers
        assert numbers is not None
        if self.is_marked(numbers):
            return True
        if table.rows:  # A list is judged column by column.
            return False
        if not self.features:
            return True
        for rows in slice(64), slice(None):  # A number in place of a word can only be a code.
            if any(not np.isnan(to_host(numbers[rows, j])).all() for j in self._worded):
                return True
        for feature in self.features:
            column = self._columns[feature]
            is_own = column.kind == INTEGER and numbers.dtype.kind in "iu"  # A matrix is of floats.
            if not is_own and not are_positions(column.categories):
                raise blame(
                    self._labels, feature, _two_readings(column, "a plain array of numbers")
                )
        return False

    def require_own(self, feature: int, floats: Array, table: InputTable) -> None:
        """Refuse a column of a list or frame that may be a matrix which has lost its mark.

        Where a number has two meanings, only the names of the fit vouch for the user's own.
        """
        column = self._columns[feature]
        if feature in self._worded or column.kind in TEMPORAL:
            return  # Floats are refused for their kind.
        if column.kind == CATEGORY:
            looks_encoded = self._are_codes(feature, floats)
        else:
            looks_encoded = float(np.fmax.reduce(np.abs(floats))) < abs(column.origin) / 2
        is_unsure = feature in self._overlapping and not self._have_names(table)
        if (looks_encoded or is_unsure) and table.holds_only_floats and not np.isnan(floats).all():
            raise ColumnError(_two_readings(column, "a table of floats"))

    def _have_names(self, table: InputTable) -> bool:
        both = table.labels, self._labels
        return all(both) and not any(map(are_positions, both))

    def _are_codes(self, feature: int, floats: Array) -> bool:
        """Whether all of these are codes, and not all are categories."""
        categories, some = (
            self._categories[feature],
            floats if len(floats) <= 16 else np.unique(floats),
        )
        distinct = {x for x in some.tolist() if x == x}
        return not distinct <= categories and all(
            x % 1 == 0 and 0 <= x < len(categories) for x in distinct
        )

    @cached_property
    def _categories(self) -> dict[int, set[Category]]:
        return {feature: set(self._columns[feature].categories or ()) for feature in self.features}

    @cached_property
    def _overlapping(self) -> set[int]:
        return {feature for feature in self.features if _overlaps(self._columns[feature])}


def _overlaps(column: Column) -> bool:
    """Whether a value of the fit can be what stands for another in the matrix."""
    if column.categories is None:
        return abs(column.origin) <= 2 * EXACT_64
    codes = set(range(len(column.categories)))
    return any(
        category in codes and category != code for code, category in enumerate(column.categories)
    )


def _is_no_number(category: Category) -> bool:
    if isinstance(category, str):
        return not text.is_number(category)
    return isinstance(category, bytes | Span | tuple)


def _two_readings(column: Column, form: str) -> str:
    held = {INTEGER: "integers beyond 2**53", CATEGORY: "categories"}
    return (
        f"held {held.get(column.kind, 'dates or times')} at fit, so in {form} it could be its own "
        "values or the encoded ones. Pass a data frame with the types of the fit, or what "
        "encode(X) returned. If that has been converted or stored since, pass "
        "gpuforest.tables.Encoded(array)."
    )
