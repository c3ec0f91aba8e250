"""Fit on a table in memory: each worker holds all of it, and grows ranges of trees."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from distributed import Future, Worker, get_worker

from gpuforest.backends import select
from gpuforest.backends.cpu.backend import CpuPredictor
from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.threads import even_ranges
from gpuforest.dask.growing import cancellation, collect, count_threads, received
from gpuforest.dask.worker_pool import WorkerPool
from gpuforest.fit import side_trees
from gpuforest.fit.fitted import Fitted, Tuning
from gpuforest.fit.job import FitJob, Request, prepare
from gpuforest.fit.leaves.leaf_targets import with_targets
from gpuforest.fit.pipeline import assemble, with_out_of_bag
from gpuforest.fit.progress import progress
from gpuforest.fit.trainer import GrownTrees, Trainer
from gpuforest.fit.tuning.search import tune
from gpuforest.tables import to_host

# Quantized tables on a worker, by the name of their parcel. They stay out of Dask's own store,
# which would spill them or copy them between workers, though they may be on a GPU.
_trainers: dict[str, Trainer] = {}
# Takes a worker's address, and a function to call there with the job's parcel and more arguments.
_Submit = Callable[..., Future]


class _Parcel:
    """Carries a job to a worker, where `_trainer` takes the job out.

    The empty parcel stays in the worker's memory until the fit ends, and the trainer lives as long.
    """

    def __init__(self, job: FitJob) -> None:
        self.job: FitJob | None = job


def fit(pool: WorkerPool, request: Request) -> Fitted:
    """Return the model that a local fit would give, with its work spread over the workers.

    Every worker gets a copy of the whole table, and grows some of the trees.
    """
    job, parameters, earlier = prepare(request), request.parameters, request.earlier
    job = job._replace(matrix=to_host(job.matrix))

    def submit(address: str, function: Callable[..., object], *arguments: object) -> Future:
        """Start `function` on the worker at `address`, and return its future.

        The job is sent there, in a parcel, if it is not there yet. The function gets that parcel,
        the parcel's key, and then `arguments`.
        """
        parcel = pool.place("job", _Parcel(job), address)
        # As bytes, or Dask would replace the key with its value.
        name = str(parcel.key).encode()
        return pool.submit(function, parcel, name, *arguments, workers=[address])

    if job.needs_tuning:
        with progress(parameters.verbose, None, "Tuning on Dask"):
            ((_, tuning),) = pool.distribute(range(1), lambda address, _: submit(address, _tune))
        job = job.tuned(tuning)
    choice = job.rules.max_features, job.rules.min_samples_split
    results = pool.distribute(job.trees, lambda address, run: submit(address, _grow, run, *choice))
    grown = collect(results, len(job.trees), parameters.verbose)
    if earlier and not grown.trees:
        grown = grown._replace(device=earlier.device)
    fitted = assemble(job, grown, earlier)

    if parameters.oob_score:
        needs_side_trees = side_trees.are_needed(fitted.tree_batches)
        score = _score_by_side_trees if needs_side_trees else _score_by_own_trees
        predictions = np.empty((len(job.matrix), fitted.forest.n_outputs))
        for rows, part in score(pool, submit, job, fitted):
            predictions[rows] = part
        fitted = with_out_of_bag(fitted, job, predictions, parameters.oob_score)
    predictor = CpuPredictor(fitted.forest, select.count_threads(job.n_jobs))
    return with_targets(fitted, job, partial(predictor.leaf_targets, job.matrix))


def _score_by_own_trees(
    pool: WorkerPool, submit: _Submit, job: FitJob, fitted: Fitted
) -> Iterator[tuple[slice | Integers, Floats]]:
    """Yield ranges of rows, with their out-of-bag predictions by the forest's own trees.

    Each range is one task, which `submit(address, function, *arguments)` starts on a worker.
    """
    parts = [slice(*span) for span in even_ranges(len(job.matrix), len(pool.workers()), least=1)]

    def submit_range(address: str, run: range) -> Future:
        """Send the model to a worker, and start scoring there the row range number `run.start`."""
        model = pool.place("model", fitted, address)
        return submit(address, _out_of_bag, model, parts[run.start])

    for run, part in pool.distribute(range(len(parts)), submit_range, one_by_one=True):
        yield parts[run.start], part


def _score_by_side_trees(
    pool: WorkerPool, submit: _Submit, job: FitJob, fitted: Fitted
) -> Iterator[tuple[slice | Integers, Floats]]:
    """Yield the rows of each fold, with their predictions by trees grown on the other folds.

    Those temporary *side trees* give the out-of-bag scores if the forest's own trees rarely leave
    some rows out. Each fold is one task.
    """
    folds = side_trees.Folds(job)
    stretches = side_trees.stretches_of(fitted.tree_batches, lambda: job.settings)

    def submit_fold(address: str, run: range) -> Future:
        """Start the task that predicts fold number `run.start` on a worker. Return its future."""
        # Bound beforehand, since Dask would rebuild the tuples among a task's arguments.
        return submit(address, partial(_predict_fold, stretches=stretches, fold=run.start))

    for run, part in pool.distribute(range(folds.count), submit_fold, one_by_one=True):
        yield folds.rows_of(run.start), part


def _trainer(parcel: _Parcel, name: bytes) -> Trainer:
    """Return this worker's trainer for one fit: the object that grows trees on its table.

    It is made on first use from the fit's data and settings, which are taken out of `parcel`.
    `name` is the parcel's Dask key, under which the trainer is cached while the parcel lives.
    """
    if (key := name.decode()) in _trainers:
        return _trainers[key]
    job, parcel.job = parcel.job, None
    assert job is not None
    matrix, targets = received(job.matrix), received(job.targets)
    job = job._replace(matrix=matrix, targets=targets, n_jobs=count_threads(job.n_jobs))
    trainer = _trainers[key] = Trainer(job)
    worker = get_worker()
    worker.loop.add_callback(_drop_with_parcel, worker, key)
    return trainer


async def _drop_with_parcel(worker: Worker, key: str) -> None:
    """Wait until Dask drops `key` from this worker, and then free the trainer cached under it.

    The key is that of the parcel that brought the fit's data. Dask drops it when the fit ends in
    any way, even by the death of its client.
    """
    while key in worker.data:
        await asyncio.sleep(0.1)
    del _trainers[key]


def _tune(parcel: _Parcel, name: bytes) -> Tuning:
    """Choose the parameters that are "oob" on this worker, and return the record of the search.

    `parcel` brought the fit's data and settings here, and `name` is its Dask key.
    """
    return tune(_trainer(parcel, name), cancellation())


def _grow(parcel: _Parcel, name: bytes, trees: range, *choice: int) -> GrownTrees:
    """Return the trees of these indices, grown on this worker.

    `parcel` brought the fit's data and settings here, and `name` is its Dask key. `choice` is
    max_features and min_samples_split.
    """
    trainer = _trainer(parcel, name)
    return trainer.grow(trees, cancellation(), trainer.job.under(*choice))


def _out_of_bag(parcel: _Parcel, name: bytes, fitted: Fitted, rows: slice) -> Floats:
    """Return the out-of-bag predictions for a range of the training rows, on this worker.

    `parcel` brought the fit's data and settings here, and `name` is its Dask key.
    """
    trainer = _trainer(parcel, name)
    assert trainer.job.targets.bootstrap is not None
    return trainer.out_of_bag(fitted.forest, trainer.job.targets.bootstrap, fitted.seeds, rows)


def _predict_fold(
    parcel: _Parcel, name: bytes, stretches: list[side_trees.Stretch], fold: int
) -> Floats:
    """Return predictions for one fold's rows, by trees that this worker grows on the others.

    `parcel` brought the fit's data and settings here, and `name` is its Dask key. `stretches` has
    each range of the forest's trees with the settings under which it was grown.
    """
    trainer = _trainer(parcel, name)
    folds = side_trees.Folds(trainer.job)
    return side_trees.predict_fold(trainer, stretches, folds, fold, cancellation())
