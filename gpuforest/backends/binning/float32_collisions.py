"""Whether float32 would lose over 1% of a column's distinct values, by the quantizer's sample."""

import numpy as np

from gpuforest.core.arrays import Floats, Integers

_MATERIAL = 0.01  # The fraction of the distinct values whose loss matters.


def collides_in_float32(values: Floats, counts: Integers, rate: float) -> bool:
    """Return whether rounding to float32 would lose over 1% of a column's distinct values.

    `values` (ascending) and `counts` describe a sample, which holds the fraction `rate` of the
    rows. With all the rows the answer is exact. Otherwise it errs towards no, since the exports
    also look at the splits themselves.
    """
    with np.errstate(over="ignore", under="ignore"):
        narrow = values.astype(np.float32)
    is_lost = narrow[1:] == narrow[:-1]
    n_lost = float(np.count_nonzero(is_lost))
    if rate < 1 and n_lost:
        # An isolated colliding pair of values that were each seen once stands for pairs that were
        # not seen. Their count is taken four standard deviations down.
        is_once, beside = counts == 1, np.pad(is_lost, 1)
        n_rare = np.count_nonzero(is_lost & is_once[1:] & is_once[:-1] & ~beside[2:] & ~beside[:-2])
        n_lost += max(np.sqrt(n_rare) - 2, 0) ** 2 * _n_unseen(counts, rate) / len(values)
    return n_lost > _MATERIAL * len(values)


def _n_unseen(counts: Integers, rate: float) -> float:
    """Return Chao and Lin's lower bound on the distinct values that a sample has missed.

    `counts` is how often the sample has each of its values, and `rate` the fraction of the rows
    that it holds.
    """
    n_once, n_twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    return n_once**2 / (2 * n_twice + n_once * rate / (1 - rate)) if n_once else 0.0
