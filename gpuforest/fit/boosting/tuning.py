"""`tune=True`: choose a booster's settings by validation loss, and average one model for each fold.

The search changes one setting at a time, at a high learning rate. Its best trials are then fitted
again at a lower rate, each with another fold held out, and each stops at its own best round. Their
mean is again a sum of trees. Taking several trials evens out the luck of the validation rows.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.boosting.job import Round
from gpuforest.backends.sampling.random_choices import hashes
from gpuforest.fit.boosting import held_out
from gpuforest.fit.boosting.baseline import LEAST_HESSIAN_FRACTION
from gpuforest.fit.boosting.job import BoostingFit
from gpuforest.fit.boosting.trainer import BoostingTrainer, GrownRounds
from gpuforest.model.leaves.means import Means

TYPICAL_ROUNDS = 3000  # Of all the fits of one tuning, for the choice of a back end.

_N_FOLDS = 5
_ROWS_FOR_ONE_FOLD = 200_000  # With more rows, a mean of models gains too little for its time.
_ROWS_TO_JUDGE = 2000  # A trial is fitted on further folds until it has held out this many rows.
_TRIAL_RATE, _TRIAL_PATIENCE, _MOST_TRIAL_ROUNDS = 0.2, 12, 400
_FINAL_PATIENCE, _MOST_FINAL_ROUNDS = 30, 5000
# The final rate is set so that a model should end near this round, or at this many trees if that
# comes first. Half as many rounds again gained at most 1% on six real tables.
_WANTED_ROUNDS, _WANTED_TREES = 200, 2000
_LEAST_RATE = 0.01
_TOL = 1e-5
_CLOSE = 0.02  # A trial is fitted again only if its loss is within this fraction of the best.
_MOST_SEARCH_TREES = 6000  # Many classes make trials dear, so the search then ends sooner.


class Settings(NamedTuple):
    """What tuning chooses, named as the estimator's parameters are. The search starts here."""

    max_leaf_nodes: int = 16
    categorical_splits: bool = True  # If not, categories are split in the order of their codes.
    l2_regularization: float = 10.0  # In units of an ordinary row's hessian.
    min_samples_leaf: int = 10
    max_features: float = 0.5
    subsample: float = 0.8
    learning_rate: float = _TRIAL_RATE


# The values of each setting, in the order in which the settings are searched.
_LADDERS: dict[str, list[Any]] = {
    "max_leaf_nodes": [2, 6, 16, 48, 128, 384],
    "categorical_splits": [False, True],
    "l2_regularization": [1.0, 10.0, 100.0, 1000.0],
    "min_samples_leaf": [2, 10, 50, 250],
    "max_features": [0.1, 0.25, 0.5, 1.0],
    "subsample": [0.5, 0.8, 1.0],
}


class Trial(NamedTuple):
    """The result of fitting some settings with some rows held out."""

    settings: Settings
    n_iter: int  # The best round. With several folds, this and the loss are means.
    loss: float  # Of the held-out rows, at that round.
    in_model: bool = False  # Whether its trees are part of the tuned model.


class Tuned(NamedTuple):
    """A tuned model's rounds, and how they were found."""

    grown: GrownRounds
    categorical_indices: tuple[int, ...]  # The features that could get categorical splits.
    table: dict[str, np.ndarray]  # The attribute `tuning_`.


def tune(fit: BoostingFit, trainer: BoostingTrainer, on_rounds: Callable[..., object]) -> Tuned:
    """Search for the fit's best settings, and return the rounds of the model that they give."""
    tuner = _Tuner(fit, trainer, on_rounds)
    trials = _search(tuner, fit.start.trees_per_round)
    chosen = _final_settings(trials, tuner.n_folds, fit.start.trees_per_round)
    models = [tuner.grow(own, fold, is_final=True) for fold, own in enumerate(chosen)]
    for own, model in zip(chosen, models, strict=True):
        trials.append(_trial_of(own, [model])._replace(in_model=True))
    is_categorical = any(own.categorical_splits for own in chosen)
    return Tuned(
        models[0] if len(models) == 1 else GrownRounds(_mean_of(models), None),
        tuner.categorical_indices(is_categorical),
        _table_of(trials, tuner.ordinary_hessian),
    )


