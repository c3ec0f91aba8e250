"""The scorer for absolute error: it finds a feature's best split between local bins, exactly.

A node's rows are sorted by target, and those with equal targets are a *run*. Each side of a split
is grown from nothing, one local bin at a time, while an index walks to the run of its weighted
median. The weight and the sum of the side's rows up to that run then give its error.

CUDA twin: kernels/splitters/generic/medians.cuh.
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

_LEAST_POOLED = 32  # The longest run is pooled if it has more rows than this: see `_pool`.
_PAST_ANY_ERROR = 2.0 ** (SUM_BITS + 2)  # A bound on the error of any split, in fixed point.


class Item(NamedTuple):
    """The fixed-point sums of some rows that share a target and a local bin, and their run."""

    n_rows: int
    weight: int
    sum: int
    run: int


_NO_ROWS = Item(0, 0, 0, 0)


class _Side(NamedTuple):
    """One side of a split while it is grown: the sums of its rows, and where its median lies."""

    n_rows: int
    weight: int
    sum: int
    median: int  # The first run by which half of the side's weight is reached.
    weight_through: int  # The weight of the side's rows in the runs up to and including that one.
    sum_through: int  # The sum of the same rows.


@inner
def open_medians(bin_search: LocalBinSearch[MedianScorer], rows: RowSet, _: bool) -> bool:
    """Prepare the absolute-error scorer for a node whose rows are sorted by target.

    It stores each row's fixed-point sums as an `Item`, numbers the runs of equal targets, and notes
    the longest run if `_pool` should merge its rows. Return True, which tells the caller to search
    the node.
    """
    state, runs, run, start, last = bin_search.scorer, bin_search.scorer.runs[0], -1, 0, np.nan
    runs.start = runs.stop = 0
    for i in range(rows.n):
        entry = rows.entries[i]
        own = moments_of(entry.y, weight_of(rows.weights, entry), rows.scale)
        run, start, last = run + (entry.y != last), pick(entry.y != last, i, start), entry.y
        store_words(state.items, N_BINS + i, Item(1, own.weight, own.sum, run))
        state.targets[run] = entry.y
        if i - start >= max(_LEAST_POOLED, runs.stop - runs.start):
            runs.start, runs.stop = start, i + 1
    runs.n = run + 1
    return True


@inlined
def _pool(bin_search: LocalBinSearch[MedianScorer], local_bins: Pointer[int], width: int) -> None:
    """Merge the rows that have the node's commonest target into one `Item` of sums for each bin.

    `local_bins` has each row's bin, which is under `width` or is MISSING_BIN. Each item is added to
    its bin's linked list. This saves a quarter of the time where most targets are 0.
    """
    items, runs = bin_search.scorer.items, bin_search.scorer.runs[0]
    run = load_words(_NO_ROWS, items, N_BINS + runs.start).run
    clear(items, width * len(_NO_ROWS))
    store_words(items, MISSING_BIN, _NO_ROWS)
    for i in range(runs.start, runs.stop):
        add_to(items, local_bins[i], load(_NO_ROWS, items, N_BINS + i))
    for index in range(width + 1):
        bin = index if index < width else MISSING_BIN
        n_rows, weight, sum, _ = load_words(_NO_ROWS, items, bin)
        if n_rows:
            store_words(items, bin, Item(n_rows, weight, sum, run))
            chains.link(bin_search.chains, bin, bin)


@inlined
def _link_rows(bin_search: LocalBinSearch[MedianScorer], k: int, n_rows: int) -> int:
    """Put the node's rows in linked lists, one for each bin of the batch's k-th feature.

    Rows with the commonest target are first merged by bin, if they are many. List the occupied bins
    in `bin_search.chains.local_bins`, and return their number without that of missing values.
    """
    local_bins, runs = at(bin_search.local_bins, k * bin_search.stride), bin_search.scorer.runs[0]
    if runs.stop:
        _pool(bin_search, local_bins, min(bin_search.n_local_bins[k], MISSING_BIN))
    for start, stop in (runs.stop, n_rows), (0, runs.start):
        for i in range(stop - 1, start - 1, -1):
            chains.link(bin_search.chains, as_int(local_bins[i]), N_BINS + i)
    return chains.list_occupied_bins(bin_search.chains)


@inlined
def _empty_side(state: MedianScorer) -> _Side:
    """Return one side of a split with no rows yet, and clear the sums kept by distinct target.

    The search for the side's median starts at the middle one of the node's distinct targets.
    """
    clear(state.sums_by_run, 2 * state.runs[0].n)
    return _Side(0, 0, 0, state.runs[0].n >> 1, 0, 0)


@inlined
def _grown(bin_search: LocalBinSearch[MedianScorer], side: _Side, bin: int) -> _Side:
    """Add the rows in one bin's linked list to a side of a split, and return the new side.

    Its weighted median is an index among the node's distinct targets, and is moved up or down to
    the first by which half of the side's weight is reached. The scorer's `sums_by_run`, the side's
    weight and sum for each distinct target, is updated in place.
    """
    n_rows, weight, sum, median, weight_through, sum_through = side
    by_run, link = bin_search.scorer.sums_by_run, bin_search.chains.first[bin]
    while link:
        item = load_words(_NO_ROWS, bin_search.scorer.items, link - 1)
        link, is_through = (
            as_int(bin_search.chains.following[link - 1]),
            -as_int(item.run <= median),
        )
        add_to(by_run, item.run, (item.weight, item.sum))
        n_rows, weight, sum = n_rows + item.n_rows, weight + item.weight, sum + item.sum
        weight_through += item.weight & is_through
        sum_through += item.sum & is_through
    while 2 * weight_through < weight:
        median += 1
        weight_through += by_run[2 * median]
        sum_through += by_run[2 * median + 1]
    while 2 * (weight_through - by_run[2 * median]) >= weight:
        weight_through -= by_run[2 * median]
        sum_through -= by_run[2 * median + 1]
        median -= 1
    return _Side(n_rows, weight, sum, median, weight_through, sum_through)


@inlined
def _error(state: MedianScorer, side: _Side, scale: Scale) -> float:
    """Return a side's weighted absolute error about its median, in fixed point.

    That is the sum of the targets above the median less the sum of the others, plus the median
    times the weight by which those others exceed the ones above.
    """
    median = (state.targets[side.median] - scale.centre) * scale.unit
    surplus = np.float64(2 * side.weight_through - side.weight)
    return np.float64(side.sum - 2 * side.sum_through) + surplus * median


@inner
def best_median_split(
    bin_search: LocalBinSearch[MedianScorer], scorer: Scorer, rows: RowSet, request: FeatureRequest
) -> GenericSplit:
    """Return the split between the requested feature's bins that has the least absolute error, with
    missing values tried on each side. The gain is the negated error, or -inf if no split is
    allowed, and the result is `CONSTANT` if all rows share a bin.

    A monotonic constraint holds between the sides' lower medians. A split that leaves those equal
    gains nothing. In a large node such splits rank last, and the most even of them first, which
    keeps the tree shallow.
    """
    state, listed, best = bin_search.scorer, bin_search.chains.local_bins, NO_GENERIC_SPLIT
    n_bins = _link_rows(bin_search, request.slot, rows.n)
    has_missing = bin_search.chains.first[MISSING_BIN] != 0
    min_weight = scorer.min_weight * rows.scale.weight_scale
    if n_bins + has_missing <= 1:
        chains.unlink(bin_search.chains, n_bins)
        return CONSTANT
    for missing_left in range(1 + has_missing):
        listed[n_bins] = MISSING_BIN  # If missing values go right, they are the last bin.
        n_splits, right = n_bins - (missing_left or not has_missing), _empty_side(state)
        for j in range(n_splits - 1, -1, -1):
            right = _grown(bin_search, right, listed[j + 1])
            state.costs[j], state.weights[j] = _error(state, right, rows.scale), right.weight
            state.medians[j] = state.targets[right.median]
        left = _empty_side(state)
        for j in range(-missing_left, n_splits):
            left = _grown(bin_search, left, listed[j] if j >= 0 else MISSING_BIN)
            if j < 0 or min(left.n_rows, rows.n - left.n_rows) < scorer.min_rows:
                continue
            lighter, right_median = np.float64(min(left.weight, state.weights[j])), state.medians[j]
            left_median, gain = (
                state.targets[left.median],
                0.0 - (_error(state, left, rows.scale) + state.costs[j]),
            )
            if left_median == right_median and rows.n > SMALL_NODE:
                gain = lighter - _PAST_ANY_ERROR
            is_better = gain > best.gain or (gain == best.gain and listed[j] < best.last_left_bin)
            is_free = request.sign == 0 or j == n_bins - 1  # Then only missing values go right.
            if (
                is_better
                and lighter >= min_weight
                and (is_free or allows(request, left_median, right_median))
            ):
                best = GenericSplit(
                    gain, listed[j], missing_left, False, (left_median + right_median) * 0.5
                )
    chains.unlink(bin_search.chains, n_bins)
    return best
