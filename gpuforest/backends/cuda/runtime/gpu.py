"""One GPU: its memory, and checked launches of the kernels."""

import functools
import math
import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.errors import CudaError
from gpuforest.backends.cuda.runtime import memory, residents, sources
from gpuforest.backends.cuda.runtime.buffer import Buffer
from gpuforest.backends.cuda.runtime.layout import BLOCK
from gpuforest.backends.cuda.runtime.signature import Signature, kernel_names
from gpuforest.core.arrays import DeviceArray

__all__ = ["MAX_GRID", "Buffer", "Gpu"]

Result = TypeVar("Result")
MAX_GRID = (2**31 - 1, 65535)


@functools.cache
def prepare(name: str, defines: frozenset[tuple[str, int]]) -> tuple[str, Signature]:
    """Return the assembled source of the kernel `name` with these defines, and its signature.

    Raise LookupError unless exactly one file defines the kernel, and has that variant.
    """
    homes = [
        file
        for file, text in sources.files().items()
        if file.endswith(".cu") and name in kernel_names(text)
    ]
    if len(homes) != 1:
        raise LookupError(f"One .cu file must define the kernel {name}; these do: {homes}.")
    variant = dict(sorted(defines))
    if variant not in sources.variants(homes[0]):
        raise LookupError(
            f"{name} is launched with {variant}. List that in layout.VARIANTS[{homes[0]!r}], "
            "so that the tests compile it."
        )
    source = sources.assemble(homes[0], variant)
    return source, Signature(name, source)


