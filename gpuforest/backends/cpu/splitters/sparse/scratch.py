"""One thread's memory for growing trees on a sparse table. Pages that stay unused cost nothing."""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split.statistics import WIDE
from gpuforest.backends.growth import Plan
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.records import ENTRY, Entry, dtype_of

# This bounds the indicators' class weights to 16 bytes for each stored value. It changes no result.
_MAX_CLASSES_PER_CELL = 2


class Focus(Protocol):
    """The rows whose sums are at hand: see parent_sums.py."""

    start: int
    stop: int
    centre: float
    unit: float
    weight_scale: float
    n_cells: int
    has_sums: bool  # Of the indicators.
    n_slots: int


class Indicators(NamedTuple):
    """For each indicator that a row of the focus stores, the statistic of such rows."""

    are_kept: bool
    slots: Pointer[int]  # By feature: its slot plus one, or 0.
    features: Pointer[int]  # This and the next go by slot.
    sums: Pointer[int]
    n_classes: int  # 0 unless the criterion needs the weight of each class.
    class_weights: Pointer[int]  # By slot and class.


class Listing(NamedTuple):
    """Features to search. If they were found row by row, each has a *chain* of its members."""

    n: Pointer[int]  # One.
    features: Pointer[int]
    counts: Pointer[int]  # By feature: the length of its chain. Zero unless it is listed.
    heads: Pointer[int]  # By feature: its first link.
    following: Pointer[int]  # This and the next go by link.
    members: Pointer[int]


class SparseRoom(NamedTuple):
    """The splitter for a sparse table with one output. The sparse encoder has one as scratch."""

    places: Pointer[int]  # By row: where its entry is, or past every node.
    focus: Pointer[Focus]  # One.
    total: Pointer[int]  # Its statistic.
    indicators: Indicators
    listing: Listing
    members: Pointer[int]  # This and the next are of the feature at hand: see stored_entries.py.
    codes: Pointer[int]
    spare: Pointer[Entry]


def _new_indicators(table: SparseTable, plan: Plan) -> Indicators:
    """Return room for the sums of all indicators, or for none if keeping them would not pay.

    The sums cost a pass over all cells of the rows that leave, and one over all live indicators and
    their classes. Without them, a search reads the cells of the drawn columns.
    """
    n_cells, n_classes = int(table.starts[table.n_features]), plan.n_classes * plan.by_class
    n_indicators = int(np.count_nonzero(table.is_indicator))  # type: ignore[call-overload]
    are_kept = (
        not plan.is_generic
        and 8 * plan.rules.max_features > table.n_features
        and 2 * table.n_varied_cells < n_cells
        and n_classes * n_indicators <= _MAX_CLASSES_PER_CELL * n_cells
    )
    n_slots = n_indicators * are_kept
    return Indicators(
        are_kept=are_kept,
        slots=np.zeros(table.n_features * are_kept, np.int32),
        features=np.empty(n_slots, np.int32),
        sums=np.empty(n_slots * len(WIDE), np.int64),
        n_classes=n_classes,
        class_weights=np.empty(n_slots * n_classes, np.int64),
    )


def new_sparse_room(table: SparseTable, plan: Plan) -> SparseRoom:
    n_rows, n_features = table.n_rows, table.n_features
    n_cells, n_entries = int(table.starts[n_features]), min(n_rows, plan.n_draws)
    listing = Listing(
        n=np.zeros(1, np.int64),
        features=np.empty(n_features, np.int32),
        counts=np.zeros(n_features, np.uint32),
        heads=np.empty(n_features, np.uint32),
        following=np.empty(n_cells, np.uint32),
        members=np.empty(n_cells, np.int64),
    )
    return SparseRoom(
        places=np.empty(n_rows, np.uint32),
        focus=np.zeros(1, dtype_of(Focus)),
        total=np.zeros(len(WIDE), np.int64),
        indicators=_new_indicators(table, plan),
        listing=listing,
        members=np.empty(n_entries, np.int64),
        codes=np.empty(n_entries + 1, np.uint8),
        spare=np.empty(n_entries * bool(plan.n_classes), ENTRY),
    )
