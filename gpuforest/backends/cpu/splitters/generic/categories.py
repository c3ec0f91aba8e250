"""Putting a node's categories in order. CUDA twin: kernels/splitters/generic/encoders.cuh."""

from gpuforest.backends.cpu.splitters.generic.scratch import CategoryOrder
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.jit import inlined


@inlined
def rank_categories(categories: CategoryOrder, n: int) -> None:
    """Rank the first n categories in `categories.bins` by their `keys`, and write each one's rank
    to `categories.local_bin_of`, by category.

    Equal keys go by the category's number, and missing values keep MISSING_BIN.
    """
    keys, bins = categories.keys, categories.bins
    for j in range(n):
        rank = 0
        for other in range(n):
            rank += (keys[other] < keys[j]) | ((keys[other] == keys[j]) & (bins[other] < bins[j]))
        categories.local_bin_of[bins[j]] = rank
    categories.local_bin_of[MISSING_BIN] = MISSING_BIN
