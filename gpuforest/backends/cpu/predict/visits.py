"""Running a compiled loop over the leaves that rows reach, in bounded chunks and on threads."""

from collections.abc import Callable
from typing import NamedTuple

from gpuforest.backends.cpu.data.matrix import HostMatrix
from gpuforest.backends.cpu.predict import leaf_sums
from gpuforest.core.threads import even_ranges, run_all
from gpuforest.model.paths import MAX_VISITS
from gpuforest.model.tree import Forest

_THREAD_VISITS = 2**14  # A visit is one row in one tree. Fewer than this are not worth a thread.


class Visits(NamedTuple):
    """A forest, the rows to send down it, and the number of threads for that."""

    forest: Forest
    matrix: HostMatrix
    n_threads: int

    def run(self, loop: Callable[..., None], *arguments: object, most: int = 2**14) -> None:
        """Call `loop(leaves, offset, start, stop, *arguments)` on ranges that cover all rows.

        leaves[tree, i], for i from start to stop, is the leaf of row offset + i. Calls run on
        several threads. A range has at most `most` rows, unless that would leave it too little
        work.
        """
        n_rows, n_trees = self.matrix.shape[0], len(self.forest.trees)
        chunk = max(1, MAX_VISITS // n_trees)
        n_threads = 1 if n_rows * n_trees < 2 * _THREAD_VISITS else self.n_threads
        for offset in range(0, n_rows, chunk):
            rows = self.matrix if chunk >= n_rows else self.matrix[offset : offset + chunk]
            leaves = leaf_sums.apply(self.forest, rows, self.n_threads)
            ranges = even_ranges(leaves.shape[1], n_threads, _THREAD_VISITS // n_trees, most)
            run_all(loop, [(leaves, offset, *own, *arguments) for own in ranges], n_threads)
            del leaves  # Before the next chunk's are made.
