"""Listing a class criterion's candidates from 16-bit class counts, which spares a sweep's sort.

This serves if a class's term is its weight squared, as for Gini impurity, and the node's integer
weight is under 2**15. Without it, fits of 3 to 40 classes take 1.2 to 1.4 times as long.

Each bin has a 16-bit *lane* for each class, which holds the class's weight in that bin. A running
sum over the bins gives each class's weight L on the left, and so the left purity, sum(L**2), in a
few vector instructions. If W is a class's weight in the whole node, the right purity is

    sum((W - L)**2) = sum(W**2) - 2 * sum(W * L) + sum(L**2)

The first term is the node's purity, and the middle one adds up row by row. So each row is packed
into one *word*, and one addition sums all three of its fields:

    bits 0 to 15    the row's weight
    bits 16 to 31   1, to count the row
    bits 32 up      the row's weight times its class's W
"""

from gpuforest.backends.cpu.simd import (
    accumulator,
    add_to,
    lane_squares,
    load,
    store,
    store_words,
)
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_MISSING_LEFT, Candidates
from gpuforest.backends.cpu.split.classes import (
    MAX_SWEEP,
    Classes,
    Purity,
    RowBins,
    find_runs,
    summarize_classes,
)
from gpuforest.backends.cpu.split.statistics import AnyRows, Moments
from gpuforest.backends.cpu.split.sweep import sweep_row_bins
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, at, lowest_bit
from gpuforest.core.jit import inlined, stage

_HALF_PAGE, _PAGE = (0, 0), (0, 0, 0, 0)  # A *page* is a vector of 16 lanes, in four words.


@inlined
def open_classes(criterion: Token, classes: Classes, rows: AnyRows) -> Moments:
    """Record a node's classes and their weights in `classes`, and return the node's number of rows
    and weight as `Moments`.

    This also decides whether the node is light enough, and has few enough classes, for 16-bit class
    counts. If so, each weight in `classes.rows` is replaced by a packed word: the weight in bits 0
    to 15, a count of 1 from bit 16, and from bit 32 the weight times that of the row's whole class.
    """
    (n_runs, weight), totals = find_runs(classes, rows), classes.totals[0]
    summarize_classes(criterion, totals, classes.runs, n_runs, weight)
    fits = rows.n <= MAX_SWEEP and weight < 2**15
    totals.uses_class_counts = fits and totals.n_runs <= classes.max_counted_classes
    if totals.uses_class_counts:
        for i in range(rows.n):
            row = classes.rows[i]
            row.weight = row.weight * (1 + (classes.runs[row.run].weight << 32)) + 2**16
    return Moments(rows.n, 0, weight, 0)


@inlined
def _fill_lanes(classes: Classes, row_bins: RowBins, n_lanes: int) -> int:
    """Sum a node's rows by their bins of one feature, and return a mask of the occupied bins.

    Each row's packed word (its weight, count and a cross term) is added to `classes.by_row_bin`.
    Its weight is added to `classes.lanes`, which has `n_lanes` 16-bit counts for each bin, one for
    each class. The mask leaves out the missing bin, and is valid only if the feature has under 64
    bins.
    """
    occupied = 0
    for i in range(row_bins.n_rows):
        bin, run, word = as_int(row_bins.local_bins[i]), classes.rows[i].run, classes.rows[i].weight
        classes.by_row_bin[bin] += word
        classes.lanes[bin * n_lanes + run] += word  # Its low 16 bits.
        occupied |= 1 << (bin & 63)
    return occupied & 2**63 - 1


@inlined
def _occupied(words: Pointer[int]) -> int:
    """Return a mask with a bit for each of the first 64 words that is not zero."""
    mask = 0
    for bit in range(64):
        mask |= as_int(words[bit] != 0) << bit
    return mask


