"""The held-out error and file size of each kind of model on real tables, for docs/choosing.md."""

import dataclasses
import io
import statistics
from pathlib import Path

import numpy as np

import gpuforest
from benchmarks import report, workloads

MOST_TRAINING_ROWS, MOST_HELD_OUT_ROWS = 30_000, 100_000

# Each column's title, the stem of its two estimators' names, and its parameters.
MODELS = {
    "Forest": ("RandomForest", {}),
    "Tuned forest": ("RandomForest", {"max_features": "oob", "min_samples_split": "oob"}),
    "Extra trees": ("ExtraTrees", {}),
    "Booster": ("HistGradientBoosting", {}),
    "Tuned booster": ("HistGradientBoosting", {"tune": True}),
}


def constant_prediction(y, n_classes, n_rows):
    """Return the mean target, or the frequencies of the classes, for each of so many rows."""
    if n_classes:
        return np.tile(np.bincount(y, minlength=n_classes) / len(y), (n_rows, 1))
    return np.full(n_rows, y.mean())


def error_of(predicted, y):
    """Return the RMSE, or the root of the Brier score, so that ratios of the two are alike."""
    error = workloads.error(predicted, y)
    return error if predicted.ndim == 1 else error**0.5


def file_size(model):
    """Return the bytes that `save` writes."""
    model.save(buffer := io.BytesIO())
    return buffer.tell()


def measure(job, n_threads, device):
    """Return the held-out error of a constant, and each model's error and file size by title."""
    X, y, _ = workloads.make(job)
    training, held_out = slice(job.n_rows), slice(job.n_rows, job.n_rows + MOST_HELD_OUT_ROWS)
    X_test, y_test = X[held_out], y[held_out]
    errors, sizes = {}, {}
    for title, (stem, parameters) in MODELS.items():
        kind = getattr(gpuforest, stem + ("Classifier" if job.n_classes else "Regressor"))
        model = kind(**parameters, random_state=0, n_jobs=n_threads, device=device)
        model.fit(X[training], y[training])
        predict = model.predict_proba if job.n_classes else model.predict
        errors[title], sizes[title] = error_of(predict(X_test), y_test), file_size(model)
    constant = constant_prediction(y[training], job.n_classes, len(y_test))
    return error_of(constant, y_test), errors, sizes


def run(paths, n_threads, device):
    report.header("Table", "A constant", *MODELS)
    ratios, sizes = [], []
    for job in workloads.from_files(paths):
        job = dataclasses.replace(job, n_rows=min(job.n_rows, MOST_TRAINING_ROWS))
        constant, errors, own_sizes = measure(job, n_threads, device)
        least = min(errors.values())
        cells = [
            f"**{report.error(error)}**" if error == least else report.error(error)
            for error in errors.values()
        ]
        report.row(Path(job.source).stem, report.error(constant), *cells)
        ratios.append({title: error / least for title, error in errors.items()})
        sizes.append(own_sizes)

    def means(rows):
        return [statistics.geometric_mean(row[title] for row in rows) for title in MODELS]

    report.row("Error over the table's least", "", *(f"{mean:.3f}" for mean in means(ratios)))
    report.row("File, in MB", "", *(f"{mean / 1e6:#.2g}".rstrip(".") for mean in means(sizes)))
