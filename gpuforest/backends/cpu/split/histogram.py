"""Building histograms: adding each row's statistic to its bin, for several features at once. CUDA
twin: kernels/splitters/histogram/histogram.cuh.

The loops read a row's bins one or two rows before they add it. Some processors start no load until
they know where all earlier stores go, and those addresses come from the bins. On a Zen 3, reading
ahead takes a quarter off the time.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import Bins
from gpuforest.backends.cpu.simd import accumulator, add_at_byte, add_to, load, store_words
from gpuforest.backends.cpu.split.statistics import (
    AnyRows,
    ByType,
    Moments,
    Packed,
    Stat,
    entry_at,
    integer_weight_of,
    prefetcher,
    stat_of,
    weight_of,
)
from gpuforest.core.arrays import aligned_empty
from gpuforest.core.constants import N_BINS
from gpuforest.core.intrinsics import Pointer, at, local_words, prefetch, word_at
from gpuforest.core.jit import by_class_of, inlined, stage

# Bins from one histogram to the next. A stride of 4 KiB would alias in the cache.
STRIDE = N_BINS + 4
# Rows that are added to a few histograms at a time, so that those stay in the first-level cache.
BLOCK_ROWS = 2048
FEATURES_AT_ONCE = 32  # Features whose histograms are built together.
_NEAR = 64  # Bytes. If a row's bins lie this close together, two prefetches cover them all.
_AHEAD = 24  # Rows between a prefetch of bins and their use.
_TARGETS_AHEAD = 32  # The same, for targets and weights.


class Selection(NamedTuple):
    """A table's bins, and the n features to read. The k-th feature listed gets the k-th
    histogram."""

    bins: Bins
    features: Pointer[int]
    n: int


class RowBlock(NamedTuple):
    """Scratch for a block of rows that are being added to histograms."""

    stats: Pointer[int]  # By row of the block: its statistic.
    offsets: Pointer[int]  # By row of the block: where its bins start in `Bins.data`.


class ClassWeight(NamedTuple):
    """The statistic of rows that all have one class: their number and their integer weight."""

    n_rows: int
    weight: int


ONE_CLASS = ClassWeight(0, 0)  # Its zero, to pass as `kind`.


def new_block() -> RowBlock:
    """Allocate and return scratch for the sums and the offsets of bins of BLOCK_ROWS rows."""
    return RowBlock(
        aligned_empty(4 * BLOCK_ROWS, np.int64), np.zeros(BLOCK_ROWS + _AHEAD, np.int64)
    )


@inlined
def histogram_at(kind: tuple[int, ...], hists: Pointer[int], k: int) -> Pointer[int]:
    """Return a pointer to the k-th histogram in `hists`, whose bins each hold `len(kind)` words."""
    return at(hists, k * STRIDE * len(kind))


@inlined
def _add_listed(
    kind: tuple[int, ...],
    bins: Bins,
    listed: Pointer[int],
    n_features: int,
    block: RowBlock,
    n: int,
    hists: Pointer[int],
) -> None:
    """Add the block's first n rows to the histograms of up to eight features, in one pass.

    `n_features` is a constant in each caller, so the loops over the features unroll.

    `block` has each row's sums, of `len(kind)` words, and the offset of its bins in `bins.data`.
    """
    # This copy stays in registers, where `listed` would be read again after every store.
    offsets = local_words((0, 0, 0, 0, 0, 0, 0, 0))
    present, following = (
        local_words((0, 0, 0, 0, 0, 0, 0, 0)),
        local_words((0, 0, 0, 0, 0, 0, 0, 0)),
    )
    first = last = listed[0] * bins.feature_stride
    for k in range(n_features):
        offsets[k] = listed[k] * bins.feature_stride
        first, last = min(first, offsets[k]), max(last, offsets[k])
        following[k] = bins.data[block.offsets[0] + offsets[k]]
    for i in range(n):
        ahead = at(bins.data, block.offsets[i + _AHEAD])
        if last - first > _NEAR:
            for k in range(n_features):
                prefetch(ahead, offsets[k])
        else:
            prefetch(ahead, first)
            prefetch(ahead, last)
        row, stat = at(bins.data, block.offsets[i + 1]), load(kind, block.stats, i)
        for k in range(n_features):
            present[k], following[k] = following[k], row[offsets[k]]
        for k in range(n_features):
            add_to(histogram_at(kind, hists, k), present[k], stat)


@inlined
def _are_adjacent(features: Pointer[int]) -> bool:
    """Return whether the first eight features listed are consecutive numbers, in rising order."""
    gaps = 0
    for k in range(1, 8):
        gaps |= features[k] - features[0] - k
    return gaps == 0


@inlined
def _add_adjacent(
    kind: tuple[int, ...], data: Pointer[int], block: RowBlock, n: int, hists: Pointer[int]
) -> None:
    """Add the block's first n rows to the histograms of eight adjacent features.

    `data` points to the first of those features in row 0. One load reads all eight bins of a row.

    `block` has each row's sums, of `len(kind)` words, and the offset of its bins from `data`.
    """
    following, later = word_at(data, block.offsets[0]), word_at(data, block.offsets[1])
    for i in range(n):
        prefetch(data, block.offsets[i + _AHEAD] + 7)
        word, following, later = following, later, word_at(data, block.offsets[i + 2])
        stat = load(kind, block.stats, i)
        for k in range(8):
            add_at_byte(histogram_at(kind, hists, k), word, k, stat)


@stage
def add_block(
    kind: tuple[int, ...], chosen: Selection, block: RowBlock, n: int, hists: Pointer[int]
) -> None:
    """Add the block's first n rows to the histograms of all chosen features. The block has each
    row's sums, of `len(kind)` words, and the offset of its bins.

    Each pass over the rows serves up to eight features, with an unrolled loop for each number. Of
    listed features with four words a bin it serves four, which fill the first-level cache.
    Without the loop for adjacent features, a search of all features takes 1.2 times as long.
    Without those for 2, 3, 5 and 6, fits that draw few features take up to 1.15 times as long.
    """
    bins, k = chosen.bins, 0
    block.offsets[n] = block.offsets[n + 1] = 0  # Row 0 is read in place of those past the last.
    while k < chosen.n:
        f, own, n_more = at(chosen.features, k), histogram_at(kind, hists, k), chosen.n - k
        if n_more >= 8 and bins.feature_stride == 1 and _are_adjacent(f):
            _add_adjacent(kind, at(bins.data, f[0]), block, n, own)
            k += 8
        elif n_more >= 8 and bins.feature_stride == 1 and len(kind) <= 2:
            _add_listed(kind, bins, f, 8, block, n, own)
            k += 8
        elif n_more == 6 and len(kind) <= 2:
            _add_listed(kind, bins, f, 6, block, n, own)
            k += 6
        elif n_more == 5 and len(kind) <= 2:
            _add_listed(kind, bins, f, 5, block, n, own)
            k += 5
        elif n_more >= 4:
            _add_listed(kind, bins, f, 4, block, n, own)
            k += 4
        elif n_more == 3:
            _add_listed(kind, bins, f, 3, block, n, own)
            k += 3
        elif n_more >= 2:
            _add_listed(kind, bins, f, 2, block, n, own)
            k += 2
        else:
            _add_listed(kind, bins, f, 1, block, n, own)
            k += 1


@inlined
def _class_weight_of(kind: ClassWeight, rows: AnyRows, i: int) -> ClassWeight:
    """Return the statistic of row i alone, for the histogram of its class."""
    return ClassWeight(1, integer_weight_of(weight_of(rows.weights, entry_at(rows, i)), rows.scale))


_statistic_of: ByType = by_class_of(
    {Moments: stat_of, Packed: stat_of, ClassWeight: _class_weight_of}  # type: ignore[dict-item]
)


@inlined
def fill_block(
    kind: Stat | ClassWeight, rows: AnyRows, start: int, n: int, bins: Bins, block: RowBlock
) -> None:
    """Write the statistics of the n rows from `start`, and the offsets of their bins, to `block`.

    The loops that add a block to histograms then need not know the type of the rows.
    """
    for i in range(n):
        prefetcher(rows)(rows, start + i + _TARGETS_AHEAD)
        store_words(block.stats, i, _statistic_of(kind)(kind, rows, start + i))
        block.offsets[i] = entry_at(rows, start + i).row * bins.stride


@stage
def add_rows(
    kind: Stat | ClassWeight, rows: AnyRows, chosen: Selection, block: RowBlock, hists: Pointer[int]
) -> None:
    """Add each row's statistic to its bin, in the histogram of each chosen feature.

    A statistic is a tuple of fixed-point sums, of the same type as `kind`. `block` is scratch.
    """
    for start in range(0, rows.n, BLOCK_ROWS):
        n = min(BLOCK_ROWS, rows.n - start)
        fill_block(kind, rows, start, n, chosen.bins, block)
        # As a plain tuple, so that all kinds of one size share the compiled loops.
        add_block(kind[:], chosen, block, n, hists)


@inlined
def build_histograms(
    kind: Stat, rows: AnyRows, chosen: Selection, block: RowBlock, hists: Pointer[int]
) -> None:
    """Overwrite `hists` with the rows' histograms of the chosen features.

    Each bin holds a tuple of fixed-point sums, of the same type as `kind`. `block` is scratch.
    """
    clear(hists, chosen.n * STRIDE * len(kind))
    add_rows(kind, rows, chosen, block, hists)


@inlined
def subtract_histograms(kind: Stat, parent: Pointer[int], child: Pointer[int], n: int) -> None:
    """Turn n histograms of a parent into those of its other child, which saves reading its rows.

    The sums are integers, so the result is exact. With one number for each bin:

        parent       5  2  7  1
        child        1  0  4  1
        other child  4  2  3  0
    """
    for word in range(n * STRIDE * len(kind)):
        parent[word] -= child[word]


@stage
def total_in(kind: Stat, hist: Pointer[int]) -> Stat:
    """Return the sum of all bins of one histogram, the missing bin included.

    `kind` is an all-zero tuple of the sums that a bin holds, and the result has its type.
    """
    total = accumulator(kind)
    for bin in range(N_BINS):
        add_to(total, 0, load(kind, hist, bin))
    return load(kind, total, 0)


@inlined
def clear(words: Pointer[int], n: int) -> None:
    """Set the first n words to zero."""
    for i in range(n):
        words[i] = 0
