"""The best cut between codes under absolute error, exactly. CUDA twin:
kernels/splitters/generic/medians.cuh.

A node's rows are in the order of their targets, and those with equal targets are a *run*. Each side
is grown from nothing, code by code, while a pointer walks to the run of its weighted median. With
the sums up to there, its error is known.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.simd import add_to, load, load_words, store_words
from gpuforest.backends.cpu.split.histogram import clear
from gpuforest.backends.cpu.split.scoring import Scorer
from gpuforest.backends.cpu.split.statistics import RowSet, Scale, moments_of, weight_of
from gpuforest.backends.cpu.splitters.generic import chains
from gpuforest.backends.cpu.splitters.generic.scratch import (
    CONSTANT,
    NO_GENERIC_SPLIT,
    FeatureRequest,
    GenericSplit,
    LocalBinSearch,
    MedianScorer,
    allows,
)
from gpuforest.core.constants import MISSING_BIN, N_BINS, SMALL_NODE, SUM_BITS
from gpuforest.core.intrinsics import Pointer, as_int, at, pick
from gpuforest.core.jit import inlined, inner

_LEAST_POOLED = 32  # Rows of a run.
_PAST_ANY_ERROR = 2.0 ** (SUM_BITS + 2)


class Item(NamedTuple):
    """Some rows with one target and one code."""

    n_rows: int
    weight: int
    sum: int
    run: int


_NO_ROWS = Item(0, 0, 0, 0)


class _Side(NamedTuple):
    n_rows: int
    weight: int
    sum: int
    median: int  # The first run by which half of the weight is reached,
    weight_through: int  # and the sums up to and with that run.
    sum_through: int


@inner
def open_medians(coded: LocalBinSearch[MedianScorer], rows: RowSet, _: bool) -> bool:
    of, runs, run, start, last = coded.scorer, coded.scorer.runs[0], -1, 0, np.nan
    runs.start = runs.stop = 0
    for i in range(rows.n):
        entry = rows.entries[i]
        own = moments_of(entry.y, weight_of(rows.weights, entry), rows.scale)
        run, start, last = run + (entry.y != last), pick(entry.y != last, i, start), entry.y
        store_words(of.items, N_BINS + i, Item(1, own.weight, own.sum, run))
        of.targets[run] = entry.y
        if i - start >= max(_LEAST_POOLED, runs.stop - runs.start):
            runs.start, runs.stop = start, i + 1
    runs.n = run + 1
    return True


@inlined
def _pool(coded: LocalBinSearch[MedianScorer], codes: Pointer[int], width: int) -> None:
    """Chain the longest run as one item a code. It saves a quarter where most targets are 0."""
    items, runs = coded.scorer.items, coded.scorer.runs[0]
    run = load_words(_NO_ROWS, items, N_BINS + runs.start).run
    clear(items, width * len(_NO_ROWS))
    store_words(items, MISSING_BIN, _NO_ROWS)
    for i in range(runs.start, runs.stop):
        add_to(items, codes[i], load(_NO_ROWS, items, N_BINS + i))
    for place in range(width + 1):
        code = place if place < width else MISSING_BIN
        n_rows, weight, sum, _ = load_words(_NO_ROWS, items, code)
        if n_rows:
            store_words(items, code, Item(n_rows, weight, sum, run))
            chains.link(coded.chains, code, code)


@inlined
def _link_rows(coded: LocalBinSearch[MedianScorer], k: int, n_rows: int) -> int:
    """Chain the items of a batch's k-th feature, and return the number of its codes."""
    codes, runs = at(coded.codes, k * coded.stride), coded.scorer.runs[0]
    if runs.stop:
        _pool(coded, codes, min(coded.n_codes[k], MISSING_BIN))
    for start, stop in (runs.stop, n_rows), (0, runs.start):
        for i in range(stop - 1, start - 1, -1):
            chains.link(coded.chains, as_int(codes[i]), N_BINS + i)
    return chains.list_codes(coded.chains)


@inlined
def _empty_side(of: MedianScorer) -> _Side:
    clear(of.held, 2 * of.runs[0].n)
    return _Side(0, 0, 0, of.runs[0].n >> 1, 0, 0)


@inlined
def _grown(coded: LocalBinSearch[MedianScorer], side: _Side, code: int) -> _Side:
    """With the rows of a code."""
    n_rows, weight, sum, median, weight_through, sum_through = side
    held, link = coded.scorer.held, coded.chains.first[code]
    while link:
        item = load_words(_NO_ROWS, coded.scorer.items, link - 1)
        link, is_through = as_int(coded.chains.following[link - 1]), -as_int(item.run <= median)
        add_to(held, item.run, (item.weight, item.sum))
        n_rows, weight, sum = n_rows + item.n_rows, weight + item.weight, sum + item.sum
        weight_through += item.weight & is_through
        sum_through += item.sum & is_through
    while 2 * weight_through < weight:
        median += 1
        weight_through += held[2 * median]
        sum_through += held[2 * median + 1]
    while 2 * (weight_through - held[2 * median]) >= weight:
        weight_through -= held[2 * median]
        sum_through -= held[2 * median + 1]
        median -= 1
    return _Side(n_rows, weight, sum, median, weight_through, sum_through)


@inlined
def _error(of: MedianScorer, side: _Side, scale: Scale) -> float:
    median = (of.targets[side.median] - scale.centre) * scale.unit
    surplus = np.float64(2 * side.weight_through - side.weight)
    return np.float64(side.sum - 2 * side.sum_through) + surplus * median


@inner
def best_median_split(
    coded: LocalBinSearch[MedianScorer], scorer: Scorer, rows: RowSet, request: FeatureRequest
) -> GenericSplit:
    """A constraint holds between the sides' lower medians. A cut that leaves those equal gains
    nothing. In a large node such cuts come last, the most even first, to keep a tree shallow."""
    of, codes, best = coded.scorer, coded.chains.codes, NO_GENERIC_SPLIT
    n_codes = _link_rows(coded, request.place, rows.n)
    has_missing = coded.chains.first[MISSING_BIN] != 0
    min_weight = scorer.min_weight * rows.scale.weight_scale
    if n_codes + has_missing <= 1:
        chains.unlink(coded.chains, n_codes)
        return CONSTANT
    for missing_left in range(1 + has_missing):
        codes[n_codes] = MISSING_BIN  # If those go right, they are the last code.
        n_splits, right = n_codes - (missing_left or not has_missing), _empty_side(of)
        for j in range(n_splits - 1, -1, -1):
            right = _grown(coded, right, codes[j + 1])
            of.costs[j], of.weights[j] = _error(of, right, rows.scale), right.weight
            of.medians[j] = of.targets[right.median]
        left = _empty_side(of)
        for j in range(-missing_left, n_splits):
            left = _grown(coded, left, codes[j] if j >= 0 else MISSING_BIN)
            if j < 0 or min(left.n_rows, rows.n - left.n_rows) < scorer.min_rows:
                continue
            lighter, other = np.float64(min(left.weight, of.weights[j])), of.medians[j]
            own, gain = of.targets[left.median], 0.0 - (_error(of, left, rows.scale) + of.costs[j])
            if own == other and rows.n > SMALL_NODE:
                gain = lighter - _PAST_ANY_ERROR
            is_better = gain > best.gain or (gain == best.gain and codes[j] < best.code)
            is_free = request.sign == 0 or j == n_codes - 1  # Then only missing values go right.
            if is_better and lighter >= min_weight and (is_free or allows(request, own, other)):
                best = GenericSplit(gain, codes[j], missing_left, False, (own + other) * 0.5)
    chains.unlink(coded.chains, n_codes)
    return best
