"""A forest's training rows on the device. Kernels: explain/training.cu and explain/permute.cu."""

import zlib
from collections.abc import Sequence

import numpy as np

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.data.matrix import MAX_KEY, flip_keys, on_device
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import BLOCK, blocks
from gpuforest.backends.cuda.runtime.structs import (
    DeviceDraws,
    DeviceMatrix,
    DeviceScoring,
    DeviceTrees,
)
from gpuforest.backends.protocol import Scoring
from gpuforest.core.arrays import Array, DeviceArray, Floats, Integers

_MOST_CELLS = 2**26  # The most trees * rows at a time, so that Ctrl-C is heard.
_CELL_BYTES = 9  # The scratch of `loss_increases` for each tree and row.


def code_labels(y: DeviceArray, outputs: Sequence[Floats]) -> DeviceArray:
    """Return the class code of each label in y as float64, or NaN for an unknown label.

    y has a column for each output, and `outputs` has each output's labels. The codes count on
    through the outputs.
    """
    gpu, first = Gpu(driver.device_index(y)), 0
    given, codes = on_device(gpu, y), gpu.empty(y.size, np.float64)
    for index, labels in enumerate(outputs):
        order = labels.argsort()
        known = gpu.upload(labels[order]), gpu.upload(order + float(first)), len(labels)
        gpu.launch("code_labels", blocks(given.n_rows), given, index, *known, codes)
        first += len(labels)
    return gpu.export(codes, y.shape)


def crc32(y: DeviceArray) -> int:
    """Return zlib's CRC-32 of a device matrix's values, taken as float64 and row by row.

    Each thread finds the remainder of one range of values. A CRC is linear, so the host can join
    those.
    """
    gpu, each, total = Gpu(driver.device_index(y)), blocks(y.size), 0
    remainders = gpu.empty(BLOCK, np.uint32)
    gpu.launch("find_remainders", 1, on_device(gpu, y), each, remainders)
    for start, own in zip(range(0, y.size, each), gpu.download(remainders).tolist(), strict=False):
        total = zlib.crc32(bytes(8 * min(each, y.size - start)), total) ^ own
    return total


def bounds_of_weighted_rows(y: Array, weights: Array) -> tuple[float, float]:
    """Return the min and max of y over the rows of positive weight.

    At least one of the two arrays must be on a GPU.
    """
    gpu = Gpu(next(driver.device_index(x) for x in (y, weights) if not isinstance(x, np.ndarray)))
    values, column = on_device(gpu, y), on_device(gpu, weights.reshape((-1, 1)))
    keys = gpu.upload(np.array([MAX_KEY, ~MAX_KEY]))
    gpu.launch("bound_weighted_rows", blocks(values.n_rows), values, column, keys)
    low, high = flip_keys(gpu.download(keys)).view(np.float64).tolist()
    return low, high


def mark_drawn(gpu: Gpu, draws: DeviceDraws, first_row: int, n_rows: int) -> Buffer:
    """Return a mask [tree][row] of the rows that each tree drew, of `n_rows` from `first_row`."""
    drawn = gpu.zeros(draws.n_trees * n_rows, np.uint8)
    gpu.launch("mark_drawn", blocks(draws.n_trees * draws.n_draws), draws, first_row, n_rows, drawn)
    return drawn


def hash_leaves(gpu: Gpu, leaves: Buffer, draws: DeviceDraws) -> int:
    """Return the sum of the leaves' hashes over the distinct rows that one tree drew.

    `leaves` is the leaf of every training row in that tree.
    """
    total, drawn = gpu.zeros(1, np.uint64), mark_drawn(gpu, draws, 0, len(leaves))
    gpu.launch("hash_leaves", blocks(len(leaves)), leaves, drawn, len(leaves), total)
    return int(gpu.download(total)[0])


def upload_scoring(gpu: Gpu, scoring: Scoring) -> DeviceScoring:
    """Return `scoring`, which says how to score permuted rows, with its arrays on the GPU."""
    y = on_device(gpu, scoring.y)
    weights = y._replace(data=None)
    if scoring.weights.size:
        weights = on_device(gpu, scoring.weights.reshape((-1, 1)))
    group_of = gpu.upload(scoring.group_of)
    acceptance = gpu.upload(scoring.acceptance) if len(scoring.acceptance) else None
    return DeviceScoring(**scoring._asdict())._replace(
        y=y, weights=weights, group_of=group_of, acceptance=acceptance
    )


def trees_at_once(gpu: Gpu, n_rows: int) -> int:
    """Return how many trees `loss_increases` can take together in a third of the free memory."""
    return max(1, min(_MOST_CELLS, gpu.free_bytes() // 3 // _CELL_BYTES) // n_rows)


def loss_increases(
    gpu: Gpu,
    trees: DeviceTrees,
    values: DeviceMatrix,
    scoring: DeviceScoring,
    draws: DeviceDraws,
    keys: Buffer,
) -> Integers:
    """Return what permuting each group of features adds to these trees' out-of-bag loss.

    The result has the shape (n_trees, n_groups + 1, 2). Each sum is in fixed point, as two words,
    and a tree's last is the weight of the rows that it scored. `values` is the training rows, and
    `keys` picks each tree's permutation.
    """
    marks = mark_drawn(gpu, draws, 0, values.n_rows)
    n_cells, grid = len(marks), blocks(len(marks))
    gpu.launch("mark_left_out", grid, marks, n_cells, scoring, keys)
    n_listed, cells = gpu.cumsum(marks), gpu.empty(n_cells, np.int32)
    gpu.launch("list_marked", grid, marks, n_listed, n_cells, cells)
    sums = gpu.zeros(2 * trees.n_trees * (scoring.n_groups + 1), np.uint64)
    arguments = trees, values, scoring, cells, n_listed, keys, sums
    gpu.launch("add_loss_increases", grid, *arguments, **trees.defines)
    return gpu.download(sums).view(np.int64).reshape(trees.n_trees, -1, 2)
