"""The samples of trees that release 0.2.0 grew with a hold-out schedule. No new tree has one.

In that release, each row that a tree expected to draw over 1.5 times was *heavy*, and had one of 20
turns. A tree had the turn `seed % 20`, and a draw that fell on a row of its own turn was made again
among the *stand-ins* of the other turns. A file holds only weights and seeds, so this module must
repeat those steps exactly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Bootstrap
from gpuforest.backends.sampling import random_choices
from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.arrays import Integers, Seeds
from gpuforest.core.constants import HASH_FIRST, HASH_STEP
from gpuforest.core.intrinsics import high_product
from gpuforest.core.jit import allocating

_N_TURNS = 20
_HEAVY_DRAWS = 1.5
# If one turn has more of the heavy rows' weight, all rows stand in, and not only the heavy ones.
_MOST_OF_ONE_TURN = 1 / 4


class _Schedule(NamedTuple):
    """Which trees hold out each heavy row, and the rows that are drawn in its place."""

    turns: NDArray[np.uint8]  # By row; _N_TURNS for a row that is never held out.
    stand_ins: Integers  # Row numbers, in the order of their turns.
    cumulative: Integers  # The running sum of their weights.
    turn_starts: Integers  # That sum before each turn, and after the last.


def allows_hold_out_schedule(bootstrap: Bootstrap) -> bool:
    """Return whether trees of release 0.2.0 could have taken turns to leave out heavy rows.

    That needs a heavy row, which a tree expects to draw over _HEAVY_DRAWS times, and another row
    that has weight.
    """
    heaviest = int(bootstrap.weights.max(initial=0))
    return _heavy_above(bootstrap) < heaviest < bootstrap.total_weight


def samples(bootstrap: Bootstrap, seeds: Seeds) -> Iterator[NDArray[np.int32]]:
    """Yield the rows that each tree drew, with repeats, under release 0.2.0's hold-out schedule.

    Each heavily weighted row has one of _N_TURNS turns, and a tree has the turn `seed % _N_TURNS`.
    A draw that falls on a row of the tree's own turn is made again, among rows of other turns.
    """
    schedule = _schedule(bootstrap)
    for seed in seeds:
        rows, turn = random_choices.draw_rows(bootstrap, seed), int(seed) % _N_TURNS
        start, stop = schedule.turn_starts[turn : turn + 2]
        again = np.flatnonzero(schedule.turns[rows] == turn)
        points = _second_points(seed, again, schedule.cumulative[-1] - (stop - start))
        points[points >= start] += stop - start
        rows[again] = schedule.stand_ins[schedule.cumulative.searchsorted(points, side="right")]
        yield rows


@allocating
def _second_points(seed: np.uint64, draws: Integers, total: int) -> Integers:
    """Return a hashed integer below `total` for each of a tree's numbered `draws`, which fell on a
    row that the tree must leave out.

    It is a point in the running sum of the weights of the rows that may be drawn instead, and so
    picks one of them.
    """
    points = np.empty(len(draws), np.int64)
    for i in range(len(draws)):
        points[i] = high_product(hashed(hashed(seed, draws[i]), 0), np.uint64(total))
    return points


def _heavy_above(bootstrap: Bootstrap) -> int:
    """Return the weight above which a tree expects to draw a row over _HEAVY_DRAWS times."""
    return int(_HEAVY_DRAWS * bootstrap.total_weight / bootstrap.n_draws)


def _shuffled(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return these row numbers in the order of their hashes, which is the same on every call."""
    keys = (rows.astype(np.uint64) + np.uint64(1)) * np.uint64(HASH_STEP)
    keys = (keys ^ keys >> np.uint64(32)) * np.uint64(HASH_FIRST) >> np.uint64(32) << np.uint64(32)
    return np.sort(keys | rows.astype(np.uint64)).astype(np.uint32).astype(np.intp)


def _schedule(bootstrap: Bootstrap) -> _Schedule:
    """Return the hold-out schedule for these weights: which trees leave out each heavy row, and the
    rows that are drawn in its place.

    A row is heavy if a tree expects to draw it over _HEAVY_DRAWS times. Those rows are shuffled
    into _N_TURNS groups, called turns, of which each tree leaves out one. Turns are numbered in
    ascending order of their total weight.
    """
    weights = bootstrap.weights
    heavy = np.flatnonzero(weights > _heavy_above(bootstrap))
    shuffled = _shuffled(heavy)
    groups = [shuffled[start::_N_TURNS] for start in range(_N_TURNS)]
    loads = np.array([weights[group].sum() for group in groups])
    turns = np.full(len(weights), _N_TURNS, np.uint8)
    for turn, index in enumerate(loads.argsort(kind="stable")):
        turns[groups[index]] = turn

    rows = heavy if loads.max() <= _MOST_OF_ONE_TURN * loads.sum() else np.flatnonzero(weights)
    rows = rows[np.argsort(turns[rows], kind="stable")]
    sums = np.append(0, weights[rows].cumsum())
    turn_starts = sums[turns[rows].searchsorted(np.arange(_N_TURNS + 1, dtype=np.uint8))]
    return _Schedule(turns, rows, sums[1:], turn_starts)
