"""Lazy predictions for a Dask frame or array, a partition at a time."""

import contextvars
import copy
import sys
import uuid
from collections.abc import Sized
from typing import Any

import dask
import dask.array as da
import distributed
import numpy as np

from gpuforest.core.arrays import Array
from gpuforest.dask.partitions import by_rows
from gpuforest.estimators.base import BaseModel, fitted_of
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.predicting import BaseClassifier, BaseRegressor
from gpuforest.fit.task import SeveralOutputs
from gpuforest.tables import messages, to_host
from gpuforest.tables.native import is_a


@documented
def predict(model: BaseModel, X: Any) -> Any:
    """Return `model.predict` as a lazy Dask collection, computed a partition at a time.

    Parameters
    ----------
    $model
    X : Dask frame or array of shape (n_rows, n_features)
        Rows with the columns of the fit.

    Returns
    -------
    Dask series or array of shape (n_rows,)
        For a frame, a series with its index.

    Examples
    --------
    $regressor
    >>> import dask.array, gpuforest.dask
    >>> gpuforest.dask.predict(model, dask.array.asarray([[0], [9]])).compute()
    array([10., 20.])
    """
    return _by_partition(model, X, "predict")


@documented
def predict_proba(model: BaseClassifier, X: Any) -> Any:
    """Return `model.predict_proba` as a lazy Dask collection, computed a partition at a time.

    Parameters
    ----------
    model : tree, forest or booster
        A fitted gpuforest classifier.
    X : Dask frame or array of shape (n_rows, n_features)
        Rows with the columns of the fit.

    Returns
    -------
    Dask frame or array of shape (n_rows, n_classes)
        For a frame, a frame with its index and a column for each label.

    Examples
    --------
    $classifier
    >>> import dask.array, gpuforest.dask
    >>> gpuforest.dask.predict_proba(model, dask.array.asarray([[9]])).compute()
    array([[0., 1.]])
    """
    if isinstance(model, BaseRegressor):
        raise TypeError(f"predict_proba needs a classifier, not {type(model).__name__}.")
    if len(fitted_of(model).task.outputs) > 1:
        raise TypeError(
            "predict_proba gives a list for a model of several outputs, which no Dask collection "
            "holds. Map model.predict_proba over the partitions yourself, or use predict."
        )
    return _by_partition(model, X, "predict_proba")


def _by_partition(model: BaseModel, X: Any, method: str) -> object:
    """Return the lazy Dask collection of the model's `method` applied to each partition of X."""
    fitted_of(model)  # Raises now, and not on a worker.
    X = by_rows(X, "X")
    # A copy shares the trees, but not a later fit. Dask runs a partition on each thread.
    model = copy.copy(model)
    model.n_jobs = 1
    # One node of the graph: a worker fetches it once, and Dask can restore it if that dies.
    node = dask.delayed(model, name=f"gpuforest-model-{uuid.uuid4().hex}", traverse=False)
    if isinstance(X, da.Array):
        empty = _predict_array(np.empty((0, 0)), model, method)
        layout = {"chunks": (X.chunks[0], empty.shape[1:])} if empty.ndim == 2 else {"drop_axis": 1}
        return X.map_blocks(_predict_array, node, method, meta=empty, dtype=empty.dtype, **layout)
    meta = _predict_frame(X._meta, model, method)
    return X.map_partitions(_predict_frame, node, method, meta=meta, enforce_metadata=False)


def _predict(partition: Sized, model: BaseModel, method: str) -> Array:
    """Return the model's `method` applied to one partition, which may have no rows.

    The result is on the partition's GPU, if it has one and the result is numbers. Warnings are
    forwarded to the client.
    """
    if len(partition):
        context = contextvars.copy_context()
        context.run(messages.deliver.set, distributed.warn)
        return context.run(getattr(model, method), partition)
    task = fitted_of(model).task  # Without classes, the empty array is one of floats.
    if isinstance(task, SeveralOutputs):
        return task.labels_at(np.empty((0, len(task.outputs)), np.intp))
    return task.classes[:0] if method == "predict" else np.empty((0, task.n_classes))


def _predict_array(partition: Sized, model: BaseModel, method: str) -> np.ndarray:
    return to_host(_predict(partition, model, method))


def _predict_frame(partition: Any, model: BaseModel, method: str) -> object:
    """Return one partition's predictions with its index, in its own library: pandas or cuDF."""
    import pandas as pd

    values = _predict(partition, model, method)
    cudf = sys.modules["cudf"] if is_a(partition, "cudf", "DataFrame") else None
    library = cudf if cudf and not isinstance(values, np.ndarray) else pd
    dtype = object if values.dtype.kind in "OUS" else None  # The same in an empty partition.
    if method == "predict_proba":
        result = library.DataFrame(values, columns=pd.Index(fitted_of(model).task.classes))
    elif values.ndim == 2:
        result = library.DataFrame(values, dtype=dtype)
    else:
        result = library.Series(values, dtype=dtype, name="prediction")
    if cudf and library is pd:
        result = cudf.from_pandas(result)
    result.index = partition.index
    return result
