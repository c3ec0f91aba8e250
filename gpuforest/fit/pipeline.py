"""A fit from start to end. dask/ takes the same steps, with its trainers on the workers."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Floats
from gpuforest.fit import side_trees, warm_start
from gpuforest.fit.fitted import Fitted, OutOfBag
from gpuforest.fit.job import FitJob, Request, prepare
from gpuforest.fit.leaves.leaf_targets import with_targets
from gpuforest.fit.parameters.monotonic import constrained
from gpuforest.fit.progress import progress
from gpuforest.fit.task import ScoreFunction
from gpuforest.fit.trainer import GrownTrees, Trainer
from gpuforest.fit.tuning.search import tune
from gpuforest.tables.messages import deliver


def fit(request: Request) -> Fitted:
    """Run a whole fit in this process, and return the fitted model.

    The steps are to check and encode the input, bin it, tune if asked, grow the trees, and then add
    out-of-bag scores and kept targets if asked.
    """
    job, parameters = prepare(request), request.parameters
    trainer = Trainer(job, loads=True)
    if job.needs_tuning:
        with progress(parameters.verbose, None, f"Tuning on {trainer.backend.name}") as advance:
            job = trainer.job = job.tuned(tune(trainer, advance))
    title = f"Fitting on {trainer.backend.name}"
    with progress(parameters.verbose, len(job.trees), title) as advance:
        fitted = assemble(job, trainer.grow(job.trees, advance), request.earlier)
    trainer.load(fitted.forest)
    if parameters.oob_score:
        predictions = _out_of_bag(trainer, fitted, parameters.verbose)
        fitted = with_out_of_bag(fitted, job, predictions, parameters.oob_score)
    return with_targets(fitted, job, partial(trainer.leaf_targets, fitted.forest))


def _out_of_bag(trainer: Trainer, fitted: Fitted, verbose: int) -> Floats:
    """Return each row's prediction by trees that did not draw it.

    They are the forest's own, or if those rarely leave some rows out, temporary ones that are grown
    without the row's fold.
    """
    job, bootstrap = trainer.job, trainer.job.targets.bootstrap
    assert bootstrap is not None
    if not side_trees.are_needed(fitted.tree_batches):
        return trainer.out_of_bag(fitted.forest, bootstrap, fitted.seeds)
    folds = side_trees.Folds(job)
    stretches = side_trees.stretches_of(fitted.tree_batches, lambda: job.settings)
    predictions = np.empty((bootstrap.n_rows, fitted.forest.n_outputs))
    n_trees = folds.count * side_trees.count_in_fold(job.trees.stop, side_trees.TO_PREDICT)
    with progress(verbose, n_trees, f"Scoring on {trainer.backend.name}") as advance:
        for fold in range(folds.count):
            found = side_trees.predict_fold(trainer, stretches, folds, fold, advance)
            predictions[folds.rows_of(fold)] = found
    return predictions


def assemble(job: FitJob, grown: GrownTrees, earlier: Fitted | None = None) -> Fitted:
    """Return the fitted model of the job's grown trees, which a warm start adds to those of
    `earlier`.

    The new trees are clipped here to obey any monotonic constraints.
    """
    seeds = random_choices.tree_seeds(job.seed, job.trees.start, job.trees.stop)
    trees, tree_batches = (earlier.forest.trees, earlier.tree_batches) if earlier else ((), ())
    added = constrained(grown.trees, job.rules.signs, job.n_jobs)
    return Fitted(
        schema=job.schema.with_float32_collisions(grown.float32_collisions),
        task=job.task,
        forest=job.forest_of([*trees, *added]),
        criterion=job.rules.criterion,
        max_features=job.rules.max_features,
        device=grown.device,
        seed=job.seed,
        tree_batches=warm_start.extended(tree_batches, job.targets, seeds, job.settings),
        targets=earlier.targets if earlier and job.keep_targets else None,
        tuning=job.tuning,
        categorical_indices=job.rules.categorical_indices,
    )


def with_out_of_bag(
    fitted: Fitted, job: FitJob, predictions: Floats, by: bool | ScoreFunction
) -> Fitted:
    """Return the model with these out-of-bag predictions and their score.

    `by` is the parameter `oob_score`. Rows without a prediction are left out, with a warning.
    """
    scored = ~np.isnan(predictions[:, 0])
    if not scored.all():
        message = (
            f"Some inputs do not have OOB scores: every tree drew {np.count_nonzero(~scored)} of "
            f"the {len(scored)} rows. Their predictions are NaN, and oob_score_ leaves them out. "
            "Use more trees to score every row."
        )
        deliver.get()(UserWarning(message))
    scorer = by if callable(by) else None
    score = job.task.score(job.targets.y, predictions, scored, scorer) if scored.any() else np.nan
    return replace(fitted, out_of_bag=OutOfBag(predictions, score))
