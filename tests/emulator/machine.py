"""Two emulated GPUs: the stand-in for `driver`, its counters, and the controls that tests use."""

import ctypes
import random
import threading
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.errors import GpuMemoryError
from gpuforest.backends.cuda.runtime import gpu, layout, residents, sources
from tests.emulator import build
from tests.emulator.memory import Allocation, DeviceArray, Pointer, with_slices_apart

N_DEVICES = 2
MAX_STATIC_SHARED_BYTES = 48 * 1024
MAX_ARGUMENT_BYTES = 4096

# The rest of `driver` touches no CuPy, and runs as it is.
REPLACED = (
    *("unusable_reason", "describe", "free_bytes", "allocate", "clear", "copy_in", "wait", "wrap"),
    *("sort", "argsort", "cumsum", "launch", "as_device_array", "copy_out", "astype", "extremes"),
    *("copy_out_aside", "send", "started_gpus", "current_index", "card", "compile_source"),
)


class KernelError(RuntimeError):
    """A kernel broke one of CUDA's rules."""


class Emulator:
    """Counts `launches` and `blocks` by kernel, `waits`, `bytes_up`, `bytes_down`, `peak_bytes`.

    Kernels run at once, but `is_busy` says whether on a GPU one could still be running.
    With `sees_races`, which is slower, a data race is a KernelError. `contexts` holds each GPU that
    has been examined or used, since either starts CUDA there.
    """

    def __init__(self, sees_races=False):
        self.sees_races = sees_races
        self.memory_bytes = 1 << 30  # of each device
        self.kind_of_card = driver.Card(n_multiprocessors=132, has_fast_float64=True)
        self.contexts, self.current = set(), 0
        self.compiled = set()  # The sources that were compiled ahead of their launch.
        self._ledgers = [{} for _ in range(N_DEVICES)]
        self._lock = threading.RLock()
        self.is_busy = False
        self.shuffle(0)
        self.reset()

    # Controls.

    @contextmanager
    def installed(self):
        """A context in which `driver` is this emulator, with no model loaded on it yet."""
        with (
            mock.patch.dict(residents._residents, clear=True),
            mock.patch.multiple(driver, **{name: getattr(self, name) for name in REPLACED}),
            mock.patch.object(gpu.Gpu, "launch", with_slices_apart(gpu.Gpu.launch)),
        ):
            yield

    def reset(self):
        """Start the counters afresh."""
        self.launches, self.blocks = Counter(), Counter()
        self.waits = self.bytes_up = self.bytes_down = 0
        self.peak_bytes = self.live_bytes

    def shuffle(self, seed):
        """Choose the order of blocks, warps and lanes."""
        self._random = random.Random(seed)

    @property
    def live_bytes(self):
        return sum(map(self._used_bytes, range(N_DEVICES)))

    def to_device(self, array, index=0):
        """A user's device array with the values and the strides of a NumPy array. Not counted."""
        array = np.asarray(array)
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        pointer = self.allocate(index, high - low) + (array.ctypes.data - low)
        result = DeviceArray(pointer, array.shape, array.dtype, array.strides)
        result._values[...] = array
        return result

    def to_host(self, array):
        """The values of a user's device array, whatever memory is free."""
        self._wait(array.nbytes)
        return array._values.copy(order="C")

    @contextmanager
    def use_sources(self, files, variants=None, records=None):
        """A context in which `files` (name: text) are all of kernels/."""
        with (
            mock.patch.object(sources, "files", lambda: files),
            mock.patch.dict(layout.VARIANTS, variants or {}),
            mock.patch.dict(layout.RECORDS, records or {}),
        ):
            gpu.prepare.cache_clear()
            try:
                yield
            finally:
                gpu.prepare.cache_clear()

    def mutate(self, file, old, new="", occurrence=0):
        """A context in which one occurrence of `old` in a file of kernels/ reads `new`."""
        if build.SANITIZE:
            pytest.skip("A sanitizer would stop the process at the fault that is put in.")
        files = sources.files()
        parts = files[file].split(old)
        if not 0 <= occurrence < len(parts) - 1:
            raise LookupError(f"{file} has {old!r} {len(parts) - 1} times.")
        text = old.join(parts[: occurrence + 1]) + new + old.join(parts[occurrence + 1 :])
        return self.use_sources(files | {file: text})

    # The functions of `driver`.

    def unusable_reason(self, index=0):
        if 0 <= index < N_DEVICES:
            self.contexts.add(index)
            return None
        return driver.Unusable(True, f"There is no GPU {index}: the emulator has {N_DEVICES}.")

    def describe(self):
        return [f"cuda:{index}: emulated" for index in range(N_DEVICES)]

    def started_gpus(self):
        return sorted(self.contexts)

    def current_index(self):
        return self.current

    def card(self, index):
        return self.kind_of_card

    def _used_bytes(self, index):
        return sum(self._ledgers[index].copy().values())

    def free_bytes(self, index):
        if reason := self.unusable_reason(index):
            raise RuntimeError(reason.message)
        return max(0, self.memory_bytes - self._used_bytes(index))

    def allocate(self, index, n_bytes):
        with self._lock:
            if n_bytes > (free := self.free_bytes(index)):
                raise GpuMemoryError(f"Out of memory allocating {n_bytes} bytes; {free} are free.")
            allocation = Allocation(index, n_bytes, self._ledgers[index])
            self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return Pointer(allocation)

    def clear(self, pointer, n_bytes, byte=0):
        pointer.expose(n_bytes, np.uint8)[:] = byte

    def copy_in(self, pointer, data):
        pointer.expose(data.size, np.uint8)[:] = data
        with self._lock:
            self.bytes_up += data.size
        self.wait(pointer.device_id)

    def send(self, index, data):
        pointer = self.allocate(index, data.size)
        pointer.expose(data.size, np.uint8)[:] = data
        with self._lock:
            self.bytes_up += data.size
        return pointer

    def copy_out_aside(self, pointer, n_bytes):
        with self._lock:
            self.bytes_down += n_bytes
        return pointer.expose(n_bytes, np.uint8).copy()

    def wait(self, index):
        self._wait(0)

    def wrap(self, pointer, shape, dtype):
        return DeviceArray(pointer, shape, dtype)

    def _sorted(self, array, function):
        scratch = self.allocate(array.device.id, 2 * array.nbytes)  # a radix sort's second buffer
        result = self.to_device(function(array._values, kind="stable"), array.device.id)
        del scratch
        return result

    def sort(self, array):
        return self._sorted(array, np.sort)

    def argsort(self, array):
        return self._sorted(array, np.argsort)

    def cumsum(self, array):
        return self.to_device(np.cumsum(array._values, dtype=np.int32), array.device.id)

    def as_device_array(self, obj):
        if not isinstance(obj, DeviceArray):
            raise TypeError(f"{type(obj).__name__} is not an emulated device array.")
        return obj

    def _wait(self, n_bytes):
        with self._lock:
            self.waits += 1
            self.is_busy = False
            self.bytes_down += n_bytes

    def copy_out(self, array):
        if not array._values.flags.c_contiguous:
            self.allocate(array.device.id, array.nbytes)  # CuPy first makes a contiguous copy.
        return self.to_host(array)

    def astype(self, array, dtype):
        if array.dtype == dtype:
            return array
        with np.errstate(all="ignore"):
            return self.to_device(array._values.astype(dtype), array.device.id)

    def extremes(self, array):
        self.allocate(array.device.id, 2 * array.dtype.itemsize)  # For the results.
        self._wait(2 * array.dtype.itemsize)
        return array._values.min().item(), array._values.max().item()

    def compile_source(self, index, source):
        self.contexts.add(index)
        self.compiled.add(source)

    def launch(self, index, source, name, grid, block, arguments):
        with self._lock:
            kernel = build.kernel(source, name, self.sees_races)
            self.launches[name] += 1
            self.blocks[name] += grid[0] * grid[1]
            self.is_busy = True
            seed = self._random.getrandbits(64)
        _check_limits(name, kernel, grid, block, arguments)
        spans = [build.Span(ctypes.cast(value, ctypes.c_void_p), len(value)) for value in arguments]
        fault, twins = ctypes.c_void_p(), build.Twins()
        message = build.scheduler().emu_launch(
            *(kernel.entry, (build.Span * len(spans))(*spans), len(spans)),
            *(kernel.shared, len(kernel.shared), *grid, block, index, seed, ctypes.byref(fault)),
            twins,
        )
        if message:
            place = f" at {kernel.locate(fault.value)}" if fault else ""
            raise KernelError(f"{name}: {message.decode()}{place}")
        for twin in filter(any, twins):
            first, second = (kernel.locate(after_call - 1) for after_call in twin)
            if first != second:
                raise KernelError(f"{name}: divergent calls: threads met at {first} and {second}")


def _check_limits(name, kernel, grid, block, arguments):
    if not (1 <= grid[0] < 2**31 and 1 <= grid[1] < 2**16 and block in range(32, 1025, 32)):
        raise KernelError(f"{name}: a grid of {grid} blocks of {block} threads is not allowed")
    if sum(map(len, arguments)) > MAX_ARGUMENT_BYTES:
        raise KernelError(f"{name}: more than {MAX_ARGUMENT_BYTES} bytes of arguments")
    shared_bytes = sum(span.size for span in kernel.shared)
    # AddressSanitizer keeps the variables of a file's other kernels, which would count too.
    if shared_bytes > MAX_STATIC_SHARED_BYTES and not build.SANITIZE:
        raise KernelError(f"{name}: {shared_bytes} bytes of shared memory are over the limit")
