"""The boosters beside those of LightGBM, XGBoost and scikit-learn: time, held-out loss and memory.

Every library gets the same arrays or frame, and a short fit to warm up. They then take turns, so
that a busy moment hits all alike. A time is of a whole `fit`, with its binning, and is the best of
up to three. Larger tables get fewer rounds. boosters.py has the settings.
"""

import statistics
import sys
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import boosters, peers, report, workloads
from benchmarks.forests import memory_mib, reset_peak

LEAST_ROWS = 20_000  # Of the tables in the summary.
_WARM_UP_ROWS = 100_000  # Enough to reach the loops that serve large tables, and compile them.
_MOST_TURNS, _TURNS_SECONDS = 3, 4.0  # No further turn begins once a table has taken this long.


@dataclass(frozen=True)
class Case:
    """A table and the size of its model. `source` is a file; without one, the table is made up."""

    n_rows: int
    n_features: int
    n_classes: int
    n_rounds: int
    leaves: int = 31
    extra: str = ""  # "categories", "weights", "missing", "validation" or "own loop".
    depth: int | None = None
    source: str = ""

    @property
    def name(self):
        table = Path(self.source).stem or f"{self.n_rows:,} x {self.n_features}"
        task = f"{self.n_classes} classes" if self.n_classes else "regression"
        size = f"depth {self.depth}" if self.depth else f"{self.leaves} leaves"
        return ", ".join(filter(None, [table, task, f"{self.n_rounds} rounds", size, self.extra]))


CASES = {
    "cpu": [
        Case(10_000, 20, 0, 100),
        Case(20_000, 8, 2, 100),
        Case(20_000, 50, 0, 30, 255),
        Case(30_000, 20, 7, 30),
        Case(50_000, 300, 2, 20),
        Case(100_000, 28, 0, 100, 31, "validation"),
        Case(100_000, 20, 2, 100, 31, "categories"),
        Case(200_000, 16, 0, 50, 31, "weights"),
        Case(200_000, 40, 2, 30, 255, "missing"),
        Case(300_000, 12, 4, 20),
        Case(300_000, 100, 0, 20),
        Case(1_000_000, 28, 2, 30),
        Case(1_000_000, 10, 0, 20, 255),
        Case(5_000_000, 8, 2, 15),
        Case(250_000, 28, 0, 30, 64, "own loop", 6),
    ],
    "cuda": [
        Case(1_000_000, 28, 2, 100, 64, depth=6),
        Case(5_000_000, 28, 2, 100, 64, depth=6),
        Case(1_000_000, 28, 0, 100),
        Case(1_000_000, 28, 0, 30, 64, "own loop", 6),
    ],
}


class Result(NamedTuple):
    seconds: float
    loss: float  # Held out: the mean squared error, or the log loss.
    mib: float  # The peak above what the process had before the fit, or NaN if that is not known.


def from_files(paths):
    for table in workloads.from_files(paths):
        n_rounds = 20 if table.n_classes > 2 else 50 if table.n_rows > 100_000 else 100
        yield Case(table.n_rows, table.n_features, table.n_classes, n_rounds, source=table.source)


def make(case):
    """X and y, whose first n_rows are for training and the rest held out, and their weights."""
    shape = case.n_rows, case.n_features, case.n_classes
    X, y, weights = workloads.make(workloads.Workload(*shape, extra=case.extra, source=case.source))
    if case.extra == "categories":
        X = _with_categories(X)
    return X if isinstance(X, np.ndarray) else _for_all_libraries(X), y, weights


def _with_categories(X):
    """A frame in which every other column is cut into 5 to 100 categories, in a random order."""
    import pandas as pd

    frame, rng = pd.DataFrame(X).rename(columns="x{}".format), np.random.default_rng(0)
    for name, count in zip(frame.columns[::2], np.resize([5, 12, 30, 100], len(X.T)), strict=False):
        codes = pd.qcut(frame[name], count, labels=False, duplicates="drop")
        frame[name] = pd.Categorical(rng.permutation(count)[codes])
    return frame


