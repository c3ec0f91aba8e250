"""A fitted model as header fields and packed arrays, which files and pickles share."""

import copyreg
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from gpuforest.backends import rota
from gpuforest.backends.protocol import Bootstrap
from gpuforest.backends.sampling import OWN_SEEDS
from gpuforest.core.constants import MAX_CLASSES, MAX_ROWS
from gpuforest.core.criteria import CRITERIA
from gpuforest.fit.fitted import Cohort, Fitted, OutOfBag, Tuning
from gpuforest.fit.task import task_of
from gpuforest.io.packing import FORMAT, DamagedError, Reader, pack, require, require_support
from gpuforest.io.trees import Layout, pack_forest, pack_targets, take_forest, take_targets
from gpuforest.tables import Schema

Header = dict[str, object]
Value = TypeVar("Value")

FIELDS = {"criterion", "max_features", "device", "seed", "cohorts", "out_of_bag", "targets"}
# These are left out if unused, so that other files need no reader of them.
FIELDS |= {"monotonic", "tuning", "set_features"}


def field(fields: object, name: str, kind: type[Value], default: Value | None = None) -> Value:
    """A member of a JSON object that may be anything. Without a default, it must be there."""
    value = fields.get(name, default) if isinstance(fields, dict) else None
    if type(value) is not kind:
        raise DamagedError(f"{name} is absent, or no {kind.__name__}")
    return value


def _integer(fields: object, name: str, low: int, high: int) -> int:
    require(low <= (value := field(fields, name, int)) <= high, f"{name} is not {low} to {high}")
    return value


def describe(fitted: Fitted) -> Header:
    """The header's FIELDS."""
    rare: Header = {} if fitted.forest.signs is None else {"monotonic": True}
    if fitted.tuning:
        rare["tuning"] = dict(zip(Tuning._fields[:2], fitted.tuning, strict=False))
    if fitted.set_features:
        rare["set_features"] = list(fitted.set_features)
    return {
        "criterion": fitted.criterion.name,
        "max_features": fitted.max_features,
        "device": fitted.device,
        "seed": fitted.seed,
        "cohorts": [
            {"n_rows": n_rows, "checksum": checksum}
            | {"n_draws": draws.n_draws if draws else 0, "rotates": bool(draws and draws.rotates)}
            for _, n_rows, draws, checksum in fitted.cohorts
        ],
        "out_of_bag": fitted.out_of_bag is not None,
        "targets": fitted.targets is not None,
    } | rare


def pack_fitted(fitted: Fitted) -> Iterator[bytes]:
    yield from pack_forest(fitted.forest)
    for cohort in fitted.cohorts:
        yield pack(cohort.seeds)
        if cohort.bootstrap:
            yield pack(np.diff(cohort.bootstrap.cumulative, prepend=0))
    if fitted.out_of_bag:
        predictions, score = fitted.out_of_bag
        yield from (pack(predictions), pack(float(score) if isinstance(score, Real) else np.nan))
    if fitted.targets:
        yield from pack_targets(fitted.targets)
    if fitted.tuning:
        yield from map(pack, fitted.tuning[2:])


