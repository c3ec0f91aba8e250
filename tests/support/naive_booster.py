"""A slow booster in plain floats, to check the fast ones against.

It searches the values themselves, so it agrees with a binned search only where each distinct value
has a bin. It shares no arithmetic with the package, and knows nothing of integers or sampling.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, softmax, xlogy

from gpuforest.backends.boosting import constants
from gpuforest.core.losses import Link, LossKind


def gradients(loss, y, scores):
    """The negative gradients and the hessians, each as (n_rows, n_scores)."""
    y, kind, p = y[:, None], loss.kind, loss.power
    if kind is LossKind.SQUARED_ERROR:
        return y - scores, np.ones_like(scores)
    if kind is LossKind.ABSOLUTE_ERROR:
        return np.sign(y - scores), np.ones_like(scores)
    if kind is LossKind.QUANTILE:
        return (y > scores) * loss.quantile + (y < scores) * (loss.quantile - 1), 1 + 0 * scores
    if loss.link is Link.LOG:
        p, mean = {LossKind.POISSON: 1, LossKind.GAMMA: 2}.get(kind, p), np.exp(scores)
        observed, expected = y * mean ** (1 - p), mean ** (2 - p)
        return observed - expected, (p - 1) * observed + (2 - p) * expected
    if kind is LossKind.BINARY_LOG_LOSS:
        return y - expit(scores), expit(scores) * expit(-scores)
    chances = softmax(scores, axis=1)
    return (y == np.arange(scores.shape[1])) - chances, chances * (1 - chances)


def mean_loss(loss, y, scores, weights=None):
    s, kind, p = scores[:, 0], loss.kind, loss.power
    if kind is LossKind.SQUARED_ERROR:
        terms = (y - s) ** 2 / 2
    elif loss.refits_leaves:
        terms = gradients(loss, y, scores)[0][:, 0] * (y - s)
    elif kind is LossKind.POISSON:
        terms = xlogy(y, y / np.exp(s)) - y + np.exp(s)
    elif kind is LossKind.GAMMA:
        terms = s - np.log(y) + y / np.exp(s) - 1
    elif kind is LossKind.TWEEDIE:
        terms = y ** (2 - p) / ((1 - p) * (2 - p)) - y * np.exp(s) ** (1 - p) / (1 - p)
        terms += np.exp(s) ** (2 - p) / (2 - p)
    elif kind is LossKind.BINARY_LOG_LOSS:
        terms = np.logaddexp(0, s) - y * s
    else:
        terms = -np.log(softmax(scores, axis=1)[np.arange(len(y)), y.astype(int)])
    return np.average(terms, weights=weights)


def weighted_quantile(values, weights, quantile):
    """The middle of all the numbers whose pinball loss is least."""
    gaps = values[None] - values[:, None]
    losses = np.maximum(quantile * gaps, (quantile - 1) * gaps) @ weights
    best = values[losses <= losses.min() * (1 + 1e-12)]
    return (best.min() + best.max()) / 2


@dataclass
class Leaf:
    rows: np.ndarray
    lower: float
    upper: float
    path: tuple = ()
    gain: float = 0.0
    children: list = field(default_factory=list)
    value: float = 0.0


class NaiveTree:
    """A tree for one column of weighted gradients g and hessians h. `leaves` are left to right."""

    def __init__(self, X, g, h, rules):
        self.X, self.g, self.h, self.rules = X, g, h, rules
        self.noise = rules.category_penalty * (g @ g) / h.sum()
        has_link = rules.loss.link is not Link.IDENTITY
        most = constants.MAX_STEP / rules.learning_rate if has_link else math.inf
        self.leaves, self.gains = [self.searched(Leaf(np.arange(len(X)), -most, most))], []
        while len(self.leaves) < rules.max_leaves and any(leaf.gain for leaf in self.leaves):
            best = int(np.argmax([leaf.gain for leaf in self.leaves]))
            self.gains.append(self.leaves[best].gain)
            self.leaves[best : best + 1] = map(self.searched, self.leaves[best].children)

    def step(self, rows, node):
        """The best step of some rows within a node's bounds, and what it takes off the loss."""
        total, curvature = self.g[rows].sum(), self.h[rows].sum() + self.rules.l2
        step = min(max(total / curvature, node.lower), node.upper)
        return step, total * step - curvature * step**2 / 2

    def allowed(self, path):
        rules = self.rules
        if len(set(path)) >= rules.max_path_features:
            return sorted(set(path))
        if rules.interactions is None:
            return range(self.X.shape[1])
        fitting = rules.interactions[rules.interactions[:, list(path)].all(axis=1)]
        return np.flatnonzero(fitting.any(axis=0))

    def candidates(self, rows, feature):
        """Each split as whether the rows go left, its constraint and its penalty."""
        x, rules = self.X[rows, feature], self.rules
        values = np.unique(x[~np.isnan(x)])
        is_categorical = feature in rules.categorical_indices
        if is_categorical:
            extra = constants.CATEGORY_SMOOTHING * self.h[rows].mean()
            values = [own for own in values if (x == own).sum() >= constants.CATEGORY_ROWS]
            values.sort(
                key=lambda v: self.g[rows][x == v].sum() / (self.h[rows][x == v].sum() + extra)
            )
        is_other = ~np.isin(x, values)
        for n_left in range(1, len(values) + 1):
            for missing_left in range(1 + is_other.any()):
                j, k = n_left + missing_left, len(values) + is_other.any()
                freedom = math.sqrt(j * (k - j)) - 1 if is_categorical else 0
                is_free = rules.signs is None or n_left == len(values)
                goes_left = np.isin(x, values[:n_left]) | (is_other & bool(missing_left))
                yield goes_left, 0 if is_free else rules.signs[feature], self.noise * freedom / 2

    def searched(self, node):
        rules, rows = self.rules, node.rows
        node.value, own = self.step(rows, node)
        for feature in self.allowed(node.path) if len(node.path) < rules.max_depth else ():
            for goes_left, sign, penalty in self.candidates(rows, feature):
                sides = rows[goes_left], rows[~goes_left]
                if min(map(len, sides)) < rules.min_samples_leaf:
                    continue
                if min(self.h[side].sum() for side in sides) < rules.min_hessian:
                    continue
                (left, on_left), (right, on_right) = (self.step(side, node) for side in sides)
                gain = on_left + on_right - own - penalty
                if sign * (right - left) < 0 or gain <= node.gain + 1e-11 * (on_left + on_right):
                    continue
                path, middle = (*node.path, feature), (left + right) / 2
                node.gain = gain
                node.children = [Leaf(side, node.lower, node.upper, path) for side in sides]
                if sign and not rules.loss.refits_leaves:
                    node.children[int(sign < 0)].upper = node.children[int(sign > 0)].lower = middle
        return node


def naive_round(X, y, weights, scores, rules):
    """The trees of one round from these scores. Their leaves' values are what they add."""
    weights = np.ones(len(y)) if weights is None else weights
    g, h = (weights[:, None] * each for each in gradients(rules.loss, y, scores))
    trees = [NaiveTree(X, g[:, k], h[:, k], rules) for k in range(scores.shape[1])]
    quantile = rules.loss.quantile if rules.loss.kind is LossKind.QUANTILE else 0.5
    for leaf in (leaf for tree in trees for leaf in tree.leaves):
        if rules.loss.refits_leaves:
            residuals = (y - scores[:, 0])[leaf.rows]
            leaf.value = weighted_quantile(residuals, weights[leaf.rows], quantile)
        leaf.value *= rules.learning_rate
    return trees
