"""Turning values into bins. CUDA twin: kernels/quantize.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends import edges as bin_edges
from gpuforest.backends.cpu.intrinsics import Pointer, at, pick, pointers
from gpuforest.backends.cpu.matrix import Values, value_at, values_of
from gpuforest.backends.cpu.threads import run_all, spans
from gpuforest.constants import MISSING_BIN, MISSING_WIDE_BIN, N_BINS
from gpuforest.jit import compiled, inlined

_TILE = 256  # Rows binned a feature at a time, so that its edges stay in the first-level cache.


@inlined
def _narrow(edges: Pointer, tile: Pointer, found: Pointer, n: int, step: int) -> None:
    """Two halvings of every row's binary search. Rows are independent, so they overlap."""
    for i in range(n):
        value, place = tile[i], found[i]
        place = pick(edges[place + 2 * step - 1] < value, place + 2 * step, place)
        found[i] = pick(edges[place + step - 1] < value, place + step, place)


@compiled
def _fill_bins(
    values: Values, start: int, stop: int, features: Any, edges: Any, watch: Any, out: Any
) -> int:
    """Returns the number of strays, of which as many are written as there is room for."""
    bins, ends, stray_places, strays, tile_array, found_array = out
    tile, found, n_strays = pointers(tile_array), pointers(found_array), 0
    for first in range(start, stop, _TILE):
        n = min(_TILE, stop - first)
        for place in range(len(features)):
            feature = features[place]
            own = at(pointers(edges), place * N_BINS)
            for i in range(n):
                tile[i], found[i] = value_at(values, first + i, feature) + 0.0, 0
            for step in (64, 16, 4, 1):
                if own[step - 1] == own[step - 1]:
                    _narrow(own, tile, found, n, step)
            column = at(pointers(bins), first * bins.shape[1] + feature)
            bounds = at(pointers(ends), place * 2 * N_BINS)
            for i in range(n):
                value, bin = tile[i], found[i]
                if value != value:
                    value, bin = 0.0, MISSING_BIN
                elif watch[place] and own[bin] != value:
                    if n_strays < len(strays):
                        stray_places[n_strays], strays[n_strays] = place, value
                    n_strays += 1
                column[i * bins.shape[1]] = bin
                if value < bounds[2 * bin]:
                    bounds[2 * bin] = value
                if value > bounds[2 * bin + 1]:
                    bounds[2 * bin + 1] = value
    return n_strays


def aligned_empty(size: int, dtype: Any) -> NDArray[Any]:
    """An array that starts on a cache line, so that rows and vectors straddle as few as can be."""
    n_bytes = size * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + n_bytes].view(dtype)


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
    ) -> tuple[Any, Any, NDArray[np.int32], NDArray[np.float64]]:
        def fill(start: int, stop: int, room: int = 2**16) -> tuple[Any, Any, Any]:
            ends = np.empty((len(features), N_BINS, 2))
            ends[:] = np.inf, -np.inf
            places, strays = np.empty(room, np.int32), np.empty(room)
            out = bins, ends, places, strays, np.empty(_TILE), np.empty(_TILE, np.int64)
            n = _fill_bins(values_of(self.values), start, stop, features, edges, watch, out)
            return (ends, places[:n], strays[:n]) if n <= room else fill(start, stop, n)

        least, most = 2**16 // len(features), max(2**16, 2**26 // len(features))
        tasks = spans(self.n_rows, self.n_threads, max(least, 4 * _TILE), most)
        ends, places, strays = zip(*run_all(fill, tasks, self.n_threads), strict=True)
        low = np.minimum.reduce([part[..., 0] for part in ends])
        high = np.maximum.reduce([part[..., 1] for part in ends])
        return low, high, np.concatenate(places), np.concatenate(strays)

    def distinct(self, feature: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        return bin_edges.distinct(self.values[:, feature])

    def wide_bins(self, feature: int, edges: NDArray[np.float64]) -> NDArray[np.uint32]:
        column = self.values[:, feature].astype(np.float64)
        order = np.argsort(column)  # Sorted needles keep a search of many edges in the cache.
        bins = np.empty(self.n_rows, np.uint32)
        bins[order] = np.searchsorted(edges, column[order])
        bins[np.isnan(column)] = MISSING_WIDE_BIN
        return bins
