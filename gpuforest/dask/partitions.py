"""A Dask table as aligned partitions, and what a first pass over them learns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.core import flatten
from numpy.typing import NDArray

from gpuforest import tables
from gpuforest.dask.crew import Crew

_ALIGN = (
    "Take them from one Dask frame, and filter that before you select its columns; "
    "or give arrays the same chunks of rows with rechunk."
)


class Vectors(NamedTuple):
    """What comes with the rows of one partition."""

    classes: NDArray[Any] | None  # Those in this partition. None for regression.
    y: NDArray[np.float64]  # Targets, or positions in `classes`.
    weights: NDArray[np.float64] | None


class _Report(NamedTuple):
    survey: tables.Survey
    classes: NDArray[Any] | None = None
    counts: Any = None  # The rows of each class, or of the whole partition for regression.
    weights: Any = None  # And their weight.


class Census(NamedTuple):
    """What all partitions agree on."""

    schema: tables.Schema
    starts: list[int]  # Each partition's first row, and last the number of rows.
    classes: NDArray[Any] | None
    counts: NDArray[np.float64]  # The rows of each class, or of the whole table for regression.
    weights: NDArray[np.float64]  # And their weight.


def by_rows(collection: Any, name: str) -> Any:
    """A Dask frame, series or array, each of whose partitions holds whole rows."""
    if isinstance(collection, da.Array) and collection.ndim in (1, 2):
        is_cut = collection.ndim == 2 and collection.numblocks[1] > 1
        collection = collection.rechunk({1: -1}) if is_cut else collection
    elif not (is_dask_collection(collection) and getattr(collection, "ndim", 0) in (1, 2)):
        raise TypeError(
            f"{name} must be a Dask {'frame' if name == 'X' else 'series'} or array, with rows and "
            f"at most two dimensions, but it is {type(collection).__name__}. "
            + ("" if name == "X" else "X is a Dask collection, so it needs the partitions of X.")
        )
    if name == "X" and collection.ndim == 1:
        raise ValueError("X has one dimension. Use to_frame() or X[:, None] for a single feature.")
    return collection


class Partitions:
    """X, y and perhaps sample_weight, as one graph."""

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        given = {"X": X, "y": y}
        if sample_weight is not None:
            given["sample_weight"] = sample_weight
        # Not optimized: on its own, each would join Parquet files by its share of the columns,
        # and repeat a shuffle, so that their rows would no longer match.
        self._graph: dict[Any, Any] = {}
        keys: list[list[Any]] = []
        for name, collection in given.items():
            collection = by_rows(collection, name)
            self._graph.update(collection.__dask_graph__())
            keys.append(list(flatten(collection.__dask_keys__())))
            if len(keys[-1]) != len(keys[0]):
                raise ValueError(
                    f"The partitions of X and {name} are not aligned: X has {len(keys[0])} "
                    f"partitions, but {name} has {len(keys[-1])}. {_ALIGN}"
                )
        self._keys = list(zip(*keys, strict=True))

    def map(
        self, name: str, function: Callable[..., Any], shared: Any
    ) -> tuple[dict[Any, Any], list[Any]]:
        """The graph and keys of function(index, shared, X, y[, weights]) for each partition."""
        tasks = {
            (name, index): (partial(function, index), f"shared-{name}", *keys)
            for index, keys in enumerate(self._keys)
        }
        return self._graph | tasks | {f"shared-{name}": shared}, list(tasks)


@contextmanager
def blaming(index: int) -> Iterator[None]:
    """Errors count rows from the start of a partition, so say which one."""
    try:
        yield
    except ValueError as error:
        error.args = (f"In partition {index}: {error}",)
        raise


def read_vectors(n_rows: int, classifier: bool, y: Any, weights: Any) -> Vectors:
    for name, vector in (("y", y), ("sample_weight", weights)):
        if vector is not None and len(vector) != n_rows:
            raise ValueError(
                f"X and {name} are not aligned: X has {n_rows} rows, but {name} has "
                f"{len(vector)}. {_ALIGN}"
            )
    if not n_rows:
        return Vectors(None, np.empty(0), None)
    classes, y = tables.as_labels(y, n_rows) if classifier else (None, tables.as_targets(y, n_rows))
    return Vectors(classes, y, tables.as_weights(weights, n_rows, is_part=True))


def _report(index: int, classifier: bool, X: Any, y: Any, weights: Any = None) -> _Report:
    with blaming(index):
        vectors = read_vectors(len(X), classifier, y, weights)
        if not len(X):
            return _Report(tables.Survey(0, None, ()))
        codes = vectors.y.astype(np.intp) if classifier else np.zeros(len(X), np.intp)
        totals = np.bincount(codes), np.bincount(codes, vectors.weights)
        return _Report(tables.survey(X), vectors.classes, *totals)


def take_census(crew: Crew, partitions: Partitions, classifier: bool) -> Census:
    futures = crew.compute(*partitions.map(f"survey-{crew.token}", _report, classifier))
    reports: list[Any] = crew.client.gather(futures)
    schema = tables.merge_surveys(report.survey for report in reports)
    starts = np.cumsum([0, *(report.survey.n_rows for report in reports)]).tolist()
    reports = [report for report in reports if report.survey.n_rows]
    classes, codes = None, np.zeros(len(reports), np.intp)
    if classifier:
        classes, codes = tables.join_classes([report.classes for report in reports])
    counts, weights = (
        np.bincount(codes, np.concatenate(parts)).astype(np.float64)
        for parts in zip(*((report.counts, report.weights) for report in reports), strict=True)
    )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    return Census(schema, starts, classes, counts, weights)
