"""The booster of examples/gradient_boosting.py beside LightGBM's and XGBoost's own.

Each time is of a whole fit with its binning, and the best of two, taken in turns.
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))

import numpy as np
from flights_data import load_flights
from gradient_boosting import boost

import gpuforest
from benchmarks import peers, report
from benchmarks.workloads import synthetic

N_TREES, RATE = 30, 0.1


def ours(X, y, loss, depth, n_threads, device):
    finder = gpuforest.SplitFinder(X, device=device, n_jobs=n_threads)
    return boost(finder, y, loss, N_TREES, depth, RATE)


def lightgbm(X, y, loss, depth, n_threads, device):
    import lightgbm

    settings = {"objective": "binary" if loss == "logistic" else "l2", "learning_rate": RATE}
    settings |= {"max_depth": depth, "num_leaves": 2**depth, "max_bin": 255, "lambda_l2": 1}
    settings |= {"min_data_in_leaf": 1, "min_sum_hessian_in_leaf": 1, "num_threads": n_threads}
    model = lightgbm.train(settings | {"verbose": -1}, lightgbm.Dataset(X, y), N_TREES)
    return lambda X: model.predict(X, raw_score=True)


def xgboost(X, y, loss, depth, n_threads, device):
    import xgboost

    settings = {"objective": "binary:logistic" if loss == "logistic" else "reg:squarederror"}
    settings |= {"max_depth": depth, "eta": RATE, "lambda": 1, "min_child_weight": 1}
    settings |= {"max_bin": 255, "nthread": n_threads, "device": device}
    rows = xgboost.QuantileDMatrix(X, y, max_bin=255, nthread=n_threads)
    model = xgboost.train(settings, rows, N_TREES)
    return lambda X: model.inplace_predict(X, predict_type="margin")


def tables():
    for n_rows, n_features in (30_000, 28), (250_000, 28), (1_000_000, 10), (250_000, 100):
        X, y = synthetic(n_rows + 100_000, n_features, 2)
        yield f"{n_rows:,} x {n_features}", X, y.astype(float), "logistic", n_rows
    frame, delay = load_flights()
    X = np.array(gpuforest.SplitFinder(frame).schema_.encode(frame), np.float32, order="C")
    for y, loss in (delay.to_numpy(), "squared"), ((delay > 15).to_numpy(float), "logistic"):
        yield "flights", X, y, loss, len(X) * 4 // 5


def held_out_loss(scores, y, loss):
    return np.mean(
        np.logaddexp(0, scores) - y * scores if loss == "logistic" else (scores - y) ** 2
    )


def run(n_threads, device):
    libraries = [ours, xgboost] if device == "cuda" else [ours, lightgbm, xgboost]
    # XGBoost is the yardstick for the loss wherever it runs.
    rivals = libraries[1:] if peers.xgboost_runs_on(device) else []
    titles = [f"Lead over {each.__name__}" for each in rivals]
    report.header("Table", "Loss", "Depth", "ms a tree", *titles, "Held-out loss over xgboost's")
    for name, X, y, loss, n in tables():
        for depth in 6, 10:
            times, models = {each: [] for each in libraries}, {}
            for library in libraries * 2:
                start = time.perf_counter()
                models[library] = library(X[:n], y[:n], loss, depth, n_threads, device)
                times[library].append(time.perf_counter() - start)
            own = min(times[ours])
            mine, theirs = (held_out_loss(models[x](X[n:]), y[n:], loss) for x in (ours, xgboost))
            leads = (f"{min(times[rival]) / own:.1f}x" for rival in rivals)
            each_tree = report.number(1000 * own / N_TREES)
            report.row(name, loss, str(depth), each_tree, *leads, f"{mine / theirs - 1:+.2%}")
