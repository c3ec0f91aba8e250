"""The records that the generic splitter gets from its encoders, and the steps that they share."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.data.matrix import Bins, ordered
from gpuforest.backends.cpu.split.partition import Cursor, Route, goes_left, move_rows
from gpuforest.backends.cpu.split.random_thresholds import feature_hash
from gpuforest.backends.cpu.split.statistics import RowSet, moments_of, weight_of
from gpuforest.backends.cpu.split.workspace import Node
from gpuforest.backends.cpu.splitters.generic.categories import rank_categories
from gpuforest.backends.cpu.splitters.generic.scratch import LocalBinSearch
from gpuforest.backends.sampling.bootstrap import hashed
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.intrinsics import Pointer, as_int, high_product, word_at
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import Entry

NOT_SCORED = NONE_MISSING = -1


class EncodedFeature(NamedTuple):
    """A feature that is ready for the scorer."""

    feature: int
    position: int  # Its position in the node's draw.
    slot: int  # The index of its local bins and histogram, or NOT_SCORED if it need not be scored.
    has_all_rows: bool  # Whether the slot has a local bin for every row.


class Located(NamedTuple):
    """The winning split, translated from local bins back into the table's values."""

    threshold: float  # 0 for a categorical split.
    missing_bin: int  # The local bin of the rows that lack the feature, or NONE_MISSING.
    categories: Bins  # For a categorical split: a column that has the category of each row.


class _BestBinsReader(NamedTuple):
    """The state of a partition that tells each row's side from the best feature's local bins."""

    route: Route
    bins: Pointer[int]
    word: int  # The bins that have been read ahead, the next one in the low byte.


@inner
def bin_categories(
    bin_search: LocalBinSearch, node: Node, feature: int, local_bins: Pointer[int]
) -> None:
    """Replace the category of each of a node's rows, in `local_bins`, by a number such that a
    threshold on the numbers is a categorical split.

    That is the category's rank in the order of mean targets. For a random split, the categories are
    shuffled instead and divided at a random point, and the number is 0 on the left and 1 on the
    right. Missing values then take a random side, or the right if there is only one category.
    """
    rows, bits = node.rows, feature_hash(node.key, feature)
    (categories, keys, local_bin_of, weights, sums), n = bin_search.categories, 0
    for i in range(rows.n):
        own = moments_of(rows.entries[i].y, weight_of(rows.weights, rows.entries[i]), rows.scale)
        categories[n] = category = as_int(local_bins[i])
        n += (weights[category] == 0) & (category != MISSING_BIN)
        weights[category], sums[category] = weights[category] + own.weight, sums[category] + own.sum
    for j in range(n):
        mean = np.float64(sums[categories[j]]) / np.float64(weights[categories[j]])
        keys[j] = as_int(hashed(bits, categories[j])) if bin_search.is_random else ordered(mean)
        weights[categories[j]] = sums[categories[j]] = 0
    weights[MISSING_BIN] = sums[MISSING_BIN] = 0
    rank_categories(bin_search.categories, n)
    if bin_search.is_random:
        n_left = 1 + high_product(bits, np.uint64(max(n - 1, 0)))
        for j in range(n):
            local_bin_of[categories[j]] = as_int(local_bin_of[categories[j]] >= n_left)
        local_bin_of[MISSING_BIN] = 1 - as_int(n > 1) * (as_int(bits) & 1)
    for i in range(rows.n):
        local_bins[i] = local_bin_of[local_bins[i]]


@inlined
def random_missing_bin(sign: int, missing_left: int) -> int:
    """Return the bin of missing values under a random split, whose two sides are its bins.

    They join their drawn side, which is bin 0 for the left and 1 for the right. But if the feature
    has a monotonic `sign` they keep MISSING_BIN, so that the scorer tries them on each side and
    alone.
    """
    return MISSING_BIN if sign else 1 - missing_left


@inlined
def _read_best_bin(reader: _BestBinsReader, i: int) -> tuple[bool, _BestBinsReader]:
    """Return whether row i goes left, by its bin of the best feature, and the next row's reader.

    Eight bins are loaded at once, or each load would wait for the store of the row before it.
    """
    route, bins, word = reader
    if i & 7 == 0:
        word = word_at(bins, i)
    return goes_left(route, word & 0xFF), _BestBinsReader(route, bins, word >> 8)


@inlined
def move_by_best_bins(
    bin_search: LocalBinSearch,
    rows: RowSet,
    route: Route,
    to: Pointer[Entry],
    ids: Pointer[int] | None,
    to_ids: Pointer[int] | None,
) -> None:
    """Copy rows to their sides of a split in `to`, and their `ids`, if any, to `to_ids`.

    Each row's side follows from its bin of the winning feature, saved in `bin_search.best_bins`.
    """
    reader, cursor = _BestBinsReader(route, bin_search.best_bins, 0), Cursor(0, route.n_left, 1)
    move_rows(_read_best_bin, reader, rows.n, rows.entries, to, cursor, ids, to_ids)
