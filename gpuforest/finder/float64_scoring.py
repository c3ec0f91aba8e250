"""Scoring a *blurred* node: one whose weights lie too far apart for integer sums.

This is done on the host for every back end, in float64. Each side of a cut is added up from its own
rows, never as the node less the other side, so no light row is lost beside heavy ones.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.protocol import Fetched, SplitQuery
from gpuforest.core import criteria
from gpuforest.core.arrays import Flags, Floats, Integers, Records
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN
from gpuforest.core.criteria import Criterion, Statistic, every_criterion
from gpuforest.core.logarithm import LOG_OF_TWO, log1p
from gpuforest.core.records import SCORED_SPLIT
from gpuforest.core.summation import pairwise_sum

Adder = Callable[[Floats], Floats]  # From a number for each row, to their sum in each of some sets.


class _Rows(NamedTuple):
    """In the node's scale, which keeps squares from overflowing."""

    y: Floats
    weights: Floats
    l2: float


def _squared_error(rows: _Rows, add: Adder) -> Floats:
    w, offsets = rows.weights, rows.y - rows.y[rows.weights.argmax()]
    moment = add(w * offsets)
    return np.maximum(add(w * offsets * offsets) - moment * (moment / add(w)), 0.0)


def _std(rows: _Rows, add: Adder) -> Floats:
    return np.sqrt(add(rows.weights)) * np.sqrt(_squared_error(rows, add))


def _deviance(excess: Floats) -> Floats:
    """Of a ratio of 1 + excess."""
    return np.where(excess > -1, (1 + excess) * log1p(excess) - excess, 1.0)


def _poisson(rows: _Rows, add: Adder) -> Floats:
    w, centre = rows.weights, _mean(rows.y, rows.weights)
    weight, excess = add(w), (rows.y - centre) / centre
    error = centre * (add(w * _deviance(excess)) - weight * _deviance(add(w * excess) / weight))
    return np.where(add(rows.y) > 0, np.maximum(error, 0.0), np.inf)


def _newton(rows: _Rows, add: Adder) -> Floats:
    gradient, hessian = add(rows.y), add(rows.weights) + rows.l2
    return np.where(hessian > 0, 0.0 - gradient * (gradient / hessian), 0.0)


def _by_class(term: Callable[[Floats, Floats], Floats]) -> Callable[[_Rows, Adder], Floats]:
    """The error that is a sum of terms, each from the weights in and out of one class."""

    def error(rows: _Rows, add: Adder) -> Floats:
        w, totals = rows.weights, np.bincount(rows.y.astype(np.intp), rows.weights)
        weight, found = add(w), 0.0 * add(w)
        for label in totals.nonzero()[0]:
            own, is_top = add(w * (rows.y == label)), label == totals.argmax()
            rest = add(w * (rows.y != label)) if is_top else np.maximum(weight - own, 0.0)
            found += np.where(own > 0, term(own, rest), 0.0)
        return found

    return error


_ERRORS = {
    criteria.SQUARED_ERROR: _squared_error,
    criteria.STD: _std,
    criteria.POISSON: _poisson,
    criteria.NEWTON: _newton,
    criteria.GINI: _by_class(lambda own, rest: own * (rest / (own + rest))),
    criteria.ENTROPY: _by_class(lambda own, rest: own * log1p(rest / own) / LOG_OF_TWO),
}
# A criterion that is not listed above stops the import here.
_error_of = {each: _ERRORS[each] for each in every_criterion()}


def _add_all(values: Floats) -> Floats:
    """The `Adder` whose only set holds all the rows."""
    return np.asarray(pairwise_sum(values))


def _mean(y: Floats, weights: Floats) -> float:
    heaviest = weights.argmax()
    shares = weights / weights[heaviest]
    return y[heaviest] + pairwise_sum(shares * (y - y[heaviest])) / pairwise_sum(shares)


