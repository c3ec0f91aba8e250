"""One thread's memory for the search on codes: see search.py."""

from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gpuforest.backends.cpu.data.matrix import TableView
from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split.ranks import Subtree, new_subtree
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseRoom, new_sparse_room
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.constants import N_BINS, QUAD
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import inlined
from gpuforest.core.records import dtype_of

ROWS_AT_ONCE = N_BINS  # Whose vectors are made together. A small node's are all kept.
HIST_STRIDE = N_BINS + 3  # Vectors. Equal codes of two features then differ in their cache sets.
_HISTOGRAM_WORDS = 2**15  # Of a batch of features: half of a second-level cache.
_MOST_TOGETHER = 16


class GenericSplit(NamedTuple):
    """A cut: the rows up to a code go left, and perhaps the missing."""

    gain: float
    code: int
    missing_left: int
    is_constant: bool  # Whether all rows have one code.
    middle: float  # Under a constraint: halfway between the values of the sides.


NO_GENERIC_SPLIT = GenericSplit(-np.inf, 0, 0, False, 0.0)
CONSTANT = NO_GENERIC_SPLIT._replace(is_constant=True)


class FeatureRequest(NamedTuple):
    """What a scorer is told of a feature."""

    place: int  # In the batch.
    holds_bins: bool  # Whether it is a set, whose levels the scorer is to put in order.
    sign: int
    lower: float
    upper: float


@inlined
def allows(request: FeatureRequest, left: float, right: float) -> bool:
    """Whether a constrained feature may have a cut whose sides have these values."""
    low, high = (left, right) if request.sign > 0 else (right, left)
    return request.lower <= low and low <= high and high <= request.upper


class Chains(NamedTuple):
    """Items listed by code, in their order. `first` and `marks` are zero between uses."""

    first: Pointer[int]  # By code: its first item plus one.
    following: Pointer[int]  # By item: the next of its code plus one, or 0.
    marks: Pointer[int]  # A bit for each code that has an item.
    codes: Pointer[int]  # Those codes, ascending, the missing one aside.


class CategoryOrder(NamedTuple):
    """Of a set, in the node at hand."""

    bins: Pointer[int]  # This and the next are lists.
    keys: Pointer[int]
    code_of: Pointer[int]  # This and the rest go by bin. The sums are zero between uses.
    weights: Pointer[int]
    sums: Pointer[int]


class Shape(Protocol):
    """Of the vectors of the node at hand."""

    weight_scale: float
    unit: float
    sum_scale: float
    n_outputs: int
    n_columns: int
    width: int  # The weight and the columns, padded with zeros to whole lanes.
    n_listed: int  # If not 0, a row has no vector, but a list of so many places for its weight.


class RowLabels(NamedTuple):
    """A node has a column for each class that some of its rows have, and some do not. Those of
    each word are padded to whole registers."""

    bits: Pointer[int]  # By row and word: see `class_bits`.
    n_words: int
    columns: Pointer[int]  # By word: the bits that have a place.
    words: Pointer[int]  # By register of a vector.
    masks: Pointer[int]  # By place in a vector: its bit in that word, or 0.
    listed: Pointer[int]  # The places of the rows at hand.


class OutputScorer(NamedTuple):
    """A row's *vector* is its weight and then its share of each column's sum: whole numbers in
    float64, so that sums are exact in any order. A column is an output, or for classes, a class."""

    targets: Pointer[float]  # By row and output, from place 1 on.
    n_outputs: int
    is_for_classes: bool
    labels: RowLabels  # One output of two classes needs none, and has no words.
    is_centred: bool
    shape: Pointer[Shape]  # One.
    only_lanes: tuple[int, ...]  # As long as a vector if that is one register, and else empty.
    is_column: Pointer[float]  # This and the next four are vectors.
    centre: Pointer[float]
    spare: Pointer[float]
    total: Pointer[float]  # Zero until it is needed.
    left: Pointer[float]
    steps: Pointer[float]  # This and the next are of the rows at hand.
    vectors: Pointer[float]
    hists: Pointer[float]  # By feature and code, and zero between uses.
    counts: Pointer[int]  # Scratch, by code or by row at hand.


@inlined
def width_of(of: OutputScorer) -> int:
    """Known while compiling for up to three columns, which saves a sixth of their time."""
    return len(of.only_lanes) or of.shape[0].width


class Runs(Protocol):
    n: int
    start: int  # Of the rows of the longest, if it is pooled.
    stop: int


class MedianScorer(NamedTuple):
    """Of the node at hand: see medians.py."""

    items: Pointer[int]  # An Item for each code, and then each row.
    runs: Pointer[Runs]  # One.
    targets: Pointer[float]  # This and the next go by run.
    held: Pointer[int]  # The weight and sum of its rows on the side being grown.
    costs: Pointer[float]  # This and the rest are of the right side of each cut.
    medians: Pointer[float]
    weights: Pointer[int]


Scorer = TypeVar("Scorer")  # Columns or Medians.


