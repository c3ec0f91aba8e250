"""Scoring a node in float64, when its weights lie too far apart for fixed-point sums.

This is done on the host for every back end. Each side of a split is added up from its own rows,
never as the node less the other side, so no tiny weight is lost beside large ones.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.protocol import FeatureRules, Fetched, SplitQuery
from gpuforest.core import criteria
from gpuforest.core.arrays import Flags, Floats, Integers, Records
from gpuforest.core.constants import CATEGORY_WORDS, MISSING_BIN, MISSING_WIDE_BIN
from gpuforest.core.criteria import Criterion, Statistic, every_criterion
from gpuforest.core.logarithm import LOG_OF_TWO, log1p
from gpuforest.core.records import SCORED_SPLIT
from gpuforest.core.summation import pairwise_sum
from gpuforest.finder.categories import mask_of

# Takes a number for each row, and returns the sums over some subsets of the rows, such as both
# sides of every candidate split. The error functions below return one error for each subset.
Adder = Callable[[Floats], Floats]


class _Rows(NamedTuple):
    """A node's targets, weights and l2, multiplied by its scale so that squares cannot overflow."""

    y: Floats
    weights: Floats
    l2: float


def _squared_error(rows: _Rows, add: Adder) -> Floats:
    """Return the weighted squared error about the mean, for each subset that `add` sums over."""
    w, offsets = rows.weights, rows.y - rows.y[rows.weights.argmax()]
    moment = add(w * offsets)
    return np.maximum(add(w * offsets * offsets) - moment * (moment / add(w)), 0.0)


def _std(rows: _Rows, add: Adder) -> Floats:
    """Return the weight times the standard deviation, for each subset that `add` sums over."""
    return np.sqrt(add(rows.weights)) * np.sqrt(_squared_error(rows, add))


def _deviance(excess: Floats) -> Floats:
    """Return half the Poisson deviance of a target of 1 + excess, for a prediction of 1."""
    return np.where(excess > -1, (1 + excess) * log1p(excess) - excess, 1.0)


def _poisson(rows: _Rows, add: Adder) -> Floats:
    """Return half the Poisson deviance of each subset that `add` sums; inf if its y are 0."""
    w, centre = rows.weights, _mean(rows.y, rows.weights)
    weight, excess = add(w), (rows.y - centre) / centre
    error = centre * (add(w * _deviance(excess)) - weight * _deviance(add(w * excess) / weight))
    return np.where(add(rows.y) > 0, np.maximum(error, 0.0), np.inf)


def _newton(rows: _Rows, add: Adder) -> Floats:
    """Return -G² / (H + l2) for each subset that `add` sums over. The weights are the hessians."""
    gradient, hessian = add(rows.y), add(rows.weights) + rows.l2
    return np.where(hessian > 0, 0.0 - gradient * (gradient / hessian), 0.0)


def _by_class(term: Callable[[Floats, Floats], Floats]) -> Callable[[_Rows, Adder], Floats]:
    """Return an error function that adds up `term(own, rest)` over the classes of each subset.

    `own` is the weight of the class, and `rest` that of all others. For the heaviest class, `rest`
    is summed directly, since a subtraction could lose it.
    """

    def error(rows: _Rows, add: Adder) -> Floats:
        """Return the sum of `term` over the classes, for each subset of rows that `add`
        sums over."""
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
    """Return the sum of the rows' values as a 0-d array, so that an error function which is given
    this as its `add` scores the whole node."""
    return np.asarray(pairwise_sum(values))


def _mean(y: Floats, weights: Floats) -> float:
    """Return the weighted mean. It is taken about the heaviest row, which keeps it precise."""
    heaviest = weights.argmax()
    relative = weights / weights[heaviest]
    return y[heaviest] + pairwise_sum(relative * (y - y[heaviest])) / pairwise_sum(relative)


