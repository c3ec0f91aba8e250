"""Which trees a heavy row sits out, so that some tree can score it out of bag.

A row is *heavy* if a tree expects to draw it so often that a forest might never leave it out. Each
has one of N_TURNS turns, and a tree has the turn `seed % N_TURNS`. A draw that falls on a row of
the tree's own turn is made again among the other heavy rows, which leaves light rows their draws.
Where one turn has much of the heavy rows' weight, it is made among all rows instead, lest a few
heavy ones swell.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Bootstrap
from gpuforest.core.arrays import Integers
from gpuforest.core.constants import HASH_FIRST, HASH_STEP, N_TURNS

# Expected draws. A hundred trees all draw a row of this many once in 10**11 forests.
_HEAVY = 1.5
_MOST_OF_ONE_TURN = 1 / 4  # Of the heavy rows' weight.


class Rota(NamedTuple):
    """The *stand-ins* are the rows that a draw may pass to, by turn."""

    turns: NDArray[np.uint8]  # By row; N_TURNS for one that never sits out.
    stand_ins: NDArray[np.uint32]
    cumulative: Integers  # The running sum of their weights.
    turn_starts: Integers  # That sum before each turn, and after the last.


def _weights(bootstrap: Bootstrap) -> Integers:
    if len(bootstrap.cumulative):
        return np.diff(bootstrap.cumulative, prepend=0)
    return np.broadcast_to(np.int64(1), bootstrap.n_rows)


def _total(bootstrap: Bootstrap) -> int:
    return int(bootstrap.cumulative[-1]) if len(bootstrap.cumulative) else bootstrap.n_rows


def _heavy_above(bootstrap: Bootstrap) -> int:
    return int(_HEAVY * _total(bootstrap) / bootstrap.n_draws)


def is_needed(bootstrap: Bootstrap, heaviest: int) -> bool:
    """Whether the row of the highest draw weight is heavy, and another could stand in for it."""
    return _heavy_above(bootstrap) < heaviest < _total(bootstrap)


def _deal(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """The rows in a shuffled order, lest a period in them give a whole class one turn."""
    keys = (rows.astype(np.uint64) + np.uint64(1)) * np.uint64(HASH_STEP)
    keys = (keys ^ keys >> np.uint64(32)) * np.uint64(HASH_FIRST) >> np.uint64(32) << np.uint64(32)
    return np.sort(keys | rows.astype(np.uint64)).astype(np.uint32).astype(np.intp)


def rota_of(bootstrap: Bootstrap) -> Rota:
    weights = _weights(bootstrap)
    heavy = np.flatnonzero(weights > _heavy_above(bootstrap))
    dealt = _deal(heavy)
    hands = [dealt[start::N_TURNS] for start in range(N_TURNS)]
    loads = np.array([weights[hand].sum() for hand in hands])
    # The most weight sits out last, so no forest lacks it in more than its share of the trees.
    turns = np.full(len(weights), N_TURNS, np.uint8)
    for turn, index in enumerate(loads.argsort(kind="stable")):
        turns[hands[index]] = turn

    rows = heavy if loads.max() <= _MOST_OF_ONE_TURN * loads.sum() else np.flatnonzero(weights)
    rows = rows[np.argsort(turns[rows], kind="stable")]
    sums = np.append(0, weights[rows].cumsum())
    turn_starts = sums[turns[rows].searchsorted(np.arange(N_TURNS + 1, dtype=np.uint8))]
    return Rota(turns, rows.astype(np.uint32), sums[1:], turn_starts)
