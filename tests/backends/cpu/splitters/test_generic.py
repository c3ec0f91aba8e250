"""The generic splitter, on both back ends: several outputs, absolute error and categories."""

import itertools

import numpy as np
import pytest

import gpuforest
from gpuforest.estimators.base import fitted_of
from tests.backends.test_backends import each_early_stop
from tests.support import oracle

# The criterion, the number of outputs, the classes of each, and whether there are categories.
KINDS = {
    "means": ("squared_error", 5, 0, False),
    "counts": ("poisson", 2, 0, False),
    "gini": ("gini", 2, 3, False),
    "entropy": ("entropy", 3, 2, False),
    "many classes": ("gini", 3, 24, False),
    "many classes by entropy": ("entropy", 2, 35, False),
    "medians": ("absolute_error", 1, 0, False),
    "tied medians": ("absolute_error", 1, 0, False),
    "sets": ("squared_error", 1, 0, True),
    "sets of two classes": ("gini", 1, 2, True),
    "sets of counts": ("poisson", 1, 0, True),
    "sets of medians": ("absolute_error", 1, 0, True),
}
ONLY_RANDOM = ["sets of medians"]  # A search for their best categorical split is refused.
each_kind = pytest.mark.parametrize("kind", KINDS)
each_searched_kind = pytest.mark.parametrize("kind", [x for x in KINDS if x not in ONLY_RANDOM])
CATEGORICAL = [1, 4]


def make_job(kind, seed, n_rows):
    """Return X, y, weights or None, and an estimator's options, for a fit of one of the KINDS."""
    criterion, n_outputs, n_classes, has_categorical = KINDS[kind]
    rng = np.random.default_rng(seed)
    X = oracle.awkward_table(rng, n_rows, 6, ("f4", "f8")[seed % 2])
    X[:, 4] = np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(-2, 4, n_rows) * 1000)
    y = np.column_stack(
        [oracle.signal(rng, np.sin(X[:, [1, 3, 4, 4]] * 9.0)) for _ in range(n_outputs)]
    )
    if n_classes:
        y = y.argsort(axis=0).argsort(axis=0) * n_classes // n_rows
    elif criterion == "poisson":
        y = rng.poisson(np.exp(y))
    elif kind == "tied medians":
        y = np.round(np.maximum(y - np.median(y), 0), 1)
    weights = rng.lognormal(0, 1, n_rows) * (rng.random(n_rows) < 0.9) if seed // 2 % 2 else None
    options = {
        "criterion": criterion,
        "categorical_features": CATEGORICAL if has_categorical else None,
    }
    return X, y[:, 0] if n_outputs == 1 else y, weights, options | {"random_state": seed}


def estimator(kind, family, **options):
    """Return an estimator of this family, or its twin with random splits if the kind needs that."""
    if kind in ONLY_RANDOM:
        family = {"DecisionTree": "ExtraTree", "RandomForest": "ExtraTrees"}.get(family, family)
    return getattr(gpuforest, family + ("Classifier" if KINDS[kind][2] else "Regressor"))(**options)


def error(y, w, criterion):
    """Return the oracle's error of some rows, summed over their outputs."""
    return sum(oracle.error(own, w, criterion) for own in y.reshape(len(y), -1).T)


def all_splits(X, has_categorical):
    """Yield a mask of the left rows for every split of X: each threshold of a numeric feature, and
    each subset of the categories of a categorical one."""
    numeric = [j for j in range(X.shape[1]) if not (has_categorical and j in CATEGORICAL)]
    yield from (split.goes_left for split in oracle.candidates(X[:, numeric], np.zeros(len(X))))
    for x in X[:, CATEGORICAL].T if has_categorical else ():
        _, codes = np.unique(x, return_inverse=True)
        for sides in itertools.product([False, True], repeat=codes.max()):
            yield np.array([True, *sides])[codes]


@each_searched_kind
def test_every_node_takes_the_oracles_split_and_has_its_statistics(kind):
    check_trees(kind)


