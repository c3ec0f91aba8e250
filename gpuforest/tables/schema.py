"""What a model remembers of its training table, and how new rows become its matrix."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest.core import constants
from gpuforest.core.arrays import Array, Matrix
from gpuforest.tables import matching, sparse, storage, text
from gpuforest.tables.ambiguity import Ambiguity
from gpuforest.tables.categories import Category
from gpuforest.tables.column import Codebook, Column, all_missing
from gpuforest.tables.matrix import FEW_CELLS, Encoder, from_columns, from_numbers, narrowest
from gpuforest.tables.messages import ColumnError, blame, warn
from gpuforest.tables.native import is_a
from gpuforest.tables.source import InputTable, open_table, require_nonempty
from gpuforest.tables.values import (
    CATEGORY,
    EMPTY,
    NUMBER,
    Cells,
)


@dataclass(frozen=True, eq=False)
class Encoded:
    """Declares that an array holds what `encode` returned, though a file or a GPU had it since."""

    matrix: object


@dataclass(frozen=True)
class Schema:
    """The columns of a table, and their labels if it had any."""

    columns: tuple[Column, ...]
    labels: tuple[Category, ...] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Schema, (self.columns, self.labels)  # Without the cached properties.

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The column labels of the fit if all are strings, or else None."""
        labels = self.labels
        return tuple(labels) if labels is not None and text.are_strings(labels) else None

    def encode(self, X: object, *, owner: str = "the model", one_column_ok: bool = False) -> Matrix:
        """Check new rows, and return them as the matrix of floats that the trees compare.

        The result may be X itself, if that is such a matrix already. `owner` names the estimator in
        errors. With `one_column_ok`, a vector counts as one column.
        """
        if (
            type(X) is np.ndarray
            and X.dtype.char in "fd"
            and X.dtype.isnative
            and X.ndim == 2
            and X.shape[1] == len(self.columns)
            and 0 < len(X) <= constants.MAX_ROWS
            and X.flags.aligned
            and (self._is_plain or not self._ambiguity.features or self._ambiguity.is_marked(X))
        ):
            return X
        table, positions = self.open(X, owner, one_column_ok)
        is_known = self._is_plain or isinstance(X, Encoded)
        if table.stored is not None:
            if is_known:
                return table.stored
            table = open_table(sparse.densify(X))
        if table.numbers is not None and (is_known or self._ambiguity.is_matrix(table)):
            return from_numbers(table.numbers)
        if isinstance(X, Encoded):
            raise TypeError("Encoded takes an array of numbers, as encode returns. Pass X itself.")
        if self._is_plain and table.n_rows * table.n_columns <= FEW_CELLS:
            stacked = table.stack()
            if stacked is not None:
                return narrowest(stacked if type(positions) is range else stacked[:, positions])
        return self.build(table, positions)

    def open(
        self, X: Any, owner: str, one_column_ok: bool = False
    ) -> tuple[InputTable, Sequence[int]]:
        """Return new rows as a table, and the position of each feature among its columns.

        Raises ValueError if X is empty, or its columns do not match those of the fit. `owner` names
        the estimator in errors. With `one_column_ok`, a vector counts as one column.
        """
        if isinstance(X, Encoded):
            X = X.matrix
        elif self.names and is_a(X, "pandas", "Series") and self.names[0] in X.index:
            X = [X]  # One row of a frame.
        table, positions = matching.matched(self.labels, open_table(X, one_column_ok=one_column_ok))
        if table.rows and self.names:
            matching.require_field_order(self.names, getattr(table.rows[0], "_fields", ()))
        if positions is None and table.n_columns != self.n_features:
            raise ValueError(
                f"X has {table.n_columns} features, but {owner} is expecting "
                f"{self.n_features} features as input."
            )
        require_nonempty(table.n_rows, table.n_columns)
        return table, range(self.n_features) if positions is None else positions

    def build(self, table: InputTable, positions: Sequence[int]) -> Matrix:
        """Return the matrix whose feature i is the table's column `positions[i]`, encoded.

        It is sparse if a frame's sparse columns make that worthwhile, on the GPU for a cuDF frame
        on a usable one, and otherwise a NumPy array.
        """
        cached: dict[int, Encoder] = {}  # So that text is read, and warned of, only once.

        def encoder(feature: int) -> Encoder:
            """Read one feature's column, and return the function that encodes it as numbers."""
            if feature in cached:
                return cached[feature]
            if (kind := self.columns[feature].kind) == EMPTY:
                return all_missing
            cells = table.read(positions[feature])
            try:
                encode = self._encoder(feature, cells, table)
            except ColumnError as error:
                raise blame(self.labels or table.labels, feature, error) from None
            return cached.setdefault(feature, encode) if CATEGORY in (kind, cells.kind) else encode

        if stored := self._sparse_features(table, positions):
            columns = (
                stored.get(feature) or sparse.from_dense_column(encoder(feature)(0, table.n_rows))
                for feature in range(self.n_features)
            )
            return sparse.from_sparse_columns(table.n_rows, columns)
        if frame := table.on_gpu:
            encoded = {
                position: narrowest(encoder(feature)(0, table.n_rows))
                for feature, position in enumerate(positions)
                if not (self.columns[feature].is_plain and frame.plain_kind(position))
            }
            return frame.matrix(positions, encoded)
        return from_columns(table.n_rows, self.n_features, encoder, self._non_categorical)

    def _sparse_features(
        self, table: InputTable, positions: Sequence[int]
    ) -> dict[int, sparse.SparseColumn]:
        """Return a frame's sparse columns of plain numbers, by feature, to build a sparse matrix.

        `positions` has each feature's column in the table. The result is empty if there are no such
        columns, or if a dense matrix would be quicker to use.
        """
        if not table.sparse_columns:
            return {}
        stored = {
            feature: table.sparse_columns[position]
            for feature, position in enumerate(positions)
            if position in table.sparse_columns and self.columns[feature].is_plain
        }
        n_stored = sum(len(column.rows) for column in stored.values())
        n_stored += (self.n_features - len(stored)) * table.n_rows
        shape, cell_bytes = (table.n_rows, self.n_features), np.dtype(np.float64).itemsize
        return {} if sparse.is_quicker_dense(n_stored, shape, cell_bytes) else stored

    def _encoder(self, feature: int, cells: Cells, table: InputTable) -> Encoder:
        """Return a function of (start, stop) that encodes those rows of one feature as numbers.

        `cells` is the table's column for `feature`. Floats that are marked as encoded already pass
        unchanged, and floats that may or may not be encoded raise ColumnError.
        """
        column = self.columns[feature]
        if cells.kind == NUMBER and not column.is_plain:
            if self._ambiguity.is_marked(cells.data):  # A frame around encode(X).
                return Column(NUMBER).encoder(cells)
            self._ambiguity.require_own(feature, cells.data, table)
        if column.kind == CATEGORY:
            say = functools.partial(warn, self.labels or table.labels, feature)
            return self._codebooks[feature].encoder(cells, say)
        return column.encoder(cells)

    @cached_property
    def _is_plain(self) -> bool:
        """Whether every column holds numbers that go into the matrix as they are."""
        first = self.columns[0]  # An array's columns are all one object, and may be millions.
        distinct = [first] if self.columns.count(first) == len(self.columns) else self.columns
        return all(column.is_plain for column in distinct)

    @cached_property
    def _non_categorical(self) -> list[int]:
        return [feature for feature, column in enumerate(self.columns) if column.kind != CATEGORY]

    @cached_property
    def _codebooks(self) -> dict[int, Codebook]:
        """For each feature that has categories, the lookup from a category to its code."""
        return {
            feature: Codebook(column.categories, column.by_value)
            for feature, column in enumerate(self.columns)
            if column.categories
        }

    @cached_property
    def _ambiguity(self) -> Ambiguity:
        """The judge of whether numbers in new rows are the user's own values or encoded ones."""
        return Ambiguity(self.columns, self.labels)

    def marked(self, matrix: Array) -> Array:
        """Return an encoded matrix in a form that `encode` will not encode a second time.

        If its numbers could be taken for the user's own values, it comes back on the host with a
        mark in its dtype's metadata. Otherwise it is unchanged.
        """
        return self._ambiguity.marked(matrix)

    def with_float32_collisions(self, features: frozenset[int]) -> "Schema":
        """Return the schema with a note that float32 makes distinct values of `features` equal.

        The note is each such column's `float32_merges`. Columns of categories do not get it.
        """
        columns = list(self.columns)
        for feature in features:
            if columns[feature].kind != CATEGORY:
                columns[feature] = columns[feature]._replace(float32_merges=True)
        return replace(self, columns=tuple(columns)) if features else self

    def decode(self, feature: int, value: float) -> Any:
        """Return a feature's encoded value as the user knows it. A category stays its index.

        Times, and integers from which an origin was subtracted, are rounded down.
        """
        return self.columns[feature].decode(value)

    def describe(self, feature: int, threshold: float) -> str:
        """Return the test `x[feature] <= threshold` as text in the user's names and values."""
        name = f"x[{feature}]" if self.names is None else self.names[feature]
        return self.columns[feature].describe(name, float(threshold))

    def to_json(self) -> storage.Json:
        return storage.schema_to_json(self.columns, self.labels)

    @classmethod
    def from_json(cls, data: storage.Json) -> "Schema":
        return cls(*storage.schema_from_json(data))
