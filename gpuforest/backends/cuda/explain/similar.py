"""The reference rows that share most leaves with a row. Kernels: explain/similar.cu."""

import numpy as np

from gpuforest.backends.cuda.errors import GpuMemoryError
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import blocks
from gpuforest.backends.cuda.runtime.structs import ReferenceRows

_MOST_BLOCKS = 1024  # Enough to fill a GPU.


def require_32_bit_indices(n_trees: int, n_rows: int) -> None:
    """Raise GpuMemoryError if the reference rows of all trees overflow 32-bit indices."""
    if n_trees * n_rows >= 2**31:
        raise GpuMemoryError(
            f"{n_rows:,} reference rows in {n_trees:,} trees are too many for a GPU, which takes "
            'under 2**31 of both together. Pass fewer rows, or set device="cpu".'
        )


def list_reference_rows(gpu: Gpu, leaves: Buffer, n_leaves: list[int]) -> ReferenceRows:
    """Return the reference rows, among which similar rows are sought, listed leaf by leaf.

    `leaves` is the leaf of each reference row as [tree][row], and `n_leaves` each tree's count.
    """
    n_cells, n_rows = len(leaves), len(leaves) // len(n_leaves)
    tree_starts = gpu.upload(np.cumsum([0, *n_leaves], dtype=np.int64))
    sizes = gpu.zeros(1 + sum(n_leaves), np.int32)
    gpu.launch(
        "count_leaf_references", blocks(n_cells), leaves, tree_starts, n_rows, n_cells, sizes[1:]
    )
    rows = gpu.empty(n_cells, np.int32)
    members = ReferenceRows(rows, gpu.cumsum(sizes), tree_starts, n_rows, len(n_leaves))
    gpu.launch("list_leaf_references", blocks(n_cells), leaves, members, n_cells, sizes[1:])
    return members


def find_similar(
    gpu: Gpu, leaves: Buffer, members: ReferenceRows, indices: Buffer, fractions: Buffer
) -> None:
    """Find for each row the k reference rows that share most leaves with it.

    `leaves` is the rows' leaves as [tree][row]. `indices` and `fractions` are [row][k], and get the
    reference rows and the fraction of the trees in which each shares the row's leaf.
    """
    n_rows = len(leaves) // members.n_trees
    n_blocks = max(1, min(n_rows, _MOST_BLOCKS, gpu.free_bytes() // 3 // (8 * members.n_rows)))
    scratch = gpu.zeros(2 * n_blocks * members.n_rows, np.int32)
    team = 32 if len(members.rows) > 8 * len(members.starts) else 1  # By the size of leaves.
    arguments = leaves, n_rows, members, team, len(indices) // n_rows, scratch, indices, fractions
    gpu.launch("find_similar", n_blocks, *arguments)
