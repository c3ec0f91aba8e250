"""Quantization, above the loops: a sample proposes edges, and a pass over all rows checks them."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.edges import choose_edges, distinct
from gpuforest.backends.merging import merges_in_float32
from gpuforest.backends.protocol import Table, is_wide
from gpuforest.backends.sampling import hashes
from gpuforest.core.constants import N_BINS
from gpuforest.core.threads import run_all

SAMPLE_ROWS = 20_000
_GROUP = 16  # Columns sampled together: a cache line of float32.


class Binner(Protocol):
    """A back end's loops over one matrix."""

    values: Any
    n_rows: int
    n_features: int

    def sample(self, rows: NDArray[np.int64], start: int, stop: int) -> NDArray[Any]:
        """Features start to stop of these rows, on the host: (n_features, n_rows)."""

    def new_bins(self) -> Any:
        """Room for a byte per cell, row by row."""

    def fill_bins(
        self, bins: Any, features: NDArray[np.int32], edges: NDArray[np.float64], watch: Any
    ) -> tuple[Any, Any, NDArray[np.int32], NDArray[np.float64]]:
        """Bin the listed features. The other arguments and results go by place in that list.

        `edges` has N_BINS columns, padded with NaN. Returns each bin's lowest and highest value
        (inf and -inf if it is empty; 0 for the missing bin if it is not), then the places and
        values of the *strays*: cells of a watched feature that equal none of its edges.
        """

    def distinct(self, feature: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """The values and counts of `edges.distinct`, for a whole column."""

    def wide_bins(self, feature: int, edges: NDArray[np.float64]) -> Any:
        """One column's four-byte bins."""


def quantize(binner: Binner, max_bins: int | None, n_threads: int) -> Table:
    if is_wide(max_bins):
        return _quantize_wide(binner, max_bins, n_threads)
    assert max_bins is not None
    n_rows, n_features = binner.n_rows, binner.n_features
    rows = np.arange(min(n_rows, SAMPLE_ROWS))
    if n_rows > SAMPLE_ROWS:  # One row from each equal stretch: any period would be a trap.
        jitter = (hashes(0, 0, SAMPLE_ROWS) % np.uint64(n_rows // SAMPLE_ROWS)).astype(np.int64)
        rows = rows * n_rows // SAMPLE_ROWS + jitter
    edges = np.full((n_features, N_BINS), np.nan)
    watched: dict[int, tuple[Any, Any]] = {}
    merging: set[int] = set()

    def propose(start: int, stop: int) -> None:
        for feature, column in enumerate(binner.sample(rows, start, stop), start):
            values, counts, has_twins = distinct(column)
            if has_twins and merges_in_float32(values, counts, len(rows) / n_rows):
                merging.add(feature)
            if len(values) <= max_bins and n_rows > SAMPLE_ROWS:
                # Perhaps every value can have a bin. Strays will tell what the sample missed.
                watched[feature] = values.copy(), counts.copy()
            else:
                values = choose_edges(values, counts, max_bins)
            edges[feature, : len(values)] = values

    groups = [(start, min(start + _GROUP, n_features)) for start in range(0, n_features, _GROUP)]
    run_all(propose, groups, n_threads if len(rows) * n_features > 200_000 else 1)
    watch = np.zeros(n_features, np.uint8)
    watch[list(watched)] = 1
    bins = binner.new_bins()
    features = np.arange(n_features, dtype=np.int32)
    low, high, stray_features, strays = binner.fill_bins(bins, features, edges, watch)

    if len(strays):
        order = np.argsort(stray_features)
        again, starts = np.unique(stray_features[order], return_index=True)
        for feature, found in zip(again, np.split(strays[order], starts[1:]), strict=True):
            values = choose_edges(*_with_strays(*watched[feature], found, n_rows), max_bins)
            edges[feature] = np.nan
            edges[feature, : len(values)] = values
        unwatched = np.zeros(len(again), np.uint8)
        low[again], high[again], _, _ = binner.fill_bins(bins, again, edges[again], unwatched)
    return Table(binner.values, bins, n_rows, False, low, high, {}, frozenset(merging))


def _with_strays(values: Any, counts: Any, strays: Any, n_rows: int) -> tuple[Any, Any]:
    rare_values, rare_counts, _ = distinct(strays)
    values = np.concatenate([values, rare_values])
    order = np.argsort(values)
    return values[order], np.concatenate([counts * n_rows // SAMPLE_ROWS, rare_counts])[order]


def _quantize_wide(binner: Binner, max_bins: int | None, n_threads: int) -> Table:
    def column(feature: int) -> tuple[Any, Any, Any]:
        values, counts = binner.distinct(feature)
        edges = choose_edges(values, counts, max_bins)
        low = high = values
        if len(edges) + 1 < len(values):
            stops = np.searchsorted(values, edges, side="right")
            low, high = values[np.append(0, stops)], values[np.append(stops, len(values)) - 1]
        return binner.wide_bins(feature, edges), low, high

    tasks = [(feature,) for feature in range(binner.n_features)]
    bins, low, high = zip(*run_all(column, tasks, n_threads), strict=True)
    return Table(binner.values, bins, binner.n_rows, True, low, high, {})
