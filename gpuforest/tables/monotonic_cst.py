"""The parameter `monotonic_cst`: from what the user gave to a sign for each feature."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuforest.core.arrays import Signs
from gpuforest.tables.messages import blame
from gpuforest.tables.schema import Schema

MonotonicCst = ArrayLike | dict[str, int] | None
Declared = list[int] | dict[str, int] | None

_RULE = "monotonic_cst must be None or an array-like of -1, 0 or 1, or a dict of those by name."


def declared(value: Any) -> Declared:
    """Check `monotonic_cst`, and return it as a list of integers, a dict of them by name, or None.

    A Series with names in its index counts as a dict.
    """
    if value is None:
        return None
    if hasattr(value, "keys") and all(isinstance(key, str) for key in value.keys()):  # noqa: SIM118
        return dict(zip(map(str, value.keys()), _checked(value, dict(value).values()), strict=True))
    if isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1 or hasattr(value, "to_list"):
        return _checked(value, value)
    raise ValueError(f"{_RULE} Got {value!r}.")


def _checked(value: object, signs: Iterable[object]) -> list[int]:
    """Return the signs as a list of integers, or raise a ValueError unless each is -1, 0 or 1.

    `value` is the whole parameter `monotonic_cst`, which the error shows.
    """
    listed = list(signs)
    if not all(isinstance(sign, Real | np.bool_) and sign in (-1, 0, 1) for sign in listed):
        raise ValueError(f"{_RULE} Got {value!r}.")
    return np.array(listed, int).tolist()


def signs_of(given: Declared, schema: Schema, n_classes: int, n_outputs: int = 1) -> Signs | None:
    """Return each feature's monotonic constraint, or None if there is nothing to constrain.

    `n_classes` is 0 for regression. Raise a ValueError if the constraints do not suit the table's
    columns, or so many classes or outputs.
    """
    if given is None:
        return None
    if n_outputs > 1:
        raise ValueError(
            "Monotonicity constraints are not supported with multiple outputs. "
            "Set monotonic_cst=None, or fit a model for each output."
        )
    signs = np.array(_by_position(given, schema) if isinstance(given, dict) else given, np.int8)
    if len(signs) != schema.n_features:
        raise ValueError(
            f"monotonic_cst has shape {len(signs)} but the input data X has {schema.n_features} "
            "features. Give one value for each, or a dict by column name."
        )
    if not signs.any() or n_classes == 1:
        return None
    if n_classes > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification, and y has "
            f"{n_classes} classes. Set monotonic_cst=None, or merge the classes into two."
        )
    for feature in np.flatnonzero(signs).tolist():
        if (column := schema.columns[feature]).categories is not None and not column.ordered:
            problem = (
                "holds categories in no declared order, so monotonic_cst cannot constrain it. Make "
                "it an ordered categorical or a number, or give it 0."
            )
            raise blame(schema.labels, feature, problem)
    return signs


def _by_position(given: dict[str, int], schema: Schema) -> list[int]:
    """Return a monotonic constraint (-1, 0 or 1) for each column, from a dict by column name.

    A column that is left out gets 0. Raise a ValueError for a name that X does not have.
    """
    if schema.names is None and given:
        raise ValueError(
            f"monotonic_cst names the columns {list(given)[:10]}, but X has no column names. Pass "
            "a frame whose labels are all strings, or give a value for each column in a list."
        )
    if unknown := sorted(given.keys() - set(schema.names or ())):
        raise ValueError(
            f"monotonic_cst names columns that X does not have: {unknown[:10]}. "
            "Correct those names, or leave them out."
        )
    return [given.get(name, 0) for name in schema.names or [""] * schema.n_features]
