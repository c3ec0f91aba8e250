"""The memory of one booster, as its compiled loops see it."""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.boosting.job import BoostingJob
from gpuforest.backends.boosting.plan import BoostingPlan
from gpuforest.backends.cpu.boost.cache import HistogramCache, new_cache
from gpuforest.backends.cpu.boost.draws import FeatureDraws, feature_draws
from gpuforest.backends.cpu.boost.losses import ScoredRows, new_float_blocks
from gpuforest.backends.cpu.boost.rounding import (
    MEASURES,
    ROUNDED_SUMS,
    Measures,
    RoundedSums,
    RowIntegers,
    TreeScales,
)
from gpuforest.backends.cpu.boost.tables import BoostedTable, SearchedFeatures, view_for_boosting
from gpuforest.backends.cpu.boost.team import MAX_TASKS, Team, new_team
from gpuforest.backends.cpu.split.candidates import PADDING, Candidates
from gpuforest.backends.cpu.split.categories import CategoryOrder
from gpuforest.backends.cpu.split.histogram import BLOCK_ROWS, STRIDE, RowBlock
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import aligned_empty, aligned_zeros
from gpuforest.core.constants import CATEGORY_WORDS, N_BINS
from gpuforest.core.intrinsics import Pointer, at
from gpuforest.core.jit import by_reference, inlined
from gpuforest.core.records import Totals, dtype_of

AHEAD = 64  # Loops may read this many items past a list of rows, to prefetch.
LEAF_WORDS = 4  # Of a leaf's wide sums: gradients, hessians, weights, and one that is unused.


class RowRange(Protocol):
    """A range of `RowOrder.rows`."""

    start: int
    stop: int


class Split(Protocol):
    """The best split that has been found for a node."""

    merit: int  # As an `ordered` integer, or NO_GAIN if there is none.
    position: int  # Of its feature.
    tag: int  # Its bin, and whether only missing values go right: see split/candidates.py.
    missing_left: int
    left: Totals


class GrowingNode(Protocol):
    """A node of the tree that is growing. It has the same index as its `BoostedNode`."""

    seen: RowRange  # The rows that the round sees.
    unseen: RowRange
    total: Totals  # `weight` is the sum of hessians.
    split: Split
    gain: float  # Of that split, in the units of the integers. It is 0 if the node cannot split.
    lower: float  # The bounds on the steps of its leaves, in those units too.
    upper: float
    key: np.uint64
    parent: int
    depth: int
    slot: int  # Where the cache has its histograms, or NO_SLOT.


class State(Protocol):
    """What the leader tells the team of the tree that is growing, and of the present step."""

    scales: TreeScales
    noise: float  # What a split of categories gains from noise alone: see `FeatureRules`.
    n_nodes: int
    n_leaves: int
    n_waiting: int  # The leaves that could split.
    node: int  # The node whose rows are summed and searched.
    sibling: int  # The node that has their parent's histograms, and subtracts from those, or -1.
    has_partials: int  # Whether threads have summed ranges of the node's rows already.
    moved: RowRange  # The rows that are being moved.
    column: int  # Where the bytes that decide their sides begin, or -1 if the labels do.


@by_reference
class Limits(NamedTuple):
    """The job's rules that are plain numbers."""

    learning_rate: float
    max_leaves: int  # It is no more than the rows and the depth allow.
    max_depth: int
    min_rows: int
    seed: np.uint64
    tracks_loss: bool
    is_sparse: bool
    cells_per_row: int  # How many cells of a node's histograms a row adds to, on average.
    n_bins: int  # Of all searched features together.


class RowOrder(NamedTuple):
    """The training rows in the order of their nodes. Each node's seen, or unseen, rows ascend."""

    rows: Pointer[int]
    staged: Pointer[int]
    sides: Pointer[int]  # By the byte that decides a row's side: 1 for left, and else 0.
    n_left: Pointer[int]  # By task.


@by_reference
class LeafLabels(NamedTuple):
    """The leaves of the tree that has been grown, and each row's number among them."""

    nodes: Pointer[int]  # By leaf: the index of its node.
    values: Pointer[float]  # By leaf.
    sums: Pointer[int]  # By thread, leaf and word.
    sums_stride: int  # Words from one thread's to the next's.
    few: Pointer[int]  # By row, a byte. It serves if there are at most N_BINS leaves.
    many: Pointer[int]  # By row, four bytes.


class SearchScratch(NamedTuple):
    """One thread's scratch for summing and searching histograms."""

    block: RowBlock
    candidates: Candidates
    categories: CategoryOrder
    dense: Pointer[int]  # A sparse feature's histogram, with its zeros.
    widened: Pointer[int]  # A categorical feature's histogram, with four words in each bin.
    by_rank: Pointer[int]  # The same, in the order of its categories.


class Found(NamedTuple):
    """What the tasks of a search find, by task and then for the node and its sibling."""

    splits: Pointer[Split]
    masks: Pointer[int]  # CATEGORY_WORDS for each of those.
    is_drawn: Pointer[int]  # What they are given: for the node and its sibling, by position.


