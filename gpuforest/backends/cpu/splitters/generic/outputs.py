"""The best cut between codes, for a sum of errors over columns. Twin:
kernels/splitters/generic/outputs.cuh."""

import numpy as np

from gpuforest.backends.cpu.data.matrix import ordered
from gpuforest.backends.cpu.simd import add, clear, squared_gaps
from gpuforest.backends.cpu.split.criteria import Side, class_shift, gain_of, term_of
from gpuforest.backends.cpu.split.ranks import TINY_NODE
from gpuforest.backends.cpu.split.scoring import Scorer
from gpuforest.backends.cpu.split.statistics import RowSet, Scale
from gpuforest.backends.cpu.splitters.generic.categories import rank_categories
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
    allows,
    width_of,
)
from gpuforest.core import criteria
from gpuforest.core.constants import MISSING_BIN, SMALL_NODE
from gpuforest.core.criteria import Token, by_criterion
from gpuforest.core.intrinsics import Pointer, as_int, at, pick
from gpuforest.core.jit import inlined, inner


@inlined
def _squared_error(_: Token, of: OutputScorer, w_left: float, w_right: float) -> float:
    """Of classes, that is their Gini impurity. The weight's own gap is zero."""
    return squared_gaps(of.left, of.total, width_of(of), w_left, w_right) / (w_left * w_right)


@inlined
def _poisson(by: Token, of: OutputScorer, w_left: float, w_right: float) -> float:
    gains, scale, gain = of.spare, Scale(0.0, 1.0, 1.0, 1.0, 1.0), 0.0
    for c in range(1, 1 + of.shape[0].n_columns):
        sides = Side(w_left, of.left[c], 0.0), Side(w_right, of.total[c] - of.left[c], 0.0)
        gains[c] = gain_of(by)(*sides, scale) * max(of.total[c], 1.0)
    for c in range(1, 1 + of.shape[0].n_columns):
        gain += gains[c]
    return gain


@inlined
def _entropy(by: Token, of: OutputScorer, w_left: float, w_right: float) -> float:
    term, shift, gain = term_of(by), class_shift(as_int(of.total[0])), 0.0
    for c in range(1, 1 + of.shape[0].n_columns):
        gain += np.float64(
            term(as_int(of.left[c]) >> shift) + term(as_int(of.total[c] - of.left[c]) >> shift)
        )
    return gain - of.shape[0].n_outputs * np.float64(
        term(as_int(w_left) >> shift) + term(as_int(w_right) >> shift)
    )


_gain = by_criterion(
    {criteria.SQUARED_ERROR: _squared_error, criteria.POISSON: _poisson, criteria.ENTROPY: _entropy}
)


@inlined
def _list_codes(hist: Pointer[float], width: int, n_codes: int, listed: Pointer[int]) -> int:
    n = 0
    for first in range(0, n_codes, 64):
        mask = 0
        for bit in range(min(64, n_codes - first)):
            mask |= (hist[(first + bit) * width] > 0) << bit
        n = list_bits(mask, first, listed, n)
    return n


@inner
def _order_categories(coded: LocalBinSearch[OutputScorer], hist: Pointer[float], n: int) -> None:
    """By their means, or their shares of the second class."""
    shape, listed, categories = coded.scorer.shape[0], coded.chains.codes, coded.categories
    for j in range(n):
        own, categories.bins[j] = at(hist, listed[j] * shape.width), listed[j]
        categories.keys[j] = ordered(own[shape.n_columns] / own[0])
    rank_categories(categories, n)
    for j in range(n):
        listed[categories.code_of[categories.bins[j]]] = categories.bins[j]


@inner
def _allowed_splits(
    coded: LocalBinSearch[OutputScorer],
    codes: Pointer[int],
    n_rows: int,
    n: int,
    least: int,
    side: int,
) -> tuple[int, int]:
    """The start and stop, among n listed codes, of those that leave enough rows on each side."""
    counts, listed = coded.scorer.counts, coded.chains.codes
    for j in range(n):
        counts[listed[j]] = 0
    counts[MISSING_BIN] = start = stop = 0
    for i in range(n_rows):
        counts[codes[i]] += 1
    n_left = counts[MISSING_BIN] * side
    for j in range(n):
        n_left += counts[listed[j]]
        start, stop = start + (n_left < least), stop + (n_rows - n_left >= least)
    return start, stop


