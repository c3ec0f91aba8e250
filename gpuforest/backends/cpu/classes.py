"""Candidates for the class criteria. CUDA twin: kernels/classes.cuh.

A side's *purity* is the sum of an integer term for each class's weight, so three ways give the same
candidates, and none needs bins * classes of memory:

    fold    class by class, from histograms; for many rows
    sweep   row by row, in order of bin or rank; for few rows, or many classes
    tally   a quicker sweep for some nodes: see tally.py
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuforest.backends.cpu.candidates import TAG_BIN, TAG_MISSING_LEFT, Candidates
from gpuforest.backends.cpu.criteria import class_shift, has_square_terms, term_of
from gpuforest.backends.cpu.histogram import CHUNK, ONE_CLASS, clear
from gpuforest.backends.cpu.simd import add_to, load, load_words, store, store_words
from gpuforest.backends.cpu.statistics import BY_COUNT, RowSet, steps_of, weight_of
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.criteria import Criterion, Token
from gpuforest.core.intrinsics import Pointer, as_int, at, lowest_bit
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
    moved: int  # Its weight left of the sweep.


class RunRow(Protocol):
    run: int
    weight: int  # Or its word, for a tally.


class Classes(NamedTuple):
    """The classes of the node at hand, and scratch. The last three are zero between uses."""

    max_tallied: int
    totals: Pointer[ClassTotals]  # One.
    runs: Pointer[Run]
    rows: Pointer[RunRow]  # Of a node of up to MAX_SWEEP rows.
    gathered: Pointer[int]  # CHUNK features' bins for those rows.
    swept: Pointer[int]  # Their indices, sorted by code, each with its code above bit 16.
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
        gathered=np.empty(CHUNK * GATHERED * used, np.uint8),
        swept=np.empty((MAX_SWEEP + 1) * used, np.int64),
        by_code=np.zeros(N_BINS, np.int64),
        prefixes=np.zeros(CHUNK * PREFIXES * used, np.int64),
        lanes=aligned_zeros((N_BINS + 1) * _MAX_TALLIED // 4 * used).view(np.int16),
    )


@inner
def find_runs(criterion: Token, classes: Classes, rows: RowSet) -> int:
    """Fill in `classes` for a node, and return its weight."""
    run, total, label, runs = -1, 0, -1.0, classes.runs
    is_counted = rows.weights.by == BY_COUNT and rows.scale.weight_scale == 1.0  # Saves 3 to 8%.
    for i in range(rows.n):
        entry = rows.entries[i]
        weight = as_int(entry.count)
        if not is_counted:
            weight = steps_of(weight_of(rows.weights, entry), rows.scale)
        run, label, total = run + (entry.y > label), entry.y, total + weight
        runs[run].stop, runs[run].weight = i + 1, total
        if rows.n <= MAX_SWEEP:
            classes.rows[i].run, classes.rows[i].weight = run, weight
    totals, before = classes.totals[0], 0
    totals.n_runs, totals.weight = run + 1, total
    totals.purity, totals.shift = 0, class_shift(total)
    for run in range(totals.n_runs):
        runs[run].weight, before = runs[run].weight - before, runs[run].weight
        totals.purity += term_of(criterion)(runs[run].weight >> totals.shift)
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


@inlined
def _sort_by_code(classes: Classes, codes: Codes) -> int:
    """A counting sort into `swept`. Returns the number of rows that are not missing."""
    places, occupied, n_present = classes.by_code, 0, 0
    for i in range(codes.n_rows):
        places[codes.codes[i]] += 1
        occupied |= 1 << (codes.codes[i] & 63)
    if codes.width < 64:
        occupied &= 2**63 - 1
        while occupied:
            code = lowest_bit(occupied)
            occupied &= occupied - 1
            places[code], n_present = n_present, n_present + places[code]
    else:
        for code in range(codes.width):
            count = places[code]
            places[code], n_present = n_present if count else 0, n_present + count
    places[MISSING_BIN] = n_present
    for i in range(codes.n_rows):
        code = as_int(codes.codes[i])
        classes.swept[places[code]] = code << 16 | i
        places[code] += 1
    for i in range(codes.n_rows):
        places[codes.codes[i]] = 0
    places[MISSING_BIN], classes.swept[codes.n_rows] = 0, -1
    return n_present


@inlined
def move_row(criterion: Token, run: Run, own: int, shift: int, purity: Purity) -> Purity:
    """Move a row of this class and weight from the right side to the left."""
    term = term_of(criterion)
    before, rest = run.moved, run.weight - run.moved
    run.moved = before + own
    left = purity.left + term((before + own) >> shift) - term(before >> shift)
    right = purity.right + term((rest - own) >> shift) - term(rest >> shift)
    return Purity(purity.n_rows + 1, left, purity.weight + own, right)


@inner
def sweep(
    criterion: Token, classes: Classes, codes: Codes, tag: int, out: Candidates, n: int
) -> int:
    """Add a candidate after each code that the rows have."""
    totals, swept = classes.totals[0], classes.swept
    n_present, shift = _sort_by_code(classes, codes), totals.shift
    for side in range(1 + (n_present < codes.n_rows)):
        for run in range(totals.n_runs):
            classes.runs[run].moved = 0
        purity = Purity(0, 0, 0, totals.purity)
        for i in range(n_present, codes.n_rows if side else 0):
            row = classes.rows[swept[i] & 0xFFFF]
            purity = move_row(criterion, classes.runs[row.run], row.weight, shift, purity)
        for i in range(n_present):
            row, code = classes.rows[swept[i] & 0xFFFF], swept[i] >> 16
            purity = move_row(criterion, classes.runs[row.run], row.weight, shift, purity)
            store_words(out.stats, n, purity)
            out.tags[n] = tag + code * TAG_BIN + side * TAG_MISSING_LEFT
            n += code != swept[i + 1] >> 16
    return n