def take_fitted(
    header: Header, reader: Reader, schema: Schema, outputs: Sequence[np.ndarray | None]
) -> Fitted:
    """The inverse of `describe` and `pack_fitted`."""
    are_valid = len({labels is None for labels in outputs}) == 1 and len(outputs) <= MAX_CLASSES
    require(are_valid, "the outputs are none, too many, or of two kinds")
    task, name = task_of(outputs), field(header, "criterion", str)
    require_support(name in CRITERIA and CRITERIA[name].grows_trees, f"the criterion {name!r}")
    require(CRITERIA[name].is_for_classes == task.is_for_classes, "the criterion is another task's")
    has_medians = CRITERIA[name].needs_medians
    require(not has_medians or len(outputs) == 1, "medians are of one output")
    is_monotonic = field(header, "monotonic", bool, False)
    layout = Layout(schema.n_features, task.n_classes, task.sizes, has_medians, is_monotonic)
    forest = take_forest(reader, layout)
    cohorts = tuple(_take_cohort(fields, reader) for fields in field(header, "cohorts", list))
    n_seeds, n_trees = sum(len(cohort.seeds) for cohort in cohorts), len(forest.trees)
    require(n_trees == (n_seeds if cohorts else 1), f"{n_trees} trees have {n_seeds} seeds")
    out_of_bag = targets = tuning = None
    if field(header, "out_of_bag", bool):
        require(cohorts, "there are out-of-bag predictions for no rows")
        n_rows = cohorts[-1].n_rows
        predictions = reader.take(np.float64, "out-of-bag predictions", n_rows * forest.n_outputs)
        (score,) = reader.take(np.float64, "out-of-bag scores", 1).tolist()
        out_of_bag = OutOfBag(predictions.reshape(n_rows, -1), score)
    if field(header, "targets", bool):
        require(task.sizes == (1,) and not task.is_for_classes, "only a regressor keeps targets")
        targets = take_targets(reader, np.array(forest.n_leaves))
    if "tuning" in header:
        tuning = _take_tuning(header["tuning"], reader, schema.n_features)
    reader.finish()
    sets = field(header, "set_features", list, [])
    require(all(type(j) is int and 0 <= j < schema.n_features for j in sets), "a set is unknown")
    return Fitted(
        schema=schema,
        task=task,
        forest=forest,
        criterion=CRITERIA[name],
        max_features=_integer(header, "max_features", 1, schema.n_features),
        device=field(header, "device", str),
        seed=_integer(header, "seed", 0, 2 * OWN_SEEDS - 1),
        cohorts=cohorts,
        out_of_bag=out_of_bag,
        targets=targets,
        tuning=tuning,
        set_features=tuple(sets),
    )


def _take_tuning(fields: object, reader: Reader, n_features: int) -> Tuning:
    features = reader.take(np.int64, "tried features")
    return Tuning(
        _integer(fields, "max_features", 1, n_features),
        _integer(fields, "min_samples_split", 2, MAX_ROWS),
        features,
        reader.take(np.int64, "tried sizes", len(features)),
        reader.take(np.float64, "errors of trials", len(features)),
    )


def _take_cohort(fields: object, reader: Reader) -> Cohort:
    n_rows = _integer(fields, "n_rows", 0, MAX_ROWS)
    seeds, bootstrap = reader.take(np.uint64, "seeds"), None
    if n_draws := _integer(fields, "n_draws", 0, MAX_ROWS):
        steps = reader.take(np.int64, "draw weights")
        cumulative = steps.cumsum()
        # A sum that overflows turns negative.
        is_valid = len(cumulative) == n_rows and cumulative.min() >= 0 and cumulative[-1] > 0
        require(is_valid or not len(cumulative), "the draw weights are invalid")
        rotates = reader.version > 1 and field(fields, "rotates", bool)
        bootstrap = Bootstrap(n_rows, n_draws, cumulative, rotates)
        is_needed = rota.is_needed(bootstrap, int(steps.max(initial=1)))
        require(is_needed or not rotates, "rows take turns, but none is heavy")
    return Cohort(seeds, n_rows, bootstrap, _integer(fields, "checksum", 0, 2**32 - 1))


def _reduce(fitted: Fitted) -> tuple[Callable[..., Fitted], tuple[object, ...]]:
    """Labels and scores may be any objects, and the estimator shares the out-of-bag array."""
    rest = replace(fitted, out_of_bag=None)
    objects = fitted.schema, fitted.task.outputs, fitted.out_of_bag and tuple(fitted.out_of_bag)
    return unpickle, (FORMAT, describe(rest), b"".join(pack_fitted(rest)), objects)


def unpickle(version: int, header: Header, data: bytes, objects: Any) -> Fitted:
    """Pickles name this function, so it keeps its name and place."""
    reader, (schema, outputs, out_of_bag) = Reader(data, version), objects
    fitted = take_fitted(header, reader, schema, outputs)
    return replace(fitted, out_of_bag=out_of_bag and OutOfBag(*out_of_bag))


copyreg.pickle(Fitted, _reduce)
