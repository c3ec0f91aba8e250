"""What the generic splitter and its two encoders tell each other, and what the encoders share."""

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

NO_SLOT = NONE_MISSING = -1


class Encoded(NamedTuple):
    """A feature that is ready for the scorer."""

    feature: int
    position: int  # In the node's draw.
    slot: int  # Of its local bins and histogram, or NO_SLOT if it need not be scored.
    has_all_rows: bool  # Whether the slot has a local bin for every row.


class Located(NamedTuple):
    """What the table says of the winning split."""

    threshold: float  # 0 for a categorical split.
    missing_bin: int  # The local bin of the rows that lack the feature, or NONE_MISSING.
    categories: Bins  # For a categorical split: a column that has the category of each row.


class _KeptReader(NamedTuple):
    """Reads the sides of a node's rows from their local bins."""

    route: Route
    bins: Pointer[int]
    word: int  # The bins that have been read ahead.


@inner
def code_categories(coded: LocalBinSearch, node: Node, feature: int, codes: Pointer[int]) -> None:
    """Replace the categories in `codes` by their ranks in the order of their means, or for a
    random split, by their sides."""
    rows, bits = node.rows, feature_hash(node.key, feature)
    (bins, keys, code_of, weights, sums), n = coded.categories, 0
    for i in range(rows.n):
        own = moments_of(rows.entries[i].y, weight_of(rows.weights, rows.entries[i]), rows.scale)
        bins[n] = bin = as_int(codes[i])
        n += (weights[bin] == 0) & (bin != MISSING_BIN)
        weights[bin], sums[bin] = weights[bin] + own.weight, sums[bin] + own.sum
    for j in range(n):
        mean = np.float64(sums[bins[j]]) / np.float64(weights[bins[j]])
        keys[j] = as_int(hashed(bits, bins[j])) if coded.is_random else ordered(mean)
        weights[bins[j]] = sums[bins[j]] = 0
    weights[MISSING_BIN] = sums[MISSING_BIN] = 0
    rank_categories(coded.categories, n)
    if coded.is_random:
        n_left = 1 + high_product(bits, np.uint64(max(n - 1, 0)))
        for j in range(n):
            code_of[bins[j]] = as_int(code_of[bins[j]] >= n_left)
        code_of[MISSING_BIN] = 1 - as_int(n > 1) * (as_int(bits) & 1)
    for i in range(rows.n):
        codes[i] = code_of[codes[i]]


@inlined
def random_missing_bin(sign: int, missing_left: int) -> int:
    """Return the local bin of missing values under a random split. They join their drawn side,
    but if the feature has a monotonic `sign` they keep their own bin, and each place is tried."""
    return MISSING_BIN if sign else 1 - missing_left


@inlined
def _read_kept(reader: _KeptReader, i: int) -> tuple[bool, _KeptReader]:
    """Eight bins are read at once, or each would wait for the new index of the row before it."""
    route, bins, word = reader
    if i & 7 == 0:
        word = word_at(bins, i)
    return goes_left(route, word & 0xFF), _KeptReader(route, bins, word >> 8)


@inlined
def move_by_kept(
    coded: LocalBinSearch,
    rows: RowSet,
    route: Route,
    to: Pointer[Entry],
    ids: Pointer[int] | None,
    to_ids: Pointer[int] | None,
) -> None:
    """Move rows, and their ids if any, by the kept local bins of the best feature."""
    reader, cursor = _KeptReader(route, coded.kept, 0), Cursor(0, route.n_left, 1)
    move_rows(_read_kept, reader, rows.n, rows.entries, to, cursor, ids, to_ids)
