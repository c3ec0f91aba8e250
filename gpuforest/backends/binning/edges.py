"""Choosing a column's bin edges from its values. A value's bin is the count of edges below it."""

from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Flags, Floats, Integers, plain
from gpuforest.core.intrinsics import Pointer, at, pointers
from gpuforest.core.jit import compiled, inlined


class Distinct(NamedTuple):
    """A column's distinct values that are not missing, ascending, and how often each occurs."""

    values: Floats
    counts: Integers
    has_float32_collision: bool  # Whether two of the values are equal in float32.


class DistinctColumns(NamedTuple):
    """The distinct values and counts of several columns, with a row of each array for each.

    Only the first `sizes[i]` items of row i are valid.
    """

    values: Floats
    counts: Integers
    sizes: Integers
    has_float32_collision: Flags

    def column(self, index: int) -> Distinct:
        """Return the distinct values and counts of column `index`, as views of these arrays."""
        own = index, slice(self.sizes[index])
        return Distinct(self.values[own], self.counts[own], bool(self.has_float32_collision[index]))


class _Column(NamedTuple):
    """One column's distinct values and their counts. There is a gap between each two neighbours."""

    values: Pointer[float]
    counts: Pointer[int]
    n_gaps: int


def distinct(column: np.ndarray) -> Distinct:
    """Return a column's distinct values that are not missing, with their counts."""
    return distinct_columns(column[None]).column(0)


def distinct_with_zeros(stored: np.ndarray, n_rows: int) -> Distinct:
    """Return the distinct values and counts of a sparse column of `n_rows`, which is zero where
    nothing is stored."""
    n_zeros = n_rows - len(stored)
    found = distinct(np.append(stored, np.zeros(min(n_zeros, 1), stored.dtype)))
    found.counts[found.values == 0] = n_zeros
    return found


def distinct_columns(columns: np.ndarray) -> DistinctColumns:
    """Return the distinct values and counts of each column, given as (n_columns, n_rows)."""
    values, n = np.array(columns, order="C"), len(columns)
    values.sort()
    values, counts = values.astype(np.float64, copy=False), np.empty(values.shape, np.int64)
    found = DistinctColumns(values, counts, np.empty(n, np.int64), np.empty(n, np.bool_))
    _merge_runs(found)
    return found


@compiled
def _merge_runs(columns: DistinctColumns) -> None:
    """Reduce each sorted row of `columns.values` to its distinct values, in place.

    This also fills in the other fields. NaN is dropped, and -0.0 counts as 0.0.
    """
    for index in range(len(columns.sizes)):
        values, counts = columns.values[index], columns.counts[index]
        n, start, last, has_float32_collision = 0, 0, np.nan, False
        for i in range(len(values)):
            value = values[i] + 0.0
            if value != value:
                break
            has_float32_collision |= (value != last) & (np.float32(value) == np.float32(last))
            if value != last:
                n, start, last = n + 1, i, value
            values[n - 1], counts[n - 1] = value, i + 1 - start
        columns.sizes[index], columns.has_float32_collision[index] = n, has_float32_collision


def choose_edges(values: Floats, counts: Integers, max_bins: int | None) -> Floats:
    """Return the bin edges of a column that has these distinct values and counts.

    Each value gets its own bin if `max_bins` allows. Otherwise there are exactly `max_bins` bins.
    """
    if max_bins is None or len(values) <= max_bins:
        return values[:-1]
    edges = np.empty((1, max_bins - 1))
    write_edges(values[None], counts[None], np.array([len(values)]), max_bins, edges)
    return edges[0]


def write_edges(
    values: Floats, counts: Integers, sizes: Integers, max_bins: int, out: Floats
) -> None:
    """Write the bin edges of several columns to the start of each row of `out`.

    Row i of `values` and `counts` has column i's `sizes[i]` distinct values, ascending, and how
    often each occurs. Each value gets its own bin if `max_bins` allows, and otherwise the column
    gets exactly `max_bins` bins.
    """
    _write_edges(plain(values), plain(counts), sizes, max_bins, np.empty(values.shape[1]), out)


@compiled
def _write_edges(
    values: Floats, counts: Integers, sizes: Integers, max_bins: int, claims: Floats, out: Floats
) -> None:
    """Write each column's edges for at most `max_bins` bins to the start of its row of `out`.

    Row i of `values` and `counts` has column i's `sizes[i]` distinct values, ascending, and how
    often each occurs. `claims` is scratch of the length of one such row.
    """
    for index in range(len(sizes)):
        first, edges = index * len(claims), at(pointers(out), index * out.shape[1])
        column = _Column(at(pointers(values), first), at(pointers(counts), first), sizes[index] - 1)
        if column.n_gaps >= max_bins:
            _spread_edges(column, pointers(claims), edges, max_bins - 1)
        else:
            for gap in range(column.n_gaps):
                edges[gap] = column.values[gap]


@inlined
def _spread_edges(
    column: _Column, claims: Pointer[float], edges: Pointer[float], n_edges: int
) -> None:
    """Write `n_edges` edges for a column that has more gaps between its values than that.

    Each gap gets a *claim* to an edge, and the edges are placed at even steps of the claims'
    running sum. A claim blends the rows beside the gap, which count more in the tails, with an
    equal fraction for every gap, and with the gap's width. No gap can use more than one edge, so
    claims are capped, and what a frequent value cannot use goes to the others.
    """
    (values, counts, n_gaps), n_rows = column, 0
    for i in range(n_gaps + 1):
        n_rows += counts[i]
    first = 1 if values[0] == -np.inf else 0
    last = n_gaps - 1 if values[n_gaps] == np.inf else n_gaps
    reach = max(values[last] / 2 - values[first] / 2, 1e-300)
    below = 0.0
    for gap in range(n_gaps):
        claims[gap] = below = below + counts[gap]
    for gap in range(n_gaps):  # Apart from the running sum, so that it runs on vectors.
        below = claims[gap]
        rows = (counts[gap] + counts[gap + 1]) / (2 * np.pi * np.sqrt(below * (n_rows - below)))
        width = min((values[gap + 1] / 2 - values[gap] / 2) / reach, 1.0)
        claims[gap] = 0.5 * rows + 0.35 / n_gaps + 0.15 * width

    cap, n_capped = np.inf, -1
    while True:  # Lower the cap until the claims, clipped to it, add up to n_edges caps.
        n_over, rest = 0, 0.0
        for gap in range(n_gaps):
            n_over += claims[gap] >= cap
            rest += claims[gap] if claims[gap] < cap else 0.0
        if n_over <= n_capped or n_over >= n_edges:
            break
        cap, n_capped = rest / (n_edges - n_over), n_over

    n, credit = 0, cap / 2
    for gap in range(n_gaps):
        credit += min(claims[gap], cap)
        if n < n_edges and (credit >= cap or n_gaps - gap == n_edges - n):
            credit -= cap
            # Values that a sample missed should join the rarer neighbour's bin.
            rarer_below = counts[gap] < counts[gap + 1]
            edges[n] = np.nextafter(values[gap + 1], -np.inf) if rarer_below else values[gap]
            n += 1
