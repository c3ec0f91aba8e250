"""Monotonic constraints on a partition: its splits, its values and its tree."""

import copy
import io
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest import DecisionTreeRegressor, SplitFinder
from gpuforest.finder.searcher import Searcher
from tests.support import oracle
from tests.support.finder_jobs import cases, finder_of, predictions, second_class, targets_for

CRITERIA = "squared_error", "std", "poisson", "newton", "gini", "entropy"
SIGNS = [1, -1, 0]
STEPS = np.arange(-3.0, 4)
GRID = np.array(list(itertools.product([*STEPS, np.nan], repeat=3)))


def make_job(seed, n_rows, criterion, weighing):
    rng = np.random.default_rng(seed)
    X = rng.choice(STEPS, (n_rows, 3))
    signal = np.sin(2 * X).sum(axis=1) + (X[:, 0] - X[:, 1]) * (
        -0.4 if criterion == "newton" else 0.4
    )
    is_missing = rng.random(X.shape) < rng.choice([0, 0.2], 3)
    X[is_missing], signal = np.nan, signal + is_missing @ rng.normal(0, 2, 3)
    return X, targets_for(rng, signal, criterion, weighing)


def assert_is_monotonic(tree):
    """Along each constrained feature, wherever the others are, also missing."""
    values = predictions(tree, GRID).reshape(8, 8, 8)
    assert (np.diff(values[:-1], axis=0) >= 0).all() and (
        np.diff(values[:, :-1], axis=1) <= 0
    ).all()


def tightest(bounds):
    return max([-np.inf, *(b[1] for b in bounds)]), min([np.inf, *(b[2] for b in bounds)])


def allowed_scores(X, targets, rows, bounds, slack):
    """The scores of the splits that keep the constraints, or that miss them by at most `slack`."""
    (lower, upper), weights = tightest(bounds), targets.weights
    own = X[rows], targets.y[rows], None if weights is None else weights[rows]
    for split in oracle.candidates(*own, targets.criterion, l2=targets.l2):
        sign = 0 if np.isnan(split.right_min) else SIGNS[split.feature]
        values = [targets.value(rows[split.goes_left]), targets.value(rows[~split.goes_left])]
        if not sign or (np.diff([lower, *values[::sign], upper]) >= -slack).all():
            yield targets.error(rows[split.goes_left]) + targets.error(rows[~split.goes_left])


def bounds_after(bounds, split):
    """Each child's bounds, as a list of (feature, lower, upper)."""
    feature, sign = split.feature, SIGNS[split.feature]
    if not sign or split.threshold == np.inf:
        return bounds, [each for each in bounds if not sign or each[0] != feature]
    middle = (np.ravel(split.value_left)[-1] + np.ravel(split.value_right)[-1]) / 2
    return ([*bounds, (feature, -np.inf, middle)], [*bounds, (feature, middle, np.inf)])[::sign]


def check_tree(X, targets, layout):
    finder = finder_of(X, layout, device="cpu")
    part = finder.partition(targets.y, monotonic_cst=SIGNS, **targets.options)
    leaves, promised = {0: (np.arange(len(X)), [])}, {}
    for _ in range(4):
        splits = part.best_splits(list(leaves))
        found = dict(zip(splits.node.tolist(), splits, strict=True))
        for node, (rows, bounds) in leaves.items():
            most, least = (
                min(allowed_scores(X, targets, rows, bounds, slack), default=np.inf)
                for slack in (-1e-9, 1e-9)
            )
            score = found[node].score if node in found else np.inf
            slack = 1e-6 * (abs(targets.error(rows)) + (abs(score) if node in found else 0)) + 1e-9
            assert least - slack <= score <= most + slack
        for (node, split), children in zip(found.items(), part.split(splits).tolist(), strict=True):
            rows, bounds = leaves.pop(node)
            left = finder.goes_left(split, X[rows])
            sides = zip((rows[left], rows[~left]), bounds_after(bounds, split), strict=True)
            leaves.update(zip(children, sides, strict=True))
            promised.update(zip(children, (split.value_left, split.value_right), strict=True))
    values = second_class(part.predict())
    for node, (rows, bounds) in leaves.items():
        assert_allclose(values[rows], np.clip(targets.value(rows), *tightest(bounds)), 1e-8, 1e-12)
        assert_allclose(values[rows], np.ravel(promised[node])[-1], 1e-8, 1e-12)
    assert_array_equal(predictions(tree := part.to_tree(), X), values)
    assert_is_monotonic(tree)


@cases(
    CRITERIA,
    quick=[
        *((criterion, "bytes") for criterion in CRITERIA if criterion != "std"),
        ("squared_error", "wide"),
        ("squared_error", "sparse"),
    ],
)
def test_each_split_is_the_best_allowed_one_and_the_tree_is_monotonic(criterion, layout):
    for seed, (n_rows, weighing) in enumerate([(50, "none"), (90, "mild"), (1500, "mild")]):
        check_tree(*make_job(seed, n_rows, criterion, weighing), layout)


@pytest.mark.parametrize("criterion", ["squared_error", "newton", "gini"])
def test_a_node_that_is_scored_in_float64_keeps_the_constraints(criterion, monkeypatch):
    rescored, own = [], Searcher._replace_split
    monkeypatch.setattr(Searcher, "_replace_split", lambda *given: rescored.append(own(*given)))
    for seed in range(3):
        check_tree(*make_job(seed, 50, criterion, "uneven"), "bytes")
    assert rescored


