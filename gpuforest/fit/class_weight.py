"""Fold `class_weight` into the rows' weights."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.constants import MAX_MAGNITUDE
from gpuforest.tables import positions_in


def weigh_classes(
    class_weight: Mapping[Any, float] | str,
    classes: NDArray[Any],
    codes: NDArray[np.float64],
    weights: NDArray[np.float64] | None,
    balance_weights: bool,
) -> NDArray[np.float64]:
    """Each row's weight times that of its class.

    As in scikit-learn, a forest balances the classes' weights, and a lone tree their row counts.
    """
    index = codes.astype(np.intp)
    totals = np.bincount(index, weights if balance_weights else None, len(classes))
    factors = class_factors(class_weight, classes, totals)
    weighted = factors[index] if weights is None else factors[index] * weights
    if not 0 < weighted.max() <= MAX_MAGNITUDE:
        raise ValueError(
            f"With class_weight={class_weight!r}, the heaviest row weighs {weighted.max():g}. "
            f"It must weigh more than zero and at most {MAX_MAGNITUDE:g}: rescale the weights."
        )
    return weighted


def class_factors(
    class_weight: Mapping[Any, float] | str, classes: NDArray[Any], totals: NDArray[Any]
) -> NDArray[np.float64]:
    """The weight of each class. A preset evens out the classes' `totals`."""
    if not isinstance(class_weight, str):
        return _listed(class_weight, classes)
    factors = np.zeros(len(classes))
    return np.divide(totals.sum(), len(classes) * totals, out=factors, where=totals > 0)


def _listed(class_weight: Mapping[Any, float], classes: NDArray[Any]) -> NDArray[np.float64]:
    for label, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) <= MAX_MAGNITUDE):
            raise ValueError(
                f"class_weight gives {weight!r} to class {label!r}. "
                f"Use a number from 0 to {MAX_MAGNITUDE:g}."
            )
    keys = positions_in(list(class_weight), classes)
    unlisted = keys < 0
    # A fold may lack a listed class, and a class may go unlisted. Both at once suggest a typo.
    if unlisted.any() and np.count_nonzero(~unlisted) < len(class_weight):
        raise ValueError(
            f"The classes, {classes[unlisted].tolist()}, are not in class_weight, whose keys are "
            f"{list(class_weight)}. Use the labels of y as keys."
        )
    return np.array([*class_weight.values(), 1.0], np.float64)[keys]