class LocalBinSearch(NamedTuple, Generic[Scorer]):
    is_random: bool
    is_categorical: Pointer[int]  # This and the next go by feature.
    signs: Pointer[int]
    n_together: int  # Features in a batch.
    stride: int  # From one's codes to the next's.
    codes: Pointer[int]
    n_codes: Pointer[int]  # Of each, the missing one aside; 0 if it is known to be constant.
    kept: Pointer[int]  # The codes of the best feature so far.
    orders_late: bool  # Whether the scorer puts levels in order, from the sums that it has anyway.
    categories: CategoryOrder
    chains: Chains
    scorer: Scorer


class DenseEncoder(NamedTuple):
    """The encoder of a dense table: see dense_encoder.py."""

    subtree: Subtree


class SparseEncoder(NamedTuple):
    """The encoder of a sparse table: see sparse_encoder.py."""

    room: SparseRoom


Encoder = TypeVar("Encoder")


class GenericSplitter(NamedTuple, Generic[Encoder]):
    """The splitter for several outputs, absolute error and categorical features."""

    coded: LocalBinSearch
    encoder: Encoder


def new_generic_splitter(
    table: Table, plan: Plan, view: TableView | SparseTable
) -> GenericSplitter:
    coded = _new_coded(table, plan)
    if isinstance(view, SparseTable):
        return GenericSplitter(coded, SparseEncoder(new_sparse_room(view, plan)))
    return GenericSplitter(coded, DenseEncoder(new_subtree(table.n_rows, table.n_features)))


def _new_coded(table: Table, plan: Plan) -> LocalBinSearch:
    n_rows = max(N_BINS, min(table.n_rows, plan.n_draws)) + 72  # Also to stay off cache sets.
    scorer = _new_medians(n_rows) if plan.by_median else _new_columns(plan)
    n_together = _count_together(_full_width(plan) if isinstance(scorer, OutputScorer) else 1)
    first, marks, codes = (np.zeros(N_BINS, np.int64) for _ in range(3))
    following = np.empty(N_BINS + n_rows * plan.by_median, np.uint32)
    is_categorical = np.isin(np.arange(table.n_features), plan.rules.categorical_indices).view(
        np.uint8
    )
    return LocalBinSearch(
        plan.rules.is_random,
        is_categorical,
        np.zeros(table.n_features, np.int8) if plan.rules.signs is None else plan.rules.signs,
        n_together,
        stride=n_rows,
        codes=np.empty(n_together * n_rows, np.uint8),
        n_codes=np.empty(n_together, np.int64),
        kept=np.empty(n_rows, np.uint8),
        orders_late=not (plan.by_median or plan.rules.is_random),
        categories=CategoryOrder(*np.zeros((len(CategoryOrder._fields), N_BINS), np.int64)),
        chains=Chains(first, following, marks, codes),
        scorer=scorer,
    )


def _count_together(width: int) -> int:
    n_fitting = _HISTOGRAM_WORDS // (N_BINS * width) // 4 * 4
    return min(_MOST_TOGETHER, max(4 if width <= 256 else 1, n_fitting))


def _full_width(plan: Plan) -> int:
    return (plan.n_columns + QUAD) // QUAD * QUAD


def _new_columns(plan: Plan) -> OutputScorer:
    width, shape = _full_width(plan), np.zeros(1, dtype_of(Shape))
    shape[["n_outputs", "n_columns", "width"]] = plan.n_outputs, plan.n_columns, width
    is_column, centre, spare, total, left = aligned_zeros(5 * width).view(np.float64).reshape(5, -1)
    is_column[1 : 1 + plan.n_columns] = 1
    columns, words, masks = aligned_zeros(3 * width).reshape(3, -1)
    listed = np.empty(ROWS_AT_ONCE * (1 + plan.n_outputs), np.uint32)
    return OutputScorer(
        plan.padded_outputs,
        plan.n_outputs,
        bool(plan.sizes),
        RowLabels(plan.class_bits, plan.class_bits.shape[1], columns, words, masks, listed),
        plan.criterion.is_centred,
        shape,
        (0,) * QUAD if width == QUAD else (),
        is_column,
        centre,
        spare,
        total,
        left,
        steps=np.empty(ROWS_AT_ONCE),
        vectors=aligned_zeros(ROWS_AT_ONCE * width).view(np.float64),
        hists=aligned_zeros(_count_together(width) * HIST_STRIDE * width).view(np.float64),
        counts=np.zeros(N_BINS + 1, np.int64),
    )


def _new_medians(n_rows: int) -> MedianScorer:
    return MedianScorer(
        items=aligned_zeros(4 * (N_BINS + n_rows)),
        runs=np.empty(1, dtype_of(Runs)),
        targets=np.empty(n_rows),
        held=np.empty(2 * n_rows, np.int64),
        costs=np.empty(N_BINS),
        medians=np.empty(N_BINS),
        weights=np.empty(N_BINS, np.int64),
    )
