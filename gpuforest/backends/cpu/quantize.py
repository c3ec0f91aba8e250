"""Turning values into bins. CUDA twin: kernels/quantize.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends import edges as bin_edges
from gpuforest.backends.cpu.matrix import Values, value_at, values_of
from gpuforest.backends.quantize import Binned
from gpuforest.core.arrays import aligned_empty
from gpuforest.core.constants import MISSING_BIN, MISSING_WIDE_BIN, N_BINS
from gpuforest.core.intrinsics import at, count_below, pointers, rarely
from gpuforest.core.jit import compiled
from gpuforest.core.threads import run_all, spans

_TILE = 256  # Rows binned a feature at a time, so that its edges stay in the first-level cache.


@compiled
def _fill_bins(
    values: Values, start: int, stop: int, features: Any, edges: Any, watch: Any, out: Any
) -> int:
    """Returns the number of strays, of which as many are written as there is room for.

    `edges` holds each feature's N_BINS edges, then every 16th of them: two vector compares find
    a bin.
    """
    bins, ends, stray_places, strays = out[:4]
    n_features, n_strays = bins.shape[1], 0
    tile, found = pointers(out[4]), pointers(out[5])
    for first in range(start, stop, _TILE):
        n = min(_TILE, stop - first)
        for place in range(len(features)):
            feature, own = features[place], at(pointers(edges), place * edges.shape[1])
            has_many = own[15] == own[15]
            for i in range(n):
                tile[i] = value_at(values, first + i, feature) + 0.0
                found[i] = 16 * count_below(at(own, N_BINS), tile[i]) if has_many else 0
            for i in range(n):
                found[i] += count_below(at(own, found[i]), tile[i])
            for i in range(n if watch[place] else 0):
                if own[found[i]] != tile[i] and tile[i] == tile[i]:
                    if n_strays < len(strays):
                        stray_places[n_strays], strays[n_strays] = place, tile[i]
                    n_strays += 1
            column = at(pointers(bins), first * n_features + feature)
            bounds = at(pointers(ends), place * 2 * N_BINS)
            for i in range(n):
                value, bin = tile[i], found[i]
                if rarely(value != value):
                    value, bin = 0.0, MISSING_BIN
                column[i * n_features] = bin
                if value < bounds[2 * bin]:
                    bounds[2 * bin] = value
                if value > bounds[2 * bin + 1]:
                    bounds[2 * bin + 1] = value
    return n_strays


class CpuBinner:
    def __init__(self, matrix: NDArray[Any], n_threads: int) -> None:
        self.values = matrix
        self.n_rows, self.n_features = matrix.shape
        self.n_threads = n_threads

    def sample(self, rows: NDArray[np.int64], start: int, stop: int) -> NDArray[Any]:
        return self.values[rows, start:stop].T

    def new_bins(self) -> NDArray[np.uint8]:
        return aligned_empty(self.values.size, np.uint8).reshape(self.values.shape)

    def fill_bins(
        self, bins: Any, features: NDArray[np.int32], edges: NDArray[np.float64], watch: Any
    ) -> Binned:
        levels = aligned_empty(len(edges) * (N_BINS + 16), np.float64).reshape(len(edges), -1)
        np.concatenate([edges, edges[:, 15::16]], axis=1, out=levels)

        def fill(start: int, stop: int, room: int = 2**16) -> tuple[Any, Any, Any]:
            ends = np.empty((len(features), N_BINS, 2))
            ends[:] = np.inf, -np.inf
            places, strays = np.empty(room, np.int32), np.empty(room)
            out = bins, ends, places, strays, np.empty(_TILE), np.empty(_TILE, np.int64)
            n = _fill_bins(values_of(self.values), start, stop, features, levels, watch, out)
            return (ends, places[:n], strays[:n]) if n <= room else fill(start, stop, n)

        least, most = 2**16 // len(features), max(2**16, 2**26 // len(features))
        tasks = spans(self.n_rows, self.n_threads, max(least, 4 * _TILE), most)
        ends, places, strays = zip(*run_all(fill, tasks, self.n_threads), strict=True)
        low = np.minimum.reduce([part[..., 0] for part in ends])
        high = np.maximum.reduce([part[..., 1] for part in ends])
        return Binned(low, high, np.concatenate(places), np.concatenate(strays))

    def distinct(self, feature: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        found = bin_edges.distinct(self.values[:, feature])
        return found.values, found.counts

    def wide_bins(self, feature: int, edges: NDArray[np.float64]) -> NDArray[np.uint32]:
        column = self.values[:, feature].astype(np.float64)
        order = np.argsort(column)  # Sorted needles keep a search of many edges in the cache.
        bins = np.empty(self.n_rows, np.uint32)
        bins[order] = np.searchsorted(edges, column[order])
        bins[np.isnan(column)] = MISSING_WIDE_BIN
        return bins
