"""What a back end does, and the values that cross that boundary. All are validated above it."""

from collections.abc import Callable, Generator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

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
from gpuforest.core.criteria import Criterion, Statistic
from gpuforest.model.explain.covers import TreeCovers
from gpuforest.model.explain.explainer import Explainer
from gpuforest.model.explain.kept_targets import KeptTargets, TreeTargets
from gpuforest.model.explain.path_steps import TreeSteps
from gpuforest.model.tree import Forest, Tree

Placed = TypeVar("Placed", bound=Array)
# Takes a tree, its seed and the leaf of each row that it drew, by row. Any thread may call it.
Finish = Callable[[Tree, np.uint64, NDArray[np.int32]], Tree]


def is_wide(max_bins: int | None) -> bool:
    """Whether so many bins need four bytes each."""
    return max_bins is None or max_bins > MISSING_BIN


class Table(NamedTuple):
    """A quantized matrix. `values` and `bins` are the back end's own; the rest is on the host."""

    values: Any
    bins: Any  # A byte for each cell, row by row; or if `wide`, four, feature by feature.
    n_rows: int
    wide: bool  # For the split finder's max_bins above 255.
    # The ends of the values in each bin: [feature][bin]; or if `wide`, the features end to end.
    low: Floats
    high: Floats
    widths: Integers  # Each feature's bins in use, the missing one aside.
    float32_collisions: frozenset[int] = (
        frozenset()
    )  # Features that float32 cannot hold; none if `wide`.
    is_sparse: bool = (
        False  # Then `bins` are only of the stored cells: see cpu/data/sparse_table.py.
    )

    @property
    def n_features(self) -> int:
        return len(self.widths)

    def ends(self, features: Features) -> tuple[Floats, Floats]:
        """`low` and `high` of some features, which a sparse table does not keep."""
        if self.is_sparse:
            return self.bins.ends(features)
        return self.low[features], self.high[features]


class Bootstrap(NamedTuple):
    """How each tree draws its rows. Made by `sampling.bootstrap`."""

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
        """Whether y is a table. A back end's leaves are then right only in rows and weight."""
        return self.y.ndim > 1

    @property
    def entry_targets(self) -> Floats:
        """Return the number that each row's `Entry` carries as its `y`.

        With several outputs the search reads them by row, and an entry gets the row's number. Any
        distinct numbers would do: they keep a node of several rows from being taken for pure.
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
    is_random: bool = False  # Whether a feature has one random cut, in place of all its cuts.
    categorical_indices: tuple[
        int, ...
    ] = ()  # Those that are cut into sets of bins, one for each level.
    signs: Signs | None = None  # Of monotonic constraints. Leaves are left for the caller to clip.


class Grouping(NamedTuple):
    """The rows that the split finder is to hold. Vectors are on the host or the back end's GPU.

    Their shapes are sound. The back end checks their values, but for host `rows` and `nodes`.
    """

    criterion: Criterion
    y: Array  # Numbers of any type. For classes, their codes.
    weights: Array | None  # Zero drops a row, unless weights are hessians.
    rows: Array | None  # Indices; or on a GPU, a mask.
    nodes: Array | None  # Each row's, or -1. None is one node.
    n_classes: int
    l2: float
    lasts: bool  # Whether they outlast the caller's vectors, and are to be moved.

    @property
    def least_y(self) -> float:
        return 0.0 if self.criterion.statistic is Statistic.DEVIANCE else -MAX_MAGNITUDE

    @property
    def drops_weightless(self) -> bool:
        return self.weights is not None and self.criterion.statistic is not Statistic.GRADIENTS

    @property
    def is_packed(self) -> bool:
        """Whether histograms can do without weights and squares. A partition needs the squares."""
        return self.weights is None and self.criterion.statistic is Statistic.SUM and not self.lasts


# The passes over its rows that measure a fresh node, as bits.
PASSES = dict.fromkeys(Statistic, BOUNDS | ROUGH_TOTALS | FINAL_TOTALS) | {
    Statistic.GRADIENTS: BOUNDS | FINAL_TOTALS,
    Statistic.CLASSES: BOUNDS,
}


class UnsoundValuesError(Exception):
    """A vector of a Grouping holds a value that it must not. The caller finds out which."""


class SplitQuery(NamedTuple):
    """The cuts that a search of the split finder tries."""

    features: Features  # Ascending. A cut's `position` is among these.
    allowed: Flags | None  # By node and position.
    min_rows: int  # On each side.
    min_weight: float


class Fetched(NamedTuple):
    """One node's rows in any order, and on the host what all rows of the table hold."""

    rows: np.ndarray
    y: Floats
    weights: Floats | None
    bins_of: Callable[[int], np.ndarray]  # A feature's.


