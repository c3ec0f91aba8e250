"""What a model remembers of its training table, and how new rows become its matrix."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest.core import constants
from gpuforest.core.arrays import Matrix
from gpuforest.tables import storage, text
from gpuforest.tables.codebook import Codebook
from gpuforest.tables.column import Column, Encoder, all_missing
from gpuforest.tables.labels import are_strings, match_labels
from gpuforest.tables.levels import Level, Span
from gpuforest.tables.matrix import FEW_CELLS, from_columns, from_numbers, narrowest
from gpuforest.tables.messages import ColumnError, blame, warn
from gpuforest.tables.native import is_a, to_host
from gpuforest.tables.source import Source, open_table
from gpuforest.tables.values import CATEGORY, EMPTY, INTEGER, NUMBER, TEMPORAL

_MARK = "gpuforest"  # The key in a dtype's metadata.


@dataclass(frozen=True, eq=False)
class Encoded:
    """Declares that an array holds what `encode` returned, though a file or a GPU had it since."""

    matrix: Any


@dataclass(frozen=True)
class Schema:
    """The columns of a table, and their labels if it had any."""

    columns: tuple[Column, ...]
    labels: tuple[Level, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns, self.labels)  # Without the cached properties.

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The labels, if all are strings."""
        if self.labels is None or not are_strings(self.labels):
            return None
        return tuple(map(str, self.labels))

    def encode(self, X: Any, *, owner: str = "the model") -> Matrix:
        """The matrix for new rows. `owner` names the estimator in errors."""
        if (
            type(X) is np.ndarray
            and X.dtype.char in "fd"
            and X.dtype.isnative
            and X.ndim == 2
            and X.shape[1] == len(self.columns)
            and 0 < len(X) <= constants.MAX_ROWS
            and X.flags.aligned
            and (not self._ambiguous or self._is_marked(X))
        ):
            return X
        source, positions = self.open(X, owner)
        if source.numbers is not None and self._is_encoded(X, source.numbers):
            return from_numbers(source.numbers)
        if isinstance(X, Encoded):
            raise TypeError("Encoded takes an array of numbers, as encode returns. Pass X itself.")
        if self._is_plain and source.n_rows * source.n_columns <= FEW_CELLS:
            stacked = source.stack()
            if stacked is not None:
                return narrowest(stacked if type(positions) is range else stacked[:, positions])
        return self.build(source, positions)

    def open(self, X: Any, owner: str) -> tuple[Source, Sequence[int]]:
        """New rows, and the position among their columns of each feature."""
        if isinstance(X, Encoded):
            X = X.matrix
        elif self.names and is_a(X, "pandas", "Series") and self.names[0] in X.index:
            X = [X]  # One row of a frame.
        source = open_table(X)
        positions = match_labels(self.labels, source.labels)
        if positions is None and source.n_columns != self.n_features:
            raise ValueError(
                f"X has {source.n_columns} features, but {owner} is expecting "
                f"{self.n_features} features as input."
            )
        source.require_cells()
        return source, range(self.n_features) if positions is None else positions

    def build(self, source: Source, positions: Sequence[int]) -> Matrix:
        """The matrix whose feature i is the source's column positions[i]."""
        labels = self.labels or source.labels
        kept: dict[int, Encoder] = {}  # Text is then read, and warned of, once.

        def encoder(feature: int) -> Encoder:
            if feature in kept:
                return kept[feature]
            if (column := self.columns[feature]).kind == EMPTY:
                return all_missing
            values = source.read(positions[feature])
            if not column.is_plain and self._is_marked(values.data):  # A frame around encode(X).
                column = Column(NUMBER)
            try:
                if column.kind == CATEGORY:
                    say = functools.partial(warn, labels, feature)
                    table, codes = self._codebooks[feature].look_up(values, say)
                    kept[feature] = lambda start, stop: table.take(codes[start:stop])
                    return kept[feature]
                encode = column.encoder(values)
            except ColumnError as error:
                raise blame(labels, feature, error) from None
            return kept.setdefault(feature, encode) if values.kind == CATEGORY else encode

        if frame := source.on_gpu:
            encoded = {
                position: narrowest(encoder(feature)(0, source.n_rows))
                for feature, position in enumerate(positions)
                if not (self.columns[feature].is_plain and frame.plain_kind(position))
            }
            return frame.matrix(positions, encoded)
        return from_columns(source.n_rows, self.n_features, encoder, self._measured)

    @cached_property
    def _is_plain(self) -> bool:
        return all(column.is_plain for column in self.columns)

    @cached_property
    def _measured(self) -> list[int]:
        return [feature for feature, column in enumerate(self.columns) if column.kind != CATEGORY]

    @cached_property
    def _codebooks(self) -> dict[int, Codebook]:
        return {
            feature: Codebook(column.categories, column.by_value)
            for feature, column in enumerate(self.columns)
            if column.categories
        }

    # An array of numbers holds either the user's values or the matrix values that stand for them.

    @cached_property
    def _worded(self) -> list[int]:
        """The features whose own values cannot be in an array of numbers."""
        return [
            feature
            for feature, column in enumerate(self.columns)
            if column.categories and all(map(_is_no_number, column.categories))
        ]

    @cached_property
    def _ambiguous(self) -> list[int]:
        """The features whose own values can be in an array of numbers, and mean something else."""
        worded = set(self._worded)
        return [
            feature
            for feature, column in enumerate(self.columns)
            if not (column.is_plain or column.kind == EMPTY or feature in worded)
        ]

    @cached_property
    def _fingerprint(self) -> int:
        encodings = [column._replace(float32_merges=False) for column in self.columns]
        return zlib.crc32(repr(encodings).encode())

    def marked(self, matrix: Matrix) -> Matrix:
        """A matrix in the form in which `encode` knows it again, whatever it holds.

        The mark is in the dtype, so the array stays a plain one for other libraries, and keeps
        the mark when they slice, copy or pickle it.
        """
        if not self._ambiguous:
            return matrix
        on_host = to_host(matrix)
        return on_host.view(np.dtype(on_host.dtype.char, metadata={_MARK: self._fingerprint}))

    def _is_marked(self, numbers: Matrix) -> bool:
        metadata = numbers.dtype.metadata
        return metadata is not None and metadata.get(_MARK) == self._fingerprint

    def _is_encoded(self, X: Any, numbers: Matrix) -> bool:
        """Whether an array holds matrix values already. Raises if that cannot be known."""
        if self._is_plain or isinstance(X, Encoded) or self._is_marked(numbers):
            return True
        if isinstance(X, list | tuple):
            return False
        if not self._ambiguous:
            return True
        for rows in slice(64), slice(None):  # A number in place of a word can only be a code.
            if any(not np.isnan(to_host(numbers[rows, j])).all() for j in self._worded):
                return True
        for feature in self._ambiguous:
            if held := _refused_in_arrays(self.columns[feature], numbers.dtype):
                problem = (
                    f"held {held} at fit, so in a plain array of numbers it could be its own "
                    "values or the encoded ones. Pass a data frame, a list of rows, or what "
                    "encode(X) returned. If that has been converted or stored since, pass "
                    "gpuforest.tables.Encoded(array)."
                )
                raise blame(self.labels, feature, problem)
        return False

    def with_merging(self, features: frozenset[int]) -> "Schema":
        """With `float32_merges` set on those features too."""
        if not features:
            return self
        columns = (
            column._replace(float32_merges=True)
            if j in features and column.kind != CATEGORY
            else column
            for j, column in enumerate(self.columns)
        )
        return replace(self, columns=tuple(columns))

    def decode(self, feature: int, value: float) -> Any:
        """A matrix value as the user knows it, rounded down. Categories stay codes."""
        return self.columns[feature].decode(value)

    def describe(self, feature: int, threshold: float) -> str:
        """The left side of `x <= threshold`, in words."""
        name = f"x[{feature}]" if self.names is None else self.names[feature]
        return self.columns[feature].describe(name, float(threshold))

    def to_json(self) -> dict[str, Any]:
        return storage.schema_to_json(self.columns, self.labels)

    @classmethod
    def from_json(cls, data: Any) -> "Schema":
        return cls(*storage.schema_from_json(data))


def _is_no_number(level: Level) -> bool:
    return (
        not text.is_number(level) if isinstance(level, str) else type(level) in (bytes, Span, tuple)
    )


def _refused_in_arrays(column: Column, dtype: np.dtype[Any]) -> str | None:
    """What an ambiguous column holds, unless an array of this type has one reading after all."""
    if column.kind == INTEGER:  # A matrix is never of integers.
        return None if dtype.kind in "iu" else "integers beyond 2**53"
    if column.categories is not None:
        return None if column.categories == tuple(range(len(column.categories))) else "categories"
    assert column.kind in TEMPORAL
    return "dates or times"
