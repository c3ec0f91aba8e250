"""Choosing the back end for a job, and how many threads it may use."""

import functools
import math
import os
import re
import threading
import time
from typing import cast

import joblib

from gpuforest.backends import fallback
from gpuforest.backends.cpu.backend import CpuBackend, CpuPredictor
from gpuforest.backends.cuda import driver, memory, residents
from gpuforest.backends.protocol import Backend, Predictor
from gpuforest.core.arrays import ON_HOST, Matrix
from gpuforest.core.sparse import SparseMatrix
from gpuforest.model.tree import Forest

# Under "auto", a job goes to the GPU from about a second of one core's work, since starting CUDA
# costs about that. These follow from CPU timings alone.
MIN_GPU_FIT = 3 * 10**7  # Sampled rows * features drawn * trees.
MIN_GPU_PREDICT = 2 * 10**7  # Rows * trees.

_MIN_FREE_BYTES = 2**27  # With less, a prediction would go in many small chunks.
_PATIENCE = 10.0  # Seconds for which predictions take a GPU's refusal to hold.
_refusals: dict[int, float] = {}  # By GPU: when a prediction last found it unusable.
_cpu_count = functools.cache(joblib.cpu_count)  # It honours a container's quota.


def check_device(device: object) -> None:
    if device not in ("auto", "cpu") and not (
        isinstance(device, str) and re.fullmatch(r"cuda(:[0-9]{1,4})?", device)
    ):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')


def count_threads(n_jobs: int | None) -> int:
    """None and -1 mean every core that this process may use; -2 one fewer, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    n_cores = _cpu_count()
    if hasattr(os, "sched_getaffinity"):
        n_cores = min(n_cores, len(os.sched_getaffinity(0)))
    if joblib.parallel.get_active_backend()[0].nesting_level:
        # In a joblib worker, as under GridSearchCV. A worker process is told its share. A worker
        # thread is not, and the variable is then an allowance for all the threads together.
        is_process = threading.current_thread() is threading.main_thread()
        n_cores = min(n_cores, int(os.environ.get("NUMBA_NUM_THREADS", 1)) if is_process else 1)
    return max(1, n_cores + 1 + (n_jobs or -1))


def _index(device: str, matrix: Matrix) -> int:
    if ":" in device:
        return int(device.partition(":")[2])
    return 0 if isinstance(matrix, ON_HOST) else driver.device_index(matrix)


def _is_mostly_zeros(matrix: Matrix) -> bool:
    """A GPU works on every cell, and the CPU on the stored ones."""
    return isinstance(matrix, SparseMatrix)


def _cuda(index: int, n_jobs: int | None) -> Backend:
    from gpuforest.backends.cuda.backend import CudaBackend

    return CudaBackend(index, count_threads(n_jobs))


def _is_usable(index: int) -> bool:
    reason = driver.unusable_reason(index)
    if reason is not None and reason.present:
        fallback.warn_once(reason.message)
    return reason is None


def _free_bytes(index: int) -> int:
    return driver.free_bytes(index) + residents.total_bytes(index)  # Those would make way.


def _has_room(index: int, n_bytes: int, by_trial: bool = False) -> bool:
    """For "auto". Only a trial tells with an allocator that does not say what is free."""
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


def for_fit(
    device: str,
    n_jobs: int | None,
    matrix: Matrix,
    *,
    n_trees: int,
    n_sample_rows: int,
    max_features: int,
    max_bins: int | None,
    is_final: bool = False,
) -> Backend:
    """`is_final` says that the job cannot move to the CPU later, if memory turns out short."""
    check_device(device)
    if device != "cpu":
        index = _index(device, matrix)
        needed = memory.table_bytes(matrix, max_bins)
        needed += memory.tree_bytes(n_sample_rows, max_features)
        if device != "auto":
            if reason := driver.unusable_reason(index):
                raise RuntimeError(f"device={device!r} cannot be used. {reason.message}")
            if needed > (free := _free_bytes(index)):
                raise memory.shortage(index, needed, free)
            return _cuda(index, n_jobs)
        is_large = n_trees * n_sample_rows * max_features >= MIN_GPU_FIT
        gains = (is_large and not _is_mostly_zeros(matrix)) or not isinstance(matrix, ON_HOST)
        can_run = gains and not fallback.failures and _is_usable(index)
        if can_run and _has_room(index, needed, by_trial=is_final):
            return _cuda(index, n_jobs)
    return CpuBackend(count_threads(n_jobs))


def _can_predict(index: int) -> bool:
    """Examining a GPU that is not there costs more than a small prediction."""
    if time.monotonic() < _refusals.get(index, -math.inf) + _PATIENCE:
        return False
    if not (is_usable := _is_usable(index)):
        _refusals[index] = time.monotonic()
    return is_usable


def _gains_from_gpu(n_visits: int, forest: Forest) -> bool:
    if n_visits < MIN_GPU_PREDICT or fallback.failures:
        return False
    if residents.find(0, forest) is not None:
        return _can_predict(0)
    # An upload is worth it only if the leaves are visited often.
    if n_visits < forest.extent.first_leaves[-1] or not _can_predict(0):
        return False
    largest = max(sum(array.nbytes for array in tree.arrays) for tree in forest.trees)
    return _has_room(0, _MIN_FREE_BYTES + 3 * largest)


def for_predict(
    device: str, n_jobs: int | None, matrix: Matrix, forest: Forest, effort: int = 1
) -> Predictor:
    """Never fails for want of a GPU: a model predicts wherever it is taken.

    `effort` is how many times as long as a prediction the work takes.
    """
    if not isinstance(matrix, ON_HOST):
        if device != "cpu":
            return _cuda(driver.device_index(matrix), 1).load(forest)
        return CpuPredictor(forest, count_threads(n_jobs))
    n_visits = len(matrix) * len(forest.trees) * effort
    if device not in ("auto", "cpu"):
        check_device(device)
        if _can_predict(index := _index(device, matrix)):
            return _cuda(index, 1).load(forest)
    elif device == "auto" and not _is_mostly_zeros(matrix) and _gains_from_gpu(n_visits, forest):
        guarded = fallback.GuardedPredictor(_cuda(0, 1), CpuBackend(count_threads(n_jobs)), forest)
        return cast(Predictor, guarded)
    return CpuPredictor(forest, 1 if n_visits < 2**13 else count_threads(n_jobs))
