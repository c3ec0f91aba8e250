"""Sharing the split finder's work on a batch of nodes among threads."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.finder.view import ALL_WHOLE, PARTITION_RANGE, divide_into_tasks
from gpuforest.core.arrays import Records
from gpuforest.core.threads import run_all

NO_WORDS = np.empty(0, np.int64)


class ThreadTasks(NamedTuple):
    """The work on a batch of nodes, divided into one task for each thread."""

    ranges: Records  # The ranges of rows of all tasks, in the order of their nodes.
    firsts: list[int]  # The index of each task's first range, and then the number of ranges.
    n_partials: int  # How many ranges cover only some of their node.

    def run(self, task: Callable[[Records, bool], None]) -> None:
        """Call `task(ranges, False)` on each thread, with its own ranges of rows, and wait for all.

        If any node's rows were divided among threads, then call `task(all_ranges, True)`, which
        joins the partial results.
        """
        if self is ALONE:
            return task(self.ranges, False)
        bounds = itertools.pairwise(self.firsts)
        run_all(task, [(self.ranges[a:b], False) for a, b in bounds], len(self.firsts) - 1)
        if self.n_partials:
            task(self.ranges, True)


ALONE = ThreadTasks(ALL_WHOLE, [0, 0], 0)  # The calling thread does all the work.


def thread_tasks(
    nodes: Records, work: int, most_rows: int, n_threads: int, least: int
) -> ThreadTasks:
    """Return the work on these nodes, divided into tasks of about `least` rows or more.

    `work` says what is to be done: a pass over EVERY_NODE, one over the UNSCALED_NODES, or a search
    of HISTOGRAMS. `most_rows` bounds the nodes' total number of rows, so that a small batch is
    given to one thread without being looked at. The result for one thread is ALONE.
    """
    if n_threads == 1 or most_rows < least:
        return ALONE
    ranges, firsts = (
        np.empty(len(nodes) + n_threads, PARTITION_RANGE),
        np.empty(n_threads + 1, np.int64),
    )
    if (n_tasks := divide_into_tasks(nodes, work, least, ranges, firsts)) == 1:
        return ALONE
    ranges = ranges[: firsts[n_tasks]]
    return ThreadTasks(
        ranges, firsts[: n_tasks + 1].tolist(), int(ranges["partial_index"].max()) + 1
    )
