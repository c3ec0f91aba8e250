"""From per-bin statistics to the best cut. CUDA twin: kernels/split.cuh.

Prefix sums are listed as *candidates*, across features, and then scored in one vector loop.
A candidate's tag holds its feature's position, its bin, whether missing values go left and
whether the bins are the node's own, in that order, so the lowest tag wins a tie.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.codes import ENTROPY, GINI, SQUARED_ERROR, STD
from gpuforest.backends.cpu.criteria import Judge, gain, is_allowed
from gpuforest.backends.cpu.matrix import ordered
from gpuforest.backends.cpu.statistics import LOW_WORD
from gpuforest.core.arrays import aligned_empty
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import (
    Pointer,
    Stat,
    accumulator,
    add_to,
    cut_to,
    load,
    lowest_bit,
    store,
)
from gpuforest.core.jit import inlined, inner

TAG_REBINNED, TAG_MISSING_LEFT, TAG_BIN, TAG_POSITION = 1, 2, 4, 1024
NO_GAIN = -(2**63)
NO_CUT = (NO_GAIN, 0, 0)  # A best cut is (ordered gain, tag, rows on the left).
SCORE_AT = 512  # Candidates are scored once there are this many, while they are in the cache.
_ROOM = 2048


class Candidates(NamedTuple):
    stats: Any
    tags: Any
    gains: Any


def new_candidates(room: int = _ROOM) -> Candidates:
    return Candidates(*(aligned_empty(words * (room + 8), np.int64) for words in (4, 1, 1)))


assert SCORE_AT + 2 * N_BINS < _ROOM


@inlined
def _list_side(
    zero: Stat, hist: Pointer, width: int, first: Stat, tag: int, out: Candidates, n: int
) -> int:
    left = accumulator(first)
    for bin in range(width):
        store(out.stats, n, add_to(left, 0, load(zero, hist, bin)))
        out.tags[n] = tag + bin * TAG_BIN
        n += hist[bin * len(zero)] != 0
    return n


@inner
def list_bins(zero: Stat, hist: Pointer, width: int, tag: int, out: Candidates, n: int) -> int:
    """Add a candidate after each occupied bin, for each side that missing values can take."""
    n = _list_side(zero, hist, width, zero, tag, out, n)
    missing = load(zero, hist, MISSING_BIN)
    if missing[0]:
        n = _list_side(zero, hist, width, missing, tag + TAG_MISSING_LEFT, out, n)
    return n


@inlined
def drain_bins(zero: Stat, hist: Pointer, occupied: int, tag: int, out: Candidates, n: int) -> int:
    """As `list_bins` with no missing values and a mask of the occupied bins, which it clears."""
    left = accumulator(zero)
    while occupied:
        bin = lowest_bit(occupied)
        occupied &= occupied - 1
        store(out.stats, n, add_to(left, 0, load(zero, hist, bin)))
        store(hist, bin, zero)
        out.tags[n] = tag + bin * TAG_BIN
        n += 1
    return n - 1  # Nothing is right of the last.


@inlined
def _score(criterion: int, judge: Judge, total: Stat, out: Candidates, n: int) -> int:
    top, words, stats = NO_GAIN, len(total), out.stats
    for i in range(n):
        # Word by word: LLVM vectorizes no loop that already holds vectors.
        j = words * i
        left = cut_to(total, (stats[j], stats[j + 1], stats[j + words - 2], stats[j + words - 1]))
        key = ordered(gain(criterion, judge, left, total))
        key = key if is_allowed(judge, left, total) else NO_GAIN
        out.gains[i] = key
        top = max(top, key)
    return top


@inner
def score(judge: Judge, total: Stat, out: Candidates, n: int) -> int:
    """Fill in the ordered gains of n candidates, and return the highest."""
    for i in range(8):  # Whole vectors, padded with cuts that have nothing on the left.
        out.stats[(n + i) * len(total)] = 0
    n = (n + 7) & -8
    if len(total) == 2 or judge.criterion == SQUARED_ERROR:
        return _score(SQUARED_ERROR, judge, total, out, n)
    if judge.criterion == STD:
        return _score(STD, judge, total, out, n)
    if judge.criterion == GINI:
        return _score(GINI, judge, total, out, n)
    return _score(ENTROPY, judge, total, out, n)


@inner
def improve(best: Any, judge: Judge, total: Stat, out: Candidates, n: int) -> Any:
    """The better of `best` and the best of n candidates."""
    top = score(judge, total, out, n)
    if top < best[0] or top == NO_GAIN:
        return best
    first = 2**62
    for i in range((n + 7) & -8):
        first = min(first, out.tags[i] * _ROOM + i if out.gains[i] == top else 2**62)
    tag, i = first // _ROOM, first % _ROOM
    if top == best[0] and best[1] < tag:
        return best
    return top, tag, out.stats[i * len(total)] & LOW_WORD
