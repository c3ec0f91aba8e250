"""The rows to be explained, together with the forest and the back end that explain them."""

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
    """Encoded rows, their forest, and the predictor that is to explain them."""

    forest: Forest
    predictor: Predictor
    matrix: Matrix
    n_jobs: int | None

    def ask(self, call: Callable[[Predictor], tuple[Array, ...]]) -> tuple[Array, ...]:
        """Return `call(predictor)`, falling back on the CPU if the GPU runs out of memory.

        A forest can pass through a GPU a few trees at a time, but the tables that explain it
        cannot. The CPU gives the same results, and they are put on the device that has the matrix.
        """
        try:
            return call(self.predictor)
        except GpuMemoryError:
            pass
        on_host = call(CpuPredictor(self.forest, select.count_threads(self.n_jobs)))
        return tuple(placed_like(self.matrix, np.asarray(result)) for result in on_host)
