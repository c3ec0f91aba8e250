"""Growing a range of trees in a worker's task, and collecting such ranges on the client."""

from collections.abc import Iterable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker
from numpy.typing import NDArray

from gpuforest.estimators.grower import Grower
from gpuforest.model.tree import Tree


class Grown(NamedTuple):
    start: int
    trees: list[Tree]
    device: str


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

    grown = grower.grow(trees.start, trees.stop, stop_if_cancelled)
    return Grown(trees.start, grown, grower.backend.name)


def collect(
    results: Iterable[tuple[range, Grown]], n_trees: int, verbose: int
) -> tuple[list[Tree], str]:
    """The trees in order, and the kinds of device that grew them, such as "cpu+cuda:0"."""
    from tqdm.auto import tqdm

    parts = {}
    devices = set()
    with tqdm(total=n_trees, unit="tree", desc="Fitting on Dask", disable=not verbose) as bar:
        for _, grown in results:
            parts[grown.start] = [Tree._make(map(received, tree)) for tree in grown.trees]
            devices.add(grown.device)
            bar.update(len(grown.trees))
    return [tree for start in sorted(parts) for tree in parts[start]], "+".join(sorted(devices))
