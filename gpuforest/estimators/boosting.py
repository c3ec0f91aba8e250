"""The two gradient boosters."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import ArrayLike

from gpuforest.backends.estimates import Call
from gpuforest.core.arrays import Array
from gpuforest.core.losses import Link
from gpuforest.estimators.booster import BaseBooster
from gpuforest.estimators.boosting_docstrings import documented
from gpuforest.estimators.predicting import BaseClassifier, BaseRegressor
from gpuforest.fit.boosting.interactions import InteractionCst
from gpuforest.fit.boosting.parameters import Scoring
from gpuforest.fit.parameters.record import ClassWeightParameter, RandomState
from gpuforest.model.tree import likeliest_classes
from gpuforest.tables.monotonic_cst import MonotonicCst


@documented
class HistGradientBoostingRegressor(BaseRegressor, BaseBooster):
    """Gradient-boosted trees that predict a number, with the interface of scikit-learn's.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $booster_attributes

    Examples
    --------
    $boosted_regressor
    >>> model.predict([[0], [9]])
    array([11.25, 18.75])
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        power: float = 1.5,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        subsample: float = 1.0,
        max_bins: int = 255,
        categorical_features: ArrayLike | str | None = "from_dtype",
        monotonic_cst: MonotonicCst = None,
        interaction_cst: InteractionCst = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Scoring = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        tune: bool = False,
        verbose: int = 0,
        random_state: RandomState = None,
        n_jobs: int | None = None,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: Any) -> Array:
        """Return each row's raw score, or under a loss with a log link, exp of that.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows,)
            The predictions, as float64.

        Examples
        --------
        $boosted_regressor
        >>> model.predict([[0], [9]])
        array([11.25, 18.75])
        """
        return self._outputs(X, self._history.loss.link).reshape(-1)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Return what `predict` would give after each round.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        iterator of arrays
            `n_iter_` of them. The last equals `predict(X)`.

        Examples
        --------
        $boosted_regressor
        >>> [stage.tolist() for stage in model.staged_predict([[9]])]
        [[17.5], [18.75]]
        """
        return map(self._shaped, self._staged_outputs(X, self._history.loss.link))


@documented
class HistGradientBoostingClassifier(BaseClassifier, BaseBooster):
    """Gradient-boosted trees that predict a label, with the interface of scikit-learn's.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $booster_attributes
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of `predict_proba`. Assign to it to rename them.

    Examples
    --------
    $boosted_classifier
    >>> model.predict([[0], [9]]).tolist()
    ['low', 'top']
    """

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        subsample: float = 1.0,
        max_bins: int = 255,
        categorical_features: ArrayLike | str | None = "from_dtype",
        monotonic_cst: MonotonicCst = None,
        interaction_cst: InteractionCst = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Scoring = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        tune: bool = False,
        verbose: int = 0,
        random_state: RandomState = None,
        class_weight: ClassWeightParameter = None,
        n_jobs: int | None = None,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: Any) -> Array:
        """Return the most probable label of each row. A tie goes to the first in `classes_`.

        $on_device
        Labels that are not numbers always come back on the host.

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows,)
            Labels from `classes_`.

        Examples
        --------
        $boosted_classifier
        >>> model.predict([[0], [9]]).tolist()
        ['low', 'top']
        """
        classes = self._fitted.task.classes
        if self._known and X is self._known.X:
            return classes[likeliest_classes(self._known.scores, are_raw_scores=True)]
        _, predictor, matrix = self._route(X)
        return predictor.labels(matrix, classes)

    def predict_proba(self, X: Any) -> Array:
        """Return each row's class probabilities.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows, n_classes)
            A column for each label in `classes_`.

        Examples
        --------
        $boosted_classifier
        >>> model.predict_proba([[9]]).round(2).tolist()
        [[0.41, 0.59]]
        """
        return self._outputs(X, self._history.loss.link)

    def decision_function(self, X: Any) -> Array:
        """Return each row's raw scores, which the trees add up to.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        $raw_scores

        Examples
        --------
        $boosted_classifier
        >>> model.decision_function([[0], [9]]).round(2).tolist()
        [-0.38, 0.38]
        """
        return self._shaped(self._outputs(X, Link.IDENTITY))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Return what `predict` would give after each round.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        iterator of arrays
            `n_iter_` of them. The last equals `predict(X)`.

        Examples
        --------
        $boosted_classifier
        >>> [stage.tolist() for stage in model.staged_predict([[9]])]
        [['top'], ['top']]
        """
        _, predictor, matrix = self._route(X, Call.STAGES)
        return predictor.staged_labels(matrix, self._fitted.task.classes)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Return what `predict_proba` would give after each round.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        iterator of arrays
            `n_iter_` of them. The last equals `predict_proba(X)`.

        Examples
        --------
        $boosted_classifier
        >>> [stage.round(2).tolist() for stage in model.staged_predict_proba([[9]])]
        [[[0.45, 0.55]], [[0.41, 0.59]]]
        """
        return self._staged_outputs(X, self._history.loss.link)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Return what `decision_function` would give after each round.

        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        iterator of arrays
            `n_iter_` of them. The last equals `decision_function(X)`.

        Examples
        --------
        $boosted_classifier
        >>> [stage.round(2).tolist() for stage in model.staged_decision_function([[9]])]
        [[0.2], [0.38]]
        """
        return map(self._shaped, self._staged_outputs(X, Link.IDENTITY))
