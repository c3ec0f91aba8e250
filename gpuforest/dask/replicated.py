"""Fit on a table in memory: each worker holds all of it, and grows ranges of trees."""

import asyncio
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Future, get_worker
from numpy.typing import NDArray

from gpuforest.backends import select
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.dask import growing
from gpuforest.dask.crew import Crew
from gpuforest.estimators.base import BaseTrees
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.job import Grown, Job, assemble, with_out_of_bag
from gpuforest.fit.leaf_targets import with_targets
from gpuforest.fit.trainer import Grower
from gpuforest.tables import to_host

# Quantized tables on a worker, by the name of their parcel. They stay out of Dask's own store,
# which would spill them or copy them between workers, though they may be on a GPU.
_growers: dict[str, Grower] = {}


class _Parcel:
    """Carries a job to a worker. Emptied there, it stays as the lease on the job's grower."""

    def __init__(self, job: Job) -> None:
        self.job: Job | None = job


def fit(crew: Crew, estimator: BaseTrees, X: Any, y: Any, sample_weight: Any) -> Fitted:
    job, earlier = estimator._prepare(X, y, sample_weight), estimator._earlier
    job = job._replace(matrix=to_host(job.matrix))
    if job.start == job.stop:
        warnings.warn(
            "Warm-start fitting without increasing n_estimators does not fit new trees.",
            stacklevel=3,
        )

    def submit(address: str, function: Callable[..., Any], *arguments: Any) -> Future:
        parcel = crew.place("job", _Parcel(job), address)
        # As bytes, or Dask would replace the key with its value.
        name = str(parcel.key).encode()
        return crew.submit(function, parcel, name, *arguments, workers=[address])

    numbers = range(job.start, job.stop)
    results = crew.share(numbers, lambda address, run: submit(address, _grow, run))
    grown = growing.collect(results, len(numbers), getattr(estimator, "verbose", 0))
    if earlier and not grown.trees:
        grown = grown._replace(device=earlier.device)
    fitted = assemble(job, grown, earlier)

    if scorer := getattr(estimator, "oob_score", False):
        n_rows = len(job.matrix)
        n_spans = min(len(crew.workers()), n_rows)
        spans = list(itertools.pairwise(n_rows * i // n_spans for i in range(n_spans + 1)))

        def submit_span(address: str, run: range) -> Future:
            model = crew.place("model", fitted, address)
            return submit(address, _out_of_bag, model, range(*spans[run.start]))

        predictions = np.empty((n_rows, fitted.forest.n_outputs))
        for run, part in crew.share(range(n_spans), submit_span, one_by_one=True):
            predictions[slice(*spans[run.start])] = part
        fitted = with_out_of_bag(fitted, job, predictions, scorer)
    return with_targets(fitted, job, CpuBackend(select.count_threads(job.n_jobs)))


def _grower(parcel: _Parcel, name: bytes) -> Grower:
    key = name.decode()
    if key in _growers:
        return _growers[key]
    job, parcel.job = parcel.job, None
    assert job is not None
    y, weights = job.targets.y, job.targets.weights
    targets = job.targets._replace(
        y=growing.received(y), weights=None if weights is None else growing.received(weights)
    )
    matrix, n_threads = growing.received(job.matrix), growing.count_threads(job.n_jobs)
    job = job._replace(matrix=matrix, targets=targets, n_jobs=n_threads)
    grower = _growers[key] = Grower(job)
    worker = get_worker()
    worker.loop.add_callback(_drop_with_parcel, worker, key)
    return grower


async def _drop_with_parcel(worker: Any, key: str) -> None:
    """Dask drops the parcel when the fit ends in any way, even by the death of its client."""
    while key in worker.data:
        await asyncio.sleep(0.1)
    del _growers[key]


def _grow(parcel: _Parcel, name: bytes, trees: range) -> Grown:
    return growing.grow(_grower(parcel, name), trees)


def _out_of_bag(parcel: _Parcel, name: bytes, fitted: Fitted, rows: range) -> NDArray[np.float64]:
    grower = _grower(parcel, name)
    matrix, bootstrap = grower.job.matrix[rows.start : rows.stop], grower.job.targets.bootstrap
    assert bootstrap is not None
    return grower.load(fitted.forest).out_of_bag(matrix, bootstrap, fitted.seeds, rows.start)
