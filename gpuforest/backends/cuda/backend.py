"""The back-end protocol on one GPU."""

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda import driver, predict
from gpuforest.backends.cuda.layout import blocks
from gpuforest.backends.cuda.nodes import CudaNodes
from gpuforest.backends.cuda.quantize import CudaBinner
from gpuforest.backends.cuda.runtime import Gpu
from gpuforest.backends.cuda.trees import Grower
from gpuforest.backends.protocol import Bootstrap, Matrix, Nodes, Rules, Table, Targets, is_wide
from gpuforest.backends.quantize import quantize
from gpuforest.model.tree import Forest, Tree


class CudaBackend:
    def __init__(self, index: int, n_threads: int) -> None:
        self.gpu, self.n_threads = Gpu(index), n_threads
        self.name = f"cuda:{index}"

    def _here(self, array: Any) -> Any:
        """An array from another GPU comes by way of the host."""
        if driver.is_device_array(array) and driver.device_index(array) != self.gpu.index:
            return driver.to_host(array)
        return array

    def quantize(self, matrix: Matrix, max_bins: int | None) -> Table:
        matrix = self._here(matrix)
        # CuPy's current stream belongs to a thread, so only work on the host may be shared out.
        is_host_work = isinstance(matrix, np.ndarray) and not is_wide(max_bins)
        n_threads = self.n_threads if is_host_work else 1
        table = quantize(CudaBinner(self.gpu, matrix), max_bins, n_threads)
        self.gpu.wait()  # The table may be searched from another thread, on another stream.
        return table

    def group(self, table: Table, y: Any, weights: Any, rows: Any, offsets: Any) -> Nodes:
        y = self._here(y)
        on_device = self.gpu.upload(y) if isinstance(y, np.ndarray) else self.gpu.view(y)[0]
        return CudaNodes(self.gpu, table, on_device, weights, rows, offsets)

    def grow(
        self, table: Table, targets: Targets, rules: Rules, seeds: NDArray[np.uint64]
    ) -> Generator[Tree, None, None]:
        return Grower(self.gpu, table, targets, rules).trees(seeds)

    def predict(self, forest: Forest, matrix: Matrix) -> Any:
        return predict.means(self.gpu, forest, self._here(matrix))

    def pick_labels(self, proba: Any, classes: NDArray[Any]) -> Any:
        if isinstance(proba, np.ndarray):
            return classes.take(proba.argmax(axis=1))
        gpu, n_rows, is_numeric = self.gpu, proba.shape[0], classes.dtype.kind in "biuf"
        known = gpu.upload(classes if is_numeric else np.arange(len(classes), dtype=np.int32))
        labels, width = gpu.empty(n_rows, known.dtype), known.dtype.itemsize
        shares = gpu.view(proba)[0], n_rows, len(classes)
        gpu.launch("pick_labels", blocks(n_rows), *shares, known, width, labels)
        return gpu.export(labels, (n_rows,)) if is_numeric else classes.take(gpu.download(labels))

    def apply(self, forest: Forest, matrix: Matrix) -> NDArray[np.int32]:
        return predict.leaves(self.gpu, forest, self._here(matrix))

    def out_of_bag(
        self,
        forest: Forest,
        matrix: Matrix,
        bootstrap: Bootstrap,
        seeds: NDArray[np.uint64],
        first_row: int = 0,
    ) -> NDArray[np.float64]:
        return predict.means(self.gpu, forest, self._here(matrix), (bootstrap, seeds, first_row))
