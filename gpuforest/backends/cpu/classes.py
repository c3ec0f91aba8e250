"""Candidates for the class criteria. CUDA twin: kernels/criteria.cuh.

A side's purity is the sum of an integer term for each class's weight, so it can be built class
by class from histograms (`fold_class`) or row by row (`sweep`) with the same result, and
neither needs bins * classes of memory.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.codes import ENTROPY, GINI
from gpuforest.backends.cpu.criteria import entropy_term
from gpuforest.backends.cpu.split import TAG_BIN, TAG_MISSING_LEFT, Candidates
from gpuforest.backends.cpu.statistics import BY_COUNT, WIDE, Frame, Weights, steps_of
from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.constants import CLASS_BITS, MISSING_BIN, N_BINS
from gpuforest.core.intrinsics import (
    Pointer,
    add_to,
    at,
    bit_length,
    load,
    lowest_bit,
    store,
)
from gpuforest.core.jit import compiled, inlined, inner

MAX_SWEEP = 2**14  # Rows; a sweep's arrays should stay in the second-level cache.
_MAX_TALLIED = 64  # Classes. With more, a sweep is cheaper.
_TABLE = 2**14


class Classes(NamedTuple):
    """Scratch. A *run* is the rows of one class in the node at hand."""

    run_start: Any
    run_weight: Any
    moved: Any  # Each run's weight left of the sweep.
    rows: Any  # For each row: its run, and its integer weight or its word for a tally.
    swept: Any  # The rows' indices, sorted by code, each with its code above bit 16.
    places: Any  # Where each code's rows go in `swept`; zero between uses.
    tallies: Any  # Zero between uses.
    entropy_terms: Any


class Mix(NamedTuple):
    """The classes in a node."""

    n_runs: int
    weight: int
    purity: int
    shift: int  # Brings the weight under 2**CLASS_BITS.
    entropy: bool
    is_tallied: bool


NO_MIX = Mix(0, 0, 0, 0, False, False)


@compiled
def _fill_entropy_terms(terms: Any) -> None:
    for weight in range(len(terms)):
        terms[weight] = entropy_term(weight)


@functools.cache
def _entropy_terms() -> Any:
    terms = np.empty(_TABLE, np.int64)
    _fill_entropy_terms(terms)
    return terms


def new_classes(n_classes: int, criterion: int) -> Classes:
    tallies = N_BINS * _MAX_TALLIED // 4
    sizes = n_classes + 1, n_classes, n_classes, 2 * MAX_SWEEP, MAX_SWEEP + 1, N_BINS, tallies
    terms = _entropy_terms() if criterion == ENTROPY else np.empty(0, np.int64)
    return Classes._make([*(aligned_zeros(size) for size in sizes), terms])


@inlined
def class_term(classes: Classes, mix: Mix, weight: int) -> int:
    weight >>= mix.shift
    if not mix.entropy:
        return weight * weight
    return classes.entropy_terms[weight] if weight < _TABLE else entropy_term(weight)


@inlined
def _candidate(classes: Classes, mix: Mix, count: int, left: int, weight: int, right: int) -> Any:
    if mix.entropy:
        left -= class_term(classes, mix, weight)
        right -= class_term(classes, mix, mix.weight - weight)
    return count, left, weight, right


@inner
def find_runs(
    classes: Classes, criterion: int, weights: Weights, frame: Frame, entries: Pointer, n: int
) -> Mix:
    run, total, label, rows = -1, 0, -1, classes.rows
    is_counted = weights.kind == BY_COUNT and frame.weight_scale == 1.0
    for i in range(n):
        weight = entries[2 * i] >> 32 if is_counted else steps_of(weights, frame, entries, i)
        run, label = run + (entries[2 * i + 1] != label), entries[2 * i + 1]
        total += weight
        classes.run_start[run + 1], classes.run_weight[run] = i + 1, total
        if n <= MAX_SWEEP:
            rows[2 * i], rows[2 * i + 1] = run, weight
    shift, entropy = max(0, bit_length(total) - CLASS_BITS), criterion == ENTROPY
    is_tallied = criterion == GINI and n <= MAX_SWEEP and total < 2**15 and run < _MAX_TALLIED
    mix, purity, before = Mix(run + 1, total, 0, shift, entropy, is_tallied), 0, 0
    for run in range(mix.n_runs):
        classes.run_weight[run], before = classes.run_weight[run] - before, classes.run_weight[run]
        purity += class_term(classes, mix, classes.run_weight[run])
    for i in range(n if is_tallied else 0):
        rows[2 * i + 1] = rows[2 * i + 1] * (1 + (classes.run_weight[rows[2 * i]] << 32)) + 2**16
    return Mix(mix.n_runs, total, purity, shift, entropy, is_tallied)


@inner
def fold_class(
    classes: Classes, mix: Mix, run: int, hist: Pointer, width: int, sides: int, prefixes: Pointer
) -> None:
    """Add one class's (count, weight) histogram to prefixes[side][bin], and clear it."""
    total = classes.run_weight[run]
    for side in range(sides):
        count, weight = side * hist[2 * MISSING_BIN], side * hist[2 * MISSING_BIN + 1]
        own = at(prefixes, 4 * N_BINS * side)
        for bin in range(width):
            count += hist[2 * bin]
            weight += hist[2 * bin + 1]
            left, right = class_term(classes, mix, weight), class_term(classes, mix, total - weight)
            add_to(own, bin, (count, left, weight, right))
    for word in range(2 * width):
        hist[word] = 0
    store(hist, MISSING_BIN, (0, 0))


