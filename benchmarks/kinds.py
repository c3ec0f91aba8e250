"""The other kinds of forest beside the peers', on one core and with default settings."""

import importlib
import inspect
import tracemalloc
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn import ensemble

import gpuforest
from benchmarks import peers, report, workloads
from benchmarks.forests import Fallbacks, best_time

_N_TREES, _MOST_ROWS = 4, 100_000
KINDS = ["Extra trees", "Monotonic", "Poisson", "Absolute error", "Sets", "Three outputs"]


def _kinds(frame, X, y, n_classes):
    """Each that suits the table, with its forest, its parameters and its data."""
    yield "Extra trees", "ExtraTrees", {}, X, y
    numbers = [j for j, dtype in enumerate(frame.dtypes) if dtype.kind in "fiu"]
    if n_classes <= 2:
        slopes = np.array([np.corrcoef(np.nan_to_num(X[:, j]), y)[0, 1] for j in numbers])
        strongest, signs = np.argsort(-np.abs(slopes))[:3], np.zeros(X.shape[1], int)
        signs[np.take(numbers, strongest)] = np.sign(slopes[strongest])
        yield "Monotonic", "RandomForest", {"monotonic_cst": signs}, X, y
    if not n_classes and y.min() >= 0:
        yield "Poisson", "RandomForest", {"criterion": "poisson"}, X, y
    if not n_classes:
        yield "Absolute error", "RandomForest", {"criterion": "absolute_error"}, X, y
    nominal = [j for j in range(X.shape[1]) if j not in numbers and np.nanmax(X[:, j]) < 255]
    is_supported = (
        "categorical_features" in inspect.signature(ensemble.RandomForestRegressor).parameters
    )
    if nominal and n_classes <= 2 and is_supported:
        yield "Sets", "RandomForest", {"categorical_features": nominal}, X, y
    more = [j for j in (nominal if n_classes == 2 else numbers) if not np.isnan(X[:, j]).any()][-2:]
    outputs = np.column_stack([y, X[:, more]])
    scaled = outputs if n_classes else outputs / outputs.std(axis=0)
    yield "Three outputs", "RandomForest", {}, np.delete(X, more, axis=1), scaled


def _fit_seconds(package, name, parameters, X, y):
    forest = getattr(package, name)(1, n_jobs=1, random_state=0, **parameters)
    forest.set_params(**{"device": "cpu"} if package is gpuforest else {}).fit(X[:9000], y[:9000])
    return best_time(lambda: forest.set_params(n_estimators=_N_TREES).fit(X, y), most=5)[0]


def _boosters(kind, parameters, n_features):
    """The settings with which LightGBM and XGBoost grow that kind of forest, where they can."""
    signs = np.ravel(parameters.get("monotonic_cst", ())).tolist()
    sets = parameters.get("categorical_features", ())
    types = ["c" if j in sets else "q" for j in range(n_features)]
    lightgbm, xgboost = {
        "Extra trees": ({"extra_trees": True}, None),
        "Monotonic": ({"monotone_constraints": signs}, {"monotone_constraints": tuple(signs)}),
        "Poisson": ({"objective": "poisson"}, {"objective": "count:poisson"}),
        "Absolute error": ({"objective": "l1"}, {"objective": "reg:absoluteerror"}),
        "Sets": (
            {"categorical_feature": sets},
            {"enable_categorical": True, "feature_types": types},
        ),
        "Three outputs": (None, {"multi_strategy": "multi_output_tree"}),
    }[kind]
    return {"LightGBM": lightgbm, "XGBoost": xgboost}


