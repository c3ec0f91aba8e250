"""Summing the largest nodes under a class criterion, for trees and for the split finder.

Kernels: splitters/histogram/class_chunks.cu and finder/class_chunks.cu.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import CLASS_CHUNK_WORDS, ScoringDefines
from gpuforest.backends.cuda.runtime.structs import (
    ClassSums,
    DevicePartitionRows,
    DeviceRules,
    DeviceSample,
    Level,
    NodeBatch,
    Slots,
)
from gpuforest.core.constants import N_BINS


class ChunkedNodes(NamedTuple):
    """The first three arguments of the kernels that sum chunks under a class criterion.

    Trees give a sample and a level. The split finder gives its partition's rows and a batch.
    """

    rows: DeviceSample | DevicePartitionRows
    rules: DeviceRules
    nodes: Level | NodeBatch


def add_class_chunks(
    gpu: Gpu, scoring: ScoringDefines, nodes: ChunkedNodes, n_chunks: int, slots: Buffer | Slots
) -> None:
    """Build the histograms of large nodes under a class criterion, and add them to `slots`.

    A chunk is a range of one node's rows that one block sums. A slot is a node's histograms in
    global memory, where each threshold gets the classes' terms of the criterion. The caller must
    have zeroed the slots.
    """
    chunks = (
        "partition_class_chunks" if isinstance(nodes.rows, DevicePartitionRows) else "class_chunks"
    )
    n_blocks, defines = n_chunks * nodes.rules.max_features, scoring._asdict()
    words = gpu.zeros(n_chunks + n_blocks * CLASS_CHUNK_WORDS * N_BINS, np.uint64)
    sums = ClassSums(weights=words[:n_chunks], histograms=words[n_chunks:])
    if nodes.rules.rescale:
        gpu.launch(f"weigh_{chunks}", n_chunks, *nodes, sums, **defines)
    gpu.launch(f"add_{chunks}", n_blocks, *nodes, sums, slots, **defines)
    gpu.launch(f"close_{chunks}", n_blocks, *nodes, sums, slots, **defines)
