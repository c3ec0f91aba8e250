"""Running compiled loops on several cores, with plain threads so that a forked child is safe."""

import contextlib
import functools
import itertools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Pool:
    """A pool of up to `n_threads` threads, which are started as they are needed.

    Python's own executors refuse work once the main thread has returned, though other threads may
    still fit and predict. These threads are daemons instead: whoever submits a task must wait for
    it, and that keeps the process alive.
    """

    def __init__(self, n_threads: int, name: str) -> None:
        """Make a pool of up to `n_threads` threads that are called `name`. None starts yet."""
        self._n_threads, self._name = n_threads, name
        self._threads: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._n_unfinished, self._is_closed = 0, False

    def submit(
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Future[Result]:
        """Queue the call `function(*arguments)`, and return its future.

        If the pool is closed, the future is cancelled. If no thread can start, the caller's thread
        makes the call at once.
        """
        future: Future[Result] = Future()
        task = functools.partial(self._run, future, lambda: function(*arguments))
        with self._lock:
            if self._is_closed:
                future.cancel()
                return future
            self._n_unfinished += 1
            if len(self._threads) < min(self._n_unfinished, self._n_threads):
                self._start_thread()
            if self._threads:
                self._tasks.put(task)
                return future
        task()  # No thread could start.
        return future

    def close(self) -> None:
        """Cancel the tasks not yet begun, and wait for the others."""
        with self._lock:
            self._is_closed = True
        self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def _start_thread(self) -> None:
        """Start one more daemon thread that runs queued tasks, unless the system refuses."""
        thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
        with contextlib.suppress(RuntimeError):  # At the system's limit, or while Python exits.
            thread.start()
            self._threads.append(thread)

    def _serve(self) -> None:
        """Run queued tasks on this thread, until `close` queues None."""
        while task := self._tasks.get():
            task()
            del task  # Or an idle thread would keep its arrays alive.
        self._tasks.put(None)  # For the next thread.

    def _run(self, future: Future[Result], function: Callable[[], Result]) -> None:
        """Call the function unless its future is cancelled, and put the result or error there."""
        if self._is_closed:
            future.cancel()
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        with self._lock:
            self._n_unfinished -= 1


@functools.cache
def _pool() -> Pool:
    """Return the pool that all calls share, since starting threads costs as much as a short
    call."""
    return Pool(1024, "gpuforest-shared")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_all(
    function: Callable[[*Arguments], Result], tasks: Iterable[tuple[*Arguments]], n_threads: int
) -> list[Result]:
    """Call `function(*task)` for each task on up to `n_threads` threads, and return the results in
    the order of the tasks.

    A failure or an interrupt drops the tasks not yet begun. The caller's thread takes tasks too,
    and cannot notice Ctrl-C inside a compiled loop, so tasks should be short.
    """
    waiting = deque(enumerate(tasks))
    if n_threads == 1 or len(waiting) == 1:
        return [function(*task) for _, task in waiting]
    results: dict[int, Result] = {}

    def work() -> None:
        """Run waiting tasks until none is left. A failure drops those not yet begun."""
        try:
            while True:
                try:
                    index, task = waiting.popleft()
                except IndexError:
                    return
                results[index] = function(*task)
        finally:
            waiting.clear()

    helpers = [_pool().submit(work) for _ in range(min(n_threads, len(waiting)) - 1)]
    try:
        work()
    finally:  # Loops hold bare addresses, so none may outlive the caller's arrays.
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error
    return [results[index] for index in range(len(results))]


def even_ranges(n: int, n_threads: int, least: int, most: int = 2**62) -> list[tuple[int, int]]:
    """Divide range(n) into ranges of nearly equal length, and return each one's (start, stop).

    Their number is the least multiple of `n_threads` that keeps each within `most` items. It is
    lowered if a range would have fewer than `least` items. There is always at least one range.
    """
    n_ranges = -(-n // (most * n_threads)) * n_threads
    n_ranges = min(n_ranges, n // max(1, least))
    if n_ranges <= 1:
        return [(0, n)]
    return list(itertools.pairwise(n * index // n_ranges for index in range(n_ranges + 1)))
