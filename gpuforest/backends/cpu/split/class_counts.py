"""The candidates of `sweep` with no sort, where terms are squares and a node's weight fits 16 bits.

Each code has a lane for each class, so a prefix of lanes gives the left purity, sum(L**2). The
right purity is sum(W**2) - 2 * sum(W * L) + sum(L**2), whose middle term adds up row by row. So
a row's *word* is its weight, its count at bit 16, and its weight times its class's at bit 32.

Without this, fits of 3 to 40 classes take 1.2 to 1.4 times as long.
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
from gpuforest.backends.cpu.split.classes import MAX_SWEEP, Classes, Codes, Purity, find_runs
from gpuforest.backends.cpu.split.statistics import AnyRows, Moments
from gpuforest.backends.cpu.split.sweep import sweep_codes
from gpuforest.core.constants import MISSING_BIN, N_BINS
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, at, lowest_bit
from gpuforest.core.jit import inlined, inner

_HALF_PAGE, _PAGE = (0, 0), (0, 0, 0, 0)  # A page is a vector of 16 lanes.


@inlined
def open_classes(criterion: Token, classes: Classes, rows: AnyRows) -> Moments:
    """Make `classes` ready for a node, and return its rows and weight."""
    weight, totals = find_runs(criterion, classes, rows), classes.totals[0]
    fits = rows.n <= MAX_SWEEP and weight < 2**15
    totals.is_tallied = fits and totals.n_runs <= classes.max_tallied
    if totals.is_tallied:
        for i in range(rows.n):
            row = classes.rows[i]
            row.weight = row.weight * (1 + (classes.runs[row.run].weight << 32)) + 2**16
    return Moments(rows.n, 0, weight, 0)


@inlined
def _fill_lanes(classes: Classes, codes: Codes, n_lanes: int) -> int:
    """Returns a mask of the occupied codes, which holds if there are under 64."""
    occupied = 0
    for i in range(codes.n_rows):
        code, run, word = as_int(codes.codes[i]), classes.rows[i].run, classes.rows[i].weight
        classes.by_code[code] += word
        classes.lanes[code * n_lanes + run] += word  # Its low 16 bits.
        occupied |= 1 << (code & 63)
    return occupied & 2**63 - 1


@inlined
def _occupied(words: Pointer[int]) -> int:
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
    code: int,
    clears: bool,
) -> int:
    """Add a code's lanes to those on the left, and return the purity there."""
    purity = 0
    for i in range(n_pages):
        purity += lane_squares(add_to(left, i, load(page, classes.lanes, code * n_pages + i)))
        if clears:
            store(classes.lanes, code * n_pages + i, page)
    if clears:
        classes.by_code[code] = 0
    return purity


@inlined
def _tally(
    page: tuple[int, ...],
    n_pages: int,
    left: Pointer[int],
    classes: Classes,
    codes: Codes,
    tag: int,
    out: Candidates,
    n: int,
) -> int:
    few, words = _fill_lanes(classes, codes, n_pages * 4 * len(page)), classes.by_code
    missing, words[MISSING_BIN], whole = words[MISSING_BIN], 0, classes.totals[0].purity
    for side in range(1 + (missing != 0)):
        word, is_last = side * missing, side == 1 or missing == 0
        for i in range(n_pages):
            store(left, i, page)
        if side:
            _take_lanes(page, n_pages, left, classes, MISSING_BIN, True)
        for first in range(0, codes.width, 64):
            occupied = few if codes.width < 64 else _occupied(at(words, first))
            while occupied:
                code, occupied = first + lowest_bit(occupied), occupied & occupied - 1
                word += words[code]
                on_left = _take_lanes(page, n_pages, left, classes, code, is_last)
                on_right = whole - 2 * (word >> 32) + on_left
                store_words(
                    out.stats, n, Purity(word >> 16 & 0xFFFF, on_left, word & 0xFFFF, on_right)
                )
                out.tags[n] = tag + code * TAG_BIN + side * TAG_MISSING_LEFT
                n += 1
    return n


@inner
def list_codes(
    criterion: Token, classes: Classes, codes: Codes, tag: int, out: Candidates, n: int
) -> int:
    """As `sweep_codes`, by the quickest way that the node allows."""
    totals = classes.totals[0]
    if not totals.is_tallied:
        return sweep_codes(criterion, classes, codes, tag, out, n)
    if totals.n_runs <= 8:
        return _tally(_HALF_PAGE, 1, accumulator(_HALF_PAGE), classes, codes, tag, out, n)
    if totals.n_runs <= 16:
        return _tally(_PAGE, 1, accumulator(_PAGE), classes, codes, tag, out, n)
    n_pages = (totals.n_runs + 15) >> 4
    left = at(classes.lanes, N_BINS * classes.max_tallied)  # Past those of the codes.
    return _tally(_PAGE, n_pages, left, classes, codes, tag, out, n)
