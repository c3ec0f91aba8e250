"""Listing the candidate splits of a sparse feature, by a sweep of its stored entries in a node.

The rows that are implicit zeros are never read. The sweep (cpu/split/sweep.py) goes up to the zeros
from below, adding up the left side, and down to them from above, adding up the right side. The
other side is always the node's total less that. Take the node of stored_entries.py, which has 4
rows, and let their targets sum to 14:

    value                        -1.5   (zeros)   0.5     4.0
    local bin                    0      1         2       3
    target                       1      unread    3       8
    sweep                        --->             <----------

    split after local bin        0      1         2
    rows, sum added on the left  1, 1
    ... or on the right                 2, 11     1, 8
    candidate: the left side     1, 1   2, 3      3, 6
"""

from gpuforest.backends.cpu.split.candidates import TAG_MISSING_LEFT
from gpuforest.backends.cpu.split.statistics import RowSet, Stat
from gpuforest.backends.cpu.split.sweep import SortedPairs, SweptClasses, SweptNode, sweep_side
from gpuforest.backends.cpu.split.workspace import Growth, Workspace
from gpuforest.backends.cpu.splitters.sparse.local_bins import StoredBinning
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseSplitter
from gpuforest.backends.cpu.splitters.sparse.stored_entries import INDEX_BITS
from gpuforest.core.jit import inlined


@inlined
def list_stored(
    growth: Growth,
    work: Workspace[SparseSplitter],
    rows: RowSet,
    total: Stat,
    binning: StoredBinning,
    tag: int,
    n: int,
) -> int:
    """Append a sparse feature's candidate splits to the n listed so far, and return their new
    number.

    The values that the feature stores in the node must have just been gathered and binned in the
    scratch, as `binning` sums up. There is a candidate after each occupied bin, that of the zeros
    included, unless nothing lies to its right. `tag` is the integer that identifies the split after
    bin 0, and tells which side missing values take.
    """
    scratch, classes, totals = work.splitter, work.classes, work.classes.totals[0]
    own = SweptClasses(classes.runs, classes.moved, growth.n_classes, totals.purity, totals.shift)
    node = SweptNode(growth.scorer.criterion, rows, total, own)
    stored = SortedPairs(
        scratch.local_bins,
        scratch.packed_entries,
        2**INDEX_BITS - 1,
        binning.n_present,
        binning.n_gathered,
    )
    stop = sweep_side(node, stored, binning.zero, tag, work.candidates, n)
    # The last candidate is no split, unless missing values are on its right.
    ends_with_all = tag & TAG_MISSING_LEFT != 0 or binning.n_present == binning.n_gathered
    return stop - (ends_with_all and stop > n)
