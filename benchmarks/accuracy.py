"""Held-out error beside scikit-learn's, as a mean over seeds. Each seed has its own split."""

import numpy as np

from benchmarks import peers, workloads


def errors(library, workload, n_threads, device, n_seeds):
    found = []
    for seed in range(n_seeds):
        X, y, weights = workloads.make(workload, seed)
        X, n = workloads.as_codes(X), workload.n_rows
        fit = peers.LIBRARIES[library][1](
            workload, workload.n_drawn(X.shape[1]), n_threads, device, seed
        )
        found.append(workloads.error(fit(X[:n], y[:n], weights)(X[n:]), y[n:]))
    return np.array(found)


def compare(workload, n_threads, device):
    """Seeds, both means, and their difference's standard error. Small tables get more seeds."""
    n_seeds = int(np.clip(2e7 // (workload.n_rows * max(workload.n_features, 16)), 4, 30))
    ours, theirs = (
        errors(library, workload, n_threads, device, n_seeds)
        for library in ("gpuforest", "scikit-learn")
    )
    return n_seeds, ours.mean(), theirs.mean(), (ours - theirs).std(ddof=1) / n_seeds**0.5
