"""A Dask table as aligned partitions, and what a first pass over them learns."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.core import flatten
from dask.typing import Key

from gpuforest import tables
from gpuforest.core.arrays import Floats
from gpuforest.dask.worker_pool import WorkerPool
from gpuforest.fit.job import regrows_forest_tree
from gpuforest.fit.parameters.class_weight import class_totals, row_factors, weightless_classes
from gpuforest.fit.parameters.record import ClassWeightParameter, Parameters
from gpuforest.fit.task import Task, TaskType, require_outputs
from gpuforest.tables.categorical_features import named_features

_ALIGN = (
    "Take them from one Dask frame, and filter that before you select its columns; "
    "or give arrays the same chunks of rows with rechunk."
)


@dataclass(frozen=True)
class _RowRules:
    """How a partition's y is read, and which of its classes have no weight."""

    task_type: TaskType
    class_weight: ClassWeightParameter
    counts_every_row: bool  # Whether rows of weight zero add categories all the same.


class _Report(NamedTuple):
    """What the first pass learns from one partition."""

    survey: tables.Survey
    task: Task
    totals: Floats  # The rows of each stratum, and their weight: (2, n_strata).


class Census(NamedTuple):
    """What the first pass over all partitions learns of the whole table.

    A *stratum* is a class. In regression, all rows are in one stratum.
    """

    schema: tables.Schema
    starts: list[int]  # Each partition's first row, and last the number of rows.
    task: Task
    counts: Floats  # The rows of each stratum.
    weights: Floats  # And their weight.


def by_rows(collection: Any, name: str) -> Any:
    """Check a Dask frame, series or array, and return it with whole rows in each partition."""
    if isinstance(collection, da.Array) and collection.ndim in (1, 2):
        is_split = collection.ndim == 2 and collection.numblocks[1] > 1
        collection = collection.rechunk({1: -1}) if is_split else collection
    elif not (is_dask_collection(collection) and getattr(collection, "ndim", 0) in (1, 2)):
        raise TypeError(
            f"{name} must be a Dask {'frame' if name == 'X' else 'series'} or array, with rows and "
            f"at most two dimensions, but it is {type(collection).__name__}. "
            + ("" if name == "X" else "X is a Dask collection, so it needs the partitions of X.")
        )
    if name == "X" and collection.ndim == 1:
        raise ValueError("X has one dimension. Use to_frame() or X[:, None] for a single feature.")
    return collection


class DaskTable:
    """X, y and perhaps sample_weight, as one graph."""

    def __init__(self, X: object, y: object, weights: object) -> None:
        """Merge the Dask graphs of X, y and any weights, and pair up their partitions' keys.

        Raises ValueError if their numbers of partitions differ.
        """
        given = {"X": X, "y": y} | ({} if weights is None else {"sample_weight": weights})
        # Not optimized: on its own, each would join Parquet files by the size of its own columns,
        # and repeat a shuffle, so that their rows would no longer match.
        self._graph: dict[Key, object] = {}
        keys: list[list[Key]] = []
        for name, value in given.items():
            collection = by_rows(value, name)
            self._graph.update(collection.__dask_graph__())
            keys.append(list(flatten(collection.__dask_keys__())))
            if len(keys[-1]) != len(keys[0]):
                raise ValueError(
                    f"The partitions of X and {name} are not aligned: X has {len(keys[0])} "
                    f"partitions, but {name} has {len(keys[-1])}. {_ALIGN}"
                )
        self._keys = list(zip(*keys, strict=True))

    def map(
        self, name: str, function: Callable[..., object], shared: object
    ) -> tuple[dict[Key, object], list[Key]]:
        """Return a graph that calls `function` on each partition, and the keys of those calls.

        Each call is function(index, shared, X, y), with the weights after y if there are any.
        """
        tasks: dict[Key, object] = {
            (name, index): (partial(function, index), f"shared-{name}", *keys)
            for index, keys in enumerate(self._keys)
        }
        return self._graph | tasks | {f"shared-{name}": shared}, list(tasks)


@contextmanager
def blaming(index: int) -> Iterator[None]:
    """Add the partition's index to a ValueError of the block, whose row numbers are within it."""
    try:
        yield
    except ValueError as error:
        error.args = (f"In partition {index}: {error}",)
        raise


def read_vectors(
    task_type: TaskType, n_rows: int, y: Sized, weights: Sized | None
) -> tuple[Task, Floats, Floats | None]:
    """Check one partition's y and weights, and return its task, its targets and its weights.

    The task says what is predicted: numbers, or which classes. Classes are numbered among those of
    this partition alone.
    """
    for name, vector in (("y", y), ("sample_weight", weights)):
        if vector is not None and len(vector) != n_rows:
            raise ValueError(
                f"X and {name} are not aligned: X has {n_rows} rows, but {name} has "
                f"{len(vector)}. {_ALIGN}"
            )
    if not n_rows:
        return task_type(), np.empty(0), None
    return *task_type.read(y, n_rows), tables.as_weights(weights, n_rows, is_part=True)


def _report(
    index: int, rules: _RowRules, X: Sized, y: Sized, weights: Sized | None = None
) -> _Report:
    """Summarize the partition `index` on a worker, for the first pass over a Dask table.

    The result has a summary of each column, the task (what is predicted: numbers, or which
    classes), and the row count and weight of each class. In regression, all rows count as one
    class.
    """
    with blaming(index):
        task, y, weights = read_vectors(rules.task_type, len(X), y, weights)
        totals = np.array([class_totals(task.strata(y), each) for each in (None, weights)], float)
        if not len(X):
            return _Report(tables.Survey(0, None, ()), task, totals)
        factors = np.where(weightless_classes(rules.class_weight, task), 0.0, 1.0)
        has_weight = row_factors(factors, task.strata(y)) > 0
        has_weight &= weights is None or weights > 0
        counts_every_row = rules.counts_every_row or has_weight.all()
        return _Report(tables.survey(X, None if counts_every_row else has_weight), task, totals)


def _merged_schema(surveys: list[tables.Survey], categorical_features: object) -> tables.Schema:
    """Return the encodings of the table's columns, given a summary of each partition.

    Text in the columns that `categorical_features` names is read as categories.
    """
    first = next((survey for survey in surveys if survey.n_rows), None)
    named = first and named_features(categorical_features, first.labels, len(first.summaries))
    return tables.merge_surveys(surveys, named or ())


def take_census(pool: WorkerPool, table: DaskTable, parameters: Parameters) -> Census:
    """Read every partition once on the workers, and return what holds for the whole table.

    That is the columns' encodings, each partition's first row, what is predicted, and the row count
    and weight of each class. In regression, all rows count as one class.
    """
    rules = _RowRules(
        parameters.task_type, parameters.class_weight, regrows_forest_tree(parameters.random_state)
    )
    futures = pool.compute(*table.map(f"survey-{pool.token}", _report, rules))
    reports: list[_Report] = pool.client.gather(futures)
    schema = _merged_schema([report.survey for report in reports], parameters.categorical_features)
    starts = np.cumsum([0, *(report.survey.n_rows for report in reports)]).tolist()
    reports = [report for report in reports if report.survey.n_rows]
    for report in reports:
        require_outputs(report.task, len(reports[0].task.outputs), "its first partition")
    task, strata = reports[0].task.join([report.task for report in reports])
    totals = np.hstack([report.totals for report in reports])
    counts, weights = (np.bincount(strata, each).astype(np.float64) for each in totals)
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    return Census(schema, starts, task, counts, weights)
