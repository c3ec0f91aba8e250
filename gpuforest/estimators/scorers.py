"""Early stopping by one of scikit-learn's scorers, which take an estimator and not raw scores."""

from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.sparse import SparseMatrix
from gpuforest.fit.boosting import held_out
from gpuforest.fit.boosting.held_out import Examples
from gpuforest.fit.boosting.history import History
from gpuforest.fit.boosting.job import BoostingFit, UserRows
from gpuforest.fit.boosting.pipeline import KnownScores, fitted_booster
from gpuforest.fit.boosting.stopping import Scores
from gpuforest.fit.fitted import Fitted
from gpuforest.model.tree import Forest

_MOST_TRAINING_ROWS = 10_000  # A scorer sees a sample of this size, as in scikit-learn.


class EstimatorScorer:
    """Scores each round's model with the estimator's `scoring`."""

    def __init__(
        self,
        fit: BoostingFit,
        X_val: object,
        estimator: BaseEstimator,
        stand_in: Callable[[Fitted, KnownScores], BaseEstimator],
    ) -> None:
        """Prepare the rows that are scored. `stand_in` returns a fitted copy of the estimator."""
        scoring = fit.parameters.scoring
        self._fit, self._stand_in = fit, stand_in
        self._score = check_scoring(estimator, scoring)
        # scikit-learn's scorers are either negated errors, or fractions of which 1 is the best.
        self.perfect = 0.0 if callable(scoring) or str(scoring).startswith("neg_") else 1.0
        self._sample = _sample_of_training_rows(fit)
        self._training = _as_user_rows(fit, fit.table.taken(fit.training_rows[self._sample]))
        self._validation = None if fit.validation is None else _as_user_rows(fit, fit.validation)
        if fit.validation is not None and X_val is not None:
            self._validation = _with_own_table(fit, _as_user_rows(fit, fit.validation), X_val)

    def __call__(self, forest: Forest, training: Floats, validation: Floats | None) -> Scores:
        """Return the scores of this model, given the raw scores that it gives the fit's rows."""
        history = History(self._fit.rules.loss, np.zeros(forest.n_features), *np.empty((2, 0)))
        fitted = fitted_booster(self._fit, forest, history, "cpu")
        on_training = self._of_rows(fitted, self._training, training[self._sample])
        if self._validation is None or validation is None:
            return Scores(on_training, None)
        return Scores(on_training, self._of_rows(fitted, self._validation, validation))

    def _of_rows(self, fitted: Fitted, rows: UserRows, raw_scores: Floats) -> float:
        """Return the model's score on some rows, whose raw scores are known."""
        weights = {} if rows.sample_weight is None else {"sample_weight": rows.sample_weight}
        estimator = self._stand_in(fitted, KnownScores(rows.X, raw_scores))
        try:
            return float(self._score(estimator, rows.X, rows.y, **weights))
        except TypeError as error:
            if not (weights and "sample_weight" in str(error)):
                raise
            raise ValueError(
                "The rows have weights, from sample_weight or class_weight, but the scorer that "
                "scoring names cannot take them. Use one with an argument sample_weight."
            ) from error


def _sample_of_training_rows(fit: BoostingFit) -> Integers:
    """Return the indices, among the training rows, of those that are scored."""
    strata = fit.strata()
    if len(strata) <= _MOST_TRAINING_ROWS:
        return np.arange(len(strata))
    # `choose` leaves a row of every class outside its mask, and some scorers need them all.
    return np.flatnonzero(
        ~held_out.choose(strata, len(strata) - _MOST_TRAINING_ROWS, fit.rules.seed)
    )


def _as_user_rows(fit: BoostingFit, examples: Examples) -> UserRows:
    """Return encoded rows in a form that the estimator's methods take, with the user's labels."""
    matrix, y, weights = examples
    X = matrix.to_scipy() if isinstance(matrix, SparseMatrix) else fit.schema.marked(matrix)
    return UserRows(X, fit.task.classes[fit.task.strata(y)] if fit.task.n_classes else y, weights)


def _with_own_table(fit: BoostingFit, rows: UserRows, X_val: object) -> UserRows:
    """Return the validation rows with the user's own table, unless weightless rows were dropped."""
    n_given = fit.schema.open(X_val, fit.parameters.owner)[0].n_rows
    return rows._replace(X=X_val) if fit.validation and n_given == len(fit.validation.y) else rows
