"""Deal the rows of every partition into shards."""

from dataclasses import dataclass
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from gpuforest.backends import sampling
from gpuforest.dask.crew import Crew
from gpuforest.dask.partitions import Census, Partitions, blaming, read_vectors
from gpuforest.tables import positions_in, to_host
from gpuforest.tables.matrix import narrowest


@dataclass(frozen=True)
class Deal:
    census: Census
    n_shards: int
    seed: int
    class_factors: NDArray[np.float64] | None  # From class_weight, for each class.


class Piece(NamedTuple):
    """The encoded rows that one partition gives to one shard."""

    matrix: NDArray[Any]
    y: NDArray[np.float64]
    weights: NDArray[np.float64] | None


def shards_of(seed: int, n_shards: int, start: int, stop: int) -> NDArray[np.int64]:
    """The shard of each of the table's rows from `start` to `stop`.

    Each round of n_shards rows gives one row to every shard, beginning at a random shard. Sizes
    thus differ by one at most, and every stretch of a sorted table is spread evenly.
    """
    key = int(sampling.hashes(seed, 1, 2)[0])  # Hash 0 seeds the trees.
    first = start // n_shards
    turns = sampling.hashes(key, first, -(-stop // n_shards)) % np.uint64(n_shards)
    rows = np.arange(start, stop)
    return (rows + turns.astype(np.int64)[rows // n_shards - first]) % n_shards


def deal_rows(crew: Crew, partitions: Partitions, deal: Deal) -> list[list[Future]]:
    """Each shard's pieces, in the order of rows. Workers spill to disk what they cannot hold."""
    graph, hands = partitions.map(f"deal-{crew.token}", _deal, deal)
    starts = deal.census.starts
    pieces = {
        (f"piece-{crew.token}", index, shard): (getitem, hand, shard)
        for index, hand in enumerate(hands)
        if starts[index] < starts[index + 1]
        for shard in range(deal.n_shards)
    }
    futures = crew.compute(graph | pieces, list(pieces))
    return [futures[shard :: deal.n_shards] for shard in range(deal.n_shards)]


def join(pieces: list[Piece]) -> Piece:
    matrices, ys, weights = zip(*pieces, strict=True)
    joined = None if weights[0] is None else np.concatenate(weights)
    return Piece(np.concatenate(matrices), np.concatenate(ys), joined)


def _changed() -> ValueError:
    return ValueError(
        "The table is read twice, and its rows changed in between. "
        "Seed any random step that makes it, or persist it."
    )


def _deal(index: int, deal: Deal, X: Any, y: Any, weights: Any = None) -> list[Piece]:
    census = deal.census
    start, stop = census.starts[index : index + 2]
    with blaming(index):
        if len(X) != stop - start:
            raise _changed()
        classes, y, weights = read_vectors(len(X), census.classes is not None, y, weights)
        if census.classes is not None and classes is not None:
            codes = positions_in(census.classes, classes)
            if (codes < 0).any():
                raise _changed()
            y = codes.astype(np.float64)[y.astype(np.intp)]
        matrix = to_host(census.schema.encode(X))
    if deal.class_factors is not None:
        factors = deal.class_factors[y.astype(np.intp)]
        weights = factors if weights is None else factors * weights
    shards = shards_of(deal.seed, deal.n_shards, start, stop)
    ends = np.bincount(shards, minlength=deal.n_shards).cumsum()
    pieces = []
    for rows in np.split(np.argsort(shards, kind="stable"), ends[:-1]):
        part = matrix[rows]
        if part.itemsize == 8 and not isinstance(X, np.ndarray):
            part = narrowest(part)  # So that a shard's type follows from its own rows alone.
        pieces.append(Piece(part, y[rows], None if weights is None else weights[rows]))
    return pieces
