"""The data fingerprint, which tells whether rows are those that a forest was fitted to.

It is a checksum of the targets, and the count of rows in each leaf. Trees hold those counts anyway,
so an ordinary fit does no extra work on X.
"""

import zlib

import numpy as np

from gpuforest.backends.protocol import Predictor
from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Array, Matrix
from gpuforest.fit.fitted import Fitted, TreeBatch


def checksum(y: Array) -> int:
    """Return the CRC-32 of float64 targets, row by row. On a device, they are a matrix."""
    if isinstance(y, np.ndarray):
        return zlib.crc32(np.ascontiguousarray(y).data)
    from gpuforest.backends.cuda.explain.training import crc32

    return crc32(y)


def targets_match(tree_batch: TreeBatch, y: Array) -> bool:
    """Return whether y has the checksum of the targets that the batch's trees were fitted to.

    A batch from release 0.2.0 or before has a checksum of only evenly spaced rows.
    """
    return tree_batch.checksum == checksum(
        y if tree_batch.checks_all else y[:: 1 + len(y) // 2**14]
    )


def leaf_counts_match(fitted: Fitted, predictor: Predictor, matrix: Matrix, n_trees: int) -> bool:
    """Return whether the matrix's rows give each leaf the count of rows that it had in the fit.

    Only `n_trees` evenly spaced trees are checked, each with the rows that it drew. An exchange of
    two rows goes unnoticed by about half of all trees. All tree batches must draw in the same way.
    """
    bootstrap, seeds = fitted.tree_batches[0].bootstrap, fitted.seeds
    assert bootstrap is not None
    asked = sorted(set(np.linspace(0, len(seeds) - 1, n_trees).round().astype(int).tolist()))
    if any(tree_batch.rotates for tree_batch in fitted.tree_batches):
        return _leaf_counts_match_on_host(fitted, predictor, matrix, asked)
    counts = [fitted.forest.trees[index].leaves.n_rows for index in asked]
    hashes = random_choices.hashes(0, 0, max(map(len, counts)))
    expected = [int(own @ hashes[: len(own)]) for own in counts]
    return predictor.hash_leaves(matrix, bootstrap, seeds, asked) == expected


def _leaf_counts_match_on_host(
    fitted: Fitted, predictor: Predictor, matrix: Matrix, asked: list[int]
) -> bool:
    """Return whether the drawn rows give each leaf of the trees `asked` its count from the fit.

    This serves models of release 0.2.0 whose trees took turns to leave out heavily weighted rows (a
    hold-out schedule). No back end can repeat their draws.
    """
    samples = (rows for tree_batch in fitted.tree_batches for rows in tree_batch.samples())
    for index, (tree, rows) in enumerate(zip(fitted.forest.trees, samples, strict=True)):
        if index in asked:
            (leaves,) = predictor.apply(matrix, range(index, index + 1))
            if not np.array_equal(np.bincount(leaves[np.unique(rows)]), tree.leaves.n_rows):
                return False
    return True
