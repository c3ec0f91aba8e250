"""Searching features of any number of bins, by which rows are sorted. Twin: kernels/sorted.cu.

A row's *key* is its bin * 2**32 + its number. The missing bin is taken to be the feature's width.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.candidates import (
    PADDING,
    TAG_BIN,
    TAG_MISSING_LEFT,
    Candidates,
    list_side,
)
from gpuforest.backends.cpu.classes import Purity
from gpuforest.backends.cpu.criteria import by_target, class_shift, term_of
from gpuforest.backends.cpu.cuts import Search, is_allowed, keep_cuts
from gpuforest.backends.cpu.held_view import HeldView, moments_at, row_at, scale_of
from gpuforest.backends.cpu.histogram import clear
from gpuforest.backends.cpu.simd import accumulator, add_to, load, store, store_words
from gpuforest.backends.cpu.split import Scorer
from gpuforest.backends.cpu.statistics import WIDE, Moments, Scale
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length, pointers
from gpuforest.core.jit import compiled, inlined, inner
from gpuforest.core.records import Held

_DIGIT_BITS = 11
ROW = 2**32 - 1


class _Room(NamedTuple):
    out: Candidates
    keys: Pointer[int]  # Twice the rows of a node, to sort from one half to the other.
    counts: Pointer[int]  # By digit.
    whole: Pointer[int]  # This and the next are as in Sorted.
    moved: Pointer[int]


class _Column(NamedTuple):
    bins: Pointer[int]
    width: int


class Sorted(NamedTuple):
    """A node's keys. The missing come last."""

    keys: Pointer[int]
    n_present: int
    n_rows: int
    scale: Scale
    whole: Pointer[int]  # This and the next have a weight for each class, zero between uses.
    moved: Pointer[int]


def new_room(n_rows: int, n_candidates: int, n_classes: int) -> Integers:
    n_words = 6 * (n_candidates + PADDING) + 2 * n_rows + 2**_DIGIT_BITS + 2 * n_classes
    return np.empty(n_words, np.int64)


@inlined
def _lay_out(words: Pointer[int], n_rows: int, n_candidates: int, n_classes: int) -> _Room:
    n = n_candidates + PADDING
    out, keys = Candidates(words, at(words, 4 * n), at(words, 5 * n)), at(words, 6 * n)
    whole = at(keys, 2 * n_rows + 2**_DIGIT_BITS)
    clear(whole, 2 * n_classes)
    return _Room(out, keys, at(keys, 2 * n_rows), whole, at(whole, n_classes))


@inlined
def _bin_at(held: HeldView, column: _Column, row: int) -> int:
    return min(as_int(column.bins[row * held.row_stride]), column.width)


@inlined
def _sort_by_digit(
    keys: Pointer[int], to: Pointer[int], n: int, shift: int, bits: int, counts: Pointer[int]
) -> None:
    mask, place = (1 << bits) - 1, 0
    clear(counts, mask + 1)
    for i in range(n):
        counts[keys[i] >> shift & mask] += 1
    for digit in range(mask + 1):
        counts[digit], place = place, place + counts[digit]
    for i in range(n):
        digit = keys[i] >> shift & mask
        to[counts[digit]] = keys[i]
        counts[digit] += 1


