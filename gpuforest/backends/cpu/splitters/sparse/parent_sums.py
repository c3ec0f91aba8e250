"""The sums of a node of a sparse table, as those of its parent less the rows that have left.

The sums of the node that was searched last are cached: its total, the weight of each class, and the
statistic of each indicator (a feature whose stored values are all equal). All nodes are ranges of
one buffer, so a node below the cached one that has most of its rows need only subtract the rows on
either side of its own range.

One-hot columns make trees that shed a few rows at each of thousands of levels, and such a level
then costs no pass over the rows that stay.
"""

from gpuforest.backends.cpu.simd import add_to, load, load_words, minus, store, store_words
from gpuforest.backends.cpu.split.candidates import TAG_POSITION
from gpuforest.backends.cpu.split.classes import Purity
from gpuforest.backends.cpu.split.criteria import by_target, class_shift, term_of
from gpuforest.backends.cpu.split.statistics import (
    RowSet,
    Stat,
    integer_weight_of,
    slice_rows,
    stat_of,
    unpacked,
    weight_of,
)
from gpuforest.backends.cpu.split.workspace import Growth, Node, Pending, Workspace
from gpuforest.backends.cpu.splitters.sparse.scratch import Indicators, SparseSplitter
from gpuforest.backends.cpu.splitters.sparse.stored_entries import (
    Window,
    count_stored_entries,
    is_within,
    position_of,
)
from gpuforest.core.constants import SMALL_NODE
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import inlined, inner
from gpuforest.core.records import Entry

_NOWHERE = 2**32 - 1  # The index of a row that is not in the tree's sample. It is past every node.


@inner
def record_row_indexes(
    n_rows: int, scratch: SparseSplitter, entries: Pointer[Entry], root: Pending
) -> None:
    """Write to `scratch.index_by_row`, for each of the table's `n_rows` rows, its index in
    `entries`, the buffer of the tree's sampled rows, or _NOWHERE if the root does not have it."""
    for row in range(n_rows):
        scratch.index_by_row[row] = _NOWHERE
    for index in range(root.start, root.stop):
        scratch.index_by_row[entries[index].row] = index


@inlined
def _signed(kind: Stat, rows: RowSet, i: int, sign: int) -> Stat:
    """Return the fixed-point sums of row i, as a tuple like `kind`, negated unless `sign` is
    positive."""
    stat: Stat = stat_of(kind, rows, i)  # type: ignore[assignment]
    return stat if sign > 0 else minus(kind, stat)


@inlined
def _class_weights(indicators: Indicators, slot: int) -> Pointer[int]:
    """Return a pointer to the weights, by class, of the cached node's rows that store an indicator.

    An indicator is a sparse feature whose stored values are all equal, and `slot` is its index in
    the cache.
    """
    return at(indicators.class_weights, slot * indicators.n_classes)


@inlined
def _open_slot(kind: Stat, indicators: Indicators, slot: int, feature: int) -> None:
    """Start caching the sums of an indicator, a sparse feature whose stored values are all equal.

    It gets the free index `slot` of the cache, whose sums and class weights are set to zero.
    """
    indicators.slots[feature], indicators.features[slot] = slot + 1, feature
    store(indicators.sums, slot, kind)
    for label in range(indicators.n_classes):
        _class_weights(indicators, slot)[label] = 0


@inlined
def _close_slot(kind: Stat, indicators: Indicators, slot: int, last: int) -> None:
    """Stop caching the sums of the indicator at index `slot` of the cache, and fill the gap with
    those at `last`, the highest index in use.

    An indicator is a sparse feature whose stored values are all equal.
    """
    feature, moved = indicators.features[slot], indicators.features[last]
    store(indicators.sums, slot, load(kind, indicators.sums, last))
    for label in range(indicators.n_classes):
        _class_weights(indicators, slot)[label] = _class_weights(indicators, last)[label]
    indicators.features[slot], indicators.slots[moved] = moved, slot + 1
    indicators.slots[feature] = 0


