"""What a back end does, and the values that are passed to and from one.

The layers above have validated those values, except where a docstring says otherwise.
"""

from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.boosting.job import Booster, BoostingJob
from gpuforest.core.arrays import (
    Array,
    Features,
    Flags,
    Floats,
    Integers,
    Matrix,
    Records,
    Seeds,
    Signs,
)
from gpuforest.core.constants import BOUNDS, FINAL_TOTALS, MAX_MAGNITUDE, MISSING_BIN, ROUGH_TOTALS
from gpuforest.core.criteria import SQUARED_ERROR, Criterion, Statistic
from gpuforest.core.losses import Link
from gpuforest.model.explain.covers import TreeCovers
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.explain.kept_targets import KeptTargets, TreeTargets
from gpuforest.model.explain.path_steps import TreeSteps
from gpuforest.model.pools import NO_POOLS, Pools
from gpuforest.model.tree import Forest, Tree

Placed = TypeVar("Placed", bound=Array)
# Takes a tree, its seed and the leaf of each row that it drew, by row. Any thread may call it.
Finish = Callable[[Tree, np.uint64, NDArray[np.int32]], Tree]


def is_wide(max_bins: int | None) -> bool:
    """Return whether `max_bins` bins need four bytes each. None means no limit."""
    return max_bins is None or max_bins > MISSING_BIN


class Table(NamedTuple):
    """A quantized matrix. `values` and `bins` are the back end's own; the rest is on the host."""

    values: Any
    bins: Any  # A byte for each value, row by row; or if `wide`, four, feature by feature.
    n_rows: int
    wide: bool  # For the split finder's max_bins above 255.
    # The min and max value in each bin: [feature][bin]; or if `wide`, the features end to end.
    low: Floats
    high: Floats
    widths: Integers  # The number of each feature's bins in use, not counting the missing bin.
    # The features of which float32 would merge many distinct values. It is empty if `wide`.
    float32_collisions: frozenset[int] = frozenset()
    # If so, `bins` covers only the stored entries: see cpu/data/sparse_table.py.
    is_sparse: bool = False
    pools: Pools = NO_POOLS  # The rare categories that share a bin: see binning/categories.py.

    @property
    def n_features(self) -> int:
        return len(self.widths)

    def bin_limits(self, features: Features) -> tuple[Floats, Floats]:
        """Return the min and the max of each bin of some features, as two arrays [feature][bin].

        A sparse table does not keep `low` and `high`, so they are worked out for it.
        """
        if self.is_sparse:
            return self.bins.bin_limits(features)
        return self.low[features], self.high[features]


class Bootstrap(NamedTuple):
    """How each tree draws its rows. `bootstrap` in sampling/random_choices.py makes one."""

    n_rows: int
    n_draws: int
    cumulative: Integers  # Running sums of integer draw weights; empty if all are equal.

    @property
    def weights(self) -> Integers:
        """Each row's integer draw weight."""
        if len(self.cumulative):
            return np.diff(self.cumulative, prepend=0)
        return np.broadcast_to(np.int64(1), self.n_rows)

    @property
    def total_weight(self) -> int:
        """The sum of the rows' integer draw weights."""
        return int(self.cumulative[-1]) if len(self.cumulative) else self.n_rows


class Targets(NamedTuple):
    """What trees are fitted to, on the host."""

    # Contiguous, and by row and output if there are several outputs. Classes are codes from 0, and
    # those of several outputs count on through them all.
    y: Floats
    n_classes: int  # 0 for regression, and for several outputs.
    bootstrap: Bootstrap | None = None
    weights: Floats | None = None  # Only without bootstrap. Zero drops a row.
    balance: bool = False  # Only with bootstrap: weigh each tree's classes equally.
    sizes: tuple[int, ...] = ()  # For several outputs of classes, how many each has.

    @property
    def has_several_outputs(self) -> bool:
        """Whether y has a column for each of several outputs.

        The leaves that a back end grows then have the right row counts and weights, but no valid
        values.
        """
        return self.y.ndim > 1

    @property
    def entry_targets(self) -> Floats:
        """The number that each sampled row carries as its `y` while a tree grows.

        That is its target. With several outputs the search reads those by row, and it is the row's
        number. Any distinct numbers would do: they keep a node of several rows from seeming pure.
        """
        return np.arange(len(self.y), dtype=np.float64) if self.has_several_outputs else self.y

    @property
    def has_weight(self) -> Flags | None:
        """Whether each row can be in a tree, or None if all can."""
        weights = self.bootstrap.weights if self.bootstrap else self.weights
        return None if weights is None or weights.all() else weights > 0


