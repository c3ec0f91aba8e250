"""What the two gradient boosters share: the fit, the raw scores, and the fitted attributes."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from gpuforest.backends.cpu.predict.links import linked
from gpuforest.backends.estimates import Call
from gpuforest.core.arrays import Array, Floats
from gpuforest.core.losses import Link
from gpuforest.estimators.base import BaseModel, adopt
from gpuforest.estimators.boosting_docstrings import documented
from gpuforest.fit.boosting.history import History
from gpuforest.fit.boosting.job import BoostingFit, BoostingRequest, UserRows
from gpuforest.fit.boosting.parameters import BoostingParameters, checked
from gpuforest.fit.boosting.pipeline import KnownScores, fit_booster
from gpuforest.fit.boosting.trainer import Scorer
from gpuforest.fit.fitted import Fitted


@documented
class BaseBooster(BaseModel):
    """The base of both gradient boosters."""

    _known: KnownScores | None = None  # Set only on the copies that a scorer is given.

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Grow the rounds. If the fit fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        $training_X
        y : array-like of shape (n_rows,)
            Each row's target: a number for a regressor, or a label for a classifier.
        $sample_weight
        X_val : table of shape (n_validation_rows, n_features) or None, default=None
            Rows with the columns of X, on which early stopping or `tune` scores the model. No
            training rows are then set aside.
        y_val : array-like of shape (n_validation_rows,) or None, default=None
            Their targets.
        sample_weight_val : array-like of shape (n_validation_rows,) or None, default=None
            Their weights.

        Returns
        -------
        self
            The estimator, fitted.

        Examples
        --------
        $boosted_regressor
        >>> model.fit(X, y, X_val=[[1], [8]], y_val=[12.5, 17.5]).n_iter_
        1
        """
        parameters = self._checked_parameters()
        request = BoostingRequest(
            parameters,
            training=UserRows(X, y, sample_weight),
            validation=UserRows(X_val, y_val, sample_weight_val),
            earlier=vars(self).get("_state") if parameters.warm_start else None,
        )
        return adopt(self, fit_booster(request, lambda fit: self._scorer_for(fit, X_val)))

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's fraction of the total gain of all splits.

        Returns
        -------
        ndarray of shape (n_features_in_,)
            They add up to 1, or are all zero if the model has no split.

        Examples
        --------
        $boosted_regressor
        >>> model.feature_importances_
        array([1.])
        """
        return self._fitted.importances.copy()

    def get_metadata_routing(self) -> Any:
        """Return the metadata that the methods ask for, as scikit-learn's pipelines read it.

        Returns
        -------
        MetadataRequest
            Where scikit-learn makes requests automatically, `fit` asks for its validation rows.

        Examples
        --------
        $boosted_regressor
        >>> "X_val" in model.get_metadata_routing().fit.requests
        True
        """
        requests = super().get_metadata_routing()
        if hasattr(requests.fit, "add_auto_request"):  # From scikit-learn 1.10 on.
            requests.fit.add_auto_request("X_val", "y_val", "sample_weight_val")
        return requests

    @property
    def _history(self) -> History:
        """The loss of the fitted model, and how its fit went."""
        history = self._fitted.history
        assert history is not None
        return history

    def _outputs(self, X: object, link: Link) -> Array:
        """Return the rows' raw scores put through the link, with a column for each result."""
        if self._known and X is self._known.X:
            return linked(self._known.scores.copy(), link, 1)
        _, predictor, matrix = self._route(X)
        return predictor.predict(matrix, link)

    def _staged_outputs(self, X: object, link: Link) -> Iterator[Array]:
        """Return an iterator over what `_outputs` would give after each round."""
        _, predictor, matrix = self._route(X, Call.STAGES)
        return predictor.stages(matrix, link)

    def _shaped(self, values: Array) -> Array:
        """Return values with an item for each raw score, without that last axis if it has one."""
        return values.reshape(values.shape[:-1]) if values.shape[-1] == 1 else values

    def _scorer_for(self, fit: BoostingFit, X_val: object) -> Scorer | None:
        """Return the scorer that the parameter `scoring` asks for, or None if that is the loss."""
        if fit.parameters.scoring == "loss":
            return None
        from gpuforest.estimators.scorers import EstimatorScorer

        return EstimatorScorer(fit, X_val, self, self._stand_in)

    def _stand_in(self, fitted: Fitted, known: KnownScores) -> Self:
        """Return a copy of the estimator that has this model, and knows these raw scores."""
        other = adopt(copy.copy(self), fitted)
        other._known = known
        return other

    def _checked_parameters(self) -> BoostingParameters:
        """Return the parameters as a checked record. Raise a ValueError if one is invalid."""
        return checked(self._settings()[1], type(self).__name__, self._task_type)

    def _attributes_of(self, fitted: Fitted) -> dict[str, object]:
        """Return the plain attributes that this estimator has with that fitted model, by name."""
        forest, history = fitted.forest, fitted.history
        assert history is not None
        found: dict[str, object] = {
            "n_features_in_": forest.n_features,
            "n_iter_": forest.n_rounds,
            "n_trees_per_iteration_": forest.trees_per_round,
            "do_early_stopping_": len(history.train_score) > 0,
            "train_score_": history.train_score.copy(),
            "validation_score_": history.validation_score.copy(),
        }
        if history.tuning is not None:
            found["tuning_"] = {name: np.array(own) for name, own in history.tuning.items()}
        return found