@each_searched_kind
@each_early_stop
def test_the_oracle_notices_a_tree_that_stops_early(kind, fault):
    with pytest.raises(AssertionError, match="had an allowed split"):
        check_trees(kind, **fault)


def check_trees(kind, **fault):
    """Compare every node of some trees with the oracle. `fault` changes their parameters."""
    for seed, n_rows, depth in (0, 50, 5), (3, 50, 5), (2, 330, 2):
        X, y, weights, options = make_job(kind, seed, n_rows)
        X[:, [0, 2, 5]] = np.round(np.clip(X[:, [0, 2, 5]], -3, 3), 1)  # Few enough to be exact.
        model = estimator(kind, "DecisionTree", max_depth=depth, **options, **fault)
        model.fit(X, y, weights)
        w = np.ones(n_rows) if weights is None else weights
        reaches = model.decision_path(X).toarray().T.astype(bool) & (w > 0)
        depths = oracle.depths(fitted_of(model).forest.trees[0])
        for node, (rows, own_depth) in enumerate(zip(reaches, depths, strict=True)):
            check_node(kind, model.tree_, node, X[rows], y[rows], w[rows], reaches[:, rows])
            if model.tree_.children_left[node] < 0:
                splits = all_splits(X[rows], has_categorical=KINDS[kind][3])
                allowed = (left for left in splits if is_allowed(kind, y[rows], left))
                oracle.check_leaf(y[rows], own_depth == depth, allowed)


def is_allowed(kind, y, left):
    """Return whether both sides of a split have rows, and for counts, a positive sum."""
    needs_counts = KINDS[kind][0] == "poisson"
    return all(
        side.any() and (not needs_counts or y[side].any(axis=0).all()) for side in (left, ~left)
    )


def check_node(kind, tree, node, X, y, w, reaches):
    """Check a node's value, impurity and size against the oracle, and that no split of its rows is
    better than its own. `reaches` tells, by node, which of those rows reach it."""
    criterion, n_outputs, n_classes, has_categorical = KINDS[kind]
    values = [oracle.value(own, w, criterion, 0, n_classes) for own in y.reshape(len(y), -1).T]
    np.testing.assert_allclose(tree.value[node], np.reshape(values, (n_outputs, -1)), atol=1e-12)
    whole = error(y, w, criterion)
    assert tree.impurity[node] == pytest.approx(whole / w.sum() / n_outputs, abs=1e-12)
    assert (tree.n_node_samples[node], tree.weighted_n_node_samples[node]) == pytest.approx(
        (len(w), w.sum())
    )
    if tree.children_left[node] < 0:
        return

    def score(left):
        if not is_allowed(kind, y, left):
            return np.inf
        return sum(error(y[side], w[side], criterion) for side in (left, ~left))

    # The order of means holds the best categorical split only for squared error and two classes.
    is_exact = kind in ("sets", "sets of two classes")
    splits = (
        all_splits(X, has_categorical)
        if is_exact or not has_categorical
        else all_splits(np.delete(X, CATEGORICAL, 1), False)
    )
    assert score(reaches[node + 1]) <= min(map(score, splits), default=whole) + 1e-6 * whole


@each_kind
def test_random_splits_go_on_while_targets_and_rows_differ(kind):
    X, y, _, options = make_job(kind, 0, 300)
    y = y + 1  # Every split of positive counts is allowed.
    leaves = estimator(kind, "ExtraTree", max_features=1, **options).fit(X, y).apply(X)
    for leaf in np.unique(leaves):
        rows = leaves == leaf
        oracle.check_leaf(y[rows], False, oracle.candidates(X[rows], np.zeros(rows.sum())))


@pytest.mark.parametrize("rare", [1.0, 0.37])
def test_a_large_node_in_which_no_split_moves_a_median_is_halved(device, rare):
    X, y = np.arange(1000.0)[:, None] // 10, rare * (np.arange(1000) % 10 == 0)
    model = gpuforest.DecisionTreeRegressor(criterion="absolute_error", max_depth=2, device=device)
    assert model.fit(X, y).tree_.n_node_samples.tolist() == [1000, 500, 250, 250, 500, 250, 250]


