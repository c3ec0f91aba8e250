"""Timing one library on one workload, in a process of its own."""

import ctypes
import importlib
import logging
import math
import multiprocessing
import re
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import peers, report, workloads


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
    """Freed memory goes back to the system first, or its reuse would not count."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return memory_mib("VmRSS")


class Fallbacks(logging.Handler):
    """Notes when oneDAL hands a call to scikit-learn, which it tells only in its log."""

    def __init__(self):
        super().__init__()
        self.is_seen = False
        logging.getLogger("sklearnex").handlers = [self]
        logging.getLogger("sklearnex").setLevel(logging.INFO)

    def emit(self, record):
        self.is_seen |= "fallback" in record.getMessage()


def _measure(library, workload, n_threads, device, pipe):
    warnings.simplefilter("ignore")
    X, y, weights = workloads.make(workload)
    if library != "gpuforest":  # Peers get a frame's codes for free.
        X = workloads.as_codes(X)
    module, maker, _ = peers.LIBRARIES[library]
    importlib.import_module(module)
    n, fallbacks = workload.n_rows, Fallbacks()
    options = workload.n_drawn(X.shape[1]), n_threads, device, 0

    def fit(job):
        pipe.send("started")
        predict = maker(job, *options)(X[:n], y[:n], weights)
        pipe.send("fitted")
        return predict

    fit(replace(workload, n_trees=1))(X[n:])
    if fallbacks.is_seen:
        return pipe.send({"fallback": True})
    before, n_fits = reset_peak(), 1 if n >= report.LARGE else 3
    fit_seconds, predict = best_time(lambda: fit(workload), math.inf, n_fits)
    peak = memory_mib("VmHWM") - before
    predict_seconds, predicted = best_time(lambda: predict(X[n:]), math.inf, 3)
    error = workloads.error(np.asarray(predicted, np.float64), y[n:])
    pipe.send({"fit": fit_seconds, "predict": predict_seconds, "error": error, "MiB": peak})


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
    """Every library's result. With `patience`, a peer is stopped once it has taken 5 s, and so many
    times as long as the fastest other peer."""
    results = {}
    for library in libraries:
        times = [r["fit"] for name, r in results.items() if "fit" in r and name != "gpuforest"]
        limit = max(5.0, patience * min(times)) if times and patience else None
        results[library] = measure(library, workload, n_threads, device, limit)
    return results
