"""The scorer for errors that add up over outputs or classes: it finds a feature's best split.

Each local bin has the sum of its rows' vectors (see `OutputScorer`), and a sweep adds those to the
left side one by one. CUDA twin: kernels/splitters/generic/outputs.cuh.
"""

import numpy as np

from gpuforest.backends.cpu.simd import add, clear, squared_gaps
from gpuforest.backends.cpu.split.criteria import Side, class_shift, gain_of, term_of
from gpuforest.backends.cpu.split.ranks import TINY_NODE
from gpuforest.backends.cpu.split.scoring import Scorer
from gpuforest.backends.cpu.split.statistics import RowSet, Scale
from gpuforest.backends.cpu.splitters.generic.chains import list_bits
from gpuforest.backends.cpu.splitters.generic.output_terms import add_rows
from gpuforest.backends.cpu.splitters.generic.scratch import (
    CONSTANT,
    HIST_STRIDE,
    NO_GENERIC_SPLIT,
    FeatureRequest,
    GenericSplit,
    LocalBinSearch,
    OutputScorer,
    width_of,
)
from gpuforest.core import criteria
from gpuforest.core.constants import MISSING_BIN, SMALL_NODE
from gpuforest.core.criteria import Token, by_criterion
from gpuforest.core.intrinsics import Pointer, as_int, at, pick
from gpuforest.core.jit import inlined, inner


@inlined
def _squared_error(_: Token, state: OutputScorer, w_left: float, w_right: float) -> float:
    """Return the gain in squared error of the split whose left sums are `state.left`, and whose
    sides have these weights. It ranks the splits of one node.

    For classes this is the gain in Gini impurity. The weight's own element adds zero.
    """
    return squared_gaps(state.left, state.total, width_of(state), w_left, w_right) / (
        w_left * w_right
    )


@inlined
def _poisson(by: Token, state: OutputScorer, w_left: float, w_right: float) -> float:
    """Return the gain in Poisson deviance, summed over the outputs, of the split whose left sums
    are `state.left`, and whose sides have these weights."""
    gains, scale, gain = state.spare, Scale(0.0, 1.0, 1.0, 1.0, 1.0), 0.0
    for c in range(1, 1 + state.shape[0].n_columns):
        sides = Side(w_left, state.left[c], 0.0), Side(w_right, state.total[c] - state.left[c], 0.0)
        gains[c] = gain_of(by)(*sides, scale) * max(state.total[c], 1.0)
    for c in range(1, 1 + state.shape[0].n_columns):
        gain += gains[c]
    return gain


@inlined
def _entropy(by: Token, state: OutputScorer, w_left: float, w_right: float) -> float:
    """Return the gain in entropy, summed over the outputs, of the split whose left class weights
    are `state.left`, and whose sides have these weights. It ranks the splits of one node."""
    term, shift, gain = term_of(by), class_shift(as_int(state.total[0])), 0.0
    for c in range(1, 1 + state.shape[0].n_columns):
        gain += np.float64(
            term(as_int(state.left[c]) >> shift)
            + term(as_int(state.total[c] - state.left[c]) >> shift)
        )
    return gain - state.shape[0].n_outputs * np.float64(
        term(as_int(w_left) >> shift) + term(as_int(w_right) >> shift)
    )


_gain = by_criterion(
    {criteria.SQUARED_ERROR: _squared_error, criteria.POISSON: _poisson, criteria.ENTROPY: _entropy}
)


@inlined
def _list_occupied(hist: Pointer[float], width: int, n_bins: int, listed: Pointer[int]) -> int:
    """List those of a histogram's first `n_bins` bins that have weight, in ascending order, and
    return their number. `width` is the length of a bin's vector."""
    n = 0
    for first in range(0, n_bins, 64):
        mask = 0
        for bit in range(min(64, n_bins - first)):
            mask |= (hist[(first + bit) * width] > 0) << bit
        n = list_bits(mask, first, listed, n)
    return n


@inner
def _allowed_splits(
    bin_search: LocalBinSearch[OutputScorer],
    local_bins: Pointer[int],
    n_rows: int,
    n: int,
    min_rows: int,
    missing_left: int,
) -> tuple[int, int]:
    """Return the start and stop of the range of splits that leave `min_rows` rows on each side.

    Split j lies after the j-th of the n occupied bins that `bin_search.chains.local_bins` lists.
    `local_bins` has each row's bin, and `missing_left` is 1 if missing values count on the left.
    """
    counts, listed = bin_search.scorer.counts, bin_search.chains.local_bins
    for j in range(n):
        counts[listed[j]] = 0
    counts[MISSING_BIN] = start = stop = 0
    for i in range(n_rows):
        counts[local_bins[i]] += 1
    n_left = counts[MISSING_BIN] * missing_left
    for j in range(n):
        n_left += counts[listed[j]]
        start, stop = start + (n_left < min_rows), stop + (n_rows - n_left >= min_rows)
    return start, stop


