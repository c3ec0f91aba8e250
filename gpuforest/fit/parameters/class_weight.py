"""The parameter `class_weight`, which is multiplied into the rows' weights."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from gpuforest.core.arrays import Flags, Floats, Integers
from gpuforest.core.constants import MAX_MAGNITUDE
from gpuforest.fit.parameters.record import ClassWeightParameter, Parameters
from gpuforest.fit.task import Task
from gpuforest.tables import positions_in


def weigh_classes(
    parameters: Parameters, task: Task, y: Floats, weights: Floats | None
) -> Floats | None:
    """Return each row's weight times the weight of its class.

    The weights come back unchanged without `class_weight`, or if each tree balances its own sample.
    """
    if not parameters.class_weight or parameters.balances_each_tree:
        return weights
    strata = task.strata(y)
    totals = class_totals(strata, weights if parameters.is_forest else None, task.n_classes)
    factors = class_factors(parameters.class_weight, task, totals)
    return times_class_factors(weights, factors, strata, parameters.class_weight)


def times_class_factors(
    weights: Floats | None, factors: Floats, strata: Integers, class_weight: ClassWeightParameter
) -> Floats:
    """Return each row's weight times the factor of its class, which `strata` numbers.

    Raise a ValueError, which shows `class_weight`, if no row is left or one is too heavy.
    """
    weighted = row_factors(factors, strata)
    weighted = weighted if weights is None else weighted * weights
    if not 0 < weighted.max() <= MAX_MAGNITUDE:
        raise ValueError(
            f"With class_weight={class_weight!r}, the heaviest row weighs "
            f"{weighted.max():g}. It must weigh more than zero and at most {MAX_MAGNITUDE:g}: "
            "rescale the weights."
        )
    return weighted


def weightless_classes(class_weight: ClassWeightParameter, task: Task) -> Flags:
    """Return a mask of the task's classes to which `class_weight` gives the weight zero.

    The task may have been read from only some of the rows, and so lack some listed classes.
    """
    each = class_weight if isinstance(class_weight, list | tuple) else [class_weight]
    if not task.is_for_classes or len(each) != len(task.parts):
        return np.zeros(max(task.n_classes, 1), bool)  # `class_factors` refuses a wrong count.
    flags = []
    for given, part in zip(each, task.parts, strict=True):
        weights = given if isinstance(given, Mapping) else {}
        zeros = [
            label for label, weight in weights.items() if isinstance(weight, Real) and not weight
        ]
        flags.append(positions_in(zeros, part.classes) >= 0)
    return np.concatenate(flags)


def class_totals(strata: Integers, weights: Floats | None, n_classes: int = 0) -> np.ndarray:
    """Return each class's total weight, or its count of rows if there are no weights.

    `strata` has a class number for each row, or for each row and output.
    """
    each = weights if weights is None or strata.ndim == 1 else weights.repeat(strata.shape[1])
    return np.bincount(strata.ravel(), each, n_classes)


def row_factors(factors: Floats, strata: Integers) -> Floats:
    """Return the factor of each row's class. With several outputs, a row's factors multiply.

    `strata` has a class number for each row, or for each row and output.
    """
    with np.errstate(over="ignore"):
        return factors[strata] if strata.ndim == 1 else factors[strata].prod(axis=1)


def class_factors(class_weight: ClassWeightParameter, task: Task, totals: np.ndarray) -> Floats:
    """Return the weight that `class_weight` gives to each class of each output.

    A preset such as "balanced" evens out the classes' `totals` within each output. As in
    scikit-learn, those totals are weights for a forest, and counts of rows for a single tree.
    """
    n_outputs = len(task.parts)
    n_copies = n_outputs if isinstance(class_weight, str) else 1
    each = class_weight if isinstance(class_weight, list | tuple) else [class_weight] * n_copies
    if len(each) != n_outputs:
        raise ValueError(
            f"y has {n_outputs} output(s), so class_weight must be a list of as many dicts, or a "
            f"preset. Got {class_weight!r}."
        )
    own = zip(each, task.parts, np.split(totals, np.cumsum(task.sizes)[:-1]), strict=True)
    return np.concatenate([_factors(given, part.classes, its) for given, part, its in own])


def _factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> Floats:
    """Return the weight of each class of one output, from a preset or from a dict by label.

    A class that the dict leaves out has the weight 1.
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
    # A fold of cross-validation may lack a listed class, and a class may go unlisted. Both at once
    # suggest a typo.
    if unlisted.any() and np.count_nonzero(~unlisted) < len(class_weight):
        raise ValueError(
            f"The classes, {classes[unlisted].tolist()}, are not in class_weight, whose keys are "
            f"{list(class_weight)}. Use the labels of y as keys."
        )
    return np.array([*class_weight.values(), 1.0], np.float64)[keys]
