"""Searching features of any number of bins, by sorting each node's rows by bin.

CUDA twin: kernels/finder/sorted.cu. Here the missing bin is numbered as the feature's width, that
is its number of bins, so that it adds no digits to the sort.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.finder.category_search import is_categorical, search_wide_categories
from gpuforest.backends.cpu.finder.class_search import NodeClasses, swept_node
from gpuforest.backends.cpu.finder.scored_splits import Search, is_allowed, keep_splits
from gpuforest.backends.cpu.finder.scratch import thread_scratch
from gpuforest.backends.cpu.finder.view import PartitionView, rows_of
from gpuforest.backends.cpu.simd import add_to, load
from gpuforest.backends.cpu.split.candidates import (
    MAX_CANDIDATES,
    TAG_MISSING_LEFT,
    Candidates,
    list_side,
    new_candidates,
)
from gpuforest.backends.cpu.split.criteria import by_target
from gpuforest.backends.cpu.split.histogram import clear
from gpuforest.backends.cpu.split.statistics import WIDE, IndexedRows, entry_at, stat_of
from gpuforest.backends.cpu.split.sweep import SortedRows, SweptNode, bin_in, sort_key, sweep
from gpuforest.core.arrays import Integers, Records
from gpuforest.core.intrinsics import Pointer, as_int, at, bit_length, pointers
from gpuforest.core.jit import compiled, inlined, inner

_DIGIT_BITS = 11


class SortScratch(NamedTuple):
    """The buffers that one thread needs to sort and sweep a node's rows."""

    candidates: Candidates
    keys: Pointer[int]  # Twice the rows of a node, to sort from one half to the other.
    counts: Pointer[int]  # By digit.
    moved: Pointer[int]  # As in SweptClasses.


class _Column(NamedTuple):
    """The bins of one feature."""

    bins: Pointer[int]
    stride: int
    width: int


def new_sort_scratch(n_rows: int, n_candidates: int, n_classes: int) -> SortScratch:
    """Return scratch for nodes of at most so many rows, and features of so many candidates."""
    fits = n_candidates <= MAX_CANDIDATES
    return SortScratch(
        candidates=thread_scratch().candidates if fits else new_candidates(n_candidates),
        keys=np.empty(2 * n_rows, np.int64),
        counts=np.empty(2**_DIGIT_BITS, np.int64),
        moved=np.zeros(n_classes, np.int64),
    )


@inlined
def _bin_at(column: _Column, row: int) -> int:
    """Return a row's bin, or if its value is missing, `column.width`: the number of bins."""
    return min(as_int(column.bins[row * column.stride]), column.width)


@inlined
def _sort_by_digit(
    keys: Pointer[int], to: Pointer[int], n: int, shift: int, bits: int, counts: Pointer[int]
) -> None:
    """Copy n keys to `to`, stably sorted by the `bits` bits from bit `shift` on."""
    mask, offset = (1 << bits) - 1, 0
    clear(counts, mask + 1)
    for i in range(n):
        counts[keys[i] >> shift & mask] += 1
    for digit in range(mask + 1):
        counts[digit], offset = offset, offset + counts[digit]
    for i in range(n):
        digit = keys[i] >> shift & mask
        to[counts[digit]] = keys[i]
        counts[digit] += 1


@inner
def _sort(rows: IndexedRows, column: _Column, scratch: SortScratch) -> SortedRows:
    """Return the rows sorted by their bin in `column`, with those whose value is missing last.

    Each is a key in `scratch.keys`, with its bin in the high half and its row number in the low
    half. It is a radix sort whose digits have about as many values as there are rows.
    """
    n_present = n = rows.n
    keys, spare, n_bits = scratch.keys, at(scratch.keys, n), max(1, bit_length(column.width))
    for i in range(n):
        row = entry_at(rows, i).row
        keys[i] = sort_key(_bin_at(column, row), row)
    n_digits = -(-n_bits // min(max(4, bit_length(n)), _DIGIT_BITS))
    bits = -(-n_bits // n_digits)
    for digit in range(n_digits):
        _sort_by_digit(keys, spare, n, 32 + digit * bits, bits, scratch.counts)
        keys, spare = spare, keys
    while n_present and bin_in(keys[n_present - 1]) == column.width:
        n_present -= 1
    return SortedRows(keys, n_present, n)


@inner
def _list_sorted(node: SweptNode, rows: IndexedRows, column: _Column, scratch: SortScratch) -> int:
    """Write a feature's candidate splits to `scratch.candidates`, and return their number.

    The node's rows are sorted by bin and scanned, and the end of each bin gives a candidate.
    """
    return sweep(node, _sort(rows, column, scratch), None, 0, scratch.candidates, 0)


@inner
def _list_sums(node: SweptNode, rows: IndexedRows, column: _Column, scratch: SortScratch) -> int:
    """Write a feature's candidate splits for regression to `scratch.candidates`. Return how many.

    They come from a histogram, if one fits in the space that sorting the rows would take in
    `scratch.keys`. Otherwise the rows are sorted by bin and scanned.
    """
    hist, width, out = scratch.keys, column.width, scratch.candidates
    if (width + 1) * len(WIDE) > 2 * rows.n:
        return _list_sorted(node, rows, column, scratch)
    clear(hist, (width + 1) * len(WIDE))
    for i in range(rows.n):
        add_to(hist, _bin_at(column, entry_at(rows, i).row), stat_of(WIDE, rows, i))
    n, missing = list_side(WIDE, hist, width, 0, out, 0), load(WIDE, hist, width)
    return list_side(missing, hist, width, TAG_MISSING_LEFT, out, n) if missing.n_rows else n


_list = by_target(sums=_list_sums, classes=_list_sorted)


@compiled
def search_by_sorting(
    view: PartitionView,
    widths: Integers,
    search: Search,
    nodes: Records,
    positions: tuple[int, int],
    classes: NodeClasses,
    scratch: SortScratch,
) -> None:
    """Search each node for splits by sorting its rows, in a dense table of any number of bins.

    `positions` is the range of `search.features` to try, and `widths` has each feature's number of
    bins. A node's best split goes to its record, or all splits to `search.every` if
    `search.keeps_all` is set.
    """
    view, search, criterion = pointers(view), pointers(search), search.scorer.criterion
    classes, scratch = pointers(classes), pointers(scratch)
    for position in range(positions[0], positions[1]):
        feature = as_int(search.features[position])
        bins = at(view.bins, feature * view.feature_stride)
        column = _Column(bins, view.row_stride, widths[feature])
        for index in range(len(nodes)):
            if not is_allowed(search, index, position):
                continue
            node, out = nodes[index], scratch.candidates
            if is_categorical(search.rules, feature):
                search_wide_categories(search.rules, view, search, node, out, position)
            else:
                rows = rows_of(criterion, view, node, node.start, node.stop)
                swept = swept_node(criterion, view, node, classes, index, scratch.moved)
                n = _list(criterion)(swept, rows, column, scratch)
                keep_splits(search, node, swept.total, out, n, position)