class Rules(NamedTuple):
    """When a node may split, and on what."""

    criterion: Criterion
    max_features: int
    max_depth: int  # MAX_ROWS for no limit.
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float  # In units of weights; with bootstrap, of draws.
    is_random: bool = False  # Whether a feature has one random candidate split, in place of all.
    # The features whose splits send a subset of the bins left. Each bin is a category or a pool.
    categorical_indices: tuple[int, ...] = ()
    # Each feature's monotonic constraint: -1, 0 or 1. The caller has to clip the leaf values.
    signs: Signs | None = None


class FeatureRules(NamedTuple):
    """The features that the split finder treats apart. They need one number, or two classes.

    A constrained feature's splits keep within their node's `lower` and `upper`. A categorical
    feature's splits are written to their node's `categories`.
    """

    criterion: Criterion  # It ranks splits as the grouping's does, and may be quicker.
    signs: Signs  # By feature: its monotonic constraint, which is -1, 0 or 1.
    is_categorical: Flags


class Grouping(NamedTuple):
    """The rows that the split finder is to search, their targets, and the node of each.

    The vectors are on the host or on the back end's GPU. Their shapes have been checked. The back
    end checks their values, except those of `rows` and `nodes` on the host.
    """

    criterion: Criterion
    y: Array  # Numbers of any type. For classes, their codes.
    weights: Array | None  # Zero drops a row, unless weights are hessians.
    rows: Array | None  # The rows to use: indices, or on a GPU also a mask. None is all.
    nodes: Array | None  # Each row's node, or -1 for none. None puts all rows in one node.
    n_classes: int
    l2: float
    # Whether the rows outlive the call, as a partition's do. The back end then copies the caller's
    # vectors, and must be able to move rows between nodes.
    is_persistent: bool
    rules: FeatureRules | None = None  # None if no feature is constrained or categorical.

    @property
    def summed_criterion(self) -> Criterion:
        """The criterion whose statistic is summed. Constraints and the order of categories need
        means, so under `rules` the labels of two classes are summed as numbers."""
        return SQUARED_ERROR if self.rules and self.n_classes else self.criterion

    @property
    def least_y(self) -> float:
        """The least target that is valid under the criterion."""
        return 0.0 if self.criterion.statistic is Statistic.DEVIANCE else -MAX_MAGNITUDE

    @property
    def drops_weightless(self) -> bool:
        """Whether rows of weight zero are left out. They stay if the weights are hessians."""
        return self.weights is not None and self.criterion.statistic is not Statistic.GRADIENTS

    @property
    def is_packed(self) -> bool:
        """Whether histograms can do without weights and squares. A partition needs the squares."""
        return (
            self.weights is None
            and self.criterion.statistic is Statistic.SUM
            and not (self.is_persistent or self.rules)
        )


# For each statistic, the passes over a node's rows that give it a fixed-point scale and totals, as
# bits.
PASSES = dict.fromkeys(Statistic, BOUNDS | ROUGH_TOTALS | FINAL_TOTALS) | {
    Statistic.GRADIENTS: BOUNDS | FINAL_TOTALS,
    Statistic.CLASSES: BOUNDS,
}


class UnsoundValuesError(Exception):
    """A vector of a Grouping holds a value that it must not. The caller finds out which."""


class SplitQuery(NamedTuple):
    """The candidate splits that a search of the split finder tries."""

    features: Features  # Ascending. A split's `position` is among these.
    allowed: Flags | None  # Whether each node may use each of those features. None allows all.
    min_rows: int  # On each side.
    min_weight: float


class Fetched(NamedTuple):
    """The rows of one node, in any order, with host arrays that cover all rows of the table."""

    rows: np.ndarray
    y: Floats
    weights: Floats | None
    bins_of: Callable[[int], np.ndarray]  # Returns the bins of a feature.