@by_reference
class Workspace(NamedTuple):
    """All that the threads of one booster share."""

    plan: BoostingPlan
    limits: Limits
    team: Team
    state: Pointer[State]
    table: BoostedTable
    features: SearchedFeatures
    draws: FeatureDraws
    rows: ScoredRows
    integers: RowIntegers
    order: RowOrder
    leaves: LeafLabels
    nodes: Pointer[GrowingNode]
    waiting: Pointer[int]  # A heap of the leaves that could split.
    cache: HistogramCache
    found: Found
    measures: Pointer[Measures]  # By thread and score.
    rounded_sums: Pointer[RoundedSums]  # By thread.
    floats: Pointer[float]  # See `float_block`.
    words: Pointer[int]  # See `search_scratch`, as for the next.
    bytes: Pointer[int]


_MOST_CANDIDATES = 2 * N_BINS + PADDING
# Where each array of a thread's `SearchScratch` begins among its words, and where they end.
_STATS, _OFFSETS, _LEFTS, _TAGS, _GAINS, _KEYS, _DENSE, _WIDENED, _BY_RANK, _N_WORDS = np.cumsum(
    [0, 4 * BLOCK_ROWS, BLOCK_ROWS + AHEAD]
    + [words * _MOST_CANDIDATES for words in (4, 1, 1)]
    + [N_BINS, 4 * STRIDE, 4 * STRIDE, 4 * STRIDE]
).tolist()


@inlined
def search_scratch(words: Pointer[int], bytes: Pointer[int], thread: int) -> SearchScratch:
    """Return one thread's part of a workspace's `words` and `bytes`."""
    own, own_bytes = at(words, thread * _N_WORDS), at(bytes, thread * 2 * N_BINS)
    return SearchScratch(
        RowBlock(at(own, _STATS), at(own, _OFFSETS)),
        Candidates(at(own, _LEFTS), at(own, _TAGS), at(own, _GAINS)),
        CategoryOrder(own_bytes, at(own, _KEYS), at(own_bytes, N_BINS)),
        at(own, _DENSE),
        at(own, _WIDENED),
        at(own, _BY_RANK),
    )


@inlined
def part_of(start: int, stop: int, task: int, n_tasks: int) -> tuple[int, int]:
    """Return one of `n_tasks` nearly equal parts of the range from `start` to `stop`."""
    size = stop - start
    return start + size * task // n_tasks, start + size * (task + 1) // n_tasks


def limits_of(table: Table, job: BoostingJob, plan: BoostingPlan) -> Limits:
    """Return a job's limits, as the types that compiled code always sees."""
    rules = job.rules
    most = min(
        rules.max_leaves, plan.n_rows // rules.min_samples_leaf, 2 ** min(rules.max_depth, 31)
    )
    n_stored = len(table.bins.rows) if table.is_sparse else table.bins.size
    return Limits(
        float(rules.learning_rate),
        int(max(most, 1)),
        int(rules.max_depth),
        int(rules.min_samples_leaf),
        np.uint64(rules.seed % 2**64),
        bool(job.tracks_loss),
        table.is_sparse,
        cells_per_row=-(-n_stored // table.n_rows),
        n_bins=int(table.widths.sum()),
    )


def new_workspace(
    table: Table, job: BoostingJob, plan: BoostingPlan, rows: ScoredRows, n_threads: int
) -> Workspace:
    """Allocate a booster's memory. Much is never touched, and so takes up none."""
    limits, n_rows = limits_of(table, job, plan), plan.n_rows
    bins, features = view_for_boosting(table, job, n_threads)
    sums_stride = LEAF_WORDS * (limits.max_leaves + 4)
    return Workspace(
        plan,
        limits,
        new_team(n_threads),
        np.zeros(1, dtype_of(State)),
        bins,
        features,
        feature_draws(job.rules, plan, table.n_features),
        rows,
        RowIntegers(np.empty(n_rows, np.int32), aligned_empty(2 * n_rows, np.int64)),
        RowOrder(
            np.zeros(n_rows + AHEAD, np.uint32),
            np.empty(n_rows, np.uint32),
            np.zeros(N_BINS, np.uint8),
            np.zeros(MAX_TASKS, np.int64),
        ),
        LeafLabels(
            np.empty(limits.max_leaves, np.int64),
            np.empty(limits.max_leaves),
            aligned_empty(n_threads * sums_stride, np.int64),
            sums_stride,
            np.empty(n_rows, np.uint8),
            np.empty(n_rows, np.uint32),
        ),
        nodes=np.empty(2 * limits.max_leaves, dtype_of(GrowingNode)),
        waiting=np.empty(limits.max_leaves, np.int64),
        cache=new_cache(
            features.first_cells[-1], limits.max_leaves, n_rows * limits.cells_per_row, n_threads
        ),
        found=Found(
            np.zeros(2 * MAX_TASKS, dtype_of(Split)),
            np.zeros(2 * MAX_TASKS * CATEGORY_WORDS, np.int64),
            np.ones(2 * features.n, np.uint8),
        ),
        measures=np.zeros(n_threads * plan.n_scores, MEASURES),
        rounded_sums=np.zeros(n_threads, ROUNDED_SUMS),
        floats=new_float_blocks(n_threads),
        words=aligned_zeros(n_threads * _N_WORDS),
        bytes=np.zeros(n_threads * 2 * N_BINS, np.uint8),
    )
