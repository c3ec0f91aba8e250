"""A fitted model as header fields and packed arrays, which files and pickles share."""

import copyreg
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gpuforest.backends.protocol import Bootstrap, Rules
from gpuforest.backends.sampling.random_choices import OWN_SEEDS
from gpuforest.core.constants import MAX_CLASSES, MAX_ROWS, MISSING_BIN
from gpuforest.core.criteria import CRITERIA, NEWTON, Criterion
from gpuforest.fit import hold_out_schedule
from gpuforest.fit.fitted import Fitted, OutOfBag, Settings, TreeBatch, Tuning
from gpuforest.fit.task import Task, task_of
from gpuforest.io.history import count_scores, describe_history, pack_history, take_history
from gpuforest.io.packing import FORMAT, Reader, field, pack, require, require_support
from gpuforest.io.trees import Layout, pack_forest, pack_targets, take_forest, take_targets
from gpuforest.model.prune import Pruning
from gpuforest.tables import Schema, categories

Header = dict[str, object]

# Pickles of release 0.2.0 find the dates and intervals among their categories under this name. A
# pickle names its estimator first, and importing that imports this module.
sys.modules["gpuforest.tables.levels"] = categories

# The header's keys for the model. "cohorts" are tree batches; "set_features" are categorical ones.
FIELDS = {"criterion", "max_features", "device", "seed", "cohorts", "out_of_bag", "targets"}
# These are left out if unused, so that a release that lacks them can read all other files.
FIELDS |= {"monotonic", "tuning", "boosting", "set_features", "pools", "partition_nodes"}


def _integer(fields: object, name: str, low: int, high: int) -> int:
    """Return the integer `fields[name]`, or raise DamagedError unless it is `low` to `high`."""
    require(low <= (value := field(fields, name, int)) <= high, f"{name} is not {low} to {high}")
    return value


def _amount(fields: object, name: str, high: float = sys.float_info.max) -> float:
    """Return the float `fields[name]`, or raise DamagedError unless it is 0 to `high`."""
    require(0 <= (value := field(fields, name, float)) <= high, f"{name} is not 0 to {high}")
    return value


def describe(fitted: Fitted) -> Header:
    """Return the header fields of a model: what is stored as JSON, under the keys in FIELDS."""
    rare: Header = {} if fitted.forest.signs is None else {"monotonic": True}
    if fitted.forest.pools:
        rare["pools"] = True
    if fitted.tuning:
        rare["tuning"] = dict(zip(Tuning._fields[:2], fitted.tuning, strict=False))
    if fitted.categorical_indices:
        rare["set_features"] = list(fitted.categorical_indices)
    if fitted.partition_nodes is not None:
        rare["partition_nodes"] = True
    if fitted.history:
        rare["boosting"] = describe_history(fitted.history)
    return {
        "criterion": fitted.criterion.name,
        "max_features": fitted.max_features,
        "device": fitted.device,
        "seed": fitted.seed,
        "cohorts": [_describe_tree_batch(tree_batch) for tree_batch in fitted.tree_batches],
        "out_of_bag": fitted.out_of_bag is not None,
        "targets": fitted.targets is not None,
    } | rare


def _describe_tree_batch(tree_batch: TreeBatch) -> Header:
    """Return the header fields that record the data and settings of one fit's trees."""
    fields: Header = {
        "n_rows": tree_batch.n_rows,
        "checksum": tree_batch.checksum,
        "n_draws": tree_batch.bootstrap.n_draws if tree_batch.bootstrap else 0,
        "rotates": tree_batch.rotates,
    }
    if tree_batch.checks_all:
        fields["checks_all"] = True
    if tree_batch.settings:
        fields["settings"] = _describe_settings(tree_batch.settings)
    return fields


