"""The best cut of each large node of a level. Kernels: histogram.cu and split.cu."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.layout import CHOICE, GROUP, ROW_WORDS, Search, blocks
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.structs import DeviceRules, DeviceSample, Level
from gpuforest.core.constants import N_BINS


class Counts(NamedTuple):
    """The size of a level, in the order of layout.COUNTERS."""

    n_nodes: int
    n_tiles: int
    n_slabs: int
    n_slots: int
    n_small: int = 0


def choose_cuts(
    gpu: Gpu,
    search: Search,
    sample: DeviceSample,
    rules: DeviceRules,
    level: Level,
    counts: Counts,
) -> Buffer:
    """A CHOICE for each node."""
    scoring, defines = search.scoring, search.defines
    n_groups = blocks(rules.max_features, GROUP[scoring.KIND])
    slots = gpu.zeros(
        counts.n_slots * rules.max_features * ROW_WORDS[scoring.KIND] * N_BINS, np.uint64
    )
    if counts.n_slabs:
        n_blocks = counts.n_slabs * n_groups
        gpu.launch("add_slabs", n_blocks, sample, rules, level, slots, **scoring._asdict())
    choices = gpu.empty(counts.n_nodes * n_groups, CHOICE)
    chosen = gpu.empty(counts.n_nodes, CHOICE)
    nodes = sample, rules, level.nodes
    gpu.launch("search_groups", len(choices), *nodes, slots, choices, **defines)
    gpu.launch("choose_cuts", len(chosen), *nodes, choices, chosen, **defines)
    return chosen
