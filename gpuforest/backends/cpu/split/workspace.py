"""What the growing loops read: of the fit, of one thread's memory, and of the node at hand."""

from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gpuforest.backends.cpu.data.matrix import ByColumn, TableView, view_table
from gpuforest.backends.cpu.data.sparse_table import SparseTable, view_sparse_table
from gpuforest.backends.cpu.split.candidates import Candidates, new_candidates
from gpuforest.backends.cpu.split.classes import Classes, new_classes
from gpuforest.backends.cpu.split.histogram import STRIDE, Block, new_block
from gpuforest.backends.cpu.split.monotonic import Bounded
from gpuforest.backends.cpu.split.scoring import Scorer, scorer_of
from gpuforest.backends.cpu.split.statistics import PACKED, WIDE, RowSet, Stat
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.backends.sampling.random_choices import feature_positions
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.criteria import SQUARED_ERROR
from gpuforest.core.intrinsics import Pointer
from gpuforest.core.jit import inlined

View = TypeVar("View", TableView, SparseTable)
Splitter = TypeVar("Splitter")


class Growth(NamedTuple, Generic[View]):
    """A table and a Plan, for compiled code. All threads share it."""

    table: View
    kind: Stat
    scorer: Scorer  # Its criterion also tells what is summed.
    max_features: int
    max_depth: int
    min_samples_split: int
    orders: Pointer[int]
    n_orders: int
    positions: Pointer[int]  # By shuffle and feature: its place in `orders`. None if dense.
    is_random: bool
    n_classes: int
    has_outputs: bool  # Several.
    rescale: bool
    is_centred: bool
    sum_scale: float
    is_cancelled: Pointer[int]  # One.


class Workspace(NamedTuple, Generic[Splitter]):
    """One thread's memory: what any splitter may use, and the splitter's own."""

    block: Block
    candidates: Candidates
    classes: Classes
    hists: Pointer[int]  # Up to FEATURES_AT_ONCE histograms; for classes, zero between uses.
    own_bins: Pointer[int]  # By row: one feature binned afresh for the node at hand.
    splitter: Splitter  # Its class tells how nodes are split: see cpu/splitters/choice.py.


class Pending(Protocol):
    """A node that waits to be grown."""

    start: int  # Its entries, in the buffer of its depth.
    stop: int
    depth: int
    parent: int  # That branch, if this is its right child.
    first_leaf: int  # A root is told this, which is also where its branches start.
    is_kept: bool  # Whether its parent left it histograms.
    key: np.uint64  # A hash of the tree's seed and the path.
    centre: float  # Of its parent's scale.
    unit: float
    lower: float  # Its bounds, under monotonic constraints.
    upper: float


class Node(NamedTuple):
    """The node being split."""

    rows: RowSet
    order: Pointer[int]  # Its features, as drawn. A feature's *position* is its index here.
    draw: int  # Where that begins in the fit's `orders`.
    bounded: Bounded  # Under constraints, it stands for the fit's scorer. Else it is None.
    key: np.uint64
    start: int  # Of its entries, in the buffer of its depth.
    depth: int
    place: int  # On the stack.
    is_kept: bool  # Whether its parent left it histograms under this scale.
    category_words: Pointer[int]  # Where its set goes, if it is split on one.


def new_growth(table: Table, plan: Plan, by_column: ByColumn) -> Growth:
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
    return Workspace(
        new_block(),
        new_candidates(),
        new_classes(plan.criterion, plan.n_classes),
        hists=aligned_zeros(n_histograms * STRIDE * len(WIDE)),
        own_bins=np.empty(table.n_rows, np.uint8),
        splitter=splitter,
    )


@inlined
def may_split(growth: Growth, n_rows: int, depth: int) -> bool:
    """Return whether the fit's limits let a node of this size and depth be split."""
    return n_rows >= growth.min_samples_split and depth < growth.max_depth
