"""The tables and targets that the jobs of the command work on."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuforest.core.criteria import Criterion
from gpuforest.tables.sparse import QUICKER_DENSE

Job = Callable[[], None]  # It must survive pickling, since another process runs it.

FEW_ROWS = 100
MANY_ROWS = 10_000  # Enough for threads to share a tree, and for trees to be packed to predict.
N_FEATURES = 5
# The first has a few categories, and the second more than there are bins.
CATEGORICAL_FEATURES = [3, 4]
# With two threads, the loops that divide work are reached on any machine.
PLACE: dict[str, Any] = {"device": "cpu", "n_jobs": 2}


class Shape(NamedTuple):
    """The kind of a target."""

    n_outputs: int
    n_classes: int  # Of each output. It is 0 for regression.


def shapes_for(criterion: Criterion) -> list[Shape]:
    """Return a kind of target on each side of every limit at which another loop takes over."""
    if criterion.is_for_classes:
        return [Shape(1, 2), Shape(1, 3), Shape(1, 6), Shape(2, 2)]
    return [Shape(1, 0), Shape(2, 0), Shape(6, 0)]


class Data(NamedTuple):
    """A table with its targets and weights."""

    X: np.ndarray | sparse.csr_array
    y: np.ndarray
    weights: np.ndarray

    @property
    def signs(self) -> list[int]:
        """A monotonic constraint for each feature."""
        return [1, -1] + [0] * (self.X.shape[1] - 2)


@functools.cache
def data_of(shape: Shape, n_rows: int, is_sparse: bool = False) -> Data:
    """Return a seeded table with missing values, and targets of that kind. Numbers are positive."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, N_FEATURES))
    X[:, CATEGORICAL_FEATURES] = rng.integers(0, [6, 400], (n_rows, 2))
    signal = X[:, 0] - X[:, 1] + X[:, 3] % 2
    ranks = (signal + rng.random((shape.n_outputs, n_rows))).argsort().argsort().T
    y = ranks * shape.n_classes // n_rows if shape.n_classes else (1 + ranks) / n_rows
    X[rng.random(n_rows) < 0.1, 0] = np.nan
    table = _as_sparse(X) if is_sparse else X
    return Data(table, y[:, 0] if shape.n_outputs == 1 else y, rng.uniform(0.5, 1.5, n_rows))


def _as_sparse(X: np.ndarray) -> sparse.csr_array:
    """Return the table with so many columns of zeros added that no job makes it dense."""
    table = sparse.csr_array(X)
    table.resize(len(X), int(2 * N_FEATURES / QUICKER_DENSE))
    return table
