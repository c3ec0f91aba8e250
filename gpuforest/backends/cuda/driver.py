"""All work through CuPy. The test emulator replaces these functions: call them as `driver.name`.

CuPy is imported on first use. Work goes to the caller's current stream on the device in question.
A shortage of device memory is a `GpuMemoryError`.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from gpuforest.backends.cuda import contexts, probe
from gpuforest.backends.cuda.contexts import CurrentGpu
from gpuforest.backends.cuda.errors import GpuMemoryError
from gpuforest.core.arrays import DeviceArray, DevicePointer

if TYPE_CHECKING:
    import cupy

# Fused multiply-adds would round differently from the CPU.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

_DLPACK_CUDA = (2, 13)  # device memory, managed memory

# CuPy compiles with -ftz=true, under which a plain cast reads a subnormal float32 as zero.
WIDEN_FLOAT32 = 'asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(narrow));'

_SPAN_BYTES = 2**26  # The most that is brought to the host at a time, to pick elements from.

Unusable, unusable_reason, describe = probe.Unusable, probe.unusable_reason, probe.describe
Card, card, current_index = probe.Card, probe.card, probe.current_index
started_gpus = contexts.started_gpus


# Raw memory and kernels, for cuda/runtime/gpu.py.


def free_bytes(index: int) -> int:
    """Return the most bytes that can still be allocated on GPU `index`.

    That counts the free blocks of CuPy's pool, and keeps to the pool's limit. Another allocator,
    such as the RMM pool that RAPIDS installs, may hold the whole card and does not say how much of
    it is in use. All of the card then counts, until an allocation fails.
    """
    with CurrentGpu(index) as cupy:
        free, total = cupy.cuda.runtime.memGetInfo()
        pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
        if not isinstance(pool, cupy.cuda.MemoryPool):
            return total
        free, limit = free + pool.free_bytes(), pool.get_limit()
        return max(0, min(free, limit - pool.used_bytes())) if limit else free


def allocate(index: int, n_bytes: int) -> DevicePointer:
    """Return a pointer to `n_bytes` of uninitialized memory on GPU `index`."""
    with CurrentGpu(index) as cupy:
        return cupy.cuda.alloc(n_bytes)


def clear(pointer: DevicePointer, n_bytes: int, byte: int = 0) -> None:
    """Queue the setting of `n_bytes` of device memory to the value `byte`."""
    with CurrentGpu(pointer.device_id):
        pointer.memset_async(byte, n_bytes)


def copy_in(pointer: DevicePointer, data: np.ndarray) -> None:
    """Copy contiguous uint8 `data` to the device. Waits, so that `data` may be freed at once."""
    with CurrentGpu(pointer.device_id) as cupy:
        cupy.ndarray(data.shape, np.uint8, pointer).set(data)
    wait(pointer.device_id)


def send(index: int, data: np.ndarray) -> DevicePointer:
    """Return a device copy of a few uint8, without waiting for the transfer.

    The source must not change while the transfer runs, so it is first copied on the host.
    """
    with CurrentGpu(index) as cupy:
        return cupy.asarray(data.copy()).data


def wait(index: int) -> None:
    """Return once the work queued so far is done."""
    with CurrentGpu(index) as cupy:
        cupy.cuda.get_current_stream().synchronize()


def copy_out_aside(pointer: DevicePointer, n_bytes: int) -> np.ndarray:
    """Return a host copy of device bytes, made on a separate stream beside other work.

    The work that writes them must have finished.
    """
    out = np.empty(n_bytes, np.uint8)  # Outside the block, where a shortage is the host's.
    with CurrentGpu(pointer.device_id) as cupy:
        array = cupy.ndarray((n_bytes,), np.uint8, pointer)
        array.get(stream=cupy.cuda.Stream(non_blocking=True), out=out)
    return out


def wrap(pointer: DevicePointer, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
    """Return a C-ordered device array over memory that is already allocated."""
    with CurrentGpu(pointer.device_id) as cupy:
        return cupy.ndarray(shape, dtype, pointer)


def sort(array: DeviceArray) -> DeviceArray:
    with CurrentGpu(array.data.device_id) as cupy:
        return cupy.sort(array)


def argsort(array: DeviceArray) -> DeviceArray:
    """Return the indices, as int64, that sort the array stably."""
    with CurrentGpu(array.data.device_id) as cupy:
        return cupy.argsort(array, kind="stable")


def cumsum(array: DeviceArray) -> DeviceArray:
    """Return the array's inclusive running sums, as int32."""
    with CurrentGpu(array.data.device_id) as cupy:
        return cupy.cumsum(array, dtype=np.int32)


@functools.cache
def _module(index: int, source: str) -> "cupy.RawModule":
    """Return the source compiled and loaded for GPU `index`."""
    with CurrentGpu(index) as cupy:
        module = cupy.RawModule(code=source, options=COMPILE_OPTIONS)
        module.compile()
    return module


