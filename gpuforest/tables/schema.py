"""What a model remembers of its training table, and how new rows become its matrix."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest import constants
from gpuforest.backends.protocol import Matrix
from gpuforest.tables import storage, text
from gpuforest.tables.column import Codebook, Column, all_missing
from gpuforest.tables.levels import Level, Span
from gpuforest.tables.matrix import FEW_CELLS, Encoder, from_columns, from_numbers, narrowest
from gpuforest.tables.messages import ColumnError, Labels, blame, warn
from gpuforest.tables.native import is_a, to_host
from gpuforest.tables.source import InputTable, open_table, require_cells
from gpuforest.tables.values import CATEGORY, EMPTY, INTEGER, NUMBER, Cells

_MARK = "gpuforest"  # The key in a dtype's metadata.


@dataclass(frozen=True, eq=False)
class Encoded:
    """Declares that an array holds what `encode` returned, though a file or a GPU had it since."""

    matrix: object


@dataclass(frozen=True)
class Schema:
    """The columns of a table, and their labels if it had any."""

    columns: tuple[Column, ...]
    labels: tuple[Level, ...] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Schema, (self.columns, self.labels)  # Without the cached properties.

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The labels, if all are strings."""
        labels = self.labels
        return tuple(labels) if labels is not None and text.are_strings(labels) else None

    def encode(self, X: object, *, owner: str = "the model") -> Matrix:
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
        table, positions = self.open(X, owner)
        if table.numbers is not None and self._is_encoded(X, table.numbers):
            return from_numbers(table.numbers)
        if isinstance(X, Encoded):
            raise TypeError("Encoded takes an array of numbers, as encode returns. Pass X itself.")
        if self._is_plain and table.n_rows * table.n_columns <= FEW_CELLS:
            stacked = table.stack()
            if stacked is not None:
                return narrowest(stacked if type(positions) is range else stacked[:, positions])
        return self.build(table, positions)

    def open(self, X: Any, owner: str) -> tuple[InputTable, Sequence[int]]:
        """New rows, and the position among their columns of each feature."""
        if isinstance(X, Encoded):
            X = X.matrix
        elif self.names and is_a(X, "pandas", "Series") and self.names[0] in X.index:
            X = [X]  # One row of a frame.
        table = open_table(X)
        positions = _match_labels(self.labels, table.labels)
        if positions is None and table.n_columns != self.n_features:
            raise ValueError(
                f"X has {table.n_columns} features, but {owner} is expecting "
                f"{self.n_features} features as input."
            )
        require_cells(table.n_rows, table.n_columns)
        return table, range(self.n_features) if positions is None else positions

    def build(self, table: InputTable, positions: Sequence[int]) -> Matrix:
        """The matrix whose feature i is the table's column positions[i]."""
        labels = self.labels or table.labels
        kept: dict[int, Encoder] = {}  # Text is then read, and warned of, once.

        def encoder(feature: int) -> Encoder:
            if feature in kept:
                return kept[feature]
            if (kind := self.columns[feature].kind) == EMPTY:
                return all_missing
            cells = table.read(positions[feature])
            try:
                encode = self._encoder(feature, cells, labels)
            except ColumnError as error:
                raise blame(labels, feature, error) from None
            return kept.setdefault(feature, encode) if CATEGORY in (kind, cells.kind) else encode

        if frame := table.on_gpu:
            encoded = {
                position: narrowest(encoder(feature)(0, table.n_rows))
                for feature, position in enumerate(positions)
                if not (self.columns[feature].is_plain and frame.plain_kind(position))
            }
            return frame.matrix(positions, encoded)
        return from_columns(table.n_rows, self.n_features, encoder, self._measured)

    def _encoder(self, feature: int, cells: Cells, labels: Labels) -> Encoder:
        column = self.columns[feature]
        if cells.kind == NUMBER and not column.is_plain and self._is_marked(cells.data):
            column = Column(NUMBER)  # A frame around encode(X).
        if column.kind == CATEGORY:
            return self._codebooks[feature].encoder(cells, functools.partial(warn, labels, feature))
        return column.encoder(cells)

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
    def _worded(self) -> set[int]:
        """The features whose own values cannot be in an array of numbers."""
        return {
            feature
            for feature, column in enumerate(self.columns)
            if column.categories and all(map(_is_no_number, column.categories))
        }

    @cached_property
    def _ambiguous(self) -> list[int]:
        """The features whose own values can be in an array of numbers, and mean something else."""
        return [
            feature
            for feature, column in enumerate(self.columns)
            if not (column.is_plain or column.kind == EMPTY or feature in self._worded)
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

    def _is_encoded(self, X: object, numbers: Matrix) -> bool:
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
            column = self.columns[feature]
            is_own = column.kind == INTEGER and numbers.dtype.kind in "iu"  # A matrix is of floats.
            if not is_own and not _are_positions(column.categories):
                raise blame(self.labels, feature, _two_readings(column, "a plain array of numbers"))
        return False

    def with_merging(self, features: frozenset[int]) -> "Schema":
        """With `float32_merges` set on those features too."""
        columns = list(self.columns)
        for feature in features:
            if columns[feature].kind != CATEGORY:
                columns[feature] = columns[feature]._replace(float32_merges=True)
        return replace(self, columns=tuple(columns)) if features else self

    def decode(self, feature: int, value: float) -> Any:
        """A matrix value as the user knows it, rounded down. Categories stay codes."""
        return self.columns[feature].decode(value)

    def describe(self, feature: int, threshold: float) -> str:
        """The left side of `x <= threshold`, in words."""
        name = f"x[{feature}]" if self.names is None else self.names[feature]
        return self.columns[feature].describe(name, float(threshold))

    def to_json(self) -> storage.Json:
        return storage.schema_to_json(self.columns, self.labels)

    @classmethod
    def from_json(cls, data: storage.Json) -> "Schema":
        return cls(*storage.schema_from_json(data))


def _is_no_number(level: Level) -> bool:
    if isinstance(level, str):
        return not text.is_number(level)
    return isinstance(level, bytes | Span | tuple)


def _two_readings(column: Column, form: str) -> str:
    held = {INTEGER: "integers beyond 2**53", CATEGORY: "categories"}
    return (
        f"held {held.get(column.kind, 'dates or times')} at fit, so in {form} it could be its own "
        "values or the encoded ones. Pass a data frame with the types of the fit, or what "
        "encode(X) returned. If that has been converted or stored since, pass "
        "gpuforest.tables.Encoded(array)."
    )


def _are_positions(levels: Labels) -> bool:
    """Whether these are 0, 1, 2 and so on, as pandas labels the columns of an array."""
    return levels is not None and tuple(levels) == tuple(range(len(levels)))


def _match_labels(known: Labels, given: Labels) -> list[int] | None:
    """The position in `given` of each of `known`; None if the columns go by position."""
    if known is None or given is None or known == given:
        return None
    found = {label: position for position, label in enumerate(given)}
    if all(map(found.__contains__, known)):
        return [found[label] for label in known]
    # CSV, Parquet and JSON files turn every label into a string.
    by_text = {str(label): found[label] for label in found.keys() - set(known)}
    positions = [found[x] if x in found else by_text.pop(str(x), -1) for x in known]
    if -1 not in positions:
        return positions
    pairs = (known, given), (given, known)
    if max(positions) < 0 and any(_are_positions(a) and text.are_strings(b) for a, b in pairs):
        return None
    absent = [str(label) for label, position in zip(known, positions, strict=True) if position < 0]
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + _listing("unseen at fit time", sorted(by_text))
        + _listing("seen at fit time, yet now missing", absent)
    )


def _listing(title: str, names: list[str]) -> str:
    shown = names if len(names) <= 10 else [*names[:10], f"and {len(names) - 10} more"]
    return f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""
