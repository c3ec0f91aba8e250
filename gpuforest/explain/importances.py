"""Out-of-bag permutation importances: how much shuffling features increases each tree's loss.

This module checks that it was given the training data, has a back end add up the loss increases,
and turns those sums into means. If some rows are so heavy that nearly every tree drew them, the
side trees of fit/side_trees.py are scored in place of the forest's own.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from gpuforest import tables
from gpuforest.backends.cuda import driver
from gpuforest.backends.protocol import Bootstrap, Scoring
from gpuforest.backends.sampling import bagging, random_choices
from gpuforest.core.arrays import Array, DeviceArray, Floats, Integers, unit_for
from gpuforest.core.constants import LEAST_WEIGHT, MAX_MAGNITUDE, SUM_BITS
from gpuforest.explain.groups import Layer, names_and_layers
from gpuforest.explain.query import ExplainedRows
from gpuforest.fit import fingerprint, side_trees
from gpuforest.fit.fitted import Fitted, Settings
from gpuforest.fit.job import FitJob, seed_of, targets_of
from gpuforest.fit.parameters.record import Parameters, RandomState, ToTune
from gpuforest.fit.task import Task, kind_of, require_outputs
from gpuforest.fit.trainer import Trainer

_FINGERPRINT_TREES = 8  # X is checked against the leaf sizes of so many trees.
_OTHER_DATA = (
    "oob_importances needs the rows of the fit, in their order, since it is by their numbers that "
    "it knows which a tree did not draw. But {}. For other rows, use "
    "sklearn.inspection.permutation_importance."
)


class Caller(NamedTuple):
    """What side trees need of the estimator that asks for importances."""

    device: str
    parameters: Callable[[], Parameters]  # Only for an old model, which kept no settings.


class _Bounded(NamedTuple):
    """An array, on the host or a GPU, with a lower and an upper bound on its values."""

    values: Array
    low: float
    high: float


def bootstrap_of(fitted: Fitted) -> Bootstrap:
    """Return the `Bootstrap` by which all the trees drew their rows.

    Raise ValueError if there was none, or the trees did not all draw from one table in one way.
    """
    if not all(
        tree_batch.draws_like(fitted.tree_batches[-1]) for tree_batch in fitted.tree_batches[:-1]
    ):
        cause = "a warm start gave some trees other rows, weights or max_samples"
    elif not fitted.tree_batches[0].n_rows:
        cause = "each tree saw one shard of a Dask collection"
    elif (bootstrap := fitted.tree_batches[0].bootstrap) is None:
        cause = "the forest was fitted with bootstrap=False. Fit it with bootstrap=True"
    else:
        return bootstrap
    raise ValueError(f"oob_importances needs the rows that each tree did not draw, but {cause}.")


def oob_importances(
    fitted: Fitted,
    query: ExplainedRows,
    caller: Caller,
    y: object,
    weights: object,
    groups: object,
    seed: RandomState,
) -> Bunch:
    """Return the out-of-bag permutation importances: how much shuffling each group of features
    increases each tree's loss. The `Bunch` has them by group and tree, their mean and standard
    deviation over the trees, and the groups' names.

    The query's rows and y must be those of the fit, or ValueError is raised. `seed` picks the
    permutations.
    """
    bootstrap, (_, predictor, matrix, _) = bootstrap_of(fitted), query
    names, layers = names_and_layers(groups, fitted.schema)
    if matrix.shape[0] != bootstrap.n_rows:
        raise ValueError(_OTHER_DATA.format(f"X has {matrix.shape[0]}, not {bootstrap.n_rows}"))
    needs_side_trees = side_trees.are_needed(fitted.tree_batches)
    on_gpu = predictor.name != "cpu" and not needs_side_trees  # Growth reads y on the host.
    scoring = _scoring(fitted.task, y, weights, bootstrap.n_rows, on_gpu)
    if not all(
        fingerprint.targets_match(tree_batch, scoring.y) for tree_batch in fitted.tree_batches
    ):
        raise ValueError(_OTHER_DATA.format("y is not the one of the fit"))
    if not fingerprint.leaf_counts_match(fitted, predictor, matrix, _FINGERPRINT_TREES):
        raise ValueError(_OTHER_DATA.format("the rows of X do not reach the leaves that they did"))
    key = ~seed_of(seed, None)
    if needs_side_trees:
        loss_increases = _of_side_trees(fitted, query, caller, scoring, layers, key)
    else:
        loss_increases = _of_own_trees(fitted, query, scoring, layers, key)
    return _summary(loss_increases / len(fitted.task.outputs), scoring.y_unit, names)


def _of_own_trees(
    fitted: Fitted, query: ExplainedRows, scoring: Scoring, layers: list[Layer], key: int
) -> Floats:
    """Return how much permuting each group of features increases each tree's mean loss on the rows
    that it did not draw, as (n_groups, n_trees).

    It is NaN for a tree that has no such row. Each of `layers` holds groups with no feature in
    common, and `key` picks the permutations.
    """
    bootstrap, seeds = bootstrap_of(fitted), fitted.seeds
    scoring = scoring._replace(acceptance=bagging.acceptance(bootstrap))
    keys = random_choices.tree_seeds(key, 0, len(seeds))
    loss_increases = partial(query.predictor.loss_increases, query.matrix, bootstrap, seeds, keys)
    sums, totals = _add_up(loss_increases, scoring, layers)
    return sums / np.where(totals > 0, totals, np.nan)


def _of_side_trees(
    fitted: Fitted,
    query: ExplainedRows,
    caller: Caller,
    scoring: Scoring,
    layers: list[Layer],
    key: int,
) -> Floats:
    """Return the loss increase by feature group and tree, for temporary trees that are each grown
    without one fold of the rows, and scored on that fold.

    Each is divided by the mean weight of a fold, and not by that of its own. The mean over the
    trees is then the weighted mean over all rows, even if one row outweighs the others.
    """
    stretches = side_trees.stretches_of(fitted.tree_batches, lambda: _old_settings(fitted, caller))
    # Like a prediction, this runs wherever the model is taken: a missing GPU is no error.
    device = "auto" if caller.device == "auto" else query.predictor.name
    trainer = Trainer(_job(fitted, query, scoring, stretches[-1].settings, device), loads=True)
    folds, weights = side_trees.Folds(trainer.job), scoring.weights if len(scoring.weights) else 1.0
    sums, totals = [], []
    for fold in range(folds.count):
        side = side_trees.grow(trainer, stretches, folds, fold, side_trees.TO_PERMUTE)
        keys = random_choices.tree_seeds(key, fold * len(side.seeds), (fold + 1) * len(side.seeds))
        held_out = scoring._replace(weights=np.where(folds.of_rows == fold, weights, 0.0))
        loss_increases = partial(
            trainer.loss_increases, side.forest, side.bootstrap, side.seeds, keys
        )
        own_sums, own_totals = _add_up(loss_increases, held_out, layers)
        sums.append(own_sums)
        totals.append(float(own_totals[0]))
    return np.hstack(sums) / (math.fsum(totals) / folds.count)


def _add_up(
    loss_increases: Callable[[Scoring], Integers], scoring: Scoring, layers: list[Layer]
) -> tuple[Floats, Floats]:
    """Return the weighted sums of the loss increases from permuting features, by feature group and
    tree, and the total weight of the rows that each tree scored.

    `loss_increases` is that method of a `Predictor`, with all but its last argument bound, and
    gives each sum as two fixed-point words. It is called once for each of `layers`, which hold
    groups with no feature in common.
    """
    found = []
    for layer in layers:
        words = loss_increases(
            scoring._replace(group_of=layer.group_of, n_groups=len(layer.groups))
        )
        found.append((words[..., 0] + words[..., 1] / scoring.scale).T)
    groups = np.concatenate([layer.groups for layer in layers])
    return np.vstack([own[:-1] for own in found])[groups.argsort()], found[0][-1]


def _job(
    fitted: Fitted, query: ExplainedRows, scoring: Scoring, settings: Settings, device: str
) -> FitJob:
    """Return a `FitJob` like the one that fitted the forest, so that more trees can be grown on its
    data. The query has the training matrix, and `scoring` the targets."""
    y = np.ascontiguousarray(scoring.y if scoring.y.shape[1] > 1 else scoring.y[:, 0])
    targets = targets_of(fitted.task, y)
    return FitJob(
        schema=fitted.schema,
        matrix=query.matrix,
        task=fitted.task,
        targets=targets._replace(bootstrap=bootstrap_of(fitted), balance=settings.balance),
        rules=settings.rules._replace(signs=fitted.forest.signs),
        min_weight_fraction=settings.min_weight_fraction,
        pruning=settings.pruning,
        max_bins=settings.max_bins,
        seed=fitted.seed,
        trees=range(len(fitted.forest.trees)),
        device=device,
        n_jobs=query.n_jobs and int(query.n_jobs),
        keep_targets=False,
        to_tune=ToTune(False, False),
        tuning=None,
    )


def _old_settings(fitted: Fitted, caller: Caller) -> Settings:
    """Return the settings of growth for a model that was saved without them.

    The model records a few of them elsewhere, and the rest come from the estimator's parameters.
    """
    parameters = caller.parameters()
    rules = parameters.rules(fitted.tree_batches[0].n_rows, fitted.schema.n_features)._replace(
        criterion=fitted.criterion,
        max_features=fitted.max_features,
        categorical_indices=fitted.categorical_indices,
    )
    if fitted.tuning:
        rules = rules._replace(min_samples_split=fitted.tuning.min_samples_split)
    fraction, max_bins = float(parameters.min_weight_fraction_leaf), int(parameters.max_bins)
    return Settings(rules, fraction, parameters.pruning(), max_bins, parameters.balances_each_tree)


def _summary(loss_increases: Floats, unit: float, names: list[object]) -> Bunch:
    """Return the permutation importances as a `Bunch` of their mean, standard deviation, values by
    tree and names, given the loss increases by feature group and tree.

    The targets were multiplied by `unit`, which is undone here. Trees that scored no row are left
    out of the mean and the standard deviation.
    """
    scored = loss_increases[:, ~np.isnan(loss_increases[0])]
    if not scored.size:
        raise ValueError("Every tree drew every row that has weight. Use more trees or rows.")
    mean, std, each = (own / unit / unit for own in (scored.mean(1), scored.std(1), loss_increases))
    return Bunch(importances_mean=mean, importances_std=std, importances=each, names=names)


def _scoring(task: Task, y: object, given: object, n_rows: int, on_gpu: bool) -> Scoring:
    """Check y and the `given` weights, and return a `Scoring`: the targets, weights and fixed-point
    scales with which a back end adds up losses. Its groups of features are left for the caller to
    set.

    With `on_gpu`, valid device arrays stay on their device. Any others are read on the host, which
    raises the errors.
    """
    if not (on_gpu and (targets := _device_targets(task, y, n_rows))):
        read, values = kind_of(task).read(y, n_rows)
        require_outputs(read, len(task.outputs), "the model")
        try:
            values = task.restate(read, values).reshape(n_rows, -1)
        except ValueError:
            raise ValueError(_OTHER_DATA.format("y has other labels")) from None
        targets = _Bounded(values, values.min(), values.max())
    if not (on_gpu and (weights := _device_weights(given, n_rows))):
        found = tables.as_weights(given, n_rows)
        weights = None if found is None else _Bounded(found, 0.0, found.max())
    if weights and not task.is_for_classes:
        targets = _with_bounds_of_weighted_rows(targets, weights.values)
    return Scoring(
        y=targets.values,
        is_for_classes=task.is_for_classes,
        y_unit=1.0 if task.is_for_classes else unit_for(targets.high - targets.low),
        weights=weights.values if weights else np.empty(0),
        weight_unit=unit_for(weights.high) if weights else 1.0,
        scale=2.0 ** (SUM_BITS - (2 * n_rows * len(task.outputs)).bit_length()),
    )


def _with_bounds_of_weighted_rows(y: _Bounded, weights: Array) -> _Bounded:
    """Return the targets `y` with `low` and `high` set to their min and max over the rows of
    positive weight. The other rows may hold an arbitrary fill value."""
    if isinstance(y.values, np.ndarray) and isinstance(weights, np.ndarray):
        some = y.values[weights > 0]
        return _Bounded(y.values, some.min(), some.max())
    from gpuforest.backends.cuda.explain.training import bounds_of_weighted_rows

    return _Bounded(y.values, *bounds_of_weighted_rows(y.values, weights))


def _on_device(given: object, shapes: list[tuple[int, ...]]) -> DeviceArray | None:
    """Return a numeric device array of one of those shapes as a float64 matrix, and
    otherwise None."""
    if not driver.is_device_array(given) or getattr(given, "hasnans", False):  # As cuDF tells.
        return None
    array = driver.as_device_array(given)
    if array.dtype.kind not in "biuf" or array.shape not in shapes:
        return None
    return driver.astype(array, np.float64).reshape((len(array), -1))


def _device_weights(given: object, n_rows: int) -> _Bounded | None:
    """Return the weights with their min and max if they are a valid device array, and otherwise
    None."""
    if (array := _on_device(given, [(n_rows,)])) is None:
        return None
    low, high = driver.extremes(array)
    is_sound = low >= 0 and LEAST_WEIGHT <= high <= MAX_MAGNITUDE
    return _Bounded(array, low, high) if is_sound else None


def _device_targets(task: Task, y: object, n_rows: int) -> _Bounded | None:
    """Return y as a float64 matrix on its device, with its min and max, and labels turned into
    codes.

    Return None if y must be read on the host: it is no valid device array, or the model's classes
    are not exact in float64.
    """
    shapes = [(n_rows, len(task.outputs)), *[(n_rows,)] * (len(task.outputs) == 1)]
    labels = [part.classes for part in task.parts if task.is_for_classes]
    are_exact = all(own.dtype.kind in "biuf" and abs(own * 1.0).max() < 2**53 for own in labels)
    if not are_exact or (array := _on_device(y, shapes)) is None:
        return None
    if labels:
        from gpuforest.backends.cuda.explain.training import code_labels

        array = code_labels(array, [own.astype(np.float64) for own in labels])
    low, high = driver.extremes(array)
    return _Bounded(array, low, high) if -MAX_MAGNITUDE <= low <= high <= MAX_MAGNITUDE else None