@cases(CRITERIA, quick=[("newton", "bytes"), ("entropy", "bytes"), ("squared_error", "wide")])
def test_a_gpu_finds_the_cpus_splits(cuda, criterion, layout):
    for seed, weighing in enumerate(["none", "mild", "uneven"]):
        (X, targets), found = make_job(seed, 150, criterion, weighing), []
        for device in "cpu", cuda:
            finder = finder_of(X, layout, device=device)
            part = finder.partition(targets.y, monotonic_cst=SIGNS, **targets.options)
            levels = [list(new) for _ in range(4) if len(part.split(new := part.best_splits()))]
            found.append((repr(levels), part.predict().tobytes()))
        assert found[0] == found[1]


def grown(part, n_levels=4):
    for _ in range(n_levels):
        part.split(part.best_splits())
    return part


def test_without_missing_values_the_tree_is_the_estimators():
    rng = np.random.default_rng(0)
    X = rng.choice(STEPS, (4000, 3))
    y = np.sin(2 * X).sum(axis=1) + X[:, 0] - X[:, 1] + rng.standard_normal(len(X))
    part = grown(SplitFinder(X).partition(y, monotonic_cst=SIGNS))
    model = DecisionTreeRegressor(max_depth=4, monotonic_cst=SIGNS, random_state=0).fit(X, y)
    assert_allclose(part.predict(), model.predict(X), atol=1e-12)


def test_missing_values_are_neither_above_nor_below_present_ones():
    x, y = [*range(10), np.nan], [*range(10), -20]
    assert_allclose(
        grown(SplitFinder(x).partition(y, monotonic_cst=[1]), 9).predict(), y, atol=1e-12
    )


def test_a_chosen_split_that_breaks_the_order_gives_both_sides_one_value(device):
    part = SplitFinder([1, 2, 3, 4], device=device).partition([8, 6, 1, 5], monotonic_cst=[1])
    _, right = part.split_at(0, 0, 2.5)
    assert part.predict().tolist() == [5, 5, 5, 5]
    assert not len(part.best_splits([right]))  # A side of 1 would be under the bound of 5.


@pytest.mark.parametrize("criterion", ["squared_error", "gini"])
def test_values_of_your_own_are_kept_if_they_obey_and_clipped_if_not(criterion):
    X, targets = make_job(2, 300, criterion, "none")
    part = grown(SplitFinder(X).partition(targets.y, criterion=criterion, monotonic_cst=SIGNS))
    obeying, breaking = np.zeros(part.n_nodes), np.random.default_rng(0).random(part.n_nodes)
    obeying[part.leaves()] = np.exp(second_class(part.predict()) - 20)
    kept, clipped = (
        part.to_tree(np.column_stack([1 - values, values]) if criterion == "gini" else values)
        for values in (obeying, breaking)
    )
    assert_array_equal(predictions(kept, X), obeying[part.leaves()])
    assert np.ptp(predictions(clipped, X)) > 0
    for tree in kept, clipped:
        assert_is_monotonic(tree)


def test_the_tree_keeps_its_constraints_in_a_file():
    X, targets = make_job(2, 300, "gini", "mild")
    tree = grown(
        SplitFinder(X).partition(targets.y, monotonic_cst=SIGNS, **targets.options)
    ).to_tree()
    tree.save(file := io.BytesIO())
    loaded = gpuforest.load(io.BytesIO(file.getvalue()))
    assert_array_equal(loaded.predict_proba(GRID), tree.predict_proba(GRID))
    assert loaded.monotonic_cst == SIGNS


@pytest.mark.parametrize("duplicate", [copy.copy, lambda own: pickle.loads(pickle.dumps(own))])
def test_a_copy_goes_on_within_the_same_bounds(duplicate):
    X, targets = make_job(2, 300, "squared_error", "none")
    parts = [grown(SplitFinder(X).partition(targets.y, monotonic_cst=SIGNS), 2) for _ in range(2)]
    twin = grown(duplicate(parts[0]), 3)
    for part in parts:
        assert_array_equal(grown(part, 3).predict(), twin.predict())


FRAME = pd.DataFrame({"size": [1, 2, 3, 4], "colour": [*"rgrg"]})


def test_constraints_by_name_hold_beside_a_categorical_feature():
    finder = SplitFinder(FRAME, categorical_features=["colour"])
    part = grown(finder.partition([3, 10, 1, 20], monotonic_cst={"size": 1}))
    assert part.predict().tolist() == [2, 10, 2, 20]


@pytest.mark.parametrize(
    ("constraints", "criterion", "message"),
    [
        ([2, 0], "squared_error", "-1, 0 or 1"),
        ([1], "squared_error", "has 2 features"),
        ({"sise": 1}, "squared_error", "does not have"),
        ({"colour": 1}, "squared_error", "no declared order"),
        ([1, 0], "gini", "3 classes"),
    ],
)
def test_bad_constraints_are_refused(constraints, criterion, message):
    with pytest.raises(ValueError, match=message):
        SplitFinder(FRAME).partition([0, 1, 2, 2], criterion=criterion, monotonic_cst=constraints)
