"""The parameter `monotonic_cst`: from what the user gave to a sign for each feature."""

from collections.abc import Sequence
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
        return {str(name): _sign_by_name(str(name), sign) for name, sign in dict(value).items()}
    is_1d = getattr(value, "ndim", 0) == 1 or hasattr(value, "to_list")
    if (is_1d or isinstance(value, Sequence)) and all(map(_is_sign, listed := list(value))):
        return np.array(listed, int).tolist()
    raise ValueError(f"{_RULE} Got {value!r}.")


def _is_sign(value: object) -> bool:
    """Return whether a value is -1, 0 or 1, of any numeric type."""
    return isinstance(value, Real | np.bool_) and value in (-1, 0, 1)


def _sign_by_name(name: str, sign: Any) -> int:
    """Return the sign that a dict gives this column, or raise a ValueError if it is none."""
    if not _is_sign(sign):
        raise ValueError(f"monotonic_cst[{name!r}] must be either -1, 0 or 1. Got {sign!r}.")
    return int(sign)


def signs_of(
    given: Declared, schema: Schema, n_classes: int, n_outputs: int = 1, owner: str = "The model"
) -> Signs | None:
    """Return each feature's monotonic constraint, or None if there is nothing to constrain.

    `n_classes` is 0 for regression. Raise a ValueError if the constraints do not suit the table's
    columns, or so many classes or outputs. `owner` is what an error calls the model.
    """
    if given is None:
        return None
    if n_outputs > 1:
        raise ValueError(
            "Monotonicity constraints are not supported with multiple outputs. "
            "Set monotonic_cst=None, or fit a model for each output."
        )
    listed = _by_position(given, schema, owner) if isinstance(given, dict) else given
    signs = np.array(listed, np.int8)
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


def _by_position(given: dict[str, int], schema: Schema, owner: str) -> list[int]:
    """Return a monotonic constraint (-1, 0 or 1) for each column, from a dict by column name.

    A column that is left out gets 0. Raise a ValueError for a name that X does not have.
    """
    if schema.names is None and given:
        raise ValueError(
            f"{owner} was not fitted on data with feature names. Pass monotonic_cst as an integer "
            f"array instead. X has no column names, so {list(given)[:10]} cannot be found; a frame "
            "has them if its labels are all strings."
        )
    if unknown := sorted(given.keys() - set(schema.names or ())):
        shown = unknown if len(unknown) <= 5 else [*unknown[:5], "..."]
        raise ValueError(
            f"monotonic_cst contains {len(unknown)} unexpected feature names: {shown}. X does not "
            "have such columns. Correct those names, or leave them out."
        )
    return [given.get(name, 0) for name in schema.names or [""] * schema.n_features]