@inner
def _update_sums(growth: Growth, scratch: SparseSplitter, rows: RowSet, sign: int) -> None:
    """Add rows to the cached sums of a node if `sign` is 1, or subtract them if it is -1.

    This updates the total, the number of stored values, and if they are cached, the sums of the
    rows that store each indicator: a sparse feature whose stored values are all equal. An indicator
    enters the cache with its first row, and leaves it with its last.
    """
    kind, table, cached_node, indicators = (
        growth.kind,
        growth.table,
        scratch.cached_node[0],
        scratch.indicators,
    )
    cached_node.n_stored_in_node += sign * count_stored_entries(table, rows)
    for i in range(rows.n):
        add_to(scratch.total, 0, _signed(kind, rows, i, sign))
    if not cached_node.has_sums:
        return
    for i in range(rows.n):
        stat, row = _signed(kind, rows, i, sign), rows.entries[i].row
        for stored in range(table.row_starts[row], table.row_starts[row + 1]):
            feature = table.features[stored]
            if table.is_indicator[feature]:
                slot = indicators.slots[feature] - 1
                if slot < 0:
                    slot, cached_node.n_slots = cached_node.n_slots, cached_node.n_slots + 1
                    _open_slot(kind, indicators, slot, feature)
                if indicators.n_classes:
                    _class_weights(indicators, slot)[as_int(rows.entries[i].y)] += unpacked(
                        stat
                    ).weight
                if add_to(indicators.sums, slot, stat)[0] == 0:  # The first word counts the rows.
                    cached_node.n_slots -= 1
                    _close_slot(kind, indicators, slot, cached_node.n_slots)


@inner
def _update_class_weights(
    growth: Growth, work: Workspace[SparseSplitter], rows: RowSet, sign: int
) -> None:
    """Add rows to the cached weight of each class if `sign` is 1, or subtract them if it is -1.

    It also updates the node's purity: the sum of the criterion's term, such as the square, of each
    class's weight.
    """
    term, totals = term_of(growth.scorer.criterion), work.classes.totals[0]
    for i in range(rows.n):
        entry = rows.entries[i]
        run = work.classes.runs[as_int(entry.y)]
        weight = run.weight + sign * integer_weight_of(weight_of(rows.weights, entry), rows.scale)
        totals.purity += term(weight >> totals.shift) - term(run.weight >> totals.shift)
        run.weight = weight


@inlined
def _cache_classes(
    growth: Growth,
    work: Workspace[SparseSplitter],
    rows: RowSet,
    start: int,
    stop: int,
    is_within: bool,
) -> None:
    """Update the cached class weights, and the sum of the criterion's terms of them, from those of
    the node that was searched last to those of these rows.

    That node ran from `start` to `stop`, counted from the first of these rows. If they are within
    it (`is_within`), and weights still lose the same number of low bits before their terms are
    taken, its other rows are subtracted. Otherwise the classes are summed anew.
    """
    totals = work.classes.totals[0]
    shift = class_shift(unpacked(load(growth.kind, work.splitter.total, 0)).weight)
    if is_within and shift == totals.shift:
        _update_class_weights(growth, work, slice_rows(rows, start, 0), -1)
        _update_class_weights(growth, work, slice_rows(rows, rows.n, stop), -1)
        return
    for i in range(start, stop):
        work.classes.runs[as_int(rows.entries[i].y)].weight = 0
    totals.shift, totals.purity = shift, 0
    _update_class_weights(growth, work, rows, 1)


@inlined
def _no_classes(
    growth: Growth,
    work: Workspace[SparseSplitter],
    rows: RowSet,
    start: int,
    stop: int,
    is_within: bool,
) -> None:
    """Do nothing, since a criterion that sums targets has no class weights to cache."""
    pass


_follow_classes = by_target(sums=_no_classes, classes=_cache_classes)


