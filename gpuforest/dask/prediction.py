"""Lazy predictions for a Dask frame or array, a partition at a time."""

import contextvars
import copy
import sys
import uuid
from typing import Any

import dask
import dask.array as da
import distributed
import numpy as np
from numpy.typing import NDArray

from gpuforest.dask.partitions import by_rows
from gpuforest.estimators.base import BaseTrees, Classifier
from gpuforest.tables import messages, to_host
from gpuforest.tables.native import is_a


def predict(model: BaseTrees, X: Any) -> Any:
    """`model.predict`, lazily: a series with the index of a Dask frame, or an array for one."""
    return _by_partition(model, X, "predict")


def predict_proba(model: Classifier, X: Any) -> Any:
    """`model.predict_proba`, lazily: a frame with a column for each class, or an array."""
    if isinstance(model, BaseTrees) and not isinstance(model, Classifier):
        raise TypeError(f"predict_proba needs a classifier, not {type(model).__name__}.")
    return _by_partition(model, X, "predict_proba")


def _by_partition(model: BaseTrees, X: Any, method: str) -> Any:
    if not isinstance(model, BaseTrees):
        raise TypeError(f"model must be a gpuforest tree or forest, not {type(model).__name__}.")
    model._fitted  # noqa: B018 - raises before a fit.
    X = by_rows(X, "X")
    # A copy shares the trees, but not a later fit. Dask runs a partition on each thread.
    model = copy.copy(model)
    model.n_jobs = 1
    # One node of the graph: a worker fetches it once, and Dask can restore it if that dies.
    node = dask.delayed(model, name=f"gpuforest-model-{uuid.uuid4().hex}", traverse=False)
    if isinstance(X, da.Array):
        empty = _predict_array(np.empty((0, 0)), model, method)
        layout: Any = {"drop_axis": 1}
        if empty.ndim == 2:
            layout = {"chunks": (X.chunks[0], empty.shape[1:])}
        return X.map_blocks(_predict_array, node, method, meta=empty, dtype=empty.dtype, **layout)
    meta = _predict_frame(X._meta, model, method)
    return X.map_partitions(_predict_frame, node, method, meta=meta, enforce_metadata=False)


def _predict(part: Any, model: BaseTrees, method: str) -> Any:
    """On the partition's GPU, if it has one and the result is numbers."""
    if len(part):
        context = contextvars.copy_context()
        context.run(messages.deliver.set, distributed.warn)
        return context.run(getattr(model, method), part)
    classes = model._fitted.classes
    if classes is None:
        return np.empty(0)
    return classes[:0] if method == "predict" else np.empty((0, len(classes)))


def _predict_array(part: Any, model: BaseTrees, method: str) -> NDArray[Any]:
    return to_host(_predict(part, model, method))


def _predict_frame(part: Any, model: BaseTrees, method: str) -> Any:
    """A frame or series of the partition's own library, pandas or cuDF."""
    import pandas as pd

    values = _predict(part, model, method)
    cudf = sys.modules["cudf"] if is_a(part, "cudf", "DataFrame") else None
    library = cudf if cudf and not isinstance(values, np.ndarray) else pd
    if values.ndim == 2:
        result = library.DataFrame(values, columns=pd.Index(model._fitted.classes))
    else:
        dtype = object if values.dtype.kind in "OUS" else None  # The same in an empty partition.
        result = library.Series(values, dtype=dtype, name="prediction")
    if cudf and library is pd:
        result = cudf.from_pandas(result)
    result.index = part.index
    return result
