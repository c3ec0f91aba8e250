"""A tuned forest beside the default one, on real tables."""

import statistics

import gpuforest
from benchmarks import report, workloads
from benchmarks.forests import best_time


def _measure(job, X, y, **settings):
    kind = gpuforest.RandomForestClassifier if job.n_classes else gpuforest.RandomForestRegressor
    n = job.n_rows
    kind(2, **settings).fit(X[:n], y[:n])
    seconds, model = best_time(lambda: kind(**settings).fit(X[:n], y[:n]))
    error = workloads.error((model.predict_proba if job.n_classes else model.predict)(X[n:]), y[n:])
    chosen = model.max_features_, getattr(model, "min_samples_split_", 2)
    return error, seconds, sum(model._fitted.forest.n_leaves), chosen


def run(paths, n_threads, device):
    report.header("Table", "max_features", "min_samples_split", "Error", "Time", "Leaves")
    settings, errors = {"n_jobs": n_threads, "device": device, "random_state": 0}, []
    for job in workloads.from_files(paths):
        X, y, _ = workloads.make(job)
        *default, _ = _measure(job, X, y, **settings)
        *tuned, chosen = _measure(
            job, X, y, **settings, max_features="oob", min_samples_split="oob"
        )
        error, seconds, leaves = (own / usual for own, usual in zip(tuned, default, strict=True))
        errors.append(error)
        ratios = f"{error:.3f}", f"{seconds:.2f}", f"{leaves:.2f}"
        report.row(job.name.partition(",")[0], *map(str, chosen), *ratios)
    report.row("Geometric mean", "", "", f"{statistics.geometric_mean(errors):.3f}", "", "")
