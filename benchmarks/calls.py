"""Every call but a forest's fit and batch prediction, each against its yardstick.

A function yields rows of (what, ours, yardstick's name, the yardstick, unit).
"""

import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
from sklearn import ensemble

import gpuforest
from benchmarks.forests import best_time
from benchmarks.workloads import synthetic


def seconds(function):
    for _ in range(2):  # To compile, also what a repeated call alone uses.
        function()
    return best_time(function, 1.0, 200)[0]


def bincount_split(xp, columns, y):
    """The plain split finder, in NumPy or CuPy, on ready bins stored a column at a time."""
    gains = []
    for bins in columns:
        count = xp.bincount(bins, minlength=256).cumsum()
        total = xp.bincount(bins, y, minlength=256).cumsum()
        left, right = count[:-1], count[-1] - count[:-1]
        gap = total[:-1] * right - (total[-1] - total[:-1]) * left
        gains.append(gap * gap / xp.maximum(left * right, 1))
    return divmod(int(xp.stack(gains).argmax()), 255)


def split_finder(n_threads, device):
    xp, sizes = np, [(50, 8), (1000, 8), (10_000, 8), (1_000_000, 32)]
    if device == "cuda":
        import cupy as xp

        sizes = [(10_000_000, 32)]
    for n_rows, n_features in sizes:
        X, y = synthetic(n_rows, n_features)
        edges = np.quantile(X[:20_000], np.linspace(0, 1, 256)[1:-1], axis=0).T
        columns = [
            xp.asarray(np.searchsorted(own, column).astype(np.uint8))
            for own, column in zip(edges, X.T, strict=True)
        ]
        finder, y = gpuforest.SplitFinder(X, device=device, n_jobs=n_threads), xp.asarray(y)
        ours = seconds(lambda: finder.best_split(y))
        plain = f"{xp.__name__} bincount", seconds(lambda: bincount_split(xp, columns, y)), "s"
        what = f"best_split, {n_rows:,} x {n_features}"
        yield what, ours, *plain
        if device == "cpu" and n_rows > 10**5:
            rows = np.arange(50) * 19_997
            ours = seconds(lambda: finder.best_split(y, rows=rows))
            plain = seconds(lambda: bincount_split(np, [bins[rows] for bins in columns], y[rows]))
            yield f"{what}, 50 of the rows", ours, "numpy bincount", plain, "s"


def _forests(kind, n_rows, n_trees, n_threads, device, **settings):
    X, y = synthetic(n_rows + 10_000, 20, 5 * (kind == "Classifier"))
    settings = {"n_estimators": n_trees, "n_jobs": n_threads, "random_state": 0} | settings
    ours = getattr(gpuforest, "RandomForest" + kind)(**settings, device=device)
    theirs = getattr(ensemble, "RandomForest" + kind)(**settings)
    return [model.fit(X[:n_rows], y[:n_rows]) for model in (ours, theirs)], X[n_rows:]


def fitted_models(n_threads, device):
    import pandas as pd

    for kind, n_rows, n_trees in [
        ("Regressor", 1_000, 100),
        ("Regressor", 100_000, 20),
        ("Classifier", 1_000, 100),
        ("Classifier", 100_000, 100),
    ]:
        (ours, theirs), X = _forests(kind, n_rows, n_trees, n_threads, device, max_features="sqrt")
        name = f"{kind.lower()}, {n_trees} trees, {n_rows:,} rows"
        theirs.n_jobs = 1  # Its faster setting for one row.
        for form, row in ("array", X[:1]), ("frame", pd.DataFrame(X[:1])):
            one, other = (seconds(lambda m=m: m.predict(row)) for m in (ours, theirs))
            yield f"One-row predict, {form}, {name}", one, "scikit-learn", other, "s"
        with tempfile.TemporaryDirectory() as folder:
            saved, pickled = Path(folder, "ours"), Path(folder, "theirs")
            ours.save(saved)
            pickled.write_bytes(pickle.dumps(theirs))
            sizes = saved.stat().st_size / 2**20, pickled.stat().st_size / 2**20
            yield f"Saved size, {name}", sizes[0], "scikit-learn's pickle", sizes[1], "MiB"
            load = seconds(lambda: gpuforest.load(saved))
            unpickle = seconds(lambda: pickle.loads(pickled.read_bytes()))
            yield f"Load, {name}", load, "scikit-learn's pickle", unpickle, "s"
        explain = seconds(lambda: ours.predict_contributions(X))
        yield f"Contributions, {name}", explain, "predict", seconds(lambda: ours.predict(X)), "s"


def quantiles(n_threads, device):
    from quantile_forest import RandomForestQuantileRegressor

    levels = [0.05, 0.5, 0.95]
    for n_rows, n_trees in (1_000, 100), (100_000, 30):
        X, y = synthetic(n_rows + 10_000, 20)
        settings = {"min_samples_leaf": 10, "max_features": 6, "n_jobs": n_threads}
        ours = gpuforest.RandomForestRegressor(
            n_trees, **settings, keep_targets=True, device=device
        ).fit(X[:n_rows], y[:n_rows])
        theirs = RandomForestQuantileRegressor(n_trees, **settings).fit(X[:n_rows], y[:n_rows])
        one = seconds(lambda: ours.predict_quantiles(X[n_rows:], levels))
        other = seconds(lambda: theirs.predict(X[n_rows:], levels))
        yield f"Quantiles, {n_trees} trees, {n_rows:,} rows", one, "quantile-forest", other, "s"


def scaling(n_threads, device):
    X, y = synthetic(2_000_000, 32)

    def forest(n_rows, n_jobs):
        model = gpuforest.RandomForestRegressor(
            4 * n_threads, max_depth=12, max_features=10, n_jobs=n_jobs, device=device
        )
        return seconds(lambda: model.fit(X[:n_rows], y[:n_rows]))

    def tree(n_rows, n_jobs):
        model = gpuforest.DecisionTreeRegressor(device=device)
        cores = os.sched_getaffinity(0)  # A tree has no n_jobs: it takes every core it may use.
        os.sched_setaffinity(0, sorted(cores)[:n_jobs])
        taken = seconds(lambda: model.fit(X[:n_rows], y[:n_rows]))
        os.sched_setaffinity(0, cores)
        return taken

    def finder(n_rows, n_jobs):
        finder = gpuforest.SplitFinder(X[:n_rows], n_jobs=n_jobs, device=device)
        return seconds(lambda: finder.best_split(y[:n_rows]))

    large, small = forest(2_000_000, n_threads), forest(200_000, n_threads)
    yield "Forest of depth 12, 2,000,000 x 32", large, "a tenth of the rows", small, "s"
    if device == "cpu":
        for name, job in ("Forest", forest), ("Single tree", tree), ("best_split", finder):
            many, one = job(1_000_000, n_threads), job(1_000_000, 1)
            yield f"{name}, 1,000,000 x 32, {n_threads} threads", many, "one thread", one, "s"
