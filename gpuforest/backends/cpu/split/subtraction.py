"""Sibling subtraction: a node keeps its histograms of all features, so that only its smaller
child needs a pass over its rows. Without it, trees of depth 10 take 1.75 times as long."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import TableView
from gpuforest.backends.cpu.split.histogram import (
    STRIDE,
    Block,
    Selection,
    build_histograms,
    subtract_histograms,
)
from gpuforest.backends.cpu.split.statistics import PACKED, RowSet, Stat, part_of
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import Integers, aligned_empty
from gpuforest.core.intrinsics import Pointer, at
from gpuforest.core.jit import inlined, inner

_KEPT_BYTES = 2**25  # For each thread.


class Kept(NamedTuple):
    """The histograms of the nodes on top of the stack. Its places go round a ring, so a deep path
    takes the slots of the nodes that have longest to wait."""

    hists: Integers  # By slot and word.
    slots: Pointer[int]  # This and the next go by place % n_slots.
    owners: Pointer[int]  # The place whose histograms these are.
    n_slots: int
    n_words: int


def count_slots(plan: Plan, table: Table) -> int:
    """0 where it would not pay: it costs all features of the smaller child, a third of the rows."""
    if table.is_sparse:
        return 0
    n_features = table.n_features
    n_slots = min(64, _KEPT_BYTES // (8 * n_features * STRIDE * len(PACKED)))
    pays = plan.packed and not plan.rules.is_random and 2 * plan.rules.max_features > n_features
    return n_slots if pays and n_slots > 2 else 0


def new_kept(plan: Plan, table: Table) -> Kept:
    n_slots, n_words = count_slots(plan, table), table.n_features * STRIDE * len(PACKED)
    hists = aligned_empty(n_slots * n_words, np.int64).reshape(n_slots, n_words)
    return Kept(hists, np.arange(n_slots), np.arange(n_slots), n_slots, n_words)


@inlined
def kept_at(kept: Kept, place: int) -> Pointer[int]:
    """The place's histograms, which no other may count on from now."""
    kept.owners[place % kept.n_slots] = place
    return at(kept.hists, kept.slots[place % kept.n_slots] * kept.n_words)


@inlined
def still_holds(kept: Kept, place: int) -> bool:
    return kept.owners[place % kept.n_slots] == place


@inner
def build_all(kind: Stat, table: TableView, rows: RowSet, block: Block, out: Pointer[int]) -> None:
    if len(kind) == 2:  # No other kind is kept, and this spares compiling it.
        every_feature = Selection(table.bins, table.features, table.n_features)
        build_histograms(kind, rows, every_feature, block, out)


@inlined
def pass_down(
    kind: Stat, table: TableView, rows: RowSet, n_left: int, block: Block, kept: Kept, place: int
) -> None:
    """Turn the histograms at `place` into the right child's, with the left child's above them.

    `rows` are the node's, once partitioned.
    """
    left_is_smaller = 2 * n_left < rows.n
    larger, smaller = kept_at(kept, place), kept_at(kept, place + 1)
    start, stop = (0, n_left) if left_is_smaller else (n_left, rows.n)
    build_all(kind, table, part_of(rows, start, stop), block, smaller)
    subtract_histograms(kind, larger, smaller, table.n_features)
    if not left_is_smaller:
        right, left = place % kept.n_slots, (place + 1) % kept.n_slots
        kept.slots[right], kept.slots[left] = kept.slots[left], kept.slots[right]
