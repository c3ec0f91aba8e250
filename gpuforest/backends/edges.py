"""Choosing a column's bin edges from its values. A value's bin is the count of edges below it."""

from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.jit import compiled


class Distinct(NamedTuple):
    """A column's distinct values that are not missing, ascending, and how often each occurs."""

    values: Floats
    counts: Integers
    has_twins: bool  # Whether two of them are equal in float32.


def distinct(column: np.ndarray) -> Distinct:
    column = np.sort(column).astype(np.float64, copy=False)
    counts = np.empty(len(column), np.int64)
    n, has_twins = _merge_runs(column, counts)
    return Distinct(column[:n], counts[:n], has_twins)


@compiled
def _merge_runs(values: Floats, counts: Integers) -> tuple[int, bool]:
    n, start, last, has_twins = 0, 0, np.nan, False
    for i in range(len(values)):
        value = values[i] + 0.0
        if value != value:
            break
        has_twins |= (value != last) & (np.float32(value) == np.float32(last))
        if value != last:
            n, start, last = n + 1, i, value
        values[n - 1], counts[n - 1] = value, i + 1 - start
    return n, has_twins


def choose_edges(values: Floats, counts: Integers, max_bins: int | None) -> Floats:
    """Edges for at most max_bins bins: one for each value if they fit, else all of the budget."""
    if max_bins is None or len(values) <= max_bins:
        return values[:-1]
    edges = np.empty(max_bins - 1)
    _spread_edges(values, counts, np.empty(len(values) - 1), edges)
    return edges


@compiled
def _spread_edges(values: Floats, counts: Integers, claims: Floats, edges: Floats) -> None:
    """Give each gap between neighbouring values a claim to an edge, and honour claims evenly.

    A claim blends the rows beside the gap, which count more in the tails, with an equal share
    for every gap, and with the gap's width. No gap can use more than one edge, so what a
    frequent value cannot use goes to the others.
    """
    n_gaps, n_edges, n_rows = len(claims), len(edges), 0
    for count in counts:
        n_rows += count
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
    while True:  # Lower the cap until the claims, cut to it, add up to n_edges caps.
        n_over, rest = 0, 0.0
        for claim in claims:
            n_over += claim >= cap
            rest += claim if claim < cap else 0.0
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
