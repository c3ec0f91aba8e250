"""Going on with the CPU when a GPU fails under "auto". The results are the same."""

import functools
import operator
import warnings
from collections.abc import Callable

from gpuforest.backends.cuda.errors import CudaError, GpuMemoryError
from gpuforest.backends.protocol import Backend
from gpuforest.model.tree import Forest

failures: list[str] = []  # A CUDA error can outlive its call, so "auto" then keeps to the CPU.


@functools.cache
def warn_once(message: str) -> None:
    warnings.warn(f"A GPU is present, but the CPU is used. {message}", RuntimeWarning, stacklevel=2)


def falls_back(device: str, error: BaseException | None) -> bool:
    """Whether a job that has failed so should go on with the CPU."""
    if device != "auto":
        return False
    if is_cuda := isinstance(error, CudaError) or type(error).__module__.startswith("cupy"):
        failures.append(f"{type(error).__name__}: {error}. Run: python -m gpuforest check")
        warn_once(failures[0])
    return is_cuda or isinstance(error, GpuMemoryError)


class GuardedPredictor:
    """Has every method of a `Predictor`: the GPU's, until that fails, and then the CPU's."""

    def __init__(self, gpu: Backend, cpu: Backend, forest: Forest) -> None:
        self._backend, self._cpu, self._forest = gpu, cpu, forest
        self.name = gpu.name

    def __getattr__(self, method: str) -> Callable[..., object]:
        return functools.partial(self._attempt, method)

    def _attempt(self, method: str, *arguments: object, **named: object) -> object:
        call = operator.methodcaller(method, *arguments, **named)
        try:
            return call(self._backend.load(self._forest))
        except Exception as error:
            if not falls_back("auto", error):
                raise
        self._backend, self.name = self._cpu, self._cpu.name
        return call(self._cpu.load(self._forest))
