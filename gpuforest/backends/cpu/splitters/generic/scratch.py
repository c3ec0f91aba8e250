"""One thread's memory for the generic splitter, which search.py describes."""

from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gpuforest.backends.cpu.data.matrix import TableView
from gpuforest.backends.cpu.data.sparse_table import SparseTable
from gpuforest.backends.cpu.split.ranks import Subtree, new_subtree
from gpuforest.backends.cpu.splitters.sparse.scratch import SparseSplitter, new_sparse_splitter
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.constants import N_BINS, QUAD
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import inlined
from gpuforest.core.records import dtype_of

# The most rows whose vectors are made together. All of a small node's fit at once.
ROWS_AT_ONCE = N_BINS
# The vectors from one feature's histogram to the next. The 3 extra put equal bins of two features
# into different cache sets.
HIST_STRIDE = N_BINS + 3
_HISTOGRAM_WORDS = 2**15  # The size for a batch's histograms: half of a second-level cache.
_MOST_TOGETHER = 16  # The most features in a batch.


class GenericSplit(NamedTuple):
    """A scorer's best split of a feature: the rows up to some local bin go left."""

    gain: float  # Higher is better. It is -inf if no split is allowed.
    last_left_bin: int  # The last local bin on the left.
    missing_left: int  # 1 if missing values go left too.
    is_constant: bool  # Whether all rows have the same local bin, so that there is no split.
    middle: float  # Under a monotonic constraint: halfway between the values of the two sides.


NO_GENERIC_SPLIT = GenericSplit(-np.inf, 0, 0, False, 0.0)
CONSTANT = NO_GENERIC_SPLIT._replace(is_constant=True)


class FeatureRequest(NamedTuple):
    """What a scorer is told of the feature that it is to score."""

    slot: int  # The feature's slot in the batch.
    sign: int  # The monotonic constraint: 1 for rising, -1 for falling, and 0 for none.
    lower: float  # This and the next are the node's bounds on the values of its leaves.
    upper: float


@inlined
def allows(request: FeatureRequest, left: float, right: float) -> bool:
    """Return whether a feature's monotonic constraint allows a split whose sides have these values:
    they must be in the constraint's order, and within the node's bounds."""
    low, high = (left, right) if request.sign > 0 else (right, left)
    return request.lower <= low and low <= high and high <= request.upper


class Chains(NamedTuple):
    """A linked list of items for each local bin: see chains.py. `first` and `marks` are zero
    between uses."""

    first: Pointer[int]  # By local bin: its first item plus one, or 0.
    following: Pointer[int]  # By item: the next item of its bin plus one, or 0.
    marks: Pointer[int]  # A bit for each local bin that has an item.
    local_bins: Pointer[int]  # A list of the occupied local bins, without that of missing values.


class Shape(Protocol):
    """The fixed-point scale and the layout of the current node's vectors: see `OutputScorer`."""

    weight_scale: float  # It turns a row's weight into a whole number.
    unit: float  # It brings targets, less their centre, within 1 of zero.
    sum_scale: float  # A further factor on the sums, before they are rounded.
    n_outputs: int  # The outputs that count. With class bits, those that vary in the node.
    n_columns: int  # The number of sums after the weight.
    width: int  # The length of a vector: the weight and the sums, padded with zeros to whole quads.
    # If this is not 0, vectors are mostly zeros and are not made. A row then has a list of this
    # many indexes into a vector, at each of which it adds its weight.
    n_listed: int


class RowLabels(NamedTuple):
    """The classes of all rows as bits, and where each class lies in the current node's vectors.

    A class has an element there only if some of the node's rows have it and some do not. The
    elements of each 64-bit word of classes are padded to whole quads.
    """

    bits: Pointer[int]  # By row and word: see `class_bits`.
    n_words: int  # The words of each row.
    varying_bits: Pointer[int]  # By word: the bits that have an element in the vectors.
    words: Pointer[int]  # By quad of a vector: the word that its bits are in.
    masks: Pointer[int]  # By element of a vector: its bit in that word, or 0 for padding.
    listed: Pointer[int]  # The current rows' lists of indexes: see `Shape.n_listed`.


