"""Binning a matrix: a sample of the rows proposes edges, and a pass over all rows checks them.

The steps here are the same for every back end, whose `Binner` supplies the loops.

A feature with so few values in the sample that each gets a bin is *watched*. The pass lists its
*strays*: the values that the sample missed. If there are any, the feature gets new edges and is
binned again, so that rare values have bins too.

Rows of weight zero shape no bin: the edges, and the bins' min and max, are those of the table
without them. The sample leaves them out, and the pass bins each as a copy of a sampled row. No tree
reads their bins.

A categorical feature with more categories than bins is binned again: see categories.py.
"""

import operator
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning.categories import Pooling, choose_pooling
from gpuforest.backends.binning.edges import (
    Distinct,
    choose_edges,
    distinct,
    distinct_columns,
    write_edges,
)
from gpuforest.backends.binning.float32_collisions import collides_in_float32
from gpuforest.backends.protocol import Table, is_wide
from gpuforest.backends.sampling.random_choices import hashes
from gpuforest.core.arrays import Features, Flags, Floats, Integers, Rows
from gpuforest.core.constants import MISSING_BIN, N_BINS, SMALL_NODE
from gpuforest.core.threads import run_all
from gpuforest.model.pools import pools_of

SAMPLE_ROWS = 20_000
NO_BIN_LIMITS = np.empty(
    (0, N_BINS)
)  # The `low` and `high` of a table that keeps nothing for each bin.
OWN_VALUES: Rows = np.empty(0, np.uint32)  # The `sources` of rows that are all binned as they are.
_GROUP = 16  # Columns sampled together: a cache line of float32.
_GROUP_ROWS = 2048  # With fewer rows, a group has more columns.
Bins = TypeVar("Bins")


class Binned(NamedTuple):
    """What a pass over all rows found. Features are indexed as in the list that the pass got."""

    # Each bin's min, as [index][bin]. It is inf if the bin is empty, and 0 for the missing bin if
    # that is not empty.
    low: Floats
    high: Floats  # Each bin's max, likewise, with -inf for an empty bin.
    stray_feature_indices: Features  # The index of each stray's feature.
    strays: Floats  # The values of watched features that equal none of their edges.


class Binner(Protocol[Bins]):
    """A back end's loops over one matrix."""

    n_rows: int
    n_features: int
    n_threads: int  # How many threads may call `distinct` and `fill_pooled_bins` at once.

    @property
    def values(self) -> object: ...

    def sample(self, rows: Integers, start: int, stop: int) -> np.ndarray:
        """Return features start to stop of these rows on the host, as (n_features, n_rows)."""

    def new_bins(self) -> Bins:
        """Return uninitialized memory for a byte per value, row by row."""

    def fill_bins(
        self, bins: Bins, features: Features, edges: Floats, watch: NDArray[np.uint8], sources: Rows
    ) -> Binned:
        """Write the listed features' bins, and return each bin's min and max, and the strays.

        A stray is a value that equals none of its feature's edges. `watch` tells for each feature
        whether to list them. `edges` has N_BINS for each feature, padded with NaN. Row i is binned
        by the values of row sources[i], or by its own if `sources` is empty.
        """

    def distinct(self, feature: int, has_weight: Flags | None = None) -> tuple[Floats, Integers]:
        """Return a whole column's distinct values, ascending and without NaN, and their counts.

        Only the rows in `has_weight` count, or all if it is None.
        """

    def fill_pooled_bins(self, bins: Bins, feature: int, pooling: Pooling) -> None:
        """Write a categorical feature's bins, of one byte or four as `bins` has them.

        A value that is not missing and has no bin of its own gets the pool's.
        """

    def new_wide_bins(self) -> Bins:
        """Return uninitialized memory for a uint32 bin number for each value of the matrix.

        It is laid out feature by feature, on the back end's device, for `fill_wide_bins` to fill.
        """

    def fill_wide_bins(self, bins: Bins, feature: int, edges: Floats) -> None:
        """Write one feature's four-byte bins for these edges."""


