"""Finders and partitions that are copied, pickled, or shared between threads."""

import copy
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest import SplitFinder
from gpuforest.backends.cuda import driver
from gpuforest.backends.placing import placed_on
from gpuforest.finder.searcher import Searcher
from gpuforest.tables import to_host
from tests.support.pickles import unpickled_read_only

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 5)).round(1)
Y = X[:, 0] + X[:, 1] * X[:, 2] + RNG.normal(size=len(X))
WEIGHTS = RNG.integers(0, 3, len(X)) / 3

COPIERS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda original: pickle.loads(pickle.dumps(original)),
    "read-only pickle": unpickled_read_only,
}
each_copier = pytest.mark.parametrize("duplicate", COPIERS.values(), ids=COPIERS)
PARTITIONS = {
    "plain": {"y": Y},
    "classes": {"y": np.digitize(Y, [-1, 1]), "criterion": "gini", "sample_weight": WEIGHTS},
    "repeated rows": {
        "y": Y,
        "rows": RNG.integers(0, 2000, 2500),
        "criterion": "newton",
        "l2": 1.0,
    },
}


def grown(part, n_levels, **options):
    for _ in range(n_levels):
        part.split(part.best_splits(**options))
    return part


def assert_alike(part, other):
    assert repr(list(part.best_splits())) == repr(list(other.best_splits()))
    assert_array_equal(to_host(part.leaves()), to_host(other.leaves()))
    assert_array_equal(to_host(part.predict()), to_host(other.predict()))


@each_copier
@pytest.mark.parametrize("max_bins", [255, None])
def test_a_copy_of_a_finder_finds_the_same_split_on_the_same_device(device, duplicate, max_bins):
    finder = SplitFinder(X, max_bins=max_bins, device=device)
    twin = duplicate(finder)
    assert (twin.device_, twin.best_split(Y)) == (finder.device_, finder.best_split(Y))


@each_copier
@pytest.mark.parametrize("given", PARTITIONS.values(), ids=PARTITIONS)
def test_a_partition_and_its_copy_grow_apart(device, duplicate, given):
    finder, on_cpu = SplitFinder(X, device=device), SplitFinder(X, device="cpu")
    part = grown(finder.partition(**given), 2)
    twin = duplicate(part)
    for own, features in (part, [0, 1]), (twin, [2, 3]):
        grown(own, 1, features=features)
    for own, features in (part, [0, 1]), (twin, [2, 3]):
        assert_alike(own, grown(grown(on_cpu.partition(**given), 2), 1, features=features))


def test_a_partition_of_a_sparse_table_and_its_copy_grow_apart():
    finder = SplitFinder(sparse.csr_array(X * (abs(X) > 2)))
    part = grown(finder.partition(Y), 2)
    twin = grown(copy.copy(part), 2, features=[3, 4])
    assert_alike(grown(part, 1), grown(finder.partition(Y), 3))
    assert_alike(twin, grown(grown(finder.partition(Y), 2), 2, features=[3, 4]))


@each_copier
def test_a_copy_takes_only_splits_of_the_nodes_that_it_had_in_common(duplicate):
    part = grown(SplitFinder(X).partition(Y), 1)
    splits, twin = part.best_splits(), duplicate(part)
    assert_array_equal(twin.split(splits), part.split(splits))
    assert_alike(twin, part)
    for one, other in (part, twin), (twin, part):
        with pytest.raises(ValueError, match="another partition"):
            one.split(other.best_splits())


def test_a_copy_keeps_its_results_on_the_gpu(cuda):
    part = grown(SplitFinder(X, device=cuda).partition(placed_on(0, Y)), 1)
    assert driver.is_device_array(copy.deepcopy(part).predict())


def test_a_pickle_from_a_gpu_opens_without_one(emulator, monkeypatch):
    finder = SplitFinder(X, device="cuda:1")
    part = grown(finder.partition(emulator.to_device(Y, 1)), 2)
    pickled = pickle.dumps((finder, part))
    assert pickle.loads(pickled)[0].device_ == "cuda:1"
    monkeypatch.setattr(driver, "unusable_reason", lambda index: driver.Unusable(False, "None."))
    finder, twin = pickle.loads(pickled)
    assert finder.device_ == "cpu" and isinstance(twin.predict(), np.ndarray)
    assert_alike(grown(twin, 1), grown(part, 1))


def test_a_pickled_finder_opens_on_the_cpu_if_its_gpu_is_full(emulator):
    finder = SplitFinder(X, device="cuda")
    expected, emulator.memory_bytes = finder.best_split(Y), 0
    twin = pickle.loads(pickle.dumps(finder))
    assert (twin.device_, twin.best_split(Y)) == ("cpu", expected)


def test_eight_threads_search_their_own_leaves_with_their_own_features(device, monkeypatch):
    def best(*arguments, own=Searcher.best):
        time.sleep(0.001)  # Lets other threads in, between planning a search and running it.
        return own(*arguments)

    def search(leaf):
        found = (part.best_splits([leaf], features=[leaf % 2, 4]) for _ in range(5))
        return {repr(list(splits)) for splits in found}

    n_copies = 10 if device == "cpu" else 2  # Only large nodes keep their histograms.
    finder = SplitFinder(np.tile(X, (n_copies, 1)), device=device)
    part = grown(finder.partition(np.tile(Y, n_copies)), 3, min_samples_leaf=200 * n_copies)
    leaves = np.unique(part.leaves())
    expected = list(map(search, leaves))
    monkeypatch.setattr(Searcher, "best", best)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(search, leaves)) == expected
