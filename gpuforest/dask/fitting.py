"""Fit an estimator on a cluster, in the way that suits its table."""

from contextlib import closing
from typing import Any

from dask.base import is_dask_collection
from distributed import Client, get_client

from gpuforest.dask import replicated, sharded
from gpuforest.dask.worker_pool import WorkerPool
from gpuforest.estimators.averaging import request_of
from gpuforest.estimators.base import Estimator, adopt
from gpuforest.estimators.docstrings import documented


@documented
def fit(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    client: Client | None = None,
    shard_rows: int | None = None,
) -> Estimator:
    """Fit an estimator on a cluster. If that fails or is interrupted, it stays as it was.

    If X is in memory, each worker gets a copy, and the result is that of `estimator.fit`, bit for
    bit. If X is a Dask frame or array, its rows are shuffled into shards, and each tree sees
    one shard. `oob_score`, `keep_targets` and `warm_start` are then refused.

    Parameters
    ----------
    estimator : tree or forest
        Not a booster. Each worker resolves its `device` and `n_jobs` for itself.
    X : table or Dask collection of shape (n_rows, n_features)
        Anything that `estimator.fit` takes, or a Dask frame or array. In that case, y and
        sample_weight are Dask series or arrays with the same partitions.
    $y
    $sample_weight
    client : distributed.Client or None, default=None
        The cluster. None is the current client.
    shard_rows : int or None, default=None
        The most rows in a shard of a Dask table. None is 2**26 cells' worth, kept from 4,096 to
        4,194,304 rows. There may be no more shards than trees.

    Returns
    -------
    estimator
        The same one, fitted. It is an ordinary model that needs no cluster.

    Examples
    --------
    >>> import gpuforest.dask
    >>> from dask.distributed import Client
    >>> X, y = [[0], [1], [2], [7], [8], [9]], [10, 10, 10, 20, 20, 20]
    >>> model = gpuforest.RandomForestRegressor(3, random_state=0)
    >>> with Client(processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None):
    ...     gpuforest.dask.fit(model, X, y).predict([[0], [9]])
    array([10., 20.])
    """
    request = request_of(estimator, X, y, sample_weight)
    if shard_rows is not None and not is_dask_collection(X):
        raise ValueError(
            f"shard_rows={shard_rows!r} applies to a Dask frame or array, but X is in memory, "
            "where every tree draws from all rows. Leave it out; max_samples limits a tree's rows."
        )
    if client is None:
        try:
            client = get_client()
        except ValueError:
            raise ValueError(
                "There is no Dask client. Start one with dask.distributed.Client(), or pass client."
            ) from None
    if client.asynchronous:
        raise ValueError("fit blocks until it is done. Pass a Client with asynchronous=False.")
    with closing(WorkerPool(client)) as pool:
        if is_dask_collection(X):
            fitted = sharded.fit(pool, request, shard_rows)
        else:
            y, sample_weight = (
                client.compute(vector, sync=True) if is_dask_collection(vector) else vector
                for vector in (y, sample_weight)
            )
            fitted = replicated.fit(pool, request._replace(y=y, sample_weight=sample_weight))
    return adopt(estimator, fitted)
