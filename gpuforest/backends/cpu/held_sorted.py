"""Searching a feature of four-byte bins, by which rows are sorted. Twin: kernels/sorted.cu."""

from typing import NamedTuple

from gpuforest.backends.cpu.candidates import TAG_BIN, TAG_MISSING_LEFT, Candidates
from gpuforest.backends.cpu.classes import Purity
from gpuforest.backends.cpu.criteria import by_target, class_shift, term_of
from gpuforest.backends.cpu.cuts import Search, is_allowed, keep_cuts
from gpuforest.backends.cpu.held_view import HeldView, moments_at, scale_of
from gpuforest.backends.cpu.statistics import WIDE, Moments, Scale
from gpuforest.backends.cpu.vectors import accumulator, add_to, load, store, store_words
from gpuforest.core.arrays import Integers, Records, Rows
from gpuforest.core.constants import MISSING_WIDE_BIN
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, as_int, at, pointers
from gpuforest.core.jit import compiled, inlined, inner


class _Sorted(NamedTuple):
    """A node's rows and their bins. The missing come last."""

    rows: Pointer[int]
    bins: Pointer[int]
    n_present: int
    n_rows: int
    scale: Scale
    whole: Pointer[int]  # This and the next have a weight for each class, zero between uses.
    moved: Pointer[int]


@inlined
def _close_candidate(run: _Sorted, i: int, side: int, out: Candidates, n: int) -> int:
    """The statistic at place n is a candidate if row i is the last of its bin."""
    out.tags[n] = run.bins[i] * TAG_BIN + side * TAG_MISSING_LEFT
    return n + (i + 1 == run.n_present or run.bins[i + 1] != run.bins[i])


@inner
def _list_sums(by: Token, held: HeldView, run: _Sorted, out: Candidates) -> tuple[int, Moments]:
    """As `list_bins`. Returns the number of candidates, and the total."""
    missing, left, n = accumulator(WIDE), accumulator(WIDE), 0
    for i in range(run.n_present, run.n_rows):
        add_to(missing, 0, moments_at(by, held, as_int(run.rows[i]), run.scale))
    for side in range(1 + (run.n_present < run.n_rows)):
        store(left, 0, load(WIDE, missing, 0) if side else WIDE)
        for i in range(run.n_present):
            own = moments_at(by, held, as_int(run.rows[i]), run.scale)
            store(out.stats, n, add_to(left, 0, own))
            n = _close_candidate(run, i, side, out, n)
    return n, load(WIDE, left, 0)


@inlined
def _class_at(by: Token, held: HeldView, run: _Sorted, i: int) -> tuple[int, int]:
    row = as_int(run.rows[i])
    return as_int(held.y[row]), moments_at(by, held, row, run.scale).weight


@inlined
def _move(by: Token, held: HeldView, run: _Sorted, i: int, shift: int, purity: Purity) -> Purity:
    """Move row i from the right side to the left."""
    term, (label, own) = term_of(by), _class_at(by, held, run, i)
    before, rest = run.moved[label], run.whole[label] - run.moved[label]
    run.moved[label] = before + own
    left = purity.left + term((before + own) >> shift) - term(before >> shift)
    right = purity.right + term((rest - own) >> shift) - term(rest >> shift)
    return Purity(purity.n_rows + 1, left, purity.weight + own, right)


@inlined
def _forget(held: HeldView, run: _Sorted, weights: Pointer[int]) -> None:
    for i in range(run.n_rows):
        weights[as_int(held.y[run.rows[i]])] = 0


@inner
def _list_classes(by: Token, held: HeldView, run: _Sorted, out: Candidates) -> tuple[int, Moments]:
    weight = whole = n = 0
    for i in range(run.n_rows):
        label, own = _class_at(by, held, run, i)
        run.whole[label], weight = run.whole[label] + own, weight + own
    shift = class_shift(weight)
    for i in range(run.n_rows):  # Each class once, at its first row.
        label = as_int(held.y[run.rows[i]])
        whole += 0 if run.moved[label] else term_of(by)(run.whole[label] >> shift)
        run.moved[label] = 1
    for side in range(1 + (run.n_present < run.n_rows)):
        _forget(held, run, run.moved)
        purity = Purity(0, 0, 0, whole)
        for i in range(run.n_present, run.n_rows if side else 0):
            purity = _move(by, held, run, i, shift, purity)
        for i in range(run.n_present):
            purity = _move(by, held, run, i, shift, purity)
            store_words(out.stats, n, purity)
            n = _close_candidate(run, i, side, out, n)
    _forget(held, run, run.moved)
    _forget(held, run, run.whole)
    return n, Moments(run.n_rows, 0, weight, 0)


_list = by_target(sums=_list_sums, classes=_list_classes)


@compiled
def cut_sorted(
    held: HeldView,
    search: Search,
    nodes: Records,
    position: int,
    rows: Rows,
    bins: Rows,
    by_class: Integers,
    out: Candidates,
) -> None:
    """`rows` and `bins` are those of the nodes, end to end. `by_class` is two rows of zeros."""
    held, search, out, start = pointers(held), pointers(search), pointers(out), 0
    whole, moved, by = pointers(by_class[0]), pointers(by_class[1]), search.scorer.criterion
    for index in range(len(nodes)):
        n_present = n_rows = as_int(nodes[index].stop - nodes[index].start)
        own_rows, own_bins = at(pointers(rows), start), at(pointers(bins), start)
        start, scale = start + n_rows, scale_of(nodes[index].scale)
        if is_allowed(search, index, position):
            while n_present and own_bins[n_present - 1] == MISSING_WIDE_BIN:
                n_present -= 1
            run = _Sorted(own_rows, own_bins, n_present, n_rows, scale, whole, moved)
            n, total = _list(by)(by, held, run, out)
            keep_cuts(search, nodes[index], total, out, n, position)