def _peer_seconds(kind, name, job, parameters, X, y):
    """Of each installed peer that has this kind."""
    installed, found = peers.available("cpu"), {}
    found["scikit-learn"] = _fit_seconds(ensemble, name, parameters, X, y)
    if kind == "Extra trees" and "oneDAL" in installed:
        module, fallbacks = importlib.import_module("sklearnex.ensemble"), Fallbacks()
        seconds = _fit_seconds(module, name, parameters, X, y)
        found |= {} if fallbacks.is_seen else {"oneDAL": seconds}
    job = replace(job, n_rows=len(X), n_features=X.shape[1], n_trees=_N_TREES)
    for peer, options in _boosters(kind, parameters, X.shape[1]).items():
        if peer in installed and options and not (y.ndim == 2 and job.n_classes):
            fit = peers.LIBRARIES[peer][1](job, job.n_drawn(X.shape[1]), 1, "cpu", 0, **options)
            for n in (len(X) >> halvings for halvings in range(6, -1, -1)):
                found[peer] = best_time(lambda: fit(X[:n], y[:n], None), 1.0)[0]
                if found[peer] > found["scikit-learn"]:  # Already, and it may take minutes for all.
                    break
    return found


def run(paths):
    """The lead over scikit-learn, and over the fastest peer if that is another."""
    warnings.simplefilter("ignore")
    report.header("Table", *KINDS)
    for job in workloads.from_files(paths):
        frame, y, _ = workloads.make(job)
        n, leads = min(job.n_rows, _MOST_ROWS), {}
        X = np.array(workloads.as_codes(frame)[:n], np.float32, order="C")
        for kind, family, *arguments in _kinds(frame, X, y[:n], job.n_classes):
            name = family + ("Classifier" if job.n_classes else "Regressor")
            theirs = _peer_seconds(kind, name, job, *arguments)
            peer, ours = min(theirs, key=theirs.get), _fit_seconds(gpuforest, name, *arguments)
            leads[kind] = report.times(theirs["scikit-learn"] / ours)
            if peer != "scikit-learn":
                leads[kind] += f" ({peer} {report.times(theirs[peer] / ours)})"
        report.row(job.name.partition(",")[0], *(leads.get(kind, "") for kind in KINDS))


def outputs(n_threads, device):
    """Rows as in calls.py."""
    X, rng = workloads.synthetic(10_000, 20)[0], np.random.default_rng(0)
    for n_outputs in 2, 20, 200:
        y = np.tanh(X @ rng.normal(0, 0.2, (20, n_outputs))) + rng.normal(
            0, 0.3, (len(X), n_outputs)
        )
        job = "RandomForestRegressor", {}, X, y
        ours, theirs = (_fit_seconds(each, *job) for each in (gpuforest, ensemble))
        what = f"{n_outputs} outputs, {_N_TREES} trees, 10,000 x 20"
        yield f"Fit, {what}", ours, "scikit-learn", theirs, "s"
        tracemalloc.start()
        gpuforest.RandomForestRegressor(_N_TREES, n_jobs=1, device="cpu").fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"Peak memory with the model, {what}", peak / 2**20, "y", y.nbytes / 2**20, "MiB"


def categories(n_threads, device, n_rows=100_000):
    """Fits that name one of 24 columns as categorical, beside the same fits that do not. Rows as in
    calls.py."""
    X, y = workloads.synthetic(n_rows, 24)
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 40, n_rows)
    X[:, 0], y = codes, y + rng.normal(0, 0.5, 40)[codes]
    for family in "RandomForest", "ExtraTrees":
        for task, targets in ("Regressor", y), ("Classifier", y > np.median(y)):
            forest = getattr(gpuforest, family + task)
            settings = {"n_jobs": n_threads, "device": device, "random_state": 0}
            fits = [
                partial(forest(10, categorical_features=named, **settings).fit, X, targets)
                for named in ([0], None)
            ]
            # They take turns, and the best time leaves out the first round, which compiles.
            ours, plain = np.min([[best_time(fit, most=1)[0] for fit in fits] for _ in range(4)], 0)
            what = f"Fit, {family}{task}, 40 categories in one column of {n_rows:,} x 24"
            yield what, ours, "with the column as numbers", plain, "s"