def test_a_vast_outlier_does_not_hide_the_split_that_moves_a_median(device):
    X = np.random.default_rng(0).integers(100, size=(2000, 4))
    y = np.append(1e15, X[1:, 2] >= 80)
    model = gpuforest.DecisionTreeRegressor(criterion="absolute_error", max_depth=1, device=device)
    model.set_params(min_samples_leaf=5).fit(X, y)
    np.testing.assert_array_equal(model.predict(X[1:]), y[1:])


def everything(model, X):
    """Return the bytes of a model's trees, predictions and leaf indexes, to compare two models."""
    trees = [
        array.tobytes()
        for tree in fitted_of(model).forest.trees
        for array in (*tree.arrays, *tree.leaves)
    ]
    return trees, np.asarray(model.predict(X)).tobytes(), model.apply(X).tobytes()


@each_kind
def test_a_gpu_gives_the_bits_of_the_cpu(cuda, kind):
    first = list(KINDS).index(kind)
    for seed, family, n_rows in (first, "RandomForest", 700), (first + 2, "ExtraTrees", 300):
        X, y, weights, options = make_job(kind, seed, n_rows)
        options |= {
            "n_estimators": 2,
            "max_depth": 4,
            "max_features": 2,
            "min_samples_leaf": 1 + seed % 3,
        }
        options |= {} if KINDS[kind][3] else {"max_bins": (255, 3)[seed % 2]}
        models = [
            estimator(kind, family, device=on, **options).fit(X, y, weights) for on in ("cpu", cuda)
        ]
        assert everything(models[0], X) == everything(models[1], X)


def roots_of_twin_features(device, criterion):
    """Yield the root's feature in 12 fits where only rounding can decide between two features.

    Their gains are equal, but are sums over the labels in opposite orders. The classes fill two
    words of bits, and some labels are constant.
    """
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, weights = rng.normal(size=(20, 2)), np.tile(rng.lognormal(0, 1, 20), 2)
        y = (X @ rng.normal(size=(2, 40)) > 0) & (rng.random(40) < 0.8)
        X, y = np.vstack([X, X[:, ::-1]]), np.vstack([y, y[:, ::-1]])
        tree = gpuforest.DecisionTreeClassifier(
            criterion=criterion, max_depth=1, random_state=0, device=device
        )
        yield tree.fit(X, y, weights).tree_.feature[0]


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_gpu_adds_up_many_labels_in_the_order_of_the_cpu(cuda, criterion):
    assert [*roots_of_twin_features(cuda, criterion)] == [*roots_of_twin_features("cpu", criterion)]


@pytest.mark.slow
def test_another_order_of_labels_would_be_noticed(emulator):
    with emulator.mutate("splitters/generic/outputs.cuh", "turn = -1", "turn += 0"):
        assert [*roots_of_twin_features("cuda", "gini")] != [*roots_of_twin_features("cpu", "gini")]


@pytest.mark.slow
@each_kind
def test_a_gpu_gives_the_bits_of_the_cpu_in_full_trees(cuda, kind):
    for seed, family in itertools.product(range(4), ("DecisionTree", "ExtraTree")):
        X, y, weights, options = make_job(kind, seed, (60, 280)[seed % 2])
        options |= {"max_features": 2, "min_weight_fraction_leaf": 0.02 * (seed % 2)}
        models = [
            estimator(kind, family, device=on, **options).fit(X, y, weights) for on in ("cpu", cuda)
        ]
        assert everything(models[0], X) == everything(models[1], X)


@each_kind
def test_the_number_of_threads_does_not_matter(kind):
    X, y, weights, options = make_job(kind, 2, 12_000)
    models = [
        estimator(kind, "RandomForest", n_estimators=3, max_depth=9, n_jobs=n, **options)
        for n in (1, 2)
    ]
    first, second = (everything(model.fit(X, y, weights), X) for model in models)
    assert first == second
