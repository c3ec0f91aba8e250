"""The memory in which a thread searches the split finder's nodes. It is kept between searches."""

import threading
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import Bins
from gpuforest.backends.cpu.finder.scored_splits import Search, is_allowed
from gpuforest.backends.cpu.finder.split_rules import CategoryScratch
from gpuforest.backends.cpu.finder.view import PartitionView
from gpuforest.backends.cpu.split.candidates import Candidates, new_candidates
from gpuforest.backends.cpu.split.categories import new_category_order
from gpuforest.backends.cpu.split.histogram import STRIDE, RowBlock, Selection, new_block
from gpuforest.backends.cpu.split.statistics import WIDE
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.constants import N_BINS
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import inlined

MAX_CHOSEN = 64  # The most features whose histograms are built together.
_local = threading.local()


class FinderScratch(NamedTuple):
    """The buffers that one thread needs to search histograms."""

    block: RowBlock
    candidates: Candidates
    features: Pointer[int]  # Those that `choose_features` chose,
    positions: Pointer[int]  # and their positions among the features of the search.
    hists: Pointer[int]  # A histogram for each of those.
    small_hist: Pointer[int]  # One histogram for a node of few rows, zero between uses,
    marks: Pointer[int]  # and a bit for each of its bins that has rows.


def thread_scratch() -> FinderScratch:
    """Return the calling thread's scratch, which is allocated at its first search."""
    if not hasattr(_local, "scratch"):
        _local.scratch = FinderScratch(
            block=new_block(),
            candidates=new_candidates(),
            features=np.empty(MAX_CHOSEN, np.int32),
            positions=np.empty(MAX_CHOSEN, np.int64),
            hists=aligned_zeros(MAX_CHOSEN * STRIDE * len(WIDE)),
            small_hist=aligned_zeros(STRIDE * len(WIDE)),
            marks=aligned_zeros(N_BINS // 64),
        )
    return _local.scratch


def thread_category_scratch() -> CategoryScratch:
    """Return the calling thread's scratch for categorical features, allocated at its first use."""
    if not hasattr(_local, "categories"):
        by_bin, by_rank = (aligned_zeros(STRIDE * len(WIDE)) for _ in range(2))
        _local.categories = CategoryScratch(new_category_order(), by_bin, by_rank)
    return _local.categories


@inlined
def choose_features(
    view: PartitionView,
    search: Search,
    node: int,
    positions: tuple[int, int],
    limit: int,
    needs_all: bool,
    scratch: FinderScratch,
) -> tuple[Selection, int]:
    """Choose up to `limit` of `search.features`, from the range of indices `positions`.

    They are written to `scratch.features`, and their indices to `scratch.positions`. Unless
    `needs_all` is set, those that the node may not use are skipped. Return the selection, and the
    index from which to go on.
    """
    (position, stop), n = positions, 0
    while position < stop and n < limit:
        scratch.positions[n], scratch.features[n] = position, search.features[position]
        n += needs_all or is_allowed(search, node, position)
        position += 1
    return Selection(Bins(view.bins, view.row_stride, 1), scratch.features, n), position
