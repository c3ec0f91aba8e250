"""Scanning a histogram to list its candidate splits. CUDA twin:
kernels/splitters/histogram/scan.cuh.

A split sends the bins up to some bin to the left, so its left side is a running sum over the
histogram, and its right side is the node's total less that. If values are missing, a second scan
starts from their sums, which puts them on the left. With (rows, sum) for each bin:

    bin                             0        1        2       missing
    histogram                     (2, 4)   (0, 0)   (2, 16)   (1, 5)
    left side, missing go right   (2, 4)     -      (4, 20)
    left side, missing go left    (3, 9)     -      (5, 25)

The empty bin gives no candidate. The last candidate has nothing on its right, and scoring rejects
it.

A *candidate* is the statistic of the left side, and a *tag*, which says what split it is. From its
high bits to its low ones, a tag holds the following, and the lowest tag wins a tie:

    TAG_POSITION        times the feature's position in the node's random order of features
    TAG_BIN             times the last bin on the left
    TAG_MISSING_LEFT    if missing values go left
    TAG_REBINNED        if the bins were made for this node, and are not the table's
    TAG_MISSING_ALONE   if only missing values go right: monotonic constraints then do not apply

Most functions that list candidates are given `tag`, the tag of the feature's bin 0, and `n`, the
number of candidates so far. They append to those, and return the new number.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.simd import accumulator, add_to, load, store
from gpuforest.backends.cpu.split.statistics import Stat
from gpuforest.core.arrays import aligned_empty
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, lowest_bit
from gpuforest.core.jit import inlined, stage

TAG_MISSING_ALONE, TAG_REBINNED, TAG_MISSING_LEFT, TAG_BIN, TAG_POSITION = 1, 2, 4, 8, 2048
MAX_CANDIDATES = 2048
PADDING = 8  # Candidates are scored in whole vectors.


class Candidates(NamedTuple):
    """A list of candidate splits, as three arrays with an item for each."""

    stats: Pointer[int]  # The statistic of the left side, in up to four words.
    tags: Pointer[int]
    gains: Pointer[int]  # Filled in by `score`, as the integers that `ordered` makes of floats.


def new_candidates(n: int = MAX_CANDIDATES) -> Candidates:
    """Allocate a list for up to n candidates, and for the padding that scoring needs."""
    return Candidates(*(aligned_empty(words * (n + PADDING), np.int64) for words in (4, 1, 1)))


@inlined
def list_side(
    first: Stat, hist: Pointer[int], width: int, tag: int, out: Candidates, n: int
) -> int:
    """Append a candidate split after each occupied bin below `width` to the n in `out`, and return
    their new number.

    A candidate is the sums on its left and a tag, the integer that says which split it is. `tag` is
    that of bin 0.

    The left side starts from `first`: zero, or the statistic of the missing values if they go left.
    """
    left = accumulator(first)
    for bin in range(width):
        store(out.stats, n, add_to(left, 0, load(first, hist, bin)))
        out.tags[n] = tag + bin * TAG_BIN
        n += hist[bin * len(first)] != 0  # The first word is zero only if the bin has no rows.
    return n


@stage
def list_bins(kind: Stat, hist: Pointer[int], width: int, tag: int, out: Candidates, n: int) -> int:
    """Append a histogram's candidate splits to the n in `out`, and return their new number.

    There is one after each occupied bin with missing values on the right, and if any value is
    missing, another with them on the left.

    `kind` is an all-zero tuple of the sums that a bin holds. Each candidate gets a tag, the integer
    that says which split it is, and `tag` is that of bin 0.
    """
    first, n = n, list_side(kind, hist, width, tag, out, n)
    if hist[MISSING_BIN * len(kind)] and n > first:
        out.tags[n - 1] |= TAG_MISSING_ALONE
        n = list_side(load(kind, hist, MISSING_BIN), hist, width, tag + TAG_MISSING_LEFT, out, n)
    return n


@inlined
def drain_bins(kind: Stat, hist: Pointer[int], mask: int, tag: int, out: Candidates, n: int) -> int:
    """Append a histogram's candidates to the n in `out`, zero it, and return their new number.

    Only the occupied bins are visited, each of which has a bit in `mask`. There must be at least
    one, and no missing values.

    `kind` is an all-zero tuple of the sums that a bin holds. `tag` is the integer that identifies
    the split after bin 0, from which those of the other splits follow.
    """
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
    """Append a candidate split after each bin that has a bit in `marks` to the n in `out`, and
    return their new number. `tag` is the integer that identifies the split after bin 0.

    The left side starts from `first`: zero, or the statistic of the missing values if they go left.
    """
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
    """Write a histogram's candidate splits from the start of `out`, and return their number.

    Only the occupied bins are visited, each of which has a bit in the four words of `marks`. The
    tags, which identify the splits, hold just the bin and the side of missing values. `kind` is an
    all-zero tuple of the sums that a bin holds. Both `hist` and `marks` are left zero.
    """
    marks[MISSING_BIN // 64] &= 2**63 - 1
    n = n_bins = _list_marked_side(kind, hist, marks, 0, out, 0)
    if hist[MISSING_BIN * len(kind)]:
        n = _list_marked_side(load(kind, hist, MISSING_BIN), hist, marks, TAG_MISSING_LEFT, out, n)
    for i in range(n_bins):
        store(hist, out.tags[i] // TAG_BIN, kind)
    store(hist, MISSING_BIN, kind)
    store(marks, 0, (0, 0, 0, 0))
    return n
