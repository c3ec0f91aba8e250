"""The hash behind all randomness, and the rows that each tree draws with it."""

from typing import Any

import numpy as np

from gpuforest.backends.protocol import Bootstrap
from gpuforest.backends.rota import Rota, rota_of
from gpuforest.core.arrays import plain
from gpuforest.core.constants import HASH_FIRST, HASH_SECOND, HASH_STEP, N_TURNS
from gpuforest.core.intrinsics import bit_length, float_bits, high_product, pick
from gpuforest.core.jit import compiled, inlined

_STEP, _FIRST, _SECOND = np.uint64(HASH_STEP), np.uint64(HASH_FIRST), np.uint64(HASH_SECOND)


@inlined
def hashed(key: Any, index: int) -> np.uint64:
    """Output number `index` of the SplitMix64 generator seeded with `key`."""
    z = np.uint64(key) + np.uint64(index + 1) * _STEP
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@compiled
def fill_hashes(key: np.uint64, start: int, out: Any) -> None:
    for i in range(len(out)):
        out[i] = hashed(key, start + i)


@compiled
def _fill_guide(cumulative: Any, guide: Any) -> None:
    shift = 65 - bit_length(len(guide))
    row = 0
    for slot in range(len(guide)):
        least = high_product(np.uint64(slot) << np.uint64(shift), np.uint64(cumulative[-1]))
        while cumulative[row] <= least:
            row += 1
        guide[slot] = row


@compiled
def _draw(table: tuple[int, Any, Any], seed: np.uint64, first: int, out: Any) -> None:
    """Draws number `first` and on."""
    n_rows, cumulative, guide = table
    if len(cumulative) == 0:
        for i in range(len(out)):
            out[i] = high_product(hashed(seed, first + i), np.uint64(n_rows))
        return
    shift = np.uint64(65 - bit_length(len(guide)))
    for i in range(len(out)):  # Apart from the search, so that these cache misses overlap.
        out[i] = guide[hashed(seed, first + i) >> shift]
    for i in range(len(out)):
        point = high_product(hashed(seed, first + i), np.uint64(cumulative[-1]))
        row = np.int64(out[i])
        row += cumulative[row] <= point
        while cumulative[row] <= point:
            row += 1
        out[i] = row


@compiled
def _stand_in(rota: Rota, seed: np.uint64, first: int, drawn: Any) -> None:
    """Make again those of the draws from number `first` that fell on a row which sits out."""
    turn = np.int64(seed % np.uint64(N_TURNS))
    start, gap = rota.turn_starts[turn], rota.turn_starts[turn + 1] - rota.turn_starts[turn]
    for i in range(len(drawn)):
        if rota.turns[drawn[i]] != turn:
            continue
        point = high_product(
            hashed(hashed(seed, first + i), 0), np.uint64(rota.cumulative[-1] - gap)
        )
        point += gap if point >= start else 0
        place, size = 0, len(rota.cumulative)
        while size > 1:
            half = size >> 1
            place, size = (
                pick(rota.cumulative[place + half - 1] <= point, place + half, place),
                size - half,
            )
        drawn[i] = rota.stand_ins[place]


class Sampler:
    """Draws rows. A weighted draw takes the first row whose running weight passes a hashed
    point; `guide` maps the hash's top bits to where that search may begin."""

    def __init__(self, bootstrap: Bootstrap) -> None:
        self.bootstrap = bootstrap
        n_weights = len(bootstrap.cumulative)
        guide = np.empty(2 << n_weights.bit_length() if n_weights else 0, np.uint32)
        self.table = bootstrap.n_rows, plain(bootstrap.cumulative), guide
        if n_weights:
            _fill_guide(*self.table[1:])
        self.rota = rota_of(bootstrap) if bootstrap.rotates else None

    def draw(self, seed: np.uint64) -> Any:
        rows = np.empty(self.bootstrap.n_draws, np.uint32)
        _draw(self.table, np.uint64(seed), 0, rows)
        if self.rota is not None:
            _stand_in(self.rota, np.uint64(seed), 0, rows)
        return rows


@compiled
def count_rows(rows: Any, first_row: int, counts: Any) -> None:
    """Add up how often each of the len(counts) rows from `first_row` is listed."""
    for row in rows:
        index = np.uint64(row - first_row)
        if index < np.uint64(len(counts)):
            counts[index] += 1


@compiled
def fill_entries(rows: Any, counts: Any, y: Any, entries: Any) -> int:
    """Write the ENTRY words of each listed row whose count, counts[row], is not zero.

    Empty `rows` means every row. `entries` needs one spare place. Returns the number written.
    """
    n = 0
    for i in range(len(rows) if len(rows) else len(y)):
        row = np.int64(rows[i]) if len(rows) else i
        count = np.int64(counts[np.uint64(row)]) if len(counts) else 1
        entries[np.uint64(2 * n)] = row | count << 32
        entries[np.uint64(2 * n + 1)] = float_bits(y[np.uint64(row)])
        n += count != 0
    return n


@compiled
def fill_samples(
    draws: Any, rota: Rota | None, seeds: Any, rows: Any, y: Any, room: Any, starts: Any
) -> None:
    """The entries of each seed's tree, end to end. `draws` is a Sampler's table and how many to
    draw; `room` is the entries, a count for each row, and a block of draws."""
    (table, n_draws), (entries, counts, block) = draws, room
    for tree in range(len(seeds)):
        for row in range(len(counts)):
            counts[row] = 0
        for first in range(0, n_draws, len(block)):
            drawn = block[: min(len(block), n_draws - first)]
            _draw(table, seeds[tree], first, drawn)
            if rota is not None:
                _stand_in(rota, seeds[tree], first, drawn)
            count_rows(drawn, 0, counts)
        starts[tree + 1] = starts[tree] + fill_entries(rows, counts, y, entries[2 * starts[tree] :])
