"""The step of a fit that records each leaf's targets, for `keep_targets=True`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuforest.backends import select
from gpuforest.backends.protocol import RankedRows
from gpuforest.core.arrays import Seeds
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.job import FitJob
from gpuforest.model.explain.kept_targets import KeptTargets, TreeTargets

# `Predictor.leaf_targets`, with the job's matrix filled in.
ListTargets = Callable[[RankedRows, Seeds, range, int], list[TreeTargets]]


def with_targets(fitted: Fitted, job: FitJob, list_targets: ListTargets) -> Fitted:
    """Return the model with each leaf's training targets added, if the job has `keep_targets`.

    Only the job's own trees are listed. Those from before a warm start keep their targets.
    """
    if not job.keep_targets:
        return fitted
    y, weights = job.targets.y, job.targets.weights
    order = np.argsort(y, kind="stable")
    if weights is not None:
        order = order[weights[order] > 0]
    kept = (fitted.targets or KeptTargets(np.empty(0), ())).including(y[order])
    ranks = np.searchsorted(kept.values, y[order]).astype(np.uint32)
    rows = RankedRows(order, ranks, weights, job.targets.bootstrap)
    listed = list_targets(rows, fitted.seeds, job.trees, select.count_threads(job.n_jobs))
    return replace(fitted, targets=KeptTargets(kept.values, [*kept.trees, *listed]))
