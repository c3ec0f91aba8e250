"""Drawing the sample of each tree: an `Entry` for each distinct row, with its count of draws.

Entries come in the plan's `order`, so a classifier's are sorted by class, and then by row.
"""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.split.partition import SPARE_ENTRIES
from gpuforest.backends.cpu.split.statistics import BY_CLASS, Weights, weights_of
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Targets
from gpuforest.backends.sampling.bootstrap import Draws, Sampler, count_rows, fill_draws
from gpuforest.backends.sampling.random_choices import balancing_weights
from gpuforest.core.arrays import Floats, Integers, Records, Rows, Seeds, plain
from gpuforest.core.intrinsics import Pointer, as_int, pointers
from gpuforest.core.jit import compiled
from gpuforest.core.records import ENTRY, Entry

_EMPTY = np.empty(0, np.uint32)


class Sample(NamedTuple):
    """The entries of one or more trees, end to end.

    Nodes at even depths have their rows in `even`, and a split moves them to the same range of
    `odd`, and back again.
    """

    weights: Weights
    even: Records
    odd: Records
    starts: Integers  # Each tree's first entry, and then the count of all.


class _DrawCounts(NamedTuple):
    """The scratch in which a tree's draws are counted."""

    counts: NDArray[np.uint32]  # By row: how many times it was drawn.
    block: Rows  # The rows of a few thousand draws at a time.


class SampleMaker:
    """Makes the samples of a fit's trees. Several threads may use it at once."""

    def __init__(self, targets: Targets, plan: Plan) -> None:
        """Keep what drawing the trees' rows needs, and choose how repeated draws are counted."""
        self.y, self.n_draws = plain(targets.entry_targets), plan.n_draws
        self.order = _EMPTY if plan.order is None else plan.order
        self.weights, self.balance = weights_of(targets.weights), targets.balance
        self.sampler = None if targets.bootstrap is None else Sampler(targets.bootstrap)
        # Draws that are few beside the rows are sorted rather than counted, so that their cost does
        # not grow with the table.
        self.sorts = self.sampler is not None and 16 * self.n_draws < len(self.y)
        # Whether `make` can be given several seeds in one call.
        self.takes_many = not (self.balance or self.sorts)
        self.local = threading.local()

    def make(self, seeds: Seeds) -> Sample:
        """Draw the training rows of the trees with these seeds, and return them as one `Sample`.

        It has an entry (row, count of draws, target) for each distinct row of each tree. Only one
        seed may be given, unless `takes_many` is set. The sample lies in this thread's buffers, and
        so is valid until the thread makes its next one.
        """
        size = min(len(self.y), self.n_draws) * len(seeds) + SPARE_ENTRIES
        # The rows' counts borrow `odd`, which is free until growth starts. Four fit in an entry.
        n_counted = len(self.y) if self.sampler and not self.sorts else 0
        even, odd = self._buffer("even", size), self._buffer("odd", max(size, n_counted // 4 + 1))
        sample = Sample(self.weights, even, odd, np.zeros(len(seeds) + 1, np.int64))
        if self.sampler is None:
            for tree, start in enumerate(range(0, len(seeds) * self.n_draws, self.n_draws)):
                sample.starts[tree + 1] = start + _enter(self.order, _EMPTY, self.y, even[start:])
        elif self.sorts:
            sample.starts[1] = self._enter_sorted(self.sampler.draw(seeds[0]), even)
        else:
            scratch = _DrawCounts(odd.view(np.uint32)[: len(self.y)], np.empty(4096, np.uint32))
            _enter_counted(self.sampler.draws, seeds, self.order, self.y, scratch, sample)
        if not self.balance:
            return sample
        entries = even[: sample.starts[1]]
        by_class = np.bincount(entries["y"].astype(np.intp), entries["count"]).astype(np.int64)
        return sample._replace(weights=Weights(BY_CLASS, balancing_weights(by_class)))

    def _buffer(self, name: str, size: int) -> Records:
        """Return this thread's buffer of that name, as `size` records of (row, count, target).

        The buffer is reused from tree to tree, to spare page faults.
        """
        if len(getattr(self.local, name, ())) < size:
            setattr(self.local, name, np.empty(size, ENTRY))
        return getattr(self.local, name)[:size]

    def _enter_sorted(self, drawn: Rows, entries: Records) -> int:
        """Write (row, count, target) to `entries` for each distinct drawn row, and return how many.

        They are found by sorting, and come in the order of the rows: class by class, if
        `self.order` is not empty.
        """
        rows, counts = np.unique(drawn, return_counts=True)
        if len(self.order):
            by_class = np.argsort(self.y[rows], kind="stable")
            rows, counts = rows[by_class], counts[by_class]
        n = _enter(rows, _EMPTY, self.y, entries)
        entries["count"][:n] = counts
        return n


@compiled
def _enter(rows: Rows, counts: NDArray[np.uint32], y: Floats, out: Records) -> int:
    """Write (row, count, target) to `out` for each of `rows` that was drawn, and return how many.

    `counts` has each row's number of draws. Empty `rows` means every row, and empty `counts` one
    draw each. `out` needs one spare record.
    """
    entries: Pointer[Entry] = pointers(out)
    n = 0
    for i in range(len(rows) if len(rows) else len(y)):
        row = as_int(rows[i]) if len(rows) else i
        count = as_int(pointers(counts)[row]) if len(counts) else 1
        entries[n].row, entries[n].count, entries[n].y = row, count, pointers(y)[row]
        n += count != 0
    return n


@compiled
def _enter_counted(
    draws: Draws, seeds: Seeds, rows: Rows, y: Floats, scratch: _DrawCounts, out: Sample
) -> None:
    """Draw the bootstrap sample of each seed's tree, and write the samples end to end to `out`.

    `out.even` gets a record of (row, count of draws, target) for each distinct row, and
    `out.starts` where each tree's records begin. `rows` gives their order. If it is empty, they are
    in the order of the table.
    """
    counts, block = scratch
    for tree in range(len(seeds)):
        for row in range(len(counts)):
            counts[row] = 0
        for first in range(0, draws.n_draws, len(block)):
            drawn = block[: min(len(block), draws.n_draws - first)]
            fill_draws(draws, seeds[tree], first, drawn)
            count_rows(drawn, 0, counts)
        start = out.starts[tree]
        out.starts[tree + 1] = start + _enter(rows, counts, y, out.even[start:])
