"""Finding the rows that a forest takes to be alike, because they reach the same leaves."""

import numpy as np

from gpuforest.backends import select
from gpuforest.core.arrays import ON_HOST, Array, Matrix
from gpuforest.fit.parameters.choices import is_integer
from gpuforest.model.tree import Forest
from gpuforest.tables import argument_to_host


def similar_rows(
    forest: Forest, matrix: Matrix, reference: Matrix, k: int, device: str, n_jobs: int | None
) -> tuple[Array, Array]:
    """Check k, and return the k rows of `reference` that share most leaves with each row.

    The result is two arrays of (len(matrix), k): their indices, and the fraction of the trees in
    which they share the row's leaf.
    """
    k = argument_to_host(k)
    if not (is_integer(k) and 1 <= k <= reference.shape[0]):
        raise ValueError(
            f"k must be an integer from 1 to {reference.shape[0]}, the rows of the reference. "
            f"Got {k!r}."
        )
    deciding = max(matrix, reference, key=_priority)
    predictor = select.for_predict(device, n_jobs, deciding, forest)
    return predictor.similar_rows(matrix, reference, int(k))


def _priority(matrix: Matrix) -> float:
    """Return a matrix's priority in choosing the device: infinite if it is on a GPU, and otherwise
    its number of rows."""
    return len(matrix) if isinstance(matrix, ON_HOST) else np.inf
