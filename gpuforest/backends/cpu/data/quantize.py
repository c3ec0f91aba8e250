"""Turning a dense matrix's values into bins. CUDA twin: kernels/data/quantize.cu.

backends/binning/quantize.py chooses the edges, from a sample of the rows. A value's bin is the
number of its feature's edges that are below it. Where the sample had so few distinct values that
each became an edge, the feature is *watched*: the pass over all rows reports any value that the
sample missed, so that the edges can be chosen again.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning import edges as bin_edges
from gpuforest.backends.binning.categories import Pooling
from gpuforest.backends.binning.quantize import Binned
from gpuforest.backends.cpu.data.matrix import DenseMatrix, MatrixView, value_at, view_matrix
from gpuforest.backends.cpu.simd import count_below
from gpuforest.core.arrays import Features, Flags, Floats, Integers, Rows, aligned_empty
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, at, pick, pointers, rarely
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.threads import even_ranges, run_all

Bytes = NDArray[np.uint8]
_TILE = 256  # Rows binned a feature at a time, so that its edges stay in the first-level cache.
_GROUP = 128  # Features of a wide table that are binned together.


class _Listed(NamedTuple):
    """The features to bin. `edges` and `watch` have an item for each, in the same order."""

    features: Features
    edges: Floats  # Each one's N_BINS edges, then every 16th of them.
    watch: Bytes  # Whether to report the feature's values that equal no edge.
    # By row: the row whose values it is binned by. Empty if each is binned by its own.
    sources: Rows


class _Findings(NamedTuple):
    """What one thread learns while it bins a range of rows."""

    extremes: Floats  # By listed feature and bin: the min and max of its values.
    stray_feature_indices: Features  # For each unseen value, the index of its feature in the list.
    strays: Floats  # The values of watched features that equal no edge.


class _Tile(NamedTuple):
    """Scratch for one feature's values and bins in up to _TILE rows."""

    values: Pointer[float]
    bins: Pointer[int]


@inlined
def _find_bins(
    matrix: MatrixView,
    sources: Pointer[int] | None,
    first: int,
    n: int,
    feature: int,
    edges: Pointer[float],
    tile: _Tile,
) -> None:
    """Write one feature's values and bins, for the n rows from `first`, to the scratch `tile`.

    If `sources` is given, each row takes the value of row sources[row]. `edges` has the feature's
    N_BINS bin edges, and then every 16th of them. Two vector comparisons find a bin: one with every
    16th edge, and one with the 16 edges that this leads to. A NaN gets bin 0 here, which
    `_write_bins` corrects.
    """
    has_many = edges[15] == edges[15]  # Unused edges are NaN, so this tests for 16 or more.
    for i in range(n):
        row = first + i if sources is None else sources[first + i]
        value = tile.values[i] = value_at(matrix, row, feature) + 0.0
        tile.bins[i] = 16 * count_below(at(edges, N_BINS), value) if has_many else 0
    for i in range(n):
        tile.bins[i] += count_below(at(edges, tile.bins[i]), tile.values[i])


@inlined
def _write_bins(
    tile: _Tile, n: int, out: Pointer[int], stride: int, extremes: Pointer[float]
) -> None:
    """Copy the first n of `tile.bins` to `out`, `stride` apart, and update each bin's min and max.

    `tile.values` has the values that were binned, and `extremes` a min and a max for each bin. A
    NaN goes to MISSING_BIN, where it counts as the value 0.
    """
    for i in range(n):
        value, bin = tile.values[i], tile.bins[i]
        if rarely(value != value):
            value, bin = 0.0, MISSING_BIN
        out[i * stride] = bin
        if value < extremes[2 * bin]:
            extremes[2 * bin] = value
        if value > extremes[2 * bin + 1]:
            extremes[2 * bin + 1] = value


