"""Sparse and wide tables beside scikit-learn, on one core. Rows as in calls.py."""

import numpy as np
from scipy import sparse
from sklearn import ensemble
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import OneHotEncoder

import gpuforest
from benchmarks.calls import seconds


def _one_hot(rng, n_rows=20_000, n_levels=4000):
    levels = rng.integers(0, n_levels, (n_rows, 1))
    y = rng.normal(size=n_levels)[levels[:, 0]] + rng.normal(0, 0.5, n_rows)
    return OneHotEncoder().fit_transform(levels), y


def _documents(rng, n_rows=15_000, n_words=20_000, n_topics=20):
    """Words follow Zipf's law, and one in seven belongs to the document's topic."""
    y, odds = rng.integers(0, n_topics, n_rows), 1 / (np.arange(n_words) + 10.0)
    rows = np.arange(n_rows).repeat(rng.poisson(36, n_rows))
    words = rng.choice(n_words, len(rows), p=odds / odds.sum())
    words = np.where(rng.random(len(rows)) < 1 / 7, words % 300 * n_topics + y[rows] + 200, words)
    cells = np.ones(len(rows)), (rows, rng.permutation(n_words)[words])
    return TfidfTransformer().fit_transform(sparse.csr_matrix(cells, (n_rows, n_words))), y


def _wide(rng, n_rows, n_features):
    X = rng.normal(size=(n_rows, n_features))
    return X, X[:, 0] + X[:, 1] > 0


def sparse_and_wide(n_threads, device):
    rng, one, ten = np.random.default_rng(0), {"n_estimators": 1, "bootstrap": False}, {}
    for what, kind, settings, (X, y) in [
        ("one tree, one-hot 20,000 x 4,000", "Regressor", one, _one_hot(rng)),
        ("10 trees, TF-IDF 15,000 x 20,000", "Classifier", ten, _documents(rng)),
        ("10 trees, 50 x 100,000", "Classifier", ten, _wide(rng, 50, 100_000)),
        ("10 trees, 500 x 20,000", "Classifier", ten, _wide(rng, 500, 20_000)),
    ]:
        settings = {"n_estimators": 10, "n_jobs": 1, "random_state": 0} | settings
        ours = getattr(gpuforest, f"RandomForest{kind}")(**settings, device=device)
        theirs = getattr(ensemble, f"RandomForest{kind}")(**settings)
        for call, data in ("fit", (X, y)), ("predict", (X,)):
            own, other = (seconds(lambda m=m: getattr(m, call)(*data)) for m in (ours, theirs))
            yield f"{call}, {what}", own, "scikit-learn", other, "s"
