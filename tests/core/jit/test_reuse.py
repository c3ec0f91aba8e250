"""After a first forest, other jobs reuse the stages that it has compiled."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import json
import numpy as np
from numba.core import event
from gpuforest import RandomForestRegressor as Forest, SplitFinder

X = np.random.default_rng(0).random((2000, 4))
y = X[:, 0] + X[:, 1]
jobs = {
    "first": lambda: Forest(1, device="cpu").fit(X, y),
    "constraint": lambda: Forest(1, device="cpu", monotonic_cst=[1, 0, 0, 0]).fit(X, y),
    "criterion": lambda: Forest(1, device="cpu", criterion="poisson").fit(X, y),
    "finder": lambda: SplitFinder(X, device="cpu").partition(y).best_splits(),
}
names = {}
for title, job in jobs.items():
    with event.install_recorder("numba:compile") as recorder:
        job()
    names[title] = [each.data["dispatcher"].py_func.__name__ for _, each in recorder.buffer]
print(json.dumps(names))
"""


@pytest.mark.slow
def test_a_criterion_a_constraint_and_the_finder_compile_no_shared_stage_again(tmp_path):
    environment, root = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, Path(__file__).parents[3]
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, cwd=root)
    names = {title: set(own) for title, own in json.loads(printed).items()}
    of_rows = {"assign_local_bins", "_partition_small", "_move_by_column", "_fill_bins"}
    of_sums = {"add_block", "list_bins"}  # These depend on how many words a bin has.
    assert of_rows | of_sums <= names["first"]
    assert not names["criterion"] & of_rows
    assert not (names["constraint"] | names["finder"]) & (of_rows | of_sums)