@compiled
def _fill_bins(
    matrix: MatrixView,
    start: int,
    stop: int,
    listed: _Listed,
    tile: _Tile,
    bins: Bytes,
    out: _Findings,
) -> int:
    """Write to `bins` the bins of `listed.features`, for the rows from `start` to `stop`.

    Each bin's min and max go to `out`. A feature flagged in `listed.watch` is expected to have a
    bin edge at each of its values, and any value that equals no edge goes to `out` too. Return the
    number of those values. If it is beyond the capacity of `out`, the rest were dropped.
    """
    tile, stride, n_unseen = pointers(tile), bins.shape[1], 0
    for first in range(start, stop, _TILE):
        n = min(_TILE, stop - first)
        for index in range(len(listed.features)):
            feature = listed.features[index]
            edges = at(pointers(listed.edges), index * listed.edges.shape[1])
            if len(listed.sources):
                _find_bins(matrix, pointers(listed.sources), first, n, feature, edges, tile)
            else:
                _find_bins(matrix, None, first, n, feature, edges, tile)
            if listed.watch[index]:
                for i in range(n):
                    value = tile.values[i]
                    if edges[tile.bins[i]] != value and value == value:
                        if n_unseen < len(out.strays):
                            out.stray_feature_indices[n_unseen], out.strays[n_unseen] = index, value
                        n_unseen += 1
            column = at(pointers(bins), first * stride + feature)
            _write_bins(tile, n, column, stride, at(pointers(out.extremes), index * 2 * N_BINS))
    return n_unseen


@compiled
def _fill_pooled_bins(
    matrix: MatrixView,
    feature: int,
    by_bin: Floats,
    pool_bin: int,
    missing_bin: int,
    out: Bytes,
    column: int,
) -> None:
    """Write to a column of `out` each row's bin of a categorical feature: the index of its value in
    `by_bin`, which ascends, or else `pool_bin`, or `missing_bin` for NaN."""
    categories = pointers(by_bin)
    for row in range(len(out)):
        value, bin, n = value_at(matrix, row, feature), 0, len(by_bin)
        while n > 1:
            bin, n = bin + pick(categories[bin + (n >> 1)] <= value, n >> 1, 0), n - (n >> 1)
        otherwise = pick(value == value, pool_bin, missing_bin)
        out[row, column] = pick(categories[bin] == value, bin, otherwise)