def compile_source(index: int, source: str) -> None:
    """Compile a source, or read it from CuPy's cache, and load it. Any thread may call this."""
    _module(index, source)


@functools.cache
def _kernel(index: int, source: str, name: str) -> "cupy.RawKernel":
    """Return the kernel `name` of a source. GPU `index` must be current."""
    return _module(index, source).get_function(name)


@functools.cache
def _opaque(n_bytes: int) -> np.dtype:
    """Return a dtype of so many raw bytes."""
    return np.dtype(f"V{n_bytes}")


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
    values = tuple([np.frombuffer(value, _opaque(len(value))) for value in arguments])
    try:
        with CurrentGpu(index):
            _kernel(index, source, name)(grid, (block,), values)
    except GpuMemoryError:  # CUDA itself cannot draw on what CuPy's pool has free.
        with CurrentGpu(index) as cupy:
            cupy.get_default_memory_pool().free_all_blocks()
            _kernel(index, source, name)(grid, (block,), values)


# Users' arrays.


def is_device_array(obj: object) -> bool:
    """Return whether `obj` is an array in GPU memory. This imports nothing."""
    return _dlpack_index(obj) is not None or hasattr(obj, "__cuda_array_interface__")


def _dlpack_index(obj: Any) -> int | None:
    """Return the GPU that DLPack reports for `obj`, or None if it reports no CUDA device."""
    if not hasattr(type(obj), "__dlpack_device__"):
        return None
    try:
        kind, index = obj.__dlpack_device__()
    except (BufferError, TypeError, ValueError):  # Arrow refuses for strings and nulls
        return None
    return int(index) if kind in _DLPACK_CUDA else None


def as_device_array(obj: Any) -> DeviceArray:
    """Return a CuPy array over the memory of `obj`, safe to read on its GPU's current stream."""
    import cupy

    if isinstance(obj, cupy.ndarray):
        return obj
    # DLPack comes first: it always orders the streams, while PyTorch's array interface names none.
    index = _dlpack_index(obj)
    if index is not None:
        with CurrentGpu(index):
            return cupy.from_dlpack(obj)
    address = obj.__cuda_array_interface__["data"][0]
    index = cupy.cuda.runtime.pointerGetAttributes(address).device if address else current_index()
    # With another device current, asarray would copy to it. It waits for the stream that is named.
    with CurrentGpu(index):
        return cupy.asarray(obj)


def device_index(array: DeviceArray) -> int:
    return int(array.data.device_id)


def copy_out(array: DeviceArray) -> np.ndarray:
    """Return a NumPy copy of a device array, in C order.

    CuPy first copies an array of any other order on the device, which takes memory there.
    """
    out = np.empty(array.shape, array.dtype)  # Outside the block, where a shortage is the host's.
    with CurrentGpu(array.data.device_id) as cupy:
        cupy.asnumpy(array, out=out)
    return out


def to_host(array: DeviceArray) -> np.ndarray:
    """Return a NumPy copy of a device array in C order, even from a full card. This waits."""
    try:
        return copy_out(array)
    except GpuMemoryError:
        out = np.empty(array.shape, array.dtype)
    _pick_on_host(array, out)
    return out


def _pick_on_host(array: DeviceArray, out: np.ndarray) -> None:
    """Copy a strided device array to `out` without allocating device memory.

    All the bytes between its first and last elements are brought over, a chunk at a time, and the
    elements are picked from those on the host.
    """
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    n_bytes = sum(map(abs, reaches)) + array.dtype.itemsize
    if n_bytes > _SPAN_BYTES:
        axis = int(np.abs(reaches).argmax())
        for half in slice(array.shape[axis] // 2), slice(array.shape[axis] // 2, None):
            key = (*[slice(None)] * axis, half)
            _pick_on_host(array[key], out[key])
        return
    n_before = -sum(reach for reach in reaches if reach < 0)  # The bytes before element zero.
    span = copy_out(wrap(array.data + -n_before, (n_bytes,), np.uint8))
    out[...] = np.ndarray(array.shape, array.dtype, span, n_before, array.strides)


def astype(array: DeviceArray, dtype: DTypeLike) -> DeviceArray:
    """Return a device array converted to `dtype`, or the array itself if it has that dtype."""
    with CurrentGpu(array.data.device_id) as cupy:
        if array.dtype == np.float32 and np.dtype(dtype) == np.float64:
            widen = cupy.ElementwiseKernel("float32 narrow", "float64 wide", WIDEN_FLOAT32, "widen")
            return widen(array)
        return cupy.asarray(array, dtype)


def extremes(array: DeviceArray) -> tuple[float, float]:
    """Return the min and max of a device array, which are NaN if it holds one. This waits."""
    if array.dtype == np.float32:
        array = astype(array, np.float64)  # float32 comparisons take subnormals for zero
    with CurrentGpu(array.data.device_id) as cupy:
        low, high = cupy.stack([cupy.min(array), cupy.max(array)]).get().tolist()
    return low, high
