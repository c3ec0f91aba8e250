"""The host's part of a GPU fit: a classifier on 1M x 28, 100 trees of depth 16. Needs no GPU.

A real `fit` runs on a stand-in for the device, which hands back results that the CPU made earlier.
Kernels, launches and transfers are not timed. Run: python -m benchmarks.gpu_host
"""

import time
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np

from gpuforest import RandomForestClassifier
from gpuforest.backends import select
from gpuforest.backends.binning.quantize import quantize
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda.data.quantize import CudaBinner
from gpuforest.backends.growth import divide_into_trees, plan_growth
from gpuforest.core.records import INTERNAL_NODE
from gpuforest.model.tree import TreeArrays

N_ROWS, N_FEATURES, N_TREES, DEPTH = 1_000_000, 28, 100, 16
N_RUNS = 5


def end_to_end(trees):
    """Classification trees as a device leaves them, and each one's first leaf."""
    trees = [
        tree._replace(internal_nodes=np.append(tree.internal_nodes, np.zeros(1, INTERNAL_NODE)))
        for tree in trees
    ]
    arrays = TreeArrays._make(map(np.concatenate, zip(*trees, strict=True)))
    first = np.concatenate([[0], *(np.diff(tree.first) for tree in trees)]).cumsum(dtype=np.uint32)
    return arrays._replace(first=first), np.cumsum(
        [0, *(len(t.n_rows) for t in trees[:-1])]
    ).tolist()


class Replay:
    """A back end and its binner, with the host's code and none of the device's work."""

    name, values, sample = "cuda:0", None, CudaBinner.sample

    def __init__(self, X, trees):
        self.matrix, (self.n_rows, self.n_features) = X, X.shape
        self.table = CpuBackend(1).quantize(X, 255)
        self.arrays, self.first_leaves = end_to_end(trees)
        self.seconds = Counter()

    @contextmanager
    def timing(self, stage):
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start

    def new_bins(self):
        return None

    def fill_bins(self, *_):
        return self.table.low, self.table.high, (), ()

    def quantize(self, matrix, max_bins, rules, has_weight):
        with self.timing("Edges"):
            return quantize(self, max_bins, select.count_threads(None), has_weight)

    def load(self, forest):
        return None

    def grow(self, table, targets, rules, seeds, keep):
        with self.timing("Ordering rows"):
            plan_growth(table, targets, rules)
        with self.timing("Trees from downloaded arrays"):  # A download fills new memory too.
            trees = divide_into_trees(
                TreeArrays._make(map(np.copy, self.arrays)), self.first_leaves
            )
        yield from trees


def main():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N_ROWS, N_FEATURES), np.float32)
    y = (X[:, :7].sum(axis=1) + X[:, 7] * X[:, 8] + 2 * rng.standard_normal(N_ROWS) > 0).astype(int)
    model = RandomForestClassifier(4, max_depth=DEPTH, random_state=0, device="cpu").fit(X, y)
    replay = Replay(X, [tree.arrays for tree in model._fitted.forest.trees] * (N_TREES // 4))

    runs = []
    for _ in range(N_RUNS):
        replay.seconds = Counter()
        with mock.patch.object(select, "for_fit", return_value=replay), replay.timing("Total"):
            model.set_params(n_estimators=N_TREES).fit(X, y)
        runs.append(replay.seconds)
    median = sorted(runs, key=lambda run: run["Total"])[N_RUNS // 2]
    total = median.pop("Total")
    print(f"{len(replay.arrays.n_rows):,} leaves; the median of {N_RUNS} fits\n")
    print("| Stage | Seconds |\n|---|---|")
    rest = {"Validation and the rest of fit": total - median.total()}
    for stage, seconds in (rest | median | {"Total": total}).items():
        print(f"| {stage} | {seconds:.3f} |")


if __name__ == "__main__":
    main()
