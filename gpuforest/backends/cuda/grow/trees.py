"""Growing trees on the device, in batches that fit: draw their rows, grow, and collect them."""

from collections.abc import Generator
from functools import partial

import numpy as np

from gpuforest.backends.cuda.data.tree_groups import TreeGroup
from gpuforest.backends.cuda.grow.downloads import Downloads, OnArrival
from gpuforest.backends.cuda.grow.frontier import Frontier, RandomFrontier
from gpuforest.backends.cuda.grow.generic import GenericFrontier, upload_generic_targets
from gpuforest.backends.cuda.grow.leaves import ClosedBatch, OpenBatch, close_batch
from gpuforest.backends.cuda.runtime import memory, structs
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import bin_stride, blocks, search_of
from gpuforest.backends.cuda.runtime.runs import run_starts
from gpuforest.backends.growth import Plan, plan_growth, with_listed_categories
from gpuforest.backends.protocol import Bootstrap, Rules, Table, Targets
from gpuforest.backends.sampling.random_choices import balancing_weights
from gpuforest.core.arrays import Integers, Seeds
from gpuforest.core.constants import CATEGORY_WORDS
from gpuforest.core.records import ENTRY, INTERNAL_NODE
from gpuforest.model.tree import Tree

MAX_BATCH_ROWS = 2**25  # Enough to fill any GPU; more would only delay downloads and Ctrl-C.
_MAX_BATCH_TREES = 2**12
# Trees that the host finishes are grown in this many batches, so that its work overlaps the GPU's.
# But no batch gets fewer rows than keep a GPU busy. Neither number has been tuned on a GPU.
_OVERLAPPED_BATCHES, _LEAST_OVERLAPPED_ROWS = 4, 2**21


def upload_draws(gpu: Gpu, bootstrap: Bootstrap) -> structs.DeviceDraws:
    """Return a bootstrap on the device. `of_trees` then gives it the seeds of some trees."""
    cumulative = gpu.upload(bootstrap.cumulative) if len(bootstrap.cumulative) else None
    return structs.DeviceDraws(bootstrap.n_rows, bootstrap.n_draws, cumulative)


def _upload_rules(gpu: Gpu, plan: Plan, n_features: int) -> structs.DeviceRules:
    """Return a plan's rules of growth as the struct that kernels read, its arrays on the GPU."""
    rules, positions, is_categorical = plan.rules, None, None
    if rules.categorical_indices:
        flags = np.isin(np.arange(n_features), rules.categorical_indices)
        is_categorical = gpu.upload(flags.view(np.uint8))
    if rules.max_features == n_features:
        positions = gpu.upload(plan.orders[:, :n_features].argsort().astype(np.int32))
    return structs.DeviceRules(
        max_features=rules.max_features,
        max_depth=rules.max_depth,
        min_samples_split=rules.min_samples_split,
        min_samples_leaf=rules.min_samples_leaf,
        min_weight_leaf=rules.min_weight_leaf,
        orders=gpu.upload(plan.orders),
        positions=positions,
        signs=None if rules.signs is None else gpu.upload(rules.signs.astype(np.int32)),
        n_orders=len(plan.orders),
        has_chunks=plan.is_generic or not rules.is_random,
        rescale=plan.rescale,
        is_centred=plan.criterion.is_centred,
        sum_scale=plan.sum_scale,
        is_categorical=is_categorical,
    )