@inner
def cache_sums_of(growth: Growth, work: Workspace[SparseSplitter], node: Node) -> Stat:
    """Make this node the one whose sums are cached, and return its total statistic.

    If it lies within the previously cached node, has over half of its rows and shares its
    fixed-point scale, the other rows are subtracted. Otherwise its own rows are summed anew.
    """
    scratch, rows, scale, cached_node = (
        work.splitter,
        node.rows,
        node.rows.scale,
        work.splitter.cached_node[0],
    )
    start, stop = cached_node.start - node.start, cached_node.stop - node.start
    has_same_scale = (cached_node.centre, cached_node.unit, cached_node.weight_scale) == scale[:3]
    is_within = has_same_scale and start <= 0 and rows.n <= stop and 2 * rows.n > stop - start
    if is_within:
        _update_sums(growth, scratch, slice_rows(rows, start, 0), -1)
        _update_sums(growth, scratch, slice_rows(rows, rows.n, stop), -1)
    else:
        for slot in range(cached_node.n_slots):
            scratch.indicators.slots[scratch.indicators.features[slot]] = 0
        cached_node.centre, cached_node.unit, cached_node.weight_scale = scale[:3]
        cached_node.n_stored_in_node = cached_node.n_slots = 0
        cached_node.has_sums = scratch.indicators.are_cached and rows.n > SMALL_NODE
        store(scratch.total, 0, growth.kind)
        _update_sums(growth, scratch, rows, 1)
    _follow_classes(growth.scorer.criterion)(growth, work, rows, start, stop, is_within)
    cached_node.start, cached_node.stop = node.start, node.start + rows.n
    return load(growth.kind, scratch.total, 0)


@inlined
def _left_sums(
    growth: Growth, work: Workspace[SparseSplitter], total: Stat, slot: int, zeros_go_left: bool
) -> Stat:
    """Return the sums on the left of the only split of an indicator, a sparse feature whose stored
    values are all equal. `slot` is its index in the cache, and `total` is the node's sums."""
    own = load_words(total, work.splitter.indicators.sums, slot)
    return minus(total, own) if zeros_go_left else own


@inlined
def _left_classes(
    growth: Growth, work: Workspace[SparseSplitter], total: Stat, slot: int, zeros_go_left: bool
) -> Purity:
    """Return the class statistic of the only split of an indicator, a sparse feature whose stored
    values are all equal. `slot` is its index in the cache.

    That is the rows and weight on the left, and each side's purity: the sum of the criterion's
    term, such as the square, of each class's weight.
    """
    indicators, runs, shift = (
        work.splitter.indicators,
        work.classes.runs,
        work.classes.totals[0].shift,
    )
    term, weights = term_of(growth.scorer.criterion), _class_weights(indicators, slot)
    of_stored = of_zeros = 0
    for label in range(indicators.n_classes):
        of_stored += term(weights[label] >> shift)
        of_zeros += term(runs[label].weight - weights[label] >> shift)
    left = unpacked(_left_sums(growth, work, total, slot, zeros_go_left))
    if zeros_go_left:
        return Purity(left.n_rows, of_zeros, left.weight, of_stored)
    return Purity(left.n_rows, of_stored, left.weight, of_zeros)


_left_side = by_target(sums=_left_sums, classes=_left_classes)


@inner
def list_indicators(
    growth: Growth,
    work: Workspace[SparseSplitter],
    window: Window,
    total: Stat,
    start: int,
    stop: int,
) -> None:
    """Write a candidate split for each indicator from index `start` to `stop` of the cache, at the
    start of the workspace's candidates.

    An indicator is a sparse feature whose stored values are all equal. Its only split sets those
    apart from the zeros, so that is also its random split, and the cached sums give its left side.
    If it is outside `window`, the range of the node's features that is being searched, its
    candidate has no rows, and cannot be chosen.
    """
    indicators, out = work.splitter.indicators, work.candidates
    for k in range(stop - start):
        feature = indicators.features[start + k]
        position, zeros_go_left = position_of(window, feature), growth.table.zero_bins[feature] == 0
        left = _left_side(growth.scorer.criterion)(growth, work, total, start + k, zeros_go_left)
        store_words(out.stats, k, left if is_within(window, position) else minus(left, left))
        out.tags[k] = position * TAG_POSITION
