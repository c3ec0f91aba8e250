"""Encode the rows of every partition, and shuffle them into shards."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from operator import getitem
from typing import NamedTuple

import numpy as np
from dask.typing import Key
from distributed import Future

from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Floats, Integers, dense
from gpuforest.dask.partitions import Census, DaskTable, blaming, read_vectors
from gpuforest.dask.worker_pool import WorkerPool
from gpuforest.fit.parameters.class_weight import row_factors
from gpuforest.fit.task import kind_of
from gpuforest.tables import positions_in, to_host
from gpuforest.tables.matrix import narrowest
from gpuforest.tables.messages import silenced

_CHANGED = (
    "The table is read twice, and its rows changed in between. "
    "Seed any random step that makes it, or persist it."
)


@dataclass(frozen=True)
class ShardShuffle:
    """What each partition needs to know to encode its rows and assign them to shards."""

    census: Census
    n_shards: int
    seed: int
    class_factors: Floats | None  # From class_weight, for each class.


class ShardRows(NamedTuple):
    """The encoded rows that one partition gives to one shard."""

    matrix: np.ndarray
    y: Floats
    weights: Floats | None


def shards_of(seed: int, n_shards: int, start: int, stop: int) -> Integers:
    """Return the shard of each of the table's rows from `start` to `stop`.

    Shards are the random subsets of rows on which trees are grown. Each round of n_shards rows
    gives one row to every shard, beginning at a random shard. Sizes thus differ by one at most, and
    every range of a sorted table is spread evenly.
    """
    # Hash 0 seeds the trees, so this takes hash 1.
    key = int(random_choices.hashes(seed % random_choices.OWN_SEEDS, 1, 2)[0])
    first = start // n_shards
    turns = random_choices.hashes(key, first, -(-stop // n_shards)) % np.uint64(n_shards)
    rows = np.arange(start, stop)
    return (rows + turns.astype(np.int64)[rows // n_shards - first]) % n_shards


def shuffle_rows(pool: WorkerPool, table: DaskTable, shuffle: ShardShuffle) -> list[list[Future]]:
    """Encode the table's rows on the workers, and divide them into shards: random subsets.

    Returns for each shard the futures of its chunks, in row order. A chunk is the `ShardRows` from
    one partition. Workers spill to disk what they cannot hold.
    """
    graph, partitions = table.map(f"deal-{pool.token}", _split_partition, shuffle)
    starts = shuffle.census.starts
    chunks: dict[Key, object] = {
        (f"piece-{pool.token}", index, shard): (getitem, partition, shard)
        for index, partition in enumerate(partitions)
        if starts[index] < starts[index + 1]
        for shard in range(shuffle.n_shards)
    }
    futures = pool.compute(graph | chunks, list(chunks))
    return [futures[shard :: shuffle.n_shards] for shard in range(shuffle.n_shards)]


def join(chunks: Sequence[ShardRows]) -> ShardRows:
    """Return the matrices, targets and weights of these chunks of rows, each concatenated."""
    matrices, ys, weights = zip(*chunks, strict=True)
    joined = None if weights[0] is None else np.concatenate(weights)
    return ShardRows(np.concatenate(matrices), np.concatenate(ys), joined)


def _split_partition(
    index: int, shuffle: ShardShuffle, X: Sized, y: Sized, weights: Sized | None = None
) -> list[ShardRows]:
    """Encode the partition `index` on a worker, and return its rows divided among the shards.

    Shards are the random subsets of rows on which trees are grown. The weights include the class
    factors, if there are any. Raises ValueError if the partition's length or its classes show that
    it changed since the first pass over the table.
    """
    census = shuffle.census
    start, stop = census.starts[index : index + 2]
    with blaming(index):
        if len(X) != stop - start:
            raise ValueError(_CHANGED)
        task, y, weights = read_vectors(kind_of(census.task), len(X), y, weights)
        if (positions_in(census.task.classes, task.classes) < 0).any():
            raise ValueError(_CHANGED)
        y = census.task.restate(task, y)
        with silenced():  # Only rows of weight zero can hold a category that the schema lacks.
            matrix = to_host(dense(census.schema.encode(X), "a partition of a Dask table"))
    if shuffle.class_factors is not None:
        factors = row_factors(shuffle.class_factors, census.task.strata(y))
        weights = factors if weights is None else factors * weights
    shards = shards_of(shuffle.seed, shuffle.n_shards, start, stop)
    stops = np.bincount(shards, minlength=shuffle.n_shards).cumsum()
    chunks = []
    for rows in np.split(np.argsort(shards, kind="stable"), stops[:-1]):
        part = matrix[rows]
        if part.itemsize == 8 and not isinstance(X, np.ndarray):
            part = narrowest(part)  # So that a shard's type follows from its own rows alone.
        chunks.append(ShardRows(part, y[rows], None if weights is None else weights[rows]))
    return chunks
