"""A booster's fit from start to end."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.boosting.job import Round
from gpuforest.core.arrays import Floats
from gpuforest.core.criteria import NEWTON
from gpuforest.fit.boosting.history import History
from gpuforest.fit.boosting.job import BoostingFit, BoostingRequest, prepare
from gpuforest.fit.boosting.stopping import Scores
from gpuforest.fit.boosting.trainer import BoostingTrainer, Scorer, extended
from gpuforest.fit.boosting.tuning import TYPICAL_ROUNDS, tune
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.progress import progress
from gpuforest.model.tree import Forest

# Returns the scorer that the parameter `scoring` asks for, or None for the loss.
ScorerFactory = Callable[[BoostingFit], Scorer | None]


class KnownScores(NamedTuple):
    """The raw scores that a model gives the rows of one table, which spare a scorer the trees."""

    X: object
    scores: Floats


def fit_booster(request: BoostingRequest, scorer_for: ScorerFactory) -> Fitted:
    """Run a whole fit in this process, and return the fitted model."""
    fit, parameters = prepare(request), request.parameters
    earlier = request.earlier.history if request.earlier else None
    scorer = scorer_for(fit) if fit.stops_early else None
    n_rounds = None if parameters.tune else int(parameters.max_iter) - fit.start.n_rounds
    trainer, trials = BoostingTrainer(fit, TYPICAL_ROUNDS if n_rounds is None else n_rounds), None
    title = f"{'Tuning' if parameters.tune else 'Boosting'} on {trainer.backend.name}"
    with progress(parameters.verbose, n_rounds, title, unit="round") as advance:
        if parameters.tune:
            grown, categorical, trials = tune(fit, trainer, advance)
            fit = fit._replace(rules=fit.rules._replace(categorical_indices=categorical))
        else:
            grown = trainer.boost(fit, _earlier_scores(fit, earlier), scorer, advance)
    rounds, stopping = grown
    gains = gains_by_feature(rounds, earlier.gains if earlier else np.zeros(fit.schema.n_features))
    training, validation = stopping.curves() if stopping else (np.empty(0), np.empty(0))
    history = History(fit.rules.loss, gains, training, validation, trials)
    fit = fit._replace(schema=fit.schema.with_float32_collisions(trainer.table.float32_collisions))
    return fitted_booster(fit, extended(fit.start, rounds), history, trainer.backend.name)


def fitted_booster(fit: BoostingFit, forest: Forest, history: History, device: str) -> Fitted:
    """Return the fitted model of a booster with these trees."""
    return Fitted(
        schema=fit.schema,
        task=fit.task,
        forest=forest,
        criterion=NEWTON,
        max_features=math.ceil(fit.rules.max_features * forest.n_features),
        device=device,
        seed=fit.rules.seed,
        tree_batches=(),
        categorical_indices=fit.rules.categorical_indices,
        history=history._replace(signs=fit.rules.signs),
    )


def gains_by_feature(rounds: list[Round], earlier: Floats) -> Floats:
    """Return the `earlier` total gain of each feature, plus those of its splits in these rounds."""
    totals = earlier.copy()
    if rounds:
        features = np.concatenate([tree.features for own in rounds for tree in own.trees])
        np.add.at(totals, features, np.concatenate([x for own in rounds for x in own.gains]))
    return totals


def _earlier_scores(fit: BoostingFit, earlier: History | None) -> list[Scores]:
    """Return the scores before each round that a warm start adds to. Unknown ones are NaN."""
    unknown = np.full(fit.start.n_rounds, np.nan)
    curves = (earlier.train_score, earlier.validation_score) if earlier else (unknown, unknown)
    training, validation = ((own if len(own) else unknown)[: len(unknown)] for own in curves)
    is_validated = fit.validation is not None
    pairs = zip(training.tolist(), validation.tolist(), strict=True)
    return [Scores(own, held_out if is_validated else None) for own, held_out in pairs]
