"""One thread's memory for the search on codes: see coded.py."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import aligned_empty, aligned_zeros
from gpuforest.core.constants import N_BINS
from gpuforest.core.intrinsics import Pointer

LANES = 4  # Of a vector of float64.
ROWS_AT_ONCE = N_BINS  # Whose vectors are made together. A small node's are all kept.
_HISTOGRAM_WORDS = 2**15  # Of a batch of features: half of a second-level cache.
_MOST_TOGETHER = 16


class Trial(NamedTuple):
    """A cut: the rows up to a code go left, and perhaps the missing."""

    gain: float
    code: int
    missing_left: int
    n_left: int


NO_TRIAL = Trial(-np.inf, 0, 0, 0)


class Chains(NamedTuple):
    """Items listed by code, in their order. `first` and `marks` are zero between uses."""

    first: Pointer[int]  # By code: its first item plus one.
    following: Pointer[int]  # By item: the next of its code plus one, or 0.
    marks: Pointer[int]  # A bit for each code that has an item.
    codes: Pointer[int]  # Those codes, ascending, the missing one aside.


class Columns(NamedTuple):
    """A row's *vector* is its weight and then its share of each column's sum: whole numbers in
    float64, so that sums are exact in any order. A column is an output, or for classes, a class."""

    targets: Pointer[float]  # By row and output. A class is its column's number.
    n_outputs: int
    n_columns: int
    is_for_classes: bool
    width: int  # Of a vector, padded with zeros to whole lanes.
    scales: Pointer[float]  # Of the node at hand: its unit, weight scale and sum scale.
    centre: Pointer[float]
    total: Pointer[float]
    left: Pointer[float]
    vectors: Pointer[float]
    hists: Pointer[float]  # This and the next go by feature and code, and are zero between uses.
    counts: Pointer[int]


class Medians(NamedTuple):
    """By place in the node at hand, whose rows are in the order of their targets."""

    sums: Pointer[int]  # Each row's integer weight, and that times its scaled target.
    held: Pointer[int]  # The same if the row is on the side being grown, and otherwise zeros.
    costs: Pointer[float]  # This and the next are of the right side of each cut.
    weights: Pointer[int]


Scorer = TypeVar("Scorer")  # Columns or Medians.


class Coded(NamedTuple, Generic[Scorer]):
    is_random: bool
    is_set: Pointer[int]  # By feature.
    n_together: int  # Features in a batch.
    stride: int  # From one's codes to the next's.
    codes: Pointer[int]
    kept: Pointer[int]  # The codes of the best feature so far.
    levels: Pointer[int]  # By bin, for a set: its weight, its sum, and the key that orders it.
    chains: Chains
    scorer: Scorer


def new_coded(table: Table, plan: Plan) -> Coded:
    n_rows = max(N_BINS, min(table.n_rows, plan.n_draws))
    scorer = _new_medians(n_rows) if plan.by_median else _new_columns(plan)
    n_together = _count_together(scorer.width if isinstance(scorer, Columns) else 1)
    first, marks, codes = (np.zeros(N_BINS, np.int64) for _ in range(3))
    following = np.empty(n_rows if plan.by_median else N_BINS, np.uint32)
    is_set = np.isin(np.arange(table.n_features), plan.rules.set_features).view(np.uint8)
    return Coded(
        plan.rules.is_random,
        is_set,
        n_together,
        stride=n_rows,
        codes=np.empty(n_together * n_rows, np.uint8),
        kept=np.empty(n_rows, np.uint8),
        levels=np.zeros(3 * N_BINS, np.int64),
        chains=Chains(first, following, marks, codes),
        scorer=scorer,
    )


def _count_together(width: int) -> int:
    return min(_MOST_TOGETHER, max(4 if width <= 256 else 1, _HISTOGRAM_WORDS // (N_BINS * width)))


def _new_columns(plan: Plan) -> Columns:
    n_outputs, n_columns = plan.outputs.shape[1], sum(plan.sizes) or plan.outputs.shape[1]
    width = (n_columns + LANES) // LANES * LANES
    n_bins = _count_together(width) * N_BINS
    centre, total, left = (aligned_empty(width, np.float64) for _ in range(3))
    return Columns(
        plan.outputs,
        n_outputs,
        n_columns,
        bool(plan.sizes),
        width,
        np.empty(3),
        centre,
        total,
        left,
        vectors=aligned_zeros(ROWS_AT_ONCE * width).view(np.float64),
        hists=aligned_zeros(n_bins * width).view(np.float64),
        counts=np.zeros(n_bins, np.int64),
    )


def _new_medians(n_rows: int) -> Medians:
    sums, held = np.empty((2, 2 * n_rows), np.int64)
    return Medians(sums, held, np.empty(N_BINS), np.empty(N_BINS, np.int64))
