"""Candidates for the class criteria. CUDA twin: kernels/splitters/histogram/classes.cuh.

A side's *purity* is the sum of an integer term for each class's weight, so three ways give the same
candidates, and none needs bins * classes of memory:

    fold    class by class, from histograms; for many rows
    sweep   row by row, in order of bin or rank; for few rows, or many classes: see sweep.py
    tally   a quicker sweep for some nodes: see class_counts.py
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
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import dtype_of

MAX_SWEEP = 2**14  # Rows; a sweep's arrays should stay in the second-level cache.
GATHERED = MAX_SWEEP + 64  # From one feature's gathered bins to the next.
_MAX_TALLIED = 64  # Classes. With more, a sweep is cheaper.


class Purity(NamedTuple):
    """A candidate's statistic. The rows and weight on the left lie where Moments has them."""

    n_rows: int
    left: int
    weight: int
    right: int


NO_PURITY = Purity(0, 0, 0, 0)
PREFIXES = 2 * N_BINS * len(NO_PURITY)  # Words for a feature: missing values right, then left.


class ClassTotals(Protocol):
    n_runs: int
    weight: int
    purity: int
    shift: int
    is_tallied: bool


class Run(Protocol):
    """The rows of one class, which lie together in every node."""

    stop: int
    weight: int


class RunRow(Protocol):
    run: int
    weight: int  # Or its word, for a tally.


class Classes(NamedTuple):
    """The classes of the node at hand, and scratch. The last four are zero between uses."""

    max_tallied: int
    totals: Pointer[ClassTotals]  # One.
    runs: Pointer[Run]
    rows: Pointer[RunRow]  # Of a node of up to MAX_SWEEP rows.
    gathered: Pointer[int]  # FEATURES_AT_ONCE features' bins for those rows.
    swept: Pointer[int]  # Their keys for a sweep, in order.
    moved: Pointer[int]  # By run: its weight on the near side of a sweep.
    by_code: Pointer[int]
    prefixes: Pointer[int]
    lanes: Pointer[int]


class Codes(NamedTuple):
    """A bin or a rank for each row of the node at hand: under `width`, or MISSING_BIN."""

    codes: Pointer[int]
    n_rows: int
    width: int


def new_classes(criterion: Criterion, n_classes: int) -> Classes:
    used = criterion.is_for_classes
    return Classes(
        max_tallied=_MAX_TALLIED * has_square_terms(criterion),
        totals=np.zeros(1, dtype_of(ClassTotals)),
        runs=np.empty(n_classes, dtype_of(Run)),
        rows=np.empty(MAX_SWEEP * used, dtype_of(RunRow)),
        gathered=np.empty(FEATURES_AT_ONCE * GATHERED * used, np.uint8),
        swept=np.empty(MAX_SWEEP * used, np.int64),
        moved=np.zeros(n_classes, np.int64),
        by_code=np.zeros(N_BINS, np.int64),
        prefixes=np.zeros(FEATURES_AT_ONCE * PREFIXES * used, np.int64),
        lanes=aligned_zeros((N_BINS + 1) * _MAX_TALLIED // 4 * used).view(np.int16),
    )


@inlined
def summarize_classes(
    criterion: Token, totals: ClassTotals, runs: Pointer[Run], n_runs: int, weight: int
) -> None:
    """Fill in a node's `totals` from its weight and the weights of its classes."""
    totals.n_runs, totals.weight = n_runs, weight
    totals.purity, totals.shift = 0, class_shift(weight)
    for run in range(n_runs):
        totals.purity += term_of(criterion)(runs[run].weight >> totals.shift)


@inner
def find_runs(criterion: Token, classes: Classes, rows: AnyRows) -> int:
    """Fill in `classes` for a node whose rows are sorted by class, and return its weight."""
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
    summarize_classes(criterion, classes.totals[0], runs, run + 1, total)
    return total


@inner
def fold_class(
    criterion: Token,
    classes: Classes,
    run: int,
    hist: Pointer[int],
    k: int,
    width: int,
    n_sides: int,
) -> None:
    """Add one class's histogram to the prefixes of the k-th feature, and clear it."""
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


@inner
def list_prefixes(classes: Classes, k: int, width: int, tag: int, out: Candidates) -> int:
    """List a candidate for each occupied bin of what `fold_class` built, and clear that."""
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
