"""The records that the generic splitter gets from its encoders, and the steps that they share."""

from typing import NamedTuple

from gpuforest.backends.cpu.split.partition import Cursor, Route, goes_left, move_rows
from gpuforest.backends.cpu.split.statistics import RowSet
from gpuforest.backends.cpu.splitters.generic.scratch import LocalBinSearch
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.intrinsics import Pointer, word_at
from gpuforest.core.jit import inlined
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

    threshold: float  # For a categorical split, it lies among shuffled values: see categories.py.
    missing_bin: int  # The local bin of the rows that lack the feature, or NONE_MISSING.


class _BestBinsReader(NamedTuple):
    """The state of a partition that tells each row's side from the best feature's local bins."""

    route: Route
    bins: Pointer[int]
    word: int  # The bins that have been read ahead, the next one in the low byte.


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
    reader, cursor = _BestBinsReader(route, bin_search.best_bins, 0), Cursor(0, route.n_left)
    move_rows(_read_best_bin, reader, rows.n, rows.entries, to, cursor, ids, to_ids)
