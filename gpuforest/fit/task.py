"""What a model predicts. All that differs between regression and classification is here.

A *task* is a `Regression`, a `Classification` or a `SeveralOutputs`. It *encodes* y as the floats
that trees are fitted to: the targets themselves, or each label's index among the classes. A row's
*stratum* is the group in which it is counted and weighed: its class, or 0 in regression. Every task
has these attributes, and the same methods:

    outputs           For each column of y, its labels, or None if it holds numbers.
    sizes             For each column, how many numbers a leaf predicts: its classes, or 1.
    parts             Each column as a task of its own.
    labels            `classes_`, as users get it.
    n_classes         The number of classes in all columns; 0 for regression.
    out_of_bag_name   The estimator's attribute for out-of-bag predictions.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpuforest import tables
from gpuforest.core.arrays import Array, Flags, Floats, Integers
from gpuforest.core.constants import MAX_CLASSES

ScoreFunction = Callable[[np.ndarray, np.ndarray], float]  # Of (y_true, y_pred).
Shaped = Array | list[Array]  # The class probabilities of several outputs are a list.
Labels = np.ndarray | list[np.ndarray]
_NO_CLASSES = np.empty(0)


class Regression:
    """The task of predicting one number. Trees are fitted to y itself, and all rows are one
    stratum."""

    is_for_classes, out_of_bag_name = False, "oob_prediction_"
    classes = labels = _NO_CLASSES
    n_classes, outputs, sizes = 0, (None,), (1,)

    @property
    def parts(self) -> tuple["Task", ...]:
        """The task of each output: just this one."""
        return (self,)

    @staticmethod
    def read(y: object, n_rows: int) -> tuple["Task", Floats]:
        """Check the user's y, and return its task and its values as floats.

        The task is a `SeveralOutputs` if y has several columns.
        """
        if columns := tables.output_columns(y):
            return SeveralOutputs.of_columns(Regression, columns, n_rows)
        return Regression(), tables.as_targets(y, n_rows)

    @staticmethod
    def join(parts: Sequence["Task"]) -> tuple["Task", Integers]:
        """Return the task of a whole table, given those of its Dask partitions.

        Also return a 0 for each partition. That is its only stratum, or group of rows that are
        counted together, where a classifier has one for each class.
        """
        return Regression(), np.zeros(len(parts), np.intp)

    def strata(self, y: Floats) -> Integers:
        """Return each row's stratum, the group in which it is counted and weighed. A classifier has
        one for each class, but in regression it is always 0."""
        return np.zeros(len(y), np.intp)

    def restate(self, other: "Task", y: Floats) -> Floats:
        """Return y unchanged, since every regression task encodes it in the same way."""
        return y

    def shaped(self, values: Array) -> Array:
        """Return predictions in the shape that users get, without their last axis of length 1."""
        return values.reshape(values.shape[:-1])

    def score(
        self, y: Floats, predictions: Floats, rows: Flags, scorer: ScoreFunction | None
    ) -> float:
        """Return the score of the flagged rows' predictions, by `scorer` or else by R²."""
        return (scorer or r_squared)(y[rows], predictions[rows, 0])


class Classification:
    """The task of predicting one label. Trees are fitted to indices into `classes`, and each class
    is a stratum."""

    is_for_classes, out_of_bag_name = True, "oob_decision_function_"

    def __init__(self, classes: np.ndarray = _NO_CLASSES) -> None:
        """Describe one output whose sorted labels are `classes`."""
        self.classes, self.n_classes, self.outputs = classes, len(classes), (classes,)
        self.labels, self.sizes = classes, (len(classes),)

    @property
    def parts(self) -> tuple["Task", ...]:
        """The task of each output: just this one."""
        return (self,)

    @staticmethod
    def read(y: object, n_rows: int) -> tuple["Task", Floats]:
        """Check the user's y, and return its task and each row's class index as a float.

        The task is a `SeveralOutputs` if y has several columns.
        """
        if columns := tables.output_columns(y):
            return SeveralOutputs.of_columns(Classification, columns, n_rows)
        classes, codes = tables.as_labels(y, n_rows)
        return Classification(classes), codes

    @staticmethod
    def join(parts: Sequence["Task"]) -> tuple["Task", Integers]:
        """Return the task of a whole table, which has all the classes of its Dask partitions'
        tasks.

        Also return the index in that task of each partition's classes, one partition after another.
        """
        classes, positions = tables.join_classes([part.classes for part in parts])
        return Classification(classes), positions

    def strata(self, y: Floats) -> Integers:
        """Return each row's stratum, the group in which it is counted and weighed, which is the
        index of its class."""
        return y.astype(np.intp)

    def restate(self, other: "Task", y: Floats) -> Floats:
        """Return class indices of the task `other` as indices into this task's classes.

        A warm start needs this. Raise a ValueError if `other` has a label that this task lacks.
        """
        positions = tables.positions_in(self.classes, other.classes)
        if len(new := other.classes[positions < 0]):
            raise ValueError(
                f"y has labels that the first fit did not see: {new[:10].tolist()}. "
                "Set warm_start=False to fit afresh."
            )
        return positions.astype(np.float64)[self.strata(y)]

    def shaped(self, values: Array) -> Array:
        """Return class probabilities unchanged, since they are in the shape that users get."""
        return values

    def score(
        self, y: Floats, predictions: Floats, rows: Flags, scorer: ScoreFunction | None
    ) -> float:
        """Return the score of the flagged rows' likeliest classes, by `scorer` or else by
        accuracy."""
        from sklearn.metrics import accuracy_score

        return (scorer or accuracy_score)(self.strata(y[rows]), predictions.argmax(axis=1)[rows])


