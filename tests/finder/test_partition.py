"""A whole learner on the split finder: against the oracle, across back ends, and misused."""

import pickle
import tracemalloc
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import gpuforest
from gpuforest import SplitFinder
from gpuforest.backends.cpu.finder import partition_rows as cpu_rows
from gpuforest.backends.cuda.finder import partition_rows as cuda_rows
from gpuforest.finder import histogram_cache
from tests.support import oracle

CRITERIA = "squared_error", "std", "poisson", "newton", "gini", "entropy"
each_criterion = pytest.mark.parametrize("criterion", CRITERIA)
both_modes = pytest.mark.parametrize("max_bins", [255, None])


class Job(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    w: np.ndarray | None
    rows: np.ndarray | None
    criterion: str
    l2: float

    def start(self, **settings):
        finder = SplitFinder(self.X, **settings)
        options = {"rows": self.rows, "sample_weight": self.w, "l2": self.l2}
        return finder, finder.partition(self.y, criterion=self.criterion, **options)

    @property
    def weights(self):
        return np.ones(len(self.y)) if self.w is None else self.w

    @property
    def chosen_rows(self):
        rows = np.arange(len(self.y)) if self.rows is None else self.rows
        return rows if self.criterion == "newton" else rows[self.weights[rows] > 0]

    def value(self, rows):
        n_classes = len(np.unique(self.y))
        return oracle.value(self.y[rows], self.weights[rows], self.criterion, self.l2, n_classes)

    def error(self, rows):
        return oracle.error(self.y[rows], self.weights[rows], self.criterion, self.l2)


def make_job(seed, n_rows, criterion, n_features=6):
    rng = np.random.default_rng(seed)
    X = oracle.awkward_table(rng, n_rows, n_features, rng.choice([np.float32, np.float64]))
    y = oracle.signal(rng, X)
    if criterion in ("gini", "entropy"):
        y = y.argsort().argsort() * rng.choice([2, 3, 11]) // n_rows
    elif criterion == "poisson":
        y = rng.poisson(np.exp(y / 2)) * 10.0 ** rng.integers(-5, 5)
    w = rng.lognormal(0, 1.5, n_rows) * (rng.random(n_rows) < 0.85) if seed % 2 else None
    rows = rng.integers(0, n_rows, n_rows) if seed % 3 == 1 else None
    return Job(X, y, w, rows, criterion, float(seed % 4 // 2) * (criterion == "newton"))


def assert_is_best(job, rows, split, features, limits):
    least, lightest = limits.values()
    X, y, w = job.X[rows][:, features], job.y[rows], job.weights[rows]
    splits = list(oracle.candidates(X, y, w, job.criterion, least, job.l2, lightest))
    assert (split is not None) == bool(splits)
    if not splits:
        return
    lowest, before = min(candidate.score for candidate in splits), job.error(rows)
    slack = 1e-6 * (abs(before) + abs(lowest)) + 1e-12
    left = oracle.goes_left(job.X[rows, split.feature], split.threshold, split.missing_left)
    assert features[split.feature]
    assert job.error(rows[left]) + job.error(rows[~left]) <= lowest + slack
    assert (split.score, split.gain) == pytest.approx((lowest, before - lowest), abs=slack)
    assert (split.n_left, split.n_right) == (left.sum(), (~left).sum())
    assert (split.weight_left, split.weight_right) == pytest.approx((w[left].sum(), w[~left].sum()))
    for found, side in (split.value_left, left), (split.value_right, ~left):
        np.testing.assert_allclose(found, job.value(rows[side]), rtol=1e-9, atol=1e-12)


def grow(part, rng, n_features, is_best_first, n_steps, limits, on_search=lambda *_: None):
    """Depth-wise with a mask for each node, or best first. Yields splits and their children."""
    waiting, newest = [], np.array([0])
    for _ in range(n_steps):
        mask = rng.random((len(newest), n_features)) < (
            1 if is_best_first else rng.choice([0.3, 0.8])
        )
        splits = part.best_splits(features=mask, **limits)
        on_search(newest, mask, splits)
        if is_best_first:
            waiting += [splits[[i]] for i in range(len(splits))]
            waiting.sort(key=lambda one: one.gain[0])
            splits = waiting.pop() if waiting else splits
        newest = part.split(splits).ravel()
        yield splits, newest.reshape(-1, 2)


@each_criterion
@both_modes
def test_every_node_of_a_tree_is_the_oracles(device, criterion, max_bins, monkeypatch):
    for rows_class in cpu_rows.CpuRows, cuda_rows.CudaRows:
        monkeypatch.setattr(rows_class, "least_cached", 8)
    for seed in range(8 if device == "cpu" else 2):
        check_tree(make_job(seed, 70, criterion), seed, max_bins=max_bins, device=device)


def check_tree(job, seed, **settings):
    (finder, part), rows_of = job.start(**settings), {0: job.chosen_rows}
    limits = {"min_samples_leaf": 1 + seed % 3, "min_weight_leaf": 2.5 * (seed % 5 == 0)}

    def check(nodes, mask, splits):
        found = dict(zip(splits.node.tolist(), splits, strict=True))
        for node, features in zip(nodes.tolist(), mask, strict=True):
            assert_is_best(job, rows_of[node], found.get(node), features, limits)

    rng, is_best_first = np.random.default_rng(seed), seed % 4 in (1, 2)
    for splits, children in grow(part, rng, 6, is_best_first, 4 + 2 * is_best_first, limits, check):
        for node, split, (left, right) in zip(splits.node, splits, children, strict=True):
            rows = rows_of.pop(node)
            goes_left = finder.goes_left(split, job.X[rows])
            rows_of[left], rows_of[right] = rows[goes_left], rows[~goes_left]
    leaves, values, tree = np.full(len(job.y), -1), part.predict(), part.to_tree()
    for node, rows in rows_of.items():
        leaves[rows] = node
        np.testing.assert_allclose(values[rows[0]], job.value(rows), rtol=1e-9, atol=1e-12)
    np.testing.assert_array_equal(part.leaves(), leaves)
    assert np.isnan(values[leaves < 0]).all()
    predict = getattr(tree, "predict_proba", tree.predict)
    np.testing.assert_array_equal(predict(job.X)[leaves >= 0], values[leaves >= 0])


@each_criterion
@both_modes
def test_single_calls_take_every_criterion(device, criterion, max_bins):
    for seed in 2, 3:
        job = make_job(seed, 60, criterion)
        finder, nodes = SplitFinder(job.X, max_bins=max_bins, device=device), np.arange(60) % 3 - 1
        options = {"criterion": criterion, "sample_weight": job.w, "l2": job.l2}
        limits = {"min_samples_leaf": 2, "min_weight_leaf": 2.5}
        for node, split in enumerate(finder.best_splits(job.y, nodes, **options, **limits)):
            rows = job.chosen_rows[nodes[job.chosen_rows] == node]
            assert_is_best(job, rows, split, np.ones(6, bool), limits)
        scores, rows = finder.score_thresholds(job.y, **options), job.chosen_rows
        splits = list(
            oracle.candidates(job.X[rows], job.y[rows], job.weights[rows], criterion, 1, job.l2)
        )
        found, expected = (
            scores.score[scores.score < np.inf],
            [candidate.score for candidate in splits],
        )
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def outcome(job, is_best_first, n_steps=4, **settings):
    _, part = job.start(**settings)
    steps = grow(part, np.random.default_rng(0), job.X.shape[1], is_best_first, n_steps, {})
    return (
        [repr(list(splits)) for splits, _ in steps],
        part.predict().tobytes(),
        part.leaves().tobytes(),
    )


@each_criterion
@pytest.mark.parametrize(("max_bins", "n_rows"), [(255, 21_000), (None, 2500)])
def test_a_gpu_gives_the_bits_of_the_cpu(cuda, criterion, max_bins, n_rows):
    job, is_best_first = make_job(CRITERIA.index(criterion), n_rows, criterion), criterion < "h"
    expected = outcome(job, is_best_first, 3, max_bins=max_bins, device="cpu")
    assert outcome(job, is_best_first, 3, max_bins=max_bins, device=cuda) == expected


@pytest.mark.parametrize("criterion", ["squared_error", "newton", "gini"])
@pytest.mark.parametrize("is_best_first", [False, True])
def test_threads_and_the_histogram_cache_change_nothing(criterion, is_best_first, monkeypatch):
    job = make_job(1, 120_000, criterion, 70 if criterion == "newton" else 7)
    expected = outcome(job, is_best_first, 7, device="cpu", n_jobs=1)
    for n_jobs, n_slots in (2, 0), (3, 2), (7, 100):
        monkeypatch.setattr(histogram_cache, "count_slots", lambda *_, n=n_slots: n)
        assert outcome(job, is_best_first, 7, device="cpu", n_jobs=n_jobs) == expected


def test_nodes_may_be_searched_in_any_order_and_again():
    job = make_job(3, 20_000, "newton")
    (_, plain), (_, odd) = job.start(device="cpu"), job.start(device="cpu")
    for depth in range(5):
        expected = plain.best_splits()
        for node in expected.node[:: 1 if depth % 2 else -1]:
            assert repr(odd.best_splits([node])[0]) == repr(expected[expected.node == node][0])
            odd.predict()
        odd.best_splits(features=[0, 1] if depth == 2 else None, min_samples_leaf=900)
        assert np.array_equal(plain.split(expected), odd.split(odd.best_splits()))
    assert np.array_equal(plain.predict(), odd.predict())


@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "newton"])
def test_an_outlier_costs_no_other_leaf_its_precision(device, criterion):
    x = np.arange(200.0)
    y = np.where(x < 199, 1e-9 * (1 + (x >= 50) + 2 * (x >= 120)), 1e30)
    part = SplitFinder(x, device=device).partition(y, criterion=criterion)
    for _ in range(5):
        splits = part.best_splits()
        part.split(splits[splits.gain > 0])
    np.testing.assert_allclose(part.predict(), -y if criterion == "newton" else y, rtol=1e-14)
    assert part.n_nodes == 7  # Pure nodes gain exactly nothing.


@pytest.mark.parametrize("l2", [0.0, 1.0])
def test_hessians_may_reach_zero(device, l2):
    finder, y = SplitFinder(np.arange(6), device=device), np.array([1.0, 1, 1, -2, -2, -2])
    for hessians in np.zeros(6), np.array([0, 0, 0, 1, 1, 1e-300]):
        part = finder.partition(y, sample_weight=hessians, criterion="newton", l2=l2)
        job = Job(np.arange(6.0)[:, None], y, hessians, None, "newton", l2)
        splits = part.best_splits(min_samples_leaf=3)
        assert_is_best(job, np.arange(6), splits[0], np.ones(1, bool), {"rows": 3, "weight": 0})
        part.split(splits)
        assert part.predict()[0] == -3 * l2
        assert np.isfinite(part.to_tree().feature_importances_).all()


def frame_of(n_rows, seed):
    rng = np.random.default_rng(seed)
    hours = pd.to_timedelta(rng.integers(0, 90, n_rows), "h")
    frame = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Rome", "Lima", None], n_rows),
            "when": pd.Timestamp("2026-03-01", tz="Europe/Oslo") + hours,
            "wait": hours[::-1],
            "id": 2**60 + rng.integers(0, 50, n_rows),
            "price": rng.integers(0, 40, n_rows) / 100,
        }
    )
    return frame.mask(np.c_[np.zeros((n_rows, 4), bool), rng.random(n_rows) < 0.1])


