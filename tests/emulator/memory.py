"""Device memory, and the arrays over it, with as little of CuPy's interface as users rely on."""

import ctypes
import dataclasses
import functools
from types import SimpleNamespace

import numpy as np

from gpuforest.backends.cuda.runtime.buffer import Buffer
from tests.emulator import build


class Allocation:
    """Poisoned, guarded bytes, entered in `ledger` (a dict) for as long as they live."""

    def __init__(self, device, n_bytes, ledger):
        self.device, self.n_bytes, self._ledger = device, n_bytes, ledger
        self._free = build.scheduler().emu_free
        self.address = build.scheduler().emu_allocate(n_bytes, device)
        if not self.address:
            raise MemoryError(f"The host has no room for {n_bytes} emulated bytes.")
        ledger[self.address] = n_bytes

    def __del__(self):
        if getattr(self, "address", None):
            del self._ledger[self.address]
            self._free(self.address)


class Pointer:
    """Stands in for cupy.cuda.MemoryPointer."""

    def __init__(self, allocation, offset=0):
        self._allocation, self._offset = allocation, offset
        self.ptr = allocation.address + offset
        self.device_id = allocation.device

    def __add__(self, n_bytes):
        if not isinstance(n_bytes, int):
            raise TypeError(f"A pointer moves by an int, not by {type(n_bytes).__name__}.")
        return Pointer(self._allocation, self._offset + n_bytes)

    def expose(self, shape, dtype, strides=None):
        """The memory as a NumPy array, for the emulator alone. NumPy checks the bounds."""
        raw = (ctypes.c_char * self._allocation.n_bytes).from_address(self._allocation.address)
        raw.owner = self._allocation
        return np.ndarray(shape, dtype, raw, self._offset, strides)


def with_slices_apart(launch):
    """Wrap `Gpu.launch`, so that a kernel which overruns a slice meets a guard, not the parent.

    For the launch, each slice moves to memory of its own. Slices that are written must not overlap.
    """

    def move_out(value, moves):
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(move_out(field, moves) for field in value)
        if not isinstance(value, Buffer) or value.nbytes == value.pointer._allocation.n_bytes:
            return value
        apart = Pointer(Allocation(value.pointer.device_id, value.nbytes, ledger={}))
        home, copy = (pointer.expose(value.nbytes, np.uint8) for pointer in (value.pointer, apart))
        copy[:] = home
        moves.append((home, copy))
        return dataclasses.replace(value, pointer=apart)

    @functools.wraps(launch)
    def guarded(gpu, name, grid, /, *args, **defines):
        moves = []
        launch(gpu, name, grid, *(move_out(arg, moves) for arg in args), **defines)
        for home, copy in moves:
            home[:] = copy

    return guarded


class DeviceArray:
    """Stands in for cupy.ndarray. The host cannot read it in place."""

    def __init__(self, pointer, shape, dtype, strides=None):
        if np.dtype(dtype).kind not in "biufc":
            raise ValueError(f"Unsupported dtype {np.dtype(dtype)}")
        self.data = pointer
        self.device = SimpleNamespace(id=pointer.device_id)
        self._values = values = pointer.expose(shape, dtype, strides)
        self.shape, self.dtype, self.strides = values.shape, values.dtype, values.strides
        self.ndim, self.size, self.nbytes = values.ndim, values.size, values.nbytes

    def _over(self, view):
        moved = view.ctypes.data - self._values.ctypes.data if view.size else 0
        return DeviceArray(self.data + moved, view.shape, view.dtype, view.strides)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if not all(part is None or part is ... or isinstance(part, int | slice) for part in parts):
            raise TypeError(f"Only basic indexing is emulated, not {key!r}.")
        return self._over(self._values[parts if ... in parts else (*parts, ...)])

    def reshape(self, *shape):
        """Only where no copy is needed."""
        view = self._values.reshape(*shape)
        if view.size and not np.may_share_memory(view, self._values):
            raise NotImplementedError("A reshape that copies is not emulated.")
        return self._over(view)

    @property
    def T(self):
        return self._over(self._values.T)

    def __len__(self):
        return len(self._values)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion of a device array to a NumPy array is not allowed.")

    def __iter__(self):
        raise TypeError("The host cannot iterate over a device array.")

    def __bool__(self):
        raise TypeError("The host cannot read a device array in place.")
