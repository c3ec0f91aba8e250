"""Listing the candidate splits of a forest's sparse feature, by a sweep of its stored entries."""

from gpuforest.backends.cpu.split.candidates import TAG_MISSING_LEFT
from gpuforest.backends.cpu.split.statistics import RowSet, Stat
from gpuforest.backends.cpu.split.sweep import SortedPairs, SweptClasses, SweptNode, sweep_side
from gpuforest.backends.cpu.split.workspace import Growth, Workspace
from gpuforest.backends.cpu.splitters.sparse.local_bins import Coding
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseRoom
from gpuforest.backends.cpu.splitters.sparse.stored_entries import INDEX_BITS
from gpuforest.core.jit import inlined


@inlined
def list_stored(
    growth: Growth,
    work: Workspace[SparseRoom],
    rows: RowSet,
    total: Stat,
    coding: Coding,
    tag: int,
    n: int,
) -> int:
    """Add a candidate after each local bin of the feature whose stored entries were just gathered.

    The tag tells which side missing values take. Return the new number of candidates.
    """
    room, classes, totals = work.splitter, work.classes, work.classes.totals[0]
    own = SweptClasses(classes.runs, classes.moved, growth.n_classes, totals.purity, totals.shift)
    node = SweptNode(growth.scorer.criterion, rows, total, own)
    stored = SortedPairs(
        room.codes, room.members, 2**INDEX_BITS - 1, coding.n_present, coding.n_members
    )
    stop = sweep_side(node, stored, coding.zero, tag, work.candidates, n)
    # The last candidate is no split, unless missing values are on its right.
    ends_with_all = tag & TAG_MISSING_LEFT != 0 or coding.n_present == coding.n_members
    return stop - (ends_with_all and stop > n)
