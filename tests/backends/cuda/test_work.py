"""The work that the CUDA back end asks for, as far as it can be counted without a GPU."""

import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor, SplitFinder
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.grow import trees
from gpuforest.backends.cuda.runtime.layout import BLOCK, CHUNK, GROUP, PACKED, TILE, blocks
from gpuforest.core.constants import SMALL_NODE

each_task = pytest.mark.parametrize("n_classes", [0, 2, 5])


def make_table(n_rows, n_classes=0, n_features=4):
    """A table whose best cuts lie near the middle, so that trees are balanced."""
    X = np.random.default_rng(0).random((n_rows, n_features), np.float32)
    y = X.sum(axis=1, dtype=np.float64)
    return X, y.argsort().argsort() * n_classes // n_rows if n_classes else y


def make_forest(n_classes=0, **options):
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    return kind(**{"n_estimators": 2, "device": "cuda", "random_state": 0, "n_jobs": 1} | options)


def cost_of_fit(emulator, n_rows, n_classes, **options):
    emulator.reset()
    make_forest(n_classes, **options).fit(*make_table(n_rows, n_classes))
    return np.array([emulator.waits, emulator.launches.total()])


@each_task
def test_more_trees_and_rows_cost_no_more_waits_or_launches(emulator, n_classes):
    few = cost_of_fit(emulator, 4000, n_classes, max_depth=2, n_estimators=1)
    assert (cost_of_fit(emulator, 4000, n_classes, max_depth=2, n_estimators=12) == few).all()
    assert (cost_of_fit(emulator, 16000, n_classes, max_depth=2, n_estimators=1) == few).all()


@each_task
def test_a_level_costs_one_wait_and_few_launches_however_many_nodes_it_has(emulator, n_classes):
    costs = [cost_of_fit(emulator, 8000, n_classes, max_depth=depth) for depth in range(1, 5)]
    waits, launches = np.diff(costs, axis=0).T
    assert waits.tolist() == [1, 1, 1]
    assert launches.max() <= 9


def test_each_batch_of_trees_costs_the_same(emulator, monkeypatch):
    monkeypatch.setattr(trees, "MAX_BATCH_ROWS", 3 * 2000)
    costs = [cost_of_fit(emulator, 2000, 0, max_depth=2, n_estimators=n) for n in (3, 6, 9)]
    first, second = np.diff(costs, axis=0)
    assert emulator.launches["open_roots"] == 3
    assert (first == second).all()


@each_task
def test_small_subtrees_grow_in_one_launch_with_no_histogram(emulator, n_classes):
    stumps = cost_of_fit(emulator, SMALL_NODE, n_classes, max_depth=1, bootstrap=False)
    assert (cost_of_fit(emulator, SMALL_NODE, n_classes, bootstrap=False) == stumps).all()
    assert emulator.blocks["grow_small"] == 2
    assert not emulator.launches.keys() & {"add_chunks", "search_groups", "choose_splits"}


def test_the_small_nodes_of_all_levels_share_one_launch(emulator):
    make_forest().fit(*make_table(6000))
    assert emulator.launches["grow_small"] == 1 < emulator.launches["split_nodes"]


def test_leaves_of_one_row_come_down_without_counts_and_variances(emulator):
    X, y = make_table(2000, n_features=1)
    make_forest(n_estimators=1, max_depth=1, bootstrap=False).fit(X, y)
    fixed = emulator.bytes_down
    emulator.reset()
    make_forest(n_estimators=1, bootstrap=False).fit(X, y)
    assert 31 < (emulator.bytes_down - fixed) / len(X) < 33


def test_a_batch_comes_down_while_the_next_grows(emulator, monkeypatch):
    def copy_out_aside(*arguments):
        overlaps.append(has_begun.wait(timeout=30))
        return emulator.copy_out_aside(*arguments)

    def launch(index, source, name, *rest):
        emulator.launch(index, source, name, *rest)
        if emulator.launches["open_roots"] == 2:
            has_begun.set()

    has_begun, overlaps = threading.Event(), []
    monkeypatch.setattr(trees, "MAX_BATCH_ROWS", 1)
    monkeypatch.setattr(driver, "copy_out_aside", copy_out_aside)
    monkeypatch.setattr(driver, "launch", launch)
    make_forest(max_depth=2).fit(*make_table(500))
    assert overlaps and all(overlaps)


