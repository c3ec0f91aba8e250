"""The histograms of the leaves that wait to be split, which spare their larger children a pass.

The cache is divided into *slots*, each for one node's histograms of all features. When none is
free, the leaf with the fewest rows loses its slot, since its rows are the quickest to sum again.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import aligned_empty
from gpuforest.core.constants import NO_SLOT
from gpuforest.core.intrinsics import Pointer, at
from gpuforest.core.jit import by_reference, inlined

_MOST_BYTES_OF_SMALL = 2**24  # The cache may be this large, or as large as the table's bins.
_MOST_SLOTS = 1024  # A search for the leaf with the fewest rows visits them all.
_MOST_WORDS = 4  # Of a cell.


@by_reference
class HistogramCache(NamedTuple):
    """The slots, and the histograms into which helpers sum their ranges of a node's rows."""

    hists: Pointer[int]
    n_words: int
    n_cells: int  # Of a slot.
    owners: Pointer[int]  # By slot: the waiting leaf that has it, or -1.
    sizes: Pointer[int]  # By slot: that leaf's number of rows.
    free: Pointer[int]  # The number of free slots, and then those, with the last used on top.
    partials: Pointer[int]  # By helper: the memory of a slot.
    is_summed: Pointer[int]  # By thread: whether it has summed rows of the node at hand.


def new_cache(n_cells: int, max_leaves: int, n_bytes: int, n_threads: int) -> HistogramCache:
    """Allocate the cache of a table whose bins take `n_bytes`, and whose nodes have `n_cells`."""
    n_cells = max(-(-int(n_cells) // 4) * 4, 4)  # Each slot then begins a cache line.
    slot_words = n_cells * _MOST_WORDS
    n_words = max(
        min(max(_MOST_BYTES_OF_SMALL, n_bytes) // 8, max_leaves * slot_words), 2 * slot_words
    )
    return HistogramCache(
        aligned_empty(n_words, np.int64),
        n_words,
        n_cells,
        owners=np.zeros(_MOST_SLOTS, np.int64),
        sizes=np.zeros(_MOST_SLOTS, np.int64),
        free=np.zeros(_MOST_SLOTS + 1, np.int64),
        partials=aligned_empty((n_threads - 1) * slot_words, np.int64),
        is_summed=np.zeros(n_threads, np.int64),
    )


@inlined
def _count_slots(cache: HistogramCache, cell_words: int) -> int:
    """Return the number of slots, if a cell has this many words."""
    return min(cache.n_words // (cache.n_cells * cell_words), _MOST_SLOTS)


@inlined
def empty_cache(cache: HistogramCache, cell_words: int) -> None:
    """Free all slots, for a new tree whose cells have this many words."""
    n_slots = cache.free[0] = _count_slots(cache, cell_words)
    for slot in range(n_slots):
        cache.free[n_slots - slot], cache.owners[slot] = slot, -1


@inlined
def slot_at(cache: HistogramCache, cell_words: int, slot: int) -> Pointer[int]:
    """Return a pointer to a slot's histograms."""
    return at(cache.hists, slot * cache.n_cells * cell_words)


@inlined
def partial_at(cache: HistogramCache, thread: int) -> Pointer[int]:
    """Return a pointer to the histograms of a helper, which is a thread from 1 on."""
    return at(cache.partials, (thread - 1) * cache.n_cells * _MOST_WORDS)


@inlined
def take_slot(cache: HistogramCache, cell_words: int) -> tuple[int, int]:
    """Return a slot, and the waiting leaf that has lost it, or -1."""
    if cache.free[0]:
        cache.free[0] -= 1
        return cache.free[cache.free[0] + 1], -1
    taken = NO_SLOT
    for slot in range(_count_slots(cache, cell_words)):
        if cache.owners[slot] >= 0 and (taken < 0 or cache.sizes[slot] < cache.sizes[taken]):
            taken = slot
    loser, cache.owners[taken] = cache.owners[taken], -1
    return taken, loser


@inlined
def free_slot(cache: HistogramCache, slot: int) -> None:
    """Give a slot back."""
    cache.free[0] += 1
    cache.free[cache.free[0]] = slot
