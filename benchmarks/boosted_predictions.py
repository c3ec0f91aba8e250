"""A booster's predictions and SHAP values beside those of LightGBM, XGBoost and scikit-learn.

Each library fits its own model, with equal settings. Times are the best of three, taken in turns.
With one thread they are processor times, which a busy machine disturbs less.

    python -m benchmarks.boosted_predictions [threads] [words in the workloads' names]
"""

import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import gpuforest
from benchmarks import report

N_TREES, N_FITTED, N_PREDICTED, N_SINGLE, N_EXPLAINED = 200, 20_000, 50_000, 200, 160


class Workload(NamedTuple):
    name: str
    n_leaves: int = 31
    n_features: int = 28
    n_classes: int = 0
    n_categorical: int = 0
    missing: float = 0.0


WORKLOADS = [
    Workload("31 leaves"),
    Workload("255 leaves", n_leaves=255),
    Workload("2 classes, 200 columns", n_features=200, n_classes=2),
    Workload("10 classes", n_classes=10),
    Workload("categories and missing values", n_categorical=8, missing=0.1),
]


def table(job):
    """Return X, y, and the categorical columns, which come first and have 40 categories each."""
    rng, n_rows = np.random.default_rng(0), N_FITTED + N_PREDICTED
    X = rng.standard_normal((n_rows, job.n_features)).astype(np.float32)
    X[:, : job.n_categorical] = rng.integers(0, 40, (n_rows, job.n_categorical))
    y = np.sin(2 * X[:, :14]).sum(axis=1) + X[:, 15] * X[:, 20] + rng.standard_normal(n_rows)
    X[rng.random(X.shape) < job.missing] = np.nan
    y = y.argsort().argsort() * job.n_classes // n_rows if job.n_classes else y
    return X, y, list(range(job.n_categorical))


def count_rounds(job):
    return N_TREES // (job.n_classes if job.n_classes > 2 else 1)


def like_scikit_learn(module, job, X, y, categorical):
    kind = "Classifier" if job.n_classes else "Regressor"
    model = getattr(module, f"HistGradientBoosting{kind}")(early_stopping=False)
    model.set_params(max_iter=count_rounds(job), max_leaf_nodes=job.n_leaves)
    model.set_params(categorical_features=categorical or None).fit(X, y)
    return model, model.predict_proba if job.n_classes else model.predict


# Each of these fits a model, and returns its quickest calls for predictions and for SHAP values.


def ours(job, X, y, categorical, n_threads):
    model, predict = like_scikit_learn(gpuforest, job, X, y, categorical)
    return predict, model.set_params(device="cpu", n_jobs=n_threads).shap_values


def scikit_learn(job, X, y, categorical, n_threads):
    import shap
    from sklearn import ensemble

    model, predict = like_scikit_learn(ensemble, job, X, y, categorical)
    return predict, None if categorical else shap.TreeExplainer(model).shap_values


def lightgbm(job, X, y, categorical, n_threads):
    import lightgbm

    settings = {"objective": {0: "l2", 2: "binary"}.get(job.n_classes, "multiclass"), "verbose": -1}
    settings |= {"num_class": N_TREES // count_rounds(job), "num_leaves": job.n_leaves}
    data = lightgbm.Dataset(X, y, categorical_feature=categorical)
    model = lightgbm.train(settings | {"num_threads": n_threads}, data, count_rounds(job))
    return (
        lambda X: model.predict(X, num_threads=n_threads),
        lambda X: model.predict(X, pred_contrib=True, num_threads=n_threads),
    )


def xgboost(job, X, y, categorical, n_threads):
    import xgboost

    objectives = {0: "reg:squarederror", 2: "binary:logistic"}
    settings = {"objective": objectives.get(job.n_classes, "multi:softprob"), "nthread": n_threads}
    settings |= {"num_class": job.n_classes} if job.n_classes > 2 else {}
    settings |= {"grow_policy": "lossguide", "max_leaves": job.n_leaves, "max_depth": 0, "eta": 0.1}
    types = ["c" if feature in categorical else "q" for feature in range(job.n_features)]
    typed = {"feature_types": types, "enable_categorical": True, "nthread": n_threads}
    model = xgboost.train(settings, xgboost.DMatrix(X, y, **typed), count_rounds(job))
    return (
        model.inplace_predict,
        lambda X: model.predict(xgboost.DMatrix(X, **typed), pred_contribs=True),
    )


LIBRARIES = {
    "gpuforest": ours,
    "LightGBM": lightgbm,
    "XGBoost": xgboost,
    "scikit-learn": scikit_learn,
}


def best_times(calls, inputs, clock):
    """Return each library's least mean time for a call, over the inputs."""
    times = {name: [] for name, call in calls.items() if call}
    for _ in range(3):
        for name, own in times.items():
            calls[name](inputs[0][:64])
            start = clock()
            for X in inputs:
                calls[name](X)
            own.append((clock() - start) / len(inputs))
    return {name: min(own) for name, own in times.items()}


def compare(job, n_threads):
    X, y, categorical = table(job)
    data, rows = (X[:N_FITTED], y[:N_FITTED], categorical), X[N_FITTED:]
    fitted = {name: fit(job, *data, n_threads) for name, fit in LIBRARIES.items()}
    for what, call, inputs in (
        (f"{N_PREDICTED:,} rows", 0, [rows]),
        ("one row", 0, np.split(rows[:N_SINGLE], N_SINGLE)),
        (f"SHAP values of {N_EXPLAINED} rows", 1, [rows[:N_EXPLAINED]]),
    ):
        calls = {name: own[call] for name, own in fitted.items()}
        times = best_times(calls, inputs, time.perf_counter if n_threads > 1 else time.process_time)
        cells = [report.amount(times[name], "s") if name in times else "" for name in LIBRARIES]
        own = times.pop("gpuforest")
        report.row(job.name, what, *cells, report.times(min(times.values()) / own))


def run(n_threads, words=""):
    report.header(f"{N_TREES} trees", "Call", *LIBRARIES, "Lead")
    with threadpool_limits(n_threads), warnings.catch_warnings(action="ignore"):
        for job in (job for job in WORKLOADS if words in job.name):
            compare(job, n_threads)


if __name__ == "__main__":
    run(int(sys.argv[1]) if sys.argv[1:] else 1, " ".join(sys.argv[2:]))
