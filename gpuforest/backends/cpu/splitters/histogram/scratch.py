"""One thread's memory for the histogram splitter."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.split.ranks import Subtree, new_subtree
from gpuforest.backends.cpu.split.subtraction import Kept, new_kept
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.constants import N_BINS
from gpuforest.core.intrinsics import Pointer


class HistogramSplitter(NamedTuple):
    """The splitter for the best thresholds of a dense table, with one output."""

    subtree: Subtree
    kept: Kept
    by_bin: Pointer[int]  # Two bytes for each bin, for moving the rows of a large node.


def new_histogram_splitter(table: Table, plan: Plan) -> HistogramSplitter:
    return HistogramSplitter(
        new_subtree(table.n_rows, table.n_features),
        new_kept(plan, table),
        by_bin=np.empty(2 * N_BINS, np.uint8),
    )
