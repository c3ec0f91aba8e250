"""Choosing the back end for a job, and how many threads it may use."""

import functools
import math
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

import joblib

from gpuforest.backends import estimates, fallback
from gpuforest.backends.boosting.job import BoostingRules
from gpuforest.backends.cpu.backend import CpuBackend, CpuPredictor
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.boost import sizes
from gpuforest.backends.cuda.probe import Card
from gpuforest.backends.cuda.runtime import memory, residents
from gpuforest.backends.estimates import Call, Work
from gpuforest.backends.protocol import Backend, Predictor, Rules, Targets
from gpuforest.core.arrays import ON_HOST, Matrix
from gpuforest.core.sparse import SparseMatrix
from gpuforest.model.tree import Forest

LEAST_SPEEDUP = 2  # Under "auto", host data goes to a GPU only if that should be so much faster.
TINY_JOB = 2**16  # Cells, or rows times trees, under which it is not worth making an estimate.

_MIN_FREE_BYTES = 2**27  # With less, a prediction would go in many small chunks.
_PATIENCE = 10.0  # The seconds for which predictions do not examine an unusable GPU again.
_THREAD_VISITS = 2**13  # Rows times trees, under which one thread does a prediction.
_LEAVES_IN_A_VISIT = 10  # SHAP passes this many leaves while `predict` takes a row down a tree.
_THREAD_VARIABLES = "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"
_cpu_count = functools.cache(joblib.cpu_count)  # It honours a container's quota.


@dataclass
class History:
    """What earlier jobs in this process have found out."""

    refusals: dict[int, float] = field(default_factory=dict)  # When a GPU was last found unusable.
    cards: dict[int, Card] = field(default_factory=dict)
    # The gains of jobs that stayed on the CPU only because of a cost that is paid once.
    forgone_seconds: float = 0.0


_history = History()


def check_device(device: object) -> None:
    """Raise ValueError unless `device` is "auto", "cpu", "cuda" or "cuda:N"."""
    if device not in ("auto", "cpu") and not (
        isinstance(device, str) and re.fullmatch(r"cuda(:[0-9]{1,4})?", device)
    ):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')


def _count_cores() -> int:
    """Return the number of cores that this process may use, by its quota and its affinity."""
    if hasattr(os, "sched_getaffinity"):
        return min(_cpu_count(), len(os.sched_getaffinity(0)))
    return _cpu_count()


def _limit_in(variable: str) -> int | None:
    """Return the number of threads that an environment variable allows, or None if it sets none.

    OpenMP's may list a number for each level of nesting, of which the first counts.
    """
    first = os.environ.get(variable, "").partition(",")[0].strip()
    return (int(first) or None) if first.isdecimal() else None


def count_threads(n_jobs: int | None) -> int:
    """Return the number of threads that `n_jobs` asks for.

    -1 means every core that this process or joblib worker may use; -2 one fewer, and so on. None
    is as -1, but also keeps to the variables by which a scheduler limits a task's threads.
    """
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    n_cores = _count_cores()
    if joblib.parallel.get_active_backend()[0].nesting_level:
        # In a joblib worker, as under GridSearchCV. A worker process is told its share. A worker
        # thread is not, and the variable is then an allowance for all the threads together.
        is_process = threading.current_thread() is threading.main_thread()
        n_cores = min(n_cores, _limit_in("NUMBA_NUM_THREADS") or 1) if is_process else 1
    if n_jobs is None:
        return min(n_cores, *(_limit_in(variable) or n_cores for variable in _THREAD_VARIABLES))
    return max(1, n_cores + 1 + (n_jobs or -1))


def _index(device: str, matrix: Matrix) -> int:
    """Return the GPU that a job would run on: the one that is named, or that holds the matrix.

    For host data, "auto" prefers a GPU that is in use already.
    """
    if ":" in device:
        return int(device.partition(":")[2])
    if not isinstance(matrix, ON_HOST):
        return driver.device_index(matrix)
    return min(driver.started_gpus(), default=0) if device == "auto" else 0


def _is_mostly_zeros(matrix: Matrix) -> bool:
    """Return whether the matrix is sparse, which favours the CPU.

    A GPU works on every value, and the CPU only on the stored entries.
    """
    return isinstance(matrix, SparseMatrix)


def _cuda(index: int, n_jobs: int | None) -> Backend:
    """Return the back end of GPU `index`, with the host threads that `n_jobs` asks for."""
    from gpuforest.backends.cuda.backend import CudaBackend

    return CudaBackend(index, count_threads(n_jobs))


