"""What a model remembers of its training table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest import constants
from gpuforest.backends.protocol import Matrix
from gpuforest.tables import storage
from gpuforest.tables.column import Column, Encoder, level_family
from gpuforest.tables.matrix import FEW_CELLS, FLOATS, from_columns, from_numbers, narrowest
from gpuforest.tables.source import Source, blame, open_table
from gpuforest.tables.values import CATEGORY, NUMERIC, TEMPORAL, ColumnError


@dataclass(frozen=True)
class Schema:
    """The columns of a table, and their names if all were strings."""

    columns: tuple[Column, ...]
    names: tuple[str, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns, self.names)  # Without the cached properties.

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @cached_property
    def _takes_arrays_as_they_are(self) -> bool:
        distinct = set(self.columns)
        # A numeric array cannot hold categories or dates, so it must be an encoded matrix.
        encoded = any(column.kind in (CATEGORY, *TEMPORAL) for column in distinct)
        return encoded or not any(column.origin for column in distinct)

    @cached_property
    def _ambiguous(self) -> list[tuple[int, int]]:
        """Each feature whose categories are numbers other than its codes, and their count."""
        return [
            (feature, len(levels))
            for feature, levels in enumerate(column.categories for column in self.columns)
            if levels and level_family(levels[0]) == "numbers"
            if levels != tuple(range(len(levels)))
        ]

    @cached_property
    def _is_plain(self) -> bool:
        return all(column.kind in NUMERIC and not column.origin for column in set(self.columns))

    @cached_property
    def _codes(self) -> list[dict[Any, int]]:
        return [
            {level: code for code, level in enumerate(column.categories or ())}
            for column in self.columns
        ]

    def encode(self, X: Any, *, owner: str = "the model") -> Matrix:
        """The matrix for new rows. `owner` names the estimator in errors."""
        if (
            type(X) is np.ndarray
            and X.dtype in FLOATS
            and X.ndim == 2
            and X.shape[1] == len(self.columns)
            and 0 < len(X) <= constants.MAX_ROWS
            and X.flags.aligned
            and self._takes_arrays_as_they_are
            and not self._ambiguous
        ):
            return X
        source = open_table(X)
        positions = self._positions(source, owner)
        source.require_cells()
        as_it_is = self._is_plain if isinstance(X, list | tuple) else self._takes_arrays_as_they_are
        if source.numbers is not None and as_it_is:
            self._check_codes(source)
            return from_numbers(source.numbers)
        if self._is_plain and source.n_rows * source.n_columns <= FEW_CELLS:
            stacked = source.stack()
            if stacked is not None:
                return narrowest(stacked if type(positions) is range else stacked[:, positions])
        return self.build(source, positions)

    def build(self, source: Source, positions: Sequence[int]) -> Matrix:
        """The matrix whose feature i is the source's column positions[i]."""

        def encoder(feature: int) -> Encoder:
            values = source.read(positions[feature])
            try:
                return self.columns[feature].encoder(values, self._codes[feature])
            except ColumnError as error:
                raise blame(self.names or source.names, feature, error) from None

        suspects = [i for i, column in enumerate(self.columns) if column.kind != CATEGORY]
        return from_columns(source.n_rows, self.n_features, encoder, suspects)

    def _check_codes(self, source: Source) -> None:
        """Catch `frame.to_numpy()`, which holds such categories themselves and not their codes."""
        for feature, count in self._ambiguous if isinstance(source.numbers, np.ndarray) else ():
            codes = source.numbers[:, feature]
            if ((codes < 0) | (codes >= count)).any():
                problem = (
                    "holds categories, so in a plain array it must hold codes from 0 to "
                    f"{count - 1}. Pass a data frame, or the matrix that encode() returns."
                )
                raise blame(self.names, feature, problem)

    def _positions(self, source: Source, owner: str) -> Sequence[int]:
        if self.names is None or source.names is None or self.names == source.names:
            if source.n_columns != self.n_features:
                raise ValueError(
                    f"X has {source.n_columns} features, but {owner} is expecting "
                    f"{self.n_features} features as input."
                )
            return range(self.n_features)
        found = {name: position for position, name in enumerate(source.names)}
        absent = [name for name in self.names if name not in found]
        if absent:
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                + _listing("unseen at fit time", sorted(found.keys() - set(self.names)))
                + _listing("seen at fit time, yet now missing", absent)
            )
        return [found[name] for name in self.names]

    def decode(self, feature: int, value: float) -> Any:
        """A matrix value as the user knows it, rounded down. Categories stay codes."""
        return self.columns[feature].decode(value)

    def describe(self, feature: int, threshold: float) -> str:
        """The left side of `x <= threshold`, in words."""
        name = f"x[{feature}]" if self.names is None else self.names[feature]
        return self.columns[feature].describe(name, float(threshold))

    def to_json(self) -> dict[str, Any]:
        return storage.schema_to_json(self.columns, self.names)

    @classmethod
    def from_json(cls, data: Any) -> "Schema":
        return cls(*storage.schema_from_json(data))


def _listing(title: str, names: list[str]) -> str:
    shown = names if len(names) <= 10 else [*names[:10], f"and {len(names) - 10} more"]
    return f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""
