"""Rows on their way down a forest, and compiled loops over the leaves that they reach."""

from collections.abc import Callable
from typing import NamedTuple

from gpuforest.backends import select
from gpuforest.backends.placing import placed_like
from gpuforest.backends.protocol import Predictor
from gpuforest.core.arrays import Array, Floats, Matrix
from gpuforest.core.threads import run_all, spans
from gpuforest.model.paths import MAX_VISITS
from gpuforest.model.tree import Forest

_THREAD_VISITS = 2**14  # Fewer are not worth a thread.


class Query(NamedTuple):
    """Rows, and the means to send them down a forest."""

    forest: Forest
    predictor: Predictor
    matrix: Matrix
    n_jobs: int | None

    def visit(self, loop: Callable[..., None], *arguments: object, most: int = 2**14) -> None:
        """Call `loop(leaves, offset, start, stop, *arguments)` on spans of at most `most` rows.

        leaves[tree, i], for i from start to stop, is the leaf of row offset + i.
        """
        n_rows, n_trees = self.matrix.shape[0], len(self.forest.trees)
        chunk = max(1, MAX_VISITS // n_trees)
        is_small = n_rows * n_trees < 2 * _THREAD_VISITS
        n_threads = 1 if is_small else select.count_threads(self.n_jobs)
        for offset in range(0, n_rows, chunk):
            rows = self.matrix if chunk >= n_rows else self.matrix[offset : offset + chunk]
            leaves = self.predictor.apply(rows)
            parts = spans(leaves.shape[1], n_threads, _THREAD_VISITS // n_trees, most)
            run_all(loop, [(leaves, offset, *span, *arguments) for span in parts], n_threads)
            del leaves  # Before the next chunk's are made.

    def deliver(self, result: Floats) -> Array:
        """The result, where `predict` would leave its own."""
        return result if self.predictor.name == "cpu" else placed_like(self.matrix, result)