@pytest.mark.parametrize("criterion", ["newton", "poisson", "entropy"])
def test_a_tree_takes_raw_tables_and_routes_new_rows_as_the_splits_do(criterion, tmp_path):
    X, new = frame_of(150, 0), frame_of(900, 1)
    y = np.random.default_rng(2).integers(0, 3, len(X))
    finder, nodes = SplitFinder(X), np.zeros(len(new), int)
    part = finder.partition(
        np.array(["a", "b", "c"])[y] if criterion == "entropy" else y, criterion=criterion
    )
    values, used = {}, set()
    for _ in range(6):
        splits = part.best_splits()
        for node, split, (left, right) in zip(splits.node, splits, part.split(splits), strict=True):
            nodes[nodes == node] = np.where(finder.goes_left(split, new), left, right)[
                nodes == node
            ]
            values[left], values[right] = split.value_left, split.value_right
            used.add(split.feature)
    assert len(used) == 5
    part.to_tree().save(tmp_path / "tree")
    tree = pickle.loads(pickle.dumps(gpuforest.load(tmp_path / "tree")))
    predict = getattr(tree, "predict_proba", tree.predict)
    np.testing.assert_allclose(predict(new), [values[node] for node in nodes], atol=1e-12)
    np.testing.assert_array_equal(predict(X), part.predict())
    bias, contributions = tree.predict_contributions(new)
    np.testing.assert_allclose(bias + contributions.sum(axis=1), predict(new), atol=1e-12)
    assert tree.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("criterion", ["squared_error", "std", "poisson", "gini"])
