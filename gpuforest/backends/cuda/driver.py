"""Every call into CuPy. The test emulator replaces these functions, so call them as `driver.name`.

CuPy is imported on first use. Work goes to the caller's current stream on the device in question.
A "pointer" is a `cupy.cuda.MemoryPointer`: it keeps its allocation alive, has `.ptr` and
`.device_id`, and can be moved by adding a number of bytes. CuPy's out-of-memory error is a
`MemoryError`.
"""

import ctypes
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

Pointer = Any
DeviceArray = Any

# Fused multiply-adds would round differently from the CPU.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
OLDEST_ARCHITECTURE = 75
OLDEST_CUPY = (14, 1)  # Before it, a sort that runs out of memory goes on, and returns garbage.

_DLPACK_CUDA = (2, 13)  # device memory, managed memory
_OUT_OF_MEMORY, _INITIALIZATION_ERROR, _NO_DEVICE = 2, 3, 100  # CUDA status codes
_FORKED = (
    "This process was forked from one that had used CUDA, and CUDA does not survive a fork. "
    'Start workers with the "spawn" method, or use device="cpu".'
)

# CuPy compiles with -ftz=true, under which a plain cast reads a subnormal float32 as zero.
WIDEN_FLOAT32 = 'asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(narrow));'

_process_using_cuda: int | None = None


class Unusable(NamedTuple):
    """Why a device cannot be used."""

    present: bool  # a GPU seems to be there
    message: str  # the cause and the remedy


def unusable_reason(index: int = 0) -> Unusable | None:
    """Say why GPU `index` cannot run the kernels, or return None if it can."""
    if _process_using_cuda not in (None, os.getpid()):
        return Unusable(True, _FORKED)
    return _probe(index)


@functools.cache
def _probe(index: int) -> Unusable | None:
    global _process_using_cuda
    driver_major = _driver_version() // 1000
    if driver_major == 0:
        return Unusable(
            False,
            "No NVIDIA driver was found. On a machine with an NVIDIA GPU, install the driver "
            '(in a container, pass the GPU in); otherwise use device="cpu".',
        )
    if driver_major < 12:
        return Unusable(
            True, f"The NVIDIA driver supports CUDA {driver_major}. Update it to CUDA 12 or newer."
        )
    install = f'pip install "cupy-cuda{min(driver_major, 13)}x[ctk]"'
    if importlib.util.find_spec("cupy") is None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
        return Unusable(visible, f"CuPy is not installed. Run: {install}")
    try:
        import cupy
    except ImportError as error:
        return Unusable(True, f"CuPy does not load. Uninstall it, then run: {install}\n{error}")

    cupy_major = cupy.cuda.driver.get_build_version() // 1000
    if cupy_major > driver_major:
        return Unusable(
            True,
            f"CuPy is built for CUDA {cupy_major}, but the driver supports CUDA {driver_major}. "
            f"Update the driver, or uninstall CuPy and run: {install}",
        )
    if tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2])) < OLDEST_CUPY:
        return Unusable(
            True,
            f"CuPy {cupy.__version__} is older than {OLDEST_CUPY[0]}.{OLDEST_CUPY[1]}. "
            f'Run: pip install --upgrade "cupy-cuda{max(cupy_major, 12)}x[ctk]"',
        )
    _process_using_cuda = os.getpid()
    try:
        return _probe_device(cupy, index, install)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return Unusable(
                False, 'CUDA sees no GPU. Check CUDA_VISIBLE_DEVICES, or use device="cpu".'
            )
        if error.status == _INITIALIZATION_ERROR:
            return Unusable(True, f"CUDA did not start ({error}). The usual cause: {_FORKED}")
        return Unusable(True, f"CUDA did not start on GPU {index} ({error}). Check nvidia-smi.")


def _probe_device(cupy: Any, index: int, install: str) -> Unusable | None:
    n_devices = cupy.cuda.runtime.getDeviceCount()
    if not 0 <= index < n_devices:
        return Unusable(
            n_devices > 0,
            f"There is no GPU {index}: CUDA sees {n_devices}, numbered from 0. "
            "Choose one of those, or check CUDA_VISIBLE_DEVICES.",
        )
    architecture = int(cupy.cuda.Device(index).compute_capability)
    if architecture < OLDEST_ARCHITECTURE:
        return Unusable(
            True,
            f"GPU {index} is sm_{architecture}; the kernels need sm_{OLDEST_ARCHITECTURE} "
            '(a T4 or RTX 20 series) or newer. Use a newer card, or device="cpu".',
        )
    try:
        nvrtc_major = cupy.cuda.nvrtc.getVersion()[0]
    except (ImportError, OSError, RuntimeError) as error:
        return Unusable(True, f"NVRTC, the CUDA compiler, does not load. Run: {install}\n{error}")
    if nvrtc_major > _driver_version() // 1000:  # CuPy takes the newest that is installed
        return Unusable(
            True,
            f"CuPy has loaded NVRTC {nvrtc_major}, whose kernels this driver cannot run. "
            f"Run: pip uninstall nvidia-cuda-nvrtc && {install}",
        )
    with cupy.cuda.Device(index):
        cupy.cuda.runtime.memGetInfo()  # needs a context, which a busy or broken card refuses
        try:
            cupy.arange(2).get()  # compiles a kernel against CUDA's headers, caches it and runs it
        except OSError as error:
            return Unusable(
                True,
                f"CuPy cannot keep its compiled kernels ({error}). "
                "Set CUPY_CACHE_DIR to a directory that can be written.",
            )
        except Exception as error:  # CuPy's compile errors have no narrower base class
            return Unusable(
                True,
                f"CuPy cannot compile and run a kernel on GPU {index}. CUDA's headers may be "
                f"missing, or NVRTC older than the card. Run: {install}\n{error}",
            )
    return None


