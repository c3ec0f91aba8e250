"""Turning values into bins on the device. Kernels: data/bins.cu and data/quantize.cu."""

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning.categories import Pooling
from gpuforest.backends.binning.quantize import Binned
from gpuforest.backends.cuda.data.matrix import flip_keys, gather_columns, on_device
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import BIN_GROUP_BYTES, BIN_ROWS, bin_stride, blocks
from gpuforest.backends.cuda.runtime.runs import gather, run_starts
from gpuforest.backends.cuda.runtime.structs import DeviceStrays
from gpuforest.core.arrays import Features, Flags, Floats, Integers, Matrix, Rows


def _rounded_down(edges: Floats, dtype: np.dtype) -> NDArray[np.floating]:
    """Return the edges rounded down to `dtype`, so that values of that type keep their bins."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = edges.astype(dtype)
        return np.where(nearest > edges, np.nextafter(nearest, dtype.type(-np.inf)), nearest)


class CudaBinner:
    """The `Binner` of backends/binning/quantize.py for one matrix on a GPU."""

    n_threads = 1  # CuPy's current stream belongs to a thread.

    def __init__(self, gpu: Gpu, matrix: Matrix) -> None:
        self.gpu, self.matrix = gpu, matrix
        self.values = on_device(gpu, matrix)
        self.n_rows, self.n_features = self.values.shape

    def sample(self, rows: Integers, start: int, stop: int) -> np.ndarray:
        """Return features start to stop of these rows on the host, as (n_features, n_rows)."""
        if isinstance(self.matrix, np.ndarray):
            return self.matrix[rows, start:stop].T
        values = gather_columns(self.gpu, self.values, rows, range(start, stop))
        return self.gpu.download(values).reshape(stop - start, len(rows))

    def new_bins(self) -> Buffer:
        """Return uninitialized device memory for a byte per value, in padded rows."""
        return self.gpu.empty(self.n_rows * bin_stride(self.n_features), np.uint8)

    def fill_bins(
        self,
        bins: Buffer,
        features: Features,
        edges: Floats,
        watch: NDArray[np.uint8],
        sources: Rows,
    ) -> Binned:
        """Write the listed features' bins, and return each bin's min and max, and the strays.

        A stray is a value that equals none of its feature's `edges`, and `watch` tells for each
        feature whether to list them. If their list overflows, the pass is repeated with a longer
        one. Row i is binned by the values of row sources[i], or by its own if `sources` is empty.
        """
        gpu, n_listed = self.gpu, len(features)
        extremes = [gpu.upload(flip_keys(np.full(edges.size, end))) for end in (np.inf, -np.inf)]
        is_double, dtype = self.values.is_double, self.matrix.dtype
        listed = gpu.upload(features), n_listed, gpu.upload(_rounded_down(edges, dtype))
        table = self.values, gpu.upload(sources) if len(sources) else None
        grid = blocks(self.n_rows, BIN_ROWS) * blocks(n_listed, BIN_GROUP_BYTES // dtype.itemsize)
        capacity, n_found = -1, 2**16
        while n_found > capacity:
            capacity = n_found
            found = gpu.empty(capacity, np.int32), gpu.empty(capacity, np.float64)
            strays = DeviceStrays(gpu.upload(watch), gpu.zeros(1, np.uint64), capacity, *found)
            outputs = strays, bins, bin_stride(self.n_features), *extremes
            gpu.launch("fill_bins", grid, *table, *listed, *outputs, IS_DOUBLE=is_double)
            n_found = int(gpu.download(strays.n_found)[0])
        low, high = (
            flip_keys(gpu.download(e)).view(np.float64).reshape(edges.shape) for e in extremes
        )
        return Binned(low, high, *(gpu.download(buffer[:n_found]) for buffer in found))

    def distinct(self, feature: int, has_weight: Flags | None = None) -> tuple[Floats, Integers]:
        """Return a feature's distinct values, ascending and without NaN, and their counts in the
        rows of `has_weight`, or in all."""
        gpu = self.gpu
        keys = gpu.empty(self.n_rows, np.uint64)
        counted = None if has_weight is None else gpu.upload(has_weight.view(np.uint8))
        gpu.launch("column_keys", blocks(self.n_rows), self.values, feature, counted, keys)
        keys = gpu.sort(keys)
        starts = run_starts(gpu, keys)
        firsts = gpu.download(gather(gpu, keys, starts[: len(starts) - 1]))
        values = flip_keys(firsts ^ np.uint64(2**63)).view(np.float64)
        n = len(values) - int(np.isnan(values[-1]))
        return values[:n], np.diff(gpu.download(starts)).astype(np.int64)[:n]

    def fill_pooled_bins(self, bins: Buffer, feature: int, pooling: Pooling) -> None:
        """Write the bins of a categorical feature whose rare categories share one."""
        gpu, n = self.gpu, self.n_rows
        categories = gpu.upload(pooling.by_bin), len(pooling.by_bin), pooling.pool_bin
        arguments = blocks(n), self.values, feature, *categories
        if bins.dtype == np.uint8:
            gpu.launch("fill_pooled_bins", *arguments, bins, bin_stride(self.n_features))
        else:
            gpu.launch("fill_pooled_wide_bins", *arguments, bins[feature * n : (feature + 1) * n])

    def new_wide_bins(self) -> Buffer:
        """Return uninitialized device memory for four-byte bins, feature by feature."""
        return self.gpu.empty(self.n_features * self.n_rows, np.uint32)

    def fill_wide_bins(self, bins: Buffer, feature: int, edges: Floats) -> None:
        """Write one feature's four-byte bins for these edges."""
        gpu, n = self.gpu, self.n_rows
        own, listed = bins[feature * n : (feature + 1) * n], (gpu.upload(edges), len(edges))
        gpu.launch("fill_wide_bins", blocks(n), self.values, feature, *listed, own)