@inner
def list_prefixes(
    classes: Classes, mix: Mix, prefixes: Pointer, width: int, tag: int, out: Candidates, n: int
) -> int:
    """Add a candidate for each occupied bin of what `fold_class` built, and clear that."""
    has_missing = prefixes[4 * N_BINS] > prefixes[0]
    previous = 0
    for bin in range(width):
        is_occupied, previous = prefixes[4 * bin] != previous, prefixes[4 * bin]
        for side in range(1 + has_missing):
            count, left, weight, right = load(WIDE, prefixes, side * N_BINS + bin)
            store(out.stats, n, _candidate(classes, mix, count, left, weight, right))
            out.tags[n] = tag + bin * TAG_BIN + side * TAG_MISSING_LEFT
            n += is_occupied
        store(prefixes, bin, WIDE)
        store(prefixes, N_BINS + bin, WIDE)
    return n


@inlined
def _sort_by_code(classes: Classes, codes: Pointer, n_rows: int, width: int) -> int:
    """A counting sort into `swept`. Returns the number of rows that are not missing."""
    places, occupied, n_present = classes.places, 0, 0
    for i in range(n_rows):
        places[codes[i]] += 1
        occupied |= 1 << (codes[i] & 63)
    if width < 64:
        occupied &= 2**63 - 1
        while occupied:
            code = lowest_bit(occupied)
            occupied &= occupied - 1
            places[code], n_present = n_present, n_present + places[code]
    else:
        for code in range(width):
            count = places[code]
            places[code], n_present = n_present if count else 0, n_present + count
    places[MISSING_BIN] = n_present
    for i in range(n_rows):
        code = np.int64(codes[i])
        classes.swept[places[code]] = code << 16 | i
        places[code] += 1
    for i in range(n_rows):
        places[codes[i]] = 0
    places[MISSING_BIN] = 0
    return n_present


@inlined
def _move(classes: Classes, mix: Mix, item: int, state: Any) -> Any:
    """Move one row of `swept` from the right side to the left."""
    count, left, weight, right = state
    run, own = classes.rows[2 * (item & 0xFFFF)], classes.rows[2 * (item & 0xFFFF) + 1]
    before = classes.moved[run]
    rest = classes.run_weight[run] - before
    classes.moved[run] = before + own
    left += class_term(classes, mix, before + own) - class_term(classes, mix, before)
    right += class_term(classes, mix, rest - own) - class_term(classes, mix, rest)
    return count + 1, left, weight + own, right


@inner
def sweep(classes: Classes, mix: Mix, rows: tuple, out: Candidates, n: int) -> int:
    """Add a candidate after each code (a bin or a rank, under `width`) that the rows have."""
    codes, n_rows, width, tag = rows
    n_present = _sort_by_code(classes, codes, n_rows, width)
    swept = classes.swept
    swept[n_rows] = -1
    for side in range(1 + (n_present < n_rows)):
        for run in range(mix.n_runs):
            classes.moved[run] = 0
        state = 0, 0, 0, mix.purity
        for i in range(n_present, n_rows if side else 0):
            state = _move(classes, mix, swept[i], state)
        for i in range(n_present):
            state = _move(classes, mix, swept[i], state)
            count, left, weight, right = _candidate(classes, mix, *state)
            stat, code = at(out.stats, 4 * n), swept[i] >> 16
            stat[0], stat[1], stat[2], stat[3] = count, left, weight, right
            out.tags[n] = tag + code * TAG_BIN + side * TAG_MISSING_LEFT
            n += code != swept[i + 1] >> 16
    return n
