"""Growing a range of trees in a worker's task, and collecting such ranges on the client."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import cast

import numpy as np
from distributed import get_worker

from gpuforest.fit.pipeline import progress
from gpuforest.fit.trainer import GrownTrees, Trainer
from gpuforest.model.tree import Tree


def count_threads(n_jobs: int | None) -> int:
    """What `n_jobs` means on this worker, whose threads stand for the machine's cores."""
    n_threads = get_worker().state.nthreads
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, n_threads)
    return max(1, n_threads + 1 + (n_jobs or -1))


def received(array: np.ndarray) -> np.ndarray:
    """An array off the wire may begin at any byte of a message, and be read-only."""
    return np.require(array, requirements=["A", "W"])


def _received_tree(tree: Tree) -> Tree:
    leaves = type(tree.leaves)(*map(received, cast("Iterable[np.ndarray]", tree.leaves)))
    return tree._replace(
        branches=received(tree.branches), leaves=leaves, members=received(tree.members)
    )


def cancellation() -> Callable[[], None]:
    """What to call now and then in the current task."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_cancelled() -> None:  # Dask lets a cancelled task run on.
        if task.state == "cancelled":
            raise CancelledError

    return stop_if_cancelled


def grow(trainer: Trainer, trees: range) -> GrownTrees:
    return trainer.grow(trees, cancellation())


def collect(results: Iterable[tuple[range, GrownTrees]], n_trees: int, verbose: int) -> GrownTrees:
    """All the trees in order. Its device names the kinds that grew them, such as "cpu+cuda:0"."""
    parts = {}
    with progress(verbose, n_trees, "Fitting on Dask") as advance:
        for run, grown in results:
            trees = list(map(_received_tree, grown.trees))
            parts[run.start] = grown._replace(trees=trees)
            advance(len(trees))
    in_order = [parts[start] for start in sorted(parts)]
    devices = "+".join(sorted({grown.device for grown in in_order}))
    merging = frozenset[int]().union(*(grown.merging for grown in in_order))
    return GrownTrees([tree for grown in in_order for tree in grown.trees], devices, merging)
