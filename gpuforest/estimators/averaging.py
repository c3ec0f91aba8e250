"""What trees and forests share: they predict the mean of their trees, where a booster adds."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from gpuforest import tables
from gpuforest.backends import select
from gpuforest.backends.estimates import Call
from gpuforest.backends.placing import placed_like
from gpuforest.core.arrays import Array, Floats, Integers
from gpuforest.estimators.base import BaseModel, adopt, one_of_ours
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.predicting import BaseClassifier, BaseRegressor
from gpuforest.explain.quantiles import checked_quantile_levels, quantiles_of
from gpuforest.explain.query import ExplainedRows
from gpuforest.fit import pipeline
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.job import Request
from gpuforest.fit.parameters.record import Parameters, checked
from gpuforest.fit.task import SeveralOutputs, Shaped
from gpuforest.model import paths


@documented
class BaseTrees(BaseModel):
    """The base of all trees and forests."""

    _splitter: ClassVar[str] = "best"  # Unless it is a parameter.

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. If the fit fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        $training_X
        $y
        $sample_weight

        Returns
        -------
        self
            The estimator, fitted.

        Examples
        --------
        $regressor
        >>> model.n_features_in_
        1
        """
        return adopt(self, pipeline.fit(request_of(self, X, y, sample_weight)))

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's fraction of the decrease in impurity, computed on first use.

        Returns
        -------
        ndarray of shape (n_features_in_,)
            They add up to 1, or are all zero if no split decreased the impurity.

        Examples
        --------
        $regressor
        >>> model.feature_importances_
        array([1.])
        """
        return self._fitted.importances.copy()

    def predict_trees(self, X: Any) -> Shaped:
        """Return each tree's own prediction for each row.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_trees, n_rows) or (n_trees, n_rows, n_classes_)
            Values, or for a classifier, class probabilities.

        Examples
        --------
        $regressor
        >>> model.predict_trees([[0], [9]]).tolist()
        [[10.0, 20.0], [10.0, 20.0], [10.0, 20.0]]
        """
        _, predictor, matrix = self._route(X, Call.TREE_VALUES)
        return self._fitted.task.shaped(predictor.predict_trees(matrix))

    def to_sklearn(self) -> BaseEstimator:
        """Return a copy as scikit-learn's estimator of the same name, for SHAP or Treelite.

        Returns
        -------
        estimator
            Fitted, with the same trees. It takes `encode(X)`, and shares nothing with the model.

        Raises
        ------
        ValueError
            If the model tells apart values that float32 does not. `to_onnx` has no such limit.

        Examples
        --------
        $regressor
        >>> model.to_sklearn().predict(model.encode([[0], [9]]))
        array([10., 20.])
        """
        from gpuforest.io.to_sklearn import to_sklearn

        name, parameters = self._settings()
        return to_sklearn(name, self._fitted.settled(parameters), self._fitted)

    def _apply(self, X: object) -> Integers:
        """Return the number of the leaf node in which each row ends, by row and tree."""
        forest, predictor, matrix = self._route(X, Call.LEAVES)
        leaves = predictor.apply(matrix)
        return paths.leaf_nodes(forest, leaves, self._threads_for(leaves))

    def _decision_path(self, X: object) -> tuple[sparse.csr_matrix | sparse.csr_array, Integers]:
        """Return a matrix with a 1 at each node on a row's paths, and each tree's first column."""
        forest, predictor, matrix = self._route(X, Call.LEAVES)
        leaves = predictor.apply(matrix)
        as_array = get_config().get("sparse_interface") == "sparray"
        kind = sparse.csr_array if as_array else sparse.csr_matrix
        return paths.decision_paths(forest, leaves, kind, self._threads_for(leaves))

    def _threads_for(self, leaves: np.ndarray) -> int:
        """Return how many threads should turn these leaves into nodes or paths: one, if few."""
        return 1 if leaves.size < 2**13 else select.count_threads(self.n_jobs)

    def _checked_parameters(self) -> Parameters:
        """Return the parameters as a checked record. Raise a ValueError if one is invalid."""
        given = {"splitter": self._splitter} | self._settings()[1]
        return checked(given, type(self).__name__, self._task_type)

    def _attributes_of(self, fitted: Fitted) -> dict[str, object]:
        """Return the plain attributes that this estimator has with that fitted model, by name."""
        tuned = fitted.tuning.attributes() if fitted.tuning else {}
        return fitted.attributes() | {"max_features_": fitted.max_features} | tuned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@documented
class Regressor(BaseRegressor, BaseTrees):
    """The methods with which regression trees and forests predict."""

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


@documented
class Classifier(BaseClassifier, BaseTrees):
    """The methods with which classification trees and forests predict."""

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def request_of(model: object, X: object, y: object, sample_weight: object) -> Request:
    """Return the checked parameters and the data of a tree's or forest's `fit`, as one record.

    For a warm start, it also holds the model that has been fitted so far. Raise a TypeError for
    any other kind of estimator.
    """
    if not isinstance(model := one_of_ours(model), BaseTrees):
        raise TypeError(
            f"{type(model).__name__} cannot be fitted on a cluster, since each of its rounds needs "
            "the one before. Call its own fit. gpuforest.dask.predict then takes it."
        )
    parameters = model._checked_parameters()
    earlier = vars(model).get("_state") if parameters.warm_start else None
    return Request(parameters, X, y, sample_weight, earlier)
