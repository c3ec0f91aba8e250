"""What a model predicts. Whatever differs between regression and classification is asked here.

Every case has these:

    outputs                    The labels of each output, or None for a number. See `task_of`.
    sizes, parts               The numbers that a leaf holds for each output; each as a task.
    labels                     `classes_`, as users get it.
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
from gpuforest.core.constants import MAX_CLASSES

ScoreFunction = Callable[[np.ndarray, np.ndarray], float]  # Of (y_true, y_pred).
Shaped = Array | list[Array]  # Class shares of several outputs are a list.
Labels = np.ndarray | list[np.ndarray]
_NO_CLASSES = np.empty(0)


class Regression:
    """Trees are fitted to y itself, and all rows are one stratum."""

    is_for_classes, out_of_bag_name = False, "oob_prediction_"
    classes = labels = _NO_CLASSES
    n_classes, outputs, sizes = 0, (None,), (1,)

    @property
    def parts(self) -> tuple["Task", ...]:
        return (self,)

    @staticmethod
    def read(y: object, n_rows: int) -> tuple["Task", Floats]:
        if columns := tables.output_columns(y):
            return SeveralOutputs.of_columns(Regression, columns, n_rows)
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

    def score(
        self, y: Floats, predictions: Floats, rows: Flags, scorer: ScoreFunction | None
    ) -> float:
        return (scorer or r_squared)(y[rows], predictions[rows, 0])


class Classification:
    """Trees are fitted to positions in `classes`, and each class is a stratum."""

    is_for_classes, out_of_bag_name = True, "oob_decision_function_"

    def __init__(self, classes: np.ndarray = _NO_CLASSES) -> None:
        self.classes, self.n_classes, self.outputs = classes, len(classes), (classes,)
        self.labels, self.sizes = classes, (len(classes),)

    @property
    def parts(self) -> tuple["Task", ...]:
        return (self,)

    @staticmethod
    def read(y: object, n_rows: int) -> tuple["Task", Floats]:
        if columns := tables.output_columns(y):
            return SeveralOutputs.of_columns(Classification, columns, n_rows)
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

    def score(
        self, y: Floats, predictions: Floats, rows: Flags, scorer: ScoreFunction | None
    ) -> float:
        from sklearn.metrics import accuracy_score

        return (scorer or accuracy_score)(self.strata(y[rows]), predictions.argmax(axis=1)[rows])


class SeveralOutputs:
    """Tasks of one kind. y has a column for each, and classes count through them all in turn."""

    classes = _NO_CLASSES

    def __init__(self, parts: Sequence["Task"]) -> None:
        self.parts = tuple(parts)
        self.n_classes: int = sum(part.n_classes for part in parts)
        self.is_for_classes: bool = parts[0].is_for_classes
        self.out_of_bag_name: str = parts[0].out_of_bag_name
        self.outputs: tuple[np.ndarray | None, ...] = tuple(part.outputs[0] for part in parts)
        self.sizes: tuple[int, ...] = tuple(part.sizes[0] for part in parts)
        self.firsts = (np.cumsum(self.sizes) - self.sizes) * self.is_for_classes
        if sum(self.sizes) > MAX_CLASSES:
            what = "classes in all" if self.is_for_classes else "outputs"
            raise ValueError(f"y has {sum(self.sizes):,} {what}, but the limit is {MAX_CLASSES:,}.")

    @property
    def labels(self) -> list[np.ndarray]:
        return [part.classes for part in self.parts]

    @staticmethod
    def of_columns(
        kind: "TaskType", columns: Sequence[object], n_rows: int
    ) -> tuple["Task", Floats]:
        parts, y = [], np.empty((n_rows, len(columns)))
        for k, column in enumerate(columns):
            try:
                part, y[:, k] = kind.read(column, n_rows)
            except ValueError as error:
                error.args = (f"{error} That is in column {k} of y.",)
                raise
            parts.append(part)
        task = SeveralOutputs(parts)
        return task, np.add(y, task.firsts, out=y)

    @staticmethod
    def join(tasks: Sequence["Task"]) -> tuple["Task", Integers]:
        by_output = zip(*(task.parts for task in tasks), strict=True)
        whole = SeveralOutputs([own[0].join(own)[0] for own in by_output])
        if not whole.is_for_classes:
            return whole, np.zeros(len(tasks), np.intp)
        return whole, np.concatenate([whole._positions(task) for task in tasks])

    def strata(self, y: Floats) -> Integers:
        """For classes, one for each output."""
        return y.astype(np.intp) if self.is_for_classes else np.zeros(len(y), np.intp)

    def restate(self, other: "Task", y: Floats) -> Floats:
        return (
            self._positions(other).astype(np.float64)[self.strata(y)] if self.is_for_classes else y
        )

    def _positions(self, other: "Task") -> Integers:
        """Of each of its classes among these."""
        pairs = zip(self.parts, other.parts, self.firsts, strict=True)
        found = [
            first + own.restate(its, np.arange(its.n_classes, dtype=float))
            for own, its, first in pairs
        ]
        return np.concatenate(found).astype(np.intp)

    def shaped(self, values: Array) -> Shaped:
        if not self.is_for_classes:
            return values
        others = (slice(None),) * (values.ndim - 1)
        return [
            values[(*others, slice(a, a + n))]
            for a, n in zip(self.firsts.tolist(), self.sizes, strict=True)
        ]

    def likeliest(self, shares: Floats) -> Integers:
        """Each row's position in the classes of each output."""
        return np.column_stack(
            [np.argmax(own, axis=1) for own in np.split(shares, self.firsts[1:], axis=1)]
        )

    def labels_at(self, positions: Integers) -> np.ndarray:
        each = zip(of_one_type(self.labels), positions.T, strict=True)
        return np.column_stack([classes[own] for classes, own in each])

    def score(
        self, y: Floats, predictions: Floats, rows: Flags, scorer: ScoreFunction | None
    ) -> float:
        if not self.is_for_classes:
            return (scorer or r_squared)(y[rows], predictions[rows])
        given, found = self.strata(y[rows]) - self.firsts, self.likeliest(predictions[rows])
        return scorer(given, found) if scorer else float((given == found).all(axis=1).mean())


