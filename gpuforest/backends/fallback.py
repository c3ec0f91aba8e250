"""Going on with the CPU when a GPU fails under "auto". The results are the same."""

import functools
import operator
import warnings
from collections.abc import Callable

from gpuforest.backends.cuda.errors import CudaError, GpuMemoryError
from gpuforest.backends.protocol import Backend
from gpuforest.model.tree import Forest

# The messages of the CUDA errors so far. Such an error can outlive its call, so once there is one,
# "auto" keeps to the CPU.
failures: list[str] = []


@functools.cache
def warn_once(message: str) -> None:
    """Warn that a GPU is going unused, once for each distinct message."""
    warnings.warn(f"A GPU is present, but the CPU is used. {message}", RuntimeWarning, stacklevel=2)


def falls_back(device: str, error: BaseException | None) -> bool:
    """Return whether a job that failed with this error should go on with the CPU.

    It should under "auto", after a CUDA error or a shortage of GPU memory. A CUDA error is also
    added to `failures`, and warned of.
    """
    if device != "auto":
        return False
    if is_cuda := isinstance(error, CudaError) or type(error).__module__.startswith("cupy"):
        failures.append(f"{type(error).__name__}: {error}. Run: python -m gpuforest check")
        warn_once(failures[0])
    return is_cuda or isinstance(error, GpuMemoryError)


class GuardedPredictor:
    """A `Predictor` that runs each method on a GPU until that fails, and then on the CPU."""

    def __init__(self, gpu: Backend, cpu: Backend, forest: Forest) -> None:
        """Prepare to run the forest on the back end `gpu`, and on `cpu` once that has failed."""
        self._backend, self._cpu, self._forest = gpu, cpu, forest
        self.name = gpu.name

    def __getattr__(self, method: str) -> Callable[..., object]:
        """Return the predictor's method of this name, wrapped to go on with the CPU if need be."""
        return functools.partial(self._attempt, method)

    def _attempt(self, method: str, *arguments: object, **named: object) -> object:
        """Return the result of a predictor's method, switching to the CPU if the GPU fails."""
        call = operator.methodcaller(method, *arguments, **named)
        try:
            return call(self._backend.load(self._forest))
        except Exception as error:
            if not falls_back("auto", error):
                raise
        self._backend, self.name = self._cpu, self._cpu.name
        return call(self._cpu.load(self._forest))
