"""Sums of floats that have the same bits under every version of NumPy."""

from gpuforest.core.arrays import Floats

_BUFFER_SIZE = 8192  # NumPy's, in elements. All versions add up a vector of this length alike.


def pairwise_sum(values: Floats) -> float:
    """Add up a vector by halves, in the order that the newest NumPy takes.

    Older versions add a long vector one buffer after another, which rounds differently. Use this
    in place of `sum` wherever a vector of floats grows with the rows, the features or the nodes.
    """
    if len(values) <= _BUFFER_SIZE:
        return values.sum()
    middle = len(values) // 16 * 8
    return pairwise_sum(values[:middle]) + pairwise_sum(values[middle:])
