"""Choosing the back end for a job, and how many threads it may use."""

import functools
import os
import re
import threading
import warnings
from typing import Any

import joblib
import numpy as np

from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda import driver, memory
from gpuforest.backends.protocol import Backend, Matrix
from gpuforest.model.tree import Forest

# Under "auto", a job goes to the GPU from about a second of one core's work, since starting CUDA
# costs about that. These follow from CPU timings alone.
MIN_GPU_FIT = 3 * 10**7  # Sampled rows * features drawn * trees.
MIN_GPU_PREDICT = 2 * 10**7  # Rows * trees.

_MIN_FREE_BYTES = 2**27  # With less, a prediction would go in many small chunks.
_failures: list[str] = []  # A CUDA error can outlive its call, so "auto" then keeps to the CPU.
_ONE_THREAD = CpuBackend(1)
_cpu_count = functools.cache(joblib.cpu_count)  # It honours a container's quota.


def check_device(device: Any) -> None:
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
    return 0 if isinstance(matrix, np.ndarray) else driver.device_index(matrix)


def _cuda(index: int, n_jobs: int | None) -> Backend:
    from gpuforest.backends.cuda.backend import CudaBackend

    return CudaBackend(index, count_threads(n_jobs))


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(f"A GPU is present, but the CPU is used. {message}", RuntimeWarning, stacklevel=2)


def _is_usable(index: int) -> bool:
    reason = driver.unusable_reason(index)
    if reason is not None and reason.present:
        _warn_once(reason.message)
    return reason is None


def for_fit(
    device: str,
    n_jobs: int | None,
    matrix: Matrix,
    *,
    n_trees: int,
    n_sample_rows: int,
    max_features: int,
    max_bins: int | None,
) -> Backend:
    check_device(device)
    if device != "cpu":
        index = _index(device, matrix)
        needed = memory.table_bytes(matrix, max_bins)
        needed += memory.tree_bytes(n_sample_rows, max_features)
        if device != "auto":
            if reason := driver.unusable_reason(index):
                raise RuntimeError(f"device={device!r} cannot be used. {reason.message}")
            if needed > (free := driver.free_bytes(index)):
                raise memory.shortage(index, needed, free)
            return _cuda(index, n_jobs)
        is_large = n_trees * n_sample_rows * max_features >= MIN_GPU_FIT
        gains = is_large or not isinstance(matrix, np.ndarray)
        if gains and not _failures and _is_usable(index) and needed <= driver.free_bytes(index):
            return _cuda(index, n_jobs)
    return CpuBackend(count_threads(n_jobs))


def falls_back(device: str, error: BaseException | None) -> bool:
    """Whether a job that has failed so should go on with the CPU."""
    if device != "auto":
        return False
    if is_cuda := type(error).__module__.startswith("cupy"):
        _failures.append(f"{type(error).__name__}: {error}. Run: python -m gpuforest check")
        _warn_once(_failures[0])
    return is_cuda or isinstance(error, memory.GpuMemoryError)


def _gains_from_gpu(n_visits: int, forest: Forest) -> bool:
    """The model has to be uploaded, which is worth it only if its leaves are visited often."""
    return n_visits >= MIN_GPU_PREDICT and n_visits >= forest.addresses["n_leaves"].sum()


def for_predict(device: str, n_jobs: int | None, matrix: Matrix, forest: Forest) -> Backend:
    """Never fails for want of a GPU: a model predicts wherever it is taken."""
    if not isinstance(matrix, np.ndarray):
        if device != "cpu":
            return _cuda(driver.device_index(matrix), n_jobs)
        return CpuBackend(count_threads(n_jobs))
    n_visits = len(matrix) * len(forest.trees)
    if device not in ("auto", "cpu"):
        check_device(device)
        if _is_usable(index := _index(device, matrix)):
            return _cuda(index, n_jobs)
    elif device == "auto" and _gains_from_gpu(n_visits, forest) and not _failures and _is_usable(0):
        largest = max(sum(array.nbytes for array in tree) for tree in forest.trees)
        if driver.free_bytes(0) >= _MIN_FREE_BYTES + 3 * largest:
            return _cuda(0, n_jobs)
    return _ONE_THREAD if n_visits < 2**13 else CpuBackend(count_threads(n_jobs))
