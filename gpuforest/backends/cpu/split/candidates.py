"""Listing the cuts to try, from per-bin statistics. CUDA twin:
kernels/splitters/histogram/scan.cuh.

A *candidate* is the statistic on the left of a cut, and a *tag*. That holds the feature's position
in the node's draw, the bin, whether missing values go left and whether the bins are the node's own,
in that order, so that the lowest tag wins a tie. Its last bit marks a split that sends every
present value left, and only missing values right, which monotonic constraints do not restrict.

A function here is given the tag of bin 0 and the number of candidates so far, and returns the new
number.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.simd import accumulator, add_to, load, store
from gpuforest.backends.cpu.split.statistics import Stat
from gpuforest.core.arrays import aligned_empty
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, lowest_bit
from gpuforest.core.jit import inlined, inner

TAG_MISSING_ALONE, TAG_REBINNED, TAG_MISSING_LEFT, TAG_BIN, TAG_POSITION = 1, 2, 4, 8, 2048
MAX_CANDIDATES = 2048
PADDING = 8  # Candidates are scored in whole vectors.


class Candidates(NamedTuple):
    stats: Pointer[int]
    tags: Pointer[int]
    gains: Pointer[int]  # As `ordered` integers.


def new_candidates(n: int = MAX_CANDIDATES) -> Candidates:
    return Candidates(*(aligned_empty(words * (n + PADDING), np.int64) for words in (4, 1, 1)))


@inlined
def list_side(
    first: Stat, hist: Pointer[int], width: int, tag: int, out: Candidates, n: int
) -> int:
    left = accumulator(first)
    for bin in range(width):
        store(out.stats, n, add_to(left, 0, load(first, hist, bin)))
        out.tags[n] = tag + bin * TAG_BIN
        n += hist[bin * len(first)] != 0  # Every kind starts with its rows.
    return n


@inner
def list_bins(kind: Stat, hist: Pointer[int], width: int, tag: int, out: Candidates, n: int) -> int:
    """Add a candidate after each occupied bin, for each side that missing values can take."""
    first, n = n, list_side(kind, hist, width, tag, out, n)
    if hist[MISSING_BIN * len(kind)] and n > first:
        out.tags[n - 1] |= TAG_MISSING_ALONE
        n = list_side(load(kind, hist, MISSING_BIN), hist, width, tag + TAG_MISSING_LEFT, out, n)
    return n


@inlined
def drain_bins(kind: Stat, hist: Pointer[int], mask: int, tag: int, out: Candidates, n: int) -> int:
    """As `list_bins` with no missing values and a mask of the occupied bins, which it clears."""
    left = accumulator(kind)
    while mask:
        bin = lowest_bit(mask)
        mask &= mask - 1
        store(out.stats, n, add_to(left, 0, load(kind, hist, bin)))
        store(hist, bin, kind)
        out.tags[n] = tag + bin * TAG_BIN
        n += 1
    return n - 1  # Nothing is right of the last.


@inlined
def _list_marked_side(
    first: Stat, hist: Pointer[int], marks: Pointer[int], tag: int, out: Candidates, n: int
) -> int:
    left = accumulator(first)
    for word in range(N_BINS // 64):
        mask = marks[word]
        while mask:
            bin, mask = 64 * word + lowest_bit(mask), mask & mask - 1
            store(out.stats, n, add_to(left, 0, load(first, hist, bin)))
            out.tags[n] = tag + bin * TAG_BIN
            n += 1
    return n


@inlined
def list_marked(kind: Stat, hist: Pointer[int], marks: Pointer[int], out: Candidates) -> int:
    """As `list_bins`, with a bit in `marks` for each occupied bin. It clears both."""
    marks[MISSING_BIN // 64] &= 2**63 - 1
    n = n_bins = _list_marked_side(kind, hist, marks, 0, out, 0)
    if hist[MISSING_BIN * len(kind)]:
        n = _list_marked_side(load(kind, hist, MISSING_BIN), hist, marks, TAG_MISSING_LEFT, out, n)
    for i in range(n_bins):
        store(hist, out.tags[i] // TAG_BIN, kind)
    store(hist, MISSING_BIN, kind)
    store(marks, 0, (0, 0, 0, 0))
    return n