class PartitionRows(Protocol):
    """The split finder's rows on a back end, ordered by node, and within a node by class.

    The methods take a batch of PARTITION_NODE records, none of them empty. `measure`, `search` and
    `all_splits` first measure the nodes that need a scale, and write what they find into the batch.
    They return *class weights*: integer sums of shape (n_nodes, 2, n_classes), over each node and
    over the left side of its split.
    """

    sizes: Integers  # The row counts of the nodes as they were grouped, which lie end to end.
    least_cached: int  # A node of fewer rows gains nothing from the histogram cache.

    def measure(self, nodes: Records) -> Integers:
        """Write a fixed-point scale and totals to each node's record that is marked `needs_scale`.

        Return the class weights: integer sums of shape (n_nodes, 2, n_classes), over each node and
        over the left side of its split.
        """

    def search(self, nodes: Records, query: SplitQuery) -> Integers:
        """Write each node's best split to its record, with a gain of -inf if it has none.

        A node that has a slot in the histogram cache leaves its histograms there. Return the class
        weights: integer sums of shape (n_nodes, 2, n_classes), over each node and over the left
        side of its split.
        """

    def all_splits(self, nodes: Records, query: SplitQuery) -> tuple[Integers, Records]:
        """Score every threshold of a batch's only node, whatever the grouping's `rules`.

        Return the integer weight of each class in the node and left of its best split, and in any
        order a SCORED_SPLIT for each candidate that leaves a row on both sides.
        """

    def fetch(self, start: int, stop: int) -> Fetched:
        """Return on the host the row numbers from offset `start` to `stop` of the partition.

        With them come the table's targets, weights and bins. This serves a node that needs float64
        sums.
        """

    def make_pool(self, n_slots: int, n_features: int) -> None:
        """Replace the histogram cache by one of `n_slots` slots.

        A slot holds one node's histograms of all the `n_features` features of a query.
        """

    def move(self, nodes: Records) -> None:
        """Put the rows left of each node's split before its others, keeping the order of both."""

    def spread(self, nodes: Records, values: np.ndarray, to_host: bool) -> Array:
        """Return for each row of the table its node's item of `values`: int64 or float64.

        A row in none of the nodes has every bit set, which is -1 or NaN.
        """


class Scoring(NamedTuple, Generic[Placed]):
    """How to add up the increases in squared error that permutation importances are made of.

    The arrays are on the host or a GPU. Sums are in fixed point, where an amount is two words: the
    integer nearest to it times `scale`, and likewise for the remainder.
    """

    y: Placed  # Float64, with a column for each output. Class codes count on through the outputs.
    is_for_classes: bool
    y_unit: float  # A factor that brings the differences between targets under 1.
    weights: Placed  # Empty if all rows weigh the same.
    weight_unit: float  # A factor that brings the weights under 1.
    scale: float
    group_of: Features = np.empty(0, np.int32)  # The group of each feature, or -1 for none.
    n_groups: int = 0
    # By row, or empty to score all: see `bagging.acceptance`. A tree scores a row that it did not
    # draw if the high half of hashed(its key, SHUFFLE_ROUNDS + row) is at most this.
    acceptance: NDArray[np.uint32] = np.empty(0, np.uint32)


class RankedRows(NamedTuple):
    """A forest's training rows, in the order of their targets."""

    order: Integers  # The rows of positive weight.
    ranks: NDArray[np.uint32]  # The rank of each such row's target among the distinct targets.
    weights: Floats | None  # By row. As in Targets, there are none beside a bootstrap.
    bootstrap: Bootstrap | None