class OutputScorer(NamedTuple):
    """The scorer for criteria that add up an error over outputs or classes: see outputs.py.

    A row's *vector* is its weight, followed by its term of each sum. There is a sum for each
    output, or in classification for each class. All are whole numbers in float64, so that they add
    up exactly in any order. Vectors are processed in *quads* of four elements. The *current rows*
    are those for which `make_vectors` was last called.
    """

    targets: Pointer[float]  # By row and output, after one element of padding.
    n_outputs: int
    labels: RowLabels  # In regression they have no words.
    is_centred: bool  # Whether targets are taken relative to a centre. Poisson's counts are not.
    shape: Pointer[Shape]  # One element.
    # Its length is QUAD if a vector is a single quad, and otherwise 0. A tuple's length is part of
    # its type, so Numba knows it while compiling.
    fixed_width: tuple[int, ...]
    is_sum: Pointer[float]  # A vector: 1 for each sum, and 0 for the weight and the padding.
    centre: Pointer[float]  # A vector: what is subtracted from each output in the current node.
    spare: Pointer[float]  # A vector of scratch.
    total: Pointer[float]  # The sum of the node's vectors. It is zero until it is first needed.
    left: Pointer[float]  # The sum of the vectors on the left of a candidate.
    row_weights: Pointer[float]  # The whole-number weight of each current row.
    vectors: Pointer[float]  # The vector of each current row.
    hists: Pointer[float]  # By slot and local bin: the sum of its vectors. Zero between uses.
    counts: Pointer[int]  # Scratch, by local bin or by current row.


@inlined
def width_of(state: OutputScorer) -> int:
    """Return the length of the vectors that the current node sums: the weight and a sum for each
    output or class, padded to a multiple of four.

    With up to three sums it is a constant while Numba compiles, which saves a sixth of the time.
    """
    return len(state.fixed_width) or state.shape[0].width


class Runs(Protocol):
    """The current node's runs, each of which is its rows of one target value: see medians.py."""

    n: int  # The number of runs.
    # The range of rows of the longest run, or 0 to 0 if none is long enough to be pooled.
    start: int
    stop: int


class MedianScorer(NamedTuple):
    """The scorer for absolute error, with its scratch for the current node: see medians.py."""

    items: Pointer[int]  # An `Item` for each local bin of the pooled run, and then for each row.
    runs: Pointer[Runs]  # One element.
    targets: Pointer[float]  # By run: its target.
    sums_by_run: Pointer[int]  # By run: the weight and the sum of its rows on the side being grown.
    costs: Pointer[float]  # By candidate: the absolute error of its right side.
    medians: Pointer[float]  # By candidate: the median of its right side.
    weights: Pointer[int]  # By candidate: the weight of its right side.


BinScorer = TypeVar("BinScorer")  # OutputScorer or MedianScorer.


class LocalBinSearch(NamedTuple, Generic[BinScorer]):
    """What an encoder and a scorer share: the local bins of a batch of features, each in its
    *slot*, and the scorer itself."""

    is_random: bool  # Whether each feature has one random split.
    is_categorical: Pointer[int]  # By feature. None is unless splits are random.
    widths: Pointer[int]  # By feature: the number of its bins in the table, the missing one aside.
    signs: Pointer[int]  # By feature: its monotonic constraint, or 0.
    n_together: int  # The number of slots, and so the most features in a batch.
    stride: int  # The distance from one slot's local bins to the next slot's.
    local_bins: Pointer[int]  # At slot * stride + i: the local bin of the node's row i.
    # By slot: a number that is above all its local bins but that of missing values, or 0 if the
    # feature is known to be constant.
    n_local_bins: Pointer[int]
    best_bins: Pointer[int]  # The local bins of the best feature so far.
    chains: Chains
    scorer: BinScorer


class DenseEncoder(NamedTuple):
    """The encoder of a dense table: see dense_encoder.py."""

    subtree: Subtree


class SparseEncoder(NamedTuple):
    """The encoder of a sparse table: see sparse_encoder.py."""

    scratch: SparseSplitter


Encoder = TypeVar("Encoder")


class GenericSplitter(NamedTuple, Generic[Encoder]):
    """The splitter for several outputs and absolute error."""

    bin_search: LocalBinSearch
    encoder: Encoder


