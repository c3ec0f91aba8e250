"""Adding rows to per-bin statistics. CUDA twin: kernels/histogram.cuh."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.statistics import Frame, Weights, row_of, stat_of, steps_of
from gpuforest.core.arrays import aligned_empty
from gpuforest.core.constants import N_BINS
from gpuforest.core.intrinsics import (
    Pointer,
    Stat,
    accumulator,
    add_to,
    at,
    cut_to,
    load,
    prefetch,
    word_at,
)
from gpuforest.core.jit import inlined, inner

STRIDE = N_BINS + 4  # Bins from one feature to the next; 4 KiB would alias in the cache.
BLOCK = 2048  # Rows added to a few features at a time, which then fit the first-level cache.
_NEAR = 64  # Rows of up to this many bins lie in one or two cache lines.
_AHEAD = 24  # Rows between a prefetch and its use.


class Bins(NamedTuple):
    """Row `row` has bin data[row * stride + feature]."""

    data: Any
    stride: int


class Block(NamedTuple):
    """Scratch: the statistics of a block of rows, and where their bins are."""

    stats: Any
    offsets: Any


def new_block() -> Block:
    return Block(aligned_empty(4 * BLOCK, np.int64), np.zeros(BLOCK + _AHEAD, np.int64))


@inlined
def _add_block(zero: Stat, bins: Bins, block: Block, n: int, features: Any, hist: Pointer) -> None:
    for i in range(n):
        ahead = at(bins.data, block.offsets[i + _AHEAD])
        prefetch(ahead, features[0])
        if bins.stride > _NEAR:
            for k in range(1, len(features)):
                prefetch(ahead, features[k])
        else:
            prefetch(ahead, features[-1])
        row, stat = at(bins.data, block.offsets[i]), load(zero, block.stats, i)
        for k in range(len(features)):
            add_to(at(hist, k * STRIDE * len(zero)), np.int64(row[features[k]]), stat)


@inlined
def _are_adjacent(features: Pointer) -> bool:
    gaps = 0
    for k in range(1, 8):
        gaps |= features[k] - features[0] - k
    return gaps == 0


@inlined
def _add_adjacent(zero: Stat, data: Pointer, block: Block, n: int, hist: Pointer) -> None:
    """As `_add_block` for the eight features from `data` on, whose bins are one load."""
    for i in range(n):
        prefetch(data, block.offsets[i + _AHEAD] + 7)
        word, stat = word_at(data, block.offsets[i]), load(zero, block.stats, i)
        for k in range(8):
            add_to(at(hist, k * STRIDE * len(zero)), word >> 8 * k & 0xFF, stat)


@inner
def add_rows(
    zero: Stat,
    bins: Bins,
    weights: Weights,
    frame: Frame,
    entries: Pointer,
    n: int,
    features: Pointer,
    n_features: int,
    hist: Pointer,
    block: Block,
    one_class: bool,
) -> None:
    """Add n entries to hist[k] for the k-th listed feature; (1, weight) each if `one_class`."""
    for start in range(0, n, BLOCK):
        size, rows = min(BLOCK, n - start), at(entries, 2 * start)
        for i in range(size):
            if one_class:
                stat = cut_to(zero, (1, steps_of(weights, frame, rows, i), 0, 0))
            else:
                stat = stat_of(zero, weights, frame, rows, i)
            block.offsets[i] = row_of(rows, i) * bins.stride
            for word in range(len(zero)):
                block.stats[i * len(zero) + word] = stat[word]
        k = 0
        while k < n_features:
            f, own, left = at(features, k), at(hist, k * STRIDE * len(zero)), n_features - k
            if left >= 8 and len(zero) <= 2:
                if _are_adjacent(f):
                    _add_adjacent(zero, at(bins.data, f[0]), block, size, own)
                else:
                    eight = f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]
                    _add_block(zero, bins, block, size, eight, own)
                k += 8
            elif left == 5:
                _add_block(zero, bins, block, size, (f[0], f[1], f[2], f[3], f[4]), own)
                k += 5
            elif left >= 4:
                _add_block(zero, bins, block, size, (f[0], f[1], f[2], f[3]), own)
                k += 4
            elif left == 3:
                _add_block(zero, bins, block, size, (f[0], f[1], f[2]), own)
                k += 3
            elif left == 2:
                _add_block(zero, bins, block, size, (f[0], f[1]), own)
                k += 2
            else:
                _add_block(zero, bins, block, size, (f[0],), own)
                k += 1


@inner
def total_in(zero: Stat, hist: Pointer) -> Stat:
    total = accumulator(zero)
    for bin in range(N_BINS):
        add_to(total, 0, load(zero, hist, bin))
    return load(zero, total, 0)


@inner
def clear(words: Pointer, n: int) -> None:
    for i in range(n):
        words[i] = 0


@inner
def subtract(words: Pointer, others: Pointer, n: int) -> None:
    for i in range(n):
        words[i] -= others[i]
