"""Running compiled loops on several cores. Plain threads, so a forked child is safe."""

import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def run_all(function: Callable[..., Any], tasks: Iterable[Any], n_threads: int) -> list[Any]:
    """`function(*task)` for each task, in order. An interrupt drops the tasks not yet begun."""
    tasks = list(tasks)
    if n_threads == 1 or len(tasks) == 1:
        return [function(*task) for task in tasks]
    with ThreadPoolExecutor(n_threads, "gpuforest") as pool:
        return list(pool.map(lambda task: function(*task), tasks))


def spans(n: int, n_threads: int, least: int, most: int = 2**62) -> list[tuple[int, int]]:
    """Cut range(n) evenly, into a multiple of n_threads parts where each then has `least`."""
    n_parts = -(-n // (most * n_threads)) * n_threads
    n_parts = max(1, min(n_parts, n // max(1, least)))
    return list(itertools.pairwise(n * part // n_parts for part in range(n_parts + 1)))
