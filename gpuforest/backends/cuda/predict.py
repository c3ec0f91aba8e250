"""Sending rows down trees on the device, in chunks of rows and batches of trees that fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda.layout import blocks
from gpuforest.backends.cuda.matrix import on_device
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.structs import Draws, Trees, Values
from gpuforest.backends.cuda.trees import upload_cumulative
from gpuforest.backends.protocol import Bootstrap
from gpuforest.constants import BRANCH
from gpuforest.model.tree import Forest

_MAX_PART_BYTES = 2**31
_MAX_BATCH_TREES = 128
_PAD = np.zeros(1, BRANCH)


def _upload_trees(gpu: Gpu, forest: Forest, start: int, stop: int) -> Trees:
    trees = forest.trees[start:stop]
    first = label = None
    if forest.n_classes:
        sizes = np.concatenate([[0], *(np.diff(tree.first) for tree in trees)], dtype=np.int64)
        first = gpu.upload(sizes.cumsum())
        label = gpu.upload(np.concatenate([tree.label for tree in trees]))
    # As plain bytes, which NumPy joins far faster than records.
    branches = [part.view(np.uint8) for tree in trees for part in (tree.branches, _PAD)]
    return Trees(
        gpu.upload(np.cumsum([0, *(tree.n_leaves for tree in trees)], dtype=np.int64)),
        len(trees),
        gpu.upload(np.concatenate(branches).view(BRANCH)),
        gpu.upload(np.concatenate([tree.value for tree in trees])),
        first,
        label,
        forest.n_outputs,
    )


class Walk:
    """One pass of a matrix over a forest. Each of the two gets a third of the free memory."""

    def __init__(self, gpu: Gpu, forest: Forest, matrix: Any, bytes_per_visit: int) -> None:
        self.gpu, self.forest, self.matrix = gpu, forest, matrix
        self.is_on_host = isinstance(matrix, np.ndarray)
        self.source: Any = matrix if self.is_on_host else on_device(gpu, matrix)
        self.n_rows = len(matrix) if self.is_on_host else self.source.n_rows
        room = min(gpu.free_bytes() // 3, _MAX_PART_BYTES)
        largest = max(24 * tree.n_leaves + 10 * len(tree.value) for tree in forest.trees)
        self.batch = max(1, min(room // largest, len(forest.trees), _MAX_BATCH_TREES))
        per_row = 8 * forest.n_outputs + 4 + self.batch * bytes_per_visit
        per_row += forest.n_features * matrix.itemsize if self.is_on_host else 0
        self.chunk = max(1, room // per_row)
        self.whole: Trees | None = None

    def chunks(self) -> Iterator[tuple[slice, Values]]:
        for start in range(0, self.n_rows, self.chunk):
            rows = slice(start, min(start + self.chunk, self.n_rows))
            if self.is_on_host:
                yield rows, on_device(self.gpu, self.source[rows])
            else:
                offset = self.source.offset + start * self.source.row_stride
                yield rows, self.source._replace(offset=offset, n_rows=rows.stop - start)

    def batches(self) -> Iterator[tuple[slice, Trees]]:
        n_trees = len(self.forest.trees)
        for start in range(0, n_trees, self.batch):
            stop = min(start + self.batch, n_trees)
            trees = self.whole or _upload_trees(self.gpu, self.forest, start, stop)
            self.whole = trees if self.batch == n_trees else None
            yield slice(start, stop), trees


def means(
    gpu: Gpu, forest: Forest, matrix: Any, bag: tuple[Bootstrap, Any, int] | None = None
) -> Any:
    """Predictions, where the matrix is. With `bag` (bootstrap, seeds, first row), out-of-bag
    predictions on the host."""
    walk, width = Walk(gpu, forest, matrix, int(bag is not None)), forest.n_outputs
    stays = bag is None and not walk.is_on_host
    out: Any = gpu.zeros(walk.n_rows * width, "f8") if stays else np.empty((walk.n_rows, width))
    if bag is not None:
        bootstrap, seeds = bag[0], gpu.upload(np.asarray(bag[1], np.uint64))
        cumulative = upload_cumulative(gpu, bootstrap.cumulative)
    for rows, values in walk.chunks():
        n = values.n_rows
        sums = out[rows.start * width : rows.stop * width] if stays else gpu.zeros(n * width, "f8")
        counts = gpu.zeros(n, np.int32)
        for listed, trees in walk.batches():
            drawn: Buffer | None = None
            if bag is not None:
                drawn = gpu.zeros(trees.n_trees * n, np.uint8)
                draws = Draws(*bootstrap[:2], cumulative, seeds[listed], trees.n_trees)
                grid = blocks(trees.n_trees * bootstrap.n_draws)
                gpu.launch("mark_drawn", grid, draws, bag[2] + rows.start, n, drawn)
            gpu.launch("add_trees", blocks(n), trees, values, drawn, sums, counts)
            del trees, drawn
        gpu.launch("divide_sums", blocks(len(sums)), sums, len(sums), width, counts)
        if not stays:
            out[rows] = gpu.download(sums).reshape(n, width)
        del values, sums
    return gpu.export(out, (walk.n_rows, width)) if stays else out


def leaves(gpu: Gpu, forest: Forest, matrix: Any) -> NDArray[np.int32]:
    walk = Walk(gpu, forest, matrix, 4)
    out = np.empty((len(forest.trees), walk.n_rows), np.int32)
    for rows, values in walk.chunks():
        for listed, trees in walk.batches():
            found = gpu.empty(trees.n_trees * values.n_rows, np.int32)
            gpu.launch("list_leaves", blocks(values.n_rows), trees, values, found)
            out[listed, rows] = gpu.download(found).reshape(trees.n_trees, -1)
            del trees, found
        del values
    return out
