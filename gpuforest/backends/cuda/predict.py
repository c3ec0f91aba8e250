"""A forest on the device, and rows sent down it in chunks that fit. Kernels: predict.cu."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda import residents
from gpuforest.backends.cuda.layout import blocks
from gpuforest.backends.cuda.matrix import brought_to, on_device
from gpuforest.backends.cuda.parts import (
    MAX_PART_BYTES,
    Part,
    cut_into_parts,
    device_bytes,
    upload,
)
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.structs import DeviceDraws, DeviceMatrix, DeviceTrees
from gpuforest.backends.cuda.trees import upload_draws
from gpuforest.backends.protocol import Bootstrap, Predictor
from gpuforest.core.arrays import Array, Floats, Matrix, Seeds
from gpuforest.model.tree import Forest

_FEW_ROWS = 2**12  # With fewer, a thread for each would leave most of a GPU idle. Not tuned.
_FEW_BYTES = 2**14  # For so little, asking what is free would cost more than the work.


def load(gpu: Gpu, forest: Forest, grown: list[Part]) -> Predictor:
    """The forest's predictor. Loaded forests together take at most half of the room that there is.

    One that is larger passes through the device part by part, in each call.
    """
    if (resident := residents.find(gpu.index, forest)) is not None:
        return resident
    n_bytes = sum(map(device_bytes, forest.trees))
    n_held = sum(part.on_device.nbytes for part in grown if part.on_device)
    room = (gpu.free_bytes() + residents.total_bytes(gpu.index) + n_held) // 2
    if n_bytes <= room:
        while n_bytes + residents.total_bytes(gpu.index) > room:
            residents.evict_oldest(gpu.index)
        if (resident := _loaded(gpu, forest, grown)) is not None:
            residents.add(gpu.index, forest, resident)
            return resident
    parts = cut_into_parts(forest.trees, [], min(2 * room // 3, MAX_PART_BYTES))
    return CudaPredictor(gpu, list(parts), forest.n_outputs)


def _loaded(gpu: Gpu, forest: Forest, grown: list[Part]) -> "CudaPredictor | None":
    try:
        parts = [
            Part(part.trees, part.on_device or upload(gpu, part.trees, forest.n_outputs))
            for part in cut_into_parts(forest.trees, grown, MAX_PART_BYTES)
        ]
    except MemoryError:  # There was less room than the device said.
        return None
    return CudaPredictor(gpu, parts, forest.n_outputs)


class CudaPredictor:
    def __init__(self, gpu: Gpu, parts: list[Part], n_outputs: int) -> None:
        self.gpu, self.parts = gpu, parts
        self.name, self.n_outputs = f"cuda:{gpu.index}", n_outputs
        self.n_trees = sum(len(part.trees) for part in parts)
        self.nbytes = sum(part.on_device.nbytes for part in parts if part.on_device)
        self._most_trees = max(len(part.trees) for part in parts)
        self._labels: tuple[bytes, Buffer] | None = None

    def predict(self, matrix: Matrix) -> Array:
        gpu, matrix, width = self.gpu, brought_to(self.gpu, matrix), self.n_outputs
        if not isinstance(matrix, np.ndarray):
            return gpu.export(self._means(on_device(gpu, matrix)), (matrix.shape[0], width))
        means = np.empty((len(matrix), width))

        def fill(rows: slice, values: DeviceMatrix) -> None:
            means[rows] = gpu.download(self._means(values)).reshape(-1, width)

        self._in_chunks(matrix, 8 * width, fill)
        return means

    def pick_labels(self, proba: Array, classes: np.ndarray) -> Array:
        if isinstance(proba, np.ndarray):
            return classes.take(proba.argmax(axis=1))
        gpu, n_rows, is_numeric = self.gpu, proba.shape[0], classes.dtype.kind in "biuf"
        known = self._on_device(classes if is_numeric else np.arange(len(classes), dtype=np.int32))
        labels, width = gpu.empty(n_rows, known.dtype), known.dtype.itemsize
        shares = gpu.view(proba)[0], n_rows, len(classes)
        gpu.launch("pick_labels", blocks(n_rows), *shares, known, width, labels)
        return gpu.export(labels, (n_rows,)) if is_numeric else classes.take(gpu.download(labels))

    def predict_trees(self, matrix: Matrix) -> Array:
        gpu, matrix = self.gpu, brought_to(self.gpu, matrix)
        shape = self.n_trees, matrix.shape[0], self.n_outputs
        if isinstance(matrix, np.ndarray):
            return self._by_tree(matrix, np.empty(shape))
        step, values = shape[1] * shape[2], on_device(gpu, matrix)
        out = gpu.zeros(self.n_trees * step, np.float64)
        for listed, trees in self._loaded_parts():
            own = out[listed.start * step : listed.stop * step]
            self._walk("list_leaves", trees, values, None, own)
            del trees
        return gpu.export(out, shape)

    def apply(self, matrix: Matrix, trees: range | None = None) -> NDArray[np.int32]:
        matrix = brought_to(self.gpu, matrix)
        leaves = np.empty((len(trees or range(self.n_trees)), matrix.shape[0], 1), np.int32)
        return self._by_tree(matrix, leaves, trees)[..., 0]

    def out_of_bag(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, first_row: int = 0
    ) -> Floats:
        gpu, matrix, width = self.gpu, brought_to(self.gpu, matrix), self.n_outputs
        draws = upload_draws(gpu, bootstrap).of_trees(gpu.upload(seeds))
        means = np.empty((matrix.shape[0], width))

        def fill(rows: slice, values: DeviceMatrix) -> None:
            found = self._means(values, draws, first_row + rows.start)
            means[rows] = gpu.download(found).reshape(-1, width)

        self._in_chunks(matrix, 8 * width + 4 + self._most_trees, fill)
        return means

    def _means(
        self, values: DeviceMatrix, draws: DeviceDraws | None = None, first_row: int = 0
    ) -> Buffer:
        """With `draws`, only over the trees that did not draw each row."""
        gpu, n_rows = self.gpu, values.n_rows
        sums = gpu.zeros(n_rows * self.n_outputs, np.float64)
        counts = None if draws is None else gpu.zeros(n_rows, np.int32)
        for listed, trees in self._loaded_parts():
            drawn = None
            if draws is not None and draws.seeds is not None:
                own = draws.of_trees(draws.seeds[listed])
                drawn = gpu.zeros(own.n_trees * n_rows, np.uint8)
                grid = blocks(own.n_trees * own.n_draws)
                gpu.launch("mark_drawn", grid, own, first_row, n_rows, drawn)
            self._walk("add_trees", trees, values, drawn, sums, counts)
            del trees, drawn
        divisors = self.n_outputs, counts, self.n_trees
        gpu.launch("divide_sums", blocks(len(sums)), sums, len(sums), *divisors)
        return sums

    def _by_tree(self, matrix: Matrix, out: np.ndarray, some: range | None = None) -> np.ndarray:
        """Fill out[tree, row] on the host: with leaf numbers if it holds integers, else values."""
        gpu, width = self.gpu, out.shape[2]

        def fill(rows: slice, values: DeviceMatrix) -> None:
            for listed, trees in self._loaded_parts(some):
                found = gpu.zeros(trees.n_trees * values.n_rows * width, out.dtype)
                outputs = (found, None) if out.dtype == np.int32 else (None, found)
                self._walk("list_leaves", trees, values, *outputs)
                out[listed, rows] = gpu.download(found).reshape(trees.n_trees, -1, width)
                del trees, found

        self._in_chunks(matrix, min(len(out), self._most_trees) * width * out.itemsize, fill)
        return out

    def _walk(
        self, kernel: str, trees: DeviceTrees, values: DeviceMatrix, *outputs: Buffer | None
    ) -> None:
        team = 32 if values.n_rows < _FEW_ROWS and trees.n_trees > 1 else 1
        variant = {} if trees.members is None else {"HAS_SETS": 1}
        self.gpu.launch(
            kernel, blocks(values.n_rows * team), trees, values, team, *outputs, **variant
        )

    def _loaded_parts(self, some: range | None = None) -> Iterator[tuple[slice, DeviceTrees]]:
        """Each part's place among all or some trees. Let go of one before asking for the next."""
        some, start = some or range(self.n_trees), 0
        for part in self.parts:
            first, last = max(some.start - start, 0), min(some.stop - start, len(part.trees))
            if first < last:
                listed = slice(start + first - some.start, start + last - some.start)
                yield listed, self._trees_of(part, first, last)
            start += len(part.trees)

    def _trees_of(self, part: Part, first: int, last: int) -> DeviceTrees:
        if (whole := part.on_device) is None:
            return upload(self.gpu, part.trees[first:last], self.n_outputs)
        return whole._replace(starts=whole.starts[first : last + 1], n_trees=last - first)

    def _in_chunks(
        self, matrix: Matrix, bytes_per_row: int, work: Callable[[slice, DeviceMatrix], None]
    ) -> None:
        """In spans of rows that take a third of the free memory at most, with their copy if any."""
        size = n_rows = matrix.shape[0]
        bytes_per_row += matrix[0].nbytes if isinstance(matrix, np.ndarray) else 0
        if n_rows * bytes_per_row > _FEW_BYTES:
            size = max(1, min(self.gpu.free_bytes() // 3, MAX_PART_BYTES) // bytes_per_row)
        start = 0
        while start < n_rows:
            rows = slice(start, min(start + size, n_rows))
            try:
                work(rows, self._rows(matrix, rows))
                start = rows.stop
            except MemoryError:  # There was less room than the device said.
                size = (rows.stop - rows.start) // 2
                if size * bytes_per_row < _FEW_BYTES:
                    raise

    def _rows(self, matrix: Matrix, rows: slice) -> DeviceMatrix:
        if isinstance(matrix, np.ndarray):
            return on_device(self.gpu, matrix[rows])
        values = on_device(self.gpu, matrix)
        offset = values.offset + rows.start * values.row_stride
        return values._replace(offset=offset, n_rows=rows.stop - rows.start)

    def _on_device(self, labels: np.ndarray) -> Buffer:
        key, known = labels.dtype.str.encode() + labels.tobytes(), self._labels
        if known is None or known[0] != key:
            known = self._labels = key, self.gpu.upload(labels)
        return known[1]
