"""The CPU's single stages, on numbers that are worked out by hand, for both types of rows."""

import numba
import numpy as np
import pytest

from gpuforest.backends.cpu.data.matrix import Bins
from gpuforest.backends.cpu.split import histogram, statistics, sweep
from gpuforest.backends.cpu.split.candidates import (
    TAG_BIN,
    TAG_MISSING_ALONE,
    TAG_MISSING_LEFT,
    list_bins,
    new_candidates,
)
from gpuforest.backends.cpu.split.classes import Run
from gpuforest.backends.cpu.split.statistics import (
    WIDE,
    IndexedRows,
    Moments,
    RowSet,
    Scale,
    weights_of,
)
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.criteria import GINI, SQUARED_ERROR
from gpuforest.core.intrinsics import pointers
from gpuforest.core.records import ENTRY, dtype_of

RIGHT, LEFT, ALONE = 0, TAG_MISSING_LEFT, TAG_MISSING_ALONE  # Where missing values go.
# Under this scale a row adds its weight, weight * y and weight * y**2, with no rounding.
PLAIN = Scale(centre=0.0, unit=1.0, weight_scale=1.0, sum_scale=1.0, square_scale=1.0)
Y = np.array([1.0, 2.0, 9.0, 3.0, 4.0, 5.0])
WEIGHTS = np.array([1.0, 2.0, 9.0, 1.0, 3.0, 1.0])
BINS = np.array([0, 2, 1, 0, 2, MISSING_BIN], np.uint8)
NODE = [0, 1, 3, 4, 5]  # Row 2 is in another node.


def stored(numbers, y=Y, weights=WEIGHTS):
    """Return the rows with these numbers as a forest holds them, each drawn once."""
    entries = np.array([(row, 1, y[row]) for row in numbers], ENTRY)
    return RowSet(entries, len(numbers), weights_of(weights), PLAIN)


def indexed(numbers, y=Y, weights=WEIGHTS):
    """Return the rows with these numbers as the split finder holds them."""
    listed = np.array([2, *numbers], np.uint32)  # The rows start at position 1.
    token = SQUARED_ERROR.token
    return IndexedRows(listed, True, 1, len(numbers), y, weights_of(weights), PLAIN, token)


either_rows = pytest.mark.parametrize("rows_of", [stored, indexed])


@numba.njit
def measure(rows):
    rows = pointers(rows)
    return statistics.total_of(WIDE, rows), statistics.extremes_of(rows)


@numba.njit
def build(rows, chosen, block, hist):
    histogram.build_histograms(
        WIDE, pointers(rows), pointers(chosen), pointers(block), pointers(hist)
    )


@numba.njit
def subtract(parent, child):
    histogram.subtract_histograms(WIDE, pointers(parent), pointers(child), 1)


@numba.njit
def scan(hist, width, out):
    return list_bins(WIDE, pointers(hist), width, 0, pointers(out), 0)


@numba.njit
def run_sweep(node, rows, zero_bin, out):
    return sweep.sweep(pointers(node), pointers(rows), zero_bin, 0, pointers(out), 0)


def histogram_of(rows):
    """Return the rows' histogram over BINS, built in memory that starts out dirty."""
    hist = np.full((histogram.STRIDE, len(WIDE)), -1, np.int64)
    chosen = histogram.Selection(Bins(BINS, 1, 1), np.zeros(1, np.int32), 1)
    build(rows, chosen, histogram.new_block(), hist)
    return hist


