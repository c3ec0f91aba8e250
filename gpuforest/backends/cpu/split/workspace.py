"""The records that every splitter is given: `Growth` for the fit, `Workspace` for the thread's
scratch memory, and `Node` for the node that is being split."""

from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gpuforest.backends.cpu.data.matrix import ByColumn, TableView, view_table
from gpuforest.backends.cpu.data.sparse_table import SparseTable, view_sparse_table
from gpuforest.backends.cpu.split.candidates import Candidates, new_candidates
from gpuforest.backends.cpu.split.category_candidates import Categorical, new_categorical
from gpuforest.backends.cpu.split.classes import Classes, new_classes
from gpuforest.backends.cpu.split.histogram import STRIDE, RowBlock, new_block
from gpuforest.backends.cpu.split.monotonic import Bounded
from gpuforest.backends.cpu.split.scoring import Scorer, scorer_of
from gpuforest.backends.cpu.split.statistics import PACKED, WIDE, RowSet, Stat
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.backends.sampling.random_choices import feature_positions
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.criteria import SQUARED_ERROR
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import by_reference, inlined

View = TypeVar("View", TableView, SparseTable)
Splitter = TypeVar("Splitter")


@by_reference
class Growth(NamedTuple, Generic[View]):
    """A fit's table and `Plan`, in a form that compiled code can read. All threads share it."""

    table: View
    kind: Stat  # The zero of the statistic that is summed: `PACKED` or `WIDE`.
    scorer: Scorer  # Its criterion also tells what is summed.
    max_features: int
    max_depth: int
    min_samples_split: int
    orders: Pointer[int]  # The shuffles from which nodes draw their features: see `feature_orders`.
    n_orders: int
    positions: Pointer[int]  # By shuffle and feature: its index in the shuffle. None if dense.
    is_random: bool  # Whether thresholds are drawn at random, as in extra trees.
    n_classes: int  # 0 for regression, and for several outputs.
    has_outputs: bool  # Whether there are several outputs.
    # Whether every node gets its own fixed-point scale, and never keeps its parent's.
    rescale: bool
    is_centred: bool  # Whether a scale may shift the targets, which the Poisson criterion forbids.
    sum_scale: float  # Of the scales that nodes inherit.
    is_cancelled: Pointer[int]  # One flag. Once it is set, all threads stop growing.


@by_reference
class Workspace(NamedTuple, Generic[Splitter]):
    """One thread's scratch memory: what any splitter may use, and the splitter's own."""

    block: RowBlock
    candidates: Candidates
    classes: Classes
    hists: Pointer[int]  # Up to FEATURES_AT_ONCE histograms; for classes, zero between uses.
    own_bins: Pointer[int]  # By row: its bin, when a feature is binned afresh for one node.
    # None if no feature is categorical, so that the steps for those are not compiled. The generic
    # splitter has no use for it.
    categorical: Categorical | None
    splitter: Splitter  # Its class tells how nodes are split: see cpu/splitters/choice.py.


class Pending(Protocol):
    """A node on the stack of those that wait to be grown.

    Entries alternate between two buffers, one for even depths and one for odd.
    """

    start: int  # Its entries are those from `start` to `stop`, in the buffer of its depth.
    stop: int
    depth: int
    parent: int  # The index of its parent if it is a right child, and else `NO_PARENT`.
    first_leaf: int  # For a root: the index of its tree's first leaf, and first internal node.
    has_cached_histograms: bool  # Whether its parent left histograms for it in the cache.
    key: np.uint64  # A hash of the tree's seed and the path to the node. It seeds the node's draws.
    centre: float  # This and `unit` are those of its parent's fixed-point scale.
    unit: float
    lower: float  # This and `upper` bound its leaves' values, under monotonic constraints.
    upper: float


class Node(NamedTuple):
    """The node that is being split, as a splitter sees it."""

    rows: RowSet
    order: Pointer[int]  # Its features, as drawn. A feature's *position* is its index here.
    draw: int  # The index in `Growth.orders` at which `order` begins.
    bounded: Bounded  # Its monotonic constraints and bounds, or None if the fit has none.
    key: np.uint64  # Seeds its random draws.
    start: int  # The index of its first entry, in the buffer of its depth.
    depth: int
    stack_index: int  # Its index on the stack of pending nodes.
    has_cached_histograms: (
        bool  # Whether its parent left it cached histograms, under the scale that it now has.
    )
    # Where a categorical split writes its categories, as bits of bins.
    category_words: Pointer[int]


def new_growth(table: Table, plan: Plan, by_column: ByColumn) -> Growth:
    """Return the `Growth` of a fit, which compiled code reads in place of the table and the plan.

    Under monotonic constraints two classes are summed as numbers, so squared error stands for the
    class criterion here. The `Constraints` keep the criterion that scores the splits.
    """
    scorer = scorer_of(plan)
    if plan.criterion.is_for_classes and not plan.by_class:
        scorer = scorer._replace(criterion=SQUARED_ERROR.token)
    n_shuffles = len(plan.orders) // 2
    positions = feature_positions(table.n_features, n_shuffles) if table.is_sparse else None
    return Growth(
        view_sparse_table(table) if table.is_sparse else view_table(table, by_column),  # type: ignore[type-var]
        PACKED if plan.packed else WIDE,
        scorer,
        plan.rules.max_features,
        plan.rules.max_depth,
        plan.rules.min_samples_split,
        plan.orders,
        len(plan.orders),
        positions,  # type: ignore[arg-type]
        plan.rules.is_random,
        plan.n_classes,
        plan.n_outputs > 1,
        plan.rescale,
        plan.criterion.is_centred,
        plan.sum_scale,
        is_cancelled=np.zeros(1, np.int64),
    )


def new_workspace(
    table: Table, plan: Plan, splitter: Splitter, n_histograms: int = 0
) -> Workspace[Splitter]:
    """Allocate one thread's scratch memory, with capacity for `n_histograms` histograms."""
    categorical = None
    if plan.rules.categorical_indices and not plan.is_generic:
        categorical = new_categorical(plan.rules.categorical_indices, table)
    return Workspace(
        new_block(),
        new_candidates(),
        new_classes(plan.criterion, plan.n_classes),
        hists=aligned_zeros(n_histograms * STRIDE * len(WIDE)),
        own_bins=np.empty(table.n_rows, np.uint8),
        categorical=categorical,
        splitter=splitter,
    )


@inlined
def may_split(growth: Growth, n_rows: int, depth: int) -> bool:
    """Return whether the fit's limits let a node of this size and depth be split."""
    return n_rows >= growth.min_samples_split and depth < growth.max_depth
