"""Telling whether rows are those that a forest was fitted to, at no cost to an ordinary fit."""

import zlib

import numpy as np

from gpuforest.backends import sampling
from gpuforest.backends.protocol import Predictor
from gpuforest.core.arrays import Array, Matrix
from gpuforest.fit.fitted import Fitted


def checksum(y: Array) -> int:
    """Of some of the targets. On a device, they are a matrix."""
    some = y[:: 1 + len(y) // 2**14]
    if isinstance(some, np.ndarray):
        return zlib.crc32(some.tobytes())
    from gpuforest.backends.cuda.training import crc32

    return crc32(some)


def fill_their_leaves(fitted: Fitted, predictor: Predictor, matrix: Matrix, n_trees: int) -> bool:
    """Send the rows that so many trees drew down those trees: each leaf must get its own count.

    Two exchanged rows escape about half of all trees. The trees must be of one cohort.
    """
    bootstrap, seeds = fitted.cohorts[0].bootstrap, fitted.seeds
    assert bootstrap is not None
    asked = sorted(set(np.linspace(0, len(seeds) - 1, n_trees).round().astype(int).tolist()))
    counts = [fitted.forest.trees[index].leaves.n_rows for index in asked]
    hashes = sampling.hashes(0, 0, max(map(len, counts)))
    expected = [int(own @ hashes[: len(own)]) for own in counts]
    return predictor.hash_leaves(matrix, bootstrap, seeds, asked) == expected