class _Splits:
    """Those of one feature, in the order that breaks ties."""

    def __init__(self, bins: np.ndarray) -> None:
        if bins.itemsize == 1:
            is_used = np.bincount(bins) > 0
            (levels,), self._ranks = is_used.nonzero(), (is_used.cumsum() - 1)[bins]
        else:
            levels, self._ranks = np.unique(bins, return_inverse=True)
        has_missing = bool(levels[-1] == (MISSING_BIN if bins.itemsize == 1 else MISSING_WIDE_BIN))
        self._n_present = n = len(levels) - has_missing
        self._last, self._side = np.divmod(np.arange(n * (1 + has_missing) - 1), 1 + has_missing)
        self.records = splits = np.zeros(len(self._last), SCORED_SPLIT)
        splits["bin"], splits["missing_left"] = (
            levels[self._last],
            self._side if has_missing else -1,
        )
        splits["next_bin"] = np.append(levels[:n], MISSING_WIDE_BIN)[self._last + 1]
        splits["count"] = self.add(np.ones(len(bins)))[0]

    def add(self, values: Floats) -> Floats:
        """On the left and on the right of each."""
        by_bin = np.bincount(self._ranks, values)
        present, missing = by_bin[: self._n_present], by_bin[self._n_present :].sum()
        left, right = present.cumsum(), np.append(present[::-1].cumsum()[::-1], 0.0)
        sides = np.stack([left[self._last], right[self._last + 1]])
        return sides + missing * np.stack([self._side, 1 - self._side])

    def goes_left(self, i: int) -> Flags:
        return np.where(
            self._ranks < self._n_present, self._ranks <= self._last[i], self._side[i] == 1
        )


class Part(NamedTuple):
    """The figures of some rows."""

    weight: float
    value: float
    shares: Floats


class Best(NamedTuple):
    split: Records  # One SCORED_SPLIT. Of its sums, only the count is known.
    score: float
    gain: float
    left: Part
    right: Part


class Float64Node:
    def __init__(
        self, held: Fetched, scale: np.void, criterion: Criterion, n_classes: int, l2: float
    ) -> None:
        self._criterion, self._n_classes, self._l2 = criterion, n_classes, l2
        rows = np.sort(held.rows)  # So that float sums are the same for every back end.
        weights = np.ones(len(rows)) if held.weights is None else held.weights[rows]
        self._y, self._weights = held.y[rows], weights
        self._bins_of = lambda feature: held.bins_of(feature)[rows]
        unit, steps = 1.0 if n_classes else float(scale["unit"]), float(scale["weight_scale"])
        self._rows = _Rows(self._y * unit, weights * steps, l2 * steps)
        self._has_hessians = criterion.statistic is Statistic.GRADIENTS
        # An error of those rows, times two to this power, is the user's.
        self._exponent = round(
            (1 if self._has_hessians else -1) * math.log2(steps)
            - criterion.degree * math.log2(unit)
        )

    @np.errstate(all="ignore")
    def part(self, chosen: Flags | slice = slice(None)) -> Part:
        y, weights = self._y[chosen], self._weights[chosen]
        weight = pairwise_sum(weights)
        if self._n_classes:
            shares = np.bincount(y.astype(np.intp), weights, self._n_classes).astype(np.float64)
            return Part(weight, 0.0, shares / pairwise_sum(shares))
        if self._has_hessians:
            value = 0.0 - pairwise_sum(y) / (weight + self._l2) if weight + self._l2 else 0.0
            return Part(weight, value, np.empty(0))
        return Part(weight, _mean(y, weights), np.empty(0))

    @np.errstate(all="ignore")
    def best(self, query: SplitQuery, positions: Integers) -> Best | None:
        score, found = np.inf, None
        for position in positions:
            splits, scores = self._score(query, position)
            if len(scores) and scores.min() < score:
                score, found = scores.min(), (splits, int(scores.argmin()), position)
        if found is None:
            return None
        splits, i, position = found
        splits.records["position"], left = position, splits.goes_left(i)
        before = _error_of[self._criterion](self._rows, _add_all)
        rounding = 2.0**-50 * len(left) * (abs(before) + abs(score))
        gain = before - score if abs(before - score) >= rounding else 0.0
        score, gain = np.ldexp(np.array([score, gain]), self._exponent)
        return Best(splits.records[i : i + 1], score, gain, self.part(left), self.part(~left))

    @np.errstate(all="ignore")
    def every(self, query: SplitQuery) -> Floats:
        """For all cuts in order: the score; and the weight, sum and sum of squares on the left."""
        y, weights, found = self._y, self._weights, []
        added = weights, y if self._has_hessians else weights * y, weights * y * y
        for position in range(len(query.features)):
            splits, scores = self._score(query, position)
            found.append(
                [np.ldexp(scores, self._exponent), *(splits.add(each)[0] for each in added)]
            )
        return np.concatenate(found, axis=1)

    def _score(self, query: SplitQuery, position: int) -> tuple[_Splits, Floats]:
        splits, weights = _Splits(self._bins_of(query.features[position])), self._weights
        n_left = splits.records["count"]
        is_allowed = np.minimum(n_left, len(weights) - n_left) >= query.min_rows
        if query.min_weight:
            is_allowed &= splits.add(weights).min(axis=0) >= query.min_weight * (1 - 2.0**-40)
        scores = _error_of[self._criterion](self._rows, splits.add).sum(axis=0)
        return splits, np.where(is_allowed, scores, np.inf)