class PartitionRows(Protocol):
    """Rows that a back end holds for the split finder, node by node, and within that by class.

    Methods take a batch of PARTITION_NODE records, none empty. The first three measure the nodes
    that are
    fresh, and fill in the batch. They give *class weights*: (n_nodes, 2, n_classes) integer sums
    over each node, and over the left of its cut.
    """

    sizes: Integers  # Of the nodes as they were grouped, which lie end to end.
    least_cached: int  # A node of fewer rows gains nothing by a slot.

    def measure(self, nodes: Records) -> Integers: ...

    def search(self, nodes: Records, query: SplitQuery) -> Integers:
        """Find each node's best cut, whose gain is -inf if it has none, and fill its slot."""

    def all_splits(self, nodes: Records, query: SplitQuery) -> tuple[Integers, Records]:
        """Also gives each SCORED_SPLIT of the only node that leaves a row on both sides, in any
        order."""

    def fetch(self, start: int, stop: int) -> Fetched:
        """The rows at these places, for a node that integer sums cannot score."""

    def make_pool(self, n_slots: int, n_features: int) -> None:
        """Replace the pool. A slot holds a node's histograms of all the features of a query."""

    def move(self, nodes: Records) -> None:
        """Put the rows left of each node's cut before the others, both in their order."""

    def spread(self, nodes: Records, values: np.ndarray, to_host: bool) -> Array:
        """For each row of the table, its node's item of `values`: int64 or float64.

        A row in none of the nodes has every bit set, which is -1 or NaN.
        """


class Scoring(NamedTuple, Generic[Placed]):
    """How to add up rises in squared error. Arrays are on the host or a GPU.

    An amount is two words: the integer nearest to it times `scale`, and likewise of what is left.
    """

    y: Placed  # Of float64, with a column for each output. Classes count through them all.
    is_for_classes: bool
    y_unit: float  # It brings differences under 1,
    weights: Placed  # Empty if they are equal.
    weight_unit: float  # and this the weights.
    scale: float
    group_of: Features = np.empty(0, np.int32)  # Each feature's, or -1.
    n_groups: int = 0
    # By row, or empty to score all: see `bagging.acceptance`. A tree scores a row that it did not
    # draw if the high half of hashed(its key, SHUFFLE_ROUNDS + row) is at most this.
    acceptance: NDArray[np.uint32] = np.empty(0, np.uint32)


class RankedRows(NamedTuple):
    """A forest's training rows, in the order of their targets."""

    order: Integers  # The rows of positive weight.
    ranks: NDArray[np.uint32]  # Of those rows' targets, among the distinct ones.
    weights: Floats | None  # By row. As in Targets, there are none beside a bootstrap.
    bootstrap: Bootstrap | None


