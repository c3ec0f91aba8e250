"""Running compiled loops on several cores. Plain threads, so a forked child is safe."""

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """Kept, since starting threads costs as much as a short call. It starts only those needed."""
    return ThreadPoolExecutor(1024, "gpuforest-shared")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_all(function: Callable[..., Any], tasks: Iterable[Any], n_threads: int) -> list[Any]:
    """`function(*task)` for each task, in order. A failure or an interrupt drops the tasks not yet
    begun. The caller's thread works too, so tasks should be short, for Ctrl-C to be heard."""
    waiting = deque(enumerate(tasks))
    if n_threads == 1 or len(waiting) == 1:
        return [function(*task) for _, task in waiting]
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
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
    return results


def spans(n: int, n_threads: int, least: int, most: int = 2**62) -> list[tuple[int, int]]:
    """Cut range(n) evenly, into a multiple of n_threads parts where each then has `least`."""
    n_parts = -(-n // (most * n_threads)) * n_threads
    n_parts = max(1, min(n_parts, n // max(1, least)))
    return list(itertools.pairwise(n * part // n_parts for part in range(n_parts + 1)))
