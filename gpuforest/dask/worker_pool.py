"""The client's side of a fit: keep one task on each worker, and release everything at the end.

A task uses all of its worker's threads, or its GPU, and the memory for one table. Dask by itself
would start one for each thread, so the next is submitted only when the last is done.
"""

import asyncio
import contextlib
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

from dask.typing import Key
from distributed import Client, Future, wait

from gpuforest.core.threads import Pool

_TASK_SECONDS = 2.0  # Far above the cost of a task, and short enough to even out unlike workers.
_POLL_SECONDS = 0.5  # How soon a worker that comes or goes is noticed.
_MAX_LOSSES = 3  # How often one range of work may be lost, as Dask's own allowed-failures.


class _Running(NamedTuple):
    items: range
    future: Future
    started: float


class _NotDeliveredError(Exception):
    """A worker went away while data was on its way there."""


class WorkerPool:
    """The workers of a client, and all that one fit has put on them."""

    def __init__(self, client: Client) -> None:
        """Start with nothing on the workers. `token` makes this fit's Dask keys unique."""
        self.client = client
        self.token = uuid.uuid4().hex
        self._futures: list[Future] = []
        self._placed: dict[str, dict[str, Future]] = {}

    def close(self) -> None:
        """Release every task and all data that this fit has put on the workers."""
        for future in self._futures:
            future.release()
        # A release passes through the client's event loop. If the caller's next graph overtook it,
        # the scheduler would keep our tasks under the same keys, and never forget the graph's own.
        with contextlib.suppress(Exception):  # The client may be closed already.
            self.client.sync(asyncio.sleep, 0)

    def workers(self) -> dict[str, int]:
        """Return each worker's thread count, by address. Waits until there is a worker."""
        while not (workers := self.client.nthreads()):
            self.submit(int).result()  # A waiting task is what makes an adaptive cluster grow.
        return workers

    def submit(self, function: Callable[..., object], *arguments: object, **options: Any) -> Future:
        """Submit a task, and return its future, which `close` will release."""
        self._futures.append(self.client.submit(function, *arguments, pure=False, **options))
        return self._futures[-1]

    def compute(self, graph: Mapping[Key, object], keys: Sequence[Key]) -> list[Future]:
        """Run a graph until `keys` are in the workers' memory, and return their futures.

        If one of them fails, its error is raised.
        """
        futures = self.client.get(graph, keys, sync=False)
        self._futures += futures
        for future in futures:
            if future.exception() is not None:
                future.result()
        return futures

    def place(self, name: str, value: object, address: str) -> Future:
        """Send `value` to the worker at `address`, once for each `name`, and return its future."""
        placed = self._placed.setdefault(address, {})

        def send() -> None:
            """Copy the value to the worker, and record its future for reuse and for release."""
            (placed[name],) = self.client.scatter([value], workers=[address], hash=False)
            self._futures.append(placed[name])

        if name not in placed:
            # On a thread, so that Ctrl-C cannot part the data from the future that releases it.
            with contextlib.closing(Pool(1, "gpuforest-send")) as pool:
                try:
                    pool.submit(send).result()
                except OSError as error:
                    raise _NotDeliveredError from error
        return placed[name]

    def distribute(
        self, items: range, submit: Callable[[str, range], Future], *, one_by_one: bool = False
    ) -> Iterator[tuple[range, Any]]:
        """Spread `items` over the workers in ranges, and yield each range with its result.

        `submit(address, run)` starts the task for a range. Results come in the order in which tasks
        end. A range is a single item if `one_by_one`, and otherwise grows with its worker's speed.
        The range of a lost worker is handed out again: Dask cannot do that for tasks whose data
        came from the client.
        """
        pending = deque([items] if items else [])
        running: dict[str, _Running] = {}
        sizes: dict[str, float] = {}
        losses: Counter[int] = Counter()

        def give_back(address: str, run: range, cause: BaseException | None = None) -> None:
            """Queue the lost range of work `run` again, and forget what was sent to its worker.

            Raises RuntimeError if that range has been lost more than _MAX_LOSSES times.
            """
            for future in self._placed.pop(address, {}).values():
                future.release()
            losses[run.start] += 1
            if losses[run.start] > _MAX_LOSSES:
                raise RuntimeError(
                    f"One part of the fit was lost {losses[run.start]} times, last on {address}. "
                    "The workers' logs say why. If they ran out of memory, give them more, or "
                    "pass X as a Dask collection with a smaller shard_rows."
                ) from cause
            pending.append(run)

        while pending or running:
            workers = self.workers()
            ended = {
                address: running.pop(address)
                for address, task in list(running.items())
                if task.future.done() or address not in workers
            }
            for address, task in list(ended.items()):
                if task.future.status == "error":
                    task.future.result()
                if task.future.status == "finished":
                    speedup = _TASK_SECONDS / max(time.monotonic() - task.started, 1e-3)
                    sizes[address] = len(task.items) * min(speedup, 8)
                else:
                    ended.pop(address).future.release()
                    give_back(address, task.items)
            fair = -(-sum(map(len, pending)) // len(workers))
            for address, n_threads in workers.items():
                if pending and address not in running:
                    size = min(fair, n_threads * max(1, int(sizes.get(address, 0) / n_threads)))
                    run = _take(pending, 1 if one_by_one else size)
                    try:
                        running[address] = _Running(run, submit(address, run), time.monotonic())
                    except _NotDeliveredError as error:
                        give_back(address, run, error.__cause__)
            for address, task in ended.items():  # Fetched while the workers are busy again.
                try:
                    yield task.items, task.future.result()
                except CancelledError as error:
                    give_back(address, task.items, error)
                task.future.release()
            if running:
                with self.client.as_current(), contextlib.suppress(TimeoutError, CancelledError):
                    futures = [task.future for task in running.values()]
                    wait(futures, _POLL_SECONDS, return_when="FIRST_COMPLETED")


def _take(pending: deque[range], size: int) -> range:
    """Remove and return at most `size` items from the first of the pending ranges."""
    items = pending.popleft()
    if len(items) > size:
        pending.appendleft(items[size:])
    return items[:size]
