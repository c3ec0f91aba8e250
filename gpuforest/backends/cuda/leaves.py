"""Closing a grown batch's leaves, and bringing its trees to the host. Kernels: leaves.cu."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.layout import BLOCK, blocks
from gpuforest.backends.cuda.runs import gather, last_of
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.structs import LeafArrays, Leaves, Marks, Weights
from gpuforest.backends.growth import cut_into_trees
from gpuforest.constants import BRANCH
from gpuforest.model.tree import Tree


class Batch(NamedTuple):
    buffers: tuple[Buffer, Buffer]
    tree_starts: Buffer
    weights: Weights
    marks: Marks


def collect_trees(gpu: Gpu, batch: Batch, n_classes: int) -> list[Tree]:
    marks, n_entries, n_trees = batch.marks, len(batch.marks.is_leaf), len(batch.tree_starts) - 1
    leaf_sums = gpu.cumsum(marks.is_leaf)
    n = last_of(gpu, leaf_sums)
    first_leaves = gpu.download(gather(gpu, leaf_sums, batch.tree_starts[:n_trees])) - 1
    branches, starts = gpu.empty(n, BRANCH), gpu.empty(n + 1, np.int32)
    gpu.launch("number_nodes", blocks(n_entries), marks, leaf_sums, n_entries, branches, starts)
    leaves = Leaves(*batch.buffers, marks.buffer, starts, n, batch.tree_starts, n_trees)

    item_sums, n_items = None, 0
    if n_classes:
        counts = gpu.empty(n, np.int32)
        gpu.launch("count_leaf_classes", blocks(n), leaves, counts)
        item_sums = gpu.cumsum(counts)
        n_items = last_of(gpu, item_sums)
    out = LeafArrays(
        gpu.empty(n, np.uint32),
        gpu.empty(n, np.float64),
        gpu.empty(n_items or n, np.float64),
        gpu.empty(0 if n_classes else n, np.float64),
        item_sums,
        gpu.empty(n_items, np.uint16),
    )
    per_warp = max(1, min(32, 512 * n // n_entries))  # About 512 entries for each warp.
    grid = blocks(n, per_warp * BLOCK // 32)
    gpu.launch("close_leaves", grid, leaves, batch.weights, out, per_warp)

    first = np.empty(0, np.uint32)
    if item_sums is not None:
        first = np.insert(gpu.download(item_sums), 0, 0).view(np.uint32)
    figures = map(gpu.download, (branches, out.n_rows, out.weight, out.value, out.variance))
    arrays = Tree._make([*figures, first, gpu.download(out.label)])
    return cut_into_trees(arrays, first_leaves.tolist())