def new_generic_splitter(
    table: Table, plan: Plan, view: TableView | SparseTable
) -> GenericSplitter:
    """Allocate and return one thread's scratch for splitting nodes with several outputs or absolute
    error. Its encoder, which bins a node's rows, suits a dense or a sparse table, as `view` is."""
    bin_search = _new_local_bin_search(table, plan)
    if isinstance(view, SparseTable):
        return GenericSplitter(bin_search, SparseEncoder(new_sparse_splitter(view, plan)))
    return GenericSplitter(bin_search, DenseEncoder(new_subtree(table.n_rows, table.n_features)))


def _new_local_bin_search(table: Table, plan: Plan) -> LocalBinSearch:
    """Allocate and return the scratch that holds a one-byte bin for each of a node's rows and each
    feature of a batch, with the scorer that the plan needs: of medians, or of output sums."""
    # The 72 extra allow reading whole words past the end, and put slots in different cache sets.
    n_rows = max(N_BINS, min(table.n_rows, plan.n_draws)) + 72
    scorer = _new_median_scorer(n_rows) if plan.by_median else _new_output_scorer(plan)
    n_together = _count_together(_full_width(plan) if isinstance(scorer, OutputScorer) else 1)
    first, marks, local_bins = (np.zeros(N_BINS, np.int64) for _ in range(3))
    following = np.empty(N_BINS + n_rows * plan.by_median, np.uint32)
    is_categorical = np.isin(np.arange(table.n_features), plan.rules.categorical_indices).view(
        np.uint8
    )
    return LocalBinSearch(
        plan.rules.is_random,
        is_categorical,
        table.widths,
        np.zeros(table.n_features, np.int8) if plan.rules.signs is None else plan.rules.signs,
        n_together,
        stride=n_rows,
        local_bins=np.empty(n_together * n_rows, np.uint8),
        n_local_bins=np.empty(n_together, np.int64),
        best_bins=np.empty(n_rows, np.uint8),
        chains=Chains(first, following, marks, local_bins),
        scorer=scorer,
    )


def _count_together(width: int) -> int:
    """Return how many features are searched together, if a histogram's bin has `width` floats.

    That is as many as have their histograms within _HISTOGRAM_WORDS, in fours and up to
    _MOST_TOGETHER, but at least four, or one if vectors are very long.
    """
    n_fitting = _HISTOGRAM_WORDS // (N_BINS * width) // 4 * 4
    return min(_MOST_TOGETHER, max(4 if width <= 256 else 1, n_fitting))


def _full_width(plan: Plan) -> int:
    """Return the length of a vector of the weight and a sum for every output or class, padded to a
    multiple of four."""
    return (plan.n_columns + QUAD) // QUAD * QUAD


def _new_output_scorer(plan: Plan) -> OutputScorer:
    """Allocate and return the scorer for sums of outputs or classes."""
    width, shape = _full_width(plan), np.zeros(1, dtype_of(Shape))
    shape[["n_outputs", "n_columns", "width"]] = plan.n_outputs, plan.n_columns, width
    is_sum, centre, spare, total, left = aligned_zeros(5 * width).view(np.float64).reshape(5, -1)
    is_sum[1 : 1 + plan.n_columns] = 1
    varying_bits, words, masks = aligned_zeros(3 * width).reshape(3, -1)
    listed = np.empty(ROWS_AT_ONCE * (1 + plan.n_outputs), np.uint32)
    return OutputScorer(
        plan.padded_outputs,
        plan.n_outputs,
        RowLabels(plan.class_bits, plan.class_bits.shape[1], varying_bits, words, masks, listed),
        plan.criterion.is_centred,
        shape,
        (0,) * QUAD if width == QUAD else (),
        is_sum,
        centre,
        spare,
        total,
        left,
        row_weights=np.empty(ROWS_AT_ONCE),
        vectors=aligned_zeros(ROWS_AT_ONCE * width).view(np.float64),
        hists=aligned_zeros(_count_together(width) * HIST_STRIDE * width).view(np.float64),
        counts=np.zeros(N_BINS + 1, np.int64),
    )


def _new_median_scorer(n_rows: int) -> MedianScorer:
    """Allocate and return the scorer for absolute error, for nodes of up to `n_rows` rows."""
    return MedianScorer(
        items=aligned_zeros(4 * (N_BINS + n_rows)),
        runs=np.empty(1, dtype_of(Runs)),
        targets=np.empty(n_rows),
        sums_by_run=np.empty(2 * n_rows, np.int64),
        costs=np.empty(N_BINS),
        medians=np.empty(N_BINS),
        weights=np.empty(N_BINS, np.int64),
    )
