"""Putting a feature's categories in order, so that the ordinary scan finds its best categorical
split. CUDA twin: kernels/split/categories.cuh.

Of all ways to divide categories in two, the best sends those with the lowest mean targets to one
side (Fisher, 1958). That holds for squared error, Poisson deviance, two classes and Newton's gain,
whose "mean" is a sum of gradients over a sum of hessians. So each category gets a *rank* by its
mean, and the histogram is scanned by rank as any other is by bin. With (rows, sum) for each bin:

    bin                 0        1        2        3        missing
    histogram         (2, 16)  (0, 0)   (2, 4)   (1, 5)     (1, 9)
    rank                2        -        0        1
    sorted histogram  (2, 4)   (1, 5)   (2, 16)             (1, 9)

The split after rank 1, with missing values on the right, is {2, 3} against the rest. It is kept as
a *category mask*, which has a bit for each bin that goes the other way than missing values do: here
1100 in binary. A category with no rank, such as 1, thus goes with the missing values.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import ordered
from gpuforest.backends.cpu.simd import count_smaller, load, plus, store
from gpuforest.core.constants import CATEGORY_WORDS, MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int
from gpuforest.core.jit import inlined, inner

_RANKED_AT_ONCE = 32  # By `count_smaller`.
_SIGN_BIT = -(2**63)


class CategoryRules(NamedTuple):
    """How categories are ordered. A booster's guards against overfitting are zero for an exact
    search."""

    smoothing: float  # Is added to each category's weight, in the fixed-point units of that weight.
    min_rows: int  # A category with fewer rows gets no rank, and counts as missing.


EXACT_ORDER = CategoryRules(0.0, 0)


class CategoryOrder(NamedTuple):
    """The categories of one feature in one node, in order."""

    # By rank: the category's bin. Whoever keeps a copy of these bytes can make its mask later.
    bins: Pointer[int]
    keys: Pointer[int]  # Scratch: the categories' sort keys, in any order.
    ranks: Pointer[int]  # Scratch: the rank of each of `keys`.


def new_category_order() -> CategoryOrder:
    """Allocate and return one thread's scratch for ordering categories."""
    return CategoryOrder(
        np.zeros(N_BINS, np.uint8), np.zeros(N_BINS, np.int64), np.zeros(N_BINS, np.uint8)
    )


@inlined
def category_key(bin: int, sum: int, weight: int, smoothing: float) -> int:
    """Return the word by which a category is sorted, as an unsigned integer: its smoothed mean,
    with the bin in place of the last eight bits, so that no two categories tie.

    A category with no weight goes to the end that the sign of its sum points to.
    """
    divisor = np.float64(weight) + smoothing
    mean = np.float64(sum) / divisor if divisor > 0 else np.float64(sum) * 2.0**64
    return (ordered(mean) ^ _SIGN_BIT) & -N_BINS | bin


@inner
def sort_keys(order: CategoryOrder, n: int) -> None:
    """Fill `order.bins` from the first n of `order.keys`. Those are sorted as unsigned integers,
    and the last byte of each is its bin."""
    for start in range(0, n, _RANKED_AT_ONCE):
        count_smaller(order.keys, n, start, order.ranks)
    for i in range(n):
        order.bins[order.ranks[i]] = order.keys[i] & MISSING_BIN


@inlined
def sort_histogram(
    unpack: Callable[[Any], Any],
    kind: tuple[int, ...],
    hist: Pointer[int],
    width: int,
    rules: CategoryRules,
    order: CategoryOrder,
    by_rank: Pointer[int],
) -> int:
    """Order the categories in the first `width` bins of `hist`, and return how many got a rank.

    `by_rank`, which must not be `hist`, becomes a histogram with that many bins. Its missing bin
    has the missing values and the categories that are too rare. Its other bins are not written.

    `kind` is an all-zero tuple of the words that a bin holds. `unpack`, such as `unpacked`, turns
    those words into a named tuple that has `n_rows`, `sum` and `weight`.
    """
    n, missing = 0, load(kind, hist, MISSING_BIN)
    for bin in range(width):
        stat = load(kind, hist, bin)
        own = unpack(stat)
        if own.n_rows >= max(rules.min_rows, 1):
            order.keys[n] = category_key(bin, own.sum, own.weight, rules.smoothing)
            n += 1
        else:
            missing = plus(missing, stat)
    sort_keys(order, n)
    for rank in range(n):
        store(by_rank, rank, load(kind, hist, order.bins[rank]))
    store(by_rank, MISSING_BIN, missing)
    return n


@inlined
def side_of_missing(has_missing: bool, missing_left: int, n_left: int, n_rows: int) -> int:
    """Return 1 if a chosen split sends missing values left, and else 0.

    `missing_left` is the candidate's own side for them. It counts only if the node `has_missing`
    values or rare categories. Otherwise they go to the child with more rows, or right on a tie.
    """
    return missing_left if has_missing else as_int(2 * n_left > n_rows)


@inlined
def write_category_mask(
    bins: Pointer[int], n: int, last_left: int, missing_left: int, mask: Pointer[int]
) -> None:
    """Write the CATEGORY_WORDS words of a split's `mask`: a bit for each bin that goes the other
    way than missing values do.

    `bins` has the n categories by rank, of which those up to the rank `last_left` go left.
    `missing_left` is what `side_of_missing` returns.
    """
    for word in range(CATEGORY_WORDS):
        mask[word] = 0
    start, stop = (last_left + 1, n) if missing_left else (0, last_left + 1)
    for rank in range(start, stop):
        bin = as_int(bins[rank])
        mask[bin >> 6] |= 1 << (bin & 63)


@inlined
def mask_sends_left(mask: Pointer[int], missing_left: int, bin: int) -> bool:
    """Return whether a categorical split sends a bin, which may be the missing one, to the left."""
    return mask[bin >> 6] >> (bin & 63) & 1 != missing_left
