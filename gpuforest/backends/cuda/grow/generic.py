"""Growing a batch of trees with the generic splitter.

That splitter serves several outputs and absolute error. Its kernels are in splitters/generic/.
"""

import numpy as np

from gpuforest.backends.cuda.grow.frontier import Frontier
from gpuforest.backends.cuda.grow.leaves import OpenBatch
from gpuforest.backends.cuda.runtime import layout
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import Counts, SearchVariant, blocks, categorical_define
from gpuforest.backends.cuda.runtime.structs import (
    DeviceRules,
    DeviceSample,
    DeviceTable,
    GenericLevel,
    GenericTargets,
    Level,
    Queue,
    Round,
)
from gpuforest.backends.growth import Plan
from gpuforest.core.constants import N_BINS
from gpuforest.core.criteria import Statistic

# A round's scratch borrows the memory that is planned for the finished trees: see
# cuda/runtime/memory.py.
_ROUND_BYTES_PER_ENTRY = 32
_MOST_ROUND_FEATURES = 1024  # One thread compares all the splits that a round finds for a node.


def generic_defines(plan: Plan) -> dict[str, int]:
    """Return the defines that choose the variant of the generic splitter's kernels."""
    statistic = Statistic.MEDIANS if plan.by_median else plan.criterion.statistic
    return {"STATISTIC": statistic.value} | categorical_define(bool(plan.rules.categorical_indices))


def upload_generic_targets(gpu: Gpu, plan: Plan) -> GenericTargets:
    """Return a device copy of a plan's targets, for the generic splitter."""
    output_of = np.arange(len(plan.sizes), dtype=np.int32).repeat(plan.sizes)
    return GenericTargets(
        targets=gpu.upload(plan.padded_outputs)[1:],
        n_outputs=plan.n_outputs,
        n_columns=plan.n_columns,
        output_of=gpu.upload(output_of) if plan.sizes else None,
        is_random=plan.rules.is_random,
    )


class GenericFrontier(Frontier):
    """A frontier of trees that need the generic splitter."""

    def __init__(
        self,
        gpu: Gpu,
        search: SearchVariant,
        table: DeviceTable,
        rules: DeviceRules,
        batch: OpenBatch,
        generic: GenericTargets,
        plan: Plan,
    ) -> None:
        """Prepare to grow a batch of trees with several outputs or absolute error.

        `generic` has their targets on the device, and `plan` chooses the variant of the kernels.
        """
        super().__init__(gpu, search, table, rules, batch)
        self.generic, self.by_median = generic, plan.by_median
        self.defines = generic_defines(plan)

    def _launch(self, kernel: str, n_blocks: int, *arguments: object) -> None:
        """Queue a kernel, in the variant that is compiled for this fit's criterion."""
        self.gpu.launch(kernel, n_blocks, *arguments, **self.defines)

    def _split_nodes(
        self, sample: DeviceSample, level: Level, counts: Counts
    ) -> tuple[Buffer, Queue]:
        """Split a level's large nodes. Return each one's chosen split, and the queue of children.

        The nodes' entries (sampled rows) are not moved to the children yet.
        """
        states = self.gpu.zeros(counts.n_nodes, layout.GENERIC_NODE)
        generic_level = GenericLevel(sample, self.rules, self.generic, level, states)
        if not self.by_median:
            self.gpu.launch("measure_outputs", counts.n_tiles, generic_level)
        self._search_features(generic_level, counts)
        self._launch("find_gaps", counts.n_tiles, generic_level)
        chosen = self.gpu.empty(counts.n_nodes, layout.CHOICE)
        queue = self._new_queue(2 * counts.n_nodes)
        self._launch(
            "split_generic_nodes", counts.n_nodes, generic_level, chosen, queue, self.batch.marks
        )
        return chosen, queue

    def _search_features(self, generic_level: GenericLevel, counts: Counts) -> None:
        """Find each large node's best split, and leave it in the level's `states`.

        The drawn features are searched in rounds of as many as the scratch allows. Further ones
        follow, for as long as some node has no split.
        """
        n_drawn, n_features = self.rules.max_features, self.table.matrix.n_features
        bytes_each = sum(n * dtype.itemsize for n, dtype in self._scratch(counts).values())
        affordable = _ROUND_BYTES_PER_ENTRY * self.n_entries // bytes_each
        most = max(1, min(affordable, _MOST_ROUND_FEATURES))
        for first in range(0, n_drawn, most):
            n_unsettled = self._search_round(
                generic_level, counts, first, min(most, n_drawn - first)
            )
        first = n_drawn
        while first < n_features and self.gpu.download(n_unsettled)[0]:
            n = min(most, first, n_features - first)  # Doubling keeps the waits few.
            n_unsettled = self._search_round(generic_level, counts, first, n)
            first += n

    def _scratch(self, counts: Counts) -> dict[str, tuple[int, np.dtype]]:
        """Return by name the length and dtype of each scratch array for searching one feature.

        The arrays cover all the large nodes of a level that has these counts. The names are fields
        of `Round`.
        """
        n_terms, word = layout.FIRST_SUM_TERM + self.generic.n_columns, np.dtype(np.uint64)
        arrays = {
            "splits": (counts.n_nodes, layout.KEY_SPLIT),
            "ranges": (2 * counts.n_slots, layout.SHARED_RANGE),
            "histograms": (counts.n_slots * n_terms * N_BINS, word),
        }
        if self.by_median:
            arrays["chunk_weights"] = counts.n_chunks * N_BINS, word
            arrays["lower_halves"] = counts.n_slots * 4 * N_BINS, layout.LOWER_HALF
        return arrays

    def _search_round(
        self, generic_level: GenericLevel, counts: Counts, first: int, n: int
    ) -> Buffer:
        """Search n features of each large node, and keep each node's best split so far.

        They are those from index `first` on in the node's random order of features. Return a buffer
        of one number: how many nodes still have no split.
        """
        scratch = self._scratch(counts).items()
        arrays = {name: self.gpu.zeros(n * size, dtype) for name, (size, dtype) in scratch}
        round_ = Round(first, n, **arrays)
        self._launch("measure_features", counts.n_chunks * n, generic_level, round_)
        self._launch("add_generic_chunks", counts.n_chunks * n, generic_level, round_)
        if self.by_median and counts.n_chunks:
            arguments, defines = (
                (counts.n_chunks * n, generic_level, round_),
                self.categorical_define,
            )
            self.gpu.launch("find_chunk_medians", *arguments, **defines)
            self.gpu.launch("add_lower_halves", *arguments, **defines)
        self._launch("search_generic", counts.n_nodes * n, generic_level, round_)
        n_nodes, n_unsettled = counts.n_nodes, self.gpu.zeros(1, np.int32)
        self._launch(
            "keep_best_splits", blocks(n_nodes), generic_level, round_, n_nodes, n_unsettled
        )
        return n_unsettled

    def _grow_small(self, roots: Buffer) -> None:
        """Launch the kernel that grows the whole subtree under each of these small nodes."""
        batch, defines = self.batch, self.defines | {"IS_DOUBLE": self.table.matrix.is_double}
        common = self.table, batch.weights, self.rules, self.generic
        arguments = *common, roots, *batch.buffers, batch.marks
        self.gpu.launch("grow_small_generic", len(roots), *arguments, **defines)