def _describe_settings(settings: Settings) -> Header:
    """Return the header fields that record the settings with which trees were grown."""
    rules, pruning = settings.rules, settings.pruning
    return {
        "criterion": rules.criterion.name,
        "max_features": rules.max_features,
        "max_depth": rules.max_depth,
        "min_samples_split": rules.min_samples_split,
        "min_samples_leaf": rules.min_samples_leaf,
        "random_splits": rules.is_random,
        "set_features": list(rules.categorical_indices),
        "min_weight_fraction_leaf": settings.min_weight_fraction,
        "min_impurity_decrease": pruning.min_impurity_decrease,
        "max_leaf_nodes": pruning.max_leaves or 0,
        "ccp_alpha": pruning.ccp_alpha,
        "max_bins": settings.max_bins,
        "balanced_subsample": settings.balance,
    }


def pack_fitted(fitted: Fitted) -> Iterator[bytes]:
    """Yield a model's packed arrays, in the order in which `take_fitted` reads them."""
    yield from pack_forest(fitted.forest)
    for tree_batch in fitted.tree_batches:
        yield pack(tree_batch.seeds)
        if tree_batch.bootstrap:
            yield pack(np.diff(tree_batch.bootstrap.cumulative, prepend=0))
    if fitted.out_of_bag:
        predictions, score = fitted.out_of_bag
        yield from (pack(predictions), pack(float(score) if isinstance(score, Real) else np.nan))
    if fitted.targets:
        yield from pack_targets(fitted.targets)
    if fitted.tuning:
        yield from map(pack, fitted.tuning[2:])
    if fitted.partition_nodes is not None:
        yield pack(fitted.partition_nodes)
    if fitted.history:
        yield from pack_history(fitted.history)


def take_fitted(
    header: Header, reader: Reader, schema: Schema, outputs: Sequence[np.ndarray | None]
) -> Fitted:
    """Return the model whose header `describe` gave, and whose arrays `reader` holds.

    `outputs` has each output's classes, or None for a number. Raises DamagedError if the data is
    invalid, and UnsupportedError if it needs a later release.
    """
    are_valid = len({labels is None for labels in outputs}) == 1 and len(outputs) <= MAX_CLASSES
    require(are_valid, "the outputs are none, too many, or of two kinds")
    take = _take_booster if "boosting" in header else _take_averaged
    fitted = take(header, reader, schema, task_of(outputs))
    reader.finish()
    return fitted


def _shared_fields(header: Header, n_features: int) -> dict[str, Any]:
    """Return the checked fields of `Fitted` that all kinds of model read alike, by name."""
    return {
        "max_features": _integer(header, "max_features", 1, n_features),
        "device": field(header, "device", str),
        "seed": _integer(header, "seed", 0, 2 * OWN_SEEDS - 1),
        "categorical_indices": _take_categorical(header, n_features),
    }


def _take_booster(header: Header, reader: Reader, schema: Schema, task: Task) -> Fitted:
    """Return the booster that a header and the reader's arrays hold."""
    unused = "cohorts", "out_of_bag", "targets", "monotonic", "tuning", "partition_nodes"
    is_plain = field(header, "criterion", str) == NEWTON.name and not any(map(header.get, unused))
    require(is_plain, "a booster has the fields of a forest")
    has_pools, n_features = field(header, "pools", bool, False), schema.n_features
    layout = Layout(n_features, 0, (1,), has_pools=has_pools, n_scores=count_scores(task))
    return Fitted(
        schema=schema,
        task=task,
        forest=take_forest(reader, layout),
        criterion=NEWTON,
        tree_batches=(),
        history=take_history(field(header, "boosting", dict), reader, task, n_features),
        **_shared_fields(header, n_features),
    )


