"""What regressors and classifiers each add to an estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gpuforest import tables
from gpuforest.backends.placing import placed_like
from gpuforest.core.arrays import Array
from gpuforest.core.logarithm import log
from gpuforest.estimators.base import BaseModel
from gpuforest.estimators.docstrings import documented
from gpuforest.fit.task import (
    Classification,
    Labels,
    Regression,
    Task,
    r_squared,
    task_of,
)
from gpuforest.tables.native import HostVector


def _columns(y: object, task: Task) -> list[HostVector]:
    """Return the columns of y, or raise ValueError unless the model has as many outputs."""
    columns = tables.output_columns(y) or [tables.open_vector(y, "y", column_ok=True)]
    if len(columns) != len(task.outputs):
        raise ValueError(f"y has {len(columns)} output(s), but the model has {len(task.outputs)}.")
    return columns


@documented
class BaseRegressor(RegressorMixin, BaseModel):
    """What every regressor has, given its own `predict`."""

    _task_type = Regression

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions, as a mean over the outputs.

        Parameters
        ----------
        $X
        $y
        $sample_weight

        Returns
        -------
        float
            1 for a perfect fit, 0 for one as good as the mean of y, and less for a worse one.

        Examples
        --------
        $tree
        >>> model.score([[0], [9]], [9, 21])  # doctest: +ELLIPSIS
        0.972...
        """
        predicted = tables.to_host(self.predict(X))
        columns = [tables.as_targets(own, len(predicted)) for own in _columns(y, self._fitted.task)]
        targets = np.column_stack(columns).reshape(predicted.shape)
        return r_squared(targets, predicted, tables.to_host(sample_weight))


@documented
class BaseClassifier(ClassifierMixin, BaseModel):
    """What every classifier has, given its own `predict` and `predict_proba`."""

    _task_type = Classification

    @property
    def classes_(self) -> Labels:
        """The labels. Assigning to this renames them, also in `estimators_` and in files.

        Returns
        -------
        ndarray of shape (n_classes_,), or a list with one for each output
            In the order of the columns of `predict_proba`.

        Examples
        --------
        $classifier
        >>> model.classes_ = ["small", "large"]
        >>> model.predict([[9]]).tolist()
        ['large']
        """
        return self._fitted.task.labels

    @classes_.setter
    def classes_(self, labels: Any) -> None:
        sizes = self._fitted.task.sizes
        outputs = [tables.as_classes(own) for own in (labels if len(sizes) > 1 else [labels])]
        if (shapes := [own.shape for own in outputs]) != [(size,) for size in sizes]:
            raise ValueError(
                f"classes_ needs one label for each of the model's {', '.join(map(str, sizes))} "
                f"classes, but the new value has shape {', '.join(map(str, shapes))}."
            )
        self._state = replace(self._fitted, task=task_of(outputs))

    def __setstate__(self, state: dict[str, object]) -> None:
        """Restore pickled attributes. A `classes_` from format 1 renames the labels."""
        super().__setstate__({name: value for name, value in state.items() if name != "classes_"})
        if "classes_" in state:  # The migration of format 1, whose pickles predict with this copy.
            self.classes_ = state["classes_"]

    def predict_log_proba(self, X: Any) -> Array | list[Array]:
        """Return the natural logarithm of `predict_proba`.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows, n_classes_), or a list with one for each output
            A probability of zero gives -inf.

        Examples
        --------
        $classifier
        >>> model.predict_log_proba([[0]]).tolist()
        [[0.0, -inf]]
        """
        proba = self.predict_proba(X)
        each = proba if isinstance(proba, list) else [proba]
        logs = [placed_like(own, log(tables.to_host(own))) for own in each]
        return logs if isinstance(proba, list) else logs[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions.

        Parameters
        ----------
        $X
        $y
        $sample_weight

        Returns
        -------
        float
            The fraction of the rows, or of their weight, whose labels are all predicted correctly.

        Examples
        --------
        $classifier
        >>> model.score([[0], [9]], ["low", "low"])
        0.5
        """
        from sklearn.metrics import accuracy_score

        task, predicted = self._fitted.task, np.asarray(tables.to_host(self.predict(X)))
        is_right, by_output = np.ones(len(predicted), bool), predicted.reshape(len(predicted), -1).T
        for given, found, part in zip(_columns(y, task), by_output, task.parts, strict=True):
            is_right &= tables.are_equal(given, found, part.classes)
        if sample_weight is None:
            return float(is_right.mean())
        weights = tables.to_host(sample_weight)
        return accuracy_score(is_right, np.ones_like(is_right), sample_weight=weights)
