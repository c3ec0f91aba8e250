"""Seeded boosting jobs for the back ends, and what they give as bytes."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.boosting.job import BoostingJob, BoostingRules, Labels, Validation
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda.backend import CudaBackend
from gpuforest.core.constants import MAX_ROWS
from gpuforest.core.losses import Link, Loss, LossKind

CATEGORICAL = 3, 4
SIGNS = np.array([1, -1, 1, 0, 0, 0], np.int8)


class Case(NamedTuple):
    """A table, a loss, and the rules that differ from the usual ones."""

    kind: LossKind = LossKind.SQUARED_ERROR
    rules: dict = {}  # noqa: RUF012
    n_rows: int = 700
    n_features: int = 6
    n_classes: int = 3
    is_weighted: bool = False
    is_subset: bool = False  # Whether only some rows are fitted, each from scores of its own.
    n_rounds: int = 2
    max_bins: int = 255


def table_of(n_rows, n_features, seed):
    """Ties, missing and infinite values, few categories and many, and the signal in them."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, max(n_features, 6)), np.float32)
    X[:, 1], X[:, 3], X[:, 4] = (
        X[:, 1].round(),
        rng.integers(0, 7, n_rows),
        rng.zipf(1.2, n_rows) % 999,
    )
    signal = X[:, 0] - X[:, 1] * X[:, 5] + X[:, 3] % 3 + X[:, 4] % 2 + X[:, -1]
    X[rng.random(n_rows) < 0.15, 2] = np.nan
    X[::23, 3], X[::41, 5], X[::43, 5] = np.nan, np.inf, -np.inf
    signal = signal + 2 * np.isnan(X[:, 2]) + rng.standard_normal(n_rows)
    return np.ascontiguousarray(X[:, :n_features]), signal


def labelled(case, n_rows, seed):
    X, y = table_of(n_rows, case.n_features, seed)
    link, rng, n_scores = Loss(case.kind).link, np.random.default_rng(seed + 1), 1
    if link is Link.LOG:
        y = np.exp(y / 2) if case.kind is LossKind.GAMMA else np.floor(np.exp(y / 2))
    elif link is Link.LOGIT:
        y = (y > 1).astype(float)
    elif link is Link.SOFTMAX:
        y, n_scores = np.floor(y) % case.n_classes, case.n_classes
    elif case.kind is LossKind.ABSOLUTE_ERROR:
        y = y.round()
    weights = rng.lognormal(3, 1, n_rows) if case.is_weighted else None
    scores = rng.normal(0, 0.3, (n_rows if case.is_subset else 1, n_scores))
    return X, Labels(y, weights, scores)


def job_of(case):
    """The matrix and the job of a case. Its losses are tracked, also on validation rows."""
    X, labels = labelled(case, case.n_rows, 0)
    usual = BoostingRules(Loss(case.kind, 0.8, 1.3), 0.3, 12, MAX_ROWS, 5, 1e-3, 0.0, 1.0, 1.0, 7)
    rows = np.flatnonzero(np.arange(case.n_rows) % 5 != 2) if case.is_subset else None
    validation = Validation(*labelled(case, 300, 2))
    return X, BoostingJob(usual._replace(**case.rules), labels, rows, validation, True)


def booster_on(backend, X, job, max_bins=255):
    table = backend.quantize(X, max_bins, categorical=job.rules.categorical_indices)
    return backend.boost(table, job)


def results(booster, rounds):
    """All that a booster tells of these rounds, by name."""
    found = {"first losses": np.array(booster.losses())}
    for number, (trees, gains, losses) in zip(rounds, booster.grow(rounds), strict=True):
        for score, tree in enumerate(trees):
            arrays = tree.arrays._asdict() | {"gains": gains[score]}
            found |= {f"{name} of tree {number}.{score}": each for name, each in arrays.items()}
        found[f"losses after round {number}"] = np.array(losses or [])
    training, validation = booster.scores()
    return found | {
        "scores": training,
        "validation": np.empty(0) if validation is None else validation,
    }


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        assert array.shape == theirs[name].shape, name
        assert array.tobytes() == theirs[name].tobytes(), (name, array, theirs[name])


def compare(X, job, n_rounds=2, max_bins=255):
    """Check that the GPU gives the CPU's bits, and return those."""
    rounds = range(3, 3 + n_rounds)
    on_cpu, on_gpu = (
        results(booster_on(backend, X, job, max_bins), rounds)
        for backend in (CpuBackend(1), CudaBackend(0, 1))
    )
    assert_same(on_gpu, on_cpu)
    return on_cpu
