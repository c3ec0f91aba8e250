"""Listing a categorical feature's candidate splits in a node of a tree, and recording the winner.

The candidates come from the ordinary scan of a histogram that categories.py has sorted, so their
tags hold a rank where others hold a bin. Each categorical feature keeps its latest order, by which
a winning rank is turned back into a set of bins.

A large node has a histogram already, which `list_histogram` sorts. A small or sparse one has few
rows and few categories, so it adds them with `add_category`, and `list_added` then visits no other
bin.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.simd import add_to, load, store
from gpuforest.backends.cpu.split.candidates import Candidates, list_bins
from gpuforest.backends.cpu.split.categories import (
    EXACT_ORDER,
    CategoryOrder,
    category_key,
    new_category_order,
    sort_histogram,
    sort_keys,
    write_category_mask,
)
from gpuforest.backends.cpu.split.partition import Boundary, Route, write_internal_node
from gpuforest.backends.cpu.split.statistics import WIDE, Stat, unpacked
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.constants import IS_CATEGORICAL, MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import by_reference, inlined, stage
from gpuforest.core.records import InternalNode, dtype_of

_NUMERIC = -1  # The slot of a feature that is not categorical.


class Ranked(Protocol):
    """What a categorical feature had in the node that searched it last."""

    n: int  # The number of its categories.
    has_missing: bool


@by_reference
class Categorical(NamedTuple):
    """One thread's knowledge of a fit's categorical features, and its scratch for them."""

    slots: Pointer[int]  # By feature: its index among the categorical ones, or _NUMERIC.
    widths: Pointer[int]  # By feature: the number of its bins, the missing one aside.
    ranked: Pointer[Ranked]  # By slot.
    bins: Pointer[int]  # At slot * N_BINS + rank: the bin of that category.
    order: CategoryOrder
    hist: Pointer[int]  # What `add_category` has added, by bin. Zero between uses.
    added: Pointer[int]  # A list of the bins that it has added to, the missing one aside.
    by_rank: Pointer[int]  # The sorted histogram.


def new_categorical(features: tuple[int, ...], table: Table) -> Categorical:
    """Allocate and return one thread's scratch for these categorical features of a table."""
    slots = np.full(table.n_features, _NUMERIC, np.int32)
    slots[list(features)] = np.arange(len(features))
    return Categorical(
        slots,
        table.widths,
        ranked=np.zeros(len(features), dtype_of(Ranked)),
        bins=np.empty(len(features) * N_BINS, np.uint8),
        order=new_category_order(),
        hist=aligned_zeros(N_BINS * len(WIDE)),
        added=np.empty(N_BINS, np.uint8),
        by_rank=aligned_zeros(N_BINS * len(WIDE)),
    )


@inlined
def is_categorical(categorical: Categorical, feature: int) -> bool:
    """Return whether a feature gets categorical splits."""
    return categorical.slots[feature] != _NUMERIC


@inlined
def _order_of(categorical: Categorical, feature: int) -> CategoryOrder:
    """Return the scratch for ordering categories, with the feature's own memory for the result."""
    bins = at(categorical.bins, categorical.slots[feature] * N_BINS)
    return CategoryOrder(bins, categorical.order.keys, categorical.order.ranks)


@inlined
def _list_ranks(
    kind: Stat,
    categorical: Categorical,
    feature: int,
    n_ranks: int,
    tag: int,
    out: Candidates,
    n: int,
) -> int:
    """Append the candidates of the histogram that has just been sorted to the n in `out`, and
    return their new number. A feature that is constant in the node has none."""
    ranked = categorical.ranked[categorical.slots[feature]]
    ranked.n, ranked.has_missing = n_ranks, categorical.by_rank[MISSING_BIN * len(kind)] != 0
    if n_ranks + ranked.has_missing <= 1:
        return n
    return list_bins(kind, categorical.by_rank, n_ranks, tag, out, n)


@stage
def list_histogram(
    kind: Stat,
    categorical: Categorical,
    feature: int,
    hist: Pointer[int],
    width: int,
    tag: int,
    out: Candidates,
) -> int:
    """List a categorical feature's candidate splits from the start of `out`, and return their
    number. Its histogram has `width` bins, and `tag` is that of the split after rank 0."""
    order = _order_of(categorical, feature)
    n_ranks = sort_histogram(unpacked, kind, hist, width, EXACT_ORDER, order, categorical.by_rank)
    return _list_ranks(kind, categorical, feature, n_ranks, tag, out, 0)


@inlined
def add_category(categorical: Categorical, n_added: int, bin: int, stat: Stat) -> int:
    """Add the statistic of some rows to their bin, for `list_added`. Return the new number of
    categories that have been added to, given the number so far."""
    categorical.added[n_added] = bin
    is_new = (categorical.hist[bin * len(stat)] == 0) & (bin != MISSING_BIN)
    add_to(categorical.hist, bin, stat)
    return n_added + is_new


@stage
def list_added(
    kind: Stat,
    categorical: Categorical,
    feature: int,
    n_added: int,
    tag: int,
    out: Candidates,
    n: int,
) -> int:
    """Append a categorical feature's candidate splits to the n in `out`, and return their new
    number. `add_category` must have been given all of the node's rows, which are then forgotten.

    `tag` is that of the split after rank 0.
    """
    hist, order = categorical.hist, _order_of(categorical, feature)
    for j in range(n_added):
        bin = as_int(categorical.added[j])
        own = unpacked(load(kind, hist, bin))
        order.keys[j] = category_key(bin, own.sum, own.weight, 0.0)
    sort_keys(order, n_added)
    for rank in range(n_added):
        store(categorical.by_rank, rank, load(kind, hist, order.bins[rank]))
        store(hist, order.bins[rank], kind)
    store(categorical.by_rank, MISSING_BIN, load(kind, hist, MISSING_BIN))
    store(hist, MISSING_BIN, kind)
    return _list_ranks(kind, categorical, feature, n_added, tag, out, n)


@inlined
def write_categorical_split(
    categorical: Categorical,
    route: Route,
    n_rows: int,
    internal_node: InternalNode,
    mask: Pointer[int],
) -> int:
    """Write the chosen split of a node of `n_rows` rows into its internal node and its category
    `mask`. Return 1 if missing values go left, and else 0."""
    ranked = categorical.ranked[categorical.slots[route.feature]]
    write_internal_node(internal_node, route, Boundary(0.0, ranked.has_missing), n_rows)
    missing_left = as_int(internal_node.test) & 1
    internal_node.test |= IS_CATEGORICAL
    bins = _order_of(categorical, route.feature).bins
    write_category_mask(bins, ranked.n, route.bin, missing_left, mask)
    return missing_left