def _driver_version() -> int:
    """The newest CUDA that the driver supports, as 1000 * major + 10 * minor; 0 without one.

    Asking the library itself spares a machine with no GPU the import of CuPy.
    """
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int(0)
    library.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def describe() -> list[str]:
    """Lines that name the driver, CuPy, NVRTC and each device."""

    def dotted(version: int) -> str:
        return f"{version // 1000}.{version % 1000 // 10}"

    version = _driver_version()
    lines = [f"NVIDIA driver: for CUDA {dotted(version)}" if version else "NVIDIA driver: none"]
    try:
        import cupy
    except ImportError:
        return [*lines, "CuPy: not available"]
    built_for = dotted(cupy.cuda.driver.get_build_version())
    lines.append(f"CuPy: {cupy.__version__}, for CUDA {built_for}")
    try:
        lines.append("NVRTC: {}.{}".format(*cupy.cuda.nvrtc.getVersion()))
    except (ImportError, OSError, RuntimeError):
        lines.append("NVRTC: not available")
    unusable_reason()  # notes that this process starts CUDA
    try:
        for index in range(cupy.cuda.runtime.getDeviceCount()):
            card = cupy.cuda.runtime.getDeviceProperties(index)
            lines.append(
                f"cuda:{index}: {card['name'].decode()}, sm_{card['major']}{card['minor']}, "
                f"{card['totalGlobalMem'] / 2**30:.1f} GiB"
            )
    except cupy.cuda.runtime.CUDARuntimeError as error:
        lines.append(f"Devices: none that CUDA can list ({error})")
    return lines


@contextmanager
def _on(index: int) -> Iterator[Any]:
    """Make a device current and give CuPy."""
    global _process_using_cuda
    import cupy

    _process_using_cuda = _process_using_cuda or os.getpid()
    try:
        with cupy.cuda.Device(index):
            yield cupy
    except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
        # Loading or launching a kernel allocates outside CuPy's pool.
        if error.status == _OUT_OF_MEMORY:
            raise MemoryError(f"GPU {index} is out of memory ({error}).") from error
        raise


# Raw memory and kernels, for runtime.py.


def free_bytes(index: int) -> int:
    """What can still be allocated, counting the pool's free blocks and honouring its limit."""
    with _on(index) as cupy:
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        limit = pool.get_limit()
        return max(0, min(free, limit - pool.used_bytes())) if limit else free


def allocate(index: int, n_bytes: int) -> Pointer:
    with _on(index) as cupy:
        return cupy.cuda.alloc(n_bytes)


def clear(pointer: Pointer, n_bytes: int) -> None:
    with _on(pointer.device_id):
        pointer.memset_async(0, n_bytes)


def copy_in(pointer: Pointer, data: np.ndarray) -> None:
    """Copy contiguous uint8 `data` to the device. Waits, so that `data` may be freed at once."""
    with _on(pointer.device_id) as cupy:
        cupy.ndarray(data.shape, np.uint8, pointer).set(data)
    wait(pointer.device_id)


def wait(index: int) -> None:
    """Return once the work queued so far is done."""
    with _on(index) as cupy:
        cupy.cuda.get_current_stream().synchronize()


def wrap(pointer: Pointer, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
    """A C-ordered array over memory that is already there."""
    with _on(pointer.device_id) as cupy:
        return cupy.ndarray(shape, dtype, pointer)


def pointer_of(array: DeviceArray) -> Pointer:
    """Where the element with all indices zero lies."""
    return array.data


def sort(array: DeviceArray) -> DeviceArray:
    with _on(array.device.id) as cupy:
        return cupy.sort(array)


def argsort(array: DeviceArray) -> DeviceArray:
    """The stable sorting order, as int64."""
    with _on(array.device.id) as cupy:
        return cupy.argsort(array, kind="stable")


def cumsum(array: DeviceArray) -> DeviceArray:
    """Inclusive sums, as int32."""
    with _on(array.device.id) as cupy:
        return cupy.cumsum(array, dtype=np.int32)


@functools.cache
def _module(index: int, source: str) -> Any:
    with _on(index) as cupy:
        return cupy.RawModule(code=source, options=COMPILE_OPTIONS)


@functools.cache
def _kernel(index: int, source: str, name: str) -> Any:
    with _on(index):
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
    with _on(index):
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
    return int(array.device.id)


def to_host(array: DeviceArray) -> np.ndarray:
    """A NumPy copy. Waits for the device."""
    with _on(array.device.id):
        return array.get()


def astype(array: DeviceArray, dtype: DTypeLike) -> DeviceArray:
    """The array in another dtype; the array itself if it has that dtype."""
    with _on(array.device.id) as cupy:
        if array.dtype == np.float32 and np.dtype(dtype) == np.float64:
            widen = cupy.ElementwiseKernel("float32 narrow", "float64 wide", WIDEN_FLOAT32, "widen")
            return widen(array)
        return array.astype(dtype, copy=False)


def extremes(array: DeviceArray) -> tuple[Any, Any]:
    """The least and greatest element as Python numbers; NaN if there is one. Waits."""
    if array.dtype == np.float32:
        array = astype(array, np.float64)  # float32 comparisons take subnormals for zero
    with _on(array.device.id) as cupy:
        low, high = cupy.stack([array.min(), array.max()]).get().tolist()
    return low, high