def _take_averaged(header: Header, reader: Reader, schema: Schema, task: Task) -> Fitted:
    """Return the tree or forest that a header and the reader's arrays hold."""
    name = field(header, "criterion", str)
    require_support(name in CRITERIA and CRITERIA[name].grows_trees, f"the criterion {name!r}")
    require(CRITERIA[name].is_for_classes == task.is_for_classes, "the criterion is another task's")
    has_medians = CRITERIA[name].needs_medians
    require(not has_medians or len(task.outputs) == 1, "medians are of one output")
    is_monotonic = field(header, "monotonic", bool, False)
    layout = Layout(schema.n_features, task.n_classes, task.sizes, has_medians, is_monotonic)
    layout = layout._replace(has_pools=field(header, "pools", bool, False))
    forest = take_forest(reader, layout)
    tree_batches = tuple(
        _take_tree_batch(fields, reader, CRITERIA[name], layout)
        for fields in field(header, "cohorts", list)
    )
    n_seeds, n_trees = sum(len(tree_batch.seeds) for tree_batch in tree_batches), len(forest.trees)
    require(n_trees == (n_seeds if tree_batches else 1), f"{n_trees} trees have {n_seeds} seeds")
    out_of_bag = targets = tuning = numbers = None
    if field(header, "out_of_bag", bool):
        require(tree_batches, "there are out-of-bag predictions for no rows")
        n_rows = tree_batches[-1].n_rows
        predictions = reader.take(np.float64, "out-of-bag predictions", n_rows * forest.n_outputs)
        (score,) = reader.take(np.float64, "out-of-bag scores", 1).tolist()
        out_of_bag = OutOfBag(predictions.reshape(n_rows, -1), score)
    if field(header, "targets", bool):
        require(task.sizes == (1,) and not task.is_for_classes, "only a regressor keeps targets")
        targets = take_targets(reader, np.array(forest.n_leaves))
    if "tuning" in header:
        tuning = _take_tuning(header["tuning"], reader, schema.n_features)
    if field(header, "partition_nodes", bool, False):
        numbers = reader.take(np.int64, "partition nodes", 2 * sum(forest.n_leaves) - 1)
        is_each_once = np.array_equal(np.sort(numbers), np.arange(len(numbers)))
        require(n_trees == 1 and is_each_once, "the partition's nodes are not those of one tree")
    return Fitted(
        schema=schema,
        task=task,
        forest=forest,
        criterion=CRITERIA[name],
        tree_batches=tree_batches,
        out_of_bag=out_of_bag,
        targets=targets,
        tuning=tuning,
        partition_nodes=numbers,
        **_shared_fields(header, schema.n_features),
    )


def _take_categorical(fields: object, n_features: int) -> tuple[int, ...]:
    """Return the checked indices of the categorical features that the header `fields` list."""
    indices = field(fields, "set_features", list, [])
    require(all(type(j) is int and 0 <= j < n_features for j in indices), "a set is unknown")
    return tuple(indices)


def _take_tuning(fields: object, reader: Reader, n_features: int) -> Tuning:
    """Return the stored record of the search for max_features and min_samples_split.

    The chosen values come from the header `fields`. The pairs that were tried, and their errors,
    are the reader's next three arrays.
    """
    features = reader.take(np.int64, "tried features")
    return Tuning(
        _integer(fields, "max_features", 1, n_features),
        _integer(fields, "min_samples_split", 2, MAX_ROWS),
        features,
        reader.take(np.int64, "tried sizes", len(features)),
        reader.take(np.float64, "errors of trials", len(features)),
    )


def _take_tree_batch(
    fields: Any, reader: Reader, criterion: Criterion, layout: Layout
) -> TreeBatch:
    """Return the checked record of one call of `fit`: its trees' seeds, sampling and settings.

    It is read from the header `fields` and the reader's next arrays. The settings must suit the
    model's `criterion` and `layout`, which gives its numbers of features, classes and outputs.
    """
    n_rows = _integer(fields, "n_rows", 0, MAX_ROWS)
    seeds, bootstrap, rotates, settings = reader.take(np.uint64, "seeds"), None, False, None
    if n_draws := _integer(fields, "n_draws", 0, MAX_ROWS):
        cumulative = reader.take(np.int64, "draw weights").cumsum()
        # A sum that overflows turns negative.
        is_valid = len(cumulative) == n_rows and cumulative.min() >= 0 and cumulative[-1] > 0
        require(is_valid or not len(cumulative), "the draw weights are invalid")
        bootstrap = Bootstrap(n_rows, n_draws, cumulative)
        rotates = reader.version > 1 and field(fields, "rotates", bool)
        require(
            not rotates or hold_out_schedule.allows_hold_out_schedule(bootstrap),
            "rows take turns, but none is heavy",
        )
    if "settings" in fields:
        settings = _take_settings(fields["settings"], layout.n_features)
        require(_suits(settings, criterion, layout), "some trees' settings do not suit the model")
    checksum = _integer(fields, "checksum", 0, 2**32 - 1)
    checks_all = field(fields, "checks_all", bool, False)
    return TreeBatch(seeds, n_rows, bootstrap, checksum, checks_all, rotates, settings)


