"""All work through CuPy. The test emulator replaces these functions: call them as `driver.name`.

CuPy is imported on first use. Work goes to the caller's current stream on the device in question.
CuPy's out-of-memory error is a `MemoryError`.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from gpuforest.backends.cuda import probe
from gpuforest.backends.cuda.errors import GpuMemoryError
from gpuforest.core.arrays import DeviceArray, DevicePointer

if TYPE_CHECKING:
    import cupy

# Fused multiply-adds would round differently from the CPU.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

_DLPACK_CUDA = (2, 13)  # device memory, managed memory
_OUT_OF_MEMORY = 2  # A CUDA status code.

# CuPy compiles with -ftz=true, under which a plain cast reads a subnormal float32 as zero.
WIDEN_FLOAT32 = 'asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(narrow));'

Unusable, unusable_reason, describe = probe.Unusable, probe.unusable_reason, probe.describe


@contextmanager
def _on(index: int) -> Iterator[ModuleType]:
    """Make a device current and give CuPy."""
    import cupy

    probe.note_start()
    try:
        with cupy.cuda.Device(index):
            yield cupy
    except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
        # Loading or launching a kernel allocates outside CuPy's pool.
        if error.status == _OUT_OF_MEMORY:
            raise GpuMemoryError(f"GPU {index} is out of memory ({error}).") from error
        raise


# Raw memory and kernels, for runtime.py.


def free_bytes(index: int) -> int:
    """The most that can still be allocated, with the free blocks of CuPy's pool and its limit.

    Another allocator, such as the RMM pool that RAPIDS installs, may hold the whole card and does
    not say how much of it is in use. All of the card then counts, until an allocation fails.
    """
    with _on(index) as cupy:
        free, total = cupy.cuda.runtime.memGetInfo()
        pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
        if not isinstance(pool, cupy.cuda.MemoryPool):
            return total
        free, limit = free + pool.free_bytes(), pool.get_limit()
        return max(0, min(free, limit - pool.used_bytes())) if limit else free


def allocate(index: int, n_bytes: int) -> DevicePointer:
    with _on(index) as cupy:
        return cupy.cuda.alloc(n_bytes)


def clear(pointer: DevicePointer, n_bytes: int, byte: int = 0) -> None:
    with _on(pointer.device_id):
        pointer.memset_async(byte, n_bytes)


def copy_in(pointer: DevicePointer, data: np.ndarray) -> None:
    """Copy contiguous uint8 `data` to the device. Waits, so that `data` may be freed at once."""
    with _on(pointer.device_id) as cupy:
        cupy.ndarray(data.shape, np.uint8, pointer).set(data)
    wait(pointer.device_id)


def send(index: int, data: np.ndarray) -> DevicePointer:
    """A copy of a few uint8, with no wait. Their source must then not change, so it is a copy."""
    with _on(index) as cupy:
        return cupy.asarray(data.copy()).data


def wait(index: int) -> None:
    """Return once the work queued so far is done."""
    with _on(index) as cupy:
        cupy.cuda.get_current_stream().synchronize()


def copy_out_aside(pointer: DevicePointer, n_bytes: int) -> np.ndarray:
    """Bytes whose writing has finished. They are copied on a stream apart, beside other work."""
    with _on(pointer.device_id) as cupy:
        array = cupy.ndarray((n_bytes,), np.uint8, pointer)
        return array.get(stream=cupy.cuda.Stream(non_blocking=True))


def wrap(pointer: DevicePointer, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
    """A C-ordered array over memory that is already there."""
    with _on(pointer.device_id) as cupy:
        return cupy.ndarray(shape, dtype, pointer)


def sort(array: DeviceArray) -> DeviceArray:
    with _on(array.data.device_id) as cupy:
        return cupy.sort(array)


def argsort(array: DeviceArray) -> DeviceArray:
    """The stable sorting order, as int64."""
    with _on(array.data.device_id) as cupy:
        return cupy.argsort(array, kind="stable")


def cumsum(array: DeviceArray) -> DeviceArray:
    """Inclusive sums, as int32."""
    with _on(array.data.device_id) as cupy:
        return cupy.cumsum(array, dtype=np.int32)


@functools.cache
def _module(index: int, source: str) -> "cupy.RawModule":
    with _on(index) as cupy:
        return cupy.RawModule(code=source, options=COMPILE_OPTIONS)


@functools.cache
def _kernel(index: int, source: str, name: str) -> "cupy.RawKernel":
    """Call it with that device current."""
    return _module(index, source).get_function(name)


def launch(
    index: int,
    source: str,
    name: str,
    grid: tuple[int, int],
    block: int,
    arguments: Sequence[bytes],
) -> None:
    """Queue a kernel. Each argument is the bytes of its C value."""
    # CuPy passes a NumPy array of one element by value, whatever its dtype.
    values = tuple(np.frombuffer(value, f"V{len(value)}") for value in arguments)
    try:
        with _on(index):
            _kernel(index, source, name)(grid, (block,), values)
    except GpuMemoryError:  # CUDA itself cannot draw on what CuPy's pool has free.
        with _on(index) as cupy:
            cupy.get_default_memory_pool().free_all_blocks()
            _kernel(index, source, name)(grid, (block,), values)


# Users' arrays.


def is_device_array(obj: object) -> bool:
    """Whether `obj` is an array in GPU memory. Imports nothing."""
    return _dlpack_index(obj) is not None or hasattr(obj, "__cuda_array_interface__")


def _dlpack_index(obj: Any) -> int | None:
    if not hasattr(type(obj), "__dlpack_device__"):
        return None
    try:
        kind, index = obj.__dlpack_device__()
    except (BufferError, TypeError, ValueError):  # Arrow refuses for strings and nulls
        return None
    return int(index) if kind in _DLPACK_CUDA else None


def as_device_array(obj: Any) -> DeviceArray:
    """A CuPy array over the memory of `obj`, safe to read on its device's current stream."""
    import cupy

    if isinstance(obj, cupy.ndarray):
        return obj
    # DLPack comes first: it always orders the streams, while PyTorch's array interface names none.
    index = _dlpack_index(obj)
    if index is not None:
        with _on(index):
            return cupy.from_dlpack(obj)
    address = obj.__cuda_array_interface__["data"][0]
    # With another device current, asarray would copy to it. It waits for the stream that is named.
    with _on(cupy.cuda.runtime.pointerGetAttributes(address).device if address else 0):
        return cupy.asarray(obj)


def device_index(array: DeviceArray) -> int:
    return int(array.data.device_id)


def to_host(array: DeviceArray) -> np.ndarray:
    """A NumPy copy. Waits for the device."""
    with _on(array.data.device_id) as cupy:
        return cupy.asnumpy(array)


def astype(array: DeviceArray, dtype: DTypeLike) -> DeviceArray:
    """The array in another dtype; the array itself if it has that dtype."""
    with _on(array.data.device_id) as cupy:
        if array.dtype == np.float32 and np.dtype(dtype) == np.float64:
            widen = cupy.ElementwiseKernel("float32 narrow", "float64 wide", WIDEN_FLOAT32, "widen")
            return widen(array)
        return cupy.asarray(array, dtype)


def extremes(array: DeviceArray) -> tuple[float, float]:
    """The least and greatest element as Python numbers; NaN if there is one. Waits."""
    if array.dtype == np.float32:
        array = astype(array, np.float64)  # float32 comparisons take subnormals for zero
    with _on(array.data.device_id) as cupy:
        low, high = cupy.stack([cupy.min(array), cupy.max(array)]).get().tolist()
    return low, high
