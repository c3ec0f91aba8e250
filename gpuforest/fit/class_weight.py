"""Fold `class_weight` into the rows' weights."""

from collections.abc import Hashable, Mapping
from numbers import Real

import numpy as np

from gpuforest.core.arrays import Floats
from gpuforest.core.constants import MAX_MAGNITUDE
from gpuforest.fit.parameters import Parameters
from gpuforest.fit.task import Task
from gpuforest.tables import positions_in


def weigh_classes(
    parameters: Parameters, task: Task, y: Floats, weights: Floats | None
) -> Floats | None:
    """Each row's weight times that of its class."""
    if not parameters.class_weight or parameters.balances_each_tree:
        return weights
    index = task.strata(y)
    totals = np.bincount(index, weights if parameters.is_forest else None, task.n_classes)
    factors = class_factors(parameters.class_weight, task.classes, totals)
    weighted = factors[index] if weights is None else factors[index] * weights
    if not 0 < weighted.max() <= MAX_MAGNITUDE:
        raise ValueError(
            f"With class_weight={parameters.class_weight!r}, the heaviest row weighs "
            f"{weighted.max():g}. It must weigh more than zero and at most {MAX_MAGNITUDE:g}: "
            "rescale the weights."
        )
    return weighted


def class_factors(
    class_weight: Mapping[Hashable, float] | str, classes: np.ndarray, totals: np.ndarray
) -> Floats:
    """The weight of each class. A preset evens out the classes' `totals`.

    As in scikit-learn, those are a forest's weights, and a lone tree's row counts.
    """
    if isinstance(class_weight, str):
        factors = np.zeros(len(classes))
        return np.divide(totals.sum(), len(classes) * totals, out=factors, where=totals > 0)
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
