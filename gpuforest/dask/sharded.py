"""Fit on a Dask table that no process holds whole.

Its rows are shuffled into *shards*, random subsets that each fit on a worker. Each tree is grown on
one shard.
"""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
from distributed import Future

from gpuforest.backends.sampling import random_choices
from gpuforest.core.constants import MAX_ROWS
from gpuforest.dask import growing
from gpuforest.dask.partitions import DaskTable, take_census
from gpuforest.dask.shuffling import ShardRows, ShardShuffle, join, shuffle_rows
from gpuforest.dask.worker_pool import WorkerPool
from gpuforest.fit.fitted import Fitted, TreeBatch
from gpuforest.fit.job import Request, prepare, seed_of
from gpuforest.fit.parameters.choices import is_integer
from gpuforest.fit.parameters.class_weight import class_factors
from gpuforest.fit.parameters.monotonic import constrained
from gpuforest.fit.parameters.record import Parameters
from gpuforest.fit.task import Task
from gpuforest.fit.trainer import GrownTrees, Trainer
from gpuforest.model.tree import Forest
from gpuforest.tables.categorical_features import categorical_indices
from gpuforest.tables.monotonic_cst import signs_of

_SHARD_CELLS = 2**26  # 256 MiB of float32.
_FEWEST_SHARD_ROWS, _MOST_SHARD_ROWS = 2**12, 2**22

_REFUSED = {
    "oob_score": "needs every tree to visit every row. Score held-out rows instead",
    "keep_targets": "would gather the target of every row in the model",
    "warm_start": "would assign the trees to the shards anew",
}


