"""The back ends return the same bits, and their trees take the oracle's cuts."""

import dataclasses

import numpy as np
import pytest

from gpuforest import SplitFinder
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cpu.data import bins_by_column
from gpuforest.backends.cpu.split import subtraction
from gpuforest.backends.cuda.backend import CudaBackend
from gpuforest.backends.cuda.runtime.layout import BLOCK, CHUNK, TILE
from gpuforest.backends.protocol import Rules, Targets
from gpuforest.backends.sampling import random_choices
from gpuforest.core.constants import MAX_ROWS, SMALL_NODE
from gpuforest.core.criteria import CRITERIA
from gpuforest.model.tree import Forest
from tests.support import oracle

EDGES = [1, 2, 31, 32, 33, 63, 64, SMALL_NODE, BLOCK, BLOCK + 1, TILE, TILE + 1]
TASKS = [
    ("squared_error", 0),
    ("std", 0),
    ("poisson", 0),
    ("gini", 2),
    ("gini", 5),
    ("entropy", 40),
]
each_task = pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
# Planted faults: rules under which a tree has leaves where the oracle expects splits.
EARLY_STOPS = {
    "no split at all": {"min_samples_split": 10**6},
    "no split of small nodes": {"min_samples_split": 16},
}
each_early_stop = pytest.mark.parametrize("fault", EARLY_STOPS.values(), ids=EARLY_STOPS)


def mostly_slow(tasks):
    """For a rarer search, which compiles anew for each criterion: only the defaults are quick."""
    marks = {"squared_error": (), "gini": ()}
    cases = [pytest.param(*task, marks=marks.get(task[0], pytest.mark.slow)) for task in tasks]
    return pytest.mark.parametrize(("criterion", "n_classes"), cases)


