"""Candidate splits for the class criteria. CUDA twin: kernels/splitters/histogram/classes.cuh.

A side's *purity* is the sum, over its classes, of an integer term of the class's weight: the square
for Gini impurity, and weight * log2(weight) for entropy. Integers add up alike in any order, so
three ways give the same candidates. Only the last needs memory for bins * classes:

    class by class   from one histogram at a time, for many rows: see `add_class_histogram`
    sweep            row by row in order of bin, for few rows or many classes: see sweep.py
    class counts     quicker than a sweep, for small weights and few classes: see class_counts.py

A node's rows are sorted by class, so each class that is present forms one *run* of rows.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.simd import add_to, load, load_words, store
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_MISSING_LEFT, Candidates
from gpuforest.backends.cpu.split.criteria import class_shift, has_square_terms, term_of
from gpuforest.backends.cpu.split.histogram import FEATURES_AT_ONCE, ONE_CLASS, clear
from gpuforest.backends.cpu.split.statistics import (
    BY_COUNT,
    AnyRows,
    entry_at,
    integer_weight_of,
    weight_of,
)
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.criteria import Criterion, Token
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import by_reference, inlined, stage
from gpuforest.core.records import dtype_of

MAX_SWEEP = 2**14  # The most rows to sweep, so that the arrays stay in the second-level cache.
GATHERED = MAX_SWEEP + 64  # The stride from one feature's gathered bins to the next.
_MAX_COUNTED_CLASSES = (
    64  # The most classes for 16-bit class counts. With more, a sweep is cheaper.
)


class Purity(NamedTuple):
    """A candidate's statistic under a class criterion.

    `n_rows` and `weight` are the left side's, and lie in the same words as in `Moments`.
    """

    n_rows: int
    left: int  # The purity of the left side.
    weight: int
    right: int  # The purity of the right side.


NO_PURITY = Purity(0, 0, 0, 0)
PREFIXES = 2 * N_BINS * len(NO_PURITY)  # Words for a feature: missing values right, then left.


class ClassTotals(Protocol):
    """What is known of all of a node's classes together."""

    n_runs: int  # The number of classes that are present.
    weight: int  # The node's, in fixed point.
    purity: int  # Of the whole node.
    shift: int  # The bits that a class's weight loses before its term is taken.
    uses_class_counts: bool  # Whether the node uses the 16-bit counts of class_counts.py.


class Run(Protocol):
    """The rows of one class, which lie together in every node."""

    stop: int  # The index after its last row, within the node.
    weight: int  # In fixed point.


class RunRow(Protocol):
    """The class and the integer weight of one row of a node."""

    run: int  # The index of its class among those that are present.
    weight: int  # Or the row's packed word, if the node uses class_counts.py.


@by_reference
class Classes(NamedTuple):
    """One thread's description of the current node's classes, and its scratch for searching them.

    The last four arrays are zero between uses.
    """

    max_counted_classes: (
        int  # The most classes for class_counts.py, or 0 if the criterion cannot use it.
    )
    totals: Pointer[ClassTotals]  # A single record.
    runs: Pointer[Run]
    rows: Pointer[RunRow]  # By row. It is filled in only if the node has at most MAX_SWEEP rows.
    gathered: Pointer[int]  # FEATURES_AT_ONCE features' bins for those rows.
    swept: Pointer[int]  # Their keys for a sweep, in order of bin.
    moved: Pointer[int]  # By run: its weight on the near side of a sweep.
    by_row_bin: Pointer[
        int
    ]  # By bin: the offsets of a counting sort, or the sum of the rows' words.
    prefixes: Pointer[int]  # By feature, side of missing values and bin: a candidate's `Purity`.
    lanes: Pointer[int]  # By bin and run: a 16-bit class count.


class RowBins(NamedTuple):
    """One feature's bin, or local bin, for each row of a node. It is under `width`, or
    MISSING_BIN."""

    local_bins: Pointer[int]
    n_rows: int
    width: int