@inlined
def _take_lanes(
    page: tuple[int, ...],
    n_pages: int,
    left: Pointer[int],
    classes: Classes,
    bin: int,
    clears: bool,
) -> int:
    """Add one bin's class counts to the running counts in `left`, and return their sum of squares.

    The counts have 16 bits each, and fill `n_pages` vectors of the size of `page`, which is all
    zeros. If `clears`, the bin's counts and its packed sum of rows are then set to zero, ready for
    the next feature.
    """
    purity = 0
    for i in range(n_pages):
        purity += lane_squares(add_to(left, i, load(page, classes.lanes, bin * n_pages + i)))
        if clears:
            store(classes.lanes, bin * n_pages + i, page)
    if clears:
        classes.by_row_bin[bin] = 0
    return purity


@inlined
def _count_and_list(
    page: tuple[int, ...],
    n_pages: int,
    left: Pointer[int],
    classes: Classes,
    row_bins: RowBins,
    tag: int,
    out: Candidates,
    n: int,
) -> int:
    """Append a feature's candidate splits to the n in `out`, and return their new number.

    Each class's weight is counted by bin in 16 bits, and running sums then give each side's purity,
    the sum of its squared class weights. `tag` is the integer that identifies the split after bin
    0.

    The class counts of a bin take `n_pages` vectors of the size of `page`, which is all zeros.
    `left` is scratch of that size, for the running counts.
    """
    narrow_mask, words = _fill_lanes(classes, row_bins, n_pages * 4 * len(page)), classes.by_row_bin
    missing, words[MISSING_BIN], node_purity = words[MISSING_BIN], 0, classes.totals[0].purity
    for side in range(1 + (missing != 0)):
        word, is_last = side * missing, side == 1 or missing == 0
        for i in range(n_pages):
            store(left, i, page)
        if side:
            _take_lanes(page, n_pages, left, classes, MISSING_BIN, True)
        for first in range(0, row_bins.width, 64):
            occupied = narrow_mask if row_bins.width < 64 else _occupied(at(words, first))
            while occupied:
                bin, occupied = first + lowest_bit(occupied), occupied & occupied - 1
                word += words[bin]
                on_left = _take_lanes(page, n_pages, left, classes, bin, is_last)
                on_right = node_purity - 2 * (word >> 32) + on_left
                store_words(
                    out.stats, n, Purity(word >> 16 & 0xFFFF, on_left, word & 0xFFFF, on_right)
                )
                out.tags[n] = tag + bin * TAG_BIN + side * TAG_MISSING_LEFT
                n += 1
    return n


@stage
def _list_counted(classes: Classes, row_bins: RowBins, tag: int, out: Candidates, n: int) -> int:
    """Append a feature's candidate splits to the n in `out`, and return their new number. The
    classes are counted in as few vectors as hold them."""
    totals = classes.totals[0]
    if totals.n_runs <= 8:
        return _count_and_list(
            _HALF_PAGE, 1, accumulator(_HALF_PAGE), classes, row_bins, tag, out, n
        )
    if totals.n_runs <= 16:
        return _count_and_list(_PAGE, 1, accumulator(_PAGE), classes, row_bins, tag, out, n)
    n_pages = (totals.n_runs + 15) >> 4
    left = at(classes.lanes, N_BINS * classes.max_counted_classes)  # Past the lanes of the bins.
    return _count_and_list(_PAGE, n_pages, left, classes, row_bins, tag, out, n)


@inlined
def list_row_bins(
    criterion: Token, classes: Classes, row_bins: RowBins, tag: int, out: Candidates, n: int
) -> int:
    """Append a feature's candidate splits under a class criterion to the n in `out`, and return
    their new number.

    `row_bins` has the bin of each row of the node for which `open_classes` filled in `classes`. The
    classes are summed in 16-bit counts by bin if the node allows it. Otherwise the rows are sorted
    by bin and moved to the left one by one. `tag` is the integer that identifies the split after
    bin 0.
    """
    if classes.totals[0].uses_class_counts:
        return _list_counted(classes, row_bins, tag, out, n)
    return sweep_row_bins(criterion, classes, row_bins, tag, out, n)