@inlined
def _means(of: OutputScorer) -> tuple[float, float]:
    """Of the only output on each side, or their shares of the second class."""
    column, weight = of.shape[0].n_columns, of.left[0]
    left = of.left[column] / weight
    right = (of.total[column] - of.left[column]) / (of.total[0] - weight)
    if of.is_for_classes:
        return left, right
    centre, sum_scale, unit = of.centre[1], of.shape[0].sum_scale, of.shape[0].unit
    return centre + left / sum_scale / unit, centre + right / sum_scale / unit


@inlined
def _sweep(
    coded: LocalBinSearch[OutputScorer],
    scorer: Scorer,
    request: FeatureRequest,
    hist: Pointer[float],
    n: int,
    splits: tuple[int, int],
) -> tuple[float, int, float]:
    """Return the best gain, the index of its code among the n listed, and its middle. The sums go
    on from `left`. Only missing values lie right of the last code, so no constraint holds there."""
    of, best, place, middle = coded.scorer, -np.inf, 0, 0.0
    least, width = scorer.min_weight * of.shape[0].weight_scale, width_of(of)
    for j in range(splits[1]):
        add(of.left, at(hist, coded.chains.codes[j] * width), width)
        w_left, w_right = of.left[0], of.total[0] - of.left[0]
        if j < splits[0] or w_left < least or w_right < least:
            continue
        gain = _gain(scorer.criterion)(scorer.criterion, of, w_left, w_right)
        if request.sign != 0 and gain > best and j < n - 1:
            left, right = _means(of)
            if not allows(request, left, right):
                continue
            middle = (left + right) * 0.5
        best, place = gain if gain > best else best, pick(gain > best, j, place)
    return best, place, middle


@inlined
def _open_feature(
    coded: LocalBinSearch[OutputScorer], rows: RowSet, k: int
) -> tuple[Pointer[float], int]:
    """Its histogram, and the number of codes that it lists."""
    of, listed, n_codes = coded.scorer, coded.chains.codes, coded.n_codes[k]
    is_large, width = rows.n > SMALL_NODE, width_of(of)
    hist = at(of.hists, k * HIST_STRIDE * width) if is_large else of.hists
    occupied = 0 if is_large else add_rows(of, at(coded.codes, k * coded.stride), rows.n, hist)
    if not is_large and n_codes <= TINY_NODE:
        return hist, list_bits(occupied & ~(-1 << TINY_NODE), 0, listed, 0)
    return hist, _list_codes(hist, width, n_codes, listed)


@inlined
def _clear_histogram(hist: Pointer[float], width: int, listed: Pointer[int], n: int) -> None:
    """Clear the n listed bins of a histogram, and its bin of missing values."""
    clear(at(hist, MISSING_BIN * width), width)
    for j in range(n):
        clear(at(hist, listed[j] * width), width)


@inlined
def best_columns_split(
    coded: LocalBinSearch[OutputScorer], scorer: Scorer, rows: RowSet, request: FeatureRequest
) -> GenericSplit:
    of, listed, best = coded.scorer, coded.chains.codes, NO_GENERIC_SPLIT
    width = width_of(of)
    hist, n = _open_feature(coded, rows, request.place)
    if request.holds_bins:
        _order_categories(coded, hist, n)
    missing = at(hist, MISSING_BIN * width)
    has_missing = missing[0] > 0
    if of.total[0] == 0:
        add(of.total, missing, width)
        for j in range(n):
            add(of.total, at(hist, listed[j] * width), width)
    if n + has_missing <= 1:
        _clear_histogram(hist, width, listed, n)
        return CONSTANT
    for side in range(1 + has_missing):
        splits = 0, n - (side or not has_missing)
        if scorer.min_rows > 1:
            codes = at(coded.codes, request.place * coded.stride)
            splits = _allowed_splits(coded, codes, rows.n, n, scorer.min_rows, side)
        clear(of.left, width)
        if side:
            add(of.left, missing, width)
        gain, place, middle = _sweep(coded, scorer, request, hist, n, splits)
        code = place if request.holds_bins else listed[place]
        if side == 0 or gain > best.gain or (gain == best.gain and code < best.code):
            best = GenericSplit(gain, code, side, False, middle)
    _clear_histogram(hist, width, listed, n)
    return best
