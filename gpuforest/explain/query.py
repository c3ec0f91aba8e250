"""Running a compiled loop over the leaves that rows reach, a chunk of rows at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends import select
from gpuforest.backends.protocol import Matrix, Predictor
from gpuforest.core.threads import run_all, spans
from gpuforest.model.tree import Forest

MAX_VISITS = 2**24  # Leaf numbers, of four bytes, that are held at a time.
_THREAD_VISITS = 2**14  # Fewer are not worth a thread.


class Query(NamedTuple):
    """Rows, and the means to send them down a forest."""

    forest: Forest
    predictor: Predictor
    matrix: Matrix
    n_jobs: int | None

    @property
    def n_rows(self) -> int:
        return self.matrix.shape[0]

    def visit(self, loop: Callable[..., None], *arguments: Any, most: int = 2**14) -> None:
        """Call `loop(leaves, start, stop, offset, *arguments)` on spans of at most `most` rows.

        leaves[tree, i], for i from start to stop, is the leaf of row offset + i.
        """
        n_trees = len(self.forest.trees)
        chunk = max(1, MAX_VISITS // n_trees)
        is_small = self.n_rows * n_trees < 2 * _THREAD_VISITS
        n_threads = 1 if is_small else select.count_threads(self.n_jobs)
        for offset in range(0, self.n_rows, chunk):
            rows = self.matrix if chunk >= self.n_rows else self.matrix[offset : offset + chunk]
            leaves = self.predictor.apply(rows)
            parts = spans(leaves.shape[1], n_threads, _THREAD_VISITS // n_trees, most)
            run_all(loop, [(leaves, *span, offset, *arguments) for span in parts], n_threads)
            del leaves

    def deliver(self, result: NDArray[np.float64]) -> Any:
        """The result, where `predict` would leave its own."""
        if isinstance(self.matrix, np.ndarray) or self.predictor.name == "cpu":
            return result
        from gpuforest.backends.cuda import driver
        from gpuforest.backends.cuda.runtime import Gpu

        gpu = Gpu(driver.device_index(self.matrix))
        return gpu.export(gpu.upload(result), result.shape)
