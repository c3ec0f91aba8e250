"""Random categorical splits. CUDA twin: kernels/split/random_split.cuh.

In each node, every category of a feature stands for a random number, its *shuffled value*. The
feature is then split at a random threshold, as a numeric one is. That divides the node's categories
into two random sets, and also gives a side to those that have no rows there. If all of those went
with the missing values, a forest's error would be up to 15% higher.

    category          a     b     c     d
    in the node       yes   yes   no    yes
    shuffled value    71    12    40    55      A threshold of 48 is drawn between 12 and 71.
    side              right left  left  right
"""

import numpy as np

from gpuforest.backends.cpu.split.random_thresholds import RandomSplit, draw_split, feature_hash
from gpuforest.backends.cpu.split.workspace import Node
from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.constants import CATEGORY_WORDS, MISSING_BIN
from gpuforest.core.intrinsics import Pointer, as_int
from gpuforest.core.jit import inlined, inner


@inlined
def _shuffled_value(bits: np.uint64, bin: int) -> int:
    """Return the number that a category stands for, given its feature's random bits in a node.

    It ends in a byte for the bin, so that no two tie, and has 24 bits, so that float32 holds it.
    """
    return as_int(hashed(bits, bin)) >> 40 & 0xFFFF00 | bin


@inlined
def draw_category_split(node: Node, feature: int, bins: Pointer[int]) -> RandomSplit:
    """Return a categorical feature's random split, given the bin of each of the node's rows."""
    bits, low, high = feature_hash(node.key, feature), 2**24, -1
    for i in range(node.rows.n):
        if bins[i] != MISSING_BIN:
            value = _shuffled_value(bits, as_int(bins[i]))
            low, high = min(low, value), max(high, value)
    return draw_split(node.key, feature, np.float64(low), np.float64(high))


@inner
def bin_categories(node: Node, feature: int, local_bins: Pointer[int]) -> None:
    """Replace the category of each of a node's rows, in `local_bins`, by its side of the feature's
    random split: 0 for the left, and 1 for the right."""
    bits, split = feature_hash(node.key, feature), draw_category_split(node, feature, local_bins)
    for i in range(node.rows.n):
        bin = as_int(local_bins[i])
        is_right = _shuffled_value(bits, bin) > split.threshold
        local_bins[i] = not split.missing_left if bin == MISSING_BIN else is_right


@inner
def write_random_mask(
    node: Node, feature: int, width: int, threshold: float, missing_left: int
) -> None:
    """Write a random split's category mask to `node.category_words`: a bit for each of the
    feature's `width` bins that goes the other way than missing values."""
    mask, bits = node.category_words, feature_hash(node.key, feature)
    for word in range(CATEGORY_WORDS):
        mask[word] = 0
    for bin in range(width):
        is_left = as_int(_shuffled_value(bits, bin) <= threshold)
        mask[bin >> 6] |= (is_left ^ missing_left) << (bin & 63)