class CpuBinner:
    """The CPU's loops over one dense matrix, which implement the `Binner` protocol."""

    def __init__(self, matrix: DenseMatrix, n_threads: int) -> None:
        self.values = matrix
        self.n_rows, self.n_features = matrix.shape
        self.n_threads = n_threads

    def sample(self, rows: Integers, start: int, stop: int) -> DenseMatrix:
        """Return the features from `start` to `stop` of these rows, as (n_features, n_rows)."""
        return self.values[rows, start:stop].T

    def new_bins(self) -> Bytes:
        """Allocate a byte for each value of the matrix, row by row."""
        return aligned_empty(self.values.size, np.uint8).reshape(self.values.shape)

    def fill_bins(
        self, bins: Bytes, features: Features, edges: Floats, watch: Bytes, sources: Rows
    ) -> Binned:
        """Write the bins of `features` into `bins`, and return what the pass found in them.

        That is each bin's min and max, and for the features flagged in `watch`, the values that
        equal none of their `edges`. Unless `sources` is empty, each row is binned by the values of
        row sources[row].

        Threads take ranges of the rows. If there are very many features they take ranges of those
        instead, since a task needs 6 KiB for each of its features.
        """
        if len(features) < max(self.n_rows, 8 * _GROUP):
            return self._fill(bins, features, edges, watch, sources, self.n_threads)
        low, high = np.empty((2, *edges.shape))

        def fill(start: int, stop: int) -> tuple[Features, Floats]:
            """Bin features[start:stop] on this thread, and write their rows of `low` and `high`.

            Return the values that equal no edge in the features flagged in `watch`, as a pair: the
            index in `features` of each one's feature, and the values.
            """
            own = slice(start, stop)
            found = self._fill(bins, features[own], edges[own], watch[own], sources, 1)
            low[own], high[own] = found.low, found.high
            return found.stray_feature_indices + start, found.strays

        groups = even_ranges(len(features), self.n_threads, 1, _GROUP)
        indexes, strays = zip(*run_all(fill, groups, self.n_threads), strict=True)
        return Binned(low, high, np.concatenate(indexes), np.concatenate(strays))

    def _fill(
        self,
        bins: Bytes,
        features: Features,
        edges: Floats,
        watch: Bytes,
        sources: Rows,
        n_threads: int,
    ) -> Binned:
        """Write the bins of `features` into `bins`, with threads that take ranges of rows.

        Return each bin's min and max, and for the features flagged in `watch`, the values that
        equal none of their `edges`. Unless `sources` is empty, each row is binned by the values of
        row sources[row].
        """
        all_edges = aligned_empty(len(edges) * (N_BINS + 16), np.float64).reshape(len(edges), -1)
        np.concatenate([edges, edges[:, 15::16]], axis=1, out=all_edges)
        matrix, listed = view_matrix(self.values), _Listed(features, all_edges, watch, sources)

        def fill(start: int, stop: int, capacity: int = 2**16) -> _Findings:
            """Bin the rows from `start` to `stop`, and return each bin's min and max among them.

            The result also has the values that equal no edge in the features flagged in `watch`. If
            there are more of those than `capacity`, the rows are binned again with a larger buffer.
            """
            extremes = np.empty((len(features), N_BINS, 2))
            extremes[..., 0], extremes[..., 1] = np.inf, -np.inf
            out = _Findings(extremes, np.empty(capacity, np.int32), np.empty(capacity))
            tile = _Tile(np.empty(_TILE), np.empty(_TILE, np.int64))
            n = _fill_bins(matrix, start, stop, listed, tile, bins, out)
            if n > capacity:
                return fill(start, stop, n)
            return _Findings(extremes, out.stray_feature_indices[:n], out.strays[:n])

        least, most = 2**16 // len(features), max(2**16, 2**26 // len(features))
        tasks = even_ranges(self.n_rows, n_threads, max(least, 4 * _TILE), most)
        extremes, indexes, strays = zip(*run_all(fill, tasks, n_threads), strict=True)
        low = np.minimum.reduce([each[..., 0] for each in extremes])
        high = np.maximum.reduce([each[..., 1] for each in extremes])
        return Binned(low, high, np.concatenate(indexes), np.concatenate(strays))

    def distinct(self, feature: int, has_weight: Flags | None = None) -> tuple[Floats, Integers]:
        """Return the distinct values of a column, in order, and how often each occurs in the rows
        of `has_weight`, or in all."""
        column = self.values[:, feature]
        found = bin_edges.distinct(column if has_weight is None else column[has_weight])
        return found.values, found.counts

    def fill_pooled_bins(self, bins: np.ndarray, feature: int, pooling: Pooling) -> None:
        """Write the bins of a categorical feature whose rare categories share one."""
        feature = int(feature)
        out, column = (bins, feature) if bins.dtype == np.uint8 else (bins[feature, :, None], 0)
        by_bin, missing_bin = pooling.by_bin, int(np.iinfo(bins.dtype).max)
        matrix = view_matrix(self.values)
        _fill_pooled_bins(matrix, feature, by_bin, pooling.pool_bin, missing_bin, out, column)

    def new_wide_bins(self) -> np.ndarray:
        """Allocate four bytes for each value of the matrix, feature by feature."""
        return np.empty((self.n_features, self.n_rows), np.uint32)

    def fill_wide_bins(self, bins: np.ndarray, feature: int, edges: Floats) -> None:
        """Write one feature's four-byte bins, given any number of edges."""
        column = self.values[:, feature].astype(np.float64)
        order = np.argsort(column)  # In sorted order, the search of many edges stays in the cache.
        bins[feature][order] = np.searchsorted(edges, column[order])
        bins[feature][np.isnan(column)] = MISSING_WIDE_BIN
