"""Every atomic and barrier of the kernels is needed: without it, the emulator sees a race."""

import re

import numpy as np
import pytest

from gpuforest import SplitFinder
from gpuforest.backends import sampling
from gpuforest.backends.cuda import sources
from gpuforest.backends.cuda.backend import CudaBackend
from gpuforest.backends.cuda.layout import SLAB
from gpuforest.backends.protocol import Rules, Targets
from gpuforest.core.criteria import GINI, SQUARED_ERROR
from tests.backends.test_backends import run
from tests.emulator import KernelError


def plain(update):
    return f"([](auto* at, auto value) {{ const auto old = *at; *at = {update}; return old; }})("


WITHOUT = {
    "atomicAdd(": plain("old + value"),
    "atomicMin(": plain("value < old ? value : old"),
    "atomicMax(": plain("value > old ? value : old"),
    "__syncthreads();": ";",
    "__syncwarp();": ";",
}
EVERY = [
    (file, call, occurrence)
    for file, text in sources.files().items()
    for call in WITHOUT
    for occurrence in range(text.count(call))
]
# One of each kind runs with the quick tests.
QUICK = [("measure.cu", "atomicMin(", 0), ("bins.cu", "__syncthreads();", 0)]


def use_every_kernel():
    """Many blocks on one node, rare values, crowded bins, missing values and constant features."""
    rng = np.random.default_rng(0)
    X = rng.random((2 * SLAB + 100, 3), np.float32)
    y = (X[:, 0] > 0.5) + rng.random(len(X))
    X[:, 1], X[:, 2] = rng.geometric(0.1, len(X)), 0
    X[X[:, 0] < 0.1, 0] = np.nan
    for max_bins in (255, None):
        finder = SplitFinder(X, max_bins=max_bins, device="cuda")
        finder.best_split(y), finder.best_split(y, criterion="std")
        finder.best_splits(y > 1, np.arange(len(y)) % 2, rows=np.arange(5000), criterion="gini")
    backend, draws = CudaBackend(0, 1), sampling.bootstrap(2500, 2500, None)
    run(backend, X, Targets(y, 0), Rules(SQUARED_ERROR, 1, 1, 2, 1, 0.0), 255)
    X, y = X[:2500], y[:2500]
    run(backend, X, Targets(y, 0, draws), Rules(SQUARED_ERROR, 2, 7, 2, 1, 0.0), 2)
    labels = Targets(np.floor(6 * y), 12, draws, balance=True)
    run(backend, X, labels, Rules(GINI, 1, 7, 2, 1, 0.0), 2)


def test_the_kernels_have_no_race(emulator):
    use_every_kernel()
    assert {"add_slabs", "search_sorted", "grow_small", "add_trees"} <= emulator.launches.keys()


def test_no_other_atomic_is_in_use():
    found = set(re.findall(r"\batomic[A-Z]\w*\(", "".join(sources.files().values())))
    assert found <= WITHOUT.keys()


@pytest.mark.parametrize(
    ("file", "call", "occurrence"),
    [pytest.param(*one, marks=() if one in QUICK else pytest.mark.slow) for one in EVERY],
)
def test_each_atomic_and_barrier_is_missed(emulator, file, call, occurrence):
    mutation = emulator.mutate(file, call, WITHOUT[call], occurrence)
    with mutation, pytest.raises(KernelError, match="data race"):
        use_every_kernel()
