"""Dealing rows at random into parts of given sizes: validation rows, or folds."""

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.arrays import Integers
from gpuforest.core.intrinsics import as_int, high_product
from gpuforest.core.jit import compiled


def deal(strata: Integers, quotas: Integers, key: int) -> NDArray[np.uint8]:
    """Return the part into which each row is dealt, by the hashes of `key`.

    `strata` numbers each row's group, such as its class. `quotas[stratum, part]` rows of a group go
    to each part, so those must add up to the group's size. Every such dealing is equally likely.
    """
    parts, remaining = np.empty(len(strata), np.uint8), np.array(quotas, np.int64)
    _deal(strata.astype(np.int64, copy=False), remaining, remaining.sum(1), np.uint64(key), parts)
    return parts


@compiled
def _deal(
    strata: Integers, remaining: Integers, sizes: Integers, key: np.uint64, parts: NDArray[np.uint8]
) -> None:
    """Write each row's part, as that of a place drawn from those that its stratum has left.

    `remaining` counts those places by stratum and part, and `sizes` by stratum. Both are used up.
    """
    for row in range(len(strata)):
        stratum, part = strata[row], 0
        place = as_int(high_product(hashed(key, row), np.uint64(sizes[stratum])))
        while place >= remaining[stratum, part]:
            place -= remaining[stratum, part]
            part += 1
        parts[row] = part
        remaining[stratum, part] -= 1
        sizes[stratum] -= 1