def _suits(settings: Settings, criterion: Criterion, layout: Layout) -> bool:
    """Return whether a fit could have added trees with these settings to such a model.

    `criterion` is the model's, and `layout` gives its numbers of classes and outputs.
    """
    rules, own, has_several = settings.rules, settings.rules.criterion, len(layout.sizes) > 1
    kinds = {
        (each.is_for_classes, each.is_centred, each.needs_medians) for each in (own, criterion)
    }
    orders_categories = rules.categorical_indices and not rules.is_random
    return (
        len(kinds) == 1
        and (own.is_for_classes or not settings.balance)
        and (own.has_generic_search or not (rules.categorical_indices or has_several))
        and not (orders_categories and (has_several or layout.n_classes > 2))
    )


def _take_settings(fields: object, n_features: int) -> Settings:
    """Check the header fields that `_describe_settings` wrote, and return their settings."""
    name, balance = field(fields, "criterion", str), field(fields, "balanced_subsample", bool)
    require_support(name in CRITERIA and CRITERIA[name].grows_trees, f"the criterion {name!r}")
    rules = Rules(
        criterion=CRITERIA[name],
        max_features=_integer(fields, "max_features", 1, n_features),
        max_depth=_integer(fields, "max_depth", 1, MAX_ROWS),
        min_samples_split=_integer(fields, "min_samples_split", 2, MAX_ROWS),
        min_samples_leaf=_integer(fields, "min_samples_leaf", 1, MAX_ROWS // 2 + 1),
        min_weight_leaf=0.0,
        is_random=field(fields, "random_splits", bool),
        categorical_indices=_take_categorical(fields, n_features),
    )
    pruning = Pruning(
        min_impurity_decrease=_amount(fields, "min_impurity_decrease"),
        max_leaves=_integer(fields, "max_leaf_nodes", 0, MAX_ROWS) or None,
        ccp_alpha=_amount(fields, "ccp_alpha"),
    )
    fraction = _amount(fields, "min_weight_fraction_leaf", 0.5)
    return Settings(rules, fraction, pruning, _integer(fields, "max_bins", 2, MISSING_BIN), balance)


def pickled_parts(fitted: Fitted) -> tuple[int, Header, bytes, Any]:
    """Return a model as its format, its header, its packed arrays and its other objects.

    From those `unpickle` makes it again. The objects are the schema, the class labels and the
    out-of-bag results. Labels and scores may be any objects, and the estimator shares the
    out-of-bag array, so those are not packed.
    """
    rest = replace(fitted, out_of_bag=None)
    objects = fitted.schema, fitted.task.outputs, fitted.out_of_bag and tuple(fitted.out_of_bag)
    return FORMAT, describe(rest), b"".join(pack_fitted(rest)), objects


def unpickle(version: int, header: Header, data: bytes, objects: Any) -> Fitted:
    """Return the model from its pickled format, header, packed arrays and other objects.

    The objects are the schema, the class labels and the out-of-bag results. Pickles name this
    function, so it keeps its name and its module.
    """
    reader, (schema, outputs, out_of_bag) = Reader(data, version), objects
    fitted = take_fitted(header, reader, schema, outputs)
    return replace(fitted, out_of_bag=out_of_bag and OutOfBag(*out_of_bag))


copyreg.pickle(Fitted, lambda fitted: (unpickle, pickled_parts(fitted)))
