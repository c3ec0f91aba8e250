"""The best cut of each large node of a level. Kernels: histogram.cu and split.cu."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.layout import CHOICE, GROUP, ROW_WORDS, Scoring, blocks
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.structs import Level, Rules, Source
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
    scoring: Scoring,
    source: Source,
    rules: Rules,
    level: Level,
    counts: Counts,
    for_trees: bool,
    all_cuts: Buffer | None = None,
) -> Buffer:
    """A CHOICE for each node. Trees, unlike the split finder, rebin and draw further features."""
    defines = scoring._asdict()
    n_groups = blocks(rules.max_features, GROUP[scoring.KIND])
    slots = gpu.zeros(
        counts.n_slots * rules.max_features * ROW_WORDS[scoring.KIND] * N_BINS, np.uint64
    )
    if counts.n_slabs:
        gpu.launch("add_slabs", counts.n_slabs * n_groups, source, rules, level, slots, **defines)
    choices = gpu.empty(counts.n_nodes * n_groups, CHOICE)
    chosen = gpu.empty(counts.n_nodes, CHOICE)
    nodes, flag = (source, rules, level.nodes), int(for_trees)
    gpu.launch("search_groups", len(choices), *nodes, slots, flag, all_cuts, choices, **defines)
    gpu.launch("choose_cuts", len(chosen), *nodes, choices, flag, chosen, **defines)
    return chosen