Task = Regression | Classification | SeveralOutputs
TaskType = type[Regression] | type[Classification]


def task_of(outputs: Sequence[np.ndarray | None]) -> Task:
    parts = [Regression() if labels is None else Classification(labels) for labels in outputs]
    return parts[0] if len(parts) == 1 else SeveralOutputs(parts)


def of_one_type(outputs: list[np.ndarray]) -> list[np.ndarray]:
    """Their classes, so that one array can hold any. Those of different kinds become objects."""
    if len({own.dtype.kind for own in outputs}) == 1:
        dtype = np.result_type(*{own.dtype for own in outputs})
        return [own.astype(dtype) for own in outputs]
    # As Python's objects, times in nanoseconds would be integers.
    each = (own if own.dtype.kind in "mM" else own.tolist() for own in outputs)
    return [np.fromiter(own, object) for own in each]


def kind_of(task: Task) -> TaskType:
    return Classification if task.is_for_classes else Regression


def require_outputs(task: Task, n_outputs: int, what: str) -> None:
    if len(task.outputs) != n_outputs:
        raise ValueError(f"y has {len(task.outputs)} output(s), but {what} has {n_outputs}.")


def r_squared(y: Floats, predicted: Floats, weights: ArrayLike | None = None) -> float:
    """scikit-learn's R², which by itself is 1 wherever the squares of y underflow."""
    from sklearn.metrics import r2_score

    exponent = np.frexp(np.maximum(np.abs(y).max(axis=0), np.abs(predicted).max(axis=0)))[1]
    return r2_score(np.ldexp(y, -exponent), np.ldexp(predicted, -exponent), sample_weight=weights)
