"""Out-of-bag permutation importances: checking the data, and making sums of errors into means."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from gpuforest import tables
from gpuforest.backends import sampling
from gpuforest.backends.cuda import driver
from gpuforest.backends.protocol import Bootstrap, Scoring
from gpuforest.core.arrays import Array, DeviceArray, Floats, unit_for
from gpuforest.core.constants import LEAST_WEIGHT, MAX_MAGNITUDE, SUM_BITS
from gpuforest.explain.groups import names_and_layers
from gpuforest.explain.query import Query
from gpuforest.fit import witnesses
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.job import seed_of
from gpuforest.fit.parameters import RandomState
from gpuforest.fit.task import Task, kind_of, require_outputs

_WITNESS_TREES = 8
_OTHER_DATA = (
    "oob_importances needs the rows of the fit, in their order, since it is by their numbers that "
    "it knows which a tree did not draw. But {}. For other rows, use "
    "sklearn.inspection.permutation_importance."
)


class _Bounded(NamedTuple):
    values: Array
    low: float
    high: float


def bootstrap_of(fitted: Fitted) -> Bootstrap:
    """Raises unless all trees drew from one table in one way."""
    if len(fitted.cohorts) > 1:
        cause = "a warm start gave some trees other rows, weights or max_samples"
    elif not fitted.cohorts[0].n_rows:
        cause = "each tree saw one shard of a Dask collection"
    elif (bootstrap := fitted.cohorts[0].bootstrap) is None:
        cause = "the forest was fitted with bootstrap=False. Fit it with bootstrap=True"
    else:
        return bootstrap
    raise ValueError(f"oob_importances needs the rows that each tree did not draw, but {cause}.")


def oob_importances(
    fitted: Fitted, query: Query, y: object, weights: object, groups: object, seed: RandomState
) -> Bunch:
    bootstrap, (_, predictor, matrix, _) = bootstrap_of(fitted), query
    names, layers = names_and_layers(groups, fitted.schema)
    if matrix.shape[0] != bootstrap.n_rows:
        raise ValueError(_OTHER_DATA.format(f"X has {matrix.shape[0]}, not {bootstrap.n_rows}"))
    scoring = _scoring(fitted.task, y, weights, bootstrap.n_rows, predictor.name != "cpu")
    if witnesses.checksum(scoring.y) != fitted.cohorts[0].checksum:
        raise ValueError(_OTHER_DATA.format("y is not the one of the fit"))
    if not witnesses.fill_their_leaves(fitted, predictor, matrix, _WITNESS_TREES):
        raise ValueError(_OTHER_DATA.format("the rows of X do not reach the leaves that they did"))
    keys = sampling.tree_seeds(~seed_of(seed, None), 0, len(fitted.seeds))
    rises = np.empty((len(names), len(keys)))
    for layer in layers:
        own = scoring._replace(group_of=layer.group_of, n_groups=len(layer.groups))
        words = predictor.rises(matrix, bootstrap, fitted.seeds, keys, own)
        sums = (words[..., 0] + words[..., 1] / scoring.scale).T  # By group and tree.
        rises[layer.groups] = sums[:-1] / np.where(sums[-1] > 0, sums[-1], np.nan)
    return _summary(rises / len(fitted.task.outputs), scoring.y_unit, names)


def _summary(rises: Floats, unit: float, names: list[object]) -> Bunch:
    scored = rises[:, ~np.isnan(rises[0])]
    if not scored.size:
        raise ValueError("Every tree drew every row that has weight. Use more trees or rows.")
    mean, std, each = (own / unit / unit for own in (scored.mean(1), scored.std(1), rises))
    return Bunch(importances_mean=mean, importances_std=std, importances=each, names=names)


def _scoring(task: Task, y: object, given: object, n_rows: int, on_gpu: bool) -> Scoring:
    """Of no groups. A GPU's arrays stay there, unless they are unsound: the host tells how."""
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
        targets = _of_weighty(targets, weights.values)
    return Scoring(
        y=targets.values,
        is_for_classes=task.is_for_classes,
        y_unit=1.0 if task.is_for_classes else unit_for(targets.high - targets.low),
        weights=weights.values if weights else np.empty(0),
        weight_unit=unit_for(weights.high) if weights else 1.0,
        scale=2.0 ** (SUM_BITS - (2 * n_rows * len(task.outputs)).bit_length()),
    )


def _of_weighty(y: _Bounded, weights: Array) -> _Bounded:
    """With the bounds of the rows that have weight. The others may hold a fill value."""
    if isinstance(y.values, np.ndarray) and isinstance(weights, np.ndarray):
        some = y.values[weights > 0]
        return _Bounded(y.values, some.min(), some.max())
    from gpuforest.backends.cuda.training import bounds_of_weighty

    return _Bounded(y.values, *bounds_of_weighty(y.values, weights))


def _on_device(given: object, shapes: list[tuple[int, ...]]) -> DeviceArray | None:
    """As a matrix of float64, if it is numbers of one of those shapes."""
    if not driver.is_device_array(given) or getattr(given, "hasnans", False):  # As cuDF tells.
        return None
    array = driver.as_device_array(given)
    if array.dtype.kind not in "biuf" or array.shape not in shapes:
        return None
    return driver.astype(array, np.float64).reshape((len(array), -1))


def _device_weights(given: object, n_rows: int) -> _Bounded | None:
    if (array := _on_device(given, [(n_rows,)])) is None:
        return None
    low, high = driver.extremes(array)
    is_sound = low >= 0 and LEAST_WEIGHT <= high <= MAX_MAGNITUDE
    return _Bounded(array, low, high) if is_sound else None


def _device_targets(task: Task, y: object, n_rows: int) -> _Bounded | None:
    shapes = [(n_rows, len(task.outputs)), *[(n_rows,)] * (len(task.outputs) == 1)]
    labels = [part.classes for part in task.parts if task.is_for_classes]
    are_exact = all(own.dtype.kind in "biuf" and abs(own * 1.0).max() < 2**53 for own in labels)
    if not are_exact or (array := _on_device(y, shapes)) is None:
        return None
    if labels:
        from gpuforest.backends.cuda.training import code_labels

        array = code_labels(array, [own.astype(np.float64) for own in labels])
    low, high = driver.extremes(array)
    return _Bounded(array, low, high) if -MAX_MAGNITUDE <= low <= high <= MAX_MAGNITUDE else None
