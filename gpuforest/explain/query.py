"""Rows on their way down a forest, and the back end that explains them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends import select
from gpuforest.backends.cpu.backend import CpuPredictor
from gpuforest.backends.cuda.errors import GpuMemoryError
from gpuforest.backends.placing import placed_like
from gpuforest.backends.protocol import Predictor
from gpuforest.core.arrays import Array, Matrix
from gpuforest.model.tree import Forest


class ExplainedRows(NamedTuple):
    """Rows, and the means to send them down a forest."""

    forest: Forest
    predictor: Predictor
    matrix: Matrix
    n_jobs: int | None

    def ask(self, call: Callable[[Predictor], tuple[Array, ...]]) -> tuple[Array, ...]:
        """A forest can pass through a GPU in parts, but what explains it cannot. If that does not
        fit, the CPU gives the same results, in the same place."""
        try:
            return call(self.predictor)
        except GpuMemoryError:
            pass
        on_host = call(CpuPredictor(self.forest, select.count_threads(self.n_jobs)))
        return tuple(placed_like(self.matrix, np.asarray(result)) for result in on_host)
