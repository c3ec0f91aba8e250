"""The tasks that sum a node's rows into histograms, and search those and its sibling's.

The stages are those of forests and the split finder, in split/. A small node is divided among
threads by features, and each feature is searched while its histogram is in the processor's cache.
A large node is first summed by ranges of rows, so that each row's bins are fetched once.
"""

from gpuforest.backends.boosting.constants import CATEGORY_ROWS, CATEGORY_SMOOTHING
from gpuforest.backends.cpu.boost.cache import partial_at, slot_at
from gpuforest.backends.cpu.boost.rounding import NARROW, penalty_in
from gpuforest.backends.cpu.boost.tables import (
    add_to_histograms,
    histogram_of,
    offset_of,
    over_cells,
)
from gpuforest.backends.cpu.boost.team import is_dismissed
from gpuforest.backends.cpu.boost.workspace import (
    AHEAD,
    GrowingNode,
    SearchScratch,
    Split,
    Workspace,
    part_of,
    search_scratch,
)
from gpuforest.backends.cpu.simd import load, load_words, store, store_words
from gpuforest.backends.cpu.split.candidates import TAG_BIN, TAG_MISSING_LEFT, list_bins
from gpuforest.backends.cpu.split.categories import (
    CategoryRules,
    side_of_missing,
    sort_histogram,
    write_category_mask,
)
from gpuforest.backends.cpu.split.criteria import real
from gpuforest.backends.cpu.split.histogram import BLOCK_ROWS, RowBlock
from gpuforest.backends.cpu.split.newton import (
    FeatureRules,
    NewtonScorer,
    best_newton,
    split_words,
)
from gpuforest.backends.cpu.split.scoring import NO_GAIN
from gpuforest.backends.cpu.split.statistics import WIDE, Moments, Packed, Stat, unpacked
from gpuforest.core.constants import CATEGORY_WORDS, MISSING_BIN
from gpuforest.core.intrinsics import Pointer, as_int, at, prefetch
from gpuforest.core.jit import inlined, inner, stage

_FEATURES_AT_ONCE = 32  # Their histograms stay in the second-level cache until they are searched.


@inlined
def scorer_of(work: Workspace, node: GrowingNode) -> NewtonScorer:
    """Return what scores the splits of a node."""
    scales = work.state[0].scales
    return NewtonScorer(
        scales.count_bits,
        work.limits.min_rows,
        max(work.plan.min_hessian * scales.hessian_scale, 1.0),
        penalty_in(work.plan, scales.hessian_scale),
        node.lower,
        node.upper,
    )


@inlined
def may_split(work: Workspace, node: GrowingNode) -> bool:
    """Return whether a node's depth and number of rows allow a split."""
    return node.depth < work.limits.max_depth and node.total.count >= 2 * work.limits.min_rows


@inlined
def _stat(kind: Stat, count_bits: int, count: int, gradient: int, hessian: int) -> Stat:
    """Return a count and sums of gradients and hessians as the words of a bin."""
    if len(kind) == 2:
        return Packed(hessian << count_bits | count, gradient)
    return Moments(count, gradient, hessian, 0)


@inlined
def _fill_block(kind: Stat, work: Workspace, rows: Pointer[int], n: int, block: RowBlock) -> None:
    """Write the statistics of n rows, and the offsets of their bins, to `block`."""
    scales, (narrow, wide) = work.state[0].scales, work.integers
    count_bits = scales.count_bits
    if scales.form == NARROW:
        for i in range(n):
            prefetch(narrow, rows[i + AHEAD])
            pair = as_int(narrow[rows[i]])
            store_words(block.stats, i, _stat(kind, count_bits, 1, pair >> 16, pair & 0xFFFF))
    else:
        for i in range(n):
            prefetch(wide, 2 * as_int(rows[i + AHEAD]))
            words = load(Packed(0, 0), wide, rows[i])
            if len(kind) == 2:
                store(block.stats, i, words)
            else:
                store_words(block.stats, i, Moments(1, words[1], words[0], 0))
    for i in range(n):
        block.offsets[i] = offset_of(work.table)(work.table, as_int(rows[i]))


