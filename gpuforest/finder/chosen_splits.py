"""Turning a split that the caller chose into the records that a search would have given.

A back end lists a feature's candidate splits with their running sums. The differences of those are
the node's sums in each bin, from which any split's left side is added up.
"""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.protocol import SplitQuery
from gpuforest.core.arrays import Flags, Integers, Records
from gpuforest.core.constants import FROM_ROWS, MISSING_WIDE_BIN, NO_SLOT
from gpuforest.core.records import TOTALS
from gpuforest.finder import arguments, categories
from gpuforest.finder.searcher import Quantized, Searcher
from gpuforest.finder.split_statistics import FOUND, NEEDS_FLOAT64
from gpuforest.tables import ColumnError, Schema, argument_to_host, native
from gpuforest.tables.messages import blame, quote

_SUMS = TOTALS.names or ()


class ChosenSplit(NamedTuple):
    """A split as the caller gave it, but with the feature's index."""

    feature: int
    threshold: Any  # For a categorical feature, the categories that go left.
    missing_left: bool


def as_chosen(feature: Any, threshold: Any, missing_left: Any, schema: Schema) -> ChosenSplit:
    """Check the feature and the missing side of a split that the caller chose, and return it."""
    feature, missing_left = argument_to_host(feature), argument_to_host(missing_left)
    if np.ndim(feature) or isinstance(feature, bool | np.bool_):
        raise ValueError(f"feature is {feature!r}, but it must be one column's index or name.")
    if np.ndim(missing_left) or missing_left not in (False, True):
        raise ValueError(f"missing_left must be True or False, not {missing_left!r}.")
    (index,) = arguments.as_features([np.asarray(feature).item()], schema).tolist()
    return ChosenSplit(index, threshold, bool(missing_left))


class _Threshold(NamedTuple):
    """A chosen threshold, in the numbers of the encoded table."""

    given: float
    rounded: float  # To the column's float type.


class _Histogram(NamedTuple):
    """The occupied bins of one feature in one node, with their fixed-point sums."""

    bins: Integers  # Ascending. The last is MISSING_WIDE_BIN if values are missing.
    sums: Integers  # By bin, and field of TOTALS.

    def sides(self, is_left: Flags, missing_left: bool) -> Flags:
        """Return whether each bin goes left, given that of the bins that are not missing."""
        return np.append(is_left, [missing_left] * (len(self.bins) - len(is_left))).astype(bool)

    @property
    def present(self) -> Integers:
        """The occupied bins without that of missing values."""
        return self.bins[self.bins != MISSING_WIDE_BIN]


def record_split(searcher: Searcher, node: Records, chosen: ChosenSplit) -> Records:
    """Write the chosen split to `node`, which is a copy of one leaf's record, and return a FOUND
    record with its feature, its missing side and the threshold that was used.

    Raise a ValueError if the split is not one of this feature, or leaves a side without rows.
    """
    source, (feature, threshold, missing_left) = searcher.source, chosen
    known, split = source.categories.get(feature), node["split"]
    if known:
        is_chosen, threshold = known.bins_among(threshold), math.nan
        histogram, in_use = _histogram_of(searcher, node, feature), np.unique(known.bins)
        is_left, mask = is_chosen[histogram.present], in_use[is_chosen[in_use] != missing_left]
    else:
        encoded = _encoded(source, feature, threshold)
        histogram, mask = _histogram_of(searcher, node, feature), np.empty(0, np.int64)
        threshold, is_left = _at_edge(source, histogram, chosen._replace(threshold=encoded))
    sides = histogram.sides(is_left, missing_left)
    if sides.all() or not sides.any():
        raise ValueError(
            f"A split of feature {feature} at {quote(chosen.threshold)} leaves all the node's rows "
            "on one side. Each child needs a row, so choose another split, or keep this leaf."
        )
    for name, total in zip(_SUMS, histogram.sums[sides].sum(axis=0), strict=True):
        split[name] = total
    on_left = histogram.present[is_left]
    split["bin"], split["missing_left"] = (
        on_left[-1] if len(on_left) else MISSING_WIDE_BIN,
        missing_left,
    )
    # These sums tell no class probabilities, so such children are marked to be measured again.
    split["gain"] = NEEDS_FLOAT64 if len(searcher.classes) else 0.0
    node["feature"], node["categories"] = feature, categories.mask_of(mask)
    found = np.zeros(1, FOUND)
    found[["feature", "threshold", "missing_left"]] = feature, threshold, missing_left
    return found