def test_a_tree_has_the_statistics_of_a_fitted_one(criterion):
    rng = np.random.default_rng(0)
    X, w = rng.random((200, 3)), rng.random(200)
    y = np.digitize(X @ [1, 2, 3], [2, 3, 4]) if criterion == "gini" else X @ [1, 2, 3]
    part = SplitFinder(X).partition(y, criterion=criterion, sample_weight=w)
    for _ in range(2):
        part.split(part.best_splits())
    tree = part.to_tree()
    expected = type(tree)(criterion=criterion, max_depth=2).fit(X, y, w)
    for name in "feature", "impurity", "value", "n_node_samples", "weighted_n_node_samples":
        np.testing.assert_allclose(
            getattr(tree.tree_, name), getattr(expected.tree_, name), atol=1e-12
        )


def test_splits_are_columns():
    part = SplitFinder(pd.DataFrame({"=x": range(8)})).partition(list("aabbccdd"), criterion="gini")
    part.split(part.best_splits(min_samples_leaf=4))
    splits = part.best_splits()
    assert (splits.node.tolist(), splits[::-1].node.tolist()) == ([1, 2], [2, 1])
    assert splits[-1] == splits[splits.threshold > 3][0] == list(splits)[1]
    assert splits.value_left.tolist() == [[1, 0, 0, 0], [0, 0, 1, 0]]
    assert splits.to_frame()[["name", "value_right"]].iloc[0].tolist() == ["=x", (0, 1, 0, 0)]
    with pytest.raises(ValueError, match="read-only"):
        splits.threshold[0] = 0
    assert part.split(splits[:0]).shape == (0, 2)
    assert len(part.best_splits()) == len(part.best_splits([])) == len(splits[[]].to_frame()) == 0
    assert part.split(splits).tolist() == [[3, 4], [5, 6]]


