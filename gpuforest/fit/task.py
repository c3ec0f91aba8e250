"""What a model predicts. Whatever differs between regression and classification is asked here.

Several outputs are one more case of `Task`, whose `classes` are those of its outputs, end to end.
Every case has these:

    outputs                    The labels of each output, or None for a number. See `task_of`.
    read(y, n_rows)            The task that the user's y sets, and y as trees are fitted to it.
    join(parts)                A table's task from its partitions', and where their strata went.
    strata(y)                  The group in which each row is counted and weighed.
    restate(other, y)          A y that was read as another task, in the terms of this one.
    shaped(values)             Values whose last axis is a leaf's, in the shape that users get.
    score(y, predictions, rows, scorer)    Of those rows, by the user's scorer or the usual one.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpuforest import tables
from gpuforest.core.arrays import Array, Flags, Floats, Integers

Scorer = Callable[[np.ndarray, np.ndarray], float]  # Of (y_true, y_pred).
_NO_CLASSES = np.empty(0)


class Regression:
    """Trees are fitted to y itself, and all rows are one stratum."""

    is_for_classes, out_of_bag_name = False, "oob_prediction_"
    classes, n_classes, outputs = _NO_CLASSES, 0, (None,)

    @staticmethod
    def read(y: object, n_rows: int) -> tuple["Task", Floats]:
        return Regression(), tables.as_targets(y, n_rows)

    @staticmethod
    def join(parts: Sequence["Task"]) -> tuple["Task", Integers]:
        return Regression(), np.zeros(len(parts), np.intp)

    def strata(self, y: Floats) -> Integers:
        return np.zeros(len(y), np.intp)

    def restate(self, other: "Task", y: Floats) -> Floats:
        return y

    def shaped(self, values: Array) -> Array:
        return values.reshape(values.shape[:-1])

    def score(self, y: Floats, predictions: Floats, rows: Flags, scorer: Scorer | None) -> float:
        return (scorer or r_squared)(y[rows], predictions[rows, 0])


class Classification:
    """Trees are fitted to positions in `classes`, and each class is a stratum."""

    is_for_classes, out_of_bag_name = True, "oob_decision_function_"

    def __init__(self, classes: np.ndarray = _NO_CLASSES) -> None:
        self.classes, self.n_classes, self.outputs = classes, len(classes), (classes,)

    @staticmethod
    def read(y: object, n_rows: int) -> tuple["Task", Floats]:
        classes, codes = tables.as_labels(y, n_rows)
        return Classification(classes), codes

    @staticmethod
    def join(parts: Sequence["Task"]) -> tuple["Task", Integers]:
        classes, positions = tables.join_classes([part.classes for part in parts])
        return Classification(classes), positions

    def strata(self, y: Floats) -> Integers:
        return y.astype(np.intp)

    def restate(self, other: "Task", y: Floats) -> Floats:
        positions = tables.positions_in(self.classes, other.classes)
        if len(new := other.classes[positions < 0]):
            raise ValueError(
                f"y has labels that the first fit did not see: {new[:10].tolist()}. "
                "Set warm_start=False to fit afresh."
            )
        return positions.astype(np.float64)[self.strata(y)]

    def shaped(self, values: Array) -> Array:
        return values

    def score(self, y: Floats, predictions: Floats, rows: Flags, scorer: Scorer | None) -> float:
        from sklearn.metrics import accuracy_score

        return (scorer or accuracy_score)(self.strata(y[rows]), predictions.argmax(axis=1)[rows])


Task = Regression | Classification


def task_of(outputs: Sequence[np.ndarray | None]) -> Task:
    (labels,) = outputs
    return Regression() if labels is None else Classification(labels)


def r_squared(y: Floats, predicted: Floats, weights: ArrayLike | None = None) -> float:
    """scikit-learn's R², which by itself is 1 wherever the squares of y underflow."""
    from sklearn.metrics import r2_score

    exponent = np.frexp(max(np.abs(y).max(), np.abs(predicted).max()))[1]
    return r2_score(np.ldexp(y, -exponent), np.ldexp(predicted, -exponent), sample_weight=weights)
