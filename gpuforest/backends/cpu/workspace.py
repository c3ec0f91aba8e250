"""What the growing loops read (a Job), and one thread's scratch memory (a Workspace)."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.classes import MAX_SWEEP, Classes, new_classes
from gpuforest.backends.cpu.codes import Rules, coded
from gpuforest.backends.cpu.histogram import STRIDE, Bins, Block, new_block
from gpuforest.backends.cpu.matrix import Values, values_of
from gpuforest.backends.cpu.split import Candidates, new_candidates
from gpuforest.backends.growth import Plan
from gpuforest.backends.protocol import Table
from gpuforest.core.arrays import aligned_empty, aligned_zeros
from gpuforest.core.constants import MISSING_BIN, N_BINS

CHUNK = 32  # Features whose histograms are built together, unless all are kept.
SPARE_ENTRIES = 32  # After a buffer's last, so that loops can read ahead to prefetch.
_KEPT_BYTES = 2**25  # Of histograms kept for sibling subtraction, per thread.


class Columns(NamedTuple):
    """A table. A bin is *mixed* if it holds more than one value."""

    values: Values
    bins: Bins
    low: Any
    high: Any
    is_mixed: Any
    n_mixed: Any
    widths: Any  # Bins in use, the missing one aside.
    has_missing: Any
    identity: Any  # Every feature, in order.


class Job(NamedTuple):
    columns: Columns
    rules: Rules
    orders: Any
    n_orders: int
    n_classes: int
    rescale: bool
    sum_scale: float
    n_kept: int  # Histograms of all features that a thread may keep; 0 for no subtraction.
    cancelled: Any


class Ranks(NamedTuple):
    """The small subtree at hand. Its rows have ids, and each feature a code for each id."""

    ids: Any  # By place in the subtree, twice over: partitions alternate between the halves.
    codes: Any
    state: Any  # See small.py.
    stats: Any
    hist: Any  # Zero between uses.
    doubles: Any
    singles: Any
    by_rank: Any
    keys: Any
    ranks: Any


class Workspace(NamedTuple):
    block: Block
    candidates: Candidates
    ranks: Ranks
    hist: Any  # CHUNK histograms; for classes, zero between uses.
    prefixes: Any  # For classes: CHUNK * 2 sides of prefix statistics, zero between uses.
    gathered: Any  # For classes: CHUNK columns of bins, by place in the node.
    own_bins: Any  # By row: one feature binned afresh for the node at hand.
    lone: Any  # Positions of the features that need that.
    sides: Any  # Two bytes for each bin, for a partition.
    kept: Any
    slots: Any  # Which of the kept histograms belongs to each place on the stack.


def columns_of(table: Table) -> Columns:
    low, high = table.low[:, :MISSING_BIN], table.high[:, :MISSING_BIN]
    is_mixed = table.low < table.high
    widths = ((low <= high) * np.arange(1, N_BINS, dtype=np.uint8)).max(axis=1).astype(np.int64)
    return Columns(
        values_of(table.values),
        Bins(table.bins, table.n_features),
        table.low,
        table.high,
        is_mixed.view(np.uint8),
        is_mixed.sum(axis=1),
        widths,
        (table.low[:, MISSING_BIN] == 0).view(np.uint8),
        np.arange(table.n_features, dtype=np.int32),
    )


def new_job(table: Table, plan: Plan) -> Job:
    n_kept = min(64, _KEPT_BYTES // (16 * STRIDE * table.n_features))
    # Subtraction costs all features of the smaller child, about a third of the rows.
    subtracts = plan.packed and 2 * plan.rules.max_features > table.n_features and n_kept > 2
    return Job(
        columns_of(table),
        coded(plan.rules),
        plan.orders,
        len(plan.orders),
        plan.n_classes,
        plan.rescale,
        plan.sum_scale,
        n_kept if subtracts else 0,
        np.zeros(1, np.int64),
    )


def new_workspace(table: Table, plan: Plan, job: Job) -> tuple[Workspace, Classes | None]:
    chunk, room = min(CHUNK, plan.rules.max_features), 2 * N_BINS
    ranks = Ranks(
        ids=np.zeros(room, np.uint8),
        codes=np.empty(table.n_features * N_BINS, np.uint8),
        state=np.empty(table.n_features * 4, np.int64),
        stats=aligned_zeros(4 * N_BINS),
        hist=aligned_zeros(4 * N_BINS),
        doubles=np.zeros(room),
        singles=np.zeros(room, np.float32),
        by_rank=np.zeros(room),
        keys=np.zeros(room, np.uint8),
        ranks=np.zeros(room, np.uint8),
    )
    workspace = Workspace(
        new_block(),
        new_candidates(),
        ranks,
        hist=aligned_zeros(chunk * STRIDE * 4),
        prefixes=aligned_zeros(chunk * 2 * N_BINS * 4 * plan.by_class),
        gathered=np.empty(chunk * (MAX_SWEEP + 64) * plan.by_class, np.uint8),
        own_bins=np.empty(table.n_rows, np.uint8),
        lone=np.empty(CHUNK, np.int64),
        sides=np.empty(2 * N_BINS, np.uint8),
        kept=aligned_empty(job.n_kept * table.n_features * STRIDE * 2, np.int64),
        slots=np.arange(job.n_kept),
    )
    return workspace, new_classes(
        plan.n_classes, plan.rules.criterion.code
    ) if plan.by_class else None