def test_a_split_takes_one_split_or_a_list():
    finder, y = SplitFinder(np.arange(16)), np.arange(16.0)
    part, plain = finder.partition(y), finder.partition(y)
    assert part.split(part.best_splits()[0]).tolist() == [[1, 2]]
    first, second = splits = part.best_splits()
    assert part.split([]).shape == (0, 2)
    assert len(part.best_splits()) == 0
    assert part.split([first, splits[1:]]).tolist() == [[3, 4], [5, 6]]
    assert second == pickle.loads(pickle.dumps(second)) == splits[1]
    for _ in range(2):
        plain.split(plain.best_splits())
    assert np.array_equal(part.predict(), plain.predict())


@pytest.mark.parametrize("l2", [0.0, 0.3])
def test_a_newton_gain_that_is_only_rounding_is_zero(device, l2):
    rng = np.random.default_rng(0)
    X, hessians = rng.integers(0, 50, (700, 3)), rng.random(700)
    finder, options = SplitFinder(X, device=device), {"criterion": "newton", "l2": l2}
    for w in None, np.full(700, 0.3), hessians, hessians * (X[:, 0] > 9):
        y = 0.1 * (np.ones(700) if w is None else w)
        gain = finder.best_split(y, sample_weight=w, **options).gain
        assert gain < 0 if l2 and (w is None or w.all()) else gain == 0
    slight = finder.best_split(0.1 + 1e-12 * (X[:, 1] > 20), criterion="newton")
    assert (slight.feature, slight.threshold, slight.gain > 0) == (1, 20.5, True)


def test_a_tree_of_huge_newton_steps_is_saved_unless_they_overflow(tmp_path):
    def grown(hessian):
        finder = SplitFinder([[0], [1]])
        part = finder.partition([1.0, -1], sample_weight=[hessian, 1], criterion="newton")
        part.split(part.best_splits())
        return part

    grown(1e-110).to_tree().save(tmp_path / "tree")
    tree = pickle.loads(pickle.dumps(gpuforest.load(tmp_path / "tree")))
    assert tree.predict([[0], [1]]) == pytest.approx([-1e110, 1])
    with pytest.raises(ValueError, match=r"node 1 is beyond float64.*l2"):
        grown(1e-310).to_tree()


