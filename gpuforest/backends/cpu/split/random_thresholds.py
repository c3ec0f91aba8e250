"""Drawing a feature's random split in a node, for every splitter. CUDA twin:
kernels/splitters/random/candidates.cuh.

The split depends only on the node's key, the feature, and its min and max in the node, so dense and
sparse tables, and all criteria, draw alike.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.intrinsics import as_int, bits_float
from gpuforest.core.jit import inlined
from gpuforest.model.thresholds import float32_threshold_at, threshold_at


class RandomSplit(NamedTuple):
    """A threshold and a side for missing values, drawn at random.

    A feature with under two distinct values can only split off its missing ones. Its threshold then
    keeps every present value on the left.
    """

    threshold: float
    missing_left: bool


@inlined
def feature_hash(key: np.uint64, feature: int) -> np.uint64:
    """Return the random bits of a feature in the node with this key."""
    return hashed(key, 2 + feature)  # The children's keys are numbers 0 and 1.


@inlined
def _draw(key: np.uint64, feature: int, has_range: bool) -> tuple[float, bool]:
    """Return a uniform fraction from 0 up to 1, and whether missing values go left.

    They never go left unless `has_range`, which says that the feature's min and max differ.
    """
    bits = as_int(feature_hash(key, feature))
    return bits_float(bits >> 12 & 2**52 - 1 | 1023 << 52) - 1.0, (bits & 1 != 0) & has_range


@inlined
def draw_split(key: np.uint64, feature: int, low: float, high: float) -> RandomSplit:
    """Return the random split of values from `low` to `high`. Unless those differ, its threshold
    is infinite."""
    fraction, missing_left = _draw(key, feature, low < high)
    return RandomSplit(threshold_at(fraction, low, high), missing_left)


@inlined
def draw_float32_split(
    key: np.uint64, feature: int, low: np.float32, high: np.float32
) -> RandomSplit:
    """Return a split that sends float32 values where `draw_split` sends them, and whose threshold
    is a float32 itself. It is for comparing values, and is never stored in a tree."""
    fraction, missing_left = _draw(key, feature, bool(low < high))
    return RandomSplit(np.float64(float32_threshold_at(fraction, low, high)), missing_left)