class Predictor(Protocol):
    """A forest where a back end runs it."""

    name: str  # Of the back end.

    def predict(self, matrix: Matrix) -> Array:
        """The mean of the trees' leaves: (n_rows, n_outputs), where the matrix is."""

    def labels(self, matrix: Matrix, classes: np.ndarray) -> Array:
        """Each row's likeliest class, with no table of all rows' shares. It is where the matrix is
        if classes are numbers, and otherwise on the host."""

    def predict_trees(self, matrix: Matrix) -> Array:
        """Each tree's leaf: (n_trees, n_rows, n_outputs), where the matrix is."""

    def apply(self, matrix: Matrix, trees: range | None = None) -> NDArray[np.int32]:
        """The leaf that each row reaches in all or some trees: (n_trees, n_rows), on the host."""

    def out_of_bag(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, first_row: int = 0
    ) -> Floats:
        """As `predict`, over the trees that did not draw the row; NaN where all did.

        `matrix` is the training rows from `first_row` on, or the `values` of their table.
        """

    def shap_values(self, matrix: Matrix, covers: Explainer[TreeCovers]) -> tuple[Array, Array]:
        """The bias (n_rows, n_outputs) and the values (n_rows, n_features, n_outputs).

        This and the next two leave their results where the matrix is. A GPU keeps a copy of their
        second argument with the forest, and raises GpuMemoryError if that does not fit at all.
        """

    def contributions(self, matrix: Matrix, steps: Explainer[TreeSteps]) -> tuple[Array, Array]:
        """Shaped as `shap_values`."""

    def quantiles(self, matrix: Matrix, targets: KeptTargets, goals: Integers) -> Array:
        """For each row and goal, the least target at which the weight in the row's leaves reaches
        the goal, or else their greatest. Goals are positive."""

    def leaf_targets(
        self, matrix: Matrix, rows: RankedRows, seeds: Seeds, trees: range, n_threads: int
    ) -> list[TreeTargets]:
        """Return the targets that some trees drew into each of their leaves.

        `matrix` is the training rows, or the `values` of their table. `seeds` are of all trees.
        """

    def hash_leaves(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, trees: list[int]
    ) -> list[int]:
        """For some trees, the sum of hashed(0, leaf) over the distinct rows that it drew."""

    def loss_increases(
        self, matrix: Matrix, bootstrap: Bootstrap, seeds: Seeds, keys: Seeds, scoring: Scoring
    ) -> Integers:
        """(n_trees, n_groups + 1, 2): what permuting each group adds to the weighted error of the
        rows that a tree did not draw; then their weight. Each tree's key picks its permutation."""

    def similar_rows(self, matrix: Matrix, reference: Matrix, k: int) -> tuple[Array, Array]:
        """As the estimators' method of that name, where the matrix is."""


class Backend(Protocol):
    """The hot loops. For equal arguments, every back end returns the same bits."""

    name: str  # "cpu" or "cuda:N".
    n_threads: int  # Of the host.

    def quantize(
        self,
        matrix: Matrix,
        max_bins: int | None,
        rules: Rules | None = None,
        has_weight: Flags | None = None,
    ) -> Table:
        """Given the `rules` of trees, the table may leave out what those do not need, and cannot
        be held. A sparse matrix needs them for trees to grow.

        Given `has_weight`, the other rows shape no bin, and no tree on this table may hold them.
        """

    def partition_rows(self, table: Table, grouping: Grouping) -> PartitionRows:
        """Raises UnsoundValuesError."""

    def grow(
        self,
        table: Table,
        targets: Targets,
        rules: Rules,
        seeds: Seeds,
        keep: bool = False,
    ) -> Generator[Tree, None, None]:
        """One tree for each seed, in order. Closing the generator stops the work.

        `keep` says that these very trees will be given to `load`, which a GPU then need not copy.
        """

    def grow_and_finish(
        self, table: Table, targets: Targets, rules: Rules, seeds: Seeds, finish: Finish
    ) -> Generator[Tree, None, None]:
        """As `grow`, for several outputs and medians, whose figures the caller works out."""

    def load(self, forest: Forest) -> Predictor:
        """On a GPU the forest stays loaded until it is released, or its room is needed."""
