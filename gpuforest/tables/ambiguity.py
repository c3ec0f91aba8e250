"""Tell the user's own numbers from the matrix values that stand for them, or refuse to guess.

A model accepts both a table like that of its fit and the matrix that `encode` returned. If a column
had the categories 1, 2 and 3, their codes are 0, 1 and 2, so a bare 1 could mean either.
"""

import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpuforest.core import arrays
from gpuforest.tables import text
from gpuforest.tables.categories import Category, Span, are_positions
from gpuforest.tables.column import Column
from gpuforest.tables.messages import ColumnError, ColumnLabels, blame
from gpuforest.tables.native import to_host
from gpuforest.tables.source import InputTable
from gpuforest.tables.values import CATEGORY, EMPTY, EXACT_64, INTEGER, TEMPORAL, HostArray

_MARK = "gpuforest"  # The key in a dtype's metadata.


class Ambiguity:
    """Decides for one schema whether numbers in new rows are the user's values or encoded ones.

    `features` lists the columns in doubt: those whose own values can be given as numbers, and are
    encoded as other numbers. A column whose categories are all words or the like is not in doubt,
    since a number in it can only be a code.
    """

    def __init__(self, columns: Sequence[Column], labels: ColumnLabels) -> None:
        """Find the features whose numbers could be the user's own values or encoded ones.

        Those are listed in `features`. Left out are plain numbers, empty columns, and the
        `_word_features`, whose categories can never be given as numbers.
        """
        self._columns, self._labels = columns, labels
        self._word_features = {
            feature
            for feature, column in enumerate(columns)
            if column.categories and all(map(_is_no_number, column.categories))
        }
        self.features = [
            feature
            for feature, column in enumerate(columns)
            if not (column.is_plain or column.kind == EMPTY or feature in self._word_features)
        ]

    @cached_property
    def _fingerprint(self) -> int:
        """A checksum of the columns' encodings, with which an encoded matrix is marked.

        It keeps a matrix that another schema encoded from being accepted as this one's.
        """
        encodings = [column._replace(float32_merges=False) for column in self._columns]
        return zlib.crc32(repr(encodings).encode())

    def marked(self, matrix: arrays.Array) -> arrays.Array:
        """Return the matrix with a mark that says it is encoded, if it needs one.

        It needs one if some feature's numbers could also be taken for the user's own values. A
        marked matrix is on the host. The mark is in the dtype's metadata, so the array stays a
        plain one for other libraries.
        """
        if not self.features:
            return matrix
        on_host = to_host(matrix)
        return on_host.view(np.dtype(on_host.dtype.char, metadata={_MARK: self._fingerprint}))

    def is_marked(self, numbers: arrays.Array) -> bool:
        """Return whether the array's dtype metadata says that this schema encoded it."""
        metadata = numbers.dtype.metadata
        return metadata is not None and metadata.get(_MARK) == self._fingerprint

    def is_matrix(self, table: InputTable) -> bool:
        """Return whether a table that is one array of numbers is already encoded.

        Raises ColumnError if it could be read both ways, with different results.
        """
        numbers = table.numbers
        assert numbers is not None
        if self.is_marked(numbers):
            return True
        if table.rows:  # A list is judged column by column.
            return False
        if not self.features:
            return True
        for rows in slice(64), slice(None):  # A number in place of a word can only be a code.
            if any(not np.isnan(to_host(numbers[rows, j])).all() for j in self._word_features):
                return True
        for feature in self.features:
            column = self._columns[feature]
            is_own = column.kind == INTEGER and numbers.dtype.kind in "iu"  # A matrix is of floats.
            if not is_own and not are_positions(column.categories):
                raise blame(
                    self._labels, feature, _ambiguity_message(column, "a plain array of numbers")
                )
        return False

    def require_own(self, feature: int, floats: HostArray, table: InputTable) -> None:
        """Raise ColumnError if a column of floats in a list or frame may be encoded already.

        The table may be a matrix that lost its mark. It is refused if it holds only floats, and
        either this column looks encoded, or a number in it can have two meanings and there are no
        column names to show that these are the user's own values.
        """
        column = self._columns[feature]
        if feature in self._word_features or column.kind in TEMPORAL:
            return  # Floats are refused for their kind.
        if column.kind == CATEGORY:
            looks_encoded = self._are_codes(feature, floats)
        else:
            looks_encoded = float(np.fmax.reduce(np.abs(floats))) < abs(column.origin) / 2
        is_unsure = feature in self._overlapping and not self._have_names(table)
        if (looks_encoded or is_unsure) and table.holds_only_floats and not np.isnan(floats).all():
            raise ColumnError(_ambiguity_message(column, "a table of floats"))

    def _have_names(self, table: InputTable) -> bool:
        """Return whether both the table and the fit have column labels other than 0, 1, 2..."""
        both = table.labels, self._labels
        return all(both) and not any(map(are_positions, both))

    def _are_codes(self, feature: int, floats: HostArray) -> bool:
        """Return whether the floats look like codes, the indices of a feature's categories.

        They do if all but NaN are valid indices, and at least one is not itself a category.
        """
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
        """The set of categories, perhaps empty, of each feature whose numbers have two readings."""
        return {feature: set(self._columns[feature].categories or ()) for feature in self.features}

    @cached_property
    def _overlapping(self) -> set[int]:
        """The features in which one number can be both a user's value and an encoded one."""
        return {feature for feature in self.features if _overlaps(self._columns[feature])}


def _overlaps(column: Column) -> bool:
    """Return whether a number may be both a value of this column and another's encoding.

    For categories, that is if one equals the index of a different one. For a column from which an
    origin is subtracted, it is assumed unless that origin is beyond 2**54 in magnitude.
    """
    if column.categories is None:
        return abs(column.origin) <= 2 * EXACT_64
    codes = set(range(len(column.categories)))
    return any(
        category in codes and category != code for code, category in enumerate(column.categories)
    )


def _is_no_number(category: Category) -> bool:
    """Return whether a category can never be passed as a number, as a word cannot."""
    if isinstance(category, str):
        return not text.is_number(category)
    return isinstance(category, bytes | Span | tuple)


def _ambiguity_message(column: Column, form: str) -> str:
    """Return the error text for a column whose numbers may or may not be encoded already.

    `form` describes what the user passed, such as "a table of floats".
    """
    held = {INTEGER: "integers beyond 2**53", CATEGORY: "categories"}
    return (
        f"held {held.get(column.kind, 'dates or times')} at fit, so in {form} it could be its own "
        "values or the encoded ones. Pass a data frame with the types of the fit, or what "
        "encode(X) returned. If that has been converted or stored since, pass "
        "gpuforest.tables.Encoded(array)."
    )