class _Splits:
    """The candidate splits of one feature in a node, in the order that breaks ties.

    They are made from each row's bin. `records` has a SCORED_SPLIT for each, with its bins, its
    missing side and its row count.
    """

    def __init__(self, bins: np.ndarray) -> None:
        """List the candidate splits of one feature, given the bin of each of a node's rows.

        There is one between each two neighbouring occupied bins. If values are missing, each comes
        twice, with those on the right and then on the left, and a last one splits them from all
        others. `_ranks` has the index of each row's bin among the occupied bins.
        """
        if bins.itemsize == 1:
            is_used = np.bincount(bins) > 0
            (used_bins,), self._ranks = is_used.nonzero(), (is_used.cumsum() - 1)[bins]
        else:
            used_bins, self._ranks = np.unique(bins, return_inverse=True)
        has_missing = bool(
            used_bins[-1] == (MISSING_BIN if bins.itemsize == 1 else MISSING_WIDE_BIN)
        )
        self._n_present = n = len(used_bins) - has_missing
        # For each candidate: the rank of its last bin on the left, and 1 if missing goes left.
        self._last, self._side = np.divmod(np.arange(n * (1 + has_missing) - 1), 1 + has_missing)
        self.records = splits = np.zeros(len(self._last), SCORED_SPLIT)
        splits["bin"], splits["missing_left"] = (
            used_bins[self._last],
            self._side if has_missing else -1,
        )
        splits["next_bin"] = np.append(used_bins[:n], MISSING_WIDE_BIN)[self._last + 1]
        splits["count"] = self.add(np.ones(len(bins)))[0]

    def add(self, values: Floats) -> Floats:
        """Return the sums of the rows' `values` on the left and on the right of each candidate
        split, as an array of shape (2, n_candidates)."""
        by_bin = np.bincount(self._ranks, values)
        present, missing = by_bin[: self._n_present], by_bin[self._n_present :].sum()
        left, right = present.cumsum(), np.append(present[::-1].cumsum()[::-1], 0.0)
        sides = np.stack([left[self._last], right[self._last + 1]])
        return sides + missing * np.stack([self._side, 1 - self._side])

    def goes_left(self, i: int) -> Flags:
        """Return a mask of the rows that candidate i sends left."""
        return np.where(
            self._ranks < self._n_present, self._ranks <= self._last[i], self._side[i] == 1
        )

    def mask(self, i: int) -> Integers:
        """Return the category mask of candidate i, which for a threshold is zero."""
        return np.zeros(CATEGORY_WORDS, np.int64)


class _CategorySplits:
    """The candidate splits of one categorical feature in a node, with the members of `_Splits`.

    They are those that the back ends try: see backends/cpu/finder/category_search.py.
    """

    def __init__(self, bins: np.ndarray, sums: Floats, weights: Floats, needs_sums: bool) -> None:
        """List the candidate splits, given each row's bin, weighted target and weight.

        With `needs_sums`, a side whose sum is zero is not allowed, which calls for further ones.
        `_is_left` tells for each candidate and each occupied bin whether that goes left.
        """
        self._bins, self._indices = np.unique(bins & MISSING_BIN, return_inverse=True)
        bin_sums, bin_weights = (np.bincount(self._indices, each) for each in (sums, weights))
        is_missing = self._bins == MISSING_BIN
        means = np.where(bin_sums == 0, 0.0, bin_sums / bin_weights)
        ranks = np.lexsort([means, is_missing]).argsort()
        is_left = ranks <= np.arange(np.count_nonzero(~is_missing))[:, None]
        if is_missing.any():
            is_left = np.stack([is_left, is_left | is_missing], axis=1).reshape(-1, len(ranks))
        if needs_sums and not bin_sums.all():
            is_left = np.concatenate([is_left, np.eye(len(ranks), dtype=bool) | (bin_sums == 0)])
        self._is_left = is_left[~is_left.all(axis=1)]
        self.records = splits = np.zeros(len(self._is_left), SCORED_SPLIT)
        splits["count"] = self.add(np.ones(len(bins)))[0]
        is_larger = 2 * splits["count"] > len(bins)
        splits["missing_left"] = self._is_left[:, -1] if is_missing.any() else is_larger

    def add(self, values: Floats) -> Floats:
        """Return the sums of the rows' `values` on the left and on the right of each candidate
        split, as an array of shape (2, n_candidates)."""
        sides = np.where([self._is_left, ~self._is_left], np.bincount(self._indices, values), 0.0)
        return sides.cumsum(axis=2)[:, :, -1]  # Unlike `sum`, it adds in one order everywhere.

    def goes_left(self, i: int) -> Flags:
        """Return a mask of the rows that candidate i sends left."""
        return self._is_left[i][self._indices]

    def mask(self, i: int) -> Integers:
        """Return the category mask of candidate i."""
        return mask_of(self._bins[self._is_left[i] != self.records["missing_left"][i]])


class RowStatistics(NamedTuple):
    """The total weight of some rows, and what they predict."""

    weight: float
    value: float
    probabilities: Floats  # The class probabilities. Empty for regression.


class Float64Split(NamedTuple):
    """A node's best split as found in float64, with its statistics in the user's units."""

    split: Records  # One SCORED_SPLIT. Of its sums, only the count is known.
    categories: Integers  # Its category mask.
    score: float
    gain: float
    left: RowStatistics
    right: RowStatistics


