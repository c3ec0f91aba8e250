"""A forest on the device, and rows sent down it in chunks that fit. Kernels: predict/predict.cu."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.data.matrix import brought_to, on_device
from gpuforest.backends.cuda.data.tree_groups import (
    MAX_GROUP_BYTES,
    TreeGroup,
    device_bytes,
    divide_into_groups,
    upload,
)
from gpuforest.backends.cuda.explain import kept_targets, shap, similar, training
from gpuforest.backends.cuda.explain.copies import ExplainerCopy, upload_copy
from gpuforest.backends.cuda.grow.trees import upload_draws
from gpuforest.backends.cuda.runtime import residents
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import blocks
from gpuforest.backends.cuda.runtime.structs import (
    Attributions,
    DeviceDraws,
    DeviceMatrix,
    DeviceTargets,
    DeviceTrees,
)
from gpuforest.backends.leaf_targets import list_on_host
from gpuforest.backends.protocol import Bootstrap, Predictor, RankedRows, Scoring
from gpuforest.core.arrays import ON_HOST, Array, Floats, Integers, Matrix, Seeds
from gpuforest.core.losses import Link
from gpuforest.model.explain.covers import TreeCovers
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.explain.kept_targets import KeptTargets, TreeTargets
from gpuforest.model.explain.path_steps import TreeSteps
from gpuforest.model.tree import Forest, likeliest_classes

_FEW_ROWS = 2**12  # With fewer, a thread for each would leave most of a GPU idle. Not tuned.
_FEW_BYTES = 2**14  # For so little, asking what is free would cost more than the work.

Copied = Explainer | KeptTargets | shap.ShapByLevels  # What a predictor keeps beside the trees.


def load(gpu: Gpu, forest: Forest, grown: list[TreeGroup]) -> Predictor:
    """Return a forest's predictor on a GPU, and keep the forest loaded there if it fits.

    Loaded forests together take at most half of the available memory, and older ones are evicted to
    that end. A larger forest passes through the device group by group, in each call. `grown` holds
    groups that growth has left on the device, which need no upload.
    """
    if (resident := residents.find(gpu.index, forest)) is not None:
        return resident
    n_bytes = sum(map(device_bytes, forest.trees))
    n_held = sum(group.on_device.nbytes for group in grown if group.on_device)
    budget = (gpu.free_bytes() + residents.total_bytes(gpu.index) + n_held) // 2
    if n_bytes <= budget:
        _evict_to_fit(gpu.index, n_bytes, budget)
        with suppress(MemoryError):  # There was less memory than the device said.
            loaded = [
                TreeGroup(
                    group.trees, group.on_device or upload(gpu, group.trees, forest.leaf_width)
                )
                for group in divide_into_groups(forest.trees, grown, MAX_GROUP_BYTES)
            ]
            resident = CudaPredictor(gpu, loaded, forest)
            residents.add(gpu.index, forest, resident)
            return resident
    groups = divide_into_groups(forest.trees, [], min(2 * budget // 3, MAX_GROUP_BYTES))
    return CudaPredictor(gpu, list(groups), forest)


def _evict_to_fit(index: int, n_bytes: int, budget: int) -> None:
    """Unload forests from GPU `index` until they and `n_bytes` more fit in `budget`."""
    while n_bytes + residents.total_bytes(index) > budget:
        residents.evict_oldest(index)


class CudaPredictor:
    """Runs a forest on one GPU. `Predictor` in backends/protocol.py describes the methods.

    A group of trees that has no copy on the device is uploaded whenever it is needed.
    """

    def __init__(self, gpu: Gpu, groups: list[TreeGroup], forest: Forest) -> None:
        """Hold a forest as groups of consecutive trees, each with or without a device copy.

        The device copies of the class labels, of a booster's base and of explainers' arrays are
        made on first use. `forest` itself is not kept, so that it can be collected.
        """
        self.gpu, self.groups = gpu, groups
        self.name, self.n_outputs = f"cuda:{gpu.index}", forest.n_outputs
        self.base, self.divisor = forest.base, forest.divisor
        self.leaf_width, self.trees_per_round = forest.leaf_width, forest.trees_per_round
        self.n_trees = sum(len(group.trees) for group in groups)
        self._most_trees = max((len(group.trees) for group in groups), default=0)
        self._labels: tuple[bytes, Buffer] | None = None
        self._copies: WeakKeyDictionary[Copied, ExplainerCopy] = WeakKeyDictionary()

    @property
    def nbytes(self) -> int:
        """The device memory that the loaded trees and the kept copies of explainers take."""
        of_trees = sum(group.on_device.nbytes for group in self.groups if group.on_device)
        return of_trees + sum(copy.nbytes for copy in self._copies.copy().values())

    def predict(self, matrix: Matrix, link: Link = Link.IDENTITY) -> Array:
        """Return each row's mean leaf values, or a booster's raw scores put through the link."""
        if link is Link.IDENTITY:
            return self._filled(matrix, (self.n_outputs,), 0, self._outputs)

        def fill(values: DeviceMatrix, out: Buffer) -> None:
            """Write the predictions for a chunk of rows to `out`."""
            self._link(self._outputs(values), link, out)

        return self._filled(matrix, (self._width_under(link),), 8 * self.n_outputs, fill)

    def labels(self, matrix: Matrix, classes: np.ndarray) -> Array:
        """Return each row's likeliest class: on the GPU if the matrix is there and the classes are
        numbers, and otherwise on the host."""
        matrix = brought_to(self.gpu, matrix)
        return self._labels_by(lambda _, values: self._outputs(values), matrix, classes)

    def stages(self, matrix: Matrix, link: Link = Link.IDENTITY) -> Iterator[Array]:
        """Yield after each round of a booster what `predict` would return if it ended there."""
        gpu, matrix = self.gpu, brought_to(self.gpu, matrix)
        shape = matrix.shape[0], self._width_under(link)
        for scores in self._staged_scores(matrix):
            self._link(scores, link, out := gpu.empty(math.prod(shape), np.float64))
            is_on_host = isinstance(matrix, ON_HOST)
            yield gpu.download(out).reshape(shape) if is_on_host else gpu.export(out, shape)

    def staged_labels(self, matrix: Matrix, classes: np.ndarray) -> Iterator[Array]:
        """Yield after each round of a booster what `labels` would return if it ended there."""
        matrix = brought_to(self.gpu, matrix)
        for scores in self._staged_scores(matrix):
            yield self._labels_by(partial(self._scores_of, scores), matrix, classes)

    def predict_trees(self, matrix: Matrix) -> Array:
        """Return each tree's leaf values, as (n_trees, n_rows, leaf_width).

        The result is on a GPU if the matrix is, and otherwise on the host.
        """
        gpu, matrix = self.gpu, brought_to(self.gpu, matrix)
        shape = self.n_trees, matrix.shape[0], self.leaf_width
        if isinstance(matrix, ON_HOST):
            return self._by_tree(matrix, np.empty(shape))
        out = gpu.zeros(math.prod(shape), np.float64)
        return gpu.export(self._list_leaves(on_device(gpu, matrix), out), shape)

    def apply(self, matrix: Matrix, trees: range | None = None) -> NDArray[np.int32]:
        """Return each row's leaf in all or some trees, as (n_trees, n_rows) on the host."""
        matrix = brought_to(self.gpu, matrix)
        leaves = np.empty((len(trees or range(self.n_trees)), matrix.shape[0], 1), np.int32)
        return self._by_tree(matrix, leaves, trees)[..., 0]

    def out_of_bag(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, first_row: int = 0
    ) -> Floats:
        """Return each row's mean prediction by the trees that did not draw it, on the host."""
        gpu, matrix, width = self.gpu, brought_to(self.gpu, matrix), self.n_outputs
        draws = upload_draws(gpu, bootstrap).of_trees(gpu.upload(seeds))
        means = np.empty((matrix.shape[0], width))

        def fill(rows: slice, values: DeviceMatrix) -> None:
            """Write these rows' mean predictions by the trees that did not draw them to `means`."""
            found = self._outputs(values, draws=draws, first_row=first_row + rows.start)
            means[rows] = gpu.download(found).reshape(-1, width)

        self._in_chunks(matrix, 8 * width + 4 + self._most_trees, fill)
        return means

    def shap_values(self, matrix: Matrix, covers: Explainer[TreeCovers]) -> tuple[Array, Array]:
        """Return the bias (n_rows, n_outputs) and SHAP values (n_rows, n_features, n_outputs).

        Usually a few threads take each row through a whole tree. If the rows are too few to keep
        the GPU busy that way, and memory allows, the trees are worked through a level at a time.
        """
        copy, walks = self._copy_of(covers, covers.bias), shap.walks_of(covers)
        if walks.would_idle(matrix.shape[0]) and self._can_fit_levels(walks):
            return self._shap_by_levels(matrix, covers, copy)

        def add(values: DeviceMatrix, out: Attributions) -> None:
            """Add every tree's SHAP values of a chunk of rows to `out`, by traversing each tree."""
            for listed, trees in self._loaded_groups():
                walks.add_values(self.gpu, trees, copy.records[listed], values, out)
                del trees

        return self._explained(matrix, covers, copy, walks.bytes_per_row, add)

    def _can_fit_levels(self, walks: shap.ShapByWalks) -> bool:
        """Return whether there is memory to compute SHAP values level by level."""
        copies = self._copies.copy().items()
        n_taken = sum(
            copy.nbytes for source, copy in copies if isinstance(source, shap.ShapByLevels)
        )
        return walks.can_go_by_levels(self.gpu.free_bytes() + n_taken)

    def _shap_by_levels(
        self, matrix: Matrix, covers: Explainer[TreeCovers], copy: ExplainerCopy
    ) -> tuple[Array, Array]:
        """Return the bias and the SHAP values, computed a level of the trees at a time."""
        levels = shap.levels_of((tree for group in self.groups for tree in group.trees), covers)
        junctions = self._copy_of(levels, np.empty(0))

        def add(values: DeviceMatrix, out: Attributions) -> None:
            """Add every tree's SHAP values of a chunk of rows to `out`, a level at a time."""
            for listed, trees in self._loaded_groups():
                lists = shap.TreeLists(copy.records, junctions.records).of_trees(listed)
                levels.add_values(self.gpu, trees, lists, values, out)
                del trees

        return self._explained(matrix, covers, copy, levels.bytes_per_row, add)

    def contributions(self, matrix: Matrix, steps: Explainer[TreeSteps]) -> tuple[Array, Array]:
        """Return the bias, and what each feature's splits add along the rows' paths.

        The shapes are (n_rows, n_outputs) and (n_rows, n_features, n_outputs). Both are on the GPU
        if the matrix is.
        """
        copy = self._copy_of(steps, steps.bias)

        def add(values: DeviceMatrix, out: Attributions) -> None:
            """Add to `out` what each feature's splits contribute on these rows' paths."""
            paths = copy.records, self.n_trees, self._leaves(values)
            self.gpu.launch("add_paths", blocks(out.n_rows), *paths, out)

        return self._explained(matrix, steps, copy, 4 * self.n_trees, add)

    def quantiles(self, matrix: Matrix, targets: KeptTargets, goals: Integers) -> Array:
        """Return quantiles of the training targets in each row's leaves, as (n_rows, n_goals).

        Each is the least target at which the running integer weight in those leaves reaches the
        goal, or else their greatest target. The result is on the GPU if the matrix is.
        """
        gpu, copy = self.gpu, self._copy_of(targets, targets.values)
        kept = DeviceTargets(copy.records, self.n_trees, copy.common, len(copy.common))
        wanted = gpu.upload(goals), len(goals)

        def fill(values: DeviceMatrix, out: Buffer) -> None:
            """Find the leaves of a chunk of rows, and write the rows' quantiles to `out`."""
            leaves = self._leaves(values), values.n_rows
            gpu.launch("find_quantiles", blocks(32 * len(out)), kept, *leaves, *wanted, out)

        return self._filled(matrix, (len(goals),), 4 * self.n_trees, fill)

    def leaf_targets(
        self, matrix: Matrix, rows: RankedRows, seeds: Seeds, trees: range, n_threads: int
    ) -> list[TreeTargets]:
        """Return the targets that some trees drew into each of their leaves."""
        gpu, n_leaves = self.gpu, self._n_leaves()
        if rows.weights is not None:  # Their sums in float64 depend on the order of the additions.
            apply = partial(self.apply, matrix)
            return list_on_host(apply, n_leaves, rows, seeds, trees, n_threads)
        values, ranks = on_device(gpu, matrix), kept_targets.upload_ranks(gpu, rows)
        draws = upload_draws(gpu, rows.bootstrap) if rows.bootstrap else None
        step = kept_targets.trees_at_once(gpu, values.n_rows, draws.n_draws if draws else 0)
        listed = []
        for start in range(0, len(trees), step):
            some = trees[start : start + step]
            own = slice(some.start, some.stop)
            own_draws = draws.of_trees(gpu.upload(seeds[own])) if draws else None
            leaves = self._leaves(values, some)
            listed += kept_targets.count_targets(gpu, leaves, n_leaves[own], ranks, own_draws)
        return listed

    def hash_leaves(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, trees: list[int]
    ) -> list[int]:
        """Return for each listed tree the sum of the leaves' hashes over the rows it drew."""
        gpu, draws, totals = self.gpu, upload_draws(self.gpu, bootstrap), []
        values, all_seeds = on_device(gpu, matrix), gpu.upload(seeds)
        for index in trees:
            leaves = self._leaves(values, range(index, index + 1))
            own = draws.of_trees(all_seeds[index : index + 1])
            totals.append(training.hash_leaves(gpu, leaves, own))
        return totals

    def loss_increases(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, keys: Seeds, scoring: Scoring
    ) -> Integers:
        """Return what permuting each group of features adds to each tree's out-of-bag loss."""
        gpu, draws = self.gpu, upload_draws(self.gpu, bootstrap)
        data = on_device(gpu, matrix), training.upload_scoring(gpu, scoring)
        step, sums = training.trees_at_once(gpu, bootstrap.n_rows), []
        for start in range(0, self.n_trees, step):
            for listed, trees in self._loaded_groups(range(start, start + step)):
                own_seeds, own_keys = (gpu.upload(each[start:][listed]) for each in (seeds, keys))
                sums.append(
                    training.loss_increases(gpu, trees, *data, draws.of_trees(own_seeds), own_keys)
                )
                del trees
        return np.concatenate(sums)

    def similar_rows(self, matrix: Matrix, reference: Matrix, k: int) -> tuple[Array, Array]:
        """Return for each row the k reference rows that share most leaves with it, and the fraction
        of the trees in which each does."""
        gpu, n_leaves = self.gpu, self._n_leaves()
        similar.require_32_bit_indices(self.n_trees, reference.shape[0])
        members = similar.list_reference_rows(
            gpu, self._leaves(on_device(gpu, reference)), n_leaves
        )
        matrix, shape = brought_to(gpu, matrix), (matrix.shape[0], k)
        outputs = [gpu.empty(math.prod(shape), dtype) for dtype in (np.int64, np.float64)]

        def fill(rows: slice, values: DeviceMatrix) -> None:
            """Write these rows' most similar reference rows, and their fractions, to `outputs`."""
            indices, fractions = (out[rows.start * k : rows.stop * k] for out in outputs)
            similar.find_similar(gpu, self._leaves(values), members, indices, fractions)
            gpu.wait()  # For Ctrl-C.

        self._in_chunks(matrix, 4 * self.n_trees, fill)
        if isinstance(matrix, ON_HOST):
            return gpu.download(outputs[0]).reshape(shape), gpu.download(outputs[1]).reshape(shape)
        return gpu.export(outputs[0], shape), gpu.export(outputs[1], shape)

    def _width_under(self, link: Link) -> int:
        """Return how many numbers a row's prediction has under a link."""
        return 2 if link is Link.LOGIT else self.n_outputs

    def _link(self, scores: Buffer, link: Link, out: Buffer) -> None:
        """Write to out[row] the prediction that a link makes of the raw scores[row]."""
        n_rows = len(scores) // self.n_outputs
        if link is Link.IDENTITY:
            self.gpu.launch("repeat_row", blocks(len(out)), scores, len(out), len(out), out)
        else:
            kernel = f"link_{link.name.lower()}"
            self.gpu.launch(kernel, blocks(n_rows), scores, n_rows, self.n_outputs, out)

    def _labels_by(
        self,
        outputs_of: Callable[[slice, DeviceMatrix], Buffer],
        matrix: Matrix,
        classes: np.ndarray,
    ) -> Array:
        """Return each row's likeliest class, given a function for the outputs of some rows."""
        gpu, width = self.gpu, self.n_outputs
        if not driver.is_device_array(matrix):
            codes = np.empty(matrix.shape[0], np.intp)

            def download(rows: slice, values: DeviceMatrix) -> None:
                """Write the index of the likeliest class of each of these rows to `codes`."""
                outputs = gpu.download(outputs_of(rows, values)).reshape(-1, width)
                codes[rows] = likeliest_classes(outputs, self.base is not None)

            self._in_chunks(matrix, 8 * width, download)
            return classes.take(codes)
        stays = classes.dtype.kind in "biuf"
        known = self._on_device(classes if stays else np.arange(len(classes), dtype=np.int32))
        labels = gpu.empty(matrix.shape[0], known.dtype)

        def fill(rows: slice, values: DeviceMatrix) -> None:
            """Write the label of the likeliest class of each of these rows to `labels`."""
            outputs = outputs_of(rows, values), values.n_rows, width
            picked = known, len(known), known.dtype.itemsize, labels[rows]
            gpu.launch("pick_labels", blocks(values.n_rows), *outputs, *picked)

        self._in_chunks(matrix, 8 * width, fill)
        return gpu.export(labels, (len(labels),)) if stays else classes.take(gpu.download(labels))

    def _staged_scores(self, matrix: Matrix) -> Iterator[Buffer]:
        """Yield a booster's raw scores [row][score] after each round, always in the same buffer."""
        scores = self._started(self.gpu.empty(matrix.shape[0] * self.n_outputs, np.float64))
        for first in range(0, self.n_trees, self.trees_per_round):
            # A round is uploaded whole before any of it is added, so a chunk can be tried again.
            groups = list(self._loaded_groups(range(first, first + self.trees_per_round)))
            self._in_chunks(matrix, 0, partial(self._add_round, groups, scores))
            yield scores

    def _add_round(
        self,
        groups: list[tuple[slice, DeviceTrees]],
        scores: Buffer,
        rows: slice,
        values: DeviceMatrix,
    ) -> None:
        """Add the leaves that some rows reach in the trees of one round to their raw scores."""
        own = self._scores_of(scores, rows, values)
        for listed, trees in groups:
            self._walk("add_trees", trees, values, None, own, None, self.n_outputs, listed.start)

    def _scores_of(self, scores: Buffer, rows: slice, _: DeviceMatrix) -> Buffer:
        """Return the part of scores[row][score] that belongs to a chunk of rows."""
        return scores[rows.start * self.n_outputs : rows.stop * self.n_outputs]

    @cached_property
    def _base_on_device(self) -> Buffer | None:
        return None if self.base is None else self.gpu.upload(self.base)

    def _started(self, sums: Buffer) -> Buffer:
        """Set sums[row][output] to a booster's base, or else to zero, and return the buffer."""
        if (base := self._base_on_device) is None:
            return self.gpu.clear(sums)
        self.gpu.launch("repeat_row", blocks(len(sums)), base, len(base), len(sums), sums)
        return sums

    def _n_leaves(self) -> list[int]:
        """Return the number of leaves of each tree, in order."""
        return [tree.n_leaves for group in self.groups for tree in group.trees]

    def _copy_of(self, source: Copied, common: Floats) -> ExplainerCopy:
        """Return a device copy of an explainer's arrays by tree, and of `common`.

        The copy stays with the forest if the two together keep to the memory that `load` allows.
        """
        if (copy := self._copies.get(source)) is None:
            copy, index = upload_copy(self.gpu, source.trees, common), self.gpu.index
            budget = (self.gpu.free_bytes() + residents.total_bytes(index) + copy.nbytes) // 2
            if (
                all(group.on_device for group in self.groups)
                and self.nbytes + copy.nbytes <= budget
            ):
                _evict_to_fit(index, copy.nbytes, budget)
                self._copies[source] = copy
        return copy

    def _explained(
        self,
        matrix: Matrix,
        explainer: Explainer,
        copy: ExplainerCopy,
        bytes_per_row: int,
        add: Callable[[DeviceMatrix, Attributions], None],
    ) -> tuple[Array, Array]:
        """Return the bias of each row, and its attributions from all the trees.

        `add` adds all trees' attributions for a chunk of rows, with `bytes_per_row` of scratch.
        """
        gpu, (n_rows, n_features), width = self.gpu, matrix.shape, self.n_outputs
        n_credits = n_features * self.trees_per_round  # See `Explainer`.

        def fill(values: DeviceMatrix, out: Buffer) -> None:
            """Write these rows' attributions to `out`."""
            attributions = Attributions(gpu.clear(out), values.n_rows, n_credits, self.leaf_width)
            add(values, attributions)
            grid = blocks(values.n_rows * n_credits)
            gpu.launch(
                "finish_attributions", grid, attributions, self.divisor, explainer.is_first_implied
            )

        found = self._filled(matrix, (n_features, width), bytes_per_row, fill)
        if isinstance(found, np.ndarray):
            return explainer.bias[None].repeat(n_rows, axis=0), found
        bias = gpu.empty(n_rows * width, np.float64)
        gpu.launch("repeat_row", blocks(len(bias)), copy.common, width, len(bias), bias)
        return gpu.export(bias, (n_rows, width)), found

    def _filled(
        self,
        matrix: Matrix,
        row_shape: tuple[int, ...],
        bytes_per_row: int,
        fill: Callable[[DeviceMatrix, Buffer], object],
    ) -> Array:
        """Return a float64 array of shape (n_rows, *row_shape), located where the matrix is.

        `fill` writes the results of a chunk of rows to a buffer, with `bytes_per_row` of scratch.
        """
        gpu, matrix, width = self.gpu, brought_to(self.gpu, matrix), math.prod(row_shape)
        shape = matrix.shape[0], *row_shape
        if isinstance(matrix, ON_HOST):
            on_host = np.empty(shape)

            def download(rows: slice, values: DeviceMatrix) -> None:
                """Have `fill` compute the results of these rows, and copy them to `on_host`."""
                fill(values, found := gpu.empty(values.n_rows * width, np.float64))
                on_host[rows] = gpu.download(found).reshape(-1, *row_shape)

            self._in_chunks(matrix, bytes_per_row + 8 * width, download)
            return on_host
        out = gpu.empty(math.prod(shape), np.float64)

        def keep(rows: slice, values: DeviceMatrix) -> None:
            """Have `fill` write the results of these rows to their part of `out` on the GPU."""
            if rows.start:
                gpu.wait()  # For Ctrl-C.
            fill(values, out[rows.start * width : rows.stop * width])

        self._in_chunks(matrix, bytes_per_row, keep)
        return gpu.export(out, shape)

    def _leaves(self, values: DeviceMatrix, some: range | None = None) -> Buffer:
        """Return a buffer [tree][row] of the leaf that each row reaches in all or some trees."""
        leaves = self.gpu.empty(len(some or range(self.n_trees)) * values.n_rows, np.int32)
        return self._list_leaves(values, leaves, some)

    def _list_leaves(self, values: DeviceMatrix, out: Buffer, some: range | None = None) -> Buffer:
        """Send the rows down all or some trees, and return `out`, which is [tree][row].

        If `out` holds integers, it gets the leaves' numbers. Otherwise their values are added to
        it.
        """
        step = len(out) // max(1, len(some or range(self.n_trees)))
        for listed, trees in self._loaded_groups(some):
            own = out[listed.start * step : listed.stop * step]
            outputs = (own, None) if out.dtype == np.int32 else (None, own)
            self._walk("list_leaves", trees, values, *outputs)
            del trees
        return out

    def _outputs(
        self,
        values: DeviceMatrix,
        out: Buffer | None = None,
        draws: DeviceDraws | None = None,
        first_row: int = 0,
    ) -> Buffer:
        """Return a buffer [row][output] of the mean leaf values, or of a booster's raw scores.

        With `draws`, only the trees that did not draw a row count, and `values` holds the training
        rows from `first_row` on. The result is `out`, if that is given.
        """
        gpu, n_rows = self.gpu, values.n_rows
        sums = self._started(gpu.empty(n_rows * self.n_outputs, np.float64) if out is None else out)
        counts = None if draws is None else gpu.zeros(n_rows, np.int32)
        for listed, trees in self._loaded_groups():
            drawn = None
            if draws is not None and draws.seeds is not None:
                own = draws.of_trees(draws.seeds[listed])
                drawn = training.mark_drawn(gpu, own, first_row, n_rows)
            turns = self.trees_per_round, listed.start % self.trees_per_round
            self._walk("add_trees", trees, values, drawn, sums, counts, *turns)
            del trees, drawn
        if self.base is None:
            divisors = self.n_outputs, counts, self.divisor
            gpu.launch("divide_sums", blocks(len(sums)), sums, len(sums), *divisors)
        return sums

    def _by_tree(self, matrix: Matrix, out: np.ndarray, some: range | None = None) -> np.ndarray:
        """Fill the host array out[tree, row] for all or some trees, and return it.

        It gets the leaves' numbers if it holds integers, and otherwise their values.
        """
        gpu, width = self.gpu, out.shape[2]

        def fill(rows: slice, values: DeviceMatrix) -> None:
            """Write these rows' leaves to `out`: their numbers if it is int32, else their
            values."""
            for listed, trees in self._loaded_groups(some):
                found = gpu.zeros(trees.n_trees * values.n_rows * width, out.dtype)
                outputs = (found, None) if out.dtype == np.int32 else (None, found)
                self._walk("list_leaves", trees, values, *outputs)
                out[listed, rows] = gpu.download(found).reshape(trees.n_trees, -1, width)
                del trees, found

        self._in_chunks(matrix, min(len(out), self._most_trees) * width * out.itemsize, fill)
        return out

    def _walk(
        self, kernel: str, trees: DeviceTrees, values: DeviceMatrix, *outputs: Buffer | int | None
    ) -> None:
        """Launch a kernel that sends rows down trees: a thread for each row, or a warp if the rows
        are few."""
        team = 32 if values.n_rows < _FEW_ROWS and trees.n_trees > 1 else 1
        grid = blocks(values.n_rows * team)
        self.gpu.launch(kernel, grid, trees, values, team, *outputs, **trees.defines)

    def _loaded_groups(self, some: range | None = None) -> Iterator[tuple[slice, DeviceTrees]]:
        """Yield all or some trees on the device, a group at a time.

        Each group comes after a slice that locates it among the trees that were asked for. It may
        have been uploaded for this call, so delete it before asking for the next.
        """
        some, start = some or range(self.n_trees), 0
        for group in self.groups:
            first, last = max(some.start - start, 0), min(some.stop - start, len(group.trees))
            if first < last:
                listed = slice(start + first - some.start, start + last - some.start)
                yield listed, self._trees_of(group, first, last)
            start += len(group.trees)

    def _trees_of(self, group: TreeGroup, first: int, last: int) -> DeviceTrees:
        """Return trees first to last (exclusive) of a group on the device, uploaded if need be."""
        if (whole := group.on_device) is None:
            return upload(self.gpu, group.trees[first:last], self.leaf_width)
        return whole._replace(starts=whole.starts[first : last + 1], n_trees=last - first)

    def _in_chunks(
        self, matrix: Matrix, bytes_per_row: int, work: Callable[[slice, DeviceMatrix], None]
    ) -> None:
        """Call work(rows, values) for consecutive chunks of the matrix's rows.

        A chunk takes at most a third of the free memory, counting `bytes_per_row` of scratch and
        the upload of host rows. If memory runs out nonetheless, the chunk is halved and tried
        again.
        """
        size = n_rows = matrix.shape[0]
        bytes_per_row += matrix.shape[1] * matrix.itemsize if isinstance(matrix, ON_HOST) else 0
        if n_rows * bytes_per_row > _FEW_BYTES:
            size = max(1, min(self.gpu.free_bytes() // 3, MAX_GROUP_BYTES) // bytes_per_row)
        start = 0
        while start < n_rows:
            rows = slice(start, min(start + size, n_rows))
            try:
                work(rows, self._rows(matrix, rows))
                start = rows.stop
            except MemoryError:  # There was less memory than the device said.
                size = (rows.stop - rows.start) // 2
                if size * bytes_per_row < _FEW_BYTES:
                    raise

    def _rows(self, matrix: Matrix, rows: slice) -> DeviceMatrix:
        """Return a range of the matrix's rows on the device: a view, or an upload."""
        if isinstance(matrix, ON_HOST):
            return on_device(self.gpu, matrix[rows])
        values = on_device(self.gpu, matrix)
        offset = values.offset + rows.start * values.row_stride
        return values._replace(offset=offset, n_rows=rows.stop - rows.start)

    def _on_device(self, labels: np.ndarray) -> Buffer:
        """Return a device copy of the class labels. The last one is remembered."""
        key, known = labels.dtype.str.encode() + labels.tobytes(), self._labels
        if known is None or known[0] != key:
            known = self._labels = key, self.gpu.upload(labels)
        return known[1]
