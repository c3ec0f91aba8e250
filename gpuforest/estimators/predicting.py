"""What regressors and classifiers each add to an estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from gpuforest import tables
from gpuforest.backends.placing import placed_like
from gpuforest.core.arrays import Array
from gpuforest.core.logarithm import log
from gpuforest.estimators.base import BaseTrees
from gpuforest.estimators.docstrings import documented
from gpuforest.explain.quantiles import checked_quantile_levels, quantiles_of
from gpuforest.explain.query import ExplainedRows
from gpuforest.fit.task import (
    Classification,
    Labels,
    Regression,
    SeveralOutputs,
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
class Regressor(RegressorMixin, BaseTrees):
    """The methods that predict and score numbers, for regression trees and forests."""

    _task_type = Regression

    def predict(self, X: Any) -> Array:
        """Return the mean of the leaves that each row reaches.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_outputs_)
            The predictions, as float64.

        Examples
        --------
        $regressor
        >>> model.predict([[0], [9]])
        array([10., 20.])
        """
        _, predictor, matrix = self._route(X)
        values = predictor.predict(matrix)
        return values if values.shape[1] > 1 else values.reshape(-1)

    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Array:
        """Return quantiles of the training targets that share each row's leaves.

        The model must have been fitted with `keep_targets=True`.
        $on_device

        Parameters
        ----------
        $X
        quantiles : float or array-like of shape (n_quantiles,)
            Each from 0 to 1, in any order.

        Returns
        -------
        array of shape (n_rows, n_quantiles)
            Each is a training target, so quantiles never cross.

        Examples
        --------
        >>> from gpuforest import DecisionTreeRegressor
        >>> X, y = [[0], [0], [0], [9], [9], [9]], [1, 2, 3, 10, 20, 30]
        >>> model = DecisionTreeRegressor(keep_targets=True).fit(X, y)
        >>> model.predict_quantiles([[9]], [0.1, 0.5, 0.9])
        array([[10., 20., 30.]])
        """
        levels, query = (
            checked_quantile_levels(quantiles),
            ExplainedRows(*self._route(X), self.n_jobs),
        )
        if (targets := self._fitted.targets) is None:
            raise ValueError(
                f"predict_quantiles needs the training targets, which this {type(self).__name__} "
                "did not keep. Fit it with keep_targets=True."
            )
        return quantiles_of(query, targets, levels)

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
class Classifier(ClassifierMixin, BaseTrees):
    """The methods that predict and score labels, for classification trees and forests."""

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict(self, X: Any) -> Array:
        """Return the most probable label of each row. A tie goes to the first in `classes_`.

        $on_device
        Labels that are not numbers always come back on the host.

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_outputs_)
            Labels from `classes_`.

        Examples
        --------
        $classifier
        >>> model.predict([[0], [9]]).tolist()
        ['low', 'top']
        """
        _, predictor, matrix = self._route(X)
        if not isinstance(task := self._fitted.task, SeveralOutputs):
            return predictor.labels(matrix, task.classes)
        probabilities = predictor.predict(matrix)
        labels = task.labels_at(task.likeliest(tables.to_host(probabilities)))
        return placed_like(probabilities, labels) if labels.dtype.kind in "biuf" else labels

    def predict_proba(self, X: Any) -> Array | list[Array]:
        """Return the mean class probabilities of the leaves that each row reaches.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows, n_classes_), or a list with one for each output
            A column for each label in `classes_`.

        Examples
        --------
        $classifier
        >>> model.predict_proba([[0], [9]]).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        _, predictor, matrix = self._route(X)
        return self._fitted.task.shaped(predictor.predict(matrix))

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