class SeveralOutputs:
    """The task of predicting several columns of y, which are all numbers or all labels.

    The classes of each output are numbered after those of the one before. `firsts` has the number
    of each output's first class.
    """

    classes = _NO_CLASSES

    def __init__(self, parts: Sequence["Task"]) -> None:
        """Combine the tasks of y's columns, numbering each one's classes after those of the one
        before. Raise a ValueError if there are over MAX_CLASSES classes or outputs in all."""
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
        """The sorted class labels of each output, as users get them in `classes_`."""
        return [part.classes for part in self.parts]

    @staticmethod
    def of_columns(
        kind: "TaskType", columns: Sequence[object], n_rows: int
    ) -> tuple["Task", Floats]:
        """Read each column of y as a `kind` (Regression or Classification), and return the task of
        all columns together, and y as a float matrix.

        In that matrix, the classes of each output are numbered after those of the one before.
        """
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
        """Return the task of a whole table, given those of its Dask partitions.

        Also return the number in that task of each partition's classes, one partition after
        another. In regression, that is one 0 for each partition.
        """
        by_output = zip(*(task.parts for task in tasks), strict=True)
        whole = SeveralOutputs([own[0].join(own)[0] for own in by_output])
        if not whole.is_for_classes:
            return whole, np.zeros(len(tasks), np.intp)
        return whole, np.concatenate([whole._positions(task) for task in tasks])

    def strata(self, y: Floats) -> Integers:
        """Return each row's class in each output, or in regression, one 0 for each row."""
        return y.astype(np.intp) if self.is_for_classes else np.zeros(len(y), np.intp)

    def restate(self, other: "Task", y: Floats) -> Floats:
        """Return a y that the task `other` encoded, with its classes numbered as in this task."""
        return (
            self._positions(other).astype(np.float64)[self.strata(y)] if self.is_for_classes else y
        )

    def _positions(self, other: "Task") -> Integers:
        """Return the number that each class of the task `other` has in this task."""
        pairs = zip(self.parts, other.parts, self.firsts, strict=True)
        found = [
            first + own.restate(its, np.arange(its.n_classes, dtype=float))
            for own, its, first in pairs
        ]
        return np.concatenate(found).astype(np.intp)

    def shaped(self, values: Array) -> Shaped:
        """Return predictions in the shape that users get. Class probabilities are split along their
        last axis into a list, with an array for each output."""
        if not self.is_for_classes:
            return values
        others = (slice(None),) * (values.ndim - 1)
        return [
            values[(*others, slice(a, a + n))]
            for a, n in zip(self.firsts.tolist(), self.sizes, strict=True)
        ]

    def likeliest(self, probabilities: Floats) -> Integers:
        """Return, by row and output, the index of the most probable class among that output's."""
        return np.column_stack(
            [np.argmax(own, axis=1) for own in np.split(probabilities, self.firsts[1:], axis=1)]
        )

    def labels_at(self, positions: Integers) -> np.ndarray:
        """Return a table of labels by row and output, given their indices in each output's
        classes."""
        each = zip(of_one_type(self.labels), positions.T, strict=True)
        return np.column_stack([classes[own] for classes, own in each])

    def score(
        self, y: Floats, predictions: Floats, rows: Flags, scorer: ScoreFunction | None
    ) -> float:
        """Return the score of the flagged rows' predictions, by `scorer` if there is one.

        The default is R², or for classes, the fraction of rows whose labels are all correct.
        """
        if not self.is_for_classes:
            return (scorer or r_squared)(y[rows], predictions[rows])
        given, found = self.strata(y[rows]) - self.firsts, self.likeliest(predictions[rows])
        return scorer(given, found) if scorer else float((given == found).all(axis=1).mean())


Task = Regression | Classification | SeveralOutputs
TaskType = type[Regression] | type[Classification]


def task_of(outputs: Sequence[np.ndarray | None]) -> Task:
    """Return the task with these outputs. Each is an array of labels, or None for a number."""
    parts = [Regression() if labels is None else Classification(labels) for labels in outputs]
    return parts[0] if len(parts) == 1 else SeveralOutputs(parts)


def of_one_type(outputs: list[np.ndarray]) -> list[np.ndarray]:
    """Return the outputs' arrays of labels in one dtype, so that a single array can hold any of
    them.

    Labels of different kinds, such as numbers and text, all become objects.
    """
    if len({own.dtype.kind for own in outputs}) == 1:
        dtype = np.result_type(*{own.dtype for own in outputs})
        return [own.astype(dtype) for own in outputs]
    # As Python's objects, times in nanoseconds would be integers.
    each = (own if own.dtype.kind in "mM" else own.tolist() for own in outputs)
    return [np.fromiter(own, object) for own in each]


def kind_of(task: Task) -> TaskType:
    """Return the class that reads y for this task: Classification or Regression."""
    return Classification if task.is_for_classes else Regression


def require_outputs(task: Task, n_outputs: int, what: str) -> None:
    """Raise a ValueError unless the task has `n_outputs`, the number that the model `what` has."""
    if len(task.outputs) != n_outputs:
        raise ValueError(f"y has {len(task.outputs)} output(s), but {what} has {n_outputs}.")


def r_squared(y: Floats, predicted: Floats, weights: ArrayLike | None = None) -> float:
    """Return scikit-learn's R², after scaling each output by a power of two.

    Without that scaling, the score would be 1 wherever the squares of y underflow.
    """
    from sklearn.metrics import r2_score

    exponent = np.frexp(np.maximum(np.abs(y).max(axis=0), np.abs(predicted).max(axis=0)))[1]
    return r2_score(np.ldexp(y, -exponent), np.ldexp(predicted, -exponent), sample_weight=weights)