class _Tuner:
    """Grows models on one binned table, with given settings and a given fold held out."""

    def __init__(
        self, fit: BoostingFit, trainer: BoostingTrainer, on_rounds: Callable[..., object]
    ) -> None:
        """Deal the fit's rows into folds, unless it has validation rows."""
        self._fit, self._trainer, self._on_rounds = fit, trainer, on_rounds
        self.n_folds, self._n_trial_folds, self._first_fold = 1, 1, fit
        self.ordinary_hessian = fit.rules.min_hessian / LEAST_HESSIAN_FRACTION
        if fit.validation is not None:
            return
        if len(strata := fit.strata()) < _N_FOLDS:
            raise ValueError(
                f"tune=True needs {_N_FOLDS} rows that have weight, one for each fold, but there "
                f"are {len(strata)}. Pass X_val, or set tune=False."
            )
        is_large = len(strata) > _ROWS_FOR_ONE_FOLD
        self.n_folds = 1 if is_large else _N_FOLDS
        self._n_trial_folds = min(math.ceil(_N_FOLDS * _ROWS_TO_JUDGE / len(strata)), _N_FOLDS)
        self._folds = held_out.folds_of(strata, (1 + is_large) * _N_FOLDS, fit.rules.seed)
        self._first_fold = fit.without(self._folds == 0)

    def categorical_indices(self, are_wanted: bool) -> tuple[int, ...]:
        """Return the features that get categorical splits. Pooled categories have no order."""
        pools = self._trainer.table.pools
        return tuple(j for j in self._fit.rules.categorical_indices if are_wanted or j in pools)

    def trial(self, settings: Settings) -> Trial:
        """Return how well these settings do on the first fold, or on several if they are small."""
        models = [self.grow(settings, fold, is_final=False) for fold in range(self._n_trial_folds)]
        return _trial_of(settings, models)

    def grow(self, settings: Settings, fold: int, is_final: bool) -> GrownRounds:
        """Return the rounds of these settings, up to the best one for the rows of this fold."""
        fit = self._fit.without(self._folds == fold) if fold else self._first_fold
        rules = fit.rules._replace(
            learning_rate=settings.learning_rate,
            max_leaves=settings.max_leaf_nodes,
            min_samples_leaf=settings.min_samples_leaf,
            l2=settings.l2_regularization * self.ordinary_hessian,
            max_features=settings.max_features,
            subsample=settings.subsample,
            seed=int(hashes(fit.rules.seed, fold, fold + 1)[0]),
            categorical_indices=self.categorical_indices(settings.categorical_splits),
        )
        parameters = replace(
            fit.parameters,
            max_iter=_MOST_FINAL_ROUNDS if is_final else _MOST_TRIAL_ROUNDS,
            n_iter_no_change=_FINAL_PATIENCE if is_final else _TRIAL_PATIENCE,
            tol=_TOL,
        )
        fit = fit._replace(parameters=parameters, rules=rules, stops_early=True)
        return self._trainer.boost(fit, [], None, self._on_rounds)


def _search(tuner: _Tuner, trees_per_round: int) -> list[Trial]:
    """Return the trials of a search that moves each setting along its ladder while the loss falls.

    It first goes up from the best value so far, and down only if the first step up was no better.
    """
    trials = [best := tuner.trial(Settings())]
    has_order = tuner.categorical_indices(True) != tuner.categorical_indices(False)
    for name, ladder in _LADDERS.items():
        if name == "categorical_splits" and not has_order:
            continue
        before, rung = best, ladder.index(getattr(best.settings, name))
        for values in ladder[rung + 1 :], ladder[:rung][::-1]:
            for value in values:
                if sum(trial.n_iter for trial in trials) * trees_per_round > _MOST_SEARCH_TREES:
                    return trials
                settings = best.settings._replace(**{name: value})
                trials.append(trial := tuner.trial(settings))
                if trial.loss >= best.loss:
                    break
                best = trial
            if best is not before:
                break
    return trials


def _trial_of(settings: Settings, models: list[GrownRounds]) -> Trial:
    """Return the record of these models, which have the same settings."""
    n_rounds = sum(len(model.rounds) for model in models)
    loss = -math.fsum(model.stopping.best_score for model in models if model.stopping)
    return Trial(settings, n_rounds // len(models), loss / len(models))


def _final_settings(trials: list[Trial], count: int, trees_per_round: int) -> list[Settings]:
    """Return the settings of `count` models: those of the best trials in turn, at a lower rate."""
    ranked = sorted(trials, key=lambda trial: trial.loss)
    close = [trial for trial in ranked if trial.loss <= (1 + _CLOSE) * ranked[0].loss]
    wanted_rounds, chosen = min(_WANTED_ROUNDS, _WANTED_TREES / trees_per_round), []
    for trial in (close * count)[:count]:
        rate = round(_TRIAL_RATE * min(trial.n_iter / wanted_rounds, 1), 3)
        chosen.append(trial.settings._replace(learning_rate=max(rate, _LEAST_RATE)))
    return chosen


def _mean_of(models: list[GrownRounds]) -> list[Round]:
    """Return the rounds of the mean of these models, which start from the same base.

    The rounds are interleaved so that each stage has the same fraction of every model.
    """
    placed = [
        ((number + 0.5) / len(model.rounds), own)
        for model in models
        for number, own in enumerate(model.rounds)
    ]
    placed.sort(key=lambda pair: pair[0])
    return [_divided(own, len(models)) for _, own in placed]


def _divided(own: Round, divisor: int) -> Round:
    """Return a round whose leaf values and gains are divided by this number."""
    trees = []
    for tree in own.trees:
        leaves = tree.leaves
        assert isinstance(leaves, Means)
        trees.append(tree._replace(leaves=leaves._replace(mean=leaves.mean / divisor)))
    return Round(trees, [gains / divisor for gains in own.gains], None)


def _table_of(trials: list[Trial], ordinary_hessian: float) -> dict[str, np.ndarray]:
    """Return the trials as named columns, with `l2_regularization` in the parameter's own units."""
    rows = [(*trial.settings, *trial[1:]) for trial in trials]
    names = *Settings._fields, *Trial._fields[1:]
    table = {name: np.array(own) for name, own in zip(names, zip(*rows, strict=True), strict=True)}
    table["l2_regularization"] *= ordinary_hessian
    return table