@inner
def _sort(held: HeldView, node: Held, column: _Column, room: _Room) -> Sorted:
    """A radix sort, whose digits have about as many values as there are rows."""
    n_present = n = as_int(node.stop - node.start)
    keys, spare, n_bits = room.keys, at(room.keys, n), max(1, bit_length(column.width))
    for i in range(n):
        row = row_at(held, node.start + i)
        keys[i] = _bin_at(held, column, row) << 32 | row
    n_digits = -(-n_bits // min(max(4, bit_length(n)), _DIGIT_BITS))
    bits = -(-n_bits // n_digits)
    for digit in range(n_digits):
        _sort_by_digit(keys, spare, n, 32 + digit * bits, bits, room.counts)
        keys, spare = spare, keys
    while n_present and keys[n_present - 1] >> 32 == column.width:
        n_present -= 1
    return Sorted(keys, n_present, n, scale_of(node.scale), room.whole, room.moved)


@inlined
def _close_candidate(run: Sorted, i: int, side: int, out: Candidates, n: int) -> int:
    """The statistic at place n is a candidate if row i is the last of its bin."""
    out.tags[n] = (run.keys[i] >> 32) * TAG_BIN + side * TAG_MISSING_LEFT
    return n + (i + 1 == run.n_present or run.keys[i + 1] >> 32 != run.keys[i] >> 32)


@inlined
def _list_binned(by: Token, held: HeldView, node: Held, column: _Column, room: _Room) -> int:
    """From a histogram, which takes the place of the keys."""
    hist, scale, width = room.keys, scale_of(node.scale), column.width
    clear(hist, (width + 1) * len(WIDE))
    for place in range(node.start, node.stop):
        row = row_at(held, place)
        add_to(hist, _bin_at(held, column, row), moments_at(by, held, row, scale))
    n, missing = list_side(WIDE, hist, width, 0, room.out, 0), load(WIDE, hist, width)
    return list_side(missing, hist, width, TAG_MISSING_LEFT, room.out, n) if missing.n_rows else n


@inlined
def total_of(node: Held) -> Moments:
    return Moments(node.total.count, node.total.sum, node.total.weight, node.total.square)


@inner
def _list_sums(
    by: Token, held: HeldView, node: Held, column: _Column, room: _Room
) -> tuple[int, Moments]:
    """As `list_bins`. Returns the number of candidates, and the total."""
    total = total_of(node)
    if (column.width + 1) * len(WIDE) <= 2 * total.n_rows:
        return _list_binned(by, held, node, column, room), total
    run, out = _sort(held, node, column, room), room.out
    missing, left, n = accumulator(WIDE), accumulator(WIDE), 0
    for i in range(run.n_present, run.n_rows):
        add_to(missing, 0, moments_at(by, held, run.keys[i] & ROW, run.scale))
    for side in range(1 + (run.n_present < run.n_rows)):
        store(left, 0, load(WIDE, missing, 0) if side else WIDE)
        for i in range(run.n_present):
            own = moments_at(by, held, run.keys[i] & ROW, run.scale)
            store(out.stats, n, add_to(left, 0, own))
            n = _close_candidate(run, i, side, out, n)
    return n, total


@inlined
def _class_at(by: Token, held: HeldView, run: Sorted, i: int) -> tuple[int, int]:
    row = run.keys[i] & ROW
    return as_int(held.y[row]), moments_at(by, held, row, run.scale).weight


@inlined
def move_class(
    by: Token, held: HeldView, run: Sorted, i: int, shift: int, purity: Purity
) -> Purity:
    """Move row i from the right side to the left."""
    term, (label, own) = term_of(by), _class_at(by, held, run, i)
    before, rest = run.moved[label], run.whole[label] - run.moved[label]
    run.moved[label] = before + own
    left = purity.left + term((before + own) >> shift) - term(before >> shift)
    right = purity.right + term((rest - own) >> shift) - term(rest >> shift)
    return Purity(purity.n_rows + 1, left, purity.weight + own, right)


@inlined
def forget(held: HeldView, run: Sorted, weights: Pointer[int]) -> None:
    for i in range(run.n_rows):
        weights[as_int(held.y[run.keys[i] & ROW])] = 0


@inner
def _list_classes(
    by: Token, held: HeldView, node: Held, column: _Column, room: _Room
) -> tuple[int, Moments]:
    run, out = _sort(held, node, column, room), room.out
    weight = whole = n = 0
    for i in range(run.n_rows):
        label, own = _class_at(by, held, run, i)
        run.whole[label], weight = run.whole[label] + own, weight + own
    shift = class_shift(weight)
    for i in range(run.n_rows):  # Each class once, at its first row.
        label = as_int(held.y[run.keys[i] & ROW])
        whole += 0 if run.moved[label] else term_of(by)(run.whole[label] >> shift)
        run.moved[label] = 1
    for side in range(1 + (run.n_present < run.n_rows)):
        forget(held, run, run.moved)
        purity = Purity(0, 0, 0, whole)
        for i in range(run.n_present, run.n_rows if side else 0):
            purity = move_class(by, held, run, i, shift, purity)
        for i in range(run.n_present):
            purity = move_class(by, held, run, i, shift, purity)
            store_words(out.stats, n, purity)
            n = _close_candidate(run, i, side, out, n)
    forget(held, run, run.moved)
    forget(held, run, run.whole)
    return n, Moments(run.n_rows, 0, weight, 0)


_list = by_target(sums=_list_sums, classes=_list_classes)


@compiled
def cut_sorted(
    held_fields: tuple,
    scorer_fields: tuple,
    search_fields: tuple,
    sizes: tuple[int, int, int],
    nodes: Records,
    widths: Integers,
    positions: tuple[int, int],
    words: Integers,
) -> None:
    """Search a span of positions. `words` is a `new_room` of those `sizes`.

    Plain tuples are quicker to pass than named ones.
    """
    held, room = pointers(HeldView(*held_fields)), _lay_out(pointers(words), *sizes)
    search = pointers(Search(Scorer(*scorer_fields), *search_fields))
    by = search.scorer.criterion
    for position in range(positions[0], positions[1]):
        feature = as_int(search.features[position])
        column = _Column(at(held.bins, feature * held.feature_stride), widths[feature])
        for index in range(len(nodes)):
            if is_allowed(search, index, position):
                n, total = _list(by)(by, held, nodes[index], column, room)
                keep_cuts(search, nodes[index], total, room.out, n, position)
