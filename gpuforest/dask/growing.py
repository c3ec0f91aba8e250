"""Growing a range of trees in a worker's task, and collecting such ranges on the client."""

from collections.abc import Iterable
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
from distributed import get_worker
from numpy.typing import NDArray

from gpuforest.fit.job import Grown
from gpuforest.fit.trainer import Grower
from gpuforest.model.tree import Tree


def count_threads(n_jobs: int | None) -> int:
    """What `n_jobs` means on this worker, whose threads stand for the machine's cores."""
    n_threads = get_worker().state.nthreads
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, n_threads)
    return max(1, n_threads + 1 + (n_jobs or -1))


def received(array: Any) -> NDArray[Any]:
    """An array off the wire may begin at any byte of a message, and be read-only."""
    return np.require(array, requirements=["A", "W"])


def grow(grower: Grower, trees: range) -> Grown:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_cancelled() -> None:  # Dask lets a cancelled task run on.
        if task.state == "cancelled":
            raise CancelledError

    return grower.grow(trees.start, trees.stop, stop_if_cancelled)


def collect(results: Iterable[tuple[range, Grown]], n_trees: int, verbose: int) -> Grown:
    """All the trees in order. Its device names the kinds that grew them, such as "cpu+cuda:0"."""
    from tqdm.auto import tqdm

    parts = []
    with tqdm(total=n_trees, unit="tree", desc="Fitting on Dask", disable=not verbose) as bar:
        for run, grown in results:
            trees = [Tree._make(map(received, tree)) for tree in grown.trees]
            parts.append((run.start, grown._replace(trees=trees)))
            bar.update(len(trees))
    in_order = [grown for _, grown in sorted(parts, key=lambda part: part[0])]
    return Grown(
        trees=[tree for grown in in_order for tree in grown.trees],
        device="+".join(sorted({grown.device for grown in in_order})),
        merging=frozenset().union(*(grown.merging for grown in in_order)),
    )
