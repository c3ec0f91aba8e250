"""One thread's memory for growing trees on a sparse table.

The arrays are sized for the worst case, since pages that are never touched cost nothing. An
*indicator* is a feature whose stored values are all equal, such as a one-hot column.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split.statistics import WIDE
from gpuforest.backends.growth import Plan
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.records import ENTRY, Entry, dtype_of

# This limits the indicators' class weights to 16 bytes for each stored entry. It changes no result.
_MAX_CLASS_WEIGHTS_PER_STORED = 2


class CachedNode(Protocol):
    """The node whose sums are cached, which is the one that was searched last: see
    parent_sums.py."""

    start: int  # The node's range in the buffer of entries.
    stop: int
    centre: float  # This and the next two are the fixed-point scale of the sums.
    unit: float
    weight_scale: float
    n_stored_in_node: int  # The number of stored entries in the node's rows.
    has_sums: bool  # Whether the sums of the indicators are cached too.
    n_slots: int  # The number of indicators that have sums, which are those that the rows store.


class Indicators(NamedTuple):
    """For each indicator, the statistic of those rows of the cached node that store it.

    Only indicators that some row stores have a *slot*, and the slots in use are the first ones.
    """

    are_cached: bool  # Whether the fit caches these sums at all. If not, the arrays are empty.
    slots: Pointer[int]  # By feature: its slot plus one, or 0 if it has none.
    features: Pointer[int]  # By slot: its feature.
    sums: Pointer[int]  # By slot: the statistic of the rows that store the feature.
    n_classes: int  # 0 unless the criterion needs the weight of each class.
    class_weights: Pointer[int]  # By slot and class: the weight of those rows.


class Listing(NamedTuple):
    """The features that a node is about to search. If they were found by walking the node's rows,
    each also has a *chain*: a linked list of its stored entries in the node."""

    n: Pointer[int]  # One element: the number of features listed.
    features: Pointer[int]
    counts: Pointer[int]  # By feature: the length of its chain. Zero unless it is listed.
    heads: Pointer[int]  # By feature: its first link.
    following: Pointer[int]  # By link: the next link of its chain.
    packed_entries: Pointer[
        int
    ]  # By link: its stored entry, packed as stored_entries.py describes.


class SparseSplitter(NamedTuple):
    """The splitter for a sparse table with one output. The sparse encoder has one as scratch."""

    # By row number: its index in the buffer of entries, or one past every node if the tree's sample
    # lacks the row.
    index_by_row: Pointer[int]
    cached_node: Pointer[CachedNode]  # One element.
    total: Pointer[int]  # The statistic of the cached node.
    indicators: Indicators
    listing: Listing
    packed_entries: Pointer[
        int
    ]  # The current feature's packed stored entries: see stored_entries.py.
    local_bins: Pointer[int]  # The local bin of each of those: see local_bins.py.
    spare: Pointer[Entry]  # Scratch for sorting a leaf's rows by class.


def _new_indicators(table: SparseTable, plan: Plan) -> Indicators:
    """Allocate and return a cache for the sums of all indicators, the sparse features whose stored
    values are all equal. It is empty if caching would not pay.

    The cache costs each node a pass over the stored entries of the rows that have left, and one
    over all indicators in use and their classes. Without it, a search reads the stored entries of
    the drawn columns. So it is used if over an eighth of the features are drawn, and most stored
    entries belong to indicators. Its candidates are thresholds, so none may be categorical.
    """
    n_stored, n_classes = int(table.starts[table.n_features]), plan.n_classes * plan.by_class
    n_indicators = int(np.count_nonzero(table.is_indicator))  # type: ignore[call-overload]
    are_cached = (
        not plan.is_generic
        and not any(table.is_indicator[feature] for feature in plan.rules.categorical_indices)
        and 8 * plan.rules.max_features > table.n_features
        and 2 * table.n_varied_entries < n_stored
        and n_classes * n_indicators <= _MAX_CLASS_WEIGHTS_PER_STORED * n_stored
    )
    n_slots = n_indicators * are_cached
    return Indicators(
        are_cached=are_cached,
        slots=np.zeros(table.n_features * are_cached, np.int32),
        features=np.empty(n_slots, np.int32),
        sums=np.empty(n_slots * len(WIDE), np.int64),
        n_classes=n_classes,
        class_weights=np.empty(n_slots * n_classes, np.int64),
    )


def new_sparse_splitter(table: SparseTable, plan: Plan) -> SparseSplitter:
    """Allocate and return one thread's sparse splitter for this table and plan."""
    n_rows, n_features = table.n_rows, table.n_features
    n_stored, n_entries = int(table.starts[n_features]), min(n_rows, plan.n_draws)
    listing = Listing(
        n=np.zeros(1, np.int64),
        features=np.empty(n_features, np.int32),
        counts=np.zeros(n_features, np.uint32),
        heads=np.empty(n_features, np.uint32),
        following=np.empty(n_stored, np.uint32),
        packed_entries=np.empty(n_stored, np.int64),
    )
    return SparseSplitter(
        index_by_row=np.empty(n_rows, np.uint32),
        cached_node=np.zeros(1, dtype_of(CachedNode)),
        total=np.zeros(len(WIDE), np.int64),
        indicators=_new_indicators(table, plan),
        listing=listing,
        packed_entries=np.empty(n_entries, np.int64),
        local_bins=np.empty(n_entries + 1, np.uint8),
        spare=np.empty(n_entries * bool(plan.n_classes), ENTRY),
    )
