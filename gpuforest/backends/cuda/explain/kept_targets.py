"""Listing each leaf's training targets on the device, by sorting the draws.

Kernels: explain/kept_targets.cu.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import blocks
from gpuforest.backends.cuda.runtime.runs import run_starts
from gpuforest.backends.cuda.runtime.structs import DeviceDraws
from gpuforest.backends.protocol import RankedRows
from gpuforest.model.explain.kept_targets import TreeTargets, require_rows_in_every_leaf

_MOST_KEYS = 2**25  # The most trees * draws at a time, so that Ctrl-C is heard.
# A row's leaf; and a draw's key, its sorted copy, the sort's scratch, and the marks of the runs.
_BYTES_PER_KEY = 48


def upload_ranks(gpu: Gpu, rows: RankedRows) -> Buffer:
    """Return a device buffer, by row, of each target's index among the sorted distinct targets.

    `rows.order` must list every row.
    """
    ranks = np.empty(len(rows.order), np.uint32)
    ranks[rows.order] = rows.ranks
    return gpu.upload(ranks)


def trees_at_once(gpu: Gpu, n_rows: int, n_draws: int) -> int:
    """Return for how many trees the training targets in each leaf can be listed together.

    Their sort keys, one for each row or draw, must fit in a third of the free memory.
    """
    n_keys = min(_MOST_KEYS, gpu.free_bytes() // 3 // _BYTES_PER_KEY)
    return max(1, min(n_keys // max(n_rows, n_draws), 2**16 - 1))  # A key has 16 bits for its tree.


def count_targets(
    gpu: Gpu, leaves: Buffer, n_leaves: Sequence[int], ranks: Buffer, draws: DeviceDraws | None
) -> list[TreeTargets]:
    """Return for each tree the distinct targets in each leaf, weighted by how often it drew them.

    `leaves` is the leaf of each row in each tree, and `ranks` each row's index among the sorted
    distinct targets. Without `draws`, each tree has each row once.
    """
    first_leaves = np.cumsum([0, *n_leaves], dtype=np.int32)
    keys = gpu.sort(_keys(gpu, leaves, gpu.upload(first_leaves), ranks, draws))
    starts = run_starts(gpu, keys)
    n_runs = len(starts) - 1
    run_ranks = gpu.empty(n_runs, np.uint32)
    first_runs = gpu.zeros(first_leaves[-1], np.int32)
    gpu.launch("list_targets", blocks(n_runs), keys, starts, n_runs, run_ranks, first_runs)
    first = np.append(gpu.download(first_runs), np.int32(n_runs))
    require_rows_in_every_leaf(first)
    rank, running = gpu.download(run_ranks), gpu.download(starts)
    return [
        _of_one_tree(first[start : stop + 1], rank, running)
        for start, stop in itertools.pairwise(first_leaves)
    ]


def _keys(
    gpu: Gpu, leaves: Buffer, first_leaves: Buffer, ranks: Buffer, draws: DeviceDraws | None
) -> Buffer:
    """Return a key for each row that each tree drew, which sorts by leaf and then by target.

    A key is leaf * 2**32 + ranks[row], where leaves are numbered across the trees and `ranks` has
    each row's index among the sorted distinct targets. Without `draws`, each tree has each row
    once.
    """
    n_keys = len(leaves) if draws is None else draws.n_trees * draws.n_draws
    keys = gpu.empty(n_keys, np.uint64)
    if draws is not None:
        gpu.launch("draw_keys", blocks(n_keys), draws, None, None, keys)
    by_row = leaves, first_leaves, ranks, len(ranks)
    gpu.launch("key_targets", blocks(n_keys), *by_row, draws is None, keys, n_keys)
    return keys


def _of_one_tree(first: np.ndarray, rank: np.ndarray, running: np.ndarray) -> TreeTargets:
    """Return the targets in one tree's leaves, copied out of the arrays of several trees.

    `rank` lists each leaf's distinct targets, as indices among all the sorted ones, and `running`
    has the running sum of their weights. `first` is the offset in `rank` of each of this tree's
    leaves, and then where its last ends.
    """
    start, stop = first[0], first[-1]
    return TreeTargets(
        first=(first - start).view(np.uint32),
        rank=rank[start:stop].copy(),
        running=(running[start : stop + 1] - running[start]).view(np.uint32),
    )
