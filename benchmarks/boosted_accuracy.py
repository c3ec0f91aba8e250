"""A booster's held-out loss beside scikit-learn's at equal settings, as a mean over seeds.

Each seed has its own split. The loss is the squared error, or for classes the log loss.

    python -m benchmarks --preset none --parts boosted-accuracy --data *.parquet
"""

from pathlib import Path

import numpy as np
from sklearn import ensemble, metrics
from threadpoolctl import threadpool_limits

import gpuforest
from benchmarks import report, workloads

SETTINGS = {"100 rounds": {"early_stopping": False}, "Defaults": {}}
MOST_CATEGORIES = 255  # scikit-learn refuses more.


def for_both(X):
    """Return the table with codes in place of the categories that scikit-learn would refuse."""
    if isinstance(X, np.ndarray):
        return X
    large = [name for name in X.select_dtypes("category") if X[name].nunique() > MOST_CATEGORIES]
    return X.assign(**{name: X[name].cat.codes for name in large})


def held_out_loss(model, X, y, n_fitted):
    model.fit(X[:n_fitted], y[:n_fitted])
    X, y = X[n_fitted:], y[n_fitted:]
    if hasattr(model, "classes_"):
        return metrics.log_loss(y, model.predict_proba(X), labels=model.classes_)
    return metrics.mean_squared_error(y, model.predict(X))


def losses(workload, settings, n_seeds, n_threads, device):
    """Return our held-out loss for each seed, and scikit-learn's."""
    name = "HistGradientBoosting" + ("Classifier" if workload.n_classes else "Regressor")
    found = []
    for seed in range(n_seeds):
        X, y, _ = workloads.make(workload, seed)
        ours = getattr(gpuforest, name)(n_jobs=n_threads, device=device)
        models = [
            own.set_params(random_state=seed, **settings)
            for own in (ours, getattr(ensemble, name)())
        ]
        with threadpool_limits(n_threads):
            found.append([held_out_loss(own, for_both(X), y, workload.n_rows) for own in models])
    return np.transpose(found)


def run(jobs, n_threads, device):
    report.header("Table", "Settings", "Seeds", "gpuforest", "scikit-learn", "Ratio")
    for job in jobs:
        table = Path(job.source).stem or f"{job.n_rows:,} x {job.n_features}"
        n_seeds = 3 if job.n_rows > report.LARGE else 5
        for title, settings in SETTINGS.items():
            ours, theirs = losses(job, settings, n_seeds, n_threads, device)
            spread = (ours - theirs).std(ddof=1) / n_seeds**0.5 / theirs.mean()
            means = report.error(ours.mean()), report.error(theirs.mean())
            ratio = f"{ours.mean() / theirs.mean():.4f} ± {spread:.4f}"
            report.row(table, title, str(n_seeds), *means, ratio)