class CudaGrower:
    """Grows the trees of one fit on a GPU. It uploads the targets and rules once."""

    def __init__(self, gpu: Gpu, table: Table, targets: Targets, rules: Rules) -> None:
        """Plan a fit's growth, and upload its targets, weights, rules, bin limits and bootstrap.

        `rows` is the order in which a root holds its rows, and `ranks` each row's index in that
        order. Each is None unless the kernels need it.
        """
        self.gpu, self.targets, self.host_table = gpu, targets, table
        plan = self.plan = plan_growth(table, targets, rules)
        is_monotonic = plan.rules.signs is not None
        self.search = search_of(
            plan.criterion,
            plan.packed,
            rules.is_random,
            is_monotonic,
            bool(rules.categorical_indices),
        )
        stride, ends = bin_stride(table.n_features), (gpu.upload(table.low), gpu.upload(table.high))
        self.table = structs.DeviceTable(table.values, table.bins, stride, *ends)
        self.rules = _upload_rules(gpu, plan, table.n_features)
        self.y = gpu.upload(targets.entry_targets)
        self.weights = None if targets.weights is None else gpu.upload(targets.weights)
        self.generic = upload_generic_targets(gpu, plan) if plan.is_generic else None
        self.rows = self.draws = self.ranks = None
        if targets.bootstrap is not None:
            self.draws = upload_draws(gpu, targets.bootstrap)
        if plan.order is not None and (self.draws is None or plan.by_median):
            self.rows = gpu.upload(plan.order)
        if plan.order is not None and self.draws is not None and plan.by_median:
            self.ranks = gpu.upload(plan.order.argsort().astype(np.uint32))

    def trees(
        self, seeds: Seeds, kept: list[TreeGroup] | None = None, on_arrival: OnArrival | None = None
    ) -> Generator[Tree, None, None]:
        """Yield the tree of each seed, in order.

        If memory allows, a batch is downloaded while the next grows, and its copy on the device is
        added to `kept`. Each tree is given to `on_arrival` as soon as it is on the host. When
        memory runs out, the batch is tried again with fewer trees.
        """
        lists_rows = on_arrival is not None
        most, spare = self._plan_batches(len(seeds), is_overlapped=lists_rows)
        # The host changes the generic splitter's trees, and lists the categories of any tree's
        # splits, so the device copies of such trees are of no use.
        is_changed = self.plan.is_generic or bool(self.plan.rules.categorical_indices)
        downloads = Downloads(self.gpu, None if is_changed else kept, on_arrival)
        while len(seeds):
            size = blocks(len(seeds), blocks(len(seeds), most))
            can_retry = size > 1 or downloads.holds_memory
            grown = self._try_to_grow(seeds[:size], lists_rows, can_retry)
            if grown is None:  # First give up what earlier batches hold, then halve this one.
                most, spare = (size if downloads.holds_memory else size // 2), 0
                yield from downloads.finish()
                downloads.drop_kept()
                continue
            yield from downloads.finish()
            seeds = seeds[size:]
            overlaps = len(seeds) > 0 and grown.nbytes <= spare
            downloads.start(grown, keep=overlaps or len(seeds) == 0)
            if overlaps and kept is not None:
                spare -= grown.trees.nbytes
            del grown
            if not overlaps:
                yield from downloads.finish()

    def _plan_batches(self, n_trees: int, is_overlapped: bool) -> tuple[int, int]:
        """Return the most trees of a batch, and the bytes that stay free beside such a batch.

        `is_overlapped` asks for several batches, so that the host can work on one while the next
        grows.
        """
        n_draws, free, rules = self.plan.n_draws, self.gpu.free_bytes(), self.plan.rules
        each = memory.tree_bytes(
            n_draws, rules.max_features, self.plan.by_class, bool(rules.categorical_indices)
        )
        most = max(1, min(free // each, MAX_BATCH_ROWS // n_draws, _MAX_BATCH_TREES))
        if is_overlapped:
            busy = blocks(_LEAST_OVERLAPPED_ROWS, n_draws)
            most = min(most, max(busy, blocks(n_trees, _OVERLAPPED_BATCHES)))
        return most, free - min(most, n_trees) * each

    def _try_to_grow(self, seeds: Seeds, lists_rows: bool, can_retry: bool) -> ClosedBatch | None:
        """Grow a tree for each seed, and return the batch on the device.

        If memory runs out, return None when `can_retry` is set, and otherwise raise the error. With
        `lists_rows`, the batch also lists the rows of each leaf.
        """
        try:
            return self._grow(seeds, lists_rows)
        except MemoryError:  # Another process may have taken what was free.
            if not can_retry:
                raise
        return None

    def _sample(self, seeds: Buffer) -> tuple[Buffer, Buffer, structs.DeviceWeights]:
        """Draw the rows of each seed's tree.

        Return the entries of all the trees, where each tree starts among them, and their weights.
        An entry is one distinct row of a tree, with its target and how often it was drawn. To count
        those, a bootstrap's draws are sorted.
        """
        gpu, n_trees, n_draws = self.gpu, len(seeds), self.plan.n_draws
        n, n_classes = n_trees * n_draws, self.plan.n_classes
        if self.draws is None:
            entries = gpu.empty(n, ENTRY)
            gpu.launch("enter_rows", blocks(n), self.rows, n_draws, self.y, entries, n)
            starts = gpu.upload(np.arange(n_trees + 1, dtype=np.int32) * n_draws)
            return entries, starts, structs.DeviceWeights(self.weights)
        draws = self.draws.of_trees(seeds)
        keys = gpu.empty(n, np.uint64)
        gpu.launch("draw_keys", blocks(n), draws, self.y if n_classes else None, self.ranks, keys)
        keys = gpu.sort(keys)
        runs = run_starts(gpu, keys)
        n = len(runs) - 1
        entries, starts = gpu.empty(n, ENTRY), gpu.empty(n_trees + 1, np.int32)
        by_class = gpu.zeros(n_trees * n_classes, np.int64) if self.targets.balance else None
        outputs = entries, starts, by_class, n_classes
        gpu.launch("enter_draws", blocks(n), keys, runs, n, self.rows, self.y, *outputs)
        if by_class is not None:
            by_class = gpu.upload(balancing_weights(gpu.download(by_class).reshape(n_trees, -1)))
        return entries, starts, structs.DeviceWeights(None, by_class, n_classes)

    def _grow(self, host_seeds: Seeds, lists_rows: bool) -> ClosedBatch:
        """Grow a tree for each seed, and return them on the GPU with their leaves' statistics."""
        gpu, seeds = self.gpu, self.gpu.upload(host_seeds)
        entries, tree_starts, weights = self._sample(seeds)
        n = len(entries)
        marks = structs.Marks(
            is_leaf=gpu.zeros(n, np.uint8),
            buffer=gpu.empty(n, np.uint8),
            internal_nodes=gpu.empty(n, INTERNAL_NODE),
            left_turns=gpu.empty(n, np.int32),
        )
        batch = OpenBatch((entries, gpu.empty(n, ENTRY)), tree_starts, weights, marks)
        rules = self.rules
        if self.plan.rules.categorical_indices:  # There are fewer splits than entries.
            masks, n_masks = gpu.empty(n * 2 * CATEGORY_WORDS, np.uint32), gpu.zeros(1, np.int32)
            rules = rules._replace(category_masks=masks, n_category_masks=n_masks)
        common = gpu, self.search, self.table, rules, batch
        if self.generic is None:
            (RandomFrontier if self.plan.rules.is_random else Frontier)(*common).grow(seeds)
        else:
            GenericFrontier(*common, self.generic, self.plan).grow(seeds)
        closed = close_batch(gpu, batch, self.plan, lists_rows)
        if not self.plan.rules.categorical_indices:
            return closed
        used = gpu.download(masks[: int(gpu.download(n_masks)[0]) * 2 * CATEGORY_WORDS])
        on_host = used.view(np.int64).reshape(-1, CATEGORY_WORDS)
        return closed._replace(finish=partial(self._with_listed_categories, on_host))

    def _with_listed_categories(self, masks: Integers, tree: Tree) -> Tree:
        """Return the tree with the categories of each categorical split listed.

        Until then, such a split's threshold is the index of its bit mask of bins in `masks`.
        """
        numbers = tree.internal_nodes["threshold"][tree.is_categorical].astype(np.intp)
        return with_listed_categories(tree, masks[numbers], self.host_table)
