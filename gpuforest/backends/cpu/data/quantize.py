"""Turning values into bins. CUDA twin: kernels/data/quantize.cu."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning import edges as bin_edges
from gpuforest.backends.binning.quantize import Binned
from gpuforest.backends.cpu.data.matrix import DenseMatrix, MatrixView, value_at, view_matrix
from gpuforest.backends.cpu.simd import count_below
from gpuforest.core.arrays import Features, Floats, Integers, Rows, aligned_empty
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, at, pointers, rarely
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.threads import run_all, spans

Bytes = NDArray[np.uint8]
_TILE = 256  # Rows binned a feature at a time, so that its edges stay in the first-level cache.
_GROUP = 128  # Features of a wide table that are binned together.


class _Listed(NamedTuple):
    """The features to bin. Arrays go by place in that list."""

    features: Features
    edges: Floats  # Each one's N_BINS edges, then every 16th of them.
    watch: Bytes
    sources: Rows  # By row, as in `Binner.fill_bins`.


class _Findings(NamedTuple):
    ends: Floats  # By place and bin: the lowest value and the highest.
    stray_places: Features
    strays: Floats


class _Tile(NamedTuple):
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
    """Put the values and bins of n rows into the tile. Two vector compares find a bin."""
    has_many = edges[15] == edges[15]
    for i in range(n):
        row = first + i if sources is None else sources[first + i]
        value = tile.values[i] = value_at(matrix, row, feature) + 0.0
        tile.bins[i] = 16 * count_below(at(edges, N_BINS), value) if has_many else 0
    for i in range(n):
        tile.bins[i] += count_below(at(edges, tile.bins[i]), tile.values[i])


@inlined
def _write_bins(tile: _Tile, n: int, out: Pointer[int], stride: int, ends: Pointer[float]) -> None:
    for i in range(n):
        value, bin = tile.values[i], tile.bins[i]
        if rarely(value != value):
            value, bin = 0.0, MISSING_BIN
        out[i * stride] = bin
        if value < ends[2 * bin]:
            ends[2 * bin] = value
        if value > ends[2 * bin + 1]:
            ends[2 * bin + 1] = value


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
    """Returns the number of strays, of which as many are written as there is room for."""
    tile, stride, n_strays = pointers(tile), bins.shape[1], 0
    for first in range(start, stop, _TILE):
        n = min(_TILE, stop - first)
        for place in range(len(listed.features)):
            feature = listed.features[place]
            edges = at(pointers(listed.edges), place * listed.edges.shape[1])
            if len(listed.sources):
                _find_bins(matrix, pointers(listed.sources), first, n, feature, edges, tile)
            else:
                _find_bins(matrix, None, first, n, feature, edges, tile)
            if listed.watch[place]:
                for i in range(n):
                    value = tile.values[i]
                    if edges[tile.bins[i]] != value and value == value:
                        if n_strays < len(out.strays):
                            out.stray_places[n_strays], out.strays[n_strays] = place, value
                        n_strays += 1
            column = at(pointers(bins), first * stride + feature)
            _write_bins(tile, n, column, stride, at(pointers(out.ends), place * 2 * N_BINS))
    return n_strays


class CpuBinner:
    def __init__(self, matrix: DenseMatrix, n_threads: int) -> None:
        self.values = matrix
        self.n_rows, self.n_features = matrix.shape
        self.n_threads = n_threads

    def sample(self, rows: Integers, start: int, stop: int) -> DenseMatrix:
        return self.values[rows, start:stop].T

    def new_bins(self) -> Bytes:
        return aligned_empty(self.values.size, np.uint8).reshape(self.values.shape)

    def fill_bins(
        self, bins: Bytes, features: Features, edges: Floats, watch: Bytes, sources: Rows
    ) -> Binned:
        """Threads take spans of the rows; or of the features, if those are more, since a span
        needs 6 KiB for each of its features."""
        if len(features) < max(self.n_rows, 8 * _GROUP):
            return self._fill(bins, features, edges, watch, sources, self.n_threads)
        low, high = np.empty((2, *edges.shape))

        def fill(start: int, stop: int) -> tuple[Features, Floats]:
            own = slice(start, stop)
            found = self._fill(bins, features[own], edges[own], watch[own], sources, 1)
            low[own], high[own] = found.low, found.high
            return found.stray_places + start, found.strays

        groups = spans(len(features), self.n_threads, 1, _GROUP)
        places, strays = zip(*run_all(fill, groups, self.n_threads), strict=True)
        return Binned(low, high, np.concatenate(places), np.concatenate(strays))

    def _fill(
        self,
        bins: Bytes,
        features: Features,
        edges: Floats,
        watch: Bytes,
        sources: Rows,
        n_threads: int,
    ) -> Binned:
        categories = aligned_empty(len(edges) * (N_BINS + 16), np.float64).reshape(len(edges), -1)
        np.concatenate([edges, edges[:, 15::16]], axis=1, out=categories)
        matrix, listed = view_matrix(self.values), _Listed(features, categories, watch, sources)

        def fill(start: int, stop: int, room: int = 2**16) -> _Findings:
            ends = np.empty((len(features), N_BINS, 2))
            ends[..., 0], ends[..., 1] = np.inf, -np.inf
            out = _Findings(ends, np.empty(room, np.int32), np.empty(room))
            tile = _Tile(np.empty(_TILE), np.empty(_TILE, np.int64))
            n = _fill_bins(matrix, start, stop, listed, tile, bins, out)
            if n > room:
                return fill(start, stop, n)
            return _Findings(ends, out.stray_places[:n], out.strays[:n])

        least, most = 2**16 // len(features), max(2**16, 2**26 // len(features))
        tasks = spans(self.n_rows, n_threads, max(least, 4 * _TILE), most)
        ends, places, strays = zip(*run_all(fill, tasks, n_threads), strict=True)
        low = np.minimum.reduce([part[..., 0] for part in ends])
        high = np.maximum.reduce([part[..., 1] for part in ends])
        return Binned(low, high, np.concatenate(places), np.concatenate(strays))

    def distinct(self, feature: int) -> tuple[Floats, Integers]:
        found = bin_edges.distinct(self.values[:, feature])
        return found.values, found.counts

    def new_wide_bins(self) -> np.ndarray:
        return np.empty((self.n_features, self.n_rows), np.uint32)

    def fill_wide_bins(self, bins: np.ndarray, feature: int, edges: Floats) -> None:
        column = self.values[:, feature].astype(np.float64)
        order = np.argsort(column)  # Sorted needles keep a search of many edges in the cache.
        bins[feature][order] = np.searchsorted(edges, column[order])
        bins[feature][np.isnan(column)] = MISSING_WIDE_BIN