class Predictor(Protocol):
    """A forest that is ready to run on one back end.

    A result that is "where the matrix is" is a device array for a matrix on a GPU, and otherwise a
    NumPy array.
    """

    name: str  # Of the back end.

    def predict(self, matrix: Matrix, link: Link = Link.IDENTITY) -> Array:
        """Return the forest's outputs, as (n_rows, n_outputs) where the matrix is.

        They are the trees' mean leaf values, or a booster's raw scores put through the `link`.
        Link.LOGIT gives two columns: the probability of each class.
        """

    def labels(self, matrix: Matrix, classes: np.ndarray) -> Array:
        """Return each row's likeliest class, without holding all rows' probabilities at once.

        For a booster, that is the class of the highest raw score; or if it has one score, the
        second class where that is positive. The result is where the matrix is if the classes are
        numbers, and otherwise on the host.
        """

    def stages(self, matrix: Matrix, link: Link = Link.IDENTITY) -> Iterator[Array]:
        """Yield after each round of a booster what `predict` would return if it ended there."""

    def staged_labels(self, matrix: Matrix, classes: np.ndarray) -> Iterator[Array]:
        """Yield after each round of a booster what `labels` would return if it ended there."""

    def predict_trees(self, matrix: Matrix) -> Array:
        """Return each tree's leaf values, as (n_trees, n_rows, leaf_width).

        The result is on a GPU if the matrix is, and otherwise on the host.
        """

    def apply(self, matrix: Matrix, trees: range | None = None) -> NDArray[np.int32]:
        """Return each row's leaf in all or some trees, as (n_trees, n_rows) on the host."""

    def out_of_bag(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, first_row: int = 0
    ) -> Floats:
        """Return each row's mean leaf values over the trees that did not draw it; NaN if all did.

        `matrix` is the training rows from `first_row` on, or the `values` of their table.
        """

    def shap_values(self, matrix: Matrix, covers: Explainer[TreeCovers]) -> tuple[Array, Array]:
        """Return the bias (n_rows, n_outputs) and SHAP values (n_rows, n_features, n_outputs).

        This method, `contributions` and `quantiles` leave their results where the matrix is. A GPU
        keeps a copy of their second argument with the forest, and raises GpuMemoryError if that
        does not fit at all.
        """

    def contributions(self, matrix: Matrix, steps: Explainer[TreeSteps]) -> tuple[Array, Array]:
        """Return the bias (n_rows, n_outputs), and what each feature's splits add along the rows'
        paths (n_rows, n_features, n_outputs)."""

    def quantiles(self, matrix: Matrix, targets: KeptTargets, goals: Integers) -> Array:
        """Return quantiles of the training targets in each row's leaves, as (n_rows, n_goals).

        Each is the least target at which the running weight in those leaves reaches the goal, or
        else their greatest target. Goals are positive.
        """

    def leaf_targets(
        self, matrix: Matrix, rows: RankedRows, seeds: Seeds, trees: range, n_threads: int
    ) -> list[TreeTargets]:
        """Return the targets that some trees drew into each of their leaves.

        `matrix` is the training rows, or the `values` of their table. `seeds` are of all trees.
        """

    def hash_leaves(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, trees: list[int]
    ) -> list[int]:
        """Return for each listed tree the sum of hashed(0, leaf) over the distinct rows it drew."""

    def loss_increases(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, keys: Seeds, scoring: Scoring
    ) -> Integers:
        """Return fixed-point sums for permutation importances, as (n_trees, n_groups + 1, 2).

        For each group of features, the sum is what permuting it adds to the weighted error of the
        rows that the tree did not draw. The last is the weight of those rows. `Scoring` explains
        the two words. Each tree's key picks its permutation.
        """

    def similar_rows(self, matrix: Matrix, reference: Matrix, k: int) -> tuple[Array, Array]:
        """Return for each row the k reference rows that share most leaves with it.

        The results are their indices, and the fraction of the trees in which each shares the row's
        leaf. Both are (n_rows, k), where the matrix is.
        """


class Backend(Protocol):
    """The hot loops of binning, growing and searching on one device.

    For equal arguments, every back end returns the same bits.
    """

    name: str  # "cpu" or "cuda:N".
    n_threads: int  # Of the host.

    def quantize(
        self,
        matrix: Matrix,
        max_bins: int | None,
        rules: Rules | None = None,
        has_weight: Flags | None = None,
        categorical: tuple[int, ...] = (),
    ) -> Table:
        """Return the matrix as a table, with each feature's values in at most `max_bins` bins.

        Given the `rules` of trees, the table may leave out what those do not need, and is then of
        no use to the split finder. Trees can grow on a sparse matrix only if the rules are given.

        Given `has_weight`, the other rows shape no bin, and no tree on this table may hold them.

        Each category of a `categorical` feature has a bin of its own, or if they are too many, the
        rare ones share one. Those features are by default the categorical ones of the `rules`.
        """

    def partition_rows(self, table: Table, grouping: Grouping) -> PartitionRows:
        """Return a table's rows, grouped into nodes for the split finder.

        Raise UnsoundValuesError if a vector of the grouping holds an invalid value.
        """

    def grow(
        self,
        table: Table,
        targets: Targets,
        rules: Rules,
        seeds: Seeds,
        keep: bool = False,
    ) -> Generator[Tree, None, None]:
        """Yield one tree for each seed, in order. Closing the generator stops the work.

        `keep` says that these very trees will be given to `load`, which a GPU then need not copy.
        """

    def grow_and_finish(
        self, table: Table, targets: Targets, rules: Rules, seeds: Seeds, finish: Finish
    ) -> Generator[Tree, None, None]:
        """Grow one tree for each seed, and yield what `finish` makes of it, in order.

        This serves trees whose leaf values the caller works out, as for several outputs and
        medians.
        """

    def boost(self, table: Table, job: BoostingJob) -> Booster:
        """Return the job's rows, ready to boost. A dense table must have been given no rules."""

    def load(self, forest: Forest) -> Predictor:
        """Return a predictor for the forest.

        On a GPU the forest stays loaded until it is released, or its memory is needed.
        """
