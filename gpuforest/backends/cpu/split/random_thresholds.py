"""Drawing a feature's random split in a node, for every splitter. CUDA twin:
kernels/split/random_split.cuh.

The split depends only on the node's key, the feature, and its min and max in the node, so dense and
sparse tables, and all criteria, draw alike.

In each node, every category of a categorical feature stands for a random number, its *shuffled
value*, and the threshold is drawn among those. That divides the node's categories into two random
sets, and also gives a side to those that have no rows there. If all of those went with the missing
values, a forest's error would be up to 15% higher.

    category          a      b     c     d
    in the node       yes    yes   no    yes
    shuffled value    71     12    40    55       A threshold of 48 is drawn between 12 and 71.
    side              right  left  left  right
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.constants import CATEGORY_WORDS, IS_CATEGORICAL, MISSING_BIN
from gpuforest.core.intrinsics import Pointer, as_int, bits_float
from gpuforest.core.jit import inlined, stage
from gpuforest.core.records import InternalNode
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


@inlined
def shuffled_value(bits: np.uint64, bin: int) -> float:
    """Return the number that a category stands for in a node where its feature has these random
    bits, or NaN for the missing bin.

    It ends in a byte for the bin, so that no two tie, and has 24 bits, so that float32 holds it.
    """
    value = np.float64(as_int(hashed(bits, bin)) >> 40 & 0xFFFF00 | bin)
    return np.nan if bin == MISSING_BIN else value


@stage
def make_categorical(
    internal_node: InternalNode, key: np.uint64, width: int, mask: Pointer[int]
) -> None:
    """Turn a split at a threshold among shuffled values into the categorical split that it means.

    `key` is the node's, and `width` the feature's number of bins. The category `mask` gets a bit
    for each bin that goes the other way than missing values do.
    """
    feature, missing_left = divmod(as_int(internal_node.test), 2)
    bits, threshold = feature_hash(key, feature), internal_node.threshold
    for word in range(CATEGORY_WORDS):
        own = 0
        for bin in range(64 * word, min(64 * word + 64, width)):
            own |= (as_int(shuffled_value(bits, bin) <= threshold) ^ missing_left) << (bin & 63)
        mask[word] = own
    internal_node.test |= IS_CATEGORICAL
