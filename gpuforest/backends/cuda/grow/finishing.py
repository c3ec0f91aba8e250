"""Finishing grown trees on the host's threads, while the GPU grows the next ones."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import closing

import numpy as np

from gpuforest.backends.cuda.grow.trees import MAX_BATCH_ROWS, CudaGrower
from gpuforest.backends.protocol import Finish
from gpuforest.core.arrays import Rows, Seeds
from gpuforest.core.threads import Pool
from gpuforest.model.tree import Tree


def finished_trees(
    grower: CudaGrower, seeds: Seeds, finish: Finish, n_threads: int
) -> Generator[Tree, None, None]:
    """Grow a tree for each seed on the GPU, and yield what `finish` makes of each, in order.

    `finish` gets the tree, its seed and the leaf of each row that it drew. It runs on one of the
    host's threads as soon as the tree is downloaded. The GPU waits only when the host is two
    batches behind, which bounds the memory of the unfinished trees.
    """
    pool, seeds_to_come = Pool(n_threads, "gpuforest-finish"), iter(seeds)
    pending: deque[Future[Tree]] = deque()
    most_pending = 2 * max(n_threads, MAX_BATCH_ROWS // grower.plan.n_draws)

    def finish_one(tree: Tree, seed: np.uint64, rows: Rows) -> Tree:
        """Return `finish` of a tree, given the rows that it drew in the order of their leaves."""
        leaves = np.zeros(grower.table.matrix.n_rows, np.int32)
        leaves[rows] = np.arange(tree.n_leaves, dtype=np.int32).repeat(tree.leaves.n_rows)
        return finish(tree, seed, leaves)

    def submit(tree: Tree, rows: Rows) -> None:
        """Queue the finishing of a downloaded tree on the pool, with the next seed in order."""
        pending.append(pool.submit(finish_one, tree, next(seeds_to_come), rows))

    with closing(pool), closing(grower.trees(seeds, on_arrival=submit)) as growth:
        for _ in growth:
            while pending and (pending[0].done() or len(pending) > most_pending):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