class RowSample(NamedTuple):
    """The rows whose values propose the edges."""

    rows: Integers
    population: int  # The number of rows that they stand for: those of positive weight.


def sample_rows(n_rows: int, has_weight: Flags | None) -> RowSample:
    """Return at most SAMPLE_ROWS of the rows that have weight. `has_weight` is None if all do.

    One row is taken from each of that many equal ranges. Its offset is random, since a fixed step
    could coincide with a period in the data.
    """
    n = n_rows if has_weight is None else int(np.count_nonzero(has_weight))
    picks = np.arange(min(n, SAMPLE_ROWS))
    if n > SAMPLE_ROWS:
        jitter = (hashes(0, 0, SAMPLE_ROWS) % np.uint64(n // SAMPLE_ROWS)).astype(np.int64)
        picks = picks * n // SAMPLE_ROWS + jitter
    return RowSample(picks if has_weight is None else np.flatnonzero(has_weight)[picks], n)


def _sources(sample: RowSample, has_weight: Flags | None) -> Rows:
    """Return for each row the row by whose values it is binned, or OWN_VALUES if all have weight.

    A row without weight takes the values of a sampled row, so that it brings no new value to any
    bin. OWN_VALUES is an empty array.
    """
    if has_weight is None:
        return OWN_VALUES
    sources = np.arange(len(has_weight), dtype=np.uint32)
    sources[~has_weight] = sample.rows[0]
    return sources


def quantize(
    binner: Binner,
    max_bins: int | None,
    n_threads: int,
    has_weight: Flags | None = None,
    categorical: tuple[int, ...] = (),
) -> Table:
    """Bin the binner's matrix into at most `max_bins` bins for each feature, and return the table.

    Only the rows in `has_weight` shape the bins, or all rows if it is None. The edges of one-byte
    bins come from a sample of the rows. A feature with a bin for each sampled value is *watched*:
    if the other rows hold *strays*, values that the sample missed, it is binned again with those.
    The rare categories of the `categorical` features are pooled.
    """
    if is_wide(max_bins):
        # Only the split finder has wide bins, and its weights come later.
        assert has_weight is None
        return _quantize_wide(binner, max_bins, n_threads, frozenset(categorical))
    assert max_bins is not None
    n_rows, features = binner.n_rows, np.arange(binner.n_features, dtype=np.int32)
    sample = sample_rows(n_rows, has_weight)
    edges, watched, float32_collisions = _propose(binner, sample, max_bins, n_threads)
    watch = np.zeros(len(features), np.uint8)
    watch[list(watched)] = 1
    bins, sources = binner.new_bins(), _sources(sample, has_weight)
    low, high, stray_features, strays = binner.fill_bins(bins, features, edges, watch, sources)
    if len(strays):
        order = np.argsort(stray_features)
        again, starts = np.unique(stray_features[order], return_index=True)
        for feature, found in zip(again, np.split(strays[order], starts[1:]), strict=True):
            values = choose_edges(
                *_with_strays(*watched[feature], distinct(found), sample.population), max_bins
            )
            edges[feature] = np.nan
            edges[feature, : len(values)] = values
        unwatched = np.zeros(len(again), np.uint8)
        low[again], high[again], _, _ = binner.fill_bins(
            bins, again, edges[again], unwatched, sources
        )
    crowded = [feature for feature in categorical if (low[feature] < high[feature]).any()]
    pools = {}
    for feature, pooling in _pool(binner, bins, crowded, max_bins, has_weight).items():
        low[feature, :max_bins] = high[feature, :max_bins] = pooling.by_bin
        pools[feature] = pooling.pool
    is_used = (low <= high)[:, :MISSING_BIN]
    widths = (is_used * np.arange(1, N_BINS, dtype=np.uint8)).max(axis=1).astype(np.int64)
    table = Table(binner.values, bins, n_rows, False, low, high, widths)
    return table._replace(float32_collisions=frozenset(float32_collisions), pools=pools_of(pools))


def _pool(
    binner: Binner[Bins], bins: Bins, features: list[int], max_bins: int, has_weight: Flags | None
) -> dict[int, Pooling]:
    """Write the bins of features that have over `max_bins` categories, and return their poolings.

    Rare categories are told from frequent ones by all the rows in `has_weight`, not by a sample.
    """

    def pool(feature: int) -> Pooling | None:
        """Write one feature's bins, and return its pooling. It is None if X has just changed."""
        if pooling := choose_pooling(*binner.distinct(feature, has_weight), max_bins):
            binner.fill_pooled_bins(bins, feature, pooling)
        return pooling

    poolings = run_all(pool, zip(features), binner.n_threads) if features else []
    return {feature: own for feature, own in zip(features, poolings, strict=True) if own}


def is_short(shape: tuple[int, ...]) -> bool:
    """Return whether a matrix of this shape has so few rows and so many features as to go unbinned.

    Every node is then small, and so needs no bins. Binning all the features could cost more than
    the trees, which draw few of them.
    """
    return shape[0] <= SMALL_NODE and shape[1] > N_BINS


def without_bins(
    binner: Binner, is_double: bool, n_threads: int, has_weight: Flags | None
) -> Table:
    """Return a table that has values but no bins, for random splits or a short matrix.

    A short matrix has few rows and many features: see `is_short`. Any other of float64 lists its
    float32 collisions, the features of which float32 would merge many distinct values. For a short
    one, `float32_collisions_among` finds them.
    """
    n_rows, n_features, float32_collisions = binner.n_rows, binner.n_features, frozenset[int]()
    if is_double and not is_short((n_rows, n_features)):
        sample = sample_rows(n_rows, has_weight)
        # The proposed edges go unused.
        float32_collisions = frozenset(_propose(binner, sample, 2, n_threads).float32_collisions)
    bins, widths = np.empty((0, n_features), np.uint8), np.zeros(n_features, np.int64)
    return Table(
        binner.values, bins, n_rows, False, NO_BIN_LIMITS, NO_BIN_LIMITS, widths, float32_collisions
    )


def float32_collisions_among(
    table: Table, features: Features, has_weight: Flags | None
) -> frozenset[int]:
    """Return those of the features of which float32 would merge many distinct values.

    A table with bins knows them already. For one without, they are found from its values.
    """
    if table.is_sparse or len(table.low):
        return table.float32_collisions.intersection(features.tolist())
    rows = slice(None) if has_weight is None else has_weight
    ranked = np.sort(table.values[:, features][rows], axis=0)
    with np.errstate(over="ignore", under="ignore"):
        narrow = ranked.astype(np.float32)
    has_float32_collision = ((narrow[1:] == narrow[:-1]) & (ranked[1:] != ranked[:-1])).any(axis=0)
    return frozenset(
        feature
        for feature in features[has_float32_collision].tolist()
        if collides_in_float32(*distinct(table.values[rows, feature])[:2], 1.0)
    )


class _Proposal(NamedTuple):
    """What a sample of the rows says about each feature."""

    edges: Floats  # [feature][N_BINS], padded with NaN.
    # For each watched feature, the sample's distinct values and their counts.
    watched: dict[int, tuple[Floats, Integers]]
    float32_collisions: set[int]


def _propose(binner: Binner, sample: RowSample, max_bins: int, n_threads: int) -> _Proposal:
    """Return the bin edges that a sample of the rows gives each feature, and what else it shows.

    That is the features of which float32 would merge many values, and the *watched* features, for
    which the rows outside the sample are to be checked. A feature is watched if it has at most
    `max_bins` sampled values. Each of those is then an edge, so that any other value stands out.
    """
    (rows, n_rows), n_features = sample, binner.n_features
    proposal = _Proposal(np.full((n_features, N_BINS), np.nan), {}, set())

    def propose(start: int, stop: int) -> None:
        """Fill in `proposal` for the features from `start` to `stop`, from the sampled rows."""
        found = distinct_columns(binner.sample(rows, start, stop))
        write_edges(found.values, found.counts, found.sizes, max_bins, proposal.edges[start:stop])
        for index in np.flatnonzero(found.has_float32_collision).tolist():
            if collides_in_float32(*found.column(index)[:2], len(rows) / n_rows):
                proposal.float32_collisions.add(start + index)
        for index in np.flatnonzero((found.sizes <= max_bins) & (n_rows > SAMPLE_ROWS)).tolist():
            values, counts, _ = found.column(index)
            proposal.watched[start + index] = values.copy(), counts.copy()
            proposal.edges[start + index, : len(values)] = values

    size = _GROUP * max(1, _GROUP_ROWS // len(rows))
    groups = [(start, min(start + size, n_features)) for start in range(0, n_features, size)]
    run_all(propose, groups, n_threads if len(rows) * n_features > 200_000 else 1)
    return proposal


def _with_strays(
    values: Floats, counts: Integers, strays: Distinct, n_rows: int
) -> tuple[Floats, Integers]:
    """Return a feature's sampled values merged with its strays, ascending, and their counts.

    The strays are the values that the sample missed, counted in all `n_rows` rows. The sample's
    counts are scaled up to that many rows.
    """
    values = np.concatenate([values, strays.values])
    order = np.argsort(values)
    return values[order], np.concatenate([counts * n_rows // SAMPLE_ROWS, strays.counts])[order]


def edges_of_column(
    sample: Distinct, whole: Distinct, n_rows: int, max_bins: int
) -> tuple[Floats, bool]:
    """Return the edges that `quantize` would give a column, and whether it collides in float32.

    `sample` has the distinct values of the sampled rows, and `whole` those of all `n_rows` rows.
    """
    values, counts, has_float32_collision = sample
    merges = has_float32_collision and collides_in_float32(
        values, counts, min(n_rows, SAMPLE_ROWS) / n_rows
    )
    if len(values) <= max_bins and len(values) < len(whole.values):
        is_stray = ~np.isin(whole.values, values)
        strays = Distinct(whole.values[is_stray], whole.counts[is_stray], False)
        values, counts = _with_strays(values, counts, strays, n_rows)
    return choose_edges(values, counts, max_bins), merges


def _quantize_wide(
    binner: Binner[Bins], max_bins: int | None, n_threads: int, categorical: frozenset[int]
) -> Table:
    """Return a table with four-byte bins, whose edges come from all rows and not a sample."""
    bins, pools = binner.new_wide_bins(), {}

    def column(feature: int) -> tuple[Floats, Floats]:
        """Bin one feature, and return the least and the greatest value in each of its bins."""
        values, counts = binner.distinct(feature)
        if feature in categorical and (pooling := choose_pooling(values, counts, max_bins)):
            binner.fill_pooled_bins(bins, feature, pooling)
            pools[feature] = pooling.pool
            return pooling.by_bin, pooling.by_bin
        edges = choose_edges(values, counts, max_bins)
        low = high = values
        if len(edges) + 1 < len(values):
            stops = np.searchsorted(values, edges, side="right")
            low, high = values[np.append(0, stops)], values[np.append(stops, len(values)) - 1]
        binner.fill_wide_bins(bins, feature, edges)
        return low, high

    tasks = [(feature,) for feature in range(binner.n_features)]
    lows, highs = zip(*run_all(column, tasks, n_threads), strict=True)
    low = np.concatenate(lows)
    high = low if all(map(operator.is_, lows, highs)) else np.concatenate(highs)
    widths = np.array([len(ends) for ends in lows])
    return Table(binner.values, bins, binner.n_rows, True, low, high, widths, pools=pools_of(pools))