def listed(out, n):
    """Return each candidate's bin, the side of its missing values, and its four sums."""
    stats = out.stats[: 4 * n].reshape(n, 4).tolist()
    return [
        (tag // TAG_BIN, tag & (LEFT | ALONE), *stat)
        for tag, stat in zip(out.tags[:n].tolist(), stats, strict=True)
    ]


def swept(criterion, rows, total, bins, zero_bin, class_weights=()):
    """Return the candidates of a sweep. `bins` maps indexes of rows to their bins, in order."""
    keys = np.array([bin << 32 | index for index, bin in bins.items()])
    n_present = sum(bin != MISSING_BIN for bin in bins.values())
    runs, moved = np.zeros(len(class_weights), dtype_of(Run)), np.zeros(len(class_weights), int)
    runs["weight"], purity = class_weights, sum(weight**2 for weight in class_weights)
    classes, out = sweep.SweptClasses(runs, moved, len(runs), purity, 0), new_candidates()
    node = sweep.SweptNode(criterion.token, rows, total, classes)
    n = run_sweep(node, sweep.SortedRows(keys, n_present, len(keys)), zero_bin, out)
    assert not moved.any()
    return listed(out, n)


TOTAL = Moments(n_rows=5, sum=1 + 4 + 3 + 12 + 5, weight=8, square=1 + 8 + 9 + 48 + 25)
CANDIDATES = [
    (0, RIGHT, 2, 4, 2, 10),
    (2, ALONE, 4, 20, 7, 66),  # Bin 1 is empty, and gives none.
    (0, LEFT, 3, 9, 3, 35),
    (2, LEFT, *TOTAL),
]


@either_rows
def test_totals_and_extremes_cover_only_the_node(rows_of):
    assert measure(rows_of(NODE)) == (TOTAL, (1.0, 5.0, 1.0, 3.0))


@either_rows
def test_a_histogram_sums_the_rows_of_each_bin(rows_of):
    expected = np.zeros((histogram.STRIDE, len(WIDE)))
    expected[[0, 2, MISSING_BIN]] = [2, 4, 2, 10], [2, 16, 5, 56], [1, 5, 1, 25]
    np.testing.assert_array_equal(histogram_of(rows_of(NODE)), expected)


def test_a_parent_less_one_child_is_the_other_child():
    parent = histogram_of(stored(NODE))
    subtract(parent, histogram_of(stored([0, 4, 5])))
    assert parent[:3].tolist() == [[1, 3, 1, 9], [0, 0, 0, 0], [1, 4, 2, 8]]
    assert not parent[3:].any()


def test_a_scan_lists_each_occupied_bin_with_missing_values_on_either_side():
    out = new_candidates()
    assert listed(out, scan(histogram_of(stored(NODE)), 3, out)) == CANDIDATES


@pytest.mark.parametrize(
    ("bins", "zero_bin"),
    [
        pytest.param({0: 0, 2: 0, 1: 2, 3: 2, 4: MISSING_BIN}, 1, id="no zeros"),
        pytest.param({1: 2, 3: 2, 4: MISSING_BIN}, 0, id="zeros below the stored"),
        pytest.param({0: 0, 2: 0, 4: MISSING_BIN}, 2, id="zeros above the stored"),
        pytest.param({2: 0, 1: 2, 3: 2, 4: MISSING_BIN}, 0, id="zeros share a bin"),
    ],
)
@either_rows
def test_a_sweep_lists_the_candidates_of_the_scan(rows_of, bins, zero_bin):
    assert swept(SQUARED_ERROR, rows_of(NODE), TOTAL, bins, zero_bin) == CANDIDATES


def test_a_sweep_of_classes_gives_the_sums_of_squared_class_weights():
    labels = np.array([0.0, 1.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 1.0, 1.0])
    rows, total = stored(range(10), labels, np.ones(10)), Moments(10, 0, 10, 0)
    bins = {0: 0, 1: 1, 2: 1, 3: 3, 4: 4}  # Rows 5 to 9 are zeros, in bin 2.
    assert swept(GINI, rows, total, bins, 2, class_weights=[5, 5]) == [
        # The bin, the side of missing values, and then rows, purity, weight and the right's purity.
        (0, RIGHT, 1, 1**2 + 0**2, 1, 4**2 + 5**2),
        (1, RIGHT, 3, 2**2 + 1**2, 3, 3**2 + 4**2),
        (2, RIGHT, 8, 5**2 + 3**2, 8, 0**2 + 2**2),
        (3, RIGHT, 9, 5**2 + 4**2, 9, 0**2 + 1**2),
        (4, RIGHT, 10, 5**2 + 5**2, 10, 0),
    ]