@inlined
def _clear(to: Pointer[int], other: Pointer[int], first: int, n: int) -> None:
    for word in range(first, first + n):
        to[word] = 0


@inlined
def _add(to: Pointer[int], other: Pointer[int], first: int, n: int) -> None:
    for word in range(first, first + n):
        to[word] += other[word]


@inlined
def _subtract(to: Pointer[int], other: Pointer[int], first: int, n: int) -> None:
    for word in range(first, first + n):
        to[word] -= other[word]


@inner
def _add_rows(
    kind: Stat,
    work: Workspace,
    row_range: tuple[int, int],
    positions: tuple[int, int],
    block: RowBlock,
    hists: Pointer[int],
    is_filled: bool,
) -> None:
    """Add a range of rows to the histograms at a range of positions.

    `is_filled` says that `block` has these very rows from the last call.
    """
    start, stop = row_range
    for first in range(start, stop, BLOCK_ROWS):
        n = min(BLOCK_ROWS, stop - first)
        if not is_filled:
            _fill_block(kind, work, at(work.order.rows, first), n, block)
        add_to_histograms(work.table)(kind, work.table, work.features, positions, block, n, hists)
        if is_dismissed(work.team):
            return


@stage
def sum_task(kind: Stat, work: Workspace, task: int, n_tasks: int, thread: int) -> None:
    """Add a part of the node's rows to the thread's histograms. The leader's are the node's."""
    node, cache, positions = work.nodes[work.state[0].node], work.cache, (0, work.features.n)
    hists = partial_at(cache, thread) if thread else slot_at(cache, len(kind), node.slot)
    if not cache.is_summed[thread]:
        cache.is_summed[thread] = 1
        over_cells(work.table)(_clear, kind, work.features, positions, hists, hists)
    rows = part_of(node.seen.start, node.seen.stop, task, n_tasks)
    block = search_scratch(work.words, work.bytes, thread).block
    _add_rows(kind, work, rows, positions, block, hists, False)


@inlined
def _improve(
    scorer: NewtonScorer,
    rules: FeatureRules,
    total: Stat,
    hist: Pointer[int],
    width: int,
    scratch: SearchScratch,
    best: Split,
) -> bool:
    """Scan a histogram. If it has a better split than `best`, write that there and return True."""
    out = scratch.candidates
    n = list_bins(_zero(total), hist, width, 0, out, 0)
    merit, index = best_newton(scorer, rules, total, out, n, best.merit)
    if merit <= best.merit:
        return False
    left = split_words(load_words(total, out.stats, index), scorer.count_bits)
    best.merit, best.tag = merit, out.tags[index]
    best.left.count, best.left.sum, best.left.weight = left.n_rows, left.sum, left.weight
    best.missing_left = side_of_missing(
        hist[MISSING_BIN * len(total)] != 0,
        as_int(best.tag & TAG_MISSING_LEFT != 0),
        left.n_rows,
        split_words(total, scorer.count_bits).n_rows,
    )
    return True


@inlined
def _zero(kind: Stat) -> Stat:
    """Return the statistic of no rows."""
    return _stat(kind, 0, 0, 0, 0)