def _for_all_libraries(frame):
    """The frame with numbers for its dates, and for columns of more categories than some take."""
    for name, column in frame.items():
        if column.dtype.kind not in "fiub":
            column = column.astype("category")
            is_ordered = column.cat.categories.dtype.kind == "M" or column.nunique() > boosters.BINS
            frame = frame.assign(**{name: column.cat.codes if is_ordered else column})
    return frame


def held_out_loss(predicted, y):
    if predicted.ndim == 1:
        return float(np.mean((predicted - y) ** 2))
    return float(-np.mean(np.log(np.maximum(predicted[np.arange(len(y)), y], 1e-15))))


def measure(fit, case, data, clock):
    (X, y, weights), n, knows_memory = data, case.n_rows, sys.platform == "linux"
    training = X[:n], y[:n], weights
    before, start = reset_peak() if knows_memory else np.nan, clock()
    model = fit(*training)
    seconds, peak = clock() - start, memory_mib("VmHWM") if knows_memory else np.nan
    if model.count_rounds() != case.n_rounds:
        raise RuntimeError(f"{fit.__qualname__} grew {model.count_rounds()} rounds: {case.name}")
    loss = held_out_loss(np.asarray(model.predict(X[n:]), np.float64), y[n:])
    return Result(seconds, loss, peak - before)


def compare(case, data, rivals, n_threads, device, clock):
    """Each library's quickest result, by name."""
    makers = {"gpuforest": boosters.own_loop if case.extra == "own loop" else boosters.ours}
    makers |= {name: boosters.PEERS[name] for name in rivals}
    (X, y, weights), n = data, min(case.n_rows, _WARM_UP_ROWS)
    for maker in makers.values():
        warm_up = maker(replace(case, n_rounds=2), n_threads, device)
        warm_up(X[:n], y[:n], None if weights is None else weights[:n])
    results, start = {name: [] for name in makers}, time.perf_counter()
    for _ in range(_MOST_TURNS):
        for name, maker in makers.items():
            results[name].append(measure(maker(case, n_threads, device), case, data, clock))
        if time.perf_counter() - start > _TURNS_SECONDS:
            break
    return {name: min(own) for name, own in results.items()}


def print_row(case, n_threads, own, others):
    """Print our result beside the peers', and return the lead over the fastest, if there is any."""
    leads = [other.seconds / own.seconds for other in others]
    cells = [case.name, str(n_threads), report.amount(own.seconds, "s"), *map(report.times, leads)]
    if others:
        cells += [f"**{report.times(min(leads))}**", report.error(own.loss)]
        cells += [f"{own.loss / min(other.loss for other in others) - 1:+.1%}", f"{own.mib:.0f}"]
        cells += [", ".join(f"{other.mib:.0f}" for other in others)]
    report.row(*cells)
    return min(leads, default=None)


def run(n_threads, device, paths=(), clock=time.perf_counter):
    """Print a row for each table: on the CPU, one for a single thread and one for `n_threads`."""
    allowed = boosters.PEERS if device == "cpu" else ["XGBoost"]
    available = peers.available(device)
    rivals = [name for name in allowed if name in available]
    titles = ["Least lead", "Held-out loss", "Over the best peer's", "Peak MiB", "The peers'"]
    leads = {count: [] for count in sorted({1, n_threads} if device == "cpu" else {n_threads})}
    report.header("Table", "Threads", "Fit", *(f"Lead over {name}" for name in rivals), *titles)
    for case in [*CASES[device], *from_files(paths)]:
        data = make(case)
        for count, summed in leads.items():
            with warnings.catch_warnings(action="ignore"):
                own, *others = compare(case, data, rivals, count, device, clock).values()
            lead = print_row(case, count, own, others)
            if lead and case.n_rows >= LEAST_ROWS and case.extra != "own loop":
                summed.append(lead)
    report.header(f"Lead from {LEAST_ROWS:,} rows", "Least", "Geometric mean", "Most")
    for count, summed in leads.items():
        if summed:
            numbers = min(summed), statistics.geometric_mean(summed), max(summed)
            report.row(f"The fastest peer, {count} thread(s)", *map(report.times, numbers))
