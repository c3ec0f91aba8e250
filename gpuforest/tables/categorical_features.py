"""The parameter `categorical_features`, which names the features that get categorical splits."""

import numpy as np

from gpuforest.backends.binning.categories import categories_of
from gpuforest.backends.protocol import Table
from gpuforest.tables.messages import ColumnLabels, blame
from gpuforest.tables.schema import Schema
from gpuforest.tables.values import CATEGORY


def categorical_indices(given: object, schema: Schema) -> tuple[int, ...]:
    """Return the indices of the columns that get categorical splits, given the parameter's
    value."""
    if not isinstance(given, str):
        return named_features(given, schema.labels, schema.n_features)
    if schema.labels is None:
        raise ValueError('categorical_features="from_dtype" needs a data frame. Give indices.')
    return tuple(j for j, column in enumerate(schema.columns) if column.kind == CATEGORY)


def named_features(given: object, labels: ColumnLabels, n: int) -> tuple[int, ...]:
    """Return the positions, among n columns, that the parameter lists by name, index or mask.

    They are known before any value is read, so text in them is never taken for numbers or dates.
    """
    if given is None or isinstance(given, str):  # "from_dtype" goes by what the columns hold.
        return ()
    listed = np.asarray(given, object).tolist()
    listed = [item.item() if isinstance(item, np.generic) else item for item in listed]
    if listed and all(isinstance(item, bool) for item in listed):
        if len(listed) != n:
            raise ValueError(
                "categorical_features set as a boolean mask must have shape (n_features,). It has "
                f"{len(listed)} entries, but X has {n} columns."
            )
        return tuple(np.flatnonzero(listed).tolist())
    if not all(type(item) is int or isinstance(item, str) for item in listed):
        raise ValueError(
            "categorical_features must be an array-like of bool, int or str, got: "
            f"{_types_in(given, listed)}. Give names of columns of X, indices or a mask."
        )
    index_of = {name: index for index, name in enumerate(labels or ())}
    indices: list = [index_of.get(item, item) if isinstance(item, str) else item for item in listed]
    for index in indices:
        if type(index) is not int or not 0 <= index < n:
            raise ValueError(
                f"categorical_features {_fault_of(index, labels)} Give names of columns of X, "
                f'indices from 0 to {n - 1}, a mask of {n} entries, or "from_dtype".'
            )
    return tuple(sorted(set(indices)))


def _types_in(given: object, items: list[object]) -> str:
    """Return the name of the parameter's NumPy type, or else those of its items' types."""
    if (dtype := np.asarray(given).dtype).kind != "O":
        return dtype.name
    return ", ".join(sorted({type(item).__name__ for item in items}))


def _fault_of(item: int | str, labels: ColumnLabels) -> str:
    """Return why an item of the parameter names no column, in the words of scikit-learn's error."""
    if type(item) is int:
        return f"set as integer indices must be in [0, n_features - 1], but it holds {item}."
    if labels is None:
        return (
            "should be passed as an array of integers or as a boolean mask when the model is "
            f"fitted on data without feature names. It holds {item!r}."
        )
    return f"has an item value {item!r} which is not a valid feature name of the training data."


def check_categories(table: Table, features: tuple[int, ...], schema: Schema) -> None:
    """Raise a ValueError unless each category of these binned features is a finite whole number,
    so that it compares equal in float32 and float64."""
    for feature in features:
        categories = categories_of(table, feature).values
        if len(odd := categories[np.isinf(categories) | (categories != np.floor(categories))]):
            problem = f"holds {odd[0]}, but numbers in categorical_features must be whole."
            raise blame(schema.labels, feature, f'{problem} Convert it with astype("category").')
