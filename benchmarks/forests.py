"""Timing one library on one workload, in a process of its own."""

import functools
import multiprocessing
import re
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import peers, workloads


def best_time(function, budget=1.5, most=5):
    """The shortest of up to `most` runs within `budget` seconds, and the last run's result."""
    times = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def memory_mib(field):
    """VmRSS, or its peak VmHWM. Linux only."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")
    return memory_mib("VmRSS")


def _measure(library, workload, n_threads, device, pipe):
    warnings.simplefilter("ignore")
    X, y, weights = workloads.make(workload)
    if workload.extra != "frame":
        X = workloads.as_codes(X)
    n, maker = workload.n_rows, peers.LIBRARIES[library][1]
    options = workload.n_drawn(X.shape[1]), n_threads, device, 0

    few = np.union1d(np.arange(600), np.unique(y[:n], return_index=True)[1][: workload.n_classes])
    some = X[few] if isinstance(X, np.ndarray) else X.iloc[few]
    warm_up = maker(replace(workload, n_trees=2, n_rows=len(few)), *options)
    warm_up(some, y[few], None if weights is None else weights[few])(some)
    if library == "gpuforest" or device == "cuda":  # Also what only large tables compile.
        maker(replace(workload, n_trees=1), *options)(X[:n], y[:n], weights)(X[n:])

    def fit():
        pipe.send("started")
        predict = maker(workload, *options)(X[:n], y[:n], weights)
        pipe.send("fitted")
        peaks.append(memory_mib("VmHWM") - before)
        return predict

    before, peaks = reset_peak(), []
    fit_seconds, predict = best_time(fit)
    predict_seconds, predicted = best_time(lambda: predict(X[n:]), 0.5)
    error = workloads.error(np.asarray(predicted, np.float64), y[n:])
    pipe.send({"fit": fit_seconds, "predict": predict_seconds, "error": error, "MiB": peaks[0]})


@functools.cache
def measure(library, workload, n_threads, device, limit):
    """Seconds to fit and to predict, held-out error and peak memory above the data's.

    A fit is stopped after `limit` seconds (None for never), and gives {"over": limit}.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_measure, args=(library, workload, n_threads, device, sender))
    process.start()
    sender.close()
    try:
        while isinstance(message := receiver.recv(), str):
            if message == "started" and not receiver.poll(limit):
                return {"over": limit}
        return message
    except EOFError:
        return {"failed": True}
    finally:
        process.kill()
        process.join()


def compare(workload, libraries, n_threads, device, patience):
    """Every library's result. A peer is stopped once it has taken 10 s, and `patience` times as
    long as the fastest other peer; scikit-learn, the yardstick, always finishes."""
    results = {}
    for library in libraries:
        times = [r["fit"] for name, r in results.items() if "fit" in r and name != "gpuforest"]
        is_stopped = times and patience and library != "scikit-learn"
        limit = max(10.0, patience * min(times)) if is_stopped else None
        # Peers get a frame's codes for free, as an array.
        is_own = library == "gpuforest" or workload.extra != "frame"
        job = workload if is_own else replace(workload, extra="")
        results[library] = measure(library, job, n_threads, device, limit)
    return results
