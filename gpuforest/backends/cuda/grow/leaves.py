"""Turning a grown batch into the arrays of trees, and bringing those to the host.

Kernels: grow/numbering.cu and grow/leaves.cu.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import N_WARPS, blocks
from gpuforest.backends.cuda.runtime.runs import gather, last_of
from gpuforest.backends.cuda.runtime.structs import (
    DeviceTrees,
    DeviceWeights,
    LeafArrays,
    LeafRows,
    Marks,
)
from gpuforest.backends.growth import Plan, divide_into_trees
from gpuforest.core.arrays import Rows
from gpuforest.core.records import INTERNAL_NODE
from gpuforest.model.tree import Tree, TreeArrays


class OpenBatch(NamedTuple):
    """A batch of trees while it grows on the device."""

    buffers: tuple[Buffer, Buffer]  # The entries move from one to the other at each level.
    tree_starts: Buffer  # Each tree's first entry; then where the last ends.
    weights: DeviceWeights
    marks: Marks


class ClosedBatch(NamedTuple):
    """A finished batch, still on the device."""

    trees: DeviceTrees  # What prediction needs.
    leaves: LeafArrays
    first_leaves: list[int]  # The number of each tree's first leaf within the batch.
    is_one_row_each: bool  # Whether every leaf holds a single row.
    rows: Buffer | None  # The rows of each leaf in turn, if the host is to finish the trees.
    finish: Callable[[Tree], Tree] = lambda tree: tree  # Applied to each downloaded tree.

    @property
    def nbytes(self) -> int:
        """The device memory that the batch's trees, leaf statistics and listed rows take."""
        others = self.leaves.n_rows, self.leaves.weight, self.leaves.variance, self.rows
        return self.trees.nbytes + sum(buffer.nbytes for buffer in others if buffer)

    def download(self, gpu: Gpu) -> list[Tree]:
        """Return the batch's trees on the host. Any thread may call this, beside other work."""
        fetch, leaves = gpu.download_aside, self.leaves
        n_leaves, is_known = len(leaves.n_rows), self.is_one_row_each
        arrays = TreeArrays(
            internal_nodes=fetch(self.trees.internal_nodes),
            n_rows=np.ones(n_leaves, np.uint32) if is_known else fetch(leaves.n_rows),
            weight=fetch(leaves.weight),
            value=fetch(leaves.value),
            variance=np.zeros(len(leaves.variance)) if is_known else fetch(leaves.variance),
            first=(fetch(leaves.first) if leaves.first else np.empty(0)).view(np.uint32),
            label=fetch(leaves.label),
        )
        return list(map(self.finish, divide_into_trees(arrays, self.first_leaves)))

    def download_rows(self, gpu: Gpu, trees: list[Tree]) -> list[Rows]:
        """Return the rows of each of the batch's trees, leaf by leaf. Any thread may call this."""
        assert self.rows is not None
        stops = np.cumsum([tree.leaves.n_rows.sum(dtype=np.int64) for tree in trees])
        return np.split(gpu.download_aside(self.rows), stops[:-1])


def close_batch(gpu: Gpu, batch: OpenBatch, plan: Plan, lists_rows: bool) -> ClosedBatch:
    """Number the nodes of a grown batch, compute its leaves' statistics, and return its trees.

    With `lists_rows`, the result also lists the rows of each leaf. The GPU has finished on return.
    """
    marks, n_entries, n_trees = batch.marks, len(batch.marks.is_leaf), len(batch.tree_starts) - 1
    n_classes, leaf_sums = plan.n_classes, gpu.cumsum(marks.is_leaf)
    n = last_of(gpu, leaf_sums)
    first_leaves = gpu.download(gather(gpu, leaf_sums, batch.tree_starts[:n_trees])) - 1
    internal_nodes, starts = gpu.empty(n, INTERNAL_NODE), gpu.empty(n + 1, np.int32)
    gpu.launch(
        "number_nodes", blocks(n_entries), marks, leaf_sums, n_entries, internal_nodes, starts
    )
    leaves = LeafRows(*batch.buffers, marks.buffer, starts, n, batch.tree_starts, n_trees)

    out = _new_leaf_arrays(gpu, leaves, n_classes)
    per_warp = max(1, min(32, 512 * n // n_entries))  # About 512 entries for each warp.
    grid = blocks(n, per_warp * N_WARPS)
    variant = {} if plan.criterion.is_centred else {"OF_COUNTS": 1}
    gpu.launch("close_leaves", grid, leaves, batch.weights, out, per_warp, **variant)
    rows = gpu.empty(n_entries, np.uint32) if lists_rows else None
    if rows is not None:
        gpu.launch("list_leaf_rows", blocks(n_entries), leaves, leaf_sums, n_entries, rows)
    tree_starts = gpu.upload(np.append(first_leaves, n).astype(np.int32))  # Which waits.
    n_outputs = max(1, n_classes)
    trees = DeviceTrees(
        tree_starts, n_trees, internal_nodes, out.value, out.first, out.label, n_outputs
    )
    return ClosedBatch(trees, out, first_leaves.tolist(), is_one_row_each=n == n_entries, rows=rows)


def _new_leaf_arrays(gpu: Gpu, leaves: LeafRows, n_classes: int) -> LeafArrays:
    """Allocate the arrays of a batch's leaves.

    A classifier's leaf has a value for each class in it, so those are counted first.
    """
    n, first, n_items = leaves.n_leaves, None, 0
    if n_classes:
        counts = gpu.zeros(n + 1, np.int32)
        gpu.launch("count_leaf_classes", blocks(n), leaves, counts[1:])
        first = gpu.cumsum(counts)
        n_items = last_of(gpu, first)
    return LeafArrays(
        n_rows=gpu.empty(n, np.uint32),
        weight=gpu.empty(n, np.float64),
        value=gpu.empty(n_items or n, np.float64),
        variance=gpu.empty(0 if n_classes else n, np.float64),
        first=first,
        label=gpu.empty(n_items, np.uint16),
    )