@stage
def _improve_by_categories(
    scorer: NewtonScorer,
    noise: float,
    total: Moments,
    width: int,
    scratch: SearchScratch,
    best: Split,
    mask: Pointer[int],
) -> bool:
    """Order the categories of `scratch.widened`, and scan them.

    If that finds a better split than `best`, write it there and to `mask`, and return True.
    """
    order, by_rank = scratch.categories, scratch.by_rank
    ordering = CategoryRules(CATEGORY_SMOOTHING * real(total.weight) / total.n_rows, CATEGORY_ROWS)
    n = sort_histogram(unpacked, WIDE, scratch.widened, width, ordering, order, by_rank)
    rules = FeatureRules(0.0, noise, n + (by_rank[MISSING_BIN * len(WIDE)] != 0))
    if not _improve(scorer, rules, total, by_rank, n, scratch, best):
        return False
    write_category_mask(order.bins, n, best.tag // TAG_BIN, best.missing_left, mask)
    return True


@inlined
def _search_features(
    kind: Stat,
    work: Workspace,
    node: GrowingNode,
    positions: tuple[int, int],
    scratch: SearchScratch,
    found: int,
) -> None:
    """Search a node's histograms at a range of positions, to improve on item `found` of the splits.

    That index is even for the node whose rows were summed, and odd for its sibling.
    """
    features, scorer, best = work.features, scorer_of(work, node), work.found.splits[found]
    hists, count_bits = slot_at(work.cache, len(kind), node.slot), scorer.count_bits
    total = _stat(kind, count_bits, node.total.count, node.total.sum, node.total.weight)
    is_drawn = at(work.found.is_drawn, found % 2 * features.n)
    for position in range(positions[0], positions[1]):
        if not is_drawn[position]:
            continue
        width = features.widths[position]
        hist, most = histogram_of(work.table)(
            work.table, features, position, total, hists, scratch.dense
        )
        if most & (1 << count_bits) - 1 < scorer.min_rows:
            continue
        if features.is_categorical[position]:
            for index in range(width + 1):
                bin = index if index < width else MISSING_BIN
                store_words(scratch.widened, bin, split_words(load(kind, hist, bin), count_bits))
            whole, mask = (
                split_words(total, count_bits),
                at(work.found.masks, found * CATEGORY_WORDS),
            )
            noise = work.state[0].noise
            is_better = _improve_by_categories(scorer, noise, whole, width, scratch, best, mask)
        else:
            rules = FeatureRules(float(features.signs[position]), 0.0, 0)
            is_better = _improve(scorer, rules, total, hist, width, scratch, best)
        if is_better:
            best.position = position


@inlined
def _join_partials(
    kind: Stat, work: Workspace, positions: tuple[int, int], hists: Pointer[int]
) -> None:
    """Add the helpers' histograms at a range of positions to the node's."""
    cache, over = work.cache, over_cells(work.table)
    if not cache.is_summed[0]:
        over(_clear, kind, work.features, positions, hists, hists)
    for thread in range(1, work.team.n_threads):
        if cache.is_summed[thread]:
            over(_add, kind, work.features, positions, hists, partial_at(cache, thread))


@stage
def search_task(kind: Stat, work: Workspace, task: int, n_tasks: int, thread: int) -> None:
    """Complete the node's histograms of some features, and its sibling's, and search them."""
    state, features, over = work.state[0], work.features, over_cells(work.table)
    node, scratch = work.nodes[state.node], search_scratch(work.words, work.bytes, thread)
    hists, rows = slot_at(work.cache, len(kind), node.slot), (node.seen.start, node.seen.stop)
    start, stop = part_of(0, features.n, task, n_tasks)
    work.found.splits[2 * task].merit = work.found.splits[2 * task + 1].merit = NO_GAIN
    for first in range(start, stop, _FEATURES_AT_ONCE):
        positions = first, min(first + _FEATURES_AT_ONCE, stop)
        if state.has_partials:
            _join_partials(kind, work, positions, hists)
        else:
            over(_clear, kind, features, positions, hists, hists)
            is_filled = first > start and node.total.count <= BLOCK_ROWS
            _add_rows(kind, work, rows, positions, scratch.block, hists, is_filled)
        for is_sibling in range(1 + (state.sibling >= 0)):
            searched = work.nodes[state.sibling if is_sibling else state.node]
            if is_sibling:
                parents = slot_at(work.cache, len(kind), searched.slot)
                over(_subtract, kind, features, positions, parents, hists)
            if may_split(work, searched):
                _search_features(kind, work, searched, positions, scratch, 2 * task + is_sibling)
