"""Putting the levels of a set in order. CUDA twin: kernels/coders.cuh."""

from gpuforest.backends.cpu.coded_room import Levels
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.jit import inlined


@inlined
def rank_levels(levels: Levels, n: int) -> None:
    """Fill in `code_of`, by the first n keys, and then by their bins."""
    keys, bins = levels.keys, levels.bins
    for j in range(n):
        rank = 0
        for other in range(n):
            rank += (keys[other] < keys[j]) | ((keys[other] == keys[j]) & (bins[other] < bins[j]))
        levels.code_of[bins[j]] = rank
    levels.code_of[MISSING_BIN] = MISSING_BIN