def _is_usable(index: int) -> bool:
    """Return whether GPU `index` can run the kernels. Warn if it is present but cannot."""
    reason = driver.unusable_reason(index)
    if reason is not None and reason.present:
        fallback.warn_once(reason.message)
    return reason is None


def _free_bytes(index: int) -> int:
    """Return the bytes that a job could get on GPU `index`, if loaded forests were evicted."""
    return driver.free_bytes(index) + residents.total_bytes(index)


def _has_memory(index: int, n_bytes: int, by_trial: bool = False) -> bool:
    """Return whether "auto" can count on `n_bytes` of GPU `index`. A CUDA error means no.

    With `by_trial` the bytes are also allocated and freed, which is the only way to tell with an
    allocator that does not say what is free.
    """
    try:
        if n_bytes > _free_bytes(index):
            return False
        if by_trial:
            driver.allocate(index, max(1, n_bytes - residents.total_bytes(index)))
    except Exception as error:
        if not isinstance(error, MemoryError) and not fallback.falls_back("auto", error):
            raise
        return False
    return True


def _gains_from_gpu(index: int, n_jobs: int | None, work: Work, loading: float = 0.0) -> bool:
    """Return whether a job on host data should be LEAST_SPEEDUP times as fast on that GPU.

    Starting CUDA and `loading` a model are paid once. A job that gains too little to pay for them
    stays on the CPU, but its gain is remembered, so that a series of such jobs pays together.
    """
    # Workers of joblib share the GPU as they share the cores.
    n_threads = count_threads(n_jobs) * (_count_cores() // count_threads(-1))
    once = loading + (0.0 if index in driver.started_gpus() else estimates.SECONDS_TO_START)

    def gain_on(card: Card) -> float:
        """Return the job's seconds on the CPU minus LEAST_SPEEDUP times those on this card."""
        return work.cpu_seconds(n_threads) - LEAST_SPEEDUP * work.gpu_seconds(n_threads, card)

    def pays(gain: float) -> bool:
        """Return whether a gain in seconds justifies starting CUDA and loading the model.

        It must be positive. The gains that earlier jobs have forgone count with it.
        """
        return gain > 0 and gain + _history.forgone_seconds > LEAST_SPEEDUP * once

    gain = gain_on(_history.cards.get(index, estimates.H100))
    # Even asking which card it is takes time, so that waits until a fast one would be taken.
    if pays(gain) and index not in _history.cards and (card := driver.card(index)):
        _history.cards[index], hoped, gain = card, gain, gain_on(card)
        _history.forgone_seconds *= max(0.0, gain) / hoped  # Earlier gains were as hopeful.
    is_taken = pays(gain)
    if once and gain > 0:
        _history.forgone_seconds = 0.0 if is_taken else _history.forgone_seconds + gain
    return is_taken


def for_fit(
    device: str,
    n_jobs: int | None,
    matrix: Matrix,
    targets: Targets,
    rules: Rules,
    *,
    n_trees: int,
    max_bins: int,
    keeps_targets: bool,
) -> Backend:
    """Return the back end that is to bin the matrix and grow `n_trees` trees on it."""
    n_draws = targets.bootstrap.n_draws if targets.bootstrap else len(targets.y)
    is_summed = rules.criterion.for_two_classes is not None and targets.n_classes <= 2
    by_class = rules.criterion.is_for_classes and not is_summed
    n_bytes = memory.table_bytes(matrix, max_bins)
    n_bytes += memory.tree_bytes(
        n_draws, rules.max_features, by_class, bool(rules.categorical_indices)
    )
    work = functools.partial(estimates.of_fit, matrix, targets, rules, n_trees, keeps_targets)
    is_tiny = n_trees * matrix.size < TINY_JOB
    return _for_table(device, n_jobs, matrix, n_bytes, None if is_tiny else work, can_move=True)


def for_boosting(
    device: str,
    n_jobs: int | None,
    matrix: Matrix,
    rules: BoostingRules,
    *,
    n_trees: int,
    n_scores: int,
    max_bins: int,
    validation: Matrix | None = None,
) -> Backend:
    """Return the back end that is to bin the matrix and boost `n_trees` trees on it."""
    n_bytes = memory.table_bytes(matrix, max_bins)
    n_bytes += sizes.least_bytes(sizes.TreeShape(rules, *matrix.shape), n_scores, validation)
    work = functools.partial(estimates.of_boosting, matrix, rules, n_trees, n_scores)
    is_tiny = n_trees * matrix.size < TINY_JOB
    return _for_table(device, n_jobs, matrix, n_bytes, None if is_tiny else work, can_move=True)


def for_searches(
    device: str, n_jobs: int | None, matrix: Matrix, max_bins: int | None, n_searches: int
) -> Backend:
    """Return the back end that is to bin the matrix for the split finder.

    The choice assumes that all rows will be searched about `n_searches` times.
    """
    n_bytes = memory.table_bytes(matrix, max_bins) + memory.tree_bytes(*matrix.shape)
    work = functools.partial(estimates.of_searches, matrix, max_bins, n_searches)
    is_tiny = matrix.size < TINY_JOB
    return _for_table(device, n_jobs, matrix, n_bytes, None if is_tiny else work, can_move=False)


def _for_table(
    device: str,
    n_jobs: int | None,
    matrix: Matrix,
    n_bytes: int,
    work: Callable[[], Work] | None,
    can_move: bool,
) -> Backend:
    """Return the back end for a job that needs `n_bytes` on a GPU.

    `work` estimates the job, and is None for a tiny one. A job that `can_move` goes on with the CPU
    if memory turns out short. For any other, "auto" makes sure of the memory first. Raise an error
    if a GPU that was asked for by name is unusable or too full.
    """
    check_device(device)
    if device == "cpu" or (device == "auto" and fallback.failures):
        return CpuBackend(count_threads(n_jobs))
    index = _index(device, matrix)
    if device != "auto":
        if reason := driver.unusable_reason(index):
            raise RuntimeError(f"device={device!r} cannot be used. {reason.message}")
        if n_bytes > (free := _free_bytes(index)):
            raise memory.shortage(index, n_bytes, free)
        return _cuda(index, n_jobs)
    gains = not isinstance(matrix, ON_HOST) or (
        work is not None and not _is_mostly_zeros(matrix) and _gains_from_gpu(index, n_jobs, work())
    )
    if gains and _is_usable(index) and _has_memory(index, n_bytes, by_trial=not can_move):
        return _cuda(index, n_jobs)
    return CpuBackend(count_threads(n_jobs))


def _can_predict(index: int) -> bool:
    """Return whether GPU `index` is usable for a prediction.

    A refusal is remembered for some seconds, since examining a GPU that is not there costs more
    than a small prediction.
    """
    if time.monotonic() < _history.refusals.get(index, -math.inf) + _PATIENCE:
        return False
    if not (is_usable := _is_usable(index)):
        _history.refusals[index] = time.monotonic()
    return is_usable


def _gpu_for_call(call: Call, n_jobs: int | None, matrix: Matrix, forest: Forest) -> int | None:
    """Return the GPU that "auto" takes for a call on host rows, or None for the CPU.

    A GPU on which the forest is loaded already is preferred. None is taken for stages, since each
    round would move more bytes than its few trees could repay.
    """
    if fallback.failures or call is Call.STAGES or _is_mostly_zeros(matrix):
        return None
    homes = [index for index in driver.started_gpus() if residents.find(index, forest) is not None]
    index = homes[0] if homes else _index("auto", matrix)
    work, loading = estimates.of_call(call, matrix, forest), estimates.seconds_to_load(forest)
    if not (
        _gains_from_gpu(index, n_jobs, work, 0.0 if homes else loading) and _can_predict(index)
    ):
        return None
    if homes:
        return index
    largest = max(sum(array.nbytes for array in tree.arrays) for tree in forest.trees)
    return index if _has_memory(index, _MIN_FREE_BYTES + 3 * largest) else None


def for_predict(
    device: str, n_jobs: int | None, matrix: Matrix, forest: Forest, call: Call = Call.PREDICT
) -> Predictor:
    """Return the predictor for a call of a fitted forest on this matrix.

    If the GPU that `device` names is unusable, the CPU serves, so that a model predicts anywhere.
    """
    if not isinstance(matrix, ON_HOST):
        if device != "cpu":
            return _cuda(driver.device_index(matrix), 1).load(forest)
        return CpuPredictor(forest, count_threads(n_jobs))
    n_visits = len(matrix) * len(forest.trees)
    if call is Call.SHAP:
        n_visits *= 1 + int(forest.extent.mean_leaves) // _LEAVES_IN_A_VISIT
    if device not in ("auto", "cpu"):
        check_device(device)
        if _can_predict(index := _index(device, matrix)):
            return _cuda(index, 1).load(forest)
    elif device == "auto" and n_visits >= TINY_JOB:
        chosen = _gpu_for_call(call, n_jobs, matrix, forest)
        if chosen is not None:
            cpu = CpuBackend(count_threads(n_jobs))
            return cast(Predictor, fallback.GuardedPredictor(_cuda(chosen, 1), cpu, forest))
    return CpuPredictor(forest, 1 if n_visits < _THREAD_VISITS else count_threads(n_jobs))
