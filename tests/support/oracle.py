"""A naive, exact split search to check the fast ones against."""

from typing import NamedTuple

import numpy as np


class Candidate(NamedTuple):
    score: float
    feature: int
    left_max: float
    right_min: float
    missing_left: bool
    goes_left: np.ndarray


def error(y, w, criterion, l2=0.0):
    """A node's impurity times its weight."""
    if criterion in ("gini", "entropy"):
        shares = np.bincount(y.astype(int), w) / w.sum()
        shares = shares[shares > 0]
        impurity = 1 - (shares**2).sum() if criterion == "gini" else -shares @ np.log2(shares)
        return w.sum() * impurity
    if criterion == "newton":
        return y.sum() * value(y, w, criterion, l2)
    if criterion == "absolute_error":
        return w @ np.abs(y - value(y, w, criterion))
    if criterion == "poisson":
        return (w * y)[y > 0] @ np.log(y[y > 0] / value(y, w, criterion))
    y = y - y[0]
    squares = w @ (y - w @ y / w.sum()) ** 2
    return squares if criterion == "squared_error" else np.sqrt(w.sum() * squares)


def value(y, w, criterion, l2=0.0, n_classes=0):
    if criterion in ("gini", "entropy"):
        return np.bincount(y.astype(int), w, n_classes) / w.sum()
    if criterion == "newton":
        return -y.sum() / (w.sum() + l2) if w.sum() + l2 else 0.0
    if criterion == "absolute_error":  # The middle of all the values that are best.
        errors = np.abs(y[:, None] - y) @ w
        best = y[errors <= errors.min() * (1 + 1e-12)]
        return (best.min() + best.max()) / 2
    return w @ y / w.sum()


def candidates(X, y, w=None, criterion="squared_error", min_samples_leaf=1, l2=0.0, min_weight=0.0):
    """Every cut that leaves enough on both sides, in the order that breaks ties."""
    w = np.ones(len(y)) if w is None else w

    def may_stand(side):
        has_counts = criterion != "poisson" or y[side].any()
        return side.sum() >= min_samples_leaf and w[side].sum() >= min_weight and has_counts

    for feature, x in enumerate(X.T.astype(np.float64)):
        missing = np.isnan(x)
        values = np.unique(x[~missing])
        for left_max, right_min in zip(values, [*values[1:], np.nan], strict=False):
            for missing_left in (False, True) if missing.any() else (False,):
                left = (x <= left_max) | (missing & missing_left)
                if may_stand(left) and may_stand(~left):
                    score = sum(error(y[side], w[side], criterion, l2) for side in (left, ~left))
                    side = missing_left if missing.any() else 2 * left.sum() > len(y)
                    yield Candidate(score, feature, left_max, right_min, side, left)


def goes_left(x, threshold, missing_left):
    return np.where(np.isnan(x), bool(missing_left), x.astype(np.float64) <= threshold)


def awkward_table(rng, n_rows, n_features=6, dtype=np.float64, missing=True):
    """Columns that are continuous, tied, rare, huge or subnormal, some with missing values."""
    makers = [
        lambda: rng.standard_normal(n_rows),
        lambda: rng.integers(0, 5, n_rows),
        lambda: rng.lognormal(0, 4, n_rows) * rng.choice([-1, 0, 1], n_rows),
        lambda: rng.integers(0, 100, n_rows) / 7,
        lambda: rng.choice([-np.inf, -0.0, 0.0, 1e-42, 2e-42, 3e38, np.inf], n_rows),
        lambda: 1 + rng.integers(0, 1000, n_rows) * 2.0**-30 + (rng.random(n_rows) < 0.02),
        lambda: np.ones(n_rows),
    ]
    X = np.column_stack([makers[j % len(makers)]() for j in range(n_features)]).astype(dtype)
    if missing:
        X[rng.random(X.shape) < rng.choice([0, 0, 0.05, 0.5], n_features)] = np.nan
    return X


def signal(rng, X):
    """A noisy target that depends on several columns."""
    tame = np.tanh(np.nan_to_num(X.astype(np.float64), nan=0.7, posinf=3, neginf=-3))
    return tame @ rng.standard_normal(X.shape[1]) + 0.3 * rng.standard_normal(len(X))


def walk(tree, X, rows, internal_node=0, leaf=0, reach=None):
    """Each node's rows, with which of them go left or else the leaf's number."""
    reach = tree.n_leaves if reach is None else reach
    if reach == 1:
        yield rows, leaf
        return
    threshold, test, on_left = tree.internal_nodes[internal_node].item()
    left = goes_left(X[rows, test // 2], threshold, test % 2)
    yield rows, left
    yield from walk(tree, X, rows[left], internal_node + 1, leaf, on_left)
    yield from walk(tree, X, rows[~left], internal_node + on_left, leaf + on_left, reach - on_left)


def depths(tree):
    """Yield the depth of each node, in the order of `walk`."""
    waiting, left_sizes = [(0, tree.n_leaves)], iter(tree.internal_nodes["left_leaves"].tolist())
    while waiting:
        depth, n_leaves = waiting.pop()
        yield depth
        if n_leaves > 1:
            on_left = next(left_sizes)
            waiting += [(depth + 1, n_leaves - on_left), (depth + 1, on_left)]


def check_leaf(y, is_at_max_depth, allowed_splits):
    """Fail unless a node had a reason to stop: its depth, equal targets, or no allowed split."""
    if not is_at_max_depth and (y != y[0]).any():
        assert not len(list(allowed_splits)), f"A leaf of {len(y)} rows had an allowed split."