@inlined
def _sweep(
    bin_search: LocalBinSearch[OutputScorer],
    scorer: Scorer,
    hist: Pointer[float],
    splits: tuple[int, int],
) -> tuple[float, int]:
    """Add a histogram's occupied bins to the left side in turn, and score the splits whose indexes
    lie in the range `splits`. `bin_search.chains.local_bins` lists the bins in order, and the
    left sums start as the caller has set them.

    Return the best gain, or -inf if no split is allowed, and the index of its bin in the list.
    """
    state, best, index = bin_search.scorer, -np.inf, 0
    min_weight, width = scorer.min_weight * state.shape[0].weight_scale, width_of(state)
    for j in range(splits[1]):
        add(state.left, at(hist, bin_search.chains.local_bins[j] * width), width)
        w_left, w_right = state.left[0], state.total[0] - state.left[0]
        if j < splits[0] or w_left < min_weight or w_right < min_weight:
            continue
        gain = _gain(scorer.criterion)(scorer.criterion, state, w_left, w_right)
        best, index = gain if gain > best else best, pick(gain > best, j, index)
    return best, index


@inlined
def _open_feature(
    bin_search: LocalBinSearch[OutputScorer], rows: RowSet, k: int
) -> tuple[Pointer[float], int]:
    """Return the histogram of the batch's k-th feature, and the number of its occupied bins.

    Those are listed in `bin_search.chains.local_bins`, without the missing one. A small node's
    histogram is summed here, and a large node's has been summed already.
    """
    state, listed, n_bins = (
        bin_search.scorer,
        bin_search.chains.local_bins,
        bin_search.n_local_bins[k],
    )
    is_large, width = rows.n > SMALL_NODE, width_of(state)
    hist = at(state.hists, k * HIST_STRIDE * width) if is_large else state.hists
    occupied = (
        0
        if is_large
        else add_rows(state, at(bin_search.local_bins, k * bin_search.stride), rows.n, hist)
    )
    if not is_large and n_bins <= TINY_NODE:
        return hist, list_bits(occupied & ~(-1 << TINY_NODE), 0, listed, 0)
    return hist, _list_occupied(hist, width, n_bins, listed)


@inlined
def _clear_histogram(hist: Pointer[float], width: int, listed: Pointer[int], n: int) -> None:
    """Clear the n listed bins of a histogram, and its bin of missing values."""
    clear(at(hist, MISSING_BIN * width), width)
    for j in range(n):
        clear(at(hist, listed[j] * width), width)


@inlined
def best_output_split(
    bin_search: LocalBinSearch[OutputScorer], scorer: Scorer, rows: RowSet, request: FeatureRequest
) -> GenericSplit:
    """Return the best split between the requested feature's bins, under a criterion that adds up
    over outputs or classes, and clear the feature's histogram.

    Missing values are tried on each side. Ties go to the lower bin, and then to missing values on
    the right. The result is `CONSTANT` if all rows share a bin, and has a gain of -inf if no split
    is allowed.
    """
    state, listed, best = bin_search.scorer, bin_search.chains.local_bins, NO_GENERIC_SPLIT
    width = width_of(state)
    hist, n = _open_feature(bin_search, rows, request.slot)
    missing = at(hist, MISSING_BIN * width)
    has_missing = missing[0] > 0
    if state.total[0] == 0:
        add(state.total, missing, width)
        for j in range(n):
            add(state.total, at(hist, listed[j] * width), width)
    if n + has_missing <= 1:
        _clear_histogram(hist, width, listed, n)
        return CONSTANT
    for missing_left in range(1 + has_missing):
        splits = 0, n - (missing_left or not has_missing)
        if scorer.min_rows > 1:
            local_bins = at(bin_search.local_bins, request.slot * bin_search.stride)
            splits = _allowed_splits(
                bin_search, local_bins, rows.n, n, scorer.min_rows, missing_left
            )
        clear(state.left, width)
        if missing_left:
            add(state.left, missing, width)
        gain, index = _sweep(bin_search, scorer, hist, splits)
        last_left = listed[index]
        if (
            missing_left == 0
            or gain > best.gain
            or (gain == best.gain and last_left < best.last_left_bin)
        ):
            best = GenericSplit(gain, last_left, missing_left, False, 0.0)
    _clear_histogram(hist, width, listed, n)
    return best