def make_job(seed, n_rows, criterion, n_classes, **rules):
    """A seeded table with seeded settings."""
    rng = np.random.default_rng(seed)
    X = oracle.awkward_table(rng, n_rows, int(rng.choice([1, 3, 7, 10])), ("f4", "f8")[seed % 2])
    y = oracle.signal(rng, X)
    if n_classes:
        y = (y.argsort().argsort() * n_classes // n_rows).astype(float)
    elif seed % 3 == 0:
        y[0] = 1e15
    if criterion == "poisson":
        y = np.maximum(np.round(y, seed % 2), 0)
    weights = rng.lognormal(0, 3, n_rows) * (np.arange(n_rows) % 7 != 6)
    n_draws = max(1, n_rows // int(rng.choice([1, 1, 20])))
    targets = [
        Targets(y, n_classes),
        Targets(y, n_classes, weights=weights),
        Targets(
            y, n_classes, random_choices.bootstrap(n_rows, n_draws, None), balance=n_classes > 2
        ),
        Targets(y, n_classes, random_choices.bootstrap(n_rows, n_draws, np.sqrt(weights))),
    ][rng.integers(4)]
    settings = Rules(
        CRITERIA[criterion],
        max_features=int(rng.choice([1, X.shape[1], rng.integers(X.shape[1]) + 1])),
        max_depth=int(rng.choice([MAX_ROWS, MAX_ROWS, 5])),
        min_samples_split=int(rng.choice([2, 2, 9])),
        min_samples_leaf=int(rng.choice([1, 1, 4])),
        min_weight_leaf=float(rng.choice([0, 0, 3])),
    )
    return X, targets, settings._replace(**rules), int(rng.choice([255, 255, 4]))


def run(backend, X, targets, rules, max_bins, n_trees=2):
    """Everything that a back end makes of a job, as bytes."""
    table, seeds = (
        backend.quantize(X, max_bins),
        random_choices.tree_seeds(0, 0, n_trees),
    )
    trees = backend.grow(table, targets, rules, seeds, keep=len(X) % 2 == 0)
    forest = Forest(trees, X.shape[1], targets.n_classes)
    bins = table.bins if backend.name == "cpu" else backend.gpu.download(table.bins)
    bins = bins.reshape(len(X), -1)[:, : X.shape[1]]  # A GPU pads each row.
    made = {"bins": bins, "low": table.low, "high": table.high}
    for index, tree in enumerate(forest.trees):
        made |= {f"{name} {index}": array for name, array in tree.arrays._asdict().items()}
    predictor = backend.load(forest)
    made |= {"predictions": predictor.predict(X), "leaves": predictor.apply(X)}
    made["each tree"] = predictor.predict_trees(X[:70])
    if targets.bootstrap:
        made["out of bag"] = predictor.out_of_bag(table.values, targets.bootstrap, seeds)
    return {name: (array.dtype, array.tobytes()) for name, array in made.items()}


def differences(job, backend=None, n_trees=2):
    ours = run(CpuBackend(1), *job, n_trees)
    theirs = run(backend or CudaBackend(0, 1), *job, n_trees)
    return [name for name in ours if ours[name] != theirs[name]]


@each_task
def test_forests_are_equal_around_a_warp_a_block_and_a_tile(cuda, criterion, n_classes):
    for seed, n_rows in enumerate([*EDGES, 700, 800, 900, 1000], 100 * n_classes):
        assert not differences(make_job(seed, n_rows, criterion, n_classes)), (seed, n_rows)


@each_task
@pytest.mark.parametrize("n_rows", [CHUNK + 1, 2 * CHUNK + 77])
def test_forests_are_equal_where_blocks_share_a_node(cuda, criterion, n_classes, n_rows):
    X, targets, rules, max_bins = make_job(n_rows % 9, n_rows, criterion, n_classes, max_depth=4)
    assert not differences((X, targets._replace(bootstrap=None, balance=False), rules, max_bins))


@each_task
def test_bins_by_column_give_the_same_forests(monkeypatch, criterion, n_classes):
    copies, transposed = [], bins_by_column.transposed
    monkeypatch.setattr(bins_by_column, "transposed", lambda *a: copies.append(a) or transposed(*a))
    for seed, max_features in enumerate([1, 2, 3, 5, 11, 40]):
        X, targets, rules, max_bins = make_job(seed, 9000, criterion, n_classes, max_depth=9)
        X = np.column_stack([X, oracle.awkward_table(np.random.default_rng(seed), 9000, 80, "f4")])
        job = X, targets, rules._replace(max_features=max_features), max_bins
        monkeypatch.setattr(bins_by_column, "_LEAST_VALUES", X.size + 1)
        by_rows = run(CpuBackend(1), *job, n_trees=5)
        monkeypatch.setattr(bins_by_column, "_LEAST_VALUES", X.size)
        assert run(CpuBackend(2), *job, n_trees=5) == by_rows, seed
    assert len(copies) >= 3


@pytest.mark.parametrize("n_threads", [1, 2])
def test_a_path_that_takes_the_slots_of_waiting_nodes_gives_the_same_tree(monkeypatch, n_threads):
    X = np.random.default_rng(0).random((20_000, 3))
    y = np.exp(30 * X[:, 0]) * (1 + X[:, 1])  # Large nodes wait on the right of a long path.
    job = X, Targets(y, 0), Rules(CRITERIA["squared_error"], 3, MAX_ROWS, 100, 1, 0.0), 255
    slot_bytes, found = 8 * 3 * subtraction.STRIDE * 2, []
    for n_slots in 0, 3, 4, 64:
        monkeypatch.setattr(subtraction, "_CACHE_BYTES", n_slots * slot_bytes)
        found.append(run(CpuBackend(n_threads), *job, n_trees=1))
    assert all(each == found[0] for each in found)


@pytest.mark.parametrize("n_classes", [8, 9, 16, 17, 64, 65])
def test_forests_are_equal_where_the_cpu_changes_how_it_counts_classes(cuda, n_classes):
    for seed, n_draws in enumerate([1200, 2**15 - 1, 2**15]):
        X, targets, rules, max_bins = make_job(seed + 2, 1200, "gini", n_classes, max_depth=7)
        targets = Targets(targets.y, n_classes, random_choices.bootstrap(1200, n_draws, None))
        assert not differences((X, targets, rules, max_bins), n_trees=1), n_draws


@pytest.mark.parametrize("n_classes", [0, 2])
def test_forests_are_equal_where_draws_outgrow_a_shared_cell(cuda, n_classes):
    X, targets, _, _ = make_job(4, CHUNK + 500, "gini", n_classes)
    X = np.column_stack([np.ones((len(X), 3), X.dtype), X[:, :1]])  # So that nodes draw on.
    weights = np.where(np.arange(len(X)) % 1000, 1.0, 500.0)
    draws = random_choices.bootstrap(len(X), 20 * len(X), weights)
    for max_features in (1, 4):
        rules = Rules(
            CRITERIA["gini" if n_classes else "squared_error"], max_features, 3, 2, 1, 0.0
        )
        assert not differences((X, Targets(targets.y, n_classes, draws), rules, 2))


def test_forests_are_equal_where_small_nodes_overflow_their_list(emulator):
    x = np.arange(600.0)  # Each cut takes a pair of rows off the end.
    y = 4.0 ** (x // 2 - 150) * (1 + x % 2 / 100)
    rules = Rules(CRITERIA["squared_error"], 1, 60, 2, 1, 0.0)
    assert not differences((x[:, None], Targets(y, 0), rules, 255), n_trees=1)
    assert emulator.launches["grow_small"] > 1


@pytest.mark.slow
@each_task
def test_forests_are_equal_on_many_more_jobs(cuda, criterion, n_classes):
    for seed in range(1000, 1100):
        n_rows = int(np.random.default_rng(seed).choice([200, 600, 1500, 5000]))
        assert not differences(make_job(seed, n_rows, criterion, n_classes)), seed


@pytest.mark.parametrize("schedule", range(1, 4))
def test_the_order_of_blocks_and_threads_does_not_matter(emulator, schedule):
    emulator.shuffle(schedule)
    for task in TASKS:
        assert not differences(make_job(schedule, 600, *task))


@each_task
@pytest.mark.parametrize("n_threads", [2, 5])
def test_the_number_of_threads_does_not_matter(criterion, n_classes, n_threads):
    for seed in range(4):
        job = make_job(seed, 30_000, criterion, n_classes)
        assert not differences(job, CpuBackend(n_threads), n_trees=n_threads + 1), seed


@pytest.mark.parametrize("criterion", ["squared_error", "std"])
@pytest.mark.parametrize("max_bins", [255, 300, None])
def test_splits_and_scores_are_equal(cuda, criterion, max_bins):
    for n_rows in [*EDGES[::2], CHUNK + TILE + 1]:
        rng = np.random.default_rng(n_rows)
        X = oracle.awkward_table(rng, n_rows, 9, np.float32)
        y, nodes = oracle.signal(rng, X), rng.choice([0] * 40 + [1, 2], n_rows)
        options = {
            "criterion": criterion,
            "sample_weight": rng.random(n_rows) if n_rows % 2 else None,
        }
        results = []
        for device in ("cpu", cuda):
            finder = SplitFinder(X, max_bins=max_bins, device=device)
            scores = finder.score_thresholds(y, **options)
            arrays = [getattr(scores, field.name) for field in dataclasses.fields(scores)[:-1]]
            splits = finder.best_splits(y, nodes, **options), finder.best_split(y)
            results.append((repr(splits), [array.tobytes() for array in arrays]))
        assert results[0] == results[1], n_rows


@each_task
@pytest.mark.parametrize("is_weighted", [False, True])
def test_every_node_of_a_tree_takes_the_oracles_split(device, criterion, n_classes, is_weighted):
    check_tree(device, criterion, n_classes, is_weighted)


@each_task
@each_early_stop
def test_the_oracle_notices_a_tree_that_stops_early(criterion, n_classes, fault):
    with pytest.raises(AssertionError, match="had an allowed split"):
        check_tree("cpu", criterion, n_classes, False, **fault)


def check_tree(device, criterion, n_classes, is_weighted, **fault):
    """Compare every node of a tree with the oracle. `fault` changes the rules behind its back."""
    rng = np.random.default_rng(n_classes)
    X = oracle.awkward_table(rng, 400, 5)
    X[:, [0, 2]] = np.round(np.clip(X[:, [0, 2]], -9, 9), 1)  # Few enough values to be exact.
    y, w = oracle.signal(rng, X), rng.uniform(0.1, 5, 400) if is_weighted else np.ones(400)
    y = (y.argsort().argsort() * n_classes // 400).astype(float) if n_classes else y
    y = np.maximum(y, 0) if criterion == "poisson" else y
    backend = CpuBackend(1) if device == "cpu" else CudaBackend(0, 1)
    targets = Targets(y, n_classes, weights=w if is_weighted else None)
    rules = Rules(CRITERIA[criterion], 5, 7, 2, 3, 0.0)
    table, seeds = backend.quantize(X, 255), random_choices.tree_seeds(0, 0, 1)
    (tree,) = backend.grow(table, targets, rules._replace(**fault), seeds)
    nodes = zip(oracle.walk(tree, X, np.arange(400)), oracle.depths(tree), strict=True)
    tree = tree.arrays
    for (rows, left), depth in nodes:
        own_y, own_w = y[rows], w[rows]
        splits = oracle.candidates(X[rows], own_y, own_w, criterion, rules.min_samples_leaf)
        if isinstance(left, int):
            oracle.check_leaf(own_y, depth == rules.max_depth, splits)
            assert (tree.n_rows[left], tree.weight[left]) == pytest.approx((len(rows), own_w.sum()))
            if n_classes:
                shares, items = np.bincount(own_y.astype(int), own_w), slice(*tree.first[left:][:2])
                assert tree.label[items].tolist() == np.flatnonzero(shares).tolist()
                assert tree.value[items] == pytest.approx(shares[shares > 0] / own_w.sum())
            else:
                assert tree.value[left] == pytest.approx(np.average(own_y, weights=own_w))
                by = "squared_error" if criterion == "std" else criterion
                spread = oracle.error(own_y, own_w, by) / own_w.sum()
                assert tree.variance[left] == pytest.approx(spread)
            continue
        lowest = min(split.score for split in splits)
        score = sum(oracle.error(own_y[side], own_w[side], criterion) for side in (left, ~left))
        assert score <= lowest + 1e-6 * oracle.error(own_y, own_w, criterion)


def test_weighted_draws_follow_the_weights():
    weights = np.array([0, 1, 2, 0, 5, 1e-30, 0])
    rows = random_choices.draw_rows(random_choices.bootstrap(7, 80_000, weights), np.uint64(1))
    np.testing.assert_allclose(np.bincount(rows, minlength=7), weights * 10_000, 0.03, 1e-9)
