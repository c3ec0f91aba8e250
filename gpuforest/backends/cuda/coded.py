"""Growing a batch of trees level by level, a block for each node. Kernels: coded.cu."""

import numpy as np

from gpuforest.backends.cuda.frontier import Frontier
from gpuforest.backends.cuda.layout import NODE
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.structs import Coding, Queue
from gpuforest.backends.growth import Plan
from gpuforest.core.arrays import Integers
from gpuforest.core.constants import SET_WORDS
from gpuforest.core.criteria import Statistic


def upload_coding(gpu: Gpu, plan: Plan, n_features: int) -> Coding:
    is_set = np.isin(np.arange(n_features), plan.rules.set_features).view(np.uint8)
    output_of = np.arange(len(plan.sizes), dtype=np.int32).repeat(plan.sizes)
    return Coding(
        targets=gpu.upload(plan.padded_outputs)[1:],
        n_outputs=plan.n_outputs,
        n_columns=plan.n_columns,
        output_of=gpu.upload(output_of) if plan.sizes else None,
        is_set=gpu.upload(is_set),
        is_random=plan.rules.is_random,
    )


class CodedFrontier(Frontier):
    """Nodes of every size go from level to level."""

    def grow_on_codes(self, seeds: Buffer, plan: Plan, coding: Coding) -> Integers:
        """Mark every branch and leaf. Returns the sets, which their branches' thresholds number."""
        gpu, batch = self.gpu, self.batch
        statistic = Statistic.MEDIANS if plan.by_median else plan.rules.criterion.statistic
        sets = gpu.zeros(2 * SET_WORDS * self.n_entries * bool(plan.rules.set_features), np.uint32)
        queue, common = self._open_roots(seeds), (self.table, batch.weights, self.rules, coding)
        while n_nodes := (counts := self._count(queue)).n_nodes + counts.n_small:
            lists = queue.level.nodes[: counts.n_nodes], queue.small[: counts.n_small]
            queue = self._new_queue(min(2 * n_nodes, self.n_entries // 2))
            for nodes in lists:
                arguments = *common, nodes, *batch.buffers, queue, batch.marks, sets
                gpu.launch("split_on_codes", len(nodes), *arguments, STATISTIC=statistic.value)
        return gpu.download(sets).view(np.int64).reshape(-1, SET_WORDS)

    def _new_queue(self, n_nodes: int) -> Queue:
        self.small, self.n_small = self.gpu.empty(n_nodes, NODE), 0
        return super()._new_queue(n_nodes)
