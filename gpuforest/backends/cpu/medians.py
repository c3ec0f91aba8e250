"""The best cut between codes under absolute error, exactly. CUDA twin: kernels/medians.cuh.

A node's rows are in the order of their targets. Each side is grown from nothing, code by code,
while a pointer walks to its weighted median. With the sums up to there, its error is known.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu import chains
from gpuforest.backends.cpu.coded_room import CONSTANT, NO_TRIAL, Ask, Coded, Medians, Trial, allows
from gpuforest.backends.cpu.histogram import clear
from gpuforest.backends.cpu.split import Scorer
from gpuforest.backends.cpu.statistics import RowSet, moments_of, weight_of
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.intrinsics import as_int, at
from gpuforest.core.jit import inlined, inner


class _Side(NamedTuple):
    n_rows: int
    weight: int
    sum: int
    median: int  # The first place by which half of the weight is reached,
    weight_through: int  # and the sums up to and with that place.
    sum_through: int


@inner
def open_medians(coded: Coded[Medians], rows: RowSet, _: bool) -> bool:
    for i in range(rows.n):
        own = moments_of(rows.entries[i].y, weight_of(rows.weights, rows.entries[i]), rows.scale)
        coded.scorer.sums[2 * i], coded.scorer.sums[2 * i + 1] = own.weight, own.sum
    return True


@inlined
def _empty_side(coded: Coded[Medians], rows: RowSet) -> _Side:
    clear(coded.scorer.held, 2 * rows.n)
    return _Side(0, 0, 0, rows.n >> 1, 0, 0)


@inlined
def _grown(coded: Coded[Medians], side: _Side, code: int) -> _Side:
    """With the rows of a code."""
    n_rows, weight, sum, median, weight_through, sum_through = side
    sums, held, item = coded.scorer.sums, coded.scorer.held, coded.chains.first[code]
    while item:
        i = item - 1
        own_weight, own_sum = held[2 * i], held[2 * i + 1] = sums[2 * i], sums[2 * i + 1]
        n_rows, weight, sum, is_through = (
            n_rows + 1,
            weight + own_weight,
            sum + own_sum,
            -as_int(i <= median),
        )
        weight_through, sum_through = (
            weight_through + (own_weight & is_through),
            sum_through + (own_sum & is_through),
        )
        item = as_int(coded.chains.following[i])
    while 2 * weight_through < weight:
        median += 1
        weight_through, sum_through = (
            weight_through + held[2 * median],
            sum_through + held[2 * median + 1],
        )
    while 2 * (weight_through - held[2 * median]) >= weight:
        weight_through, sum_through = (
            weight_through - held[2 * median],
            sum_through - held[2 * median + 1],
        )
        median -= 1
    return _Side(n_rows, weight, sum, median, weight_through, sum_through)


@inlined
def _error(side: _Side, rows: RowSet) -> float:
    median = (rows.entries[side.median].y - rows.scale.centre) * rows.scale.unit
    surplus = np.float64(2 * side.weight_through - side.weight)
    return np.float64(side.sum - 2 * side.sum_through) + surplus * median


@inner
def best_median_cut(coded: Coded[Medians], scorer: Scorer, rows: RowSet, ask: Ask) -> Trial:
    """A constraint holds between the sides' lower medians."""
    of, codes, best = coded.scorer, coded.chains.codes, NO_TRIAL
    n_codes = chains.link_rows(coded.chains, at(coded.codes, ask.place * coded.stride), rows.n)
    has_missing = coded.chains.first[MISSING_BIN] != 0
    min_weight = scorer.min_weight * rows.scale.weight_scale
    for missing_left in range(1 + has_missing if n_codes + has_missing > 1 else 0):
        codes[n_codes] = MISSING_BIN  # If those go right, they are the last code.
        n_cuts, right = n_codes - (missing_left or not has_missing), _empty_side(coded, rows)
        for j in range(n_cuts - 1, -1, -1):
            right = _grown(coded, right, codes[j + 1])
            of.costs[j], of.weights[j] = _error(right, rows), right.weight
            of.medians[j] = rows.entries[right.median].y
        left = _empty_side(coded, rows)
        for j in range(-missing_left, n_cuts):
            left = _grown(coded, left, codes[j] if j >= 0 else MISSING_BIN)
            has_rows = j >= 0 and min(left.n_rows, rows.n - left.n_rows) >= scorer.min_rows
            if has_rows and np.float64(min(left.weight, of.weights[j])) >= min_weight:
                gain = 0.0 - (_error(left, rows) + of.costs[j])
                is_better = gain > best.gain or (gain == best.gain and codes[j] < best.code)
                own, other = rows.entries[left.median].y, of.medians[j]
                if is_better and (ask.sign == 0 or allows(ask, own, other)):
                    best = Trial(gain, codes[j], missing_left, False, (own + other) * 0.5)
    chains.unlink(coded.chains, n_codes)
    return CONSTANT if n_codes + has_missing == 1 else best
