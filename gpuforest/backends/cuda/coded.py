"""Growing a batch of trees level by level, a block for each node. Kernels: coded.cu."""

import numpy as np

from gpuforest.backends.cuda.frontier import Frontier
from gpuforest.backends.cuda.layout import blocks
from gpuforest.backends.cuda.runtime import Buffer, Gpu
from gpuforest.backends.cuda.structs import Coding
from gpuforest.backends.growth import Plan
from gpuforest.core.constants import SET_WORDS
from gpuforest.core.criteria import Statistic


def upload_coding(gpu: Gpu, plan: Plan, n_features: int) -> Coding:
    is_set = np.isin(np.arange(n_features), plan.rules.set_features).view(np.uint8)
    output_of = (
        np.repeat(np.arange(len(plan.sizes), dtype=np.int32), plan.sizes) if plan.sizes else None
    )
    return Coding(
        targets=gpu.upload(plan.outputs),
        n_outputs=plan.outputs.shape[1],
        n_columns=sum(plan.sizes) or plan.outputs.shape[1],
        output_of=None if output_of is None else gpu.upload(output_of),
        is_set=gpu.upload(is_set),
        is_random=plan.rules.is_random,
    )


def grow_on_codes(frontier: Frontier, plan: Plan, coding: Coding, seeds: Buffer) -> np.ndarray:
    """Mark every branch and leaf. Returns the sets, which their branches' thresholds number."""
    gpu, batch, rules = frontier.gpu, frontier.batch, frontier.rules
    statistic = Statistic.MEDIANS if plan.by_median else plan.rules.criterion.statistic
    sets = gpu.zeros(2 * SET_WORDS * frontier.n_entries * bool(plan.rules.set_features), np.uint32)
    queue, common = frontier.queue_for(len(seeds)), (frontier.table, batch.weights, rules, coding)
    gpu.launch(
        "open_roots",
        blocks(len(seeds)),
        seeds,
        batch.tree_starts,
        len(seeds),
        rules,
        queue,
        batch.marks,
    )
    while n_nodes := sum(map(len, lists := frontier.nodes_in(queue))):
        queue = frontier.queue_for(2 * n_nodes)
        for nodes in lists:
            outputs = *batch.buffers, queue, batch.marks, sets
            gpu.launch(
                "split_on_codes", len(nodes), *common, nodes, *outputs, STATISTIC=statistic.value
            )
    return gpu.download(sets).view(np.int64).reshape(-1, SET_WORDS)
