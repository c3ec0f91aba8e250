"""Summing the largest nodes under a class criterion, for trees and for the split finder.

Kernels: class_slabs.cu and held_class_slabs.cu.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.layout import CLASS_SLAB_WORDS, Scoring
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.structs import (
    Batch,
    ClassSums,
    DeviceHeldRows,
    DeviceRules,
    DeviceSample,
    Level,
    Slots,
)
from gpuforest.core.constants import N_BINS


class SlabbedNodes(NamedTuple):
    """The first arguments of the kernels: a tree's sample and level, or held rows and a batch."""

    rows: DeviceSample | DeviceHeldRows
    rules: DeviceRules
    nodes: Level | Batch


def add_class_slabs(
    gpu: Gpu, scoring: Scoring, nodes: SlabbedNodes, n_slabs: int, slots: Buffer | Slots
) -> None:
    """Add what each threshold needs to the nodes' slots, which the caller has zeroed."""
    slabs = "held_class_slabs" if isinstance(nodes.rows, DeviceHeldRows) else "class_slabs"
    n_blocks, defines = n_slabs * nodes.rules.max_features, scoring._asdict()
    words = gpu.zeros(n_slabs + n_blocks * CLASS_SLAB_WORDS * N_BINS, np.uint64)
    sums = ClassSums(weights=words[:n_slabs], histograms=words[n_slabs:])
    if nodes.rules.rescale:
        gpu.launch(f"weigh_{slabs}", n_slabs, *nodes, sums, **defines)
    gpu.launch(f"add_{slabs}", n_blocks, *nodes, sums, slots, **defines)
    gpu.launch(f"close_{slabs}", n_blocks, *nodes, sums, slots, **defines)