def test_a_newton_leaf_weighs_its_hessians_and_l2():
    X, hessians = np.c_[np.arange(8) // 4, np.arange(8) % 2], np.arange(8) // 4
    y = [5, 5, 5, 5, 1, -1, 1, -1]
    part = SplitFinder(X).partition(y, sample_weight=hessians, criterion="newton", l2=1.0)
    for _ in range(2):
        splits = part.best_splits()
        part.split(splits[splits.gain > 0])
    tree = part.to_tree()
    assert tree.tree_.weighted_n_node_samples.tolist() == [7, 1, 6, 3, 3]
    assert tree.feature_importances_[0] > 0.99


def test_misuse_is_named_and_leaves_the_partition_usable(device):
    X, y = np.arange(24.0).reshape(12, 2), np.arange(12.0) ** 2
    finder = SplitFinder(X, device=device)
    part, other = finder.partition(y), finder.partition(y)
    part.split(root := part.best_splits())
    splits = part.best_splits()
    newton = {"criterion": "newton"}
    for call, message in [
        (lambda: part.split(other.best_splits()), "another partition"),
        (lambda: part.split(root), "Node 0 is split already"),
        (lambda: part.split(splits[[0, 1, 0]]), "Node 1 is listed twice"),
        (lambda: part.split(finder.best_split(y)), "or from none"),
        (lambda: part.split([splits[0], other.best_splits()]), "another partition"),
        (lambda: part.split([splits, splits[1]]), "Node 2 is listed twice"),
        (lambda: part.split([1]), "not a int"),
        (lambda: finder.partition(y, l2=np.float32("inf"), **newton), "l2 must be"),
        (lambda: part.best_splits([0]), "split already"),
        (lambda: part.best_splits([3]), "from 0 to 2"),
        (lambda: part.best_splits([1.0]), "node numbers"),
        (lambda: part.best_splits(features=np.ones((3, 2), bool)), r"\(2, 2\)"),
        (lambda: part.best_splits(features=np.ones((2, 2), int)), "boolean"),
        (lambda: part.best_splits(features=[True]), "2 columns"),
        (lambda: part.best_splits(min_weight_leaf=np.nan), "min_weight_leaf"),
        (lambda: splits[np.ones(3, bool)], "for 2 splits"),
        (lambda: finder.partition(y, sample_weight=3 - y, **newton), "Negative.*row 11.*hessian"),
        (lambda: finder.partition(np.where(y == 4, np.nan, y), **newton), "NaN.*row 2.*gradient"),
        (lambda: finder.partition(y, l2=-1, **newton), "l2"),
        (lambda: finder.partition(y, l2=1), "only the criterion"),
        (lambda: finder.partition(y - 1, criterion="poisson"), "negative"),
        (lambda: finder.partition(y, rows=y < 0), "leave none"),
        (lambda: finder.partition(y, sample_weight=0 * y), "Every sample_weight is zero"),
        (lambda: finder.best_split(y, sample_weight=0 * y), "Every sample_weight is zero"),
        (lambda: finder.best_split(y, sample_weight=1e-300 * y), "too small"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    part.split(splits)
    for _ in range(2):
        other.split(other.best_splits())
    assert np.array_equal(part.predict(), other.predict())


def test_a_partition_has_its_own_copy_of_the_vectors(emulator):
    job = make_job(1, 300, "newton")
    expected = job.start(device="cpu")[1].best_splits()[0]
    for device, put in ("cpu", np.array), ("cuda", emulator.to_device):
        y, w, rows = map(put, (job.y, job.w, job.rows))
        part = SplitFinder(job.X, device=device).partition(
            y, rows=rows, sample_weight=w, criterion="newton"
        )
        for vector in y, w, rows:
            getattr(vector, "_values", vector)[:] = 0
        assert repr(part.best_splits()[0]) == repr(expected)


def test_an_interrupted_search_loses_nothing(monkeypatch):
    job = make_job(0, 9000, "squared_error")
    (_, part), (_, plain) = job.start(device="cpu"), job.start(device="cpu")
    part.split(part.best_splits()), plain.split(plain.best_splits())
    search = cpu_rows.CpuRows.search

    def interrupted(*arguments):
        search(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cpu_rows.CpuRows, "search", interrupted)
        part.best_splits()
    assert repr(list(part.best_splits())) == repr(list(plain.best_splits()))


def test_a_level_on_a_gpu_waits_twice_moves_its_splits_and_sums_the_smaller_children(emulator):
    rng = np.random.default_rng(0)
    X = rng.random((40_000, 4), np.float32)
    y, w = X[:, 0] > 0.8, rng.random(len(X), np.float32)
    finder, put = SplitFinder(X, device="cuda"), emulator.to_device
    gradients, hessians, before = put(y - X[:, 1]), put(w), emulator.live_bytes
    emulator.reset()
    part = finder.partition(gradients, sample_weight=hessians, criterion="newton")
    chunks, peak = [], 0
    for depth in range(3):
        part.split(part.best_splits())
        assert emulator.waits <= 2 + (depth == 0)
        # A node's record, of 248 bytes, goes up and down to be searched, and up to be split.
        assert emulator.bytes_up + emulator.bytes_down < 100 + 3 * 248 * 2**depth
        chunks, peak = (
            [*chunks, emulator.blocks["add_partition_chunks"]],
            max(peak, emulator.peak_bytes),
        )
        emulator.reset()
    assert chunks[:2] == [3, 1]
    assert not isinstance(values := part.predict(), np.ndarray)
    assert emulator.bytes_down == 0
    assert np.array_equal(emulator.to_host(values), part.to_tree().predict(X))
    assert peak - before < 26 * len(X) + part._searcher.backend_rows.pool.nbytes


@pytest.mark.parametrize("n_nodes", [64, 1500])
def test_a_gpu_groups_rows_nodes_and_weights_itself(emulator, n_nodes):
    rng = np.random.default_rng(1)
    X, y, nodes = (
        rng.random((20_000, 2)),
        rng.random(20_000),
        rng.integers(-1, 64, 20_000, np.int32),
    )
    nodes[5], w = n_nodes - 1, rng.integers(0, 3, len(y))
    finder, plain, put = (
        SplitFinder(X, device="cuda"),
        SplitFinder(X, device="cpu"),
        emulator.to_device,
    )
    for rows in y < 0.7, rng.integers(0, len(y), 9000):
        emulator.reset()
        found = finder.best_splits(put(y[::-1]), put(nodes), rows=put(rows), sample_weight=put(w))
        assert emulator.waits == 2 + (n_nodes > 64)
        assert emulator.bytes_up + emulator.bytes_down < 2**16
        assert found == plain.best_splits(y[::-1], nodes, rows=rows, sample_weight=w)
    for options, message in [
        ({"rows": put(np.array([20_000]))}, "rows holds 20000"),
        ({"sample_weight": put(w - 1)}, "Negative"),
        ({"nodes": put(nodes - 1)}, "nodes holds -2"),
        ({"nodes": put(nodes + 2**26)}, "Number them from 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            finder.best_splits(put(y), **{"nodes": nodes} | options)


@pytest.mark.parametrize(
    ("criterion", "labels", "max_bins", "n_bytes"),
    [
        ("newton", [0, 1], 255, 24),
        ("gini", [0, 1], 255, 36),
        ("gini", [-1, 1], 255, 36),
        ("gini", ["ham", "spam"], 255, 36),
        ("newton", [0, 1], None, 88),
    ],
)
def test_working_memory_is_as_stated(criterion, labels, max_bins, n_bytes):
    def peak(n_rows):
        rng = np.random.default_rng(0)
        X, y, w = rng.random((n_rows, 2)), rng.choice(labels, n_rows), rng.random(n_rows)
        finder = SplitFinder(X, max_bins=max_bins, device="cpu", n_jobs=1)
        tracemalloc.start()
        part = finder.partition(y, sample_weight=w, criterion=criterion)
        for _ in range(3):
            part.split(part.best_splits())
        most = tracemalloc.get_traced_memory()[1] - part._searcher.backend_rows.pool.nbytes
        tracemalloc.stop()
        assert part._searcher.backend_rows.pool.nbytes <= 1.02 * histogram_cache.POOL_BYTES
        return most

    peak(100_000)  # Compiles.
    assert peak(600_000) - peak(200_000) <= (n_bytes + 1) * 400_000
