"""The estimates by which device="auto" chooses, beside the times that jobs take on this machine.

The jobs between them use every row of the table in gpuforest/backends/estimates.py. Their data is
on the host, and each is run once to compile before it is timed.
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.workloads import synthetic
from gpuforest import (
    ExtraTreesRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    SplitFinder,
)
from gpuforest.backends import estimates, select
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime.gpu import Gpu
from gpuforest.backends.estimates import Call
from gpuforest.estimators.averaging import request_of
from gpuforest.estimators.base import fitted_of
from gpuforest.fit.boosting.job import BoostingRequest, UserRows
from gpuforest.fit.boosting.job import prepare as prepare_boosting
from gpuforest.fit.job import prepare

N_ROWS, N_FEATURES, N_TREES, N_ROUNDS, N_SEARCHES = 1_000_000, 32, 16, 100, 30

_TWO_FITS = """
import time
from gpuforest import RandomForestRegressor
for device in "cpu", "cuda", "cuda":
    start = time.perf_counter()
    RandomForestRegressor(1, device=device).fit([[row] for row in range(999)], range(999))
    print(time.perf_counter() - start)
"""


def fit(X, y, n_threads, kind=RandomForestRegressor, **parameters):
    """A job: its estimated work, and a function that runs it on a device."""
    model = kind(N_TREES, random_state=0, n_jobs=n_threads, **parameters)
    job = prepare(request_of(model, X, y, None))
    work = estimates.of_fit(job.matrix, job.targets, job.rules, N_TREES, job.keep_targets)
    return work, lambda device: model.set_params(device=device).fit(X, y)


def boosting(X, y, n_threads, **parameters):
    model = HistGradientBoostingRegressor(max_iter=N_ROUNDS, early_stopping=False, n_jobs=n_threads)
    checked = model.set_params(**parameters)._checked_parameters()
    request = BoostingRequest(checked, UserRows(X, y, None), UserRows(None, None, None), None)
    rules = prepare_boosting(request).rules
    work = estimates.of_boosting(X, rules, N_ROUNDS, 1)
    return work, lambda device: model.set_params(device=device).fit(X, y)


def searches(X, y, n_threads, max_bins):
    def run(device):
        finder = SplitFinder(X, max_bins=max_bins, device=device, n_jobs=n_threads)
        return [finder.best_split(y) for _ in range(N_SEARCHES)]

    return estimates.of_searches(X, max_bins, N_SEARCHES), run


def call(model, method, kind, X):
    work = estimates.of_call(kind, X, fitted_of(model).forest)
    return work, lambda device: getattr(model.set_params(device=device), method)(X)


def jobs(n_threads):
    """Yield each job's name, its estimated work, and a function that runs it on a device."""
    X, y = synthetic(N_ROWS, N_FEATURES)
    few_X, few_y = X[: N_ROWS // 10], y[: N_ROWS // 10]
    fit_all, fit_few = partial(fit, X, y, n_threads), partial(fit, few_X, few_y, n_threads)
    yield "Fit, depth 10", *fit_all(max_depth=10)
    yield "Fit, full depth", *fit_all()
    yield "Fit, a tenth of the rows", *fit_few()
    yield "Fit, extra trees", *fit_all(ExtraTreesRegressor)
    yield "Fit, keep_targets", *fit_all(keep_targets=True)
    yield "Fit, three outputs", *fit(X, y[:, None] * X[:, :3], n_threads)
    yield "Fit, absolute error, a tenth", *fit_few(criterion="absolute_error")
    yield "Fit, categorical splits, a tenth", *fit_few(categorical_features=[2])
    yield "Boosting", *boosting(X, y, n_threads)
    yield "Boosting, a tenth", *boosting(few_X, few_y, n_threads)
    yield "Boosting, 255 leaves, a tenth", *boosting(few_X, few_y, n_threads, max_leaf_nodes=255)
    yield f"{N_SEARCHES} searches", *searches(X, y, n_threads, 255)
    yield f"{N_SEARCHES} exact searches, a tenth", *searches(few_X, few_y, n_threads, None)
    model = RandomForestRegressor(4 * N_TREES, max_depth=14, random_state=0, n_jobs=n_threads)
    model.fit(few_X, few_y)
    yield "predict", *call(model, "predict", Call.PREDICT, X)
    yield "predict_contributions", *call(model, "predict_contributions", Call.CONTRIBUTIONS, X)
    booster = HistGradientBoostingRegressor(max_iter=16 * N_TREES, n_jobs=n_threads)
    booster.set_params(early_stopping=False, min_samples_leaf=5, device="cpu").fit(few_X, few_y)
    yield "predict, a booster", *call(booster, "predict", Call.PREDICT, X)
    for n_rows in 4, max(4, N_ROWS // 500):
        yield f"shap_values, {n_rows:,} rows", *call(model, "shap_values", Call.SHAP, X[:n_rows])


def seconds(function, *arguments):
    function(*arguments)
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def verdict(estimated_lead, lead):
    """How the choice turns out once CUDA has started."""
    if estimated_lead > select.LEAST_SPEEDUP:
        if lead >= select.LEAST_SPEEDUP:
            return "GPU, rightly"
        return "GPU, for too small a gain" if lead >= 1 else "GPU, WHICH IS SLOWER"
    return "CPU, rightly" if lead < select.LEAST_SPEEDUP else "CPU, missing a gain"


def seconds_to_start():
    """What the first of two small fits takes beyond the second, in a new process."""
    command, root = [sys.executable, "-c", _TWO_FITS], Path(__file__).parents[1]
    for _ in range(2):  # The first process may have to compile.
        printed = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    _, first, second = map(float, printed.stdout.split())
    return first - second


def run(n_threads):
    card, gpu = driver.card(0), Gpu(0)
    in_seconds = partial(report.amount, unit="s")
    report.header("Job", "CPU, estimated", "Taken", "GPU, estimated", "Taken", '"auto" takes the')
    for name, work, job in jobs(n_threads):
        expected = work.cpu_seconds(n_threads), work.gpu_seconds(n_threads, card)
        taken = seconds(job, "cpu"), seconds(job, "cuda")
        times = map(in_seconds, (expected[0], taken[0], expected[1], taken[1]))
        report.row(name, *times, verdict(expected[0] / expected[1], taken[0] / taken[1]))
    data = np.ones(100 * N_ROWS, np.uint8)
    report.header("Cost", "Estimated", "Taken")
    for name, expected, taken in (
        ("Starting CUDA", estimates.SECONDS_TO_START, seconds_to_start()),
        ("An upload", estimates.SECONDS_PER_BYTE * len(data), seconds(gpu.upload, data)),
    ):
        report.row(name, in_seconds(expected), in_seconds(taken))