def fit(pool: WorkerPool, request: Request, shard_rows: int | None) -> Fitted:
    """Return a model fitted on a Dask table that no process holds whole.

    A first pass learns the columns and classes. The rows are then shuffled into shards, random
    subsets of at most `shard_rows` rows, and each tree is grown on one shard.
    """
    _check_options(parameters := request.parameters, shard_rows)
    table = DaskTable(request.X, request.y, request.sample_weight)
    census = take_census(pool, table, parameters)
    n_rows, n_features, task = census.starts[-1], census.schema.n_features, census.task
    usual_rows = min(max(_SHARD_CELLS // n_features, _FEWEST_SHARD_ROWS), _MOST_SHARD_ROWS)
    n_trees = int(parameters.n_estimators)
    n_shards = _count_shards(n_rows, shard_rows or usual_rows, n_trees, parameters.owner)

    # Whatever refers to the whole table is settled here, since a shard cannot know it.
    rules = parameters.rules(n_rows, n_features)
    signs = signs_of(parameters.monotonic_cst, census.schema, task.n_classes, len(task.outputs))
    categorical = categorical_indices(parameters.categorical_features, census.schema)
    seed = seed_of(parameters.random_state, None)
    settled = replace(
        parameters,
        random_state=seed,
        categorical_features=list(categorical),
        monotonic_cst=None if signs is None else signs.tolist(),
        min_samples_leaf=rules.min_samples_leaf,
        min_samples_split=rules.min_samples_split,
        max_samples=parameters.max_samples and parameters.n_draws(n_rows),
    )
    if n_shards > 1:
        _check_sizes(parameters, settled, -(-n_rows // n_shards))
    factors = None
    if parameters.class_weight and not parameters.balances_each_tree:
        totals = census.weights if parameters.is_forest else census.counts
        factors = class_factors(parameters.class_weight, task, totals)
        settled = replace(settled, class_weight=None)

    shards = shuffle_rows(pool, table, ShardShuffle(census, n_shards, seed, factors))
    assignments = _assign_trees(n_trees, n_shards, len(pool.workers()))

    def submit(address: str, run: range) -> Future:
        """Start task number `run.start`, which grows some trees on one shard of the rows.

        Returns its future. The worker at `address` is preferred, but another may run it.
        """
        shard, trees = assignments[run.start]
        placement = {"workers": [address], "allow_other_workers": True}
        return pool.submit(partial(_grow_shard, settled, task, trees), *shards[shard], **placement)

    results = pool.distribute(range(len(assignments)), submit, one_by_one=True)
    grown = growing.collect(results, n_trees, parameters.verbose)
    trees = constrained(grown.trees, signs, parameters.n_jobs)
    return Fitted(
        schema=census.schema.with_float32_collisions(grown.float32_collisions),
        forest=Forest(trees, n_features, task.n_classes, task.sizes),
        task=task,
        criterion=rules.criterion,
        max_features=rules.max_features,
        device=grown.device,
        seed=seed,
        categorical_indices=categorical,
        tree_batches=(TreeBatch(random_choices.tree_seeds(seed, 0, n_trees), 0, None, 0),),
    )


def _check_options(parameters: Parameters, shard_rows: int | None) -> None:
    """Raise ValueError for a parameter that a sharded fit cannot honour, or a bad `shard_rows`."""
    for name, reason in _REFUSED.items():
        if value := getattr(parameters, name):
            raise ValueError(
                f"{name}={value!r} is not supported when X is a Dask collection: it "
                f"{reason}. Set {name}=False, or pass X in memory."
            )
    if any(parameters.to_tune):
        raise ValueError(
            'max_features="oob" and min_samples_split="oob" are not supported when X is a Dask '
            "collection. Tune on a sample in memory, and pass on the values that it chose."
        )
    if shard_rows is not None and not (is_integer(shard_rows) and 1 <= shard_rows <= MAX_ROWS):
        raise ValueError(f"shard_rows must be an integer, 1 to {MAX_ROWS}. Got {shard_rows!r}.")


def _count_shards(n_rows: int, shard_rows: int, n_trees: int, owner: str) -> int:
    """Return how many shards, subsets of at most `shard_rows` rows, the table needs.

    Each tree sees one shard, so more shards than trees raise ValueError. `owner` names the
    estimator in that error.
    """
    n_shards = -(-n_rows // int(shard_rows))
    if n_shards > n_trees:
        raise ValueError(
            f"{n_rows:,} rows make {n_shards:,} shards at shard_rows={shard_rows}, but {owner} "
            f"grows {n_trees} tree(s), so some rows would go unused. Use a forest with "
            f"n_estimators={n_shards} or more, or raise shard_rows to {-(-n_rows // n_trees)}."
        )
    return n_shards


def _check_sizes(parameters: Parameters, settled: Parameters, shard_size: int) -> None:
    """Raise ValueError if a parameter needs more rows than the `shard_size` that a tree sees.

    `parameters` are as the user gave them, and `settled` has their fractions turned into rows.
    """
    for name, factor in ("max_samples", 1), ("min_samples_leaf", 2), ("min_samples_split", 1):
        n_rows = factor * (getattr(settled, name) or 0)
        if n_rows > shard_size:
            raise ValueError(
                f"{name}={getattr(parameters, name)!r} needs {n_rows:,} rows in a tree, but a tree "
                f"sees one shard, of {shard_size:,} rows; a fraction refers to the whole table. "
                f"Lower {name}, or raise shard_rows."
            )


def _assign_trees(n_trees: int, n_shards: int, n_workers: int) -> list[tuple[int, range]]:
    """Return for each task its shard, a subset of the rows, and the range of trees to grow on it.

    The trees are spread evenly over the shards. If there are fewer shards than workers, each
    shard's trees are divided to occupy them all.
    """
    n_parts = -(-n_workers // n_shards)
    assignments = []
    for shard in range(n_shards):
        start, stop = n_trees * shard // n_shards, n_trees * (shard + 1) // n_shards
        bounds = sorted({start + (stop - start) * part // n_parts for part in range(n_parts + 1)})
        assignments += [(shard, range(*pair)) for pair in itertools.pairwise(bounds)]
    return assignments


def _grow_shard(parameters: Parameters, task: Task, trees: range, *chunks: ShardRows) -> GrownTrees:
    """Return the given trees, grown on a worker from one shard: a random subset of the rows.

    `chunks` are the shard's rows from each partition. `task` has the classes of the whole table,
    since the shard may lack one.
    """
    matrix, y, weights = join(chunks)
    if weights is not None and not np.any(weights):
        raise ValueError(
            f"All {len(y):,} rows of one shard weigh zero by sample_weight or class_weight. "
            "Drop the rows of weight zero, or raise shard_rows."
        )
    job = prepare(Request(parameters, matrix, y, weights), task)
    job = job._replace(trees=trees, n_jobs=growing.count_threads(job.n_jobs))
    return Trainer(job).grow(trees, growing.cancellation())
