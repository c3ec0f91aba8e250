"""The hash behind all randomness, and the rows that each tree draws with it.

CUDA twin: kernels/data/bootstrap.cu.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Bootstrap
from gpuforest.core.arrays import Integers, Rows, Seeds, plain
from gpuforest.core.constants import HASH_FIRST, HASH_SECOND, HASH_STEP
from gpuforest.core.intrinsics import as_int, bit_length, high_product
from gpuforest.core.jit import compiled, inlined, inner

_STEP, _FIRST, _SECOND = np.uint64(HASH_STEP), np.uint64(HASH_FIRST), np.uint64(HASH_SECOND)


class Draws(NamedTuple):
    """A `Bootstrap` as compiled code reads it, with a table that speeds up weighted draws.

    A weighted draw takes the first row whose running weight passes a hashed point.
    """

    n_rows: int
    n_draws: int
    cumulative: Integers  # Empty if all rows weigh the same.
    guide: Rows  # Indexed by the hash's top bits: the row at which that search may begin.


class Sampler:
    """Draws the rows of trees by one bootstrap, on the host."""

    def __init__(self, bootstrap: Bootstrap) -> None:
        """Prepare a bootstrap for compiled code.

        If its rows are weighted, this also builds `guide`: a table that gives, for the top bits of
        a draw's hash, the row at which the search through the running weights may begin.
        """
        cumulative = plain(bootstrap.cumulative)
        guide = np.empty(2 << len(cumulative).bit_length() if len(cumulative) else 0, np.uint32)
        if len(cumulative):
            _fill_guide(cumulative, guide)
        self.draws = Draws(int(bootstrap.n_rows), int(bootstrap.n_draws), cumulative, guide)

    def draw(self, seed: np.uint64) -> Rows:
        """Return the rows that the tree with this seed draws, with repeats."""
        rows = np.empty(self.draws.n_draws, np.uint32)
        fill_draws(self.draws, np.uint64(seed), 0, rows)
        return rows


@inlined
def hashed(key: np.uint64, index: int) -> np.uint64:
    """Return output number `index` of the SplitMix64 generator seeded with `key`."""
    z = np.uint64(key) + np.uint64(index + 1) * _STEP
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@compiled
def fill_hashes(key: np.uint64, start: int, out: Seeds) -> None:
    """Fill `out` with hashed(key, i) for consecutive i from `start`."""
    for i in range(len(out)):
        out[i] = hashed(key, start + i)


@compiled
def _fill_guide(cumulative: Integers, guide: Rows) -> None:
    """Fill guide[i] with the first row that a hash whose top bits are i can draw.

    A draw scales a 64-bit hash to the total weight, and takes the first row whose running weight in
    `cumulative` passes that. The length of `guide` is a power of two.
    """
    shift, row = np.uint64(65 - bit_length(len(guide))), 0
    for slot in range(len(guide)):
        least = high_product(np.uint64(slot) << shift, np.uint64(cumulative[-1]))
        while cumulative[row] <= least:
            row += 1
        guide[slot] = row


@inner
def _draw_weighted(draws: Draws, seed: np.uint64, first: int, out: Rows) -> None:
    """Fill `out` with the rows of a tree's weighted draws, from draw number `first` on."""
    shift, cumulative = np.uint64(65 - bit_length(len(draws.guide))), draws.cumulative
    for i in range(len(out)):  # Apart from the search, so that these cache misses overlap.
        out[i] = draws.guide[hashed(seed, first + i) >> shift]
    for i in range(len(out)):
        point = high_product(hashed(seed, first + i), np.uint64(cumulative[-1]))
        row = as_int(out[i])
        row += cumulative[row] <= point
        while cumulative[row] <= point:
            row += 1
        out[i] = row


@compiled
def fill_draws(draws: Draws, seed: np.uint64, first: int, out: Rows) -> None:
    """Fill `out` with the rows that the tree with this seed draws, from draw number `first` on."""
    if len(draws.cumulative):
        _draw_weighted(draws, seed, first, out)
    else:
        for i in range(len(out)):
            out[i] = high_product(hashed(seed, first + i), np.uint64(draws.n_rows))


@compiled
def count_rows(rows: Rows, first_row: int, counts: NDArray[np.uint32]) -> None:
    """Add to counts[i] how often the row `first_row + i` occurs in `rows`. Ignore other rows."""
    for row in rows:
        index = np.uint64(row - first_row)
        if index < np.uint64(len(counts)):
            counts[index] += 1
