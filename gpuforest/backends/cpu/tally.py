"""Gini candidates with no sort, for a node whose weights fit 16 bits: those that `sweep` gives.

Each code has a lane for each class, so a prefix of lanes gives the left purity, sum(L**2). The
right purity is sum(W**2) - 2 * sum(W * L) + sum(L**2), whose middle term adds up row by row. So
a row's *word* is its weight, its count at bit 16, and its weight times its class's at bit 32.
"""

from gpuforest.backends.cpu.classes import Classes, Mix, sweep
from gpuforest.backends.cpu.split import TAG_BIN, TAG_MISSING_LEFT, Candidates
from gpuforest.backends.cpu.statistics import PACKED, WIDE
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.intrinsics import (
    Pointer,
    Stat,
    accumulator,
    add_to,
    as_int,
    at,
    lane_squares,
    lanes_of,
    load,
    lowest_bit,
    store,
)
from gpuforest.core.jit import inlined, inner


@inlined
def _tally(
    zero: Stat, n_pages: int, running: Pointer, node: tuple, rows: tuple, out: Candidates, n: int
) -> int:
    """A code's lanes are n_pages vectors as long as `zero`, and so are the `running` sums."""
    (classes, mix), (codes, n_rows, width, tag) = node, rows
    words, pages, lanes = classes.places, classes.tallies, lanes_of(classes.tallies)
    tiny = 0
    for i in range(n_rows):
        code, (run, word) = as_int(codes[i]), load(PACKED, classes.rows, i)
        words[code] += word
        lanes[code * n_pages * 4 * len(zero) + run] += word
        tiny |= 1 << (code & 63)
    missing, words[MISSING_BIN] = words[MISSING_BIN], 0
    for side in range(1 + (missing != 0)):
        total, is_last = side * missing, side or not missing
        for page in range(n_pages):
            store(running, page, load(zero, pages, MISSING_BIN * n_pages + page) if side else zero)
            if side:
                store(pages, MISSING_BIN * n_pages + page, zero)
        for first in range(0, width, 64):
            occupied = tiny & 2**63 - 1
            if width >= 64:
                occupied, some = 0, at(words, first)
                for bit in range(64):
                    occupied |= as_int(some[bit] != 0) << bit
            while occupied:
                code, left = first + lowest_bit(occupied), 0
                occupied &= occupied - 1
                total += words[code]
                for page in range(n_pages):
                    own = load(zero, pages, code * n_pages + page)
                    left += lane_squares(add_to(running, page, own))
                    if is_last:
                        store(pages, code * n_pages + page, zero)
                if is_last:
                    words[code] = 0
                stat, right = at(out.stats, 4 * n), mix.purity - 2 * (total >> 32) + left
                stat[0], stat[1], stat[2], stat[3] = (
                    total >> 16 & 0xFFFF,
                    left,
                    total & 0xFFFF,
                    right,
                )
                out.tags[n] = tag + code * TAG_BIN + side * TAG_MISSING_LEFT
                n += 1
    return n


@inner
def list_rows(classes: Classes, mix: Mix, rows: tuple, out: Candidates, n: int) -> int:
    """As `sweep`, by the quickest way that the node allows."""
    if not mix.is_tallied:
        return sweep(classes, mix, rows, out, n)
    if mix.n_runs <= 8:
        return _tally(PACKED, 1, accumulator(PACKED), (classes, mix), rows, out, n)
    if mix.n_runs <= 16:
        return _tally(WIDE, 1, accumulator(WIDE), (classes, mix), rows, out, n)
    return _tally(WIDE, (mix.n_runs + 15) >> 4, classes.moved, (classes, mix), rows, out, n)
