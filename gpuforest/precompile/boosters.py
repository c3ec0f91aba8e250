"""The jobs that fit every kind of booster, and that make every use of one."""

import itertools
from functools import partial

from gpuforest import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from gpuforest.estimators.booster import BaseBooster
from gpuforest.precompile.inputs import (
    CATEGORICAL_FEATURES,
    FEW_ROWS,
    MANY_ROWS,
    PLACE,
    Job,
    Shape,
    data_of,
)
from gpuforest.precompile.uses import explain, predict, save

_REGRESSION_LOSSES = "squared_error", "absolute_error", "quantile", "poisson", "gamma", "tweedie"


def boosting_jobs() -> list[Job]:
    """Return a job for dense tables, one for sparse ones, and one for boosters that tune."""
    return [partial(_boost, False), partial(_boost, True), _tune]


def _boosters() -> list[tuple[BaseBooster, Shape]]:
    """Return an unfitted booster for each loss, with the kind of target that it takes."""
    regressors = [HistGradientBoostingRegressor(loss, quantile=0.8) for loss in _REGRESSION_LOSSES]
    return [
        *((model, Shape(1, 0)) for model in regressors),
        *((HistGradientBoostingClassifier(), Shape(1, n_classes)) for n_classes in (2, 3)),
    ]


def _boost(is_sparse: bool) -> None:
    """Fit a booster of each loss, with no options and with all, add rounds to it, and use it."""
    for n_rows, has_options in itertools.product((FEW_ROWS, MANY_ROWS), (False, True)):
        for model, shape in _boosters():
            data = data_of(shape, n_rows, is_sparse)
            model.set_params(warm_start=True, random_state=0, **PLACE)
            if has_options:
                model.set_params(
                    categorical_features=CATEGORICAL_FEATURES,
                    monotonic_cst=data.signs if shape.n_classes < 3 else None,
                    interaction_cst=[[0, 1, 3]],
                    early_stopping=True,
                    subsample=0.8,
                    max_features=0.8,
                )
            for n_rounds in 2, 4:
                model.set_params(max_iter=n_rounds)
                model.fit(data.X, data.y, data.weights if has_options else None)
            for use in predict, explain, save:
                use(model, data)


def _tune() -> None:
    """Tune a booster for numbers and one for classes, on folds and on given validation rows."""
    for model, shape in (
        (HistGradientBoostingRegressor(), Shape(1, 0)),
        (HistGradientBoostingClassifier(), Shape(1, 3)),
    ):
        X, y, weights = data = data_of(shape, FEW_ROWS)
        model.set_params(tune=True, random_state=0, **PLACE).fit(X, y)
        model.set_params(categorical_features=CATEGORICAL_FEATURES)
        model.fit(X[::2], y[::2], weights[::2], X_val=X[1::2], y_val=y[1::2])
        for use in predict, explain, save:
            use(model, data)
