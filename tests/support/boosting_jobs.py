"""Small boosting jobs for the tests of the back ends."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.boosting.job import BoostingJob, BoostingRules, Labels
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.protocol import Rules
from gpuforest.core.constants import MAX_ROWS
from gpuforest.core.criteria import NEWTON
from gpuforest.core.losses import Link, Loss, LossKind
from gpuforest.core.sparse import SparseMatrix
from gpuforest.model.tree import Forest

RULES = BoostingRules(Loss(LossKind.SQUARED_ERROR), 0.3, 8, MAX_ROWS, 5, 1e-3, 0.0, 1.0, 1.0, 0)
LOSSES = {kind.name.lower(): Loss(kind, quantile=0.8, power=1.3) for kind in LossKind}


def table_and_signal(n_rows, n_values=12, seed=0):
    """Five features of a few values each. The second lacks some, and the last is mostly zero."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, n_values, (n_rows, 5)) - float(n_values // 3)
    X[rng.random(n_rows) < 0.7, 4] = 0
    u = 12 * X / n_values
    signal = np.sin(u[:, 0]) + u[:, 1] * u[:, 2] / 20 + (X[:, 3] % 3 == 0) + u[:, 4] / 4
    X[rng.random(n_rows) < 0.15, 1] = np.nan
    return X, signal + rng.normal(0, 0.5, n_rows)


def targets_for(loss, signal):
    if loss.link is Link.LOG:
        return np.exp(signal / 2) * ((signal > 0) | (loss.kind is LossKind.GAMMA))
    if loss.link is Link.IDENTITY:
        return signal
    return np.digitize(signal, [0, 1.2] if loss.link is Link.SOFTMAX else [0.5]).astype(float)


class Boosted(NamedTuple):
    booster: object
    rounds: list
    forest: Forest  # With a base of zeros.

    @property
    def scores(self):
        return self.booster.scores()[0]

    def predict(self, X):
        return CpuBackend(1).load(self.forest).predict(X)

    def fingerprint(self):
        """All that two fits must share to count as having the same bits."""
        arrays = [array for tree in self.forest.trees for array in tree.arrays]
        arrays += [gains for own in self.rounds for gains in own.gains]
        losses = np.array([own.losses for own in self.rounds])
        return [array.tobytes() for array in (*arrays, losses, self.scores)]


def booster_of(X, y, rules, weights=None, rows=None, validation=None, scores=None, n_threads=1):
    """A CPU booster that tracks its losses, and by default starts from scores of zero."""
    backend = CpuBackend(n_threads)
    if scores is None:
        scores = np.zeros((1, int(y.max()) + 1 if rules.loss.link is Link.SOFTMAX else 1))
    table = backend.quantize(
        X,
        255,
        Rules(NEWTON, 1, 1, 2, 1, 0.0) if isinstance(X, SparseMatrix) else None,
        None if rows is None else np.isin(np.arange(len(y)), rows),
        categorical=rules.categorical_indices,
    )
    return backend.boost(
        table, BoostingJob(rules, Labels(y, weights, scores), rows, validation, True)
    )


def boosted(X, y, rules, n_rounds=3, **job):
    booster = booster_of(X, y, rules, **job)
    rounds = booster.grow(range(n_rounds))
    trees, base = [tree for own in rounds for tree in own.trees], np.zeros(len(rounds[0].trees))
    return Boosted(booster, rounds, Forest(trees, X.shape[1], base=base))