class Float64Node:
    """One node's rows on the host, which are searched and summarized in float64."""

    def __init__(
        self,
        fetched: Fetched,
        node: np.void,
        criterion: Criterion,
        n_classes: int,
        l2: float,
        rules: FeatureRules | None,
    ) -> None:
        """Keep the targets and weights of one node's `fetched` rows, in ascending order of row.

        A second copy is multiplied by the factors of the fixed-point scale in the `node`'s record,
        so that squares cannot overflow. `n_classes` is 0 for regression.
        """
        self._criterion, self._n_classes, self._l2 = criterion, n_classes, l2
        self._rules, self._bounds, scale = rules, (node["lower"], node["upper"]), node["scale"]
        rows = np.sort(fetched.rows)  # So that float sums are the same for every back end.
        weights = np.ones(len(rows)) if fetched.weights is None else fetched.weights[rows]
        self._y, self._weights = fetched.y[rows], weights
        self._bins_of = lambda feature: fetched.bins_of(feature)[rows]
        unit, steps = 1.0 if n_classes else float(scale["unit"]), float(scale["weight_scale"])
        self._rows = _Rows(self._y * unit, weights * steps, l2 * steps)
        self._has_hessians = criterion.statistic is Statistic.GRADIENTS
        # An error of the scaled rows, times two to this power, is in the user's units.
        self._exponent = round(
            (1 if self._has_hessians else -1) * math.log2(steps)
            - criterion.degree * math.log2(unit)
        )

    @np.errstate(all="ignore")
    def statistics(self, chosen: Flags | slice = slice(None)) -> RowStatistics:
        """Return the weight and the prediction of the chosen rows, which by default are all."""
        y, weights = self._y[chosen], self._weights[chosen]
        weight = pairwise_sum(weights)
        if self._n_classes:
            probabilities = np.bincount(y.astype(np.intp), weights, self._n_classes).astype(
                np.float64
            )
            return RowStatistics(weight, 0.0, probabilities / pairwise_sum(probabilities))
        if self._has_hessians:
            value = 0.0 - pairwise_sum(y) / (weight + self._l2) if weight + self._l2 else 0.0
            return RowStatistics(weight, value, np.empty(0))
        return RowStatistics(weight, _mean(y, weights), np.empty(0))

    @np.errstate(all="ignore")
    def best(self, query: SplitQuery, positions: Integers) -> Float64Split | None:
        """Return the node's best split among the features `query.features[positions]`, or None if
        it has none.

        A gain that rounding alone could explain is reported as 0.
        """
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
        sides = self.statistics(left), self.statistics(~left)
        return Float64Split(splits.records[i : i + 1], splits.mask(i), score, gain, *sides)

    @np.errstate(all="ignore")
    def every(self, query: SplitQuery) -> Floats:
        """Score every candidate split on the query's features, and return a (4, n_candidates)
        array.

        Its rows hold a candidate's score, and the weight, the sum and the sum of squares of the
        targets on its left. Candidates are ordered by feature, threshold and missing side.
        """
        y, weights, found = self._y, self._weights, []
        added = weights, y if self._has_hessians else weights * y, weights * y * y
        for position in range(len(query.features)):
            splits, scores = self._score(query, position)
            found.append(
                [np.ldexp(scores, self._exponent), *(splits.add(each)[0] for each in added)]
            )
        return np.concatenate(found, axis=1)

    def _score(self, query: SplitQuery, position: int) -> tuple[_Splits | _CategorySplits, Floats]:
        """Return the candidate splits of the feature `query.features[position]`, and their scores.

        A score is the sum of both sides' errors, on the scaled targets and weights. It is inf if a
        side has too few rows or too little weight, or if the split breaks a constraint.
        """
        feature, weights = query.features[position], self._weights
        splits = self._candidates(feature)
        n_left = splits.records["count"]
        is_allowed = np.minimum(n_left, len(weights) - n_left) >= query.min_rows
        if query.min_weight:
            is_allowed &= splits.add(weights).min(axis=0) >= query.min_weight * (1 - 2.0**-40)
        if self._rules and (sign := int(self._rules.signs[feature])):
            is_free = splits.records["next_bin"] == MISSING_WIDE_BIN
            is_allowed &= is_free | self._are_in_order(splits.add, sign)
        scores = _error_of[self._criterion](self._rows, splits.add).sum(axis=0)
        return splits, np.where(is_allowed, scores, np.inf)

    def _candidates(self, feature: int) -> _Splits | _CategorySplits:
        """Return a feature's candidate splits: its thresholds, or subsets of its categories."""
        bins, (y, weights, _) = self._bins_of(feature), self._rows
        if not (self._rules and self._rules.is_categorical[feature]):
            return _Splits(bins)
        if self._has_hessians:
            return _CategorySplits(bins, y, weights, needs_sums=False)
        needs_sums = self._criterion.statistic is Statistic.DEVIANCE
        offsets = y if needs_sums else y - y[weights.argmax()]
        return _CategorySplits(bins, weights * offsets, weights, needs_sums)

    def _are_in_order(self, add: Adder, sign: int) -> Flags:
        """Return for each candidate split whether its sides' values are in the order `sign`, and
        within the node's bounds. `add` sums over the candidates' sides."""
        if self._has_hessians:
            hessians = add(self._weights) + self._l2
            values = np.where(hessians > 0, -add(self._y) / hessians, 0.0)
        else:
            weights = self._rows.weights
            centre = self._y[weights.argmax()]
            values = centre + add(weights * (self._y - centre)) / add(weights)
        (low, high), (lower, upper) = values[::sign], self._bounds
        return (lower <= low) & (low <= high) & (high <= upper)