class Gpu:
    """The operations on the GPU with a given index: allocating, copying, sorting and launching.

    It holds no other state, so threads may share it. Work is queued; copies and exports wait.
    """

    def __init__(self, index: int) -> None:
        self.index = index

    def free_bytes(self) -> int:
        return driver.free_bytes(self.index)

    def wait(self) -> None:
        driver.wait(self.index)

    def _allocating(self, function: Callable[..., Result], *args: object) -> Result:
        """Return function(*args), which allocates device memory.

        While memory is short, the loaded forests are evicted, oldest first, and the call is
        repeated. Raise GpuMemoryError if there is none left to evict.
        """
        while True:
            try:
                return function(*args)
            except MemoryError as error:
                if not residents.evict_oldest(self.index):
                    raise memory.exhaustion(self.index, error) from error

    def empty(self, size: int, dtype: DTypeLike) -> Buffer:
        """Return an uninitialized device buffer of `size` items."""
        size, dtype = operator.index(size), np.dtype(dtype)
        if size < 0:
            raise ValueError(f"A buffer cannot have {size} elements.")
        # An empty buffer gets an address too: kernels read a null pointer as "not given".
        pointer = self._allocating(driver.allocate, self.index, max(1, size * dtype.itemsize))
        return Buffer(pointer, size, dtype)

    def zeros(self, size: int, dtype: DTypeLike) -> Buffer:
        return self.clear(self.empty(size, dtype))

    def clear(self, buffer: Buffer, byte: int = 0) -> Buffer:
        """Set every byte of a buffer to `byte`, and return the buffer."""
        if buffer.size:
            driver.clear(buffer.pointer, buffer.nbytes, byte)
        return buffer

    def upload(self, array: np.ndarray) -> Buffer:
        """Return a device copy of a host array, flattened in C order."""
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        buffer = self.empty(array.size, dtype)
        self.write(buffer, array)
        return buffer

    def send(self, array: np.ndarray) -> Buffer:
        """Return a device copy of a small array that is not empty, without waiting for it."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return Buffer(self._allocating(driver.send, self.index, data), array.size, array.dtype)

    def write(self, buffer: Buffer, array: np.ndarray) -> None:
        """Overwrite a buffer with an array of its size, whose values fit its dtype."""
        if array.size != buffer.size:
            raise ValueError(f"{array.size} elements cannot fill a buffer of {buffer.size}.")
        flat = array.astype(buffer.dtype, order="C", casting="safe", copy=False).reshape(-1)
        if flat.size:
            driver.copy_in(buffer.pointer, flat.view(np.uint8))

    def download(self, buffer: Buffer) -> np.ndarray:
        """Return a host copy of a buffer, once the work queued so far is done."""
        if not buffer.size:
            return np.empty(0, buffer.dtype)
        raw = driver.wrap(buffer.pointer, (buffer.nbytes,), np.uint8)
        return driver.to_host(raw).view(buffer.dtype)

    def download_aside(self, buffer: Buffer) -> np.ndarray:
        """Return a host copy of a buffer, made on a separate stream beside other work.

        Any thread may call this. The thread that wrote the buffer must have called `wait` first.
        """
        if not buffer.size:
            return np.empty(0, buffer.dtype)
        return driver.copy_out_aside(buffer.pointer, buffer.nbytes).view(buffer.dtype)

    def sort(self, keys: Buffer) -> Buffer:
        """Return a sorted copy of a buffer of integers."""
        return self._apply(driver.sort, keys, keys.dtype)

    def argsort(self, keys: Buffer) -> Buffer:
        """Return the indices, as int64, that sort integer keys stably."""
        return self._apply(driver.argsort, keys, np.int64)

    def cumsum(self, counts: Buffer) -> Buffer:
        """Return the inclusive running sums of integers, as int32."""
        return self._apply(driver.cumsum, counts, np.int32)

    def _apply(
        self, function: Callable[[DeviceArray], DeviceArray], buffer: Buffer, dtype: DTypeLike
    ) -> Buffer:
        """Return the result, of type `dtype`, of the driver's sort or scan on an integer buffer."""
        if buffer.dtype.kind not in "biu":
            raise TypeError(f"Only integers are sorted and summed here, not {buffer.dtype}.")
        if not buffer.size:
            return self.empty(0, dtype)
        array = driver.wrap(buffer.pointer, (buffer.size,), buffer.dtype)
        try:
            result = self._allocating(function, array)
        except RuntimeError as error:  # Thrust and CUB raise nothing narrower.
            raise CudaError(f"A sort or scan failed on GPU {self.index}: {error}") from error
        return Buffer(result.data, buffer.size, result.dtype)

    def view(self, array: DeviceArray) -> tuple[Buffer, int, tuple[int, ...]]:
        """Return (buffer, offset, strides), by which kernels read a user's array in place.

        The buffer covers all the memory of the strided array, and `offset` is where its element
        zero lies in that. The offset and the strides count elements. The array must come from
        `driver.as_device_array`.
        """
        if 0 in array.shape:
            return self.empty(0, array.dtype), 0, (0,) * array.ndim
        pointer, itemsize = array.data, array.dtype.itemsize  # Where index zero lies.
        if pointer.device_id != self.index:
            raise ValueError(
                f"The array is on GPU {pointer.device_id}, but the work runs on GPU {self.index}. "
                "Put all the arrays on one device."
            )
        if any(n_bytes % itemsize for n_bytes in (pointer.ptr, *array.strides)):
            raise ValueError(
                f"The device array, with strides {array.strides}, is not aligned to its "
                f"{itemsize}-byte elements. Pass a contiguous copy."
            )
        strides = tuple(stride // itemsize for stride in array.strides)
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, strides, strict=True)]
        offset = -sum(reach for reach in reaches if reach < 0)
        size = sum(map(abs, reaches)) + 1
        return Buffer(pointer + -offset * itemsize, size, array.dtype), offset, strides

    def export(self, buffer: Buffer, shape: tuple[int, ...]) -> DeviceArray:
        """Return the buffer's memory as a device array of this shape, for the user.

        This waits for the GPU, since the user may go on to free or change the input on a stream of
        their own.
        """
        if math.prod(shape) != buffer.size:
            raise ValueError(f"A buffer of {buffer.size} elements cannot take the shape {shape}.")
        self.wait()
        return driver.wrap(buffer.pointer, shape, buffer.dtype)

    def launch(
        self, name: str, grid: int | tuple[int, int], /, *args: object, **defines: int
    ) -> None:
        """Queue the kernel `name` on `grid` blocks of BLOCK threads.

        `args` are checked against the kernel's parameters, and `defines` choose the variant of its
        source that is compiled. An empty grid launches nothing.
        """
        self.bind(name, grid, *args, **defines)()

    def bind(
        self, name: str, grid: int | tuple[int, int], /, *args: object, **defines: int
    ) -> Callable[[], None]:
        """Return a function that queues a kernel as `launch` does, each time that it is called.

        The arguments are checked and packed only once. The caller keeps their buffers alive.
        """
        source, signature = prepare(name, frozenset(defines.items()))
        arguments = signature.pack(args, self.index)
        x, y = map(operator.index, grid) if isinstance(grid, tuple) else (operator.index(grid), 1)
        if not (0 <= x <= MAX_GRID[0] and 0 <= y <= MAX_GRID[1]):
            raise ValueError(f"The grid of {name} is {(x, y)}; CUDA allows up to {MAX_GRID}.")
        if not (x and y):  # CuPy would run an empty grid as one block
            return lambda: None
        packed = self.index, source, name, (x, y), BLOCK, arguments
        return lambda: self._allocating(driver.launch, *packed)
