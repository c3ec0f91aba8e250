"""Fit an estimator on a cluster, in the way that suits its table."""

from contextlib import closing
from typing import Any, TypeVar

from dask.base import is_dask_collection
from distributed import Client, get_client

from gpuforest.dask import replicated, sharded
from gpuforest.dask.crew import Crew
from gpuforest.estimators.base import BaseTrees

Estimator = TypeVar("Estimator", bound=BaseTrees)


def fit(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    client: Client | None = None,
    shard_rows: int | None = None,
) -> Estimator:
    """Fit a gpuforest estimator on the workers of `client` (by default, the current one).

    If X is in memory, each worker gets a copy, and the result is that of `estimator.fit`, bit for
    bit. If X is a Dask frame or array, its rows are dealt into random shards of at most
    `shard_rows` rows, and each tree sees one shard. y and sample_weight are then Dask series or
    arrays with the partitions of X.

    Returns the estimator. If the fit fails or is interrupted, it stays as it was.
    """
    if not isinstance(estimator, BaseTrees):
        raise TypeError(
            f"estimator must be a gpuforest tree or forest, not {type(estimator).__module__}."
            f"{type(estimator).__name__}. Import its class from gpuforest, and pass an instance."
        )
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
    with closing(Crew(client)) as crew:
        if is_dask_collection(X):
            fitted = sharded.fit(crew, estimator, X, y, sample_weight, shard_rows)
        else:
            y, sample_weight = (
                client.compute(vector, sync=True) if is_dask_collection(vector) else vector
                for vector in (y, sample_weight)
            )
            fitted = replicated.fit(crew, estimator, X, y, sample_weight)
    return estimator._adopt(fitted)
