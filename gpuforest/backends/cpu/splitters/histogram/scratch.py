"""One thread's memory for the histogram splitter."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.split.ranks import Subtree, new_subtree
from gpuforest.backends.cpu.split.subtraction import CachedHistograms, new_cached_histograms
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.constants import N_BINS
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import by_reference


@by_reference
class HistogramSplitter(NamedTuple):
    """The splitter for the best thresholds of a dense table, with one output."""

    subtree: Subtree  # The local bins of the small subtree that is being grown.
    kept: CachedHistograms  # The histogram cache, for subtraction between siblings.
    by_bin: Pointer[int]  # Two tables of a byte for each bin, for moving a large node's rows.


def new_histogram_splitter(table: Table, plan: Plan) -> HistogramSplitter:
    """Allocate and return one thread's histogram splitter for this table and plan."""
    return HistogramSplitter(
        new_subtree(table.n_rows, table.n_features),
        new_cached_histograms(plan, table),
        by_bin=np.empty(2 * N_BINS, np.uint8),
    )
