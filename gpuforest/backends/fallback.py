"""Going on with the CPU when a GPU fails under "auto". The results are the same."""

import functools
import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cuda.errors import CudaError, GpuMemoryError
from gpuforest.backends.protocol import Backend, Bootstrap, Predictor, Scoring
from gpuforest.core.arrays import Array, Floats, Integers, Matrix, Seeds
from gpuforest.model.covers import TreeCovers
from gpuforest.model.explainer import Explainer
from gpuforest.model.kept_targets import KeptTargets
from gpuforest.model.steps import TreeSteps
from gpuforest.model.tree import Forest

Result = TypeVar("Result")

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
    """A GPU's predictor, until that fails, and then the CPU's."""

    def __init__(self, gpu: Backend, cpu: Backend, forest: Forest) -> None:
        self._backend, self._cpu, self._forest = gpu, cpu, forest
        self.name = gpu.name

    def _attempt(self, call: Callable[[Predictor], Result]) -> Result:
        try:
            return call(self._backend.load(self._forest))
        except Exception as error:
            if not falls_back("auto", error):
                raise
        self._backend, self.name = self._cpu, self._cpu.name
        return call(self._cpu.load(self._forest))

    def predict(self, matrix: Matrix) -> Array:
        return self._attempt(lambda predictor: predictor.predict(matrix))

    def labels(self, matrix: Matrix, classes: np.ndarray) -> Array:
        return self._attempt(lambda predictor: predictor.labels(matrix, classes))

    def predict_trees(self, matrix: Matrix) -> Array:
        return self._attempt(lambda predictor: predictor.predict_trees(matrix))

    def apply(self, matrix: Matrix, trees: range | None = None) -> NDArray[np.int32]:
        return self._attempt(lambda predictor: predictor.apply(matrix, trees))

    def out_of_bag(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, first_row: int = 0
    ) -> Floats:
        arguments = matrix, bootstrap, seeds, first_row
        return self._attempt(lambda predictor: predictor.out_of_bag(*arguments))

    def shap_values(self, matrix: Matrix, covers: Explainer[TreeCovers]) -> tuple[Array, Array]:
        return self._attempt(lambda predictor: predictor.shap_values(matrix, covers))

    def contributions(self, matrix: Matrix, steps: Explainer[TreeSteps]) -> tuple[Array, Array]:
        return self._attempt(lambda predictor: predictor.contributions(matrix, steps))

    def quantiles(self, matrix: Matrix, targets: KeptTargets, goals: Integers) -> Array:
        return self._attempt(lambda predictor: predictor.quantiles(matrix, targets, goals))

    def hash_leaves(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, trees: list[int]
    ) -> list[int]:
        arguments = matrix, bootstrap, seeds, trees
        return self._attempt(lambda predictor: predictor.hash_leaves(*arguments))

    def rises(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, keys: Seeds, scoring: Scoring
    ) -> Integers:
        arguments = matrix, bootstrap, seeds, keys, scoring
        return self._attempt(lambda predictor: predictor.rises(*arguments))

    def similar_rows(self, matrix: Matrix, reference: Matrix, k: int) -> tuple[Array, Array]:
        return self._attempt(lambda predictor: predictor.similar_rows(matrix, reference, k))
