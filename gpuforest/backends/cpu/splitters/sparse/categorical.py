"""The sparse splitter's steps for a categorical feature.

Zero is a category like any other, whose statistic is what the stored entries leave of the node's.
All steps work on the stored entries that `gather` has just put into the scratch.
"""

import numpy as np

from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.simd import minus
from gpuforest.backends.cpu.split.categories import mask_sends_left
from gpuforest.backends.cpu.split.category_candidates import (
    Categorical,
    add_category,
    list_added,
    write_categorical_split,
)
from gpuforest.backends.cpu.split.partition import Route
from gpuforest.backends.cpu.split.random_thresholds import draw_split, feature_hash, shuffled_value
from gpuforest.backends.cpu.split.statistics import RowSet, Stat, stat_of
from gpuforest.backends.cpu.split.workspace import Growth, Node, Workspace
from gpuforest.backends.cpu.splitters.sparse.local_bins import (
    NO_ZEROS,
    StoredBinning,
    take_table_bins,
)
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseSplitter
from gpuforest.backends.cpu.splitters.sparse.stored_entries import entry_number_of, index_of
from gpuforest.core.intrinsics import as_int
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import InternalNode


@inlined
def list_stored_categories(
    growth: Growth,
    work: Workspace[SparseSplitter],
    categorical: Categorical,
    rows: RowSet,
    total: Stat,
    feature: int,
    n_gathered: int,
    tag: int,
    n: int,
) -> int:
    """Append a categorical feature's candidate splits to the n listed so far, and return their new
    number. `total` is the node's statistic, and `tag` is that of the split after rank 0."""
    kind, table, zeros, n_added = growth.kind, growth.table, total, 0
    for j in range(n_gathered):
        entry = work.splitter.packed_entries[j]
        bin, stat = as_int(table.bins[entry_number_of(entry)]), stat_of(kind, rows, index_of(entry))
        n_added, zeros = add_category(categorical, n_added, bin, stat), minus(zeros, stat)
    if n_gathered < rows.n:
        n_added = add_category(categorical, n_added, as_int(table.zero_bins[feature]), zeros)
    return list_added(kind, categorical, feature, n_added, tag, work.candidates, n)


@inlined
def bin_by_side(
    table: SparseTable,
    scratch: SparseSplitter,
    categorical: Categorical,
    node: Node,
    route: Route,
    n_gathered: int,
    internal_node: InternalNode,
) -> StoredBinning:
    """Write the chosen categorical split into the tree, and give each stored entry the local bin 0
    if it goes left, or 1 if it goes right. Return a summary, with the same for the zeros."""
    mask, zero_bin = node.category_words, as_int(table.zero_bins[route.feature])
    missing_left = write_categorical_split(categorical, route, node.rows.n, internal_node, mask)
    for j in range(n_gathered):
        bin = as_int(table.bins[entry_number_of(scratch.packed_entries[j])])
        scratch.local_bins[j] = not mask_sends_left(mask, missing_left, bin)
    zero = as_int(not mask_sends_left(mask, missing_left, zero_bin))
    return StoredBinning(n_gathered, n_gathered, zero, False, 0.0, 0)


@inner
def bin_for_random_set(
    table: SparseTable, scratch: SparseSplitter, node: Node, feature: int, n: int
) -> StoredBinning:
    """Draw a categorical feature's random split, and give each of its n stored entries the local
    bin 0 if it goes left, 1 if it goes right, or MISSING_BIN.

    The entries are rearranged so that those bins ascend. Return a summary, with the zeros' bin, the
    threshold among shuffled values and the side of missing values.
    """
    bins = take_table_bins(table, scratch, feature, n, n < node.rows.n)
    bits, entries = feature_hash(node.key, feature), scratch.packed_entries
    of_zeros = shuffled_value(bits, bins.zero)
    low, high = (np.inf, -np.inf) if bins.zero == NO_ZEROS else (of_zeros, of_zeros)
    for j in range(bins.n_present):
        value = shuffled_value(bits, as_int(scratch.local_bins[j]))
        low, high = min(low, value), max(high, value)
    (threshold, missing_left), n_left = draw_split(node.key, feature, low, high), 0
    for j in range(bins.n_present):
        if shuffled_value(bits, as_int(scratch.local_bins[j])) <= threshold:
            entries[j], entries[n_left] = entries[n_left], entries[j]
            n_left += 1
    for j in range(bins.n_present):
        scratch.local_bins[j] = j >= n_left
    zero = NO_ZEROS if bins.zero == NO_ZEROS else as_int(of_zeros > threshold)
    return StoredBinning(n, bins.n_present, zero, False, threshold, as_int(missing_left))