def new_classes(criterion: Criterion, n_classes: int) -> Classes:
    """Allocate and return one thread's scratch for searching a node under a class criterion.

    Its large arrays are empty unless the criterion is for classes.
    """
    used = criterion.is_for_classes
    return Classes(
        max_counted_classes=_MAX_COUNTED_CLASSES * has_square_terms(criterion),
        totals=np.zeros(1, dtype_of(ClassTotals)),
        runs=np.empty(n_classes, dtype_of(Run)),
        rows=np.empty(MAX_SWEEP * used, dtype_of(RunRow)),
        gathered=np.empty(FEATURES_AT_ONCE * GATHERED * used, np.uint8),
        swept=np.empty(MAX_SWEEP * used, np.int64),
        moved=np.zeros(n_classes, np.int64),
        by_row_bin=np.zeros(N_BINS, np.int64),
        prefixes=np.zeros(FEATURES_AT_ONCE * PREFIXES * used, np.int64),
        lanes=aligned_zeros((N_BINS + 1) * _MAX_COUNTED_CLASSES // 4 * used).view(np.int16),
    )


@inlined
def summarize_classes(
    criterion: Token, totals: ClassTotals, runs: Pointer[Run], n_runs: int, weight: int
) -> None:
    """Fill in a node's `totals` from its weight and the weights of its classes.

    `runs` has a record for each of the `n_runs` classes that are present. The node's purity is the
    sum of the criterion's term, such as the square, of each class's weight. Those weights first
    lose `totals.shift` low bits, so that the sum fits int64.
    """
    totals.n_runs, totals.weight = n_runs, weight
    totals.purity, totals.shift = 0, class_shift(weight)
    for run in range(n_runs):
        totals.purity += term_of(criterion)(runs[run].weight >> totals.shift)


@stage
def find_runs(classes: Classes, rows: AnyRows) -> tuple[int, int]:
    """Find where each class's rows end in a node, and what they weigh. Return the number of classes
    that are present, and the node's weight.

    The rows must be sorted by class, so that each class is one run of rows. The results go to
    `classes.runs`. In a node of up to MAX_SWEEP rows, each row's run and weight also go to
    `classes.rows`. All weights are in fixed point.
    """
    run, total, label, runs = -1, 0, -1.0, classes.runs
    is_counted = rows.weights.by == BY_COUNT and rows.scale.weight_scale == 1.0  # Saves 3 to 8%.
    for i in range(rows.n):
        entry = entry_at(rows, i)
        weight = as_int(entry.count)
        if not is_counted:
            weight = integer_weight_of(weight_of(rows.weights, entry), rows.scale)
        run, label, total = run + (entry.y > label), entry.y, total + weight
        runs[run].stop, runs[run].weight = i + 1, total
        if rows.n <= MAX_SWEEP:
            classes.rows[i].run, classes.rows[i].weight = run, weight
    for later in range(run, 0, -1):  # So far, each weight includes those of the runs before it.
        runs[later].weight -= runs[later - 1].weight
    return run + 1, total


@stage
def add_class_histogram(
    criterion: Token,
    classes: Classes,
    run: int,
    hist: Pointer[int],
    k: int,
    width: int,
    n_sides: int,
) -> None:
    """Add one class's part to the statistic of every candidate split of the k-th feature.

    `run` is the class's index among those in the node, and `hist` is the histogram of its rows
    alone, which is left zero. Its part is its rows and weight on the left, and the criterion's
    term, such as the square, of its weight on each side. These add up in `classes.prefixes`.
    `n_sides` is 2 if missing values are to be tried on the left too, and else 1.
    """
    term, shift, total = term_of(criterion), classes.totals[0].shift, classes.runs[run].weight
    prefixes, missing = at(classes.prefixes, k * PREFIXES), load_words(ONE_CLASS, hist, MISSING_BIN)
    for side in range(n_sides):
        n_rows, weight = side * missing.n_rows, side * missing.weight
        for bin in range(width):
            own = load_words(ONE_CLASS, hist, bin)
            n_rows, weight = n_rows + own.n_rows, weight + own.weight
            purity = Purity(n_rows, term(weight >> shift), weight, term((total - weight) >> shift))
            add_to(prefixes, side * N_BINS + bin, purity)
    clear(hist, width * len(ONE_CLASS))
    store(hist, MISSING_BIN, ONE_CLASS)


@stage
def list_prefixes(classes: Classes, k: int, width: int, tag: int, out: Candidates) -> int:
    """List the k-th feature's candidate splits from the start of `out`, and return their number.

    `add_class_histogram` has summed the statistic of the split after every bin in
    `classes.prefixes`. Those of the occupied bins are copied, and all are left zero. `tag` is the
    integer that identifies the split after bin 0.
    """
    prefixes, n, n_before = at(classes.prefixes, k * PREFIXES), 0, 0
    has_missing = load(NO_PURITY, prefixes, N_BINS).n_rows > load(NO_PURITY, prefixes, 0).n_rows
    for bin in range(width):
        n_rows = load_words(NO_PURITY, prefixes, bin).n_rows
        for side in range(1 + has_missing):
            store(out.stats, n, load(NO_PURITY, prefixes, side * N_BINS + bin))
            out.tags[n] = tag + bin * TAG_BIN + side * TAG_MISSING_LEFT
            n += n_rows != n_before
        store(prefixes, bin, NO_PURITY)
        store(prefixes, N_BINS + bin, NO_PURITY)
        n_before = n_rows
    return n
