"""Sparse and wide tables beside scikit-learn, on one core."""

import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import OneHotEncoder

import gpuforest
from benchmarks import report
from benchmarks.calls import seconds
from benchmarks.forests import memory_mib, reset_peak


def _one_hot(rng, n_rows=20_000, n_categories=4000):
    categories = rng.integers(0, n_categories, (n_rows, 1))
    y = rng.normal(size=n_categories)[categories[:, 0]] + rng.normal(0, 0.5, n_rows)
    return OneHotEncoder().fit_transform(categories), y


def _documents(rng, n_rows=15_000, n_words=20_000, n_topics=20):
    """Words follow Zipf's law, and one in seven belongs to the document's topic."""
    y, odds = rng.integers(0, n_topics, n_rows), 1 / (np.arange(n_words) + 10.0)
    rows = np.arange(n_rows).repeat(rng.poisson(36, n_rows))
    words = rng.choice(n_words, len(rows), p=odds / odds.sum())
    words = np.where(rng.random(len(rows)) < 1 / 7, words % 300 * n_topics + y[rows] + 200, words)
    entries = np.ones(len(rows)), (rows, rng.permutation(n_words)[words])
    return TfidfTransformer().fit_transform(sparse.csr_matrix(entries, (n_rows, n_words))), y


def _wide(rng, n_rows, n_features):
    X = rng.normal(size=(n_rows, n_features))
    return X, X[:, 0] + X[:, 1] > 0


def _many_classes(rng):
    return rng.normal(size=(20_000, 10)), np.arange(20_000) % 10_000


JOBS = {
    "One tree, one-hot 20,000 x 4,000": (_one_hot, {"n_estimators": 1, "bootstrap": False}),
    "TF-IDF 15,000 x 20,000, 20 classes": (_documents, {}),
    "50 x 100,000": (lambda rng: _wide(rng, 50, 100_000), {}),
    "50 x 1,000,000": (lambda rng: _wide(rng, 50, 1_000_000), {}),
    "500 x 20,000": (lambda rng: _wide(rng, 500, 20_000), {}),
    "500 x 20,000, 100 trees": (lambda rng: _wide(rng, 500, 20_000), {"n_estimators": 100}),
    "10,000 classes, depth 8": (_many_classes, {"n_estimators": 4, "max_depth": 8}),
}


def _measure(name, own_settings):
    """The seconds to fit and to predict, and the peak MiB of both."""
    warnings.simplefilter("ignore")
    make, settings = JOBS[name]
    X, y = make(np.random.default_rng(0))
    kind = "RandomForestRegressor" if y.dtype.kind == "f" else "RandomForestClassifier"
    settings = {"n_estimators": 10, "n_jobs": 1, "random_state": 0} | settings | own_settings
    model = getattr(gpuforest if own_settings else ensemble, kind)(**settings)
    few = X[:1000, :999]  # To load the code, and keep nothing that depends on the width.
    clone(model).set_params(n_estimators=1).fit(few, y[:1000]).predict(few)
    before = reset_peak()
    model.fit(X, y).predict(X)
    peak = memory_mib("VmHWM") - before
    return seconds(lambda: model.fit(X, y)), seconds(lambda: model.predict(X)), peak


def run(device):
    report.header("Job", "Fit", "Predict", "Peak MiB", "scikit-learn's")
    for name in JOBS:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
            ours, theirs = fresh.map(_measure, [name] * 2, [{"device": device}, {}])
        leads = (report.times(theirs[stage] / ours[stage]) for stage in (0, 1))
        report.row(name, *leads, report.number(ours[2]), report.number(theirs[2]))