def _histogram_of(searcher: Searcher, node: Records, feature: int) -> _Histogram:
    """Return the bins of a feature that hold rows of one node, with their sums, or no bins if all
    its rows share one. The node's record gets a scale and totals if it needs them."""
    node[["slot", "source", "sibling"]] = NO_SLOT, FROM_ROWS, -1  # The cache has other features.
    splits = searcher.candidates(node, SplitQuery(np.array([feature], np.int32), None, 1, 0.0))[1]
    if not len(splits := splits[splits["missing_left"] != 1]):
        return _Histogram(np.empty(0, np.int64), np.empty((0, len(_SUMS)), np.int64))
    running = np.column_stack([np.append(splits[name], node["total"][name]) for name in _SUMS])
    bins = np.append(splits["bin"], splits["next_bin"][-1]).astype(np.int64)
    return _Histogram(bins, np.diff(running, axis=0, prepend=0))


def _encoded(source: Quantized, feature: int, threshold: Any) -> _Threshold:
    """Return a threshold of the user's type, such as a date, as a number of the encoded column.

    Raise a ValueError if the column's values cannot be compared with it.
    """
    column, threshold = source.schema.columns[feature], argument_to_host(threshold)
    threshold = threshold[()] if isinstance(threshold, np.ndarray) else threshold
    is_number, number = isinstance(threshold, Real | np.bool_), math.nan
    takes_numbers = column.is_plain or column.categories is not None
    try:
        if is_number and (takes_numbers or threshold in (math.inf, -math.inf)):
            number = float(threshold)
        elif not takes_numbers and np.ndim(threshold) == 0:
            number = float(column.encoder(native.read_vector(np.array([threshold])))(0, 1)[0])
    except (ColumnError, OverflowError):
        pass
    if math.isnan(number):
        wanted = "a category's code" if column.categories is not None else "a value of its type"
        problem = (
            f"cannot be split at {quote(threshold)}. Give {wanted}, or inf to set missing values "
            "apart. Only a column in categorical_features takes a list of categories."
        )
        raise blame(source.schema.labels, feature, problem)
    if type(threshold) is float and column.is_plain:
        # NumPy rounds a Python float to the column's type before it compares, so that a float32 of
        # 0.1 is at most 0.1. A tree compares in float64, and must send the same rows left.
        with np.errstate(over="ignore", under="ignore"):
            rounded = float(np.array(number, f"f{source.bin_limits.float_widths[feature]}"))
        return _Threshold(number, rounded if math.isfinite(rounded) else number)
    return _Threshold(number, number)


def _at_edge(source: Quantized, histogram: _Histogram, chosen: ChosenSplit) -> tuple[float, Flags]:
    """Return the threshold to use for a chosen one, in the numbers of the encoded table, and
    whether each of the node's bins that is not the missing one lies on its left.

    A threshold inside one of those bins moves up to the bin's greatest value. If that would leave
    no row on the right, it moves down to the greatest value before the bin.
    """
    (feature, (threshold, rounded), missing_left), limits = chosen, source.bin_limits
    indices = limits.first[feature] + histogram.present
    low, high = limits.low[indices], limits.high[indices]
    n_left = int(np.searchsorted(low, max(threshold, rounded), side="right"))
    if n_left and threshold < high[n_left - 1]:
        threshold = float(high[n_left - 1])
        if n_left > 1 and histogram.sides(high <= threshold, missing_left).all():
            threshold = float(limits.high[indices[-2] : indices[-1]].max())
    return threshold, high <= threshold
