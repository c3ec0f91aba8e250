"""The step of a fit that records each leaf's targets, for `keep_targets=True`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuforest.backends import select
from gpuforest.backends.cpu.bootstrap import Sampler, count_rows
from gpuforest.core.threads import run_all
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.job import FitJob
from gpuforest.model.kept_targets import KeptTargets, TreeTargets, list_targets
from gpuforest.model.paths import MAX_VISITS
from gpuforest.model.tree import Tree


def with_targets(fitted: Fitted, job: FitJob, apply: Callable[[range], np.ndarray]) -> Fitted:
    """Add the targets of the job's trees to an assembled model, if the job asks for that.

    `apply` gives the leaves that the job's rows reach in some of the trees.
    """
    if not job.keep_targets:
        return fitted
    y, bootstrap, weights = job.targets.y, job.targets.bootstrap, job.targets.weights
    weights = np.ones(len(y)) if weights is None else weights
    order = np.argsort(y, kind="stable")
    order = order[weights[order] > 0]
    kept = (fitted.targets or KeptTargets(np.empty(0), ())).including(y[order])
    rank = np.searchsorted(kept.values, y[order]).astype(np.uint32)
    sampler = Sampler(bootstrap) if bootstrap else None

    def record(tree: Tree, seed: np.uint64, leaves: np.ndarray) -> TreeTargets:
        if sampler is None:
            return list_targets(leaves[order], tree.n_leaves, rank, weights[order])
        counts = np.zeros(len(y), np.uint32)
        count_rows(sampler.draw(seed), 0, counts)
        counts = counts[order]
        drawn = np.flatnonzero(counts > 0)
        draws = counts[drawn].astype(np.float64)
        return list_targets(leaves[order[drawn]], tree.n_leaves, rank[drawn], draws)

    n_threads, seeds, listed = select.count_threads(job.n_jobs), fitted.seeds, list(kept.trees)
    batch = max(n_threads, MAX_VISITS // len(y))
    for start in job.trees[::batch]:
        leaves = apply(range(start, min(start + batch, job.trees.stop)))
        tasks = zip(fitted.forest.trees[start:], seeds[start:], leaves, strict=False)
        listed += run_all(record, tasks, n_threads)
    return replace(fitted, targets=KeptTargets(kept.values, listed))
