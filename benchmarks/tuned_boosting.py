"""A booster with `tune=True` beside CatBoost's defaults, on real tables and one core."""

import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gpuforest
from benchmarks import report, workloads

MOST_TRAINING_ROWS, MOST_HELD_OUT_ROWS = 30_000, 100_000


class Sample(NamedTuple):
    """A table's training rows and held-out rows. Text columns are pandas categories."""

    X: object
    y: np.ndarray
    X_held_out: object
    y_held_out: np.ndarray
    n_classes: int


def sample_of(job, seed):
    """Return a random split of the job's table."""
    X, y, _ = workloads.make(job, seed)
    n = min(job.n_rows, MOST_TRAINING_ROWS)
    held_out = slice(n, n + MOST_HELD_OUT_ROWS)
    return Sample(X[:n], y[:n], X[held_out], y[held_out], job.n_classes)


def measure(model, sample):
    """Return the held-out RMSE or root of the Brier score, and the processor time of the fit."""
    start = time.process_time()
    model.fit(sample.X, sample.y)
    seconds = time.process_time() - start
    predict = model.predict_proba if sample.n_classes else model.predict
    error = workloads.error(predict(sample.X_held_out), sample.y_held_out)
    return error ** (0.5 if sample.n_classes else 1), seconds


def measure_gpuforest(sample, seed):
    """Return the error and time of a tuned booster, after a small fit has loaded its loops."""
    kind = "Classifier" if sample.n_classes else "Regressor"
    booster = getattr(gpuforest, f"HistGradientBoosting{kind}")
    settings = {"device": "cpu", "n_jobs": 1, "random_state": seed}
    booster(max_iter=2, subsample=0.5, max_features=0.5, **settings).fit(sample.X, sample.y)
    return measure(booster(tune=True, **settings), sample)


def measure_catboost(sample, seed):
    """Return the error and time of CatBoost's defaults, with the categories declared."""
    import catboost

    # CatBoost refuses a missing category, so that becomes one more text.
    names = list(sample.X.select_dtypes("category"))

    def with_text(frame):
        return frame.assign(**{name: frame[name].astype(object).fillna("") for name in names})

    booster = catboost.CatBoostClassifier if sample.n_classes else catboost.CatBoostRegressor
    model = booster(
        cat_features=names, thread_count=1, random_seed=seed, verbose=0, allow_writing_files=False
    )
    texts = {"X": with_text(sample.X), "X_held_out": with_text(sample.X_held_out)}
    return measure(model, sample._replace(**texts))


def run(paths, seed=0):
    """Print each table's errors and times, and the geometric means of their ratios."""
    report.header("Table", "Error", "CatBoost's", "Ratio", "Time", "CatBoost's", "Ratio")
    error_ratios, time_ratios = [], []
    for job in workloads.from_files(paths):
        sample = sample_of(job, seed)
        error, seconds = measure_gpuforest(sample, seed)
        their_error, their_seconds = measure_catboost(sample, seed)
        error_ratios.append(error / their_error)
        time_ratios.append(seconds / their_seconds)
        errors = report.error(error), report.error(their_error), f"{error_ratios[-1]:.3f}"
        times = f"{seconds:.1f} s", f"{their_seconds:.1f} s", f"{time_ratios[-1]:.2f}"
        report.row(Path(job.source).stem, *errors, *times)
    error_mean, time_mean = map(statistics.geometric_mean, (error_ratios, time_ratios))
    report.row("Geometric mean", "", "", f"{error_mean:.3f}", "", "", f"{time_mean:.2f}")
