"""What a worker's task needs to grow a range of trees, and collecting those on the client."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import TypeVar, cast

import numpy as np
from distributed import get_worker

from gpuforest.fit.progress import progress
from gpuforest.fit.trainer import GrownTrees

Value = TypeVar("Value")


def count_threads(n_jobs: int | None) -> int:
    """Return the thread count that `n_jobs` means on this worker, whose threads are its cores."""
    n_threads = get_worker().state.nthreads
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, n_threads)
    return max(1, n_threads + 1 + (n_jobs or -1))


def received(value: Value) -> Value:
    """Return an array that came over the network, or a named tuple of such, fit for Numba.

    It may begin at any byte of a message, and be read-only. Then an aligned, writable copy is made.
    """
    if isinstance(value, np.ndarray):
        return cast("Value", np.require(value, requirements=["A", "W"]))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(received, value))
    return value


def cancellation() -> Callable[[], None]:
    """Return a function that raises CancelledError once the current Dask task is cancelled."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_cancelled() -> None:  # Dask lets a cancelled task run on.
        if task.state == "cancelled":
            raise CancelledError

    return stop_if_cancelled


def collect(results: Iterable[tuple[range, GrownTrees]], n_trees: int, verbose: int) -> GrownTrees:
    """Gather the trees of all tasks, while showing progress, and return them in order.

    Each result is a range, whose start gives its place in the order, and the trees that its task
    grew. The returned `device` names all the devices that grew them, such as "cpu+cuda:0".
    """
    parts = {}
    with progress(verbose, n_trees, "Fitting on Dask") as advance:
        for run, grown in results:
            parts[run.start] = grown._replace(trees=list(map(received, grown.trees)))
            advance(len(grown.trees))
    in_order = [parts[start] for start in sorted(parts)]
    devices = "+".join(sorted({grown.device for grown in in_order}))
    float32_collisions = frozenset[int]().union(*(grown.float32_collisions for grown in in_order))
    return GrownTrees(
        [tree for grown in in_order for tree in grown.trees], devices, float32_collisions
    )
