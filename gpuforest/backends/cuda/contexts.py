"""Making one GPU current without starting CUDA on another, and knowing where it has started."""

import os
from types import ModuleType, TracebackType

from gpuforest.backends.cuda.errors import GpuMemoryError

_OUT_OF_MEMORY = 2  # A CUDA status code.

_process_using_cuda: int | None = None
_started: set[int] = set()


def note_start() -> None:
    """Record that this process is about to start CUDA."""
    global _process_using_cuda
    _process_using_cuda = _process_using_cuda or os.getpid()


def is_forked() -> bool:
    """Return whether this process was forked from one that had started CUDA."""
    return _process_using_cuda not in (None, os.getpid())


def started_gpus() -> list[int]:
    """Return the GPUs on which gpuforest has a context, in ascending order."""
    return sorted(_started)


class CurrentGpu:
    """A `with` block in which one GPU is current. Entering it returns the module `cupy`.

    Any shortage of memory inside the block is raised as a GpuMemoryError.

    CuPy's own `with Device(1)` ends by selecting the earlier GPU, which at first is number 0. Since
    CUDA 12 that starts a context there, which takes hundreds of MiB, and fails on a full card. This
    block goes back only to a GPU that is in use. Otherwise its own stays current in the thread.
    """

    __slots__ = "_cupy", "_earlier", "_index"

    def __init__(self, index: int) -> None:
        self._index = index

    def __enter__(self) -> ModuleType:
        """Make the GPU current, note which one to go back to, and return the CuPy module."""
        import cupy

        note_start()
        self._cupy, runtime = cupy, cupy.cuda.runtime
        earlier = runtime.getDevice()
        goes_back = earlier != self._index and (
            earlier in _started or cupy.cuda.driver.ctxGetCurrent()
        )
        self._earlier = earlier if goes_back else None
        try:
            runtime.setDevice(self._index)
        except runtime.CUDARuntimeError as error:
            self._raise_if_short(error)
            raise
        _started.add(self._index)
        return cupy

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """Go back to the earlier GPU if one was noted. Raise a shortage as GpuMemoryError."""
        if self._earlier is not None:
            self._cupy.cuda.runtime.setDevice(self._earlier)
        if error is not None:
            self._raise_if_short(error)

    def _raise_if_short(self, error: BaseException) -> None:
        """Raise GpuMemoryError if `error` means that the device's memory ran out.

        Allocators raise a MemoryError. Contexts and kernels take memory outside them, and CUDA
        reports that shortage by a status code.
        """
        cuda = self._cupy.cuda
        has_status = isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError)
        is_short = has_status and getattr(error, "status", None) == _OUT_OF_MEMORY
        if is_short or (isinstance(error, MemoryError) and not isinstance(error, GpuMemoryError)):
            raise GpuMemoryError(f"GPU {self._index} is out of memory ({error}).") from error