def test_only_large_nodes_get_histograms(emulator):
    forest = make_forest().fit(*make_table(2500, n_features=9))
    sizes = np.concatenate([tree.tree_.n_node_samples for tree in forest.estimators_])
    n_large = np.count_nonzero(sizes > SMALL_NODE)
    assert emulator.blocks["search_groups"] == n_large * blocks(9, GROUP[PACKED]) > 0


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("options", [{"oob_score": True}, {"max_leaf_nodes": 2}])
def test_the_table_is_uploaded_once_and_never_comes_back(emulator, monkeypatch, options):
    monkeypatch.setattr(trees, "MAX_BATCH_ROWS", 1)
    X, y = make_table(40_000, n_features=48)
    make_forest(max_depth=2, max_features=2, max_samples=500, **options).fit(X, y)
    assert emulator.launches["open_roots"] >= 2
    assert X.nbytes < emulator.bytes_up < 1.2 * X.nbytes
    assert emulator.bytes_down < 0.1 * X.nbytes


def test_a_search_of_device_arrays_moves_no_rows(emulator):
    X, y = map(emulator.to_device, make_table(60_000))
    finder = SplitFinder(X, device="cuda")
    assert emulator.bytes_up < X.nbytes / 4
    emulator.reset()
    finder.best_split(y)
    assert emulator.bytes_up + emulator.bytes_down < 2000
    assert emulator.blocks["add_partition_chunks"] == blocks(60_000, CHUNK)


def test_a_search_of_many_nodes_costs_no_more_waits_or_launches(emulator):
    X, y = make_table(3000)
    finder, costs = SplitFinder(X, device="cuda"), []
    for n_nodes in (2, 60):
        emulator.reset()
        finder.best_splits(y, np.arange(3000) % n_nodes)
        costs.append((emulator.waits, emulator.launches))
    assert costs[0] == costs[1]


def count_lines(action):
    """How many lines of the package's Python run. A first run fills the caches."""
    package, n_lines = str(Path(gpuforest.__file__).parent), 0

    def trace(frame, event, _):
        nonlocal n_lines
        n_lines += event == "line"
        return trace if frame.f_code.co_filename.startswith(package) else None

    action()
    former = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(former)
    return n_lines


@each_task
def test_no_python_runs_for_each_row_or_node(emulator, n_classes):
    def lines(n_rows, max_depth):
        X, y = make_table(n_rows, n_classes)
        forest = make_forest(n_classes, max_depth=max_depth)
        return count_lines(lambda: forest.fit(X, y).predict(X))

    assert lines(4000, 2) == lines(12000, 2) > 0
    assert lines(SMALL_NODE, 1) == lines(SMALL_NODE, SMALL_NODE)


@pytest.mark.parametrize("max_bins", [255, None])
def test_no_call_returns_while_a_kernel_could_still_read_its_input(emulator, max_bins):
    X, y = map(emulator.to_device, make_table(300, 2))
    forest = make_forest(2)
    for call in (
        lambda X: SplitFinder(X, max_bins=max_bins),
        lambda X: forest.fit(X, y),
        forest.predict_proba,
        forest.predict,
        forest.apply,
    ):
        emulator.reset()
        call(X)
        assert emulator.launches and not emulator.is_busy


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("home", [None, 0, 1])
def test_work_for_the_second_gpu_leaves_the_first_alone(emulator, monkeypatch, home):
    X, y = make_table(600, 5)
    expected = make_forest(5, device="cpu").fit(X, y).predict_proba(X)
    table = X if home is None else emulator.to_device(X, home)
    used, allocate = set(), driver.allocate
    monkeypatch.setattr(driver, "allocate", lambda at, n: used.add(at) or allocate(at, n))
    forest = make_forest(5, device="cuda:1", oob_score=True).fit(table, y)
    assert np.array_equal(forest.predict_proba(X), expected)
    assert (used, forest.device_) == ({1}, "cuda:1")


def test_a_sorted_search_gives_each_tile_a_block(emulator):
    X, y = make_table(3 * TILE + 1, n_features=1)
    SplitFinder(X, max_bins=None, device="cuda").best_split(y)
    assert emulator.blocks["search_sorted"] == 4


def test_ties_between_the_tiles_of_a_sorted_search_go_to_the_first_feature(cuda):
    x = np.arange(3.0 * TILE)
    finder = SplitFinder(np.column_stack([x, -x]), max_bins=None, device=cuda)
    for y, left_max in [(x >= 2.5 * TILE, 2.5 * TILE - 1), (np.ones(len(x)), 0)]:
        split = finder.best_split(y)
        assert (split.feature, split.left_max) == (0, left_max)


def test_a_sorted_search_of_more_tiles_than_a_block_has_threads(cuda):
    n_rows = (BLOCK + 2) * TILE
    x = np.random.default_rng(0).permutation(n_rows).astype(np.float32)
    y = x >= n_rows - 1000
    x[x < 10] = np.nan
    split = SplitFinder(x, max_bins=None, device=cuda).best_split(y)
    assert (split.left_max, split.n_right, split.missing_left) == (n_rows - 1001, 1000, True)
