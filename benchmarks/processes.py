"""What only a new process shows: start-up, compilation and working memory. Rows as in calls.py."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.forests import best_time

_FIRST_FIT = """
import numpy as np
from {} import RandomForest{} as Forest
X = np.random.default_rng(0).random((1000, 10))
Forest().fit(X, (3 * X[:, 0]).astype(int)).predict(X)
"""
_MEMORY = """
from benchmarks.forests import memory_mib, reset_peak
from benchmarks.workloads import synthetic
from gpuforest import RandomForestRegressor
X, y = synthetic(1_000_000, 32)
model = RandomForestRegressor(8, max_depth={}, n_jobs={}, device="cpu")
model.fit(X[:30_000], y[:30_000])
model = RandomForestRegressor(**model.get_params())
before = reset_peak()
model.fit(X, y)
peak = memory_mib("VmHWM") - before
kept = sum(array.nbytes for tree in model._fitted.forest.trees for array in tree.arrays)
print(peak - kept / 2**20, X.nbytes / 2**20)
"""


def _run(program, **environment):
    command, root = [sys.executable, "-c", program], Path(__file__).parents[1]
    return subprocess.check_output(command, cwd=root, env=os.environ | environment)


def start_up(n_threads, device):
    for kind in "Regressor", "Classifier":
        ours, theirs = (_FIRST_FIT.format(name, kind) for name in ("gpuforest", "sklearn.ensemble"))
        with tempfile.TemporaryDirectory() as cache:
            cold = best_time(lambda: _run(ours, NUMBA_CACHE_DIR=cache), most=1)[0]
            warm = best_time(lambda: _run(ours, NUMBA_CACHE_DIR=cache), 10, 3)[0]
        other = best_time(lambda: _run(theirs), 10, 3)[0]
        what = f"Import, fit and predict a {kind.lower()}"
        yield f"{what}, first on a machine", cold, "scikit-learn", other, "s"
        yield f"{what}, later", warm, "scikit-learn", other, "s"


def working_memory(n_threads, device):
    # Without a fixed threshold, glibc keeps freed memory, which the fit would then use unseen.
    for depth, n_jobs in (None, n_threads), (16, n_threads), (16, 2 * n_threads):
        output = _run(_MEMORY.format(depth, n_jobs), MALLOC_MMAP_THRESHOLD_="131072")
        used, table = map(float, output.split())
        what = f"Working memory, 1,000,000 x 32, depth {depth or 'full'}, {n_jobs} threads"
        yield what, used, "the input", table, "MiB"
